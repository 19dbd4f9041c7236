//! Reads a text's fields, and works out the time that they give.

use std::ops::RangeInclusive;

use jiff::ToSpan;
use jiff::civil::{Date, DateTime, Time};
use jiff::tz::{AmbiguousOffset, TimeZone};

use super::Fault;
use super::pattern::{Field, Item};

const MONTHS: &[&str] = &[
    "January",
    "February",
    "March",
    "April",
    "May",
    "June",
    "July",
    "August",
    "September",
    "October",
    "November",
    "December",
];
const WEEKDAYS: &[&str] =
    &["Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday"];
/// All that Joda-Time knows. Each stands for its zone, whatever the season.
const ABBREVIATIONS: &[(&[&str], &str)] = &[
    (&["UTC", "UT", "GMT"], "UTC"),
    (&["EST", "EDT"], "America/New_York"),
    (&["CST", "CDT"], "America/Chicago"),
    (&["MST", "MDT"], "America/Denver"),
    (&["PST", "PDT"], "America/Los_Angeles"),
];
const LONGEST_ZONE_ID: usize = 40;
const EPOCH: DateTime = DateTime::constant(1970, 1, 1, 0, 0, 0, 0);

#[derive(Default)]
pub(super) struct Fields {
    numbers: [Option<i32>; Field::Second as usize + 1],
    millisecond: i32,
    offset_millis: Option<i64>,
    zone: Option<TimeZone>,
}

impl Fields {
    /// Takes one item off the front of `text`, if it is there.
    pub fn read(&mut self, item: &Item, text: &mut &str, this_year: i16) -> Option<()> {
        match *item {
            Item::Literal(wanted) => {
                let is_wanted =
                    |found: char| found == wanted || found.to_lowercase().eq(wanted.to_lowercase());
                *text = text.strip_prefix(is_wanted)?;
            }
            Item::Number { field, max_digits } => {
                let sign = if field == Field::Year { take_sign(text) } else { None };
                self.set(
                    field,
                    sign.unwrap_or(1) * take_digits(text, 1..=max_digits)?.parse::<i32>().ok()?,
                );
            }
            Item::TwoDigitYear { is_strict } => {
                let sign = if is_strict { None } else { take_sign(text) };
                let digits = take_digits(text, if is_strict { 2..=2 } else { 1..=9 })?;
                let (year, earliest) = (digits.parse::<i32>().ok()?, i32::from(this_year) - 80);
                let year = match (sign, digits.len()) {
                    (None, 2) => earliest + (year - earliest).rem_euclid(100),
                    _ => sign.unwrap_or(1) * year,
                };
                self.set(Field::Year, year);
            }
            Item::Fraction { max_digits } => self.millisecond = take_fraction(text, max_digits)?,
            Item::Name(field @ Field::Month) => self.set(field, take_name(text, MONTHS)?),
            Item::Name(field @ Field::Weekday) => self.set(field, take_name(text, WEEKDAYS)?),
            Item::Name(field) => self.set(field, take_name(text, &["AM", "PM"])?),
            Item::Offset => self.offset_millis = Some(take_offset(text)?),
            Item::ZoneId => self.zone = Some(take_zone_id(text)?),
            Item::ZoneAbbreviation => self.zone = Some(take_abbreviation(text)?),
        }
        Some(())
    }

    pub fn epoch_millis(&self, usual_zone: &TimeZone) -> Result<i64, Fault> {
        let (date, time) = self.date().zip(self.time()).ok_or(Fault::Impossible)?;
        let local = DateTime::from_parts(date, time);
        let zone = self.zone.as_ref().unwrap_or(usual_zone);
        let in_zone = || match zone.to_ambiguous_timestamp(local).offset() {
            AmbiguousOffset::Unambiguous { offset }
            | AmbiguousOffset::Fold { before: offset, .. } => {
                Ok(i64::from(offset.seconds()) * 1000)
            }
            AmbiguousOffset::Gap { .. } => Err(Fault::Skipped),
        };
        Ok(local.duration_since(EPOCH).as_millis() as i64
            - self.offset_millis.map_or_else(in_zone, Ok)?)
    }

    fn set(&mut self, field: Field, value: i32) {
        self.numbers[field as usize] = Some(value);
    }

    /// The field's value if the text has it, or `usual`. `None` if the value is not `allowed`.
    fn get(&self, field: Field, allowed: RangeInclusive<i16>, usual: i16) -> Option<i16> {
        let Some(value) = self.numbers[field as usize] else { return Some(usual) };
        value.try_into().ok().filter(|value| allowed.contains(value))
    }

    fn has(&self, field: Field) -> bool {
        self.numbers[field as usize].is_some()
    }

