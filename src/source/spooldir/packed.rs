//! Archives. Each is unpacked twice: to see that it is whole and sound, and then for its events.
//!
//! Its checksums come after the bytes that they cover, so a single pass would deliver damage.

use std::io::{self, Read};
use std::sync::Arc;

use super::input::{Content, Origin};
use crate::engine::disk::File;
use crate::format::archive::Archive;
use crate::format::text::START_BYTES;

#[derive(Clone)]
pub(super) struct Packed {
    pub archive: Archive,
    pub file: Arc<dyn File>,
    /// The file's length when it was opened.
    pub len: u64,
}

impl Packed {
    /// The content from `offset` on, at the cost of unpacking what is before it.
    pub fn stream_from(&self, offset: u64) -> io::Result<Box<dyn Read + Send>> {
        let bytes = InOrder { file: self.file.clone(), offset: 0 }.take(self.len);
        let mut stream = self.archive.reader(bytes)?;
        io::copy(&mut stream.by_ref().take(offset), &mut io::sink())?;
        Ok(stream)
    }
}

struct InOrder {
    file: Arc<dyn File>,
    offset: u64,
}

impl Read for InOrder {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.file.read_at(buffer, self.offset).inspect(|count| self.offset += *count as u64)
    }
}

/// The first pass. It goes in parts, so that a large archive holds up no stop.
pub(super) struct Check {
    packed: Packed,
    stream: Option<Box<dyn Read + Send>>,
    start: Vec<u8>,
    len: u64,
}

impl Check {
    pub fn new(packed: Packed) -> Check {
        Check { packed, stream: None, start: Vec::new(), len: 0 }
    }

    /// Unpacks as much as `budget` allows, and gives the content if that was all.
    pub fn advance(&mut self, budget: &mut u64) -> io::Result<Option<Content>> {
        let stream = match &mut self.stream {
            Some(stream) => stream,
            None => {
                let stream = self.stream.insert(self.packed.stream_from(0)?);
                self.len = stream.take(START_BYTES as u64).read_to_end(&mut self.start)? as u64;
                stream
            }
        };
        let count = io::copy(&mut stream.take(*budget), &mut io::sink())?;
        (self.len, *budget) = (self.len + count, *budget - count);
        Ok((*budget > 0).then(|| Content {
            origin: Origin::Packed(self.packed.clone()),
            len: self.len,
            start: self.start.as_slice().into(),
        }))
    }
}
