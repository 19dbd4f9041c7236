//! Which of a group's sinks may take events. Members are known by their place in the list.

use std::time::Duration;

use fastrand::Rng;

use super::config::{Config, Policy, Selector};
use crate::engine::host::Signal;

/// How long events wait for a sink that has the turn but may be hanging.
pub(super) const TIMEOUT: Duration = Duration::from_millis(500);

pub(super) struct Turns {
    policy: Policy,
    max_penalty: Duration,
    places: Vec<Place>,
    rng: Rng,
}

#[derive(Default)]
struct Place {
    channel: String,
    wake: Signal,
    /// Since it last delivered.
    failures: u32,
    /// Failed, and not yet started again.
    is_down: bool,
    penalty_ends: Duration,
    /// Since when another sink has left events to this one.
    awaited_since: Option<Duration>,
    /// With load balancing, true of one sink on each channel.
    has_turn: bool,
}

impl Place {
    fn is_usable(&self, now: Duration) -> bool {
        !self.is_down && now >= self.penalty_ends
    }

    fn is_overdue(&self, now: Duration) -> bool {
        self.awaited_since.is_some_and(|since| now >= since + TIMEOUT)
    }

    /// Whether another sink should leave the events to this one a while longer.
    fn is_worth_awaiting(&mut self, has_events: bool, now: Duration) -> bool {
        if self.is_overdue(now) {
            return false;
        }
        self.awaited_since = has_events.then(|| self.awaited_since.unwrap_or(now));
        true
    }
}

impl Turns {
    pub fn new(config: &Config, rng: Rng) -> Turns {
        let mut places: Vec<Place> = Vec::new();
        for member in &config.members {
            let has_turn = places.iter().all(|earlier| earlier.channel != member.channel);
            places.push(Place { channel: member.channel.clone(), has_turn, ..Place::default() });
        }
        Turns { policy: config.policy, max_penalty: config.max_penalty, places, rng }
    }

    /// `has_events` says whether there is anything to take from the sink's channel.
    pub fn may_take(&mut self, sink: usize, has_events: bool, now: Duration) -> bool {
        if !self.places[sink].is_usable(now) {
            // A penalty only makes way for a better sink.
            return !self.rivals(sink).any(|at| self.is_ready(at, now));
        }
        match self.policy {
            Policy::Failover => !self.places[..sink].iter_mut().any(|above| {
                above.is_usable(now)
                    && (above.failures == 0 || above.is_worth_awaiting(has_events, now))
            }),
            // A slow sink works beside the rotation, and joins it again once it takes something.
            Policy::LoadBalance(_) if self.places[sink].is_overdue(now) => true,
            Policy::LoadBalance(selector) => loop {
                let Some(at) = self.rivals(sink).find(|&at| self.places[at].has_turn) else {
                    return true;
                };
                let holder = &mut self.places[at];
                if holder.is_usable(now) && holder.is_worth_awaiting(has_events, now) {
                    return false;
                }
                self.pass_turn(at, selector, now);
            },
        }
    }

    pub fn started(&mut self, sink: usize, wake: Signal) {
        (self.places[sink].is_down, self.places[sink].wake) = (false, wake);
    }

    pub fn took(&mut self, sink: usize, now: Duration) {
        if let Policy::LoadBalance(selector) = self.policy {
            self.places[sink].awaited_since = None;
            if self.places[sink].has_turn {
                self.pass_turn(sink, selector, now);
            }
        }
    }

    pub fn delivered(&mut self, sink: usize, now: Duration) {
        let place = &mut self.places[sink];
        if place.is_usable(now) {
            (place.failures, place.awaited_since) = (0, None);
        }
    }

    pub fn failed(&mut self, sink: usize, now: Duration) {
        let place = &mut self.places[sink];
        // A sink is restarted during its penalty too, to resolve its pinned events.
        if now >= place.penalty_ends {
            place.failures = place.failures.saturating_add(1);
            let penalty = Duration::from_secs(1 << place.failures.min(31));
            place.penalty_ends = now.saturating_add(penalty.min(self.max_penalty));
        }
        (place.is_down, place.awaited_since) = (true, None);
        self.places.iter().for_each(|place| place.wake.raise());
    }

    fn is_ready(&self, sink: usize, now: Duration) -> bool {
        self.places[sink].is_usable(now) && !self.places[sink].is_overdue(now)
    }

    /// The sinks that could work in place of `sink`, from the next one on.
    fn rivals(&self, sink: usize) -> impl Iterator<Item = usize> {
        let others = (sink + 1..self.places.len()).chain(0..sink);
        others.filter(move |&at| {
            self.policy == Policy::Failover || self.places[at].channel == self.places[sink].channel
        })
    }

    fn pass_turn(&mut self, from: usize, selector: Selector, now: Duration) {
        let ready: Vec<_> =
            self.rivals(from).chain([from]).filter(|&at| self.is_ready(at, now)).collect();
        let next = match selector {
            Selector::RoundRobin => ready.first(),
            Selector::Random => self.rng.choice(&ready),
        };
        if let Some(&next) = next {
            self.places[from].has_turn = false;
            self.places[next].has_turn = true;
            self.places[next].wake.raise();
        }
    }
}
