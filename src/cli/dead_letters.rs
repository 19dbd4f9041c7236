//! `flumers dead-letters`.

use std::io::Write;
use std::process::ExitCode;

use serde::Serialize;

use super::channel_args::{ChannelArgs, open_existing, refuse};
use super::event_output::{Numbers, Style, print_readable};
use super::output::{self, DAMAGED};
use crate::channel::{self, Letter, Note, Ranges};
use crate::host::Host;

/// How many bytes of letters go back in one transaction.
const REPLAY_SIZE: usize = 4 << 20;

/// Work with the events that a destination could never accept
#[derive(clap::Subcommand)]
pub(super) enum Args {
    /// List them, with the reasons. The agent may be running
    List(Selection),
    /// Print them whole. The agent may be running
    Export {
        #[command(flatten)]
        selection: Selection,
        #[command(flatten)]
        style: Style,
    },
    /// Put them back at the end of their channel, exactly once. Stop the agent first
    Replay(Selection),
    /// Delete them for good. Stop the agent first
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
    channel: ChannelArgs,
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
    let config = selection.channel.one(&host)?;
    let numbers = Ranges::from_iter([selection.numbers.span()]);
    let letters = || channel::letters(&host, &config, &numbers).map_err(refuse);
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
        Args::Replay(_) => {
            let channel = open_existing(&host, &config)?;
            let (mut gathered, mut size, mut count, mut trouble) = (Vec::new(), 0, 0, None);
            for letter in letters()? {
                match letter.map_err(refuse)? {
                    Ok(letter) => {
                        size += letter.event.body.len() + size_of::<Letter>();
                        gathered.push(letter);
                    }
                    Err(fault) => trouble = Some(output::fail(DAMAGED, fault)),
                }
                if size >= REPLAY_SIZE {
                    count += channel.replay_dead(&std::mem::take(&mut gathered)).map_err(refuse)?;
                    size = 0;
                }
            }
            count += channel.replay_dead(&gathered).map_err(refuse)?;
            let printed = output::print(|out| {
                writeln!(out, "put {count} events back into channel {}", config.name)
            });
            Ok(trouble.unwrap_or(printed))
        }
        Args::Drop { all: false, .. } if selection.numbers.is_all() => {
            Err(refuse("dropping is for good: choose with --from and --to, or say --all"))
        }
        Args::Drop { .. } => {
            let count = open_existing(&host, &config)?.drop_dead(&numbers).map_err(refuse)?;
            Ok(output::print(|out| writeln!(out, "dropped {count} dead letters")))
        }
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
