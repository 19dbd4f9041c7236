//! `flumers dead-letters`.

use std::process::ExitCode;

use serde::Serialize;

use super::channel_args::refuse;
use super::event_output::{Numbers, Style, print_readable};
use super::target::TargetArgs;
use crate::agent::Operation;
use crate::channel::{self, Letter, Note, Ranges};
use crate::host::Host;

/// Work with the events that a destination could never accept
#[derive(clap::Subcommand)]
pub(super) enum Args {
    /// List them, with the reasons
    List(Selection),
    /// Print them whole
    Export {
        #[command(flatten)]
        selection: Selection,
        #[command(flatten)]
        style: Style,
    },
    /// Put them back at the end of their channel, exactly once
    Replay(Selection),
    /// Delete them for good
    Drop {
        #[command(flatten)]
        selection: Selection,
        /// Delete every one. Without this, --from or --to is needed
        #[arg(long)]
        all: bool,
    },
}

#[derive(clap::Args)]
pub(super) struct Selection {
    #[command(flatten)]
    channel: TargetArgs,
    #[command(flatten)]
    numbers: Numbers,
}

#[derive(Serialize)]
struct About<'a> {
    number: u64,
    time: String,
    sink: &'a str,
    reason: &'a str,
}

pub(super) fn run(args: Args) -> Result<ExitCode, ExitCode> {
    let (Args::List(selection)
    | Args::Replay(selection)
    | Args::Export { selection, .. }
    | Args::Drop { selection, .. }) = &args;
    let host = Host::real();
    let (target, span) = (selection.channel.one(&host)?, selection.numbers.span());
    let numbers = Ranges::from_iter([span.clone()]);
    let letters = || channel::letters(&host, &target.configs[0], &numbers).map_err(refuse);
    match &args {
        Args::List(_) => Ok(print_readable(letters()?, |out, Letter { note, event }| {
            let About { number, time, sink, reason } = about(&note);
            let by = match sink {
                "" => "rejected".into(),
                _ => format!("sink {}", sink.escape_debug()),
            };
            let (size, reason) = (event.body.len(), reason.escape_debug());
            writeln!(out, "{number}  {time}  {by}  {size} bytes  {reason}")
        })),
        Args::Export { style, .. } => {
            Ok(print_readable(letters()?, |out, Letter { note, event }| {
                let headers =
                    event.headers.iter().map(|(name, value)| (name.as_str(), value.as_str()));
                style.write(out, about(&note), headers, &event.body)
            }))
        }
        Args::Replay(_) => target.apply(&host, Operation::ReplayDeadLetters(span)),
        Args::Drop { all: false, .. } if selection.numbers.is_all() => {
            Err(refuse("dropping is for good: choose with --from and --to, or say --all"))
        }
        Args::Drop { .. } => target.apply(&host, Operation::DropDeadLetters(span)),
    }
}

fn about(note: &Note) -> About<'_> {
    let time = jiff::Timestamp::from_millisecond(note.epoch_millis as i64).unwrap_or_default();
    About {
        number: note.number,
        time: format!("{time:.3}"),
        sink: &note.sink,
        reason: &note.reason,
    }
}
