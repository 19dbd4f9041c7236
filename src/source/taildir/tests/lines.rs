//! Where events begin and end.

use std::time::Duration;

use super::fixture::*;
use crate::engine::channel::{Channel, MemoryConfig};
use crate::format::archive::Archive;

const PAST_IDLE: Duration = Duration::from_secs(125);
const TRACE: &str = "multiline.startPattern = ^[0-9]";

#[test]
fn a_restart_with_half_a_line_read_loses_none_of_it() {
    let mut fixture = Fixture::new(LIVE, "");
    fixture.append("app.log", "one\ntw");
    assert_eq!(fixture.run(), ["one"]);
    fixture.stop();
    fixture.append("app.log", "o\n");
    assert_eq!(fixture.run(), ["two"]);
}

#[test]
fn a_last_line_without_newline_is_sent_once_after_the_idle_timeout() {
    in_every_setting(|fixture, pause| {
        fixture.append("app.log", "last");
        assert_eq!(fixture.run(), NOTHING);
        pause(fixture);
        assert_eq!(fixture.run_for(PAST_IDLE), ["last"]);
        pause(fixture);
        fixture.append("app.log", "\r\n\nnext\n");
        assert_eq!(fixture.run_for(PAST_IDLE), ["", "next"]);
    });
}

#[test]
fn the_unfinished_line_of_a_rotated_file_comes_before_its_successor_s_lines() {
    in_every_setting(|fixture, pause| {
        fixture.append("app.log", "one\ntwo");
        assert_eq!(fixture.poll(), ["one"]);
        pause(fixture);
        fixture.rotate();
        fixture.append("app.log", "three\n");
        assert_eq!(fixture.run(), ["two", "three"]);
    });
}

#[test]
fn logs_with_similar_names_do_not_cut_each_other_s_lines() {
    let mut fixture = Fixture::new(".*", "");
    fixture.append("gc.17.log", "one\ntw");
    fixture.append("gc.18.log", "other\n");
    assert_eq!(fixture.run(), ["one", "other"]);
    fixture.append("gc.17.log", "o\n");
    assert_eq!(fixture.poll(), ["two"]);
}

#[test]
fn zeros_at_the_end_are_read_again_later() {
    for (written, zeros) in [("", 3), ("", 5000), ("tw", 10), ("tw", 300_000)] {
        let mut fixture = Fixture::new(LIVE, "maxLineLength = 1000");
        fixture.append("app.log", [b"one\n", written.as_bytes(), &vec![0; zeros]].concat());
        // An unfinished line waits as long as one that no zeros follow.
        let wait = if written.is_empty() { PAST_IDLE } else { Duration::from_secs(115) };
        assert_eq!(fixture.run_for(wait), ["one"]);
        fixture.open("app.log").write_all_at(b"two\n", 4).unwrap();
        assert_eq!(fixture.run(), ["two"]);
        assert_eq!(fixture.count("HoleSkipCount"), 0);
    }
}

#[test]
fn a_writer_that_fills_zeros_in_has_no_line_cut() {
    let mut fixture = Fixture::new(LIVE, "");
    fixture.append("app.log", [0; 10_000]);
    for (at, byte) in b"slow\n".iter().enumerate() {
        assert_eq!(fixture.run_for(Duration::from_secs(100)), NOTHING);
        fixture.open("app.log").write_all_at(&[*byte], at as u64).unwrap();
    }
    assert_eq!(fixture.run(), ["slow"]);
}

#[test]
fn a_hole_between_lines_is_skipped() {
    let mut fixture = Fixture::new(LIVE, "");
    fixture.append(
        "app.log",
        [&b"one\n"[..], &[0; 600], b"two\nthr", &vec![0; 1 << 20], b"four\n"].concat(),
    );
    assert_eq!(fixture.run(), ["one", "two", "thr", "four"]);
    assert_eq!(fixture.count("HoleSkipCount"), 2);
}

#[test]
fn a_hole_in_an_archive_is_skipped_however_long_it_is() {
    let (mut fixture, hole) = (Fixture::new(LIVE, ""), vec![0; 600_000]);
    fixture.append(
        "app.log",
        Archive::Gzip.pack(&[&hole[..], b"one\ntw", &hole, b"three", &hole].concat()),
    );
    assert_eq!(fixture.run(), ["one", "tw", "three"]);
    assert_eq!(fixture.count("HoleSkipCount"), 3);
}

#[test]
fn a_stack_trace_is_one_event() {
    let text = "1 failed\r\nError: boom\r\n\tat main\r\n2 fine\n3 fine\n";
    for keys in [TRACE, r"multiline.continuePattern = ^(\\s|Error)"] {
        let mut fixture = Fixture::new(LIVE, keys);
        fixture.append("app.log", text);
        assert_eq!(fixture.poll(), ["1 failed\r\nError: boom\r\n\tat main", "2 fine"]);
        assert_eq!(fixture.run_for(Duration::from_secs(2)), ["3 fine"]);
    }
}

#[test]
fn a_pending_multi_line_record_survives_a_restart_a_full_channel_and_a_rename() {
    let mut fixture = Fixture::new(LIVE, &format!("{TRACE}\nbatchSize = 1"));
    fixture.channel = memory_channel(1);
    fixture.append("app.log", "1\n2\n3 failed\n at one\n");
    assert_eq!(fixture.poll(), ["1"]);
    fixture.kill();
    fixture.rename("app.log", "app.log.1");
    assert_eq!(fixture.poll(), ["2"]);
    fixture.stop();
    assert_eq!(fixture.exported(), [("/logs/app.log.1".into(), 4)]);
    fixture.append("app.log.1", " at two\n");
    assert_eq!(fixture.run(), ["3 failed\n at one\n at two"]);
}

#[test]
fn a_very_long_line_is_split_counted_and_passed_exactly() {
    let mut fixture = Fixture::new(LIVE, "maxLineLength = 400000");
    let long = "é".repeat(500_000);
    fixture.append("app.log", format!("x{long}\n{}\r\nnext\n", &long[..400_000]));
    let lines = fixture.poll();
    assert_eq!(
        Vec::from_iter(lines.iter().map(String::len)),
        [399_999, 400_000, 200_002, 400_000, 4]
    );
    assert!(lines[..3].concat() == format!("x{long}"));
    assert_eq!(fixture.count("LineSplitCount"), 2);
    fixture.kill();
    assert_eq!(fixture.run(), NOTHING);
}

#[test]
fn a_line_is_split_to_fit_the_channel_with_its_headers() {
    let mut fixture = Fixture::new(LIVE, "fileHeader = true\nbyteOffsetHeader = true");
    let config = MemoryConfig { max_event_size: 200, ..MemoryConfig::default() };
    fixture.channel = Channel::memory_on(&fixture.machine.host(), &config).unwrap();
    fixture.append("app.log", "x".repeat(1000) + "\n");
    assert_eq!(fixture.poll().concat(), "x".repeat(1000));
}

#[test]
fn an_append_within_the_same_tick_is_noticed() {
    let mut fixture = Fixture::new(".*", "");
    for (name, offset) in [("a", 0), ("a", 2), ("b", 0), ("b", 2)] {
        let line = format!("{name}{offset}");
        fixture.open(name).write_all_at(format!("{line}\n").as_bytes(), offset * 3 / 2).unwrap();
        assert_eq!(fixture.poll(), [line]);
    }
}
