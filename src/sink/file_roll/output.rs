//! The file being written, and what the channel's log says about it.

use std::ffi::OsStr;
use std::io::ErrorKind;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::names::Names;
use crate::channel::{Consumer, Edits};
use crate::component::Failure;
use crate::disk::{Access, Disk, DiskError, Doing, File, Kind, Mode, OrAbsent, parent_of};
use crate::host::Host;
use crate::wal;

const STATE_KEY: &[u8] = b"file_roll";
/// How many of a file's last bytes identify it.
const TAIL_LEN: usize = 256;

/// The sink's state. It is stored: `wal-format.md` has its bytes.
#[derive(Serialize, Deserialize)]
struct Committed {
    path: Vec<u8>,
    inode: u64,
    len: u64,
    tail_checksum: u32,
}

pub(super) struct Output {
    path: PathBuf,
    file: Box<dyn File>,
    inode: u64,
    len: u64,
    tail: Vec<u8>,
}

impl Output {
    /// Creates a file under a name that nobody has, and commits it as ours before it gets a byte.
    /// A crash in between leaves an empty file, which is safer than removing one that may be
    /// another sink's.
    pub fn begin(
        host: &Host,
        consumer: &mut Consumer,
        dir: &Path,
        names: &mut Names,
    ) -> Result<Output, Failure> {
        let disk = &*host.disk;
        disk.create_dirs(dir, Access::Shared)?;
        // The state must lead to the file from any working folder.
        let dir = disk.resolve(dir).doing("resolve", dir)?;
        let (path, file) = loop {
            let path = dir.join(names.next(&*host.clock));
            match disk.open(&path, Mode::CreateNew(Access::Shared)).doing("create", &path) {
                Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
                created => break (path, created?),
            }
        };
        if !planted!(NoOutputFolderSync) {
            disk.sync_dir(&dir).doing("sync", &dir)?;
        }
        let inode = file.stat().doing("inspect", &path)?.inode;
        let output = Output { path, file, inode, len: 0, tail: Vec::new() };
        let ticket = consumer.submit(&output.state())?;
        if !planted!(OutputWrittenBeforeItIsCommitted) {
            ticket.wait()?;
        }
        Ok(output)
    }

    pub fn append(&mut self, bytes: &[u8]) -> Result<(), DiskError> {
        self.file.write_all_at(bytes, self.len).doing("write", &self.path)?;
        self.len += bytes.len() as u64;
        self.tail.extend_from_slice(&bytes[bytes.len().saturating_sub(TAIL_LEN)..]);
        self.tail.drain(..self.tail.len().saturating_sub(TAIL_LEN));
        Ok(())
    }

    /// Makes the appended bytes durable, then acknowledges the events taken.
    pub fn acknowledge(&mut self, consumer: &mut Consumer) -> Result<(), Failure> {
        if !planted!(NoOutputSync) {
            self.file.sync().doing("sync", &self.path)?;
        }
        let stat = self.file.stat().doing("inspect", &self.path)?;
        if stat.links == 0 {
            return Err(format!("{:?} was deleted while it was being written", self.path).into());
        }
        consumer.submit(&self.state())?;
        Ok(())
    }

    /// Once this returns, the file will never change again.
    pub fn finish(self, consumer: &mut Consumer) -> Result<(), Failure> {
        forget(consumer)
    }

    fn state(&self) -> Edits {
        let path = self.path.clone().into_os_string().into_vec();
        let tail_checksum = crc32fast::hash(&self.tail);
        let mut value = Vec::new();
        wal::encode_into(
            &Committed { path, inode: self.inode, len: self.len, tail_checksum },
            &mut value,
        );
        let mut edits = Edits::new();
        edits.set(STATE_KEY, value);
        edits
    }
}

/// Cuts the file that an earlier life of this sink was writing back to its committed length.
pub(in crate::sink) fn finish_leftover(
    host: &Host,
    consumer: &mut Consumer,
) -> Result<(), Failure> {
    let Some(value) = consumer.state()?.remove(STATE_KEY) else { return Ok(()) };
    let (committed, _) =
        wal::decode::<Committed>(&value).ok_or("its stored state can't be read")?;
    let (sink, path) = (consumer.name(), Path::new(OsStr::from_bytes(&committed.path)));
    if consumer.doubted()?.contains(STATE_KEY) {
        tracing::warn!(
            "sink {sink}: not cutting {path:?}, since its length may have been lost to damage"
        );
    } else if let Some((path, file)) = find(&*host.disk, path, &committed)? {
        if !planted!(NoCut) {
            file.set_len(committed.len).doing("cut", &path)?;
        }
        if !planted!(NoSyncAfterCut) {
            file.sync().doing("sync", &path)?;
        }
        if committed.len == 0 && !planted!(NoCut) {
            host.disk.remove(&path).doing("remove", &path)?;
        }
    } else if committed.len > 0 {
        tracing::warn!(
            "sink {sink}: {path:?} was moved or changed before it was finished; \
             whatever it held after byte {} will be delivered again",
            committed.len
        );
        consumer.count_possible_duplicates(consumer.channel().stats().waiting);
    }
    forget(consumer)
}

fn forget(consumer: &mut Consumer) -> Result<(), Failure> {
    Ok(consumer.submit(Edits::new().remove(STATE_KEY))?.wait()?)
}

type Found = Option<(PathBuf, Box<dyn File>)>;

/// The file that `committed` describes, under its own name or another in the same folder.
fn find(disk: &dyn Disk, path: &Path, committed: &Committed) -> Result<Found, DiskError> {
    if let Some(found) = open_if_ours(disk, path, committed)? {
        return Ok(Some(found));
    }
    // An inode alone proves nothing under another name, since numbers are reused.
    let dir = parent_of(path);
    let entries = disk.list(dir).doing("list", dir).or_absent()?.unwrap_or_default();
    match entries.iter().find(|entry| entry.inode == committed.inode && entry.kind == Kind::File) {
        Some(entry) if committed.len > 0 => open_if_ours(disk, &dir.join(&entry.name), committed),
        _ => Ok(None),
    }
}

fn open_if_ours(disk: &dyn Disk, path: &Path, committed: &Committed) -> Result<Found, DiskError> {
    let Some(file) = disk.open(path, Mode::Write).doing("open", path).or_absent()? else {
        return Ok(None);
    };
    let is_ours = if committed.len == 0 {
        file.stat().doing("inspect", path)?.inode == committed.inode
    } else {
        let mut tail = vec![0; committed.len.min(TAIL_LEN as u64) as usize];
        let offset = committed.len - tail.len() as u64;
        file.read_full_at(&mut tail, offset).doing("read", path)? == tail.len()
            && crc32fast::hash(&tail) == committed.tail_checksum
    };
    Ok(is_ours.then(|| (path.to_owned(), file)))
}
