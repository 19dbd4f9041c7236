//! Where a source hands over its events.

use std::sync::Arc;
use std::time::Duration;

use crate::channel::{Channel, Edits, Error, Marks, Producer, Ticket};
use crate::event::Batch;

/// Long enough to spare a polling source from spinning, short enough for it to stop promptly.
const OFFER_PATIENCE: Duration = Duration::from_millis(100);

/// Puts a source's batches, with its cursor, into all of its channels or none. Clones share the
/// source, so each connection can have one.
#[derive(Clone, Debug)]
pub(crate) struct Outlet {
    name: String,
    producer: Arc<Producer>,
}

impl Outlet {
    pub fn new(source: &str, channels: &[Channel]) -> Result<Outlet, Error> {
        Ok(Outlet { name: source.to_owned(), producer: Arc::new(Producer::new(source, channels)?) })
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    /// Queues a batch and the cursor's change as one transaction; either may be empty. It waits for
    /// room as long as the channels' `keep-alive`, and after `Full` nothing was stored.
    pub fn submit(&self, batch: &Arc<Batch>, cursor: &Edits) -> Result<Ticket, Error> {
        self.put(batch, cursor, Duration::MAX)
    }

    /// As `submit`, but it waits only a moment: for a source that can simply offer the batch again.
    pub fn offer(&self, batch: &Arc<Batch>, cursor: &Edits) -> Result<Ticket, Error> {
        self.put(batch, cursor, OFFER_PATIENCE)
    }

    /// The committed cursor, once everything submitted so far is durable. Resume from this.
    pub fn cursor(&self) -> Result<Marks, Error> {
        self.producer.cursor()
    }

    /// The cursor that no crash can take back: the committed one if a channel is durable, and
    /// otherwise the one behind the unbroken prefix of delivered events. It does not wait.
    pub fn settled(&self) -> Marks {
        self.producer.settled()
    }

    /// Waits until everything submitted so far is durable.
    pub fn flush(&self) -> Result<(), Error> {
        self.producer.flush()
    }

    /// Whether the cursor outlives the process.
    pub fn is_durable(&self) -> bool {
        self.producer.is_durable()
    }

    /// The largest body that every channel accepts.
    pub fn max_event_size(&self) -> usize {
        self.producer.channels().iter().map(Channel::max_event_size).min().unwrap_or(usize::MAX)
    }

    /// How long `submit` waits for room at least.
    pub fn keep_alive(&self) -> Duration {
        self.producer.channels().iter().map(Channel::keep_alive).min().unwrap_or_default()
    }

    fn put(&self, batch: &Arc<Batch>, cursor: &Edits, patience: Duration) -> Result<Ticket, Error> {
        let shares = vec![batch.clone(); self.producer.channels().len()];
        self.producer.submit_shares(&shares, cursor, patience)
    }
}
