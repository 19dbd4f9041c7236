//! What every kind of channel promises, through the public API alone.

mod contract;
mod model;
#[cfg(feature = "kafka")]
#[allow(dead_code, unused_imports, reason = "the tests of the binary use the rest")]
#[path = "../binary/support/mod.rs"]
mod support;

use std::time::Duration;

use flumers::{Channel, Event, FileConfig, MemoryConfig, Take};
use tempfile::TempDir;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Kind {
    Memory,
    File,
    #[cfg(feature = "kafka")]
    Kafka,
}

#[derive(Clone, Copy)]
struct Limits {
    capacity: u64,
    transaction_capacity: u64,
    keep_alive: Duration,
}

const ROOMY: Limits =
    Limits { capacity: 1000, transaction_capacity: 100, keep_alive: Duration::ZERO };
const MAX_EVENT_SIZE: usize = 20_000;

struct Subject {
    channel: Channel,
    /// Only a file channel has them.
    files: Option<(FileConfig, TempDir)>,
}

impl Subject {
    fn new(kind: Kind, Limits { capacity, transaction_capacity, keep_alive }: Limits) -> Subject {
        if kind == Kind::Memory {
            let mut config = MemoryConfig::default();
            (config.capacity, config.transaction_capacity) = (capacity, transaction_capacity);
            (config.keep_alive, config.max_event_size) = (keep_alive, MAX_EVENT_SIZE);
            return Subject { channel: Channel::memory(&config).unwrap(), files: None };
        }
        #[cfg(feature = "kafka")]
        if kind == Kind::Kafka {
            let (kafka, topic) = (support::Kafka::shared(), format!("t{}", fastrand::u64(..)));
            kafka.ask(&format!("create {topic} 1"));
            let servers = kafka.servers();
            let settings = format!("brokerList = {servers}\ntopic = {topic}\ngroupId = {topic}");
            return Subject {
                channel: Channel::kafka(&flumers::KafkaConfig::parse(&settings).unwrap()).unwrap(),
                files: None,
            };
        }
        let dir = tempfile::tempdir().unwrap();
        let mut config = FileConfig::new(dir.path());
        (config.capacity, config.transaction_capacity) = (capacity, transaction_capacity);
        (config.keep_alive, config.max_event_size) = (keep_alive, MAX_EVENT_SIZE);
        // Small, so that segments roll and events are read back from disk.
        (config.max_file_size, config.minimum_required_space) = (32 << 10, 0);
        Subject { channel: Channel::open(&config).unwrap(), files: Some((config, dir)) }
    }

    /// Closes a file channel and opens it again. Any other just goes on.
    fn reopen(&mut self) {
        await_read_ahead(&self.channel);
        if let Some((config, _)) = &self.files {
            self.channel.close().unwrap();
            self.channel = Channel::open(config).unwrap();
        }
    }
}

fn put(channel: &Channel, bodies: &str) -> Result<(), flumers::Error> {
    let mut put = channel.put();
    bodies.split_whitespace().try_for_each(|body| put.push(&Event::new(body)))?;
    put.commit().map(|()| await_read_ahead(channel))
}

/// A Kafka channel's events come back from the topic a moment after their commit.
fn await_read_ahead(channel: &Channel) {
    let lags = |stats: flumers::Stats| stats.waiting + stats.takes < stats.puts;
    let began = std::time::Instant::now();
    while lags(channel.stats()) {
        assert!(began.elapsed() < Duration::from_secs(60), "a put never became visible");
        std::thread::sleep(Duration::from_millis(1));
    }
}

/// Up to `most` bodies, joined by spaces.
fn next(take: &mut Take, most: usize) -> String {
    let events = std::iter::from_fn(|| take.next_event().unwrap()).take(most);
    events.map(|event| String::from_utf8(event.body).unwrap()).collect::<Vec<_>>().join(" ")
}
