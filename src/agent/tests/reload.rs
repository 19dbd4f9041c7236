//! Going from one plan to another.

use std::sync::{Arc, mpsc};
use std::time::Duration;

use super::fixture::{Script, file_channel, simulated_disk, wait_until};
use crate::agent::{Agent, LifecycleState};
use crate::component::Progress;
use crate::engine::disk::sim::{Call, Fault};
use crate::engine::host::Host;

/// A flow of 50 numbers, and a scripted source with a channel of its own.
const BASE: &str = "sources = odd seq | channels = c other | sinks = k
    | channels.c.type = memory | channels.other.type = memory
    | sources.odd.type = scripted | sources.odd.channels = other
    | sources.seq.type = seq | sources.seq.totalEvents = 50 | sources.seq.channels = c
    | sinks.k.type = collect | sinks.k.channel = c";

struct Running {
    script: Arc<Script>,
    agent: Agent,
}

impl Running {
    fn on(host: &Host, script: Arc<Script>, changes: &str) -> Running {
        Running { agent: script.launch(host, &format!("{BASE} {changes}")), script }
    }

    fn new(changes: &str) -> Running {
        Running::on(&simulated_disk().1, Arc::default(), changes)
    }

    /// What the reload changed, or why it was refused.
    fn reload(&mut self, changes: &str) -> String {
        let reloaded = self.agent.reload(self.script.plan(&format!("{BASE} {changes}")));
        reloaded.map_or_else(|error| format!("error: {error}"), |changes| changes.to_string())
    }

    #[track_caller]
    fn await_waiting(&self, channel: &str, events: u64) {
        let slot = self.agent.slots.named(channel);
        wait_until(|| slot.working().is_some_and(|it| it.stats().waiting == events));
    }

    #[track_caller]
    fn await_numbers(&self, sink: &str, numbers: std::ops::Range<u64>) {
        wait_until(|| self.script.collected(sink).into_iter().eq(numbers.clone()));
    }
}

#[test]
fn only_what_changed_restarts() {
    let second = "| sinks = k k2 | sinks.k2.type = null | sinks.k2.channel = other";
    let group = "| sinkgroups = g | sinkgroups.g.sinks = k2";
    let mut running = Running::new("");
    wait_until(|| running.script.starts.lock().len() == 1);
    for (changes, expected) in [
        ("| sources = seq odd | channels = other c", "nothing changed"),
        (second, "added sink `k2`"),
        (&format!("{second} | sinks.k2.batchSize = 5"), "restarted sink `k2`"),
        (&format!("{second} | sinks.k2.batchSize = 5 {group}"), "restarted sink `k2`"),
        ("", "removed sink `k2`"),
        (
            "| sources.seq.interceptors = i | sources.seq.interceptors.i.type = static",
            "restarted source `seq`",
        ),
        ("| channels.c.capacity = 500", "restarted source `seq`, channel `c`, sink `k`"),
        ("| sources = odd | sinks =", "removed source `seq`, channel `c`, sink `k`"),
    ] {
        assert_eq!(running.reload(changes), expected);
        wait_until(|| running.agent.state() == LifecycleState::Start);
    }
    running.agent.stop().unwrap();
    assert_eq!(running.script.starts.lock().len(), 1);
}

#[test]
fn a_memory_channel_keeps_its_events_and_takes_its_new_capacity() {
    let endless = "| sources.seq.totalEvents = 500 | sources.seq.batchSize = 1";
    let mut running = Running::new(&format!("{endless} | sinks ="));
    running.await_waiting("c", 100);
    running.reload(&format!("{endless} | sinks = | channels.c.capacity = 300"));
    running.await_waiting("c", 300);
    running.reload(&format!("{endless} | channels.c.capacity = 10"));
    running.await_numbers("k", 0..500);
}

#[test]
fn a_memory_channel_hands_its_events_and_cursors_to_the_one_that_takes_its_place() {
    let small = "| channels.c.capacity = 20 | channels.c.transactionCapacity = 20";
    let more = "| sources.seq.totalEvents = 80";
    let mut running = Running::new("| sinks =");
    running.await_waiting("c", 50);
    running.reload(&format!("{} {small} {more}", file_channel("c")));
    running.await_numbers("k", 0..80);

    let mut running = Running::new("| sinks.k.type = note");
    wait_until(|| running.script.deliveries.lock().len() == 50);
    running.reload(&format!(
        "{more} | channels = d other | channels.d.type = memory | sources.seq.channels = d
         | sinks.k.type = note | sinks.k.channel = d"
    ));
    wait_until(|| running.script.deliveries.lock().len() >= 80);
    assert_eq!(*running.script.deliveries.lock(), Vec::from_iter(0..80));
}

#[test]
fn a_memory_channel_that_was_removed_comes_back_empty() {
    let mut running = Running::new("| sinks =");
    running.await_waiting("c", 50);
    running.reload("| sinks = | sources = odd");
    running.reload("| sinks = | sources = odd | sources.odd.channels = c");
    running.await_waiting("c", 0);
}

