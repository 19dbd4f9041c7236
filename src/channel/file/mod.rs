//! The file channel.

mod config;

pub use config::{FileConfig, OnCorruption};
