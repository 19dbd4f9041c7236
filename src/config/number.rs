//! Numbers as people write them: `1,000`, `1_000`, `10 MB`, `1.5h`.

/// What a key's number counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Unit {
    Milliseconds,
    Seconds,
    Bytes,
    Characters,
    Percent,
}

/// Each with its names, in lower case and without a plural's `s`.
type Multiples = &'static [(&'static [&'static str], i128)];

const SECOND: i128 = 1000;
const TIMES: Multiples = &[
    (&["ms", "msec", "milli", "millisec", "millisecond"], 1),
    (&["s", "sec", "second"], SECOND),
    (&["m", "min", "minute"], 60 * SECOND),
    (&["h", "hr", "hour"], 3600 * SECOND),
    (&["d", "day"], 86_400 * SECOND),
    (&["w", "week"], 7 * 86_400 * SECOND),
];
/// As Java and Hadoop count them.
const SIZES: Multiples = &[
    (&["b", "byte"], 1),
    (&["k", "kb", "ki", "kib", "kilobyte"], 1 << 10),
    (&["m", "mb", "mi", "mib", "megabyte"], 1 << 20),
    (&["g", "gb", "gi", "gib", "gigabyte"], 1 << 30),
    (&["t", "tb", "ti", "tib", "terabyte"], 1 << 40),
];

impl Unit {
    pub(super) fn name(self) -> &'static str {
        match self {
            Unit::Milliseconds => "milliseconds",
            Unit::Seconds => "seconds",
            Unit::Bytes => "bytes",
            Unit::Characters => "characters",
            Unit::Percent => "percent",
        }
    }
}

/// The whole number of `unit` that `text` stands for. The error does not repeat `text`.
pub(crate) fn number(text: &str, unit: Option<Unit>) -> Result<i128, String> {
    let expected = || match unit {
        None => "expected a whole number, with no unit".to_owned(),
        Some(Unit::Percent) => "expected a whole number of percent".to_owned(),
        Some(unit @ (Unit::Milliseconds | Unit::Seconds)) => {
            format!("expected a whole number of {}, or a time such as `5s` or `2min`", unit.name())
        }
        Some(unit) => {
            format!("expected a whole number of {}, or a size such as `10MB`", unit.name())
        }
    };
    let (sign, text) = match text.strip_prefix(['-', '−']) {
        Some(rest) => (-1, rest),
        None => (1, text.strip_prefix('+').unwrap_or(text)),
    };
    let is_numeral = |c: char| c.is_ascii_digit() || c == '.' || GROUP_SEPARATORS.contains(&c);
    let (numeral, suffix) = text.split_at(text.find(|c| !is_numeral(c)).unwrap_or(text.len()));
    let (whole, fraction) = numeral.trim_end().split_once('.').unwrap_or((numeral.trim_end(), ""));
    if fraction.len() == 3 && (1..=3).contains(&whole.len()) && !whole.starts_with('0') {
        return Err("a dot before three digits may mark thousands or a fraction; write the \
                    number without it"
            .into());
    }
    let value = || {
        let digits: i128 = (ungrouped(whole)? + fraction).parse().ok()?;
        let (times, per) = factor(suffix, unit)?;
        let per = per.checked_mul(10_i128.checked_pow(fraction.len().try_into().ok()?)?)?;
        let scaled = digits.checked_mul(times)?;
        // `1.3 GB` is as exact as it was meant to be.
        let is_size = unit == Some(Unit::Bytes) && times > 1;
        (scaled % per == 0 || is_size).then_some(sign * scaled / per)
    };
    value().ok_or_else(expected)
}

const GROUP_SEPARATORS: [char; 8] = [',', '_', ' ', '\'', '’', '\u{a0}', '\u{2009}', '\u{202f}'];

