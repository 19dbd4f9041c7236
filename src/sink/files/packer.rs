//! Repacks loose files, by the steps of [`crate::sink::repack`], and then finishes them.
//!
//! The copies are made on other threads, so that delivery goes on. Until then the files keep their
//! in-use names.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use super::finish::{Complete, Finisher};
use super::record::{Record, Stored};
use super::store::{self, Store, StoreError, Verdict, Writer};
use crate::component::Failure;
use crate::engine::channel::Edits;
use crate::engine::host::{Host, Signal};
use crate::sink::growing::Extent;
use crate::sink::repack::{Copier, Files, Halt, Repacking};
use crate::sink::task::Task;

const MAX_TASKS: usize = 4;
/// Small files share a task, up to these.
const TASK_FILES: usize = 64;
const TASK_BYTES: u64 = 4 << 20;
/// With this much waiting for a task, the sink waits too. Its groups then grow, and need no repacking.
const MAX_WAITING_FILES: usize = 10_000;
const MAX_WAITING_BYTES: u64 = 256 << 20;
/// How long a copy that can't be made is tried for.
const TIMEOUT: Duration = Duration::from_secs(600);

/// A closed file that holds exactly its acknowledged events.
pub(super) struct ClosedFile {
    pub record: Record,
    pub extent: Extent,
    pub repacking: Repacking,
    /// Its name now.
    pub path: String,
}

/// A loose file, and the extent of its copy if that is shorter.
pub(super) struct Copied(ClosedFile, Result<Option<Extent>, Halt<StoreError>>);

/// The files that [`install`] could not finish, and why.
#[derive(Default)]
pub(super) struct Unfinished {
    pub files: Vec<Stored>,
    pub obstacle: Option<StoreError>,
}

#[derive(Default)]
pub(super) struct Packer {
    waiting: VecDeque<ClosedFile>,
    waiting_bytes: u64,
    /// Each with the bytes of its files.
    tasks: Vec<(Task<Vec<Copied>>, u64)>,
}

impl Packer {
    pub fn push(&mut self, file: ClosedFile) {
        self.waiting_bytes += file.extent.len;
        self.waiting.push_back(file);
    }

    pub fn is_idle(&self) -> bool {
        self.waiting.is_empty() && self.tasks.is_empty()
    }

    pub fn is_behind(&self) -> bool {
        self.waiting.len() >= MAX_WAITING_FILES || self.waiting_bytes >= MAX_WAITING_BYTES
    }

    pub fn has_copies(&self) -> bool {
        self.tasks.iter().any(|(task, _)| task.is_done())
    }

    /// The bytes of all its files.
    pub fn bytes(&self) -> u64 {
        self.waiting_bytes + self.tasks.iter().map(|(_, bytes)| bytes).sum::<u64>()
    }

    /// Starts as many tasks as there is room and work for.
    pub fn start(
        &mut self,
        store: &Arc<dyn Store>,
        host: &Host,
        wake: &Signal,
    ) -> Result<(), Failure> {
        while self.tasks.len() < MAX_TASKS && !self.waiting.is_empty() {
            let share = self.waiting.len().div_ceil(MAX_TASKS - self.tasks.len()).min(TASK_FILES);
            let (mut files, mut bytes, store) = (Vec::new(), 0, store.clone());
            while let Some(file) =
                self.waiting.pop_front_if(|_| files.len() < share && bytes < TASK_BYTES)
            {
                bytes += file.extent.len;
                files.push(file);
            }
            self.waiting_bytes -= bytes;
            let task = Task::start(host, wake, move |is_called_off| {
                files.into_iter().map(|file| copy(file, &*store, is_called_off)).collect()
            });
            self.tasks.push((task?, bytes));
        }
        Ok(())
    }

    /// Waits a moment for a task, and keeps a stop waiting.
    pub fn wait(&self) {
        self.tasks.iter().for_each(|(task, _)| task.wait(Duration::from_millis(1)));
    }

    /// The files whose tasks are done.
    pub fn collect(&mut self) -> Result<Vec<Copied>, Failure> {
        let mut copies = Vec::new();
        for (task, _) in self.tasks.extract_if(.., |(task, _)| task.is_done()) {
            copies.extend(task.join()?);
        }
        Ok(copies)
    }
}

struct Pair<'a> {
    store: &'a dyn Store,
    loose: &'a str,
    copy: RefCell<Box<dyn Writer>>,
}

