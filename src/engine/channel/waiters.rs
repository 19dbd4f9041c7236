//! Threads that wait for a commit while another does the store's work.
//!
//! Each is woken alone, and only when it has something to do. Waking all of them at every step
//! would cost more than the sync that they share.

use std::collections::BTreeMap;
use std::thread::{self, Thread};

/// The transaction that a thread waits for, and a serial number.
pub(super) type WaiterKey = (u64, u64);

#[derive(Default)]
pub(crate) struct Waiters {
    threads: BTreeMap<WaiterKey, Thread>,
    serial: u64,
}

impl Waiters {
    /// Adds this thread, which parks next.
    pub fn add(&mut self, transaction: u64) -> WaiterKey {
        self.serial += 1;
        let key = (transaction, self.serial);
        self.threads.insert(key, thread::current());
        key
    }

    /// A park can end for no reason, and a call meant for another must not go to that thread.
    pub fn remove(&mut self, key: WaiterKey) {
        self.threads.remove(&key);
    }

    /// Those who wait for no later transaction than this.
    pub fn take_through(&mut self, transaction: u64) -> Vec<Thread> {
        let due = self.threads.extract_if(..=(transaction, u64::MAX), |_, _| true);
        due.map(|(_, thread)| thread).collect()
    }

    /// Wakes one to take over the store's work. It does the same when it has done a piece.
    pub fn wake_successor(&mut self) {
        if let Some((_, thread)) = self.threads.pop_last() {
            thread.unpark();
        }
    }
}
