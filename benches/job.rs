//! The main job against the speed of the disk: `cargo bench --bench job`.
//!
//! The real binary runs `conf/taildir-to-files.conf`, which leaves every setting at Flume's default,
//! on a log of 200-byte lines. Its time runs from its start to its exit after the last line. The
//! floor is the time to write and sync the same bytes twice, side by side: over a reused log, and to
//! a growing output. Each run then repeats the job with three interceptors on its source.
//!
//! `FLUMERS_BENCH_DIR` chooses the disk (default: that of `target/`), `FLUMERS_BENCH_LINES` the size.

use std::error::Error;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::time::{Duration, Instant};
use std::{env, thread};

use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

type Result<T> = std::result::Result<T, Box<dyn Error>>;

const LINE_BYTES: usize = 200;
const RUNS: usize = 5;
const MIB: usize = 1 << 20;
/// The floor is measured with whichever of these is fastest on this disk.
const WRITE_SIZES: [usize; 4] = [MIB / 4, MIB, 4 * MIB, 16 * MIB];
const REUSED_LOG_BYTES: usize = 64 * MIB;
const TARGET_SHARE: f64 = 0.5;
const TARGET_RESIDENT_MIB: f64 = 48.0;
/// Of the plain job's rate.
const TARGET_INTERCEPTED_SHARE: f64 = 0.5;

const JOB: &str = include_str!("../conf/taildir-to-files.conf");
/// Every line has a match, and gets a header of its own.
const INTERCEPTORS: &str = r"
a1.sources.tail.interceptors = time host number
a1.sources.tail.interceptors.time.type = timestamp
a1.sources.tail.interceptors.host.type = host
a1.sources.tail.interceptors.number.type = regex_extractor
a1.sources.tail.interceptors.number.regex = ^(\\d+)\\s
a1.sources.tail.interceptors.number.serializers = s
a1.sources.tail.interceptors.number.serializers.s.name = number
";

struct Run {
    floor_seconds: f64,
    job: Usage,
    intercepted: Usage,
}

struct Usage {
    seconds: f64,
    cpu_seconds: f64,
    resident_mib: f64,
}

