//! What Flume 1.11's own interceptors and selectors did, as `tests/peers/flume/Answers.java`
//! recorded it.

use serde_json::{Map, Value, json};

use super::{CHANNELS, Fixture, configure};
use crate::engine::channel::ErrorKind;
use crate::engine::event::Event;
use crate::testing::golden_table;

fn outcome(case: &Value) -> Value {
    let (settings, full) = (case["settings"].as_str().unwrap(), case["full"].as_str());
    if configure(settings).0.is_none() {
        return Value::Null;
    }
    let is_binary = case.get("binary").is_some();
    let event = |written: &Value| {
        let mut event = Event::new("");
        event.headers = serde_json::from_value(written.clone()).unwrap();
        let body = event.headers.remove("body").unwrap();
        event.body =
            if is_binary { body.chars().map(|it| it as u8).collect() } else { body.into() };
        event
    };
    let written = |Event { mut headers, body }| {
        let bytes = body.iter().map(|&byte| char::from(byte)).collect();
        headers.insert(
            "body".into(),
            if is_binary { bytes } else { String::from_utf8(body).unwrap() },
        );
        json!(headers)
    };

    let fixture = Fixture::new(settings);
    full.inspect(|name| fixture.fill(name));
    let events: Vec<_> = case["events"].as_array().unwrap().iter().map(event).collect();
    let put = fixture.submit(&events).and_then(|ticket| ticket.wait());
    let others = CHANNELS.into_iter().filter(|name| Some(*name) != full);
    let shares = others.map(|name| (name, fixture.drain(name))).filter(|(_, it)| !it.is_empty());
    let shares: Map<_, _> =
        shares.map(|(name, it)| (name.into(), it.into_iter().map(written).collect())).collect();
    match put {
        Ok(()) => shares.into(),
        Err(error) if error.kind() == ErrorKind::Full && shares.is_empty() => "refused".into(),
        Err(error) => panic!("{case}: {error}, and yet {shares:?}"),
    }
}

/// Flume reads `yes` as false, and `a,b` as one name.
fn expected(case: &Value) -> Value {
    match case["settings"].as_str().unwrap() {
        it if it.ends_with("preserveExisting = yes\n") => json!({"a": case["events"]}),
        it if it.ends_with("selector.mapping.eu = a,b") => json!({}),
        _ => case["java"].clone(),
    }
}

#[test]
fn results_are_flume_s() {
    let cases = golden_table("routing.jsonl");
    let outcomes = cases.iter().map(|case| (case, outcome(case)));
    let wrong = outcomes.filter(|(case, ours)| expected(case) != *ours);
    let wrong: Vec<_> = wrong.map(|(case, ours)| format!("{case}\n    {ours}")).collect();
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}
