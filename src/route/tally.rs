//! Counts events that did not go the intended way, and tells the operator now and then.

use std::fmt;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::host::{Clock, Host, Throttle};
use crate::metrics::Counter;

pub(super) struct Tally {
    counter: Arc<Counter>,
    clock: Arc<dyn Clock>,
    warnings: Mutex<Throttle>,
}

impl Tally {
    pub fn new(host: &Host, counter: Arc<Counter>) -> Tally {
        Tally { counter, clock: host.clock.clone(), warnings: Mutex::default() }
    }

    pub fn add(&self, events: u64, warning: fmt::Arguments<'_>) {
        self.counter.add(events);
        if events > 0 && self.warnings.lock().allows(self.clock.uptime()) {
            tracing::warn!("{warning}");
        }
    }
}
