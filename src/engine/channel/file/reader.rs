//! Reads events back from segments, for a sink that is behind the cache.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;

use super::fault::{Fault, FaultKind};
use super::record::Record;
use crate::engine::channel::cache::Numbered;
use crate::engine::disk::{Disk, DiskError};
use crate::engine::event::Batch;
use crate::engine::wal::{Catalog, Frame, Gap, Kind, Position, Scanner, Secret, Window};

/// The distance between the places remembered in the open segment, to go back to after a rollback.
const BOOKMARK_SPACING: u64 = 256 << 10;

pub(super) struct Reader {
    disk: Arc<dyn Disk>,
    secret: Secret,
    catalog: Arc<Mutex<Catalog>>,
    open: Option<OpenSegment>,
    /// A sink may take one batch in many small parts.
    last: Option<Numbered>,
    /// The newest segment that has been read ahead.
    prefetched: u64,
}

struct OpenSegment {
    number: u64,
    scanner: Scanner,
    /// Whether the scanner sees the segment's final length.
    is_final: bool,
    /// By their entry numbers.
    bookmarks: BTreeMap<u64, Position>,
}

impl Reader {
    pub fn new(disk: Arc<dyn Disk>, secret: Secret, catalog: Arc<Mutex<Catalog>>) -> Reader {
        Reader { disk, secret, catalog, open: None, last: None, prefetched: 0 }
    }

    /// The committed batch that holds `event`, or the damage in its place. The answer means nothing
    /// if the event is acknowledged meanwhile, since its segment may then have been recycled.
    pub fn load(&mut self, event: u64) -> Result<Result<Numbered, Fault>, DiskError> {
        if let Some(last) = self.last.as_ref().filter(|last| last.span().contains(&event)) {
            return Ok(Ok(last.clone()));
        }
        let found = self.search(event);
        match &found {
            Ok(Ok(numbered)) => self.last = Some(numbered.clone()),
            _ => self.open = None,
        }
        found
    }

    /// Lets go of a segment that was reclaimed, whose space an open file would keep.
    pub fn forget_reclaimed(&mut self) {
        let catalog = self.catalog.lock();
        self.open.take_if(|open| catalog.segments.iter().all(|it| it.number != open.number));
        self.last = None;
    }

    fn search(&mut self, event: u64) -> Result<Result<Numbered, Fault>, DiskError> {
        let catalog = self.catalog.lock();
        let Some(at) = catalog.find(event) else {
            let oldest = &catalog.segments[0];
            let gap = Gap::between(Position::default(), oldest.start());
            return Ok(Err(Fault::of_gap(FaultKind::MissingFrames, oldest, gap)));
        };
        let (segment, limit) = (catalog.segments[at].clone(), catalog.sequence_limit_of(at));
        let end_entry = catalog.entries_of(at).end.max(event + 1);
        // Beyond this the newest segment holds bytes that are stale, or being written.
        let durable_len = (at + 1 == catalog.segments.len()).then_some(catalog.end.offset);
        // The newest is being written, so it is in the cache.
        let next = catalog.segments.get(at + 1).filter(|_| at + 2 < catalog.segments.len());
        let next = next.filter(|next| next.number > self.prefetched).cloned();
        drop(catalog);
        if let Some(next) = next {
            self.prefetched = next.number;
            self.disk.prefetch(&next.path);
        }

        let is_usable = |open: &OpenSegment| {
            open.number == segment.number && open.is_final == durable_len.is_none()
        };
        let open = match self.open.take().filter(is_usable) {
            Some(open) => self.open.insert(open),
            None => {
                let window = Window::open(&*self.disk, &segment.path)?;
                self.open.insert(OpenSegment {
                    number: segment.number,
                    scanner: Scanner::new(window, &self.secret, &segment, limit),
                    is_final: durable_len.is_none(),
                    bookmarks: BTreeMap::new(),
                })
            }
        };
        let OpenSegment { scanner, bookmarks, .. } = open;
        if let Some(len) = durable_len {
            scanner.window.end_at(len);
        }
        if scanner.position().entry > event {
            let before = bookmarks.range(..=event).next_back();
            scanner.seek(before.map_or(segment.start(), |(_, position)| *position));
        }

        loop {
            let from = scanner.position();
            if from.offset
                >= bookmarks.last_key_value().map_or(0, |(_, it)| it.offset) + BOOKMARK_SPACING
            {
                bookmarks.insert(from.entry, from);
            }
            match scanner.next_where(|header| header.entries().end > event)? {
                Some(Frame { gap: Some(gap), .. }) if gap.entries.contains(&event) => {
                    return Ok(Err(Fault::within(&segment, gap)));
                }
                Some(frame) if frame.header.entries().contains(&event) => {
                    return Ok(
                        batch_of(&frame).ok_or_else(|| Fault::within(&segment, frame.as_gap()))
                    );
                }
                Some(frame)
                    if frame.header.kind != Kind::Seal && frame.header.first_entry <= event => {}
                last => {
                    let is_sealed = last.is_some();
                    let debris = if is_sealed { None } else { scanner.debris_end()? };
                    let from = Position {
                        entry: scanner.position().entry.min(event),
                        ..scanner.position()
                    };
                    let to =
                        Position { offset: debris.unwrap_or(0), sequence: 0, entry: end_entry };
                    let kind =
                        debris.map_or(FaultKind::MissingFrames, |_| FaultKind::DamagedFrames);
                    return Ok(Err(Fault::of_gap(kind, &segment, Gap::between(from, to))));
                }
            }
        }
    }
}

/// The events of a record frame.
pub(super) fn batch_of(frame: &Frame<'_>) -> Option<Numbered> {
    let events = Record::decode(frame.payload())?.events;
    let batch = Batch::decode(events.to_vec(), frame.header.entry_count as usize)?;
    Some(Numbered { first: frame.header.first_entry, batch: Arc::new(batch) })
}
