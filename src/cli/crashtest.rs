//! `flumers crashtest`.

use std::io;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use tempfile::TempDir;
use tokio::signal::unix::{SignalKind, signal};

use super::output::{print, tell};
use crate::crashtest::live::{Failure, LiveTest, SyncTime};
use crate::crashtest::simulation::simulate;

/// Kill agents at random on one of your disks, and check that each line arrives exactly once
#[derive(clap::Args)]
pub(super) struct Args {
    /// Where to test. It works in a new subfolder, of about 50 MiB, and removes that
    #[arg(long, required_unless_present = "simulate")]
    dir: Option<PathBuf>,
    /// Use a disk in memory instead, which also loses power, fills up, fails and rots
    #[arg(long, conflicts_with = "dir")]
    simulate: bool,
    /// How many simulated runs to make, however long they take. Each has the next seed
    #[arg(long, value_name = "N", conflicts_with_all = ["dir", "duration"])]
    runs: Option<NonZeroUsize>,
    /// How long to go on, such as 30s, 5m or 1h
    #[arg(long, default_value = "10s", value_parser = super::agent_args::duration_or_zero)]
    duration: Duration,
    /// Chooses the random schedule [default: a new one]
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
}

/// A test's last line, without its first word.
type Verdict = Result<String, String>;

pub(super) fn run(args: Args) -> ExitCode {
    let seed = args.seed.unwrap_or_else(|| fastrand::u32(..).into());
    let verdict = match &args.dir {
        Some(dir) => on_disk(dir, args.duration, seed),
        None => simulated(args.runs, args.duration, seed),
    };
    match verdict {
        Ok(verdict) => say(&format!("PASS: {verdict}")),
        Err(verdict) => {
            say(&format!("FAIL: {verdict}"));
            ExitCode::FAILURE
        }
    }
}

fn on_disk(dir: &Path, duration: Duration, seed: u64) -> Verdict {
    let interrupted = watch_for_interrupts().map_err(|error| Failure::Io(error).to_string())?;
    let unusable = |error| format!("cannot test in {}: {error}", dir.display());
    let folder = TempDir::with_prefix_in("flumers-crashtest-", dir).map_err(unusable)?;
    let SyncTime { median, slowest } = SyncTime::measure(folder.path()).map_err(unusable)?;
    say(&format!(
        "Killing agents in {} for {duration:?}, with seed {seed}.\n\
         One fsync there takes {median:.2?} (median; slowest {slowest:.2?}).\n\
         This cannot prove safety under power loss, since kill -9 leaves the page cache intact.\n\
         That rests on the disk honouring fsync; --simulate tests the rest.",
        folder.path().display()
    ));

    let mut test = LiveTest::new(seed, &interrupted);
    let outcome = test.run(folder.path(), duration);
    test.last_words.iter().for_each(|line| tell(format_args!("agent: {line}")));
    if let Err(error) = folder.close() {
        tell(format_args!("warning: cannot remove the test's folder: {error}"));
    }
    match outcome {
        Ok(()) => Ok(format!("{} kills, {}", test.kills, test.audit)),
        Err(failure) => Err(format!("{} kills, {failure} (seed {seed})", test.kills)),
    }
}

fn simulated(runs: Option<NonZeroUsize>, duration: Duration, first: u64) -> Verdict {
    say(&format!("Simulating crashes and disk faults, from seed {first}. No real disk is used."));
    let began = Instant::now();
    let goes_on = |done| runs.map_or(began.elapsed() < duration, |runs| done < runs.get());
    let seeds = (0..).take_while(|&done| done == 0 || goes_on(done));
    match simulate(seeds.map(|done| first.wrapping_add(done as u64))) {
        Ok(coverage) => {
            say(&coverage.to_string());
            Ok(format!("{} simulated runs from seed {first} kept every promise", coverage.runs()))
        }
        Err(counterexample) => {
            say(&counterexample.to_string());
            Err(format!("the simulated run with seed {} broke a promise", counterexample.seed()))
        }
    }
}

fn say(lines: &str) -> ExitCode {
    print(|out| io::Write::write_fmt(out, format_args!("{lines}\n")))
}

/// A flag that Ctrl-C and its like raise, instead of ending the process before it has cleaned up.
fn watch_for_interrupts() -> io::Result<Arc<AtomicBool>> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build()?;
    let interrupted = Arc::new(AtomicBool::new(false));
    for kind in [SignalKind::interrupt(), SignalKind::terminate(), SignalKind::hangup()] {
        let (mut signal, flag) = (runtime.block_on(async { signal(kind) })?, interrupted.clone());
        runtime.spawn(async move {
            signal.recv().await;
            flag.store(true, Ordering::Relaxed);
        });
    }
    std::thread::Builder::new().spawn(move || runtime.block_on(std::future::pending::<()>()))?;
    Ok(interrupted)
}
