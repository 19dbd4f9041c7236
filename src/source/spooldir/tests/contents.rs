//! Which events a file's bytes become.

use base64::prelude::*;
use proptest::prelude::*;

use super::*;
use crate::config::Value;
use crate::format::charset::Charset;
use crate::format::transcode::encode;
use crate::testing::seeded;

pub(super) fn events_of(settings: &str, file: &[u8]) -> Vec<Event> {
    let mut fixture = Fixture::new(settings);
    fixture.write("a", file);
    fixture.work();
    assert_eq!(fixture.names(""), ["a.COMPLETED"]);
    let events = fixture.take_events();
    // The same events come from tiny reads, with a restart after every one.
    for read_size in [1, 3, 7] {
        let mut fixture = Fixture::new(&format!("{settings}\nbatchSize = 1"));
        fixture.config.read_size = read_size;
        fixture.write("a", file);
        for _ in &events {
            fixture.one_batch();
            fixture.source = None;
        }
        fixture.work();
        assert_eq!(fixture.take_events(), events, "reads of {read_size}");
    }
    events
}

#[track_caller]
fn check(settings: &str, file: &[u8], expected: &[impl AsRef<[u8]>]) {
    let shown = |bytes: &[u8]| bytes.escape_ascii().to_string();
    let bodies: Vec<_> = events_of(settings, file).iter().map(|it| shown(&it.body)).collect();
    assert_eq!(bodies, expected.iter().map(|it| shown(it.as_ref())).collect::<Vec<_>>());
}

#[test]
fn lines_end_at_a_line_feed_or_with_the_file() {
    check("", b"a\r\n\nb\rc\nd", &["a", "", "b\rc", "d"]);
    check("", b"a\rb\r\rc", &["a", "b", "", "c"]);
    check("deserializer.keepMarks = true", b"a\r\n\0\0b\x1A", &["a\r", "\0\0b\x1A"]);
}

#[test]
fn padding_is_in_no_event_and_ends_a_line_that_a_crash_cut_short() {
    check("", b"\0\0one\ntw\0\0\0\0\0three\r\n\0\0\0\x1A", &["one", "tw", "three"]);
}

#[test]
fn a_line_stays_whole_up_to_the_largest_event() {
    let (mut fixture, lines) = (Fixture::new(""), ["a".repeat(2520), "é".repeat(200_000)]);
    fixture.write("a", lines.join("\r\n"));
    assert_eq!((fixture.run(), fixture.count("LineSplitCount")), (lines.into(), 0));
}

#[test]
fn the_pieces_of_a_line_have_the_same_headers() {
    let events = events_of("deserializer.maxLineLength = 2\nbasenameHeader = true", b"abcd\r\n");
    assert_eq!(events, ["ab", "cd"].map(|body| Event::new(body).with_header("basename", "a")));
}

#[test]
fn a_long_line_is_split_and_counted() {
    let settings = "deserializer.maxLineLength = 4";
    check(settings, b"abcdefghij\n", &["abcd", "efgh", "ij"]);
    check(settings, b"abcd\nabcdefgh", &["abcd", "abcd", "efgh"]);
    check(settings, "中文中文中\nabc😀d".as_bytes(), &["中文中文", "中", "abc", "😀d"]);
    check(&format!("{settings}\nbufferMaxLineLength = 1"), "a😀".as_bytes(), &["a", "😀"]);

    let mut fixture = Fixture::new("deserializer.maxLineLength = 100");
    fixture.durable.as_mut().unwrap().max_event_size = 5;
    fixture.write("a", "ééééé\n");
    assert_eq!(fixture.run(), ["éé", "éé", "é"]);
    assert_eq!(fixture.count("LineSplitCount"), 2);
}

