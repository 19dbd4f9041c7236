//! All the streams, with their indexes, their turns and the cursor edits that they owe.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::{Index, IndexMut};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use super::cursor;
use super::env::Env;
use super::fingerprint::Fingerprint;
use super::names::{Family, family_of};
use super::stream::{FileId, Identity, Place, Role, Stream, StreamId};
use crate::channel::Edits;
use crate::disk::{File, Stat};

#[derive(Default)]
pub(super) struct Streams {
    all: BTreeMap<StreamId, Stream>,
    /// Who holds each file. A lost stream holds none.
    owners: BTreeMap<FileId, StreamId>,
    families: BTreeMap<Family, BTreeSet<StreamId>>,
    /// The streams that later generations still have to wait for.
    unfinished: BTreeSet<(Family, u64, StreamId)>,
    open: BTreeSet<StreamId>,
    max_open: usize,
    turns: VecDeque<StreamId>,
    alarms: BTreeSet<(Duration, StreamId)>,
    /// Streams whose stored form is out of date.
    unsaved: BTreeSet<StreamId>,
    /// Gives both ids and ranks.
    counter: u64,
}

impl Streams {
    pub fn restore(
        env: &Env,
        stored: BTreeMap<StreamId, (Identity, Fingerprint)>,
        max_open: usize,
    ) -> Streams {
        let mut streams = Streams { max_open, ..Streams::default() };
        for (id, (identity, print)) in stored {
            streams.counter = streams.counter.max(id.0).max(identity.rank);
            streams.insert(env, id, identity, print);
        }
        streams
    }

    /// Starts a fresh stream for the file at `path`.
    pub fn add(&mut self, env: &Env, origin: &Path, path: &Path, stat: &Stat) -> StreamId {
        self.counter += 1;
        let identity = Identity {
            role: Role::Log,
            rank: self.counter,
            file: FileId::of(stat),
            born: stat.created,
            since: stat.modified,
            origin: origin.into(),
            path: path.into(),
            target: None,
            is_remnant: false,
        };
        let id = StreamId(self.counter);
        self.insert(env, id, identity, Fingerprint::default());
        self.owners.insert(FileId::of(stat), id);
        self[id].place = Place::Named;
        self.unsaved.insert(id);
        id
    }

    fn insert(&mut self, env: &Env, id: StreamId, identity: Identity, print: Fingerprint) {
        let family = family_of(&identity.origin);
        self.families.entry(family.clone()).or_default().insert(id);
        let stream = Stream {
            group: group_of(env, &identity),
            length: (print.tail.end, env.now()),
            identity,
            print,
            family,
            place: Place::Doubted,
            released: None,
            is_stirred: true,
            open: None,
            last_used: Duration::ZERO,
            drained: None,
            unread: 0,
            synced: 0,
            due: None,
            is_superseded: false,
            zeros_until: 0,
            ends_in_zeros: false,
            failing_since: None,
            is_queued: false,
            wake_at: None,
        };
        self.all.insert(id, stream);
        self.make_unfinished(id);
    }

    pub fn retire(&mut self, id: StreamId) {
        self.disown(id);
        self.finish(id);
        self.set_alarm(id, None);
        let Some(stream) = self.all.remove(&id) else { return };
        let members = self.families.entry(stream.family.clone()).or_default();
        members.remove(&id);
        if members.is_empty() {
            self.families.remove(&stream.family);
        }
        self.unsaved.insert(id);
    }

    /// Records that the stream's content is in the file at `path`.
    pub fn settle(&mut self, env: &Env, id: StreamId, path: &Path, stat: &Stat) {
        let (file, old) = (FileId::of(stat), self[id].identity.clone());
        if file != old.file || self[id].is_lost() {
            self.disown(id);
        }
        self.owners.insert(file, id);
        let new = Identity { file, born: stat.created, path: path.into(), ..old.clone() };
        if old.is_at_origin() && !new.is_at_origin() {
            self.make_unfinished(id);
        }
        self.unsaved.extend((new != old).then_some(id));
        let stream = &mut self[id];
        (stream.group, stream.identity, stream.place) = (group_of(env, &new), new, Place::Named);
        stream.note_length(stat.len, env.now());
        if stream.is_readable() {
            self.enqueue(id);
        } else if !stream.is_unchanged(stat) {
            (stream.is_stirred, stream.drained) = (true, Some((stat.len, stat.modified)));
        }
    }

    /// Lets go of the stream's file, which another stream may then take.
    pub fn disown(&mut self, id: StreamId) {
        self.close(id);
        let file = self[id].identity.file;
        if self.owner_of(file) == Some(id) {
            self.owners.remove(&file);
        }
        let stream = &mut self[id];
        (stream.drained, stream.synced, stream.zeros_until, stream.due) = (None, 0, 0, None);
    }

    /// Changes what is stored of a stream.
    pub fn amend(&mut self, id: StreamId) -> &mut Stream {
        self.unsaved.insert(id);
        &mut self[id]
    }

