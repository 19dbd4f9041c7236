//! The settings of one component, read as typed values.

use std::borrow::Cow;
use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use super::key::{Key, Keys, OnBadValue, Spec};
use super::problem::{Problem, Problems};
use super::promise::Promise;
use super::properties::{Flaw, Place, Properties, Property, trim};
use super::substitution::Variables;
use super::value::{Kind, NOT_A_NUMBER, Value};

/// Proof that an error has been reported to the [`Section`].
#[derive(Clone, Copy, Debug)]
pub(crate) struct Invalid(());

/// The settings under one prefix, such as `a1.sources.r1.`. It collects their problems.
pub(crate) struct Section {
    component: Rc<Component>,
    /// Empty, or what a nested section's keys start with, dot included.
    prefix: String,
}

/// What a section shares with those nested in it.
struct Component {
    /// What messages call it: "source `r1`".
    title: String,
    /// What its keys start with in the file: `a1.sources.r1.`.
    path: String,
    /// The line to show when a key is missing.
    declaration: Option<Place>,
    settings: BTreeMap<String, Setting>,
    declared: RefCell<Vec<(String, &'static Spec)>>,
    /// Keys that have no declaration, and that the component has looked for.
    sought: RefCell<Vec<String>>,
    /// The text of each file that it has included, by the file's quoted path.
    included: RefCell<BTreeMap<String, String>>,
    transaction_capacity: Cell<usize>,
    promise: RefCell<Option<Promise>>,
    agent: Rc<Shared>,
    problems: RefCell<Problems>,
}

/// What the components of one agent share.
pub(super) struct Shared {
    pub(super) variables: Variables,
    /// The paths that components need to themselves, and who has each.
    claims: RefCell<BTreeMap<PathBuf, String>>,
    /// The host that each port is bound on, and by whom.
    ports: RefCell<Vec<((Transport, u16), String, String)>>,
}

impl Shared {
    pub(super) fn new(variables: Variables) -> Rc<Self> {
        Rc::new(Self { variables, claims: RefCell::default(), ports: RefCell::default() })
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Transport {
    Tcp,
    Udp,
}

struct Setting {
    property: Property,
    was_read: Cell<bool>,
}

impl Section {
    /// Configures a component from text such as `"port = 80\nbind = ::1"`.
    pub(crate) fn parse<T>(
        text: &str,
        keys: Keys,
        configure: impl FnOnce(&Self) -> Result<T, Invalid>,
    ) -> Result<T, Problems> {
        let (configured, problems) = Self::parse_with_warnings(text, keys, configure);
        configured.ok_or(problems)
    }

    /// Like [`Self::parse`], but gives the problems even if all of them are warnings.
    pub(crate) fn parse_with_warnings<T>(
        text: &str,
        keys: Keys,
        configure: impl FnOnce(&Self) -> Result<T, Invalid>,
    ) -> (Option<T>, Problems) {
        Self::parse_with_variables(text, Variables::default(), keys, configure)
    }

    /// Like [`Self::parse_with_warnings`], with `variables` behind [`Self::global`].
    pub(crate) fn parse_with_variables<T>(
        text: &str,
        variables: Variables,
        keys: Keys,
        configure: impl FnOnce(&Self) -> Result<T, Invalid>,
    ) -> (Option<T>, Problems) {
        let (mut properties, mut problems) = (Properties::default(), Problems::default());
        properties.add_file("settings", text.as_bytes());
        let settings = properties.iter().filter(|property| !property.value.is_empty());
        let section = Self::new(
            "the component".into(),
            String::new(),
            None,
            settings,
            &Shared::new(variables),
        );
        section.declare(keys);
        let configured = configure(&section);
        let configured = section.finish(configured, &mut problems);
        (configured.filter(|_| !problems.has_errors()), problems)
    }

    /// The section of those `settings` whose keys start with `path`.
    pub(super) fn new<'a>(
        title: String,
        path: String,
        declaration: Option<&Property>,
        settings: impl IntoIterator<Item = &'a Property>,
        agent: &Rc<Shared>,
    ) -> Self {
        let setting = |property: &Property| {
            let name = property.key.strip_prefix(&path)?.to_owned();
            Some((name, Setting { property: property.clone(), was_read: Cell::new(false) }))
        };
        let component = Component {
            settings: settings.into_iter().filter_map(setting).collect(),
            title,
            path,
            declaration: declaration.map(|property| property.place.clone()),
            declared: RefCell::default(),
            sought: RefCell::default(),
            included: RefCell::default(),
            transaction_capacity: Cell::new(usize::MAX),
            promise: RefCell::default(),
            agent: Rc::clone(agent),
            problems: RefCell::default(),
        };
        Self { component: Rc::new(component), prefix: String::new() }
    }

    /// Adds to the keys that are known here, say once the section's `type` has been read.
    pub(crate) fn declare(&self, keys: Keys) {
        let declared = keys.iter().map(|spec| (self.prefix.clone(), *spec));
        self.component.declared.borrow_mut().extend(declared);
    }

    /// Notes a key that was not known at compile time, to suggest it for a misspelt one.
    pub(super) fn seek(&self, name: &str) {
        self.component.sought.borrow_mut().push(format!("{}{name}", self.prefix));
    }

    /// The settings under `name`, such as `sink.serializer` or `interceptors.i1`.
    pub(crate) fn nested(&self, name: &str, keys: Keys) -> Self {
        let prefix = format!("{}{name}.", self.prefix);
        let nested = Self { component: Rc::clone(&self.component), prefix };
        nested.declare(keys);
        nested
    }

    /// Lowers batch sizes to the `transactionCapacity` of one of the component's channels.
    pub(crate) fn limit_batches(&self, transaction_capacity: usize) {
        self.component.transaction_capacity.update(|limit| limit.min(transaction_capacity));
    }

    /// The value of `key`, or its default.
    pub(crate) fn get<T: Value>(&self, key: Key<T>) -> Result<T::Output, Invalid> {
        let text = match (self.setting(&key), key.spec.default) {
            (Some(setting), _) => self.accept(setting, key.spec, true)?,
            (None, Some(_)) => self.default_of(key.spec),
            (None, None) => return T::absent().ok_or_else(|| self.missing(&key)),
        };
        T::parse(&text).map_err(|reason| self.error(key, reason))
    }

    /// Every member of a family, by the name that stands for its last `<word>`, in name order.
    pub(crate) fn family<T: Value>(
        &self,
        key: Key<T>,
    ) -> Result<Vec<(String, T::Output)>, Invalid> {
        let start = self.name_of(&key);
        let settings = self.component.settings.range(start.clone()..);
        let members =
            settings.map_while(|(name, setting)| Some((name.strip_prefix(&start)?, setting)));
        let read = |(member, setting): (&str, &Setting)| {
            let text = self.accept(setting, key.spec, true)?;
            let value = T::parse(&text).map_err(|reason| self.fail(Problem::error(reason)))?;
            Ok((member.to_owned(), value))
        };
        members.filter(|(member, _)| !member.is_empty()).map(read).collect()
    }

    /// A setting of the whole process: the system property, or else the environment variable.
    pub(crate) fn global(&self, property: &str, variable: &str) -> Option<String> {
        self.component.agent.variables.global(property, variable).cloned()
    }

    /// All of the component's keys, values and included files, which a reload compares.
    pub(crate) fn settings(&self) -> BTreeMap<String, String> {
        let settings = self.component.settings.iter();
        let settings = settings.map(|(name, it)| (name.clone(), it.property.value.clone()));
        settings.chain(self.component.included.borrow().clone()).collect()
    }

    /// The text of a file that `key` names, with LF as its line end. An edit of the file counts as
    /// one of the component.
    #[cfg(feature = "script")]
    pub(crate) fn include<T>(&self, key: Key<T>, path: &Path) -> Result<String, Invalid> {
        let text = self.component.agent.variables.includes.read(path).and_then(|bytes| {
            match encoding_rs::UTF_8.decode(&bytes) {
                (text, _, false) => Ok(text.replace("\r\n", "\n")),
                _ => Err("it is not UTF-8".into()),
            }
        });
        let text = text.map_err(|why| self.error(key, format!("cannot read {path:?}: {why}")))?;
        self.component.included.borrow_mut().insert(format!("{path:?}"), text.clone());
        Ok(text)
    }

    /// The folder that `-c` names.
    pub(crate) fn conf_dir(&self) -> Option<PathBuf> {
        self.component.agent.variables.conf_dir()
    }

    pub(crate) fn is_set<T>(&self, key: Key<T>) -> bool {
        self.setting(&key).is_some()
    }

    /// Refuses `path`, which `key` names, if another component has claimed it too. The disk is
    /// not consulted, so two names that are joined by a link pass.
    pub(crate) fn claim<T>(&self, key: Key<T>, path: &Path) -> Result<(), Invalid> {
        let Component { title, path: start, agent, .. } = &*self.component;
        let absolute = std::path::absolute(path).unwrap_or_else(|_| path.to_owned());
        let owner =
            agent.claims.borrow_mut().entry(absolute).or_insert_with(|| title.clone()).clone();
        if owner == *title {
            return Ok(());
        }
        let problem = Problem::error(format_args!("{title} and {owner} both use {path:?}"))
            .help(format_args!("set `{start}{}` to a path of its own", self.name_of(&key)));
        Err(self.refuse(key, problem))
    }

    /// Warns if `path`, which `key` names, is another component's own. It becomes this one's own if
    /// that is wanted, and it is nobody's yet.
    pub(crate) fn use_folder<T>(&self, key: Key<T>, path: &Path, is_own: bool) {
        let Component { title, agent, .. } = &*self.component;
        let absolute = std::path::absolute(path).unwrap_or_else(|_| path.to_owned());
        let owner = agent.claims.borrow().get(&absolute).cloned();
        match owner {
            Some(owner) => {
                let problem =
                    Problem::warning(format_args!("{title} and {owner} both use {path:?}"));
                self.report(key, problem.help("give each a folder of its own"));
            }
            None => agent.claims.borrow_mut().extend(is_own.then(|| (absolute, title.clone()))),
        }
    }

    /// Warns if another component listens there too. Names are not looked up.
    pub(crate) fn use_port<T>(&self, key: Key<T>, transport: Transport, host: &str, port: u16) {
        let Component { title, agent, .. } = &*self.component;
        let host = host.to_ascii_lowercase().replace("localhost", "127.0.0.1");
        let is_any = |host: &str| matches!(host, "0.0.0.0" | "::" | "[::]");
        let mut ports = agent.ports.borrow_mut();
        let overlaps = |other: &str| other == host || is_any(other) || is_any(&host);
        let rival = ports.iter().find(|it| it.0 == (transport, port) && overlaps(&it.1));
        if let Some((.., rival)) = rival.filter(|_| port != 0) {
            let message =
                format!("{title} and {rival} both listen on port {port}, so one will fail");
            self.report(key, Problem::warning(message).help("give each a port of its own"));
        }
        ports.push(((transport, port), host, title.clone()));
    }

    /// States what the component does for each event. The keys of its remedy are its own.
    pub(crate) fn promise(&self, mut promise: Promise) {
        promise.remedy.iter_mut().for_each(|(key, _)| key.insert_str(0, &self.component.path));
        self.component.promise.replace(Some(promise));
    }

    pub(crate) fn promised(&self) -> Option<Promise> {
        self.component.promise.borrow().clone()
    }

    /// Reports an error at the line of `key`, or at the component's if `key` is not set.
    pub(crate) fn error<T>(&self, key: Key<T>, message: impl Display) -> Invalid {
        self.report(key, Problem::error(message));
        Invalid(())
    }

    /// Reports a warning at the line of `key`, or at the component's if `key` is not set.
    pub(crate) fn warn<T>(&self, key: Key<T>, message: impl Display) {
        self.report(key, Problem::warning(message));
    }

    /// Reports a warning at the component's own line.
    pub(crate) fn remark(&self, message: impl Display) {
        let (problem, place) = (Problem::warning(message), self.component.declaration.as_ref());
        self.push(place.into_iter().fold(problem, Problem::at_value));
    }

    /// Like [`Self::error`], for an error that has help.
    pub(crate) fn refuse<T>(&self, key: Key<T>, problem: Problem) -> Invalid {
        self.report(key, problem);
        Invalid(())
    }

    /// Like [`Self::warn`], for a warning that has help.
    pub(crate) fn report<T>(&self, key: Key<T>, problem: Problem) {
        self.push(match (self.setting(&key), &self.component.declaration) {
            (Some(setting), _) => {
                problem.at_value(&setting.property.place).hide_value_if(key.spec.is_secret)
            }
            (None, Some(declaration)) => problem.at_value(declaration),
            (None, None) => problem,
        });
    }

    /// Checks the settings that were not read, and hands over all the problems. Gives what was
    /// configured unless one of them is an error.
    pub(crate) fn finish<T>(
        self,
        configured: Result<T, Invalid>,
        into: &mut Problems,
    ) -> Option<T> {
        let declared = self.component.declared.take();
        for (name, setting) in &self.component.settings {
            let is_its = |(prefix, spec): &&(String, &Spec)| {
                name.strip_prefix(prefix).is_some_and(|name| spec.matches(name))
            };
            match declared.iter().find(is_its) {
                _ if setting.was_read.get() => {}
                Some((_, spec)) => self.check_unread(setting, spec, configured.is_ok()),
                None => self.warn_unknown(name, setting, &declared),
            }
        }
        if configured.is_err() {
            for (prefix, spec) in declared {
                let section = Self { component: Rc::clone(&self.component), prefix };
                let key = Key::<()>::new(spec);
                if spec.is_required() && !spec.is_family() && section.setting(&key).is_none() {
                    section.missing(&key);
                }
            }
        }
        let problems = self.component.problems.take();
        let sound = !problems.has_errors();
        into.append(problems);
        configured.ok().filter(|_| sound)
    }

    /// Hands over the problems so far, of a component whose keys cannot be known.
    pub(crate) fn abandon(self, into: &mut Problems) {
        into.append(self.component.problems.take());
    }

    fn push(&self, problem: Problem) {
        self.component.problems.borrow_mut().push(problem);
    }

    fn fail(&self, problem: Problem) -> Invalid {
        self.push(problem);
        Invalid(())
    }

    fn name_of<T>(&self, key: &Key<T>) -> String {
        format!("{}{}", self.prefix, key.names().next().unwrap_or_default())
    }

    fn setting<T>(&self, key: &Key<T>) -> Option<&Setting> {
        key.names().find_map(|name| self.component.settings.get(&format!("{}{name}", self.prefix)))
    }

    fn missing<T>(&self, key: &Key<T>) -> Invalid {
        let Component { title, path, declaration, .. } = &*self.component;
        let name = self.name_of(key);
        let problem = Problem::error(format_args!("{title} needs `{name}`"))
            .help(format_args!("add `{path}{name} = ...`. {}", key.spec.help));
        self.fail(match declaration {
            Some(declaration) => problem.at_value(declaration),
            None => problem,
        })
    }

    fn default_of(&self, spec: &Spec) -> Cow<'static, str> {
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
    fn accept<'a>(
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

    fn check_unread(&self, setting: &Setting, spec: &Spec, was_configured: bool) {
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

    fn warn_unknown(&self, name: &str, setting: &Setting, declared: &[(String, &Spec)]) {
        let known = declared.iter().flat_map(|(prefix, spec)| {
            let mut parts = name.split('.').skip(prefix.matches('.').count());
            let fill = move |part| match (parts.next(), str::starts_with(part, '<')) {
                (Some(given), true) => given,
                _ => part,
            };
            let filled = spec.name.split('.').map(fill).collect::<Vec<_>>().join(".");
            // `producer.acks` is meant as one of `kafka.producer.<property>`.
            let completed = spec.name.split_once(".<").and_then(|(family, _)| {
                let last = family.rsplit('.').next()?;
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
