//! The position file, in Flume's format.
//!
//! It is an export of the cursor. The cursor holds the hash of every export that could still be on
//! disk, so a valid file with another hash was written by Flume or an operator, and wins.
//!
//! Where no channel is durable, the delivered cursor is kept whole in a second file beside it,
//! since Flume's format has no room for fingerprints.

use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::cursor::{self, Cursor, ExportHash};
use super::env::Env;
use super::stream::Role;
use crate::channel::{Edits, ErrorKind, Marks};
use crate::component::Failure;
use crate::disk::{Access, DiskError, OrAbsent, parent_of};
use crate::host::Throttle;
use crate::route::Outlet;
use crate::wal::{self, OpenError, Unreadable};

const CURSOR_MAGIC: &[u8; 8] = b"flumersT";
const MAX_FILE_BYTES: u64 = 256 << 20;
/// Each crash in the middle of an export leaves one more hash.
const MAX_HASHES: usize = 16;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Position {
    pub inode: u64,
    pub pos: u64,
    pub file: String,
}

pub(super) struct PositionFile {
    /// Of the files that could be on disk, oldest first.
    hashes: Vec<ExportHash>,
    /// What the file is known to hold.
    written: Option<ExportHash>,
    written_cursor: Option<ExportHash>,
    /// An export that failed is repeated as it was, so that the list of hashes stays short.
    unwritten: Option<Marks>,
    /// When to export next; `None` while the file is up to date.
    due_at: Option<Duration>,
    not_before: Duration,
    failures: Throttle,
}

/// What the source starts from.
pub(super) struct Start {
    pub cursor: Cursor,
    pub imported: Vec<Position>,
    /// To be committed together with the imported positions.
    pub edits: Edits,
}

fn cursor_file_of(position_file: &Path) -> PathBuf {
    position_file.with_added_extension("cursor")
}

/// Whether the source itself writes `path`, which must then never be tailed.
pub(super) fn is_own_file(position_file: &Path, path: &Path) -> bool {
    let suffix = path
        .as_os_str()
        .as_encoded_bytes()
        .strip_prefix(position_file.as_os_str().as_encoded_bytes());
    matches!(suffix, Some(b"" | b".new" | b".cursor" | b".cursor.new"))
}

fn hash_of(bytes: &[u8]) -> ExportHash {
    (u64::from(crc32fast::hash(bytes)) << 32 | u64::from(bytes.len() as u32)).to_le_bytes()
}

impl PositionFile {
    pub fn load(env: &Env, outlet: &Outlet) -> Result<(PositionFile, Start), Failure> {
        let path = &env.config.position_file;
        let mut edits = Edits::new();
        let marks = outlet.cursor()?;
        let mut cursor = Cursor::decode(&marks)?;
        if !outlet.is_durable()
            && let Some((kept_marks, kept)) = read_cursor_file(env)?
        {
            if marks.is_empty() {
                (edits, cursor) = (Edits::replacing_all(&kept_marks), kept);
            } else {
                cursor.exports.extend(kept.exports);
            }
        }
        let mut hashes = std::mem::take(&mut cursor.exports);
        let (mut imported, mut current) = (Vec::new(), None);
        if let Some(bytes) = read_if_usable(env, path)? {
            let hash = hash_of(&bytes);
            let text = bytes.strip_prefix("\u{FEFF}".as_bytes()).unwrap_or(&bytes);
            match serde_json::from_slice(text) {
                Ok(_) if hashes.contains(&hash) => current = Some(hash),
                Ok(positions) => (imported, current) = (positions, Some(hash)),
                Err(error) => {
                    tracing::warn!("{path:?} is no position file ({error}): replacing it")
                }
            }
        }
        hashes.retain(|hash| Some(*hash) != current);
        hashes.extend(current);
        hashes.drain(..hashes.len().saturating_sub(MAX_HASHES));
        cursor::set_exports(&mut edits, &hashes);
        let file = PositionFile {
            hashes,
            written: None,
            written_cursor: None,
            unwritten: None,
            due_at: Some(env.now()),
            not_before: env.now(),
            failures: Throttle::default(),
        };
        Ok((file, Start { cursor, imported, edits }))
    }

    pub fn due_at(&self) -> Option<Duration> {
        self.due_at
    }

    pub fn note_progress(&mut self) {
        self.due_at = Some(self.not_before);
    }

