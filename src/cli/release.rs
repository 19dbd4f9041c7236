//! `flumers release`.

use std::process::ExitCode;

use super::target::TargetArgs;
use crate::agent::Operation;
use crate::engine::host::Host;

/// Free the events that wait for a dead Avro collector or Kafka cluster
///
/// Any sink may then send them. The destination may have had them, so they count as possible duplicates.
#[derive(clap::Args, Debug)]
pub(super) struct Args {
    #[command(flatten)]
    target: TargetArgs,

    /// The sink that sent them. Without it, the sinks that have such events are only listed
    #[arg(long, value_name = "NAME")]
    sink: Option<String>,
}

pub(super) fn run(args: Args) -> Result<ExitCode, ExitCode> {
    let host = Host::real();
    let operation = args.sink.map_or(Operation::ListPinned, |sink| Operation::Release { sink });
    args.target.all(&host)?.apply(&host, operation)
}
