//! Reads times by the patterns of Joda-Time 2.9, with English names.
//!
//! A text may differ from its pattern in the ways that real ones do. What a pattern can say and
//! this module can't read is refused by name.

mod calendar;
mod fields;
mod leniency;
mod pattern;
#[cfg(test)]
mod tests;

use jiff::Timestamp;
use jiff::tz::TimeZone;

use crate::config::{Kind, Value};
use fields::Fields;
use pattern::Item;

#[derive(Clone, Debug)]
pub(crate) struct JodaPattern {
    source: String,
    items: Vec<Item>,
    /// For text that names no zone.
    zone: TimeZone,
}

/// Why a pattern was refused.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum PatternError {
    #[error("`{0}` is no letter of a Joda-Time pattern; put text in quotes, as in 'T'")]
    UnknownLetter(char),
    #[error("{0} is not supported")]
    Unsupported(&'static str),
    #[error("more than one field of the letters `{0}` is not supported")]
    Repeated(&'static str),
    #[error("{0}")]
    Mistaken(&'static str),
}

/// It does not quote the text, which may be any part of an event.
#[derive(Debug, thiserror::Error)]
#[error("the time {fault} (the pattern is {pattern:?})")]
pub(crate) struct NotATime {
    pattern: String,
    fault: Fault,
}

#[derive(Debug, thiserror::Error)]
enum Fault {
    #[error("has another form, from its character {0} on")]
    Malformed(usize),
    #[error("is not in the calendar")]
    Impossible,
    #[error("names its zone in a way that is unknown, or that several countries share")]
    UnknownZone,
}

impl JodaPattern {
    /// Text that names no zone is in the machine's.
    pub fn new(source: &str) -> Result<JodaPattern, PatternError> {
        let (items, zone) = (pattern::compile(source)?, TimeZone::system());
        Ok(JodaPattern { source: source.to_owned(), items, zone })
    }

    /// Has text that names no zone be in this one.
    pub fn in_zone(self, zone: TimeZone) -> JodaPattern {
        JodaPattern { zone, ..self }
    }

    /// The time that the whole of `text` gives, in milliseconds since 1970. If it lacks its year,
    /// or more, it is the time nearest to `now_millis`.
    pub fn epoch_millis(&self, text: &str, now_millis: u64) -> Result<i64, NotATime> {
        let text = text.trim();
        let (mut fields, mut rest) = (Fields::default(), text);
        let now = Timestamp::from_millisecond(now_millis as i64).unwrap_or_default();
        let millis = match fields.read(&self.items, &mut rest) {
            Some(()) if rest.is_empty() => calendar::epoch_millis(&fields, &self.zone, now),
            _ => Err(Fault::Malformed(1 + text[..text.len() - rest.len()].chars().count())),
        };
        millis.map_err(|fault| NotATime { pattern: self.source.clone(), fault })
    }
}

impl Value for JodaPattern {
    type Output = Self;
    const KIND: Kind = Kind::Text;

    fn parse(text: &str) -> Result<Self, String> {
        JodaPattern::new(text).map_err(|error| error.to_string())
    }
}
