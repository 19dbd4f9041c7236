//! What the benchmarks of the real binary share.
//!
//! `FLUMERS_BENCH_DIR` chooses the disk (default: that of `target/`), `FLUMERS_BENCH_LINES` the size.

#![allow(dead_code, reason = "each benchmark uses a part")]

pub mod disk;

use std::error::Error;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::time::{Duration, Instant};
use std::{env, thread};

use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

pub type Result<T> = std::result::Result<T, Box<dyn Error>>;

pub const LINE_BYTES: usize = 200;
/// A line's second word is its number modulo this.
pub const BUCKETS: usize = 500;
pub const RUNS: usize = 5;
pub const FLUMERS: &str = env!("CARGO_BIN_EXE_flumers");
pub const MAIN_JOB: &str = include_str!("../../conf/taildir-to-files.conf");

/// A folder on a real disk, whose `logs/app.log` holds `input`.
pub struct Rig {
    folder: TempDir,
    pub lines: usize,
    pub input: Vec<u8>,
}

pub struct Usage {
    pub lines_per_second: f64,
    pub cpu_seconds_per_million: f64,
    /// The peak of the largest agent.
    pub resident_mib: f64,
}

/// `cargo test --all-targets` runs benchmarks too, unoptimised and without the flag.
pub fn is_wanted() -> bool {
    env::args().any(|arg| arg == "--bench")
}

impl Rig {
    pub fn new() -> Result<Rig> {
        let lines = env::var("FLUMERS_BENCH_LINES").map_or(Ok(2_000_000), |lines| lines.parse())?;
        let parent = env::var_os("FLUMERS_BENCH_DIR").unwrap_or(env!("CARGO_TARGET_TMPDIR").into());
        let mut rig =
            Rig { folder: TempDir::with_prefix_in("bench-", parent)?, lines, input: Vec::new() };
        refuse_memory(rig.folder.path())?;
        rig.load(lines, LINE_BYTES, 1)?;
        println!("{lines} lines of {LINE_BYTES} bytes in {}", rig.folder.path().display());
        Ok(rig)
    }

    /// Replaces the input, and deals it to so many files.
    pub fn load(&mut self, lines: usize, line_bytes: usize, files: usize) -> io::Result<()> {
        (self.lines, self.input) = (lines, log(lines, line_bytes));
        self.empty("logs")?;
        for (at, part) in self.input.chunks(lines.div_ceil(files).max(1) * line_bytes).enumerate() {
            let suffix = if at == 0 { String::new() } else { format!(".{at}") };
            fs::write(self.path(&format!("logs/app.log{suffix}")), part)?;
        }
        self.reset()
    }

    fn empty(&self, folder: &str) -> io::Result<()> {
        let folder = self.path(folder);
        if folder.exists() {
            fs::remove_dir_all(&folder)?;
        }
        fs::create_dir(folder)
    }

    /// A program that works in the rig's folder, and finds only its agents.
    pub fn command(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command.current_dir(self.path("")).env("FLUMERS_RUNTIME_DIR", self.path("run"));
        command.env("STATE_DIRECTORY", self.path(""));
        command
    }

    /// What `flumers status` says of the one agent's first channel.
    pub fn channel_figure(&self, name: &str) -> io::Result<u64> {
        let status = self.command(FLUMERS).args(["status", "--json"]).output()?.stdout;
        let status: serde_json::Value = serde_json::from_slice(&status).unwrap_or_default();
        thread::sleep(Duration::from_millis(20));
        Ok(status["channels"][0][name].as_u64().unwrap_or(0))
    }

