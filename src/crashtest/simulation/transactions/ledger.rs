//! What a channel should hold, worked out with plain lists and none of its code.
//!
//! Transactions commit in the order submitted, so after any crash the truth is the known state plus
//! some prefix of those in flight. Whatever has once been seen must stay true.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use crate::crashtest::simulation::world::{Stop, Verdict, require};

/// How many producers there are, and how many consumers.
pub(super) const OWNERS: usize = 2;

pub(super) type EventId = u64;
pub(super) type Map = BTreeMap<Vec<u8>, Vec<u8>>;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Owner {
    #[default]
    Nobody,
    Producer(usize),
    Consumer(usize),
}

#[derive(Clone, Debug, Default)]
pub(super) struct Transaction {
    pub owner: Owner,
    pub adds: Vec<EventId>,
    pub removes: Vec<EventId>,
    /// Those of `removes` that become dead letters.
    pub dead: Vec<EventId>,
    pub pins: Vec<EventId>,
    pub releases: bool,
    pub edits: Vec<(Vec<u8>, Option<Vec<u8>>)>,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Contents {
    /// Oldest first, pinned ones included.
    pub waiting: Vec<EventId>,
    pub pinned: [Vec<EventId>; OWNERS],
    pub cursors: [Map; OWNERS],
    pub states: [Map; OWNERS],
    pub dead: BTreeSet<EventId>,
}

/// What a newly opened channel shows.
#[derive(Debug, Default, PartialEq, Eq)]
pub(super) struct Observation {
    pub available: Vec<EventId>,
    pub pinned: [u64; OWNERS],
    pub cursors: [Map; OWNERS],
    pub states: [Map; OWNERS],
    pub dead: u64,
}

impl Contents {
    pub fn apply(&mut self, transaction: &Transaction) {
        let Transaction { owner, adds, removes, dead, pins, releases, edits } = transaction;
        self.waiting.extend(adds);
        for list in self.pinned.iter_mut().chain([&mut self.waiting]) {
            list.retain(|event| !removes.contains(event));
        }
        self.dead.extend(dead);
        let map = match *owner {
            Owner::Nobody => return,
            Owner::Producer(index) => &mut self.cursors[index],
            Owner::Consumer(index) => {
                self.pinned[index].extend(pins);
                self.pinned[index].retain(|_| !releases);
                &mut self.states[index]
            }
        };
        for (key, value) in edits {
            match value {
                Some(value) => map.insert(key.clone(), value.clone()),
                None => map.remove(key),
            };
        }
    }

    fn unpinned(&self) -> impl Iterator<Item = EventId> {
        let is_pinned = |event: &EventId| self.pinned.iter().any(|list| list.contains(event));
        self.waiting.iter().copied().filter(move |event| !is_pinned(event))
    }

    pub fn appearance(&self) -> Observation {
        Observation {
            available: self.unpinned().collect(),
            pinned: self.pinned.each_ref().map(|list| list.len() as u64),
            cursors: self.cursors.clone(),
            states: self.states.clone(),
            dead: self.dead.len() as u64,
        }
    }
}

impl Observation {
    pub fn describe(&self) -> String {
        let text = |maps: &[Map; OWNERS]| {
            let pair = |(key, value): (&Vec<u8>, &Vec<u8>)| {
                format!("{}={}", key.escape_ascii(), value.escape_ascii())
            };
            maps.each_ref().map(|map| map.iter().map(pair).collect::<Vec<_>>().join(" "))
        };
        let Observation { available, pinned, cursors, states, dead } = self;
        let (cursors, states) = (text(cursors), text(states));
        format!(
            "events {available:?}, cursors {cursors:?}, states {states:?}, \
             {pinned:?} pinned, {dead} dead"
        )
    }
}

#[derive(Default)]
pub(super) struct Ledger {
    /// The result of `committed`.
    pub known: Contents,
    pub committed: Vec<Transaction>,
    in_flight: VecDeque<Transaction>,
    /// Events that a take has, until it rolls back or is known to have committed.
    held: BTreeSet<EventId>,
}

impl Ledger {
    /// Notes a transaction that may commit from now on, and returns its number.
    pub fn submit(&mut self, transaction: Transaction) -> usize {
        tracing::debug!("submitting {transaction:?}");
        self.in_flight.push_back(transaction);
        self.committed.len() + self.in_flight.len()
    }

    /// The newest transaction was refused.
    pub fn retract(&mut self) {
        self.in_flight.pop_back();
    }

    /// The channel has said that this transaction is durable.
    pub fn confirm(&mut self, number: usize) {
        while self.committed.len() < number && self.confirm_next() {}
    }

    pub fn confirm_all(&mut self) {
        self.confirm(usize::MAX);
    }

    fn confirm_next(&mut self) -> bool {
        let Some(transaction) = self.in_flight.pop_front() else { return false };
        self.known.apply(&transaction);
        self.give_back(&transaction.removes);
        self.give_back(&transaction.pins);
        self.committed.push(transaction);
        true
    }

    fn next_available(&self) -> Option<EventId> {
        self.known.unpinned().find(|event| !self.held.contains(event))
    }

    /// A take got this event, or none. To be visible is to be durable.
    pub fn took(&mut self, event: Option<EventId>) -> Verdict {
        let due = self.next_available();
        while self.next_available() != event {
            require!(self.confirm_next(), "a take got event {event:?} when {due:?} was due");
        }
        self.held.extend(event);
        Ok(())
    }

    pub fn give_back(&mut self, events: &[EventId]) {
        for event in events {
            self.held.remove(event);
        }
    }

    /// Goes on from what damage has left.
    pub fn adopt(&mut self, found: Observation) {
        let Observation { available: waiting, cursors, states, .. } = found;
        self.known = Contents { waiting, cursors, states, ..Contents::default() };
        self.held.clear();
    }

    /// The channel was reopened. Works out which transactions in flight had committed.
    pub fn recovered(&mut self, found: &Observation) -> Verdict {
        let (certain, doubtful) = (self.known.appearance(), self.in_flight.len());
        while self.known.appearance() != *found {
            if !self.confirm_next() {
                return Err(Stop::Broken(format!(
                    "recovery found\n  {}\nwhich is no state between the last one known,\n  {}\n\
                     and the one after the {doubtful} transactions in flight,\n  {}",
                    found.describe(),
                    certain.describe(),
                    self.known.appearance().describe(),
                )));
            }
        }
        self.in_flight.clear();
        self.held.clear();
        Ok(())
    }
}
