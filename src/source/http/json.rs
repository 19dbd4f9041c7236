//! Flume's JSON array of events, read as leniently as its Gson does: single quotes and bare words
//! pass, and a number or a boolean is its text.

use std::borrow::Cow;

use crate::event::{Headers, MAX_HEADERS};

const MAX_DEPTH: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Fault {
    /// What was expected, and at which byte.
    Syntax(&'static str, usize),
    /// There is no array, or no event where one should be.
    Null,
}

type Text<'a> = Cow<'a, str>;

pub(super) struct Events<'a> {
    whole: &'a str,
    rest: &'a str,
    pairs: Vec<(Text<'a>, Text<'a>)>,
}

impl<'a> Events<'a> {
    pub fn of(whole: &'a str) -> Events<'a> {
        Events { whole, rest: whole.trim_start_matches('\u{feff}'), pairs: Vec::new() }
    }

    /// Shows `each` the headers and the body of every event.
    pub fn read<E: From<Fault>>(
        mut self,
        mut each: impl FnMut(&Headers, &str) -> Result<(), E>,
    ) -> Result<(), E> {
        if self.peek().is_none() || self.eat_null() {
            return Err(Fault::Null.into());
        }
        let mut headers = Headers::new();
        let mut more = self.open(*b"[]", "an array of events")?;
        while more {
            if self.peek() == Some(b']') || self.eat_null() {
                return Err(Fault::Null.into());
            }
            let body = self.event()?;
            let sent = self.pairs.len();
            headers.refill(&mut self.pairs);
            if headers.iter().count() < sent {
                return Err(self.expected("each header once").into());
            }
            each(&headers, &body)?;
            more = self.go_on(b']')?;
        }
        self.peek().map_or(Ok(()), |_| Err(self.expected("nothing after the array").into()))
    }

    fn event(&mut self) -> Result<Text<'a>, Fault> {
        let mut body = None;
        self.members("an event", |it, name| {
            match &*name {
                "body" => body = it.scalar()?,
                "headers" if it.eat_null() => it.pairs.clear(),
                "headers" => it.headers()?,
                _ => it.skip(0)?,
            }
            Ok(())
        })?;
        Ok(body.unwrap_or_default())
    }

    fn headers(&mut self) -> Result<(), Fault> {
        self.pairs.clear();
        self.members("an object of headers", |it, name| {
            let value = it.scalar()?.unwrap_or_default();
            it.pairs.push((name, value));
            if it.pairs.len() > MAX_HEADERS { Err(it.expected("fewer headers")) } else { Ok(()) }
        })
    }

    fn members(
        &mut self,
        what: &'static str,
        mut value: impl FnMut(&mut Self, Text<'a>) -> Result<(), Fault>,
    ) -> Result<(), Fault> {
        let mut more = self.open(*b"{}", what)?;
        while more {
            let name = self.scalar()?.unwrap_or("null".into());
            if !self.eat(b':') {
                return Err(self.expected("`:`"));
            }
            value(self, name)?;
            more = self.go_on(b'}')?;
        }
        Ok(())
    }

    fn skip(&mut self, depth: usize) -> Result<(), Fault> {
        match self.peek() {
            _ if depth > MAX_DEPTH => Err(self.expected("less nesting")),
            Some(b'{') => self.members("an object", |it, _| it.skip(depth + 1)),
            Some(b'[') => {
                let mut more = self.open(*b"[]", "an array")?;
                while more {
                    self.skip(depth + 1)?;
                    more = self.go_on(b']')?;
                }
                Ok(())
            }
            _ => self.scalar().map(drop),
        }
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

    /// `None` for null.
    fn scalar(&mut self) -> Result<Option<Text<'a>>, Fault> {
        if let Some(quote @ (b'"' | b'\'')) = self.peek() {
            return self.quoted(quote).map(Some);
        }
        let word = self.word();
        self.rest = &self.rest[word.len()..];
        match word {
            "" => Err(self.expected("a string")),
            "null" => Ok(None),
            word => Ok(Some(word.into())),
        }
    }

    fn quoted(&mut self, quote: u8) -> Result<Text<'a>, Fault> {
        self.rest = &self.rest[1..];
        let mut unescaped = String::new();
        loop {
            let stop = memchr::memchr2(quote, b'\\', self.rest.as_bytes());
            let stop = stop.ok_or_else(|| self.expected("a closing quote"))?;
            let (plain, is_end) = (&self.rest[..stop], self.rest.as_bytes()[stop] == quote);
            self.rest = &self.rest[stop + 1..];
            match is_end {
                true if unescaped.is_empty() => return Ok(plain.into()),
                true => return Ok((unescaped + plain).into()),
                false => unescaped.push_str(plain),
            }
            self.escape(&mut unescaped).ok_or_else(|| self.expected("an escape"))?;
        }
    }

    /// Reads what follows a backslash.
    fn escape(&mut self, out: &mut String) -> Option<()> {
        let mut chars = self.rest.chars();
        let plain = match chars.next()? {
            'u' => return self.code_units(out),
            'b' => '\u{8}',
            'f' => '\u{c}',
            'n' => '\n',
            'r' => '\r',
            't' => '\t',
            itself @ ('"' | '\'' | '\\' | '/' | '\n') => itself,
            _ => return None,
        };
        self.rest = chars.as_str();
        out.push(plain);
        Some(())
    }

    /// A run of `\u` escapes, since a character may take two.
    fn code_units(&mut self, out: &mut String) -> Option<()> {
        let (mut units, mut next) = (Vec::new(), self.rest.strip_prefix('u'));
        while let Some(digits) = next {
            let (digits, rest) = digits.split_at_checked(4).filter(|_| !digits.starts_with('+'))?;
            units.push(u16::from_str_radix(digits, 16).ok()?);
            (self.rest, next) = (rest, rest.strip_prefix("\\u"));
        }
        out.push_str(&String::from_utf16_lossy(&units));
        Some(())
    }

    fn word(&self) -> &'a str {
        let ends = |byte: u8| byte.is_ascii_whitespace() || b"/\\;#={}[]:,".contains(&byte);
        &self.rest[..self.rest.bytes().position(ends).unwrap_or(self.rest.len())]
    }

    fn eat_null(&mut self) -> bool {
        self.peek() == Some(b'n') && self.word() == "null" && self.scalar().is_ok()
    }

    fn eat(&mut self, byte: u8) -> bool {
        let is_next = self.peek() == Some(byte);
        self.rest = &self.rest[usize::from(is_next)..];
        is_next
    }

    fn peek(&mut self) -> Option<u8> {
        self.rest = self.rest.trim_ascii_start();
        self.rest.bytes().next()
    }

    fn expected(&self, what: &'static str) -> Fault {
        Fault::Syntax(what, self.whole.len() - self.rest.len())
    }
}
