//! Turns one stream's next bytes into transactions.

use std::fmt::Write;
use std::path::Path;
use std::time::Duration;

use super::cursor;
use super::env::{Env, Mishap};
use super::fingerprint::{Fingerprint, HEAD_BYTES, Head, WINDOW_BYTES, Window};
use super::records::{Cutter, Flush};
use super::stream::{Stream, StreamId};
use crate::channel::Edits;
use crate::disk::{DiskError, Doing, File};
use crate::event::{Batch, Headers};
use crate::source::outbox::Outbox;

/// Large enough to make a system call's cost vanish, small enough to stay in the processor's cache.
const CHUNK_BYTES: usize = 256 << 10;
/// Shorter runs of zero bytes are data, except for a hole at the very start of a file.
const HOLE_BYTES: usize = 64;
const LEADING_HOLE_BYTES: usize = 4;
/// What a turn looks through, at most, for the end of a hole.
const HOLE_BYTES_PER_TURN: u64 = 16 << 20;
const OFFSET_HEADER: &str = "byteoffset";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Outcome {
    /// There is more to read.
    More,
    /// Everything is read.
    End,
    /// What is left is unfinished, and is sent as it stands after a flush of this kind.
    Pending(Flush),
    /// What is left ends in zero bytes, which may yet turn into data.
    Zeros,
    /// The file no longer holds what was read from it.
    Changed,
}

pub(super) struct Reader {
    buffer: Vec<u8>,
    max_event_size: usize,
}

/// One stream's turn.
pub(super) struct Turn<'a> {
    pub env: &'a Env,
    pub id: StreamId,
    pub stream: &'a mut Stream,
    pub file: &'a dyn File,
    /// The file's length, taken before anything is read.
    pub len: u64,
    pub flush: Flush,
    pub outbox: &'a mut Outbox,
}

impl Reader {
    pub fn new(max_event_size: usize) -> Reader {
        Reader { buffer: Vec::new(), max_event_size }
    }

    pub fn read(&mut self, turn: &mut Turn<'_>) -> Result<Outcome, DiskError> {
        let path = turn.stream.identity.path.clone();
        if turn.len > turn.stream.synced.max(turn.stream.offset()) {
            turn.env.sync_file(turn.file, &path)?;
            turn.stream.synced = turn.len;
        }
        let outcome = self.read_records(turn).doing("read", &path);
        if self.buffer.len() > 2 * CHUNK_BYTES {
            self.buffer = Vec::new();
        }
        outcome
    }

    fn read_records(&mut self, turn: &mut Turn<'_>) -> std::io::Result<Outcome> {
        let (config, offset) = (&turn.env.config, turn.stream.offset());
        let headers = turn.shared_headers();
        let room = self
            .max_event_size
            .saturating_sub(size_of_headers(&headers) + 40 * usize::from(config.offset_header));
        let limit = config.max_line_length.min(room).max(1);
        let mut cutter =
            Cutter { limit, multiline: config.multiline.as_ref(), flush: Flush::Nothing };
        let lines = config.batches_per_turn.saturating_mul(config.batch_size);
        let mut wanted = lines.saturating_mul(512).clamp(HEAD_BYTES, CHUNK_BYTES);
        loop {
            let mut end = turn.len.min(offset + wanted as u64);
            let Some(mut chunk) = Chunk::read(&mut self.buffer, turn, end)? else {
                return Ok(Outcome::Changed);
            };
            let is_last = end == turn.len;
            let unread = chunk.unread(offset);
            if unread.is_empty() {
                return Ok(Outcome::End);
            }
            let zeros = unread.iter().rev().take_while(|byte| **byte == 0).count();
            if starts_with_hole(unread, offset) {
                return turn.skip_hole(unread);
            }
            cutter.flush = if is_last { turn.flush } else { Flush::Nothing };
            if zeros > 0 {
                cutter.flush = cutter.flush.min(Flush::Record);
            }
            if zeros >= HOLE_BYTES {
                // The line before a hole ends there, but only once it is certain to be a hole.
                end -= zeros as u64;
                let has_record = cutter.first(&unread[..unread.len() - zeros]).is_some();
                if !has_record {
                    match turn.end_of_zeros(end + zeros as u64)? {
                        Ok(_) => cutter.flush = Flush::Line,
                        Err(outcome) => return Ok(outcome),
                    }
                }
                chunk.bytes = &chunk.bytes[..chunk.bytes.len() - zeros];
            }
            let is_exhausted = turn.emit(&chunk, cutter, &headers);
            let has_moved = turn.stream.offset() > offset;
            let rest = chunk.unread(turn.stream.offset());
            return Ok(match () {
                _ if has_moved && (!is_exhausted || end < turn.len) => Outcome::More,
                _ if end < turn.len && wanted < cutter.reach() + HOLE_BYTES => {
                    wanted = (wanted * 4).min(cutter.reach() + HOLE_BYTES);
                    continue;
                }
                _ if rest.is_empty() => Outcome::End,
                _ if starts_with_hole(rest, turn.stream.offset()) => Outcome::More,
                _ if cutter.flush < Flush::Record && rest.contains(&b'\n') => {
                    Outcome::Pending(Flush::Record)
                }
                _ if zeros > 0 => Outcome::Zeros,
                _ => Outcome::Pending(Flush::Line),
            });
        }
    }
}

