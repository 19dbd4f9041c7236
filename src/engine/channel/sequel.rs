//! Work that must follow a batch's commit, without the source waiting for the disk.
//!
//! It runs on the source's own threads, when they wait for a ticket or submit the next batch. A
//! channel's writer never runs it: two writers could then wait for each other.

use std::collections::VecDeque;
use std::fmt;

use parking_lot::Mutex;

/// When the sequels hold more memory than this, the source waits for its commits.
const MAX_BYTES: usize = 8 << 20;

/// It is dropped unrun if its batch is not known to have committed.
pub(crate) struct Sequel {
    /// The memory that `run` holds.
    pub bytes: usize,
    pub run: Box<dyn FnOnce() + Send>,
}

/// One source's sequels, each with the number of its batch.
#[derive(Default)]
pub(super) struct Sequels(Mutex<Waiting>);

#[derive(Default)]
struct Waiting {
    sequels: VecDeque<(u64, Sequel)>,
    bytes: usize,
}

impl Sequels {
    pub fn push(&self, batch: u64, sequel: Sequel) {
        let mut waiting = self.0.lock();
        waiting.bytes += sequel.bytes;
        waiting.sequels.push_back((batch, sequel));
    }

    pub fn is_empty(&self) -> bool {
        self.0.lock().sequels.is_empty()
    }

    pub fn are_too_many(&self) -> bool {
        self.0.lock().bytes > MAX_BYTES
    }

    /// Runs, in order, those of the batches up to and including `committed`.
    pub fn run_through(&self, committed: u64) {
        let mut waiting = self.0.lock();
        while let Some((_, sequel)) = waiting.sequels.pop_front_if(|(batch, _)| *batch <= committed)
        {
            waiting.bytes -= sequel.bytes;
            (sequel.run)();
        }
    }
}

impl fmt::Debug for Sequels {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Sequels").finish_non_exhaustive()
    }
}
