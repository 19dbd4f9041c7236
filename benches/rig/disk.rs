//! What the disk itself can do.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::thread;
use std::time::Instant;

use rustix::fs::{Advice, fadvise};

use super::{Rig, files_under, write_synced};

const MIB: usize = 1 << 20;
const WRITE_SIZES: [usize; 4] = [MIB / 4, MIB, 4 * MIB, 16 * MIB];
const REUSED_LOG_BYTES: usize = 64 * MIB;

/// Writing and syncing the input twice, side by side: over a reused log, and to a growing output.
pub struct Floor<'a>(&'a Rig);

impl Floor<'_> {
    pub fn of(rig: &Rig) -> io::Result<Floor<'_>> {
        write_synced(&rig.path("reused"), &vec![1; REUSED_LOG_BYTES]).map(|()| Floor(rig))
    }

    /// The best of all sizes, so that neither a poor one nor a slow moment can lower the floor.
    pub fn lines_per_second(&self) -> io::Result<f64> {
        WRITE_SIZES.into_iter().try_fold(0.0, |best, size| Ok(self.with(size)?.max(best)))
    }

    fn with(&self, write_size: usize) -> io::Result<f64> {
        let rig = self.0;
        rig.reset()?;
        let log = File::options().write(true).open(rig.path("reused"))?;
        let output = File::create_new(rig.path("out/growing"))?;
        let write = |file: &File, wrap_at: usize| {
            rig.input.chunks(write_size).enumerate().try_for_each(|(index, chunk)| {
                file.write_all_at(chunk, (index * write_size % wrap_at) as u64)?;
                file.sync_data()
            })
        };
        let started = Instant::now();
        thread::scope(|scope| {
            let log = scope.spawn(|| write(&log, REUSED_LOG_BYTES));
            write(&output, usize::MAX).and(log.join().expect("writing does not panic"))
        })?;
        Ok(rig.lines as f64 / started.elapsed().as_secs_f64())
    }
}

/// Bytes a second for writing a new file with a sync every 16 MiB, and for deleting it.
pub fn write_and_delete_rates(rig: &Rig, bytes: u64) -> io::Result<[f64; 2]> {
    rig.reset()?;
    let chunk = &rig.input[..rig.input.len().min(16 * MIB)];
    let (file, started) = (File::create_new(rig.path("out/plain"))?, Instant::now());
    for offset in (0..bytes).step_by(chunk.len()) {
        file.write_all_at(chunk, offset).and_then(|()| file.sync_data())?;
    }
    let (bytes, writing) = (file.metadata()?.len() as f64, started.elapsed());
    drop(file);
    rig.reset()?;
    Ok([writing, started.elapsed() - writing].map(|time| bytes / time.as_secs_f64()))
}

/// Reads a folder's files, and does nothing with them.
pub fn read(folder: &Path) -> io::Result<()> {
    let mut buffer = vec![0; MIB];
    for path in files_under(folder)? {
        let mut file = File::open(path)?;
        while file.read(&mut buffer)? > 0 {}
    }
    Ok(())
}

/// Drops a folder's files from the page cache.
pub fn evict(folder: &Path) -> io::Result<()> {
    let evict = |path| Ok(fadvise(File::open(path)?, 0, None, Advice::DontNeed)?);
    files_under(folder)?.into_iter().try_for_each(evict)
}
