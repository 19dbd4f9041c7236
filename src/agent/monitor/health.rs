//! Whether events are moving, and if not, why.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::board::{Board, Trend};
use crate::agent::retries::BACKOFF_RESET;
use crate::agent::worker::{LifecycleState, Worker};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Status {
    #[default]
    Ok,
    /// Something needs attention, but no flow is known to have stopped.
    Degraded,
    /// Some flow has stopped.
    Failing,
    /// The channels are being opened.
    Starting,
}

impl Status {
    pub fn name(self) -> &'static str {
        match self {
            Status::Ok => "ok",
            Status::Degraded => "degraded",
            Status::Failing => "failing",
            Status::Starting => "starting",
        }
    }
}

#[derive(Debug, Default, Serialize)]
pub(super) struct Health {
    pub status: Status,
    pub problems: Vec<String>,
    /// The problems that come with no error, so that no component logs them.
    #[serde(skip)]
    pub stalls: Vec<String>,
}

impl Health {
    /// `max_wait` is how long something may stand still.
    pub fn of(board: &Board, max_wait: Duration) -> Health {
        let (seen, mut health) = (board.read(), Health::default());
        if seen.roster.channels.is_empty() {
            health.status = Status::Starting;
        }
        for (worker, _) in seen.roster.sources.values() {
            health.check_worker(worker, Status::Failing, max_wait);
        }
        for (name, trend) in &seen.channels {
            health.check_channel(name, trend, seen.now, max_wait);
        }
        // Another sink may be doing the work. If none is, that shows in the channel.
        let sinks = seen.roster.sinks.values().map(|(worker, _)| worker);
        for worker in sinks.chain(&seen.roster.finishers) {
            health.check_worker(worker, Status::Degraded, max_wait);
        }
        health
    }

    fn check_worker(&mut self, worker: &Worker, if_down: Status, max_wait: Duration) {
        let (title, heartbeat) = (worker.title(), worker.heartbeat());
        if let Some(busy) = heartbeat.busy_since.map(|it| it.elapsed()).filter(|it| *it >= max_wait)
        {
            let problem = format!("{title} has hung for {} s", busy.as_secs());
            self.stalls.push(format!("{problem}; check the disk or the peer that it works with"));
            self.add(if_down, problem);
        } else if worker.state() == LifecycleState::Error {
            self.add(if_down, format!("{title} has failed, and is about to be restarted"));
        } else if let Some(ago) =
            heartbeat.failed_at.map(|it| it.elapsed()).filter(|it| *it < BACKOFF_RESET)
        {
            self.add(Status::Degraded, format!("{title} failed {} s ago", ago.as_secs()));
        }
    }

    fn check_channel(&mut self, name: &str, trend: &Trend, now: Duration, max_wait: Duration) {
        let mut stall = None;
        let mut add =
            |status, problem: &str| self.add(status, format!("channel `{name}` {problem}"));
        let (stats, age) = (&trend.stats, trend.ages.oldest(now));
        let stuck = trend.stuck_since.map(|since| now.saturating_sub(since));
        if !trend.is_open {
            add(Status::Failing, "is closed, and about to be reopened");
        } else if let Some(stuck) = stuck.filter(|stuck| *stuck >= max_wait) {
            let (events, seconds) = (stats.waiting, stuck.as_secs());
            let problem = format!("holds {events} events, and none has left for {seconds} s");
            add(Status::Failing, &problem);
            stall = Some(format!("channel `{name}` {problem}; `flumers status` shows its sinks"));
        } else if trend.vitals.is_oldest_pinned && age >= max_wait {
            let (events, seconds) = (stats.pinned, age.as_secs());
            add(
                Status::Degraded,
                &format!("has {events} pinned events, the oldest from {seconds} s ago"),
            );
        }
        if !trend.vitals.has_room {
            add(Status::Degraded, "has no room on its disk");
        }
        if trend.has_found_damage {
            add(Status::Degraded, "has found damage in its log");
        }
        self.stalls.extend(stall);
    }

    fn add(&mut self, status: Status, problem: String) {
        self.status = self.status.max(status);
        self.problems.push(problem);
    }
}
