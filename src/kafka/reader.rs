//! A member of a consumer group that keeps its own offsets, and copies them to the group.
//!
//! A partition is read from the greater of its own offset and the group's. Where neither exists,
//! the place where reading begins becomes its offset at once, so that a crash skips nothing.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer, ConsumerContext, RebalanceProtocol};
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode as Code};
use rdkafka::message::BorrowedMessage;
use rdkafka::metadata::Metadata;
use rdkafka::types::RDKafkaRespErr as Event;
use rdkafka::{ClientContext, Message, Offset, TopicPartitionList};

use super::witness::Witness;
use super::{Error, INTERNAL_TOPICS, Offsets, Owned, Settings, code_of};
use crate::disk::Disk;
use crate::format::java_regex::JavaRegex;
use crate::host::Signal;
use crate::metrics::{Counter, Extras};

const LISTING_TIMEOUT: Duration = Duration::from_secs(2);
const ASSIGNMENT_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Clone, Debug)]
pub(crate) enum Topics {
    Listed(Vec<String>),
    /// librdkafka's own patterns are not Java's, so the reader does the matching.
    Matching(Box<JavaRegex>),
}

impl Topics {
    fn existing(&self, listing: &Metadata) -> Vec<String> {
        let is_wanted = |name: &&str| match self {
            Topics::Listed(topics) => topics.iter().any(|topic| topic == name),
            Topics::Matching(pattern) => {
                !INTERNAL_TOPICS.contains(name) && pattern.matches(name).unwrap_or(false)
            }
        };
        listing
            .topics()
            .iter()
            .map(|topic| topic.name())
            .filter(is_wanted)
            .map(Into::into)
            .collect()
    }
}

pub(crate) struct Reader {
    consumer: Owned<BaseConsumer<Member>>,
    topics: Topics,
    subscribed: Vec<String>,
    listed_at: Option<Instant>,
    listing_interval: Duration,
}

struct Member {
    witness: Witness,
    /// Where a topic that is new to the group is begun. `None` makes that an error.
    beginning: Option<Offset>,
    places: Mutex<Places>,
    repeats: Arc<Counter>,
    resets: Arc<Counter>,
    failed_commits: Arc<Counter>,
}

#[derive(Default)]
struct Places {
    /// The next offset to read.
    read: Offsets,
    /// The part of `read` that the owner has not been told.
    moved: Offsets,
    /// The partitions that are this member's, with the offset that the group is thought to have.
    assigned: Offsets,
    /// The topics that existed when it first subscribed. Everything in any other is new.
    first_topics: Option<Vec<String>>,
    failure: Option<Error>,
}

impl Reader {
    pub fn new(
        settings: &Settings,
        topics: &Topics,
        disk: &dyn Disk,
        wake: &Signal,
        figures: &Extras,
    ) -> Result<Reader, Error> {
        let mut config = settings.load(disk)?;
        let reset = settings.get("auto.offset.reset").unwrap_or("latest").to_ascii_lowercase();
        let beginning = match &*reset {
            "earliest" | "smallest" | "beginning" => Some(Offset::Beginning),
            "latest" | "largest" | "end" => Some(Offset::End),
            _ => None,
        };
        // This is left only with offsets that the log no longer has. Skipping would lose events.
        config.set("auto.offset.reset", if beginning.is_some() { "earliest" } else { "error" });
        let mut consumer: BaseConsumer<_> = config.create_with_context(Member {
            witness: Witness::new(true),
            beginning,
            places: Mutex::default(),
            repeats: figures.counter("PossibleDuplicateCount"),
            resets: figures.counter("OffsetResetCount"),
            failed_commits: figures.counter("OffsetCommitFailCount"),
        })?;
        let wake = wake.clone();
        consumer.set_nonempty_callback(move || wake.raise());
        let interval = settings.parsed("topic.metadata.refresh.interval.ms").unwrap_or(0).max(100);
        Ok(Reader {
            consumer: Owned(Some(consumer)),
            topics: topics.clone(),
            subscribed: Vec::new(),
            listed_at: None,
            listing_interval: Duration::from_millis(interval),
        })
    }

    /// The cluster's id, and those of its topics that are wanted. `None` if no broker answers.
    pub fn survey(&self) -> Option<(String, Vec<String>)> {
        let listing = self.consumer.fetch_metadata(None, LISTING_TIMEOUT);
        while self.consumer.poll(Duration::ZERO).is_some() {}
        let topics = self.topics.existing(&listing.ok()?);
        Some((self.consumer.client().fetch_cluster_id(Duration::ZERO).unwrap_or_default(), topics))
    }

