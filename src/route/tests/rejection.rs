//! The way of rejected events to the dead-letter store.

use super::{Rig, interceptor};
use crate::channel::{Channel, ErrorKind, FileConfig, Ranges};
use crate::event::{Batch, Event};
use crate::host::sim::Machine;

#[test]
fn one_required_file_channel_keeps_them_and_no_sink_gets_them() {
    let settings = "interceptors = s j t\ninterceptors.s.type = static\ninterceptors.j.type = json
                    interceptors.t.type = timestamp\nselector.optional = a";
    let rig = Rig::on(Machine::new(1), settings, "acd");
    rig.submit(&["{", "[1]", "x", "[2]"].map(Event::new)).unwrap().wait().unwrap();
    rig.submit(&["y"].map(Event::new)).unwrap().wait().unwrap();
    rig.submit(&["[3]"].map(Event::new)).unwrap().wait().unwrap();
    while rig.channels["a"].step() {}
    for name in ["a", "b", "c", "d"] {
        let bodies: Vec<_> = rig.drain(name).into_iter().map(|event| event.body).collect();
        assert_eq!(bodies, [b"[1]", b"[2]", b"[3]"], "{name}");
        let stats = rig.channels[name].stats();
        assert_eq!((stats.waiting, stats.dead_letters), (0, if name == "c" { 3 } else { 0 }));
    }
    let letters = rig.letters("c");
    let as_it_came = |body| Event::new(body).with_header("key", "value");
    assert!(letters.iter().map(|it| it.event.clone()).eq(["{", "x", "y"].map(as_it_came)));
    assert!(letters[0].note.reason.starts_with("interceptor `j`: the body is not JSON: EOF"));
    assert_eq!(rig.count("EventRejectedCount"), 3);
}

#[test]
fn a_rollback_does_not_bring_them_back_and_one_take_moves_only_so_many() {
    let rig = Rig::on(Machine::new(1), &interceptor("json", &[]), "a");
    rig.submit(&vec![Event::new("x"); 300]).unwrap();
    rig.submit(&[Event::new("{}")]).unwrap().wait().unwrap();
    let mut sink = rig.channels["a"].consumer("k").unwrap();
    assert!(sink.next_events(10).unwrap().is_none());
    for _ in 0..2 {
        assert_eq!(sink.next_events(10).unwrap().unwrap().len(), 1);
        sink.rollback();
    }
    assert_eq!((rig.drain("a").len(), rig.letters("a").len()), (1, 300));
}

#[test]
fn a_full_store_fails_a_take_only_when_nothing_else_is_left() {
    let config = FileConfig {
        dead_letter_capacity: 4096,
        max_file_size: 64 << 10,
        minimum_required_space: 0,
        ..FileConfig::new("/c")
    };
    let channel = Channel::open_on(&Machine::new(1).host(), &config).unwrap();
    let source = channel.producer("r").unwrap();
    for _ in 0..3 {
        let mut batch = Batch::from_iter([&Event::new("good")]);
        batch.reject_next("why");
        batch.push_body(b"bad");
        source.submit(batch, &Default::default()).unwrap().wait().unwrap();
    }
    let mut take = channel.take();
    assert_eq!(std::iter::from_fn(|| take.next_event().unwrap()).count(), 3);
    take.commit().unwrap();
    assert_eq!(channel.take().next_event().unwrap_err().kind(), ErrorKind::Full);

    assert_eq!(channel.drop_dead(&Ranges::from_iter(Some(0..9))).unwrap(), 1);
    assert_eq!(channel.take().next_event().unwrap_err().kind(), ErrorKind::Full);
    channel.consumer("k").unwrap().state().unwrap();
    assert_eq!((channel.stats().waiting, channel.stats().dead_letters), (1, 1));
}
