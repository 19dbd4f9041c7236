//! Wildcards in folders, and generations that are rotated into another folder.

use std::os::unix::fs::symlink;
use std::time::Duration;

use super::rig::*;
use super::rotator::Rotator;
use crate::config::Section;
use crate::format::archive::Archive;
use crate::source::taildir::{KEYS, configure};

#[test]
fn wildcards_in_folders_also_take_folders_that_are_made_later() {
    let names =
        ["app.log", "a/app.log", "app-1/app.log", "app-22/app.log", "a/b/app.log", "a*/app.log"];
    for (folder, taken) in [
        ("*", &[1, 2, 3, 5][..]),
        ("app-*", &[2, 3]),
        ("app-?", &[2]),
        ("*/b", &[4]),
        ("*/*", &[4]),
        ("*/**", &[1, 2, 3, 4, 5]),
        ("**/*-*2", &[3]),
        ("a*", &[1, 2, 3, 5]),
    ] {
        for is_later in [false, true] {
            let mut rig = Rig::new(&format!(r"{folder}/app\.log"), "");
            if is_later {
                assert_eq!(rig.run(), NOTHING);
            }
            names.iter().for_each(|name| rig.append(name, format!("{name}\n")));
            let (mut lines, mut expected) =
                (rig.run(), Vec::from_iter(taken.iter().map(|at| names[*at])));
            lines.sort();
            expected.sort();
            assert_eq!(lines, expected, "{folder}");
        }
    }
}

#[test]
fn a_star_follows_links_and_a_renamed_folder_keeps_its_positions() {
    let root = tempfile::tempdir().unwrap();
    let mut rig = Rig::in_folder(root.path(), r"*/app\.log.*", "syncFiles = false");
    rig.append("../elsewhere/app.log", "linked\n");
    symlink("../elsewhere", rig.path("link")).unwrap();
    symlink(".", rig.path("loop")).unwrap();
    assert_eq!(rig.run(), ["linked"]);
    rig.append("a/app.log", "one\n");
    assert_eq!(rig.run(), ["one"]);
    rig.rename("a", "b");
    assert_eq!(rig.run(), NOTHING);
    rig.kill();
    rig.append("b/app.log.1", "one\ntwo\n");
    rig.truncate("b/app.log", 0);
    assert_eq!(rig.run(), ["two"]);
}

#[test]
fn a_folder_that_looks_like_a_regular_expression_is_warned_of() {
    for (folder, warns) in
        [(".*", true), ("app-[0-9]+", true), ("(a|b)", true), ("*", false), ("Files (x86)", false)]
    {
        let text = format!("filegroups = g\nfilegroups.g = /logs/{folder}/.*[.]log");
        let problems = Section::parse_with_warnings(&text, KEYS, configure).1.to_string();
        assert_eq!(problems.contains("looks like a regular expression"), warns, "{folder}");
    }
}

#[test]
fn a_name_that_looks_like_a_shell_s_wildcard_is_warned_of() {
    for (name, warns) in [
        ("app*.log", true),
        ("app-*", true),
        ("app.*", false),
        (r"a\\d*", false),
        ("a[0-9]*", false),
    ] {
        let text = format!("filegroups = g\nfilegroups.g = /logs/app*/{name}");
        let problems = Section::parse_with_warnings(&text, KEYS, configure).1.to_string();
        assert_eq!(problems.contains("only repeats"), warns, "{name}");
    }
}

