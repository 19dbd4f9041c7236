//! Events whose every byte follows from their number.

use super::ledger::EventId;
use crate::crashtest::simulation::world::{Stop, Verdict};
use crate::engine::event::{Event, EventRef};

pub(super) fn event(id: EventId) -> Event {
    let mut rng = fastrand::Rng::with_seed(id);
    // Mostly within a sector, sometimes across pages, now and then larger than a segment.
    let len = match rng.u8(..60) {
        0 => rng.usize(5000..20_000),
        1..16 => rng.usize(300..2500),
        _ => rng.usize(..120),
    };
    // Some hold nothing but zeros, which is also what a lost sector reads as.
    let filler = if id.is_multiple_of(7) { 0 } else { rng.u64(..) };
    let body = [&id.to_le_bytes()[..], &filler.to_le_bytes().repeat(len / 8)].concat();
    let event = Event::new(body);
    if id.is_multiple_of(3) { event.with_header("id", id.to_string()) } else { event }
}

/// Which event this is. It must be intact.
pub(super) fn identify(found: EventRef<'_>) -> Verdict<EventId> {
    let id = found.body().first_chunk().map(|bytes| EventId::from_le_bytes(*bytes));
    id.filter(|&id| found.to_event() == event(id))
        .ok_or_else(|| Stop::Broken(format!("a take got a damaged event, numbered {id:?}")))
}
