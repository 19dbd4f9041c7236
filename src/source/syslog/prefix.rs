//! Finds the time and the host in what follows a message's priority, whoever has written it.

use super::pairs;
use super::time::{Time, read_epoch, read_time};
use super::words::{Style, as_host, likely_host};

/// How many fields may come before a Cisco device's time: counters, its name, a card, an uptime.
const MAX_LABELS: usize = 8;
/// How far after the time a Cisco mnemonic such as `%LINK-3-UPDOWN` is looked for.
const MNEMONIC_REACH: usize = 80;
/// Cisco's firewalls write their name where others write a tag.
const FIREWALLS: [&[u8]; 4] = [b"%ASA-", b"%FTD-", b"%PIX-", b"%FWSM-"];

#[derive(Default)]
pub(super) struct Prefix<'a> {
    pub version: &'a str,
    pub time: Option<Time>,
    /// The time as it was written.
    pub stamp: &'a [u8],
    pub host: Option<&'a str>,
    /// What follows the host. Empty unless the version, time and host are all that is before it.
    pub body: &'a [u8],
}

impl Prefix<'_> {
    pub fn of(text: &[u8]) -> Prefix<'_> {
        let text = text.trim_ascii_start();
        let known = versioned(text).or_else(|| dated(text)).or_else(|| labelled(text));
        known.or_else(|| embedded(text)).unwrap_or_else(|| {
            let (time, host) = pairs::read(text);
            Prefix { time, host, ..Prefix::default() }
        })
    }
}

/// RFC 5424, whose host has a fixed place. Meraki writes seconds since 1970 for the time.
fn versioned(text: &[u8]) -> Option<Prefix<'_>> {
    let [b'0'..=b'9', b' ', rest @ ..] = text else { return None };
    let (version, rest) = (str::from_utf8(&text[..1]).ok()?, rest.trim_ascii_start());
    let (time, after) = match rest.strip_prefix(b"-") {
        Some(after) => (None, after),
        None => read_time(rest).or_else(|| read_epoch(rest)).map(|it| (Some(it.0), it.1))?,
    };
    let (word, body) = first_word(after.strip_prefix(b" ")?);
    let is_odd = |byte: &u8| byte.is_ascii_control() || b":[=/".contains(byte);
    let unusual =
        || str::from_utf8(word).ok().filter(|it| it.len() < 256 && !word.iter().any(is_odd));
    let host = as_host(word).or_else(unusual).filter(|host| host.contains(char::is_alphanumeric));
    let body = if host.is_some() || word == b"-" { body } else { &[] };
    Some(Prefix { version, time, stamp: &rest[..rest.len() - after.len()], host, body })
}

/// RFC 3164, with a time in any form, and perhaps no host.
fn dated(text: &[u8]) -> Option<Prefix<'_>> {
    let (time, after) = read_time(text)?;
    let stamp = &text[..text.len() - after.len()];
    // NetScaler has a colon after its date.
    let is_syslogs =
        stamp.iter().take(11).any(u8::is_ascii_alphabetic) || stamp.get(10) == Some(&b':');
    let (host, body) =
        host_and_body(after, if is_syslogs { Style::Syslog } else { Style::Program });
    Some(Prefix { version: "", time: Some(time), stamp, host, body })
}

/// Of what follows a time.
fn host_and_body(text: &[u8], style: Style) -> (Option<&str>, &[u8]) {
    let Some(text) = text.strip_prefix(b" ").map(<[u8]>::trim_ascii_start) else {
        return (None, &[]);
    };
    let (word, body) = first_word(text);
    let (next, after_next) = first_word(body.trim_ascii_start());
    match word {
        b"-" if style == Style::Syslog => (None, body),
        [name @ .., b':'] if is_of_a_firewall(next) => (as_host(name), &[]),
        _ if next == b":" && is_of_a_firewall(after_next) => (as_host(word), &[]),
        _ if word.len() == text.len() => (None, &[]),
        _ => match likely_host(word, next, style) {
            None => (pairs::read(text).1, &[]),
            host => (host, body),
        },
    }
}

/// Cisco's forms, as in `4711: r1: *Dec 30 06:00:00.123 CET: %LINK-3-UPDOWN: ...`. Any field may be
/// missing. Without a counter or a mnemonic, what looks like a name is a program's tag.
fn labelled(mut text: &[u8]) -> Option<Prefix<'_>> {
    let (mut host, mut has_counter) = (None, false);
    for place in 0..MAX_LABELS {
        text = text.trim_ascii_start();
        // These mark a clock that was never set, or is no longer kept right.
        let unmarked = text.strip_prefix(b"*").or(text.strip_prefix(b".")).unwrap_or(text);
        if let Some((time, after)) = read_time(unmarked) {
            let reach = &after[..after.len().min(MNEMONIC_REACH)];
            let has_mnemonic =
                reach.windows(3).any(|it| matches!(it, [b' ' | b':', b'%', b'A'..=b'Z']));
            let host = host.or_else(|| host_and_body(after, Style::Program).0);
            let prefix = Prefix { time: Some(time), host, ..Prefix::default() };
            return (place == 0 || has_counter || has_mnemonic).then_some(prefix);
        } else if text.starts_with(b"%") {
            let prefix = Prefix { host, ..Prefix::default() };
            return (has_counter || is_of_a_firewall(text)).then_some(prefix);
        }
        let (label, rest) = text.split_at(memchr::memchr2(b':', b' ', text)?);
        // Only before a mnemonic, or a card such as `RP/0/RSP0/CPU0`, may a name lack its colon.
        if let [b' ', rest @ ..] = rest
            && !matches!(rest, [b':' | b'%', ..])
            && !first_word(rest).0.contains(&b'/')
        {
            return None;
        }
        let is_uptime = label.first().is_some_and(u8::is_ascii_digit)
            && label.iter().all(|byte| byte.is_ascii_digit() || b"ywdh".contains(byte));
        has_counter |= place == 0 && label.iter().all(u8::is_ascii_digit);
        host = host.or_else(|| as_host(label).filter(|_| !is_uptime));
        text = &rest[1..];
    }
    None
}

/// A time in brackets, or Palo Alto's `1,2026/12/30 06:00:00,...` when it comes without a header.
fn embedded(text: &[u8]) -> Option<Prefix<'_>> {
    let ([b'[', rest @ ..] | [b'0'..=b'9', b',', rest @ ..]) = text else { return None };
    Some(Prefix { time: Some(read_time(rest)?.0), ..Prefix::default() })
}

fn is_of_a_firewall(text: &[u8]) -> bool {
    FIREWALLS.iter().any(|mnemonic| text.starts_with(mnemonic))
}

/// And what follows its space.
fn first_word(text: &[u8]) -> (&[u8], &[u8]) {
    memchr::memchr(b' ', text).map_or((text, &[]), |at| (&text[..at], &text[at + 1..]))
}
