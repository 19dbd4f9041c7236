//! Works on several files at once, since each call mostly waits.

use std::thread;

use parking_lot::Mutex;

use super::store::{Result, StoreError};
use crate::engine::host::{Host, Scheduling};

#[derive(Clone, Copy)]
pub(super) struct Pool {
    threads: usize,
}

impl Pool {
    pub fn new(host: &Host, threads: usize) -> Pool {
        Pool { threads: if host.scheduling == Scheduling::Threads { threads } else { 1 } }
    }

    /// Does `work` on each item. After a failure no more items are begun.
    pub fn each<T: Send>(
        self,
        items: impl IntoIterator<Item = T>,
        work: impl Fn(T) -> Result<()> + Sync,
    ) -> Result<()> {
        let items = Vec::from_iter(items);
        let helpers = items.len().min(self.threads).saturating_sub(1);
        let (items, failure) = (Mutex::new(items.into_iter()), Mutex::new(None::<StoreError>));
        let next = || items.lock().next().filter(|_| failure.lock().is_none());
        let run = || {
            if let Err(error) = std::iter::from_fn(next).try_for_each(&work) {
                failure.lock().get_or_insert(error);
            }
        };
        thread::scope(|scope| {
            // A helper that can't be started leaves more for the others.
            (0..helpers).for_each(|_| drop(thread::Builder::new().spawn_scoped(scope, run)));
            run();
        });
        failure.into_inner().map_or(Ok(()), Err)
    }
}
