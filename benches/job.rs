//! The main job against the speed of the disk: `cargo bench --bench job`.
//!
//! The real binary runs `conf/taildir-to-files.conf`, which leaves every setting at Flume's default.
//! The floor is the time to write and sync the same bytes twice, side by side: over a reused log, and
//! to a growing output. Each run then repeats the job with three interceptors on its source.

mod rig;

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::time::Instant;
use std::{io, thread};

use rig::{MAIN_JOB, RUNS, Result, Rig, Targets, median, summarize, write_synced};

const MIB: usize = 1 << 20;
/// The floor is measured with whichever of these is fastest on this disk.
const WRITE_SIZES: [usize; 4] = [MIB / 4, MIB, 4 * MIB, 16 * MIB];
const REUSED_LOG_BYTES: usize = 64 * MIB;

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

fn main() -> Result<()> {
    if !rig::is_wanted() {
        return Ok(());
    }
    let rig = Rig::new()?;
    write_synced(&rig.path("reused"), &vec![1; REUSED_LOG_BYTES])?;
    let write_size = best_write_size(&rig)?;
    let (mut floors, mut plain, mut intercepted) = (Vec::new(), Vec::new(), Vec::new());
    for _ in 0..RUNS {
        floors.push(floor(&rig, write_size)?);
        plain.push(rig.time_into_files(MAIN_JOB, &["a1"])?);
        intercepted.push(rig.time_into_files(&[MAIN_JOB, INTERCEPTORS].concat(), &["a1"])?);
    }

    let floor = median(&floors, |rate| *rate);
    println!("{:<24}{floor:>9.0} lines/s, in writes of {} KiB", "floor", write_size >> 10);
    let plain = summarize("job", &plain);
    let intercepted = summarize("with interceptors", &intercepted);
    let mut targets = Targets::default();
    targets.at_least("job / floor", plain.lines_per_second / floor, 0.5);
    targets.at_most("job's resident MiB", plain.resident_mib, 48.0);
    let share = intercepted.lines_per_second / plain.lines_per_second;
    targets.at_least("with interceptors / job", share, 0.5);
    targets.verdict()
}

/// Tries each size twice, so that one slow moment of the disk can't lower the floor.
fn best_write_size(rig: &Rig) -> io::Result<usize> {
    let mut best = (0.0, 0);
    for size in WRITE_SIZES.repeat(2) {
        let rate = floor(rig, size)?;
        if rate > best.0 {
            best = (rate, size);
        }
    }
    Ok(best.1)
}

/// In lines a second.
fn floor(rig: &Rig, write_size: usize) -> io::Result<f64> {
    rig.reset()?;
    let log = File::options().write(true).open(rig.path("reused"))?;
    let output = File::create_new(rig.path("out/growing"))?;
    let write = |file: &File, wrap_at: usize| {
        rig.input.chunks(write_size).enumerate().try_for_each(|(index, chunk)| {
            file.write_all_at(chunk, (index * write_size % wrap_at) as u64)?;
            file.sync_data()
        })
    };
    let started = Instant::now();
    thread::scope(|scope| {
        let log = scope.spawn(|| write(&log, REUSED_LOG_BYTES));
        write(&output, usize::MAX).and(log.join().expect("writing does not panic"))
    })?;
    Ok(rig.lines as f64 / started.elapsed().as_secs_f64())
}
