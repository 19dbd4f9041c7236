//! A wake-up call that can't be missed.

use std::sync::atomic::{AtomicBool, Ordering};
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
    stop_prolonged: Mutex<Option<Instant>>,
    is_unhurried: AtomicBool,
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

    /// The moment from which the time allowed for stopping counts.
    pub fn stop_asked(&self) -> Option<Instant> {
        self.0.stop_prolonged.lock().or(self.0.stop_asked.get().copied())
    }

    /// Has the time allowed for stopping begin again, for work that is worth the wait. It gives
    /// `false` instead once the stop has taken `limit`.
    pub fn prolong_stop(&self, limit: Duration) -> bool {
        let Some(asked) = self.0.stop_asked.get() else { return true };
        let is_granted = asked.elapsed() < limit || self.0.is_unhurried.load(Ordering::SeqCst);
        if is_granted {
            *self.0.stop_prolonged.lock() = Some(Instant::now());
        }
        is_granted
    }

    /// Lets the stop be prolonged without a limit.
    pub fn allow_long_stop(&self) {
        self.0.is_unhurried.store(true, Ordering::SeqCst);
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
