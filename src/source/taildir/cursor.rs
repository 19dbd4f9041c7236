//! The bytes of the stored cursor. They are a promise: `docs/taildir.md` describes them.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

use super::fingerprint::{Fingerprint, Head, Window};
use super::stream::{FileId, Identity, Role, StreamId};
use crate::channel::{Edits, Marks};
use crate::source::positions::{CursorKind, Position};

const VERSION: u8 = 1;
const VERSION_KEY: &[u8] = b"v";
const EXPORTS_KEY: &[u8] = b"x";
const GROUP: u8 = b'g';
const FILE: u8 = b'f';
const POSITION: u8 = b'p';

#[derive(Debug, thiserror::Error)]
#[error(
    "the stored positions are not those of TAILDIR in this version: give the source a new name"
)]
pub(super) struct UnknownCursor;

/// A position file's length and checksum.
pub(super) type ExportHash = [u8; 8];

#[derive(Debug, Default)]
pub(super) struct Cursor {
    pub streams: BTreeMap<StreamId, (Identity, Fingerprint)>,
    /// The groups that have been started, so that `skipToEnd` is spent for them.
    pub groups: Vec<String>,
    /// Of each position file that this source wrote or took over, and that may still be on disk.
    pub exports: Vec<ExportHash>,
}

#[derive(Serialize, Deserialize)]
struct StoredFile {
    role: Role,
    is_remnant: bool,
    rank: u64,
    device: u64,
    inode: u64,
    born: Option<u64>,
    since: u64,
    origin: Vec<u8>,
    /// Empty while it is the origin.
    path: Vec<u8>,
    /// Empty unless the path is a link.
    target: Vec<u8>,
    head: Vec<[u8; 2]>,
}

impl Cursor {
    pub fn decode(marks: &Marks) -> Result<Cursor, UnknownCursor> {
        if !marks.is_empty() && marks.get(VERSION_KEY).is_none_or(|version| *version != [VERSION]) {
            return Err(UnknownCursor);
        }
        let exports = marks.get(EXPORTS_KEY).map_or(&[][..], |hashes| hashes.as_chunks().0);
        let mut cursor = Cursor { exports: exports.to_vec(), ..Cursor::default() };
        for (key, value) in marks {
            match key.split_first() {
                Some((&GROUP, name)) => cursor.groups.push(String::from_utf8_lossy(name).into()),
                Some((&FILE, id)) => {
                    let id = StreamId(u64::from_be_bytes(id.try_into().or(Err(UnknownCursor))?));
                    let position = marks.get(&key_of(POSITION, id)).ok_or(UnknownCursor)?;
                    cursor.streams.insert(id, decode_stream(value, position).ok_or(UnknownCursor)?);
                }
                _ => {}
            }
        }
        Ok(cursor)
    }
}

pub(in crate::source) const KIND: CursorKind = CursorKind {
    positions: |marks| {
        let position = |(_, identity, print): (_, Identity, Fingerprint)| Position {
            stream: identity.path.display().to_string(),
            position: format!("byte {}", print.tail.end),
        };
        Some(logs_of(marks)?.map(position).collect())
    },
    // A file keeps its identity, so that it is read again even if it has left its group's pattern.
    reset: |marks, only| {
        let (mut edits, start) = (Edits::new(), Fingerprint::default());
        for (id, identity, _) in logs_of(marks)? {
            if only.is_none_or(|path| identity.path.to_string_lossy() == path) {
                set_file(&mut edits, id, &identity, &start.head);
                set_position(&mut edits, id, start.tail);
            }
        }
        Some(edits)
    },
};

/// The files that are being read, if this is a cursor of TAILDIR.
fn logs_of(marks: &Marks) -> Option<impl Iterator<Item = (StreamId, Identity, Fingerprint)>> {
    let streams = Cursor::decode(marks).ok().filter(|it| !it.groups.is_empty())?.streams;
    let streams = streams.into_iter().map(|(id, (identity, print))| (id, identity, print));
    Some(streams.filter(|(_, identity, _)| identity.role == Role::Log && !identity.is_remnant))
}

