use jiff::civil::date;

use super::*;
use crate::testing::golden_table;

fn pattern(source: &str, zone: &str) -> Result<JodaPattern, PatternError> {
    JodaPattern::new(source, &date(2026, 7, 1).in_tz(zone).unwrap())
}

/// The table was recorded from Joda-Time 2.9.9, which Flume 1.11 has. `"java": null` means that it
/// threw.
#[test]
fn results_are_joda_s() {
    let mut wrong = Vec::new();
    for case in golden_table("joda.jsonl") {
        let text = |key: &str| case[key].as_str().unwrap();
        let ours = pattern(text("pattern"), text("zone")).map(|it| it.epoch_millis(text("text")));
        if ours.iter().flatten().next().copied() != case["java"].as_i64() {
            wrong.push(format!("{case}\n    {ours:?}"));
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

#[test]
fn what_is_not_supported_is_refused_by_name() {
    for (source, named) in [
        ("yyyy G", "`G`"),
        ("CC", "`C`"),
        ("xxxx", "`x`"),
        ("yyyy-ww", "`w`"),
        ("HH zzzz", "`zzzz`"),
        ("EEE HH", "a day of the week without a date"),
        ("EEE dd", "a day of the week without a date"),
        ("DDD MM", "a day of the year with a month"),
        ("HH:mm kk", "more than one field of the letters `HkKh`"),
        ("yyyy-MM-ddTHH", "`T` is no letter"),
    ] {
        let error = pattern(source, "UTC").unwrap_err().to_string();
        assert!(error.starts_with(named), "{source}: {error}");
    }
}

#[test]
fn a_text_that_is_no_time_is_quoted_in_part_with_the_cause() {
    let pattern = pattern("yyyy-MM-dd HH:mm", "Europe/Berlin").unwrap();
    let error = |text: &str| pattern.epoch_millis(text).unwrap_err().to_string();
    assert_eq!(error("a\nb"), r#""a\nb" has another form (the pattern is "yyyy-MM-dd HH:mm")"#);
    assert!(error("2023-02-29 00:00").contains("no time in the calendar"));
    assert!(error("2024-03-31 02:30").contains("the clocks went forward"));
    assert!(error(&"中".repeat(1000)).len() < 150);
}
