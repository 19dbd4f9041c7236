//! `flumers dead-letters`.

use std::process::ExitCode;

use serde::Serialize;

use super::channel_args::refuse;
use super::event_output::{Numbers, Style, print_readable};
use super::target::TargetArgs;
use crate::agent::Action;
use crate::engine::channel::{self, Letter, Note, Ranges};
use crate::engine::host::Host;

/// Work with the events that an interceptor rejected, or that a destination could never accept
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
    /// Take them through the interceptors that they have not passed, and put them back, exactly once
    Replay {
        #[command(flatten)]
        selection: Selection,
        /// The source whose interceptors and selector rejected events go through, if theirs has gone
        #[arg(long, value_name = "NAME")]
        source: Option<String>,
    },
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
    | Args::Replay { selection, .. }
    | Args::Export { selection, .. }
    | Args::Drop { selection, .. }) = &args;
    let host = Host::real();
    let Some(target) = selection.channel.letters(&host)? else {
        super::output::tell("there are no dead letters");
        return Ok(ExitCode::SUCCESS);
    };
    let span = selection.numbers.span();
    let numbers = Ranges::from_iter([span.clone()]);
    let letters = || channel::letters(&host, &target.store.config, &numbers).map_err(refuse);
    match &args {
        Args::List(_) => Ok(print_readable(letters()?, |out, Letter { note, event, .. }| {
            let About { number, time, sink, reason } = about(&note);
            let by = match sink {
                "" => "rejected".into(),
                _ => format!("sink {}", sink.escape_debug()),
            };
            let (size, reason) = (event.body.len(), reason.escape_debug());
            writeln!(out, "{number}  {time}  {by}  {size} bytes  {reason}")
        })),
        Args::Export { style, .. } => {
            Ok(print_readable(letters()?, |out, Letter { note, event, .. }| {
                let headers =
                    event.headers.iter().map(|(name, value)| (name.as_str(), value.as_str()));
                style.write(out, about(&note), headers, &event.body)
            }))
        }
        Args::Replay { source, .. } => {
            target.apply(&host, Action::Replay { numbers: span, source: source.clone() })
        }
        Args::Drop { all: false, .. } if selection.numbers.is_all() => {
            Err(refuse("dropping is for good: choose with --from and --to, or say --all"))
        }
        Args::Drop { .. } => target.apply(&host, Action::Drop(span)),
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
