//! An operator's changes to channels, which are the same whether or not an agent runs on them.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::channel_keys::ChannelConfig;
use super::{Agent, Cause};
use crate::channel::{self, Channel, FileConfig, Letter, Producer, Ranges};
use crate::component::Failure;
use crate::config::Role;
use crate::event::Batch;
use crate::host::Host;
use crate::sink::leftover;
use crate::source::positions::{self, positions};

/// How many bytes of letters go back in one transaction.
const REPLAY_SIZE: usize = 4 << 20;

#[derive(Serialize, Deserialize)]
pub(crate) enum Operation {
    ResetCursor { source: String, stream: Option<String> },
    ReplayDeadLetters(Range<u64>),
    DropDeadLetters(Range<u64>),
    ListPinned,
    Release { sink: String },
}

/// What to tell the operator.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Outcome {
    pub lines: Vec<String>,
    /// Remarks that are no part of the result.
    pub notes: Vec<String>,
    /// Damage that was met on the way.
    pub faults: Vec<String>,
}

impl Outcome {
    pub fn of(lines: impl IntoIterator<Item = String>) -> Outcome {
        Outcome { lines: lines.into_iter().collect(), ..Outcome::default() }
    }
}

/// An open channel, with its settings if it is a file channel.
pub(crate) type Subject = (Channel, Option<FileConfig>);

/// Stops a source or sink, so that its cursor or state is free.
type Pause<'a> = &'a mut dyn FnMut(Role, &str);

impl Operation {
    /// `pause` is called only once there is something to change.
    pub fn apply(
        &self,
        host: &Host,
        subjects: &[Subject],
        pause: Pause<'_>,
    ) -> Result<Outcome, Failure> {
        let channels = subjects.iter().map(|(channel, _)| channel);
        let files = subjects.iter().filter_map(|(channel, it)| Some((channel, it.as_ref()?)));
        let only = || files.clone().next().ok_or("only a file channel keeps dead letters");
        match self {
            Self::ResetCursor { source, stream } => {
                reset(files.clone().map(|it| it.0), source, stream.as_deref(), pause)
            }
            Self::ReplayDeadLetters(numbers) => replay(host, only()?, numbers),
            Self::DropDeadLetters(numbers) => {
                let count = only()?.0.drop_dead(&Ranges::from_iter([numbers.clone()]))?;
                Ok(Outcome::of([format!("dropped {count} dead letters")]))
            }
            Self::ListPinned => list_pinned(channels),
            Self::Release { sink } => release(channels, sink, pause),
        }
    }
}

impl Agent {
    /// Applies `operation` to the channels `names`. A component that is in its way is stopped
    /// meanwhile, and starts again from what its channels then hold.
    pub(crate) fn operate(
        &mut self,
        names: &[String],
        operation: &Operation,
    ) -> Result<Outcome, Failure> {
        let mut subjects = Vec::new();
        for (name, slot) in self.slots.iter() {
            // A source's channels must agree on its cursor, so all of them take part.
            let feeds = |source: &str| {
                self.plan.sources.iter().any(|it| it.name == source && it.channels.contains(name))
            };
            if names.contains(name)
                || matches!(operation, Operation::ResetCursor { source, .. } if feeds(source))
            {
                let closed = || format!("channel `{name}` is closed; see `flumers status`");
                let config =
                    if let ChannelConfig::File(it) = &slot.config { Some(it) } else { None };
                subjects.push((slot.working().ok_or_else(closed)?, config.cloned()));
            }
        }
        let outcome = operation.apply(&self.host.clone(), &subjects, &mut |role, name| {
            let workers = match role {
                Role::Source => Vec::from_iter(self.sources.remove(name)),
                _ => (self.finishers.extract_if(.., |(_, sink), _| sink == name))
                    .map(|(_, finisher)| finisher)
                    .chain(self.sinks.remove(name))
                    .collect(),
            };
            self.retire(workers);
        });
        self.resume().map_err(Cause::Thread)?;
        outcome
    }
}

