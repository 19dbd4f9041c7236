//! The stored cursor, and the position file that is exported from it.

use std::time::Duration;

use serde_json::json;

use super::rig::*;
use crate::engine::channel::Edits;
use crate::engine::disk::sim::{Fault, Survival};

fn positions(entries: &[(u64, u64, &str)]) -> String {
    let entry = |&(inode, pos, file): &(_, _, _)| json!({"inode": inode, "pos": pos, "file": file});
    json!(Vec::from_iter(entries.iter().map(entry))).to_string()
}

#[test]
fn a_kill_or_power_cut_at_any_call_repeats_nothing_although_the_position_file_lags() {
    for cuts_power in [false, true] {
        for call in 0..150 {
            let mut rig = Rig::new(LIVE, "writePosInterval = 1");
            let lines = numbered("", 0..6);
            rig.machine.disk.fault_at(rig.machine.disk.calls() + call, Fault::Kill);
            for line in &lines {
                rig.append("app.log", format!("{line}\n"));
                rig.open("app.log").sync().unwrap();
                rig.disk.sync_dir("/logs".as_ref()).unwrap();
                let kills = rig.machine.disk.kills();
                rig.step().ok();
                if rig.machine.disk.kills() > kills {
                    rig.cut_power(if cuts_power { Survival::Random } else { Survival::Everything });
                }
            }
            rig.machine.disk.clear_faults();
            assert_eq!(rig.run(), lines, "call {call}");
        }
    }
}