fn main() -> Result<()> {
    // `cargo test --all-targets` runs this too, unoptimised and without the flag.
    if !env::args().any(|arg| arg == "--bench") {
        return Ok(());
    }
    let lines = env::var("FLUMERS_BENCH_LINES").map_or(Ok(2_000_000), |lines| lines.parse())?;
    let parent = env::var_os("FLUMERS_BENCH_DIR").unwrap_or(env!("CARGO_TARGET_TMPDIR").into());
    let folder = TempDir::with_prefix_in("job-", parent)?;
    let folder = folder.path();
    refuse_memory(folder)?;

    let input = log_lines(lines);
    fs::create_dir(folder.join("logs"))?;
    write_synced(&folder.join("logs/app.log"), &input)?;
    write_synced(&folder.join("reused"), &vec![1; REUSED_LOG_BYTES])?;
    println!("{lines} lines of {LINE_BYTES} bytes in {}", folder.display());

    let write_size = best_write_size(folder, &input)?;
    let rate = |seconds: f64| lines as f64 / seconds;
    let mut runs = Vec::new();
    for number in 1..=RUNS {
        let floor_seconds = floor(folder, &input, write_size)?;
        let plain = job(folder, JOB, &input)?;
        let intercepted = job(folder, &[JOB, INTERCEPTORS].concat(), &input)?;
        let (floor_rate, job_rate) = (rate(floor_seconds), rate(plain.seconds));
        println!(
            "run {number}: floor {floor_rate:.0} lines/s, job {job_rate:.0} lines/s, with interceptors {:.0} lines/s",
            rate(intercepted.seconds)
        );
        runs.push(Run { floor_seconds, job: plain, intercepted });
    }

    let floor_rate = rate(median(&runs, |run| run.floor_seconds));
    let job_rate = rate(median(&runs, |run| run.job.seconds));
    let cpu = median(&runs, |run| run.job.cpu_seconds) * 1e6 / lines as f64;
    let resident = runs.iter().map(|run| run.job.resident_mib).fold(0.0, f64::max);
    let share = job_rate / floor_rate;
    println!("\nMedians of {RUNS} runs; each output equalled the input.");
    println!("floor          {floor_rate:.0} lines/s, in writes of {} KiB", write_size >> 10);
    println!("job            {job_rate:.0} lines/s");
    println!("share          {:.0}% (target: {:.0}%)", share * 100.0, TARGET_SHARE * 100.0);
    println!("CPU            {cpu:.2} s per million lines");
    println!(
        "peak resident  {resident:.1} MiB, the most of any run (target: {TARGET_RESIDENT_MIB})"
    );
    let intercepted_rate = rate(median(&runs, |run| run.intercepted.seconds));
    let intercepted_cpu = median(&runs, |run| run.intercepted.cpu_seconds) * 1e6 / lines as f64;
    let intercepted_share = intercepted_rate / job_rate;
    println!("\nWith timestamp, host and regex_extractor:");
    println!("job            {intercepted_rate:.0} lines/s");
    println!(
        "share          {:.0}% of the plain job (target: {:.0}%)",
        intercepted_share * 100.0,
        TARGET_INTERCEPTED_SHARE * 100.0
    );
    println!("CPU            {intercepted_cpu:.2} s per million lines");
    if share < TARGET_SHARE
        || resident > TARGET_RESIDENT_MIB
        || intercepted_share < TARGET_INTERCEPTED_SHARE
    {
        return Err("the job missed a target".into());
    }
    Ok(())
}

fn median(runs: &[Run], figure: impl Fn(&Run) -> f64) -> f64 {
    let mut figures: Vec<_> = runs.iter().map(figure).collect();
    figures.sort_by(f64::total_cmp);
    figures[figures.len() / 2]
}

fn refuse_memory(folder: &Path) -> Result<()> {
    const TMPFS_AND_RAMFS: [u32; 2] = [0x0102_1994, 0x8584_58f6];
    if TMPFS_AND_RAMFS.contains(&(rustix::fs::statfs(folder)?.f_type as u32)) {
        return Err("fsync is free in memory: set FLUMERS_BENCH_DIR to a folder on a disk".into());
    }
    Ok(())
}

fn log_lines(count: usize) -> Vec<u8> {
    let mut random = fastrand::Rng::with_seed(1);
    let mut text = Vec::with_capacity(count * LINE_BYTES);
    for number in 1..=count {
        text.extend(format!("{number} ").bytes());
        text.resize_with(number * LINE_BYTES - 1, || random.alphanumeric() as u8);
        text.push(b'\n');
    }
    text
}

fn write_synced(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let mut file = File::create(path)?;
    file.write_all(bytes)?;
    file.sync_all()
}

/// Finishes the disk's work on earlier deletions, so that the next measurement doesn't pay for it.
fn settle(folder: &Path) -> io::Result<()> {
    Ok(rustix::fs::syncfs(File::open(folder)?)?)
}

/// Tries each size twice, so that one slow moment of the disk can't lower the floor.
fn best_write_size(folder: &Path, input: &[u8]) -> io::Result<usize> {
    let mut best = (f64::INFINITY, 0);
    for size in WRITE_SIZES.repeat(2) {
        let seconds = floor(folder, input, size)?;
        if seconds < best.0 {
            best = (seconds, size);
        }
    }
    Ok(best.1)
}

