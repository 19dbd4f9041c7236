//! The interceptors that read a body's content: `json` and `route`.

use super::{Fixture, assert_refused, interceptor};
use crate::engine::event::Event;

/// The headers that a body gets, and how many interceptors could not process it.
#[track_caller]
fn headers(kind: &str, keys: &[&str], event: Event) -> (String, u64) {
    let fixture = Fixture::new(&interceptor(kind, keys));
    let [passed] = &fixture.pass(std::slice::from_ref(&event))[..] else {
        panic!("{event:?} is gone")
    };
    assert_eq!(passed.body, event.body);
    let pairs: Vec<_> = passed.headers.iter().map(|(name, it)| format!("{name}={it}")).collect();
    (pairs.join(" "), fixture.count("InterceptorFailureCount"))
}

#[test]
fn json_is_one_object_or_array_however_the_file_was_saved() {
    let deep = ["[".repeat(400), "]".repeat(400)].concat();
    let valid = ["{}", "\u{feff}{\"a\":1}\r", " [1, {\"b\": 1e999}] ", &deep].map(Event::new);
    let invalid = ["", "12", "\"a\"", "{\"a\":1", "{\"a\":1}{}", "{a:1}", "{\"a\":[1,]}"];
    let events = [&invalid.map(Event::new)[..], &[Event::new(b"[\"\xff\"]")], &valid].concat();
    for (policy, counter, passed) in [
        ("drop", "EventFilteredCount", &valid[..]),
        ("dead_letter", "EventRejectedCount", &valid[..]),
        ("keep", "InterceptorFailureCount", &events[..]),
    ] {
        let fixture = Fixture::new(&interceptor("json", &[&format!("onInvalid = {policy}")]));
        assert_eq!((&fixture.pass(&events)[..], fixture.count(counter)), (passed, 8), "{policy}");
    }
}

#[test]
fn json_may_follow_a_prefix() {
    let fixture = Fixture::new(&interceptor("json", &[r"prefix = \\d{13}\\|", "headers.a = a"]));
    let bodies = ["1549728000000|{\"a\":1}", "{\"a\":1}", "x1549728000000|{}", "1549728000000|{"];
    assert_eq!(
        fixture.pass(&bodies.map(Event::new)),
        [Event::new(bodies[0]).with_header("a", "1")]
    );
}