    fn date(&self) -> Option<Date> {
        let has_date = [Field::Month, Field::DayOfYear, Field::Day].iter().any(|it| self.has(*it));
        let year = self.get(Field::Year, -9999..=9999, if has_date { 2000 } else { 1970 })?;
        let year = self.get(Field::YearOfEra, 1..=9999, year)?;
        let mut date = Date::new(year, self.get(Field::Month, 1..=12, 1)? as i8, 1).ok()?;
        if self.has(Field::DayOfYear) {
            date = date.with().day_of_year(self.get(Field::DayOfYear, 1..=366, 1)?).build().ok()?;
        }
        let day = self.get(Field::Day, 1..=31, date.day().into())?;
        let date = Date::new(year, date.month(), day as i8).ok()?;
        if !self.has(Field::Weekday) {
            return Some(date);
        }
        // A day of the week that contradicts the date wins, within the date's week.
        let weekday = i16::from(date.weekday().to_monday_one_offset());
        date.checked_add((self.get(Field::Weekday, 1..=7, weekday)? - weekday).days()).ok()
    }

    fn time(&self) -> Option<Time> {
        let hour = (self.get(Field::Halfday, 1..=2, 1)? - 1) * 12;
        let hour =
            self.get(Field::Hour1To24, 1..=24, self.get(Field::Hour0To23, 0..=23, hour)?)? % 24;
        let on_dial =
            self.get(Field::Hour1To12, 1..=12, self.get(Field::Hour0To11, 0..=11, hour)?)?;
        let (minute, second) =
            (self.get(Field::Minute, 0..=59, 0)?, self.get(Field::Second, 0..=59, 0)?);
        let hour = hour / 12 * 12 + on_dial % 12;
        Time::new(hour as i8, minute as i8, second as i8, self.millisecond * 1_000_000).ok()
    }
}

fn take_sign(text: &mut &str) -> Option<i32> {
    let sign = if text.starts_with('-') { -1 } else { 1 };
    *text = text.strip_prefix(['+', '-'])?;
    Some(sign)
}

fn take_digits<'a>(text: &mut &'a str, count: RangeInclusive<usize>) -> Option<&'a str> {
    let found = text.bytes().take(*count.end()).take_while(u8::is_ascii_digit).count();
    let (digits, rest) = count.contains(&found).then(|| text.split_at(found))?;
    *text = rest;
    Some(digits)
}

/// Takes one of `names`, whole or its first three letters, and gives its number from 1. It may be
/// all in one case instead.
fn take_name(text: &mut &str, names: &[&str]) -> Option<i32> {
    let starts = |name: &&str| {
        text.get(..name.len()).filter(|it| it.eq_ignore_ascii_case(name)).is_some_and(|found| {
            let lacks = |case: fn(&u8) -> bool| !found.as_bytes().iter().any(case);
            found == *name || lacks(u8::is_ascii_lowercase) || lacks(u8::is_ascii_uppercase)
        })
    };
    let (name, number) = names.iter().zip(1..).find_map(|(name, number)| {
        Some(([name, &name[..name.len().min(3)]].into_iter().find(starts)?, number))
    })?;
    *text = &text[name.len()..];
    Some(number)
}

/// In milliseconds: `Z`, or a sign and hours, then perhaps minutes, seconds and their fraction, all
/// with separators or all without.
fn take_offset(text: &mut &str) -> Option<i64> {
    if let Some(rest) = text.strip_prefix(['Z', 'z']) {
        *text = rest;
        return Some(0);
    }
    let two_digits = |text: &mut &str, limit| {
        take_digits(text, 2..=2)?.parse::<i32>().ok().filter(|it| *it < limit)
    };
    let sign = take_sign(text)?;
    let mut millis = two_digits(text, 24)? * 3_600_000;
    let has_separators = text.starts_with(':');
    for (separators, unit) in [(&[':'][..], 60_000), (&[':'], 1000), (&['.', ','], 1)] {
        match text.strip_prefix(separators) {
            Some(rest) if has_separators => *text = rest,
            _ if !has_separators && text.starts_with(|it: char| it.is_ascii_digit()) => {}
            _ => break,
        }
        millis += if unit == 1 { take_fraction(text, 3)? } else { two_digits(text, 60)? * unit };
    }
    Some((sign * millis).into())
}

/// In thousandths.
fn take_fraction(text: &mut &str, max_digits: usize) -> Option<i32> {
    let digits = take_digits(text, 1..=max_digits)?.bytes().chain(*b"00").take(3);
    Some(digits.fold(0, |sum, digit| sum * 10 + i32::from(digit - b'0')))
}

fn take_zone_id(text: &mut &str) -> Option<TimeZone> {
    let is_part = |byte: &u8| byte.is_ascii_alphanumeric() || b"/_+-".contains(byte);
    let longest = text.bytes().take(LONGEST_ZONE_ID).take_while(is_part).count();
    let named = |id| TimeZone::get(id).ok().filter(|zone| zone.iana_name() == Some(id));
    let (zone, len) = (1..=longest).rev().find_map(|len| Some((named(&text[..len])?, len)))?;
    *text = &text[len..];
    Some(zone)
}

fn take_abbreviation(text: &mut &str) -> Option<TimeZone> {
    let (rest, zone) = ABBREVIATIONS.iter().find_map(|(names, zone)| {
        Some((names.iter().find_map(|name| text.strip_prefix(name))?, zone))
    })?;
    *text = rest;
    TimeZone::get(zone).ok()
}
