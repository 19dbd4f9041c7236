//! The `source` layer.

pub(crate) mod avro;
pub(crate) mod netcat;
pub(crate) mod positions;
pub(crate) mod seq;
pub(crate) mod taildir;
