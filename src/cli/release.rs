//! `flumers release`.

use std::io::Write;
use std::process::ExitCode;

use super::channel_args::{ChannelArgs, open_existing, refuse};
use super::output;
use crate::host::Host;
use crate::sink::leftover;

/// Free the events that wait for a dead Avro collector. Stop the agent first
///
/// Any sink may then send them. The collector may have had them, so they count as possible duplicates.
#[derive(clap::Args, Debug)]
pub(super) struct Args {
    #[command(flatten)]
    channels: ChannelArgs,

    /// The sink that sent them. Without it, the sinks that have such events are only listed
    #[arg(long, value_name = "NAME")]
    sink: Option<String>,
}

pub(super) fn run(args: Args) -> Result<ExitCode, ExitCode> {
    let (host, mut lines) = (Host::real(), Vec::new());
    let configs = args.channels.all(&host)?;
    let channels: Vec<_> =
        configs.iter().map(|it| open_existing(&host, it)).collect::<Result<_, _>>()?;
    for channel in &channels {
        let is_wanted = |sink: &String| args.sink.as_ref().is_none_or(|wanted| wanted == sink);
        for sink in channel.sinks().into_iter().filter(is_wanted) {
            let mut consumer = channel.consumer(&sink).map_err(refuse)?;
            let Some(collector) = leftover::awaited(&consumer).map_err(refuse)? else {
                continue;
            };
            let (events, collector) = (consumer.pinned(), collector.escape_debug());
            let what = if args.sink.is_some() {
                leftover::release(&mut consumer, "an operator released them").map_err(refuse)?;
                format!("released {events} events that waited for {collector}")
            } else {
                format!("{events} events wait for {collector}")
            };
            lines.push(format!("channel {}, sink {}: {what}", channel.name(), sink.escape_debug()));
        }
    }
    match args.sink {
        Some(sink) if lines.is_empty() => {
            return Err(refuse(format_args!(
                "sink {sink:?} has no events that wait for a collector"
            )));
        }
        Some(_) => {}
        None if lines.is_empty() => output::tell("no events wait for a collector"),
        None => output::tell("nothing is released without --sink"),
    }
    Ok(output::print(|out| lines.iter().try_for_each(|line| writeln!(out, "{line}"))))
}
