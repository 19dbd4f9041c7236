//! The latest listing of every folder in which a tailed file may be.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{OsStr, OsString};
use std::io;
use std::ops::Bound;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use super::env::Env;
use super::names::original_of_archive;
use super::position_file::is_own_file;
use super::stream::FileId;
use crate::disk::{DiskError, Doing, Entry, Kind, OrAbsent, parent_of};

/// A folder can change again without its time moving for this long, on the coarsest file systems.
const TIME_GRAIN: Duration = Duration::from_secs(2);
/// No listing is trusted for longer, whatever the folder's time says.
const MAX_AGE: Duration = Duration::from_secs(300);

/// A name that leads to a regular file.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Name {
    pub file: FileId,
    /// Whether a group takes it.
    pub matched: bool,
    /// The file's time when the name first appeared.
    pub modified: SystemTime,
    /// Where it leads, if it is a symbolic link.
    pub target: Option<Box<Path>>,
    /// Some file systems list another number than `stat` gives, so this only shows changes.
    listed_inode: u64,
}

#[derive(Debug, Default)]
struct Folder {
    names: BTreeMap<OsString, Name>,
    links: Vec<Entry>,
    subfolders: Vec<OsString>,
    /// `None` while the folder is missing.
    stamp: Option<(FileId, SystemTime)>,
    stamp_seen_at: Duration,
    /// `None` if the listing is out of date.
    listed_at: Option<Duration>,
    failure: Option<DiskError>,
}

#[derive(Debug, Default)]
pub(super) struct Folders(BTreeMap<PathBuf, Folder>);

impl Folders {
    /// Brings the groups' folders and `others` up to date, and returns the names that changed.
    pub fn refresh(&mut self, env: &Env, others: &BTreeSet<PathBuf>) -> Vec<PathBuf> {
        let mut previous = std::mem::take(&mut self.0);
        let mut changed = Vec::new();
        let roots = env.config.groups.iter().map(|group| group.root.clone());
        let mut waiting: Vec<PathBuf> = roots.chain(others.iter().cloned()).collect();
        while let Some(path) = waiting.pop() {
            if self.0.contains_key(&path) {
                continue;
            }
            let known = previous.remove(&path);
            let was_there = known.as_ref().is_none_or(|folder| folder.stamp.is_some());
            let mut folder = known.unwrap_or_default();
            let failure = folder.refresh(env, &path, &mut changed).err();
            match (&failure, &folder.failure) {
                (Some(error), _) => env.report_failure(error),
                (None, Some(_)) => changed.push(path.clone()),
                (None, None) => {}
            }
            folder.failure = failure;
            let mut groups = env.config.groups.iter();
            if was_there && folder.is_missing() && groups.clone().any(|group| group.root == path) {
                tracing::warn!("the folder {path:?} does not exist: waiting for it");
            }
            if groups.any(|group| group.is_recursive() && path.starts_with(&group.root)) {
                waiting.extend(folder.subfolders.iter().map(|name| path.join(name)));
            }
            let targets = folder.links.iter().filter_map(|link| folder.names.get(&link.name));
            let targets = targets.filter(|name| name.matched).filter_map(|it| it.target.as_deref());
            waiting.extend(targets.map(|target| parent_of(target).to_owned()));
            self.0.insert(path, folder);
        }
        for (path, folder) in previous {
            changed.extend(folder.names.into_keys().map(|name| path.join(name)));
        }
        changed
    }

    /// Makes the next refresh look at this name afresh.
    pub fn doubt(&mut self, path: &Path) {
        if let Some(folder) = self.0.get_mut(parent_of(path)) {
            folder.listed_at = None;
            if let Some(name) = path.file_name().and_then(|name| folder.names.get_mut(name)) {
                name.listed_inode = u64::MAX;
            }
        }
    }

    pub fn name(&self, path: &Path) -> Option<&Name> {
        self.0.get(parent_of(path))?.names.get(path.file_name()?)
    }

    /// Every name, with its folder.
    pub fn names(&self) -> impl Iterator<Item = (&Path, &OsStr, &Name)> {
        self.0.iter().flat_map(|(path, folder)| {
            folder.names.iter().map(move |(name, about)| (&**path, &**name, about))
        })
    }

    pub fn paths_starting(&self, folder: &Path, prefix: &OsStr) -> Vec<PathBuf> {
        let from = (Bound::Included(prefix), Bound::Unbounded);
        let names = self.0.get(folder).into_iter().flat_map(|it| it.names.range::<OsStr, _>(from));
        let names = names.take_while(|(name, _)| name.as_bytes().starts_with(prefix.as_bytes()));
        names.map(|(name, _)| folder.join(name)).collect()
    }

    /// The folders that exist, each with its identity.
    pub fn present(&self) -> impl Iterator<Item = (&Path, FileId)> {
        self.0.iter().filter_map(|(path, folder)| Some((&**path, folder.stamp?.0)))
    }

