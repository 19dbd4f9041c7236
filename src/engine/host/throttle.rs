//! Keeps a repeating message from flooding the log.

use std::time::Duration;

const INTERVAL: Duration = Duration::from_secs(30);

#[derive(Debug, Default)]
pub(crate) struct Throttle {
    last: Option<Duration>,
}

impl Throttle {
    /// Whether the message is due: the first time, then twice a minute. `now` is the uptime.
    pub fn allows(&mut self, now: Duration) -> bool {
        let due = self.last.is_none_or(|last| now.saturating_sub(last) >= INTERVAL);
        if due {
            self.last = Some(now);
        }
        due
    }
}
