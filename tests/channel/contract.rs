//! The contract suite. Each test runs once for each kind of channel that it applies to.

use std::thread;

use flumers::{Batch, Edits, ErrorKind};

use super::*;

const PATIENT: Duration = Duration::from_secs(120);

macro_rules! contract {
    (all: $($test:ident),*; with limits: $($limited:ident),*;) => {
        mod memory {
            $(#[test] fn $test() { super::$test(super::Kind::Memory) })*
            $(#[test] fn $limited() { super::$limited(super::Kind::Memory) })*
        }
        mod file {
            $(#[test] fn $test() { super::$test(super::Kind::File) })*
            $(#[test] fn $limited() { super::$limited(super::Kind::File) })*
        }
        #[cfg(feature = "kafka")]
        mod kafka {
            $(#[test] #[ignore = "needs Java and Maven"] fn $test() { super::$test(super::Kind::Kafka) })*
        }
    };
}

// A Kafka channel has no `capacity`, `transactionCapacity` or `maxEventSize`.
contract!(
    all:
    events_keep_their_bytes_and_headers,
    puts_are_visible_at_commit_in_commit_order,
    dropping_rolls_back,
    rolled_back_takes_return_in_order,
    empty_transactions_are_fine,
    a_lone_event_wakes_a_waiting_taker,
    a_cursor_and_a_state_commit_with_their_events,
    a_name_has_one_owner,
    many_threads_lose_and_repeat_nothing;
    with limits:
    transaction_capacity_bounds_puts_and_takes,
    a_full_channel_refuses_the_whole_put,
    taken_events_hold_their_room_until_committed,
    a_put_waits_for_room,
    an_oversized_event_is_refused_and_the_put_goes_on,
    a_batch_above_capacity_enters_an_empty_channel,
    a_stopping_producer_may_overfill_and_others_wait,
    closing_ends_every_wait_and_transaction;
);

fn events_keep_their_bytes_and_headers(kind: Kind) {
    let mut subject = Subject::new(kind, ROOMY);
    let many = (0..300).fold(Event::new("many"), |event, n| event.with_header(n.to_string(), "x"));
    let events = [
        Event::new(""),
        Event::new(Vec::from_iter(0..=255)).with_header("", ""),
        Event::new("é").with_header("clé", "värde\n"),
        many,
        Event::new("none again"),
    ];
    let mut put = subject.channel.put();
    events.iter().for_each(|event| put.push(event).unwrap());
    put.commit().unwrap();
    subject.reopen();
    let mut take = subject.channel.take();
    assert_eq!(Vec::from_iter(std::iter::from_fn(|| take.next_event().unwrap())), events);
}

fn puts_are_visible_at_commit_in_commit_order(kind: Kind) {
    let channel = &Subject::new(kind, ROOMY).channel;
    let mut slow = channel.put();
    slow.push(&Event::new("c")).unwrap();
    put(channel, "a b").unwrap();
    let mut take = channel.take();
    assert_eq!(next(&mut take, 9), "a b");
    slow.push(&Event::new("d")).unwrap();
    slow.commit().unwrap();
    await_read_ahead(channel);
    assert_eq!(next(&mut take, 9), "c d");
}

fn dropping_rolls_back(kind: Kind) {
    let channel = &Subject::new(kind, ROOMY).channel;
    channel.put().push(&Event::new("never")).unwrap();
    put(channel, "a b").unwrap();
    assert_eq!(next(&mut channel.take(), 1), "a");
    assert_eq!(channel.consumer("sink").unwrap().next_events(9).unwrap().unwrap().len(), 2);
    assert_eq!(next(&mut channel.take(), 9), "a b");
}

fn rolled_back_takes_return_in_order(kind: Kind) {
    let channel = &Subject::new(kind, ROOMY).channel;
    put(channel, "a b c d e f g").unwrap();
    let [mut first, mut second, mut third] = [(); 3].map(|()| channel.take());
    assert_eq!(
        [&mut first, &mut second, &mut third].map(|take| next(take, 2)),
        ["a b", "c d", "e f"]
    );
    first.rollback();
    second.commit().unwrap();
    third.rollback();
    assert_eq!(next(&mut channel.take(), 9), "a b e f g");
}

fn empty_transactions_are_fine(kind: Kind) {
    let channel = &Subject::new(kind, ROOMY).channel;
    channel.put().commit().unwrap();
    let mut take = channel.take();
    assert_eq!(take.next_event().unwrap(), None);
    take.commit().unwrap();
    assert_eq!(channel.stats().waiting, 0);
}

fn transaction_capacity_bounds_puts_and_takes(kind: Kind) {
    let channel = &Subject::new(kind, Limits { transaction_capacity: 3, ..ROOMY }).channel;
    assert_eq!(put(channel, "w x y z").unwrap_err().kind(), ErrorKind::TooLarge);
    put(channel, "a b c").and_then(|()| put(channel, "d")).unwrap();
    let mut take = channel.take();
    assert_eq!(next(&mut take, 3), "a b c");
    assert_eq!(take.next_event().unwrap_err().kind(), ErrorKind::TooLarge);
    take.commit().unwrap();
    assert_eq!(next(&mut channel.take(), 2), "d");
}

fn a_full_channel_refuses_the_whole_put(kind: Kind) {
    let limits =
        Limits { capacity: 6, transaction_capacity: 5, keep_alive: Duration::from_millis(5) };
    let channel = &Subject::new(kind, limits).channel;
    put(channel, "a b c d").unwrap();
    assert_eq!(put(channel, "e f g h").unwrap_err().kind(), ErrorKind::Full);
    assert_eq!(next(&mut channel.take(), 5), "a b c d");
}

fn taken_events_hold_their_room_until_committed(kind: Kind) {
    let channel =
        &Subject::new(kind, Limits { capacity: 2, transaction_capacity: 2, ..ROOMY }).channel;
    put(channel, "a b").unwrap();
    let mut take = channel.take();
    next(&mut take, 2);
    assert_eq!(put(channel, "c").unwrap_err().kind(), ErrorKind::Full);
    take.commit().unwrap();
    put(channel, "c").unwrap();
}

fn a_put_waits_for_room(kind: Kind) {
    let channel =
        &Subject::new(kind, Limits { capacity: 1, transaction_capacity: 1, keep_alive: PATIENT })
            .channel;
    put(channel, "a").unwrap();
    thread::scope(|scope| {
        scope.spawn(|| put(channel, "b").unwrap());
        while channel.stats().put_attempts < 2 {
            thread::yield_now();
        }
        let mut take = channel.take();
        assert_eq!(next(&mut take, 1), "a");
        take.commit().unwrap();
    });
    assert_eq!(next(&mut channel.take(), 1), "b");
}

fn an_oversized_event_is_refused_and_the_put_goes_on(kind: Kind) {
    let channel = &Subject::new(kind, ROOMY).channel;
    let (largest, too_large) = ("x".repeat(MAX_EVENT_SIZE), "x".repeat(MAX_EVENT_SIZE + 1));
    let mut put = channel.put();
    for event in [Event::new(&*too_large), Event::new("").with_header("h", &too_large)] {
        assert_eq!(put.push(&event).unwrap_err().kind(), ErrorKind::TooLarge);
    }
    put.push(&Event::new(&*largest)).unwrap();
    put.commit().unwrap();
    let mut take = channel.take();
    assert_eq!(
        [take.next_event().unwrap(), take.next_event().unwrap()],
        [Some(Event::new(largest)), None]
    );
}

fn a_lone_event_wakes_a_waiting_taker(kind: Kind) {
    let channel = &Subject::new(kind, ROOMY).channel;
    assert!(!channel.wait_for_events(Duration::ZERO).unwrap());
    let source = channel.producer("source").unwrap();
    for _ in 0..50 {
        // Nobody waits for the ticket, so the channel itself must see the commit through.
        source.submit(Batch::from_iter(&[Event::new("a")]), &Edits::new()).unwrap();
        assert!(channel.wait_for_events(PATIENT).unwrap());
        let mut take = channel.take();
        assert_eq!(next(&mut take, 9), "a");
        take.commit().unwrap();
    }
}

fn a_cursor_and_a_state_commit_with_their_events(kind: Kind) {
    let mut subject = Subject::new(kind, ROOMY);
    let source = subject.channel.producer("source").unwrap();
    let batch = Batch::from_iter(&[Event::new("a"), Event::new("b")]);
    source.submit(batch, Edits::new().set("kept", "1").set("retired", "1")).unwrap();
    source
        .submit(Batch::new(), Edits::new().set("kept", "2").remove("retired"))
        .unwrap()
        .wait()
        .unwrap();
    await_read_ahead(&subject.channel);
    let mut sink = subject.channel.consumer("sink").unwrap();
    sink.next_events(1).unwrap();
    sink.submit(Edits::new().set("written", "a")).unwrap();
    drop((source, sink));
    subject.reopen();
    let channel = &subject.channel;
    assert_eq!(
        channel.producer("source").unwrap().cursor().unwrap(),
        [(b"kept".into(), b"2".into())].into()
    );
    assert_eq!(
        channel.consumer("sink").unwrap().state().unwrap(),
        [(b"written".into(), b"a".into())].into()
    );
    assert_eq!(next(&mut channel.take(), 9), "b");
}

fn a_name_has_one_owner(kind: Kind) {
    let channel = &Subject::new(kind, ROOMY).channel;
    let owners = (channel.producer("x").unwrap(), channel.consumer("x").unwrap());
    assert_eq!(channel.producer("x").unwrap_err().kind(), ErrorKind::InUse);
    assert_eq!(channel.consumer("x").unwrap_err().kind(), ErrorKind::InUse);
    drop(owners);
    channel.producer("x").unwrap();
}

fn a_batch_above_capacity_enters_an_empty_channel(kind: Kind) {
    let channel =
        &Subject::new(kind, Limits { capacity: 2, transaction_capacity: 2, ..ROOMY }).channel;
    let (source, batch) =
        (channel.producer("peer").unwrap(), Batch::from_iter(&vec![Event::new("a"); 5]));
    source.submit(batch.clone(), &Edits::new()).unwrap().wait().unwrap();
    assert_eq!(source.submit(batch, &Edits::new()).unwrap_err().kind(), ErrorKind::Full);
    assert_eq!(channel.stats().waiting, 5);
}

fn a_stopping_producer_may_overfill_and_others_wait(kind: Kind) {
    let mut subject = Subject::new(kind, Limits { capacity: 2, transaction_capacity: 2, ..ROOMY });
    put(&subject.channel, "a b").unwrap();
    let source = subject.channel.producer("stopping").unwrap();
    let submit = |body: &[u8]| source.submit(Batch::from_iter([&Event::new(body)]), &Edits::new());
    assert_eq!(submit(b"c").unwrap_err().kind(), ErrorKind::Full);
    source.overfill();
    [b"c", b"d"].iter().for_each(|body| submit(*body).unwrap().wait().unwrap());
    assert_eq!(submit(&[0; MAX_EVENT_SIZE + 1]).unwrap_err().kind(), ErrorKind::TooLarge);
    drop(source);
    subject.reopen();
    for expected in ["a b", "c d"] {
        assert_eq!(put(&subject.channel, "e").unwrap_err().kind(), ErrorKind::Full);
        let mut take = subject.channel.take();
        assert_eq!(next(&mut take, 2), expected);
        take.commit().unwrap();
    }
    put(&subject.channel, "e").unwrap();
}

#[test]
fn overfilling_passes_byte_capacity_too() {
    let mut config = MemoryConfig::default();
    (config.byte_capacity, config.keep_alive) = (Some(1000), Duration::ZERO);
    let channel = Channel::memory(&config).unwrap();
    let (source, batch) =
        (channel.producer("x").unwrap(), Batch::from_iter([&Event::new([0; 700])]));
    let submit = || source.submit(batch.clone(), &Edits::new()).is_ok();
    assert_eq!([submit(), submit()], [true, false]);
    source.overfill();
    assert!(submit() && channel.stats().waiting == 2);
}

fn closing_ends_every_wait_and_transaction(kind: Kind) {
    let channel =
        &Subject::new(kind, Limits { capacity: 1, transaction_capacity: 1, keep_alive: PATIENT })
            .channel;
    put(channel, "a").unwrap();
    let mut take = channel.take();
    next(&mut take, 1);
    thread::scope(|scope| {
        let waits = [
            scope.spawn(|| put(channel, "b")),
            scope.spawn(|| channel.wait_for_events(PATIENT).map(drop)),
        ];
        channel.close().unwrap();
        assert_eq!(
            waits.map(|wait| wait.join().unwrap().unwrap_err().kind()),
            [ErrorKind::Closed; 2]
        );
    });
    assert_eq!(take.commit().unwrap_err().kind(), ErrorKind::Closed);
}

fn many_threads_lose_and_repeat_nothing(kind: Kind) {
    const WRITERS: usize = 6;
    const PUTS: usize = 150;
    let channel =
        &Subject::new(kind, Limits { capacity: 200, transaction_capacity: 7, keep_alive: PATIENT })
            .channel;
    let body = |writer, number| format!("{writer}-{number:04}-{}", "x".repeat(300));
    let read = |seed| {
        let (mut random, mut delivered) = (fastrand::Rng::with_seed(seed), Vec::new());
        while channel.stats().takes < (WRITERS * PUTS) as u64 {
            channel.wait_for_events(Duration::from_millis(5)).unwrap();
            let mut take = channel.take();
            let bodies = next(&mut take, random.usize(1..=7));
            if random.u8(0..4) > 0 {
                take.commit().unwrap();
                delivered.extend(bodies.split_whitespace().map(str::to_owned));
            }
        }
        delivered
    };
    let mut delivered = thread::scope(|scope| {
        for writer in 0..WRITERS {
            scope.spawn(move || {
                (0..PUTS).for_each(|number| put(channel, &body(writer, number)).unwrap())
            });
        }
        [1, 2, 3]
            .map(|seed| scope.spawn(move || read(seed)))
            .map(|reader| reader.join().unwrap())
            .concat()
    });
    delivered.sort();
    let expected =
        (0..WRITERS).flat_map(|writer| (0..PUTS).map(move |number| body(writer, number)));
    assert!(delivered.into_iter().eq(expected));
}

#[test]
fn closing_amid_a_crowd_of_puts_ends_each_and_keeps_those_that_committed() {
    for after in [1, 50, 300] {
        let mut subject = Subject::new(Kind::File, Limits { capacity: u64::MAX / 2, ..ROOMY });
        let channel = &subject.channel;
        let write = || (0..).take_while(|_| put(channel, "a").is_ok()).count() as u64;
        let committed: u64 = thread::scope(|scope| {
            let writers = [(); 32].map(|()| scope.spawn(write));
            while channel.stats().puts < after {
                thread::yield_now();
            }
            channel.close().unwrap();
            writers.map(|writer| writer.join().unwrap()).iter().sum()
        });
        subject.reopen();
        assert_eq!(subject.channel.stats().waiting, committed);
    }
}

#[test]
fn a_memory_channel_charges_bodies_as_flume_does() {
    let mut config = MemoryConfig::default();
    (config.byte_capacity, config.keep_alive) = (Some(1000), Duration::ZERO);
    let (channel, body) = (Channel::memory(&config).unwrap(), "x".repeat(101) + " ");
    assert_eq!(put(&channel, &body.repeat(5)).unwrap_err().kind(), ErrorKind::Full);
    put(&channel, &body.repeat(4)).unwrap();
    assert_eq!(put(&channel, "a").unwrap_err().kind(), ErrorKind::Full);
    let mut take = channel.take();
    next(&mut take, 1);
    take.commit().unwrap();
    assert_eq!(put(&channel, "a b c").unwrap_err().kind(), ErrorKind::Full);
    put(&channel, "a b").unwrap();
}