#[test]
fn a_file_channel_keeps_its_events_when_it_is_changed_or_renamed() {
    let (disk, host) = simulated_disk();
    let in_files = file_channel("c");
    let mut running = Running::on(&host, Arc::default(), &format!("{in_files} | sinks ="));
    running.await_waiting("c", 50);
    let more = "| sources.seq.totalEvents = 150";
    running.reload(&format!("{in_files} {more} | sinks = | channels.c.capacity = 200"));
    running.await_waiting("c", 150);
    let renamed = in_files.replace("channels.c.", "channels.d.");
    running.reload(&format!(
        "{renamed} | channels = d other | sources.seq.channels = d | sinks.k.channel = d
         | sources.seq.totalEvents = 200"
    ));
    running.await_numbers("k", 0..200);
    running.agent.stop().unwrap();
    assert_eq!(disk.open_files(), 0);
}

#[test]
fn a_source_that_moves_to_another_channel_goes_on_where_it_was() {
    let both = [file_channel("c"), file_channel("other")].concat();
    let mut running = Running::new(&both);
    running.await_numbers("k", 0..50);
    running.reload(&format!(
        "{both} | sources.seq.channels = other | sources.seq.totalEvents = 80
         | sinks = k k2 | sinks.k2.type = collect | sinks.k2.channel = other"
    ));
    running.await_numbers("k2", 50..80);
}

#[test]
fn a_channel_that_cannot_open_leaves_the_old_plan_running() {
    let (disk, host) = simulated_disk();
    let endless = format!("{} | sources.seq.totalEvents = 1000000000", file_channel("c"));
    let mut running = Running::on(&host, Arc::default(), &endless);
    disk.fault_next(Call::Sync, "/new", Fault::Io);
    let moved = "| channels.c.dataDirs = /new/data | channels.c.checkpointDir = /new/checkpoint";
    let refusal = running.reload(&format!("{endless} {moved}"));
    assert!(refusal.starts_with("error: cannot open channel `c`"), "{refusal}");

    let before = running.script.collected("k").len();
    wait_until(|| running.script.collected("k").len() > before + 300);
    assert_eq!(running.reload(&endless), "nothing changed");
    running.agent.stop().unwrap();
    let numbers = running.script.collected("k");
    assert!(numbers.iter().copied().eq(0..numbers.len() as u64));
}

#[test]
fn even_when_lenient_an_error_stops_nothing_that_runs() {
    let mut running = Running::new("");
    let refusal = running.reload("| sinks.k.type = mistyped");
    assert_eq!(refusal, "error: its errors would stop sink `k`");
    let also_new = "| sinks = k k2 | sinks.k2.type = mistyped | sources.seq.totalEvents = 60";
    assert_eq!(running.reload(also_new), "restarted source `seq`");
    running.await_numbers("k", 0..60);
}

#[test]
fn a_hung_source_delays_only_its_own_successor() {
    let (enter, entered) = mpsc::channel();
    let (release, released) = mpsc::channel::<()>();
    let script = Script::new(move || {
        let _ = (enter.send(()), released.recv());
        Ok(Progress::Idle)
    });
    let mut running = Running::on(&Host::real(), script, "");
    running.agent.stop_timeout = Duration::from_millis(300);
    entered.recv().unwrap();
    let refusal = running.reload("| channels.other.capacity = 500");
    assert!(refusal.starts_with("error: gave up waiting for source `odd`"), "{refusal}");

    running.reload("| sources.odd.maxBackoffSleep = 9 | sources.seq.totalEvents = 60");
    running.await_numbers("k", 0..60);
    assert_eq!(running.script.starts.lock().len(), 1);
    drop(release);
    wait_until(|| running.script.starts.lock().len() == 2);
}

#[test]
fn random_reloads_among_disk_faults_lose_and_repeat_nothing() {
    let mut random = fastrand::Rng::with_seed(1);
    let channels = [file_channel("c"), file_channel("other")].concat();
    let settings = |random: &mut fastrand::Rng| {
        let [batch, left, right] = [(); 3].map(|()| random.u32(5..7));
        let sinks = random.choice(["k k2", "k k2", "k", "k2 k"]).unwrap();
        format!(
            "{channels} | sources = seq | sources.seq.channels = c other | sinks = {sinks}
             | sources.seq.totalEvents = 1000000000 | sources.seq.batchSize = {batch}
             | channels.c.capacity = {left}00 | channels.other.capacity = {right}00
             | sinks.k2.type = collect | sinks.k2.channel = other"
        )
    };
    let (disk, host) = simulated_disk();
    let mut running = Running::on(&host, Arc::default(), &settings(&mut random));
    for round in 0..40 {
        if round % 10 == 5 {
            disk.fault_next(
                Call::Sync,
                random.choice(["/c/data", "/other/data"]).unwrap(),
                Fault::Io,
            );
        }
        running.reload(&settings(&mut random));
        std::thread::sleep(Duration::from_micros(random.u64(..20_000)));
    }
    let last = format!("{} | sinks = k k2", settings(&mut random));
    wait_until(|| !running.reload(&last).starts_with("error"));
    let goal = running.script.collected("k").len() + 1000;
    wait_until(|| ["k", "k2"].iter().all(|sink| running.script.collected(sink).len() > goal));
    running.agent.stop().unwrap();
    for numbers in ["k", "k2"].map(|sink| running.script.collected(sink)) {
        assert!(numbers.iter().copied().eq(0..numbers.len() as u64));
    }
    assert_eq!(disk.open_files(), 0);
}
