//! Decides what becomes of the candidates that no stream took over.

use std::cell::OnceCell;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::Scan;
use super::candidate::{Candidate, Fate, Lineage};
use crate::disk::{DiskError, Doing};
use crate::source::taildir::fingerprint::{Head, read_start};
use crate::source::taildir::names::{family_of, former_names, original_of_backup};
use crate::source::taildir::stream::{MOMENT, Place, Role, Stream, StreamId};

/// How many logs with the same first line a new file is compared with.
const MAX_SUSPECTS: usize = 8;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Verdict {
    /// It is empty, and looked at again when that changes.
    Wait,
    /// It is looked at again in a moment.
    Hold,
    SetAside(Role),
    Release,
}

struct Context<'a> {
    by_path: BTreeMap<&'a Path, &'a Candidate>,
    /// As they were before any candidate became a stream.
    lineages: BTreeMap<PathBuf, Option<Lineage>>,
    by_first_line: OnceCell<BTreeMap<u16, Vec<StreamId>>>,
}

impl Scan<'_> {
    pub(super) fn admit(&mut self, candidates: &[Candidate]) -> Result<(), DiskError> {
        let mut context = Context {
            by_path: candidates.iter().map(|candidate| (&*candidate.path, candidate)).collect(),
            lineages: BTreeMap::new(),
            by_first_line: OnceCell::new(),
        };
        for former in candidates.iter().flat_map(|candidate| former_names(&candidate.path)) {
            context.lineages.entry(former).or_insert_with_key(|origin| self.lineage(origin));
        }
        let mut verdicts = Vec::new();
        for candidate in candidates.iter().filter(|it| it.fate != Fate::Inherited) {
            verdicts.extend(self.judge(candidate, &context).map(|verdict| (candidate, verdict)));
        }
        for id in self.streams.ids_where(|it| it.is_stirred && !self.put_off.contains(&it.family)) {
            self.streams[id].is_stirred = false;
        }
        // A family is admitted whole or not at all, or its order could be wrong.
        for (candidate, (origin, verdict)) in verdicts {
            let family = family_of(&candidate.path);
            if self.put_off.contains(&family) {
                continue;
            }
            if verdict == Verdict::Release {
                // A copy is read only because its original was cut, so that cut has to last.
                let lives =
                    former_names(&candidate.path).filter_map(|it| context.by_path.get(&*it));
                for live in lives.filter(|live| self.synced.insert(live.file())).collect::<Vec<_>>()
                {
                    self.make_durable(live)?;
                }
            }
            self.apply(candidate, &origin, verdict);
            if verdict == Verdict::Release {
                self.put_unread_original_behind(&candidate.path);
            }
        }
        for id in std::mem::take(&mut self.given_up) {
            if self.streams.get(id).is_some_and(|it| !self.put_off.contains(&it.family)) {
                self.retire(id);
            }
        }
        Ok(())
    }

    /// A log of which no line was read may have been cut unnoticed, since it was last looked at.
    fn put_unread_original_behind(&mut self, generation: &Path) {
        for live in former_names(generation) {
            let name = self.scanner.folders.name(&live);
            let stream = name.and_then(|name| self.streams.owner_of(name.file));
            let is_unread = |it: &Stream| it.released.is_some() && !it.is_started();
            if let Some(id) = stream.filter(|id| is_unread(&self.streams[*id])) {
                self.streams.make_youngest(id);
            }
        }
    }

    /// The candidate's origin and verdict, unless it is of no concern or can't be judged now.
    fn judge(
        &mut self,
        candidate: &Candidate,
        context: &Context<'_>,
    ) -> Option<(PathBuf, Verdict)> {
        let path = &candidate.path;
        let owner = self.streams.owner_of(candidate.file()).map(|id| &self.streams[id]);
        let role = owner.map(|owner| owner.identity.role);
        let is_matched = self.scanner.folders.name(path).is_some_and(|name| name.matched);
        let origin = match owner {
            Some(owner) if role == Some(Role::Log) || role == Some(Role::Copy) => {
                owner.identity.origin.clone()
            }
            _ if is_matched => path.clone(),
            Some(_) => return None,
            None => match self.judge_unmatched(candidate, context)? {
                Ok(origin) => origin,
                Err(role) => return Some((path.clone(), Verdict::SetAside(role))),
            },
        };
        let is_settled = owner.is_some_and(|owner| owner.print == candidate.print);
        let verdict = match candidate.fate {
            _ if candidate.is_archive => Verdict::SetAside(Role::Archive),
            Fate::Held => Verdict::Hold,
            Fate::Outgrown => Verdict::SetAside(Role::Copy),
            _ if role == Some(Role::Copy) && is_settled => Verdict::SetAside(Role::Copy),
            _ if candidate.stat.len == 0 => Verdict::Wait,
            _ => self.judge_content(candidate, context)?,
        };
        Some((origin, verdict))
    }

    /// For a file that no group takes: the log that it is a missed generation of, or why it is
    /// worth remembering that it is none.
    fn judge_unmatched(
        &self,
        candidate: &Candidate,
        context: &Context<'_>,
    ) -> Option<Result<PathBuf, Role>> {
        let (path, stat) = (&candidate.path, &candidate.stat);
        if original_of_backup(path).is_some() {
            return None;
        }
        let bystander = || (stat.len > 0).then_some(Err(Role::Bystander));
        match former_names(path).find_map(|former| context.lineages.get(&former)?.as_ref()) {
            Some(lineage) if stat.modified < lineage.since => None,
            Some(lineage) if lineage.may_have_gap => Some(Ok(lineage.origin.clone())),
            Some(_) => bystander(),
            // The log is new, so this was rotated out before. Its time alone may not show that.
            None => {
                let live = former_names(path).find_map(|former| context.by_path.get(&*former))?;
                bystander().filter(|_| stat.modified >= live.stat.modified)
            }
        }
    }

    /// Whether the candidate is a log of its own, or perhaps a copy that is still being made.
    fn judge_content(&mut self, candidate: &Candidate, context: &Context<'_>) -> Option<Verdict> {
        for live in former_names(&candidate.path) {
            let name = self.scanner.folders.name(&live);
            let stream = name.and_then(|name| self.streams.owner_of(name.file));
            if let Some(id) = stream.filter(|id| self.streams[*id].is_started()) {
                let born = self.streams[id].identity.born;
                if born.zip(candidate.stat.created).is_none_or(|(live, copy)| live <= copy)
                    && self.is_copy_of(candidate, id)?
                {
                    return Some(Verdict::SetAside(Role::Copy));
                }
            } else if let Some(live) = context.by_path.get(&*live).filter(|live| {
                live.print.head.agrees_with(&candidate.print.head)
                    && live.stat.created.zip(candidate.stat.created).is_none_or(|(a, b)| a <= b)
            }) {
                // Until the original has a position, the copy may be all that is left of it.
                let contains = live.contains(&*self.env.host.disk, candidate.print.tail);
                if self.or_put_off(&live.path, contains)? {
                    return Some(Verdict::Hold);
                }
            } else if let Some(id) = stream.filter(|id| self.streams[*id].released.is_some())
                && self.is_copy_of(candidate, id)?
            {
                return Some(Verdict::Hold);
            }
        }
        if self.now < self.still_since(candidate) + MOMENT {
            for id in self.suspects(candidate, context) {
                if self.is_copy_of(candidate, id)? {
                    return Some(Verdict::Hold);
                }
            }
        }
        Some(Verdict::Release)
    }

    /// The logs that start like the candidate.
    fn suspects(&self, candidate: &Candidate, context: &Context<'_>) -> Vec<StreamId> {
        let by_first_line = context.by_first_line.get_or_init(|| {
            let mut index = BTreeMap::<_, Vec<_>>::new();
            for (id, stream) in self.streams.iter().filter(|(_, it)| it.is_started()) {
                stream
                    .print
                    .head
                    .first()
                    .inspect(|first| index.entry(*first).or_default().push(id));
            }
            index
        });
        let head = &candidate.print.head;
        let alike = head.first().and_then(|first| by_first_line.get(&first)).into_iter().flatten();
        let is_suspect = |id: &StreamId| {
            self.streams[*id].place == Place::Named
                && self.streams[*id].print.head.agrees_with(head)
        };
        alike.rev().take(MAX_SUSPECTS).copied().filter(is_suspect).collect()
    }

    /// Whether the stream's file starts with all of the candidate; `None` if it has just been cut.
    pub(super) fn is_copy_of(&mut self, candidate: &Candidate, id: StreamId) -> Option<bool> {
        let stream = &self.streams[id];
        let path = stream.identity.path.clone();
        let compared = stream.reach(&*self.env.host.disk).and_then(|opened| {
            let Some((file, _)) = opened else { return Ok(None) };
            let compare = || {
                let head = Head::of(&read_start(&*file, candidate.stat.len)?);
                let is_copy = head == candidate.print.head && candidate.print.tail.is_in(&*file)?;
                Ok(stream.is_in(&*file)?.then_some(is_copy))
            };
            compare().doing("read", &path)
        });
        if matches!(compared, Ok(None)) {
            self.streams[id].place = Place::Doubted;
        }
        self.or_put_off(&path, compared)
    }

    fn apply(&mut self, candidate: &Candidate, origin: &Path, verdict: Verdict) {
        let (path, stat) = (&candidate.path, &candidate.stat);
        let id = self.streams.owner_of(candidate.file());
        let id = id.unwrap_or_else(|| self.add(origin, path, stat));
        let (role, print) = match verdict {
            Verdict::SetAside(role) => (role, candidate.print.clone()),
            _ => (Role::Log, Default::default()),
        };
        let stream = &mut self.streams[id];
        stream.note_length(stat.len, self.now);
        stream.is_stirred = verdict == Verdict::Hold;
        stream.drained = (verdict != Verdict::Release).then_some((stat.len, stat.modified));
        if role == Role::Archive && stream.identity.role != role {
            self.env.report_archive(path);
        }
        if (role, &print) != (stream.identity.role, &stream.print) {
            let stream = self.streams.amend(id);
            (stream.identity.role, stream.print) = (role, print);
        }
        match verdict {
            Verdict::Hold => {
                let deadline = self.streams[id].length.1 + MOMENT;
                self.scanner.request(if deadline > self.now {
                    deadline
                } else {
                    self.now + MOMENT
                });
            }
            Verdict::Release => {
                self.streams[id].released = Some(candidate.print.tail);
                self.streams.make_youngest(id);
                self.streams.enqueue(id);
                // Held open, it can be read even if it is deleted before its turn.
                if self.streams.has_room_to_open()
                    && let Ok(Some((file, _))) = candidate.open(&*self.env.host.disk)
                {
                    self.streams.keep_open(id, file, self.now);
                }
            }
            Verdict::Wait | Verdict::SetAside(_) => {}
        }
    }
}
