//! Which calls go wrong, and how.

use std::path::Path;

use fastrand::Rng;

/// A method of [`Disk`](crate::engine::disk::Disk) or [`File`](crate::engine::disk::File).
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Call {
    Open,
    Create,
    Stat,
    List,
    CreateDir,
    Rename,
    Remove,
    SyncDir,
    FreeSpace,
    Resolve,
    Read,
    Write,
    Sync,
    SetLen,
    Allocate,
    Lock,
    Map,
}

impl Call {
    pub(super) fn needs_space(self) -> bool {
        use Call::{Allocate, Create, CreateDir, Rename, SetLen, Sync, SyncDir, Write};
        matches!(self, Create | CreateDir | Rename | SyncDir | Write | Sync | SetLen | Allocate)
    }
}

/// A write that meets any of these may store a prefix of its bytes. Other calls do nothing, except
/// that a failed sync marks sectors clean without writing them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Fault {
    /// The process dies during the call, as by [`SimDisk::kill`](super::SimDisk::kill).
    Kill,
    /// `EIO`.
    Io,
    /// `ENOSPC`, or `EIO` from a call that needs no space.
    NoSpace,
    /// A read or write moves fewer bytes than asked. Other calls succeed.
    Short,
}

/// The chance of each fault at every call, from 0 to 1.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Odds {
    /// Of [`Fault::Io`] or [`Fault::NoSpace`].
    pub error: f64,
    pub short: f64,
}

pub(super) enum Trigger {
    Number(u64),
    Next { call: Call, path_part: String },
}

#[derive(Default)]
pub(super) struct Plan {
    pub odds: Odds,
    pub pending: Vec<(Trigger, Fault)>,
    pub interlude: Option<(u64, Box<dyn FnOnce() + Send>)>,
}

impl Plan {
    pub fn fault_for(
        &mut self,
        number: u64,
        call: Call,
        path: &Path,
        rng: &mut Rng,
    ) -> Option<Fault> {
        let due = self.pending.iter().position(|(trigger, _)| match trigger {
            Trigger::Number(due) => *due == number,
            Trigger::Next { call: due, path_part } => {
                *due == call && path.to_string_lossy().contains(path_part)
            }
        });
        let mut happens = |chance| chance > 0.0 && rng.f64() < chance;
        if let Some(position) = due {
            Some(self.pending.remove(position).1)
        } else if happens(self.odds.error) {
            Some(if happens(0.5) { Fault::Io } else { Fault::NoSpace })
        } else {
            happens(self.odds.short).then_some(Fault::Short)
        }
    }
}
