//! A source's side of its channels: puts that carry the source's cursor.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use super::change::Change;
use super::engine::Oversize;
use super::error::{Error, ErrorKind};
use super::fanout::{Ballot, reconcile_source};
use super::marks::{Edits, Marks};
use super::queue::Claim;
use super::ticket::Ticket;
use super::{Channel, Claimed};
use crate::event::Batch;

/// A named writer to a channel, whose cursor commits in the same record as its events. After any
/// crash the cursor says exactly which events the channel has.
///
/// ```
/// use flumers::{Batch, Channel, Edits, MemoryConfig};
///
/// let channel = Channel::memory(&MemoryConfig::default())?;
/// let source = channel.producer("importer")?;
/// let mut batch = Batch::new();
/// batch.push_body(b"row 1");
/// source.submit(batch, Edits::new().set("next row", "2"))?.wait()?;
/// assert_eq!(source.cursor()?[&b"next row"[..]], b"2");
/// # Ok::<(), flumers::Error>(())
/// ```
#[derive(Debug)]
pub struct Producer {
    name: String,
    channels: Vec<Channel>,
    /// Locked while a batch is queued, so that every channel gets the batches in one order.
    newest: Mutex<Newest>,
    _claims: Vec<Claimed>,
}

#[derive(Debug)]
struct Newest {
    batch: u64,
    ticket: Ticket,
}

impl Producer {
    /// A producer whose every batch goes to all of `channels`, atomically.
    pub(crate) fn new(name: &str, channels: &[Channel]) -> Result<Producer, Error> {
        let Some(first) = channels.first() else {
            return Err(Error::new(
                ErrorKind::Config,
                format_args!("source {name} has no channel"),
            ));
        };
        let claim = |channel: &Channel| channel.claim(Claim::Source(name.to_owned()));
        let claims = channels.iter().map(claim).collect::<Result<_, _>>()?;
        reconcile_source(name, channels)?;
        let highest = share_newest_cursor(name, channels)?;
        // Counting on from the clock keeps "newest" meaningful between channels that never met.
        let batch = highest.max(first.engine().host.clock.epoch_millis().saturating_mul(1000));
        Ok(Producer {
            name: name.to_owned(),
            channels: channels.to_vec(),
            newest: Mutex::new(Newest { batch, ticket: Ticket::default() }),
            _claims: claims,
        })
    }

    /// The committed cursor, once everything submitted so far is durable.
    pub fn cursor(&self) -> Result<Marks, Error> {
        self.flush()?;
        let queue = self.channels[0].engine().shared.queue.lock();
        queue.check_open()?;
        Ok(queue.state.sources.get(&self.name).map(|it| it.cursor.clone()).unwrap_or_default())
    }

    /// Queues events and the cursor's change as one transaction, without waiting for the disk.
    /// Either may be empty. A batch is never split, so `transaction_capacity` does not apply.
    ///
    /// If the channel stays full for its `keep_alive`, the error is `Full` and nothing was stored;
    /// pass an `Arc<Batch>` to be able to submit it again.
    pub fn submit(&self, batch: impl Into<Arc<Batch>>, cursor: &Edits) -> Result<Ticket, Error> {
        self.submit_shares(&vec![batch.into(); self.channels.len()], cursor, Duration::MAX)
    }

    /// As `submit`, with one share for each channel, waiting for room no longer than `patience`.
    pub(crate) fn submit_shares(
        &self,
        shares: &[Arc<Batch>],
        cursor: &Edits,
        patience: Duration,
    ) -> Result<Ticket, Error> {
        assert_eq!(shares.len(), self.channels.len(), "one share for each channel");
        // One order for all sources, or two could each hold the room that the other waits for.
        let mut order: Vec<usize> = (0..shares.len()).collect();
        order.sort_by_key(|&at| self.channels[at].engine().id);
        let fans_out = shares.len() > 1;
        let ids = self.channels.iter().filter(|_| fans_out).map(|channel| channel.engine().id);
        let participants: Vec<_> = ids.collect();
        let change = |batch, edits: &Edits| Change::Cursor {
            source: self.name.clone(),
            batch,
            participants: participants.clone(),
            edits: edits.clone(),
        };

        let mut rooms = Vec::new();
        for at in order {
            let (channel, engine) = (&self.channels[at], self.channels[at].engine());
            let patience = patience.min(engine.limits().keep_alive);
            rooms.push((channel, engine.reserve(&shares[at], patience, Oversize::AdmitWhenEmpty)?));
            engine.check_marks(&[change(0, cursor)])?;
        }

        let mut newest = self.newest.lock();
        newest.batch += 1;
        let ballot = fans_out.then(|| Ballot::new(&self.name, newest.batch, &self.channels));
        let mut ticket = Ticket { parts: Vec::new(), ballot: ballot.clone() };
        for (channel, room) in rooms {
            let mut changes = Vec::from_iter(fans_out.then(|| self.decided_so_far(channel)));
            let apart = planted!(CursorApartFromEvents);
            let none = Edits::new();
            changes.push(change(newest.batch, if apart { &none } else { cursor }));
            let mut commit = room.into_commit(changes);
            commit.ballot = ballot.clone();
            let mut transaction = channel.engine().submit(commit)?;
            if apart {
                transaction =
                    channel.engine().submit_changes(vec![change(newest.batch, cursor)])?;
            }
            ticket.parts.push((channel.clone(), transaction));
        }
        newest.ticket = ticket.clone();
        drop(newest);
        ticket.hurried()
    }

    /// Waits until everything submitted so far is durable.
    pub(crate) fn flush(&self) -> Result<(), Error> {
        let ticket = self.newest.lock().ticket.clone();
        ticket.wait()
    }

    /// The cursor that no crash can take back: the committed one if any channel is durable, and
    /// otherwise the one behind the unbroken prefix of delivered events. It does not wait.
    pub(crate) fn settled(&self) -> Marks {
        let durable = self.is_durable();
        let stores = self.channels.iter().map(|channel| &channel.engine().store);
        let cursors =
            stores.filter(|it| it.is_durable() == durable).map(|it| it.settled(&self.name));
        cursors.min_by_key(|(batch, _)| *batch).unwrap_or_default().1
    }

    pub(crate) fn is_durable(&self) -> bool {
        self.channels.iter().any(Channel::is_durable)
    }

    pub(crate) fn channels(&self) -> &[Channel] {
        &self.channels
    }

    /// Records what is already decided, which keeps recovery's list of open batches short.
    fn decided_so_far(&self, channel: &Channel) -> Change {
        let queue = channel.engine().shared.queue.lock();
        let through = queue.state.sources.get(&self.name).map_or(0, |source| source.decided);
        Change::Decide { source: self.name.clone(), through }
    }
}

/// Gives the newest cursor to each channel that lacks it, and returns the highest batch number.
fn share_newest_cursor(source: &str, channels: &[Channel]) -> Result<u64, Error> {
    let mut states = Vec::new();
    for channel in channels {
        let queue = channel.engine().flushed()?;
        states.push(queue.state.sources.get(source).cloned().unwrap_or_default());
    }
    let Some(newest) = states.iter().max_by_key(|state| state.decided) else { return Ok(0) };
    for (channel, state) in channels.iter().zip(&states) {
        if state.cursor != newest.cursor {
            channel.engine().commit(vec![Change::Cursor {
                source: source.to_owned(),
                batch: newest.decided,
                participants: Vec::new(),
                edits: Edits::replacing_all(&newest.cursor),
            }])?;
        }
    }
    Ok(states.iter().map(|state| state.highest).max().unwrap_or(0))
}
