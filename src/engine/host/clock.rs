//! Time, real or simulated.

use std::time::{Duration, Instant, SystemTime};

pub(crate) trait Clock: Send + Sync {
    /// Time since some fixed moment of this process. It never goes back, so timers use it.
    fn uptime(&self) -> Duration;
    /// The calendar's time, for names and headers. It may jump.
    fn wall(&self) -> SystemTime;

    /// [`Clock::wall`] as milliseconds since 1970.
    fn epoch_millis(&self) -> u64 {
        self.wall().duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_millis() as u64
    }
}

pub(crate) struct SystemClock {
    started: Instant,
}

impl SystemClock {
    pub fn new() -> SystemClock {
        SystemClock { started: Instant::now() }
    }
}

impl Clock for SystemClock {
    fn uptime(&self) -> Duration {
        self.started.elapsed()
    }

    fn wall(&self) -> SystemTime {
        SystemTime::now()
    }
}
