//! Lets a stream whose file was cut, replaced or deleted go on in a file that has its content.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::Scan;
use super::candidate::{Candidate, Fate};
use crate::disk::{DiskError, Doing, parent_of};
use crate::source::taildir::env::Mishap;
use crate::source::taildir::fingerprint::{Common, Fingerprint, HEAD_BYTES, Head};
use crate::source::taildir::names::{
    former_names, is_derived_from, name_of, original_of_archive, original_of_backup, stem_of,
};
use crate::source::taildir::stream::{Identity, MOMENT, Place, Role, StreamId};

/// How long a file may take to be written again in place.
const REWRITE_PATIENCE: Duration = Duration::from_secs(10);
/// How long positions are kept for a file system that is not there.
const MOUNT_PATIENCE: Duration = Duration::from_secs(24 * 3600);
/// Agreement on less than this might be no more than a common banner.
const PROOF_BYTES: u64 = HEAD_BYTES as u64;

/// How a candidate compares with what was read from a stream.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Likeness {
    /// It has all of it.
    Whole,
    /// It is shorter, and agrees as far as can be told.
    Start,
    Other,
}

/// Positions in the list of candidates.
#[derive(Default)]
struct Lookup {
    by_name: BTreeMap<Vec<u8>, usize>,
    by_head: BTreeMap<Head, Vec<usize>>,
}

