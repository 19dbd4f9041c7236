//! Files that are renamed, cut, copied, replaced and deleted.

use std::os::unix::fs::symlink;
use std::time::Duration;

use super::rig::*;
use crate::engine::disk::sim::{Call, Fault, Survival, Volume};

/// Writes and delivers `one` and `two`.
fn begin(rig: &mut Rig) {
    rig.append("app.log", "one\ntwo\n");
    assert_eq!(rig.poll(), ["one", "two"]);
}

#[test]
fn a_renamed_file_keeps_its_offset_and_is_finished_before_its_successor() {
    in_every_setting(|rig, pause| {
        begin(rig);
        pause(rig);
        rig.append("app.log", "three\n");
        rig.rotate();
        rig.append("app.log", "four\n");
        assert_eq!(rig.poll(), ["three", "four"]);
    });
}

#[test]
fn several_rotations_in_quick_succession_are_read_oldest_first() {
    for rotate in [Rig::rotate, Rig::copytruncate] {
        in_every_setting(|rig, pause| {
            begin(rig);
            pause(rig);
            let lines = numbered("", 0..12);
            for pair in lines.chunks(2) {
                rig.append("app.log", text_of(&pair[..1]));
                rotate(rig);
                rig.append("app.log", text_of(&pair[1..]));
            }
            assert_eq!(rig.poll(), lines);
        });
    }
}

#[test]
fn rotations_of_a_file_that_was_last_seen_empty_are_not_missed() {
    for rotate in [Rig::rotate, Rig::copytruncate] {
        in_every_setting(|rig, pause| {
            rig.append("app.log", "");
            assert_eq!(rig.run(), NOTHING);
            pause(rig);
            for line in ["a\n", "b\n"] {
                rig.append("app.log", line);
                rotate(rig);
            }
            rig.append("app.log", "c\n");
            assert_eq!(rig.poll(), ["a", "b", "c"]);
        });
    }
}

#[test]
fn generations_that_no_group_takes_stay_unread_if_they_were_never_seen_to_be_the_log() {
    let mut rig = Rig::new(LIVE, "");
    rig.append("app.log.2", "ancient\n");
    rig.append("app.log", "one\n");
    rig.append("app.log.1", "written late\n");
    assert_eq!(rig.run(), ["one"]);
    rig.append("app.7.log", "another program's\n");
    rig.append("app.log.20261225", "one\n");
    assert_eq!(rig.run(), NOTHING);
    rig.kill();
    rig.rotate();
    rig.append("app.log", "two\n");
    assert_eq!(rig.run(), ["two"]);
    rig.assert_at_rest();
}

#[test]
fn a_writer_that_still_has_the_renamed_file_loses_nothing() {
    in_every_setting(|rig, pause| {
        begin(rig);
        let writer = rig.open("app.log");
        rig.rotate();
        rig.append_to(&*writer, "three\nfo");
        assert_eq!(rig.run(), ["three"]);
        pause(rig);
        rig.append_to(&*writer, "ur\n");
        rig.append("app.log", "five\n");
        assert_eq!(rig.run_for(Duration::from_secs(300)), ["four", "five"]);
        pause(rig);
        rig.append_to(&*writer, "a straggler\n");
        assert_eq!(rig.run(), ["a straggler"]);
    });
}

#[test]
fn a_rotation_between_any_two_calls_changes_nothing() {
    for rotate in [Rig::rotate, Rig::copytruncate] {
        let mut is_reached = true;
        for call in 0.. {
            if !std::mem::take(&mut is_reached) {
                assert!(call > 30);
                break;
            }
            for pattern in [LIVE, ALL] {
                let mut rig = Rig::new(pattern, "");
                begin(&mut rig);
                rig.append("app.log", "three\n");
                rotate(&rig);
                rig.append("app.log", "four\n");
                let pending = rig.interrupt_at(call, move |writer| {
                    rotate(writer);
                    writer.append("app.log", "five, which is longer\n");
                });
                let mut lines = rig.poll();
                let has_run = pending.lock().take().is_none();
                lines.extend(rig.run());
                assert_eq!(
                    lines,
                    ["three", "four", "five, which is longer"][..2 + usize::from(has_run)],
                    "call {call}"
                );
                is_reached |= has_run;
            }
        }
    }
}

