//! A command and all that it starts, in a process group that does not outlive the agent.
//!
//! The kernel's parent-death signal would reach the command alone, not the rest of a pipeline. So
//! the group is led by a guard: a shell that waits on a pipe whose other end only the agent holds.
//! However the agent ends, the pipe closes, and the guard ends the group.

use std::io::{self, Write};
use std::os::unix::process::CommandExt;
use std::process::{Child, ChildStderr, ChildStdout, Command, Stdio};

use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, kill_process_group, waitid};

/// A command such as `timeout` moves to a group of its own, so the guard is told its number too.
const GUARD: &str = "trap '' HUP INT QUIT TERM; read command; read end
kill -s TERM -- ${command:+-$command} 0; sleep 1; kill -s KILL -- ${command:+-$command} 0";

/// Dropping it kills the group. No process is reaped before that, so no number can be reused.
pub(super) struct Group {
    command: Reaped,
    guard: Option<Reaped>,
}

struct Reaped(Child);

impl Group {
    /// Standard input is a pipe that stays open and empty, as in Flume.
    pub fn spawn(
        program: &str,
        arguments: &[String],
    ) -> io::Result<(Group, ChildStdout, ChildStderr)> {
        let mut guard = Command::new("/bin/sh");
        guard.args(["-c", GUARD, "flumers-guard"]).process_group(0);
        let guard = guard.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn();
        let mut guard = match guard {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                tracing::warn!("there is no /bin/sh, so {program:?} may outlive a killed agent");
                None
            }
            guard => Some(Reaped(guard?)),
        };
        let mut command = Command::new(program);
        command.args(arguments).process_group(guard.as_ref().map_or(0, |it| it.0.id() as i32));
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut command = Reaped(command.spawn()?);
        if let Some(pipe) = guard.as_mut().and_then(|guard| guard.0.stdin.as_mut()) {
            pipe.write_all(format!("{}\n", command.0.id()).as_bytes())?;
        }
        let pipes = command.0.stdout.take().zip(command.0.stderr.take());
        let (stdout, stderr) = pipes.expect("both were asked for");
        Ok((Group { command, guard }, stdout, stderr))
    }

    /// Asks every process to end.
    pub fn terminate(&self) {
        self.guard.iter().chain([&self.command]).for_each(|leader| leader.signal(Signal::TERM));
    }

    /// Ends every process. What they have written stays in the pipe.
    pub fn kill(&self) {
        self.guard.iter().chain([&self.command]).for_each(|leader| leader.signal(Signal::KILL));
    }

    /// How the command itself ended, if it has.
    pub fn ending(&self) -> Option<Ending> {
        let options = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
        match waitid(WaitId::Pid(Pid::from_child(&self.command.0)), options) {
            Ok(status) => status.map(|status| match status.terminating_signal() {
                Some(signal) => Ending::Signal(signal),
                None => Ending::Status(status.exit_status().unwrap_or_default()),
            }),
            Err(_) => Some(Ending::Unknown),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub(super) enum Ending {
    #[error("exited with status {0}")]
    Status(i32),
    #[error("was ended by signal {0}")]
    Signal(i32),
    /// The agent inherited an ignored `SIGCHLD`.
    #[error("has ended")]
    Unknown,
}

impl Reaped {
    /// Signals the group that this process leads, if it leads one.
    fn signal(&self, signal: Signal) {
        let _ = kill_process_group(Pid::from_child(&self.0), signal);
    }
}

impl Drop for Reaped {
    fn drop(&mut self) {
        self.signal(Signal::KILL);
        // A process of another user, as under `sudo`, can't be killed and must not be waited for.
        if self.0.kill().is_ok() {
            let _ = self.0.wait();
        }
    }
}
