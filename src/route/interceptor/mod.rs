//! Interceptors, which edit or drop events between a source and its selector.
//!
//! One pass takes each event through the whole chain. An interceptor that can't process an event
//! leaves it as it is and says why: the event goes on, so bad input neither gets lost nor blocks
//! the source.

mod host;
mod regex_extractor;
mod regex_filter;
mod remove_header;
mod search_replace;
mod static_header;
mod timestamp;
mod uuid;

use std::borrow::Cow;
use std::sync::Arc;

use crate::config::{Ignored, Invalid, Keys, Kind, Name, Problem, Section, Value, keys};
use crate::event::{Batch, Draft};
use crate::host::Host;

/// Past this size a batch's events may no longer grow, or no channel would take it.
const MAX_GROWN_BATCH: usize = 256 << 20;
/// Room that is allocated beforehand for each event's new headers.
const USUAL_GROWTH: usize = 32;

keys! {
    /// Interceptors that edit or drop events, in this order.
    INTERCEPTORS: Option<NameSequence> = "interceptors";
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
    pub class: &'static str,
    pub keys: Keys,
    configure: fn(&Section) -> Result<Arc<dyn Interceptor>, Invalid>,
}

macro_rules! types {
    ($($name:literal, $class:literal from $module:ident;)*) => {
        &[$(Type {
            name: $name,
            class: concat!("org.apache.flume.", $class, "$Builder"),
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
};

/// A source's connections may call it at the same time.
trait Interceptor: Send + Sync {
    fn intercept(
        &self,
        event: &mut Draft<'_>,
        context: &mut Context<'_>,
    ) -> Result<Verdict, Trouble>;
}

enum Verdict {
    Keep,
    Drop,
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
}

/// A source's interceptors, in order, with their names.
#[derive(Clone)]
pub(super) struct Chain(Vec<(String, Arc<dyn Interceptor>)>);

/// What became of a batch's events.
#[derive(Default)]
pub(super) struct Outcome {
    pub filtered: u64,
    /// For each interceptor, how many events it could not process, and the first cause.
    pub failures: Vec<Option<(u64, Trouble)>>,
}

impl Chain {
    pub fn configure(section: &Section) -> Result<Chain, Invalid> {
        section.declare(KEYS);
        let names = section.get(INTERCEPTORS)?.unwrap_or_default();
        // An error in one must not hide the problems of the next.
        let configured: Vec<_> = names.iter().map(|name| configure_one(section, name)).collect();
        let named = names.into_iter().zip(configured).map(|(name, it)| Ok((name, it?)));
        named.collect::<Result<_, _>>().map(Chain)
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
        let mut outcome = Outcome { filtered: 0, failures: self.0.iter().map(|_| None).collect() };
        let now = host.clock.epoch_millis().to_string();
        let mut context = Context { host, now, text: String::new() };
        let mut kept =
            Batch::with_capacity(batch.len(), batch.byte_len() + USUAL_GROWTH * batch.len());
        let mut draft = Draft::default();
        'events: for event in batch.iter() {
            draft.load(event, if kept.byte_len() < MAX_GROWN_BATCH { max_event_size } else { 0 });
            for ((_, interceptor), failures) in self.0.iter().zip(&mut outcome.failures) {
                match interceptor.intercept(&mut draft, &mut context) {
                    Ok(Verdict::Keep) => {}
                    Ok(Verdict::Drop) => {
                        outcome.filtered += 1;
                        continue 'events;
                    }
                    Err(trouble) => failures.get_or_insert((0, trouble)).0 += 1,
                }
            }
            draft.push_to(&mut kept);
        }
        if kept.byte_len() < batch.byte_len() / 2 {
            // A memory channel counts the events, but would hold the whole buffer. A copy is snug.
            kept = kept.clone();
        }
        (Arc::new(kept), outcome)
    }
}

fn configure_one(source: &Section, name: &str) -> Result<Arc<dyn Interceptor>, Invalid> {
    let found = source.get(TYPE.of(name)).and_then(|wanted| {
        let is_wanted = |it: &&Type| it.name.eq_ignore_ascii_case(&wanted) || it.class == wanted;
        TYPES
            .iter()
            .find(is_wanted)
            .ok_or_else(|| source.refuse(TYPE.of(name), no_such_type(&wanted)))
    });
    let keys = found.map_or(UNKNOWABLE_KEYS, |found| found.keys);
    let section = source.nested(&format!("interceptors.{name}"), keys);
    (found?.configure)(&section)
}

fn no_such_type(wanted: &str) -> Problem {
    let names: Vec<_> = TYPES.iter().map(|it| it.name).collect();
    let problem = Problem::error(format_args!("flumers has no interceptor of type `{wanted}`"))
        .help(format_args!("the interceptor types are {}", names.join(", ")));
    match TYPES.iter().find(|it| it.class.strip_suffix("$Builder") == Some(wanted)) {
        Some(meant) => problem.help(format_args!("did you mean `{}`?", meant.name)),
        None => problem.suggest(wanted, TYPES.iter().flat_map(|it| [it.name, it.class])),
    }
}

/// Names separated by blanks, in which a repeat counts.
struct NameSequence;

impl Value for NameSequence {
    type Output = Vec<String>;
    const KIND: Kind = Kind::Names;

    fn parse(text: &str) -> Result<Vec<String>, String> {
        if text.contains(',') {
            return Err("separate names with spaces".into());
        }
        Ok(text.split_whitespace().map(Into::into).collect())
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