#[test]
fn truncation_is_noticed_after_regrowth_past_the_offset() {
    in_every_setting(|rig, pause| {
        begin(rig);
        pause(rig);
        rig.truncate("app.log", 0);
        rig.append("app.log", "much longer than before\n");
        assert_eq!(rig.poll(), ["much longer than before"]);
        assert_eq!(rig.count("FileRestartCount"), 1);
    });
}

#[test]
fn copytruncate_while_the_reader_is_behind_resumes_in_the_copy() {
    in_every_setting(|rig, pause| {
        begin(rig);
        pause(rig);
        rig.append("app.log", "three\n");
        rig.copytruncate();
        rig.append("app.log", "four\n");
        assert_eq!(rig.poll(), ["three", "four"]);
    });
}

#[test]
fn a_copy_that_takes_minutes_and_misses_the_last_lines_repeats_nothing() {
    in_every_setting(|rig, pause| {
        let lines = numbered("", 0..200);
        rig.append("app.log", text_of(&lines));
        assert_eq!(rig.poll(), lines);
        for piece in rig.content("app.log").chunks(3000) {
            rig.append("app.log.1", piece);
            assert_eq!(rig.run_for(Duration::from_secs(40)), NOTHING);
            pause(rig);
        }
        rig.append("app.log", "in the original alone\n");
        assert_eq!(rig.poll(), ["in the original alone"]);
        pause(rig);
        rig.truncate("app.log", 0);
        rig.append("app.log", "next\n");
        assert_eq!(rig.poll(), ["next"]);
    });
}

#[test]
fn copytruncate_under_a_writer_without_append_mode_leaves_a_hole_that_is_skipped() {
    in_every_setting(|rig, pause| {
        begin(rig);
        for (line, offset) in [("three", 8), ("four", 1 << 20)] {
            pause(rig);
            rig.copytruncate();
            rig.open("app.log").write_all_at(format!("{line}\n").as_bytes(), offset).unwrap();
            assert_eq!(rig.run(), [line]);
        }
        assert_eq!(rig.count("HoleSkipCount"), 2);
    });
}

#[test]
fn a_file_that_only_lost_its_end_is_not_read_again() {
    for count in [4, 400] {
        in_every_setting(|rig, pause| {
            let lines = numbered("", 0..count);
            rig.append("app.log", text_of(&lines));
            assert_eq!(rig.poll(), lines);
            pause(rig);
            rig.truncate("app.log", text_of(&lines[..count / 2]).len() as u64);
            assert_eq!(rig.run(), NOTHING);
            rig.append("app.log", "next\n");
            assert_eq!(rig.poll(), ["next"]);
            assert_eq!(rig.count("FileShortenedCount"), 1);
        });
    }
}

#[test]
fn a_file_that_lost_its_end_and_grew_again_unseen_loses_and_repeats_nothing() {
    for added in [1, 100, 500] {
        in_every_setting(|rig, pause| {
            let (lines, later) = (numbered("", 0..400), numbered("later", 0..added));
            rig.append("app.log", text_of(&lines));
            assert_eq!(rig.poll(), lines);
            pause(rig);
            rig.truncate("app.log", text_of(&lines[..217]).len() as u64);
            rig.append("app.log", text_of(&later));
            assert_eq!(rig.run(), later);
            assert_eq!((rig.count("FileShortenedCount"), rig.possible_duplicates()), (1, 0));
        });
    }
}

