//! Takes events from the channel and makes calls of them.

use std::ops::Range;

use super::config::Config;
use crate::engine::channel::{Consumer, Error};
use crate::engine::event::EventRef;
use crate::rpc::avro::{Meta, Outgoing};
use crate::rpc::most_events;
use crate::sink::doubt::DeadLetters;

/// What Java can hold in one array.
const LARGEST_REQUEST: usize = i32::MAX as usize;

/// The events of one `appendBatch`.
#[derive(Debug, Default)]
pub(super) struct Call {
    pub events: Outgoing,
    /// From the lowest of their numbers in the channel to the highest.
    pub numbers: Range<u64>,
}

/// Knows what the collector will take.
pub(super) struct Packer {
    dead: DeadLetters,
    batch_size: usize,
    batch_bytes: usize,
    request_bytes: usize,
    max_event_size: usize,
    /// The events of a call that was too large. Each goes alone, to find which is to blame.
    suspects: Range<u64>,
    /// The event that was too large even alone, and the collector's words.
    culprit: Option<(u64, String)>,
}

impl Packer {
    pub fn new(dead: DeadLetters) -> Packer {
        let (batch_size, batch_bytes, request_bytes, max_event_size) = (1, 0, 0, 0);
        Packer {
            dead,
            batch_size,
            batch_bytes,
            request_bytes,
            max_event_size,
            suspects: 0..0,
            culprit: None,
        }
    }

    /// Keeps to the sink's limits, and to those that a collector states in its first reply.
    pub fn agree(&mut self, config: &Config, stated: &Meta) {
        let limit = |limit: Option<u64>| limit.unwrap_or(u64::MAX).min(LARGEST_REQUEST as u64);
        let request = limit(stated.max_request_size) as usize;
        self.batch_size = config.batch_size.min(most_events(request)).max(1);
        self.request_bytes = request.saturating_sub(Outgoing::OVERHEAD);
        self.batch_bytes = config.max_batch_bytes.min(self.request_bytes);
        self.max_event_size = limit(stated.max_event_size) as usize;
    }

    /// Learns from a call that the collector will never take.
    pub fn blame(&mut self, numbers: Range<u64>, reason: String) {
        if numbers.end - numbers.start == 1 {
            self.culprit = Some((numbers.start, reason));
        } else {
            self.suspects = numbers;
        }
    }

    /// Takes events for up to `most` calls of about `bytes` in all. Those that can never be sent
    /// are marked dead. The take stays open.
    pub fn take(
        &self,
        consumer: &mut Consumer,
        most: usize,
        bytes: usize,
    ) -> Result<Vec<Call>, Error> {
        let (mut calls, mut call) = (Vec::new(), Call::default());
        let (mut kept, mut packed) = (0, 0);
        'taking: while let Some(events) =
            consumer.next_events(self.batch_size - call.events.len())?
        {
            for (position, (event, number)) in events.iter().zip(events.numbers()).enumerate() {
                if call.events.len() > 0 && !self.join(&mut call, event, number) {
                    packed += call.events.byte_len();
                    calls.push(std::mem::take(&mut call));
                    if calls.len() >= most || packed >= bytes {
                        consumer.rollback_to(kept);
                        break 'taking;
                    }
                }
                if call.events.len() == 0 {
                    let expected = events.byte_len() / events.len() * self.batch_size;
                    match self.begin(event, number, expected.min(events.byte_len() * 2)) {
                        Ok(begun) => call = begun,
                        Err(reason) => {
                            packed += event.body().len();
                            self.dead.mark(consumer, &events, position, reason);
                        }
                    }
                }
                kept += 1;
            }
            if call.events.len() == self.batch_size {
                packed += call.events.byte_len();
                calls.push(std::mem::take(&mut call));
            }
            if call.events.len() == 0 && (calls.len() >= most || packed >= bytes) {
                break;
            }
        }
        calls.extend(Some(call).filter(|call| call.events.len() > 0));
        Ok(calls)
    }

    /// A call of this event, or why there can never be one.
    fn begin(&self, event: EventRef<'_>, number: u64, expected: usize) -> Result<Call, String> {
        let (size, limit) = (event.body().len(), self.max_event_size);
        if let Some((_, reason)) = self.culprit.as_ref().filter(|(it, _)| *it == number) {
            return Err(format!("the collector refused it: {reason}"));
        } else if size > limit {
            return Err(format!(
                "its {size} bytes are above the collector's maxEventSize ({limit})"
            ));
        }
        let mut events = Outgoing::with_capacity((expected + expected / 16).min(self.batch_bytes));
        if !events.push_within(event, self.request_bytes) {
            return Err("it is above the collector's maxRequestSize".into());
        }
        Ok(Call { events, numbers: number..number + 1 })
    }

    /// Adds an event to a call that has some, if they may go together.
    fn join(&self, call: &mut Call, event: EventRef<'_>, number: u64) -> bool {
        let goes_alone = |number| {
            self.suspects.contains(&number)
                || self.culprit.as_ref().is_some_and(|it| it.0 == number)
        };
        let joins = !goes_alone(number)
            && !goes_alone(call.numbers.start)
            && event.body().len() <= self.max_event_size
            && call.events.push_within(event, self.batch_bytes);
        if joins {
            call.numbers = call.numbers.start.min(number)..call.numbers.end.max(number + 1);
        }
        joins
    }
}