#[test]
fn generations_are_found_in_folders_below_and_in_named_ones() {
    let places =
        [("old/", ""), ("any/thing/", ""), ("../state/kept/", "oldDirs = /else ../state/kept")];
    let modes =
        [(false, None), (true, None), (false, Some(Archive::Gzip)), (true, Some(Archive::Gzip))];
    for ((folder, keys), (copies, packs)) in
        places.into_iter().flat_map(|it| modes.map(|mode| (it, mode)))
    {
        for pattern in [LIVE, r"**/app\.log.*"] {
            let rotator = Rotator { folder, copies, packs, ..Rotator::PLAIN };
            println!("{pattern}, {rotator:?}");
            let root = tempfile::tempdir().unwrap();
            let keys = format!("syncFiles = false\n{keys}");
            let mut rig = Rig::in_folder(root.path(), pattern, &keys);
            std::fs::create_dir_all(rig.path(folder)).unwrap();
            for (round, is_down) in numbered("", 0..15).chunks(5).zip([true, false, true]) {
                rig.append("app.log", text_of(&round[..1]));
                assert_eq!(rig.run(), round[..1]);
                if is_down {
                    rig.kill();
                }
                for line in round[1..].chunks(1) {
                    rig.append("app.log", text_of(line));
                    rotator.rotate(&rig);
                    // File times are no finer than the kernel's tick.
                    std::thread::sleep(Duration::from_millis(5));
                }
                assert_eq!(rig.run(), round[1..]);
            }
            assert_eq!(rig.count("FileVanishedCount"), 0);
        }
    }
}

#[test]
fn other_programs_logs_of_the_same_name_in_folders_below_are_left_alone() {
    for folder in ["", "kept/"] {
        let mut rig = Rig::new(LIVE, "");
        rig.append("kept/readme", "");
        rig.append("app.log", "banner\n");
        assert_eq!(rig.run(), ["banner"]);
        rig.kill();
        rig.append("nginx/app.log.1", "banner\nforeign\n");
        rig.append("nginx/app.log", "foreign\n");
        for line in ["one\n", "two\n"] {
            rig.append("app.log", line);
            Rotator { folder, packs: Some(Archive::Gzip), ..Rotator::PLAIN }.rotate(&rig);
        }
        rig.append("cron/app.log.1", "foreign\n");
        rig.append("old/app.log.2.gz", Archive::Gzip.pack(b"foreign\n"));
        assert_eq!(rig.run(), ["one", "two"]);
        rig.append("app.log", "three\n");
        assert_eq!(rig.run(), ["three"]);
    }
}

#[test]
fn a_log_that_was_last_seen_empty_is_followed_into_a_folder_named_for_old_logs() {
    let mut rig = Rig::new(LIVE, "");
    rig.append("app.log", "");
    assert_eq!(rig.run(), NOTHING);
    rig.kill();
    for line in ["one\n", "two\n"] {
        rig.append("app.log", line);
        Rotator { folder: "archive/", copies: true, ..Rotator::PLAIN }.rotate(&rig);
    }
    assert_eq!(rig.run(), ["one", "two"]);
}

#[test]
fn a_rotation_into_a_folder_out_of_sight_is_a_loss_and_no_repeat() {
    let mut rig = Rig::new(LIVE, "");
    rig.append("app.log", "one\n");
    assert_eq!(rig.run(), ["one"]);
    rig.kill();
    rig.append("app.log", "lost\n");
    rig.append("a/b/c/d/keep", "");
    Rotator { folder: "a/b/c/d/", ..Rotator::PLAIN }.rotate(&rig);
    rig.append("app.log", "two\n");
    assert_eq!(rig.run(), ["two"]);
    assert_eq!(["FileVanishedCount", "FileRestartCount"].map(|it| rig.count(it)), [1, 0]);
}

#[test]
fn a_folder_that_is_tailed_under_another_name_keeps_its_positions() {
    let root = tempfile::tempdir().unwrap();
    let mut rig = Rig::in_folder(root.path(), r"real/app\.log", "syncFiles = false");
    rig.append("real/app.log", "one\n");
    symlink("real", rig.path("link")).unwrap();
    assert_eq!(rig.run(), ["one"]);
    rig.reconfigure(r"link/app\.log", "syncFiles = false");
    rig.append("real/app.log", "two\n");
    assert_eq!(rig.run(), ["two"]);
    rig.kill();
    rig.append("real/app.log", "three\n");
    rig.rename("real/app.log", "real/app.log.1");
    assert_eq!(rig.run(), ["three"]);
}
