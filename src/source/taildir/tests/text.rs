//! Text as Windows and crashes leave it.

use std::time::Duration;

use super::fixture::*;
use crate::format::archive::Archive;
use crate::format::splitter::Splitter;
use crate::format::text::{Cutter, Format, Start};

const PAST_IDLE: Duration = Duration::from_secs(125);
const TRACE: &str = "multiline.startPattern = ^[0-9].*[a-z]$";

/// In UTF-8, UTF-16LE and UTF-16BE.
fn encodings(text: &str) -> [Vec<u8>; 3] {
    let wide = |bytes: fn(u16) -> [u8; 2]| text.encode_utf16().flat_map(bytes).collect();
    [text.into(), wide(u16::to_le_bytes), wide(u16::to_be_bytes)]
}

/// Checks what `text` gives in each encoding: whole, packed, and in pieces with restarts between.
#[track_caller]
fn check(keys: &str, text: &str, expected: &[&str]) {
    for (encoding, bytes) in encodings(&format!("\u{FEFF}{text}")).into_iter().enumerate() {
        let pieces = bytes.chunks(bytes.len() / 25 + 1).collect();
        let packed = Archive::Gzip.pack(&bytes);
        for (way, pieces) in [vec![&bytes[..]], vec![&packed], pieces].into_iter().enumerate() {
            let mut fixture = Fixture::new(LIVE, keys);
            for piece in pieces {
                fixture.kill();
                fixture.append("app.log", piece);
                fixture.idle(Duration::ZERO);
            }
            assert_eq!(fixture.run_for(PAST_IDLE), expected, "encoding {encoding}, way {way}");
        }
    }
}

#[test]
fn utf_16_with_a_mark_arrives_as_utf_8() {
    // The last three have the byte of LF, or of NUL, in one half.
    check(
        "",
        "één\r\n\r\n😀 中\n\u{10A}\u{A00}\u{100}\r\nlast",
        &["één", "", "😀 中", "\u{10A}\u{A00}\u{100}", "last"],
    );
    let lines = numbered("é", 0..100);
    check("", &text_of(&lines), &Vec::from_iter(lines.iter().map(String::as_str)));
}

#[test]
fn a_file_whose_lines_end_in_returns_alone_is_read_as_lines() {
    check("", "one\r\rtwo\r", &["one", "", "two"]);
    check(TRACE, "1 a\r at b\r2 c", &["1 a\n at b", "2 c"]);
    check("", "10%\r100%\ndone\r\n", &["10%\r100%", "done"]);
    let (mut fixture, lines) = (Fixture::new(LIVE, ""), numbered("", 0..200));
    for half in lines.chunks(100) {
        fixture.append("app.log", text_of(half).replace('\n', "\r"));
        assert_eq!(fixture.poll(), half);
    }
}

