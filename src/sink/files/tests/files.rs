//! Naming and rolling.

use super::*;

#[test]
fn full_files_get_consecutive_numbers() {
    let mut fixture = fixture("rollCount = 2");
    fixture.put_words("a b c");
    fixture.run();
    assert_eq!(fixture.listing(), ["f.T00000: a b", "f.T00001.tmp: c"]);
    fixture.put_words("d e");
    fixture.pass(5);
    fixture.stop();
    assert_eq!(fixture.listing(), ["f.T00000: a b", "f.T00001: c d", "f.T00002: e"]);
}

#[test]
fn roll_size_counts_bodies_and_overshoots() {
    let mut fixture = fixture("rollSize = 5");
    fixture.put_words("aa bb cc dd");
    fixture.run();
    assert_eq!(fixture.listing(), ["f.T00000: aa bb cc", "f.T00001.tmp: dd"]);
}

#[test]
fn timers_finish_files_without_further_events() {
    let mut fixture = fixture("rollInterval = 10; idleTimeout = 4");
    for (word, seconds) in [("a", 3), ("b", 3), ("c", 3), ("d", 1), ("e", 3)] {
        fixture.put_words(word);
        fixture.run();
        fixture.pass(seconds);
    }
    assert_eq!(fixture.listing(), ["f.T00000: a b c d", "f.T10000.tmp: e"]);
    fixture.pass(1);
    assert_eq!(fixture.listing(), ["f.T00000: a b c d", "f.T10000: e"]);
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
        let mut fixture = fixture(settings);
        let names = |fixture: &Fixture| String::from_iter(fixture.files().into_keys());
        fixture.put_words("a");
        fixture.run();
        assert_eq!(names(&fixture), in_use.replace('T', "17000000"));
        fixture.stop();
        assert_eq!(names(&fixture), finished.replace('T', "17000000"));
    }
}

#[test]
fn events_go_to_the_bucket_of_their_own_time() {
    let mut fixture = fixture(
        "path = file:/out/%Y%m%d/%H%M; round = true; roundUnit = minute; \
                       roundValue = 10; timeZone = Asia/Kolkata",
    );
    let at = |millis: u64| Event::new("x").with_header("timestamp", millis.to_string());
    fixture.put([at(1_709_663_399_999), at(1_709_663_400_000), at(1_709_662_800_000)]);
    fixture.run();
    assert_eq!(
        fixture.listing(),
        ["20240305/2350/f.T00000.tmp: x x", "20240306/0000/f.T00001.tmp: x"]
    );
}

#[test]
fn the_least_recently_used_file_makes_room() {
    let mut fixture = fixture("filePrefix = %{k}; maxOpenFiles = 2");
    fixture.put(keyed("a1 b1 a2 c1 a3 b2"));
    fixture.run();
    let expected = ["a.T00000.tmp: a1 a2 a3", "b.T00001: b1", "b.T00003.tmp: b2", "c.T00002: c1"];
    assert_eq!(fixture.listing(), expected);
}

#[test]
fn a_backlog_of_small_files_spans_groups_in_order() {
    let mut fixture = fixture("rollCount = 1");
    fixture.put((0..600).map(|number| Event::new(number.to_string())));
    fixture.run();
    let text = fixture.files().into_values().flatten();
    assert!(text.eq((0..600).flat_map(|number| format!("{number}\n").into_bytes())));
    assert_eq!(fixture.channel().stats().waiting, 0);
}

#[test]
fn an_event_that_can_have_no_path_is_a_dead_letter() {
    let mut fixture = fixture("path = file:/out/%Y; filePrefix = %{k}; inUsePrefix = .");
    let event = |body, k: &str| Event::new(body).with_header("k", k).with_header("timestamp", "1");
    fixture.put([
        Event::new("timeless"),
        event("up", "../../etc/x"),
        event("joined", "./x"),
        event("good", "/etc//x"),
        event("long", &"x".repeat(250)),
        event("control", "a\nb"),
    ]);
    fixture.run();
    fixture.stop();
    assert_eq!(fixture.listing(), ["1970/etc/x.T00001: good"]);
    let letters = fixture.dead_letters();
    let expected = ["`timestamp`", "`..`", "out of the folder", "255 bytes", "control"];
    assert_eq!(letters.len(), expected.len());
    for ((body, reason), expected) in letters.iter().zip(expected) {
        assert!(reason.contains(expected), "{body}: {reason}");
    }
}

#[test]
fn a_missing_header_hides_no_file() {
    let mut fixture = fixture("filePrefix = %{k}");
    fixture.put_words("a");
    fixture.run();
    fixture.stop();
    assert_eq!(fixture.listing(), ["FlumeData.T00000: a"]);
}

#[test]
fn the_names_of_another_writer_are_left_to_it() {
    let mut fixture = fixture("");
    fixture.append(&format!("/out/f.{START}"), "their finished");
    fixture.append(&format!("/out/f.{START}.tmp"), "their open");
    fixture.put_words("ours");
    fixture.run();
    fixture.kill();
    fixture.run();
    let listing = fixture.listing();
    assert_eq!(listing[..2], ["f.T00000: their finished", "f.T00000.tmp: their open"]);
    assert!(matches!(&listing[2..], [ours] if ours.ends_with(": ours") && !ours.contains("tmp")));
}

#[test]
fn numbers_never_go_back_with_the_clock() {
    let mut fixture = fixture("");
    for word in ["a", "b"] {
        fixture.put_words(word);
        fixture.run();
        fixture.stop();
        fixture.machine.clock.set_wall(std::time::UNIX_EPOCH);
    }
    assert_eq!(fixture.listing(), ["f.T00000: a", "f.T00001: b"]);
}
