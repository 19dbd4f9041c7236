//! Random operations, against a model made of plain lists.

use std::collections::BTreeSet;

use flumers::{ErrorKind, Put};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use super::*;

const LIMITS: Limits = Limits { capacity: 12, transaction_capacity: 5, ..ROOMY };
const SLOTS: usize = 3;

/// Each names the open put or take that it works on.
#[derive(Clone, Debug)]
enum Operation {
    Push { slot: usize, size: usize },
    EndPut { slot: usize, commit: bool },
    Take { slot: usize, most: usize },
    EndTake { slot: usize, commit: bool },
    Reopen,
}

fn operations() -> impl Strategy<Value = Vec<Operation>> {
    let (slot, commit) = (0..SLOTS, prop::bool::weighted(0.75));
    let size = prop_oneof![4 => 0..50usize, 1 => 0..MAX_EVENT_SIZE];
    let operation = prop_oneof![
        12 => (slot.clone(), size).prop_map(|(slot, size)| Operation::Push { slot, size }),
        5 => (slot.clone(), commit).prop_map(|(slot, commit)| Operation::EndPut { slot, commit }),
        6 => (slot.clone(), 1..4usize).prop_map(|(slot, most)| Operation::Take { slot, most }),
        4 => (slot, commit).prop_map(|(slot, commit)| Operation::EndTake { slot, commit }),
        1 => Just(Operation::Reopen),
    ];
    prop::collection::vec(operation, 0..150)
}

#[derive(Default)]
struct Model {
    /// Every event ever committed, in order. The others name them by their places here.
    committed: Vec<Event>,
    free: BTreeSet<usize>,
    puts: [Vec<Event>; SLOTS],
    takes: [Vec<usize>; SLOTS],
}

impl Model {
    fn waiting(&self) -> u64 {
        (self.free.len() + self.takes.iter().map(Vec::len).sum::<usize>()) as u64
    }
}

fn run(kind: Kind, operations: &[Operation]) {
    let (mut subject, mut model) = (Subject::new(kind, LIMITS), Model::default());
    let (mut puts, mut takes): ([Option<Put>; SLOTS], [Option<Take>; SLOTS]) = Default::default();
    let is_at_limit = |count: usize| count as u64 == LIMITS.transaction_capacity;
    for (step, operation) in operations.iter().enumerate() {
        let channel = subject.channel.clone();
        match *operation {
            Operation::Push { slot, size } => {
                let event =
                    Event::new(vec![step as u8; size]).with_header("half", (step / 2).to_string());
                let pushed = puts[slot].get_or_insert_with(|| channel.put()).push(&event);
                let refusal = is_at_limit(model.puts[slot].len()).then_some(ErrorKind::TooLarge);
                assert_eq!(pushed.err().map(|error| error.kind()), refusal);
                model.puts[slot].extend(refusal.is_none().then_some(event));
            }
            Operation::EndPut { slot, commit } => {
                let events = std::mem::take(&mut model.puts[slot]);
                let Some(put) = puts[slot].take().filter(|_| commit) else { continue };
                let refusal = (model.waiting() + events.len() as u64 > LIMITS.capacity)
                    .then_some(ErrorKind::Full);
                assert_eq!(put.commit().err().map(|error| error.kind()), refusal);
                for event in events.into_iter().filter(|_| refusal.is_none()) {
                    model.free.insert(model.committed.len());
                    model.committed.push(event);
                }
            }
            Operation::Take { slot, most } => {
                let taken = takes[slot].get_or_insert_with(|| channel.take()).next_events(most);
                if is_at_limit(model.takes[slot].len()) {
                    assert_eq!(taken.unwrap_err().kind(), ErrorKind::TooLarge);
                    continue;
                }
                let Some(events) = taken.unwrap() else {
                    assert!(model.free.is_empty());
                    continue;
                };
                assert!((1..=most).contains(&events.len()));
                for event in events.iter() {
                    let oldest = model.free.pop_first().unwrap();
                    assert_eq!(event.to_event(), model.committed[oldest]);
                    model.takes[slot].push(oldest);
                }
            }
            Operation::EndTake { slot, commit } => {
                let held = std::mem::take(&mut model.takes[slot]);
                match takes[slot].take() {
                    Some(take) if commit => take.commit().unwrap(),
                    _ => model.free.extend(held),
                }
            }
            Operation::Reopen => {
                subject.reopen();
                (puts, takes, model.puts) = Default::default();
                model.free.extend(std::mem::take(&mut model.takes).concat());
            }
        }
        assert_eq!(subject.channel.stats().waiting, model.waiting());
    }
}

proptest! {
    #![proptest_config(Config {
        cases: 48,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    })]

    #[test]
    fn the_memory_channel_follows_the_model(operations in operations()) {
        run(Kind::Memory, &operations);
    }

    #[test]
    fn the_file_channel_follows_the_model(operations in operations()) {
        run(Kind::File, &operations);
    }
}
