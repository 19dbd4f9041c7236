//! The `channel` layer.