/// At least the bytes that they take in a batch.
fn size_of_headers(headers: &Headers) -> usize {
    headers.iter().map(|(key, value)| key.len() + value.len() + 12).sum()
}

#[inline]
fn starts_with_hole(bytes: &[u8], offset: u64) -> bool {
    let least = if offset == 0 { LEADING_HOLE_BYTES } else { HOLE_BYTES };
    bytes.first() == Some(&0)
        && bytes.get(..least).is_some_and(|run| run.iter().all(|byte| *byte == 0))
}

/// Unread bytes, after enough read ones to check the fingerprint and to extend it.
struct Chunk<'a> {
    bytes: &'a [u8],
    start: u64,
}

impl<'a> Chunk<'a> {
    /// `None` unless the bytes up to `end` are certain to follow those that were read before.
    fn read(
        buffer: &'a mut Vec<u8>,
        turn: &Turn<'_>,
        end: u64,
    ) -> std::io::Result<Option<Chunk<'a>>> {
        let (stream, offset) = (&turn.stream, turn.stream.offset());
        if end < offset {
            return Ok(None);
        }
        let start = if offset < HEAD_BYTES as u64 { 0 } else { offset - WINDOW_BYTES as u64 };
        let len = (end - start) as usize;
        buffer.resize(len.max(buffer.len()), 0);
        let is_whole = turn.file.read_full_at(&mut buffer[..len], start)? == len;
        let chunk = Chunk { bytes: &buffer[..len], start };
        let tail = stream.released.filter(|_| offset == 0).unwrap_or(stream.print.tail);
        let is_same = planted!(TailedFileKnownByInode)
            || (chunk.window(offset) == stream.print.tail
                && (start > 0 || Head::of(chunk.before(offset)) == stream.print.head)
                // The file may have been cut and filled again in the middle of that read.
                && tail.is_in(turn.file)?);
        Ok((is_whole && is_same).then_some(chunk))
    }

    fn before(&self, offset: u64) -> &'a [u8] {
        &self.bytes[..(offset - self.start) as usize]
    }

    fn unread(&self, offset: u64) -> &'a [u8] {
        &self.bytes[(offset - self.start) as usize..]
    }

    fn window(&self, offset: u64) -> Window {
        Window::of(self.before(offset), offset)
    }
}