#[test]
fn a_position_in_the_middle_of_a_utf_16_line_ending_is_understood() {
    let mut fixture = Fixture::new(LIVE, "");
    fixture.append("app.log", &encodings("\u{FEFF}a\nb\n")[1]);
    let inode = fixture.inode("app.log");
    fixture.write_positions(format!(r#"[{{"inode":{inode},"pos":5,"file":"/logs/app.log"}}]"#));
    assert_eq!(fixture.run(), ["b"]);
}

#[test]
fn the_charset_key_is_for_files_without_a_mark() {
    for (charset, bytes, line) in [
        ("windows-1252", &b"caf\xE9 \x80\r\n"[..], "café €"),
        ("GBK", b"\xD6\xD0\n", "中"),
        ("UTF-16LE", b"a\0\n\0", "a"),
        ("UTF-16", b"\0a\0\n", "a"),
        ("Shift_JIS", b"\x95\x5C\xFF\n", "表\u{FFFD}"),
        ("GBK", "\u{FEFF}中\n".as_bytes(), "中"),
    ] {
        let mut fixture = Fixture::new(LIVE, &format!("inputCharset = {charset}"));
        fixture.append("app.log", bytes);
        assert_eq!(fixture.run(), [line], "{charset}");
    }
}

#[test]
fn marks_and_padding_reach_no_event_and_defeat_no_pattern() {
    for junk in
        ["\u{FEFF}", "\x1A", "\x1A\u{FEFF}", "\0", "\0\0\0", &"\0".repeat(63), &"\0".repeat(10_000)]
    {
        let text = format!("{junk}1 a\r\n at b\r\n{junk}2 c\r\n at d\r\n{junk}");
        check(TRACE, &text, &["1 a\r\n at b", "2 c\r\n at d"]);
        check("", &text, &["1 a", " at b", "2 c", " at d"]);
    }
    check(TRACE, "1 a\n\u{FEFF} at b\n\0\0 at c\x1A", &["1 a\n at b\n at c"]);
    check(
        "",
        "torn\0\0\0\0next\none\0two\ntorn again\0",
        &["torn", "next", "one\0two", "torn again"],
    );
}

#[test]
fn every_source_makes_the_same_lines_of_a_padded_text() {
    let junk = ["", "\r", "\r\r", "\0", "\0\0\r", "\r\0", "\x1A\r", "\u{FEFF}", "\0\0\0\0\0"];
    let (mut text, mut expected) = (String::new(), Vec::new());
    for (before, after) in junk.into_iter().flat_map(|before| junk.map(|after| (before, after))) {
        text += &format!("{before}a\0\r\x1Aé{after}\n\0{after}\n\r\n");
        expected.extend(["a\0\r\x1Aé", ""]);
    }
    check("", &text, &expected);

    let (text, format) = (text.as_bytes(), Format::default());
    let (mut spooled, mut sent) = (Vec::new(), Vec::new());
    let line = |bytes: &[u8]| String::from_utf8(bytes.into()).unwrap();
    let mut cutter = Cutter::new(format, Start::of(text, &format), 99);
    assert!(cutter.feed_all(text, true, |piece| spooled.push(line(piece.body))).is_ok());
    assert_eq!(spooled, expected);
    Splitter::new(format.input, 99).feed(text, |body, _| sent.push(line(body)));
    assert_eq!(sent, expected);
}

#[test]
fn a_file_in_wider_units_than_its_charset_waits_for_the_right_one() {
    let mut fixture = Fixture::new(LIVE, "");
    fixture.append("app.log", &encodings("one\r\ntwo\r\n")[1]);
    assert_eq!(fixture.run(), NOTHING);
    assert!(fixture.metrics.read_failures.get() > 0);
    fixture.reconfigure(LIVE, "inputCharset = UTF-16LE");
    assert_eq!(fixture.run(), ["one", "two"]);

    let mut fixture = Fixture::new(LIVE, "");
    fixture.append("app.log", b"\xFF\xFE\0\0a\0\0\0\n\0\0\0");
    assert_eq!(fixture.run(), NOTHING);
    assert!(fixture.metrics.read_failures.get() > 0);
}

#[test]
fn a_joined_event_whose_last_line_lacks_its_newline_arrives_whole() {
    check(TRACE, "1 a\n at b\n at c", &["1 a\n at b\n at c"]);
    let mut fixture = Fixture::new(LIVE, TRACE);
    fixture.append("app.log", "1 a\n at b\n at");
    assert_eq!(fixture.run(), NOTHING);
    fixture.append("app.log", " c\n2 begu");
    assert_eq!(fixture.run(), ["1 a\n at b\n at c"]);
}

#[test]
fn a_limit_cuts_no_character_in_two() {
    check("maxLineLength = 5", "aé中😀bc\r\nabcde\r\n", &["aé", "中", "😀b", "c", "abcde"]);
    check("maxLineLength = 1", "a😀\n", &["a", "😀"]);
}

#[test]
fn a_long_line_stays_whole_by_default() {
    let (mut fixture, line) = (Fixture::new(LIVE, ""), "é".repeat(1 << 20));
    fixture.channel = memory_channel(10);
    fixture.append("app.log", format!("{line}\n"));
    assert!(fixture.poll() == [line]);
}

#[test]
fn the_pieces_of_a_line_keep_the_first_piece_s_headers_through_a_restart() {
    let mut fixture = Fixture::new(LIVE, "maxLineLength = 4\nbyteOffsetHeader = true");
    fixture.append("app.log", "a\n0123456789");
    fixture.idle(Duration::ZERO);
    fixture.kill();
    fixture.append("app.log", "\nb\n");
    fixture.idle(Duration::ZERO);
    let offsets = fixture
        .take_events()
        .into_iter()
        .map(|it| it.headers.get("byteoffset").unwrap().to_owned());
    assert_eq!(Vec::from_iter(offsets), ["0", "2", "2", "2", "13"]);
}
