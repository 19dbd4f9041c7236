//! Long work that a sink has done on another thread, so that it can go on delivering.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use crate::component::Failure;
use crate::engine::host::{Host, Scheduling, Signal};

/// How long a stop waits for the work, and then for the work to notice that it is called off. Both count
/// towards the time in which the agent must have stopped.
const LONGEST_STOP: Duration = Duration::from_secs(15);
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(18);

/// Dropping it calls the work off and waits for that, so none reaches into the sink's next life.
pub(super) struct Task<T> {
    flags: Arc<Flags>,
    thread: Option<JoinHandle<T>>,
    /// In a simulation the work is done at once.
    outcome: Option<T>,
    wake: Signal,
}

#[derive(Default)]
struct Flags {
    is_called_off: AtomicBool,
    is_done: AtomicBool,
}

impl<T: Send + 'static> Task<T> {
    /// `work` must end soon after its flag is set. `wake` is raised when it has.
    pub fn start(
        host: &Host,
        wake: &Signal,
        work: impl FnOnce(&AtomicBool) -> T + Send + 'static,
    ) -> io::Result<Task<T>> {
        let mut task =
            Task { flags: Arc::default(), thread: None, outcome: None, wake: wake.clone() };
        task.mind_the_stop();
        let (flags, wake) = (task.flags.clone(), wake.clone());
        let run = move || {
            let outcome = work(&flags.is_called_off);
            flags.is_done.store(true, Ordering::SeqCst);
            wake.raise();
            outcome
        };
        match host.scheduling {
            Scheduling::Threads => {
                task.thread = Some(thread::Builder::new().name("repack".into()).spawn(run)?);
            }
            Scheduling::Stepped => task.outcome = Some(run()),
        }
        Ok(task)
    }

    pub fn is_done(&self) -> bool {
        self.flags.is_done.load(Ordering::SeqCst)
            || self.thread.as_ref().is_some_and(JoinHandle::is_finished)
    }

    /// Waits up to `limit` for it to be done, and keeps a stop waiting meanwhile.
    pub fn wait(&self, limit: Duration) {
        let since = Instant::now();
        loop {
            self.mind_the_stop();
            if self.is_done() || since.elapsed() >= limit {
                return;
            }
            thread::sleep(Duration::from_millis(1));
        }
    }

    pub fn join(mut self) -> Result<T, Failure> {
        self.wait(Duration::MAX);
        let outcome = self.outcome.take().or_else(|| self.thread.take()?.join().ok());
        outcome.ok_or_else(|| "the thread that repacks its files has panicked".into())
    }

    fn mind_the_stop(&self) {
        if !self.wake.prolong_stop(LONGEST_STOP) {
            self.flags.is_called_off.store(true, Ordering::SeqCst);
            self.wake.prolong_stop(SHUTDOWN_TIMEOUT);
        }
    }
}

impl<T> Drop for Task<T> {
    fn drop(&mut self) {
        self.flags.is_called_off.store(true, Ordering::SeqCst);
        drop(self.thread.take().map(JoinHandle::join));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn dropping_it_ends_the_work() {
        let has_ended = Arc::new(AtomicBool::new(false));
        let ended = has_ended.clone();
        let task = Task::start(&Host::real(), &Signal::default(), move |is_called_off| {
            while !is_called_off.load(Ordering::SeqCst) {
                thread::yield_now();
            }
            ended.store(true, Ordering::SeqCst);
        });
        assert!(!task.as_ref().unwrap().is_done());
        drop(task);
        assert!(has_ended.load(Ordering::SeqCst));
    }

    #[test]
    fn waiting_prolongs_a_stop_and_only_a_drain_has_no_limit() {
        let wake = Signal::default();
        wake.raise_to_stop();
        let (asked, work) = (wake.stop_asked().unwrap(), Duration::from_millis(20));
        thread::sleep(work);
        Task::start(&Host::real(), &wake, |_| ()).unwrap().join().unwrap();
        assert!(wake.stop_asked().unwrap() >= asked + work);
        assert!(!wake.prolong_stop(work));
        wake.allow_long_stop();
        assert!(wake.prolong_stop(work));
    }
}
