//! Interceptors, which edit, drop, split or reject events between a source and its selector.
//!
//! One pass takes each event through the whole chain. An interceptor that can't process an event
//! leaves it as it is and says why: the event goes on, so bad input neither gets lost nor blocks
//! the source.

pub(crate) mod custom;
mod host;
mod json;
mod regex_extractor;
mod regex_filter;
mod remove_header;
mod route;
mod script;
mod search_replace;
mod static_header;
mod timestamp;
mod uuid;

use std::borrow::Cow;
use std::sync::Arc;

use crate::config::{Ignored, Invalid, Keys, Kind, Name, Section, Value, keys, no_such_type};
use crate::event::{Batch, Draft, Event, Outgrown};
use crate::host::Host;

/// Past this size a batch's events may no longer grow, or no channel would take it.
const MAX_GROWN_BATCH: usize = 256 << 20;
/// The most that new events, and the reasons for rejections, may add to one batch.
const MAX_ADDED: usize = 128 << 20;
/// The memory that an event takes besides its bytes.
const EVENT_OVERHEAD: usize = 24;
const MAX_REASON_BYTES: usize = 400;
/// Room that is allocated beforehand for each event's new headers.
const USUAL_GROWTH: usize = 32;

keys! {
    /// Interceptors that edit or drop events, in this order.
    INTERCEPTORS: Option<NameSequence> = "interceptors", strict();
    /// An interceptor's short name, or the name of Flume's class.
    TYPE: Name = "interceptors.<name>.type";
}

keys! {
    as UNKNOWABLE_KEYS;
    /// Keys that can't be checked, after an error.
    ANY: Ignored = "<key>";
}

/// A kind of interceptor that a configuration can name.
pub(crate) struct Type {
    pub name: &'static str,
    /// Empty if Flume has no such interceptor.
    pub class: &'static str,
    pub keys: Keys,
    configure: fn(&Section) -> Result<Arc<dyn Interceptor>, Invalid>,
}

macro_rules! types {
    ($($name:literal $(, $class:literal)? from $module:ident;)*) => {
        &[$(Type {
            name: $name,
            class: concat!($("org.apache.flume.", $class, "$Builder")?),
            keys: $module::KEYS,
            configure: |section| Ok(Arc::new($module::configure(section)?)),
        }),*]
    };
}

pub(crate) const TYPES: &[Type] = types! {
    "timestamp", "interceptor.TimestampInterceptor" from timestamp;
    "host", "interceptor.HostInterceptor" from host;
    "static", "interceptor.StaticInterceptor" from static_header;
    "uuid", "sink.solr.morphline.UUIDInterceptor" from uuid;
    "remove_header", "interceptor.RemoveHeaderInterceptor" from remove_header;
    "regex_filter", "interceptor.RegexFilteringInterceptor" from regex_filter;
    "regex_extractor", "interceptor.RegexExtractorInterceptor" from regex_extractor;
    "search_replace", "interceptor.SearchAndReplaceInterceptor" from search_replace;
    "json" from json;
    "route" from route;
    "script" from script;
};

/// A source's connections may call it at the same time.
trait Interceptor: Send + Sync {
    fn intercept(
        &self,
        event: &mut Draft<'_>,
        context: &mut Context<'_>,
    ) -> Result<Verdict, Trouble>;

    /// Whether its keys ask for dead letters.
    fn makes_dead_letters(&self) -> bool {
        false
    }
}

enum Verdict {
    Keep,
    Drop,
    /// These go on in its place.
    Become(Batch),
    /// It is for the dead-letter store, for this reason.
    Reject(String),
}

/// Why an interceptor could not do its work on one event.
pub(super) type Trouble = Box<dyn std::error::Error + Send + Sync>;

/// What the interceptors share while they work on one batch.
struct Context<'a> {
    host: &'a Host,
    /// When the work began, in milliseconds since 1970.
    now: String,
    /// For any use within one call.
    text: String,
    max_event_size: usize,
    /// What is left of `MAX_ADDED`.
    room: usize,
}

impl Context<'_> {
    /// Has `events` go on in the place of `original`, if the channels can take them.
    fn replace(&mut self, original: &Draft<'_>, events: &[Event]) -> Result<Verdict, Trouble> {
        let batch = Batch::from_iter(events);
        let size = batch.byte_len() + EVENT_OVERHEAD * events.len().saturating_sub(1);
        let added = size.saturating_sub(original.byte_len());
        if batch.largest_event() > self.max_event_size || added > self.room {
            return Err(Outgrown.into());
        }
        self.room -= added;
        Ok(if events.is_empty() { Verdict::Drop } else { Verdict::Become(batch) })
    }
}

/// A source's interceptors, in order, with their names.
#[derive(Clone)]
pub(super) struct Chain(Vec<(String, Arc<dyn Interceptor>)>);

/// What became of a batch's events.
#[derive(Default)]
pub(super) struct Outcome {
    pub filtered: u64,
    /// Each as it reached the interceptor that rejected it.
    pub rejected: Batch,
    /// For each interceptor, how many events it could not process, and the first cause.
    pub failures: Vec<Option<(u64, Trouble)>>,
}

impl Chain {
    pub fn configure(section: &Section, custom: &[custom::Type]) -> Result<Chain, Invalid> {
        section.declare(KEYS);
        let names = section.get(INTERCEPTORS)?.unwrap_or_default();
        // An error in one must not hide the problems of the next.
        let configured: Vec<_> =
            names.iter().map(|name| configure_one(section, name, custom)).collect();
        let named = names.into_iter().zip(configured).map(|(name, it)| Ok((name, it?)));
        named.collect::<Result<_, _>>().map(Chain)
    }

