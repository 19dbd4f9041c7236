//! Work that must follow a batch's commit, without the source waiting for the disk.
//!
//! It runs on the source's own threads, when they wait for a ticket or submit the next batch. A
//! channel's writer never runs it: two writers could then wait for each other.

use std::collections::VecDeque;
use std::fmt;

use parking_lot::Mutex;

/// When the hooks hold more memory than this, the source waits for its commits.
const MAX_BYTES: usize = 8 << 20;

/// It is dropped unrun if its batch is not known to have committed.
pub(crate) struct CommitHook {
    /// The memory that `run` holds.
    pub bytes: usize,
    pub run: Box<dyn FnOnce() + Send>,
}

/// One source's hooks, each with the number of its batch.
#[derive(Default)]
pub(super) struct CommitHooks(Mutex<Waiting>);

#[derive(Default)]
struct Waiting {
    hooks: VecDeque<(u64, CommitHook)>,
    bytes: usize,
}

impl CommitHooks {
    pub fn push(&self, batch: u64, hook: CommitHook) {
        let mut waiting = self.0.lock();
        waiting.bytes += hook.bytes;
        waiting.hooks.push_back((batch, hook));
    }

    pub fn is_empty(&self) -> bool {
        self.0.lock().hooks.is_empty()
    }

    pub fn are_too_many(&self) -> bool {
        self.0.lock().bytes > MAX_BYTES
    }

    /// Runs, in order, those of the batches up to and including `committed`.
    pub fn run_through(&self, committed: u64) {
        let mut waiting = self.0.lock();
        while let Some((_, hook)) = waiting.hooks.pop_front_if(|(batch, _)| *batch <= committed) {
            waiting.bytes -= hook.bytes;
            (hook.run)();
        }
    }
}

impl fmt::Debug for CommitHooks {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CommitHooks").finish_non_exhaustive()
    }
}
