//! Many files, and files that get in each other's way.

use std::time::Duration;

use super::rig::*;
use crate::engine::disk::sim::{Call, Fault};

#[test]
fn one_busy_file_does_not_starve_the_others() {
    let mut rig = Rig::new(".*", "");
    rig.append("busy", text_of(&numbered("", 0..20_000)));
    rig.append("quiet", "lone\n");
    let lines = rig.poll();
    assert_eq!(lines.len(), 20_001);
    assert!(lines[..5000].contains(&"lone".into()));
}

#[test]
fn a_backlog_costs_one_sync_and_few_reads() {
    for (keys, syncs) in [("", 1), ("syncFiles = false", 0)] {
        let mut rig = Rig::new(LIVE, keys);
        rig.append("app.log", "first\n");
        rig.run();
        rig.append("app.log", text_of(&numbered("", 0..20_000)));
        rig.machine.disk.set_free_space("/state", 0).unwrap();
        let calls =
            |rig: &Rig| [Call::Sync, Call::Read].map(|call| rig.machine.disk.calls_of(call));
        let before = calls(&rig);
        assert_eq!(rig.poll().len(), 20_000);
        assert_eq!(calls(&rig)[0] - before[0], syncs);
        assert!(calls(&rig)[1] - before[1] < 20);
    }
}

#[test]
fn many_files_need_few_descriptors_and_an_idle_sweep_opens_none() {
    let mut rig = Rig::new(".*", "maxOpenFiles = 8");
    for round in 0..2 {
        (0..1000)
            .for_each(|number| rig.append(&format!("f{number}"), format!("{number} {round}\n")));
        assert_eq!(rig.run().len(), 1000);
        assert_eq!(rig.machine.disk.open_files(), 8);
    }
    let calls =
        |rig: &Rig| [Call::Open, Call::List, Call::Read].map(|it| rig.machine.disk.calls_of(it));
    let before = calls(&rig);
    assert_eq!(rig.run_for(Duration::from_secs(120)), NOTHING);
    assert_eq!((calls(&rig), rig.machine.disk.open_files()), (before, 0));
    (0..1000).for_each(|number| rig.remove(&format!("f{number}")));
    assert_eq!(rig.run(), NOTHING);
    assert_eq!(rig.exported(), []);
}

#[test]
fn a_file_that_vanishes_or_fails_mid_scan_affects_no_other() {
    for call in 0..60 {
        let mut rig = Rig::new(".*", "");
        ["a", "b", "c", "unreadable"].iter().for_each(|name| rig.append(name, format!("{name}\n")));
        rig.open("unreadable").sync().unwrap();
        rig.machine.disk.make_unreadable("/logs/unreadable", 0).unwrap();
        rig.machine.disk.evict(true);
        rig.interrupt_at(call, |writer| writer.remove("b"));
        let mut lines = rig.run();
        lines.retain(|line| line != "b");
        assert_eq!(lines, ["a", "c"], "call {call}");
        assert!(rig.metrics.read_failures.get() > 0);
    }
}

#[test]
fn a_failed_listing_retires_nothing() {
    let mut rig = Rig::new(LIVE, "");
    rig.append("app.log", "one\n");
    assert_eq!(rig.run(), ["one"]);
    rig.kill();
    (0..20).for_each(|_| rig.machine.disk.fault_next(Call::List, "/logs", Fault::Io));
    rig.append("app.log", "two\n");
    assert_eq!(rig.run_for(Duration::from_secs(60)), ["two"]);
    assert_eq!(rig.metrics.read_failures.get(), 20);
}
