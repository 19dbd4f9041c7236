//! Splits what a peer sends into lines.

use crate::format::charset::Charset;
use crate::format::transcode::{Decoder, OnError};

/// Why nothing more of a connection can be read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Fault {
    TooLong,
    Undecodable,
}

pub(super) struct LineSplitter {
    decoder: Decoder,
    /// In Java's chars, which are UTF-16 units, and including the newline.
    max_length: usize,
    unfinished: String,
    unfinished_length: usize,
}

impl LineSplitter {
    pub fn new(charset: Charset, max_length: usize) -> LineSplitter {
        let decoder = Decoder::new(charset, OnError::Fail);
        LineSplitter { decoder, max_length, unfinished: String::new(), unfinished_length: 0 }
    }

    /// Gives `each` the lines that `bytes` complete, up to the first fault.
    pub fn split(&mut self, bytes: &[u8], mut each: impl FnMut(&str)) -> Result<(), Fault> {
        let mut text = String::new();
        let decoded = self.decoder.decode(bytes, false, &mut text);
        for piece in text.split_inclusive('\n') {
            let ending = piece.strip_suffix('\n');
            let part = ending.unwrap_or(piece);
            self.unfinished_length +=
                if part.is_ascii() { part.len() } else { part.encode_utf16().count() };
            if self.unfinished_length >= self.max_length {
                return Err(Fault::TooLong);
            }
            if ending.is_none() {
                self.unfinished.push_str(part);
                break;
            }
            match std::mem::take(&mut self.unfinished) {
                start if start.is_empty() => each(part),
                start => each(&(start + part)),
            }
            self.unfinished_length = 0;
        }
        decoded.map(drop).map_err(|_| Fault::Undecodable)
    }

    pub fn is_inside_a_line(&self) -> bool {
        !self.unfinished.is_empty()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::config::Value;
    use crate::testing::seeded;

    fn split(charset: &str, input: &[u8], read_size: usize) -> (Vec<String>, Option<Fault>) {
        let mut splitter = LineSplitter::new(Charset::parse(charset).unwrap(), 8);
        let mut lines = Vec::new();
        let mut reads = input.chunks(read_size);
        let fault = reads.try_for_each(|read| splitter.split(read, |line| lines.push(line.into())));
        (lines, fault.err())
    }

    #[test]
    fn the_limit_counts_utf16_units_and_the_newline() {
        for (fits, too_long) in [("1234567", "12345678"), ("世界世界世界世", "😀😀😀😀")]
        {
            let input = format!("{fits}\n{too_long}\nafter\n");
            let expected = (vec![fits.to_owned()], Some(Fault::TooLong));
            assert_eq!(split("utf-8", input.as_bytes(), 100), expected);
        }
        assert_eq!(split("utf-8", b"12345678", 3).1, Some(Fault::TooLong));
    }

    #[test]
    fn other_encodings_become_utf8() {
        for (charset, input, line) in [
            ("ISO-8859-1", &b"\xe9\x80\n"[..], "é\u{80}"),
            ("Cp1252", b"\xe9\x80\n", "é€"),
            ("GBK", b"\xca\xc0\xbd\xe7\n", "世界"),
            ("UTF-16", b"\x01\x0a\0\n", "Ċ"),
            ("UTF-16", b"\xff\xfe\x0a\x01\n\0", "Ċ"),
            ("UTF-16LE", b"\x0a\x01\n\0", "Ċ"),
        ] {
            assert_eq!(split(charset, input, 1), (vec![line.to_owned()], None), "{charset}");
        }
    }

    #[test]
    fn lines_before_undecodable_bytes_are_kept() {
        let expected = (vec!["good".to_owned()], Some(Fault::Undecodable));
        assert_eq!(split("utf-8", b"good\nb\xffd\nafter\n", 100), expected);
    }

    proptest! {
        #![proptest_config(seeded(256))]

        #[test]
        fn the_size_of_reads_makes_no_difference(
            text in "[aé世😀\r\n]{0,40}",
            stray in prop::collection::vec(any::<u8>(), 0..3),
            read_size in 1..9usize,
        ) {
            let input = [text.as_bytes(), &stray, text.as_bytes()].concat();
            prop_assert_eq!(split("utf-8", &input, read_size), split("utf-8", &input, 1000));
        }
    }
}
