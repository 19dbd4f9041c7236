//! A plugin's view of its keys.

use std::collections::BTreeMap;
use std::error::Error;
use std::fmt::{self, Display};
use std::str::FromStr;

use super::{Ignored, Invalid, Section, keys};
use crate::engine::host::contain;

/// Why a component can't go on. The text is for the operator, and names the cause.
pub type Failure = Box<dyn Error + Send + Sync>;

keys! {
    as _KEYS;
    /// Any key.
    OPTIONAL: Option<String> = "<key>", verbatim();
    /// The same without quotes or a comment, for a type that has no use for them.
    PLAIN: Option<String> = "<key>";
    /// It has no default.
    REQUIRED: String = "<key>", verbatim();
    /// Any key under another.
    MEMBER: String = "<start>.<key>", verbatim();
}

keys! {
    as UNKNOWABLE_KEYS;
    /// Keys that can't be checked, after an error.
    ANY: Ignored = "<key>";
}

/// The keys of one component, without the `a1.sinks.k1.` that they start with in the file.
///
/// Errors are shown with their line. A key that the component never asks for gets a warning.
pub struct Settings<'a>(&'a Section);

/// An error that the section has already.
#[derive(Debug, thiserror::Error)]
#[error("a key is missing or has a bad value")]
struct Reported(Invalid);

impl Settings<'_> {
    /// The value of `key`, if it is set.
    pub fn get<T: FromStr<Err: Display>>(&self, key: &str) -> Result<Option<T>, Failure> {
        self.0.seek(key);
        let text = self.0.get(OPTIONAL.of(key)).map_err(Reported)?;
        text.map(|text| self.parse(key, &text)).transpose()
    }

    /// The value of `key`, which must be set.
    pub fn require<T: FromStr<Err: Display>>(&self, key: &str) -> Result<T, Failure> {
        self.0.seek(key);
        let text = self.0.get(REQUIRED.of(key)).map_err(Reported)?;
        self.parse(key, &text)
    }

    /// Only the type knows whether quotes and `#` are data, so it is offered them first.
    fn parse<T: FromStr<Err: Display>>(&self, key: &str, text: &str) -> Result<T, Failure> {
        text.parse().or_else(|why| {
            let plain = self.0.get(PLAIN.of(key)).map_err(Reported)?;
            plain.and_then(|text| text.parse().ok()).ok_or_else(|| self.refuse(key, why))
        })
    }

    /// Every key that starts with `start` and a dot, without those.
    pub fn under(&self, start: &str) -> Result<BTreeMap<String, String>, Failure> {
        Ok(self.0.family(MEMBER.of(start)).map_err(Reported)?.into_iter().collect())
    }

    /// Reports what is wrong with `key`, and gives the error to return.
    pub fn refuse(&self, key: &str, why: impl Display) -> Failure {
        Reported(self.0.error(OPTIONAL.of(key), format_args!("`{key}`: {why}"))).into()
    }

    /// Has a plugin read `section`.
    pub(crate) fn lend<T>(
        section: &Section,
        configure: impl FnOnce(&Settings<'_>) -> Result<T, Failure>,
    ) -> Result<T, Invalid> {
        contain(|| configure(&Settings(section))).map_err(|failure| {
            section.declare(UNKNOWABLE_KEYS);
            match failure.downcast_ref() {
                Some(Reported(invalid)) => *invalid,
                None => section.error(OPTIONAL.of("type"), failure),
            }
        })
    }
}

impl fmt::Debug for Settings<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Settings").finish_non_exhaustive()
    }
}