#[test]
fn character_sets_are_decoded_and_encoded() {
    check("inputCharset = GBK", b"\xD6\xD0\xCE\xC4\n\xD6\xD0", &["中文", "中"]);
    check("inputCharset = ISO-8859-1", b"\x80\xE9\n", &["\u{80}é"]);
    check("inputCharset = UTF-16", b"\x0A\x0A\0\n\0b", &["\u{A0A}", "b"]);
    check("inputCharset = UTF-16", b"\xFF\xFE\0\x0A\0\x01\n\0b\0\n\0", &["\u{A00}\u{100}", "b"]);
    check("deserializer.outputCharset = GBK", "中\n".as_bytes(), &[b"\xD6\xD0"]);
    let both = "inputCharset = ISO-8859-1\ndeserializer.outputCharset = ISO-8859-1";
    check(both, b"\xFF\xFE\x80", &[b"\xFF\xFE\x80"]);
}

#[test]
fn a_byte_order_mark_is_no_text_and_says_the_charset() {
    check("", "\u{FEFF}a\n\u{FEFF}b".as_bytes(), &["a", "b"]);
    check("", "\u{FEFF}".as_bytes(), &NOTHING);
    check("", b"\xFF\xFE\x0A\x4E\r\0\n\0\xFF\xFEb\0", &["上", "b"]);
    check("inputCharset = GBK", b"\xFE\xFF\0a\0\n", &["a"]);
}

#[test]
fn a_stray_byte_stays_in_its_line_and_is_counted() {
    check("", b"caf\xE9\nnext\n", &[&b"caf\xE9"[..], b"next"]);
    let mut fixture = Fixture::new("");
    fixture.write("a", b"caf\xE9 \xE0\n");
    fixture.work();
    assert_eq!((fixture.count("DecodeErrorCount"), fixture.set_aside()), (2, 0));
}

#[test]
fn a_file_that_is_no_text_is_set_aside_unread() {
    let mut fixture = Fixture::new("deletePolicy = immediate");
    fixture.write("a.zip", b"PK\x03\x04\x14\0\0\0\x08\0\x9B\xF1\n");
    fixture.write("b.log", b"o\0n\0e\0\n\0");
    assert_eq!(
        (fixture.run_patiently().len(), fixture.set_aside(), fixture.names("").len()),
        (0, 2, 2)
    );
}

#[test]
fn undecodable_bytes_are_replaced_or_left_out() {
    check("decodeErrorPolicy = REPLACE", b"a\xFFb\nc\xE4\xB8\n", &["a\u{FFFD}b", "c\u{FFFD}"]);
    check("decodeErrorPolicy = ignore", b"a\xFFb\nc\xE4\xB8", &["ab", "c"]);
}

#[test]
fn an_undecodable_file_is_set_aside_and_resumes_once_it_or_the_policy_is_corrected() {
    let mut fixture = Fixture::new("decodeErrorPolicy = FAIL");
    fixture.write("a", b"a1\na\xFF2\na3\n");
    fixture.write("b", b"b1\nb\xFF2\n");
    fixture.write("c", "c1\n");
    assert_eq!(fixture.run_patiently(), ["a1", "b1", "c1"]);
    assert_eq!(fixture.names(""), ["a", "b", "c.COMPLETED"]);
    assert_eq!((fixture.set_aside(), fixture.metrics.read_failures.get()), (2, 2));

    fixture.replace("a", "a1\na2\na3\n");
    assert_eq!(fixture.run_patiently(), ["a2", "a3"]);
    assert_eq!(fixture.set_aside(), 1);
    fixture.kill();
    fixture.config = Fixture::config("decodeErrorPolicy = IGNORE");
    assert_eq!(fixture.run(), ["b2"]);
    assert_eq!(
        (fixture.set_aside(), fixture.cursors(), fixture.count("DecodeErrorCount")),
        (0, 0, 1)
    );
}

#[test]
fn a_line_that_now_splits_differently_is_repeated_rather_than_lost() {
    let mut fixture = Fixture::new("deserializer.maxLineLength = 2\nbatchSize = 2");
    fixture.write("a", "x\nabcdefgh\n");
    fixture.one_batch();
    fixture.kill();
    fixture.config = Fixture::config("deserializer.maxLineLength = 5");
    assert_eq!(fixture.run(), ["x", "ab", "abcde", "fgh"]);
    assert_eq!(fixture.count("FileRestartCount"), 1);
}

