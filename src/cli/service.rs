//! Runs an agent under the control of signals.
//!
//! One thread starts, reloads and stops the agent, so none of these can overlap. The main thread
//! only listens for signals, and never waits for that one without a limit.

use std::io;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::oneshot;
use tokio::time::timeout;
use tracing::{error, info, warn};

use super::output;
use crate::agent::monitor::Board;
use crate::agent::{Agent, AgentError, Edit, Plan, Watch};
use crate::host::Host;

/// A stop takes at most 15 seconds, but may have to wait for a reload.
const LONGEST_STOP: Duration = Duration::from_secs(20);

#[derive(Debug, thiserror::Error)]
pub(super) enum Error {
    #[error(transparent)]
    Agent(#[from] AgentError),
    #[error("cannot listen for signals: {0}")]
    Signals(#[from] io::Error),
    #[error("gave up waiting for a reload to end")]
    Reloading,
    #[error("the agent's supervisor panicked, which is a bug")]
    Panicked,
}

#[derive(PartialEq, Eq)]
enum Order {
    Reload,
    Stop,
}

/// Returns once the agent has stopped on SIGTERM or SIGINT. Without a `watch` it never reloads.
pub(super) fn run(
    host: Host,
    plan: Plan,
    watch: Option<Watch>,
    board: Arc<Board>,
) -> Result<(), Error> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        let mut terminate = signal(SignalKind::terminate())?;
        let mut interrupt = signal(SignalKind::interrupt())?;
        let mut hang_up = signal(SignalKind::hangup())?;
        let (order, orders) = mpsc::channel();
        let (report_start, started) = oneshot::channel();
        let (report_end, mut ended) = oneshot::channel();
        std::thread::Builder::new().name("supervisor".into()).spawn(move || {
            report_end.send(Agent::launch(&host, plan).and_then(|mut agent| {
                agent.show_on(board);
                let _ = report_start.send(());
                supervise(agent, watch, &orders)
            }))
        })?;
        // If an order can't be sent, `ended` says why.
        loop {
            tokio::select! {
                ended = &mut ended => return Ok(ended.map_err(|_| Error::Panicked)??),
                _ = hang_up.recv() => drop(order.send(Order::Reload)),
                _ = terminate.recv() => break,
                _ = interrupt.recv() => break,
            }
        }
        // Recovery can be cut short at any point, so there is no need to wait for a long one.
        if timeout(Duration::from_secs(1), started).await.is_err() {
            return Ok(());
        }
        drop(order.send(Order::Stop));
        let ended = timeout(LONGEST_STOP, ended).await.map_err(|_| Error::Reloading)?;
        Ok(ended.map_err(|_| Error::Panicked)??)
    })
}

fn supervise(
    mut agent: Agent,
    mut watch: Option<Watch>,
    orders: &Receiver<Order>,
) -> Result<(), AgentError> {
    loop {
        // Reloads that have piled up are one, and none if the agent is to stop.
        let is_asked = match orders.recv_timeout(Watch::INTERVAL) {
            Err(RecvTimeoutError::Timeout) => false,
            Ok(Order::Reload) if orders.try_iter().all(|order| order == Order::Reload) => true,
            Ok(_) | Err(RecvTimeoutError::Disconnected) => return agent.stop(),
        };
        match &mut watch {
            Some(watch) if is_asked => {
                watch.reread();
                reload(&mut agent, watch);
            }
            Some(watch) => match watch.look(Instant::now()) {
                Some(Edit::Complete) => reload(&mut agent, watch),
                Some(Edit::Unfinished(doubt)) => {
                    warn!("not reloading yet: {doubt}. If it is complete, send SIGHUP");
                }
                None => {}
            },
            None if is_asked => warn!("ignoring SIGHUP, because of --no-reload-conf"),
            None => {}
        }
    }
}

fn reload(agent: &mut Agent, watch: &mut Watch) {
    let (plan, problems) = watch.plan();
    output::show_problems(&problems);
    match plan.map(|plan| agent.reload(plan)) {
        Some(Ok(changes)) => {
            watch.confirm();
            info!("reloaded the configuration: {changes}");
        }
        Some(Err(why)) => error!("keeping the running configuration: {why}"),
        None => error!("keeping the running configuration: the new one has errors"),
    }
}
