//! The `source` layer.

pub(crate) mod avro;
pub(crate) mod exec;
pub(crate) mod netcat;
mod outbox;
pub(crate) mod positions;
pub(crate) mod seq;
pub(crate) mod spooldir;
pub(crate) mod taildir;
