//! Reads times by the patterns of Joda-Time 2.9, with English names.
//!
//! What a pattern can say and this module can't read is refused by name.

mod fields;
mod pattern;
#[cfg(test)]
mod tests;

use jiff::ZonedDateTime;
use jiff::tz::TimeZone;

use crate::config::{Kind, Value};
use fields::Fields;
use pattern::Item;

/// How much of a text that does not parse is quoted.
const MAX_QUOTED_BYTES: usize = 64;

#[derive(Clone, Debug)]
pub(crate) struct JodaPattern {
    source: String,
    items: Vec<Item>,
    /// For text that names no zone.
    zone: TimeZone,
    /// Two-digit years are read as from 80 years before this one to 19 after.
    this_year: i16,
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
}

#[derive(Debug, thiserror::Error)]
#[error("{text:?} {fault} (the pattern is {pattern:?})")]
pub(crate) struct NotATime {
    text: String,
    pattern: String,
    fault: Fault,
}

#[derive(Debug, thiserror::Error)]
enum Fault {
    #[error("has another form")]
    Malformed,
    #[error("is no time in the calendar")]
    Impossible,
    #[error("was skipped when the clocks went forward")]
    Skipped,
}

impl JodaPattern {
    /// `now` gives the zone of texts that name none, and the century of two-digit years.
    pub fn new(source: &str, now: &ZonedDateTime) -> Result<JodaPattern, PatternError> {
        let (items, zone) = (pattern::compile(source)?, now.time_zone().clone());
        Ok(JodaPattern { source: source.to_owned(), items, zone, this_year: now.year() })
    }

    /// The time that the whole of `text` gives, in milliseconds since 1970.
    pub fn epoch_millis(&self, text: &str) -> Result<i64, NotATime> {
        let (mut fields, mut rest) = (Fields::default(), text);
        let read =
            self.items.iter().try_for_each(|item| fields.read(item, &mut rest, self.this_year));
        let whole = read.filter(|()| rest.is_empty()).ok_or(Fault::Malformed);
        whole.and_then(|()| fields.epoch_millis(&self.zone)).map_err(|fault| NotATime {
            text: text[..text.floor_char_boundary(MAX_QUOTED_BYTES)].to_owned(),
            pattern: self.source.clone(),
            fault,
        })
    }
}

impl Value for JodaPattern {
    type Output = Self;
    const KIND: Kind = Kind::Text;

    fn parse(text: &str) -> Result<Self, String> {
        JodaPattern::new(text, &ZonedDateTime::now()).map_err(|error| error.to_string())
    }
}
