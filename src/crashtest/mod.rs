//! The `crashtest` layer.

pub(crate) mod live;