/// The digits of `1,000,000`. `1,5` and `0,500` are no thousands.
fn ungrouped(whole: &str) -> Option<String> {
    let groups = Vec::from_iter(whole.split(GROUP_SEPARATORS));
    let (first, rest) = groups.split_first()?;
    let is_in_thousands = (1..=3).contains(&first.len())
        && !first.starts_with('0')
        && rest.iter().all(|group| group.len() == 3);
    let is_code = whole.split('_').count() == groups.len() && !groups.contains(&"");
    (rest.is_empty() || is_in_thousands || is_code).then(|| groups.concat())
}

/// What a number with `suffix` is multiplied and divided by.
fn factor(suffix: &str, unit: Option<Unit>) -> Option<(i128, i128)> {
    let lower = suffix.to_ascii_lowercase();
    let singular = lower.strip_suffix('s').filter(|it| it.len() > 1).unwrap_or(&lower);
    let among = |multiples: Multiples| {
        multiples.iter().find(|(names, _)| names.contains(&singular)).map(|(_, size)| *size)
    };
    if let Some(exponent) = lower.strip_prefix('e').and_then(|it| it.parse().ok()) {
        return Some((10_i128.checked_pow(exponent)?, 1));
    }
    match (unit, suffix) {
        // `L` ends a long in Java.
        (_, "" | "L") | (Some(Unit::Percent), "%") => Some((1, 1)),
        (None, "k" | "K") => Some((1000, 1)),
        (None, "M") => Some((1_000_000, 1)),
        (None | Some(Unit::Percent), _) => None,
        (Some(Unit::Milliseconds), _) => Some((among(TIMES)?, 1)),
        (Some(Unit::Seconds), _) => Some((among(TIMES)?, SECOND)),
        (Some(Unit::Bytes | Unit::Characters), _) => Some((among(SIZES)?, 1)),
    }
}

#[cfg(test)]
mod tests {
    use super::Unit::*;
    use super::*;

    #[test]
    fn numbers_are_read_with_their_groups_and_units() {
        for (text, unit, expected) in [
            ("-1", None, -1),
            ("1,000", None, 1000),
            ("1_000_000", None, 1_000_000),
            ("10_0000", None, 100_000),
            ("1\u{202f}000", None, 1000),
            ("1'000", None, 1000),
            ("100.0", None, 100),
            ("1e6", None, 1_000_000),
            ("10k", None, 10_000),
            ("5000L", Some(Milliseconds), 5000),
            ("5s", Some(Milliseconds), 5000),
            ("250 ms", Some(Milliseconds), 250),
            ("0.250s", Some(Milliseconds), 250),
            ("30s", Some(Seconds), 30),
            ("30000ms", Some(Seconds), 30),
            ("5m", Some(Seconds), 300),
            ("1.5 Hours", Some(Seconds), 5400),
            ("10 MB", Some(Bytes), 10 << 20),
            ("128m", Some(Bytes), 128 << 20),
            ("1.5GiB", Some(Bytes), 3 << 29),
            ("0.1 KB", Some(Bytes), 102),
            ("1,024 bytes", Some(Bytes), 1024),
            ("20 %", Some(Percent), 20),
        ] {
            assert_eq!(number(text, unit), Ok(expected), "{text}");
        }
    }

    #[test]
    fn what_is_unclear_or_in_another_unit_is_refused() {
        for (text, unit, cause) in [
            ("1.000", None, "thousands or a fraction"),
            ("1,5", None, "whole number"),
            ("0,500", None, "whole number"),
            ("80 81", None, "whole number"),
            ("2.5", None, "whole number"),
            ("1.000.000", None, "whole number"),
            ("", None, "whole number"),
            ("5s", None, "no unit"),
            ("10MB", None, "no unit"),
            ("10MB", Some(Seconds), "number of seconds"),
            ("500ms", Some(Seconds), "whole number of seconds"),
            ("5s", Some(Bytes), "number of bytes"),
            ("1e99", None, "whole number"),
        ] {
            assert!(number(text, unit).is_err_and(|why| why.contains(cause)), "{text}");
        }
    }
}
