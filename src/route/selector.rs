//! Which of a source's channels get each event.

use std::collections::BTreeMap;
use std::sync::Arc;

use fastrand::Rng;
use parking_lot::Mutex;

use super::unmapped::{OnUnmapped, SAMPLE_SIZE};
use crate::config::{Ignored, Invalid, Key, Names, Problem, Section, choices, keys};
use crate::engine::event::{Batch, EventRef};

keys! {
    /// How events are shared among the channels.
    TYPE: Type = "selector.type", default("replicating");
}

keys! {
    as REPLICATING_KEYS;
    /// Channels that get events only if they have room, and never hold up the source.
    OPTIONAL: Option<Names> = "selector.optional";
}

keys! {
    as MULTIPLEXING_KEYS;
    /// The header whose value picks the channels.
    HEADER: String = "selector.header", default("flume.selector.header");
    /// The required channels for exactly this value.
    MAPPING: Names = "selector.mapping.<value>";
    /// The required channels for any other event.
    DEFAULT: Option<Names> = "selector.default";
    /// What becomes of an event that gets no channel. `sample` keeps up to 1,000 as dead letters, and drops the rest.
    ON_UNMAPPED: OnUnmapped = "selector.onUnmapped", default("sample");
    /// Optional channels for this value, besides its required ones.
    OPTIONAL_FOR: Names = "selector.optional.<value>";
}

keys! {
    as LOAD_BALANCING_KEYS;
    /// How each event's one channel is picked.
    POLICY: Policy = "selector.policy", default("round_robin");
}

keys! {
    as UNKNOWABLE_KEYS;
    /// Keys that can't be checked, after an error.
    ANY: Ignored = "selector.<key>";
}

enum Type {
    Replicating,
    Multiplexing,
    LoadBalancing,
}
choices!(Type {
    "replicating" | "org.apache.flume.channel.ReplicatingChannelSelector" => Replicating,
    "multiplexing" | "org.apache.flume.channel.MultiplexingChannelSelector" => Multiplexing,
    "load_balancing" | "org.apache.flume.channel.LoadBalancingChannelSelector" => LoadBalancing,
});

#[derive(Clone, Copy)]
enum Policy {
    RoundRobin,
    Random,
}
choices!(Policy { "round_robin" => RoundRobin, "random" => Random });

#[derive(Clone)]
pub(super) struct Selector {
    /// All of the source's channels.
    pub listed: Vec<String>,
    /// A channel may be in both: required for some events, and optional for others.
    pub required: Vec<String>,
    pub optional: Vec<String>,
    pub on_unmapped: OnUnmapped,
    rule: Rule,
}

#[derive(Clone)]
enum Rule {
    Everywhere,
    ByHeader { header: String, mapped: BTreeMap<String, Targets>, default: Targets },
    OneOf(Policy),
}

/// Positions in the selector's two lists.
#[derive(Clone, Default)]
struct Targets {
    required: Vec<usize>,
    optional: Vec<usize>,
}

/// A batch, divided: one share for each entry of the selector's two lists.
pub(super) struct Shares {
    pub required: Vec<Arc<Batch>>,
    pub optional: Vec<Arc<Batch>>,
    /// The positions of the events that are in no share.
    pub unmapped: Vec<usize>,
}

/// What load balancing remembers from one batch to the next.
pub(super) struct Balancer {
    dealt: usize,
    rng: Rng,
}

impl Balancer {
    pub fn new(rng: Rng) -> Balancer {
        Balancer { dealt: 0, rng }
    }

    fn pick(&mut self, policy: Policy, channels: usize) -> usize {
        match policy {
            Policy::RoundRobin => {
                let turn = self.dealt % channels;
                self.dealt = turn + 1;
                turn
            }
            Policy::Random => self.rng.usize(..channels),
        }
    }
}

impl Selector {
    pub fn configure(
        section: &Section,
        channels: Result<&[String], Invalid>,
    ) -> Result<Selector, Invalid> {
        section.declare(KEYS);
        let known = section.get(TYPE).and_then(|kind| Ok((kind, channels?)));
        let (kind, channels) = known.inspect_err(|_| section.declare(UNKNOWABLE_KEYS))?;
        let (listed, required) = (channels.to_vec(), channels.to_vec());
        let mut selector = Selector {
            listed,
            required,
            optional: Vec::new(),
            on_unmapped: OnUnmapped::Drop,
            rule: Rule::Everywhere,
        };
        match kind {
            Type::Replicating => selector.replicate(section)?,
            Type::Multiplexing => selector.multiplex(section)?,
            Type::LoadBalancing => {
                section.declare(LOAD_BALANCING_KEYS);
                selector.rule = Rule::OneOf(section.get(POLICY)?);
            }
        }
        Ok(selector)
    }

    fn replicate(&mut self, section: &Section) -> Result<(), Invalid> {
        section.declare(REPLICATING_KEYS);
        let optional = section.get(OPTIONAL)?.unwrap_or_default();
        for name in optional.iter().filter(|name| !self.listed.contains(name)) {
            section.report(OPTIONAL, self.not_listed(Problem::warning, name));
        }
        self.optional = self.required.extract_if(.., |name| optional.contains(name)).collect();
        Ok(())
    }

