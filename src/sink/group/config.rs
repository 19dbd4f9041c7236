//! The keys of a sink group.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::time::Duration;

use crate::config::{Invalid, Millis, Names, Problem, Section, choices, keys};

keys! {
    /// The sinks in the group. A sink can be in one group only.
    SINKS: Names = "sinks";
    /// How the sinks share the work. `default` is for a group of one.
    PROCESSOR: Processor = "processor.type", default("default");
}

keys! {
    as FAILOVER_KEYS;
    /// The working sink with the highest number gets the events. Equals go by their place in `sinks`.
    PRIORITY: i64 = "processor.priority.<sink>", default("-1");
    /// The longest that a failed sink is passed over. The penalty doubles from 2 seconds.
    MAX_PENALTY: Millis = "processor.maxpenalty", default("30000");
}

keys! {
    as LOAD_BALANCE_KEYS;
    /// How the next sink is picked.
    SELECTOR: Selector = "processor.selector", default("round_robin");
    /// Whether a failed sink is passed over for a time that doubles from 2 seconds.
    BACKOFF: bool = "processor.backoff", default("false");
    /// The longest that `backoff` passes a sink over.
    MAX_TIMEOUT: Millis = "processor.selector.maxTimeOut", default("30000"), min(1);
}

enum Processor {
    Default,
    Failover,
    LoadBalance,
}

choices!(Processor {
    "default" | "org.apache.flume.sink.DefaultSinkProcessor" => Default,
    "failover" | "org.apache.flume.sink.FailoverSinkProcessor" => Failover,
    "load_balance" | "org.apache.flume.sink.LoadBalancingSinkProcessor" => LoadBalance,
});

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Selector {
    RoundRobin,
    Random,
}

choices!(Selector { "round_robin" => RoundRobin, "random" => Random });

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Policy {
    Failover,
    LoadBalance(Selector),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Config {
    pub name: String,
    pub policy: Policy,
    pub max_penalty: Duration,
    /// With failover, the most preferred comes first.
    pub members: Vec<Member>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Member {
    pub sink: String,
    pub channel: String,
}

/// The names in the group's `sinks`.
pub(crate) fn listed(section: &Section) -> Result<Vec<String>, Invalid> {
    section.declare(KEYS);
    section.get(SINKS)
}

/// Reports something about the group's list of sinks.
pub(crate) fn report(section: &Section, problem: Problem) {
    section.report(SINKS, problem);
}

/// Configures the group `name`, whose `members` are those of its `listed` sinks that will run.
pub(crate) fn configure(
    section: &Section,
    name: &str,
    listed: &[String],
    mut members: Vec<Member>,
) -> Result<Config, Invalid> {
    let processor = section.get(PROCESSOR).inspect_err(|_| declare_all(section))?;
    let (policy, max_penalty) = match processor {
        Processor::Default if members.len() > 1 => {
            declare_all(section);
            let message = format!("sink group `{name}` has several sinks, and no way to pick one");
            let help = "set its `processor.type` to `failover` or `load_balance`";
            return Err(section.refuse(PROCESSOR, Problem::error(message).help(help)));
        }
        Processor::Default => (Policy::Failover, Duration::ZERO),
        Processor::Failover => {
            section.declare(FAILOVER_KEYS);
            members = by_priority(section, listed, members)?;
            (Policy::Failover, section.get(MAX_PENALTY)?)
        }
        Processor::LoadBalance => {
            section.declare(LOAD_BALANCE_KEYS);
            let longest = section.get(MAX_TIMEOUT)?;
            let max_penalty = if section.get(BACKOFF)? { longest } else { Duration::ZERO };
            (Policy::LoadBalance(section.get(SELECTOR)?), max_penalty)
        }
    };
    Ok(Config { name: name.into(), policy, max_penalty, members })
}

/// Spares the keys of a processor that is not known from being reported as well.
fn declare_all(section: &Section) {
    section.declare(FAILOVER_KEYS);
    section.declare(LOAD_BALANCE_KEYS);
}

fn by_priority(
    section: &Section,
    listed: &[String],
    mut members: Vec<Member>,
) -> Result<Vec<Member>, Invalid> {
    let priorities = BTreeMap::from_iter(section.family(PRIORITY)?);
    for sink in priorities.keys().filter(|sink| !listed.contains(sink)) {
        section.warn(PRIORITY.of(sink), format_args!("`{sink}` is not in the group"));
    }
    members.sort_by_key(|member| Reverse(priorities.get(&member.sink).map_or(-1, |it| *it)));
    if let Some(Member { sink, channel }) =
        members.iter().find(|it| it.channel != members[0].channel)
    {
        let first = &members[0].sink;
        let message = format!("sink `{sink}` drains `{channel}` only while `{first}` is failing");
        report(
            section,
            Problem::warning(message).help("give the group's sinks the same `channel`"),
        );
    }
    Ok(members)
}
