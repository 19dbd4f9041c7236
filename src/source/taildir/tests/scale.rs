//! Many files, and files that get in each other's way.

use std::time::Duration;

use super::fixture::*;
use crate::engine::disk::sim::{Call, Fault};

#[test]
fn one_busy_file_does_not_starve_the_others() {
    let mut fixture = Fixture::new(".*", "");
    fixture.append("busy", text_of(&numbered("", 0..20_000)));
    fixture.append("quiet", "lone\n");
    let lines = fixture.poll();
    assert_eq!(lines.len(), 20_001);
    assert!(lines[..5000].contains(&"lone".into()));
}

#[test]
fn a_backlog_costs_one_sync_and_few_reads() {
    for (keys, syncs) in [("", 1), ("syncFiles = false", 0)] {
        let mut fixture = Fixture::new(LIVE, keys);
        fixture.append("app.log", "first\n");
        fixture.run();
        fixture.append("app.log", text_of(&numbered("", 0..20_000)));
        fixture.machine.disk.set_free_space("/state", 0).unwrap();
        let calls = |fixture: &Fixture| {
            [Call::Sync, Call::Read].map(|call| fixture.machine.disk.calls_of(call))
        };
        let before = calls(&fixture);
        assert_eq!(fixture.poll().len(), 20_000);
        assert_eq!(calls(&fixture)[0] - before[0], syncs);
        assert!(calls(&fixture)[1] - before[1] < 20);
    }
}

#[test]
fn many_files_need_few_descriptors_and_an_idle_sweep_opens_none() {
    let mut fixture = Fixture::new(".*", "maxOpenFiles = 8");
    for round in 0..2 {
        (0..1000).for_each(|number| {
            fixture.append(&format!("f{number}"), format!("{number} {round}\n"))
        });
        assert_eq!(fixture.run().len(), 1000);
        assert_eq!(fixture.machine.disk.open_files(), 8);
    }
    let calls = |fixture: &Fixture| {
        [Call::Open, Call::List, Call::Read].map(|it| fixture.machine.disk.calls_of(it))
    };
    let before = calls(&fixture);
    assert_eq!(fixture.run_for(Duration::from_secs(120)), NOTHING);
    assert_eq!((calls(&fixture), fixture.machine.disk.open_files()), (before, 0));
    (0..1000).for_each(|number| fixture.remove(&format!("f{number}")));
    assert_eq!(fixture.run(), NOTHING);
    assert_eq!(fixture.exported(), []);
}

#[test]
fn a_file_that_vanishes_or_fails_mid_scan_affects_no_other() {
    for call in 0..60 {
        let mut fixture = Fixture::new(".*", "");
        ["a", "b", "c", "unreadable"]
            .iter()
            .for_each(|name| fixture.append(name, format!("{name}\n")));
        fixture.open("unreadable").sync().unwrap();
        fixture.machine.disk.make_unreadable("/logs/unreadable", 0).unwrap();
        fixture.machine.disk.evict(true);
        fixture.interrupt_at(call, |writer| writer.remove("b"));
        let mut lines = fixture.run();
        lines.retain(|line| line != "b");
        assert_eq!(lines, ["a", "c"], "call {call}");
        assert!(fixture.metrics.read_failures.get() > 0);
    }
}

#[test]
fn a_failed_listing_retires_nothing() {
    let mut fixture = Fixture::new(LIVE, "");
    fixture.append("app.log", "one\n");
    assert_eq!(fixture.run(), ["one"]);
    fixture.kill();
    (0..20).for_each(|_| fixture.machine.disk.fault_next(Call::List, "/logs", Fault::Io));
    fixture.append("app.log", "two\n");
    assert_eq!(fixture.run_for(Duration::from_secs(60)), ["two"]);
    assert_eq!(fixture.metrics.read_failures.get(), 20);
}
