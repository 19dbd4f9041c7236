//! The supervisor on real threads, with components that misbehave on demand and a simulated disk.

use std::collections::BTreeMap;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::agent::{Agent, LifecycleState};
use crate::channel::Edits;
use crate::component::{Failure, Progress, Sink, SinkContext, Source};
use crate::config::Section;
use crate::disk::sim::{Call, Fault, SimDisk};
use crate::host::{Host, SystemClock};

/// What a test's components do at each step, and what they have seen.
#[derive(Default)]
struct Script {
    step: Mutex<Option<Step>>,
    /// When each life of a `scripted` source began.
    starts: Mutex<Vec<Instant>>,
    /// The numbers that each `collect` sink has had acknowledged, or may have.
    collected: Mutex<BTreeMap<String, Vec<u64>>>,
}

type Step = Box<dyn FnMut() -> Result<Progress, Failure> + Send>;

struct Scripted(Arc<Script>);

impl Source for Scripted {
    fn step(&mut self) -> Result<Progress, Failure> {
        self.0.step.lock().as_mut().map_or(Ok(Progress::Idle), |step| step())
    }
}

/// An exactly-once sink: it commits the length of its list, and cuts the list back when it starts.
struct Collect(Arc<Script>, SinkContext);

impl Collect {
    fn start(script: &Arc<Script>, context: SinkContext) -> Result<Collect, Failure> {
        let state = context.consumer.state()?;
        let length = state.get(&b"length"[..]).map_or(0, |text| number(text) as usize);
        script.collected.lock().entry(context.name.clone()).or_default().truncate(length);
        Ok(Collect(Arc::clone(script), context))
    }
}

impl Sink for Collect {
    fn step(&mut self) -> Result<Progress, Failure> {
        let Collect(script, SinkContext { name, consumer, .. }) = self;
        let Some(events) = consumer.next_events(50)? else { return Ok(Progress::Idle) };
        let mut collected = script.collected.lock();
        let numbers = collected.entry(name.clone()).or_default();
        numbers.extend(events.iter().map(|event| number(event.body())));
        let length = numbers.len().to_string();
        drop(collected);
        consumer.submit(Edits::new().set("length", length))?.wait()?;
        Ok(Progress::Busy)
    }
}

fn number(text: &[u8]) -> u64 {
    str::from_utf8(text).unwrap().parse().unwrap()
}

impl Script {
    fn new(step: impl FnMut() -> Result<Progress, Failure> + Send + 'static) -> Arc<Script> {
        Arc::new(Script { step: Mutex::new(Some(Box::new(step))), ..Script::default() })
    }

    /// Starts an agent from settings that are separated by `|` and lack the `a1.`.
    fn launch(self: &Arc<Self>, host: &Host, settings: &str) -> Agent {
        let text: String =
            settings.split('|').map(|line| format!("a1.{}\n", line.trim())).collect();
        let mut builder = Agent::builder("a1").text(text);
        let script = Arc::clone(self);
        let configure = move |_: &Section| Ok(Arc::clone(&script));
        builder.registry.source(["scripted", ""], &[], configure.clone(), |script, _| {
            script.starts.lock().push(Instant::now());
            Ok::<_, Failure>(Scripted(Arc::clone(script)))
        });
        builder.registry.sink(["collect", ""], &[], configure, Collect::start);
        let (plan, problems) = builder.plan();
        assert!(problems.is_empty(), "{problems}");
        Agent::launch(host, plan.unwrap()).unwrap()
    }

    fn collected(&self, sink: &str) -> Vec<u64> {
        self.collected.lock().get(sink).cloned().unwrap_or_default()
    }
}

#[track_caller]
fn wait_until(mut condition: impl FnMut() -> bool) {
    let began = Instant::now();
    while !condition() {
        assert!(began.elapsed() < Duration::from_secs(60), "timed out");
        std::thread::sleep(Duration::from_millis(2));
    }
}

/// A scripted source beside a sound flow of 500 numbers.
const BESIDE_A_FLOW: &str =
    "sources = odd seq | channels = c | sinks = k | channels.c.type = memory
    | sources.odd.type = scripted | sources.odd.channels = c
    | sources.seq.type = seq | sources.seq.totalEvents = 500 | sources.seq.channels = c
    | sinks.k.type = collect | sinks.k.channel = c";

#[test]
fn a_failing_or_panicking_component_restarts_with_back_off_while_the_rest_go_on() {
    let mut steps = 0;
    let script = Script::new(move || {
        steps += 1;
        match steps {
            1 | 3 => Err("it broke".into()),
            2 | 4 => panic!("it broke badly"),
            _ => Ok(Progress::Idle),
        }
    });
    let agent = script.launch(&Host::real(), BESIDE_A_FLOW);
    wait_until(|| script.starts.lock().len() == 5 && agent.state() == LifecycleState::Start);
    wait_until(|| script.collected("k").into_iter().eq(0..500));
    agent.stop().unwrap();
    for (pair, least) in script.starts.lock().windows(2).zip([50, 100, 200, 400]) {
        assert!(pair[1] - pair[0] >= Duration::from_millis(least));
    }
}

