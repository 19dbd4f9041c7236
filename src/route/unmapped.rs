//! What becomes of the events that a multiplexing selector maps to no channel.
//!
//! A few are an oversight, and worth keeping. A stream of them is a filter at work, which would
//! crawl, and then stall, if each became a dead letter.

use crate::config::choices;

/// How many dead letters a channel may have before a sample ends.
pub(super) const SAMPLE_SIZE: u64 = 1000;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum OnUnmapped {
    Sample,
    DeadLetter,
    Drop,
}
choices!(OnUnmapped { "sample" => Sample, "dead_letter" => DeadLetter, "drop" => Drop });

/// How full one source's sample is. A file channel counts a letter only once a sink has reached it.
#[derive(Default)]
pub(super) struct Sample {
    /// The channel's dead letters at the last look.
    letters: u64,
    /// Those, and the ones on their way.
    size: u64,
}

impl Sample {
    /// How many more events it takes, now that the channel has so many `letters`.
    pub fn room(&mut self, letters: u64) -> usize {
        let were_cleared = letters < self.letters;
        self.size = if were_cleared { letters } else { self.size.max(letters) };
        self.letters = letters;
        SAMPLE_SIZE.saturating_sub(self.size) as usize
    }

    pub fn add(&mut self, events: u64) {
        self.size += events;
    }
}
