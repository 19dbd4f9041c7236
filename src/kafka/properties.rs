//! What each property of Java's Kafka client means for librdkafka.

use super::security;
use super::settings::Side;

/// librdkafka's name for a property is Java's.
const COMMON: &[&str] = &[
    "client.dns.lookup",
    "client.id",
    "client.rack",
    "connections.max.idle.ms",
    "reconnect.backoff.max.ms",
    "reconnect.backoff.ms",
    "retry.backoff.max.ms",
    "retry.backoff.ms",
    "socket.connection.setup.timeout.ms",
];
const OF_PRODUCERS: &[&str] = &[
    "acks",
    "batch.size",
    "compression.type",
    "delivery.timeout.ms",
    "enable.idempotence",
    "request.timeout.ms",
    "transaction.timeout.ms",
    "transactional.id",
];
const OF_CONSUMERS: &[&str] = &[
    "allow.auto.create.topics",
    "auto.offset.reset",
    "check.crcs",
    "fetch.max.bytes",
    "fetch.min.bytes",
    "group.id",
    "group.instance.id",
    "heartbeat.interval.ms",
    "isolation.level",
    "max.partition.fetch.bytes",
    "max.poll.interval.ms",
    "session.timeout.ms",
];
/// flumers decides these, or has no use for them.
const NEEDLESS: &[&str] = &[
    "auto.commit.interval.ms",
    "bootstrap.servers",
    "default.api.timeout.ms",
    "enable.auto.commit",
    "exclude.internal.topics",
    "linger.ms",
    "max.poll.records",
    "metadata.max.idle.ms",
    "request.timeout.ms",
    "retries",
];

pub(super) enum Translation {
    /// None at all if the property is needless.
    Native(Vec<(&'static str, String)>),
    /// flumers acts on it itself.
    Own(&'static str),
    /// It can't be honoured, and little rests on it.
    Untranslatable,
    OfBrokers,
    Unknown,
}

pub(super) fn names(side: Side) -> impl Iterator<Item = &'static str> {
    let own = if side == Side::Producer { OF_PRODUCERS } else { OF_CONSUMERS };
    own.iter().chain(COMMON).copied()
}

/// An error is for what it would be unsafe to ignore.
pub(super) fn translate(side: Side, name: &str, value: &str) -> Result<Translation, String> {
    let one = |name, value: &dyn ToString| Ok(Translation::Native(vec![(name, value.to_string())]));
    let number = || value.parse::<i64>().map_err(|_| "expected a whole number");
    let class = value.rsplit('.').next().unwrap_or_default();
    if let Some(same) = names(side).find(|it| *it == name) {
        return one(same, &value);
    } else if let Some(translation) = security::translate(name, value) {
        return translation;
    }
    match (side, name) {
        (_, "max.block.ms") => match value.parse::<u32>() {
            Ok(_) => Ok(Translation::Own("max.block.ms")),
            Err(_) => Err("expected a whole number of milliseconds".into()),
        },
        (_, "metadata.max.age.ms") => one("topic.metadata.refresh.interval.ms", &value),
        (_, "send.buffer.bytes") => one("socket.send.buffer.bytes", &number()?.max(0)),
        (_, "receive.buffer.bytes") => one("socket.receive.buffer.bytes", &number()?.max(0)),
        (Side::Producer, "max.request.size") => one("message.max.bytes", &value),
        (Side::Producer, "buffer.memory") => {
            one("queue.buffering.max.kbytes", &(number()? / 1024).max(1))
        }
        (Side::Producer, "max.in.flight.requests.per.connection") => {
            one("max.in.flight", &number()?.min(5))
        }
        (Side::Producer, "partitioner.class") => match class {
            "DefaultPartitioner" => one("partitioner", &"murmur2_random"),
            "RoundRobinPartitioner" | "UniformStickyPartitioner" => one("partitioner", &"random"),
            _ => Err("a Java partitioner can't run here; choose with `partitionIdHeader`".into()),
        },
        (Side::Consumer, "fetch.max.wait.ms") => one("fetch.wait.max.ms", &value),
        (Side::Consumer, "partition.assignment.strategy") => {
            let names: Result<Vec<_>, _> = value.split(',').map(assignor).collect();
            one("partition.assignment.strategy", &names?.join(","))
        }
        (_, "key.serializer" | "value.serializer" | "key.deserializer" | "value.deserializer") => {
            match class.starts_with("String") || class.starts_with("ByteArray") {
                true => Ok(Translation::Native(Vec::new())),
                false => Err("a Java class can't run here; keys are text, and values bytes".into()),
            }
        }
        (_, "interceptor.classes") => Err("Java interceptors can't run here".into()),
        _ if NEEDLESS.contains(&name) => Ok(Translation::Native(Vec::new())),
        _ if name.starts_with("metric") => Ok(Translation::Untranslatable),
        _ => Ok(Translation::Unknown),
    }
}

fn assignor(class: &str) -> Result<&'static str, String> {
    match class.trim().rsplit('.').next().unwrap_or_default() {
        "RangeAssignor" => Ok("range"),
        "RoundRobinAssignor" => Ok("roundrobin"),
        "CooperativeStickyAssignor" => Ok("cooperative-sticky"),
        _ => Err("expected RangeAssignor, RoundRobinAssignor or CooperativeStickyAssignor".into()),
    }
}
