//! Recognises a file by the bytes that were read from it.

use std::io;

use crate::engine::disk::File;

/// The part of a file's start that is remembered line by line.
pub(super) const HEAD_BYTES: usize = 4096;
/// The length of a [`Window`], and of the longest piece of a [`Head`].
pub(super) const WINDOW_BYTES: usize = 256;
/// Agreement on less than this might be no more than a common banner.
pub(super) const PROOF_BYTES: u64 = HEAD_BYTES as u64;
const MAX_PIECES: usize = 256;

/// A place in a file, and the checksum of the bytes just before it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Window {
    pub end: u64,
    pub checksum: u32,
}

impl Window {
    /// `before` ends at `end`, and reaches back a window's length or to the start of the file.
    pub fn of(before: &[u8], end: u64) -> Window {
        let start = before.len().saturating_sub(WINDOW_BYTES);
        Window { end, checksum: crc32fast::hash(&before[start..]) }
    }

    /// `None` if the file is shorter than `end`.
    pub fn read(file: &dyn File, end: u64) -> io::Result<Option<Window>> {
        let len = end.min(WINDOW_BYTES as u64);
        let bytes = &mut [0; WINDOW_BYTES][..len as usize];
        let whole = file.read_full_at(bytes, end - len)? == bytes.len();
        Ok(whole.then(|| Window::of(bytes, end)))
    }

    pub fn is_in(self, file: &dyn File) -> io::Result<bool> {
        Ok(Window::read(file, self.end)? == Some(self))
    }
}

/// A short checksum for each of a file's first lines. Unlike one hash of them all, it can be
/// compared with a file that has fewer.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Head(pub Vec<u16>);

impl Head {
    /// The head of a file that starts with `bytes`.
    pub fn of(bytes: &[u8]) -> Head {
        Head(pieces(bytes).map(|piece| crc32fast::hash(piece) as u16).collect())
    }

    /// How many of `bytes` their head describes.
    pub fn span(bytes: &[u8]) -> u64 {
        pieces(bytes).map(|piece| piece.len() as u64).sum()
    }

    /// Whether one is the start of the other.
    pub fn agrees_with(&self, other: &Head) -> bool {
        self.0.iter().zip(&other.0).all(|(ours, theirs)| ours == theirs)
    }

    /// How many of its pieces a file that starts with `bytes` has, and their length.
    pub fn agreement(&self, bytes: &[u8]) -> (usize, u64) {
        let same =
            pieces(bytes).zip(&self.0).take_while(|(it, sum)| crc32fast::hash(it) as u16 == **sum);
        same.fold((0, 0), |(count, len), (piece, _)| (count + 1, len + piece.len() as u64))
    }

    pub fn is_full(&self) -> bool {
        self.0.len() >= MAX_PIECES
    }

    pub fn first(&self) -> Option<u16> {
        self.0.first().copied()
    }
}

/// Whole lines, with long ones cut into windows.
fn pieces(bytes: &[u8]) -> impl Iterator<Item = &[u8]> {
    let lines = bytes[..bytes.len().min(HEAD_BYTES)].split_inclusive(|byte| *byte == b'\n');
    let whole = |piece: &&[u8]| piece.len() == WINDOW_BYTES || piece.ends_with(b"\n");
    lines.flat_map(|line| line.chunks(WINDOW_BYTES)).take_while(whole).take(MAX_PIECES)
}

/// The first bytes of a file, up to `limit` and [`HEAD_BYTES`].
pub(super) fn read_start(file: &dyn File, limit: u64) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; limit.min(HEAD_BYTES as u64) as usize];
    let count = file.read_full_at(&mut bytes, 0)?;
    bytes.truncate(count);
    Ok(bytes)
}

/// How far a file was read, and what was there. It covers no byte beyond that place, since only
/// the bytes before it are known to be durable.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Fingerprint {
    pub head: Head,
    pub tail: Window,
}

impl Fingerprint {
    /// `None` if the file is shorter than `offset`.
    pub fn read(file: &dyn File, offset: u64) -> io::Result<Option<Fingerprint>> {
        let head = Head::of(&read_start(file, offset)?);
        Ok(Window::read(file, offset)?.map(|tail| Fingerprint { head, tail }))
    }

    pub fn is_in(&self, file: &dyn File) -> io::Result<bool> {
        Ok(Fingerprint::read(file, self.tail.end)?.as_ref() == Some(self))
    }
}

/// How far two files are the same.
pub(super) struct Common {
    pub bytes: u64,
    /// The end of the last whole line within those bytes.
    pub line_end: u64,
}

impl Common {
    /// The files are taken to agree up to `from`.
    pub fn of(first: &dyn File, second: &dyn File, from: u64) -> io::Result<Common> {
        let (mut ours, mut theirs) = (vec![0; 1 << 14], vec![0; 1 << 14]);
        let mut common = Common { bytes: from, line_end: from };
        loop {
            let our_len = first.read_full_at(&mut ours, common.bytes)?;
            let their_len = second.read_full_at(&mut theirs, common.bytes)?;
            let pairs = ours[..our_len].iter().zip(&theirs[..their_len]);
            let same = pairs.take_while(|(ours, theirs)| ours == theirs).count();
            if let Some(newline) = memchr::memrchr(b'\n', &ours[..same]) {
                common.line_end = common.bytes + newline as u64 + 1;
            }
            common.bytes += same as u64;
            if same < ours.len() {
                return Ok(common);
            }
        }
    }
}
