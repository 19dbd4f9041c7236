//! What a channel's next life repeats and counts, against librdkafka's own stand-in for a broker.

use rdkafka::mocking::MockCluster;
use rdkafka::producer::DefaultProducerContext;

use super::*;
use crate::engine::channel::{Consumer, Edits};
use crate::engine::event::Event;

/// Takes the next event.
fn next_word(sink: &mut Consumer) -> String {
    let began = Instant::now();
    loop {
        if let Some(events) = sink.next_events(1).unwrap() {
            return String::from_utf8_lossy(events.iter().next().unwrap().body()).into();
        }
        assert!(began.elapsed() < Duration::from_secs(60));
        std::thread::sleep(Duration::from_millis(5));
    }
}

/// Of `a b c d`, one sink acknowledges `a`, and another `c` if it `leaves_a_gap`. Gives the word that
/// the next life begins with, and the possible duplicates that it counts.
fn after_a_stop(leaves_a_gap: bool) -> (String, u64) {
    let cluster = MockCluster::<DefaultProducerContext>::new(1).unwrap();
    cluster.create_topic("t", 1, 1).unwrap();
    let settings = format!(
        "kafka.bootstrap.servers = {}\nkafka.topic = t\nkafka.consumer.session.timeout.ms = 3000\n\
         kafka.consumer.heartbeat.interval.ms = 200",
        cluster.bootstrap_servers()
    );
    let open = || Channel::kafka(&KafkaConfig::parse(&settings).unwrap()).unwrap();
    let channel = open();
    let mut put = channel.put();
    ["a", "b", "c", "d"].into_iter().for_each(|word| put.push(&Event::new(word)).unwrap());
    put.commit().unwrap();
    let mut sinks = ["k1", "k2", "k3"].map(|name| channel.consumer(name).unwrap());
    assert_eq!(sinks.each_mut().map(next_word), ["a", "b", "c"]);
    for (sink, acknowledges) in sinks.iter_mut().zip([true, false, leaves_a_gap]) {
        if acknowledges {
            sink.submit(&Edits::new()).unwrap().wait().unwrap();
        }
    }
    drop(sinks);
    channel.close().unwrap();

    let channel = open();
    let first = next_word(&mut channel.consumer("k1").unwrap());
    (first, channel.stats().possible_duplicates)
}

#[test]
fn a_stop_amid_a_batch_repeats_nothing() {
    assert_eq!(after_a_stop(false), ("b".into(), 0));
}

#[test]
fn what_may_have_been_delivered_beyond_the_groups_offset_is_counted() {
    assert_eq!(after_a_stop(true), ("b".into(), 3));
}
