//! Time zones by the names that Java's `TimeZone.getTimeZone` knows.

use jiff::tz::{Offset, TimeZone};

/// Java's own three-letter names. The database has `EST`, `HST` and `MST` itself.
const SHORT_IDS: &[(&str, &str)] = &[
    ("ACT", "Australia/Darwin"),
    ("AET", "Australia/Sydney"),
    ("AGT", "America/Argentina/Buenos_Aires"),
    ("ART", "Africa/Cairo"),
    ("AST", "America/Anchorage"),
    ("BET", "America/Sao_Paulo"),
    ("BST", "Asia/Dhaka"),
    ("CAT", "Africa/Harare"),
    ("CNT", "America/St_Johns"),
    ("CST", "America/Chicago"),
    ("CTT", "Asia/Shanghai"),
    ("EAT", "Africa/Addis_Ababa"),
    ("ECT", "Europe/Paris"),
    ("IET", "America/Indiana/Indianapolis"),
    ("IST", "Asia/Kolkata"),
    ("JST", "Asia/Tokyo"),
    ("MIT", "Pacific/Apia"),
    ("NET", "Asia/Yerevan"),
    ("NST", "Pacific/Auckland"),
    ("PLT", "Asia/Karachi"),
    ("PNT", "America/Phoenix"),
    ("PRT", "America/Puerto_Rico"),
    ("PST", "America/Los_Angeles"),
    ("SST", "Pacific/Guadalcanal"),
    ("VST", "Asia/Ho_Chi_Minh"),
];

pub(super) fn by_java_id(id: &str) -> Option<TimeZone> {
    let name = SHORT_IDS.iter().find(|(short, _)| *short == id).map_or(id, |(_, name)| name);
    // Java minds letter case, and a zone that it doesn't know has been filing events under GMT.
    let named = TimeZone::get(name).ok().filter(|zone| zone.iana_name() == Some(name));
    named.or_else(|| custom(id))
}

/// `GMT+8`, `GMT-0330` or `GMT+5:30`.
fn custom(id: &str) -> Option<TimeZone> {
    let signed = id.strip_prefix("GMT")?;
    let digits = signed.strip_prefix(['+', '-'])?;
    if !digits.bytes().all(|byte| byte.is_ascii_digit() || byte == b':') {
        return None;
    }
    let (hours, minutes) = match digits.split_once(':') {
        Some(split) => split,
        None if digits.len() <= 2 => (digits, "00"),
        None => digits.split_at(digits.len() - 2),
    };
    if hours.len() > 2 || minutes.len() != 2 {
        return None;
    }
    let hours: i32 = hours.parse().ok().filter(|hours| *hours < 24)?;
    let minutes: i32 = minutes.parse().ok().filter(|minutes| *minutes < 60)?;
    let sign = if signed.starts_with('-') { -1 } else { 1 };
    Some(Offset::from_seconds(sign * (hours * 3600 + minutes * 60)).ok()?.to_time_zone())
}
