//! Counts of what runs went through, so that a workload that stops exercising something shows.

use std::collections::BTreeMap;
use std::fmt;

pub(super) const RUNS: &str = "runs";

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Coverage(BTreeMap<&'static str, u64>);

impl Coverage {
    pub fn runs(&self) -> u64 {
        self.get(RUNS)
    }

    pub(super) fn get(&self, what: &str) -> u64 {
        self.0.get(what).copied().unwrap_or(0)
    }

    pub(super) fn add(&mut self, what: &'static str, count: u64) {
        *self.0.entry(what).or_default() += count;
    }

    pub(super) fn absorb(&mut self, other: &Coverage) {
        other.0.iter().for_each(|(what, count)| self.add(what, *count));
    }
}

impl fmt::Display for Coverage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let lines: Vec<_> = self.0.iter().map(|(what, n)| format!("{n:>12} {what}")).collect();
        f.write_str(&lines.join("\n"))
    }
}
