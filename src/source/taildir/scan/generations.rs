//! Which log a file may be a generation of, and in what order generations came.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use super::Scan;
use super::candidate::{Candidate, Form};
use crate::engine::disk::{Stat, parent_of};
use crate::source::taildir::names::{
    Family, family_of, former_names, is_for_old_logs, name_of, original_of_archive, seniority,
    unpacked, without_digits,
};
use crate::source::taildir::stream::{Place, Role, Stream};

/// What a family's streams say of the files that are named like its generations.
pub(super) struct Lineage {
    /// The log's live name.
    pub origin: PathBuf,
    /// A file that is older than this was rotated out before the log was first seen.
    pub since: SystemTime,
    /// Whether the log may have been rotated unseen. Not while its live file is provably the same.
    pub may_have_gap: bool,
}

/// The latest moment that a file's time can stand for. An archive has the time of its original,
/// which `bzip2` rounds down to the second.
pub(super) fn latest(path: &Path, modified: SystemTime) -> SystemTime {
    let since_1970 = modified.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
    let is_rounded = since_1970.subsec_nanos() == 0 && original_of_archive(path).is_some();
    modified + Duration::from_nanos(if is_rounded { 999_999_999 } else { 0 })
}

/// Sorts a family's files from the oldest. The one with the live name is always the youngest.
pub(super) fn age_order(path: &Path, stat: &Stat) -> impl Ord + use<> {
    (former_names(path).next().is_none(), stat.modified, stat.created, seniority(path))
}

/// As [`age_order`]. An archive may bear the time at which it was packed, or a rounded one, so its
/// name has a say too.
pub(super) fn sort_by_age(candidates: &mut [Candidate]) {
    candidates.sort_by_cached_key(|it| (seniority(&it.name), it.form == Form::Plain));
    // For each family, the earliest times among the younger names: of all, and of plain files.
    let mut bounds = BTreeMap::<Family, (Option<SystemTime>, Option<SystemTime>)>::new();
    let mut ages = BTreeMap::new();
    for candidate in candidates.iter().rev() {
        let (all, plain) = bounds.entry(candidate.family.clone()).or_default();
        let (is_live, mut age) =
            (former_names(&candidate.name).next().is_none(), candidate.stat.modified);
        let mut created = candidate.stat.created;
        if candidate.form != Form::Plain {
            age = all.map_or(candidate.written, |bound| bound.clamp(age, candidate.written));
            (age, created) = (plain.map_or(age, |bound| bound.min(age)), None);
        } else if !is_live {
            *plain = Some(plain.map_or(age, |bound| bound.min(age)));
        }
        if !is_live {
            *all = Some(all.map_or(age, |bound| bound.min(age)));
        }
        ages.insert(candidate.file(), (is_live, age, created));
    }
    candidates.sort_by_key(|candidate| ages[&candidate.file()]);
}

impl Scan<'_> {
    /// The path that a stray, or a generation in another folder, would have beside its log. Any
    /// other file keeps its path, and so does one whose own folder has a log of that name.
    pub(super) fn beside_its_log(&self, path: &Path) -> PathBuf {
        let moved = || Some(self.home_of(path)?.0.join(path.file_name()?));
        self.common_name_of(path).or_else(moved).unwrap_or_else(|| path.into())
    }

    pub(super) fn family_at(&self, path: &Path) -> Family {
        family_of(&self.beside_its_log(path))
    }

    fn home_of<'p>(&'p self, path: &'p Path) -> Option<(&'p Path, Option<&'p Path>)> {
        let folders = &self.scanner.folders;
        let mut homes = folders.homes_for(parent_of(path)).peekable();
        homes.peek()?;
        let mut lives = Vec::from_iter(former_names(path));
        if lives.len() > 1 && original_of_archive(path).is_some() {
            lives.remove(0);
        }
        let oldest = lives.last()?;
        let is_origin = |id| lives.contains(&self.streams[id].identity.origin);
        if lives.iter().any(|live| folders.name(live).is_some())
            || self.streams.members(&family_of(oldest)).any(is_origin)
        {
            return None;
        }
        homes.find(|(home, _)| {
            let live = home.join(oldest.file_name().unwrap_or_default());
            folders.name(&live).is_some_and(|name| name.matched)
                || self.streams.members(&family_of(&live)).next().is_some()
        })
    }

    /// Whether the candidate lies where its log's generations go. A folder below the log's may hold
    /// another program's files. It counts once a generation was recognised in it, or, while none was
    /// found anywhere, if its name says so.
    pub(super) fn is_among_generations(&self, candidate: &Candidate) -> bool {
        let Some((home, Some(way))) = self.home_of(&candidate.path) else { return true };
        // Folders that are named by date follow one another.
        let kinds = self.streams.members(&candidate.family).filter_map(|id| {
            let identity = &self.streams[id].identity;
            let is_rotated =
                matches!(identity.role, Role::Log | Role::Copy) && !identity.is_at_origin();
            let below = parent_of(&identity.path).strip_prefix(home).ok().filter(|_| is_rotated)?;
            Some(below.iter().next().map(|name| without_digits(name.as_encoded_bytes())))
        });
        let kinds = Vec::from_iter(kinds);
        kinds.contains(&Some(without_digits(name_of(way))))
            || kinds.is_empty() && is_for_old_logs(name_of(way))
    }

    pub(super) fn lineage(&self, origin: &Path) -> Option<Lineage> {
        let logs = Vec::from_iter(
            self.logs_of(&family_of(origin)).filter(|it| it.identity.origin == origin),
        );
        let is_live = |log: &&Stream| log.place == Place::Named && log.identity.is_at_origin();
        Some(Lineage {
            origin: origin.into(),
            since: logs.iter().map(|log| log.identity.since).min()?,
            may_have_gap: !logs.iter().any(|log| is_live(log) && log.is_started())
                || logs.iter().any(|log| log.is_lost() && !log.is_started()),
        })
    }

    /// For logs that are named by date: a group would have taken this file before it was packed or
    /// moved, and knows others of its family.
    pub(super) fn lineage_by_date(&self, path: &Path, name: &Path) -> Option<Lineage> {
        let origin = Some(unpacked(name)).filter(|origin| origin != path)?;
        self.env.group_of(&origin)?;
        Some(Lineage { since: self.since_of(&family_of(name))?, origin, may_have_gap: true })
    }

    /// A file that is older than this is no generation that the family has yet to read.
    pub(super) fn since_of(&self, family: &Family) -> Option<SystemTime> {
        self.logs_of(family).map(|log| log.identity.since).min()
    }

    fn logs_of(&self, family: &Family) -> impl Iterator<Item = &Stream> + use<'_> {
        let members = self.streams.members(family).map(|id| &self.streams[id]);
        members.filter(|it| it.identity.role == Role::Log && it.group.is_some())
    }
}
