//! What the Kafka source, sink and channel share: Java's client settings turned into librdkafka's,
//! a [`Writer`] and a [`Reader`].

mod admin;
pub(crate) mod channel;
mod ciphers;
pub(crate) mod jaas;
mod member;
mod monitor;
mod offsets;
mod properties;
mod reader;
mod record;
mod security;
mod settings;
#[cfg(test)]
mod tests;
mod topic_ids;
mod writer;

use std::ops::Deref;
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};

pub(crate) use admin::create_archive;
pub(crate) use offsets::{Mirroring, Offsets, Place};
pub(crate) use reader::{Reader, Survey, Topics};
pub(crate) use record::{INTERNAL_TOPICS, KEY_HEADER, Layout, Record, is_topic_name, unpack};
pub(crate) use security::refuse_strays;
pub(crate) use settings::{Settings, Side};
pub(crate) use writer::{
    FailureMode, Refusals, Sent, Strength, Writer, WriterOptions, smaller_batches,
};
#[cfg(test)]
pub(crate) use {record::KEYS as LAYOUT_KEYS, settings::KEYS};

/// How long a client gets to say goodbye. With its brokers down, that can take far longer.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Debug, thiserror::Error)]
pub(crate) enum Error {
    /// The cluster lacks, or does not allow, what was asked for. A weaker way may work.
    #[error("{0}")]
    Denied(String),
    #[error("Kafka allows no topic named `{0}`")]
    ImpossibleTopic(String),
    #[error("{0}")]
    Failed(String),
}

impl From<KafkaError> for Error {
    fn from(error: KafkaError) -> Error {
        let text = match &error {
            // Its own text has the value, which may be a secret.
            KafkaError::ClientConfig(_, why, _, _) => why.clone(),
            KafkaError::Transaction(inner) => inner.string(),
            other => other.to_string(),
        };
        if code_of(&error).is_some_and(is_denial) {
            Error::Denied(text)
        } else {
            Error::Failed(text)
        }
    }
}

fn code_of(error: &KafkaError) -> Option<Code> {
    match error {
        KafkaError::Transaction(inner) => Some(inner.code()),
        other => other.rdkafka_error_code(),
    }
}

fn is_denial(code: Code) -> bool {
    matches!(
        code,
        Code::TransactionalIdAuthorizationFailed
            | Code::GroupAuthorizationFailed
            | Code::ClusterAuthorizationFailed
            | Code::UnsupportedFeature
            | Code::UnsupportedForMessageFormat
    )
}

/// A client whose end never holds its owner up for long.
struct Owned<C: Send + 'static>(Option<C>);

impl<C: Send> Deref for Owned<C> {
    type Target = C;

    fn deref(&self) -> &C {
        self.0.as_ref().expect("it is only taken on drop")
    }
}

impl<C: Send> Drop for Owned<C> {
    fn drop(&mut self) {
        let (client, (done, ended)) = (self.0.take(), mpsc::channel::<()>());
        // Without a thread, the closure and the client are dropped here.
        let _ = thread::Builder::new().name("kafka close".into()).spawn(|| drop((client, done)));
        let _ = ended.recv_timeout(SHUTDOWN_TIMEOUT);
    }
}
