//! Going on after a crash, and after Flume.

use super::contents::{golden, golden_events};
use super::*;
use crate::engine::event::Batch;
use crate::format::avro::tests::{container, long};
use crate::source::spooldir::cursor::{Entry, Position, Stamp};

const TRACKER: &str = ".flumespool/.flumespool-main.meta";

#[test]
fn a_file_that_its_writer_never_synced_survives_a_power_cut_half_read() {
    let mut fixture = Fixture::new("batchSize = 1");
    fixture.write("a", "one\ntwo\n");
    fixture.one_batch();
    fixture.machine.disk.cut_power(Survival::Nothing);
    fixture.kill();
    assert_eq!(fixture.run(), ["one", "two"]);
}

#[test]
fn a_half_read_file_comes_before_any_other() {
    let mut fixture = Fixture::new("batchSize = 1\nconsumeOrder = youngest");
    fixture.write("a", "one\ntwo\n");
    fixture.one_batch();
    fixture.kill();
    fixture.write("b", "younger");
    assert_eq!(fixture.run(), ["one", "two", "younger"]);
}

#[test]
fn a_name_reused_before_its_cursor_was_retired_is_a_new_file_even_with_the_same_content() {
    let mut fixture = Fixture::new("deletePolicy = immediate");
    fixture.write("a", "beat\n");
    fixture.one_batch();
    fixture.machine.disk.fault_next(Call::SyncDir, DIR, Fault::Kill);
    assert!(fixture.source().step().is_err());
    fixture.kill();
    assert_eq!((fixture.names("").len(), fixture.cursors()), (0, 1));
    fixture.write("a", "beat\n");
    assert_eq!(fixture.run(), ["beat", "beat"]);
}

#[test]
fn a_file_replaced_while_the_agent_was_down_is_read_from_its_start() {
    let mut fixture = Fixture::new("batchSize = 1");
    fixture.write("a", "one\ntwo\n");
    fixture.one_batch();
    fixture.kill();
    fixture.replace("a", "new\nfile\n");
    assert_eq!(fixture.run(), ["one", "new", "file"]);
    assert_eq!(fixture.count("FileRestartCount"), 1);
}

#[test]
fn a_cursor_is_retired_when_its_file_is_gone_but_not_when_a_listing_fails() {
    let mut fixture = Fixture::new("batchSize = 1\nrecursiveDirectorySearch = true");
    fixture.write("inner/a", "one\ntwo\n");
    fixture.one_batch();
    fixture.kill();
    fixture.machine.disk.fault_next(Call::List, "inner", Fault::Io);
    assert_eq!(
        (fixture.run().len(), fixture.cursors(), fixture.count("ListingFailCount")),
        (1, 1, 1)
    );
    fixture.remove("inner/a");
    assert_eq!(
        (fixture.run().len(), fixture.cursors(), fixture.count("FileVanishedCount")),
        (0, 0, 1)
    );
}

/// A source with the position that flumers 0.1 stored after the line `x` and some pieces of `line`.
fn left_by_the_first_release(settings: &str, line: &str, pieces: u64, sent: usize) -> Fixture {
    let mut fixture = Fixture::new(settings);
    fixture.write("a", format!("x\r\n{line}\r\n{}\r\n", "z".repeat(3000)));
    let stamp = Stamp::of(fixture.files.stat("/spool/a".as_ref()).unwrap());
    let [checksum, events_checksum] = [b"x\r\n", &line.as_bytes()[..sent]].map(crc32fast::hash);
    let position = Position { offset: 3, checksum, events: pieces, events_checksum };
    let entry = Entry { is_done: false, reading: 1, stamp, position, is_unpacked: false };
    let spool = fixture.source();
    spool.outbox.push(Batch::new(), spool.cursor.set("a".as_ref(), entry));
    spool.outbox.flush(&spool.outlet, &spool.env.metrics).unwrap();
    spool.outlet.flush().unwrap();
    fixture.kill();
    fixture
}

#[test]
fn a_line_that_the_first_release_left_in_pieces_goes_on_after_them() {
    let (long, next) = ("0123456789".repeat(700), "z".repeat(3000));
    let mut fixture = left_by_the_first_release("batchSize = 1", &long, 2, 4096);
    fixture.one_batch();
    fixture.kill();
    assert_eq!(fixture.run(), [&long[4096..6144], &long[6144..], &next]);
    assert_eq!(fixture.count("FileRestartCount"), 0);

    // All that is left of the line is its CR.
    assert_eq!(left_by_the_first_release("", &long[..4096], 2, 4096).run(), [&*next]);
    assert_eq!(left_by_the_first_release("", &long, 0, 0).run(), [&*long, &next]);
    let limit = "deserializer.maxLineLength = 3000";
    let marked = format!("\u{FEFF}{}", &long[..3005]);
    let rest = left_by_the_first_release(limit, &marked, 1, 3002).run();
    assert_eq!(rest, [&long[2999..3005], &next]);
}

fn left_by_flume() -> Fixture {
    let fixture = Fixture::new("batchSize = 10\ndeletePolicy = immediate");
    fixture.write("events.log", golden("events.log"));
    fixture.write(TRACKER, golden("flumespool-main.meta"));
    fixture
}

#[test]
fn a_file_resumes_from_the_tracker_of_flume_which_is_then_removed() {
    let mut fixture = left_by_flume();
    fixture.one_batch();
    fixture.kill();
    fixture.work();
    assert_eq!(fixture.take_events(), golden_events("expected.jsonl"));
    assert_eq!(fixture.names(".flumespool"), NOTHING);
    fixture.write("events.log", golden("events.log"));
    assert_eq!(fixture.run().len(), 100);
}

#[test]
fn a_tracker_that_is_empty_torn_or_older_than_its_file_loses_nothing() {
    let tracker = golden("flumespool-main.meta");
    for (kept, events) in [(0, 100), (100, 100), (tracker.len() - 1, 60)] {
        let mut fixture = left_by_flume();
        fixture.write(TRACKER, &tracker[..kept]);
        assert_eq!(fixture.run().len(), events);
    }
    let mut fixture = left_by_flume();
    fixture.pass(60);
    fixture.replace("events.log", golden("events.log"));
    assert_eq!(fixture.run().len(), 100);
}

fn tracker_at(offset: usize) -> Vec<u8> {
    container(&[("avro.schema", r#""long""#), ("file", "/spool/a")], &[(1, &long(offset as i64))])
}

#[test]
fn flume_may_have_stopped_at_the_end_of_a_file_or_of_an_avro_block() {
    let mut fixture = Fixture::new("");
    fixture.write("a", "one\n");
    fixture.write(TRACKER, tracker_at(4));
    assert_eq!(fixture.run(), NOTHING);
    assert_eq!(fixture.names(""), ["a.COMPLETED"]);

    let (file, mut fixture) = (golden("visits-null.avro"), Fixture::new("deserializer = AVRO"));
    let first_block_end = memchr::memmem::find_iter(&file, &file[file.len() - 16..]).nth(1);
    fixture.write("a", &file);
    fixture.write(TRACKER, tracker_at(first_block_end.unwrap() + 16));
    fixture.work();
    assert_eq!(fixture.take_events(), golden_events("visits-hash.jsonl")[3..]);
}
