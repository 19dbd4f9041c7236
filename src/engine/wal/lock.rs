//! Keeps a folder for one process.

use std::io;
use std::path::Path;
use std::time::Duration;

use super::OpenError;
use crate::engine::disk::{Access, Doing, File, Mode, parent_of};
use crate::engine::host::{Host, Scheduling};

/// A process that was just killed holds its locks until the kernel has torn it down.
const ATTEMPTS: u32 = 50;
const PAUSE: Duration = Duration::from_millis(10);

/// Held until dropped, or until the process dies. The file's presence means nothing.
pub(crate) struct Lock {
    _file: Box<dyn File>,
}

impl Lock {
    pub fn acquire(host: &Host, path: &Path) -> Result<Lock, OpenError> {
        let file = host.disk.open(path, Mode::Create(Access::Private)).doing("open", path)?;
        if !patiently(host, || file.try_lock()).doing("lock", path)? {
            return Err(OpenError::Locked { dir: parent_of(path).into(), holder: holder(&*file) });
        }
        // Only for the message above, so a full disk must not make it fail.
        let _ = file.write_at(format!("{:10}\n", std::process::id()).as_bytes(), 0);
        Ok(Lock { _file: file })
    }
}

/// Tries for a lock until it is had, or a killed holder would be gone.
pub(crate) fn patiently(host: &Host, try_lock: impl Fn() -> io::Result<bool>) -> io::Result<bool> {
    let attempts = if host.scheduling == Scheduling::Threads { ATTEMPTS } else { 1 };
    for _ in 1..attempts {
        if try_lock()? {
            return Ok(true);
        }
        std::thread::sleep(PAUSE);
    }
    try_lock()
}

fn holder(file: &dyn File) -> String {
    let mut text = [0; 10];
    let _ = file.read_full_at(&mut text, 0);
    match String::from_utf8_lossy(&text).trim().parse::<u32>() {
        Ok(id) => format!("process {id}"),
        Err(_) => "another process".to_owned(),
    }
}
