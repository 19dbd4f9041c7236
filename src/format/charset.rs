//! Character sets, by the names that Java gives them.

use encoding_rs::{Encoding, UTF_16BE, UTF_16LE};

use crate::config::{Kind, Value};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Charset {
    /// ISO-8859-1, whose name `encoding_rs` gives to windows-1252.
    Latin1,
    /// Big-endian, unless a byte-order mark says otherwise.
    Utf16,
    Other(&'static Encoding),
}

impl Value for Charset {
    type Output = Charset;
    const KIND: Kind = Kind::Name;

    fn parse(name: &str) -> Result<Charset, String> {
        match name.to_ascii_lowercase().replace(['-', '_'], "").as_str() {
            "iso88591" | "latin1" => Ok(Charset::Latin1),
            "utf16" => Ok(Charset::Utf16),
            _ => Encoding::for_label_no_replacement(name.as_bytes())
                .map(Charset::Other)
                .ok_or_else(|| "expected a character set, such as UTF-8 or GBK".into()),
        }
    }
}

impl Charset {
    pub fn encode_ascii(self, text: &str) -> Vec<u8> {
        let units = text.encode_utf16();
        if self == Charset::Other(UTF_16LE) {
            units.flat_map(u16::to_le_bytes).collect()
        } else if self == Charset::Other(UTF_16BE) || self == Charset::Utf16 {
            units.flat_map(u16::to_be_bytes).collect()
        } else {
            text.into()
        }
    }
}
