//! Append and cut, on a local disk.
//!
//! A sink appends to a file, syncs it, and commits a [`Mark`] with its acknowledgement. Whatever
//! lies beyond the committed mark after a crash belongs to events that are still in the channel.

use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::disk::{Access, Disk, DiskError, Doing, File, Kind, Mode, OrAbsent, parent_of};

/// How many of a file's last bytes identify it.
const TAIL_LEN: usize = 256;
/// The disk writes this much while the sink makes the next.
const WRITE_BEHIND: u64 = 2 << 20;

/// How far a file went, and what its last bytes were. It is stored in sinks' states.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Extent {
    pub len: u64,
    tail_checksum: u32,
}

/// An extent of a local file. It is stored too.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Mark {
    pub inode: u64,
    pub extent: Extent,
}

/// Follows the bytes of a file as they are written.
#[derive(Default)]
pub(crate) struct Tail {
    len: u64,
    bytes: Vec<u8>,
}

impl Extent {
    /// Where the bytes that identify the file lie.
    pub fn tail(&self) -> Range<u64> {
        self.len.saturating_sub(TAIL_LEN as u64)..self.len
    }

    pub fn ends_with(&self, tail: &[u8]) -> bool {
        crc32fast::hash(tail) == self.tail_checksum
    }
}

impl Tail {
    pub fn push(&mut self, bytes: &[u8]) {
        self.len += bytes.len() as u64;
        self.bytes.extend_from_slice(&bytes[bytes.len().saturating_sub(TAIL_LEN)..]);
        self.bytes.drain(..self.bytes.len().saturating_sub(TAIL_LEN));
    }

    pub fn extent(&self) -> Extent {
        Extent { len: self.len, tail_checksum: crc32fast::hash(&self.bytes) }
    }
}

pub(crate) struct GrowingFile {
    path: PathBuf,
    file: Box<dyn File>,
    inode: u64,
    tail: Tail,
}

impl GrowingFile {
    /// `AlreadyExists` if the name is taken. The name is not durable until its folder is synced.
    pub fn create(disk: &dyn Disk, path: &Path) -> Result<GrowingFile, DiskError> {
        let file = disk.open(path, Mode::CreateNew(Access::Shared)).doing("create", path)?;
        let inode = file.stat().doing("inspect", path)?.inode;
        Ok(GrowingFile { path: path.to_owned(), file, inode, tail: Tail::default() })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn append(&mut self, bytes: &[u8]) -> Result<(), DiskError> {
        self.file.write_all_at(bytes, self.tail.len).doing("write", &self.path)?;
        let before = self.tail.len;
        self.tail.push(bytes);
        if self.tail.len / WRITE_BEHIND > before / WRITE_BEHIND {
            self.file.start_sync();
        }
        Ok(())
    }

    /// Makes the appended bytes durable. It fails if the file has been deleted.
    pub fn sync(&self) -> Result<(), DiskError> {
        if !planted!(NoOutputSync) {
            self.file.sync().doing("sync", &self.path)?;
        }
        if self.file.stat().doing("inspect", &self.path)?.links == 0 {
            let cause = io::Error::other("it was deleted while it was being written");
            return Err(cause).doing("keep", &self.path);
        }
        Ok(())
    }

    pub fn mark(&self) -> Mark {
        Mark { inode: self.inode, extent: self.tail.extent() }
    }
}

/// Durably cuts a file back to `mark`, or removes it if the mark is at its start. Says whether it
/// was found; a file that is not provably the marked one is left alone.
pub(crate) fn cut(disk: &dyn Disk, path: &Path, mark: &Mark) -> Result<bool, DiskError> {
    let Some((path, file)) = find(disk, path, mark)? else { return Ok(false) };
    cut_open(&*file, &path, mark.extent.len, &[])?;
    if mark.extent.len == 0 && !planted!(NoCut) {
        disk.remove(&path).doing("remove", &path)?;
    }
    Ok(true)
}

/// Durably makes a file its first `len` bytes and `trailer`. One that already is never differs.
pub(crate) fn cut_open(
    file: &dyn File,
    path: &Path,
    len: u64,
    trailer: &[u8],
) -> Result<(), DiskError> {
    if !planted!(NoCut) {
        file.set_len(len + trailer.len() as u64).doing("cut", path)?;
    }
    file.write_all_at(trailer, len).doing("write", path)?;
    if !planted!(NoSyncAfterCut) {
        file.sync().doing("sync", path)?;
    }
    Ok(())
}

type Found = Option<(PathBuf, Box<dyn File>)>;

/// The marked file, under its own name or another in the same folder.
fn find(disk: &dyn Disk, path: &Path, mark: &Mark) -> Result<Found, DiskError> {
    if let Some(found) = open_if_ours(disk, path, mark)? {
        return Ok(Some(found));
    }
    // An inode alone proves nothing under another name, since numbers are reused.
    let dir = parent_of(path);
    let entries = disk.list(dir).doing("list", dir).or_absent()?.unwrap_or_default();
    match entries.iter().find(|entry| entry.inode == mark.inode && entry.kind == Kind::File) {
        Some(entry) if mark.extent.len > 0 => open_if_ours(disk, &dir.join(&entry.name), mark),
        _ => Ok(None),
    }
}

fn open_if_ours(disk: &dyn Disk, path: &Path, mark: &Mark) -> Result<Found, DiskError> {
    let Some(file) = disk.open(path, Mode::Write).doing("open", path).or_absent()? else {
        return Ok(None);
    };
    let is_ours = if mark.extent.len == 0 {
        file.stat().doing("inspect", path)?.inode == mark.inode
    } else {
        let range = mark.extent.tail();
        let mut tail = vec![0; (range.end - range.start) as usize];
        file.read_full_at(&mut tail, range.start).doing("read", path)? == tail.len()
            && mark.extent.ends_with(&tail)
    };
    Ok(is_ours.then(|| (path.to_owned(), file)))
}