#[test]
fn a_blob_is_a_whole_file_and_is_cut_only_on_request() {
    let blob = "deserializer = org.apache.flume.sink.solr.morphline.BlobDeserializer$Builder";
    check(blob, b"a\n\xFF\0b", &[b"a\n\xFF\0b"]);
    check(blob, b"", &[""]);
    check(&format!("{blob}\ndeserializer.maxBlobLength = 2"), b"abcde", &["ab", "cd", "e"]);

    let mut fixture = Fixture::new(blob);
    fixture.durable.as_mut().unwrap().max_event_size = 4;
    fixture.write("a", "12345");
    fixture.write("b", "1234");
    assert_eq!(fixture.run(), ["1234"]);
    assert_eq!(fixture.names(""), ["a", "b.COMPLETED"]);
}

pub(super) fn golden(name: &str) -> Vec<u8> {
    std::fs::read(format!("{}/tests/golden/spooldir/{name}", env!("CARGO_MANIFEST_DIR"))).unwrap()
}

/// What Flume 1.11 gave.
pub(super) fn golden_events(name: &str) -> Vec<Event> {
    let event = |line: &str| {
        let json: serde_json::Value = serde_json::from_str(line).unwrap();
        let body = BASE64_STANDARD.decode(json["body"].as_str().unwrap()).unwrap();
        let headers = json["headers"].as_object().unwrap().iter();
        headers
            .fold(Event::new(body), |it, (key, value)| it.with_header(key, value.as_str().unwrap()))
    };
    String::from_utf8(golden(name)).unwrap().lines().map(event).collect()
}

#[test]
fn avro_records_are_the_events_that_flume_gives() {
    for codec in ["null", "deflate", "snappy", "bzip2"] {
        let events = events_of("deserializer = avro", &golden(&format!("visits-{codec}.avro")));
        assert_eq!(events, golden_events("visits-hash.jsonl"), "{codec}");
    }
    let literal = "deserializer = AVRO\ndeserializer.schemaType = LITERAL";
    let events = events_of(literal, &golden("visits-null.avro"));
    assert_eq!(events[..1], golden_events("visits-literal.jsonl"));
    assert_eq!(events_of(literal, b""), []);
}

#[test]
fn a_cut_avro_file_is_set_aside_after_its_whole_blocks() {
    let (file, mut fixture) = (golden("visits-deflate.avro"), Fixture::new("deserializer = AVRO"));
    fixture.write("a", &file[..file.len() - 5]);
    fixture.write("b", "no Avro at all");
    fixture.work();
    assert_eq!(fixture.take_events(), golden_events("visits-hash.jsonl")[..6]);
    assert_eq!(fixture.set_aside(), 2);
    fixture.replace("a", &file);
    fixture.work();
    fixture.pass(11);
    fixture.work();
    assert_eq!(fixture.take_events(), golden_events("visits-hash.jsonl")[6..]);
}

proptest! {
    #![proptest_config(seeded(30))]

    #[test]
    fn any_text_comes_through_in_any_character_set(
        text in "[a\n中\u{4E0A}😀]{1,30}",
        charset in prop::sample::select(&["UTF-8", "UTF-16", "UTF-16LE", "GB18030"][..]),
        limit in 2..6usize,
    ) {
        let file = encode(&text, Charset::parse(charset).unwrap(), &mut Vec::new()).to_vec();
        let settings = format!("inputCharset = {charset}\ndeserializer.maxLineLength = {limit}");
        let events = events_of(&settings, &file);
        let bodies: Vec<_> = events.iter().map(|it| str::from_utf8(&it.body).unwrap()).collect();
        prop_assert!(bodies.iter().all(|body| body.encode_utf16().count() <= limit));
        prop_assert_eq!(bodies.concat(), text.replace('\n', ""));
    }

    #[test]
    fn any_bytes_give_the_same_events_however_they_are_read(
        file in prop::collection::vec(prop::sample::select(&b"\0\n1\x81\xD8\xDC\xE4\xB8"[..]), 0..30),
        charset in prop::sample::select(&["UTF-8", "UTF-16", "GB18030", "Shift_JIS"][..]),
    ) {
        let settings = "decodeErrorPolicy = REPLACE\ndeserializer.maxLineLength = 3";
        events_of(&format!("inputCharset = {charset}\n{settings}"), &file);
    }
}
