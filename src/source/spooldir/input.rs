//! A file's bytes in order, with the checksum of all that were consumed.

use std::io::{self, BufRead, Read};
use std::sync::Arc;

use crc32fast::Hasher;

use super::cursor::Position;
use crate::disk::File;

pub(super) struct Input {
    file: Arc<dyn File>,
    /// The file's length when it was opened. Nothing past it is read.
    len: u64,
    read_size: usize,
    offset: u64,
    checksum: Hasher,
    buffer: Vec<u8>,
    consumed: usize,
}

impl Input {
    pub fn new(file: Arc<dyn File>, len: u64, read_size: usize) -> Input {
        Input {
            file,
            len,
            read_size,
            offset: 0,
            checksum: Hasher::new(),
            buffer: vec![],
            consumed: 0,
        }
    }

    /// Another reader of the same file, which takes the bytes before `position` on trust.
    pub fn at(&self, position: Position) -> Input {
        let (offset, checksum) = (position.offset, Hasher::new_with_initial(position.checksum));
        Input { offset, checksum, ..Input::new(self.file.clone(), self.len, self.read_size) }
    }

    pub fn offset(&self) -> u64 {
        self.offset
    }

    pub fn remaining(&self) -> u64 {
        self.len.saturating_sub(self.offset)
    }

    pub fn position(&self) -> Position {
        let checksum = self.checksum.clone().finalize();
        Position { offset: self.offset, checksum, ..Position::default() }
    }

    /// Consumes `count` bytes, or as many as there are.
    pub fn skip(&mut self, count: u64) -> io::Result<()> {
        io::copy(&mut self.take(count), &mut io::sink()).map(drop)
    }

    /// The file's first bytes, wherever the reader is.
    pub fn peek_start<'a>(&self, buffer: &'a mut [u8]) -> io::Result<&'a [u8]> {
        let count = self.file.read_full_at(buffer, 0)?;
        Ok(&buffer[..count])
    }
}

impl BufRead for Input {
    /// Ends at an even offset, or with the file, so that no unit of UTF-16 is ever cut.
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        if self.consumed == self.buffer.len() && self.offset < self.len {
            let end = (self.offset + self.read_size as u64).next_multiple_of(2).min(self.len);
            self.buffer.resize((end - self.offset) as usize, 0);
            // Nothing counts as read unless all of it is.
            self.consumed = self.buffer.len();
            if self.file.read_full_at(&mut self.buffer, self.offset)? < self.buffer.len() {
                return Err(io::Error::other("it is shorter than its size"));
            }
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
