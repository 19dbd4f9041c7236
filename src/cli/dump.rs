//! `flumers dump`.

use std::process::ExitCode;

use serde::Serialize;

use super::channel_args::{ChannelArgs, refuse};
use super::event_output::{Numbers, Style, print_readable};
use crate::channel::Waiting;
use crate::host::Host;

/// Print the events that wait in a file channel, running or not, without taking them
#[derive(clap::Args)]
pub(super) struct Args {
    #[command(flatten)]
    channel: ChannelArgs,

    #[command(flatten)]
    numbers: Numbers,

    /// Stop after this many events
    #[arg(long, value_name = "COUNT")]
    limit: Option<u64>,

    #[command(flatten)]
    style: Style,
}

#[derive(Serialize)]
struct About {
    number: u64,
}

pub(super) fn run(args: Args) -> Result<ExitCode, ExitCode> {
    let host = Host::real();
    let config = args.channel.one(&host)?;
    let limit = args.limit.unwrap_or(u64::MAX);
    let mut waiting = Waiting::new(&host, &config, args.numbers.span(), limit).map_err(refuse)?;
    Ok(print_readable(std::iter::from_fn(|| waiting.next().transpose()), |out, events| {
        events.numbers().zip(events.iter()).try_for_each(|(number, event)| {
            args.style.write(out, About { number }, event.headers(), event.body())
        })
    }))
}
