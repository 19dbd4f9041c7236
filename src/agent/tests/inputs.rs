//! Cursors that follow what their sources read.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::fixture::{Script, file_channel};
use crate::agent::Plan;
use crate::agent::inputs::Inputs;
use crate::agent::slots::Slots;
use crate::component::Failure;
use crate::engine::channel::{Edits, Producer};
use crate::engine::disk::sim::{Fault, Survival};
use crate::engine::event::Batch;
use crate::engine::host::sim::Machine;

/// Sources such as `r1:http:80:c,d`, each with its name, type, port and channels.
fn plan(sources: &str) -> Plan {
    let mut settings =
        format!("channels = c d {} {} | sinks = k l", file_channel("c"), file_channel("d"));
    settings +=
        "| sinks.k.type = null | sinks.k.channel = c | sinks.l.type = null | sinks.l.channel = d";
    let mut names = Vec::new();
    for source in sources.split_whitespace() {
        let [name, kind, port, channels] = Vec::from_iter(source.split(':'))[..] else { panic!() };
        let channels = channels.replace(',', " ");
        for key in [
            format!("type={kind}"),
            format!("port={port}"),
            format!("channels={channels}"),
            "bind=localhost".into(),
        ] {
            settings += &format!("| sources.{name}.{key}");
        }
        names.push(name);
    }
    Arc::<Script>::default().plan(&format!("{settings} | sources = {}", names.join(" ")))
}

/// Opens the channels, and hands the cursors over as a start does.
fn open(machine: &Machine, plan: &Plan) -> Result<Slots, Failure> {
    let (host, mut slots) = (machine.host(), Slots::default());
    slots.rearrange(&host, &Plan::default(), plan).map_err(|error| error.to_string())?;
    let inputs = Inputs::new(&host);
    inputs.follow(plan, &slots);
    inputs.hand_over(None).map(|()| slots)
}

fn producers(plan: &Plan, slots: &Slots) -> BTreeMap<String, Producer> {
    let producer = |source: &crate::agent::plan::SourcePlan| {
        let channels = source.channels.iter().map(|name| slots.named(name).working().unwrap());
        (source.name.clone(), Producer::new(&source.name, &Vec::from_iter(channels)).unwrap())
    };
    plan.sources.iter().map(producer).collect()
}

/// A machine on which each of these sources has stored its own name as its cursor.
fn machine_after(sources: &str, seed: u64) -> Machine {
    let (machine, plan) = (Machine::new(seed), plan(sources));
    for (name, source) in producers(&plan, &open(&machine, &plan).unwrap()) {
        source.submit(Batch::new(), Edits::new().set("of", name)).unwrap().wait().unwrap();
    }
    machine
}

/// Whose cursor each of these sources starts with, in the order of their names.
fn owners(machine: &Machine, sources: &str) -> String {
    let plan = plan(sources);
    let owner = |source: Producer| {
        let cursor = source.cursor().unwrap();
        cursor.get(&b"of"[..]).map_or("-".into(), |name| String::from_utf8_lossy(name).into_owned())
    };
    let producers = producers(&plan, &open(machine, &plan).unwrap());
    Vec::from_iter(producers.into_values().map(owner)).join(" ")
}

const EDITS: [(&str, &str, &str); 11] = [
    ("a:http:1:c", "z:http:1:c", "a"),
    ("a:http:1:c", "z:http:1:d", "a"),
    ("a:http:1:c", "a:http:2:d", "a"),
    ("a:http:1:c,d", "z:http:1:c,d", "a"),
    ("a:http:1:c", "a:http:1:c z:http:1:d", "a -"),
    ("a:http:1:c b:http:2:c", "a:http:2:c b:http:1:c", "b a"),
    ("a:http:1:c b:http:2:d", "y:http:2:d z:http:1:c", "b a"),
    ("a:http:1:c b:http:1:d", "y:http:1:d z:http:1:c", "b a"),
    ("a:http:1:c b:http:1:d", "a:http:1:c", "a"),
    ("a:http:1:c", "a:netcat:1:c z:http:1:c", "- a"),
    ("a:http:1:c", "a:avro:1:c", "-"),
];

#[test]
fn a_cursor_follows_its_input_and_comes_back() {
    for (before, after, expected) in EDITS {
        let machine = machine_after(before, 1);
        let own = owners(&machine, before);
        for _ in 0..2 {
            assert_eq!(owners(&machine, after), expected, "{before} to {after}");
        }
        assert_eq!(owners(&machine, before), own, "{after} back to {before}");
    }
}

#[test]
fn a_crash_at_any_call_of_a_hand_over_loses_no_cursor() {
    for (before, after, expected) in EDITS {
        let plan = plan(after);
        let machine = machine_after(before, 0);
        let began = machine.disk.calls();
        let mut slots = Slots::default();
        slots.rearrange(&machine.host(), &Plan::default(), &plan).unwrap();
        let opening = machine.disk.calls() - began;
        for call in opening.. {
            let machine = machine_after(before, 0);
            let due = machine.disk.calls() + call;
            machine.disk.fault_at(due, Fault::Kill);
            let opened = open(&machine, &plan);
            if machine.disk.calls() <= due {
                assert!(opened.is_ok());
                break;
            }
            machine.disk.cut_power(if call % 2 == 0 {
                Survival::Nothing
            } else {
                Survival::Random
            });
            assert_eq!(owners(&machine, after), expected, "{before} to {after}, at call {call}");
        }
    }
}
