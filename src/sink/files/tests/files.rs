//! Naming and rolling.

use super::*;

#[test]
fn full_files_get_consecutive_numbers() {
    let mut rig = rig("rollCount = 2");
    rig.put_words("a b c");
    rig.run();
    assert_eq!(rig.listing(), ["f.T00000: a b", "f.T00001.tmp: c"]);
    rig.put_words("d e");
    rig.pass(5);
    rig.stop();
    assert_eq!(rig.listing(), ["f.T00000: a b", "f.T00001: c d", "f.T00002: e"]);
}

#[test]
fn roll_size_counts_bodies_and_overshoots() {
    let mut rig = rig("rollSize = 5");
    rig.put_words("aa bb cc dd");
    rig.run();
    assert_eq!(rig.listing(), ["f.T00000: aa bb cc", "f.T00001.tmp: dd"]);
}

#[test]
fn timers_finish_files_without_further_events() {
    let mut rig = rig("rollInterval = 10; idleTimeout = 4");
    for (word, seconds) in [("a", 3), ("b", 3), ("c", 3), ("d", 1), ("e", 3)] {
        rig.put_words(word);
        rig.run();
        rig.pass(seconds);
    }
    assert_eq!(rig.listing(), ["f.T00000: a b c d", "f.T10000.tmp: e"]);
    rig.pass(1);
    assert_eq!(rig.listing(), ["f.T00000: a b c d", "f.T10000: e"]);
}

#[test]
fn prefixes_and_suffixes_are_flumes() {
    for (settings, in_use, finished) in [
        ("inUsePrefix = _; emptyInUseSuffix = true", "_f.T00000", "f.T00000"),
        ("inUsePrefix = open/; filePrefix = x/y", "open/x/y.T00000.tmp", "x/y.T00000"),
        ("fileSuffix = .log; inUseSuffix = ~", "f.T00000.log~", "f.T00000.log"),
        ("emptyInUseSuffix = true", "f.T00000", "f.T00000"),
        ("fileType = CompressedStream; codeC = gzip", "f.T00000.gz.tmp", "f.T00000.gz"),
        ("fileType = SequenceFile; codeC = lz4; fileSuffix = .s", "f.T00000.s.tmp", "f.T00000.s"),
    ] {
        let mut rig = rig(settings);
        let names = |rig: &Rig| String::from_iter(rig.files().into_keys());
        rig.put_words("a");
        rig.run();
        assert_eq!(names(&rig), in_use.replace('T', "17000000"));
        rig.stop();
        assert_eq!(names(&rig), finished.replace('T', "17000000"));
    }
}

#[test]
fn events_go_to_the_bucket_of_their_own_time() {
    let mut rig = rig("path = file:/out/%Y%m%d/%H%M; round = true; roundUnit = minute; \
                       roundValue = 10; timeZone = Asia/Kolkata");
    let at = |millis: u64| Event::new("x").with_header("timestamp", millis.to_string());
    rig.put([at(1_709_663_399_999), at(1_709_663_400_000), at(1_709_662_800_000)]);
    rig.run();
    assert_eq!(rig.listing(), ["20240305/2350/f.T00000.tmp: x x", "20240306/0000/f.T00001.tmp: x"]);
}

#[test]
fn the_least_recently_used_file_makes_room() {
    let mut rig = rig("filePrefix = %{k}; maxOpenFiles = 2");
    rig.put(keyed("a1 b1 a2 c1 a3 b2"));
    rig.run();
    let expected = ["a.T00000.tmp: a1 a2 a3", "b.T00001: b1", "b.T00003.tmp: b2", "c.T00002: c1"];
    assert_eq!(rig.listing(), expected);
}

#[test]
fn a_backlog_of_small_files_spans_groups_in_order() {
    let mut rig = rig("rollCount = 1");
    rig.put((0..600).map(|number| Event::new(number.to_string())));
    rig.run();
    let text = rig.files().into_values().flatten();
    assert!(text.eq((0..600).flat_map(|number| format!("{number}\n").into_bytes())));
    assert_eq!(rig.channel().stats().waiting, 0);
}

#[test]
fn an_event_that_can_have_no_path_is_a_dead_letter() {
    let mut rig = rig("path = file:/out/%Y; filePrefix = %{k}; inUsePrefix = .");
    let event = |body, k: &str| Event::new(body).with_header("k", k).with_header("timestamp", "1");
    rig.put([
        Event::new("timeless"),
        event("up", "../../etc/x"),
        event("joined", "./x"),
        event("good", "/etc//x"),
        event("long", &"x".repeat(250)),
        event("control", "a\nb"),
    ]);
    rig.run();
    rig.stop();
    assert_eq!(rig.listing(), ["1970/etc/x.T00001: good"]);
    let letters = rig.dead_letters();
    let expected = ["`timestamp`", "`..`", "out of the folder", "255 bytes", "control"];
    assert_eq!(letters.len(), expected.len());
    for ((body, reason), expected) in letters.iter().zip(expected) {
        assert!(reason.contains(expected), "{body}: {reason}");
    }
}

#[test]
fn a_missing_header_hides_no_file() {
    let mut rig = rig("filePrefix = %{k}");
    rig.put_words("a");
    rig.run();
    rig.stop();
    assert_eq!(rig.listing(), ["FlumeData.T00000: a"]);
}

#[test]
fn the_names_of_another_writer_are_left_to_it() {
    let mut rig = rig("");
    rig.append(&format!("/out/f.{START}"), "their finished");
    rig.append(&format!("/out/f.{START}.tmp"), "their open");
    rig.put_words("ours");
    rig.run();
    rig.kill();
    rig.run();
    let listing = rig.listing();
    assert_eq!(listing[..2], ["f.T00000: their finished", "f.T00000.tmp: their open"]);
    assert!(matches!(&listing[2..], [ours] if ours.ends_with(": ours") && !ours.contains("tmp")));
}

#[test]
fn numbers_never_go_back_with_the_clock() {
    let mut rig = rig("");
    for word in ["a", "b"] {
        rig.put_words(word);
        rig.run();
        rig.stop();
        rig.machine.clock.set_wall(std::time::UNIX_EPOCH);
    }
    assert_eq!(rig.listing(), ["f.T00000: a", "f.T00001: b"]);
}