    pub fn makes_dead_letters(&self) -> bool {
        self.0.iter().any(|(_, interceptor)| interceptor.makes_dead_letters())
    }

    pub fn names(&self) -> impl Iterator<Item = &String> {
        self.0.iter().map(|(name, _)| name)
    }

    /// No event grows past `max_event_size`.
    pub fn apply(
        &self,
        batch: &Arc<Batch>,
        max_event_size: usize,
        host: &Host,
    ) -> (Arc<Batch>, Outcome) {
        if self.0.is_empty() || batch.is_empty() {
            return (batch.clone(), Outcome::default());
        }
        let now = host.clock.epoch_millis().to_string();
        let mut pass = Pass {
            chain: self,
            context: Context { host, now, text: String::new(), max_event_size, room: MAX_ADDED },
            kept: Batch::with_capacity(batch.len(), batch.byte_len() + USUAL_GROWTH * batch.len()),
            outcome: Outcome {
                failures: self.0.iter().map(|_| None).collect(),
                ..Outcome::default()
            },
        };
        pass.run(batch, 0);
        let Pass { mut kept, outcome, .. } = pass;
        if kept.byte_len() < batch.byte_len() / 2 {
            // A memory channel counts the events, but would hold the whole buffer. A copy is snug.
            kept = kept.clone();
        }
        (Arc::new(kept), outcome)
    }
}

/// The work on one batch.
struct Pass<'a> {
    chain: &'a Chain,
    context: Context<'a>,
    kept: Batch,
    outcome: Outcome,
}

impl Pass<'_> {
    /// Takes `events` through the interceptors from the one at `first` on.
    fn run(&mut self, events: &Batch, first: usize) {
        let (chain, mut draft) = (self.chain, Draft::default());
        'events: for event in events.iter() {
            let may_grow =
                self.kept.byte_len() + self.outcome.rejected.byte_len() < MAX_GROWN_BATCH;
            draft.load(event, if may_grow { self.context.max_event_size } else { 0 });
            for (at, (name, interceptor)) in chain.0.iter().enumerate().skip(first) {
                match interceptor.intercept(&mut draft, &mut self.context) {
                    Ok(Verdict::Keep) => continue,
                    Err(trouble) => {
                        self.outcome.failures[at].get_or_insert((0, trouble)).0 += 1;
                        continue;
                    }
                    Ok(Verdict::Drop) => self.outcome.filtered += 1,
                    Ok(Verdict::Become(others)) => self.run(&others, at + 1),
                    Ok(Verdict::Reject(reason)) => self.reject(&draft, name, &reason),
                }
                continue 'events;
            }
            draft.push_to(&mut self.kept);
        }
    }

    fn reject(&mut self, event: &Draft<'_>, interceptor: &str, reason: &str) {
        let (rejected, room) = (&mut self.outcome.rejected, &mut self.context.room);
        let reason = &reason[..reason.floor_char_boundary(MAX_REASON_BYTES)];
        let reason = format!("interceptor `{interceptor}`: {reason}");
        match room.checked_sub(reason.len()) {
            Some(left) => {
                *room = left;
                rejected.reject_next(&reason);
            }
            None => rejected.reject_next("its batch had no room left for the reason"),
        }
        event.push_to(rejected);
    }
}

fn configure_one(
    source: &Section,
    name: &str,
    custom: &[custom::Type],
) -> Result<Arc<dyn Interceptor>, Invalid> {
    let section = |keys| source.nested(&format!("interceptors.{name}"), keys);
    let configured = source.get(TYPE.of(name)).and_then(|wanted| {
        if let Some(found) = custom.iter().find(|it| it.name.eq_ignore_ascii_case(&wanted)) {
            return Ok(found.configure(&section(custom::KEYS)));
        }
        let is_wanted = |it: &&Type| it.name.eq_ignore_ascii_case(&wanted) || it.class == wanted;
        let found = TYPES.iter().find(is_wanted).ok_or_else(|| {
            let known = custom.iter().map(|it| (it.name, ""));
            let known: Vec<_> = known.chain(TYPES.iter().map(|it| (it.name, it.class))).collect();
            source.refuse(TYPE.of(name), no_such_type("interceptor", &wanted, &known))
        })?;
        Ok((found.configure)(&section(found.keys)))
    });
    configured.inspect_err(|_| drop(section(UNKNOWABLE_KEYS)))?
}

/// Names separated by blanks, in which a repeat counts.
struct NameSequence;

impl Value for NameSequence {
    type Output = Vec<String>;
    const KIND: Kind = Kind::Names;

    fn parse(text: &str) -> Result<Vec<String>, String> {
        Ok(crate::config::words(text).map(Into::into).collect())
    }
}

/// A header that has one value throughout a batch.
struct SharedHeader {
    name: String,
    preserves_existing: bool,
}

impl SharedHeader {
    fn set(&self, event: &mut Draft<'_>, value: &str) -> Result<Verdict, Trouble> {
        match self.preserves_existing {
            true => event.headers.fill_shared(&self.name, value)?,
            false => event.headers.set_shared(&self.name, value)?,
        }
        Ok(Verdict::Keep)
    }
}

/// A body as Java reads it: with U+FFFD for what is not UTF-8.
fn text_of(body: &[u8]) -> Cow<'_, str> {
    // The strict check is several times faster.
    str::from_utf8(body).map_or_else(|_| String::from_utf8_lossy(body), Cow::Borrowed)
}
