//! JSON events: Flume's envelopes, and any other value as it was written.
//!
//! It reads as leniently as Flume's Gson does: single quotes and bare words pass, and a header that
//! is a number or a boolean is its text. Bytes that are not UTF-8 stay as they are.

use std::borrow::Cow;

use crate::engine::event::{Headers, MAX_HEADERS};
use crate::format::splitter::trim;

const MAX_DEPTH: usize = 256;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Fault {
    /// What was expected, and at which byte.
    Syntax(&'static str, usize),
    /// There is no array, or no event where one should be.
    Null,
}

type Bytes<'a> = Cow<'a, [u8]>;

/// Which of `headers` and `body` make an object an envelope.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Members {
    Either,
    Both,
}

enum Scalar<'a> {
    Text(Bytes<'a>),
    /// A number or a boolean.
    Literal(&'a [u8]),
    Null,
    /// A string with half of a UTF-16 character, which UTF-8 can't hold.
    Torn,
}

pub(super) struct Events<'a> {
    whole: &'a [u8],
    rest: &'a [u8],
    pairs: Vec<(Cow<'a, str>, Cow<'a, str>)>,
    headers: Headers,
}

impl<'a> Events<'a> {
    pub fn of(whole: &'a [u8]) -> Events<'a> {
        Events { whole, rest: trim(whole), pairs: Vec::new(), headers: Headers::new() }
    }

    /// Shows `each` the headers and the body of every event. Several arrays or objects may follow
    /// each other.
    pub fn read<E: From<Fault>>(
        mut self,
        mut each: impl FnMut(&Headers, &[u8]) -> Result<(), E>,
    ) -> Result<(), E> {
        if self.peek().is_none() || self.word() == b"null" {
            return Err(Fault::Null.into());
        }
        while let Some(first) = self.peek() {
            if first == b'{' {
                // Outside an array, only both members tell an envelope from a program's own JSON.
                let body = self.event(Members::Both)?;
                each(&self.headers, &body)?;
                continue;
            }
            let mut more = self.open(*b"[]", "an array or an object")?;
            while more {
                let body = self.event(Members::Either)?;
                each(&self.headers, &body)?;
                more = self.go_on(b']')?;
            }
        }
        Ok(())
    }

    /// Reads an object, or an array's item. It gives the body, and leaves the headers.
    fn event(&mut self, needed: Members) -> Result<Bytes<'a>, Fault> {
        let (first, start) = (self.peek(), self.rest);
        if first == Some(b'{') {
            match self.envelope(needed) {
                Some(body) => return Ok(body),
                None => self.rest = start,
            }
        } else if first == Some(b']') || self.word() == b"null" {
            return Err(Fault::Null);
        } else if !matches!(first, Some(b'"' | b'\'' | b'[')) && !is_literal(self.word()) {
            // Such as `[ERROR]`, which is text that was sent as JSON.
            return Err(self.expected("an event"));
        }
        self.headers.clear();
        self.value().map(Cow::from)
    }

