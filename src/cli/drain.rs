//! `flumers drain`.

use std::process::ExitCode;
use std::time::{Duration, Instant};

use super::agent_args::{AgentArgs, duration, give};
use super::channel_args::refuse;
use super::{output, overview};
use crate::agent::Outcome;
use crate::agent::control::{Error, Order, Remote, Request};

/// The exit status of a drain that began, and was not seen to complete.
const INCOMPLETE: u8 = 1;
const PROGRESS_INTERVAL: Duration = Duration::from_secs(2);

/// Stop a running agent's sources, wait until its channels are empty, and stop it
///
/// The drain goes on in the agent if this command is interrupted. The exit status is 0 only if
/// every event in the channels was delivered.
#[derive(clap::Args)]
pub(super) struct Args {
    #[command(flatten)]
    agent: AgentArgs,

    /// Stop waiting after this long, such as 30s or 5m. The drain goes on
    #[arg(long, value_name = "TIME", value_parser = duration)]
    timeout: Option<Duration>,

    /// End a drain, and start the sources again
    #[arg(long, conflicts_with = "timeout")]
    cancel: bool,
}

pub(super) fn run(args: Args) -> Result<ExitCode, ExitCode> {
    let (began, agent) = (Instant::now(), args.agent.find()?);
    if args.cancel {
        return give(&agent, Order::CancelDrain);
    }
    let mut connection = agent.request(&Request::Order(Order::Drain)).map_err(refuse)?;
    let (mut has_begun, mut said) = (false, String::new());
    loop {
        let left = args.timeout.unwrap_or(Duration::MAX).saturating_sub(began.elapsed());
        let max_wait = left.clamp(Duration::from_millis(1), PROGRESS_INTERVAL);
        match connection.receive::<Outcome>(Some(max_wait)) {
            Ok(outcome) if has_begun => return Ok(output::report(&outcome)),
            Ok(begun) => {
                begun.notes.iter().for_each(output::tell);
                output::tell(
                    "the sources have stopped; `flumers drain --cancel` starts them again",
                );
                has_begun = true;
            }
            Err(Error::Silent) if left.is_zero() => {
                return Err(output::fail(INCOMPLETE, "the time is up, and the drain goes on"));
            }
            Err(Error::Silent) => show_progress(&agent, &mut said),
            Err(Error::Gone) if has_begun => {
                return Err(output::fail(INCOMPLETE, "the agent ended before the drain did"));
            }
            Err(error) if has_begun => return Err(output::fail(INCOMPLETE, error)),
            Err(error) => return Err(refuse(error)),
        }
    }
}

/// Says what is left and what holds it up, unless that was just `said`.
fn show_progress(agent: &Remote, said: &mut String) {
    let Ok(summary) = agent.status() else { return };
    let waiting: u64 = summary.channels.iter().map(|channel| channel.waiting).sum();
    let left = format!("{waiting} events are left");
    let news = Vec::from_iter([left].into_iter().chain(overview::errors(&summary))).join("\n");
    if news != *said {
        output::tell(&news);
        *said = news;
    }
}
