//! Interceptors that run a user's code: a program's own, and scripts.
//!
//! That code works on a copy of the event, so a failure halfway leaves no trace.

use std::error::Error;
use std::sync::Arc;

use super::{Context, Trouble};
use crate::config::{Invalid, Section, Settings, choices, keys};
use crate::event::{Draft, Event};
use crate::host::contain;

keys! {
    /// What becomes of an event on which the code fails. It is as it was before, either way.
    ON_ERROR: OnError = "onError", default("keep");
}

/// An interceptor of your own.
///
/// A source's connections may call it at the same time. After a crash it gets the events of
/// uncommitted batches again, so it should remember nothing from one event to the next.
pub trait Interceptor: Send + Sync + 'static {
    /// Edits one event, and says what becomes of it. After an error or a panic the event goes on
    /// as it was, or with `onError = dead_letter` becomes a dead letter.
    fn intercept(&self, event: &mut Event) -> Result<Verdict, Box<dyn Error + Send + Sync>>;

    /// Whether it ever gives [`Verdict::Reject`]. Only a file channel keeps such events, so this
    /// lowers the guarantee that is reported for any other.
    fn may_reject(&self) -> bool {
        false
    }
}

/// What becomes of an event that an [`Interceptor`] has seen.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Verdict {
    /// It goes on, as edited.
    Keep,
    /// It is discarded.
    Drop,
    /// These go on in its place.
    Split(Vec<Event>),
    /// It becomes a dead letter, without the edits, for this reason.
    Reject(String),
}

#[derive(Clone, Copy)]
pub(super) enum OnError {
    Keep,
    DeadLetter,
}
choices!(OnError { "keep" => Keep, "dead_letter" => DeadLetter });

type Configure = dyn Fn(&Settings<'_>) -> Result<Box<dyn Interceptor>, Trouble> + Send + Sync;

/// A kind of interceptor that a program has added.
#[derive(Clone)]
pub(crate) struct Type {
    pub(super) name: &'static str,
    configure: Arc<Configure>,
}

impl Type {
    pub fn new<I: Interceptor>(
        name: &'static str,
        configure: impl Fn(&Settings<'_>) -> Result<I, Trouble> + Send + Sync + 'static,
    ) -> Type {
        Type { name, configure: Arc::new(move |settings| Ok(Box::new(configure(settings)?))) }
    }

    pub(super) fn configure(
        &self,
        section: &Section,
    ) -> Result<Arc<dyn super::Interceptor>, Invalid> {
        let code = Settings::lend(section, &*self.configure)?;
        Ok(Arc::new(Guarded { code, on_error: section.get(ON_ERROR)? }))
    }
}

pub(super) struct Guarded {
    pub code: Box<dyn Interceptor>,
    pub on_error: OnError,
}

impl super::Interceptor for Guarded {
    fn makes_dead_letters(&self) -> bool {
        matches!(self.on_error, OnError::DeadLetter) || self.code.may_reject()
    }

    fn intercept(
        &self,
        original: &mut Draft<'_>,
        context: &mut Context<'_>,
    ) -> Result<super::Verdict, Trouble> {
        let mut event = original.to_event();
        let done = contain(|| self.code.intercept(&mut event)).and_then(|verdict| match verdict {
            Verdict::Keep => context.replace(original, &[event]),
            Verdict::Split(events) => context.replace(original, &events),
            Verdict::Drop => Ok(super::Verdict::Drop),
            Verdict::Reject(reason) => Ok(super::Verdict::Reject(reason)),
        });
        match (done, self.on_error) {
            (Err(trouble), OnError::DeadLetter) => Ok(super::Verdict::Reject(trouble.to_string())),
            (done, _) => done,
        }
    }
}
