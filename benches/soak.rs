//! An hour of failures: `cargo bench --bench soak`, as root. `FLUMERS_SOAK_MINUTES` and
//! `FLUMERS_SEED` change it.
//!
//! Three edges spread rotating logs over two collectors, which write to HDFS. Agents are killed and
//! reloaded at random, and one edge and one collector share a disk that fills and frees. Every line
//! must arrive once. The first edge is never killed, and what it uses must stay flat.
//! Its descriptors rise for five minutes, as rotated logs gather, so a short soak misses that target.

mod fixture;
#[allow(dead_code, unused_imports, reason = "the tests use the rest")]
#[path = "../tests/binary/support/mod.rs"]
mod support;

use std::collections::BTreeMap;
use std::path::Path;
use std::time::{Duration, Instant};
use std::{fs, thread};

use fastrand::Rng;
use fixture::{Result, Targets, median};
use support::lines::{Auditor, LogWriter, bytes_in};
use support::{FileSystem, Hadoop, Image, Process, Scratch, count_from_env, free_port, keys};

const LAYOUT: &str = include_str!("../conf/load-balance.conf");
const EDGES: [&str; 3] = ["steady", "cramped", "roomy"];
const COLLECTORS: [&str; 2] = ["north", "south"];
const ON_THE_IMAGE: [&str; 2] = ["cramped", "north"];
/// Of each edge.
const LINES_PER_SECOND: u64 = 3000;
const ROTATION: Duration = Duration::from_secs(10);
const KEPT_LOGS: u64 = 30;
const SAMPLING: Duration = Duration::from_secs(5);
const SAMPLES_PER_REPORT: usize = 60;
const RESOURCES: [&str; 4] = ["resident MiB", "descriptors", "threads", "channel MiB"];

struct Member {
    name: &'static str,
    conf: String,
    process: Option<Process>,
}

struct Soak<'a> {
    scratch: &'a Scratch,
    hadoop: Hadoop,
    members: Vec<Member>,
    auditors: [Auditor; 3],
    arrived: u64,
    counts: BTreeMap<&'static str, u64>,
}

fn main() -> Result<()> {
    if !fixture::is_wanted() {
        return Ok(());
    }
    let length = Duration::from_secs(60 * count_from_env("FLUMERS_SOAK_MINUTES", 60));
    let (scratch, lines) = (Scratch::new(), LINES_PER_SECOND * length.as_secs());
    let image = Image::holding(&scratch, FileSystem::Ext4, &ON_THE_IMAGE);
    let mut soak = Soak {
        scratch: &scratch,
        hadoop: Hadoop::start(&["large-blocks"]),
        members: members(),
        auditors: EDGES.map(|edge| Auditor::new(edge, lines)),
        arrived: 0,
        counts: BTreeMap::new(),
    };
    let samples = thread::scope(|scope| {
        for edge in EDGES {
            let folder = scratch.path(format!("logs/{edge}"));
            scope.spawn(move || write_log(&folder, edge, lines).unwrap());
        }
        soak.storm(&image, length)
    });
    soak.calm(3 * lines);

    let mut targets = Targets::default();
    println!("{:?}", soak.counts);
    for (edge, audit) in EDGES.iter().zip(soak.auditors.map(Auditor::finish)) {
        // Two collectors keep no order between them.
        println!("{edge}: {audit}");
        targets.at_most(
            "lost, repeated or torn",
            (audit.lost + audit.repeated + audit.torn) as f64,
            0.0,
        );
    }
    for (at, resource) in RESOURCES.iter().enumerate() {
        let sixths = samples.chunks(samples.len().div_ceil(6));
        let sixths = Vec::from_iter(sixths.map(|part| median(part, |sample| sample[at])));
        println!("{resource}, by sixths of the time: {sixths:.1?}");
        // The first is its warm-up.
        targets.at_most("the last / the second", sixths[sixths.len() - 1] / sixths[1], 1.25);
    }
    targets.verdict()
}

fn members() -> Vec<Member> {
    let ports = COLLECTORS.map(|_| free_port().to_string());
    let member = |name, role: &str, settings: String| {
        let conf = LAYOUT.replace("4141", &ports[0]).replace("4142", &ports[1]);
        let conf =
            conf.replace("state/", &format!("{name}/")).replace(&format!("\n{role}."), "\na1.");
        let settings = format!("channels.disk.minimumRequiredSpace=1048576;{settings}");
        Member { name, conf: conf + &*keys("a1.", &settings), process: None }
    };
    let edges = EDGES.map(|name| {
        let tail = "sources.tail";
        member(
            name,
            "edge",
            format!("{tail}.filegroups.app=logs/{name}/.*;{tail}.headers.app.edge={name}"),
        )
    });
    let collectors = COLLECTORS.iter().zip(&ports).map(|(name, port)| {
        let hdfs = format!("path=/soak/%{{edge}};filePrefix={name};fileType=DataStream;rollInterval=15;rollSize=0;rollCount=0;retryInterval=2");
        let hdfs = keys("sinks.hdfs.hdfs.", &hdfs).replace('\n', ";");
        let settings = format!("sources.in.port={port};sinks=hdfs;sinks.hdfs.type=hdfs;sinks.hdfs.channel=disk;{hdfs}");
        member(name, "collector", settings)
    });
    edges.into_iter().chain(collectors).collect()
}

