//! Puts Flume's backlog into the channel, as a source would.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use super::backlog::{Backlog, Count, Next};
use super::cursor::{Cursor, SOURCE};
use super::fault::Fault;
use super::files::Files;
use crate::component::{Failure, Progress};
use crate::engine::channel::{Channel, Edits, ErrorKind, FileConfig, OnCorruption, Producer};
use crate::engine::disk::Doing;
use crate::engine::event::Batch;
use crate::engine::host::Host;
use crate::metrics::SourceMetrics;

const BATCH_BYTES: usize = 1 << 20;
/// How much of the backlog's work one step does at most.
const WORK_PER_STEP: usize = 20_000;
/// How long a step waits for room, so that a stop is noticed.
const TIMEOUT: Duration = Duration::from_millis(200);
const REPORT_INTERVAL: Duration = Duration::from_secs(10);
/// The rest are only counted.
const MAX_FAULTS_LOGGED: u64 = 100;

pub(crate) struct Import {
    host: Host,
    config: FileConfig,
    producer: Producer,
    metrics: Arc<SourceMetrics>,
    /// `None` once all is carried and durable.
    backlog: Option<Backlog>,
    /// Read, and not yet accepted by the channel.
    pending: Option<Pending>,
    /// How many events there were to carry at the start, once they are counted.
    total: Option<u64>,
    carried: u64,
    faults_logged: u64,
    reported_at: Duration,
}

struct Pending {
    batch: Arc<Batch>,
    edits: Edits,
    is_last: bool,
}

impl Import {
    /// The caller holds the [`Lock`](super::Lock), and keeps the channel's sources waiting.
    pub fn start(
        host: &Host,
        config: &FileConfig,
        channel: &Channel,
        metrics: Arc<SourceMetrics>,
    ) -> Result<Import, Failure> {
        let (producer, files) = (channel.producer(SOURCE)?, Files::of(&host.disk, config)?);
        let backlog = Backlog::new(files, &producer.cursor()?)?;
        if backlog.is_none() {
            tracing::info!("channel `{}`: Flume's backlog was carried over before", config.name);
        }
        Ok(Import {
            host: host.clone(),
            config: config.clone(),
            producer,
            metrics,
            backlog,
            pending: None,
            total: None,
            carried: 0,
            faults_logged: 0,
            reported_at: host.clock.uptime(),
        })
    }

    /// Whether an import was begun in `channel` and has yet to end.
    pub fn was_interrupted(channel: &Channel) -> bool {
        Cursor::is_unfinished(&channel.cursor_of(SOURCE))
    }

    pub fn is_finished(&self) -> bool {
        self.backlog.is_none()
    }

    pub fn step(&mut self) -> Result<Progress, Failure> {
        if self.is_finished() {
            return Ok(Progress::Idle);
        }
        self.report_progress();
        let pending = match self.pending.take() {
            Some(pending) => Some(pending),
            None => self.read()?,
        };
        let Some(pending) = pending else { return Ok(Progress::Busy) };
        if !self.put(&pending)? {
            self.pending = Some(pending);
            return Ok(Progress::IdleFor(TIMEOUT / 20));
        }
        self.carried += pending.batch.len() as u64;
        self.metrics.events_accepted.add(pending.batch.len() as u64);
        if let Some(Backlog { cursor, .. }) = &self.backlog {
            self.metrics.extras.gauge("EventsLeft").set(cursor.left);
            self.metrics.extras.gauge("EventsLost").set(cursor.lost);
        }
        if pending.is_last {
            self.producer.flush()?;
            self.finish();
        }
        Ok(Progress::Busy)
    }

    /// `None` while the backlog is being counted.
    fn read(&mut self) -> Result<Option<Pending>, Failure> {
        let (mut batch, mut is_last) = (Batch::new(), false);
        // Several fit in the channel, so that its sinks have one while the next is read.
        let most = self.config.transaction_capacity.max(self.config.capacity / 4);
        for _ in 0..WORK_PER_STEP {
            match self.backlog.as_mut().map_or(Ok(None), Backlog::next)? {
                Some(Next::Counted(count)) => self.begin(count)?,
                Some(Next::Event(_, event)) => batch.push(&event),
                Some(Next::Fault(fault)) => self.report_fault(&fault)?,
                Some(Next::Nothing) => {}
                None => is_last = true,
            }
            if is_last || batch.len() as u64 >= most || batch.byte_len() >= BATCH_BYTES {
                break;
            }
        }
        self.metrics.events_received.add(batch.len() as u64);
        let backlog = self.backlog.as_mut().filter(|_| self.total.is_some());
        Ok(backlog.map(|it| Pending { batch: batch.into(), edits: it.edits(), is_last }))
    }

