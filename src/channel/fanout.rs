//! One batch in several channels, all or nothing.
//!
//! Each participant stores the batch as undecided. It is decided, and visible, once all have it
//! durably. While running, a [`Ballot`] counts them; after a crash, [`reconcile`] asks them.

use std::collections::BTreeSet;
use std::fmt;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Weak};

use super::Channel;
use super::change::Change;
use super::error::Error;
use super::queue::{Claim, Shared};
use super::state::Undecided;

pub(super) struct Ballot {
    source: String,
    batch: u64,
    participants: Vec<Weak<Shared>>,
    missing: AtomicUsize,
}

impl Ballot {
    pub fn new(source: &str, batch: u64, channels: &[Channel]) -> Arc<Ballot> {
        let participants = channels.iter().map(|it| Arc::downgrade(&it.engine().shared)).collect();
        let missing = if planted!(FanOutDecidedByFirst) { 1 } else { channels.len() };
        Arc::new(Ballot { source: source.to_owned(), batch, participants, missing: missing.into() })
    }

    /// One more participant has the batch durably. The caller must hold no queue's lock.
    pub fn vote(&self) {
        if self.missing.fetch_sub(1, Ordering::AcqRel) == 1 {
            self.announce();
        }
    }

    /// Makes the batch visible everywhere. That needs no record: recovery would decide the same.
    pub fn announce(&self) {
        for shared in self.participants.iter().filter_map(Weak::upgrade) {
            shared
                .update(|queue| queue.state.decide(&self.source, self.batch, &mut queue.available));
        }
    }
}

impl fmt::Debug for Ballot {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "batch {} of {}", self.batch, self.source)
    }
}

/// Durably decides or voids the batches that stopped sources left undecided in `channels`.
///
/// Pass every configured channel that may have taken part: one that is absent counts as having left
/// the configuration, and so as lacking nothing.
pub(crate) fn reconcile(channels: &[Channel]) -> Result<(), Error> {
    let (mut unsettled, mut running) = (BTreeSet::new(), BTreeSet::new());
    for channel in channels {
        let queue = channel.engine().flushed()?;
        let sources = queue.state.sources.iter().filter(|(_, state)| !state.undecided.is_empty());
        unsettled.extend(sources.map(|(name, _)| name.clone()));
        running.extend(queue.claims.iter().cloned());
    }
    unsettled.retain(|source| !running.contains(&Claim::Source(source.clone())));
    unsettled.iter().try_for_each(|source| reconcile_source(source, channels))
}

/// What one channel knows of a source.
struct Witness<'a> {
    channel: &'a Channel,
    highest: u64,
    doubted: bool,
    undecided: Vec<Undecided>,
}

impl Witness<'_> {
    fn lacks(&self, batch: &Undecided) -> bool {
        let took_part = batch.participants.contains(&self.channel.engine().id);
        took_part && self.highest < batch.batch && !self.doubted
    }
}

pub(super) fn reconcile_source(source: &str, channels: &[Channel]) -> Result<(), Error> {
    let mut witnesses = Vec::new();
    for channel in channels {
        let queue = channel.engine().flushed()?;
        let state = queue.state.sources.get(source);
        witnesses.push(Witness {
            channel,
            highest: state.map_or(0, |state| state.highest),
            doubted: state.map_or(queue.state.history.damaged_ranges > 0, |state| state.doubted),
            undecided: state.iter().flat_map(|state| state.undecided.iter().cloned()).collect(),
        });
    }
    let is_lacking = |batch: &&Undecided| {
        witnesses.iter().any(|witness| witness.lacks(batch)) && !planted!(FanOutNeverVoided)
    };
    for Witness { channel, highest, undecided, .. } in &witnesses {
        if undecided.is_empty() {
            continue;
        }
        let first_lacking = undecided.iter().find(is_lacking).map(|batch| batch.batch);
        let void = first_lacking.map(|from| Change::Void { source: source.to_owned(), from });
        let decide = Change::Decide { source: source.to_owned(), through: *highest };
        channel.engine().commit(void.into_iter().chain([decide]).collect())?;
    }
    Ok(())
}
