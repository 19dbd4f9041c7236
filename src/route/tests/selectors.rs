//! Optional channels, chance, and the differences from Flume.

use std::sync::Arc;

use super::{CHANNELS, Rig, assert_refused, configure};
use crate::engine::channel::{Edits, Ranges};
use crate::engine::disk::sim::{Call, Fault, Survival};
use crate::engine::event::{Batch, Event};
use crate::engine::host::sim::Machine;

const DROPS: &str = "OptionalDropCount";

fn numbered(count: usize) -> Vec<Event> {
    (0..count).map(|number| Event::new(format!("{number:04}"))).collect()
}

#[test]
fn round_robin_goes_on_from_one_batch_to_the_next() {
    let (rig, events) = (Rig::new("selector.type = load_balancing"), numbered(12));
    events.chunks(3).for_each(|batch| drop(rig.submit(batch).unwrap()));
    for (first, name) in CHANNELS.into_iter().enumerate() {
        assert!(rig.drain(name).iter().eq(events[first..].iter().step_by(4)));
    }
}

#[test]
fn random_gives_each_event_to_one_channel() {
    let rig = Rig::new("selector.type = load_balancing\nselector.policy = Random");
    rig.submit(&numbered(1000)).unwrap();
    let shares = CHANNELS.map(|name| rig.drain(name));
    assert!(shares.iter().all(|share| (200..300).contains(&share.len())));
    assert!(shares.iter().any(|share| share.len() != 250));
    let mut all = shares.concat();
    all.sort_by(|one, other| one.body.cmp(&other.body));
    assert_eq!(all, numbered(1000));
}

#[test]
fn events_that_map_to_no_channel_are_counted() {
    let rig = Rig::new(
        "selector.type = multiplexing\nselector.header = h\nselector.mapping.1 = a \t b a",
    );
    let events = ["1", "2", "3"].map(|value| Event::new("").with_header("h", value));
    assert_eq!(rig.pass(&events), events[..1]);
    assert_eq!((rig.drain("b").len(), rig.count("EventUnroutedCount")), (1, 2));
}

#[test]
fn an_optional_channel_gets_a_batch_only_once_it_has_committed() {
    let rig = Rig::on(Machine::new(1), "selector.optional = d", "a");
    let ticket = rig.submit(&numbered(2)).unwrap();
    assert_eq!(rig.drain("d"), []);
    ticket.wait().unwrap();
    assert_eq!(rig.drain("d"), numbered(2));

    rig.machine.disk.fault_next(Call::Sync, "/a/", Fault::Io);
    rig.submit(&numbered(2)).unwrap().wait().unwrap_err();
    let Rig { outlet, channels, .. } = rig;
    drop(outlet);
    assert_eq!(channels["d"].stats().waiting, 0);
}

#[test]
fn a_source_that_stops_first_serves_its_optional_channels() {
    let rig = Rig::on(Machine::new(1), "selector.optional = d", "a");
    rig.submit(&numbered(2)).unwrap();
    let Rig { outlet, channels, .. } = rig;
    drop(outlet);
    assert_eq!(channels["d"].stats().waiting, 2);
}

#[test]
fn an_optional_channel_that_is_full_slow_or_broken_holds_nothing_up() {
    let rig = Rig::on(Machine::new(1), "selector.optional = c d", "d");
    rig.fill("c");
    let syncs = rig.machine.disk.calls_of(Call::Sync);
    assert_eq!(rig.pass(&numbered(3)), numbered(3));
    assert_eq!(rig.count(DROPS), 3);
    assert_eq!(rig.machine.disk.calls_of(Call::Sync), syncs, "it waited for the optional disk");

    rig.machine.disk.fault_next(Call::Sync, "/d/data/", Fault::Io);
    while rig.channels["d"].step() {}
    assert!(rig.channels["d"].failure().is_some());
    rig.drain("c");
    assert_eq!(rig.pass(&numbered(2)), numbered(2));
    assert_eq!((rig.drain("c"), rig.count(DROPS)), (numbered(2), 5));
}

#[test]
fn the_cursor_survives_when_channels_become_optional_even_all_of_them() {
    let machine = Machine::new(1);
    let mut next = 0u8;
    for optional in ["b c d", "a c d", "a b c d", "a b d"] {
        let rig = Rig::on(machine.clone(), &format!("selector.optional = {optional}"), "abc");
        assert_eq!(rig.outlet.cursor().unwrap().get(&b"next"[..]).map_or(0, |it| it[0]), next);
        next += 1;
        let batch = Arc::new(Batch::from_iter(&numbered(1)));
        rig.outlet.submit(&batch, Edits::new().set("next", [next])).unwrap().wait().unwrap();
        assert_eq!(rig.drain("d"), numbered(1));
        machine.disk.cut_power(Survival::Nothing);
    }
}

#[test]
fn mistakes_are_named() {
    let multiplexing = |keys| format!("selector.type = multiplexing\n{keys}");
    assert_refused(&multiplexing(""), "would drop every event");
    assert_refused(&multiplexing("selector.default = e"), "`e` is not among the source's");
    assert_refused(&multiplexing("selector.mapping.x = a,z"), "`z` is not among");
    assert_refused("selector.type = multiplex", "expected `replicating` or `multiplexing`");

    for (settings, warning) in [
        ("selector.optional = e".into(), "`e` is not among the source's"),
        (multiplexing("selector.default = a\nselector.optional = b"), "`selector.optional`"),
        ("selector.mapping.x = a".into(), "has no key `selector.mapping.x`"),
    ] {
        let (route, problems) = configure(&settings);
        assert!(route.is_some() && problems.contains(warning), "{problems}");
    }
}

#[test]
fn a_selector_that_is_used_as_a_filter_keeps_a_sample_and_never_fills_its_channel() {
    let filter = "selector.type = multiplexing\nselector.header = h\nselector.mapping.1 = a\n";
    assert!(configure(filter).1.contains("up to 1000 become dead letters"));
    let mut events = numbered(400);
    events[7] = Event::new("wanted").with_header("h", "1");
    let run = |rig: &Rig, batches| {
        for _ in 0..batches {
            assert_eq!(rig.pass(&events), events[7..8]);
            while rig.channels["a"].stats().waiting > 0 {
                assert_eq!(rig.drain("a"), []);
                rig.channels["a"].step();
            }
        }
        rig.channels["a"].stats().dead_letters
    };
    let rig = Rig::on(Machine::new(1), filter, "a");
    assert_eq!((run(&rig, 1), run(&rig, 4)), (399, 1000));
    assert_eq!((rig.count("EventUnroutedCount"), rig.count("EventRejectedCount")), (1995, 1000));
    let cleared = rig.channels["a"].drop_dead(&Ranges::from_iter(Some(0..u64::MAX))).unwrap();
    assert_eq!((cleared, run(&rig, 1)), (1000, 399));

    let all = filter.to_owned() + "selector.onUnmapped = dead_letter";
    assert_eq!(configure(&all).1, "");
    assert_eq!(run(&Rig::on(Machine::new(1), &all, "a"), 3), 1197);
}
