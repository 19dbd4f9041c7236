//! An event as the line that Flume's logger sink writes.

use std::fmt::{self, Write};

use crate::engine::event::EventRef;

const BYTES_PER_ROW: usize = 16;

/// Shows the headers, and the start of the body in hexadecimal and as text.
pub(crate) struct EventDump<'a> {
    pub event: EventRef<'a>,
    pub max_bytes: usize,
}

impl fmt::Display for EventDump<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Event: { headers:{")?;
        for (index, (name, value)) in headers_in_java_order(self.event).into_iter().enumerate() {
            let separator = if index == 0 { "" } else { ", " };
            write!(f, "{separator}{}={}", Printable(name), Printable(value))?;
        }
        f.write_str("} body:")?;

        let body = self.event.body();
        let shown = &body[..body.len().min(self.max_bytes)];
        for (index, row) in shown.chunks(BYTES_PER_ROW).enumerate() {
            if index > 0 {
                write!(f, "\n{:08X}", index * BYTES_PER_ROW)?;
            }
            row.iter().try_for_each(|byte| write!(f, " {byte:02X}"))?;
            write!(f, "{:1$}", "", 3 * (BYTES_PER_ROW - row.len()) + 1)?;
            for &byte in row {
                f.write_char(if matches!(byte, b' '..=b'~') { byte.into() } else { '.' })?;
            }
        }
        f.write_str(" }")
    }
}

pub(super) fn headers_in_java_order(event: EventRef<'_>) -> Vec<(&str, &str)> {
    let mut headers: Vec<_> = event.headers().collect();
    let count = headers.len();
    headers.sort_by_cached_key(|(name, _)| java_bucket(name, count));
    headers
}

/// Where a key lies in a Java `HashMap` that was copied from a map of `entries` entries, as Flume's
/// `EventBuilder` copies headers. Such a map is printed bucket by bucket.
fn java_bucket(key: &str, entries: usize) -> usize {
    let hash =
        key.encode_utf16().fold(0u32, |hash, unit| hash.wrapping_mul(31).wrapping_add(unit.into()));
    let buckets = (entries * 4 / 3 + 1).next_power_of_two();
    (hash ^ (hash >> 16)) as usize % buckets
}

/// Text that can't start a log line or command a terminal.
struct Printable<'a>(&'a str);

impl fmt::Display for Printable<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.chars().try_for_each(|c| {
            // These are the line separators and the marks that reverse the direction of text.
            if c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}') {
                write!(f, "{}", c.escape_default())
            } else {
                f.write_char(c)
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use base64::prelude::*;

    use super::*;
    use crate::engine::event::{Batch, Event};

    fn dump(event: &Event, max_bytes: usize) -> String {
        let batch = Batch::from_iter([event]);
        EventDump { event: batch.iter().next().unwrap(), max_bytes }.to_string()
    }

    /// Flume logs 16 bytes whatever `maxBytesToLog` says, so that is what every case shows.
    #[test]
    fn matches_what_flume_logged() {
        let cases = include_str!("../../tests/golden/logger-sink.jsonl");
        assert_eq!(cases.lines().count(), 18);
        for case in cases.lines() {
            let case: serde_json::Value = serde_json::from_str(case).unwrap();
            let mut event =
                Event::new(BASE64_STANDARD.decode(case["body"].as_str().unwrap()).unwrap());
            event.headers = serde_json::from_value(case["headers"].clone()).unwrap();
            assert_eq!(dump(&event, 16), case["message"]);
        }
    }

    #[test]
    fn further_rows_start_with_their_offset() {
        assert_eq!(
            dump(&Event::new("0123456789abcdefXYZ and more"), 19),
            "Event: { headers:{} body: 30 31 32 33 34 35 36 37 38 39 61 62 63 64 65 66 \
             0123456789abcdef\n\
             00000010 58 59 5A                                        XYZ }"
        );
    }

    #[test]
    fn control_characters_in_headers_stay_text() {
        let event = Event::new("").with_header("a\r\n", "\x1b[2J\u{9b}\0\u{202e}é\\");
        assert_eq!(
            dump(&event, 16),
            r"Event: { headers:{a\r\n=\u{1b}[2J\u{9b}\u{0}\u{202e}é\} body: }"
        );
    }
}
