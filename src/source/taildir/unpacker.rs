//! Reads an archive's content from front to back.

use std::io::{self, Read};
use std::sync::Arc;

use super::fingerprint::read_start;
use crate::engine::disk::File;
use crate::format::archive::Archive;

/// What is unpacked in one go without being delivered, so that other files keep their turns.
pub(super) const SLICE_BYTES: u64 = 2 << 20;

/// The first `end` bytes of a file.
struct Front {
    file: Arc<dyn File>,
    at: u64,
    end: u64,
}

impl Read for Front {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let wanted = (self.end - self.at).min(buffer.len() as u64) as usize;
        let count = self.file.read_full_at(&mut buffer[..wanted], self.at)?;
        self.at += count as u64;
        Ok(count)
    }
}

/// The content of the archive that takes the first `len` bytes of `file`.
pub(super) fn content_of(file: Arc<dyn File>, len: u64) -> io::Result<Box<dyn Read + Send>> {
    let archive = Archive::of(&read_start(&*file, Archive::MAGIC_LEN as u64)?);
    archive.ok_or(io::ErrorKind::UnexpectedEof)?.reader(Front { file, at: 0, end: len })
}

/// Keeps the part of the content that was last asked for, since the next request overlaps it.
pub(super) struct Unpacker {
    content: Box<dyn Read + Send>,
    /// The content's first bytes.
    pub first: Vec<u8>,
    kept: Vec<u8>,
    /// Where `kept` begins in the content.
    start: u64,
}

impl Unpacker {
    pub fn new(file: Arc<dyn File>, len: u64, first_bytes: u64) -> io::Result<Unpacker> {
        let (mut content, mut first) = (content_of(file, len)?, Vec::new());
        (&mut content).take(first_bytes).read_to_end(&mut first)?;
        Ok(Unpacker { content, kept: first.clone(), first, start: 0 })
    }

    /// Moves a slice closer to `start`, and says whether it is there. It never goes back.
    pub fn approach(&mut self, start: u64) -> io::Result<bool> {
        let distance = start.checked_sub(self.start).ok_or(io::ErrorKind::InvalidInput)?;
        let dropped = distance.min(self.kept.len() as u64);
        self.kept.drain(..dropped as usize);
        let slice = (distance - dropped).min(SLICE_BYTES);
        if io::copy(&mut (&mut self.content).take(slice), &mut io::sink())? < slice {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        self.start += dropped + slice;
        Ok(self.start == start)
    }

    /// The next `len` bytes from the place that was approached.
    pub fn peek(&mut self, len: usize) -> io::Result<&[u8]> {
        let missing = len.saturating_sub(self.kept.len());
        (&mut self.content).take(missing as u64).read_to_end(&mut self.kept)?;
        self.kept.get(..len).ok_or(io::ErrorKind::UnexpectedEof.into())
    }
}
