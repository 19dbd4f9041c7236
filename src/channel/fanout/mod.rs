//! One batch in several channels, all or nothing.
//!
//! Each participant stores the batch as undecided. It is decided, and visible, once all have it
//! durably. While running, a [`Ballot`] counts them; after a crash, [`reconcile`] asks them:
//!
//! | Evidence about an undecided batch | Verdict |
//! |---|---|
//! | A participant has decided it, or a later one | decided: that cursor will win |
//! | Else a participant is without it, and no damage explains that | void, with all later ones |
//! | Else | decided |
//!
//! A channel that is absent, or has a new identity, is no participant and gives no evidence.
//! Carrying out a verdict in some channels leaves it the same for the rest, so a crash may
//! interrupt that.

#[cfg(test)]
mod tests;

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::fmt;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Weak};

use super::Channel;
use super::change::Change;
use super::error::Error;
use super::marks::{Edits, Marks};
use super::queue::{Claim, Shared};
use super::sequel::Sequels;
use super::state::{SourceState, Undecided};

pub(super) struct Ballot {
    source: String,
    batch: u64,
    participants: Vec<Weak<Shared>>,
    missing: AtomicUsize,
    sequels: Weak<Sequels>,
}

impl Ballot {
    pub fn new(
        source: &str,
        batch: u64,
        channels: &[Channel],
        sequels: &Arc<Sequels>,
    ) -> Arc<Ballot> {
        let participants = channels.iter().map(|it| Arc::downgrade(&it.engine().shared)).collect();
        let missing = if planted!(FanOutDecidedByFirst) { 1 } else { channels.len() };
        let (source, sequels) = (source.to_owned(), Arc::downgrade(sequels));
        Arc::new(Ballot { source, batch, participants, missing: missing.into(), sequels })
    }

    /// One more participant has the batch durably. The caller must hold no queue's lock.
    pub fn vote(&self) {
        if self.missing.fetch_sub(1, Ordering::AcqRel) == 1 {
            self.decide();
        }
    }

    /// For a ticket's holder, who has seen every participant commit.
    pub fn announce(&self) {
        self.decide();
        if let Some(sequels) = self.sequels.upgrade() {
            sequels.run_through(self.batch);
        }
    }

    /// Makes the batch visible everywhere. That needs no record: recovery would decide the same.
    fn decide(&self) {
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

/// Durably decides or voids the batches that sources left undecided in `channels`, except where
/// the source is still running.
///
/// Pass every configured channel that may have taken part: one that is absent counts as having left
/// the configuration, and so as lacking nothing.
pub(crate) fn reconcile(channels: &[Channel]) -> Result<(), Error> {
    let mut unsettled = BTreeSet::new();
    for channel in channels {
        let queue = channel.engine().flushed()?;
        let sources = queue.state.sources.iter().filter(|(_, state)| !state.undecided.is_empty());
        unsettled.extend(sources.map(|(name, _)| name.clone()));
    }
    for source in &unsettled {
        // The claims keep the source from starting, so no batch on its way is taken for a lost one.
        let claim = |channel: &Channel| channel.claim(Claim::Source(source.clone())).ok();
        let claims: Vec<_> = channels.iter().map(claim).collect();
        let witnesses = Witness::all(source, channels)?;
        for (witness, _) in witnesses.iter().zip(&claims).filter(|(_, claim)| claim.is_some()) {
            witness.settle(source, &witnesses)?;
        }
    }
    Ok(())
}

/// Readies `channels`, which the caller has claimed for `source`, for its next batch: nothing is
/// undecided, and each has the newest cursor that they or the `others` know. Returns the highest
/// batch number in use.
pub(super) fn resume(source: &str, channels: &[Channel], others: &[Channel]) -> Result<u64, Error> {
    // Waiting for these could hang, and what they have yet to commit is no cursor.
    let others = || others.iter().map(|channel| Witness::of(source, channel));
    let witnesses: Vec<_> = Witness::all(source, channels)?.into_iter().chain(others()).collect();
    witnesses[..channels.len()].iter().try_for_each(|it| it.settle(source, &witnesses))?;

    let witnesses: Vec<_> = Witness::all(source, channels)?.into_iter().chain(others()).collect();
    // Damage may have cost a cursor some of its changes, but not its newest.
    let newest = witnesses.iter().max_by_key(|it| (it.state.decided, Reverse(it.damaged_ranges)));
    let Some(SourceState { decided, cursor, .. }) = newest.map(|it| &it.state) else {
        return Ok(0);
    };
    for witness in &witnesses[..channels.len()] {
        // The record also ends the doubt, which must not excuse the loss of batches yet to come.
        if witness.state.cursor != *cursor || witness.state.doubted {
            witness.replace_cursor(source, *decided, cursor)?;
        }
    }
    Ok(witnesses.iter().map(|it| it.state.highest).max().unwrap_or(0))
}

/// What one channel knows of a source.
struct Witness<'a> {
    channel: &'a Channel,
    state: SourceState,
    damaged_ranges: u64,
}

impl<'a> Witness<'a> {
    fn of(source: &str, channel: &'a Channel) -> Witness<'a> {
        let queue = channel.engine().shared.queue.lock();
        let damaged_ranges = queue.state.history.damaged_ranges;
        let unknown = || SourceState { doubted: damaged_ranges > 0, ..SourceState::default() };
        let state = queue.state.sources.get(source).cloned().unwrap_or_else(unknown);
        Witness { channel, state, damaged_ranges }
    }

    fn all(source: &str, channels: &'a [Channel]) -> Result<Vec<Witness<'a>>, Error> {
        channels.iter().try_for_each(|channel| channel.engine().flushed().map(drop))?;
        Ok(channels.iter().map(|channel| Witness::of(source, channel)).collect())
    }

    /// A batch that was voided here is lacking too.
    fn lacks(&self, batch: u64) -> bool {
        let newest = self.state.undecided.back().map_or(self.state.decided, |last| last.batch);
        newest < batch && !self.state.doubted
    }

    fn settle(&self, source: &str, witnesses: &[Witness<'_>]) -> Result<(), Error> {
        let Some(last) = self.state.undecided.back() else { return Ok(()) };
        let first_void = self.state.undecided.iter().find(|batch| is_void(batch, witnesses));
        let void = first_void.map(|it| Change::Void { source: source.to_owned(), from: it.batch });
        let decide = Change::Decide { source: source.to_owned(), through: last.batch };
        self.channel.engine().commit(void.into_iter().chain([decide]).collect())
    }

    fn replace_cursor(&self, source: &str, batch: u64, cursor: &Marks) -> Result<(), Error> {
        self.channel.engine().commit(vec![Change::Cursor {
            source: source.to_owned(),
            batch,
            participants: Vec::new(),
            edits: Edits::replacing_all(cursor),
        }])
    }
}

fn is_void(Undecided { batch, participants, .. }: &Undecided, witnesses: &[Witness<'_>]) -> bool {
    let mut present = witnesses.iter().filter(|it| participants.contains(&it.channel.engine().id));
    present.clone().all(|witness| witness.state.decided < *batch)
        && present.any(|witness| witness.lacks(*batch))
        && !planted!(FanOutNeverVoided)
}
