//! The file channel: transactions as records of a write-ahead log.
//!
//! The log is the only truth. Snapshots and the checkpoint are the [state](super::state) that it
//! leads to, and spare recovery from reading the backlog.

mod checkpoint;
mod config;
mod dead_letters;
mod fault;
mod quarantine;
mod reader;
mod record;
mod recovery;
mod replay;
mod store;
mod writer;

pub use config::{FileConfig, OnCorruption};
