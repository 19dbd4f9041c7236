//! Keeps Flume out of its folders, and notices a Flume that is in them.
//!
//! Flume respects a lock on `in_use.lock`, but does not keep its own: it tests the lock through a
//! second descriptor, and closing that releases it. It does keep the file open while it runs.

use super::Error;
use super::files::{Files, is_folder, list_logs};
use crate::engine::channel::FileConfig;
use crate::engine::disk::{Access, Doing, File, Mode};
use crate::engine::host::Host;
use crate::engine::wal::patiently;

const FILE: &str = "in_use.lock";

/// Flume's own locks. A process loses such a lock when it closes any descriptor of the file, so
/// drop one `Lock` before taking the next for the same folders.
pub(crate) struct Lock {
    _files: Vec<Box<dyn File>>,
}

impl Lock {
    /// `None` if the folders hold no log of Flume's. Logs that can't be carried over are refused.
    pub fn acquire(host: &Host, config: &FileConfig) -> Result<Option<Lock>, Error> {
        let disk = &host.disk;
        if list_logs(&**disk, &config.data_dirs)?.is_empty() {
            return Ok(None);
        }
        // Before the lock's file is made, so that a refused folder stays as it was.
        Files::of(disk, config)?;
        let mut resolved = Vec::new();
        let mut files = Vec::new();
        for dir in config.checkpoint_dir.iter().chain(&config.data_dirs) {
            if !is_folder(&**disk, dir)? {
                continue;
            }
            let (real, path) = (disk.resolve(dir).doing("resolve", dir)?, dir.join(FILE));
            if !resolved.contains(&real) {
                // Flume removes the file at a clean stop, and makes it again as we do.
                let file = disk.open(&path, Mode::Create(Access::Shared)).doing("open", &path)?;
                let is_ours = || Ok(file.try_lock_records()? && !file.is_open_elsewhere()?);
                if !patiently(host, is_ours).doing("lock", &path)? {
                    return Err(Error::InUse(dir.clone()));
                }
                files.push(file);
                resolved.push(real);
            }
        }
        Ok(Some(Lock { _files: files }))
    }
}
