//! Each line as an event, or as several if it is long.
//!
//! Lines are found in the bytes, and each is decoded on its own. So the events depend neither on
//! where a read ends nor on the line at which reading began.

use std::io::BufRead;

use encoding_rs::{Encoding, UTF_8, UTF_16BE, UTF_16LE};

use super::{Deserializer, Fault, Input, Record};
use crate::format::charset::Charset;
use crate::format::transcode::{Decoder, encode, text_that_fits};
use crate::source::spooldir::config::LineFormat;

pub(super) struct Lines {
    format: LineFormat,
    /// The most text in one event, in bytes of UTF-8.
    max_bytes: usize,
    state: State,
    line_start: u64,
    /// What is decoded of the current line. The first `sent` bytes have become events.
    text: String,
    sent: usize,
    repairs: u64,
    encoded: Vec<u8>,
}

enum State {
    BetweenLines,
    Decoding(Decoder),
    Decoded,
    /// What follows `text` is no character.
    Undecodable,
}

impl Lines {
    pub fn new(
        mut format: LineFormat,
        max_event_size: usize,
        input: &mut Input,
    ) -> Result<Lines, Fault> {
        let mark = Encoding::for_bom(input.peek_start(&mut [0; 3])?);
        let (charset, mark_len) = match (format.input, mark) {
            // Users choose it to pass any bytes through.
            (Charset::Latin1, _) => (Charset::Latin1, 0),
            (Charset::Utf16, None) => (Charset::Other(UTF_16BE), 0),
            (charset, None) => (charset, 0),
            (Charset::Utf16, Some((marked, len))) if marked != UTF_8 => {
                (Charset::Other(marked), len)
            }
            (charset, Some((marked, len))) if charset == Charset::Other(marked) => (charset, len),
            (_, Some((marked, _))) => {
                let marked = marked.name();
                return Err(Fault::Bad(format!(
                    "it starts with the byte-order mark of {marked}, and `inputCharset` says otherwise"
                )));
            }
        };
        format.input = charset;
        input.skip((mark_len as u64).saturating_sub(input.offset()))?;
        Ok(Lines {
            format,
            max_bytes: text_that_fits(max_event_size, format.output),
            state: State::BetweenLines,
            line_start: 0,
            text: String::new(),
            sent: 0,
            repairs: 0,
            encoded: Vec::new(),
        })
    }

    /// Decodes until the line ends, or there is certainly more than fits in one event.
    fn decode(&mut self, input: &mut Input) -> Result<(), Fault> {
        let enough = self.max_bytes.min(self.format.max_length.saturating_mul(4));
        while let State::Decoding(decoder) = &mut self.state
            && self.text.len() - self.sent <= enough
        {
            self.text.drain(..std::mem::take(&mut self.sent));
            let remaining = input.remaining();
            let bytes = input.fill_buf()?;
            let newline = find_newline(bytes, self.format.input);
            let is_last = newline.is_some() || bytes.len() as u64 == remaining;
            let (end, next) = newline.unwrap_or((bytes.len(), bytes.len()));
            match decoder.decode(&bytes[..end], is_last, &mut self.text) {
                Ok(repairs) => self.repairs += repairs,
                Err(_) => self.state = State::Undecodable,
            }
            if is_last && matches!(self.state, State::Decoding(_)) {
                self.state = State::Decoded;
            }
            input.consume(next);
        }
        Ok(())
    }

    /// How much of `text` the next event gets: never half a character, and never none.
    fn piece_length(&self, text: &str) -> usize {
        let text = &text[..text.floor_char_boundary(self.max_bytes)];
        if text.len() <= self.format.max_length {
            return text.len();
        }
        let mut units = 0;
        let is_too_far = |(at, character): &(usize, char)| {
            units += character.len_utf16();
            units > self.format.max_length && *at > 0
        };
        text.char_indices().find(is_too_far).map_or(text.len(), |(at, _)| at)
    }
}

impl Deserializer for Lines {
    fn next(&mut self, input: &mut Input) -> Result<Option<Record<'_>>, Fault> {
        if matches!(self.state, State::BetweenLines) {
            if input.remaining() == 0 {
                return Ok(None);
            }
            self.text.clear();
            (self.sent, self.line_start) = (0, input.offset());
            self.state = State::Decoding(Decoder::new(self.format.input, self.format.on_error));
        }
        self.decode(input)?;
        let start = self.sent;
        self.sent += self.piece_length(&self.text[start..]);
        let is_split = self.sent < self.text.len();
        if !is_split {
            if matches!(self.state, State::Undecodable) {
                return Err(Fault::Bad(format!(
                    "the line at byte {} is not text in its `inputCharset`. Correct the file or \
                     that key, or set `decodeErrorPolicy`",
                    self.line_start
                )));
            }
            self.state = State::BetweenLines;
        }
        let body = encode(&self.text[start..self.sent], self.format.output, &mut self.encoded);
        let repairs = std::mem::take(&mut self.repairs);
        Ok(Some(Record { body, is_at_boundary: !is_split, is_split, repairs }))
    }
}

/// Where the first line feed starts and ends. Only in UTF-16 can its byte be part of another
/// character.
fn find_newline(bytes: &[u8], charset: Charset) -> Option<(usize, usize)> {
    let unit = match charset {
        Charset::Other(set) if set == UTF_16BE => [0, b'\n'],
        Charset::Other(set) if set == UTF_16LE => [b'\n', 0],
        _ => return memchr::memchr(b'\n', bytes).map(|at| (at, at + 1)),
    };
    bytes.chunks(2).position(|found| found == unit).map(|at| (2 * at, 2 * at + 2))
}
