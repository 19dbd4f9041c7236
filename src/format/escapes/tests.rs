use proptest::prelude::*;

use super::*;
use crate::config::{Section, Value};
use crate::engine::event::{Batch, Event};
use crate::testing::seeded;

const NOW: u64 = 1_709_624_889_123;

fn timing(settings: &str) -> Timing {
    Section::parse(settings, &[], Timing::configure).unwrap()
}

fn rounding(zone: &str, unit: &str, value: impl std::fmt::Display) -> String {
    let round = unit != "-";
    format!(
        "hdfs.timeZone={zone}\nhdfs.round={round}\nhdfs.roundUnit={unit}\nhdfs.roundValue={value}"
    )
}

fn rounded(zone: &str, unit: &str, value: impl std::fmt::Display) -> Timing {
    timing(&rounding(zone, unit, value))
}

fn path(template: &str, timing: &Timing) -> Expander {
    Expander::path(&Template::parse(template).unwrap(), timing).unwrap()
}

fn expand(expander: &mut Expander, headers: &[(&str, &str)]) -> Result<String, Unplaceable> {
    let event = headers.iter().fold(Event::new(""), |event, it| event.with_header(it.0, it.1));
    let batch = Batch::from_iter([&event]);
    expander.expand(batch.iter().next().unwrap(), NOW).map(str::to_owned)
}

#[test]
fn every_escape_gives_what_flume_gave() {
    let table = include_str!("../../../tests/golden/hdfs-sink/escapes.tsv");
    assert_eq!(table.lines().count(), 1277);
    for row in table.lines().skip(1) {
        let [stamp, zone, unit, value, pattern, expected] =
            row.split('\t').collect::<Vec<_>>().try_into().unwrap();
        // The tests below have the right values for these.
        let is_misread = ["1700000000", "1700000000.5", " 1700000000123", "+1700000000123"];
        let is_first_of_two = (stamp, zone) == ("1730611800000", "America/New_York") && unit != "-";
        if is_misread.contains(&stamp)
            || ["UTC+8", "No/Such_Zone"].contains(&zone)
            || is_first_of_two
        {
            continue;
        }
        let mut headers =
            vec![("host", "web-1"), ("a.b-c_d", "dots"), ("odd", r"$1\x/%Y"), ("empty", "")];
        headers.extend((stamp != "-").then_some(("timestamp", stamp)));
        let Ok(template) = Template::parse(pattern) else {
            // Flume puts nothing for a letter that it doesn't know.
            let is_unknown = ["%1", "%F", "%T", "%Z", "%_", "%q"].contains(&pattern);
            assert!(is_unknown || expected.contains("static escape string"), "{row}");
            continue;
        };
        let Ok(timing) = Section::parse(&rounding(zone, unit, value), &[], Timing::configure)
        else {
            // Flume's sink refuses 0 too, before its escapes can take it for 1.
            assert!(expected.contains("RoundDown") || value == "0", "{row}");
            continue;
        };
        let expected = match expected.strip_prefix('!') {
            None => Ok(expected.to_owned()),
            Some(it) if it.contains("it was null") => Err(Unplaceable::NoTimestamp),
            Some(it) if it.contains("able to parse") => Err(Unplaceable::TimestampUnreadable),
            Some(_) => Err(Unplaceable::TimestampNotPositive(stamp.parse().unwrap())),
        };
        let mut expander = Expander::path(&template, &timing).unwrap();
        assert_eq!(expand(&mut expander, &headers), expected, "{row}");
    }
}

#[test]
fn the_local_time_wins_over_the_header() {
    let mut expander = path("%H%M/%t", &timing("hdfs.useLocalTimeStamp=true\nhdfs.timeZone=UTC"));
    for headers in [&[][..], &[("timestamp", "5")], &[("timestamp", "soon")]] {
        assert_eq!(expand(&mut expander, headers).unwrap(), "0748/1709624889123");
    }
}

#[test]
fn a_time_beyond_the_calendar_is_the_events_fault() {
    let mut expander = path("%y %D", &rounded("UTC", "-", 1));
    assert_eq!(expand(&mut expander, &[("timestamp", "9999999999999")]).unwrap(), "86 11/20/86");
    for (millis, why) in [
        (170_962_488_912_300_000_000, Unplaceable::TimestampUnreadable),
        (17_096_248_891_230, Unplaceable::TimestampUnreadable),
        (i128::from(i64::MIN), Unplaceable::TimestampOutOfRange(i64::MIN)),
    ] {
        assert_eq!(expand(&mut expander, &[("timestamp", &millis.to_string())]), Err(why));
    }
}