#[test]
fn a_cut_far_behind_the_position_loses_nothing_and_its_repeats_are_counted() {
    let (mut rig, lines) = (Rig::new(LIVE, ""), numbered("", 0..40_000));
    rig.append("app.log", text_of(&lines));
    assert_eq!(rig.poll().len(), lines.len());
    assert!(rig.channel.cursor_of("tail").values().map(Vec::len).sum::<usize>() < 16 << 10);
    rig.kill();
    rig.truncate("app.log", text_of(&lines[..15_000]).len() as u64);
    rig.append("app.log", "later\n");
    let mut again = rig.run();
    assert_eq!(again.pop().unwrap(), "later");
    assert!(lines[..15_000].ends_with(&again) && again.len() < 5000);
    assert!(rig.possible_duplicates() >= again.len() as u64);
}

#[test]
fn the_repeats_after_an_edit_are_counted() {
    for (removed, is_in_place) in [(0, false), (0, true), (150, false), (150, true)] {
        in_every_setting(|rig, pause| {
            let mut lines = numbered("", 0..200);
            rig.append("app.log", text_of(&lines));
            assert_eq!(rig.poll(), lines);
            pause(rig);
            lines.remove(removed);
            rig.append("new", text_of(&lines));
            if is_in_place {
                rig.truncate("app.log", 0);
                rig.append("app.log", rig.content("new"));
            } else {
                rig.rename("new", "app.log");
            }
            let again = rig.run();
            assert_eq!(again, lines[removed..]);
            assert_eq!(rig.possible_duplicates(), again.len() as u64);
            assert_eq!(rig.count("FileVanishedCount"), 0);
        });
    }
}

#[test]
fn a_new_file_with_a_deleted_file_s_inode_is_read_from_its_start() {
    for records_birth in [true, false] {
        let mut rig = Rig::on(0, Volume { records_birth, ..Volume::default() }, ".*", "");
        begin(&mut rig);
        let inode = rig.inode("app.log");
        rig.kill();
        rig.remove("app.log");
        rig.disk.sync_dir("/logs".as_ref()).unwrap();
        let mut names = (0..50).map(|number| format!("new{number}"));
        let name = names.find(|name| rig.open(name).stat().unwrap().inode == inode).unwrap();
        rig.append(&name, "one\nand another\n");
        assert_eq!(rig.run(), ["one", "and another"]);
        assert!(rig.exported().iter().all(|(name, _)| name != "/logs/app.log"));
    }
}

#[test]
fn files_that_start_with_the_same_bytes_are_different_files() {
    let banner = numbered("banner", 0..100);
    let with_banner = |line: &str| [&banner[..], &[line.into()]].concat();
    let mut rig = Rig::new(".*", "");
    for (name, line) in [("a", "first"), ("b", "second"), ("twin", "second")] {
        rig.append(name, text_of(&with_banner(line)));
        assert_eq!(rig.run(), with_banner(line));
    }
    for rotate in [Rig::rotate, Rig::copytruncate] {
        in_every_setting(|rig, pause| {
            for line in ["first", "other", "third"] {
                rig.append("app.log", text_of(&with_banner(line)));
                assert_eq!(rig.poll(), with_banner(line));
                pause(rig);
                rotate(rig);
            }
        });
    }
}

#[test]
fn a_log_of_which_only_the_banner_was_read_is_followed_through_copytruncate() {
    in_every_setting(|rig, pause| {
        rig.append("app.log", "banner\n");
        assert_eq!(rig.poll(), ["banner"]);
        pause(rig);
        rig.append("app.log", "one\n");
        rig.copytruncate();
        rig.append("app.log", "banner\ntwo\n");
        assert_eq!(rig.run(), ["one", "banner", "two"]);
    });
}

#[test]
fn a_file_smaller_than_the_fingerprint_is_sent_at_once() {
    let mut rig = Rig::new(".*", "");
    for name in ["a", "b", "c"] {
        rig.append(name, format!("{name}\n"));
        assert_eq!(rig.poll(), [name]);
    }
}

#[test]
fn a_changed_device_number_repeats_nothing() {
    in_every_setting(|rig, _| {
        begin(rig);
        rig.kill();
        rig.machine.disk.renumber_devices();
        rig.append("app.log", "three\n");
        rig.rotate();
        assert_eq!(rig.run(), ["three"]);
    });
}

