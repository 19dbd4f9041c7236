//! Which files are read, in which order, and what becomes of them.

use super::*;

#[test]
fn names_decide_what_is_read() {
    let mut rig =
        Rig::new("includePattern = .*[.]log\nignorePattern = old.*\nfileSuffix = .ok.log");
    for name in ["a.log", "old.log", ".hidden.log", "b.ok.log", "c.log.tmp", "inner/d.log"] {
        rig.write(name, name);
    }
    assert_eq!(rig.run(), ["a.log"]);
    assert_eq!(rig.names(""), [".hidden.log", "a.log.ok.log", "b.ok.log", "c.log.tmp", "old.log"]);
}

#[test]
fn recursion_skips_hidden_and_ignored_folders_and_headers_name_the_file() {
    let mut rig = Rig::new(
        "recursiveDirectorySearch = true\nignorePattern = old\nincludePattern = .\n\
         fileHeader = true\nbasenameHeader = true\nbasenameHeaderKey = base",
    );
    for name in ["one/two/a", "old/b", ".hidden/c"] {
        rig.write(name, "x");
    }
    rig.work();
    let event = Event::new("x").with_header("file", "/spool/one/two/a").with_header("base", "a");
    assert_eq!(rig.take_events(), [event]);
    assert_eq!(rig.names("one/two"), ["a.COMPLETED"]);
}

#[test]
fn empty_files_have_no_lines_and_are_completed() {
    let mut rig = Rig::new("");
    ["a", "b", "c"].into_iter().for_each(|name| rig.write(name, ""));
    rig.one_batch();
    rig.kill();
    assert_eq!(rig.run(), NOTHING);
    assert_eq!(rig.names(""), ["a.COMPLETED", "b.COMPLETED", "c.COMPLETED"]);
}

#[test]
fn files_go_by_age_and_then_by_name() {
    for (order, expected) in [("oldest", ["c", "a", "b"]), ("YOUNGEST", ["a", "b", "c"])] {
        let mut rig = Rig::new(&format!("consumeOrder = {order}"));
        rig.write("c", "c");
        rig.pass(1);
        rig.write("b", "b");
        rig.write("a", "a");
        assert_eq!(rig.run(), expected);
    }
}

#[test]
fn a_file_that_is_still_being_written_is_not_picked_up() {
    let mut rig = Rig::new("pollDelay = 1500");
    rig.write("a", "ha");
    assert_eq!(rig.run(), NOTHING);
    rig.write("a", "half\n");
    rig.pass(1);
    assert_eq!(rig.run(), ["half"]);
}

#[test]
fn a_name_may_be_used_again_once_its_file_is_deleted() {
    let mut rig = Rig::new("deletePolicy = IMMEDIATE\ntrackingPolicy = tracker_dir");
    for _ in 0..2 {
        rig.write("a", "same");
        assert_eq!(rig.run(), ["same"]);
        assert_eq!((rig.names("").len(), rig.cursors()), (0, 0));
    }
}

#[test]
fn a_reused_name_is_set_aside_unread_until_it_is_free() {
    for (policy, witness) in [("rename", "a.COMPLETED"), ("tracker_dir", ".flumespool/a.COMPLETED")]
    {
        let mut rig = Rig::new(&format!("trackingPolicy = {policy}"));
        rig.write("a", "first");
        assert_eq!(rig.run(), ["first"]);
        rig.replace("a", "again");
        rig.write("b", "other");
        assert_eq!(rig.run_patiently(), ["other"]);
        assert_eq!((rig.set_aside(), rig.metrics.read_failures.get()), (1, 1));
        rig.remove(witness);
        assert_eq!(rig.run_patiently(), ["again"]);
        assert_eq!(rig.set_aside(), 0);
    }
}

#[test]
fn with_a_tracker_elsewhere_the_folder_is_never_written_and_files_are_read_once() {
    let mut rig = Rig::new("trackingPolicy = tracker_dir\ntrackerDir = /tracker");
    rig.write("a", "a");
    rig.write("read by Flume", "b");
    rig.write("/tracker/read by Flume.COMPLETED", "");
    for call in [Call::Create, Call::CreateDir, Call::Write, Call::Rename, Call::Remove] {
        rig.machine.disk.fault_next(call, DIR, Fault::Io);
    }
    assert_eq!(rig.run(), ["a"]);
    rig.kill();
    assert_eq!(rig.run_patiently(), NOTHING);
    assert_eq!(rig.names(""), ["a", "read by Flume"]);
    assert_eq!((rig.machine.disk.errors(), rig.set_aside(), rig.cursors()), (0, 0, 0));
}

