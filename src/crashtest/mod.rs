//! The `crashtest` layer.