    fn multiplex(&mut self, section: &Section) -> Result<(), Invalid> {
        section.declare(MULTIPLEXING_KEYS);
        let (header, default) = (section.get(HEADER), section.get(DEFAULT));
        let (mappings, extras) = (section.family(MAPPING), section.family(OPTIONAL_FOR));
        let (header, default, mappings, extras) =
            (header?, default?.unwrap_or_default(), mappings?, extras?);

        let mut sound = self.check(section, || DEFAULT, &default);
        for (value, names) in &mappings {
            sound = sound.and(self.check(section, || MAPPING.of(value), names));
        }
        for (value, names) in &extras {
            sound = sound.and(self.check(section, || OPTIONAL_FOR.of(value), names));
        }
        sound?;

        self.required.clear();
        let mut require = |names: &[String]| Targets {
            required: names.iter().map(|name| place_in(&mut self.required, name)).collect(),
            optional: Vec::new(),
        };
        let default = require(&default);
        let mut mapped: BTreeMap<_, _> =
            mappings.into_iter().map(|(value, names)| (value, require(&names))).collect();
        for (value, mut names) in extras {
            let targets = mapped.entry(value).or_insert_with(|| default.clone());
            names.retain(|name| targets.required.iter().all(|&at| self.required[at] != *name));
            targets.optional =
                names.iter().map(|name| place_in(&mut self.optional, name)).collect();
        }
        if self.required.is_empty() && self.optional.is_empty() {
            let problem = Problem::error("the selector would drop every event")
                .help("add `selector.mapping.<value>` or `selector.default`");
            return Err(section.refuse(TYPE, problem));
        }
        self.on_unmapped = section.get(ON_UNMAPPED)?;
        if default.required.is_empty() && !section.is_set(ON_UNMAPPED) {
            let problem = Problem::warning(format_args!(
                "events that no mapping names get no channel: up to {SAMPLE_SIZE} become dead \
                 letters, and the rest are dropped"
            ));
            let help =
                "set `selector.default`, or `selector.onUnmapped` to `drop` or `dead_letter`";
            section.report(TYPE, problem.help(help));
        }
        self.rule = Rule::ByHeader { header, mapped, default };
        Ok(())
    }

    fn check<T>(
        &self,
        section: &Section,
        key: impl Fn() -> Key<T>,
        names: &[String],
    ) -> Result<(), Invalid> {
        match names.iter().find(|name| !self.listed.contains(name)) {
            Some(name) => Err(section.refuse(key(), self.not_listed(Problem::error, name))),
            None => Ok(()),
        }
    }

    fn not_listed(&self, problem: fn(String) -> Problem, name: &str) -> Problem {
        let problem = problem(format!("`{name}` is not among the source's usable channels"));
        problem.help("list it in the source's `channels`").suggest(name, &self.listed)
    }

    pub fn divide(&self, batch: &Arc<Batch>, balancer: &Mutex<Balancer>) -> Shares {
        let (required, optional) = (self.required.len(), self.optional.len());
        match &self.rule {
            Rule::Everywhere => Shares {
                required: vec![batch.clone(); required],
                optional: vec![batch.clone(); optional],
                unmapped: Vec::new(),
            },
            Rule::ByHeader { header, mapped, default } => {
                let targets = |event: EventRef<'_>| {
                    event.header(header).and_then(|value| mapped.get(value)).unwrap_or(default)
                };
                let targets: Vec<_> = batch.iter().map(targets).collect();
                let is_unrouted = |at: &usize| {
                    targets[*at].required.is_empty() && targets[*at].optional.is_empty()
                };
                Shares {
                    required: share_out(batch, required, |event| &targets[event].required),
                    optional: share_out(batch, optional, |event| &targets[event].optional),
                    unmapped: (0..batch.len()).filter(is_unrouted).collect(),
                }
            }
            Rule::OneOf(policy) => {
                let mut balancer = balancer.lock();
                let picks: Vec<_> =
                    (0..batch.len()).map(|_| [balancer.pick(*policy, required)]).collect();
                drop(balancer);
                let required = share_out(batch, required, |event| &picks[event]);
                Shares { required, optional: Vec::new(), unmapped: Vec::new() }
            }
        }
    }
}

/// The position of `name` in `names`, which gains it if need be.
fn place_in(names: &mut Vec<String>, name: &str) -> usize {
    names.iter().position(|it| it == name).unwrap_or_else(|| {
        names.push(name.to_owned());
        names.len() - 1
    })
}

/// Makes `count` shares, given those that each event is in. A share of everything is not copied.
fn share_out<'a>(
    batch: &Arc<Batch>,
    count: usize,
    shares_of: impl Fn(usize) -> &'a [usize],
) -> Vec<Arc<Batch>> {
    let mut sizes = vec![0; count];
    (0..batch.len()).flat_map(&shares_of).for_each(|&share| sizes[share] += 1);
    let part = |size| Batch::with_capacity(size, batch.byte_len() / batch.len() * size);
    let mut parts: Vec<_> =
        sizes.into_iter().map(|size| (size < batch.len()).then(|| part(size))).collect();
    for (at, event) in batch.iter().enumerate() {
        for &share in shares_of(at) {
            if let Some(part) = &mut parts[share] {
                part.push_ref(event);
            }
        }
    }
    parts.into_iter().map(|part| part.map_or_else(|| batch.clone(), Arc::new)).collect()
}