    /// Says whether the channel had room.
    fn put(&mut self, Pending { batch, edits, .. }: &Pending) -> Result<bool, Failure> {
        // Flume fills a disk down to minimumRequiredSpace, and its files stay until the import has
        // ended. So waiting for more space than that would be waiting for ever.
        let mut has_space = true;
        for dir in &self.config.data_dirs {
            let free = self.host.disk.free_space(dir).doing("measure free space in", dir)?;
            has_space &= free >= 4 * batch.byte_len().max(BATCH_BYTES) as u64;
        }
        self.producer.may_use_spare_space(has_space);
        match self.producer.submit_shares(std::slice::from_ref(batch), edits, TIMEOUT, None) {
            Ok(_) => Ok(true),
            Err(error) if error.kind() == ErrorKind::Full => Ok(false),
            Err(error) if error.kind() == ErrorKind::TooLarge => {
                Err(format!("{}; raise that for Flume's backlog to go on", error.reason()).into())
            }
            Err(error) => Err(error.into()),
        }
    }

    fn begin(&mut self, count: Count) -> Result<(), Failure> {
        let (name, Count { events, in_doubt, vanished, uncommitted, .. }) =
            (&self.config.name, count);
        self.total = Some(events);
        if let Some(reason) = count.lacks_checkpoint.filter(|_| events > 0) {
            tracing::warn!(
                "channel `{name}`: Flume's checkpoint can't be used ({reason}), so its logs were \
                 replayed whole. That loses nothing, but may bring back events that Flume delivered"
            );
        }
        if vanished > 0 {
            tracing::warn!(
                "channel `{name}`: {vanished} events that were still to be carried over are no \
                 longer in Flume's files. Unless Flume has delivered them, put those files back"
            );
        }
        if in_doubt > 0 {
            tracing::warn!(
                "channel `{name}`: Flume's files have changed since the last import stopped, so \
                 up to {in_doubt} events may arrive twice"
            );
            self.producer.channels()[0].note_possible_duplicates(in_doubt)?;
        }
        if uncommitted > 0 {
            tracing::info!(
                "channel `{name}`: leaving out {uncommitted} events that Flume never committed"
            );
        }
        tracing::info!(
            "channel `{name}`: carrying over {events} events from Flume's files; its sinks run \
             meanwhile, and its sources wait"
        );
        Ok(())
    }

    fn report_fault(&mut self, fault: &Fault) -> Result<(), Failure> {
        if self.config.on_corruption == OnCorruption::Halt {
            let remedy = "restore the file, or go on without it with onCorruption = skip";
            return Err(format!("{fault}; {remedy}").into());
        }
        self.metrics.read_failures.increment();
        self.faults_logged += 1;
        if self.faults_logged <= MAX_FAULTS_LOGGED {
            tracing::error!("channel `{}`: in Flume's backlog, {fault}", self.config.name);
        }
        Ok(())
    }

    fn report_progress(&mut self) {
        let (now, name) = (self.host.clock.uptime(), &self.config.name);
        if now.saturating_sub(self.reported_at) < REPORT_INTERVAL {
            return;
        }
        self.reported_at = now;
        let Some(total) = self.total else {
            return tracing::info!("channel `{name}`: still counting Flume's backlog");
        };
        let (carried, percent) = (self.carried, self.carried * 100 / total.max(1));
        let state =
            if self.pending.is_some() { "; waiting for its sinks to make room" } else { "" };
        tracing::info!(
            "channel `{name}`: carried over {carried} of Flume's {total} events ({percent}%){state}"
        );
    }

    fn finish(&mut self) {
        let Some(Backlog { cursor, .. }) = self.backlog.take() else { return };
        let (name, carried) = (&self.config.name, self.carried);
        let dirs: Vec<&PathBuf> =
            self.config.data_dirs.iter().chain(&self.config.checkpoint_dir).collect();
        if cursor.faults > 0 {
            tracing::error!(
                "channel `{name}`: Flume's files had {} faults, which cost at least {} events",
                cursor.faults,
                cursor.lost
            );
        }
        tracing::info!(
            "channel `{name}`: finished carrying over Flume's backlog, with {carried} events since \
             the start. Flume's files in {dirs:?} are no longer needed: log-*, checkpoint, \
             checkpoint.meta and inflight*"
        );
    }
}
