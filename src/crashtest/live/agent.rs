//! An agent in a process of its own, which never outlives the test.

use std::fs::{self, File};
use std::io;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, ExitStatus, Stdio};

use rustix::process::{Pid, Signal, kill_process};

/// Small segments and short intervals, so that kills land in rolls and checkpoints too. Paths are
/// relative, so that nothing in the folder's name can be taken for configuration syntax.
const CONFIGURATION: &str = "
a1.sources = tail
a1.channels = disk
a1.sinks = files
a1.sources.tail.type = TAILDIR
a1.sources.tail.filegroups = app
a1.sources.tail.filegroups.app = logs/app[.]log.*
a1.sources.tail.positionFile = state/position.json
a1.sources.tail.writePosInterval = 20
a1.sources.tail.channels = disk
a1.channels.disk.type = file
a1.channels.disk.dataDirs = state/data
a1.channels.disk.checkpointDir = state/checkpoint
a1.channels.disk.checkpointInterval = 1000
a1.channels.disk.maxFileSize = 1048576
a1.channels.disk.minimumRequiredSpace = 1048576
a1.sinks.files.type = file_roll
a1.sinks.files.sink.directory = out
a1.sinks.files.sink.rollInterval = 1
a1.sinks.files.channel = disk
";
pub(super) const INPUT: &str = "logs";
pub(super) const OUTPUT: &str = "out";
const CONFIGURATION_FILE: &str = "agent.conf";
const LOG_FILE: &str = "agent.log";

/// Killed with SIGKILL when dropped.
pub(super) struct Agent(Child);

impl Agent {
    pub fn prepare(folder: &Path) -> io::Result<()> {
        fs::create_dir_all(folder.join(OUTPUT))?;
        fs::write(folder.join(CONFIGURATION_FILE), CONFIGURATION)
    }

    pub fn start(folder: &Path) -> io::Result<Agent> {
        let log = File::options().append(true).create(true).open(folder.join(LOG_FILE))?;
        let mut command = Command::new(std::env::current_exe()?);
        command.args(["agent", "-n", "a1", "-f", CONFIGURATION_FILE]).current_dir(folder);
        // `flumers status` must go on finding the real agent of this machine, and only that.
        command.env(crate::agent::control::PLACE_VARIABLE, ".");
        // The agent's own folder is removed with the rest.
        command.env("STATE_DIRECTORY", std::path::absolute(folder)?);
        command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(log);
        // Ctrl-C is for the test, which would take an agent that stopped for one that failed.
        command.process_group(0);
        #[cfg(target_os = "linux")]
        die_with_parent(&mut command);
        command.spawn().map(Agent)
    }

    pub fn exit_status(&mut self) -> io::Result<Option<ExitStatus>> {
        self.0.try_wait()
    }

    /// Must not be called once `exit_status` has given one: the id may then be another's.
    pub fn ask_to_stop(&self) -> io::Result<()> {
        Ok(kill_process(Pid::from_child(&self.0), Signal::TERM)?)
    }

    /// The last lines that the agents of this folder logged.
    pub fn last_words(folder: &Path) -> Vec<String> {
        let log = fs::read(folder.join(LOG_FILE)).unwrap_or_default();
        let log = String::from_utf8_lossy(&log);
        log.lines().skip(log.lines().count().saturating_sub(20)).map(str::to_owned).collect()
    }
}

impl Drop for Agent {
    fn drop(&mut self) {
        // Either call fails only if the process is gone already.
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// Covers the one end of the test that no destructor sees: SIGKILL.
#[cfg(target_os = "linux")]
#[expect(unsafe_code)]
fn die_with_parent(command: &mut Command) {
    let arrange = || Ok(rustix::process::set_parent_process_death_signal(Some(Signal::KILL))?);
    // SAFETY: the closure makes one system call, and neither allocates nor takes a lock.
    unsafe { command.pre_exec(arrange) };
}
