//! Where messages end, how long they may be, and what a pause or a stop does to them.

use std::net::{Shutdown, TcpStream};
use std::thread;
use std::time::Instant;

use super::*;

#[test]
fn records_end_at_nul_and_keep_their_newlines_wherever_reads_end() {
    let trace = "<11>failed\nTraceback (most recent call last):\n  File \"<stdin>\"\n\nValueError";
    for (stream, expected) in [
        (format!("{trace}\0<12>two\0{trace}\n\0"), &[trace, "<12>two", trace][..]),
        ("<1>a\nb\n<2>c\nd\0".into(), &["<1>a", "b", "<2>c", "d"]),
        (
            "<1>a\r\n\0\0\0<2>b\n<3>c\x004 <4>d<5>e\nf\n".into(),
            &["<1>a", "<2>b", "<3>c", "<4>d", "<5>e", "f"],
        ),
        ("404 <html>\n".into(), &["404 <html>"]),
    ] {
        for size in 1..=stream.len() {
            let (mut framer, mut found) = (Framer::new(99, UTF_8), Vec::new());
            let mut push = |piece: &[u8], part: Part| {
                assert!(part.is_first && part.is_last, "{stream:?}");
                found.push(String::from_utf8(piece.into()).unwrap());
            };
            stream.as_bytes().chunks(size).for_each(|read| framer.split(read, &mut push));
            framer.flush(&mut push);
            assert_eq!(found, expected, "reads of {size}");
        }
    }
}

#[test]
fn a_long_message_stays_whole_by_default() {
    let (source, text) = (tcp(9, ""), "é".repeat(1 << 20));
    let mut stream = source.connect();
    let message = format!("<13>1 - h {text}");
    write!(stream, "{message}\n{} {message}{message}\0", message.len()).unwrap();
    assert!(bodies(&awaited(&source, 3)) == [&*text; 3]);
}

#[test]
fn pieces_keep_the_first_ones_headers_and_whole_characters() {
    let (start, rest) = ("<13>Oct 11 22:14:15 web-1 user said: ", "<0>Jan  1 00:00:00 other x");
    let events = parse(&classic("none"), start.len(), format!("{start}{rest}\n"));
    assert_eq!(bodies(&events), ["user said: ", rest]);
    assert_eq!(events[0].headers, events[1].headers);
    assert_eq!(events[1].headers["host"], "web-1");

    let (source, socket) = udp(9, "eventSize = 15");
    socket.send("<13>1 - web aaé世界\r\n\0".as_bytes()).unwrap();
    let events = awaited(&source, 2);
    assert_eq!(bodies(&events), ["aa", "é世界"]);
    assert_eq!(events[0].headers, events[1].headers);
}

#[test]
fn a_pause_neither_closes_a_connection_nor_cuts_a_message() {
    let source = tcp(9, "");
    let mut stream = source.connect();
    stream.write_all(b"<13>1 - - one\n<13>1 - - tw").unwrap();
    assert_eq!(awaited(&source, 1)[0].headers["host"], "127.0.0.1");
    thread::sleep(Duration::from_millis(400));
    stream.write_all(b"o\n").unwrap();
    assert_eq!(bodies(&awaited(&source, 1)), ["two"]);

    let source = tcp(9, "requestTimeout = 50");
    let mut stream = source.connect();
    for (sent, body) in [("<13>1 - h a", "a"), ("b", "b"), ("<13>1 - h c\0", "c")] {
        stream.write_all(sent.as_bytes()).unwrap();
        let event = awaited(&source, 1).remove(0);
        assert_eq!((&*event.body, &*event.headers["host"]), (body.as_bytes(), "h"));
    }
}

#[test]
fn stalled_long_messages_give_way_and_lose_nothing() {
    let (source, text) = (tcp(99, ""), "x".repeat(1200 << 10));
    let mut events = Vec::new();
    thread::scope(|scope| {
        let send =
            |mut stream: TcpStream| write!(stream, "<13>1 - h {text}").map(|()| stream).unwrap();
        // One more than there are places for.
        let stalled = [(); 5].map(|()| source.connect()).map(|it| scope.spawn(move || send(it)));
        events.extend(awaited(&source, 1));
        assert_eq!(events[0].headers["flume.syslog.status"], "Incomplete");
        stalled.into_iter().for_each(|it| it.join().unwrap().write_all(b"x\n").unwrap());
    });
    wait_until(|| {
        events.extend(source.take());
        events.iter().map(|it| it.body.len()).sum::<usize>() == 5 * (text.len() + 1)
    });
}

#[test]
fn a_stop_stores_what_waits_in_the_kernel_and_a_last_part() {
    let mut source = tcp(1, "");
    let mut streams = [(); 3].map(|()| source.connect());
    for (peer, stream) in streams.iter_mut().enumerate() {
        let lines = String::from_iter((0..2000).map(|n| format!("<13>1 - h{peer} {n}\n")));
        write!(stream, "{lines}<13>1 - h{peer} 2000").unwrap();
    }
    streams[0].shutdown(Shutdown::Write).unwrap();
    source.stop().unwrap();
    assert_eq!(source.metrics.extras.counter("PeerCutOffCount").get(), 0);
    let events = source.take();
    for peer in ["h0", "h1", "h2"] {
        let own = events.iter().filter(|it| it.headers["host"] == peer).map(|it| it.body.clone());
        assert!(own.eq((0..=2000).map(|n| n.to_string().into_bytes())), "{peer}");
    }

    let (mut source, socket) = udp(1, "");
    for number in 0..100 {
        socket.send(format!("<13>1 - h {number}").as_bytes()).unwrap();
        wait_until(|| source.metrics.events_received.get() >= 2.min(number + 1));
    }
    source.stop().unwrap();
    assert_eq!(source.bodies(), Vec::from_iter((0..100).map(|number| number.to_string())));
}

#[test]
fn a_stop_does_not_wait_for_the_memory_of_long_messages() {
    let (mut source, text) = (tcp(1, ""), "x".repeat(40 << 10));
    // More than there are places for.
    let mut streams = [(); 100].map(|()| source.connect());
    streams.iter_mut().for_each(|stream| write!(stream, "<13>1 - h {text}").unwrap());
    source.stop().unwrap();
    assert_eq!(source.take().iter().map(|it| it.body.len()).sum::<usize>(), 100 * text.len());
}

#[test]
fn a_stop_ends_although_the_sender_never_pauses() {
    let (over_tcp, (over_udp, socket)) = (tcp(1, ""), udp(1, ""));
    let (stream, line) = (over_tcp.connect(), format!("<13>1 - h {}\n", "x".repeat(2000)));
    let senders: [&(dyn Fn() -> bool + Sync); 2] =
        [&|| (&stream).write_all(line.as_bytes()).is_ok(), &|| {
            socket.send(line.as_bytes()).is_ok()
        }];
    let metrics = over_tcp.metrics.clone();
    for (mut source, send) in [over_tcp, over_udp].into_iter().zip(senders) {
        thread::scope(|scope| {
            scope.spawn(|| while send() {});
            let is_held_back =
                |waiting| waiting > 0 && source.metrics.events_received.get() > waiting;
            wait_until(|| is_held_back(source.channel.stats().waiting));
            let (before, began) = (source.channel.stats().waiting, Instant::now());
            source.stop().unwrap();
            assert!(began.elapsed() < Duration::from_secs(5), "the agent would give up on it");
            assert!(source.channel.stats().waiting > before);
        });
    }
    assert!(metrics.extras.counter("PeerCutOffCount").get() > 0);
}
