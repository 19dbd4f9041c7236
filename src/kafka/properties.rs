//! What each property of Java's Kafka client means for librdkafka.

use super::jaas;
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
    "sasl.kerberos.min.time.before.relogin",
    "sasl.kerberos.service.name",
    "sasl.mechanism",
    "security.protocol",
    "socket.connection.setup.timeout.ms",
    "ssl.endpoint.identification.algorithm",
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
    "ssl.keymanager.algorithm",
    "ssl.keystore.type",
    "ssl.trustmanager.algorithm",
    "ssl.truststore.type",
];
/// flumers acts on these itself.
pub(super) const OWN: &[&str] = &[
    "max.block.ms",
    "ssl.key.password",
    "ssl.keystore.location",
    "ssl.keystore.password",
    "ssl.truststore.location",
    "ssl.truststore.password",
];

pub(super) enum Translation {
    /// None at all if the property is needless.
    Native(Vec<(&'static str, String)>),
    Own(&'static str),
    /// It can't be honoured, and little rests on it.
    Untranslatable,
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
    } else if let Some(own) = OWN.iter().find(|it| **it == name) {
        return Ok(Translation::Own(own));
    }
    match (side, name) {
        (_, "sasl.jaas.config") => jaas::entry(value).map(Translation::Native),
        (_, "metadata.max.age.ms") => one("topic.metadata.refresh.interval.ms", &value),
        (_, "send.buffer.bytes") => one("socket.send.buffer.bytes", &number()?.max(0)),
        (_, "receive.buffer.bytes") => one("socket.receive.buffer.bytes", &number()?.max(0)),
        (_, "ssl.disableTLSHostnameVerification") => {
            let algorithm = if value.eq_ignore_ascii_case("true") { "none" } else { "https" };
            one("ssl.endpoint.identification.algorithm", &algorithm)
        }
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
        (_, "ssl.enabled.protocols" | "ssl.protocol" | "ssl.provider") => {
            Ok(Translation::Untranslatable)
        }
        _ if name.starts_with("metric") || name.starts_with("sasl.kerberos.") => {
            Ok(Translation::Untranslatable)
        }
        _ if name.starts_with("ssl.") || name.starts_with("sasl.") => {
            Err("librdkafka has nothing like it; docs/kafka.md lists what it has".into())
        }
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