    /// Call it before the first `poll`.
    pub fn resume_at(&self, offsets: Offsets, first_topics: Vec<String>) {
        let mut places = self.member().places.lock();
        (places.read, places.first_topics) = (offsets, Some(first_topics));
    }

    /// How many records it has yet to read. `None` if the brokers don't say at once.
    pub fn lag(&self) -> Option<u64> {
        let mut ends = self.consumer.assignment().ok().filter(|it| it.count() > 0)?;
        ends.set_all_offsets(Offset::End).ok()?;
        let ends = self.consumer.offsets_for_times(ends, LISTING_TIMEOUT).ok()?;
        let places = self.member().places.lock();
        let lags = ends.elements().into_iter().filter_map(|it| {
            u64::try_from(it.offset().to_raw()? - places.read.get(it.topic(), it.partition())?).ok()
        });
        Some(lags.sum())
    }

    /// Shows `each` the records that have arrived, for as long as it asks for more. Gives the
    /// offsets that have moved, and whether there may be more at once.
    pub fn poll(
        &mut self,
        mut each: impl FnMut(&BorrowedMessage<'_>) -> bool,
    ) -> Result<(Offsets, bool), Error> {
        self.subscribe()?;
        // `None` also follows an event that was not a record, so only a second one ends the poll.
        let (member, mut misses) = (self.member(), 0);
        while misses < 2 {
            match self.consumer.poll(Duration::ZERO) {
                None => misses += 1,
                Some(Err(error)) => member.judge(error)?,
                Some(Ok(record)) => {
                    member.pass(&record);
                    misses = 0;
                    if !each(&record) {
                        break;
                    }
                }
            }
        }
        let mut places = member.places.lock();
        places.failure.take().map_or(Ok((std::mem::take(&mut places.moved), misses < 2)), Err)
    }

    /// Tells the group, in the background, how far no crash can take this reader back.
    pub fn mirror(&self, settled: &Offsets) -> Result<(), Error> {
        let (mut places, mut news) = (self.member().places.lock(), TopicPartitionList::new());
        for (topic, partition, offset) in settled.iter() {
            // One that is ahead of the reader is from before the log went back.
            let is_current = places.read.get(topic, partition) >= Some(offset);
            if is_current && places.assigned.get(topic, partition).is_some_and(|it| it < offset) {
                places.assigned.set(topic, partition, offset);
                news.add_partition_offset(topic, partition, Offset::Offset(offset))?;
            }
        }
        drop(places);
        if news.count() > 0 {
            self.consumer.commit(&news, CommitMode::Async)?;
        }
        Ok(())
    }

    fn subscribe(&mut self) -> Result<(), Error> {
        let mut wanted = match &self.topics {
            _ if self.listed_at.is_some_and(|at| at.elapsed() < self.listing_interval) => {
                return Ok(());
            }
            Topics::Listed(topics) => topics.clone(),
            Topics::Matching(_) => match self.consumer.fetch_metadata(None, LISTING_TIMEOUT) {
                Ok(listing) => self.topics.existing(&listing),
                Err(_) => return Ok(()),
            },
        };
        wanted.sort();
        self.listed_at = Some(Instant::now());
        self.member().places.lock().first_topics.get_or_insert_with(|| wanted.clone());
        if wanted != self.subscribed && !wanted.is_empty() {
            self.consumer.subscribe(&Vec::from_iter(wanted.iter().map(String::as_str)))?;
            self.subscribed = wanted;
        }
        Ok(())
    }

    fn member(&self) -> &Member {
        self.consumer.context()
    }
}

impl Places {
    fn advance(&mut self, topic: &str, partition: i32, next: i64) {
        self.read.set(topic, partition, next);
        self.moved.set(topic, partition, next);
    }
}

impl Member {
    fn pass(&self, record: &BorrowedMessage<'_>) {
        let (topic, partition, offset) = (record.topic(), record.partition(), record.offset());
        let mut places = self.places.lock();
        if let Some(old) = places.read.get(topic, partition).filter(|old| *old > offset) {
            // The group must follow.
            places.assigned.set(topic, partition, -1);
            self.repeats.add((old - offset) as u64);
            tracing::warn!(
                "{topic}/{partition} has lost its end or was made anew, so reading goes back from \
                 {old} to {offset}, and records may arrive twice"
            );
        }
        places.advance(topic, partition, offset + 1);
    }