#[test]
fn positions_outlast_a_folder_that_is_missing_for_months() {
    let root = tempfile::tempdir().unwrap();
    let mut rig = Rig::in_folder(root.path(), LIVE, "syncFiles = false");
    begin(&mut rig);
    rig.kill();
    std::fs::rename(root.path().join("logs"), root.path().join("away")).unwrap();
    for _ in 0..3 {
        assert_eq!(rig.run(), NOTHING);
        rig.machine.clock.advance(Duration::from_secs(30 * 24 * 3600));
    }
    std::fs::rename(root.path().join("away"), root.path().join("logs")).unwrap();
    rig.append("app.log", "three\n");
    assert_eq!(rig.run(), ["three"]);
}

#[test]
fn a_chain_of_links_is_followed_and_its_old_target_is_drained() {
    for is_down in [false, true] {
        let root = tempfile::tempdir().unwrap();
        let mut rig = Rig::in_folder(root.path(), ".*", "fileHeader = true");
        rig.append("../pods/0.log", "one\n");
        symlink("pods/0.log", root.path().join("middle")).unwrap();
        symlink("../middle", rig.path("app.log")).unwrap();
        symlink("../middle", rig.path("same.log")).unwrap();
        symlink("loop", rig.path("loop")).unwrap();
        assert_eq!(rig.run(), ["one"]);
        if is_down {
            rig.kill();
        }
        rig.append("../pods/0.log", "two\n");
        rig.rename("../pods/0.log", "../pods/0.log.20261225-101010");
        rig.append("../pods/0.log", "three\n");
        assert_eq!(rig.run(), ["two", "three"]);
        if is_down {
            rig.kill();
        }
        rig.append("../pods/0.log", "four\n");
        rig.append("../other/1.log", "five\n");
        rig.remove("../middle");
        symlink("other/1.log", root.path().join("middle")).unwrap();
        assert_eq!(rig.run(), ["four", "five"]);
    }
}

#[test]
fn a_file_with_two_names_is_read_once() {
    let root = tempfile::tempdir().unwrap();
    let mut rig = Rig::in_folder(root.path(), ".*", "");
    begin(&mut rig);
    std::fs::hard_link(rig.path("app.log"), rig.path("again")).unwrap();
    assert_eq!(rig.run(), NOTHING);
    rig.remove("app.log");
    rig.append("again", "three\n");
    assert_eq!(rig.run(), ["three"]);
}

#[test]
fn a_file_deleted_while_open_is_drained_then_closed() {
    let mut rig = Rig::new(LIVE, "");
    begin(&mut rig);
    let writer = rig.open("app.log");
    rig.remove("app.log");
    rig.append_to(&*writer, "three\n");
    assert_eq!(rig.run_for(Duration::from_secs(1)), ["three"]);
    assert_eq!(rig.metrics.extras.gauge("DeletedBytesHeld").get(), 14);
    rig.append_to(&*writer, "unfinished");
    assert_eq!(rig.run(), ["unfinished"]);
    assert_eq!(rig.machine.disk.open_files(), 0);
    assert_eq!(rig.metrics.extras.gauge("DeletedBytesHeld").get(), 0);
    assert_eq!(rig.exported(), []);
}

