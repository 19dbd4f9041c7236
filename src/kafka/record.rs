//! Events as Kafka records, and back.

use std::borrow::Cow;

use rdkafka::message::OwnedHeaders;

use crate::config::{Invalid, Section, keys};
use crate::engine::event::EventRef;
use crate::format::avro::{put_event, read_event};

keys! {
    /// The partition of events that name none. Without it, the `key` header decides as in Java.
    DEFAULT_PARTITION: Option<i32> = "defaultPartitionId", min(0);
    /// A header that holds an event's partition.
    PARTITION_HEADER: Option<String> = "partitionIdHeader";
}

pub(crate) const KEY_HEADER: &str = "key";
const MAX_TOPIC_BYTES: usize = 249;
pub(crate) const INTERNAL_TOPICS: [&str; 3] =
    ["__consumer_offsets", "__share_group_state", "__transaction_state"];

pub(crate) struct Record<'a> {
    pub topic: &'a str,
    pub partition: Option<i32>,
    pub key: Option<&'a str>,
    pub value: &'a [u8],
    pub timestamp: Option<i64>,
    pub headers: Option<OwnedHeaders>,
}

/// How a sink or a channel makes records.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Layout {
    /// Whether a value is a whole event in Avro, rather than its body.
    pub is_avro: bool,
    default_partition: Option<i32>,
    partition_header: Option<String>,
}

impl Layout {
    pub fn configure(section: &Section, is_avro: bool) -> Result<Layout, Invalid> {
        section.declare(KEYS);
        Ok(Layout {
            is_avro,
            default_partition: section.get(DEFAULT_PARTITION)?,
            partition_header: section.get(PARTITION_HEADER)?,
        })
    }

    /// An error is the event's own fault.
    pub fn record<'a>(
        &self,
        event: EventRef<'a>,
        topic: &'a str,
        buffer: &'a mut Vec<u8>,
    ) -> Result<Record<'a>, &'static str> {
        let named = self.named_partition(event).map(|it| it.parse().ok().filter(|it| *it >= 0));
        let named = named.map(|it| it.ok_or("its partition header is not a number from 0 up"));
        let value = match self.is_avro {
            false => event.body(),
            true => {
                buffer.clear();
                put_event(buffer, event);
                buffer
            }
        };
        let (partition, key) =
            (named.transpose()?.or(self.default_partition), event.header(KEY_HEADER));
        Ok(Record { topic, partition, key, value, timestamp: None, headers: None })
    }

    pub fn named_partition<'a>(&self, event: EventRef<'a>) -> Option<&'a str> {
        event.header(self.partition_header.as_ref()?)
    }
}

pub(crate) fn is_topic_name(name: &str) -> bool {
    (1..=MAX_TOPIC_BYTES).contains(&name.len())
        && !matches!(name, "." | "..")
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte))
}

/// Gives the body of a record's value, and adds the headers in it to `pairs`. A value that should
/// be Avro and is not comes back as the error.
pub(crate) fn unpack<'a>(
    value: Option<&'a [u8]>,
    is_avro: bool,
    pairs: &mut Vec<(Cow<'a, str>, Cow<'a, str>)>,
) -> Result<&'a [u8], &'a [u8]> {
    let (Some(value), true) = (value, is_avro) else { return Ok(value.unwrap_or_default()) };
    let before = pairs.len();
    read_event(value, pairs).ok_or_else(|| {
        pairs.truncate(before);
        value
    })
}
