//! Where the lines come from.

use std::fs::{self, File};
use std::io::{self, Cursor, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::component::Failure;
use crate::engine::channel::{Edits, ErrorKind, Producer};
use crate::engine::event::{Batch, Headers};
use crate::format::archive::Archive;
use crate::format::text::{Cutter, Format, Start};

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
        let mut reader = self.open().map_err(unreadable)?;
        let mut pending = first_bytes(&mut reader).map_err(unreadable)?;
        let (format, limit) = (Format::default(), producer.max_event_size());
        // A CR ends a line as in Flume's client. What a pipe has brought so far can't show otherwise.
        let start = Start { returns_end_lines: true, ..Start::of(&pending, &format) };
        if let Some(why) = start.not_text {
            return Err(format!("cannot send {name}: {why}").into());
        }
        pending.drain(..start.bom_len);
        let mut cutter = Cutter::new(format, start, limit);
        let (mut is_last, mut splits, mut undecodable) = (false, 0, 0);
        loop {
            let mut batch = Batch::new();
            batch.share_headers(headers);
            let taken = cutter.feed_all(&pending, is_last, |piece| {
                batch.push_body(piece.body);
                splits += u64::from(piece.is_split);
                undecodable += piece.faults;
            });
            pending.drain(..taken.map_err(|_| format!("{name} is not text"))?);
            let batch = Arc::new(batch);
            while let Err(error) = producer.submit(Arc::clone(&batch), &Edits::new()) {
                if error.kind() != ErrorKind::Full {
                    return Err(error.into());
                }
            }
            if is_last {
                break;
            }
            is_last = read_more(&mut reader, &mut pending).map_err(unreadable)? == 0;
        }
        if splits > 0 {
            tracing::warn!("in {name}, lines above {limit} bytes were split, in {splits} places");
        }
        if undecodable > 0 {
            tracing::warn!("{name} has bytes that are no characters, in {undecodable} places");
        }
        Ok(())
    }

    /// The text, unpacked if need be.
    fn open(&self) -> io::Result<Box<dyn Read + Send>> {
        let (Input::File(path) | Input::Spooled(path)) = self else {
            return Ok(unpacked(io::stdin())?.1);
        };
        let file = File::open(path)?;
        let can_be_reread = file.metadata()?.is_file();
        let (archive, mut text) = unpacked(file)?;
        if archive.is_some() && can_be_reread {
            // Nothing is sent of one that is cut off or damaged.
            io::copy(&mut text, &mut io::sink())?;
            text = unpacked(File::open(path)?)?.1;
        }
        Ok(text)
    }

    /// Follows the delivery of the last line.
    pub fn complete(&self) -> Result<(), Failure> {
        let Input::Spooled(path) = self else { return Ok(()) };
        fs::rename(path, completed(path))
            .map_err(|error| format!("{path:?} was delivered, but not renamed: {error}").into())
    }
}

fn unpacked(
    mut reader: impl Read + Send + 'static,
) -> io::Result<(Option<Archive>, Box<dyn Read + Send>)> {
    let start = first_bytes(&mut reader)?;
    let archive = Archive::of(&start);
    let whole = Cursor::new(start).chain(reader);
    Ok((
        archive,
        match archive {
            Some(archive) => archive.reader(whole)?,
            None => Box::new(whole),
        },
    ))
}

/// Enough to hold any mark or magic number, without keeping a pipe's first line waiting.
fn first_bytes(reader: &mut impl Read) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    while bytes.len() < Archive::MAGIC_LEN
        && !bytes.contains(&b'\n')
        && read_more(reader, &mut bytes)? > 0
    {}
    Ok(bytes)
}

fn read_more(reader: &mut impl Read, bytes: &mut Vec<u8>) -> io::Result<usize> {
    let mut buffer = [0; READ_SIZE];
    reader.read(&mut buffer).inspect(|count| bytes.extend_from_slice(&buffer[..*count]))
}

fn completed(path: &Path) -> PathBuf {
    let mut name = path.as_os_str().to_owned();
    name.push(COMPLETED);
    name.into()
}
