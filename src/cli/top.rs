//! `flumers top`.

use std::io::{self, Write};
use std::process::ExitCode;
use std::time::Duration;

use super::agent_args::{AgentArgs, duration};
use super::channel_args::refuse;
use super::{output, overview};
use crate::agent::control::Error;

const HOME: &str = "\x1b[H";
const CLEAR_SCREEN: &str = "\x1b[2J";
const CLEAR_LINE: &str = "\x1b[2K";
const CLEAR_BELOW: &str = "\x1b[J";

/// Watch a running agent's rates and backlog, until Ctrl-C
///
/// Through a pipe it prints one table after another.
#[derive(clap::Args)]
pub(super) struct Args {
    #[command(flatten)]
    agent: AgentArgs,

    /// The time between two tables, over which the rates are measured
    #[arg(long, value_name = "TIME", default_value = "1s", value_parser = duration)]
    interval: Duration,

    /// Stop after this many tables
    #[arg(long, value_name = "COUNT")]
    limit: Option<u64>,
}

pub(super) fn run(args: Args) -> Result<ExitCode, ExitCode> {
    let agent = args.agent.find()?;
    let (mut before, mut failure) = (agent.status().map_err(refuse)?, None);
    let printed = output::print(|out| {
        for round in 0..args.limit.unwrap_or(u64::MAX) {
            std::thread::sleep(args.interval);
            let Ok(now) = agent.status().map_err(|error| failure = Some(error)) else { break };
            // Asked each time, since the window may have been resized.
            let screen = overview::screen();
            let lines = overview::lines(&now, Some(&before), screen.map(|(_, columns)| columns));
            match screen {
                Some((rows, _)) => draw(out, &lines, rows, round == 0)?,
                None => writeln!(out, "{}\n", lines.join("\n"))?,
            }
            out.flush()?;
            before = now;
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

/// Changes none of the terminal's modes, so nothing has to be put right after a signal.
fn draw(out: &mut impl Write, lines: &[String], rows: usize, is_first: bool) -> io::Result<()> {
    write!(out, "{}{HOME}", if is_first { CLEAR_SCREEN } else { "" })?;
    // The last row is the cursor's.
    let shown = if lines.len() < rows { lines.len() } else { rows.saturating_sub(2) };
    lines[..shown].iter().try_for_each(|line| writeln!(out, "{CLEAR_LINE}{line}"))?;
    if shown < lines.len() {
        writeln!(out, "{CLEAR_LINE}({} more lines)", lines.len() - shown)?;
    }
    write!(out, "{CLEAR_BELOW}")
}
