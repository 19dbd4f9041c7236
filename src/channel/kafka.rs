//! The Kafka channel: a put commits once the topic has its events, and takes are served from a
//! small stock of records that the group has given this member.
//!
//! Cursors and sink states live in memory. The group's offsets follow the unbroken prefix of
//! acknowledged events, so a crash repeats events and loses none.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rdkafka::Message;

use super::cache::Numbered;
use super::change::ChannelId;
use super::engine::Limits;
use super::error::{Error, ErrorKind};
use super::marks::Marks;
use super::queue::{Commit, Shared};
use super::ranges::Ranges;
use super::state::State;
use super::store::{DeadLetter, Medium, Store};
use super::{Channel, Engine};
use crate::config::{Ignored, Invalid, Section, keys};
use crate::event::{Batch, Headers};
use crate::host::{Host, Signal};
use crate::kafka::{self, Fit, KEY_HEADER, Layout, Offsets, Reader, Sent, Settings, Side};
use crate::kafka::{Strength, Topics, Writer, is_topic_name, unpack};
use crate::metrics::{Extras, Tally};

keys! {
    /// The topic that holds the events.
    TOPIC: String = "kafka.topic", default("flume-channel"), alias(&["topic"]);
    /// Whether a value is a whole event in Avro. Otherwise it is the body, and only `key` is kept.
    IS_AVRO: bool = "parseAsFlumeEvent", default("true");
    /// The older name of `kafka.consumer.group.id`, whose default is `flume`.
    GROUP: Option<String> = "groupId";
    /// The older way to set `kafka.consumer.auto.offset.reset` to `earliest` or `latest`.
    FROM_EARLIEST: bool = "readSmallestOffset", default("true");
    /// Records are fetched in the background.
    POLL_TIMEOUT: Ignored = "kafka.pollTimeout";
}

/// About how much is read ahead of the sinks.
const STOCK_BYTES: usize = 16 << 20;
const BATCH_BYTES: usize = 1 << 20;
/// More than Kafka adds to a record's key and value.
const RECORD_OVERHEAD: usize = 128;
const MIRROR_INTERVAL: Duration = Duration::from_millis(100);

/// The settings of a Kafka channel.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct KafkaConfig {
    pub(crate) name: String,
    /// A member without sinks would keep partitions from the rest of its group.
    pub(crate) is_drained: bool,
    topic: String,
    layout: Layout,
    producer: Settings,
    consumer: Settings,
}

impl KafkaConfig {
    /// Reads the channel's keys as a configuration file has them, without their prefix.
    ///
    /// ```
    /// let settings = "kafka.bootstrap.servers = localhost:9092\nkafka.topic = logs";
    /// assert!(flumers::KafkaConfig::parse(settings).is_ok());
    /// ```
    pub fn parse(settings: &str) -> Result<KafkaConfig, Error> {
        Section::parse(settings, KEYS, configure).map_err(|it| Error::new(ErrorKind::Config, it))
    }

    pub(crate) fn waits_for_all_replicas(&self) -> bool {
        self.producer.waits_for_all_replicas()
    }

    fn max_record_size(&self) -> usize {
        self.producer.parsed("message.max.bytes").unwrap_or(0usize).saturating_sub(RECORD_OVERHEAD)
    }
}

pub(crate) fn configure(section: &Section) -> Result<KafkaConfig, Invalid> {
    let reset = if section.get(FROM_EARLIEST)? { "earliest" } else { "latest" };
    let implied = [("group.id", section.get(GROUP)?), ("auto.offset.reset", Some(reset.into()))];
    let consumer = Settings::configure(section, Side::Consumer, &implied);
    let producer = Settings::configure(section, Side::Producer, &[]);
    let (layout, topic) = (Layout::configure(section, section.get(IS_AVRO)?), section.get(TOPIC)?);
    if !is_topic_name(&topic) {
        return Err(section.error(TOPIC, "a topic has only letters, digits, `.`, `_` and `-`"));
    }
    let (layout, producer, consumer) = (layout?, producer?, consumer?);
    Ok(KafkaConfig { name: "kafka".into(), is_drained: true, topic, layout, producer, consumer })
}

impl Channel {
    /// A channel whose events are in a Kafka topic. It delivers at least once, and in order only
    /// within a partition. A take sees a put a moment after its commit.
    pub fn kafka(config: &KafkaConfig) -> Result<Channel, Error> {
        Channel::kafka_on(&Host::real(), config)
    }

