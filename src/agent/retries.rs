//! When a failed component is started again, and what is said of it.

use std::fmt::Display;
use std::time::{Duration, Instant};

use super::worker::{Control, LifecycleState};
use crate::engine::host::Throttle;

const FIRST_PAUSE: Duration = Duration::from_millis(50);
/// Flume's supervisor tries again this often.
const LONGEST_PAUSE: Duration = Duration::from_secs(3);
/// A failure this long after the last one counts as a first one, and gets a short pause again.
pub(super) const BACKOFF_RESET: Duration = Duration::from_secs(30);

/// Spaces out, and reports, the attempts to restart one component.
pub(super) struct Retries {
    began: Instant,
    pause: Duration,
    throttle: Throttle,
    unreported: u64,
    owes_good_news: bool,
}

impl Retries {
    pub fn new() -> Retries {
        Retries {
            began: Instant::now(),
            pause: FIRST_PAUSE,
            throttle: Throttle::default(),
            unreported: 0,
            owes_good_news: false,
        }
    }

    /// Reports a failure if a message is due, and says how long to pause before the next attempt.
    pub fn failed(&mut self, control: &Control, failure: impl Display) -> Duration {
        self.failed_as(control, control.title(), failure)
    }

    /// As `failed`, for a thread that looks after several components.
    pub fn failed_as(&mut self, control: &Control, title: &str, failure: impl Display) -> Duration {
        control.set_state(LifecycleState::Error);
        if control.is_stopping() {
            tracing::error!("{title} failed as it was stopping: {failure}");
        } else if self.throttle.allows(self.began.elapsed()) {
            match std::mem::take(&mut self.unreported) {
                0 => tracing::error!("{title} failed, and will be restarted: {failure}"),
                more => tracing::error!("{title} has failed {} more times: {failure}", more + 1),
            }
            self.owes_good_news = true;
        } else {
            tracing::debug!("{title} failed again: {failure}");
            self.unreported += 1;
        }
        let is_new =
            control.note_failure(failure.to_string()).is_none_or(|at| at.elapsed() > BACKOFF_RESET);
        self.pause = if is_new { FIRST_PAUSE } else { LONGEST_PAUSE.min(self.pause * 2) };
        self.pause
    }

    pub fn started(&mut self, control: &Control) {
        control.set_state(LifecycleState::Start);
        if std::mem::take(&mut self.owes_good_news) {
            tracing::info!("{} was restarted", control.title());
        }
    }
}
