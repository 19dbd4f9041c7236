//! The files that an earlier life of a sink did not finish.
//!
//! Each is cut back to its acknowledged events and given its final name. One that can't be just
//! now holds nothing else up, since it is never written to again.

use std::time::Duration;

use super::access::{Access, Origin};
use super::finish::{Complete, Finisher};
use super::pool::Pool;
use super::record::{self, Stored};
use super::store::{self, Store, Trouble, Verdict};
use crate::channel::Consumer;
use crate::component::Failure;
use crate::host::Host;
use crate::sink::growing::Extent;

pub(super) struct Leftovers(Vec<Stored>);

/// What mending found.
enum Found {
    At(String),
    /// It was finished, or never held an acknowledged event.
    NothingToDo,
    Missing,
}

impl Leftovers {
    pub fn of(consumer: &mut Consumer) -> Result<Leftovers, Failure> {
        let (files, strays) = record::stored(&consumer.state()?, &consumer.doubted()?)?;
        if !strays.is_empty() {
            consumer.record(&strays)?;
        }
        Ok(Leftovers(files))
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// The acknowledged bytes in the files that came from `origin`'s kind of place.
    pub fn bytes_like(&self, origin: &Origin) -> u64 {
        let kind = std::mem::discriminant(&origin.place);
        let alike =
            self.0.iter().filter(|it| std::mem::discriminant(&it.record.origin.place) == kind);
        alike.flat_map(|file| file.extent).map(|extent| extent.len).sum()
    }

    /// Finishes what it can, and says what holds up the rest. `own` is the running sink's store. If
    /// that does not work, there is no use in going on, and the outer result says so.
    pub fn finish(
        &mut self,
        own: Option<(&Access, &dyn Store)>,
        pool: Pool,
        host: &Host,
        consumer: &mut Consumer,
    ) -> Result<Option<Trouble>, Failure> {
        let (mut untried, mut obstacle) = (std::mem::take(&mut self.0), None::<Trouble>);
        while let Some(origin) = untried.first().map(|file| file.record.origin.clone()) {
            let mut files = Vec::from_iter(untried.extract_if(.., |it| it.record.origin == origin));
            let mut finish_on = |store: &dyn Store, consumer: &mut Consumer| {
                finish_files(&mut files, Finisher { store, pool, host, consumer })
            };
            let outcome = match own.filter(|(own, _)| own.origin.place == origin.place) {
                Some((_, store)) => match finish_on(store, consumer)? {
                    Err(trouble) if trouble.verdict == Verdict::Unclear => {
                        return Err(trouble.into());
                    }
                    outcome => outcome,
                },
                None => match open(origin, own.map(|(own, _)| own), host, consumer) {
                    Ok(store) => finish_on(&*store, consumer)?,
                    Err(trouble) => Err(trouble),
                },
            };
            obstacle = graver(obstacle, outcome.err());
            self.0.append(&mut files);
        }
        Ok(obstacle)
    }
}

/// The pauses between attempts to finish leftovers.
pub(super) struct Attempts {
    pub due: Duration,
    pause: Duration,
    longest: Duration,
}

impl Attempts {
    pub fn new(longest: Duration) -> Attempts {
        Attempts { due: Duration::ZERO, pause: Duration::from_millis(250), longest }
    }

