//! Reads configuration files, and remembers those that settings bring in, such as scripts.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;

const MAX_FILE_BYTES: u64 = 4 << 20;

/// A file's bytes, or why it could not be read.
pub(crate) type Contents = Result<Vec<u8>, String>;

pub(crate) fn read(path: &Path) -> Contents {
    let mut bytes = Vec::new();
    let length =
        File::open(path).and_then(|it| it.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes));
    if length.map_err(|error| error.to_string())? as u64 > MAX_FILE_BYTES {
        return Err(format!("a configuration is at most {} MiB", MAX_FILE_BYTES >> 20));
    }
    Ok(bytes)
}

/// Each file is read once, and replaced when an edit of it is complete, so that a reload never
/// gets half of one. Clones share the copies.
#[derive(Clone, Default)]
pub(crate) struct Includes(Arc<Mutex<BTreeMap<PathBuf, Contents>>>);

impl Includes {
    pub(crate) fn read(&self, path: &Path) -> Contents {
        // Opening a pipe could wait for ever.
        let afresh = || match path.metadata() {
            Ok(found) if !found.is_file() => Err("it is not a file".into()),
            _ => read(path),
        };
        self.0.lock().entry(path.to_owned()).or_insert_with(afresh).clone()
    }

    pub(crate) fn replace(&self, path: PathBuf, contents: Contents) {
        self.0.lock().insert(path, contents);
    }

    /// Those that were missing too.
    pub(crate) fn paths(&self) -> Vec<PathBuf> {
        self.0.lock().keys().cloned().collect()
    }
}
