//! Where the lines come from.

use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::channel::{Edits, ErrorKind, Producer};
use crate::component::Failure;
use crate::event::{Batch, Headers};
use crate::format::charset::Charset;
use crate::format::lines::Lines;

const COMPLETED: &str = ".COMPLETED";
const READ_SIZE: usize = 64 << 10;

#[derive(Clone)]
pub(super) enum Input {
    Stdin,
    File(PathBuf),
    /// A file that is renamed once it has been delivered.
    Spooled(PathBuf),
}

impl Input {
    /// The files that are neither hidden nor completed, oldest first.
    pub fn spooled_in(dir: &Path) -> Result<Vec<Input>, Failure> {
        let list = || {
            let mut files = Vec::new();
            for entry in fs::read_dir(dir)? {
                let (name, path) = entry.map(|entry| (entry.file_name(), entry.path()))?;
                let name = name.as_bytes();
                if !name.starts_with(b".")
                    && !name.ends_with(COMPLETED.as_bytes())
                    && path.is_file()
                {
                    files.push((fs::metadata(&path)?.modified()?, path));
                }
            }
            io::Result::Ok(files)
        };
        let mut files = list().map_err(|error| format!("cannot list {dir:?}: {error}"))?;
        files.sort();
        if let Some(taken) = files.iter().map(|(_, path)| completed(path)).find(|it| it.exists()) {
            return Err(format!("{taken:?} exists already; a name can't be used twice").into());
        }
        Ok(files.into_iter().map(|(_, path)| Input::Spooled(path)).collect())
    }

    /// Puts every line into the channel, and waits for room as long as that takes.
    pub fn read_into(&self, producer: &Producer, headers: &Headers) -> Result<(), Failure> {
        let name = match self {
            Input::Stdin => "standard input".to_owned(),
            Input::File(path) | Input::Spooled(path) => format!("{path:?}"),
        };
        let unreadable = |error| format!("cannot read {name}: {error}");
        let mut reader: Box<dyn Read> = match self {
            Input::Stdin => Box::new(io::stdin()),
            Input::File(path) | Input::Spooled(path) => {
                Box::new(File::open(path).map_err(unreadable)?)
            }
        };
        let limit = producer.max_event_size();
        let mut lines = Lines::new(Charset::Other(encoding_rs::UTF_8), limit);
        let (mut buffer, mut splits, mut undecodable) = (vec![0; READ_SIZE], 0, 0);
        // A byte order mark is no part of the first line.
        let mut mark = "\u{feff}".as_bytes();
        loop {
            let read = reader.read(&mut buffer).map_err(unreadable)?;
            let mut batch = Batch::new();
            batch.share_headers(headers);
            let mishaps = lines.feed(&buffer[..read], |line| {
                batch.push_body(line.strip_prefix(std::mem::take(&mut mark)).unwrap_or(line));
            });
            (splits, undecodable) = (splits + mishaps.splits, undecodable + mishaps.undecodable);
            let batch = Arc::new(batch);
            while let Err(error) = producer.submit(Arc::clone(&batch), &Edits::new()) {
                if error.kind() != ErrorKind::Full {
                    return Err(error.into());
                }
            }
            if read == 0 {
                break;
            }
        }
        if splits > 0 {
            tracing::warn!("in {name}, lines above {limit} bytes were split, in {splits} places");
        }
        if undecodable > 0 {
            tracing::warn!("in {name}, what is not UTF-8 became U+FFFD, in {undecodable} places");
        }
        Ok(())
    }

    /// Follows the delivery of the last line.
    pub fn complete(&self) -> Result<(), Failure> {
        let Input::Spooled(path) = self else { return Ok(()) };
        fs::rename(path, completed(path))
            .map_err(|error| format!("{path:?} was delivered, but not renamed: {error}").into())
    }
}

fn completed(path: &Path) -> PathBuf {
    let mut name = path.as_os_str().to_owned();
    name.push(COMPLETED);
    name.into()
}
