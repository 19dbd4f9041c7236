//! A log-shipping agent that runs Apache Flume's configuration files, and delivers each event
//! exactly once through kills, power cuts and full disks.

#[macro_use]
mod planted;

mod agent;
mod channel;
pub mod cli;
mod component;
mod config;
mod crashtest;
mod disk;
mod event;
mod format;
#[cfg(any(test, fuzzing))]
#[doc(hidden)]
pub mod fuzzing;
mod host;
#[cfg(feature = "kafka")]
mod kafka;
mod metrics;
mod migrate;
pub mod plugin;
mod route;
mod rpc;
mod sink;
mod source;
#[cfg(test)]
mod testing;
mod tls;
mod wal;

#[cfg(doctest)]
#[doc = include_str!("../docs/extending.md")]
struct Manual;

pub use agent::{Agent, AgentBuilder, AgentError, LifecycleState};
#[cfg(feature = "kafka")]
pub use channel::KafkaConfig;
pub use channel::{
    Channel, Consumer, Edits, Error, ErrorKind, Events, FileConfig, Marks, MemoryConfig,
    OnCorruption, Producer, Put, Stats, Take, Ticket,
};
pub use component::Guarantee;
pub use event::{Batch, Event, EventRef, Headers};
