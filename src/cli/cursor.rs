//! `flumers cursor`.

use std::io::Write;
use std::process::ExitCode;

use serde_json::json;

use super::channel_args::{ChannelArgs, open_existing, refuse};
use super::output;
use crate::channel::{self, Producer};
use crate::event::Batch;
use crate::host::Host;
use crate::source::positions::{self, positions};

/// Show or reset the positions that sources have stored in file channels
#[derive(clap::Subcommand)]
pub(super) enum Args {
    /// Show each source's positions. The agent may be running
    Show {
        #[command(flatten)]
        channels: ChannelArgs,
        /// Only this source
        #[arg(long, value_name = "NAME")]
        source: Option<String>,
        /// Print JSON Lines
        #[arg(long)]
        json: bool,
    },
    /// Make a source read its input from the start, which delivers it again. Stop the agent first
    Reset {
        #[command(flatten)]
        channels: ChannelArgs,
        /// The source's name
        #[arg(long, value_name = "NAME")]
        source: String,
        /// Only this stream, such as one file, as `show` names it
        #[arg(long, value_name = "NAME")]
        stream: Option<String>,
    },
}

pub(super) fn run(args: Args) -> Result<ExitCode, ExitCode> {
    match args {
        Args::Show { channels, source, json } => show(&channels, source.as_deref(), json),
        Args::Reset { channels, source, stream } => reset(&channels, &source, stream.as_deref()),
    }
}

fn show(channels: &ChannelArgs, only: Option<&str>, json: bool) -> Result<ExitCode, ExitCode> {
    let host = Host::real();
    let mut lines = Vec::new();
    for config in channels.all(&host)? {
        let cursors = channel::summarise(&host, &config).map_err(refuse)?.cursors;
        for (source, cursor) in cursors.iter().filter(|(name, _)| only.is_none_or(|it| it == *name))
        {
            lines.extend(positions(cursor).into_iter().map(|at| match json {
                true => json!({ "channel": config.name, "source": source, "stream": at.stream, "position": at.position }).to_string(),
                false => format!("channel {}, source {}: {at}", config.name, source.escape_debug()),
            }));
        }
    }
    match only {
        Some(source) if lines.is_empty() => return Err(no_cursor(source)),
        None if lines.is_empty() => output::tell("no source has stored a position"),
        _ => {}
    }
    Ok(output::print(|out| lines.iter().try_for_each(|line| writeln!(out, "{line}"))))
}

fn reset(channels: &ChannelArgs, source: &str, stream: Option<&str>) -> Result<ExitCode, ExitCode> {
    let host = Host::real();
    let configs = channels.all(&host)?;
    let mut channels =
        configs.iter().map(|it| open_existing(&host, it)).collect::<Result<Vec<_>, _>>()?;
    channels.retain(|channel| channel.sources().iter().any(|name| name == source));
    if channels.is_empty() {
        return Err(no_cursor(source));
    }
    let producer = Producer::new(source, &channels).map_err(refuse)?;
    let cursor = producer.cursor().map_err(refuse)?;
    let mut before = positions(&cursor);
    before.retain(|at| stream.is_none_or(|stream| at.stream == stream));
    if let (Some(stream), []) = (stream, &before[..]) {
        return Err(refuse(format_args!(
            "source {source:?} has no position in {stream:?}; see `flumers cursor show`"
        )));
    }
    let ticket = producer.submit(Batch::new(), &positions::reset(&cursor, stream));
    ticket.and_then(|ticket| ticket.wait()).map_err(refuse)?;
    Ok(output::print(|out| before.iter().try_for_each(|at| writeln!(out, "reset {at}"))))
}

fn no_cursor(source: &str) -> ExitCode {
    refuse(format_args!("source {source:?} has no stored position"))
}