fn decode_stream(file: &[u8], position: &[u8]) -> Option<(Identity, Fingerprint)> {
    // The limit keeps a wrong length from being allocated.
    let format = bincode::config::standard().with_limit::<{ 1 << 16 }>();
    let (file, _): (StoredFile, _) = bincode::serde::decode_from_slice(file, format).ok()?;
    let (end, checksum) = position.split_first_chunk()?;
    let checksum = u32::from_le_bytes(checksum.try_into().ok()?);
    let path =
        |bytes: Vec<u8>| (!bytes.is_empty()).then(|| PathBuf::from(OsString::from_vec(bytes)));
    let time = |nanos| SystemTime::UNIX_EPOCH + Duration::from_nanos(nanos);
    let origin = path(file.origin)?;
    let identity = Identity {
        role: file.role,
        is_remnant: file.is_remnant,
        rank: file.rank,
        file: FileId { device: file.device, inode: file.inode },
        born: file.born.map(time),
        since: time(file.since),
        path: path(file.path).unwrap_or_else(|| origin.clone()),
        origin,
        target: path(file.target).map(PathBuf::into_boxed_path),
    };
    let head = Head(file.head.into_iter().map(u16::from_le_bytes).collect());
    Some((identity, Fingerprint { head, tail: Window { end: u64::from_le_bytes(*end), checksum } }))
}

pub(super) fn has_same_streams(first: &Marks, second: &Marks) -> bool {
    let is_of_stream = |(key, _): &(&Vec<u8>, _)| *key != EXPORTS_KEY;
    first.iter().filter(is_of_stream).eq(second.iter().filter(is_of_stream))
}

fn key_of(kind: u8, id: StreamId) -> Vec<u8> {
    [&[kind][..], &id.0.to_be_bytes()].concat()
}

pub(super) fn set_version(edits: &mut Edits) {
    edits.set(VERSION_KEY, [VERSION]);
}

pub(super) fn set_group(edits: &mut Edits, name: &str) {
    edits.set([&[GROUP], name.as_bytes()].concat(), []);
}

pub(super) fn set_exports(edits: &mut Edits, hashes: &[ExportHash]) {
    edits.set(EXPORTS_KEY, hashes.as_flattened());
}

pub(super) fn set_file(edits: &mut Edits, id: StreamId, identity: &Identity, head: &Head) {
    let bytes = |path: Option<&Path>| path.map_or(vec![], |it| it.as_os_str().as_bytes().to_vec());
    let nanos = |time: SystemTime| {
        time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_nanos() as u64
    };
    let file = StoredFile {
        role: identity.role,
        is_remnant: identity.is_remnant,
        rank: identity.rank,
        device: identity.file.device,
        inode: identity.file.inode,
        born: identity.born.map(nanos),
        since: nanos(identity.since),
        origin: bytes(Some(&identity.origin)),
        path: bytes(Some(&*identity.path).filter(|_| !identity.is_at_origin())),
        target: bytes(identity.target.as_deref()),
        head: head.0.iter().map(|piece| piece.to_le_bytes()).collect(),
    };
    let encoded = bincode::serde::encode_to_vec(file, bincode::config::standard());
    edits.set(key_of(FILE, id), encoded.expect("numbers and bytes always encode"));
}

pub(super) fn set_position(edits: &mut Edits, id: StreamId, tail: Window) {
    let value = [&tail.end.to_le_bytes()[..], &tail.checksum.to_le_bytes()].concat();
    edits.set(key_of(POSITION, id), value);
}

/// Moves streams to another cursor, under new numbers. That one also learns the groups that have
/// been started and the position files that have been written, unless it knows of its own.
pub(super) fn move_streams(from: &mut Marks, to: &mut Marks, ids: &BTreeMap<StreamId, StreamId>) {
    from.retain(|key, value| {
        let of_stream = key.split_first().filter(|(kind, _)| **kind != GROUP);
        let Some((kind, Ok(id))) = of_stream.map(|(kind, id)| (*kind, id.try_into())) else {
            to.entry(key.clone()).or_insert_with(|| value.clone());
            return true;
        };
        let new_id = ids.get(&StreamId(u64::from_be_bytes(id)));
        to.extend(new_id.map(|id| (key_of(kind, *id), value.clone())));
        new_id.is_none()
    });
}

pub(super) fn retire(edits: &mut Edits, id: StreamId) {
    edits.remove(key_of(FILE, id)).remove(key_of(POSITION, id));
}
