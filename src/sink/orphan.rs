//! Finishes the work in an orphaned state: that of a sink that was renamed, removed or given
//! another type.
//!
//! Every key of a sink's state starts with its type's name (a plugin's with `plugin:`), and the
//! values hold all that is needed to finish. Credentials are the exception: to ask a destination
//! what it has, the state is lent to a *successor*, a configured sink that has the same
//! destination. S3's keys are borrowed from a configured sink that has the same ones.

use std::any::Any;
use std::fmt::Display;

use super::custom::Finisher;
use super::{Configured, avro};
use crate::component::Failure;
use crate::engine::channel::{self, Consumer, Marks};
use crate::engine::host::Host;

/// Finishes from the state, removes its keys, and frees any pinned events. The configured sinks may
/// have credentials that it needs.
type Finish = fn(&Host, &mut Consumer, &[Configured]) -> Result<(), Failure>;

/// A type of sink that keeps state.
struct Kind {
    name: &'static str,
    finish: Finish,
    resolver: Option<Resolver>,
}

/// About the pinned events of a sink that asks its destination what it has.
struct Resolver {
    /// Whether a sink with this configuration can learn what became of them.
    can_resolve: fn(&dyn Any, &Marks) -> bool,
    /// The destination that they wait for.
    awaited: fn(&Marks) -> String,
    release: fn(&mut Consumer, &dyn Display) -> Result<(), channel::Error>,
}

const KINDS: &[Kind] = &[
    Kind::asking(
        "avro",
        Resolver { can_resolve: avro::can_resolve, awaited: avro::awaited, release: avro::release },
    ),
    Kind::new("file_roll", |host, consumer, _| super::file_roll::finish_orphaned(host, consumer)),
    Kind::new("hdfs", super::files::finish_orphaned),
    #[cfg(feature = "kafka")]
    Kind::asking("kafka", {
        use super::kafka::{awaited, can_resolve, release};
        Resolver { can_resolve, awaited, release }
    }),
];

impl Kind {
    const fn new(name: &'static str, finish: Finish) -> Kind {
        Kind { name, finish, resolver: None }
    }

    const fn asking(name: &'static str, resolver: Resolver) -> Kind {
        let finish: Finish = |_, consumer, _| {
            Ok(release(consumer, "their destination has left the configuration").map(drop)?)
        };
        Kind { name, finish, resolver: Some(resolver) }
    }

    fn wrote(&self, state: &Marks) -> bool {
        state.keys().any(|key| key.starts_with(self.name.as_bytes()))
    }
}

fn asker(state: &Marks) -> Option<&'static Resolver> {
    KINDS.iter().filter(|kind| kind.wrote(state)).find_map(|kind| kind.resolver.as_ref())
}

/// The destination that the sink's pinned events wait for, if it has any.
pub(crate) fn awaited(consumer: &Consumer) -> Result<Option<String>, channel::Error> {
    let state = consumer.state()?;
    Ok(asker(&state).filter(|_| consumer.pinned() > 0).map(|it| (it.awaited)(&state)))
}

/// Gives up on asking for a sink's pinned events: any sink may send them again, and they count as
/// possible duplicates. Returns how many there were.
pub(crate) fn release(consumer: &mut Consumer, why: impl Display) -> Result<u64, channel::Error> {
    let (Some(resolver), pinned) = (asker(&consumer.state()?), consumer.pinned()) else {
        return Ok(0);
    };
    (resolver.release)(consumer, &why).map(|()| pinned)
}

/// The sink to start under the consumer's name, and to tend until nothing is pinned.
pub(crate) fn successor<'a>(
    consumer: &Consumer,
    sinks: &'a [Configured],
) -> Result<Option<&'a Configured>, Failure> {
    let state = consumer.state()?;
    let is_successor = |sink: &&Configured| {
        asker(&state).is_some_and(|it| (it.can_resolve)(&*sink.config, &state))
    };
    Ok(sinks.iter().find(is_successor).filter(|_| consumer.pinned() > 0))
}

/// Finishes all the work of a sink that has left the configuration.
pub(crate) fn finish(
    host: &Host,
    consumer: &mut Consumer,
    sinks: &[Configured],
    plugins: &[Finisher],
) -> Result<(), Failure> {
    finish_kinds(host, consumer, sinks, |_| true)?;
    plugins.iter().try_for_each(|plugin| plugin.finish(consumer))?;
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
    plugins: &[Finisher],
) -> Result<(), Failure> {
    let is_its =
        |name: &str, is_plugin| name.eq_ignore_ascii_case(sink.kind) && is_plugin == sink.is_plugin;
    let mut others = plugins.iter().filter(|plugin| !is_its(plugin.name, true));
    let finished = finish_kinds(host, consumer, &[], |kind| !is_its(kind.name, false))
        .and_then(|()| others.try_for_each(|plugin| plugin.finish(consumer)));
    match finished {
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
    sinks: &[Configured],
    is_wanted: impl Fn(&Kind) -> bool,
) -> Result<(), Failure> {
    let state = consumer.state()?;
    let mut kinds = KINDS.iter().filter(|kind| kind.wrote(&state) && is_wanted(kind));
    kinds.try_for_each(|kind| (kind.finish)(host, consumer, sinks))
}
