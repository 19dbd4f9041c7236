//! What a recording can't show: values that vary, and the differences from Flume.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use super::{Fixture, MAX_EVENT_SIZE, assert_refused, configure, interceptor};
use crate::engine::channel::Edits;
use crate::engine::event::{Batch, Event, Headers};
use crate::engine::host::sim::Machine;

const FAILURES: &str = "InterceptorFailureCount";
const MILLIS: &str = "org.apache.flume.interceptor.RegexExtractorInterceptorMillisSerializer";

#[test]
fn timestamp_gives_the_time_of_each_batch() {
    let fixture = Fixture::new(&interceptor("timestamp", &[]));
    let at = |millis| Event::new("x").with_header("timestamp", millis);
    assert_eq!(
        fixture.pass(&[Event::new("x"), at("5")]),
        [at("1700000000000"), at("1700000000000")]
    );
    fixture.machine.clock.advance(Duration::from_millis(7));
    assert_eq!(fixture.pass(&[Event::new("x")]), [at("1700000000007")]);

    let fixture =
        Fixture::new(&interceptor("timestamp", &["headerName = t", "preserveExisting = true"]));
    assert_eq!(fixture.pass(&[at("5")]), [at("5").with_header("t", "1700000000000")]);
}

#[test]
fn host_gives_an_address_or_a_name() {
    let from = |header, host| [Event::new("x").with_header(header, host)];
    assert_eq!(
        Fixture::new(&interceptor("host", &[])).pass(&from("host", "old")),
        from("host", "127.0.0.1")
    );
    let fixture = Fixture::new(&interceptor("host", &["hostHeader = origin", "useIP = false"]));
    assert_eq!(fixture.pass(&[Event::new("x")]), from("origin", "localhost"));
}

#[test]
fn uuid_gives_each_event_its_own_of_version_4() {
    let class = "org.apache.flume.sink.solr.morphline.UUIDInterceptor$Builder";
    let fixture = Fixture::new(&interceptor(class, &["prefix = ev-"]));
    let form = "^ev-[0-9a-f]{8}-[0-9a-f]{4}-4[0-9a-f]{3}-[89ab][0-9a-f]{3}-[0-9a-f]{12}$";
    let form = regex::Regex::new(form).unwrap();
    let events = fixture.pass(&vec![Event::new("x"); 100]);
    let ids: BTreeSet<_> = events.iter().map(|event| &event.headers["id"]).collect();
    assert_eq!(ids.iter().filter(|id| form.is_match(id)).count(), 100);

    let known = [Event::new("x").with_header("id", "mine")];
    assert_eq!(fixture.pass(&known), known);
    let fixture = Fixture::new(&interceptor("uuid", &["preserveExisting = false"]));
    assert_eq!(fixture.pass(&known)[0].headers["id"].len(), 36);
    let fixture = Fixture::new(&interceptor("uuid", &["headerName = key"]));
    assert_eq!(fixture.pass(&known)[0].headers["key"].len(), 36);
}

#[test]
fn an_event_s_own_headers_and_those_of_its_batch_are_treated_alike() {
    let mut batch = Batch::new();
    batch.share_headers(&Headers::from_iter([("key", "shared")]));
    batch.push_body(b"x");
    batch.push_with(&Headers::from_iter([("key", "own")]), b"x");
    batch.share_headers(&Headers::new());
    batch.push_with(&Headers::from_iter([("key", "own")]), b"x");
    batch.push_body(b"x");
    let batch = Arc::new(batch);
    let extract = ["regex = (x)", "serializers = s", "serializers.s.name = key"];
    for (kind, keys, expected) in [
        ("static", &[][..], ["shared", "own", "own", "value"]),
        ("static", &["preserveExisting = false"], ["value"; 4]),
        ("remove_header", &["withName = key"], ["none"; 4]),
        ("remove_header", &["matching = k.*"], ["none"; 4]),
        ("regex_extractor", &extract, ["x"; 4]),
    ] {
        let fixture = Fixture::new(&interceptor(kind, keys));
        fixture.outlet.submit(&batch, &Edits::new()).unwrap().wait().unwrap();
        let events = fixture.drain("a");
        let values = events.iter().map(|it| it.headers.get("key").map_or("none", String::as_str));
        assert_eq!(Vec::from_iter(values), expected, "{kind} {keys:?}");
    }
}

