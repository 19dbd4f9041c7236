//! Wildcards in folders, and generations that are rotated into another folder.

use std::os::unix::fs::symlink;
use std::time::Duration;

use super::fixture::*;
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
            let mut fixture = Fixture::new(&format!(r"{folder}/app\.log"), "");
            if is_later {
                assert_eq!(fixture.run(), NOTHING);
            }
            names.iter().for_each(|name| fixture.append(name, format!("{name}\n")));
            let (mut lines, mut expected) =
                (fixture.run(), Vec::from_iter(taken.iter().map(|at| names[*at])));
            lines.sort();
            expected.sort();
            assert_eq!(lines, expected, "{folder}");
        }
    }
}

#[test]
fn a_star_follows_links_and_a_renamed_folder_keeps_its_positions() {
    let root = tempfile::tempdir().unwrap();
    let mut fixture = Fixture::in_folder(root.path(), r"*/app\.log.*", "syncFiles = false");
    fixture.append("../elsewhere/app.log", "linked\n");
    symlink("../elsewhere", fixture.path("link")).unwrap();
    symlink(".", fixture.path("loop")).unwrap();
    assert_eq!(fixture.run(), ["linked"]);
    fixture.append("a/app.log", "one\n");
    assert_eq!(fixture.run(), ["one"]);
    fixture.rename("a", "b");
    assert_eq!(fixture.run(), NOTHING);
    fixture.kill();
    fixture.append("b/app.log.1", "one\ntwo\n");
    fixture.truncate("b/app.log", 0);
    assert_eq!(fixture.run(), ["two"]);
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
            let mut fixture = Fixture::in_folder(root.path(), pattern, &keys);
            std::fs::create_dir_all(fixture.path(folder)).unwrap();
            for (round, is_down) in numbered("", 0..15).chunks(5).zip([true, false, true]) {
                fixture.append("app.log", text_of(&round[..1]));
                assert_eq!(fixture.run(), round[..1]);
                if is_down {
                    fixture.kill();
                }
                for line in round[1..].chunks(1) {
                    fixture.append("app.log", text_of(line));
                    rotator.rotate(&fixture);
                    // File times are no finer than the kernel's tick.
                    std::thread::sleep(Duration::from_millis(5));
                }
                assert_eq!(fixture.run(), round[1..]);
            }
            assert_eq!(fixture.count("FileVanishedCount"), 0);
        }
    }
}

#[test]
fn other_programs_logs_of_the_same_name_in_folders_below_are_left_alone() {
    for folder in ["", "kept/"] {
        let mut fixture = Fixture::new(LIVE, "");
        fixture.append("kept/readme", "");
        fixture.append("app.log", "banner\n");
        assert_eq!(fixture.run(), ["banner"]);
        fixture.kill();
        fixture.append("nginx/app.log.1", "banner\nforeign\n");
        fixture.append("nginx/app.log", "foreign\n");
        for line in ["one\n", "two\n"] {
            fixture.append("app.log", line);
            Rotator { folder, packs: Some(Archive::Gzip), ..Rotator::PLAIN }.rotate(&fixture);
        }
        fixture.append("cron/app.log.1", "foreign\n");
        fixture.append("old/app.log.2.gz", Archive::Gzip.pack(b"foreign\n"));
        assert_eq!(fixture.run(), ["one", "two"]);
        fixture.append("app.log", "three\n");
        assert_eq!(fixture.run(), ["three"]);
    }
}

#[test]
fn a_log_that_was_last_seen_empty_is_followed_into_a_folder_named_for_old_logs() {
    let mut fixture = Fixture::new(LIVE, "");
    fixture.append("app.log", "");
    assert_eq!(fixture.run(), NOTHING);
    fixture.kill();
    for line in ["one\n", "two\n"] {
        fixture.append("app.log", line);
        Rotator { folder: "archive/", copies: true, ..Rotator::PLAIN }.rotate(&fixture);
    }
    assert_eq!(fixture.run(), ["one", "two"]);
}

#[test]
fn a_rotation_into_a_folder_out_of_sight_is_a_loss_and_no_repeat() {
    let mut fixture = Fixture::new(LIVE, "");
    fixture.append("app.log", "one\n");
    assert_eq!(fixture.run(), ["one"]);
    fixture.kill();
    fixture.append("app.log", "lost\n");
    fixture.append("a/b/c/d/keep", "");
    Rotator { folder: "a/b/c/d/", ..Rotator::PLAIN }.rotate(&fixture);
    fixture.append("app.log", "two\n");
    assert_eq!(fixture.run(), ["two"]);
    assert_eq!(["FileVanishedCount", "FileRestartCount"].map(|it| fixture.count(it)), [1, 0]);
}

#[test]
fn a_folder_that_is_tailed_under_another_name_keeps_its_positions() {
    let root = tempfile::tempdir().unwrap();
    let mut fixture = Fixture::in_folder(root.path(), r"real/app\.log", "syncFiles = false");
    fixture.append("real/app.log", "one\n");
    symlink("real", fixture.path("link")).unwrap();
    assert_eq!(fixture.run(), ["one"]);
    fixture.reconfigure(r"link/app\.log", "syncFiles = false");
    fixture.append("real/app.log", "two\n");
    assert_eq!(fixture.run(), ["two"]);
    fixture.kill();
    fixture.append("real/app.log", "three\n");
    fixture.rename("real/app.log", "real/app.log.1");
    assert_eq!(fixture.run(), ["three"]);
}