impl Files for Pair<'_> {
    type Error = StoreError;

    fn read(&self, range: Range<u64>) -> store::Result<Vec<u8>> {
        self.store.read(self.loose, range)
    }

    fn write(&self, bytes: &[u8]) -> store::Result<()> {
        self.copy.borrow_mut().append(bytes)
    }
}

/// Writes the file's copy under its name aside, which must be free.
pub(super) fn copy(file: ClosedFile, store: &dyn Store, is_called_off: &AtomicBool) -> Copied {
    let ClosedFile { record, extent, repacking, path } = &file;
    let aside = record.names.aside();
    let write = || {
        let copy = store.create_copy(&aside, repacking.mode).map_err(Halt::Failed)?.into();
        let (pair, mut copier) =
            (Pair { store, loose: path, copy }, Copier::new(repacking.packing));
        copier.advance(&pair, extent.len, is_called_off)?;
        let copy = copier.finish(&pair)?;
        let closed = pair.write(&record.trailer).and_then(|()| pair.copy.borrow_mut().close());
        closed.map(|()| Some(copy).filter(|copy| copy.len < extent.len)).map_err(Halt::Failed)
    };
    let outcome =
        if is_called_off.load(Ordering::Relaxed) { Err(Halt::CalledOff) } else { write() };
    Copied(file, outcome)
}

/// Puts the copies in their files' places, and finishes those. With `is_last_chance`, a file that
/// could not be copied is finished as it is. It gives the highest number of those finished.
pub(super) fn install(
    copies: Vec<Copied>,
    is_last_chance: bool,
    finisher: &mut Finisher<'_>,
) -> Result<(u64, Unfinished), Failure> {
    let (store, now) = (finisher.store, finisher.host.clock.epoch_millis());
    let (mut edits, mut ready, mut unfinished) = (Edits::new(), Vec::new(), Unfinished::default());
    for Copied(ClosedFile { record, extent, mut repacking, path }, outcome) in copies {
        let (repacking, obstacle) = match outcome {
            Ok(copy) => {
                repacking.copy = copy;
                (copy.and(Some(repacking)), None)
            }
            Err(halt) if !is_last_chance && repacking.bears(&halt, now, TIMEOUT) => {
                // It may be what fills the disk. The next attempt removes it if this one can't.
                drop(store.remove(&record.names.aside()));
                let why = format_args!("cannot repack {path:?}: {halt}");
                (Some(repacking), Some(StoreError::new(Verdict::Unclear, why)))
            }
            Err(halt) => {
                tracing::warn!("{path:?} is finished without being repacked: {halt}");
                (None, None)
            }
        };
        record.store_repacking(repacking.as_ref(), &mut edits);
        let file = Stored { record, extent: Some(extent), repacking };
        match obstacle {
            Some(obstacle) => {
                unfinished.files.push(file);
                unfinished.obstacle = Some(obstacle);
            }
            None => ready.push((file, Some(path))),
        }
    }
    finisher.consumer.record(&edits)?.wait()?;

    let swapped = finisher.pool.each(&mut ready, |(file, path)| swap(file, path, store));
    if let Err(obstacle) = swapped {
        unfinished.files.extend(ready.into_iter().map(|(file, _)| file));
        unfinished.obstacle = Some(obstacle);
        return Ok((0, unfinished));
    }
    let files = ready.iter_mut();
    let mut complete = Vec::from_iter(
        files.map(|(file, path)| Complete { record: &mut file.record, path: path.take() }),
    );
    unfinished.obstacle = finisher.finish(&mut complete)?.err().or(unfinished.obstacle);
    let are_done = Vec::from_iter(complete.iter().map(|file| file.path.is_none()));
    let mut highest = 0;
    for ((file, _), is_done) in ready.into_iter().zip(are_done) {
        match is_done {
            true => highest = highest.max(file.record.names.number),
            false => unfinished.files.push(file),
        }
    }
    Ok((highest, unfinished))
}

/// Uses the copy, or removes it. A file that is not there as it was loses its `path`.
fn swap(file: &Stored, path: &mut Option<String>, store: &dyn Store) -> store::Result<()> {
    let aside = file.record.names.aside();
    let (Some(name), Some(extent)) = (path.as_deref(), file.extent) else { return Ok(()) };
    let len = store.len_of(name)?.unwrap_or(0);
    if !store::holds(store, name, len, &extent)? {
        tracing::warn!("{name:?} was moved or changed by another program, and is left alone");
        *path = None;
    } else if file.repacking.is_some() && len == extent.len + file.record.trailer.len() as u64 {
        return store.replace(&aside, name);
    }
    store.remove(&aside)
}
