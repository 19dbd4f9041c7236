use proptest::prelude::*;

use super::*;
use crate::config::{Section, Value};
use crate::event::{Batch, Event};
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
        let mut headers =
            vec![("host", "web-1"), ("a.b-c_d", "dots"), ("odd", r"$1\x/%Y"), ("empty", "")];
        headers.extend((stamp != "-").then_some(("timestamp", stamp)));
        let Ok(template) = Template::parse(pattern) else {
            assert!(expected.contains("static escape string"), "{row}");
            continue;
        };
        let Ok(timing) = Section::parse(&rounding(zone, unit, value), &[], Timing::configure)
        else {
            // Flume's sink refuses 0 too, before its escapes can take it for 1.
            let is_bad_rounding = expected.contains("RoundDown") || value == "0";
            // Flume takes a zone that it doesn't know for GMT.
            assert!(is_bad_rounding || ["UTC+8", "No/Such_Zone"].contains(&zone), "{row}");
            continue;
        };
        let expected = match expected.strip_prefix('!') {
            None => Ok(expected.to_owned()),
            Some(it) if it.contains("it was null") => Err(Unplaceable::NoTimestamp),
            Some(it) if it.contains("able to parse") => Err(Unplaceable::TimestampNotANumber),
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
    for millis in [1_709_624_889_123_000, i64::MAX, i64::MIN] {
        let refused = expand(&mut expander, &[("timestamp", &millis.to_string())]);
        assert_eq!(refused, Err(Unplaceable::TimestampOutOfRange(millis)));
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
    assert_eq!(expanded, format!("a/{}/b", identity::name().unwrap()));
}

#[test]
fn bad_settings_are_named() {
    for (settings, is_usable, message) in [
        ("hdfs.timeZone=asia/tokyo", false, "no time zone is named so"),
        ("hdfs.timeZone=GMT+24", false, "no time zone is named so"),
        ("hdfs.round=true\nhdfs.roundUnit=day", false, "`minute` or `hour`"),
        ("hdfs.round=true\nhdfs.roundUnit=Hour\nhdfs.roundValue=25", false, "from 1 to 24"),
        ("hdfs.round=true\nhdfs.roundValue=0", false, "from 1 to 60"),
    ] {
        let (timing, problems) = Section::parse_with_warnings(settings, &[], Timing::configure);
        assert_eq!(timing.is_some(), is_usable, "{settings}");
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
