//! The sink's keys.

use std::time::Duration;

use crate::config::{Ignored, Invalid, Problem, Promise, Seconds, Section, choices, keys};
use crate::format::escapes::Template;
use crate::kafka::{Layout, Settings, Side, Strength, is_topic_name, refuse_strays};

keys! {
    /// The topic of events that name none. It may hold escapes, such as `%{app}`.
    TOPIC: Template = "kafka.topic", default("default-flume-topic"), alias(&["topic"]);
    /// Whether a header can name an event's topic, and whether `kafka.topic` has escapes.
    ALLOWS_OVERRIDE: bool = "allowTopicOverride", default("true");
    /// The name of that header.
    TOPIC_HEADER: String = "topicHeader", default("topic");
    /// Events in one batch. Batches that are already waiting share a transaction.
    BATCH_SIZE: usize = "flumeBatchSize", default("100"), alias(&["batchSize"]), batch_size();
    /// The older name of `kafka.producer.acks`, whose default is `all`.
    ACKS: Option<String> = "requiredAcks";
    /// Whether a value is the whole event in Avro, rather than its body.
    IS_AVRO: bool = "useFlumeEventFormat", default("false");
    /// A header that holds the record's time, in milliseconds.
    TIMESTAMP_HEADER: Option<String> = "timestampHeader";
    /// The Kafka header that an event's header is copied to.
    HEADERS: String = "header.<name>";
    /// Whether to use transactions. With `preferred`, a sink that has never used them goes on without
    /// if Kafka refuses them.
    TRANSACTIONS: Transactions = "transactions", default("preferred");
    /// How long events wait for a silent cluster that may have them, before any sink may send them
    /// again. 0 is for ever.
    IN_DOUBT_TIMEOUT: Seconds = "inDoubtTimeout", default("0");
    /// Keys are text, and values are bytes.
    SERIALIZERS: Ignored = "serializer.class", alias(&["key.serializer.class"]);
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Transactions {
    Preferred,
    Required,
    Off,
}
choices!(Transactions { "preferred" => Preferred, "required" => Required, "off" => Off });

#[derive(Clone, Debug)]
pub(crate) struct Config {
    pub(super) settings: Settings,
    pub(super) layout: Layout,
    pub(super) topic: Template,
    pub(super) topic_header: Option<String>,
    pub(super) timestamp_header: Option<String>,
    pub(super) copied_headers: Vec<(String, String)>,
    pub(super) batch_size: usize,
    pub(super) transactions: Transactions,
    pub(super) in_doubt_timeout: Option<Duration>,
}

pub(crate) fn configure(section: &Section) -> Result<Config, Invalid> {
    let settings = Settings::configure(section, Side::Producer, &[("acks", section.get(ACKS)?)]);
    let settings = refuse_strays(section, &[Side::Producer]).and(settings);
    let layout = Layout::configure(section, section.get(IS_AVRO)?);
    let (topic, allows_override) = (section.get(TOPIC)?, section.get(ALLOWS_OVERRIDE)?);
    if !topic.is_fixed() && !allows_override {
        return Err(section.error(TOPIC, "escapes need `allowTopicOverride = true`"));
    } else if !is_topic_name(topic.fixed_prefix()) && !topic.fixed_prefix().is_empty() {
        return Err(section.error(TOPIC, "a topic has only letters, digits, `.`, `_` and `-`"));
    }
    let config = Config {
        settings: settings?,
        layout: layout?,
        topic,
        topic_header: allows_override.then_some(section.get(TOPIC_HEADER)?),
        timestamp_header: section.get(TIMESTAMP_HEADER)?,
        copied_headers: section.family(HEADERS)?,
        batch_size: section.get(BATCH_SIZE)?,
        transactions: section.get(TRANSACTIONS)?,
        in_doubt_timeout: Some(section.get(IN_DOUBT_TIMEOUT)?).filter(|it| !it.is_zero()),
    };
    if config.transactions == Transactions::Required && config.strength() != Strength::Transactional
    {
        return Err(section.error(TRANSACTIONS, "transactions need `acks = all` and idempotence"));
    }
    let servers = config.settings.servers();
    if let Some(source) =
        config.topic_header.as_ref().and_then(|it| section.looping_source(it, servers))
    {
        let problem = Problem::error(format_args!(
            "{source} puts each event's topic in a header that this sink obeys, so events would go \
             back to that topic and be read again for ever"
        ));
        let help =
            "set `topicHeader` here to another name, or `setTopicHeader = false` on the source";
        return Err(section.refuse(TOPIC, problem.help(help)));
    }
    section.promise(config.promise().even_with_memory());
    Ok(config)
}

impl Config {
    fn promise(&self) -> Promise {
        match (self.strength(), self.transactions) {
            (Strength::Transactional, Transactions::Required) => {
                Promise::exactly_once().provided("the topic's readers use read_committed")
            }
            (Strength::Transactional, _) => Promise::exactly_once()
                .provided("Kafka allows transactions and the topic's readers use read_committed"),
            _ if !self.settings.waits_for_all_replicas() => {
                Promise::best_effort("without `acks = all`, a broker's crash can lose events")
                    .mended_by("kafka.producer.acks", "all")
            }
            (Strength::Plain, _) => Promise::at_least_once("transactions need idempotence")
                .mended_by("kafka.producer.enable.idempotence", true),
            (Strength::Idempotent, _) => Promise::at_least_once("transactions are off")
                .mended_by("transactions", "preferred"),
        }
    }

    /// The strongest that the settings allow.
    pub(super) fn strength(&self) -> Strength {
        match (Strength::allowed_by(&self.settings), self.transactions) {
            (Strength::Transactional, Transactions::Off) => Strength::Idempotent,
            (allowed, _) => allowed,
        }
    }
}