#[test]
fn fields_become_headers() {
    let body =
        r#"{"s":"é\u00e9\"","n":1.50,"no":null,"o":{"l":[{"id":7}]},"a.b":true,"\u0064":1,"d":2}"#;
    let event = || Event::new(body).with_header("n", "old");
    for (keys, expected) in [
        (
            &["headers.x = s", "headers.y = o.l.0.id", "headers.z = a.b"][..],
            "n=old x=éé\" y=7 z=true",
        ),
        (&["headers.n = no", "headers.x = o.l.1", "headers.y = s.t", "headers.z = d"], "n=old z=2"),
        (&["allFields = true", "headers.s = d"], r#"a.b=true d=2 n=1.50 o={"l":[{"id":7}]} s=2"#),
        (&["headers.n = d", "headers.x = d", "preserveExisting = true"], "n=old x=2"),
    ] {
        assert_eq!(headers("json", keys, event()), (expected.into(), 0), "{keys:?}");
    }
    let half_a_character = Event::new(r#"{"a":"\ud800","b":1}"#);
    let keys = ["allFields = true", "onError = keep"];
    assert_eq!(headers("json", &keys, half_a_character), ("b=1".into(), 1));
    let big = Event::new(r#"{"a":18446744073709551617,"b":0.1234567890123456789012}"#);
    let expected = "a=18446744073709551617 b=0.1234567890123456789012";
    assert_eq!(headers("json", &["allFields = true"], big), (expected.into(), 0));
}

#[test]
fn the_time_comes_from_a_count_or_a_pattern() {
    let pattern = "time.pattern = yyyy-MM-dd HH:mm:ssZ";
    for (key, value, expected) in [
        ("time.unit = millis", "1700000000123", Some(1700000000123_u64)),
        ("time.unit = millis", "\"1700000000123\"", Some(1700000000123)),
        ("time.unit = seconds", "1700000000", Some(1700000000000)),
        ("time.unit = seconds", "1700000000.123", Some(1700000000123)),
        ("time.unit = seconds", "1.7e9", Some(1700000000000)),
        (pattern, "\"2023-11-14 23:13:20+0100\"", Some(1700000000000)),
        ("time.unit = seconds", "1700000000123", None),
        ("time.unit = millis", "\"NaN\"", None),
        ("time.unit = millis", "-1", None),
        ("time.unit = millis", "1700000000", None),
        ("time.unit = nanos", "1700000000999999999", Some(1700000000999)),
        ("time.unit = seconds", "5", Some(5000)),
        ("", "1700000000", Some(1700000000000)),
        ("", "1700000000123", Some(1700000000123)),
        ("", "1700000000123456", Some(1700000000123)),
        ("", "\"2023-11-14T22:13:20.5Z\"", Some(1700000000500)),
        ("time.zone = GMT+1", "\"2023-11-14 23:13:20\"", Some(1700000000000)),
        ("", "5", None),
        (pattern, "1700000000", None),
    ] {
        let event = Event::new(format!("{{\"at\":{{\"ts\":{value}}}}}"));
        let keys = ["time.field = at.ts", key];
        let fixture =
            Fixture::new(&interceptor("json", &keys[..if key.is_empty() { 1 } else { 2 }]));
        let passed =
            fixture.pass(&[event]).pop().map(|it| it.headers["timestamp"].parse().unwrap());
        let rejected = fixture.count("EventRejectedCount");
        assert_eq!((passed, rejected), (expected, expected.is_none().into()), "{key}: {value}");
    }
}

#[test]
fn an_event_that_gives_no_time_goes_on_and_is_counted() {
    for body in ["{}", r#"{"ts":null}"#, r#"{"ts":""}"#] {
        assert_eq!(headers("json", &["time.field = ts"], Event::new(body)), (String::new(), 1));
    }
}

#[test]
fn the_first_rule_that_passes_gives_the_value() {
    let keys = [
        "header = to",
        "rules = both letter exact",
        "rules.both.startsWith = E",
        "rules.both.contains = disk",
        "rules.letter.regex = ^[a-zA-Z]",
        "rules.letter.value = a to z",
        "rules.exact.equals = 42",
    ];
    for (body, expected) in [
        (&b"\xef\xbb\xbfE: disk \xff"[..], "to=both"),
        (b"E: net", "to=a to z"),
        (b"42\r", "to=exact"),
        (b"421", ""),
    ] {
        assert_eq!(headers("route", &keys, Event::new(body)), (expected.into(), 0));
    }
    let keys = [&keys[..], &["default = rest"]].concat();
    assert_eq!(headers("route", &keys, Event::new("")).0, "to=rest");
}

#[test]
fn a_column_is_the_value_or_what_the_rules_test() {
    for (keys, body, expected) in [
        (&["column = 2"][..], "a,b\r", "to=b"),
        (&["column = 2"], r#""a,""b""","c,""d""",e"#, r#"to=c,"d""#),
        (&["column = 2"], "5\" disk,b", "to=b"),
        (&["column = 2"], "a,,c", "to=none"),
        (&["column = 3"], "a,b", "to=none"),
        (&["column = 2", "delimiter = tab"], "a,b\tc", "to=c"),
        (&["column = 2", "delimiter = ¦"], "a¦b¦c", "to=b"),
        (&["column = 1", "rules = x", "rules.x.equals = a"], "a,b", "to=x"),
        (&["column = 1", "rules = x", "rules.x.contains = b"], "a,b", "to=none"),
    ] {
        let keys = [keys, &["header = to", "default = none"]].concat();
        assert_eq!(headers("route", &keys, Event::new(body)), (expected.into(), 0), "{body}");
    }
}

#[test]
fn settings_that_cannot_be_meant_are_refused() {
    for (kind, keys, because) in [
        ("json", &["time.unit = seconds"][..], "need `time.field`"),
        ("json", &["time.field = t", "time.unit = seconds", "time.pattern = yyyy"], "not both"),
        ("json", &["onInvalid = ignore"], "`dead_letter` or `drop` or `keep`"),
        ("route", &["header = h"], "needs `rules` or `column`"),
        ("route", &["header = h", "rules = a", "rules.a.contain = x"], "rule `a` needs"),
        ("route", &["header = h", "column = 0"], "at least 1"),
        ("route", &["header = h", "column = 1", "delimiter = ab"], "one character"),
    ] {
        assert_refused(&interceptor(kind, keys), because);
    }
}

#[cfg(not(feature = "script"))]
#[test]
fn a_script_is_refused_without_its_feature() {
    assert_refused(&interceptor("script", &["code = 1"]), "built without the `script` feature");
}