    /// The body of an object whose headers and body hold all that it has.
    fn envelope(&mut self, needed: Members) -> Option<Bytes<'a>> {
        let (mut body, mut has_headers) = (None, false);
        self.pairs.clear();
        let mut more = self.open(*b"{}", "").ok().filter(|has_member| *has_member)?;
        while more {
            match &*self.name()? {
                b"body" if body.is_none() => {
                    let Ok(Scalar::Text(text)) = self.scalar() else { return None };
                    body = Some(text);
                }
                b"headers" if !std::mem::replace(&mut has_headers, true) => self.pairs()?,
                _ => return None,
            }
            more = self.go_on(b'}').ok()?;
        }
        let sent = self.pairs.len();
        self.headers.refill(&mut self.pairs);
        let is_complete = needed == Members::Either || has_headers && body.is_some();
        (is_complete && self.headers.iter().count() == sent).then(|| body.unwrap_or_default())
    }

    /// Reads an envelope's headers.
    fn pairs(&mut self) -> Option<()> {
        if self.peek() != Some(b'{') {
            return matches!(self.scalar(), Ok(Scalar::Null)).then_some(());
        }
        let text = |bytes| match bytes {
            Cow::Borrowed(bytes) => str::from_utf8(bytes).ok().map(Cow::from),
            Cow::Owned(bytes) => String::from_utf8(bytes).ok().map(Cow::from),
        };
        let mut more = self.open(*b"{}", "").ok()?;
        while more && self.pairs.len() < MAX_HEADERS {
            let pair = (text(self.name()?)?, text(self.scalar().ok()?.into_text()?)?);
            self.pairs.push(pair);
            more = self.go_on(b'}').ok()?;
        }
        (!more).then_some(())
    }

    /// Reads a member's name and its colon.
    fn name(&mut self) -> Option<Bytes<'a>> {
        self.scalar().ok()?.into_text().filter(|_| self.eat(b':'))
    }

    /// Any value, as it was written.
    fn value(&mut self) -> Result<&'a [u8], Fault> {
        let start = self.rest.trim_ascii_start();
        self.skip(0)?;
        Ok(&start[..start.len() - self.rest.len()])
    }

    fn skip(&mut self, depth: usize) -> Result<(), Fault> {
        let brackets @ [_, close] = match self.peek() {
            _ if depth > MAX_DEPTH => return Err(self.expected("less nesting")),
            Some(b'{') => *b"{}",
            Some(b'[') => *b"[]",
            _ => return self.scalar().map(drop),
        };
        let mut more = self.open(brackets, "a value")?;
        while more {
            if close == b'}' && !self.scalar().map(|_| self.eat(b':'))? {
                return Err(self.expected("`:`"));
            }
            self.skip(depth + 1)?;
            more = self.go_on(close)?;
        }
        Ok(())
    }

    /// Says whether the array or object has an item.
    fn open(&mut self, [open, close]: [u8; 2], what: &'static str) -> Result<bool, Fault> {
        if self.eat(open) { Ok(!self.eat(close)) } else { Err(self.expected(what)) }
    }

    /// Says whether another item follows.
    fn go_on(&mut self, close: u8) -> Result<bool, Fault> {
        match self.eat(b',') {
            false if !self.eat(close) => Err(self.expected("`,` or a closing bracket")),
            more => Ok(more),
        }
    }

    fn scalar(&mut self) -> Result<Scalar<'a>, Fault> {
        if let Some(quote @ (b'"' | b'\'')) = self.peek() {
            return self.quoted(quote);
        }
        let word = self.word();
        self.rest = &self.rest[word.len()..];
        match word {
            b"" => Err(self.expected("a string")),
            b"null" => Ok(Scalar::Null),
            word if is_literal(word) => Ok(Scalar::Literal(word)),
            word => Ok(Scalar::Text(word.into())),
        }
    }

    fn quoted(&mut self, quote: u8) -> Result<Scalar<'a>, Fault> {
        self.rest = &self.rest[1..];
        let (mut unescaped, mut is_whole) = (Vec::new(), true);
        loop {
            let stop = memchr::memchr2(quote, b'\\', self.rest);
            let stop = stop.ok_or_else(|| self.expected("a closing quote"))?;
            let (plain, is_end) = (&self.rest[..stop], self.rest[stop] == quote);
            self.rest = &self.rest[stop + 1..];
            if is_end && is_whole && unescaped.is_empty() {
                return Ok(Scalar::Text(plain.into()));
            }
            unescaped.extend_from_slice(plain);
            if is_end {
                return Ok(if is_whole { Scalar::Text(unescaped.into()) } else { Scalar::Torn });
            }
            is_whole &= self.escape(&mut unescaped).ok_or_else(|| self.expected("an escape"))?;
        }
    }

    /// Reads what follows a backslash, and says whether it is whole characters.
    fn escape(&mut self, out: &mut Vec<u8>) -> Option<bool> {
        out.push(match self.rest.first()? {
            b'u' => return self.code_units(out),
            b'b' => 0x8,
            b'f' => 0xc,
            b'n' => b'\n',
            b'r' => b'\r',
            b't' => b'\t',
            itself @ (b'"' | b'\'' | b'\\' | b'/' | b'\n') => *itself,
            _ => return None,
        });
        self.rest = &self.rest[1..];
        Some(true)
    }

    /// A run of `\u` escapes, since a character may take two.
    fn code_units(&mut self, out: &mut Vec<u8>) -> Option<bool> {
        let (mut units, mut next) = (Vec::new(), self.rest.strip_prefix(b"u"));
        while let Some(digits) = next {
            let (digits, rest) =
                digits.split_at_checked(4).filter(|_| !digits.starts_with(b"+"))?;
            units.push(u16::from_str_radix(str::from_utf8(digits).ok()?, 16).ok()?);
            (self.rest, next) = (rest, rest.strip_prefix(b"\\u"));
        }
        Some(String::from_utf16(&units).map(|text| out.extend(text.bytes())).is_ok())
    }

    fn word(&self) -> &'a [u8] {
        let ends = |byte: &u8| byte.is_ascii_whitespace() || b"/\\;#={}[]:,\"".contains(byte);
        &self.rest[..self.rest.iter().position(ends).unwrap_or(self.rest.len())]
    }

    fn eat(&mut self, byte: u8) -> bool {
        let is_next = self.peek() == Some(byte);
        self.rest = &self.rest[usize::from(is_next)..];
        is_next
    }

    fn peek(&mut self) -> Option<u8> {
        self.rest = self.rest.trim_ascii_start();
        self.rest.first().copied()
    }

    fn expected(&self, what: &'static str) -> Fault {
        Fault::Syntax(what, self.whole.len() - self.rest.len())
    }
}

impl<'a> Scalar<'a> {
    fn into_text(self) -> Option<Bytes<'a>> {
        match self {
            Scalar::Text(text) => Some(text),
            Scalar::Literal(word) => Some(word.into()),
            Scalar::Null => Some(Cow::default()),
            Scalar::Torn => None,
        }
    }
}

fn is_literal(word: &[u8]) -> bool {
    let in_number = |byte: &u8| byte.is_ascii_digit() || b"+-.eE".contains(byte);
    matches!(word, b"true" | b"false")
        || matches!(word, [b'-' | b'0'..=b'9', ..]) && word.iter().all(in_number)
}
