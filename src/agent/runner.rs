//! Runs one source or sink, and starts it again whenever it fails.
//!
//! One thread runs every life of a component, so a new one never overlaps an old one that hangs.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use super::keeper::{Slot, Slots};
use super::plan::{Polling, SinkPlan, SourcePlan};
use super::worker::{Control, LifecycleState, Retries, Worker, contain};
use crate::channel::Channel;
use crate::component::{Failure, Progress, Sink, SinkContext, Source, SourceContext};
use crate::host::{Host, Signal};
use crate::metrics::{SinkMetrics, SourceMetrics};
use crate::route::{FindChannel, Outlet};

/// Flume's fixed back-off for sinks. Arriving events cut it short.
const SINK_POLLING: Polling =
    Polling { increment: Duration::from_secs(1), max: Duration::from_secs(5) };

enum Component {
    Source(Box<dyn Source>),
    Sink(Box<dyn Sink>),
}

impl Component {
    fn step(&mut self) -> Result<Progress, Failure> {
        match self {
            Self::Source(source) => source.step(),
            Self::Sink(sink) => sink.step(),
        }
    }

    fn stop(&mut self) -> Result<(), Failure> {
        match self {
            Self::Source(source) => source.stop(),
            Self::Sink(sink) => sink.stop(),
        }
    }
}

/// Begins a life of the component on these channels. `None` means that its work is done for good.
type Start = Box<dyn Fn(&[Channel], Signal) -> Result<Option<Component>, Failure> + Send>;

pub(super) struct Runner {
    title: String,
    slots: Vec<Arc<Slot>>,
    polling: Polling,
    start: Start,
}

/// How a life ended without a failure of its own.
enum End {
    Stopped,
    LostChannel,
}

impl Runner {
    pub fn source(host: &Host, plan: SourcePlan, slots: &Slots) -> Runner {
        let (host, metrics) = (host.clone(), Arc::<SourceMetrics>::default());
        let listed: BTreeMap<_, _> =
            plan.channels.iter().map(|name| (name.clone(), slots.named(name))).collect();
        let find: FindChannel = Arc::new(move |name| listed.get(name)?.working());
        Runner {
            title: format!("source `{}`", plan.name),
            slots: plan.route.required().map(|name| slots.named(name)).collect(),
            polling: plan.polling,
            start: Box::new(move |channels, wake| {
                let outlet = Outlet::routed(
                    &plan.name,
                    &plan.route,
                    channels,
                    find.clone(),
                    &host,
                    &metrics,
                )?;
                let context = SourceContext::new(&host, outlet);
                let context = SourceContext { wake, metrics: Arc::clone(&metrics), ..context };
                Ok(Some(Component::Source((plan.start)(context)?)))
            }),
        }
    }

    pub fn sink(host: &Host, plan: SinkPlan, slots: &Slots) -> Runner {
        let (host, metrics) = (host.clone(), Arc::<SinkMetrics>::default());
        Runner {
            title: format!("sink `{}`", plan.name),
            slots: vec![slots.named(&plan.channel)],
            polling: SINK_POLLING,
            start: Box::new(move |channels, wake| {
                let context = SinkContext::new(&host, channels[0].consumer(&plan.name)?, wake);
                let context = SinkContext { metrics: Arc::clone(&metrics), ..context };
                Ok(Some(Component::Sink((plan.start)(context)?)))
            }),
        }
    }

    /// Finishes the work of a sink that has left the configuration.
    pub fn finisher(host: &Host, sink: String, slot: Arc<Slot>) -> Runner {
        let host = host.clone();
        Runner {
            title: format!("the removed sink `{sink}`"),
            slots: vec![slot],
            polling: SINK_POLLING,
            start: Box::new(move |channels, _| {
                crate::sink::finish_abandoned(&host, channels[0].consumer(&sink)?)?;
                tracing::info!("finished the work of the removed sink `{sink}`");
                Ok(None)
            }),
        }
    }

    pub fn spawn(self) -> io::Result<Worker> {
        Worker::spawn(self.title.clone(), move |control| self.run(control))
    }

    fn run(self, control: &Arc<Control>) {
        self.slots.iter().for_each(|slot| slot.wake_on_change(control));
        let mut retries = Retries::new();
        loop {
            let wake = control.fresh_signal();
            let channels: Option<Vec<_>> = self.slots.iter().map(|slot| slot.working()).collect();
            match channels {
                Some(channels) => {
                    match contain(|| self.live(&channels, wake, control, &mut retries)) {
                        Ok(End::Stopped) => return,
                        Ok(End::LostChannel) => {}
                        // The channel's keeper reports the cause.
                        Err(_) if has_failed(&channels) => {}
                        Err(failure) => control.pause(retries.failed(control, failure)),
                    }
                }
                None if control.is_stopping() => {}
                None => {
                    control.set_state(LifecycleState::Idle);
                    wake.wait(self.polling.max);
                }
            }
            if control.is_stopping() {
                return;
            }
        }
    }

    fn live(
        &self,
        channels: &[Channel],
        wake: Signal,
        control: &Control,
        retries: &mut Retries,
    ) -> Result<End, Failure> {
        let Some(mut component) = (self.start)(channels, wake.clone())? else {
            return Ok(End::Stopped);
        };
        retries.started(control);
        let mut back_off = Duration::ZERO;
        while !control.is_stopping() {
            let at_most = match component.step()? {
                Progress::Busy => {
                    back_off = Duration::ZERO;
                    continue;
                }
                Progress::Idle => Duration::MAX,
                Progress::IdleFor(at_most) => at_most,
            };
            if has_failed(channels) {
                return Ok(End::LostChannel);
            }
            back_off = self.polling.max.min(back_off + self.polling.increment);
            // The step may have used up the signal that came with the request to stop.
            if !control.is_stopping() {
                wake.wait(back_off.min(at_most));
            }
        }
        component.stop().map(|()| End::Stopped)
    }
}

fn has_failed(channels: &[Channel]) -> bool {
    channels.iter().any(|channel| channel.failure().is_some())
}
