//! Sinks: one file or folder for each type.

pub(crate) mod avro;
pub(crate) mod file_roll;
mod growing;
pub(crate) mod logger;
pub(crate) mod null;

use crate::channel::Consumer;
use crate::component::Failure;
use crate::host::Host;

/// Finishes what a sink left undone when it was renamed, removed or given another type. Its state
/// says which type wrote it, and all that is needed.
pub(crate) fn finish_abandoned(host: &Host, mut consumer: Consumer) -> Result<(), Failure> {
    avro::release(&mut consumer, "their sink has left the configuration")?;
    file_roll::finish_leftover(host, &mut consumer)
}
