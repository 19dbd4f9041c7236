//! Network transport that several sources and sinks share.

pub(crate) mod avro;
mod listener;
pub(crate) mod tls;

pub(crate) use listener::{Endpoint, ListenError, Listener, Protocol, close_gently};
