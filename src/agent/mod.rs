//! From a configuration to running components.
//!
//! [`builder`] reads the files, [`plan`] validates them against the [`registry`], and [`Agent`]
//! runs the plan: a [`keeper`] for each group of channels, and a [`runner`] for each source and
//! sink, every one on a [`worker`] thread.

mod builder;
mod channel_keys;
mod keeper;
mod plan;
#[cfg(test)]
mod reference;
mod registry;
mod runner;
#[cfg(test)]
mod tests;
mod worker;

use std::time::{Duration, Instant};
use std::{fmt, io};

pub use builder::AgentBuilder;
use keeper::Slots;
pub(crate) use plan::Plan;
use runner::Runner;
pub use worker::LifecycleState;
use worker::Worker;

use crate::channel;
use crate::config::Problems;
use crate::host::Host;

/// How long the sources get to stop, then the sinks, then the channels.
const STOP_PATIENCE: Duration = Duration::from_secs(5);

/// Sources, channels and sinks that run in the background until it is stopped or dropped.
///
/// A component that fails is started again, after a pause, while the others go on.
///
/// ```
/// let agent = flumers::Agent::builder("a1")
///     .text(
///         "a1.sources = numbers
///          a1.channels = queue
///          a1.sinks = nowhere
///          a1.sources.numbers.type = seq
///          a1.sources.numbers.channels = queue
///          a1.channels.queue.type = memory
///          a1.sinks.nowhere.type = null
///          a1.sinks.nowhere.channel = queue",
///     )
///     .start()?;
/// assert_ne!(agent.state(), flumers::LifecycleState::Error);
/// agent.stop()?;
/// # Ok::<(), flumers::AgentError>(())
/// ```
#[must_use = "an agent stops when it is dropped"]
pub struct Agent {
    name: String,
    sources: Vec<Worker>,
    sinks: Vec<Worker>,
    keepers: Vec<Worker>,
    stop_patience: Duration,
}

impl Agent {
    /// Begins the configuration of the agent whose keys start with `name`.
    pub fn builder(name: impl Into<String>) -> AgentBuilder {
        AgentBuilder::new(name.into())
    }

    pub(crate) fn launch(host: &Host, plan: Plan) -> Result<Agent, AgentError> {
        let slots = Slots::open(host, &plan)?;
        let abandoned = slots.review_leftovers(&plan);
        let mut agent = Agent {
            name: plan.name.clone(),
            sources: Vec::new(),
            sinks: Vec::new(),
            keepers: Vec::new(),
            stop_patience: STOP_PATIENCE,
        };
        for keeper in slots.keepers(host, &plan) {
            agent.keepers.push(keeper.spawn().map_err(Cause::Thread)?);
        }
        let finishers =
            abandoned.into_iter().map(|(slot, sink)| Runner::finisher(host, sink, slot));
        let sinks = plan.sinks.into_iter().map(|sink| Runner::sink(host, sink, &slots));
        for runner in finishers.chain(sinks) {
            agent.sinks.push(runner.spawn().map_err(Cause::Thread)?);
        }
        for source in plan.sources {
            let runner = Runner::source(host, source, &slots);
            agent.sources.push(runner.spawn().map_err(Cause::Thread)?);
        }
        tracing::info!("agent `{}` started", agent.name);
        Ok(agent)
    }

    /// `Error` while any component is failing, else `Idle` until all have started, else `Start`.
    pub fn state(&self) -> LifecycleState {
        let workers = self.sources.iter().chain(&self.sinks).chain(&self.keepers);
        let states: Vec<_> = workers.map(Worker::state).collect();
        let worst = [LifecycleState::Error, LifecycleState::Idle];
        worst.into_iter().find(|state| states.contains(state)).unwrap_or(LifecycleState::Start)
    }

    /// Stops the sources, then the sinks, then the channels, which keep their events undrained.
    ///
    /// It returns within 15 seconds. The error names any component that was still busy then; its
    /// thread is left to end by itself. Events in a file channel are safe either way.
    pub fn stop(mut self) -> Result<(), AgentError> {
        self.stop_workers()?;
        tracing::info!("agent `{}` stopped", self.name);
        Ok(())
    }

    fn stop_workers(&mut self) -> Result<(), AgentError> {
        let stages = [&mut self.sources, &mut self.sinks, &mut self.keepers].map(std::mem::take);
        let mut deadline = Instant::now();
        for stage in &stages {
            deadline = Instant::now() + self.stop_patience;
            stage.iter().for_each(Worker::ask_to_stop);
            for worker in stage {
                worker.has_stopped_by(deadline);
            }
        }
        // Closing the channels has freed whoever was waiting for one.
        let hung = stages.iter().flatten().filter(|worker| !worker.has_stopped_by(deadline));
        let hung: Vec<_> = hung.map(Worker::title).collect();
        if hung.is_empty() { Ok(()) } else { Err(Cause::Hung(hung.join(", ")).into()) }
    }
}

impl Drop for Agent {
    fn drop(&mut self) {
        if let Err(error) = self.stop_workers() {
            tracing::error!("{error}");
        }
    }
}

impl fmt::Debug for Agent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Agent").field("name", &self.name).field("state", &self.state()).finish()
    }
}

/// Why an [`Agent`] did not start, or did not stop cleanly.
#[derive(Debug, thiserror::Error)]
#[error(transparent)]
pub struct AgentError(#[from] Cause);

#[derive(Debug, thiserror::Error)]
enum Cause {
    #[error("{0}")]
    Config(Problems),
    #[error("cannot open channel `{0}`: {1}")]
    Open(String, channel::Error),
    #[error("cannot recover the channels: {0}")]
    Reconcile(channel::Error),
    #[error("cannot start a thread: {0}")]
    Thread(io::Error),
    #[error("gave up waiting for {0} to stop")]
    Hung(String),
}
