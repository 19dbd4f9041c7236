use proptest::prelude::*;

use super::*;
use crate::config::Value;
use crate::testing::seeded;

/// The bodies, which must be the same wherever reads end.
fn lines(format: Format, file: &[u8]) -> Vec<Vec<u8>> {
    let start = Start::of(file, &format);
    assert_eq!(start.not_text, None);
    let read = |size: usize| {
        let (mut cutter, mut found) = (Cutter::new(format, start, 1 << 20), Vec::new());
        let mut pending = Vec::new();
        for read in file[start.bom_len..].chunks(size).chain([&[][..]]) {
            pending.extend(read);
            let each = |piece: Piece<'_>| found.push(piece.body.to_vec());
            let taken = cutter.feed_all(&pending, read.is_empty(), each).unwrap();
            pending.drain(..taken);
        }
        found
    };
    let whole = read(usize::MAX);
    (1..4).for_each(|size| assert_eq!(read(size), whole, "reads of {size}"));
    whole
}

/// In UTF-8, and in UTF-16 of either order.
#[track_caller]
fn check(text: &str, expected: &[&str]) {
    let units = || [0xFEFF].into_iter().chain(text.encode_utf16());
    let little = Vec::from_iter(units().flat_map(u16::to_le_bytes));
    for file in [text.into(), little, units().flat_map(u16::to_be_bytes).collect()] {
        let found = lines(Format::default(), &file);
        let found = Vec::from_iter(found.iter().map(|it| str::from_utf8(it).unwrap()));
        assert_eq!(found, expected, "{}", file.escape_ascii());
    }
}

#[test]
fn every_kind_of_line_end_gives_the_same_lines() {
    for end in ["\n", "\r\n", "\r\r\n", "\r"] {
        check(&["a", "", "中，b", ""].join(end), &["a", "", "中，b"]);
        check(&["", "a", "b"].join(end), &["", "a", "b"]);
        check(&["a", "", ""].join(end), &["a", ""]);
    }
    check("10%\r20%\r\nb\n", &["10%\r20%", "b"]);
}

#[test]
fn marks_and_padding_are_no_part_of_a_line() {
    check("\u{FEFF}\u{FEFF}a\n\u{FEFF}b\nc \u{FEFF}d\n", &["a", "b", "c d"]);
    check("a\r\n\x1A", &["a"]);
    check("a\x1A", &["a"]);
    check("a\n\x1Ab\n\x1A\r\n", &["a", "b"]);
    check("\0\0\0\0\0a\n\0b\0\0\r\n\0\0\0\0\0\0", &["a", "b"]);
    check("cut sho\0\0\0\0\0\u{FEFF}next\n", &["cut sho", "next"]);
    check("one\0two\0\0\0three\x1Afour\n", &["one\0two\0\0\0three\x1Afour"]);
    ["", "\u{FEFF}", "\0\0\0\0", "\x1A"].into_iter().for_each(|text| check(text, &[]));
    for padding in [0, 0x1A] {
        assert_eq!(lines(Format::default(), &[0xFF, 0xFE, b'a', 0, padding]), [b"a"]);
    }
    let keep = Format { control_chars: ControlChars::Keep, ..Format::default() };
    assert_eq!(lines(keep, b"\0ab\r\n\x1A"), [&b"\0ab\r"[..], b"\x1A"]);
}

#[test]
fn a_mark_wins_over_the_charset_and_stray_bytes_stay() {
    let gbk = Format { input: Charset::parse("GBK").unwrap(), ..Format::default() };
    assert_eq!(lines(gbk, "\u{FEFF}中".as_bytes()), ["中".as_bytes()]);
    assert_eq!(lines(gbk, b"\xD6\xD0\xD6\na"), ["中\u{FFFD}".as_bytes(), b"a"]);
    let file = b"caf\xE9\n\xEF\xBB\n\xEF";
    assert_eq!(lines(Format::default(), file), [&b"caf\xE9"[..], b"\xEF\xBB", b"\xEF"]);
}

#[test]
fn what_is_no_text_is_named() {
    let tar = [&b"a.log"[..], &[0; 252], b"ustar\x0000", &[0; 247], b"line\n"].concat();
    for (file, expected) in [
        (&b"\xFF\xFE\0\0a\0\0\0"[..], Some(NotText::Utf32)),
        (b"a\0b\0c\0\n\0", Some(NotText::UnmarkedUtf16)),
        (b"\0a\0b\0c\0\n", Some(NotText::UnmarkedUtf16)),
        (b"PK\x03\x04\x14\0\0\0\x08\0\x9B\xF1", Some(NotText::Binary)),
        (&tar, Some(NotText::Tar)),
        (b"a\x01b\x02c\x03\n", None),
        (b"\x1B[1mcaf\xE9\x01\n", None),
    ] {
        assert_eq!(Start::of(file, &Format::default()).not_text, expected);
    }
}

proptest! {
    #![proptest_config(seeded(300))]

    #[test]
    fn a_limit_only_cuts_lines_wherever_reads_end(
        file in prop::collection::vec(prop::sample::select(&b"\0\0\n\r\x1Aa\xEF\xBB\xBF\xF0"[..]), 0..40),
        limit in 1..5usize,
    ) {
        let file = [b"text", &file[..]].concat();
        let pieces = lines(Format { max_length: Some(limit), ..Format::default() }, &file);
        prop_assert!(pieces.iter().all(|piece| piece.len() <= 4 * limit));
        prop_assert_eq!(pieces.concat(), lines(Format::default(), &file).concat());
    }
}
