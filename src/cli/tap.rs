//! `flumers tap`.

use std::io::Write;
use std::process::ExitCode;

use serde::Serialize;

use super::agent_args::AgentArgs;
use super::channel_args::refuse;
use super::event_output::Style;
use super::output;
use crate::agent::control::{Connection, Error, Request, Tapped};
use crate::engine::event::Batch;

/// Watch events enter a running agent's channels, without taking them
///
/// The agent never waits for it: events that it is too slow for are counted and not shown.
#[derive(clap::Args)]
pub(super) struct Args {
    #[command(flatten)]
    agent: AgentArgs,

    /// Only this channel
    #[arg(long, value_name = "NAME")]
    channel: Option<String>,

    /// Stop after this many events
    #[arg(long, value_name = "COUNT")]
    limit: Option<u64>,

    #[command(flatten)]
    style: Style,
}

#[derive(Serialize)]
struct About<'a> {
    channel: &'a str,
    number: u64,
}

pub(super) fn run(args: Args) -> Result<ExitCode, ExitCode> {
    let request = Request::Tap { channel: args.channel };
    let mut connection = args.agent.find()?.request(&request).map_err(refuse)?;
    let (mut left, mut failure) = (args.limit.unwrap_or(u64::MAX), None);
    let printed = output::print(|out| {
        while left > 0
            && let Ok((channel, first, batch)) =
                next(&mut connection).map_err(|error| failure = Some(error))
        {
            for (number, event) in (first..first.saturating_add(left)).zip(batch.iter()) {
                let about = About { channel: &channel, number };
                args.style.write(out, about, event.headers(), event.body())?;
                left -= 1;
            }
            out.flush()?;
        }
        Ok(())
    });
    match failure {
        Some(ended @ Error::Gone) => output::tell(ended),
        Some(error) => return Err(refuse(error)),
        None => {}
    }
    Ok(printed)
}

/// The next batch, with its channel and the number of its first event.
fn next(connection: &mut Connection) -> Result<(String, u64, Batch), Error> {
    loop {
        match connection.receive(None)? {
            Tapped::Watching { channels } => {
                output::tell(format_args!("watching {}", channels.join(", ")));
            }
            Tapped::Missed { channel, events } => {
                output::tell(format_args!("{events} events of {channel} came too fast to show"));
            }
            Tapped::Batch { channel, first, events, bytes } => {
                return Ok((channel, first, connection.receive_batch(events, bytes)?));
            }
        }
    }
}