#[test]
fn a_missing_empty_or_unparsable_position_file_changes_nothing_and_is_rebuilt() {
    for content in [None, Some(""), Some("\0\0\0\0"), Some(r#"[{"inode":1,"po"#), Some("[{}]")] {
        let mut rig = Rig::new(LIVE, "");
        rig.append("app.log", "one\n");
        assert_eq!(rig.run(), ["one"]);
        rig.kill();
        match content {
            Some(content) => rig.write_positions(content),
            None => rig.disk.remove(POSITIONS.as_ref()).unwrap(),
        }
        assert_eq!(rig.run(), NOTHING);
        assert_eq!(rig.exported(), [("/logs/app.log".into(), 4)]);
    }
}

#[test]
fn a_full_disk_under_the_position_file_does_not_stop_delivery() {
    let mut rig = Rig::new(LIVE, "");
    rig.machine.disk.set_free_space("/state", 0).unwrap();
    for line in ["a", "b", "c"] {
        rig.append("app.log", format!("{line}\n"));
        assert_eq!(rig.run(), [line]);
    }
    assert!(rig.metrics.other_failures.get() > 0);
    rig.machine.disk.set_free_space("/state", 1 << 20).unwrap();
    assert_eq!(rig.run(), NOTHING);
    assert_eq!(rig.exported(), [("/logs/app.log".into(), 6)]);
}

#[test]
fn flume_s_position_file_is_taken_over_once_even_after_a_rotation() {
    for pattern in [LIVE, ALL] {
        let mut rig = Rig::new(pattern, "");
        rig.append("app.log", "sent\nunsent\n");
        rig.write_positions(positions(&[
            (rig.inode("app.log"), 5, "/logs/app.log"),
            (999, 3, "/logs/gone"),
        ]));
        rig.rotate();
        rig.append("app.log", "new\n");
        // Flume's file stays, and must not win a second time.
        rig.machine.disk.set_free_space("/state", 0).unwrap();
        assert_eq!(rig.run(), ["unsent", "new"]);
        rig.kill();
        assert_eq!(rig.run(), NOTHING);
    }
}

#[test]
fn an_edited_position_file_wins_each_time_and_its_repeats_are_counted() {
    let mut rig = Rig::new(LIVE, "");
    rig.append("app.log", "one\ntwo\n");
    assert_eq!(rig.run(), ["one", "two"]);
    for _ in 0..2 {
        rig.stop();
        let export =
            String::from_utf8(rig.disk.read(POSITIONS.as_ref(), 1 << 20).unwrap()).unwrap();
        rig.write_positions(export.replace(r#""pos":8"#, r#""pos":4"#));
        assert_eq!(rig.run(), ["two"]);
    }
    assert_eq!(rig.possible_duplicates(), 2);
    rig.stop();
    let edited = positions(&[(rig.inode("app.log"), 0, "/logs/app.log")]);
    rig.write_positions(format!("\u{FEFF}{edited}\r\n"));
    assert_eq!(rig.run(), ["one", "two"]);
}

#[test]
fn an_export_rewinds_nothing_however_old_it_is_and_wherever_it_lies() {
    let mut rig = Rig::new(LIVE, "");
    rig.append("app.log", "a long first line\n");
    assert_eq!(rig.run().len(), 1);
    let earliest = rig.disk.read(POSITIONS.as_ref(), 1 << 20).unwrap();
    rig.reconfigure(LIVE, "positionFile = /state/other.json");
    for line in numbered("", 0..40) {
        rig.append("app.log", format!("{line}\n"));
        assert_eq!(rig.run(), [line]);
    }
    rig.reconfigure(LIVE, "");
    assert_eq!(rig.run(), NOTHING);
    rig.copytruncate();
    rig.append("app.log", "one\n");
    assert_eq!(rig.run(), ["one"]);
    // Nor does it move a position forward.
    rig.stop();
    rig.append("app.log", "a line across the old position\n");
    rig.write_positions(earliest);
    assert_eq!(rig.run(), ["a line across the old position"]);
}

#[test]
fn another_cursor_s_export_only_moves_positions_forward() {
    let mut rig = Rig::new(LIVE, "");
    rig.append("app.log", "one\n");
    assert_eq!(rig.run(), ["one"]);
    rig.stop();
    let first = std::mem::replace(&mut rig.channel, durable_channel());
    rig.append("app.log", "two\n");
    assert_eq!(rig.run(), ["two"]);
    rig.stop();
    let of_second = rig.disk.read(POSITIONS.as_ref(), 1 << 20).unwrap();
    rig.channel = first;
    rig.append("app.log", "three\n");
    assert_eq!(rig.run(), ["three"]);
    rig.stop();
    rig.write_positions(of_second);
    assert_eq!(rig.run(), NOTHING);
}

#[test]
fn a_renamed_group_neither_resends_nor_skips_to_the_end_again() {
    for pattern in [".*", "[ab]"] {
        let mut rig = Rig::new(".*", "skipToEnd = true");
        rig.append("a", "old\n");
        assert_eq!(rig.run(), NOTHING);
        rig.append("a", "one\n");
        assert_eq!(rig.run(), ["one"]);
        let keys = format!("skipToEnd = true\nfilegroups = h\nfilegroups.h = /logs/{pattern}");
        rig.reconfigure("unused", &keys);
        rig.append("b", "two\n");
        assert_eq!(rig.run(), ["two"]);
    }
}

#[test]
fn with_a_memory_channel_positions_move_only_behind_delivered_events() {
    let mut rig = Rig::new(LIVE, "");
    let restart = |rig: &mut Rig| {
        rig.kill();
        rig.channel = memory_channel(100);
    };
    restart(&mut rig);
    rig.append("app.log", "one\n");
    assert_eq!(rig.run(), ["one"]);
    rig.append("app.log", "two\n");
    rig.idle(Duration::from_secs(10));
    assert_eq!(rig.exported(), [("/logs/app.log".into(), 4)]);
    restart(&mut rig);
    rig.copytruncate();
    rig.append("app.log", "three\n");
    assert_eq!(rig.run(), ["two", "three"]);
    rig.stop();
    restart(&mut rig);
    assert_eq!(rig.run(), NOTHING);
    restart(&mut rig);
    rig.machine.disk.flip_bit(format!("{POSITIONS}.cursor"), 9, 0).unwrap();
    assert_eq!(rig.run(), NOTHING);
}

#[test]
fn skip_to_end_loses_nothing_across_a_restart() {
    for is_durable in [true, false] {
        let mut rig = Rig::new(".*", "skipToEnd = true");
        let restart = |rig: &mut Rig| {
            rig.kill();
            if !is_durable {
                rig.channel = memory_channel(100);
            }
        };
        restart(&mut rig);
        rig.append("app.log", "old\n");
        assert_eq!(rig.poll(), NOTHING);
        restart(&mut rig);
        rig.append("app.log", "one\n");
        rig.rotate();
        rig.append("app.log", "two\n");
        rig.append("other", "three\n");
        let mut lines = rig.run();
        lines.retain(|line| line != "three");
        assert_eq!(
            (lines, rig.metrics.events_accepted.get()),
            (vec!["one".into(), "two".into()], 3)
        );
    }
}

#[test]
fn a_file_that_no_group_takes_any_more_keeps_its_position() {
    let mut rig = Rig::new(LIVE, "");
    rig.append("app.log", "one\n");
    assert_eq!(rig.run(), ["one"]);
    rig.reconfigure("other", "");
    rig.append("app.log", "two\n");
    assert_eq!(rig.run(), NOTHING);
    rig.reconfigure(LIVE, "");
    assert_eq!(rig.run(), ["two"]);
}

#[test]
fn the_source_s_own_files_are_never_tailed() {
    let mut rig = Rig::new(LIVE, "");
    rig.reconfigure(".*", "positionFile = /logs/position.json\nidleTimeout = 1");
    rig.channel = memory_channel(100);
    rig.append("app.log", "one\n");
    assert_eq!(rig.run(), ["one"]);
    assert_eq!(rig.run(), NOTHING);
    assert!(rig.exists("position.json") && rig.exists("position.json.cursor"));
}

/// A cursor written by hand from the description in `docs/internals/stored-data.md`.
#[test]
fn the_documented_cursor_is_understood_and_another_version_is_refused() {
    for version in [1, 2] {
        let mut rig = Rig::new(LIVE, "");
        rig.append("app.log", "one\ntwo\n");
        let inode = u8::try_from(rig.inode("app.log")).unwrap();
        let mut edits = Edits::new();
        edits.set("v", [version]).set("gg", []);
        let file = [&[0, 0, 1, 0, inode, 0, 0, 13][..], b"/logs/app.log", &[0, 0, 1, 0x9f, 0xa8]];
        edits.set(b"f\0\0\0\0\0\0\0\x01", file.concat());
        edits.set(b"p\0\0\0\0\0\0\0\x01", b"\x04\0\0\0\0\0\0\0\x9f\xa8\x17\xf8");
        rig.channel
            .producer("tail")
            .unwrap()
            .submit(crate::Batch::new(), &edits)
            .unwrap()
            .wait()
            .unwrap();
        match version {
            1 => assert_eq!(rig.run(), ["two"]),
            _ => {
                assert!(rig.step().unwrap_err().to_string().contains("give the source a new name"))
            }
        }
    }
}
