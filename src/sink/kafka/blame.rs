//! Finds the records that a broker will never take. It refuses a whole batch for one of them, so
//! batches shrink until the culprit is alone.

use std::collections::BTreeMap;

use crate::kafka::{Refusals, smaller_batches};

#[derive(Default)]
pub(super) struct Blame {
    /// By their numbers in the channel, until a transaction has gone past them.
    culprits: BTreeMap<u64, Fault>,
    pub batch_bytes: Option<usize>,
}

#[derive(Clone, Debug, thiserror::Error)]
pub(super) enum Fault {
    #[error("{0}")]
    Refused(String),
    #[error("its topic lacks the partition that its header names")]
    NoSuchPartition,
}

impl Blame {
    /// Says whether it learned anything, so that trying again is worth it.
    pub fn learn(
        &mut self,
        Refusals { records, misplaced }: Refusals,
        configured: Option<usize>,
    ) -> bool {
        let has_learned = !records.is_empty() || !misplaced.is_empty();
        self.culprits.extend(misplaced.into_iter().map(|number| (number, Fault::NoSuchPartition)));
        let smaller = smaller_batches(self.batch_bytes.or(configured));
        if records.len() > 1 && smaller.is_some() {
            self.batch_bytes = smaller;
        } else {
            self.culprits
                .extend(records.into_iter().map(|(number, why)| (number, Fault::Refused(why))));
        }
        has_learned
    }

    pub fn of(&self, number: u64) -> Option<&Fault> {
        self.culprits.get(&number)
    }

    /// Whether a transaction should end with this event. Going on might meet another culprit, and
    /// then nothing would ever commit.
    pub fn ends_at(&self, number: u64) -> bool {
        self.culprits.last_key_value().is_some_and(|(last, _)| number >= *last)
    }

    pub fn forget_through(&mut self, number: u64) {
        self.culprits.retain(|culprit, _| *culprit > number);
    }
}
