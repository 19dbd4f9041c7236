//! The checkpoint: one more snapshot, which spares recovery part of the newest segment.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::engine::channel::change::ChannelId;
use crate::engine::channel::state::State;
use crate::engine::disk::{Access, Disk, DiskError, OrAbsent};
use crate::engine::host::Host;
use crate::engine::wal::{self, FrameId, Lock, OpenError, Unreadable};

const MAGIC: &[u8; 8] = b"flumersC";
const FILE: &str = "flumers.checkpoint";
const SIZE_LIMIT: u64 = 256 << 20;

#[derive(Serialize, Deserialize)]
pub(super) struct Checkpoint {
    pub channel: ChannelId,
    /// The last frame that `state` includes.
    pub frame_id: FrameId,
    pub state: State,
}

pub(super) enum Stored {
    Absent,
    /// Why it can't be used.
    Unusable(String),
    Sound(Box<Checkpoint>),
}

pub(super) fn path_in(dir: &Path) -> PathBuf {
    dir.join(FILE)
}

impl Stored {
    pub fn read(disk: &dyn Disk, dir: Option<&Path>) -> Result<Stored, OpenError> {
        let Some(path) = dir.map(path_in) else { return Ok(Stored::Absent) };
        Ok(match disk.read(&path, SIZE_LIMIT).or_absent() {
            Ok(None) => Stored::Absent,
            Err(error) => Stored::Unusable(error.to_string()),
            Ok(Some(bytes)) => match wal::unwrap::<Box<Checkpoint>>(MAGIC, &bytes) {
                Ok((checkpoint, _)) if !checkpoint.frame_id.is_plausible() => {
                    Stored::Unusable("its numbers are out of range".into())
                }
                Ok((checkpoint, _)) => Stored::Sound(checkpoint),
                Err(Unreadable::Damaged) => Stored::Unusable("its checksum is wrong".into()),
                Err(Unreadable::Newer(version)) => return Err(OpenError::Newer { path, version }),
            },
        })
    }

    pub fn sound(&self) -> Option<&Checkpoint> {
        match self {
            Stored::Sound(checkpoint) => Some(checkpoint),
            _ => None,
        }
    }
}

impl Checkpoint {
    pub fn write(&self, disk: &dyn Disk, dir: &Path) -> Result<(), DiskError> {
        let bytes = wal::wrap(MAGIC, self, &[]);
        let replace = || disk.replace(&path_in(dir), &bytes, Access::Private);
        match replace().or_absent()? {
            Some(()) => Ok(()),
            None => disk.create_dirs(dir, Access::Private).and_then(|()| replace()),
        }
    }
}

/// Creates and locks the folder. A full disk gives `None`: the channel must drain without it.
pub(super) fn lock(host: &Host, dir: &Path) -> Result<Option<Lock>, OpenError> {
    let created = host.disk.create_dirs(dir, Access::Private).map_err(OpenError::Disk);
    match created.and_then(|()| Lock::acquire(host, &dir.join("flumers.lock"))) {
        Err(OpenError::Disk(error)) if error.is_out_of_space() => Ok(None),
        locked => locked.map(Some),
    }
}
