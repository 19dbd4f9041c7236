use std::io::{BufRead, BufReader, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::time::{Duration, Instant};
use std::{iter, thread};

use base64::prelude::*;

use super::*;
use crate::channel::{Channel, MemoryConfig};
use crate::host::Host;
use crate::route::Outlet;

const PATIENCE: Duration = Duration::from_secs(60);

struct Fixture {
    source: Netcat,
    channel: Channel,
    port: u16,
}

fn channel(capacity: u64, keep_alive: Duration) -> Channel {
    let defaults = MemoryConfig::default();
    let config = MemoryConfig { capacity, transaction_capacity: capacity, keep_alive, ..defaults };
    Channel::memory(&config).unwrap()
}

fn listen(channel: &Channel, port: u16, settings: &str) -> Result<Netcat, Failure> {
    let settings = format!("bind = localhost\nport = {port}\n{settings}");
    let config = Section::parse(&settings, KEYS, |section| {
        section.limit_batches(channel.transaction_capacity() as usize);
        configure(section)
    });
    let outlet = Outlet::new("r1", std::slice::from_ref(channel))?;
    start(&config.unwrap(), SourceContext::new(&Host::real(), outlet))
}

fn wait_until(mut condition: impl FnMut() -> bool) {
    let started = Instant::now();
    while !condition() {
        assert!(started.elapsed() < PATIENCE);
        thread::sleep(Duration::from_millis(2));
    }
}

impl Fixture {
    fn new(settings: &str) -> Fixture {
        Fixture::on(channel(100, PATIENCE), settings)
    }

    fn on(channel: Channel, settings: &str) -> Fixture {
        let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        Fixture { source: listen(&channel, port, settings).unwrap(), channel, port }
    }

    fn connect(&self) -> TcpStream {
        let stream = TcpStream::connect(("127.0.0.1", self.port)).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        stream
    }

    /// Sends `input` on a new connection, and reads until the source closes it.
    fn exchange(&self, input: &[u8]) -> String {
        let mut stream = self.connect();
        stream.write_all(input).unwrap();
        stream.shutdown(Shutdown::Write).unwrap();
        io::read_to_string(stream).unwrap()
    }

    fn take(&self) -> Vec<Vec<u8>> {
        let mut sink = self.channel.consumer("k1").unwrap();
        let taken: Vec<_> = iter::from_fn(|| sink.next_events(100).unwrap()).collect();
        sink.submit(&Edits::new()).unwrap().wait().unwrap();
        let events = || taken.iter().flat_map(|events| events.iter());
        assert!(events().all(|event| event.headers().count() == 0));
        events().map(|event| event.body().to_vec()).collect()
    }

    fn open_connections(&self) -> u64 {
        self.source.server.context.metrics.open_connections.get()
    }
}

#[test]
fn replies_and_events_match_flume() {
    let bytes = |text: &serde_json::Value| BASE64_STANDARD.decode(text.as_str().unwrap()).unwrap();
    let cases = include_str!("../../../tests/golden/netcat-source.jsonl");
    assert_eq!(cases.lines().count(), 12);
    for case in cases.lines() {
        let case: serde_json::Value = serde_json::from_str(case).unwrap();
        let (fixture, expected) = match case["events"].as_array() {
            Some(events) => (
                Fixture::new(case["settings"].as_str().unwrap()),
                events.iter().map(|event| bytes(&event["body"])).collect(),
            ),
            None => (Fixture::on(channel(1, Duration::ZERO), ""), vec![b"fits".to_vec()]),
        };
        assert_eq!(fixture.exchange(&bytes(&case["input"])), case["reply"], "{case}");
        assert_eq!(fixture.take(), expected, "{case}");
    }
}

#[test]
fn a_full_channel_refuses_only_the_lines_that_do_not_fit() {
    let fixture = Fixture::on(channel(4, Duration::ZERO), "");
    assert_eq!(fixture.exchange(b"a\n"), "OK\n");
    let mut stream = fixture.connect();
    stream.write_all(b"b\nc\nd\ne\n").unwrap();
    let mut replies = BufReader::new(&stream).lines().map(Result::unwrap);
    let first: Vec<_> = replies.by_ref().take(4).collect();
    assert_eq!(first, ["OK", "OK", "OK", &format!("FAILED: {CHANNEL_FULL}")]);
    assert_eq!(fixture.take(), [b"a", b"b", b"c", b"d"]);
    (&stream).write_all(b"e\n").unwrap();
    assert_eq!(replies.next().unwrap(), "OK");
}

#[test]
fn many_peers_through_a_small_channel_each_keep_their_order() {
    let fixture = Fixture::new("");
    let lines = |peer| (0..500).map(move |number| format!("{peer} {number}"));
    let mut received = Vec::new();
    thread::scope(|scope| {
        for peer in 0..8 {
            let input: String = lines(peer).map(|line| line + "\n").collect();
            let mut stream = fixture.connect();
            scope.spawn(move || {
                stream.write_all(input.as_bytes()).unwrap();
                stream.shutdown(Shutdown::Write).unwrap();
                assert_eq!(io::read_to_string(stream).unwrap(), "OK\n".repeat(500));
            });
        }
        wait_until(|| {
            received.extend(fixture.take().into_iter().flat_map(String::from_utf8));
            received.len() >= 8 * 500
        });
    });
    for peer in 0..8 {
        let own = received.iter().filter(|line| line.starts_with(&format!("{peer} ")));
        assert!(own.cloned().eq(lines(peer)));
    }
}

#[test]
fn an_endless_line_is_refused_while_its_peer_is_still_sending() {
    let fixture = Fixture::new("max-line-length = 8");
    let mut stream = fixture.connect();
    stream.write_all(&[b'x'; 1 << 20]).unwrap();
    let expected = "FAILED: Event exceeds the maximum length (8 chars, including newline)\n";
    assert_eq!(io::read_to_string(&stream).unwrap(), expected);
    // The peer never closes its end, and still loses its place.
    wait_until(|| fixture.open_connections() == 0);
}

#[test]
fn lines_and_replies_use_the_encoding() {
    let fixture = Fixture::new("encoding = UTF-16LE");
    assert_eq!(fixture.exchange(b"\xe9\0\n\0"), "O\0K\0\n\0");
    assert_eq!(fixture.take(), ["é".as_bytes()]);
}

#[test]
fn peers_past_the_limit_are_refused_until_a_place_is_free() {
    let fixture = Fixture::new("maxConnections = 2");
    let (mut first, second) = (fixture.connect(), fixture.connect());
    assert_eq!(fixture.exchange(b"refused\n"), "FAILED: Too many connections\n");
    first.write_all(b"one\n").unwrap();
    // Closing with the reply unread resets the connection.
    first.peek(&mut [0]).unwrap();
    drop((first, second));
    wait_until(|| fixture.open_connections() == 0);
    assert_eq!(fixture.exchange(b"two\n"), "OK\n");
    assert_eq!(fixture.take(), [b"one", b"two"]);
}

#[test]
fn stopping_closes_every_socket_and_frees_the_port() {
    let fixture = Fixture::on(channel(1, 10 * PATIENCE), "");
    let (mut idle, mut blocked) = (fixture.connect(), fixture.connect());
    blocked.write_all(b"fits\nwaits\n").unwrap();
    blocked.read_exact(&mut [0; 3]).unwrap();
    wait_until(|| fixture.channel.stats().put_attempts >= 2);

    let (Fixture { source, channel, port }, started) = (fixture, Instant::now());
    drop(source);
    assert!(started.elapsed() < PATIENCE, "the stop waited for keep-alive");
    assert_eq!(idle.read(&mut [0]).unwrap(), 0);
    assert_eq!(blocked.read(&mut [0]).unwrap(), 0);
    listen(&channel, port, "").unwrap();
}

#[test]
fn a_port_in_use_is_named() {
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = taken.local_addr().unwrap().port();
    let error = listen(&channel(1, PATIENCE), port, "").err().unwrap().to_string();
    assert!(error.starts_with(&format!("cannot listen on localhost port {port}: ")), "{error}");
    assert!(error.contains("in use"), "{error}");
}

#[test]
fn a_failed_channel_answers_nothing_and_fails_the_source() {
    let mut fixture = Fixture::new("");
    assert_eq!(fixture.source.step().unwrap(), Progress::Idle);
    fixture.channel.close().unwrap();
    assert_eq!(fixture.exchange(b"unknown fate\n"), "");
    assert!(fixture.source.step().is_err());
}