    /// Runs a job without its sinks, until its channel holds `events`.
    pub fn fill_channel(&self, conf: &str, events: usize) -> Result<Agent> {
        let conf = format!("{conf}a1.sinks =\na1.channels.disk.capacity = {}\n", i32::MAX);
        let agent = self.start(&conf, "a1")?;
        wait_for(events as u64, || self.channel_figure("waiting"))
            .map_err(|it| agent.failure(it))?;
        Ok(agent)
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// Removes what the last run left, and lets the disk finish that before the next is timed.
    pub fn reset(&self) -> io::Result<()> {
        self.empty("out").and(self.empty("state"))?;
        Ok(rustix::fs::syncfs(File::open(self.folder.path())?)?)
    }

    /// Starts the agent `name`. It finds Hadoop's site files, if any, in `site/`.
    pub fn start(&self, conf: &str, name: &str) -> io::Result<Agent> {
        self.start_with(conf, name, &[])
    }

    pub fn start_with(&self, conf: &str, name: &str, flags: &[String]) -> io::Result<Agent> {
        let file = format!("{name}.conf");
        fs::write(self.path(&file), conf)?;
        let mut command = self.command(FLUMERS);
        self.spawn(command.args(["agent", "-n", name, "-f", &file, "-c", "site"]).args(flags), name)
    }

    pub fn spawn(&self, command: &mut Command, name: &str) -> io::Result<Agent> {
        let log = self.path(&format!("{name}.log"));
        let file = File::create(&log)?;
        Ok(Agent { child: command.stdout(file.try_clone()?).stderr(file).spawn()?, log })
    }

    /// Times agents from their start until `delivered` counts all of the input and they have exited.
    pub fn time(
        &self,
        conf: &str,
        names: &[&str],
        delivered: impl FnMut() -> io::Result<u64>,
    ) -> Result<Usage> {
        self.reset()?;
        self.time_from_here(conf, names, delivered)
    }

    /// As `time`, with the channel and the output as they are.
    pub fn time_from_here(
        &self,
        conf: &str,
        names: &[&str],
        delivered: impl FnMut() -> io::Result<u64>,
    ) -> Result<Usage> {
        let (cpu_before, started) = (cpu_in("/proc/self/stat", CUTIME)?, Instant::now());
        let mut agents = Vec::<Agent>::new();
        for name in names {
            // Senders come last, and would back off from a collector that is not up yet.
            if let Some(collector) = agents.last() {
                collector.wait_for_log("listening on")?;
            }
            agents.push(self.start(conf, name)?);
        }
        wait_for(self.input.len() as u64, delivered).map_err(|error| agents[0].failure(error))?;
        let mut resident_mib = 0f64;
        while let Some(agent) = agents.pop() {
            resident_mib = resident_mib.max(agent.stop()?);
        }
        Ok(Usage {
            lines_per_second: self.lines as f64 / started.elapsed().as_secs_f64(),
            cpu_seconds_per_million: (cpu_in("/proc/self/stat", CUTIME)? - cpu_before) * 1e6
                / self.lines as f64,
            resident_mib,
        })
    }

    /// As `time`, for a job whose files in `out/` must then equal the input.
    pub fn time_into_files(&self, conf: &str, names: &[&str]) -> Result<Usage> {
        let usage = self.time(conf, names, || self.bytes_out())?;
        require(self.output()? == self.input, "the output is not the input")?;
        Ok(usage)
    }

    pub fn bytes_out(&self) -> io::Result<u64> {
        Ok(files_under(&self.path("out"))?.iter().flat_map(fs::metadata).map(|it| it.len()).sum())
    }

    pub fn output(&self) -> io::Result<Vec<u8>> {
        let files = files_under(&self.path("out"))?.into_iter().map(fs::read);
        Ok(files.collect::<io::Result<Vec<_>>>()?.concat())
    }
}

pub struct Agent {
    child: Child,
    log: PathBuf,
}

impl Agent {
    pub fn wait_for_log(&self, text: &str) -> Result<()> {
        let is_there = || Ok(fs::read_to_string(&self.log)?.contains(text).into());
        wait_for(1, is_there).map_err(|error| self.failure(error))
    }

    pub fn open_sockets(&self) -> io::Result<u64> {
        let open = fs::read_dir(format!("/proc/{}/fd", self.child.id()))?.flatten();
        let targets = open.flat_map(|entry| fs::read_link(entry.path()));
        Ok(targets.filter(|it| it.to_string_lossy().starts_with("socket:")).count() as u64)
    }

    /// User and system time so far.
    pub fn cpu_seconds(&self) -> Result<f64> {
        cpu_in(&format!("/proc/{}/stat", self.child.id()), UTIME)
    }

    pub fn peak_mib(&self) -> Result<f64> {
        self.mib("VmHWM:")
    }

    pub fn resident_mib(&self) -> Result<f64> {
        self.mib("VmRSS:")
    }

    fn mib(&self, field: &str) -> Result<f64> {
        let status = fs::read_to_string(format!("/proc/{}/status", self.child.id()))?;
        let kib = status.split_whitespace().skip_while(|word| *word != field).nth(1);
        Ok(kib.ok_or("the kernel reports no memory size")?.parse::<f64>()? / 1024.0)
    }

    /// Stops it cleanly, and gives its peak resident size in MiB.
    pub fn stop(mut self) -> Result<f64> {
        let peak = self.peak_mib()?;
        kill_process(Pid::from_child(&self.child), Signal::TERM)?;
        match self.child.wait()?.success() {
            true => Ok(peak),
            false => Err(self.failure("the agent did not stop cleanly".into())),
        }
    }

