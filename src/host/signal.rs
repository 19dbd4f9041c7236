//! A wake-up call that can't be missed.

use std::sync::{Arc, OnceLock, Weak};
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};

/// Stays raised until a waiter has seen it, so raising it just before the wait is not lost.
#[derive(Clone, Default)]
pub(crate) struct Signal(Arc<Flag>);

/// A [`Signal`] that is held only as long as its waiter lives.
pub(crate) struct WeakSignal(Weak<Flag>);

#[derive(Default)]
struct Flag {
    raised: Mutex<bool>,
    changed: Condvar,
    stop_asked: OnceLock<Instant>,
}

impl Signal {
    pub fn raise(&self) {
        *self.0.raised.lock() = true;
        self.0.changed.notify_all();
    }

    /// Raises it, and tells a waiter that is in a long call elsewhere to give that up soon.
    pub fn raise_to_stop(&self) {
        self.0.stop_asked.get_or_init(Instant::now);
        self.raise();
    }

    pub fn stop_asked(&self) -> Option<Instant> {
        self.0.stop_asked.get().copied()
    }

    /// Waits until raised or `limit` has passed, lowers the signal, and says whether it was raised.
    pub fn wait(&self, limit: Duration) -> bool {
        let mut raised = self.0.raised.lock();
        if !limit.is_zero() {
            self.0.changed.wait_while_for(&mut raised, |raised| !*raised, limit);
        }
        std::mem::take(&mut raised)
    }

    pub fn downgrade(&self) -> WeakSignal {
        WeakSignal(Arc::downgrade(&self.0))
    }
}

impl WeakSignal {
    /// Raises the signal, and says whether anyone still holds it.
    pub fn raise(&self) -> bool {
        self.0.upgrade().map(|flag| Signal(flag).raise()).is_some()
    }
}
