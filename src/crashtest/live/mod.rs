//! Kills real agents on a real disk, and audits what they delivered.
//!
//! The test runs in rounds, each in a new folder that is audited and deleted before the next, so
//! its use of the disk does not grow with its duration.

mod agent;
mod lines;

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::process::ExitStatus;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use agent::{Agent, INPUT, OUTPUT};
use lines::{Audit, LogWriter, bytes_in};

/// A round ends once its log has this size. The channel and the output may each hold as much.
const ROUND_BYTES: u64 = 16 << 20;
/// How long an agent may show no progress before it counts as stuck.
const TIMEOUT: Duration = Duration::from_secs(30);
const TICK: Duration = Duration::from_millis(1);

#[derive(Debug, thiserror::Error)]
pub(crate) enum Failure {
    #[error("{0}")]
    Inexact(Audit),
    #[error("an agent ended unexpectedly ({0})")]
    Exited(ExitStatus),
    #[error("an agent made no progress for {} seconds", TIMEOUT.as_secs())]
    Stuck,
    #[error("interrupted before the audit")]
    Interrupted,
    #[error("could not run the test: {0}")]
    Io(#[from] io::Error),
}

/// The time that a small overwrite takes to become durable.
pub(crate) struct SyncTime {
    pub median: Duration,
    pub slowest: Duration,
}

impl SyncTime {
    pub fn measure(folder: &Path) -> io::Result<SyncTime> {
        let file = File::create_new(folder.join("sync-probe"))?;
        let write = |fill| {
            let started = Instant::now();
            file.write_all_at(&[fill; 4096], 0)?;
            file.sync_data().map(|()| started.elapsed())
        };
        // The first write also allocates the block.
        write(0)?;
        let mut times = (1..=25).map(write).collect::<io::Result<Vec<_>>>()?;
        times.sort();
        Ok(SyncTime { median: times[times.len() / 2], slowest: times[times.len() - 1] })
    }
}

pub(crate) struct LiveTest<'a> {
    random: fastrand::Rng,
    interrupted: &'a AtomicBool,
    pub kills: u64,
    /// The audit of all finished rounds.
    pub audit: Audit,
    /// What the agents logged last, if the test failed.
    pub last_words: Vec<String>,
}

impl<'a> LiveTest<'a> {
    pub fn new(seed: u64, interrupted: &'a AtomicBool) -> LiveTest<'a> {
        let random = fastrand::Rng::with_seed(seed);
        LiveTest { random, interrupted, kills: 0, audit: Audit::default(), last_words: Vec::new() }
    }

    /// Kills agents inside `folder` for `duration`, and at least one.
    pub fn run(&mut self, folder: &Path, duration: Duration) -> Result<(), Failure> {
        let (started, folder) = (Instant::now(), folder.join("round"));
        let time_is_up = || started.elapsed() >= duration;
        loop {
            if let Err(failure) = self.round(&folder, time_is_up) {
                if !matches!(failure, Failure::Interrupted) {
                    self.last_words = Agent::last_words(&folder);
                }
                return Err(failure);
            }
            fs::remove_dir_all(&folder)?;
            if time_is_up() {
                return Ok(());
            }
        }
    }

    fn round(&mut self, folder: &Path, time_is_up: impl Fn() -> bool) -> Result<(), Failure> {
        Agent::prepare(folder)?;
        let mut log = LogWriter::create(&folder.join(INPUT), "app")?;
        loop {
            self.run_and_kill(folder, &mut log)?;
            self.kills += 1;
            if time_is_up() || log.bytes() >= ROUND_BYTES {
                break;
            }
        }
        // If the last line never came, the audit says more than that.
        let stuck = match self.drain(folder, &mut log) {
            Err(Failure::Stuck) => true,
            drained => drained.map(|()| false)?,
        };
        let written = self.audit.written;
        self.audit = log.audit(&folder.join(OUTPUT))?;
        self.audit.written += written;
        match (self.audit.is_exact(), stuck) {
            (false, _) => Err(Failure::Inexact(self.audit)),
            (true, true) => Err(Failure::Stuck),
            (true, false) => Ok(()),
        }
    }

    /// Kills one agent in four as it starts and recovers, and the others once they deliver.
    fn run_and_kill(&mut self, folder: &Path, log: &mut LogWriter) -> Result<(), Failure> {
        if self.random.u32(..4) == 0 {
            log.rotate()?;
        }
        log.append(self.random.u64(1..500))?;
        let before = bytes_in(&folder.join(OUTPUT));
        let mut agent = Agent::start(folder)?;
        if self.random.u32(..4) > 0 {
            self.wait_for_output(&mut agent, folder, |bytes| bytes > before)?;
        }
        let longest = [10, 50, 400][self.random.usize(..3)];
        for _ in 0..self.random.u32(1..longest) {
            log.append(self.random.u64(1..100))?;
            if self.random.u32(..200) == 0 {
                log.rotate()?;
            }
            self.watch(&mut agent)?;
        }
        Ok(())
    }

    /// Lets one more agent deliver the rest, and stops it cleanly.
    fn drain(&self, folder: &Path, log: &mut LogWriter) -> Result<(), Failure> {
        // Only this agent can deliver this line, so its arrival shows that recovery is over.
        log.append(1)?;
        let mut agent = Agent::start(folder)?;
        self.wait_for_output(&mut agent, folder, |_| log.has_reached(&folder.join(OUTPUT)))?;
        agent.ask_to_stop()?;
        let asked = Instant::now();
        while asked.elapsed() < TIMEOUT {
            match self.watch(&mut agent) {
                Err(Failure::Exited(status)) if status.success() => return Ok(()),
                watched => watched?,
            }
        }
        Err(Failure::Stuck)
    }

    fn wait_for_output(
        &self,
        agent: &mut Agent,
        folder: &Path,
        is_enough: impl Fn(u64) -> bool,
    ) -> Result<(), Failure> {
        let (mut delivered, mut changed) = (0, Instant::now());
        while !is_enough(delivered) {
            self.watch(agent)?;
            let now = bytes_in(&folder.join(OUTPUT));
            if now != delivered {
                (delivered, changed) = (now, Instant::now());
            } else if changed.elapsed() > TIMEOUT {
                return Err(Failure::Stuck);
            }
        }
        Ok(())
    }

    /// Lets a moment pass, and checks that the agent and the test are both still to go on.
    fn watch(&self, agent: &mut Agent) -> Result<(), Failure> {
        thread::sleep(TICK);
        if self.interrupted.load(Ordering::Relaxed) {
            return Err(Failure::Interrupted);
        }
        agent.exit_status()?.map_or(Ok(()), |status| Err(Failure::Exited(status)))
    }
}
