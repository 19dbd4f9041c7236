//! Cuts bytes into the bodies of events.

use memchr::memchr;

use crate::format::java_regex::JavaRegex;

/// Which lines belong together.
#[derive(Clone, Debug)]
pub(super) enum Multiline {
    StartsWith(JavaRegex),
    ContinuesWith(JavaRegex),
}

impl Multiline {
    /// A line that the pattern gives up on starts an event, which loses nothing.
    fn continues(&self, line: &[u8]) -> bool {
        let line = String::from_utf8_lossy(without_ending(line));
        match self {
            Multiline::StartsWith(pattern) => matches!(pattern.is_found_in(&line), Ok(false)),
            Multiline::ContinuesWith(pattern) => matches!(pattern.is_found_in(&line), Ok(true)),
        }
    }
}

/// What is given up on at the end of the bytes, instead of waiting for more.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Flush {
    Nothing,
    /// More lines for a joined event.
    Record,
    /// That, and the ending of the last line.
    Line,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) struct Record<'a> {
    pub body: &'a [u8],
    /// The bytes that it takes in the file.
    pub len: usize,
    /// Whether the limit ended it.
    pub is_split: bool,
}

#[derive(Clone, Copy)]
pub(super) struct Cutter<'a> {
    pub limit: usize,
    pub multiline: Option<&'a Multiline>,
    pub flush: Flush,
}

impl Cutter<'_> {
    /// The most bytes that `first` may need to see.
    pub fn reach(&self) -> usize {
        (self.limit + 2) * if self.multiline.is_some() { 2 } else { 1 }
    }

    /// The record at the start of `bytes`, if it is complete.
    #[inline]
    pub fn first<'b>(&self, bytes: &'b [u8]) -> Option<Record<'b>> {
        let mut record = self.line(bytes)?;
        let Some(multiline) = self.multiline.filter(|_| !record.is_split) else {
            return Some(record);
        };
        while let Some(next) = self.line(&bytes[record.len..]) {
            if !multiline.continues(next.body) {
                return Some(record);
            }
            let body = &bytes[..record.len + next.body.len()];
            if body.len() > self.limit {
                return Some(Record { is_split: true, ..record });
            }
            record = Record { body, len: record.len + next.len, is_split: false };
        }
        (self.flush >= Flush::Record).then_some(record)
    }

    #[inline]
    fn line<'b>(&self, bytes: &'b [u8]) -> Option<Record<'b>> {
        let within_reach = &bytes[..bytes.len().min(self.limit + 2)];
        let line = match memchr(b'\n', within_reach) {
            Some(newline) => &bytes[..=newline],
            None if within_reach.len() == self.limit + 2 => within_reach,
            None if self.flush == Flush::Line && !bytes.is_empty() => bytes,
            None => return None,
        };
        let body = without_ending(line);
        if body.len() <= self.limit {
            return Some(Record { body, len: line.len(), is_split: false });
        }
        // Keeps a UTF-8 character in one piece.
        let starts_character = |at: &usize| body[*at] & 0xC0 != 0x80;
        let len = (1..=self.limit).rev().take(4).find(starts_character).unwrap_or(self.limit);
        Some(Record { body: &body[..len], len, is_split: true })
    }
}

#[inline]
fn without_ending(line: &[u8]) -> &[u8] {
    match line {
        [body @ .., b'\r', b'\n'] | [body @ .., b'\n'] => body,
        body => body,
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    /// Cuts `bytes` as if they arrived `step` at a time.
    fn cut<'a>(cutter: Cutter<'_>, bytes: &'a [u8], step: usize) -> Vec<Record<'a>> {
        let (mut records, mut done) = (Vec::new(), 0);
        let arrivals = (0..bytes.len()).step_by(step).map(|end| (end, Flush::Nothing));
        for (end, flush) in arrivals.chain([(bytes.len(), Flush::Line)]) {
            while let Some(record) = (Cutter { flush, ..cutter }).first(&bytes[done..end]) {
                done += record.len;
                records.push(record);
            }
            assert!(end - done < cutter.reach());
        }
        assert_eq!(done, bytes.len());
        records
    }

    proptest! {
        #![proptest_config(seeded(256))]

        #[test]
        fn records_do_not_depend_on_how_the_bytes_arrive(
            text in "[ aé\r\n]{0,60}", limit in 1..12usize, joins: bool,
        ) {
            let multiline = Multiline::ContinuesWith(JavaRegex::new("^ ").unwrap());
            let multiline = joins.then_some(&multiline);
            let cutter = Cutter { limit, multiline, flush: Flush::Nothing };
            let records = cut(cutter, text.as_bytes(), 1);
            prop_assert!(records.iter().all(|record| record.body.len() <= limit));
            prop_assert_eq!(records, cut(cutter, text.as_bytes(), 100));
        }
    }
}