    pub fn put_off(&mut self, uptime: Duration) {
        self.pause = self.longest.min(self.pause * 2);
        self.due = uptime + self.pause;
    }
}

fn open(
    origin: Origin,
    own: Option<&Access>,
    host: &Host,
    consumer: &Consumer,
) -> store::Result<Box<dyn Store>> {
    let mut access = Access::of(origin).map_err(|reason| Trouble::new(Verdict::Refused, reason))?;
    if let Some(own) = own {
        (access.timeout, access.wake) = (own.timeout, own.wake.clone());
    }
    store::open(&access, host, Some(consumer.channel()))
}

fn graver(one: Option<Trouble>, other: Option<Trouble>) -> Option<Trouble> {
    let gravity =
        |it: &Trouble| (it.verdict == Verdict::Unclear, it.verdict != Verdict::Recovering);
    one.into_iter().chain(other).max_by_key(gravity)
}

/// Leaves in `files` those that are not finished.
fn finish_files(
    files: &mut Vec<Stored>,
    mut finisher: Finisher<'_>,
) -> Result<store::Result<()>, Failure> {
    let store = finisher.store;
    let mut findings = Vec::from_iter(files.iter().map(|_| None));
    let mended = finisher.pool.each(files.iter().zip(&mut findings), |(file, finding)| {
        match mend(file, store) {
            Err(trouble) if trouble.verdict == Verdict::Unclear => return Err(trouble),
            found => *finding = Some(found),
        }
        Ok(())
    });
    if mended.is_err() {
        return Ok(mended);
    }

    let (mut complete, mut obstacle) = (Vec::new(), None);
    for (file, finding) in files.iter_mut().zip(findings.into_iter().flatten()) {
        let path = match finding {
            Ok(Found::At(path)) => Some(path),
            Ok(Found::NothingToDo) => None,
            Ok(Found::Missing) => {
                tracing::warn!(
                    "{:?} was moved, changed or removed before it was known to be finished; \
                     whatever it held after byte {} will be delivered again",
                    file.record.names.finished(),
                    file.extent.unwrap_or_default().len
                );
                let waiting = finisher.consumer.channel().stats().waiting;
                finisher.consumer.count_possible_duplicates(waiting);
                None
            }
            Err(trouble) => {
                obstacle = graver(obstacle, Some(trouble));
                continue;
            }
        };
        complete.push(Complete { record: &mut file.record, path });
    }
    obstacle = graver(obstacle, finisher.finish(&mut complete)?.err());
    let done = complete.iter().filter(|file| file.path.is_none());
    let done =
        std::collections::BTreeSet::from_iter(done.map(|it| it.record.names.staging.clone()));
    files.retain(|file| !done.contains(&file.record.names.staging));
    Ok(obstacle.map_or(Ok(()), Err))
}

/// Finds the file, and makes it hold exactly its acknowledged events.
fn mend(Stored { record, extent }: &Stored, store: &dyn Store) -> store::Result<Found> {
    let names = &record.names;
    if extent.is_some_and(|extent| extent.len == 0) {
        match store.len_of(&names.staging) {
            Ok(Some(_)) if !planted!(EmptyFileKept) => store.remove(&names.staging)?,
            // Where we may not look, we could not create.
            Err(trouble) if trouble.verdict != Verdict::Refused => return Err(trouble),
            Ok(_) | Err(_) => {}
        }
        return Ok(Found::NothingToDo);
    }

    // In the order of its life, so that a late rename can't slip past.
    let mut paths = vec![&names.staging, &names.in_use];
    paths.dedup();
    for path in paths {
        let Some(len) = store.reclaim(path)? else { continue };
        match extent {
            Some(extent) if holds(store, path, len, extent)? => {
                store.cut(path, extent.len, &record.trailer, &names.aside())?;
            }
            // Another writer may have the in-use name by now.
            Some(_) if *path != names.staging => continue,
            Some(_) => tracing::error!("{path:?} no longer holds all that was written to it"),
            None if len == 0 && *path == names.staging => {
                return store.remove(path).map(|()| Found::NothingToDo);
            }
            None => {
                tracing::warn!(
                    "not cutting {path:?}, since its length may have been lost to damage"
                );
            }
        }
        return Ok(Found::At(path.clone()));
    }
    let is_finished = extent.is_none() || store.len_of(&names.finished())?.is_some();
    Ok(if is_finished { Found::NothingToDo } else { Found::Missing })
}

fn holds(store: &dyn Store, path: &str, len: u64, extent: &Extent) -> store::Result<bool> {
    Ok(len >= extent.len && extent.ends_with(&store.read(path, extent.tail())?))
}
