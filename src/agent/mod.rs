//! The `agent` layer.