#[test]
fn a_component_that_keeps_failing_shows_as_an_error_and_stops_cleanly() {
    let agent = Script::new(|| Err("it broke".into())).launch(&Host::real(), BESIDE_A_FLOW);
    wait_until(|| agent.state() == LifecycleState::Error);
    agent.stop().unwrap();
}

#[test]
fn an_idle_source_follows_the_back_off_keys() {
    let (report, steps) = mpsc::channel();
    let script = Script::new(move || Ok(report.send(Instant::now()).map(|()| Progress::Idle)?));
    let keys = "| sources.odd.backoffSleepIncrement = 2 | sources.odd.maxBackoffSleep = 6";
    let agent = script.launch(&Host::real(), &[BESIDE_A_FLOW, keys].concat());
    // With the default keys, this many steps would take minutes.
    let next = || steps.recv_timeout(Duration::from_secs(4)).unwrap();
    let times: Vec<_> = std::iter::repeat_with(next).take(50).collect();
    for (pair, idle_steps) in times.windows(2).zip(1..) {
        assert!(pair[1] - pair[0] >= Duration::from_millis(6.min(2 * idle_steps)));
    }
    agent.stop().unwrap();
}

#[test]
fn stopping_does_not_wait_for_a_hung_component() {
    let (enter, entered) = mpsc::channel();
    let (_release, released) = mpsc::channel::<()>();
    let script = Script::new(move || {
        enter.send(())?;
        Ok(released.recv().map(|()| Progress::Idle)?)
    });
    let mut agent = script.launch(&Host::real(), BESIDE_A_FLOW);
    agent.stop_patience = Duration::from_millis(300);
    entered.recv().unwrap();
    let error = agent.stop().unwrap_err().to_string();
    assert!(error.starts_with("gave up waiting for source `odd`"), "{error}");
}

fn simulated_disk() -> (SimDisk, Host) {
    let disk = SimDisk::new(1, Arc::new(SystemClock::new()));
    let host = Host { disk: disk.process(), ..Host::real() };
    (disk, host)
}

fn file_channel(name: &str) -> String {
    let keys = ["type=file", "minimumRequiredSpace=1048576", "maxFileSize=65536", "capacity=100"];
    let dirs = [format!("dataDirs=/{name}/data"), format!("checkpointDir=/{name}/checkpoint")];
    let keys = keys.map(String::from).into_iter().chain(dirs);
    keys.map(|key| format!("| channels.{name}.{key}")).collect()
}

#[test]
fn failed_channels_recover_together_and_each_event_arrives_once() {
    let settings = format!(
        "sources = seq | channels = left right | sinks = kl kr {} {}
        | sources.seq.type = seq | sources.seq.batchSize = 7 | sources.seq.channels = left right
        | sinks.kl.type = collect | sinks.kl.channel = left
        | sinks.kr.type = collect | sinks.kr.channel = right",
        file_channel("left"),
        file_channel("right"),
    );
    let ((disk, host), script) = (simulated_disk(), Arc::<Script>::default());
    let agent = script.launch(&host, &settings);
    let progress = || script.collected("kl").len().min(script.collected("kr").len());
    for (failures, folder) in (1..).zip(["/left/data", "/right/data", "/right/data", "/left/data"])
    {
        disk.fault_next(Call::Sync, folder, Fault::Io);
        wait_until(|| disk.failed_syncs() == failures);
        let before = progress();
        wait_until(|| progress() > before + 300);
    }
    agent.stop().unwrap();
    for numbers in ["kl", "kr"].map(|sink| script.collected(sink)) {
        assert!(numbers.iter().copied().eq(0..numbers.len() as u64));
    }
    assert_eq!(disk.open_files(), 0);
}

#[test]
fn a_memory_channel_keeps_its_events_while_its_neighbour_recovers() {
    let settings = format!(
        "sources = seq | channels = disk memory | sinks = kd km {}
        | channels.memory.type = memory | channels.memory.capacity = 1000000
        | sources.seq.type = seq | sources.seq.batchSize = 7 | sources.seq.channels = disk memory
        | sinks.kd.type = collect | sinks.kd.channel = disk
        | sinks.km.type = collect | sinks.km.channel = memory",
        file_channel("disk"),
    );
    let ((disk, host), script) = (simulated_disk(), Arc::<Script>::default());
    let agent = script.launch(&host, &settings);
    wait_until(|| script.collected("km").len() > 100);
    disk.fault_next(Call::Sync, "/disk/data", Fault::Io);
    wait_until(|| disk.failed_syncs() == 1);
    let before = script.collected("kd").len();
    wait_until(|| ["kd", "km"].iter().all(|sink| script.collected(sink).len() > before + 300));
    agent.stop().unwrap();
    // A new memory channel would have cut this list back to nothing.
    for numbers in ["kd", "km"].map(|sink| script.collected(sink)) {
        assert!(numbers.iter().copied().eq(0..numbers.len() as u64));
    }
}