impl Scan<'_> {
    pub(super) fn seeks_heir(&self, id: StreamId) -> bool {
        let stream = &self.streams[id];
        let is_backup = original_of_backup(&stream.identity.path).is_some();
        stream.identity.role == Role::Log
            && !stream.identity.is_remnant
            && match stream.place {
                Place::Lost { .. } | Place::Nameless => true,
                Place::Named => is_backup && !stream.identity.is_at_origin() && !stream.is_fresh(),
                Place::Doubted => false,
            }
    }

    pub(super) fn may_be_unmounted(&self, id: StreamId) -> bool {
        let identity = &self.streams[id].identity;
        let home = parent_of(identity.target.as_deref().unwrap_or(&identity.path));
        self.scanner.folders.device_of(home) != Some(identity.file.device)
    }

    pub(super) fn inherit(&mut self, candidates: &mut [Candidate]) -> Result<(), DiskError> {
        let ids = self.streams.iter().map(|(id, _)| id);
        let seeking: Vec<_> =
            ids.filter(|id| self.seeks_heir(*id) || self.streams[*id].is_lost()).collect();
        let mut lookup = Lookup::default();
        for (at, candidate) in candidates.iter().enumerate().filter(|_| !seeking.is_empty()) {
            lookup.by_name.insert(candidate.path.as_os_str().as_bytes().into(), at);
            lookup.by_head.entry(candidate.print.head.clone()).or_default().push(at);
        }
        for id in seeking {
            // It may have been a copy that an earlier stream has just taken over.
            let Some(stream) = self.streams.get(id) else { continue };
            if self.put_off.contains(&stream.family) {
                continue;
            }
            let related = self.related(id, candidates, &lookup);
            if !stream.is_lost() {
                self.fork(id, candidates, &related)?;
                continue;
            }
            let is_waiting = stream.is_started() && self.seeks_heir(id) && {
                let alike = lookup.by_head.get(&stream.print.head).map_or(&[][..], Vec::as_slice);
                self.find_heir(id, candidates, &related, alike)?.unwrap_or(true)
            };
            if self.streams[id].is_lost() && !is_waiting {
                self.give_up(id, candidates, &related)?;
            }
        }
        candidates.iter_mut().try_for_each(|candidate| self.follow_unseen_cut(candidate))
    }

    /// The candidates that have the stream's name or one derived from it: oldest first.
    fn related(&self, id: StreamId, candidates: &[Candidate], lookup: &Lookup) -> Vec<usize> {
        let identity = &self.streams[id].identity;
        let prefix = identity.origin.with_file_name(stem_of(&identity.origin));
        let prefix = prefix.as_os_str().as_bytes();
        let near =
            lookup.by_name.range(prefix.to_vec()..).take_while(|(it, _)| it.starts_with(prefix));
        let is_copy = |(name, at): &(&Vec<u8>, &usize)| {
            identity.is_at_origin()
                && is_derived_from(Path::new(OsStr::from_bytes(name)), &identity.origin)
                && candidates[**at].stat.modified >= identity.since
                // An editor's backup goes when the original has been written again.
                && !name_of(&candidates[**at].path).ends_with(b"~")
        };
        let in_place =
            self.places_of(id).filter_map(|it| lookup.by_name.get(it.as_os_str().as_bytes()));
        let mut related: Vec<_> =
            near.filter(is_copy).map(|(_, at)| at).chain(in_place).copied().collect();
        related.retain(|at| matches!(candidates[*at].fate, Fate::Undecided | Fate::Held));
        related.sort_unstable();
        related.dedup();
        related
    }

    /// The names under which the stream's file would be written again.
    fn places_of(&self, id: StreamId) -> impl Iterator<Item = PathBuf> + use<> {
        let path = self.streams[id].identity.path.clone();
        original_of_backup(&path).into_iter().chain([path])
    }

    fn compare(&mut self, id: StreamId, candidate: &Candidate) -> Option<Likeness> {
        let print = &self.streams[id].print;
        if !candidate.print.head.agrees_with(&print.head) {
            return Some(Likeness::Other);
        }
        if candidate.stat.len < print.tail.end {
            return Some(Likeness::Start);
        }
        let contains = candidate.contains(&*self.env.host.disk, print.tail);
        Some(if self.or_put_off(&candidate.path, contains)? {
            Likeness::Whole
        } else {
            Likeness::Other
        })
    }

    /// Whether the lost stream is waiting for a candidate; `None` if one could not be read.
    fn find_heir(
        &mut self,
        id: StreamId,
        candidates: &mut [Candidate],
        related: &[usize],
        alike: &[usize],
    ) -> Result<Option<bool>, DiskError> {
        let (offset, places) = (self.streams[id].offset(), Vec::from_iter(self.places_of(id)));
        let is_free =
            |at: &&usize| candidates[**at].fate == Fate::Undecided && !related.contains(at);
        let strangers = alike.iter().filter(is_free).filter(|_| offset >= PROOF_BYTES).take(16);
        let strangers = strangers.filter(|at| !name_of(&candidates[**at].path).ends_with(b"~"));
        let (mut wholes, mut starts, mut in_place) = (Vec::new(), Vec::new(), None);
        for &at in related.iter().chain(strangers) {
            let candidate = &candidates[at];
            let is_related = related.contains(&at);
            if !is_related && !wholes.is_empty() {
                break;
            }
            let Some(likeness) = self.compare(id, candidate) else { return Ok(None) };
            match likeness {
                Likeness::Whole => wholes.push(at),
                _ if places.contains(&candidate.path) => in_place = Some((at, likeness)),
                Likeness::Start if is_related && candidate.head_span > 0 => starts.push(at),
                _ => {}
            }
        }
        // The oldest is the stream's own copy, unless a later one has all of that and more.
        let mut copies = if wholes.is_empty() { &starts } else { &wholes }.iter().copied();
        let Some(mut heir) = copies.next() else {
            return match in_place {
                Some((at, likeness)) => {
                    self.await_rewrite(id, &mut candidates[at], likeness).map(Some)
                }
                None => Ok(Some(false)),
            };
        };
        for later in copies {
            let extends =
                candidates[later].contains(&*self.env.host.disk, candidates[heir].print.tail);
            match self.or_put_off(&candidates[later].path, extends) {
                Some(true) => heir = later,
                Some(false) => {}
                None => return Ok(None),
            }
        }
        for at in wholes.into_iter().chain(starts).filter(|at| *at < heir) {
            if !places.contains(&candidates[at].path) {
                candidates[at].fate = Fate::Outgrown;
            }
        }
        // The truncation must last as long as the move to the copy does.
        if let Some((at, _)) = in_place {
            self.make_durable(&candidates[at])?;
        }
        let resume = offset.min(candidates[heir].stat.len);
        Ok(self.take_over(id, &mut candidates[heir], resume)?.then_some(false))
    }

    /// The stream's own name has a file without all of its content. That is either being written
    /// again, or has lost its end, or is a new log.
    fn await_rewrite(
        &mut self,
        id: StreamId,
        candidate: &mut Candidate,
        likeness: Likeness,
    ) -> Result<bool, DiskError> {
        let still_since = self.still_since(candidate);
        let stream = &mut self.streams[id];
        let is_same_file = stream.identity.has_inode_of(&candidate.stat);
        let agrees = candidate.print.head.agrees_with(&stream.print.head);
        let Place::Lost { at, shortest } = &mut stream.place else { return Ok(false) };
        if likeness == Likeness::Start {
            let len = candidate.stat.len;
            let len = if len < PROOF_BYTES { candidate.head_span } else { len };
            *shortest = Some(shortest.map_or(len, |shortest| shortest.min(len)));
            let deadline = (still_since + MOMENT).min(*at + REWRITE_PATIENCE);
            if self.now < deadline {
                candidate.fate = Fate::Held;
                self.scanner.request(deadline);
                return Ok(true);
            }
        }
        let enough = if is_same_file && likeness == Likeness::Start { 1 } else { PROOF_BYTES };
        let Some(resume) = shortest.filter(|len| *len >= enough && agrees) else {
            return Ok(false);
        };
        let what =
            format!("lost its end: going on from byte {resume} instead of {}", stream.offset());
        self.env.report(Mishap::Shortened, &candidate.path, what);
        Ok(!self.take_over(id, candidate, resume)?)
    }

    /// The stream's file can still be read, but was deleted or made a backup. If a candidate starts
    /// with the same content the stream goes on there, and what only the old file has, or gets
    /// from a writer that still holds it, becomes a stream of its own.
    fn fork(
        &mut self,
        id: StreamId,
        candidates: &mut [Candidate],
        related: &[usize],
    ) -> Result<(), DiskError> {
        let disk = &*self.env.host.disk;
        for &at in related {
            let (candidate, stream) = (&mut candidates[at], &self.streams[id]);
            if candidate.file() == stream.identity.file
                || !candidate.print.head.agrees_with(&stream.print.head)
            {
                continue;
            }
            let (offset, path) = (stream.offset(), stream.identity.path.clone());
            let compare = || {
                let (Some(old), Some(new)) = (stream.reach(disk)?, candidate.open(disk)?) else {
                    return Ok(None);
                };
                let from = if stream.print.is_in(&*new.0).doing("read", &candidate.path)? {
                    offset
                } else {
                    0
                };
                let common =
                    Common::of(&*old.0, &*new.0, from).doing("compare", &candidate.path)?;
                let rest = if common.bytes >= old.1.len { common.bytes } else { common.line_end };
                let print = Fingerprint::read(&*old.0, rest.max(offset)).doing("read", &path)?;
                Ok(print.map(|print| (old, common, print)))
            };
            let compared = compare();
            let Some(((old, stat), common, rest)) = self.or_put_off(&candidate.path, compared)
            else {
                break;
            };
            let deadline = self.still_since(candidate) + MOMENT;
            if common.bytes < stat.len && common.bytes >= candidate.stat.len && self.now < deadline
            {
                candidate.fate = Fate::Held;
                self.scanner.request(deadline);
                continue;
            }
            if common.bytes == 0
                || common.bytes < PROOF_BYTES.min(if offset > 0 { offset } else { stat.len })
            {
                continue;
            }
            let place = self.streams[id].place;
            let resume = if common.bytes >= offset { offset } else { common.line_end };
            self.env.sync_file(&*old, &path)?;
            if self.take_over(id, candidate, resume)? {
                let origin = self.streams[id].identity.origin.clone();
                let remnant = self.add(&origin, &path, &stat);
                let stream = &mut self.streams[remnant];
                (stream.print, stream.place, stream.identity.is_remnant) = (rest, place, true);
                self.streams.keep_open(remnant, old, self.now);
                self.streams.enqueue(remnant);
                self.streams.make_youngest(id);
            }
            break;
        }
        Ok(())
    }

    /// Moves the stream into the candidate, at `resume`. `false` if that has to be put off.
    fn take_over(
        &mut self,
        id: StreamId,
        candidate: &mut Candidate,
        resume: u64,
    ) -> Result<bool, DiskError> {
        let read = candidate.open(&*self.env.host.disk).and_then(|opened| {
            let Some((file, _)) = opened else { return Ok(None) };
            let print = Fingerprint::read(&*file, resume).doing("read", &candidate.path)?;
            let is_same = candidate.print.tail.is_in(&*file).doing("read", &candidate.path)?;
            Ok(print.filter(|_| is_same).map(|print| (file, print)))
        });
        let Some((file, print)) = self.or_put_off(&candidate.path, read) else { return Ok(false) };
        self.env.sync_file(&*file, &candidate.path)?;
        if let Some(owner) = self.streams.owner_of(candidate.file()) {
            self.retire(owner);
        }
        self.settle(id, &candidate.path, &candidate.stat);
        let stream = self.streams.amend(id);
        (stream.print, stream.released) = (print, Some(candidate.print.tail));
        self.streams.make_unfinished(id);
        self.streams.keep_open(id, file, self.now);
        candidate.fate = Fate::Inherited;
        Ok(true)
    }

    fn give_up(
        &mut self,
        id: StreamId,
        candidates: &[Candidate],
        related: &[usize],
    ) -> Result<(), DiskError> {
        let stream = &self.streams[id];
        let Place::Lost { at, .. } = stream.place else { return Ok(()) };
        let patience = match () {
            _ if stream.offset() == 0 => Duration::ZERO,
            _ if self.may_be_unmounted(id) && related.is_empty() => MOUNT_PATIENCE,
            _ => MOMENT,
        };
        let path = stream.identity.path.clone();
        let successor = related.iter().map(|at| &candidates[*at]).find(|it| it.path == path);
        // Once its file has other content, only a repetition could look like the stream again.
        let is_replaced = successor.is_some_and(|it| it.head_span > 0);
        if self.now < at + patience && !is_replaced {
            self.scanner.request(at + patience);
            return Ok(());
        }
        if let Some(archive) = self.archive_of(id) {
            let what = format!(
                "was compressed to {archive:?} before it could be finished, so any lines after \
                 byte {} are missed; logrotate's `delaycompress` prevents this",
                stream.offset()
            );
            self.env.report(Mishap::Vanished, &path, what);
        } else if stream.unread > 0 {
            let what = format!("was cut or removed with at least {} bytes unread", stream.unread);
            self.env.report(Mishap::Vanished, &path, what);
        } else if stream.is_started() && !stream.identity.is_remnant && successor.is_some() {
            let what = "no longer holds what was read from it, and no copy does: reading it anew";
            self.env.report(Mishap::Restarted, &path, what);
        }
        successor.into_iter().try_for_each(|candidate| self.make_durable(candidate))?;
        // What is known of its family is needed until the candidates have been judged.
        self.given_up.push(id);
        Ok(())
    }

    /// An archive that a live log seems to have gone into.
    fn archive_of(&self, id: StreamId) -> Option<PathBuf> {
        let (Identity { origin, since, .. }, folders) =
            (&self.streams[id].identity, &self.scanner.folders);
        let is_live = self.streams[id].identity.is_at_origin() && self.seeks_heir(id);
        let near = is_live.then(|| folders.paths_starting(parent_of(origin), stem_of(origin)))?;
        near.into_iter().find(|path| {
            original_of_archive(path)
                .is_some_and(|it| it == *origin || is_derived_from(&it, origin))
                && folders.name(path).is_some_and(|name| name.modified >= *since)
        })
    }

    /// A log of which only a banner was read still fits its fingerprint after it was copied, cut
    /// and begun again. What shows the cut is a copy that goes on differently.
    fn follow_unseen_cut(&mut self, candidate: &mut Candidate) -> Result<(), DiskError> {
        let live = former_names(&candidate.path).find_map(|it| self.scanner.folders.name(&it));
        let Some(id) = live.and_then(|name| self.streams.owner_of(name.file)) else {
            return Ok(());
        };
        let stream = &self.streams[id];
        let (offset, identity, family) = (stream.offset(), &stream.identity, stream.family.clone());
        let is_possible = candidate.fate == Fate::Undecided
            && stream.is_started()
            && identity.is_at_origin()
            && !self.put_off.contains(&family)
            && candidate.stat.modified > identity.since
            && identity.born.zip(candidate.stat.created).is_none_or(|(live, copy)| live <= copy)
            && original_of_backup(&candidate.path).is_none();
        if is_possible
            && self.compare(id, candidate) == Some(Likeness::Whole)
            && self.is_copy_of(candidate, id) == Some(false)
        {
            if let Some((live, _)) = self.streams[id].reach(&*self.env.host.disk)? {
                self.env.sync_file(&*live, &self.streams[id].identity.path)?;
            }
            self.take_over(id, candidate, offset)?;
            // The live file is new now, which the next scan will see.
            self.put_off(family);
        }
        Ok(())
    }

    pub(super) fn make_durable(&self, candidate: &Candidate) -> Result<(), DiskError> {
        let opened = self.env.config.sync.then(|| candidate.open(&*self.env.host.disk));
        match opened.transpose()?.flatten() {
            Some((file, _)) => self.env.sync_file(&*file, &candidate.path),
            None => Ok(()),
        }
    }

    /// Since when the candidate has had its length.
    pub(super) fn still_since(&self, candidate: &Candidate) -> Duration {
        let length = self.streams.owner_of(candidate.file()).map(|id| self.streams[id].length);
        length.filter(|(len, _)| *len == candidate.stat.len).map_or(self.now, |(_, since)| since)
    }
}