    /// Puts the stream after all others of its family.
    pub fn make_youngest(&mut self, id: StreamId) {
        self.finish(id);
        self.counter += 1;
        self.amend(id).identity.rank = self.counter;
        self.make_unfinished(id);
    }

    pub fn make_unfinished(&mut self, id: StreamId) {
        (self[id].due, self[id].is_superseded) = (None, false);
        self.unfinished.insert(self.order_of(id));
    }

    pub fn finish(&mut self, id: StreamId) {
        self.unfinished.remove(&self.order_of(id));
    }

    /// The oldest generation that this stream has to wait for.
    pub fn elder_of(&self, id: StreamId) -> Option<StreamId> {
        let order = self.order_of(id);
        self.unfinished.range((order.0.clone(), 0, StreamId(0))..order).next().map(|elder| elder.2)
    }

    fn order_of(&self, id: StreamId) -> (Family, u64, StreamId) {
        (self[id].family.clone(), self[id].identity.rank, id)
    }

    pub fn get(&self, id: StreamId) -> Option<&Stream> {
        self.all.get(&id)
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = (StreamId, &Stream)> {
        self.all.iter().map(|(id, stream)| (*id, stream))
    }

    pub fn ids_where(&self, wanted: impl Fn(&Stream) -> bool) -> Vec<StreamId> {
        self.iter().filter(|(_, stream)| wanted(stream)).map(|(id, _)| id).collect()
    }

    pub fn members(&self, family: &Family) -> impl Iterator<Item = StreamId> + use<'_> {
        self.families.get(family).into_iter().flatten().copied()
    }

    pub fn owner_of(&self, file: FileId) -> Option<StreamId> {
        self.owners.get(&file).copied()
    }

    pub fn has_room_to_open(&self) -> bool {
        self.open.len() < self.max_open
    }

    /// Keeps a descriptor, closing the least recently used one that can be opened again.
    pub fn keep_open(&mut self, id: StreamId, file: Arc<dyn File>, now: Duration) {
        if self[id].open.is_none() && !self.has_room_to_open() {
            let named = self.open.iter().filter(|id| self[**id].place == Place::Named);
            if let Some(&idlest) = named.min_by_key(|id| self[**id].last_used) {
                self.close(idlest);
            }
        }
        self.open.insert(id);
        (self[id].open, self[id].last_used) = (Some(file), now);
    }

    pub fn close(&mut self, id: StreamId) {
        self.open.remove(&id);
        self[id].open = None;
    }

    pub fn open_count(&self) -> usize {
        self.open.len()
    }

    pub fn enqueue(&mut self, id: StreamId) {
        if !std::mem::replace(&mut self[id].is_queued, true) {
            self.turns.push_back(id);
        }
    }

    pub fn has_turns(&self) -> bool {
        !self.turns.is_empty()
    }

    pub fn next_turn(&mut self) -> Option<StreamId> {
        let id =
            std::iter::from_fn(|| self.turns.pop_front()).find(|id| self.all.contains_key(id))?;
        self[id].is_queued = false;
        Some(id)
    }

    /// Gives the stream a turn at that time, whether or not its file changes.
    pub fn set_alarm(&mut self, id: StreamId, at: Option<Duration>) {
        if let Some(earlier) = std::mem::replace(&mut self[id].wake_at, at) {
            self.alarms.remove(&(earlier, id));
        }
        self.alarms.extend(at.map(|at| (at, id)));
    }

    pub fn next_alarm(&self) -> Option<Duration> {
        self.alarms.first().map(|(at, _)| *at)
    }

    pub fn ring_alarms(&mut self, now: Duration) {
        while let Some(&(_, id)) = self.alarms.first().filter(|(at, _)| *at <= now) {
            self.set_alarm(id, None);
            self.enqueue(id);
        }
    }

    pub fn has_unsaved(&self) -> bool {
        !self.unsaved.is_empty()
    }

    pub fn unsaved(&self) -> impl Iterator<Item = &Stream> {
        self.unsaved.iter().filter_map(|id| self.all.get(id))
    }

    pub fn save(&mut self, edits: &mut Edits) {
        for id in std::mem::take(&mut self.unsaved) {
            match self.all.get(&id) {
                Some(stream) => {
                    cursor::set_file(edits, id, &stream.identity, &stream.print.head);
                    cursor::set_position(edits, id, stream.print.tail);
                }
                None => cursor::retire(edits, id),
            }
        }
    }
}

fn group_of(env: &Env, identity: &Identity) -> Option<usize> {
    env.group_of(&identity.path).or_else(|| env.group_of(&identity.origin))
}

impl Index<StreamId> for Streams {
    type Output = Stream;

    fn index(&self, id: StreamId) -> &Stream {
        &self.all[&id]
    }
}

impl IndexMut<StreamId> for Streams {
    fn index_mut(&mut self, id: StreamId) -> &mut Stream {
        self.all.get_mut(&id).expect("the stream is not retired")
    }
}
