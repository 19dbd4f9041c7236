//! Deflate, with states that are used again.
//!
//! A state is a third of a megabyte, and aligned. glibc's heap can't reuse such a block once it is
//! freed, so making one for each piece would cost that much for every open file.

use std::io;

use flate2::{Compress, Compression, FlushCompress, Status};
use parking_lot::Mutex;

const MAX_IDLE: usize = 16;
const WINDOW_BITS: u8 = 15;

static IDLE: Mutex<Vec<Deflater>> = Mutex::new(Vec::new());

/// What surrounds the compressed bytes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Wrapper {
    None,
    Zlib,
    Gzip,
}

pub(crate) struct Deflater(Wrapper, Compress);

impl Deflater {
    pub fn new(wrapper: Wrapper) -> Deflater {
        let idle = IDLE.lock().extract_if(.., |it| it.0 == wrapper).next();
        idle.unwrap_or_else(|| match wrapper {
            Wrapper::Gzip => {
                Deflater(wrapper, Compress::new_gzip(Compression::default(), WINDOW_BITS))
            }
            _ => Deflater(wrapper, Compress::new(Compression::default(), wrapper == Wrapper::Zlib)),
        })
    }

    /// Adds to `out` whatever is ready.
    pub fn push(&mut self, mut raw: &[u8], out: &mut Vec<u8>) -> io::Result<()> {
        while !raw.is_empty() {
            let before = self.1.total_in();
            self.step(raw, FlushCompress::None, out)?;
            raw = &raw[(self.1.total_in() - before) as usize..];
        }
        Ok(())
    }

    pub fn finish(mut self, out: &mut Vec<u8>) -> io::Result<()> {
        while self.step(&[], FlushCompress::Finish, out)? != Status::StreamEnd {}
        self.1.reset();
        let mut idle = IDLE.lock();
        if idle.len() == MAX_IDLE {
            idle.remove(0);
        }
        idle.push(self);
        Ok(())
    }

    fn step(&mut self, raw: &[u8], flush: FlushCompress, out: &mut Vec<u8>) -> io::Result<Status> {
        let (mut packed, before) = ([0; 8 << 10], self.1.total_out());
        let status = self.1.compress(raw, &mut packed, flush)?;
        out.extend_from_slice(&packed[..(self.1.total_out() - before) as usize]);
        Ok(status)
    }
}
