//! The syntax of `java.util.Properties`, read with the place of every key and value.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use super::problem::{Problem, Problems};

/// The decoded text of a configuration file.
#[derive(Debug)]
pub(super) struct File {
    pub(super) name: String,
    pub(super) text: String,
    /// Some bytes were not text, and stand in `text` as U+FFFD.
    has_undecodable_bytes: bool,
}

/// Where a setting is written.
#[derive(Clone, Debug)]
pub(crate) struct Place {
    pub(super) file: Arc<File>,
    /// The number of the line on which the key starts, from 1.
    pub(super) line: usize,
    pub(super) line_start: usize,
    pub(super) key: Range<usize>,
    pub(super) value: Range<usize>,
}

/// One setting, unescaped and trimmed.
#[derive(Clone, Debug)]
pub(crate) struct Property {
    pub(crate) key: String,
    pub(crate) value: String,
    pub(crate) place: Place,
    /// The value holds bytes that were not text. That matters only if they are used.
    pub(super) undecodable: bool,
}

/// The settings of one or more files. Of two with the same key, the later one stands.
#[derive(Clone, Debug, Default)]
pub(crate) struct Properties(pub(super) BTreeMap<String, Property>);

impl Properties {
    /// Adds the settings of a file: UTF-8, unless a byte order mark says otherwise.
    pub(crate) fn add_file(&mut self, name: &str, bytes: &[u8], problems: &mut Problems) {
        let (text, _, has_undecodable_bytes) = encoding_rs::UTF_8.decode(bytes);
        let file = File { name: name.into(), text: text.into(), has_undecodable_bytes };
        let mut parser = Parser { file: &Arc::new(file), at: 0, line: 1, line_start: 0 };
        while let Some(setting) = parser.next_setting() {
            match setting {
                Ok(property) => drop(self.0.insert(property.key.clone(), property)),
                Err(problem) => problems.push(*problem),
            }
        }
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &Property> {
        self.0.values()
    }
}

/// Trims as Java's `String.trim` does.
pub(super) fn trim(text: &str) -> &str {
    text.trim_matches(|c| c <= ' ')
}

fn is_blank(c: char) -> bool {
    matches!(c, ' ' | '\t' | '\x0c')
}

fn is_line_end(c: char) -> bool {
    matches!(c, '\n' | '\r')
}

struct Parser<'a> {
    file: &'a Arc<File>,
    at: usize,
    line: usize,
    line_start: usize,
}

/// A key or a value.
struct Token {
    /// `None` if it has a malformed `\u` escape.
    text: Option<String>,
    span: Range<usize>,
}

impl Parser<'_> {
    fn next_setting(&mut self) -> Option<Result<Property, Box<Problem>>> {
        self.skip_to_setting()?;
        let (line, line_start) = (self.line, self.line_start);
        let key = self.token(|c| is_blank(c) || c == '=' || c == ':');
        self.skip_blanks();
        if matches!(self.peek(), Some('=' | ':')) {
            self.at += 1;
            self.skip_blanks();
        }
        let value = self.token(|_| false);
        let file = Arc::clone(self.file);
        let well_formed = key.text.is_some() && value.text.is_some();
        let property = Property {
            undecodable: file.has_undecodable_bytes
                && file.text[value.span.clone()].contains(char::REPLACEMENT_CHARACTER),
            key: trim(&key.text.unwrap_or_default()).to_owned(),
            value: trim(&value.text.unwrap_or_default()).to_owned(),
            place: Place { file, line, line_start, key: key.span, value: value.span },
        };
        Some(if well_formed {
            Ok(property)
        } else {
            let problem =
                Problem::error("`\\u` must be followed by the 4 hex digits of a character")
                    .at_value(&property)
                    .help("write `\\\\` for a backslash");
            Err(Box::new(problem))
        })
    }

    fn rest(&self) -> &str {
        &self.file.text[self.at..]
    }

    fn skip_while(&mut self, skipped: impl Fn(char) -> bool) {
        self.at = self.file.text.len() - self.rest().trim_start_matches(skipped).len();
    }

    fn skip_line_end(&mut self) {
        self.at += if self.rest().starts_with("\r\n") { 2 } else { 1 };
        self.line += 1;
        self.line_start = self.at;
    }

    /// Passes blank lines and comments. `None` at the end of the file.
    fn skip_to_setting(&mut self) -> Option<()> {
        loop {
            self.skip_blanks();
            match self.rest().chars().next()? {
                '#' | '!' => self.skip_while(|c| !is_line_end(c)),
                c if is_line_end(c) => self.skip_line_end(),
                _ => return Some(()),
            }
        }
    }

    fn skip_blanks(&mut self) {
        while self.peek().is_some_and(is_blank) {
            self.at += 1;
        }
    }

    /// The next character of the logical line, which a final backslash continues.
    fn peek(&mut self) -> Option<char> {
        loop {
            let mut ahead = self.rest().chars();
            match (ahead.next()?, ahead.next()) {
                ('\\', None) => self.at += 1,
                ('\\', Some('\n' | '\r')) => {
                    self.at += 1;
                    self.skip_line_end();
                    self.skip_while(is_blank);
                }
                (c, _) => return (!is_line_end(c)).then_some(c),
            }
        }
    }

    /// Reads up to the end of the logical line, or to an unescaped character that `ends` it.
    fn token(&mut self, ends: impl Fn(char) -> bool) -> Token {
        let mut span = self.at..self.at;
        // UTF-16, since two `\u` escapes can make one character.
        let mut units = Vec::new();
        let mut well_formed = true;
        while let Some(c) = self.peek().filter(|c| !ends(*c)) {
            self.at += c.len_utf8();
            let escaped = if c == '\\' { self.rest().chars().next() } else { None };
            self.at += escaped.map_or(0, char::len_utf8);
            match escaped {
                Some('t') => units.push(0x09),
                Some('n') => units.push(0x0a),
                Some('f') => units.push(0x0c),
                Some('r') => units.push(0x0d),
                Some('u') => match self.hex_unit() {
                    Some(unit) => units.push(unit),
                    None => well_formed = false,
                },
                _ => units.extend_from_slice(escaped.unwrap_or(c).encode_utf16(&mut [0; 2])),
            }
            if !is_blank(c) {
                span.end = self.at;
            }
        }
        Token { text: String::from_utf16(&units).ok().filter(|_| well_formed), span }
    }

    fn hex_unit(&mut self) -> Option<u16> {
        (0..4).try_fold(0, |unit, _| {
            let digit = self.peek()?.to_digit(16)?;
            self.at += 1;
            Some(unit << 4 | digit as u16)
        })
    }
}
