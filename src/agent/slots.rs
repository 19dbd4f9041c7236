//! An agent's open channels.
//!
//! The required channels of a source form a group. Its file channels stop and recover together, since
//! only all of them can tell whether a batch was committed. Its memory channels stay open.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use super::channel_keys::ChannelConfig;
use super::handover::Handover;
use super::worker::Control;
use super::{Cause, Plan};
use crate::channel::{self, Channel};
use crate::host::Host;
use crate::metrics::Counter;

/// Where sources and sinks find the current handle of a channel.
pub(super) struct Slot {
    pub config: ChannelConfig,
    /// How often the channel has failed.
    pub failures: Counter,
    pub handover: Handover,
    /// Empty while the channel recovers.
    channel: Mutex<Option<Channel>>,
    users: Mutex<Vec<Weak<Control>>>,
    sinks: Mutex<BTreeSet<String>>,
}

impl Slot {
    fn new(config: &ChannelConfig, channel: Option<Channel>) -> Arc<Slot> {
        Arc::new(Slot {
            config: config.clone(),
            failures: Counter::default(),
            handover: Handover::default(),
            channel: channel.into(),
            users: Mutex::default(),
            sinks: Mutex::default(),
        })
    }

    pub fn working(&self) -> Option<Channel> {
        self.current().filter(|channel| channel.failure().is_none())
    }

    pub fn expect_sinks(&self, sinks: BTreeSet<String>) {
        *self.sinks.lock() = sinks;
    }

    /// Whether the configuration has such a sink for this channel.
    pub fn expects(&self, sink: &str) -> bool {
        self.sinks.lock().contains(sink)
    }

    pub fn wake_on_change(&self, user: &Arc<Control>) {
        let mut users = self.users.lock();
        users.retain(|user| user.strong_count() > 0);
        users.push(Arc::downgrade(user));
    }

    pub fn current(&self) -> Option<Channel> {
        self.channel.lock().clone()
    }

    pub fn close(&self) -> Result<(), channel::Error> {
        let channel = self.channel.lock().take();
        let closed = channel.as_ref().map_or(Ok(()), Channel::close);
        self.handover.release();
        self.wake_users();
        closed
    }

    fn fill(&self, channel: Channel) {
        *self.channel.lock() = Some(channel);
        self.wake_users();
    }

    pub fn wake_users(&self) {
        self.users.lock().iter().filter_map(Weak::upgrade).for_each(|user| user.wake());
    }
}

/// All of an agent's channels, by name.
#[derive(Clone, Default)]
pub(super) struct Slots(BTreeMap<String, Arc<Slot>>);

impl Slots {
    /// Goes from the channels of `old` to those of `new`, leaving alone the ones that are the same.
    /// No keeper may be running, and no source of a channel that changes.
    ///
    /// After an error the slots are still those of `old`, but some may be empty.
    pub fn rearrange(&mut self, host: &Host, old: &Plan, new: &Plan) -> Result<(), Cause> {
        for group in self.groups(old) {
            if group.iter().any(|slot| slot.working().is_none()) {
                close_for_recovery(&group);
            }
        }
        let leaving = self.0.values().filter(|slot| !new.channels.contains(&slot.config));
        let leaving: Vec<_> = leaving.map(|slot| (slot.clone(), slot.current())).collect();
        // Their folders, or their place in a group, may be wanted again.
        for (slot, _) in
            leaving.iter().filter(|it| !matches!(it.0.config, ChannelConfig::Memory(_)))
        {
            // Recovery copes with whatever a failed close leaves behind.
            let _ = slot.close();
        }
        close_for_recovery(&Vec::from_iter(leaving.iter().map(|(slot, _)| slot.clone())));

        let slot = |config: &ChannelConfig| match self.0.get(config.name()) {
            Some(slot) if slot.config == *config => slot.clone(),
            Some(slot) if slot.config.is_continued_by(config) => Slot::new(config, slot.current()),
            _ => Slot::new(config, None),
        };
        // All are reconciled as one, since the groups may have been different before.
        let slots: Vec<_> = new.channels.iter().map(slot).collect();
        open_together(host, &slots)?;

        for slot in &slots {
            if let (ChannelConfig::Memory(config), Some(channel)) = (&slot.config, slot.current()) {
                channel.resize(config).map_err(|error| Cause::open(&slot.config, &error))?;
            }
        }
        for (slot, channel) in leaving {
            slot.channel.lock().take();
            if !new.channels.iter().any(|config| slot.config.is_continued_by(config)) {
                report_abandoned(&slot.config, channel.map_or(0, |it| it.stats().waiting));
            }
        }
        self.0 = slots.into_iter().map(|slot| (slot.config.name().to_owned(), slot)).collect();
        Ok(())
    }

    /// The plan names only channels that it has.
    pub fn named(&self, name: &str) -> Arc<Slot> {
        Arc::clone(&self.0[name])
    }

    pub fn iter(&self) -> impl Iterator<Item = (&String, &Arc<Slot>)> {
        self.0.iter()
    }

    pub fn groups(&self, plan: &Plan) -> Vec<Vec<Arc<Slot>>> {
        let mut groups: Vec<Vec<&String>> = self.0.keys().map(|name| vec![name]).collect();
        for source in &plan.sources {
            let is_required = |name: &&String| source.route.required().any(|it| it == *name);
            let joined = groups.extract_if(.., |group| group.iter().any(is_required));
            let joined: Vec<_> = joined.flatten().collect();
            groups.extend((!joined.is_empty()).then_some(joined));
        }
        let slots = |group: Vec<&String>| group.into_iter().map(|name| self.named(name)).collect();
        groups.into_iter().map(slots).collect()
    }
}

fn report_abandoned(config: &ChannelConfig, events: u64) {
    let name = config.name();
    match config {
        _ if events == 0 => {}
        ChannelConfig::Memory(_) => {
            tracing::warn!(
                "channel `{name}` is no longer in memory; its {events} events are dropped"
            );
        }
        ChannelConfig::File(config) => tracing::warn!(
            "channel `{name}` leaves {events} events in {:?}; to deliver them, configure a channel \
             with those folders",
            config.data_dirs
        ),
        // They are still in the topic.
        #[cfg(feature = "kafka")]
        ChannelConfig::Kafka(_) => {}
    }
}

/// Closes all but the memory channels that work.
pub(super) fn close_for_recovery(slots: &[Arc<Slot>]) {
    for slot in slots {
        if slot.working().is_none_or(|channel| channel.is_durable()) {
            // Recovery copes with whatever a failed close leaves behind.
            let _ = slot.close();
        }
    }
}

/// Opens those of `slots` that are empty. Nobody gets a handle until all agree on their batches.
pub(super) fn open_together(host: &Host, slots: &[Arc<Slot>]) -> Result<(), Cause> {
    let open = |slot: &Arc<Slot>| match slot.current() {
        Some(channel) => Ok(channel),
        None => slot.handover.open(host, &slot.config).map_err(|it| Cause::open(&slot.config, &it)),
    };
    let channels = slots.iter().map(open).collect::<Result<Vec<_>, _>>()?;
    channel::reconcile(&channels).map_err(Cause::Reconcile)?;
    slots.iter().zip(channels).for_each(|(slot, channel)| slot.fill(channel));
    Ok(())
}
