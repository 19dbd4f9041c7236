//! From a syslog message to an event with Flume's headers.

use std::fmt::Write;

use jiff::Timestamp;
use jiff::tz::TimeZone;

use super::custom;
use super::frames::Part;
use super::time::{Stamp, take_stamp};
use crate::config::{Kind, Value};
use crate::event::{Batch, Headers};

const STATUS: &str = "flume.syslog.status";

/// Which of Flume's two parsers to follow.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Dialect {
    Classic,
    Multiport,
}

/// Which parts of the prefix stay in the body.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Keep {
    All,
    /// Priority, version, time and host.
    Only([bool; 4]),
}

impl Value for Keep {
    type Output = Self;
    const KIND: Kind = Kind::Names;

    fn parse(text: &str) -> Result<Keep, String> {
        let text = text.to_ascii_lowercase();
        let fields = ["priority", "version", "timestamp", "hostname"];
        let listed = Vec::from_iter(crate::config::words(&text));
        match (&*text, bool::parse(&text)) {
            ("all", _) | (_, Ok(true)) => Ok(Keep::All),
            ("none", _) | (_, Ok(false)) => Ok(Keep::Only([false; 4])),
            _ if listed.iter().all(|it| fields.contains(it)) => {
                Ok(Keep::Only(fields.map(|it| listed.contains(&it))))
            }
            _ => Err(format!("expected `all`, `none`, or some of {}", fields.join(", "))),
        }
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Syntax {
    pub dialect: Dialect,
    pub keep: Keep,
    /// For times that name none.
    pub zone: TimeZone,
    pub custom: Option<custom::Format>,
}

impl Syntax {
    pub fn new(dialect: Dialect, keep: Keep) -> Syntax {
        let zone = if dialect == Dialect::Classic { TimeZone::system() } else { TimeZone::UTC };
        Syntax { dialect, keep, zone, custom: None }
    }
}

/// The parts of a message that has a whole prefix.
pub(super) struct Fields<'a> {
    pub priority: &'a str,
    pub version: &'a str,
    pub stamp: &'a [u8],
    pub millis: Option<i64>,
    pub host: Option<&'a str>,
    pub body: &'a [u8],
}

/// Makes the events of one batch.
pub(crate) struct Parser<'a> {
    syntax: &'a Syntax,
    now: Timestamp,
    /// The last time resolved. Most messages share their second with the one before.
    last: Option<(Stamp, Option<i64>)>,
    headers: Headers,
    number: String,
    body: Vec<u8>,
}