#[test]
fn an_editor_s_save_repeats_nothing() {
    let write_slowly = |rig: &mut Rig, name, content: &[u8], look: &dyn Fn(&mut Rig)| {
        for piece in content.chunks(content.len() / 3) {
            rig.append(name, piece);
            look(rig);
        }
    };
    for (style, count, looks) in
        (0..4).flat_map(|it| [(it, 3, true), (it, 300, true), (it, 3, false), (it, 300, false)])
    {
        println!("style {style}, {count} lines, looks: {looks}");
        in_every_setting(|rig, pause| {
            let lines = numbered("", 0..count);
            rig.append("app.log", text_of(&lines));
            assert_eq!(rig.poll(), lines);
            pause(rig);
            rig.append("app.log", "unread\n");
            let old = rig.content("app.log");
            let new = [&old[..], b"typed\n"].concat();
            let look = |rig: &mut Rig| {
                if looks {
                    rig.idle(Duration::from_millis(100))
                }
            };
            match style {
                0 => {
                    write_slowly(rig, "app.log.tmp", &old, &look);
                    rig.append("app.log.tmp", "typed\n");
                    rig.rename("app.log.tmp", "app.log");
                }
                1 | 2 => {
                    rig.rename("app.log", "app.log~");
                    look(rig);
                    write_slowly(rig, "app.log", &new, &look);
                    if style == 2 {
                        rig.remove("app.log~");
                    }
                }
                _ => {
                    rig.append("app.log~", old);
                    look(rig);
                    rig.truncate("app.log", 0);
                    look(rig);
                    write_slowly(rig, "app.log", &new, &look);
                    rig.remove("app.log~");
                }
            }
            rig.append("app.log", "later\n");
            assert_eq!(rig.run(), ["unread", "typed", "later"]);
        });
    }
}

#[test]
fn a_writer_that_still_has_the_replaced_file_loses_nothing() {
    let mut rig = Rig::new(LIVE, "");
    begin(&mut rig);
    let writer = rig.open("app.log");
    rig.append("new", "one\ntwo\ntyped\n");
    rig.rename("new", "app.log");
    assert_eq!(rig.poll(), ["typed"]);
    rig.append_to(&*writer, "three\n");
    assert_eq!(rig.run(), ["three"]);
}

#[test]
fn a_power_cut_takes_back_nothing_that_the_cursor_rests_on() {
    let changes: [fn(&Rig); 4] = [
        Rig::rotate,
        Rig::copytruncate,
        |rig| rig.remove("app.log"),
        |rig| {
            rig.append("new", rig.content("app.log"));
            rig.rename("new", "app.log");
        },
    ];
    for change in changes {
        in_every_setting(|rig, pause| {
            begin(rig);
            pause(rig);
            change(rig);
            assert_eq!(rig.run(), NOTHING);
            rig.cut_power(Survival::Nothing);
            rig.append("app.log", "three\n");
            assert_eq!(rig.run(), ["three"]);
        });
    }
}

#[test]
fn an_error_on_an_earlier_generation_delays_the_later_one() {
    for call in [Call::Open, Call::Read, Call::Sync, Call::Stat] {
        in_every_setting(|rig, pause| {
            begin(rig);
            pause(rig);
            rig.append("app.log", "three\n");
            rig.rotate();
            rig.append("app.log", "four\n");
            rig.machine.disk.fault_next(call, "app.log.1", Fault::Io);
            assert_eq!(rig.run(), ["three", "four"]);
        });
    }
}

#[test]
fn an_earlier_generation_is_tried_again_however_long_ago_it_failed() {
    let mut rig = Rig::new("app.log.*", "");
    begin(&mut rig);
    rig.append("app.log", "three\n");
    rig.rotate();
    rig.append("app.log", "four\n");
    rig.machine.disk.fault_next(Call::Sync, "app.log.1", Fault::Io);
    while rig.machine.disk.errors() == 0 {
        rig.machine.clock.advance(Duration::from_millis(10));
        rig.step().unwrap();
    }
    rig.machine.clock.advance(Duration::from_secs(600));
    assert_eq!(rig.run(), ["three", "four"]);
}

#[test]
fn a_log_that_was_cut_before_its_first_line_ended_comes_after_its_copy() {
    let mut rig = Rig::new("app.log.*", "");
    rig.append("app.log", "t");
    assert_eq!(rig.poll(), [""; 0]);
    rig.append("app.log", "wo\n");
    rig.copytruncate();
    rig.append("app.log", "three\n");
    assert_eq!(rig.run(), ["two", "three"]);
}
