//! The `sink` layer.

pub(crate) mod logger;
pub(crate) mod null;
