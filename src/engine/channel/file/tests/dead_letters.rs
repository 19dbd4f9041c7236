//! Events that a sink gives up.

use super::*;
use crate::ErrorKind;
use crate::engine::channel::{Letter, Ranges, letters};
use crate::engine::disk::sim::Fault;

fn stored(fixture: &Fixture) -> Vec<Letter> {
    let (host, every) = (fixture.machine.host(), Ranges::from_iter(std::iter::once(0..u64::MAX)));
    letters(&host, &fixture.config, &every)
        .unwrap()
        .map(|letter| letter.unwrap().unwrap())
        .collect()
}

/// Puts all of the letters back.
fn replay(fixture: &Fixture, channel: &Channel) -> Result<u64, Error> {
    let letters = stored(fixture);
    let numbers: Ranges = letters.iter().map(|it| it.note.number..it.note.number + 1).collect();
    let batch = crate::Batch::from_iter(letters.iter().map(|it| &it.event));
    channel.replay_dead(&numbers, &[(channel.clone(), batch.into())]).map(|()| numbers.len())
}

/// Takes up to `most` events, and marks the odd ones dead.
fn reject_odd(channel: &Channel, most: usize) -> Result<(), Error> {
    let mut sink = channel.consumer("sink")?;
    if let Some(events) = sink.next_events(most)? {
        let odd = events.iter().enumerate().filter(|(_, event)| number(event.body()) % 2 == 1);
        odd.for_each(|(position, _)| sink.mark_dead(&events, position, "odd"));
    }
    sink.submit(&Edits::new())?.wait()
}

#[test]
fn through_a_crash_at_any_call_each_event_is_either_waiting_or_dead() {
    let fixture = Fixture::new();
    fill(&fixture.open(), 0..4, 4);
    let image = fixture.image();
    for call in 0.. {
        let fixture = fixture.with(&image);
        let channel = fixture.open();
        fixture.machine.disk.fault_at(fixture.machine.disk.calls() + call, Fault::Kill);
        let finished = reject_odd(&channel, 4).is_ok();
        fixture.machine.disk.cut_power(Survival::Random);
        fixture.machine.disk.clear_faults();
        let waiting = drain(&fixture.open());
        let dead: Vec<u64> =
            stored(&fixture).iter().map(|letter| number(&letter.event.body)).collect();
        assert_eq!(
            (&waiting[..], &dead[..]),
            if waiting.is_empty() { (&[][..], &[1, 3][..]) } else { (&[0, 1, 2, 3][..], &[][..]) }
        );
        assert_eq!(fixture.image().names_with("dead-letters/").len(), dead.len());
        if finished {
            assert_eq!((dead.len(), &stored(&fixture)[0].note.reason[..]), (2, "odd"));
            break;
        }
    }
}

#[test]
fn through_a_crash_at_any_call_a_replay_puts_each_letter_back_once() {
    let fixture = Fixture::new();
    let channel = fixture.open();
    fill(&channel, 0..4, 4);
    reject_odd(&channel, 4).unwrap();
    channel.close().unwrap();
    let (image, letters) = (fixture.image(), stored(&fixture));
    let batch = std::sync::Arc::new(crate::Batch::from_iter(letters.iter().map(|it| &it.event)));
    let numbers = Ranges::from_iter([1..2, 3..4]);
    for call in 0.. {
        let fixture = fixture.with(&image);
        let channel = fixture.open();
        fixture.machine.disk.fault_at(fixture.machine.disk.calls() + call, Fault::Kill);
        let finished = channel.replay_dead(&numbers, &[(channel.clone(), batch.clone())]).is_ok();
        fixture.machine.disk.cut_power(Survival::Random);
        fixture.machine.disk.clear_faults();
        let channel = fixture.open();
        replay(&fixture, &channel).unwrap();
        assert_eq!((drain(&channel), stored(&fixture)), (vec![1, 3], vec![]));
        if finished {
            break;
        }
    }
}

#[test]
fn a_full_store_makes_the_sink_wait_until_letters_are_dropped() {
    let mut fixture = Fixture::new();
    fixture.config.dead_letter_capacity = 2 * 4096;
    let channel = fixture.open();
    fill(&channel, 0..6, 6);
    reject_odd(&channel, 4).unwrap();
    assert_eq!(reject_odd(&channel, 2).unwrap_err().kind(), ErrorKind::Full);
    assert_eq!(channel.stats().waiting, 2);
    assert_eq!(channel.drop_dead(&Ranges::from_iter(std::iter::once(0..2))).unwrap(), 1);
    reject_odd(&channel, 2).unwrap();
    assert_eq!(
        stored(&fixture).iter().map(|letter| letter.note.number).collect::<Vec<_>>(),
        [3, 5]
    );
}

#[test]
fn a_damaged_letter_is_a_fault_that_repair_gives_up() {
    let fixture = Fixture::new();
    let channel = fixture.open();
    fill(&channel, 0..4, 4);
    reject_odd(&channel, 4).unwrap();
    channel.close().unwrap();
    fixture.machine.disk.flip_bit(fixture.image().names_with("dead-letters/")[0], 20, 1).unwrap();
    assert_eq!(fixture.repair(), 1);
    assert_eq!(stored(&fixture).len(), 1);
}

#[test]
fn with_a_full_store_delivered_events_leave_and_a_full_channel_takes_a_replay() {
    let mut fixture = Fixture::new();
    fixture.config.dead_letter_capacity = 4096;
    (fixture.config.capacity, fixture.config.transaction_capacity) = (4, 4);
    let channel = fixture.open();
    fill(&channel, 0..4, 4);
    reject_odd(&channel, 2).unwrap();
    let mut sink = channel.consumer("k").unwrap();
    let events = sink.next_events(2).unwrap().unwrap();
    sink.mark_dead(&events, 1, "odd");
    assert_eq!(sink.submit_delivered(&Default::default()).unwrap_err().kind(), ErrorKind::Full);
    assert_eq!(sink.next_events(2).unwrap().unwrap().numbers(), 3..4);
    fill(&channel, 4..7, 3);
    assert_eq!(replay(&fixture, &channel).unwrap(), 1);
    assert_eq!(channel.stats().waiting, 5);
}
