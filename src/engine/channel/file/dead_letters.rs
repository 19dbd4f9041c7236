//! The dead-letter store: events that their destination can never accept, one file each.
//!
//! A letter's file is durable before the take that marks it dead, and is removed after the record
//! that forgets it. So the log alone says which files count, and opening removes the others.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::config::FileConfig;
use crate::engine::channel::Channel;
use crate::engine::channel::change::Change;
use crate::engine::channel::core::MAX_BATCH_SIZE;
use crate::engine::channel::error::{Error, ErrorKind};
use crate::engine::channel::ranges::Ranges;
use crate::engine::channel::state::State;
use crate::engine::channel::store::DeadLetter;
use crate::engine::disk::{Access, Disk, DiskError, Doing, OrAbsent};
use crate::engine::event::{Batch, Event, Origin, Rejection};
use crate::engine::host::Host;
use crate::engine::wal::{self, BLOCK};

const MAGIC: &[u8; 8] = b"flumersD";
const FOLDER: &str = "dead-letters";

/// An event in the dead-letter store.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Letter {
    pub note: Note,
    pub event: Event,
    pub origin: Option<Origin>,
}

/// Why, where and when an event was given up.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Note {
    /// The event's number in its channel.
    pub number: u64,
    pub epoch_millis: u64,
    /// Empty if an interceptor rejected the event.
    pub sink: String,
    pub reason: String,
}

impl Letter {
    /// `None` if the file is damaged or missing.
    pub(super) fn read(disk: &dyn Disk, path: &Path) -> Result<Option<Letter>, DiskError> {
        let bytes = disk.read(path, 2 * MAX_BATCH_SIZE as u64).or_absent()?.unwrap_or_default();
        Ok(wal::unwrap(MAGIC, &bytes).ok().and_then(|(mut note, event): (Note, _)| {
            let event = Batch::decode(event.to_vec(), 1)?.iter().next()?.to_event();
            if !note.sink.is_empty() {
                return Some(Letter { note, event, origin: None });
            }
            let Rejection { reason, origin } = Rejection::decode(&note.reason);
            note.reason = reason;
            if let Some(Origin::Sink { name, .. }) = &origin {
                note.sink.clone_from(name);
            }
            Some(Letter { note, event, origin })
        }))
    }
}

pub(super) fn path_of(data_dir: &Path, number: u64) -> PathBuf {
    data_dir.join(FOLDER).join(format!("{number:020}"))
}

/// The letter files in some data folders, by event number.
pub(super) fn list(
    disk: &dyn Disk,
    data_dirs: &[PathBuf],
) -> Result<Vec<(u64, PathBuf)>, DiskError> {
    list_named(disk, data_dirs, "")
}

fn list_named(
    disk: &dyn Disk,
    data_dirs: &[PathBuf],
    suffix: &str,
) -> Result<Vec<(u64, PathBuf)>, DiskError> {
    let mut files = Vec::new();
    for dir in data_dirs.iter().map(|dir| dir.join(FOLDER)) {
        for entry in disk.list(&dir).doing("list", &dir).or_absent()?.unwrap_or_default() {
            let number =
                entry.name.to_str().and_then(|name| name.strip_suffix(suffix)?.parse::<u64>().ok());
            files.extend(number.map(|number| (number, dir.join(&entry.name))));
        }
    }
    files.sort();
    Ok(files)
}

pub(super) struct DeadLetterStore {
    host: Host,
    data_dir: PathBuf,
    capacity: u64,
    /// Each letter's file, and the bytes that it takes on disk.
    files: BTreeMap<u64, (PathBuf, u64)>,
    used: u64,
}