fn write_log(folder: &Path, edge: &str, lines: u64) -> std::io::Result<()> {
    let (mut log, started) = (LogWriter::create(folder, edge)?, Instant::now());
    let (mut written, mut rotations) = (0, 0);
    while written < lines {
        thread::sleep(Duration::from_millis(50));
        let due = lines.min(started.elapsed().as_millis() as u64 * LINES_PER_SECOND / 1000);
        log.append(due - std::mem::replace(&mut written, due))?;
        if started.elapsed().as_secs() / ROTATION.as_secs() > rotations {
            log.rotate()?;
            rotations += 1;
            if rotations > KEPT_LOGS {
                fs::remove_file(folder.join(format!("{edge}.log.{}", rotations - KEPT_LOGS)))?;
            }
        }
    }
    Ok(())
}

impl Soak<'_> {
    /// Gives samples of the steady edge's [`RESOURCES`].
    fn storm(&mut self, image: &Image<'_>, length: Duration) -> Vec<[f64; 4]> {
        let (mut random, started) =
            (Rng::with_seed(count_from_env("FLUMERS_SEED", 1)), Instant::now());
        let (mut samples, mut full_until) = (Vec::new(), None);
        while started.elapsed() < length {
            self.ensure_running(full_until.is_some());
            thread::sleep(Duration::from_millis(random.u64(..3000)));
            match random.u32(..60) {
                0..20 => {
                    self.members[random.usize(1..5)].process = None;
                    self.count("kills");
                    thread::sleep(Duration::from_millis(random.u64(..1000)));
                }
                20..30 => self.reload(random.usize(..5), &mut random),
                30 if full_until.is_none() => {
                    full_until = Some(Instant::now() + Duration::from_secs(random.u64(5..30)));
                    self.count("full disks");
                }
                _ => {}
            }
            if full_until.take_if(|until| *until < Instant::now()).is_some() {
                self.ensure_running(true);
                image.free();
            } else if full_until.is_some() {
                image.fill();
            }
            if started.elapsed() > SAMPLING * samples.len() as u32 {
                let used = self.sample();
                samples.push(used);
                self.collect();
                if samples.len() % SAMPLES_PER_REPORT == 0 {
                    let minutes = started.elapsed().as_secs() / 60;
                    println!(
                        "{minutes} min: {} lines, {used:.1?}, {:?}",
                        self.arrived, self.counts
                    );
                }
            }
        }
        self.ensure_running(full_until.is_some());
        image.free();
        samples
    }

    /// Lets all lines arrive, and then drains each agent, so that no repeat can still be on its way.
    fn calm(&mut self, lines: u64) {
        let started = Instant::now();
        while self.arrived < lines && started.elapsed().as_secs() < 600 {
            self.ensure_running(false);
            thread::sleep(Duration::from_secs(1));
            self.collect();
        }
        for process in self.members.iter_mut().flat_map(|member| &mut member.process) {
            support::run(self.scratch, &format!("drain --pid {}", process.id()), 0);
            assert!(process.wait_for_exit().success());
        }
        self.collect();
        assert_eq!(self.hadoop.list("/soak"), BTreeMap::new(), "files are unfinished");
    }

    /// Only a full disk may keep an agent from starting, and nothing may end one.
    fn ensure_running(&mut self, is_full: bool) {
        for Member { name, conf, process } in &mut self.members {
            if let Some(ended) = process.take_if(|it| !it.is_running()) {
                let log = ended.stderr();
                assert!(is_full && !log.contains("agent `a1` started"), "{name} ended: {log}");
                *self.counts.entry("starts refused on a full disk").or_default() += 1;
            }
            if process.is_none() {
                let file = format!("{name}.conf");
                self.scratch.write(&file, &*conf);
                let mut command = self.scratch.command(&["agent", "-n", "a1", "-f", &file, "-c"]);
                command.arg(self.hadoop.path("site"));
                *process = Some(Process::start(command));
            }
        }
    }

    /// Changes a key of a source, a sink or a channel.
    fn reload(&mut self, member: usize, random: &mut Rng) {
        let edges = ["sources.tail.batchSize", "sinks.one.batch-size", "channels.disk.keep-alive"];
        let collectors =
            ["sources.in.maxConnections", "sinks.hdfs.hdfs.batchSize", "channels.disk.keep-alive"];
        let key = if member < EDGES.len() { edges } else { collectors }[random.usize(..3)];
        let Member { name, conf, .. } = &self.members[member];
        self.scratch.write("next", format!("{conf}a1.{key} = {}\n", random.u32(10..1000)));
        fs::rename(self.scratch.path("next"), self.scratch.path(format!("{name}.conf"))).unwrap();
        self.count("reloads");
    }

    /// Audits the finished files, and deletes them.
    fn collect(&mut self) {
        let is_finished = |path: &String| !path.ends_with(".tmp") && !path.contains("/.");
        for path in self.hadoop.list("/soak").into_keys().filter(is_finished) {
            let edge = EDGES.iter().position(|edge| path.contains(edge)).unwrap();
            let text = self.hadoop.read(&path);
            self.auditors[edge].read(&text[..]).unwrap();
            self.arrived += memchr::memchr_iter(b'\n', &text).count() as u64;
            self.hadoop.ask(&format!("delete {path}"));
            self.count("files");
        }
    }

    fn sample(&self) -> [f64; 4] {
        let home = format!("/proc/{}", self.members[0].process.as_ref().unwrap().id());
        let status = fs::read_to_string(format!("{home}/status")).unwrap();
        let field = |name| -> f64 {
            status
                .split_whitespace()
                .skip_while(|word| *word != name)
                .nth(1)
                .unwrap()
                .parse()
                .unwrap()
        };
        let descriptors = fs::read_dir(format!("{home}/fd")).unwrap().count() as f64;
        let channel = bytes_in(&self.scratch.path("steady/data")) as f64 / f64::from(1 << 20);
        [field("VmRSS:") / 1024.0, descriptors, field("Threads:"), channel]
    }

    fn count(&mut self, what: &'static str) {
        *self.counts.entry(what).or_default() += 1;
    }
}
