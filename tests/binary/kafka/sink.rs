//! What the sink makes of events, and of a broker that will not have them.

use serde_json::{Value, json};

use super::{FILE, SINK, awaited, flow, status};
use crate::support::{Kafka, Process, Scratch, free_port, post};

/// An agent whose sink has `settings`, and whose `http` source has been given `events`.
pub fn fed(scratch: &Scratch, settings: &str, events: &[Value]) -> Process {
    let port = free_port();
    let source = format!("type=http;bind=127.0.0.1;port={port}");
    let mut agent = scratch.start_agent(&flow(&source, FILE, &format!("{SINK};{settings}")));
    agent.wait_for_log("listening on");
    assert_eq!(post(port, "", json!(events).to_string()).unwrap(), 200);
    agent
}

fn event(body: &str, headers: Value) -> Value {
    json!({"body": body, "headers": headers})
}

fn dead_letters(scratch: &Scratch, mut agent: Process) -> String {
    agent.stop();
    let list = scratch.command(&["dead-letters", "list", "-n", "a1", "-f", "agent.conf"]).output();
    String::from_utf8(list.unwrap().stdout).unwrap()
}

#[test]
#[ignore = "needs Java and Maven"]
fn a_key_lands_where_javas_producer_puts_it() {
    let (kafka, scratch) = (Kafka::shared(), Scratch::new());
    let keys = Vec::from_iter((0..200).map(|n| "é".repeat(n % 5) + &*"7".repeat(n / 5)));
    kafka.ask("create keyed 7");
    kafka.write(
        "keyed",
        &String::from_iter(keys.iter().map(|key| format!("{key}\tjava\n"))),
        "none",
    );
    let events = Vec::from_iter(keys.iter().map(|key| event("ours", json!({"key": key}))));
    let settings =
        format!("brokerList={};topic=keyed;batchSize=7;requiredAcks=-1", kafka.servers());
    let mut agent = fed(&scratch, &settings, &events);
    awaited(&kafka, &mut agent, "keyed", 400);
    let records = kafka.records("keyed");
    let places = |of: &str| {
        let theirs = records.iter().filter(|it| it[2] == of);
        std::collections::BTreeMap::from_iter(theirs.map(|it| (it[1].to_string(), it[0].as_u64())))
    };
    assert_eq!((places("ours").len(), places("ours")), (200, places("java")));
    assert!(!agent.stderr().to_lowercase().contains("warn"));
    assert_eq!(status(&scratch)["sinks"][0]["guarantee"], "exactly-once");
}

#[test]
#[ignore = "needs Java and Maven"]
fn headers_choose_the_topic_the_partition_and_the_time() {
    let (kafka, scratch) = (Kafka::shared(), Scratch::new());
    kafka.ask("create t-web 3");
    kafka.ask("create a_b 1");
    let settings = format!(
        "kafka.bootstrap.servers={};kafka.topic=t-%{{app}};partitionIdHeader=p;defaultPartitionId=0;\
         timestampHeader=ts;header.trace=X-Trace;kafka.producer.compression.type=zstd",
        kafka.servers()
    );
    let (text, now) = ("a\r\n\0b é", jiff::Timestamp::now().as_millisecond() - 5);
    let mut agent = fed(
        &scratch,
        &settings,
        &[
            event("one", json!({"app": "web", "p": "2", "ts": now.to_string(), "trace": text})),
            event("no number", json!({"app": "web", "p": "x"})),
            event("no partition", json!({"app": "web", "p": "3"})),
            event("no topic", json!({"app": "../a b"})),
            event("internal", json!({"topic": "__consumer_offsets"})),
            event("collides", json!({"topic": "a.b"})),
            event("two", json!({"app": "web", "topic": "made-on-demand"})),
        ],
    );
    assert_eq!(awaited(&kafka, &mut agent, "made-on-demand", 1), ["two"]);
    assert_eq!(kafka.records("t-web"), [json!([2, null, "one", now, {"X-Trace": text}])]);
    let letters = dead_letters(&scratch, agent);
    for (reason, count) in
        [("is not a number", 1), ("lacks the partition", 1), ("be a topic", 2), ("allows no", 1)]
    {
        assert_eq!(letters.matches(reason).count(), count, "{letters}");
    }
}

#[test]
#[ignore = "needs Java and Maven"]
fn records_that_the_broker_can_never_take_become_dead_letters() {
    let kafka = Kafka::shared();
    for (topic, limit, poison) in [
        ("small", "max.message.bytes 20000", event(&"x".repeat(30_000), json!({"key": "k"}))),
        ("huge", "", event(&"x".repeat(2 << 20), json!({"key": "k"}))),
        ("compacted", "cleanup.policy compact", event("no key", json!({}))),
    ] {
        kafka.ask(format!("create {topic} 1 {limit}").trim_end());
        let bodies = Vec::from_iter((0..900).map(|number| format!("{number:0100}")));
        let mut events =
            Vec::from_iter(bodies.iter().map(|body| event(body, json!({"key": body}))));
        [800, 301, 300].into_iter().for_each(|at| events.insert(at, poison.clone()));
        let (scratch, servers) = (Scratch::new(), kafka.servers());
        let mut agent = fed(&scratch, &format!("brokerList={servers};topic={topic}"), &events);
        assert!(awaited(&kafka, &mut agent, topic, 900) == bodies, "{topic}");
        assert_eq!(dead_letters(&scratch, agent).matches("k1").count(), 3, "{topic}");
    }
}

#[test]
#[ignore = "needs Java and Maven"]
fn weaker_acks_and_a_broker_without_transactions_are_at_least_once_and_say_so() {
    let kafka = Kafka::with("transaction.state.log.replication.factor = 3");
    for (topic, settings, expected) in [
        ("weak", "requiredAcks=1", "best effort"),
        ("lone", "kafka.producer.max.block.ms=6000", "delivering at least once, not exactly once"),
    ] {
        let (scratch, servers) = (Scratch::new(), kafka.servers());
        let mut agent = fed(
            &scratch,
            &format!("brokerList={servers};topic={topic};{settings}"),
            &[event("x", json!({}))],
        );
        assert_eq!(awaited(&kafka, &mut agent, topic, 1), ["x"]);
        agent.wait_for_log(expected);
        let guarantee = if topic == "weak" { "best-effort" } else { "at-least-once" };
        assert_eq!(status(&scratch)["sinks"][0]["guarantee"], guarantee);
    }
}