impl DeadLetterStore {
    pub fn open(
        host: &Host,
        config: &FileConfig,
        state: &State,
    ) -> Result<DeadLetterStore, DiskError> {
        let mut letter_store = DeadLetterStore {
            host: host.clone(),
            data_dir: config.data_dirs[0].clone(),
            capacity: config.dead_letter_capacity,
            files: BTreeMap::new(),
            used: 0,
        };
        for (_, path) in list_named(&*host.disk, &config.data_dirs, ".new")? {
            host.disk.remove(&path).doing("remove", &path)?;
        }
        for (number, path) in list(&*host.disk, &config.data_dirs)? {
            if state.dead.contains(number) {
                let len = host.disk.stat(&path).doing("inspect", &path)?.len;
                letter_store.note(number, path, len);
            } else if state.waiting.contains(number) || state.history.damaged_ranges == 0 {
                // After damage, a file that the log does not mention may be an event's only copy.
                host.disk.remove(&path).doing("remove", &path)?;
            }
        }
        Ok(letter_store)
    }

    /// Writing a letter again only replaces it. An empty store takes any number at once, or a take
    /// with more than fit would wait for ever.
    pub fn keep(&mut self, sink: &str, letters: &[DeadLetter<'_>]) -> Result<(), Error> {
        let (epoch_millis, disk) = (self.host.clock.epoch_millis(), self.host.disk.clone());
        let encode = |letter: &DeadLetter<'_>| {
            let DeadLetter { number, event, reason } = *letter;
            let mut batch = Batch::new();
            batch.push_ref(event);
            let note = Note { number, epoch_millis, sink: sink.into(), reason: reason.into() };
            (number, wal::wrap(MAGIC, &note, batch.encoded()))
        };
        let files: BTreeMap<u64, Vec<u8>> = letters.iter().map(encode).collect();
        let replaced: u64 = files.keys().filter_map(|it| self.files.get(it)).map(|it| it.1).sum();
        let needed: u64 =
            files.values().map(|bytes| (bytes.len() as u64).next_multiple_of(BLOCK)).sum();
        if self.used > replaced
            && needed > replaced
            && self.used - replaced + needed > self.capacity
        {
            let reason = "its dead-letter store is full; replay or drop some with `flumers dead-letters`, \
                 or raise `deadLetterCapacity`";
            return Err(Error::new(ErrorKind::Full, reason));
        }
        disk.create_dirs(&self.data_dir.join(FOLDER), Access::Private)?;
        for (number, bytes) in files {
            let known = self.files.get(&number).map(|(path, _)| path.clone());
            let path = known.unwrap_or_else(|| path_of(&self.data_dir, number));
            disk.replace(&path, &bytes, Access::Private)?;
            self.note(number, path, bytes.len() as u64);
        }
        Ok(())
    }

    pub fn discard(&mut self, numbers: &Ranges) -> Result<(), DiskError> {
        for (_, (path, size)) in self.files.extract_if(.., |number, _| numbers.contains(*number)) {
            self.used -= size;
            self.host.disk.remove(&path).doing("remove", &path).or_absent()?;
        }
        Ok(())
    }

    fn note(&mut self, number: u64, path: PathBuf, len: u64) {
        let size = len.next_multiple_of(BLOCK);
        self.used += size;
        self.used -= self.files.insert(number, (path, size)).map_or(0, |(_, old)| old);
    }
}

impl Channel {
    /// Gives up dead letters for good, and returns how many of `numbers` were dead.
    pub(crate) fn drop_dead(&self, numbers: &Ranges) -> Result<u64, Error> {
        let core = self.core();
        let dead = core.flushed()?.state.dead.clone();
        let numbers: Ranges = numbers.iter().flat_map(|span| dead.within(span)).collect();
        core.commit(vec![Change::Forget(numbers.clone())])?;
        self.discard_files(&numbers)
    }

    pub(in crate::engine::channel) fn discard_files(&self, numbers: &Ranges) -> Result<u64, Error> {
        // Until a later record vouches for the one that forgets them, damage could undo it unseen.
        self.core().wait(self.core().submit(Default::default())?)?;
        self.core().store.discard_dead(numbers)?;
        Ok(numbers.len())
    }
}
