//! The codec against captures of Flume 1.11, and against input that no Flume would send.

use std::io::{self, ErrorKind, Read, Write};
use std::sync::Arc;
use std::{collections::VecDeque, fs};

use base64::prelude::{BASE64_STANDARD, Engine};
use parking_lot::Mutex;
use proptest::prelude::*;
use serde_json::Value;

use super::pack::write_pack;
use super::*;
use crate::engine::event::{Batch, Event};
use crate::testing::seeded;

pub(crate) fn golden(name: &str) -> Vec<u8> {
    fs::read(format!("{}/tests/golden/avro-rpc/{name}", env!("CARGO_MANIFEST_DIR"))).unwrap()
}

/// The events of each call in a capture, and whether Flume stored them.
pub(crate) fn golden_calls(name: &str) -> Vec<(Vec<Event>, bool)> {
    let event = |event: &Value| {
        let body = Event::new(BASE64_STANDARD.decode(event["body"].as_str().unwrap()).unwrap());
        let headers = event["headers"].as_object().unwrap().iter();
        headers.fold(body, |event, (name, value)| event.with_header(name, value.as_str().unwrap()))
    };
    let call = |call: &Value| {
        (call["events"].as_array().unwrap().iter().map(event).collect(), call["status"] == "OK")
    };
    let capture: Value = serde_json::from_slice(&golden(&format!("{name}.json"))).unwrap();
    capture["calls"].as_array().unwrap().iter().map(call).collect()
}

/// A socket whose other end is the test.
#[derive(Clone, Default)]
pub(crate) struct Tap {
    pub unread: Arc<Mutex<VecDeque<u8>>>,
    pub written: Arc<Mutex<Vec<u8>>>,
}

impl Read for Tap {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let mut unread = self.unread.lock();
        if unread.is_empty() { Err(ErrorKind::WouldBlock.into()) } else { unread.read(buffer) }
    }
}

