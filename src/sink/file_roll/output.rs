//! The file being written, and what the channel's log says about it.

use std::ffi::OsStr;
use std::io::ErrorKind;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::names::Names;
use crate::channel::{Consumer, Edits};
use crate::component::Failure;
use crate::disk::{Access, DiskError, Doing};
use crate::host::Host;
use crate::sink::growing::{self, GrowingFile, Mark};
use crate::wal;

const STATE_KEY: &[u8] = b"file_roll";

/// The sink's state. It is stored: `wal-format.md` has its bytes.
#[derive(Serialize, Deserialize)]
struct Committed {
    path: Vec<u8>,
    mark: Mark,
}

pub(super) struct Output(GrowingFile);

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
        let output = loop {
            match GrowingFile::create(disk, &dir.join(names.next(&*host.clock))) {
                Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
                created => break Output(created?),
            }
        };
        if !planted!(NoOutputFolderSync) {
            disk.sync_dir(&dir).doing("sync", &dir)?;
        }
        let ticket = consumer.submit(&output.state())?;
        if !planted!(OutputWrittenBeforeItIsCommitted) {
            ticket.wait()?;
        }
        Ok(output)
    }

    pub fn append(&mut self, bytes: &[u8]) -> Result<(), DiskError> {
        self.0.append(bytes)
    }

    /// Makes the appended bytes durable, then acknowledges the events taken.
    pub fn acknowledge(&mut self, consumer: &mut Consumer) -> Result<(), Failure> {
        self.0.sync()?;
        consumer.submit(&self.state())?;
        Ok(())
    }

    /// Once this returns, the file will never change again. One that got no bytes is removed.
    pub fn finish(self, host: &Host, consumer: &mut Consumer) -> Result<(), Failure> {
        if self.0.mark().extent.len == 0 {
            finish_leftover(host, consumer)
        } else {
            forget(consumer)
        }
    }

    fn state(&self) -> Edits {
        let path = self.0.path().as_os_str().as_bytes().to_vec();
        let mut value = Vec::new();
        wal::encode_into(&Committed { path, mark: self.0.mark() }, &mut value);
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
    let (Committed { path, mark }, _) =
        wal::decode(&value).ok_or("its stored state can't be read")?;
    let path = Path::new(OsStr::from_bytes(&path));
    if consumer.doubted()?.contains(STATE_KEY) {
        tracing::warn!("not cutting {path:?}, since its length may have been lost to damage");
    } else if !growing::cut(&*host.disk, path, &mark)? && mark.extent.len > 0 {
        tracing::warn!(
            "{path:?} was moved or changed before it was finished; \
             whatever it held after byte {} will be delivered again",
            mark.extent.len
        );
        consumer.count_possible_duplicates(consumer.channel().stats().waiting);
    }
    forget(consumer)
}

fn forget(consumer: &mut Consumer) -> Result<(), Failure> {
    Ok(consumer.submit(Edits::new().remove(STATE_KEY))?.wait()?)
}
