//! How long events have waited. A channel stores no times, so they come from samples of it.

use std::collections::VecDeque;
use std::ops::Range;
use std::time::Duration;

const MAX_SAMPLES: usize = 1024;

#[derive(Default)]
pub(super) struct Ages {
    /// Oldest first: when events were first seen, and the number at which they end.
    samples: VecDeque<(Duration, u64)>,
}

impl Ages {
    /// `waiting` runs from the oldest waiting event to the newest.
    pub fn note(&mut self, waiting: Range<u64>, now: Duration) {
        if waiting.is_empty() {
            return self.samples.clear();
        }
        while self.samples.pop_front_if(|(_, end)| *end <= waiting.start).is_some() {}
        if self.samples.back().is_none_or(|(_, end)| *end < waiting.end) {
            self.samples.push_back((now, waiting.end));
        }
        if self.samples.len() > MAX_SAMPLES {
            // The two samples whose joining makes the least difference. It only overstates ages.
            let span = |at: &usize| self.samples[at + 1].0 - self.samples[at - 1].0;
            let at = (1..MAX_SAMPLES).min_by_key(span).unwrap_or(1);
            self.samples[at - 1].1 = self.samples[at].1;
            self.samples.remove(at);
        }
    }

    pub fn oldest(&self, now: Duration) -> Duration {
        self.samples.front().map_or(Duration::ZERO, |(seen, _)| now.saturating_sub(*seen))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_days_backlog_is_dated_closely_in_bounded_memory() {
        let (mut ages, day) = (Ages::default(), 86_400);
        for second in (0..day).step_by(10) {
            ages.note(0..second + 1, Duration::from_secs(second));
        }
        assert_eq!(ages.samples.len(), MAX_SAMPLES);
        let now = Duration::from_secs(day);
        for oldest in (0..day - 10).step_by(1000) {
            ages.note(oldest..day - 9, now);
            let (age, truth) = (ages.oldest(now).as_secs(), day - oldest);
            assert!((truth..truth + day / 400).contains(&age), "{age} for {truth}");
        }
        ages.note(0..0, now);
        assert_eq!(ages.oldest(now), Duration::ZERO);
    }
}