impl Write for Tap {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.written.lock().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub(crate) fn packs(stream: &[u8], compression: Compression) -> Result<Vec<Pack>, PackError> {
    let mut link = compression.without_tls(Role::Server).over(io::Cursor::new(stream.to_vec()));
    let (mut reader, mut packs) = (PackReader::new(1 << 20), Vec::new());
    loop {
        match reader.read(&mut link)? {
            Reading::Complete(pack) => packs.push(pack),
            Reading::Partial(_) => {}
            Reading::Starved | Reading::Closed => return Ok(packs),
        }
    }
}

pub(crate) fn call(
    serial: u32,
    greeting: Option<ClientHandshake>,
    meta: &Meta,
    events: &[Event],
) -> Vec<u8> {
    let (mut outgoing, mut bytes) = (Outgoing::default(), Vec::new());
    let batch: Batch = events.iter().collect();
    assert!(batch.iter().all(|event| outgoing.push_within(event, usize::MAX)));
    write_append_batch(&mut bytes, serial, greeting, meta, &outgoing).unwrap();
    bytes
}

fn only_message(stream: &[u8]) -> Vec<u8> {
    packs(stream, Compression::None).unwrap().remove(0).message
}

fn events_in(request: &Request) -> Vec<Event> {
    request.events.to_batch().iter().map(|event| event.to_event()).collect()
}

/// An `appendBatch` without handshake or metadata.
fn with_events(encoded: &[u8]) -> Vec<u8> {
    [b"\0\x16appendBatch", encoded].concat()
}

#[test]
fn requests_are_written_as_flume_writes_them() {
    let events = &golden_calls("avro-sink")[0].0;
    assert_eq!(
        call(1, Some(ClientHandshake::Hash), &Meta::default(), events),
        golden("avro-sink.c2s.bin")
    );
    let (plain, events) = (golden("plain.c2s.bin"), &golden_calls("plain")[1].0);
    assert_eq!(call(2, None, &Meta::default(), events), plain[139..204]);
}

#[test]
fn flumes_responses_are_understood() {
    use {Outcome::*, ServerHandshake::Both};
    for (name, compression, expected) in [
        ("plain", Compression::None, vec![Some(Ok), Some(Ok), Some(Ok)]),
        ("deflate", Compression::Deflate, vec![Some(Ok), Some(Ok), Some(Ok)]),
        ("channel-full", Compression::None, vec![Some(Ok), Some(Failed)]),
        ("other-protocol-hash", Compression::None, vec![None, Some(Ok), Some(Ok)]),
    ] {
        let mut welcome = None;
        let decode = |pack: &Pack| {
            let response = Response::decode(&pack.message, welcome != Some(Both)).unwrap();
            welcome = response.welcome.or(welcome);
            response.outcome
        };
        let packs = packs(&golden(&format!("{name}.s2c.bin")), compression).unwrap();
        assert_eq!(packs.iter().map(decode).collect::<Vec<_>>(), expected, "{name}");
    }
}

#[test]
fn the_protocol_is_flumes_without_its_comment() {
    let mut flumes: Value = serde_json::from_slice(&golden("protocol.json")).unwrap();
    flumes.as_object_mut().unwrap().remove("doc");
    assert_eq!(serde_json::from_str::<Value>(message::PROTOCOL).unwrap(), flumes);
}

#[test]
fn a_protocol_with_other_events_is_refused() {
    let mut request = only_message(&call(1, Some(ClientHandshake::Text), &Meta::default(), &[]));
    assert_eq!(Request::decode(&request, true).unwrap().welcome, Some(ServerHandshake::Both));
    let at = memchr::memmem::find(&request, b"body").unwrap();
    request[at..at + 4].copy_from_slice(b"text");
    assert!(Request::decode(&request, true).unwrap_err().0.contains("not Flume's"));
}

#[test]
fn frame_boundaries_mean_nothing() {
    let message = only_message(&golden("plain.c2s.bin"));
    let pieces: Vec<_> = message.chunks(1).flat_map(|byte| [[byte], [&[][..]]]).collect();
    let mut stream = Vec::new();
    write_pack(&mut stream, 7, &pieces.iter().map(|it| &it[..]).collect::<Vec<_>>()).unwrap();
    assert_eq!(packs(&stream, Compression::None).unwrap(), [Pack { serial: 7, message }]);
}

#[test]
fn a_request_that_ends_at_any_byte_is_refused() {
    let stream = &golden("plain.c2s.bin")[..139];
    for end in 1..stream.len() {
        assert!(matches!(packs(&stream[..end], Compression::None), Err(PackError::CutShort)));
    }
    let message = only_message(stream);
    assert!((0..message.len()).all(|end| Request::decode(&message[..end], true).is_err()));
}

#[test]
fn a_pack_is_refused_on_the_word_of_its_lengths() {
    for words in [&[1, u32::MAX][..], &[1, 1, 1 << 20], &[1, 300_000], &[1, 1, u32::MAX]] {
        let stream: Vec<_> = words.iter().flat_map(|word| word.to_be_bytes()).collect();
        assert!(matches!(packs(&stream, Compression::None), Err(PackError::TooLarge(_))));
    }
    assert!(matches!(packs(&[0; 8], Compression::None), Err(PackError::Empty)));
}

#[test]
fn blocks_and_headers_are_read_as_java_reads_them() {
    // A block with its size in bytes, then another. The second event names `k` twice.
    let encoded = b"\x01\x06\0\x02a\x02\x04\x02k\x021\x02k\x02\xff\0\x02b\0";
    let events = events_in(&Request::decode(&with_events(encoded), false).unwrap());
    assert_eq!(events, [Event::new("a"), Event::new("b").with_header("k", "\u{fffd}")]);
}

#[test]
fn false_numbers_are_refused() {
    for (encoded, cause) in [
        (&b"\xfe\xff\xff\xff\xff\xff\xff\xff\x7f\0\0"[..], "ends inside"),
        (b"\x02\0\x01", "negative length"),
        (b"\x02\0\xfe\xff\xff\xff\x0f", "ends inside"),
        (&[0xff; 11], "more than 64 bits"),
        (b"\0\0", "goes on after"),
    ] {
        let error = Request::decode(&with_events(encoded), false).unwrap_err();
        assert!(error.0.contains(cause), "{encoded:?}: {error}");
    }
}

#[test]
fn events_that_would_grow_in_memory_are_refused_before_they_do() {
    let excess = |encoded: &[u8], most| {
        let message = with_events(encoded);
        Request::decode(&message, false).unwrap().events.excess(4096, most).unwrap_or_default()
    };
    let with_header = |byte| [&b"\x02\x02\0\xa0\x1f"[..], &[byte; 2000], b"\0\0\0"].concat();
    assert_eq!(excess(&with_header(b'a'), 2000), "");
    assert!(excess(&with_header(0xff), 5999).contains("6000 bytes is above maxEventSize"));
    assert!(excess(&with_header(0xff), 6000).contains("above maxRequestSize"));
    assert!(excess(&[&b"\x82\x01"[..], &[0; 131]].concat(), 1).contains("has 65 events"));
    let headers = [&b"\x02\xa2\x9c\x01"[..], &[0; 20_005]].concat();
    assert!(excess(&headers, 1).contains("has 10001 headers"));
}

fn metas() -> impl Strategy<Value = Meta> {
    (any::<[Option<SessionId>; 3]>(), any::<[Option<u64>; 3]>(), any::<[bool; 2]>()).prop_map(
        |([open, close, forget], [count, max_request_size, max_event_size], reasons)| {
            let [refused, too_large] = reasons.map(|it| it.then(|| "a reason".to_owned()));
            Meta {
                open,
                close,
                forget,
                count,
                max_request_size,
                max_event_size,
                refused,
                too_large,
            }
        },
    )
}

proptest! {
    #![proptest_config(seeded(100))]

    #[test]
    fn calls_survive_the_wire(
        meta in metas(),
        events in prop::collection::vec((any::<Vec<u8>>(), prop::option::of((".{0,3}", ".{0,3}"))), 0..6),
        level in prop::sample::select(vec![0, 1, 6, 9]),
    ) {
        let event = |(body, header): (_, Option<(String, String)>)| {
            header.into_iter().fold(Event::new(body), |it, (name, value)| it.with_header(name, value))
        };
        let (events, tap) = (Vec::from_iter(events.into_iter().map(event)), Tap::default());
        let mut link = Compression::Deflate.without_tls(Role::Client(level)).over(tap.clone());
        link.write_all(&call(1, Some(ClientHandshake::Hash), &meta, &events)).and(link.flush()).unwrap();
        let pack = packs(&tap.written.lock(), Compression::Deflate).unwrap().remove(0);
        let request = Request::decode(&pack.message, true).unwrap();
        prop_assert_eq!((events_in(&request), request.meta), (events, meta));
    }
}
