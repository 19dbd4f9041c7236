//! A disk on which another program acts between two of the source's calls.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;

use crate::engine::disk::{Access, Disk, Entry, File, Mapping, Mode, Stat};

/// How many calls are still to pass, and what happens then.
pub type Interruption = Arc<Mutex<Option<(u64, Box<dyn FnOnce() + Send>)>>>;

pub struct Interrupted<T>(pub T, pub Interruption);

impl<T> Interrupted<T> {
    fn next_call(&self) -> &T {
        let mut pending = self.1.lock();
        match pending.take() {
            Some((0, action)) => action(),
            other => *pending = other.map(|(calls, action)| (calls - 1, action)),
        }
        &self.0
    }
}

macro_rules! forward {
    ($($name:ident($($argument:ident: $type:ty),*) -> $output:ty;)*) => {$(
        fn $name(&self, $($argument: $type),*) -> io::Result<$output> {
            self.next_call().$name($($argument),*)
        }
    )*};
}

impl Disk for Interrupted<Arc<dyn Disk>> {
    fn open(&self, path: &Path, mode: Mode) -> io::Result<Box<dyn File>> {
        Ok(Box::new(Interrupted(self.next_call().open(path, mode)?, self.1.clone())))
    }

    forward! {
        stat(path: &Path) -> Stat;
        list(dir: &Path) -> Vec<Entry>;
        create_dir(dir: &Path, access: Access) -> ();
        rename(from: &Path, to: &Path) -> ();
        remove(path: &Path) -> ();
        sync_dir(dir: &Path) -> ();
        free_space(dir: &Path) -> u64;
        resolve(path: &Path) -> PathBuf;
    }
}

impl File for Interrupted<Box<dyn File>> {
    forward! {
        read_at(buffer: &mut [u8], offset: u64) -> usize;
        write_at(bytes: &[u8], offset: u64) -> usize;
        sync() -> ();
        set_len(len: u64) -> ();
        allocate(len: u64) -> ();
        stat() -> Stat;
        try_lock() -> bool;
        map() -> Mapping;
    }
}