#[test]
fn a_timestamp_is_read_as_its_sender_meant_it() {
    let mut expander = path("%Y%m%d%H/%t", &rounded("Asia/Tokyo", "-", 1));
    for (stamp, millis) in [
        ("1700000000", 1_700_000_000_000_i64),
        ("1700000000.5", 1_700_000_000_500),
        (" 1700000000123", 1_700_000_000_123),
        ("+1700000000123", 1_700_000_000_123),
        ("1700000000123456", 1_700_000_000_123),
        ("2023-11-14T22:13:20Z", 1_700_000_000_000),
        ("2023-11-15 07:13:20", 1_700_000_000_000),
    ] {
        let expanded = expand(&mut expander, &[("timestamp", stamp)]);
        assert_eq!(expanded, Ok(format!("2023111507/{millis}")), "{stamp}");
    }
}

#[test]
fn rounding_keeps_to_the_events_side_of_a_change_of_the_clocks() {
    for (zone, unit, value, time, expected) in [
        ("Europe/Berlin", "hour", 1, "2026-10-25T00:30Z", "02:00+0200"),
        ("Europe/Berlin", "hour", 1, "2026-10-25T01:30Z", "02:00+0100"),
        ("Europe/Berlin", "minutes", 10, "2026-10-25T00:39Z", "02:30+0200"),
        ("Europe/Berlin", "second", 30, "2026-10-25T00:39:59Z", "02:39+0200"),
        ("Europe/Berlin", "hour", 6, "2026-10-25T03:30Z", "00:00+0200"),
        ("Europe/Berlin", "day", 1, "2026-10-25T22:59Z", "00:00+0200"),
        ("Europe/Berlin", "hour", 2, "2026-03-29T01:30Z", "03:00+0200"),
        ("America/New_York", "hour", 1, "2024-11-03T05:30Z", "01:00-0400"),
        ("America/Sao_Paulo", "hour", 24, "2018-11-04T15:00Z", "01:00-0200"),
        ("Australia/Lord_Howe", "minute", 20, "2024-10-05T15:35Z", "02:30+1100"),
        ("Australia/Lord_Howe", "minute", 10, "2024-04-06T14:45Z", "01:40+1100"),
        ("Asia/Kathmandu", "hour", 1, "2026-10-25T00:10Z", "05:00+0545"),
    ] {
        let mut expander = path("%H:%M%z", &rounded(zone, unit, value));
        assert_eq!(expand(&mut expander, &[("timestamp", time)]).unwrap(), expected, "{time}");
    }
}

#[test]
fn a_zone_is_found_however_it_is_spelt() {
    for (zone, expected) in [
        ("asia/tokyo", "+0900"),
        ("America/New York", "-0500"),
        ("UTC+8", "+0800"),
        ("gmt +8", "+0800"),
        ("GMT+530", "+0530"),
        ("-03:30", "-0330"),
        ("Z", "+0000"),
        ("jst", "+0900"),
    ] {
        let mut expander = path("%z", &rounded(zone, "-", 1));
        assert_eq!(expand(&mut expander, &[("timestamp", &NOW.to_string())]).unwrap(), expected);
    }
}

#[test]
fn headers_cannot_lead_outside_the_fixed_prefix() {
    let long = "x".repeat(256);
    let deep = "x/".repeat(2048);
    for (template, a, expected) in [
        ("/logs/%{a}/x", "..", Err(Unplaceable::LeavesPrefix)),
        ("/logs/%{a}", "b/../../etc", Err(Unplaceable::LeavesPrefix)),
        ("/logs/app-%{a}", "/../other", Err(Unplaceable::LeavesPrefix)),
        ("/logs/%{a}%{a}/x", ".", Err(Unplaceable::LeavesPrefix)),
        ("/logs/.%{a}/x", ".", Err(Unplaceable::LeavesPrefix)),
        ("/logs/.%{a}./x", "", Err(Unplaceable::LeavesPrefix)),
        ("/logs/%{a}", "x\0y", Err(Unplaceable::ControlCharacter)),
        ("/logs/%{a}", "x\ny", Err(Unplaceable::ControlCharacter)),
        ("/logs/%{a}", &long, Err(Unplaceable::TooLong)),
        ("/logs/%{a}", &deep, Err(Unplaceable::TooLong)),
        ("../logs/%{a}", "/var/log/a..b", Ok("../logs//var/log/a..b")),
        ("/logs/%{a}", "...", Ok("/logs/...")),
    ] {
        let expanded = expand(&mut path(template, &Timing::default()), &[("a", a)]);
        assert_eq!(expanded, expected.map(str::to_owned), "{template} with {a:?}");
    }
    let mut topic = Expander::text(&Template::parse("%{a}").unwrap(), &Timing::default()).unwrap();
    assert_eq!(expand(&mut topic, &[("a", "..")]).unwrap(), "..");
}

