//! Going on after a crash, and after Flume.

use super::contents::{golden, golden_events};
use super::*;
use crate::engine::event::Batch;
use crate::format::avro::tests::{container, long};
use crate::source::spooldir::cursor::{Entry, Position, Stamp};

const TRACKER: &str = ".flumespool/.flumespool-main.meta";

#[test]
fn a_file_that_its_writer_never_synced_survives_a_power_cut_half_read() {
    let mut rig = Rig::new("batchSize = 1");
    rig.write("a", "one\ntwo\n");
    rig.one_batch();
    rig.machine.disk.cut_power(Survival::Nothing);
    rig.kill();
    assert_eq!(rig.run(), ["one", "two"]);
}

#[test]
fn a_half_read_file_comes_before_any_other() {
    let mut rig = Rig::new("batchSize = 1\nconsumeOrder = youngest");
    rig.write("a", "one\ntwo\n");
    rig.one_batch();
    rig.kill();
    rig.write("b", "younger");
    assert_eq!(rig.run(), ["one", "two", "younger"]);
}

#[test]
fn a_name_reused_before_its_cursor_was_retired_is_a_new_file_even_with_the_same_content() {
    let mut rig = Rig::new("deletePolicy = immediate");
    rig.write("a", "beat\n");
    rig.one_batch();
    rig.machine.disk.fault_next(Call::SyncDir, DIR, Fault::Kill);
    assert!(rig.source().step().is_err());
    rig.kill();
    assert_eq!((rig.names("").len(), rig.cursors()), (0, 1));
    rig.write("a", "beat\n");
    assert_eq!(rig.run(), ["beat", "beat"]);
}

#[test]
fn a_file_replaced_while_the_agent_was_down_is_read_from_its_start() {
    let mut rig = Rig::new("batchSize = 1");
    rig.write("a", "one\ntwo\n");
    rig.one_batch();
    rig.kill();
    rig.replace("a", "new\nfile\n");
    assert_eq!(rig.run(), ["one", "new", "file"]);
    assert_eq!(rig.count("FileRestartCount"), 1);
}

#[test]
fn a_cursor_is_retired_when_its_file_is_gone_but_not_when_a_listing_fails() {
    let mut rig = Rig::new("batchSize = 1\nrecursiveDirectorySearch = true");
    rig.write("inner/a", "one\ntwo\n");
    rig.one_batch();
    rig.kill();
    rig.machine.disk.fault_next(Call::List, "inner", Fault::Io);
    assert_eq!((rig.run().len(), rig.cursors(), rig.count("ListingFailCount")), (1, 1, 1));
    rig.remove("inner/a");
    assert_eq!((rig.run().len(), rig.cursors(), rig.count("FileVanishedCount")), (0, 0, 1));
}

/// A source with the position that flumers 0.1 stored after the line `x` and some pieces of `line`.
fn left_by_the_first_release(settings: &str, line: &str, pieces: u64, sent: usize) -> Rig {
    let mut rig = Rig::new(settings);
    rig.write("a", format!("x\r\n{line}\r\n{}\r\n", "z".repeat(3000)));
    let stamp = Stamp::of(rig.files.stat("/spool/a".as_ref()).unwrap());
    let [checksum, events_checksum] = [b"x\r\n", &line.as_bytes()[..sent]].map(crc32fast::hash);
    let position = Position { offset: 3, checksum, events: pieces, events_checksum };
    let entry = Entry { is_done: false, reading: 1, stamp, position, is_unpacked: false };
    let spool = rig.source();
    spool.outbox.push(Batch::new(), spool.cursor.set("a".as_ref(), entry));
    spool.outbox.flush(&spool.outlet, &spool.env.metrics).unwrap();
    spool.outlet.flush().unwrap();
    rig.kill();
    rig
}

#[test]
fn a_line_that_the_first_release_left_in_pieces_goes_on_after_them() {
    let (long, next) = ("0123456789".repeat(700), "z".repeat(3000));
    let mut rig = left_by_the_first_release("batchSize = 1", &long, 2, 4096);
    rig.one_batch();
    rig.kill();
    assert_eq!(rig.run(), [&long[4096..6144], &long[6144..], &next]);
    assert_eq!(rig.count("FileRestartCount"), 0);

    // All that is left of the line is its CR.
    assert_eq!(left_by_the_first_release("", &long[..4096], 2, 4096).run(), [&*next]);
    assert_eq!(left_by_the_first_release("", &long, 0, 0).run(), [&*long, &next]);
    let limit = "deserializer.maxLineLength = 3000";
    let marked = format!("\u{FEFF}{}", &long[..3005]);
    let rest = left_by_the_first_release(limit, &marked, 1, 3002).run();
    assert_eq!(rest, [&long[2999..3005], &next]);
}

fn left_by_flume() -> Rig {
    let rig = Rig::new("batchSize = 10\ndeletePolicy = immediate");
    rig.write("events.log", golden("events.log"));
    rig.write(TRACKER, golden("flumespool-main.meta"));
    rig
}

#[test]
fn a_file_resumes_from_the_tracker_of_flume_which_is_then_removed() {
    let mut rig = left_by_flume();
    rig.one_batch();
    rig.kill();
    rig.work();
    assert_eq!(rig.take_events(), golden_events("expected.jsonl"));
    assert_eq!(rig.names(".flumespool"), NOTHING);
    rig.write("events.log", golden("events.log"));
    assert_eq!(rig.run().len(), 100);
}

#[test]
fn a_tracker_that_is_empty_torn_or_older_than_its_file_loses_nothing() {
    let tracker = golden("flumespool-main.meta");
    for (kept, events) in [(0, 100), (100, 100), (tracker.len() - 1, 60)] {
        let mut rig = left_by_flume();
        rig.write(TRACKER, &tracker[..kept]);
        assert_eq!(rig.run().len(), events);
    }
    let mut rig = left_by_flume();
    rig.pass(60);
    rig.replace("events.log", golden("events.log"));
    assert_eq!(rig.run().len(), 100);
}

fn tracker_at(offset: usize) -> Vec<u8> {
    container(&[("avro.schema", r#""long""#), ("file", "/spool/a")], &[(1, &long(offset as i64))])
}

#[test]
fn flume_may_have_stopped_at_the_end_of_a_file_or_of_an_avro_block() {
    let mut rig = Rig::new("");
    rig.write("a", "one\n");
    rig.write(TRACKER, tracker_at(4));
    assert_eq!(rig.run(), NOTHING);
    assert_eq!(rig.names(""), ["a.COMPLETED"]);

    let (file, mut rig) = (golden("visits-null.avro"), Rig::new("deserializer = AVRO"));
    let first_block_end = memchr::memmem::find_iter(&file, &file[file.len() - 16..]).nth(1);
    rig.write("a", &file);
    rig.write(TRACKER, tracker_at(first_block_end.unwrap() + 16));
    rig.work();
    assert_eq!(rig.take_events(), golden_events("visits-hash.jsonl")[3..]);
}
