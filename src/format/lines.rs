//! Cuts a stream of text into lines, as Java's `readLine` does: at LF, CR or CRLF.

use super::charset::Charset;
use super::transcode::{Decoder, OnError, encode, text_that_fits};

pub(crate) struct Lines {
    decoder: Decoder,
    charset: Charset,
    /// In bytes of UTF-8.
    max_length: usize,
    /// The start of a line, no longer than `max_length`.
    text: String,
    follows_return: bool,
    encoded: Vec<u8>,
}

#[derive(Debug, Default, PartialEq, Eq)]
pub(crate) struct Mishaps {
    pub splits: u64,
    pub undecodable: u64,
}

impl Lines {
    pub fn new(charset: Charset, max_bytes: usize) -> Lines {
        Lines {
            decoder: Decoder::new(charset, OnError::Replace),
            charset,
            max_length: text_that_fits(max_bytes, charset),
            text: String::new(),
            follows_return: false,
            encoded: Vec::new(),
        }
    }

    /// Passes on each line that `bytes` complete. No bytes mean the end of the output.
    pub fn feed(&mut self, bytes: &[u8], mut line: impl FnMut(&[u8])) -> Mishaps {
        let (mut start, mut searched, mut splits) = (0, self.text.len(), 0);
        let undecodable = self.decoder.decode(bytes, bytes.is_empty(), &mut self.text).unwrap_or(0);
        let text = &self.text;
        let mut emit = |text: &str| line(encode(text, self.charset, &mut self.encoded));
        while searched < text.len() {
            if std::mem::take(&mut self.follows_return) && text.as_bytes()[start] == b'\n' {
                start += 1;
                searched = start;
            }
            let ending = memchr::memchr2(b'\n', b'\r', &text.as_bytes()[searched..]);
            searched = ending.map_or(text.len(), |at| searched + at);
            while searched - start > self.max_length {
                let cut = text.floor_char_boundary(start + self.max_length);
                emit(&text[start..cut]);
                (start, splits) = (cut, splits + 1);
            }
            if ending.is_some() {
                emit(&text[start..searched]);
                self.follows_return = text.as_bytes()[searched] == b'\r';
                searched += 1;
                start = searched;
            }
        }
        if bytes.is_empty() && start < text.len() {
            emit(&text[start..]);
            start = text.len();
        }
        self.text.drain(..start);
        Mishaps { splits, undecodable }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::Value;

    #[track_caller]
    fn check(charset: &str, max: usize, output: &[u8], expected: &[&[u8]], mishaps: (u64, u64)) {
        for size in 1..=output.len() {
            let mut lines = Lines::new(Charset::parse(charset).unwrap(), max);
            let (mut found, mut counts) = (Vec::new(), (0, 0));
            for piece in output.chunks(size).chain([&[][..]]) {
                let more = lines.feed(piece, |line| found.push(line.to_vec()));
                counts = (counts.0 + more.splits, counts.1 + more.undecodable);
            }
            assert_eq!(found, expected, "reads of {size}");
            assert_eq!(counts, mishaps);
        }
    }

    #[test]
    fn every_line_ending_counts_once_wherever_reads_end() {
        check(
            "UTF-8",
            99,
            b"a\nb\rc\r\n\r\r\n\nd",
            &[b"a", b"b", b"c", b"", b"", b"", b"d"],
            (0, 0),
        );
        check("UTF-8", 99, b"a\r\n", &[b"a"], (0, 0));
        check("UTF-16LE", 99, b"\n\x01\r\0\n\0b\0", &[b"\n\x01", b"b\0"], (0, 0));
    }

    #[test]
    fn a_long_line_is_split_between_characters() {
        let expected = ["abcd", "abc", "éfg", "h"].map(str::as_bytes);
        check("UTF-8", 4, "abcd\nabcéfgh\n".as_bytes(), &expected, (2, 0));
    }

    #[test]
    fn lines_stay_in_their_character_set() {
        check("GBK", 99, b"\xD6\xD0\n", &[b"\xD6\xD0"], (0, 0));
        check("ISO-8859-1", 99, b"\x80\xFF\n", &[b"\x80\xFF"], (0, 0));
        check("UTF-8", 99, b"a\xFF\n\xC3", &["a\u{FFFD}", "\u{FFFD}"].map(str::as_bytes), (0, 2));
    }
}
