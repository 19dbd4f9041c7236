//! A folder of its own for each test.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{fs, thread};

use tempfile::TempDir;

use super::Process;

/// The working directory and home of the programs that a test starts, so that configurations can
/// use relative paths. It is under `target/`, since `/tmp` may not be a disk, and is kept if the
/// test fails.
pub struct Scratch(TempDir);

impl Scratch {
    pub fn new() -> Scratch {
        Scratch(TempDir::with_prefix_in("binary-", env!("CARGO_TARGET_TMPDIR")).unwrap())
    }

    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.0.path().join(name)
    }

    /// Writes a file, and the folders that lead to it.
    pub fn write(&self, name: impl AsRef<Path>, content: impl AsRef<[u8]>) {
        let path = self.path(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }

    /// The binary with these arguments, not yet started.
    pub fn command(&self, args: &[&str]) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_flumers"));
        command.args(args).current_dir(self.0.path()).env("HOME", self.0.path());
        command.env_remove("STATE_DIRECTORY").env_remove("XDG_STATE_HOME");
        // Its commands must find this test's agents, and no others.
        command.env("FLUMERS_RUNTIME_DIR", self.path(".run"));
        command
    }

    pub fn start(&self, args: &[&str]) -> Process {
        Process::start(self.command(args))
    }

    /// Writes `agent.conf`, and starts its agent `a1`.
    pub fn start_agent(&self, conf: &str) -> Process {
        self.write("agent.conf", conf);
        self.start(&["agent", "-n", "a1", "-f", "agent.conf"])
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        if thread::panicking() {
            eprintln!("kept {}", self.0.path().display());
            self.0.disable_cleanup(true);
        }
    }
}