#[test]
fn a_file_that_grows_after_pickup_is_set_aside_and_then_finished() {
    let mut rig = Rig::new("batchSize = 1");
    rig.write("a", "one\ntw");
    rig.write("b", "other");
    rig.one_batch();
    rig.write("a", "one\ntwo\nthree\n");
    assert_eq!(rig.run(), ["one", "other"]);
    assert_eq!((rig.names(""), rig.set_aside()), (vec!["a".into(), "b.COMPLETED".into()], 1));
    assert_eq!(rig.run_patiently(), ["two", "three"]);
    assert_eq!((rig.set_aside(), rig.count("FileRestartCount")), (0, 0));
}

#[test]
fn a_file_that_is_rewritten_after_pickup_is_read_again_whole() {
    let mut rig = Rig::new("batchSize = 1");
    rig.write("a", "one\ntwo\n");
    rig.one_batch();
    rig.write("a", "ONE\nTWO\n");
    assert_eq!(rig.run_patiently(), ["one", "ONE", "TWO"]);
    assert_eq!(rig.count("FileRestartCount"), 1);
}

#[test]
fn a_file_that_grows_after_its_last_commit_is_not_deleted_early() {
    let mut rig = Rig::new("deletePolicy = immediate");
    rig.write("a", "one\n");
    rig.one_batch();
    rig.write("a", "one\ntwo\n");
    assert_eq!(rig.run_patiently(), ["one", "two"]);
    assert_eq!(rig.names(""), NOTHING);
}

#[test]
fn a_file_that_is_replaced_while_open_is_finished_and_so_is_the_new_one() {
    let mut rig = Rig::new("batchSize = 1\ndeletePolicy = immediate");
    rig.write("a", "one\ntwo\n");
    rig.one_batch();
    rig.replace("a", "new\n");
    assert_eq!(rig.run_patiently(), ["one", "two", "new"]);
}

#[test]
fn a_failing_call_on_one_file_holds_up_no_other_and_repeats_nothing() {
    for call in [Call::Open, Call::Sync, Call::Read, Call::Rename] {
        let mut rig = Rig::new("");
        rig.write("a", "a");
        rig.write("b", "b");
        rig.machine.disk.fault_next(call, "/spool/a", Fault::Io);
        let mut bodies = rig.run();
        assert_eq!(rig.names(""), ["a", "b.COMPLETED"], "{call:?}");
        bodies.extend(rig.run_patiently());
        bodies.sort();
        assert_eq!(bodies, ["a", "b"]);
        assert_eq!(rig.names(""), ["a.COMPLETED", "b.COMPLETED"]);
    }
}

#[test]
fn many_files_cost_few_calls_each_and_share_their_syncs() {
    let (mut rig, count) = (Rig::new("syncFiles = false"), 3000);
    (0..count).for_each(|number| rig.write(&number.to_string(), "x"));
    assert_eq!(rig.run().len() as u64, count);
    let disk = &rig.machine.disk;
    assert!(disk.calls() < 12 * count, "{} calls", disk.calls());
    let syncs = disk.calls_of(Call::Sync) + disk.calls_of(Call::SyncDir);
    assert!(syncs < count / 20, "{syncs} syncs");
}

#[test]
fn with_a_memory_channel_a_file_stays_until_its_events_are_delivered() {
    let mut rig = Rig::new("deletePolicy = immediate");
    rig.durable = None;
    rig.write("a", "one\ntwo\n");
    rig.work();
    rig.work();
    assert_eq!(rig.names(""), ["a"]);
    rig.kill();
    assert_eq!(rig.run(), ["one", "two"]);
    assert_eq!(rig.run(), NOTHING);
    assert_eq!(rig.names(""), NOTHING);
}

#[test]
fn a_full_channel_delays_a_file_and_loses_none_of_it() {
    let mut rig = Rig::new("batchSize = 30");
    rig.durable = None;
    let lines: Vec<_> = (0..250).map(|number| number.to_string()).collect();
    rig.write("a", lines.join("\n"));
    assert_eq!([rig.run(), rig.run(), rig.run(), rig.run()].concat(), lines);
    assert!(rig.metrics.channel_failures.get() > 0);
}
