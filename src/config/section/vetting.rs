//! Holds each setting to its key's declaration.

use std::borrow::Cow;

use super::{Invalid, Section, Setting};
use crate::config::Problem;
use crate::config::key::{OnBadValue, Spec};
use crate::config::properties::{Flaw, trim};
use crate::config::value::{Kind, NOT_A_NUMBER};

impl Section {
    pub(super) fn default_of(&self, spec: &Spec) -> Cow<'static, str> {
        let default = spec.default.unwrap_or_default();
        if let (Kind::Path, Some(in_home)) = (spec.kind, default.strip_prefix("~/")) {
            let home = std::env::home_dir().unwrap_or_default();
            return home.join(in_home).to_string_lossy().into_owned().into();
        }
        match default.parse::<usize>() {
            Ok(size) if spec.is_batch_size => {
                size.min(self.component.transaction_capacity.get()).to_string().into()
            }
            _ => default.into(),
        }
    }

    /// The text to parse for a setting: its own, or what replaces it after a warning.
    pub(super) fn accept<'a>(
        &self,
        setting: &'a Setting,
        spec: &Spec,
        is_needed: bool,
    ) -> Result<Cow<'a, str>, Invalid> {
        setting.was_read.set(true);
        let property = &setting.property;
        let name = &property.key[self.component.path.len()..];
        let report = |problem: Problem| {
            self.fail(problem.at_value(&property.place).hide_value_if(spec.is_secret))
        };
        let warn = |reason: &str, outcome: &str| {
            report(Problem::warning(format_args!("`{name}`: {reason}; {outcome}")))
        };

        let mut text = property.value.as_str();
        if let Some(value) = without_comment(text, spec.kind) {
            warn("a comment needs a line of its own", "ignoring this one");
            text = value;
        }
        match property.flaw {
            None => {}
            // It was in the comment.
            Some(Flaw::Undecodable | Flaw::BadEscape) if !text.contains('\u{fffd}') => {}
            Some(Flaw::NotFetched) if check(text, spec).is_ok() => return Ok(text.into()),
            Some(flaw @ Flaw::NotFetched) => {
                report(Problem::warning(format_args!("`{name}`: {flaw}")));
                let least = spec.min.max(1).to_string();
                return Ok(spec.default.map_or(least.into(), |_| self.default_of(spec)));
            }
            Some(flaw) if flaw == Flaw::Unset || !is_needed => {
                report(Problem::warning(format_args!("`{name}`: {flaw}")));
            }
            Some(flaw) => return Err(report(Problem::error(format_args!("`{name}`: {flaw}")))),
        }
        let fault = match check(text, spec) {
            Err(fault) => fault,
            Ok(()) => {
                let limit = self.component.transaction_capacity.get();
                if spec.is_batch_size && text.parse().is_ok_and(|size: usize| size > limit) {
                    warn("above the channel's `transactionCapacity`", &format!("using {limit}"));
                    return Ok(limit.to_string().into());
                }
                return Ok(text.into());
            }
        };
        let replacement = match (spec.on_bad_value, fault.nearest) {
            _ if !is_needed => return Err(warn(&fault.reason, "ignored, since nothing uses it")),
            (OnBadValue::Clamp, Some(nearest)) => nearest.to_string().into(),
            (OnBadValue::UseDefault, _) | (OnBadValue::UseDefaultIfOutOfRange, Some(_)) => {
                self.default_of(spec)
            }
            (OnBadValue::AsKind, _) if spec.kind == Kind::Boolean => "false".into(),
            _ => {
                let problem = Problem::error(format_args!("`{name}`: {}", fault.reason));
                return Err(report(match text.contains("${") && property.flaw.is_none() {
                    true => problem.help("write `${env:NAME}` to read the environment"),
                    false => problem,
                }));
            }
        };
        warn(&fault.reason, &format!("using {replacement}"));
        Ok(replacement)
    }

    pub(super) fn check_unread(&self, setting: &Setting, spec: &Spec, was_configured: bool) {
        let name = &setting.property.key[self.component.path.len()..];
        match spec.kind {
            Kind::Ignored => {}
            Kind::Refused => {
                let problem = Problem::error(format_args!("`{name}` is not supported"));
                self.push(problem.at_key(&setting.property.place).help(spec.help));
            }
            _ if was_configured && spec.is_family() => {
                let problem = Problem::warning(format_args!("nothing uses `{name}`"));
                self.push(problem.at_key(&setting.property.place));
            }
            // Its problems are reported, and its value is not wanted.
            _ => drop(self.accept(setting, spec, !was_configured)),
        }
    }

    pub(super) fn warn_unknown(&self, name: &str, setting: &Setting, declared: &[(String, &Spec)]) {
        let known = declared.iter().flat_map(|(prefix, spec)| {
            let mut parts = name.split('.').skip(prefix.matches('.').count());
            let fill = move |part| match (parts.next(), str::starts_with(part, '<')) {
                (Some(given), true) => given,
                _ => part,
            };
            let filled = spec.name.split('.').map(fill).collect::<Vec<_>>().join(".");
            // `producer.acks` is meant as one of `kafka.producer.<property>`.
            let completed = spec.name.split_once(".<").and_then(|(family, _)| {
                let (_, last) = family.rsplit_once('.')?;
                Some(format!("{family}.{}", name.strip_prefix(last)?.strip_prefix('.')?))
            });
            let names = completed.into_iter().chain([filled]);
            let names = names.chain(spec.names().skip(1).map(String::from));
            names.map(move |known| format!("{prefix}{known}"))
        });
        let known = known.chain(self.component.sought.borrow().clone());
        let message = format!("{} has no key `{name}`; ignoring it", self.component.title);
        self.push(Problem::warning(message).at_key(&setting.property.place).suggest(name, known));
    }
}

/// The value before a `#`, for the kinds of value that cannot hold one.
fn without_comment(text: &str, kind: Kind) -> Option<&str> {
    if matches!(kind, Kind::Text | Kind::Path | Kind::Ignored | Kind::Refused) {
        return None;
    }
    text.split_once('#').map(|(value, _)| trim(value))
}

/// Why a key does not allow a value.
struct Fault {
    reason: String,
    /// For a number out of range, the nearest one in range.
    nearest: Option<i128>,
}

fn check(text: &str, spec: &Spec) -> Result<(), Fault> {
    let malformed = |reason| Fault { reason, nearest: None };
    if let Kind::Number { unit, .. } = spec.kind {
        let number: i128 = text.parse().map_err(|_| match unit {
            Some(unit) => malformed(format!("expected a whole number of {unit}")),
            None => malformed(NOT_A_NUMBER.into()),
        })?;
        let nearest = number.clamp(spec.min, spec.max);
        if nearest != number {
            let bound = if number < nearest { "least" } else { "most" };
            return Err(Fault {
                reason: format!("must be at {bound} {nearest}"),
                nearest: Some(nearest),
            });
        }
    }
    (spec.check)(text).map_err(malformed)
}
