//! Text to and from a character set, with the results of Java's coders.

use encoding_rs::{DecoderResult, EncoderResult, UTF_8, UTF_16BE, UTF_16LE};

use super::charset::Charset;
use crate::config::choices;

/// What becomes of bytes that are no character.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum OnError {
    Fail,
    Replace,
    Ignore,
}

choices!(OnError { "FAIL" => Fail, "REPLACE" => Replace, "IGNORE" => Ignore });

/// Bytes that are no character of the set.
#[derive(Debug)]
pub(crate) struct Undecodable;

/// Decodes a stream whose pieces may end inside a character.
pub(crate) struct Decoder {
    /// ISO-8859-1 needs none.
    inner: Option<encoding_rs::Decoder>,
    on_error: OnError,
}

impl Decoder {
    pub fn new(charset: Charset, on_error: OnError) -> Decoder {
        let inner = match charset {
            Charset::Latin1 => None,
            Charset::Utf16 => Some(UTF_16BE.new_decoder()),
            Charset::Other(encoding) => Some(encoding.new_decoder_without_bom_handling()),
        };
        Decoder { inner, on_error }
    }

    /// Appends the characters of `bytes` to `text`, and counts the faults that it passed over.
    /// Nothing may follow the piece that `is_last`.
    pub fn decode(
        &mut self,
        mut bytes: &[u8],
        is_last: bool,
        text: &mut String,
    ) -> Result<u64, Undecodable> {
        let Some(decoder) = &mut self.inner else {
            text.push_str(&encoding_rs::mem::decode_latin1(bytes));
            return Ok(0);
        };
        // Decoding straight into `text` would touch all of its spare room at every fault.
        let mut buffer = [0; 1024];
        let buffer = str::from_utf8_mut(&mut buffer).expect("zeros are text");
        let mut faults = 0;
        loop {
            let (result, read, written) =
                decoder.decode_to_str_without_replacement(bytes, buffer, is_last);
            text.push_str(&buffer[..written]);
            bytes = &bytes[read..];
            match (result, self.on_error) {
                (DecoderResult::InputEmpty, _) => return Ok(faults),
                (DecoderResult::OutputFull, _) => continue,
                (_, OnError::Fail) => return Err(Undecodable),
                (_, OnError::Replace) => text.push(char::REPLACEMENT_CHARACTER),
                (_, OnError::Ignore) => {}
            }
            faults += 1;
        }
    }
}

/// `text` as `String.getBytes` gives it: `?` stands for a character that the set lacks.
pub(crate) fn encode<'a>(text: &'a str, charset: Charset, buffer: &'a mut Vec<u8>) -> &'a [u8] {
    buffer.clear();
    let units = text.encode_utf16();
    match charset {
        _ if text.is_empty() || charset == Charset::Other(UTF_8) => return text.as_bytes(),
        Charset::Latin1 => buffer.extend(text.chars().map(|it| u8::try_from(it).unwrap_or(b'?'))),
        Charset::Utf16 => {
            buffer.extend([0xFEFF].into_iter().chain(units).flat_map(u16::to_be_bytes))
        }
        Charset::Other(set) if set == UTF_16BE => buffer.extend(units.flat_map(u16::to_be_bytes)),
        Charset::Other(set) if set == UTF_16LE => buffer.extend(units.flat_map(u16::to_le_bytes)),
        Charset::Other(set) => {
            let (mut encoder, mut rest, mut piece) = (set.new_encoder(), text, [0; 1024]);
            loop {
                let (result, read, written) =
                    encoder.encode_from_utf8_without_replacement(rest, &mut piece, true);
                buffer.extend(&piece[..written]);
                rest = &rest[read..];
                match result {
                    EncoderResult::InputEmpty => break,
                    EncoderResult::OutputFull => {}
                    EncoderResult::Unmappable(_) => buffer.push(b'?'),
                }
            }
        }
    }
    buffer
}

/// How much UTF-8 text is sure to fit in `bytes` once encoded; at least any one character.
pub(crate) fn text_that_fits(bytes: usize, charset: Charset) -> usize {
    let growth = if [Charset::Other(UTF_8), Charset::Latin1].contains(&charset) { 1 } else { 4 };
    (bytes / growth).max(char::MAX.len_utf8())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::Value;

    #[test]
    fn text_is_encoded_as_java_does() {
        for (name, bytes) in [
            ("UTF-8", "é中€".as_bytes()),
            ("ISO-8859-1", b"\xE9??"),
            ("windows-1252", b"\xE9?\x80"),
            ("UTF-16", b"\xFE\xFF\x00\xE9\x4E\x2D\x20\xAC"),
            ("UTF-16LE", b"\xE9\x00\x2D\x4E\xAC\x20"),
            ("GB18030", b"\xA8\xA6\xD6\xD0\xA2\xE3"),
        ] {
            assert_eq!(
                encode("é中€", Charset::parse(name).unwrap(), &mut vec![1]),
                bytes,
                "{name}"
            );
        }
    }

    #[test]
    fn long_text_makes_the_round_trip() {
        let (text, gbk) = ("a中文".repeat(2000), Charset::parse("GBK").unwrap());
        let (mut buffer, mut back) = (Vec::new(), String::new());
        let bytes = encode(&text, gbk, &mut buffer);
        assert_eq!(Decoder::new(gbk, OnError::Fail).decode(bytes, true, &mut back).unwrap(), 0);
        assert_eq!((bytes.len(), back), (10_000, text));
    }
}
