mod as_typed;

use std::time::Duration;

use super::*;

#[derive(Debug, PartialEq)]
enum Mode {
    Fast,
    Slow,
}
choices!(Mode { "fast" | "com.example.Fast" => Fast, "slow" => Slow });

keys! {
    /// The port.
    PORT: u16 = "port";
    /// Events in a batch.
    BATCH: usize = "batchSize", default("100"), alias(&["batch-size"]), batch_size();
    /// Events at most.
    CAPACITY: u64 = "capacity", default("100"), min(1);
    /// The pause.
    PAUSE: Millis = "sink.pause", default("1500"), min(10), clamp();
    /// The mode.
    MODE: Option<Mode> = "mode";
    /// Whether to.
    FLAG: bool = "flag", default("true");
    /// Any text.
    TEXT: Option<String> = "text";
    /// A number to keep quiet about.
    PIN: Option<u32> = "pin", secret();
    /// Headers.
    HEADERS: String = "headers.<group>.<key>";
    /// Not needed.
    OLD: Ignored = "old";
    /// Encrypt the volume.
    ENCRYPTION: Refused = "encryption.<key>";
}

/// Reads `key` from `text`, and gives the problems as they are shown.
fn read<T: Value>(text: &str, key: Key<T>) -> (Option<T::Output>, String) {
    let (value, problems) = Section::parse_with_warnings(text, KEYS, |section| section.get(key));
    (value, problems.to_string())
}

#[test]
fn values_defaults_and_aliases() {
    assert_eq!(read("port = +80 ", PORT), (Some(80), String::new()));
    assert_eq!(read("batch-size = 7", BATCH).0, Some(7));
    assert_eq!(read("batch-size = 7\nbatchSize = 8", BATCH).0, Some(8));
    assert_eq!(read("old = x", PAUSE), (Some(Duration::from_millis(1500)), String::new()));
    assert_eq!(read("", MODE).0, Some(None));
    assert_eq!(read("mode = SLOW", MODE).0, Some(Some(Mode::Slow)));
    assert_eq!(read("mode = com.example.Fast", MODE).0, Some(Some(Mode::Fast)));
}

#[test]
fn an_error_shows_its_line() {
    let expected = "\
error: `port`: must be at most 65535
 --> settings:2:8
  |
2 | port = 70000
  |        ^^^^^";
    assert_eq!(read("# first\r\nport = 70000\r\n", PORT), (None, expected.into()));
}

#[test]
fn problems_after_the_first_are_reported_too() {
    let (_, shown) = read("batchSize = many\nmode = odd\nencryption.activeKey = k", BATCH);
    for expected in ["`batchSize`: expected", "`fast` or `slow`", "Encrypt the", "needs `port`"] {
        assert!(shown.contains(expected), "{shown}");
    }
}

#[test]
fn a_bad_value_that_is_used_never_gives_the_default() {
    for (text, cause) in [("capacity = lots", "whole number"), ("capacity = -1", "at least 1")] {
        let (value, shown) = read(text, CAPACITY);
        assert!(value.is_none() && shown.contains(cause), "{shown}");
    }
    assert_eq!(read("flag = ture", FLAG).0, None);
    assert_eq!(read("sink.pause = soon", PAUSE).0, None);
    assert_eq!(read("sink.pause = 1", PAUSE).0, Some(Duration::from_millis(10)));
    let (value, shown) = read("mode = odd", CAPACITY);
    assert!(value == Some(100) && shown.contains("nothing uses it"), "{shown}");
}

#[test]
fn an_unknown_key_gets_a_suggestion_and_no_effect() {
    for (key, meant) in [
        ("batchsize", "batchSize"),
        ("capcity", "capacity"),
        ("pause", "sink.pause"),
        ("hdfs.batchSize", "batchSize"),
        ("header.g.k", "headers.g.k"),
    ] {
        let (value, shown) = read(&format!("{key} = 5"), BATCH);
        assert_eq!(value, Some(100));
        assert!(shown.contains(&format!("did you mean `{meant}`?")), "{shown}");
    }
    for unrelated in ["colour = 5", "other.pause = 5"] {
        assert!(!read(unrelated, BATCH).1.contains("did you mean"));
    }
}

#[test]
fn families_and_nested_sections() {
    let text = "headers.g.a.b = 1\nheaders.g.c = 2\nheaders.h.c = 3\ninner.port = 9";
    let (read, problems) = Section::parse_with_warnings(text, KEYS, |section| {
        Ok((section.family(HEADERS.of("g"))?, section.nested("inner", KEYS).get(PORT)?))
    });
    assert_eq!(read, Some((vec![("a.b".into(), "1".into()), ("c".into(), "2".into())], 9)));
    assert!(problems.to_string().starts_with("warning: nothing uses `headers.h.c`"));
}

#[test]
fn secrets_are_never_shown() {
    for text in [
        "pin = hunter2",
        "pim = hunter2",
        "encryption.key = hunter2",
        "keystore-password = hunter2",
        "port = s3a://id:hunter2@bucket",
    ] {
        let (_, shown) = read(text, PIN);
        assert!(shown.contains("settings:1") && !shown.contains("hunter2"), "{shown}");
    }
}
