use super::*;
use crate::testing::golden_table;

const NOW: &str = "2026-07-01T00:00Z";

fn pattern(source: &str, zone: &str) -> Result<JodaPattern, PatternError> {
    Ok(JodaPattern::new(source)?.in_zone(TimeZone::get(zone).unwrap()))
}

fn millis(time: &str) -> i64 {
    time.parse::<Timestamp>().unwrap().as_millisecond()
}

/// The rows of `differences.txt`: pattern, zone, text, and the time or `-`.
fn differences() -> impl Iterator<Item = [&'static str; 4]> {
    let rows = include_str!("differences.txt").lines().filter(|it| !it.starts_with('#'));
    rows.map(|row| Vec::from_iter(row.split('|')).try_into().unwrap())
}

/// The table was recorded from Joda-Time 2.9.9, which Flume 1.11 has. `"java": null` means that it
/// threw.
#[test]
fn results_are_joda_s_but_for_the_listed_differences() {
    let mut wrong = Vec::new();
    for case in golden_table("joda.jsonl") {
        let [source, zone, text] = ["pattern", "zone", "text"].map(|it| case[it].as_str().unwrap());
        let ours = pattern(source, zone).map(|it| it.epoch_millis(text, millis(NOW) as u64));
        let ours = ours.ok().and_then(Result::ok);
        if ours != case["java"].as_i64() && differences().all(|it| it[..3] != [source, zone, text])
        {
            let ours = ours.map(|it| Timestamp::from_millisecond(it).unwrap().to_string());
            wrong.push(format!("{source}|{zone}|{text}|{}", ours.as_deref().unwrap_or("-")));
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

#[test]
fn a_pattern_reads_what_its_producers_write() {
    for [source, zone, text, expected] in differences() {
        let read = pattern(source, zone).unwrap().epoch_millis(text, millis(NOW) as u64);
        assert_eq!(read.ok(), (expected != "-").then(|| millis(expected)), "{source}: {text}");
    }
}

#[test]
fn what_a_text_leaves_open_is_nearest_to_now() {
    for (source, text, now, expected) in [
        ("MMM d HH:mm:ss", "Dec 31 23:59:58", "2027-01-01T00:00Z", "2026-12-31T22:59:58Z"),
        ("MMM d HH:mm:ss", "Jan  1 00:00:02", "2026-12-31T22:59Z", "2026-12-31T23:00:02Z"),
        ("MMM d HH:mm", "Feb 29 12:00", "2028-02-28T00:00Z", "2028-02-29T11:00Z"),
        ("MMM d HH:mm", "Feb 29 12:00", "2026-12-31T00:00Z", "2024-02-29T11:00Z"),
        ("EEE MMM d HH:mm", "Tue Mar 5 12:00", "2026-03-05T00:00Z", "2024-03-05T11:00Z"),
        (
            "MMdd HH:mm:ss.SSSSSS",
            "1231 10:00:00.123456",
            "2027-01-02T00:00Z",
            "2026-12-31T09:00:00.123Z",
        ),
        ("DDD", "365", "2027-01-02T00:00Z", "2026-12-30T23:00Z"),
        ("dd HH:mm", "31 12:00", "2027-03-01T00:00Z", "2027-01-31T11:00Z"),
        ("dd HH:mm", "31 12:00", "2027-01-01T00:00Z", "2026-12-31T11:00Z"),
        ("HH:mm:ss", "23:59:59", "2026-12-31T23:00:01Z", "2026-12-31T22:59:59Z"),
        ("HH:mmZ", "00:01+0900", "2026-12-31T15:00Z", "2026-12-31T15:01Z"),
        ("mm:ss", "59:59", "2026-12-31T12:00:01Z", "2026-12-31T11:59:59Z"),
        ("yyyy-MM-dd HH:mm", "2026-10-25 02:30", "2026-10-25T00:31Z", "2026-10-25T00:30Z"),
        ("yyyy-MM-dd HH:mm", "2026-10-25 02:30", "2026-10-25T01:31Z", "2026-10-25T01:30Z"),
    ] {
        let read = pattern(source, "Europe/Berlin").unwrap().epoch_millis(text, millis(now) as u64);
        assert_eq!(read.unwrap(), millis(expected), "{text} at {now}");
    }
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
        ("yyyy-mm-dd", "`m` is the minute"),
        ("HH:mm:SS", "`S` is a fraction"),
        ("yyyy-MM-ddTHH", "`T` is no letter"),
    ] {
        let error = pattern(source, "UTC").unwrap_err().to_string();
        assert!(error.starts_with(named), "{source}: {error}");
    }
}

#[test]
fn a_text_that_is_no_time_gets_its_cause_and_is_not_quoted() {
    let pattern = pattern("yyyy-MM-dd HH:mm", "Europe/Berlin").unwrap();
    let error = |text: &str| pattern.epoch_millis(text, 0).unwrap_err().to_string();
    assert_eq!(
        error("2024-secret"),
        r#"the time has another form, from its character 6 on (the pattern is "yyyy-MM-dd HH:mm")"#
    );
    assert!(error("2023-02-29 00:00").contains("not in the calendar"));
    assert!(error("2023-02-28 00:00 IST").contains("several countries"));
}
