//! The parsers behind the syslog, netcat, exec, Thrift and HTTP sources.

use std::sync::Arc;

use serde_json::value::RawValue;

use crate::config::Value;
use crate::engine::event::{Batch, Event};
use crate::format::charset::Charset;
use crate::format::splitter::Splitter;
use crate::rpc::thrift::{self, Call, Outgoing, Status, Wire};
use crate::source::http::{Format, Handler};
use crate::source::netcat::{Excess, LineReader};
use crate::source::syslog::{Dialect, Framer, Keep, Parser, Receipt, Syntax};

const RECEIPT: Receipt = Receipt { millis: 1_800_000_000_000, host: "192.0.2.7" };

/// The events as the log would give them back.
fn stored(batch: &Batch) -> Vec<Event> {
    let decoded = Batch::decode(batch.encoded().to_vec(), batch.len()).unwrap();
    decoded.iter().map(|event| event.to_event()).collect()
}

/// Reads `bytes` as a TCP stream, whole and in small reads, which must give the same events.
pub fn syslog(bytes: &[u8]) {
    let Some((&choice, stream)) = bytes.split_first() else { return };
    let dialect = if choice & 1 == 0 { Dialect::Classic } else { Dialect::Multiport };
    let keep = Keep::Only([2, 4, 8, 16].map(|bit| choice & bit != 0));
    let syntax = Arc::new(Syntax::new(dialect, keep));
    let read = |size: usize| {
        let mut framer = Framer::new(200, Charset::Other(encoding_rs::UTF_8));
        let (mut parser, mut batch, mut framed) = (Parser::new(&syntax), Batch::new(), Vec::new());
        let mut push = |piece: &[u8], part| {
            framed.extend_from_slice(piece);
            parser.push(piece, part, RECEIPT, &mut batch);
        };
        for read in stream.chunks(size) {
            framer.split(read, &mut push);
            assert!(framer.held() <= 66_000);
        }
        framer.break_off(&mut push);
        // Counts are framing too.
        let is_text = |byte: &&u8| !b"\0\r\n 0123456789".contains(byte);
        assert!(framed.iter().filter(is_text).eq(stream.iter().filter(is_text)));
        for event in batch.iter() {
            assert!(
                event.body().len() <= 202 && event.header("host").is_some_and(|it| !it.is_empty())
            );
            event.header("timestamp").unwrap().parse::<i64>().unwrap();
        }
        stored(&batch)
    };
    assert_eq!(read(usize::MAX), read(usize::from(choice >> 5) + 1));
}

/// Reads `bytes` as exec and netcat do. No line passes its limit, and only marks and endings go.
pub fn lines(bytes: &[u8]) {
    let Some((&choice, stream)) = bytes.split_first() else { return };
    let name = ["UTF-8", "GBK", "UTF-16", "ISO-8859-1"][usize::from(choice % 4)];
    let (charset, reads) =
        (Charset::parse(name).unwrap(), stream.chunks(usize::from(choice >> 2) + 1));
    let (mut splitter, mut cut) = (Splitter::new(charset, 20).ending_at_return(), Vec::new());
    let mut push = |line: &[u8], _| cut.push(line.to_vec());
    let (mut reader, mut sent) = (LineReader::new(charset, 12, 20, Excess::Split), Vec::new());
    for read in reads {
        splitter.feed(read, &mut push);
        sent.extend(stored(&reader.read(read).batch).into_iter().map(|event| event.body));
        assert!(splitter.held().max(reader.held()) <= 24);
    }
    splitter.finish(&mut push);
    sent.extend(stored(&reader.finish().batch).into_iter().map(|event| event.body));
    assert!(cut.iter().chain(&sent).all(|line| line.len() <= 20));
    let is_text = |byte: &&u8| !b"\0\r\n\x1a\xef\xbb\xbf".contains(byte);
    let is_kept = |lines: &[Vec<u8>]| {
        lines.iter().flatten().filter(is_text).eq(stream.iter().filter(is_text))
    };
    assert!(name == "UTF-16" || is_kept(&cut));
    assert!(name != "UTF-8" || is_kept(&sent));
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

/// Gives `bytes` to a handler. Each item that a strict JSON parser finds is an event: as that
/// parser reads it if it is an envelope, and else byte for byte.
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
    if let (0, Ok(items)) = (choice % 32, serde_json::from_slice::<Vec<&RawValue>>(body)) {
        assert_eq!(events.len(), items.len());
        for (event, item) in events.into_iter().zip(items.into_iter().map(RawValue::get)) {
            let is_raw = event == Event::new(item);
            let members = serde_json::from_str::<serde_json::Map<_, _>>(item).unwrap_or_default();
            let is_known = |name: &String| name == "headers" || name == "body";
            let has_text = members.get("body").is_none_or(|body| body.is_string());
            assert!(is_raw || !members.is_empty() && members.keys().all(is_known) && has_text);
            // That parser keeps one of two headers with the same name, so it can't tell of those.
            if let Ok(Strict { headers, body }) = serde_json::from_str(item) {
                let may_be_raw =
                    item.starts_with('[') || item.matches(':').count() > headers.len() + 2;
                assert!(is_raw && may_be_raw || event == Event { headers, body: body.into() });
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each of the seeds, with its target.
    fn samples() -> impl Iterator<Item = (Vec<u8>, fn(&[u8]))> {
        let seeds = concat!(env!("CARGO_MANIFEST_DIR"), "/fuzz/seeds");
        let targets = [syslog as fn(&[u8]), lines, thrift, http];
        ["syslog", "lines", "thrift", "http"].into_iter().zip(targets).flat_map(
            move |(name, target)| {
                let entries = std::fs::read_dir(format!("{seeds}/{name}")).unwrap();
                entries.map(move |entry| (std::fs::read(entry.unwrap().path()).unwrap(), target))
            },
        )
    }

    #[test]
    fn samples_pass_with_any_byte_changed() {
        for (sample, target) in samples() {
            for (at, change) in
                (0..sample.len()).flat_map(|at| [(at, 0x01), (at, 0x12), (at, 0x81)])
            {
                let mut changed = sample.clone();
                changed[at] ^= change;
                target(&changed);
            }
        }
    }

    #[test]
    fn samples_pass_with_stretches_replaced() {
        let rounds = std::env::var("FLUMERS_SEEDS").map_or(300, |count| count.parse().unwrap());
        for (sample, target) in samples() {
            for mut random in (0..rounds).map(fastrand::Rng::with_seed) {
                let mut changed = sample.clone();
                for _ in 0..random.usize(1..8) {
                    let mut stretch = |length: usize| {
                        let start = random.usize(..=length);
                        start..length.min(start + random.usize(..20))
                    };
                    changed.splice(stretch(changed.len()), sample[stretch(sample.len())].to_vec());
                }
                if let Some(choice) = changed.first_mut().filter(|_| random.bool()) {
                    *choice = random.u8(..);
                }
                target(&changed);
            }
        }
    }
}