    pub fn failure(&self, error: Box<dyn Error>) -> Box<dyn Error> {
        eprintln!("{}", fs::read_to_string(&self.log).unwrap_or_default());
        error
    }
}

/// `kill -9`.
impl Drop for Agent {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// Polls `count` until it reaches `goal`, for as long as it moves.
pub fn wait_for(goal: u64, mut count: impl FnMut() -> io::Result<u64>) -> Result<()> {
    let (mut last, mut changed) = (0, Instant::now());
    while last < goal {
        thread::sleep(Duration::from_millis(5));
        match count()? {
            now if now != last => (last, changed) = (now, Instant::now()),
            _ => require(changed.elapsed().as_secs() < 120, &format!("stuck at {last} of {goal}"))?,
        }
    }
    Ok(())
}

pub fn require(holds: bool, otherwise: &str) -> Result<()> {
    if holds { Ok(()) } else { Err(otherwise.into()) }
}

pub fn median<T>(runs: &[T], figure: impl Fn(&T) -> f64) -> f64 {
    let mut figures: Vec<_> = runs.iter().map(figure).collect();
    figures.sort_by(f64::total_cmp);
    figures[figures.len() / 2]
}

/// Prints a job's medians and its largest peak, and returns them.
pub fn summarize(job: &str, runs: &[Usage]) -> Usage {
    let rate = median(runs, |run| run.lines_per_second);
    let cpu = median(runs, |run| run.cpu_seconds_per_million);
    let resident = runs.iter().map(|run| run.resident_mib).fold(0.0, f64::max);
    let each = Vec::from_iter(runs.iter().map(|run| run.lines_per_second as u64));
    println!(
        "{job:<24}{rate:>9.0} lines/s, {cpu:.2} CPU s per million, {resident:.1} MiB {each:?}"
    );
    Usage { lines_per_second: rate, cpu_seconds_per_million: cpu, resident_mib: resident }
}

/// Prints each figure beside its target, and remembers a miss for the end.
#[derive(Default)]
pub struct Targets {
    missed: bool,
}

impl Targets {
    pub fn at_least(&mut self, what: &str, figure: f64, target: f64) {
        // A rate over a count or a time of zero is infinite, and measures nothing.
        let is_met = figure.is_finite() && figure >= target;
        self.note(is_met, format!("{what}: {figure:.2}, at least {target:.2}"));
    }

    pub fn at_most(&mut self, what: &str, figure: f64, target: f64) {
        self.note(figure <= target, format!("{what}: {figure:.2}, at most {target:.2}"));
    }

    fn note(&mut self, is_met: bool, text: String) {
        println!("{} {text}", if is_met { "met   " } else { "MISSED" });
        self.missed |= !is_met;
    }

    pub fn verdict(self) -> Result<()> {
        require(!self.missed, "a target was missed")
    }
}

pub fn sorted_lines(text: &[u8]) -> Vec<&[u8]> {
    let mut lines = Vec::from_iter(text.chunks(LINE_BYTES));
    lines.sort_unstable();
    lines
}

pub fn write_synced(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let mut file = File::create(path)?;
    file.write_all(bytes)?;
    file.sync_all()
}

fn refuse_memory(folder: &Path) -> Result<()> {
    const TMPFS_AND_RAMFS: [u32; 2] = [0x0102_1994, 0x8584_58f6];
    let is_disk = !TMPFS_AND_RAMFS.contains(&(rustix::fs::statfs(folder)?.f_type as u32));
    require(is_disk, "fsync is free in memory: set FLUMERS_BENCH_DIR to a folder on a disk")
}

fn log(lines: usize, line_bytes: usize) -> Vec<u8> {
    let mut random = fastrand::Rng::with_seed(1);
    let mut text = Vec::with_capacity(lines * line_bytes);
    for number in 1..=lines {
        text.extend(format!("{number} {} ", number % BUCKETS).bytes());
        text.resize_with(number * line_bytes - 1, || random.alphanumeric() as u8);
        text.push(b'\n');
    }
    text
}

/// A folder's files are in the order written: their names differ only in a counter.
fn files_under(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for entry in fs::read_dir(folder)? {
        match entry? {
            entry if entry.file_type()?.is_dir() => files.extend(files_under(&entry.path())?),
            entry => files.push(entry.path()),
        }
    }
    files.sort_by_key(|path| (path.as_os_str().len(), path.clone()));
    Ok(files)
}

/// Fields of proc(5)'s `stat`, counted from after the name: a process's own user time, and that of
/// its ended children. System time follows each.
const UTIME: usize = 11;
const CUTIME: usize = 13;

fn cpu_in(stat: &str, field: usize) -> Result<f64> {
    let stat = fs::read_to_string(stat)?;
    let after_name = stat.rsplit(')').next().unwrap_or_default().split_whitespace();
    after_name.skip(field).take(2).map(|ticks| Ok(ticks.parse::<f64>()? / 100.0)).sum()
}
