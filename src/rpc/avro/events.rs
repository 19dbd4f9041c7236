//! The events in a call.

use super::binary::{Decoder, Malformed, begin_items, put_bytes};
use crate::event::{Batch, EventRef, Headers};

const MAX_HEADERS: usize = 10_000;
/// What an event takes in memory besides its bytes, rounded up.
const EVENT_OVERHEAD: usize = 32;

/// How many events a request may hold. An empty one takes two bytes to send, and far more to keep.
pub(crate) fn most_events(max_request_size: usize) -> usize {
    max_request_size / (2 * EVENT_OVERHEAD)
}

/// Events that are known to be well formed, still as they were sent.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Incoming<'a> {
    encoded: &'a [u8],
    is_array: bool,
    count: usize,
    most_headers: usize,
}

impl<'a> Incoming<'a> {
    /// Checks one event, or an array of them, without allocating.
    pub(super) fn scan(encoded: &'a [u8], is_array: bool) -> Result<Incoming<'a>, Malformed> {
        let mut scanned = Incoming { encoded, is_array, ..Incoming::default() };
        scanned.walk(|headers, _, _| {
            scanned.count += 1;
            scanned.most_headers = scanned.most_headers.max(headers);
        })?;
        Ok(scanned)
    }

    pub fn len(&self) -> usize {
        self.count
    }

    /// About how much memory [`Incoming::to_batch`] takes.
    pub fn footprint(&self) -> usize {
        self.encoded.len().max(self.count * EVENT_OVERHEAD)
    }

    /// The limit that the events pass, if any.
    pub fn excess(&self, max_request_size: usize) -> Option<String> {
        let (Incoming { count, most_headers, .. }, most) = (self, most_events(max_request_size));
        if *count > most {
            return Some(format!("a call has {count} events, and maxRequestSize allows {most}"));
        }
        (*most_headers > MAX_HEADERS)
            .then(|| format!("an event has {most_headers} headers, and the limit is {MAX_HEADERS}"))
    }

    pub fn to_batch(self) -> Batch {
        if self.count == 0 {
            return Batch::new();
        }
        let mut batch = Batch::with_capacity(self.count, self.encoded.len());
        let (mut previous, mut headers, mut pairs) = (&[0][..], Headers::new(), Vec::new());
        let copy = |_, map: &'a [u8], body| {
            if map != previous {
                previous = map;
                // As in Java, bytes that are not UTF-8 are replaced, and of two headers with one
                // name the later stands.
                let text = String::from_utf8_lossy;
                let read = Decoder(map).pairs(|name, value| pairs.push((text(name), text(value))));
                read.expect("the map was scanned");
                pairs.reverse();
                pairs.sort_by(|a, b| a.0.cmp(&b.0));
                pairs.dedup_by(|a, b| a.0 == b.0);
                headers.clear();
                pairs.drain(..).for_each(|(name, value)| headers.append(&name, &value));
                batch.share_headers(&headers);
            }
            batch.push_body(body);
        };
        self.walk(copy).expect("the events were scanned");
        batch
    }

    /// Shows `visit` each event's number of headers, their encoded map, and its body.
    fn walk(self, mut visit: impl FnMut(usize, &'a [u8], &'a [u8])) -> Result<(), Malformed> {
        let mut event = |rest: &mut Decoder<'a>| {
            let (start, mut headers) = (rest.0, 0);
            rest.pairs(|_, _| headers += 1)?;
            let map = &start[..start.len() - rest.0.len()];
            visit(headers, map, rest.bytes()?);
            Ok(())
        };
        let mut rest = Decoder(self.encoded);
        if self.is_array { rest.items(event) } else { event(&mut rest) }?;
        rest.finish()
    }
}

/// Events encoded for an `appendBatch`.
#[derive(Debug, Default)]
pub(crate) struct Outgoing {
    pub(super) encoded: Vec<u8>,
    count: usize,
}

impl Outgoing {
    /// More than a request takes besides its events and its handshake.
    pub const OVERHEAD: usize = 128;

    pub fn with_capacity(bytes: usize) -> Outgoing {
        Outgoing { encoded: Vec::with_capacity(bytes), count: 0 }
    }

    /// Adds an event, unless all would then take more than `limit` bytes.
    pub fn push_within(&mut self, event: EventRef<'_>, limit: usize) -> bool {
        let (start, out) = (self.encoded.len(), &mut self.encoded);
        begin_items(out, event.headers().count());
        for (name, value) in event.headers() {
            put_bytes(out, name.as_bytes());
            put_bytes(out, value.as_bytes());
        }
        out.push(0);
        put_bytes(out, event.body());
        let fits = out.len() <= limit;
        if fits {
            self.count += 1;
        } else {
            out.truncate(start);
        }
        fits
    }

    pub fn len(&self) -> usize {
        self.count
    }

    pub fn byte_len(&self) -> usize {
        self.encoded.len()
    }
}