#[test]
fn the_cursor_advances_durably_when_every_event_is_filtered_out() {
    let settings = interceptor("regex_filter", &["regex = wanted"]);
    let fixture = Fixture::on(Machine::new(1), &settings, "ab");
    let batch = Arc::new(Batch::from_iter(&[Event::new("noise"), Event::new("more noise")]));
    fixture.outlet.submit(&batch, Edits::new().set("next", "2")).unwrap().wait().unwrap();
    assert_eq!(fixture.count("EventFilteredCount"), 2);
    fixture.machine.disk.cut_power(crate::engine::disk::sim::Survival::Nothing);

    let fixture = Fixture::on(fixture.machine.clone(), &settings, "ab");
    assert_eq!(fixture.outlet.cursor().unwrap()[&b"next"[..]], b"2");
    assert!(fixture.channels.values().all(|channel| channel.stats().waiting == 0));
}

#[test]
fn a_batch_that_is_offered_again_is_changed_and_counted_once() {
    let fixture = Fixture::new(
        "interceptors = f r
         interceptors.f.type = regex_filter\ninterceptors.f.regex = a
         interceptors.r.type = search_replace
         interceptors.r.searchPattern = a\ninterceptors.r.replaceString = aa",
    );
    fixture.fill("b");
    let batch = Arc::new(Batch::from_iter(&[Event::new("a"), Event::new("b")]));
    (0..3).for_each(|_| drop(fixture.outlet.offer(&batch, &Edits::new()).unwrap_err()));
    fixture.drain("b");
    fixture.outlet.offer(&batch, &Edits::new()).unwrap().wait().unwrap();
    assert_eq!(
        (fixture.drain("a"), fixture.count("EventFilteredCount")),
        (vec![Event::new("aa")], 1)
    );
}

#[test]
fn a_time_is_near_its_arrival_and_one_that_does_not_parse_is_a_failure() {
    let keys = [
        "regex = (.*) (.*)",
        "serializers = t w",
        "serializers.t.name = time",
        &format!("serializers.t.type = {MILLIS}"),
        "serializers.t.pattern = MMM d HH:mm:ss",
        "serializers.t.timeZone = GMT+1",
        "serializers.w.name = word",
        "serializers.w.type = default",
        "onError = keep",
    ];
    let events = ["never a", "Nov 14 23:13:20 b", "unmatched"].map(Event::new);
    let [bad, good, unmatched] = events.clone();
    let good = good.with_header("time", "1700000000000").with_header("word", "b");
    let passed = [bad.with_header("word", "a"), good, unmatched];
    let fixture = Fixture::new(&interceptor("regex_extractor", &keys));
    assert_eq!((fixture.pass(&events), fixture.count(FAILURES)), (passed.to_vec(), 1));
    let fixture = Fixture::new(&interceptor("regex_extractor", &keys[..8]));
    assert_eq!(
        (fixture.pass(&events), fixture.count("EventRejectedCount")),
        (passed[1..].to_vec(), 1)
    );
}

#[test]
fn a_group_that_took_no_part_sets_no_header() {
    let keys = [
        "regex = (a)|(b)",
        "serializers = a b",
        "serializers.a.name = a",
        "serializers.b.name = b",
    ];
    let fixture = Fixture::new(&interceptor("regex_extractor", &keys));
    assert_eq!(fixture.pass(&[Event::new("b")]), [Event::new("b").with_header("b", "b")]);
}

#[test]
fn search_replace_keeps_bytes_that_are_not_text() {
    let fixture =
        Fixture::new(&interceptor("search_replace", &["searchPattern = a", "replaceString = b"]));
    let bodies: [&[u8]; 2] = [b"\xff\xfe", b"a\xff\xf4\x8f\xbf\xbfa\xe2\x82"];
    let replaced: [&[u8]; 2] = [b"\xff\xfe", b"b\xff\xf4\x8f\xbf\xbfb\xe2\x82"];
    assert_eq!(fixture.pass(&bodies.map(Event::new)), replaced.map(Event::new));
}

#[test]
fn a_byte_order_mark_defeats_no_pattern() {
    let event = [Event::new("\u{feff}SECRET é")];
    for (pattern, expected) in
        [("^SECRET", "\u{feff} é"), (r"^\\uFEFF", "SECRET é"), ("[^ -~]", "SECRET ")]
    {
        let fixture =
            Fixture::new(&interceptor("search_replace", &[&format!("searchPattern = {pattern}")]));
        assert_eq!(fixture.pass(&event), [Event::new(expected)], "{pattern}");
    }
    let fixture =
        Fixture::new(&interceptor("regex_filter", &["regex = ^SECRET", "excludeEvents = true"]));
    assert_eq!((fixture.pass(&event), fixture.count("EventFilteredCount")), (vec![], 1));
}

