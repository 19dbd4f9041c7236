//! The parsers behind the syslog, Thrift and HTTP sources.

use crate::event::{Batch, Event};
use crate::rpc::thrift::{self, Call, Outgoing, Status, Wire};
use crate::source::http::{Format, Handler};
use crate::source::syslog::{Dialect, Framer, Keep, Parser, Syntax};

const NOW: u64 = 1_800_000_000_000;

/// The events as the log would give them back.
fn stored(batch: &Batch) -> Vec<Event> {
    let decoded = Batch::decode(batch.encoded().to_vec(), batch.len()).unwrap();
    decoded.iter().map(|event| event.to_event()).collect()
}

/// Reads `bytes` as a TCP stream, whole and in small reads, which must give the same events.
pub fn syslog(bytes: &[u8]) {
    let Some((&choice, stream)) = bytes.split_first() else { return };
    let dialect = if choice & 1 == 0 { Dialect::Classic } else { Dialect::Multiport };
    let syntax = Syntax::new(dialect, Keep::Only([2, 4, 8, 16].map(|bit| choice & bit != 0)));
    let read = |size: usize| {
        let (mut framer, mut parser) = (Framer::new(100), Parser::new(&syntax, NOW));
        let mut batch = Batch::new();
        for read in stream.chunks(size) {
            framer.split(read, |piece, part| parser.push(piece, part, &mut batch));
            assert!(framer.unfinished().len() <= 100);
        }
        assert!(batch.iter().all(|event| event.body().len() <= 102));
        stored(&batch)
    };
    assert_eq!(read(usize::MAX), read(usize::from(choice >> 5) + 1));
}

/// Reads `bytes` as a reply and as a call, whose events must survive both protocols.
pub fn thrift(bytes: &[u8]) {
    let _ = thrift::read_reply(bytes, 1);
    let Ok(call) = Call::open(bytes) else { return };
    let (envelope, events) = (call.envelope, call.events(1000));
    let answer = thrift::answer(envelope, events.as_ref().map(|_| Status::Ok).map_err(|it| *it));
    assert!(Call::open(&answer[4..]).is_err());
    for (batch, wire) in events.iter().flat_map(|it| [(it, Wire::Compact), (it, Wire::Binary)]) {
        let mut again = Outgoing::new(wire);
        assert!(batch.iter().all(|event| again.push_within(event, usize::MAX)));
        let frame = again.frame(7);
        assert_eq!(stored(&Call::open(&frame[4..]).unwrap().events(1000).unwrap()), stored(batch));
    }
}

/// Gives `bytes` to a handler. What a strict JSON parser reads as events, it must read alike.
pub fn http(bytes: &[u8]) {
    const TYPES: [&str; 8] = [
        "application/json",
        "text/plain",
        "application/x-ndjson",
        "application/json; charset=UTF-16",
        "application/json; charset=UTF-32",
        "text/plain; charset=GBK",
        "application/x-www-form-urlencoded",
        "",
    ];
    #[derive(serde::Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Strict {
        headers: std::collections::BTreeMap<String, String>,
        body: String,
    }

    let Some((&choice, body)) = bytes.split_first() else { return };
    let formats = [Format::Json, Format::Lines, Format::TypedBlob, Format::Blob];
    let (format, media) = (formats[usize::from(choice >> 3) % 4], TYPES[usize::from(choice % 8)]);
    let handler =
        Handler { format, mandatory_parameters: Vec::new(), max_blob_length: 999, max_events: 999 };
    let Ok(batch) = handler.events(media, "a=b", body) else { return };
    let events = stored(&batch);
    assert!(events.len() <= 999);
    if let (0, Ok(strict)) = (choice % 32, serde_json::from_slice::<Vec<Strict>>(body)) {
        let event = |it: Strict| Event { headers: it.headers, body: it.body.into() };
        assert_eq!(events, Vec::from_iter(strict.into_iter().map(event)));
    }
}

#[test]
fn samples_pass_with_any_byte_changed() {
    let seeds = concat!(env!("CARGO_MANIFEST_DIR"), "/fuzz/seeds");
    for (name, target) in [("syslog", syslog as fn(&[u8])), ("thrift", thrift), ("http", http)] {
        for entry in std::fs::read_dir(format!("{seeds}/{name}")).unwrap() {
            let sample = std::fs::read(entry.unwrap().path()).unwrap();
            for (at, change) in
                (0..sample.len()).flat_map(|at| [(at, 0x01), (at, 0x12), (at, 0x81)])
            {
                let mut changed = sample.clone();
                changed[at] ^= change;
                target(&changed);
            }
        }
    }
}
