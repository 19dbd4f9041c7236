//! Finishes what a sink left undone when it was renamed, removed or given another type.
//!
//! Every key of a sink's state starts with its type's name, and the values hold all that is needed
//! to finish. Credentials are the exception: to ask a destination what it has, the state is lent
//! to an *heir*, a configured sink that has the same destination.

use std::any::Any;

use super::{Configured, avro};
use crate::channel::{Consumer, Marks};
use crate::component::Failure;
use crate::host::Host;

/// Finishes from the state alone, removes its keys, and frees any pinned events.
type Finish = fn(&Host, &mut Consumer) -> Result<(), Failure>;

/// A type of sink that keeps state.
struct Kind {
    name: &'static str,
    finish: Finish,
    /// Whether a sink with this configuration can learn what became of the pinned events.
    can_settle: fn(&dyn Any, &Marks) -> bool,
}

const KINDS: &[Kind] = &[
    Kind { can_settle: avro::can_settle, ..Kind::new("avro", avro::finish_leftover) },
    Kind::new("file_roll", super::file_roll::finish_leftover),
    Kind::new("hdfs", super::hdfs::finish_leftover),
];

impl Kind {
    const fn new(name: &'static str, finish: Finish) -> Kind {
        Kind { name, finish, can_settle: |_, _| false }
    }

    fn wrote(&self, state: &Marks) -> bool {
        state.keys().any(|key| key.starts_with(self.name.as_bytes()))
    }
}

/// The sink to start under the consumer's name, and to tend until nothing is pinned.
pub(crate) fn heir<'a>(
    consumer: &Consumer,
    sinks: &'a [Configured],
) -> Result<Option<&'a Configured>, Failure> {
    let state = consumer.state()?;
    let is_heir =
        |sink: &&Configured| KINDS.iter().any(|it| (it.can_settle)(&*sink.config, &state));
    Ok(sinks.iter().find(is_heir).filter(|_| consumer.pinned() > 0))
}

/// Finishes all the work of a sink that has left the configuration.
pub(crate) fn finish(host: &Host, consumer: &mut Consumer) -> Result<(), Failure> {
    finish_kinds(host, consumer, |_| true)?;
    match consumer.state()?.into_keys().next() {
        None => Ok(()),
        Some(key) => {
            let key = key[..key.len().min(40)].escape_ascii();
            Err(format!("no type of sink in this build knows its state `{key}`").into())
        }
    }
}

/// Finishes what other types did under the name of `sink`, which is about to start.
pub(crate) fn make_way_for(
    sink: &Configured,
    host: &Host,
    consumer: &mut Consumer,
) -> Result<(), Failure> {
    match finish_kinds(host, consumer, |kind| !kind.name.eq_ignore_ascii_case(sink.kind)) {
        // The type may have been changed just because the old destination is down.
        Err(failure) if consumer.pinned() == 0 && consumer.channel().failure().is_none() => {
            tracing::warn!(
                "cannot finish the work of its former type, and will try again when it next \
                 starts: {failure}"
            );
            Ok(())
        }
        finished => finished,
    }
}

fn finish_kinds(
    host: &Host,
    consumer: &mut Consumer,
    is_wanted: impl Fn(&Kind) -> bool,
) -> Result<(), Failure> {
    let state = consumer.state()?;
    let mut kinds = KINDS.iter().filter(|kind| kind.wrote(&state) && is_wanted(kind));
    kinds.try_for_each(|kind| (kind.finish)(host, consumer))
}
