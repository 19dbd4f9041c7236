//! Empties an agent's channels before it stops.

use std::time::Instant;

use super::plan::SinkPlan;
use super::worker::{LifecycleState, Worker};
use super::{Agent, AgentError, Cause, Outcome};
use crate::channel::Channel;

impl Agent {
    /// Stops the sources, and keeps them stopped through reloads.
    pub(crate) fn begin_drain(&mut self) -> Result<(), AgentError> {
        for (name, slot) in self.slots.iter() {
            let events = slot.working().map_or(0, |channel| channel.stats().waiting);
            if events > 0 && self.plan.sinks.iter().all(|sink| sink.channel != *name) {
                return Err(Cause::NoSink(name.clone(), events).into());
            }
        }
        self.is_draining = true;
        // They stay listed, so that their figures do.
        self.retire(self.sources.values().cloned().collect());
        Ok(())
    }

    pub(crate) fn cancel_drain(&mut self) -> Result<(), AgentError> {
        if std::mem::take(&mut self.is_draining) {
            self.sources.clear();
        }
        Ok(self.resume().map_err(Cause::Thread)?)
    }

    pub(crate) fn is_draining(&self) -> bool {
        self.is_draining
    }

    /// Whether a drain has left nothing to deliver, and nothing that could still put events.
    pub(crate) fn is_drained(&self) -> bool {
        let has_ended = |worker: &Worker| worker.has_stopped_by(Instant::now());
        self.is_draining
            && self.hung.iter().chain(self.finishers.values()).all(has_ended)
            && self.slots.iter().all(|(_, slot)| slot.working().is_some_and(|it| it.is_drained()))
    }

    /// Stops a drained agent. Unlike a plain stop it fails if a sink can't finish its files, since
    /// whoever drains an agent may never start it again.
    pub(crate) fn end_drain(self) -> Result<Outcome, AgentError> {
        let remark = |channel: Channel| {
            let (name, letters) = (channel.name(), channel.stats().dead_letters);
            (letters > 0).then(|| {
                format!("channel `{name}` keeps {letters} dead letters; see `flumers dead-letters`")
            })
        };
        let notes = self.slots.iter().filter_map(|(_, slot)| remark(slot.working()?)).collect();
        let done = format!("agent `{}` has delivered its events, and stopped", self.plan.name);
        let keeps_files = |sink: &&SinkPlan| {
            let channel = self.slots.named(&sink.channel).working();
            matches!(sink.configured.kind, "file_roll" | "hdfs")
                && channel.is_some_and(|channel| channel.sinks().contains(&sink.name))
        };
        let sinks = Vec::from_iter(self.plan.sinks.iter().filter(keeps_files).filter_map(|sink| {
            let (worker, metrics) =
                (self.sinks.get(&sink.name)?, self.sink_metrics.get(&sink.name)?);
            // One that is down now gets no chance to finish.
            let failures =
                (worker.state() == LifecycleState::Start).then(|| worker.pulse().failures);
            Some((worker.clone(), failures, metrics.clone()))
        }));
        self.stop()?;
        for (worker, failures, metrics) in sinks {
            let is_unfinished = |(name, level)| name == "UnfinishedFileCount" && level > 0;
            if failures != Some(worker.pulse().failures)
                || metrics.extras.levels().into_iter().any(is_unfinished)
            {
                return Err(Cause::Unfinished(worker.title().into()).into());
            }
        }
        Ok(Outcome { notes, ..Outcome::of([done]) })
    }
}
