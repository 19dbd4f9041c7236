//! Which files are read, in which order, and what becomes of them.

use super::*;

#[test]
fn names_decide_what_is_read() {
    let mut fixture =
        Fixture::new("includePattern = .*[.]log\nignorePattern = old.*\nfileSuffix = .ok.log");
    for name in ["a.log", "old.log", ".hidden.log", "b.ok.log", "c.log.tmp", "inner/d.log"] {
        fixture.write(name, name);
    }
    assert_eq!(fixture.run(), ["a.log"]);
    assert_eq!(
        fixture.names(""),
        [".hidden.log", "a.log.ok.log", "b.ok.log", "c.log.tmp", "old.log"]
    );
}

#[test]
fn recursion_skips_hidden_and_ignored_folders_and_headers_name_the_file() {
    let mut fixture = Fixture::new(
        "recursiveDirectorySearch = true\nignorePattern = old\nincludePattern = .\n\
         fileHeader = true\nbasenameHeader = true\nbasenameHeaderKey = base",
    );
    for name in ["one/two/a", "old/b", ".hidden/c"] {
        fixture.write(name, "x");
    }
    fixture.work();
    let event = Event::new("x").with_header("file", "/spool/one/two/a").with_header("base", "a");
    assert_eq!(fixture.take_events(), [event]);
    assert_eq!(fixture.names("one/two"), ["a.COMPLETED"]);
}

#[test]
fn empty_files_have_no_lines_and_are_completed() {
    let mut fixture = Fixture::new("");
    ["a", "b", "c"].into_iter().for_each(|name| fixture.write(name, ""));
    fixture.one_batch();
    fixture.kill();
    assert_eq!(fixture.run(), NOTHING);
    assert_eq!(fixture.names(""), ["a.COMPLETED", "b.COMPLETED", "c.COMPLETED"]);
}

#[test]
fn files_go_by_age_and_then_by_name() {
    for (order, expected) in [("oldest", ["c", "a", "b"]), ("YOUNGEST", ["a", "b", "c"])] {
        let mut fixture = Fixture::new(&format!("consumeOrder = {order}"));
        fixture.write("c", "c");
        fixture.pass(1);
        fixture.write("b", "b");
        fixture.write("a", "a");
        assert_eq!(fixture.run(), expected);
    }
}

#[test]
fn a_file_that_is_still_being_written_is_not_picked_up() {
    let mut fixture = Fixture::new("pollDelay = 1500");
    fixture.write("a", "ha");
    assert_eq!(fixture.run(), NOTHING);
    fixture.write("a", "half\n");
    fixture.pass(1);
    assert_eq!(fixture.run(), ["half"]);
}

#[test]
fn a_name_may_be_used_again_once_its_file_is_deleted() {
    let mut fixture = Fixture::new("deletePolicy = IMMEDIATE\ntrackingPolicy = tracker_dir");
    for _ in 0..2 {
        fixture.write("a", "same");
        assert_eq!(fixture.run(), ["same"]);
        assert_eq!((fixture.names("").len(), fixture.cursors()), (0, 0));
    }
}

#[test]
fn a_reused_name_is_set_aside_unread_until_it_is_free() {
    for (policy, evidence) in
        [("rename", "a.COMPLETED"), ("tracker_dir", ".flumespool/a.COMPLETED")]
    {
        let mut fixture = Fixture::new(&format!("trackingPolicy = {policy}"));
        fixture.write("a", "first");
        assert_eq!(fixture.run(), ["first"]);
        fixture.replace("a", "again");
        fixture.write("b", "other");
        assert_eq!(fixture.run_patiently(), ["other"]);
        assert_eq!((fixture.set_aside(), fixture.metrics.read_failures.get()), (1, 1));
        fixture.remove(evidence);
        assert_eq!(fixture.run_patiently(), ["again"]);
        assert_eq!(fixture.set_aside(), 0);
    }
}

#[test]
fn with_a_tracker_elsewhere_the_folder_is_never_written_and_files_are_read_once() {
    let mut fixture = Fixture::new("trackingPolicy = tracker_dir\ntrackerDir = /tracker");
    fixture.write("a", "a");
    fixture.write("read by Flume", "b");
    fixture.write("/tracker/read by Flume.COMPLETED", "");
    for call in [Call::Create, Call::CreateDir, Call::Write, Call::Rename, Call::Remove] {
        fixture.machine.disk.fault_next(call, DIR, Fault::Io);
    }
    assert_eq!(fixture.run(), ["a"]);
    fixture.kill();
    assert_eq!(fixture.run_patiently(), NOTHING);
    assert_eq!(fixture.names(""), ["a", "read by Flume"]);
    assert_eq!((fixture.machine.disk.errors(), fixture.set_aside(), fixture.cursors()), (0, 0, 0));
}

