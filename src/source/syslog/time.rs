//! The times in syslog messages.

use jiff::civil::DateTime;
use jiff::tz::{Offset, TimeZone};
use jiff::{Timestamp, ToSpan};

const MONTHS: [&[u8]; 12] = [
    b"Jan", b"Feb", b"Mar", b"Apr", b"May", b"Jun", b"Jul", b"Aug", b"Sep", b"Oct", b"Nov", b"Dec",
];

/// A time as it was written.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Stamp {
    /// RFC 3164 has none.
    year: Option<i16>,
    month_to_second: [i8; 5],
    pub offset_seconds: Option<i32>,
}

/// Reads `2003-10-11T22:14:15.003+02:00` or `Oct 11 22:14:15`, with the milliseconds apart.
pub(super) fn take_stamp(text: &mut &[u8]) -> Option<(Stamp, i64)> {
    let named = MONTHS.iter().position(|name| text.starts_with(name));
    let (year, month, day) = match named {
        Some(month) => {
            *text = text[3..].strip_prefix(b" ")?;
            *text = text.strip_prefix(b" ").unwrap_or(text);
            (None, month as i16 + 1, number(text, 1, b" ").or_else(|| number(text, 2, b" "))?)
        }
        None => (Some(number(text, 4, b"-")?), number(text, 2, b"-")?, number(text, 2, b"T")?),
    };
    let fields =
        [month, day, number(text, 2, b":")?, number(text, 2, b":")?, number(text, 2, b"")?];
    let mut stamp =
        Stamp { year, month_to_second: fields.map(|it| it as i8), offset_seconds: None };
    let mut millis = 0;
    if year.is_some() {
        if let Some(fraction) = text.strip_prefix(b".") {
            let digits = fraction.iter().take_while(|it| it.is_ascii_digit()).count();
            let padded = fraction[..digits].iter().chain(b"000").take(3);
            millis = padded.fold(0, |millis, digit| millis * 10 + i64::from(digit - b'0'));
            *text = &fraction[digits..];
        }
        if let Some(sign @ (b'Z' | b'+' | b'-')) = text.first().copied() {
            *text = &text[1..];
            let minutes = match sign {
                b'Z' => 0,
                _ => i32::from(number(text, 2, b":")? * 60 + number(text, 2, b"")?),
            };
            stamp.offset_seconds = Some(minutes * if sign == b'-' { -60 } else { 60 });
        }
    }
    Some((stamp, millis))
}

/// Takes `width` digits and what must follow them, or nothing.
fn number(text: &mut &[u8], width: usize, then: &[u8]) -> Option<i16> {
    let (digits, rest) = text.split_at_checked(width)?;
    let add =
        |number, digit: &u8| digit.is_ascii_digit().then(|| number * 10 + i16::from(digit - b'0'));
    let number = digits.iter().try_fold(0, add)?;
    *text = rest.strip_prefix(then)?;
    Some(number)
}

impl Stamp {
    pub fn has_year(&self) -> bool {
        self.year.is_some()
    }

    /// Milliseconds since 1970. A missing year is the one that puts it at most a month ahead.
    pub fn resolve(&self, zone: &TimeZone, now: Timestamp) -> Option<i64> {
        let [month, day, hour, minute, second] = self.month_to_second;
        let in_year = |year| DateTime::new(year, month, day, hour, minute, second.min(59), 0).ok();
        let local = match self.year {
            Some(year) => in_year(year)?,
            None => {
                let latest = zone.to_datetime(now).checked_add(1.month()).ok()?;
                // 29 February may be some years back.
                (0..8).filter_map(|back| in_year(latest.year() - back)).find(|it| *it <= latest)?
            }
        };
        let moment = match self.offset_seconds {
            Some(seconds) => Offset::from_seconds(seconds).ok()?.to_timestamp(local),
            None => zone.to_timestamp(local),
        };
        Some(moment.ok()?.as_millisecond())
    }
}
