//! A file's content in order, with the checksum of all that was consumed.

use std::io::{self, BufRead, Read};
use std::sync::Arc;

use crc32fast::Hasher;

use super::cursor::Position;
use super::packed::Packed;
use crate::engine::disk::File;

/// What a file holds: its own bytes, or those that were packed into it.
#[derive(Clone)]
pub(super) struct Content {
    pub origin: Origin,
    /// As it was when the file was opened. Nothing past it is read.
    pub len: u64,
    /// The first bytes.
    pub start: Arc<[u8]>,
}

#[derive(Clone)]
pub(super) enum Origin {
    Plain(Arc<dyn File>),
    Packed(Packed),
}

pub(super) struct Input {
    content: Content,
    /// An archive's, from the first read on.
    stream: Option<Box<dyn Read + Send>>,
    read_size: usize,
    offset: u64,
    checksum: Hasher,
    buffer: Vec<u8>,
    consumed: usize,
}

impl Input {
    pub fn new(content: Content, read_size: usize) -> Input {
        let (checksum, buffer) = (Hasher::new(), Vec::new());
        Input { content, stream: None, read_size, offset: 0, checksum, buffer, consumed: 0 }
    }

    /// Another reader of the same file, which takes the bytes before `position` on trust.
    pub fn at(&self, position: Position) -> Input {
        let (offset, checksum) = (position.offset, Hasher::new_with_initial(position.checksum));
        Input { offset, checksum, ..Input::new(self.content.clone(), self.read_size) }
    }

    pub fn offset(&self) -> u64 {
        self.offset
    }

    pub fn remaining(&self) -> u64 {
        self.content.len.saturating_sub(self.offset)
    }

    pub fn position(&self) -> Position {
        let checksum = self.checksum.clone().finalize();
        Position { offset: self.offset, checksum, ..Position::default() }
    }

    /// Consumes the bytes before `offset`, or as many as there are.
    pub fn skip_to(&mut self, offset: u64) -> io::Result<()> {
        let count = offset.saturating_sub(self.offset);
        io::copy(&mut self.take(count), &mut io::sink()).map(drop)
    }

    /// The first bytes, wherever the reader is.
    pub fn start(&self) -> &[u8] {
        &self.content.start
    }

    /// Fills the buffer with what is at the offset.
    fn load(&mut self) -> io::Result<()> {
        match &self.content.origin {
            Origin::Plain(file) => {
                if file.read_full_at(&mut self.buffer, self.offset)? < self.buffer.len() {
                    return Err(io::Error::other("it is shorter than its size"));
                }
            }
            Origin::Packed(packed) => {
                let stream = self.stream.take();
                let mut stream = stream.map_or_else(|| packed.stream_from(self.offset), Ok)?;
                stream.read_exact(&mut self.buffer)?;
                self.stream = Some(stream);
            }
        }
        Ok(())
    }
}

impl BufRead for Input {
    /// Ends at an even offset, or with the file, so that no unit of UTF-16 is ever cut.
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        if self.consumed == self.buffer.len() && self.remaining() > 0 {
            let end =
                (self.offset + self.read_size as u64).next_multiple_of(2).min(self.content.len);
            self.buffer.resize((end - self.offset) as usize, 0);
            // Nothing counts as read unless all of it is.
            self.consumed = self.buffer.len();
            self.load()?;
            self.consumed = 0;
        }
        Ok(&self.buffer[self.consumed..])
    }

    fn consume(&mut self, count: usize) {
        self.checksum.update(&self.buffer[self.consumed..][..count]);
        self.consumed += count;
        self.offset += count as u64;
    }
}

impl Read for Input {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.fill_buf()?.read(buffer)?;
        self.consume(count);
        Ok(count)
    }
}
