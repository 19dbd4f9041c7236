//! Copies of damaged and torn bytes, for whoever wants to salvage text from them.

use std::ops::Range;
use std::path::{Path, PathBuf};

use super::fault::Fault;
use crate::engine::disk::{Access, Disk, DiskError, Doing, parent_of};
use crate::engine::wal::Window;

const FOLDER: &str = "quarantine";
const TORN_PREFIX: &str = "torn-";
/// Each crash can leave one, and a crash loop must not fill the disk.
const TORN_TAILS_KEPT: usize = 8;

/// Copies the fault's bytes, and logs it. Delivery goes on even if the copy can't be made.
pub(super) fn report(disk: &dyn Disk, channel: &str, fault: &Fault) {
    match copy(disk, "damaged-", &fault.file, fault.bytes.clone()) {
        Ok(Some(copy)) => {
            tracing::error!("channel `{channel}`: {fault}; the bytes are kept in {copy:?}")
        }
        Ok(None) => tracing::error!("channel `{channel}`: {fault}"),
        Err(error) => {
            tracing::error!("channel `{channel}`: {fault}; the bytes were not kept: {error}")
        }
    }
}

/// Keeps a tail that is about to be trimmed. It was almost surely never acknowledged, but damage to
/// the last group before a crash looks the same.
pub(super) fn report_torn(disk: &dyn Disk, channel: &str, segment: &Path, bytes: Range<u64>) {
    let kept = copy(disk, TORN_PREFIX, segment, bytes.clone()).and_then(|copy| {
        drop_old_tails(disk, &parent_of(segment).join(FOLDER))?;
        Ok(copy.unwrap_or_default())
    });
    let what = format!(
        "channel `{channel}`: trimmed an unfinished write of {} bytes at offset {} of {segment:?}",
        bytes.end - bytes.start,
        bytes.start
    );
    match kept {
        Ok(copy) => tracing::warn!("{what}; it is kept in {copy:?}"),
        Err(error) => tracing::warn!("{what}; it was not kept: {error}"),
    }
}

/// Copies a whole file that a repair is about to change.
pub(super) fn keep_original(disk: &dyn Disk, file: &Path) -> Result<Option<PathBuf>, DiskError> {
    copy(disk, "original-", file, 0..u64::MAX)
}

fn copy(
    disk: &dyn Disk,
    prefix: &str,
    file: &Path,
    bytes: Range<u64>,
) -> Result<Option<PathBuf>, DiskError> {
    let (Some(name), false) = (file.file_name(), bytes.is_empty()) else { return Ok(None) };
    let dir = parent_of(file).join(FOLDER);
    let copy = dir.join(format!("{prefix}{}-at-{}", name.display(), bytes.start));
    // The first copy is the truest: a later one may follow an interrupted recovery or repair.
    if disk.stat(&copy).is_err() {
        let mut window = Window::open(disk, file)?.salvaging();
        disk.create_dirs(&dir, Access::Private)?;
        disk.replace(
            &copy,
            window.get(bytes.start, (bytes.end - bytes.start) as usize)?,
            Access::Private,
        )?;
    }
    Ok(Some(copy))
}

fn drop_old_tails(disk: &dyn Disk, dir: &Path) -> Result<(), DiskError> {
    let mut names: Vec<_> =
        disk.list(dir).doing("list", dir)?.into_iter().map(|it| it.name).collect();
    names.retain(|name| name.as_encoded_bytes().starts_with(TORN_PREFIX.as_bytes()));
    names.sort();
    for name in names.iter().rev().skip(TORN_TAILS_KEPT) {
        disk.remove(&dir.join(name)).doing("remove", &dir.join(name))?;
    }
    Ok(())
}
