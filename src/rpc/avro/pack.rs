//! Netty's framing of Avro messages: a serial, a count of frames, and each frame after its length.

use std::io::{self, ErrorKind, Read, Write};

/// Memory is touched in steps, as bytes arrive, and not on the word of a length.
const STEP: usize = 256 << 10;

/// A message. Where its frames began and ended means nothing.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Pack {
    pub serial: u32,
    pub message: Vec<u8>,
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum PackError {
    #[error("a message is above the limit of {0} bytes")]
    TooLarge(usize),
    #[error("a message has no frames")]
    Empty,
    #[error("the connection was closed inside a message")]
    CutShort,
    #[error(transparent)]
    Io(#[from] io::Error),
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Reading {
    Complete(Pack),
    /// This many bytes were read, and more may be waiting.
    Partial(usize),
    /// No more bytes have arrived.
    Starved,
    /// The peer closed the connection between two packs.
    Closed,
}

/// Puts packs together from a stream, and never reads past the end of one.
#[derive(Debug, Default)]
pub(crate) struct PackReader {
    limit: usize,
    /// The header or length being read, and how much of it has arrived.
    field: [u8; 8],
    filled: usize,
    serial: u32,
    /// Frames whose length has not been read yet.
    frames_left: usize,
    /// What the current frame still lacks.
    bytes_left: usize,
    /// The pack's size as far as it is known. Lengths count, or empty frames could go on for ever.
    size: usize,
    message: Vec<u8>,
    received: usize,
    room: usize,
}

impl PackReader {
    pub fn new(limit: usize) -> PackReader {
        PackReader { limit, ..PackReader::default() }
    }

    pub fn is_inside_a_pack(&self) -> bool {
        self.filled > 0 || self.size > 0
    }

    /// How much memory the pack will hold after the next `read`.
    pub fn room(&self) -> usize {
        self.room
    }

    /// Reads from `link` once.
    pub fn read(&mut self, link: &mut dyn Read) -> Result<Reading, PackError> {
        let field_len = if self.size == 0 { 8 } else { 4 };
        let target = if self.bytes_left == 0 {
            &mut self.field[self.filled..field_len]
        } else {
            if self.received == self.message.len() {
                self.message.reserve_exact(self.room - self.received);
                self.message.resize(self.received + self.bytes_left.min(STEP), 0);
            }
            &mut self.message[self.received..]
        };
        let read = match link.read(target) {
            Ok(0) if self.is_inside_a_pack() => return Err(PackError::CutShort),
            Ok(0) => return Ok(Reading::Closed),
            Ok(read) => read,
            Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(Reading::Starved),
            Err(error) if error.kind() == ErrorKind::Interrupted => return Ok(Reading::Partial(0)),
            Err(error) => return Err(error.into()),
        };
        if self.bytes_left > 0 {
            self.bytes_left -= read;
            self.received += read;
        } else if self.filled + read < field_len {
            self.filled += read;
        } else {
            self.filled = 0;
            self.take_field()?;
        }
        if self.size == 0 || self.frames_left > 0 || self.bytes_left > 0 {
            return Ok(Reading::Partial(read));
        }
        let PackReader { serial, message, .. } = std::mem::replace(self, Self::new(self.limit));
        Ok(Reading::Complete(Pack { serial, message }))
    }

    fn take_field(&mut self) -> Result<(), PackError> {
        let both = u64::from_be_bytes(self.field);
        let (first, second) = ((both >> 32) as u32, both as u32);
        if self.size == 0 {
            (self.serial, self.frames_left) = (first, second as usize);
            self.size = self.frames_left.saturating_mul(4);
        } else {
            (self.bytes_left, self.frames_left) = (first as usize, self.frames_left - 1);
            self.size = self.size.saturating_add(self.bytes_left);
        }
        match self.size {
            0 => return Err(PackError::Empty),
            size if size > self.limit => return Err(PackError::TooLarge(self.limit)),
            _ => {}
        }
        let needed = self.received + self.bytes_left;
        if needed > self.room {
            // Java sends small frames, and growing by each of them would take quadratic time.
            let ample = if self.frames_left > 0 { self.limit.min(2 * self.room) } else { 0 };
            self.room = needed.max(ample);
        }
        Ok(())
    }
}

/// Writes a pack. Each frame is given as the pieces that it is joined from.
pub(super) fn write_pack(out: &mut dyn Write, serial: u32, frames: &[&[&[u8]]]) -> io::Result<()> {
    let number = |number: usize| u32::try_from(number).map_err(io::Error::other);
    out.write_all(&serial.to_be_bytes())?;
    out.write_all(&number(frames.len())?.to_be_bytes())?;
    for pieces in frames {
        out.write_all(&number(pieces.iter().map(|piece| piece.len()).sum())?.to_be_bytes())?;
        pieces.iter().try_for_each(|piece| out.write_all(piece))?;
    }
    Ok(())
}
