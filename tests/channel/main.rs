//! What every kind of channel promises, through the public API alone.

mod contract;
mod model;

use std::time::Duration;

use flumers::{Channel, Event, FileConfig, MemoryConfig, Take};
use tempfile::TempDir;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Kind {
    Memory,
    File,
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
    /// Absent for a memory channel.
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
        let dir = tempfile::tempdir().unwrap();
        let mut config = FileConfig::new(dir.path());
        (config.capacity, config.transaction_capacity) = (capacity, transaction_capacity);
        (config.keep_alive, config.max_event_size) = (keep_alive, MAX_EVENT_SIZE);
        // Small, so that segments roll and events are read back from disk.
        (config.max_file_size, config.minimum_required_space) = (32 << 10, 0);
        Subject { channel: Channel::open(&config).unwrap(), files: Some((config, dir)) }
    }

    /// Closes a file channel and opens it again. A memory channel just goes on.
    fn reopen(&mut self) {
        if let Some((config, _)) = &self.files {
            self.channel.close().unwrap();
            self.channel = Channel::open(config).unwrap();
        }
    }
}

fn put(channel: &Channel, bodies: &str) -> Result<(), flumers::Error> {
    let mut put = channel.put();
    bodies.split_whitespace().try_for_each(|body| put.push(&Event::new(body)))?;
    put.commit()
}

/// Up to `most` bodies, joined by spaces.
fn next(take: &mut Take, most: usize) -> String {
    let events = std::iter::from_fn(|| take.next_event().unwrap()).take(most);
    events.map(|event| String::from_utf8(event.body).unwrap()).collect::<Vec<_>>().join(" ")
}
