//! When the sink does without transactions, against librdkafka's own stand-in for a broker.

use rdkafka::mocking::MockCluster;
use rdkafka::producer::DefaultProducerContext;
use rdkafka::types::{RDKafkaApiKey as Request, RDKafkaRespErr as Answer};

use super::*;
use crate::config::Section;
use crate::sink::fixture::Fixture;

type Cluster = MockCluster<'static, DefaultProducerContext>;

const REFUSAL: Answer = Answer::RD_KAFKA_RESP_ERR_TRANSACTIONAL_ID_AUTHORIZATION_FAILED;

fn cluster() -> Cluster {
    let cluster = Cluster::new(1).unwrap();
    cluster.create_topic("t", 1, 1).unwrap();
    cluster
}

fn fixture(cluster: &Cluster, settings: &str) -> Fixture {
    let settings = format!("brokerList = {}\ntopic = t\n{settings}", cluster.bootstrap_servers());
    Fixture::new(Section::parse(&settings, KEYS, configure).unwrap(), start)
}

#[test]
fn an_unavailable_coordinator_is_waited_for() {
    let cluster = cluster();
    let unavailable = [Answer::RD_KAFKA_RESP_ERR_COORDINATOR_NOT_AVAILABLE; 1000];
    cluster.request_errors(Request::FindCoordinator, &unavailable);
    cluster
        .topic_error("__transaction_state", Answer::RD_KAFKA_RESP_ERR_UNKNOWN_TOPIC_OR_PART)
        .unwrap();
    let mut fixture = fixture(&cluster, "kafka.producer.max.block.ms = 2000");
    fixture.put_words("a");
    let failure = fixture.try_run().unwrap_err().to_string();
    assert!(failure.contains("cannot deliver to"), "{failure}");
    assert_eq!(fixture.channel().stats().waiting, 1);
}

#[test]
fn a_refusal_is_waited_out_by_a_sink_that_has_used_transactions() {
    let cluster = cluster();
    let mut sink = fixture(&cluster, "");
    sink.put_words("a");
    sink.run();
    // Neither a crash nor an edit of its brokers makes it forget.
    for servers in
        [String::new(), format!("kafka.bootstrap.servers = {0},{0}", cluster.bootstrap_servers())]
    {
        sink.kill();
        sink.start = fixture(&cluster, &servers).start;
        cluster.request_errors(Request::InitProducerId, &[REFUSAL]);
        sink.put_words("b");
        let failure = sink.try_run().unwrap_err().to_string();
        assert!(failure.contains("has delivered in transactions"), "{failure}");
    }
    assert_eq!(sink.channel().stats().waiting, 2);
    sink.run();
    let stats = sink.channel().stats();
    assert_eq!((stats.waiting, stats.possible_duplicates), (0, 0));
}

#[test]
fn a_sink_under_another_name_knows_that_its_topic_has_had_transactions() {
    let cluster = cluster();
    cluster.create_topic("other", 1, 1).unwrap();
    let mut sink = fixture(&cluster, "");
    sink.put_words("a");
    sink.run();
    sink.put_words("b");
    for (topic, waiting) in [("t", 1), ("other", 0)] {
        sink.kill();
        sink.finish_removed();
        sink.start = fixture(&cluster, &format!("kafka.topic = {topic}")).start;
        cluster.request_errors(Request::InitProducerId, &[REFUSAL]);
        let failure = sink.try_run().err().map(|it| it.to_string()).unwrap_or_default();
        assert_eq!(failure.contains("has delivered in transactions"), waiting > 0, "{failure}");
        assert_eq!(sink.channel().stats().waiting, waiting);
    }
}

#[test]
fn a_new_sink_goes_on_after_a_refusal_and_counts_what_a_crash_may_repeat() {
    let cluster = cluster();
    let mut fixture = fixture(&cluster, "");
    for (is_clean, repeats) in [(true, 0), (false, 2)] {
        cluster.request_errors(Request::InitProducerId, &[REFUSAL]);
        fixture.put_words("a");
        fixture.run();
        assert_eq!(fixture.channel().stats().waiting, 0);
        if is_clean {
            fixture.stop();
        }
        fixture.put_words("b c");
        fixture.kill();
        cluster.request_errors(Request::InitProducerId, &[REFUSAL]);
        fixture.run();
        assert_eq!(fixture.channel().stats().possible_duplicates, repeats);
        fixture.stop();
    }
}

#[test]
fn the_first_releases_state_shows_whether_it_used_transactions() {
    for (token, expected) in [("", false), ("0f", true)] {
        let state = format!(
            r#"{{"servers":"a:1","id":"flumers-1","topic":"t","token":"{token}","previous":"","events":0,"in_doubt_since":null}}"#
        );
        let intent = Intent::of(&[(b"kafka".into(), state.into())].into()).unwrap();
        assert_eq!((intent.has_transacted, intent.unguarded), (expected, 0));
    }
}