    /// librdkafka goes on by itself after most errors.
    fn judge(&self, error: KafkaError) -> Result<(), Error> {
        match code_of(&error) {
            _ if matches!(error, KafkaError::MessageConsumptionFatal(_)) => {}
            Some(Code::AutoOffsetReset | Code::Fatal) => {}
            Some(Code::GroupAuthorizationFailed | Code::TopicAuthorizationFailed) => {}
            Some(Code::AllBrokersDown | Code::BrokerTransportFailure | Code::Resolve) => {
                return Ok(());
            }
            _ => {
                self.witness.warn(&self.witness.trouble().unwrap_or(error.to_string()));
                return Ok(());
            }
        }
        Err(self.witness.trouble().map_or(error.into(), Error::Failed))
    }

    /// The partitions that were `given`, each with the offset to read it from.
    fn starts(
        &self,
        consumer: &BaseConsumer<Member>,
        given: &TopicPartitionList,
    ) -> Result<TopicPartitionList, Error> {
        let (mut starts, mut unknown) = (TopicPartitionList::new(), TopicPartitionList::new());
        if given.count() == 0 {
            return Ok(starts);
        }
        let committed = consumer.committed_offsets(given.clone(), ASSIGNMENT_TIMEOUT)?;
        let mut places = self.places.lock();
        for it in committed.elements() {
            it.error()?;
            let (topic, partition) = (it.topic(), it.partition());
            let of_group = it.offset().to_raw().filter(|offset| *offset >= 0);
            places.assigned.set(topic, partition, of_group.unwrap_or(-1));
            if let Some(start) = places.read.get(topic, partition).max(of_group) {
                starts.add_partition_offset(topic, partition, Offset::Offset(start))?;
                continue;
            }
            // Everything in a partition or a topic that has appeared meanwhile is new.
            let has_appeared = places.read.has_topic(topic)
                || places.first_topics.iter().flatten().all(|first| first != topic);
            let none =
                || format!("{topic}/{partition} has no offset, and auto.offset.reset is none");
            let beginning = self.beginning.ok_or_else(|| Error::Failed(none()))?;
            let beginning = if has_appeared { Offset::Beginning } else { beginning };
            unknown.add_partition_offset(topic, partition, beginning)?;
        }
        if unknown.count() > 0 {
            for it in consumer.offsets_for_times(unknown, ASSIGNMENT_TIMEOUT)?.elements() {
                it.error()?;
                starts.add_partition_offset(it.topic(), it.partition(), it.offset())?;
            }
        }
        for it in starts.elements() {
            if let Offset::Offset(start) = it.offset() {
                places.advance(it.topic(), it.partition(), start);
            }
        }
        Ok(starts)
    }
}

impl ConsumerContext for Member {
    fn rebalance(
        &self,
        consumer: &BaseConsumer<Self>,
        event: Event,
        given: &mut TopicPartitionList,
    ) {
        let is_incremental =
            matches!(consumer.rebalance_protocol(), RebalanceProtocol::Cooperative);
        let done = if event == Event::RD_KAFKA_RESP_ERR__ASSIGN_PARTITIONS {
            // The group waits for an answer, even from a member that is about to fail.
            let starts = self.starts(consumer, given).unwrap_or_else(|error| {
                self.places.lock().failure = Some(error);
                TopicPartitionList::new()
            });
            tracing::info!("the group gave this member {} partitions", starts.count());
            if is_incremental {
                consumer.incremental_assign(&starts)
            } else {
                consumer.assign(&starts)
            }
        } else {
            let mut places = self.places.lock();
            given
                .elements()
                .iter()
                .for_each(|it| places.assigned.remove(it.topic(), it.partition()));
            if is_incremental { consumer.incremental_unassign(given) } else { consumer.unassign() }
        };
        if let Err(error) = done {
            self.places.lock().failure = Some(error.into());
        }
    }

    fn commit_callback(&self, result: KafkaResult<()>, offsets: &TopicPartitionList) {
        let Err(error) = result else { return };
        self.failed_commits.increment();
        self.witness
            .warn(&format!("cannot tell the group its offsets, and will try again: {error}"));
        let mut places = self.places.lock();
        for it in offsets.elements() {
            if let Some(known) = places.assigned.get(it.topic(), it.partition()) {
                places.assigned.set(it.topic(), it.partition(), known - 1);
            }
        }
    }
}

impl ClientContext for Member {
    fn log(&self, level: RDKafkaLogLevel, facility: &str, message: &str) {
        if facility == "OFFSET" {
            self.resets.increment();
            tracing::warn!("Kafka no longer has the next record, so some may be lost: {message}");
        }
        self.witness.log(level, facility, message);
    }

    fn error(&self, error: KafkaError, reason: &str) {
        self.witness.error(error, reason);
    }
}