fn reset<'a>(
    channels: impl Iterator<Item = &'a Channel>,
    source: &str,
    stream: Option<&str>,
    pause: Pause<'_>,
) -> Result<Outcome, Failure> {
    let wanted = |cursor: &_| {
        let mut found = positions(cursor);
        found.retain(|at| stream.is_none_or(|stream| at.stream == stream));
        found
    };
    let channels = Vec::from_iter(channels.filter(|it| !it.cursor_of(source).is_empty()).cloned());
    if channels.is_empty() {
        return Err(format!("source {source:?} has no stored position").into());
    }
    if let Some(stream) = stream
        && channels.iter().all(|channel| wanted(&channel.cursor_of(source)).is_empty())
    {
        let hint = "see `flumers cursor show`";
        return Err(format!("source {source:?} has no position in {stream:?}; {hint}").into());
    }
    pause(Role::Source, source);
    let producer = Producer::new(source, &channels)?;
    let cursor = producer.cursor()?;
    producer.submit(Batch::new(), &positions::reset(&cursor, stream))?.wait()?;
    Ok(Outcome::of(wanted(&cursor).iter().map(|at| format!("reset {at}"))))
}

fn replay(
    host: &Host,
    (channel, config): (&Channel, &FileConfig),
    numbers: &Range<u64>,
) -> Result<Outcome, Failure> {
    let (mut count, mut faults) = (0, Vec::new());
    let mut put_back = || {
        let (mut gathered, mut size) = (Vec::new(), 0);
        for letter in channel::letters(host, config, &Ranges::from_iter([numbers.clone()]))? {
            match letter? {
                Ok(letter) => {
                    size += letter.event.body.len() + size_of::<Letter>();
                    gathered.push(letter);
                }
                Err(fault) => faults.push(fault.to_string()),
            }
            if size >= REPLAY_SIZE {
                count += channel.replay_dead(&std::mem::take(&mut gathered))?;
                size = 0;
            }
        }
        channel.replay_dead(&gathered).map(|last| count += last)
    };
    let ended = put_back();
    let done = format!("put {count} events back into channel {}", config.name);
    ended.map_err(|error| format!("{error}; {done}, and it is safe to run this again"))?;
    Ok(Outcome { faults, ..Outcome::of([done]) })
}

fn list_pinned<'a>(channels: impl Iterator<Item = &'a Channel>) -> Result<Outcome, Failure> {
    let mut lines = Vec::new();
    for channel in channels {
        for sink in channel.sinks().into_iter().filter(|sink| channel.pinned_to(sink) > 0) {
            let awaited = match channel.consumer(&sink) {
                Ok(consumer) => leftover::awaited(&consumer)?,
                // A listing is no reason to stop a sink.
                Err(_) => Some("its destination".into()),
            };
            lines.extend(awaited.map(|awaited| {
                let (events, awaited) = (channel.pinned_to(&sink), awaited.escape_debug());
                format!("{}: {events} events wait for {awaited}", title(channel, &sink))
            }));
        }
    }
    let note = match lines.is_empty() {
        true => "no events wait for a collector",
        false => "nothing is released without --sink",
    };
    Ok(Outcome { notes: vec![note.into()], ..Outcome::of(lines) })
}

fn release<'a>(
    channels: impl Iterator<Item = &'a Channel>,
    sink: &str,
    pause: Pause<'_>,
) -> Result<Outcome, Failure> {
    let mut lines = Vec::new();
    for channel in channels.filter(|channel| channel.pinned_to(sink) > 0) {
        pause(Role::Sink, sink);
        let mut consumer = channel.consumer(sink)?;
        if let Some(awaited) = leftover::awaited(&consumer)? {
            let events = leftover::release(&mut consumer, "an operator released them")?;
            let (title, awaited) = (title(channel, sink), awaited.escape_debug());
            lines.push(format!("{title}: released {events} events that waited for {awaited}"));
        }
    }
    if lines.is_empty() {
        return Err(format!("sink {sink:?} has no events that wait for a collector").into());
    }
    Ok(Outcome::of(lines))
}

fn title(channel: &Channel, sink: &str) -> String {
    format!("channel {}, sink {}", channel.name(), sink.escape_debug())
}