#[test]
fn this_machine_is_named_in_any_letter_case() {
    let expanded = expand(&mut path("a/%[LocalHost]/b", &Timing::default()), &[]).unwrap();
    assert_eq!(expanded, format!("a/{}/b", hostname::name().unwrap()));
}

#[test]
fn bad_settings_are_named() {
    assert!(Template::parse("/logs/%F").unwrap_err().starts_with("`%F` is no escape"));
    for (settings, message) in [
        ("hdfs.timeZone=Asia/Beijing", "no time zone is named so"),
        ("hdfs.timeZone=GMT+24", "no time zone is named so"),
        ("hdfs.timeZone=CST", "means America/Chicago"),
        ("hdfs.timeZone=BST", "means Asia/Dhaka"),
        ("hdfs.round=true\nhdfs.roundUnit=week", "`hour` or `day`"),
        ("hdfs.round=true\nhdfs.roundUnit=Hour\nhdfs.roundValue=25", "from 1 to 24"),
        ("hdfs.round=true\nhdfs.roundValue=0", "from 1 to 60"),
    ] {
        let (timing, problems) = Section::parse_with_warnings(settings, &[], Timing::configure);
        assert!(timing.is_none(), "{settings}");
        assert!(problems.to_string().contains(message), "{problems}");
    }
}

#[test]
fn a_bucket_spans_its_whole_step() {
    let millis = NOW as i64;
    let span = |timing: Timing, resolution| timing.bucket(millis, resolution).count();
    assert_eq!(span(rounded("UTC", "minute", 10), timing::SECOND), 600_000);
    assert_eq!(span(rounded("Asia/Kolkata", "-", 1), timing::MINUTE), 60_000);
}

proptest! {
    #![proptest_config(seeded(300))]

    /// Compares with a walk back in time, minute by minute, to where the clocks entered the step.
    #[test]
    fn a_rounded_time_is_the_start_of_the_events_step(
        (name, year) in prop::sample::select(vec![
            ("Europe/Berlin", 2026),
            ("America/St_Johns", 2010),
            ("America/Havana", 2024),
            ("America/Sao_Paulo", 2018),
            ("Australia/Lord_Howe", 2024),
            ("Pacific/Chatham", 2024),
            ("Antarctica/Troll", 2024),
        ]),
        change in 0..2usize,
        (unit, minutes, period) in prop::sample::select(vec![("minute", 1, 60), ("hour", 60, 1440)]),
        value in 1..=24i64,
        distance in -200..200i64,
    ) {
        let zone = jiff::tz::TimeZone::get(name).unwrap();
        let new_year = jiff::civil::date(year, 1, 1).in_tz("UTC").unwrap().timestamp();
        let change = zone.following(new_year).nth(change).unwrap().timestamp().as_second() / 60;
        let shown = |minute: i64| {
            let offset = zone.to_offset(jiff::Timestamp::from_second(minute * 60).unwrap());
            minute + i64::from(offset.seconds()) / 60
        };
        let minute = change + distance;
        let start = shown(minute) - shown(minute) % period % (value * minutes);
        let entered = (0..=minute).rev().find(|&it| shown(it) >= start && shown(it - 1) < start || shown(it) == start);
        let stamp = (minute * 60_000 + 59_999).to_string();
        let expanded = expand(&mut path("%s", &rounded(name, unit, value)), &[("timestamp", &stamp)]);
        prop_assert_eq!(expanded.unwrap(), (entered.unwrap() * 60).to_string());
    }

    /// Wanders around the changes of the clocks, where a remembered bucket is likeliest to be wrong.
    #[test]
    fn a_remembered_bucket_gives_what_a_fresh_one_does(
        (zone, change) in prop::sample::select(vec![
            ("America/New_York", 1_730_613_600_000i64),
            ("America/New_York", 1_710_054_000_000),
            ("Australia/Lord_Howe", 1_712_415_600_000),
            ("Australia/Lord_Howe", 1_728_142_200_000),
            ("America/Sao_Paulo", 1_541_300_400_000),
            ("Asia/Kathmandu", 0),
        ]),
        template in prop::sample::select(vec!["%Y%m%d", "%d%H", "%H%M", "%d%z", "%s/%{a}/%S"]),
        unit in prop::sample::select(vec!["-", "second", "minute", "hour"]),
        value in 1..=24,
        hops in prop::collection::vec((-200..200i64, 0..4u32, -1..=1i64), 40),
    ) {
        let timing = rounded(zone, unit, value);
        let mut kept = path(template, &timing);
        for (count, scale, nudge) in hops {
            let stamp = (change + count * 1000 * 10i64.pow(scale) + nudge).to_string();
            let headers = [("timestamp", stamp.as_str())];
            let fresh = expand(&mut path(template, &timing), &headers);
            prop_assert_eq!(expand(&mut kept, &headers), fresh, "at {}", stamp);
        }
    }
}
