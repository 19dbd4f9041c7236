//! Wakes the source when the operating system says that a file changed.
//!
//! These are hints. Network shares send none and queues overflow, so polling stays the truth.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use notify::event::{EventKindMask, ModifyKind};
use notify::{EventKind, RecommendedWatcher, RecursiveMode, Watcher as _};
use parking_lot::Mutex;

use super::stream::FileId;
use crate::engine::host::Signal;

/// Past this many changed files, all files are looked at instead.
const MAX_HINTS: usize = 4096;
/// A busy writer sends a hint for every write. After this many that told nothing new, the watcher
/// rests, and the kernel merges those that follow.
const REPEATS_BEFORE_PAUSE: u32 = 16;
const PAUSE: Duration = Duration::from_millis(1);

#[derive(Default)]
pub(super) struct Hints {
    pub written: BTreeSet<PathBuf>,
    /// Whether a name came or went.
    pub renamed: bool,
    /// Whether some hints were dropped.
    pub incomplete: bool,
}

pub(super) struct Watcher {
    inner: RecommendedWatcher,
    hints: Arc<Mutex<Hints>>,
    watched: BTreeMap<PathBuf, FileId>,
}

impl Watcher {
    pub fn start(wake: Signal) -> notify::Result<Watcher> {
        let hints = Arc::<Mutex<Hints>>::default();
        let (shared, mut repeats) = (hints.clone(), 0);
        let handle = move |event| {
            if shared.lock().add(event) {
                return wake.raise();
            }
            repeats = (repeats + 1) % REPEATS_BEFORE_PAUSE;
            if repeats == 0 {
                std::thread::sleep(PAUSE);
            }
        };
        // Opening and closing are left out, or the source would wake itself.
        let config = notify::Config::default().with_event_kinds(EventKindMask::CORE);
        Ok(Watcher {
            inner: RecommendedWatcher::new(handle, config)?,
            hints,
            watched: BTreeMap::new(),
        })
    }

    pub fn take_hints(&self) -> Hints {
        std::mem::take(&mut self.hints.lock())
    }

    /// Watches exactly these folders, and says whether one is new.
    pub fn watch<'a>(&mut self, folders: impl Iterator<Item = (&'a Path, FileId)>) -> bool {
        let wanted: BTreeMap<_, _> = folders.collect();
        for (path, _) in self.watched.extract_if(.., |path, id| wanted.get(&**path) != Some(id)) {
            // The watch of a deleted folder is already gone.
            self.inner.unwatch(&path).ok();
        }
        let known = self.watched.len();
        let mut failure = None;
        for (path, id) in wanted {
            if !self.watched.contains_key(path) {
                failure = self.inner.watch(path, RecursiveMode::NonRecursive).err().or(failure);
                self.watched.insert(path.into(), id);
            }
        }
        if let Some(error) = failure {
            tracing::warn!("cannot watch a folder ({error}): its changes are found by polling");
        }
        self.watched.len() > known
    }
}

impl Hints {
    /// Says whether the event tells anything new.
    fn add(&mut self, event: notify::Result<notify::Event>) -> bool {
        let raise = |flag: &mut bool| !std::mem::replace(flag, true);
        match event {
            Ok(event) if !event.need_rescan() && self.written.len() < MAX_HINTS => match event.kind
            {
                EventKind::Modify(ModifyKind::Data(_) | ModifyKind::Metadata(_)) => {
                    let known = self.written.len();
                    self.written.extend(event.paths);
                    self.written.len() > known
                }
                _ => raise(&mut self.renamed),
            },
            _ => raise(&mut self.incomplete),
        }
    }
}
