//! What users of Flume's TAILDIR rely on.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value, json};

use super::fixture::*;
use crate::config::Section;
use crate::source::taildir::{KEYS, configure};

#[test]
fn returns_at_a_line_s_end_are_removed_and_blank_lines_are_events() {
    let mut fixture = Fixture::new(LIVE, "");
    fixture.append("app.log", b"p\nq\rr\ns\r\n\n\r\r\n\xff\0\n");
    fixture.idle(Default::default());
    let bodies: Vec<_> = fixture.take_events().into_iter().map(|event| event.body).collect();
    assert_eq!(bodies, [&b"p"[..], b"q\rr", b"s", b"", b"", b"\xff"]);
}

#[test]
fn half_a_line_waits_for_its_ending() {
    let mut fixture = Fixture::new(LIVE, "");
    fixture.append("app.log", "one\ntw");
    assert_eq!(fixture.run(), ["one"]);
    fixture.append("app.log", "o\n");
    assert_eq!(fixture.poll(), ["two"]);
}

#[test]
fn headers_give_the_offset_the_file_and_the_group_s_values() {
    let keys =
        "byteOffsetHeader = true\nfileHeader = true\nfileHeaderKey = from\nheaders.g.a.b = c";
    let mut fixture = Fixture::new(LIVE, keys);
    fixture.append("app.log", "ab\ncde\n");
    fixture.idle(Default::default());
    fixture.append("app.log", "f\n");
    fixture.rotate();
    fixture.idle(Default::default());
    let headers: Vec<_> =
        fixture.take_events().into_iter().map(|event| json!(event.headers)).collect();
    let expected = |offset| json!({"a.b": "c", "byteoffset": offset, "from": "/logs/app.log"});
    assert_eq!(headers, ["0", "3", "7"].map(expected));
}

#[test]
fn skip_to_end_spares_a_file_that_the_position_file_has() {
    let mut fixture = Fixture::new(".*", "skipToEnd = true");
    fixture.append("a", "a1\na2\n");
    fixture.append("b", "b1\nb2\nb");
    fixture.write_positions(
        json!([{"inode": fixture.inode("a"), "pos": 3, "file": "/logs/a"}]).to_string(),
    );
    assert_eq!(fixture.run(), ["a2"]);
    fixture.append("b", "3\n");
    assert_eq!(fixture.poll(), ["b3"]);
}

#[test]
fn files_alternate_after_max_batch_count() {
    let mut fixture = Fixture::new(r"file\d", "batchSize = 2\nmaxBatchCount = 1");
    fixture.append("file1", "a1\na2\na3\na4\n");
    fixture.append("file2", "b1\nb2\nb3\nb4\n");
    assert_eq!(fixture.poll(), ["a1", "a2", "b1", "b2", "a3", "a4", "b3", "b4"]);
    assert_eq!(fixture.metrics.batches_accepted.get(), 4);
    assert_eq!(fixture.metrics.events_accepted.get(), 8);
}

#[test]
fn unlike_in_flume_a_file_renamed_within_the_pattern_is_not_sent_again() {
    let mut fixture = Fixture::new(ALL, "");
    fixture.append("app.log", "one\n");
    assert_eq!(fixture.poll(), ["one"]);
    fixture.rename("app.log", "app.log.1");
    assert_eq!(fixture.run(), NOTHING);
    assert_eq!(fixture.exported(), [("/logs/app.log.1".into(), 4)]);
}

#[test]
fn events_and_positions_are_those_that_flume_recorded() {
    let golden = |name: &str| {
        let path = format!("{}/tests/golden/taildir/{name}", env!("CARGO_MANIFEST_DIR"));
        std::fs::read_to_string(path).unwrap().replace("/var/log/app", "/logs")
    };
    let keys = "fileHeader = true\nbyteOffsetHeader = true\nheaders.g.group = app";
    let mut fixture = Fixture::new(".*log", keys);
    for name in ["empty.log", "error.log", "access.log"] {
        fixture.append(name, golden(name));
    }
    fixture.idle(Default::default());
    let events = fixture.take_events().into_iter();
    let events = events.map(|it| json!({"headers": it.headers, "body": STANDARD.encode(it.body)}));
    let expected = golden("expected.jsonl");
    let expected = expected.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    assert_eq!(Vec::from_iter(events), Vec::from_iter(expected));

    fixture.stop();
    let mut positions = golden("taildir_position.json");
    for (inode, name) in
        [("805107", "empty.log"), ("805106", "error.log"), ("805105", "access.log")]
    {
        positions = positions.replace(inode, &fixture.inode(name).to_string());
    }
    let exported = fixture.disk.read(POSITIONS.as_ref(), 1 << 20).unwrap();
    let (json, end) = exported.split_at(exported.len() - 65);
    assert_eq!([json, end.trim_ascii_start()].concat(), positions.as_bytes());
}

#[test]
fn the_pattern_is_for_the_whole_name_and_two_stars_are_any_folders() {
    let lines_for = |pattern| {
        let mut fixture = Fixture::new(pattern, "");
        for name in ["a.log", ".b.log", "c.logs", "x/d.log", "x/y/e.log", "y/f.log", "z.log/g"] {
            fixture.append(name, format!("{name}\n"));
        }
        let mut lines = fixture.poll();
        fixture.append("new/y/h.log", "new\n");
        lines.extend(fixture.run());
        lines
    };
    assert_eq!(lines_for(r".*\.log"), ["a.log", ".b.log"]);
    assert_eq!(lines_for(r"**/[^.]\.log"), ["a.log", "x/d.log", "x/y/e.log", "y/f.log", "new"]);
    assert_eq!(lines_for(r"**/y/.*"), ["x/y/e.log", "y/f.log", "new"]);
}

#[test]
fn bad_settings_are_refused_with_their_cause() {
    for (keys, cause) in [
        ("filegroups.g = /logs/*.log", r"write `.*\.log`"),
        ("filegroups.g = /logs/", "a pattern for file names"),
        ("filegroups.g = /logs/app(", "a group is not closed"),
        ("filegroups.other = /logs/a", "`filegroups.g` is not set"),
        (
            "filegroups.g = /a\nmultiline.startPattern = a\nmultiline.continuePattern = b",
            "not both",
        ),
    ] {
        let text = format!("filegroups = g\n{keys}");
        let problems = Section::parse(&text, KEYS, configure).unwrap_err().to_string();
        assert!(problems.contains(cause), "{problems}");
    }
}
