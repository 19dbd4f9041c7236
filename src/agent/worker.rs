//! A thread that can be woken, asked to stop, and waited for with a deadline.

use std::fmt::Display;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};

use crate::host::{Signal, Throttle};

const FIRST_PAUSE: Duration = Duration::from_millis(50);
/// Flume's supervisor tries again this often.
const LONGEST_PAUSE: Duration = Duration::from_secs(3);
/// A failure this long after the last one is new trouble, and gets a short pause again.
pub(super) const CALM: Duration = Duration::from_secs(30);

/// Flume's lifecycle states.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum LifecycleState {
    /// Not started yet, or waiting for a channel to recover.
    #[default]
    Idle,
    /// Running.
    Start,
    /// Stopped for good.
    Stop,
    /// Failed, and about to be started again.
    Error,
}

/// The supervisor's end of a thread.
#[derive(Clone)]
pub(super) struct Worker(Arc<Control>);

/// What a thread shares with the supervisor.
#[derive(Default)]
pub(super) struct Control {
    title: String,
    stopping: AtomicBool,
    is_held: AtomicBool,
    signal: Mutex<Signal>,
    state: Mutex<LifecycleState>,
    state_changed: Condvar,
    pulse: Mutex<Pulse>,
    last_failure: Mutex<String>,
}

/// A thread's signs of life and of trouble.
#[derive(Clone, Copy, Default)]
pub(super) struct Pulse {
    /// Since when it has been in one call of its component.
    pub busy_since: Option<Instant>,
    pub failures: u64,
    pub failed_at: Option<Instant>,
}

impl Worker {
    /// `title` is what messages call the thread's component: "source `r1`".
    pub fn spawn(
        title: String,
        work: impl FnOnce(&Arc<Control>) + Send + 'static,
    ) -> io::Result<Worker> {
        let thread = std::thread::Builder::new().name(title.replace(['`', '\0'], ""));
        let control = Arc::new(Control { title, ..Control::default() });
        let worker = Worker(Arc::clone(&control));
        thread.spawn(move || {
            work(&control);
            control.set_state(LifecycleState::Stop);
        })?;
        Ok(worker)
    }

    pub fn title(&self) -> &str {
        self.0.title()
    }

    pub fn state(&self) -> LifecycleState {
        *self.0.state.lock()
    }

    pub fn pulse(&self) -> Pulse {
        *self.0.pulse.lock()
    }

    pub fn last_failure(&self) -> String {
        self.0.last_failure.lock().clone()
    }

    pub fn ask_to_stop(&self) {
        self.0.stopping.store(true, Ordering::SeqCst);
        self.0.signal.lock().raise_to_stop();
    }

    /// Keeps its component from taking steps, or lets it again. Says whether it was held.
    pub fn hold(&self, is_held: bool) -> bool {
        let was_held = self.0.is_held.swap(is_held, Ordering::SeqCst);
        self.0.wake();
        was_held
    }

    /// Waits for the thread's end.
    pub fn join(self) {
        let mut state = self.0.state.lock();
        self.0.state_changed.wait_while(&mut state, |state| *state != LifecycleState::Stop);
    }

    /// Waits for the thread's end, but not past `deadline`.
    pub fn has_stopped_by(&self, deadline: Instant) -> bool {
        let mut state = self.0.state.lock();
        let is_running = |state: &mut _| *state != LifecycleState::Stop;
        self.0.state_changed.wait_while_until(&mut state, is_running, deadline);
        *state == LifecycleState::Stop
    }
}

impl Control {
    pub fn title(&self) -> &str {
        &self.title
    }

    pub fn is_stopping(&self) -> bool {
        self.stopping.load(Ordering::SeqCst)
    }

    pub fn is_held(&self) -> bool {
        self.is_held.load(Ordering::SeqCst)
    }

    pub fn set_state(&self, state: LifecycleState) {
        *self.state.lock() = state;
        self.state_changed.notify_all();
    }

    /// Makes a call that should soon return, so that it shows if it does not.
    pub fn timed<T>(&self, call: impl FnOnce() -> T) -> T {
        self.pulse.lock().busy_since = Some(Instant::now());
        let result = call();
        self.pulse.lock().busy_since = None;
        result
    }

    pub fn wake(&self) {
        self.signal.lock().raise();
    }

    /// The signal that `wake` raises from now on. Whoever holds an earlier one no longer disturbs
    /// the thread.
    pub fn fresh_signal(&self) -> Signal {
        let signal = Signal::default();
        *self.signal.lock() = signal.clone();
        signal
    }

    /// Waits for `duration`, unless asked to stop.
    pub fn pause(&self, duration: Duration) {
        let (signal, end) = (self.fresh_signal(), Instant::now() + duration);
        while !self.is_stopping() && signal.wait(end.saturating_duration_since(Instant::now())) {}
    }
}

/// Spaces out, and reports, the attempts to restart one component.
pub(super) struct Retries {
    began: Instant,
    pause: Duration,
    throttle: Throttle,
    unreported: u64,
    owes_good_news: bool,
}

impl Retries {
    pub fn new() -> Retries {
        Retries {
            began: Instant::now(),
            pause: FIRST_PAUSE,
            throttle: Throttle::default(),
            unreported: 0,
            owes_good_news: false,
        }
    }

    /// Reports a failure if a message is due, and says how long to pause before the next attempt.
    pub fn failed(&mut self, control: &Control, failure: impl Display) -> Duration {
        self.failed_as(control, control.title(), failure)
    }

    /// As `failed`, for a thread that looks after several components.
    pub fn failed_as(&mut self, control: &Control, title: &str, failure: impl Display) -> Duration {
        control.set_state(LifecycleState::Error);
        if control.is_stopping() {
            tracing::error!("{title} failed as it was stopping: {failure}");
        } else if self.throttle.allows(self.began.elapsed()) {
            match std::mem::take(&mut self.unreported) {
                0 => tracing::error!("{title} failed, and will be restarted: {failure}"),
                more => tracing::error!("{title} has failed {} more times: {failure}", more + 1),
            }
            self.owes_good_news = true;
        } else {
            tracing::debug!("{title} failed again: {failure}");
            self.unreported += 1;
        }
        *control.last_failure.lock() = failure.to_string();
        let mut pulse = control.pulse.lock();
        let is_new = pulse.failed_at.is_none_or(|at| at.elapsed() > CALM);
        *pulse = Pulse {
            busy_since: None,
            failures: pulse.failures + 1,
            failed_at: Some(Instant::now()),
        };
        self.pause = if is_new { FIRST_PAUSE } else { LONGEST_PAUSE.min(self.pause * 2) };
        self.pause
    }

    pub fn started(&mut self, control: &Control) {
        control.set_state(LifecycleState::Start);
        if std::mem::take(&mut self.owes_good_news) {
            tracing::info!("{} was restarted", control.title());
        }
    }
}