impl Parser<'_> {
    pub fn new(syntax: &Syntax, now_millis: u64) -> Parser<'_> {
        let now = Timestamp::from_millisecond(now_millis as i64).unwrap_or_default();
        let (headers, number, body) = Default::default();
        Parser { syntax, now, last: None, headers, number, body }
    }

    /// Adds one event, whatever `message` holds.
    pub fn push(&mut self, message: &[u8], part: Part, batch: &mut Batch) {
        let is_classic = self.syntax.dialect == Dialect::Classic;
        // A later piece is the sender's text, however much it looks like a message.
        let priority = take_priority(message).filter(|_| part.is_first);
        let custom = self.syntax.custom.as_ref().filter(|_| part.is_first);
        let custom = custom.and_then(|format| format.read(message));
        let fields = custom.or_else(|| self.read(priority?));
        self.headers.clear();
        let is_valid = if is_classic { priority.is_some() } else { fields.is_some() };
        if is_classic || is_valid {
            let number: i64 = priority.map_or(0, |(digits, _)| digits.parse().unwrap_or(0));
            self.add_number("Facility", number / 8);
            self.add_number("Severity", number % 8);
        }
        if !is_valid || !part.is_last {
            self.headers.append(STATUS, if is_valid { "Incomplete" } else { "Invalid" });
        }
        let Some(fields) = fields else { return batch.push_with(&self.headers, message) };

        let names = if is_classic { ["priority", "version"] } else { ["Priority", "Version"] };
        for (name, value) in names.into_iter().zip([fields.priority, fields.version]) {
            if !value.is_empty() {
                self.headers.append(name, value);
            }
        }
        fields.millis.into_iter().for_each(|millis| self.add_number("timestamp", millis));
        fields.host.into_iter().for_each(|host| self.headers.append("host", host));
        let body = match self.syntax.keep {
            Keep::Only([false, false, false, false]) if !fields.body.is_empty() => fields.body,
            Keep::Only(kept) if !fields.body.is_empty() => fields.rebuild(kept, &mut self.body),
            _ => message,
        };
        batch.push_with(&self.headers, body);
    }

    /// Adds an event that is not even text.
    pub fn push_undecodable(&mut self, message: &[u8], batch: &mut Batch) {
        batch.push_with(&Headers::from_iter([(STATUS, "Invalid")]), message);
    }

    fn read<'m>(&mut self, (priority, mut rest): (&'m str, &'m [u8])) -> Option<Fields<'m>> {
        let is_classic = self.syntax.dialect == Dialect::Classic;
        let version = match rest {
            [b'0'..=b'9', b' ', ..] => str::from_utf8(&rest.split_off(..2)?[..1]).ok()?,
            _ => "",
        };
        rest = rest.strip_prefix(b" ").unwrap_or(rest);
        let start = rest;
        let millis = if let Some(after) = rest.strip_prefix(b"-") {
            rest = after;
            (!is_classic).then(|| self.now.as_millisecond())
        } else {
            let (stamp, millis) = take_stamp(&mut rest)?;
            if !is_classic && stamp.has_year() && stamp.offset_seconds.is_none() {
                return None;
            }
            self.resolve(stamp).map(|second| second + millis)
        };
        let stamp = &start[..start.len() - rest.len()];
        rest = rest.strip_prefix(b" ")?;
        let (host, body) = rest.split_at(memchr::memchr(b' ', rest)?);
        let host = match str::from_utf8(host).ok()? {
            "-" if is_classic => None,
            host if is_classic && !is_host_name(host) => return None,
            host => Some(host),
        };
        Some(Fields { priority, version, stamp, millis, host, body: &body[1..] })
    }

    fn resolve(&mut self, stamp: Stamp) -> Option<i64> {
        self.last.take_if(|(last, _)| *last != stamp);
        self.last.get_or_insert_with(|| (stamp, stamp.resolve(&self.syntax.zone, self.now))).1
    }

    fn add_number(&mut self, name: &str, number: i64) {
        self.number.clear();
        let _ = write!(self.number, "{number}");
        self.headers.append(name, &self.number);
    }
}

impl Fields<'_> {
    fn rebuild<'b>(&self, [priority, others @ ..]: [bool; 4], out: &'b mut Vec<u8>) -> &'b [u8] {
        out.clear();
        if priority {
            out.extend([b"<", self.priority.as_bytes(), b">"].concat());
        }
        let parts = [self.version.as_bytes(), self.stamp, self.host.unwrap_or("-").as_bytes()];
        for (part, _) in parts.into_iter().zip(others).filter(|(it, kept)| *kept && !it.is_empty())
        {
            out.extend_from_slice(part);
            out.push(b' ');
        }
        out.extend_from_slice(self.body);
        out
    }
}

/// The digits of `<34>`, and what follows.
fn take_priority(message: &[u8]) -> Option<(&str, &[u8])> {
    let inside = message.strip_prefix(b"<")?;
    let length = inside.iter().take(3).take_while(|it| it.is_ascii_digit()).count();
    let (digits, rest) = inside.split_at(length);
    Some((str::from_utf8(digits).ok().filter(|_| length > 0)?, rest.strip_prefix(b">")?))
}

/// This keeps a tag such as `app:` from passing for a host.
fn is_host_name(word: &str) -> bool {
    let is_letter = |byte: u8| byte.is_ascii_alphanumeric() || byte == b'_';
    word.bytes().next().is_some_and(is_letter)
        && word.bytes().all(|byte| is_letter(byte) || b".@-".contains(&byte))
}