fn floor(folder: &Path, input: &[u8], write_size: usize) -> io::Result<f64> {
    let log = File::options().write(true).open(folder.join("reused"))?;
    let output = File::create_new(folder.join("growing"))?;
    let write = |file: &File, wrap_at: usize| {
        input.chunks(write_size).enumerate().try_for_each(|(index, chunk)| {
            file.write_all_at(chunk, (index * write_size % wrap_at) as u64)?;
            file.sync_data()
        })
    };
    settle(folder)?;
    let started = Instant::now();
    thread::scope(|scope| {
        let log = scope.spawn(|| write(&log, REUSED_LOG_BYTES));
        write(&output, usize::MAX).and(log.join().expect("writing does not panic"))
    })?;
    let seconds = started.elapsed().as_secs_f64();
    fs::remove_file(folder.join("growing"))?;
    Ok(seconds)
}

struct Agent(Child);

impl Drop for Agent {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

fn job(folder: &Path, conf: &str, input: &[u8]) -> Result<Usage> {
    let (out, log) = (folder.join("out"), folder.join("agent.log"));
    fs::create_dir(&out)?;
    fs::write(folder.join("agent.conf"), conf)?;
    let mut command = Command::new(env!("CARGO_BIN_EXE_flumers"));
    command
        .args(["agent", "-n", "a1", "-f", "agent.conf"])
        .current_dir(folder)
        .stderr(File::create(&log)?);
    let failed = |what| format!("{what}: {}", fs::read_to_string(&log).unwrap_or_default());
    settle(folder)?;

    let (cpu_before, started) = (cpu_of_ended_children()?, Instant::now());
    let mut agent = Agent(command.spawn()?);
    let (mut delivered, mut changed) = (0, started);
    while delivered < input.len() as u64 {
        thread::sleep(Duration::from_millis(5));
        let now = files_in(&out)?.iter().flat_map(fs::metadata).map(|file| file.len()).sum();
        if now != delivered {
            (delivered, changed) = (now, Instant::now());
        } else if agent.0.try_wait()?.is_some() || changed.elapsed().as_secs() > 30 {
            return Err(failed("the agent stopped delivering").into());
        }
    }
    let resident_mib = peak_resident_mib(agent.0.id())?;
    kill_process(Pid::from_child(&agent.0), Signal::TERM)?;
    if !agent.0.wait()?.success() {
        return Err(failed("the agent did not stop cleanly").into());
    }
    let seconds = started.elapsed().as_secs_f64();
    let cpu_seconds = cpu_of_ended_children()? - cpu_before;

    let mut rest = input;
    for file in files_in(&out)? {
        rest = rest.strip_prefix(&fs::read(file)?[..]).ok_or("the output is not the input")?;
    }
    if !rest.is_empty() {
        return Err("the output is incomplete".into());
    }
    fs::remove_dir_all(out)?;
    fs::remove_dir_all(folder.join("state"))?;
    Ok(Usage { seconds, cpu_seconds, resident_mib })
}

/// The files of one agent's run in the order written: their names differ only in a counter.
fn files_in(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let files = fs::read_dir(folder)?.map(|entry| Ok(entry?.path()));
    let mut files = files.collect::<io::Result<Vec<_>>>()?;
    files.sort_by_key(|path| (path.as_os_str().len(), path.clone()));
    Ok(files)
}

fn peak_resident_mib(pid: u32) -> Result<f64> {
    let status = fs::read_to_string(format!("/proc/{pid}/status"))?;
    let kib = status.split_whitespace().skip_while(|word| *word != "VmHWM:").nth(1);
    Ok(kib.ok_or("the kernel reports no VmHWM")?.parse::<f64>()? / 1024.0)
}

/// User and system time: the fields `cutime` and `cstime` of proc(5), in hundredths of a second.
fn cpu_of_ended_children() -> Result<f64> {
    let stat = fs::read_to_string("/proc/self/stat")?;
    let after_name = stat.rsplit(')').next().unwrap_or_default().split_whitespace();
    after_name.skip(13).take(2).map(|ticks| Ok(ticks.parse::<f64>()? / 100.0)).sum()
}