impl Turn<'_> {
    fn shared_headers(&self) -> Headers {
        let (config, identity) = (&self.env.config, &self.stream.identity);
        let group = self.stream.group.map(|group| &config.groups[group]);
        let mut headers = group.map(|group| group.headers.clone()).unwrap_or_default();
        if let Some(key) = &config.file_header {
            let is_matched =
                |path: &Path| group.is_some_and(|group| group.matches(path) == Ok(true));
            let has_own_name = identity.is_at_origin() || is_matched(&identity.path);
            headers.set(
                key,
                &if has_own_name { &identity.path } else { &identity.origin }.to_string_lossy(),
            );
        }
        headers
    }

    /// Makes batches of the chunk's records, and says whether the turn allowed for all of them.
    fn emit(&mut self, chunk: &Chunk<'_>, cutter: Cutter<'_>, headers: &Headers) -> bool {
        let config = &self.env.config;
        let mut offset = self.stream.offset();
        let mut rest = chunk.unread(offset);
        // The ending of a line that was sent without it is no line of its own.
        if chunk.before(offset).last().is_some_and(|last| !b"\n\0".contains(last)) {
            let ending = [&b"\n"[..], b"\r\n"].into_iter().find(|ending| rest.starts_with(ending));
            offset += ending.map_or(0, |ending| ending.len() as u64);
            rest = chunk.unread(offset);
        }
        let (mut own, mut digits) = (Headers::new(), String::new());
        let mut bodies = Vec::with_capacity(config.batch_size.min(1024));
        for _ in 0..config.batches_per_turn {
            bodies.clear();
            let first = offset;
            while bodies.len() < config.batch_size
                && !starts_with_hole(rest, offset)
                && let Some(record) = cutter.first(rest)
            {
                if record.is_split {
                    let what = format_args!(
                        "has an event of over {} bytes at byte {offset}: it is split",
                        cutter.limit
                    );
                    self.env.report(Mishap::Split, &self.stream.identity.path, what);
                }
                bodies.push((record.body, offset));
                rest = &rest[record.len..];
                offset += record.len as u64;
            }
            if offset == self.stream.offset() {
                return true;
            }
            let own_bytes = if config.offset_header { 32 * bodies.len() } else { 0 };
            let bytes = (offset - first) as usize + own_bytes + size_of_headers(headers);
            let mut batch = Batch::with_capacity(bodies.len(), bytes);
            if !bodies.is_empty() {
                batch.share_headers(headers);
            }
            for (body, start) in &bodies {
                if config.offset_header {
                    digits.clear();
                    write!(digits, "{start}").expect("a string takes any text");
                    own.clear();
                    own.append(OFFSET_HEADER, &digits);
                }
                batch.push_with(&own, body);
            }
            let head =
                (self.stream.offset() < HEAD_BYTES as u64).then(|| Head::of(chunk.before(offset)));
            self.advance(batch, head, chunk.window(offset));
        }
        false
    }

    fn advance(&mut self, batch: Batch, head: Option<Head>, tail: Window) {
        let mut edits = Edits::new();
        if let Some(head) = head.filter(|head| *head != self.stream.print.head) {
            cursor::set_file(&mut edits, self.id, &self.stream.identity, &head);
            self.stream.print.head = head;
        }
        cursor::set_position(&mut edits, self.id, tail);
        (self.stream.print.tail, self.stream.zeros_until) = (tail, 0);
        self.outbox.push(batch, edits);
    }

    /// Steps over the zero bytes that `unread` starts with, if data follows them.
    fn skip_hole(&mut self, unread: &[u8]) -> std::io::Result<Outcome> {
        let offset = self.stream.offset();
        let end = match unread.iter().position(|byte| *byte != 0) {
            Some(count) => offset + count as u64,
            None => match self.end_of_zeros(offset + unread.len() as u64)? {
                Ok(end) => end,
                Err(outcome) => return Ok(outcome),
            },
        };
        let print = Fingerprint::read(self.file, end)?;
        let Some(print) = print.filter(|_| self.stream.is_in(self.file).unwrap_or(false)) else {
            return Ok(Outcome::Changed);
        };
        let what =
            format_args!("has a hole of {} zero bytes at byte {offset}: skipped", end - offset);
        self.env.report(Mishap::Hole, &self.stream.identity.path, what);
        self.advance(Batch::new(), Some(print.head), print.tail);
        Ok(Outcome::More)
    }

    /// Where data follows the zeros that reach `from`, or else the outcome of the turn.
    fn end_of_zeros(&mut self, from: u64) -> std::io::Result<Result<u64, Outcome>> {
        let start = self.stream.zeros_until.max(from);
        let stop = self.len.min(start + HOLE_BYTES_PER_TURN);
        let mut block = vec![0; stop.saturating_sub(start).min(1 << 16) as usize];
        for at in (start..stop).step_by(1 << 16) {
            let block = &mut block[..(stop - at).min(1 << 16) as usize];
            if self.file.read_full_at(block, at)? < block.len() {
                return Ok(Err(Outcome::Changed));
            }
            if let Some(count) = block.iter().position(|byte| *byte != 0) {
                return Ok(Ok(at + count as u64));
            }
        }
        // Zeros at the end may be filled in later, so the next look starts over if the file grew.
        self.stream.zeros_until = stop;
        Ok(Err(if stop < self.len { Outcome::More } else { Outcome::Zeros }))
    }
}

/// How long a file must stand still for this flush.
pub(super) fn patience_for(flush: Flush, env: &Env) -> Duration {
    match flush {
        Flush::Nothing => Duration::ZERO,
        Flush::Record => env.config.multiline_timeout.min(env.config.idle_timeout),
        Flush::Line => env.config.idle_timeout,
    }
}
