//! What is kept with an event that was set aside, so that a replay can take up its way again.
//!
//! It is stored as JSON, which is part of `wal-format.md`.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Rejection {
    pub reason: String,
    /// `None` if the text is a bare reason, as version 0.1.0 wrote it.
    pub origin: Option<Origin>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Origin {
    Source(Passage),
    /// A sink of a channel that has no dead-letter store of its own.
    Sink {
        name: String,
        channel: String,
    },
}

/// How far an event got through its source's interceptors, each known by its fingerprint.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Passage {
    #[serde(rename = "name")]
    pub source: String,
    /// When the source got the event, in milliseconds since 1970.
    pub arrived: u64,
    pub passed: Vec<String>,
    pub stopped_at: String,
}

impl Rejection {
    pub fn encode(&self) -> String {
        serde_json::to_string(self).expect("plain data encodes into memory")
    }

    /// A bare reason starts with a word of the agent's own, so no event can make it look like JSON.
    pub fn decode(text: &str) -> Rejection {
        serde_json::from_str(text)
            .unwrap_or_else(|_| Rejection { reason: text.into(), origin: None })
    }
}