#[test]
fn a_file_that_grows_after_pickup_is_set_aside_and_then_finished() {
    let mut fixture = Fixture::new("batchSize = 1");
    fixture.write("a", "one\ntw");
    fixture.write("b", "other");
    fixture.one_batch();
    fixture.write("a", "one\ntwo\nthree\n");
    assert_eq!(fixture.run(), ["one", "other"]);
    assert_eq!(
        (fixture.names(""), fixture.set_aside()),
        (vec!["a".into(), "b.COMPLETED".into()], 1)
    );
    assert_eq!(fixture.run_patiently(), ["two", "three"]);
    assert_eq!((fixture.set_aside(), fixture.count("FileRestartCount")), (0, 0));
}

#[test]
fn a_file_that_is_rewritten_after_pickup_is_read_again_whole() {
    let mut fixture = Fixture::new("batchSize = 1");
    fixture.write("a", "one\ntwo\n");
    fixture.one_batch();
    fixture.write("a", "ONE\nTWO\n");
    assert_eq!(fixture.run_patiently(), ["one", "ONE", "TWO"]);
    assert_eq!(fixture.count("FileRestartCount"), 1);
}

#[test]
fn a_file_that_grows_after_its_last_commit_is_not_deleted_early() {
    let mut fixture = Fixture::new("deletePolicy = immediate");
    fixture.write("a", "one\n");
    fixture.one_batch();
    fixture.write("a", "one\ntwo\n");
    assert_eq!(fixture.run_patiently(), ["one", "two"]);
    assert_eq!(fixture.names(""), NOTHING);
}

#[test]
fn a_file_that_is_replaced_while_open_is_finished_and_so_is_the_new_one() {
    let mut fixture = Fixture::new("batchSize = 1\ndeletePolicy = immediate");
    fixture.write("a", "one\ntwo\n");
    fixture.one_batch();
    fixture.replace("a", "new\n");
    assert_eq!(fixture.run_patiently(), ["one", "two", "new"]);
}

#[test]
fn a_failing_call_on_one_file_holds_up_no_other_and_repeats_nothing() {
    for call in [Call::Open, Call::Sync, Call::Read, Call::Rename] {
        let mut fixture = Fixture::new("");
        fixture.write("a", "a");
        fixture.write("b", "b");
        fixture.machine.disk.fault_next(call, "/spool/a", Fault::Io);
        let mut bodies = fixture.run();
        assert_eq!(fixture.names(""), ["a", "b.COMPLETED"], "{call:?}");
        bodies.extend(fixture.run_patiently());
        bodies.sort();
        assert_eq!(bodies, ["a", "b"]);
        assert_eq!(fixture.names(""), ["a.COMPLETED", "b.COMPLETED"]);
    }
}

#[test]
fn many_files_cost_few_calls_each_and_share_their_syncs() {
    let (mut fixture, count) = (Fixture::new("syncFiles = false"), 3000);
    (0..count).for_each(|number| fixture.write(&number.to_string(), "x"));
    assert_eq!(fixture.run().len() as u64, count);
    let disk = &fixture.machine.disk;
    assert!(disk.calls() < 12 * count, "{} calls", disk.calls());
    let syncs = disk.calls_of(Call::Sync) + disk.calls_of(Call::SyncDir);
    assert!(syncs < count / 20, "{syncs} syncs");
}

#[test]
fn with_a_memory_channel_a_file_stays_until_its_events_are_delivered() {
    let mut fixture = Fixture::new("deletePolicy = immediate");
    fixture.durable = None;
    fixture.write("a", "one\ntwo\n");
    fixture.work();
    fixture.work();
    assert_eq!(fixture.names(""), ["a"]);
    fixture.kill();
    assert_eq!(fixture.run(), ["one", "two"]);
    assert_eq!(fixture.run(), NOTHING);
    assert_eq!(fixture.names(""), NOTHING);
}

#[test]
fn a_full_channel_delays_a_file_and_loses_none_of_it() {
    let mut fixture = Fixture::new("batchSize = 30");
    fixture.durable = None;
    let lines: Vec<_> = (0..250).map(|number| number.to_string()).collect();
    fixture.write("a", lines.join("\n"));
    assert_eq!([fixture.run(), fixture.run(), fixture.run(), fixture.run()].concat(), lines);
    assert!(fixture.metrics.channel_failures.get() > 0);
}