    pub(crate) fn kafka_on(host: &Host, config: &KafkaConfig) -> Result<Channel, Error> {
        let id = host.random.bytes().map_err(|error| Error::new(ErrorKind::Io, error))?;
        let (shared, figures) = (Shared::new(State::default()), Extras::default());
        let topics = Topics::Listed(vec![config.topic.clone()]);
        let reader = || Reader::new(&config.consumer, &topics, &*host.disk, &shared.work, &figures);
        let stock = Stock {
            reader: config.is_drained.then(reader).transpose()?,
            fetched: VecDeque::new(),
            next_event: 0,
            settled: Offsets::default(),
            mirrored_at: Instant::now(),
            undecodable: Tally::new(host, Arc::default()),
        };
        let store = KafkaStore {
            config: config.clone(),
            host: host.clone(),
            shared: shared.clone(),
            stop: Signal::default(),
            writer: Mutex::default(),
            stock: Mutex::new(stock),
        };
        let limits = Limits {
            capacity: u64::MAX,
            transaction_capacity: u64::MAX,
            byte_capacity: None,
            keep_alive: Duration::ZERO,
            // Sources split what is longer, and that must leave room for headers.
            max_event_size: config.max_record_size() / 16 * 15,
        };
        Channel::start(Engine::new(
            host,
            &config.name,
            ChannelId(id),
            limits,
            shared,
            Box::new(store),
        ))
    }
}

impl From<kafka::Error> for Error {
    fn from(error: kafka::Error) -> Error {
        Error::new(ErrorKind::Io, format_args!("Kafka: {error}"))
    }
}

struct KafkaStore {
    config: KafkaConfig,
    host: Host,
    shared: Arc<Shared>,
    stop: Signal,
    /// Made for the first put, since a channel may have no source.
    writer: Mutex<Option<Writer>>,
    stock: Mutex<Stock>,
}

struct Stock {
    reader: Option<Reader>,
    fetched: VecDeque<Fetched>,
    next_event: u64,
    settled: Offsets,
    mirrored_at: Instant,
    undecodable: Tally,
}

/// Offsets that are settled once every event before `end` is acknowledged.
struct Fetched {
    end: u64,
    bytes: usize,
    offsets: Offsets,
}

impl KafkaStore {
    fn produce(&self, commits: &VecDeque<Commit>) -> Result<(), Error> {
        let mut events =
            commits.iter().flat_map(|it| &it.batch).flat_map(|it| it.iter()).peekable();
        let (mut writer, config) = (self.writer.lock(), &self.config);
        let writer = match &mut *writer {
            Some(writer) => writer,
            None if events.peek().is_none() => return Ok(()),
            none => {
                let strength = match Strength::allowed_by(&config.producer) {
                    Strength::Plain => Strength::Plain,
                    _ => Strength::Idempotent,
                };
                let fit = Fit {
                    strength,
                    id: "",
                    batch_bytes: None,
                    is_patient: true,
                    has_event_times: false,
                    stop: &self.stop,
                };
                let writer = Writer::new(&config.producer, &*self.host.disk, fit)?;
                writer.await_topic(&config.topic)?;
                none.insert(writer)
            }
        };
        let mut buffer = Vec::new();
        for event in events {
            let refused =
                |why| Error::new(ErrorKind::Io, format_args!("an event can't be stored: {why}"));
            let mut send = |is_placed: bool| {
                let record = config.layout.record(event, &config.topic, &mut buffer);
                let mut record = record.map_err(refused)?;
                record.partition = record.partition.filter(|_| is_placed);
                Ok::<_, Error>(writer.send(record, 0)?)
            };
            // Failing would stop the channel for one event, and repeat those before it.
            let sent = match send(true)? {
                Sent::NoSuchPartition => send(false)?,
                sent => sent,
            };
            if !matches!(sent, Sent::Queued) {
                return Err(refused("it is above `buffer.memory`"));
            }
        }
        Ok(writer.commit()?)
    }

    fn commit(&self) -> Result<bool, Error> {
        let (commits, began) =
            (std::mem::take(&mut self.shared.queue.lock().pending), Instant::now());
        self.produce(&commits)?;
        let has_worked = !commits.is_empty();
        let ballots = self.shared.update(|queue| {
            queue.counts.sync_time += began.elapsed();
            let apply = |mut commit: Commit| {
                // The events come back through the group, or go to another member.
                queue.counts.puts += commit.batch.take().map_or(0, |batch| batch.len() as u64);
                queue.apply(commit, 0)
            };
            Vec::from_iter(commits.into_iter().filter_map(apply))
        });
        ballots.iter().for_each(|ballot| ballot.vote());
        Ok(has_worked)
    }
}