    pub fn device_of(&self, folder: &Path) -> Option<u64> {
        Some(self.0.get(folder)?.stamp?.0.device)
    }

    /// Why the listing of this folder can't be trusted, if so.
    pub fn failure_in(&self, folder: &Path) -> Option<&DiskError> {
        self.0.get(folder)?.failure.as_ref()
    }

    /// A failure that may pass, unlike a folder that is closed to this user.
    pub fn passing_failure(&self) -> Option<&DiskError> {
        let mut failures = self.0.values().filter_map(|folder| folder.failure.as_ref());
        failures.find(|error| error.kind() != io::ErrorKind::PermissionDenied)
    }
}

impl Folder {
    fn is_missing(&self) -> bool {
        self.stamp.is_none() && self.failure.is_none()
    }

    fn refresh(
        &mut self,
        env: &Env,
        path: &Path,
        changed: &mut Vec<PathBuf>,
    ) -> Result<(), DiskError> {
        let (disk, now) = (&env.host.disk, env.now());
        let stat = disk.stat(path).doing("inspect", path).or_absent()?;
        let stamp = stat.map(|stat| (FileId::of(&stat), stat.modified));
        if stamp.map(|stamp| stamp.0) != self.stamp.map(|stamp| stamp.0) {
            changed.extend(self.names.keys().map(|name| path.join(name)));
            *self = Folder { failure: self.failure.take(), ..Folder::default() };
        }
        if stamp != self.stamp {
            (self.stamp, self.stamp_seen_at, self.listed_at) = (stamp, now, None);
        }
        let is_current = |at| at >= self.stamp_seen_at + TIME_GRAIN && now < at + MAX_AGE;
        if stamp.is_some() && !(env.config.cache_listings && self.listed_at.is_some_and(is_current))
        {
            self.listed_at = None;
            self.list(env, path, changed)?;
            self.listed_at = Some(now);
        }
        // A link further down a chain can move while this folder stays as it is.
        for link in self.links.clone() {
            self.inspect(env, path, &link, changed)?;
        }
        Ok(())
    }

    fn list(
        &mut self,
        env: &Env,
        path: &Path,
        changed: &mut Vec<PathBuf>,
    ) -> Result<(), DiskError> {
        let listing = env.host.disk.list(path).doing("list", path).or_absent()?;
        let mut entries = listing.unwrap_or_default();
        entries.sort_unstable_by(|first, second| first.name.cmp(&second.name));
        let mut listed = entries.iter().filter(|entry| entry.kind != Kind::Dir).peekable();
        self.names.retain(|name, _| {
            while listed.next_if(|entry| entry.name < *name).is_some() {}
            let stays = listed.peek().is_some_and(|entry| entry.name == *name);
            changed.extend((!stays).then(|| path.join(name)));
            stays
        });
        self.links.clear();
        self.subfolders.clear();
        for entry in entries {
            let known = self.names.get(&entry.name).map(|name| name.listed_inode);
            match entry.kind {
                Kind::Dir => self.subfolders.push(entry.name),
                Kind::Link => self.links.push(entry),
                _ if known == Some(entry.inode) => {}
                Kind::File | Kind::Other => self.inspect(env, path, &entry, changed)?,
            }
        }
        Ok(())
    }

    fn inspect(
        &mut self,
        env: &Env,
        folder: &Path,
        entry: &Entry,
        changed: &mut Vec<PathBuf>,
    ) -> Result<(), DiskError> {
        let (disk, path) = (&env.host.disk, folder.join(&entry.name));
        let stat = match disk.stat(&path).doing("inspect", &path).or_absent() {
            // A link that loops or leads somewhere closed is no fault of its folder.
            Err(error) if entry.kind == Kind::Link => {
                env.group_of(&path).inspect(|_| env.report_failure(&error));
                None
            }
            stat => stat?,
        };
        let is_wanted = |kind| kind == Kind::File && !is_own_file(&env.config.position_file, &path);
        let Some(stat) = stat.filter(|stat| is_wanted(stat.kind)) else {
            // A file that went between the listing and now has another name, or none.
            let has_just_gone = stat.is_none() && entry.kind == Kind::File;
            changed.extend(
                (self.names.remove(&entry.name).is_some() || has_just_gone).then_some(path),
            );
            return Ok(());
        };
        let file = FileId::of(&stat);
        if let Some(known) = self.names.get_mut(&entry.name).filter(|known| known.file == file) {
            known.listed_inode = entry.inode;
            return Ok(());
        }
        let mut matched = env.group_of(&path).is_some();
        if matched && original_of_archive(&path).is_some() {
            env.report_archive(&path);
            matched = false;
        }
        let target = (entry.kind == Kind::Link).then(|| disk.resolve(&path).ok()).flatten();
        let target = target.map(PathBuf::into_boxed_path);
        let name =
            Name { file, matched, modified: stat.modified, target, listed_inode: entry.inode };
        self.names.insert(entry.name.clone(), name);
        changed.push(path);
        Ok(())
    }
}
