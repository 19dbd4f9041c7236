//! `flumers backlog`.

use std::path::PathBuf;
use std::process::ExitCode;

use super::channel_args::refuse;
use super::output;
use crate::agent::{Listing, Outcome};
use crate::component::Failure;
use crate::engine::host::Host;

/// Say what becomes of the backlog of a file channel that has left the configuration
///
/// An agent that would leave such a backlog behind refuses the configuration, and prints these
/// commands. They take effect at its next start or reload.
#[derive(clap::Subcommand)]
pub(super) enum Args {
    /// Have another channel's sinks deliver it
    Deliver {
        /// The channel whose sinks deliver it, before their own events
        #[arg(long, value_name = "NAME")]
        channel: String,
        /// The file in the agent's folder that lists the channel
        listing: PathBuf,
    },
    /// Have the agent forget the channel. Its folders stay as they are
    Abandon {
        /// The file in the agent's folder that lists the channel
        listing: PathBuf,
    },
}

pub(super) fn run(args: Args) -> ExitCode {
    decide(args).map_or_else(refuse, |done| output::report(&Outcome::of([done])))
}

fn decide(args: Args) -> Result<String, Failure> {
    let disk = Host::real().disk;
    let (Args::Deliver { listing: file, .. } | Args::Abandon { listing: file }) = &args;
    let mut listing = Listing::read(&*disk, file)?;
    let title = format!("channel `{}` in {:?}", listing.name, listing.data_dirs);
    match &args {
        Args::Deliver { channel, .. } => {
            listing.successor = Some(channel.clone());
            listing.write(&*disk, file)?;
            Ok(format!("the sinks of channel `{channel}` will deliver the backlog of {title}"))
        }
        Args::Abandon { .. } => {
            Listing::remove(&*disk, file)?;
            Ok(format!("abandoned {title}; `flumers dump` can still read those folders"))
        }
    }
}
