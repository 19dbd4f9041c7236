//! The time and host of firewalls that send `key=value` pairs: FortiGate, Sophos and SonicWall.

use super::time::{Time, read_epoch, read_time, take_clock, take_date};
use super::words::as_host;
use super::zones::{Zone, read_zone};

/// A device describes itself first. Later keys are about the traffic.
const LEADING_PAIRS: usize = 16;

pub(super) fn read(text: &[u8]) -> (Option<Time>, Option<&str>) {
    let [mut date, mut clock, mut zone, mut moment, mut host] = [None; 5];
    for (key, value) in pairs(text).take(LEADING_PAIRS) {
        let field = match key {
            b"date" => &mut date,
            b"time" => &mut clock,
            b"tz" | b"timezone" => &mut zone,
            b"eventtime" | b"timestamp" => &mut moment,
            b"devname" | b"device_name" | b"fw" => &mut host,
            _ => continue,
        };
        field.get_or_insert(value);
    }
    let whole = |text| read_time(text).or_else(|| read_epoch(text)).filter(|it| it.1.is_empty());
    let exact = || Some(whole(moment?)?.0);
    let zone = zone.and_then(read_zone).filter(|it| it.1.is_empty()).map(|(zone, _)| zone);
    let written = || {
        let Some(mut date) = date else { return Some(whole(clock?)?.0) };
        let (mut stamp, millis) = take_clock(take_date(&mut date)?, &mut clock?)?;
        if stamp.zone == Zone::Unstated {
            stamp.zone = zone.unwrap_or(Zone::Unstated);
        }
        Some(Time::Written(stamp, millis))
    };
    let time = if zone.is_some() { written().or_else(exact) } else { exact().or_else(written) };
    // Some Sophos firewalls all give this name.
    (time, host.and_then(as_host).filter(|host| *host != "SFW"))
}

/// The pairs that `text` begins with, separated by spaces or commas. A value may be quoted.
fn pairs(mut text: &[u8]) -> impl Iterator<Item = (&[u8], &[u8])> {
    std::iter::from_fn(move || {
        let in_key = |byte: &&u8| byte.is_ascii_alphanumeric() || **byte == b'_';
        let (key, rest) = text.split_at(text.iter().take_while(in_key).count());
        let (value, rest) = match rest {
            [b'=', b'"', rest @ ..] => {
                let (value, rest) = rest.split_at(memchr::memchr(b'"', rest)?);
                (value, &rest[1..])
            }
            [b'=', rest @ ..] => {
                rest.split_at(memchr::memchr2(b' ', b',', rest).unwrap_or(rest.len()))
            }
            _ => return None,
        };
        text = rest.strip_prefix(b",").unwrap_or(rest).trim_ascii_start();
        Some((key, value))
    })
}
