//! Finds the files that no log accounts for, and looks into them.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use super::Scan;
use crate::disk::{Disk, DiskError, Doing, OrAbsent, Stat, parent_of};
use crate::source::taildir::fingerprint::{Fingerprint, Head, Window, read_start};
use crate::source::taildir::folders::Name;
use crate::source::taildir::names::{self, Family, family_of};
use crate::source::taildir::stream::{FileId, Opened, Place, Role, Stream};

/// A file as the scan saw it.
pub(super) struct Candidate {
    pub path: PathBuf,
    pub stat: Stat,
    /// Of the whole file.
    pub print: Fingerprint,
    /// The bytes that its head describes.
    pub head_span: u64,
    pub is_archive: bool,
    pub fate: Fate,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Fate {
    Undecided,
    /// A stream took it over.
    Inherited,
    /// It may yet turn out to hold a lost stream.
    Held,
    /// It is an earlier copy of a lost stream's heir.
    Outgrown,
}

impl Candidate {
    /// `None` if the file has just moved or shrunk.
    pub fn examine(
        disk: &dyn Disk,
        path: &Path,
        id: FileId,
    ) -> Result<Option<Candidate>, DiskError> {
        let Some((file, stat)) = id.open(disk, path)? else { return Ok(None) };
        let tail = Window::read(&*file, stat.len).doing("read", path)?;
        let start = read_start(&*file, stat.len).doing("read", path)?;
        Ok(tail.map(|tail| Candidate {
            path: path.into(),
            stat,
            print: Fingerprint { head: Head::of(&start), tail },
            head_span: Head::span(&start),
            is_archive: names::starts_like_archive(&start),
            fate: Fate::Undecided,
        }))
    }

    pub fn file(&self) -> FileId {
        FileId::of(&self.stat)
    }

    pub fn open(&self, disk: &dyn Disk) -> Result<Option<Opened>, DiskError> {
        self.file().open(disk, &self.path)
    }

    /// Whether the file has these bytes; `None` if it is no longer what was examined.
    pub fn contains(&self, disk: &dyn Disk, window: Window) -> Result<Option<bool>, DiskError> {
        let Some((file, _)) = self.open(disk)? else { return Ok(None) };
        let contains = window.is_in(&*file).doing("read", &self.path)?;
        Ok(self.print.tail.is_in(&*file).doing("read", &self.path)?.then_some(contains))
    }
}

/// Sorts a family's files from the oldest. The one with the live name is always the youngest.
pub(super) fn age_order(path: &Path, stat: &Stat) -> impl Ord + use<> {
    let is_live = names::former_names(path).next().is_none();
    (is_live, stat.modified, stat.created, names::seniority(path))
}

/// What a family's streams say of the files that are named like its generations.
pub(super) struct Lineage {
    /// The log's live name.
    pub origin: PathBuf,
    /// A file that is older than this was rotated out before the log was first seen.
    pub since: SystemTime,
    /// Whether the log may have been rotated unseen. Not while its live file is provably the same.
    pub may_have_gap: bool,
}

impl Scan<'_> {
    /// The families that have a file of interest which belongs to no stream.
    pub(super) fn newcomers(&self) -> BTreeSet<Family> {
        let mut lineages = BTreeMap::new();
        let mut is_of_interest = |path: &Path, name: &Name| {
            name.matched
                || names::former_names(path).any(|former| {
                    let lineage = lineages.entry(former).or_insert_with_key(|it| self.lineage(it));
                    lineage.as_ref().is_some_and(|it| it.may_have_gap || name.modified >= it.since)
                })
        };
        let interesting = self.unowned().filter(|(path, name)| is_of_interest(path, name));
        interesting.map(|(path, _)| family_of(&path)).collect()
    }

    fn unowned(&self) -> impl Iterator<Item = (PathBuf, &Name)> {
        let is_unowned =
            |file| self.streams.owner_of(file).is_none() && !self.unchecked.contains(&file);
        let names = self.scanner.folders.names().filter(move |(.., about)| is_unowned(about.file));
        names.map(|(folder, name, about)| (folder.join(name), about))
    }

    pub(super) fn lineage(&self, origin: &Path) -> Option<Lineage> {
        let members = self.streams.members(&family_of(origin)).map(|id| &self.streams[id]);
        let logs =
            members.filter(|it| it.identity.role == Role::Log && it.identity.origin == origin);
        let logs: Vec<_> = logs.filter(|log| log.group.is_some()).collect();
        let is_live = |log: &&Stream| log.place == Place::Named && log.identity.is_at_origin();
        Some(Lineage {
            origin: origin.into(),
            since: logs.iter().map(|log| log.identity.since).min()?,
            may_have_gap: !logs.iter().any(|log| is_live(log) && log.is_started()),
        })
    }

    /// The candidates, oldest first.
    pub(super) fn candidates(&mut self, stirred: &BTreeSet<Family>) -> Vec<Candidate> {
        let disk = &*self.env.host.disk;
        let mut sorted = Vec::new();
        for (file, path) in self.files_of_interest(stirred) {
            let stat = disk.stat(&path).doing("inspect", &path).or_absent();
            let Some(stat) = self.or_put_off(&path, stat) else { continue };
            sorted.push((age_order(&path, &stat), path, file));
        }
        // Youngest first: once a file has data, the writer is done with those before it.
        sorted.sort_by(|first, second| Reverse(&first.0).cmp(&Reverse(&second.0)));
        let mut candidates = Vec::new();
        for (_, path, file) in sorted {
            candidates.extend(self.or_put_off(&path, Candidate::examine(disk, &path, file)));
        }
        candidates.sort_by_cached_key(|candidate| age_order(&candidate.path, &candidate.stat));
        candidates
    }

    /// One name for each file.
    fn files_of_interest(&self, stirred: &BTreeSet<Family>) -> BTreeMap<FileId, PathBuf> {
        let mut files = BTreeMap::new();
        if stirred.is_empty() {
            return files;
        }
        for id in stirred.iter().flat_map(|family| self.streams.members(family)) {
            let stream = &self.streams[id];
            let role = stream.identity.role;
            if stream.place == Place::Named
                && (stream.is_fresh() || role != Role::Log && stream.is_stirred)
            {
                files.insert(stream.identity.file, stream.identity.path.clone());
            }
            if !self.seeks_heir(id) {
                continue;
            }
            let origin = &stream.identity.origin;
            let near =
                self.scanner.folders.paths_starting(parent_of(origin), names::stem_of(origin));
            for path in near.into_iter().chain([stream.identity.path.clone()]) {
                let Some(name) = self.scanner.folders.name(&path) else { continue };
                let owner = self.streams.owner_of(name.file).map(|owner| &self.streams[owner]);
                if owner.is_none_or(|owner| owner.identity.role != Role::Log)
                    && !self.unchecked.contains(&name.file)
                    && names::original_of_archive(&path).is_none()
                    && (path == stream.identity.path || names::is_derived_from(&path, origin))
                {
                    files.entry(name.file).or_insert(path);
                }
            }
        }
        for (path, name) in self.unowned() {
            let is_generation = || names::former_names(&path).next().is_some();
            if name.matched {
                // Of two names, the one that a group takes is the better.
                let is_taken =
                    |it: &PathBuf| self.scanner.folders.name(it).is_some_and(|it| it.matched);
                if !files.get(&name.file).is_some_and(is_taken) {
                    files.insert(name.file, path);
                }
            } else if stirred.contains(&family_of(&path)) && is_generation() {
                files.entry(name.file).or_insert(path);
            }
        }
        files
    }
}
