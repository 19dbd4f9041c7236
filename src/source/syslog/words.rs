//! Whether a word is a host's name.
//!
//! RFC 3164 has the host after the time, but many senders leave it out, and only the look of the
//! words tells. In doubt the word is no host: the sender's address is still the right machine, and
//! the word stays in the body.

use std::net::IpAddr;

const MAX_NAME_BYTES: usize = 255;
const LEVELS: &[&str] =
    &["trace", "debug", "info", "notice", "warn", "warning", "error", "critical", "fatal"];
/// Words that messages begin with, and that hardly anyone calls a machine.
#[rustfmt::skip]
const OPENERS: &[&str] = &[
    "an", "the", "this", "no", "not", "new", "all", "last", "too", "can", "cannot", "could",
    "unable", "unknown", "invalid", "bad", "lost", "got", "sent", "found", "done", "out", "low",
    "high", "user", "session", "connection", "interface", "link", "port", "disk", "fan", "power",
    "battery", "temperature", "cpu", "memory", "file", "job", "task", "process", "service",
    "system", "device", "message", "request", "login", "logout", "password", "authentication",
    "access", "packet", "time", "timeout", "start", "stop", "restart", "reboot", "shutdown",
    "configuration", "something", "hello", "kernel", "syslogd", "klogd", "sshd", "cron", "crond",
];

/// Who writes a time in this way.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Style {
    /// A syslog sender, so a host is likely to follow.
    Syslog,
    /// Any program's logger, so a level or a logger's name may.
    Program,
}

/// `word`, if it is an address or has the form of a name. A tag such as `app:` has not.
pub(super) fn as_host(word: &[u8]) -> Option<&str> {
    let text = str::from_utf8(word).ok().filter(|_| word.len() <= MAX_NAME_BYTES)?;
    let is_letter = |byte: &u8| byte.is_ascii_alphanumeric() || *byte == b'_';
    let ends_a_sentence = word.strip_suffix(b".").is_some_and(|rest| !rest.contains(&b'.'));
    let is_name = word.first().is_some_and(is_letter)
        && word.iter().all(|byte| is_letter(byte) || b".@-".contains(byte))
        && word.iter().any(u8::is_ascii_alphabetic)
        && !ends_a_sentence;
    (is_name || text.parse::<IpAddr>().is_ok()).then_some(text)
}

/// `word`, if it is more likely the host than the start of the text. `next` is the word after it.
pub(super) fn likely_host<'a>(word: &'a [u8], next: &[u8], style: Style) -> Option<&'a str> {
    let host = as_host(word)?;
    let is_among =
        |list: &[&str], word| list.iter().any(|it| it.as_bytes().eq_ignore_ascii_case(word));
    let has_tag = || {
        let inside = next.split_last().map_or(next, |(_, inside)| inside);
        (next.iter().any(|byte| b":[%=".contains(byte)) || inside.contains(&b','))
            && !next.starts_with(b"[")
            && !is_among(LEVELS, inside)
    };
    let is_likely = if word.iter().any(u8::is_ascii_digit) {
        style == Style::Syslog || has_tag() || host.parse::<IpAddr>().is_ok()
    } else if !word.iter().all(u8::is_ascii_alphabetic) {
        style == Style::Syslog || has_tag()
    } else if is_among(LEVELS, word) {
        false
    } else if next.starts_with(b"%") || next.ends_with(b"]:") {
        true
    } else {
        let is_capitalised =
            word[0].is_ascii_uppercase() && word[1..].iter().all(u8::is_ascii_lowercase);
        let is_verb = word.len() > 5 && (word.ends_with(b"ed") || word.ends_with(b"ing"));
        !is_among(OPENERS, word)
            && match has_tag() {
                true => !(is_capitalised && is_verb),
                false => style == Style::Syslog && !is_capitalised && !is_verb,
            }
    };
    is_likely.then_some(host)
}