    /// Only a failure of the channel is an error: delivery does not depend on this file.
    pub fn export(&mut self, env: &Env, outlet: &Outlet) -> Result<(), Failure> {
        let committed = outlet.cursor()?;
        let marks = self.unwritten.take().unwrap_or_else(|| outlet.settled());
        let is_written = !marks.is_empty() && self.write(env, outlet, &marks)?;
        self.not_before = env.now() + env.config.write_interval.max(Duration::from_millis(1));
        let is_current = is_written && cursor::has_same_streams(&marks, &committed);
        self.due_at = (!is_current).then_some(self.not_before);
        self.unwritten = (!is_written && !marks.is_empty()).then_some(marks);
        Ok(())
    }

    fn write(&mut self, env: &Env, outlet: &Outlet, marks: &Marks) -> Result<bool, Failure> {
        let streams = Cursor::decode(marks)?.streams.into_values();
        let positions: Vec<_> = streams
            .filter(|(identity, _)| matches!(identity.role, Role::Log | Role::Copy))
            .map(|(identity, print)| Position {
                inode: identity.file.inode,
                pos: print.tail.end,
                file: identity.path.to_string_lossy().into(),
            })
            .collect();
        let bytes = serde_json::to_vec(&positions)?;
        let hash = hash_of(&bytes);
        if !self.hashes.contains(&hash) {
            let hashes = [&self.hashes[..], &[hash]].concat();
            if !planted!(ExportHashNotCommitted) && !commit_hashes(outlet, &hashes)? {
                return Ok(false);
            }
            self.hashes = hashes;
        }
        if let Err(error) = self.replace_files(env, outlet, marks, &bytes) {
            (self.written, self.written_cursor) = (None, None);
            env.metrics.other_failures.increment();
            if self.failures.allows(env.now()) {
                tracing::warn!("{error}; delivery goes on, and the position file is tried again");
            }
            return Ok(false);
        }
        // From now on an earlier export is an operator's doing.
        if self.hashes != [hash] && commit_hashes(outlet, &[hash])? {
            self.hashes = vec![hash];
        }
        Ok(true)
    }

    fn replace_files(
        &mut self,
        env: &Env,
        outlet: &Outlet,
        marks: &Marks,
        bytes: &[u8],
    ) -> Result<(), DiskError> {
        let (disk, path) = (&env.host.disk, &env.config.position_file);
        if self.written.is_none() {
            disk.create_dirs(parent_of(path), Access::Shared)?;
        }
        if !outlet.is_durable() {
            let (mut marks, mut edits) = (marks.clone(), Edits::new());
            cursor::set_exports(&mut edits, &self.hashes);
            edits.apply_to(&mut marks);
            let encoded = wal::wrap(CURSOR_MAGIC, &marks, &[]);
            // A checksum over bytes that end in their own is the same for all.
            let hash = hash_of(&encoded[..encoded.len() - size_of::<u32>()]);
            if self.written_cursor.replace(hash) != Some(hash) {
                disk.replace(&cursor_file_of(path), &encoded, Access::Shared)?;
            }
        }
        if self.written.replace(hash_of(bytes)) != self.written {
            disk.replace(path, bytes, Access::Shared)?;
        }
        Ok(())
    }
}

/// `false` if the channel has no room even for this.
fn commit_hashes(outlet: &Outlet, hashes: &[ExportHash]) -> Result<bool, Failure> {
    if !outlet.is_durable() {
        return Ok(true);
    }
    let mut edits = Edits::new();
    cursor::set_exports(&mut edits, hashes);
    match outlet.offer(&Default::default(), &edits) {
        Err(error) if error.kind() == ErrorKind::Full => Ok(false),
        ticket => Ok(ticket?.wait().map(|()| true)?),
    }
}

/// An error that may pass fails the start, since the file may hold positions that should win.
fn read_if_usable(env: &Env, path: &Path) -> Result<Option<Vec<u8>>, DiskError> {
    use std::io::ErrorKind::{FileTooLarge, IsADirectory, NotADirectory};
    match env.host.disk.read(path, MAX_FILE_BYTES).or_absent() {
        Err(error) if matches!(error.kind(), FileTooLarge | IsADirectory | NotADirectory) => {
            tracing::warn!("{error}");
            Ok(None)
        }
        read => read,
    }
}

fn read_cursor_file(env: &Env) -> Result<Option<(Marks, Cursor)>, Failure> {
    let path = cursor_file_of(&env.config.position_file);
    let Some(bytes) = read_if_usable(env, &path)? else { return Ok(None) };
    let marks = match wal::unwrap(CURSOR_MAGIC, &bytes) {
        Ok((marks, _)) => marks,
        Err(Unreadable::Newer(version)) => return Err(OpenError::Newer { path, version }.into()),
        Err(Unreadable::Damaged) => {
            tracing::warn!("{path:?} is damaged: going by the position file alone");
            return Ok(None);
        }
    };
    let cursor = Cursor::decode(&marks)?;
    Ok(Some((marks, cursor)))
}
