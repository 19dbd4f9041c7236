//! Opens an agent's channels, and reopens those that fail.
//!
//! Channels that share a source form a group. Its file channels stop and recover together, since
//! only all of them can tell whether a batch was committed. Its memory channels stay open.

use std::collections::BTreeMap;
use std::io;
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;

use super::channel_keys::ChannelConfig;
use super::worker::{Control, Retries, Worker, contain};
use super::{Cause, Plan};
use crate::channel::{self, Channel};
use crate::host::Host;

const CHECK_INTERVAL: Duration = Duration::from_millis(200);

/// Where sources and sinks find the current handle of a channel.
pub(super) struct Slot {
    config: ChannelConfig,
    /// Empty while the channel recovers.
    channel: Mutex<Option<Channel>>,
    users: Mutex<Vec<Weak<Control>>>,
}

impl Slot {
    pub fn working(&self) -> Option<Channel> {
        self.current().filter(|channel| channel.failure().is_none())
    }

    pub fn wake_on_change(&self, user: &Arc<Control>) {
        self.users.lock().push(Arc::downgrade(user));
    }

    fn current(&self) -> Option<Channel> {
        self.channel.lock().clone()
    }

    fn fill(&self, channel: Channel) {
        *self.channel.lock() = Some(channel);
        self.wake_users();
    }

    fn close(&self) -> Result<(), channel::Error> {
        let channel = self.channel.lock().take();
        let closed = channel.as_ref().map_or(Ok(()), Channel::close);
        self.wake_users();
        closed
    }

    fn wake_users(&self) {
        self.users.lock().retain(|user| user.upgrade().inspect(|user| user.wake()).is_some());
    }
}

/// All of an agent's channels, by name.
pub(super) struct Slots(BTreeMap<String, Arc<Slot>>);

impl Slots {
    /// Opens every channel, or none. They are reconciled as one, since the groups of the last run
    /// may have been different.
    pub fn open(host: &Host, plan: &Plan) -> Result<Slots, Cause> {
        let slot = |config: &ChannelConfig| {
            let slot =
                Slot { config: config.clone(), channel: None.into(), users: Mutex::default() };
            (config.name().to_owned(), Arc::new(slot))
        };
        let slots: BTreeMap<_, _> = plan.channels.iter().map(slot).collect();
        open_together(host, &slots.values().cloned().collect::<Vec<_>>())?;
        Ok(Slots(slots))
    }

    /// The plan names only channels that it has.
    pub fn named(&self, name: &str) -> Arc<Slot> {
        Arc::clone(&self.0[name])
    }

    /// Reports the cursors of sources that have left a channel, and lists the sinks that have.
    pub fn review_leftovers(&self, plan: &Plan) -> Vec<(Arc<Slot>, String)> {
        let mut abandoned = Vec::new();
        for (name, slot) in &self.0 {
            let Some(channel) = slot.current() else { continue };
            for source in channel.sources() {
                if !plan.sources.iter().any(|it| it.name == source && it.channels.contains(name)) {
                    tracing::warn!(
                        "channel `{name}` keeps the position of source `{source}`, which no longer \
                         feeds it. If that source was renamed, give it its old name back, or it \
                         may send its input again"
                    );
                }
            }
            for sink in channel.sinks() {
                let drains_it = plan.sinks.iter().any(|it| it.name == sink && it.channel == *name);
                if !drains_it && !plan.sinks_left_out.contains(&sink) {
                    abandoned.push((Arc::clone(slot), sink));
                }
            }
        }
        abandoned
    }

    /// One keeper for each group.
    pub fn keepers(&self, host: &Host, plan: &Plan) -> Vec<Keeper> {
        let mut groups: Vec<Vec<&String>> = self.0.keys().map(|name| vec![name]).collect();
        for source in &plan.sources {
            let is_fed =
                |group: &mut Vec<&String>| group.iter().any(|it| source.channels.contains(it));
            let joined = groups.extract_if(.., is_fed).flatten().collect();
            groups.push(joined);
        }
        let keeper = |group: Vec<&String>| Keeper {
            host: host.clone(),
            slots: group.into_iter().map(|name| self.named(name)).collect(),
        };
        groups.into_iter().map(keeper).collect()
    }
}

/// Opens those of `slots` that are empty. Nobody gets a handle until all agree on their batches.
fn open_together(host: &Host, slots: &[Arc<Slot>]) -> Result<(), Cause> {
    let open = |slot: &Arc<Slot>| match slot.current() {
        Some(channel) => Ok(channel),
        None => {
            slot.config.open(host).map_err(|error| Cause::Open(slot.config.name().into(), error))
        }
    };
    let channels = slots.iter().map(open).collect::<Result<Vec<_>, _>>()?;
    channel::reconcile(&channels).map_err(Cause::Reconcile)?;
    slots.iter().zip(channels).for_each(|(slot, channel)| slot.fill(channel));
    Ok(())
}

/// Looks after one group of channels.
pub(super) struct Keeper {
    host: Host,
    slots: Vec<Arc<Slot>>,
}

impl Keeper {
    pub fn spawn(self) -> io::Result<Worker> {
        let names: Vec<_> = self.slots.iter().map(|slot| slot.config.name()).collect();
        let title = format!("channel `{}`", names.join("` with `"));
        Worker::spawn(title, move |control| self.run(control))
    }

    fn run(self, control: &Control) {
        let mut retries = Retries::new();
        retries.started(control);
        while !control.is_stopping() {
            match self.slots.iter().find_map(|slot| slot.current()?.failure()) {
                Some(failure) => self.recover(&failure, control, &mut retries),
                None => control.pause(CHECK_INTERVAL),
            }
        }
        for slot in &self.slots {
            if let Err(error) = slot.close() {
                tracing::error!("{error}");
            }
        }
    }

    fn recover(&self, failure: &channel::Error, control: &Control, retries: &mut Retries) {
        let mut pause = retries.failed(control, failure);
        loop {
            for slot in &self.slots {
                if slot.working().is_none_or(|channel| channel.is_durable()) {
                    // Recovery copes with whatever a failed close leaves behind.
                    let _ = slot.close();
                }
            }
            control.pause(pause);
            if control.is_stopping() {
                return;
            }
            match contain(|| Ok(open_together(&self.host, &self.slots)?)) {
                Ok(()) => return retries.started(control),
                Err(failure) => pause = retries.failed(control, failure),
            }
        }
    }
}
