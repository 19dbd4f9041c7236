//! Time zones by name, by offset and by abbreviation.

use jiff::tz::{Offset, TimeZone};

use crate::config::{Kind, Value};

/// Java's own three-letter names. The database has `EST`, `HST` and `MST` itself.
const SHORT_IDS: &[(&str, &str)] = &[
    ("ACT", "Australia/Darwin"),
    ("AET", "Australia/Sydney"),
    ("AGT", "America/Argentina/Buenos_Aires"),
    ("BET", "America/Sao_Paulo"),
    ("CAT", "Africa/Harare"),
    ("CNT", "America/St_Johns"),
    ("CTT", "Asia/Shanghai"),
    ("EAT", "Africa/Addis_Ababa"),
    ("IET", "America/Indiana/Indianapolis"),
    ("IST", "Asia/Kolkata"),
    ("JST", "Asia/Tokyo"),
    ("MIT", "Pacific/Apia"),
    ("NET", "Asia/Yerevan"),
    ("PLT", "Asia/Karachi"),
    ("PNT", "America/Phoenix"),
    ("PRT", "America/Puerto_Rico"),
    ("PST", "America/Los_Angeles"),
    ("VST", "Asia/Ho_Chi_Minh"),
];

/// More of those, which many people take for another place than Java does.
const MISLEADING_IDS: &[(&str, &str)] = &[
    ("ART", "Africa/Cairo"),
    ("AST", "America/Anchorage"),
    ("BST", "Asia/Dhaka"),
    ("CST", "America/Chicago"),
    ("ECT", "Europe/Paris"),
    ("NST", "Pacific/Auckland"),
    ("SST", "Pacific/Guadalcanal"),
];

/// What clocks show, by minutes east of Greenwich. `IST` is missing, as three countries have it.
const ABBREVIATIONS: &[(i32, &[&str])] = &[
    (-600, &["HST"]),
    (-540, &["AKST"]),
    (-480, &["PST", "AKDT"]),
    (-420, &["MST", "PDT"]),
    (-360, &["CST", "MDT"]),
    (-300, &["EST", "CDT"]),
    (-240, &["EDT"]),
    (-210, &["NST"]),
    (-180, &["ADT", "ART", "BRT"]),
    (-150, &["NDT"]),
    (0, &["Z", "UT", "UTC", "GMT", "WET"]),
    (60, &["CET", "MET", "MEZ", "BST", "WEST", "WAT"]),
    (120, &["CEST", "MEST", "MESZ", "EET", "SAST", "CAT"]),
    (180, &["EEST", "MSK", "EAT", "IDT", "TRT"]),
    (300, &["PKT"]),
    (420, &["WIB", "ICT"]),
    (480, &["HKT", "SGT", "AWST", "WITA", "MYT", "PHT"]),
    (540, &["JST", "KST", "WIT"]),
    (570, &["ACST"]),
    (600, &["AEST"]),
    (630, &["ACDT"]),
    (660, &["AEDT"]),
    (720, &["NZST"]),
    (780, &["NZDT"]),
];

/// A key's value: a zone's name in any letter case, or an offset such as `GMT+8` or `+05:30`.
pub(crate) struct Zone;

impl Value for Zone {
    type Output = TimeZone;
    const KIND: Kind = Kind::Text;

    fn parse(text: &str) -> Result<TimeZone, String> {
        let hint = "write one such as `Asia/Shanghai` or `GMT+8`";
        let of_java = |ids: &[(&str, &'static str)]| {
            ids.iter().find(|(id, _)| id.eq_ignore_ascii_case(text)).map(|(_, name)| *name)
        };
        if let Some(name) = of_java(MISLEADING_IDS) {
            return Err(format!("to Java that name means {name}, and to others not; {hint}"));
        }
        let fixed = || {
            let packed = text.replace(' ', "");
            offset_in(&packed).filter(|(_, rest)| rest.is_empty()).map(|it| it.0.to_time_zone())
        };
        let name = of_java(SHORT_IDS).unwrap_or(text).replace(' ', "_");
        let named = || TimeZone::get(&name).ok().filter(|zone| !zone.is_unknown());
        let universal = || abbreviated(text).filter(|it| it.is_zero()).map(|_| TimeZone::UTC);
        let zone = fixed().or_else(named).or_else(universal);
        zone.ok_or_else(|| format!("no time zone is named so; {hint}"))
    }
}

/// The offset that an abbreviation such as `CEST` stands for.
pub(crate) fn abbreviated(name: &str) -> Option<Offset> {
    let is_it = |it: &&str| it.eq_ignore_ascii_case(name);
    let (minutes, _) = ABBREVIATIONS.iter().find(|(_, names)| names.iter().any(is_it))?;
    Offset::from_seconds(minutes * 60).ok()
}

/// The offset at the start of `text`, and the rest: `+01`, `-0330`, `+05:30`, `GMT+8`, `UTC-3:30`.
pub(crate) fn offset_in(text: &str) -> Option<(Offset, &str)> {
    let after = |name: &str| {
        let (start, rest) = text.split_at_checked(name.len())?;
        start.eq_ignore_ascii_case(name).then_some(rest)
    };
    let signed = ["GMT", "UTC", "UT"].into_iter().find_map(after).unwrap_or(text);
    let (first, mut rest) = digits_in(signed.strip_prefix(['+', '-'])?);
    let mut parts = match first.len() {
        1 | 2 => [first, "0", "0"],
        // `+010` may be `+0100` cut short, but Java has `GMT+530`.
        3 if signed.len() < text.len() => [&first[..1], &first[1..], "0"],
        4 => [&first[..2], &first[2..], "0"],
        6 => [&first[..2], &first[2..4], &first[4..]],
        _ => return None,
    };
    for part in parts[1..].iter_mut().filter(|_| first.len() <= 2) {
        match rest.strip_prefix(':').map(digits_in) {
            Some((digits, after)) if digits.len() == 2 => (*part, rest) = (digits, after),
            _ => break,
        }
    }
    let below = |part: &str, limit| part.parse::<i32>().ok().filter(|it| *it < limit);
    let seconds = below(parts[0], 24)? * 3600 + below(parts[1], 60)? * 60 + below(parts[2], 60)?;
    let sign = if signed.starts_with('-') { -1 } else { 1 };
    Some((Offset::from_seconds(sign * seconds).ok()?, rest))
}

fn digits_in(text: &str) -> (&str, &str) {
    text.split_at(text.bytes().take_while(u8::is_ascii_digit).count())
}
