//! Takes over the folders of a file channel of Apache Flume.
//!
//! Flume's lock is held for as long as the channel is open, since a Flume that started meanwhile
//! would deliver its whole backlog again. Sources wait for the import, so that order is kept.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;

use super::channel_keys::ChannelConfig;
use super::slots::Slot;
use crate::component::{Failure, Progress, Source};
use crate::engine::channel::{Channel, Error, ErrorKind, FileConfig};
use crate::engine::host::Host;
use crate::metrics::SourceMetrics;
use crate::migrate::{Import, Lock};

/// What a slot knows of Flume.
#[derive(Default)]
pub(super) struct Handover {
    pub metrics: Arc<SourceMetrics>,
    /// Decided when the channel is first opened, since that is when an import gets its thread.
    is_needed: OnceLock<bool>,
    is_under_way: AtomicBool,
    lock: Mutex<Option<Lock>>,
}

impl Handover {
    /// Opens the channel, unless its folders hold files of Flume's that can't be taken over.
    pub fn open(&self, host: &Host, config: &ChannelConfig) -> Result<Channel, Error> {
        let (ChannelConfig::File(file), None | Some(true)) = (config, self.is_needed.get()) else {
            return config.open(host);
        };
        self.release();
        let lock = Lock::acquire(host, file).map_err(|it| Error::new(ErrorKind::Config, it))?;
        let channel =
            Channel::open_on(host, &FileConfig { beside_flume: lock.is_some(), ..file.clone() })?;
        let is_needed = lock.is_some() || Import::was_interrupted(&channel);
        self.is_under_way.store(*self.is_needed.get_or_init(|| is_needed), SeqCst);
        *self.lock.lock() = lock;
        Ok(channel)
    }

    pub fn release(&self) {
        self.lock.lock().take();
    }

    pub fn is_needed(&self) -> bool {
        self.is_needed.get() == Some(&true)
    }

    pub fn is_under_way(&self) -> bool {
        self.is_under_way.load(SeqCst)
    }
}

/// Runs an import, and then lets the channel's sources start.
struct Importer {
    import: Import,
    slot: Arc<Slot>,
    channel: Channel,
}

pub(super) fn start(
    host: &Host,
    slot: &Arc<Slot>,
    channel: &Channel,
) -> Result<Option<Box<dyn Source>>, Failure> {
    let ChannelConfig::File(config) = &slot.config else { return Ok(None) };
    let import = Import::start(host, config, channel, slot.handover.metrics.clone())?;
    Ok(Some(Box::new(Importer { import, slot: slot.clone(), channel: channel.clone() })))
}

impl Source for Importer {
    fn step(&mut self) -> Result<Progress, Failure> {
        let progress = self.import.step()?;
        // A channel that has been reopened gets an import of its own.
        let is_done = self.import.is_finished() && self.channel.failure().is_none();
        if is_done && self.slot.handover.is_under_way.swap(false, SeqCst) {
            self.slot.wake_users();
        }
        Ok(progress)
    }
}