#[test]
fn an_event_that_cannot_be_finished_is_a_dead_letter_unless_on_error_says_otherwise() {
    let long = "a".repeat(MAX_EVENT_SIZE);
    let value = format!("value = {long}");
    let latin = ["searchPattern = a", "replaceString = 中", "charset = ISO-8859-1"];
    let (endless, tangle) = (r"(?:(a|aa)+\\1c|SECRET)", format!("{} SECRET", &long[..60]));
    let [search, regex] = ["searchPattern", "regex"].map(|key| format!("{key} = {endless}"));
    let grows = ["searchPattern = a", "replaceString = aa"];
    for (kind, keys, body, reason) in [
        ("search_replace", &grows[..], long.as_bytes(), "too large"),
        (
            "search_replace",
            &["searchPattern = SECRET", "charset = GBK"],
            b"\xff\xff SECRET",
            "`charset`",
        ),
        ("search_replace", &latin, b"a", "the replacement is not in"),
        ("search_replace", &[&search], tangle.as_bytes(), "backtracking"),
        ("search_replace", &[r"searchPattern = se\u00f1a=.*"], b"se\xf1a=SECRET", "not UTF-8"),
        ("search_replace", &[r"searchPattern = =\\p{L}+"], b"=\xf1SECRET", "not UTF-8"),
        ("search_replace", &["searchPattern = ^SEC"], b"\xff\xfeS\0E\0C\0", "UTF-16"),
        ("search_replace", &["searchPattern = SEC|[0-9]"], b"1\0S\0E\0C\0", "UTF-16"),
        ("regex_filter", &["regex = SEC", "excludeEvents = true"], b"\0S\0E\0C", "UTF-16"),
        (
            "regex_filter",
            &["regex = 密码", "excludeEvents = true"],
            b"\xc3\xdc\xc2\xeb",
            "not UTF-8",
        ),
        ("regex_filter", &[&regex, "excludeEvents = true"], tangle.as_bytes(), "backtracking"),
        ("static", &[&value], b"a", "too large"),
    ] {
        let (settings, events) = (interceptor(kind, keys), [Event::new(body)]);
        let fixture =
            Fixture::on(Machine::new(1), &(settings.clone() + "selector.optional = b"), "a");
        let tap = Arc::new(crate::engine::channel::Tap::default());
        fixture.channels["a"].attach(&tap);
        assert_eq!(
            (fixture.pass(&events), fixture.drain("b"), fixture.drain("c")),
            (vec![], vec![], vec![])
        );
        assert_eq!(Vec::from_iter(tap.collect().0.iter().map(|(_, batch)| batch.len())), [0]);
        let [letter] = &fixture.letters("a")[..] else { panic!("{keys:?}") };
        assert!(letter.event == events[0] && letter.note.reason.contains(reason), "{letter:?}");

        // Each search that is given up takes seconds in a debug build.
        if reason != "backtracking" {
            let fixture = Fixture::new(&(settings.clone() + "interceptors.i.onError = keep"));
            assert_eq!(
                (fixture.pass(&events), fixture.count(FAILURES)),
                (events.to_vec(), 1),
                "{keys:?}"
            );
            let fixture = Fixture::new(&(settings + "interceptors.i.onError = drop"));
            assert_eq!((fixture.pass(&events), fixture.count("EventFilteredCount")), (vec![], 1));
        }
    }
}

#[test]
fn mistakes_are_named() {
    let time = |pattern| {
        let kind = format!("serializers.s.type = {MILLIS}");
        let keys = ["regex = (.)", "serializers = s", "serializers.s.name = t", &kind, pattern];
        interceptor("regex_extractor", &keys)
    };
    assert_refused(&interceptor("timestmap", &[]), "did you mean `timestamp`?");
    assert_refused(
        &interceptor("org.apache.flume.interceptor.HostInterceptor", &[]),
        "did you mean `host`?",
    );
    assert_refused("interceptors = i", "needs `interceptors.i.type`");
    assert_refused("interceptors = i,j", "needs `interceptors.i.type`");
    assert_refused(&interceptor("regex_filter", &[r"regex = \\Ga"]), r"`\G` is not supported");
    assert_refused(
        &interceptor("search_replace", &["searchPattern = a", "replaceString = $1"]),
        "no group of that number",
    );
    assert_refused(
        &time("serializers.s.pattern = xxxx"),
        "`x` (the year of the week) is not supported",
    );
    assert_refused(
        &time("serializers.s.patern = yyyy"),
        "needs `interceptors.i.serializers.s.pattern`",
    );

    for (settings, warning) in [
        (interceptor("timestamp", &["header = t"]), "has no key `interceptors.i.header`"),
        (
            interceptor("host", &[]) + "interceptors.j.type = host",
            "nothing uses `interceptors.j.type`",
        ),
    ] {
        let (route, problems) = configure(&settings);
        assert!(route.is_some() && problems.contains(warning), "{problems}");
    }
}