impl Stock {
    fn refill(&mut self, shared: &Shared, is_avro: bool) -> Result<bool, Error> {
        let is_full = self.fetched.iter().map(|it| it.bytes).sum::<usize>() >= STOCK_BYTES;
        let Some(reader) = self.reader.as_mut().filter(|_| !is_full) else { return Ok(false) };
        let (mut batch, mut headers) = (Batch::new(), Headers::new());
        let (offsets, _) = reader.poll(|record| {
            let mut pairs = Vec::new();
            let body = unpack(record.payload(), is_avro, &mut pairs).unwrap_or_else(|raw| {
                let remedy = "so its bytes become the body; check `parseAsFlumeEvent`";
                self.undecodable.add(1, format_args!("a record is not an Avro event, {remedy}"));
                raw
            });
            pairs.extend(record.key().map(|key| (KEY_HEADER.into(), String::from_utf8_lossy(key))));
            headers.refill(&mut pairs);
            batch.share_headers(&headers);
            batch.push_body(body);
            batch.footprint() < BATCH_BYTES
        })?;
        if offsets.is_empty() {
            return Ok(false);
        }
        let numbered = Numbered { first: self.next_event, batch: Arc::new(batch) };
        let (span, bytes) = (numbered.span(), numbered.batch.footprint());
        self.next_event = span.end;
        self.fetched.push_back(Fetched { end: span.end, bytes, offsets });
        if !span.is_empty() {
            shared.update(|queue| {
                queue.cache.insert(numbered);
                queue.state.apply(span, Vec::new(), &mut queue.available);
            });
        }
        Ok(true)
    }

    fn settle(&mut self, shared: &Shared, is_last: bool) -> Result<(), Error> {
        let oldest =
            shared.queue.lock().state.waiting.first().map_or(self.next_event, |it| it.start);
        while let Some(done) = self.fetched.pop_front_if(|it| it.end <= oldest) {
            self.settled.absorb(&done.offsets);
        }
        if let Some(reader) = &self.reader
            && (is_last || self.mirrored_at.elapsed() >= MIRROR_INTERVAL)
        {
            self.mirrored_at = Instant::now();
            reader.mirror(&self.settled)?;
        }
        Ok(())
    }
}

impl Store for KafkaStore {
    fn medium(&self) -> Medium<'_> {
        Medium::Kafka
    }

    fn cost(&self, batch: &Batch) -> u64 {
        batch.byte_len() as u64
    }

    fn objection(&self, batch: &Batch) -> Option<String> {
        let (KafkaConfig { layout, topic, .. }, limit) =
            (&self.config, self.config.max_record_size());
        let mut buffer = Vec::new();
        batch.iter().find_map(|event| match layout.record(event, topic, &mut buffer) {
            Ok(it) if it.value.len() + it.key.map_or(0, str::len) <= limit => None,
            Ok(_) => Some("an event is above `kafka.producer.max.request.size`".into()),
            Err(why) => Some(format!("an event can't be stored: {why}")),
        })
    }

    fn check_room(&self) -> Result<(), Error> {
        Ok(())
    }

    fn step(&self) -> Result<bool, Error> {
        let (has_committed, mut stock) = (self.commit()?, self.stock.lock());
        stock.settle(&self.shared, false)?;
        Ok(stock.refill(&self.shared, self.config.layout.is_avro)? || has_committed)
    }

    fn load(&self, event: u64) -> Result<Option<Numbered>, Error> {
        Ok(self.shared.queue.lock().cache.holding(event).cloned())
    }

    fn settled(&self, source: &str) -> (u64, Marks) {
        let queue = self.shared.queue.lock();
        queue
            .state
            .sources
            .get(source)
            .map(|it| (it.decided, it.cursor.clone()))
            .unwrap_or_default()
    }

    /// They stay in the topic for as long as it keeps them.
    fn keep_dead(&self, _sink: &str, _letters: &[DeadLetter<'_>]) -> Result<(), Error> {
        Ok(())
    }

    fn discard_dead(&self, _numbers: &Ranges) -> Result<(), Error> {
        Ok(())
    }

    fn hasten(&self) {
        self.stop.raise_to_stop();
    }

    fn close(&self, _sound: bool) -> Result<(), Error> {
        let mut stock = self.stock.lock();
        let settled = stock.settle(&self.shared, true);
        drop((stock.reader.take(), self.writer.lock().take()));
        settled
    }
}
