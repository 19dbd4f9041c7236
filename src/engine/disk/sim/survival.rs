//! Which unsynced changes outlast a power cut.

use fastrand::Rng;

/// How much of what was never synced reaches the medium anyway.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Survival {
    Nothing,
    #[cfg(test)]
    Everything,
    /// Each file and the folders get their own luck: nothing, all, a prefix or any subset.
    Random,
}

/// Decides the fate of a series of changes, oldest first.
pub(super) struct Luck {
    rule: Rule,
    pub spared: usize,
    pub lost: usize,
}

enum Rule {
    First(usize),
    AllBut(usize),
    Each(Rng),
}

impl Luck {
    /// Luck for `count` changes, which keep their order if `ordered`.
    pub fn new(survival: Survival, count: usize, ordered: bool, rng: &mut Rng) -> Luck {
        let rule = match survival {
            Survival::Nothing => Rule::First(0),
            #[cfg(test)]
            Survival::Everything => Rule::First(count),
            Survival::Random => match rng.u8(..if ordered { 3 } else { 6 }) {
                0 => Rule::First(0),
                1 => Rule::First(count),
                2 => Rule::First(rng.usize(..=count)),
                3 => Rule::AllBut(rng.usize(..count.max(1))),
                _ => Rule::Each(rng.fork()),
            },
        };
        Luck { rule, spared: 0, lost: 0 }
    }

    pub fn spares(&mut self) -> bool {
        let position = self.spared + self.lost;
        let spared = match &mut self.rule {
            Rule::First(count) => position < *count,
            Rule::AllBut(unlucky) => position != *unlucky,
            Rule::Each(rng) => rng.bool(),
        };
        *(if spared { &mut self.spared } else { &mut self.lost }) += 1;
        spared
    }

    /// Which bits of `sectors` survive.
    pub fn spare_sectors(&mut self, sectors: u8) -> u8 {
        (0..8).map(|bit| 1 << bit).filter(|bit| sectors & bit != 0 && self.spares()).sum()
    }
}
