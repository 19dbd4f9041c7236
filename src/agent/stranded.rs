//! The refusal of a configuration that would leave a backlog behind, and the ways out of it.

use std::fmt;
use std::path::PathBuf;

use super::Cause;
use super::channel_keys::ChannelConfig;
use super::former::file_channels;
use super::listing::Listing;
use super::plan::Plan;
use crate::engine::channel::{self, FileConfig};
use crate::engine::host::Host;

/// A backlog that the configuration would leave behind.
#[derive(Debug)]
pub(super) struct Stranded {
    listing: Listing,
    /// How many events it has, or why that is unknown.
    events: Result<u64, channel::Error>,
    /// Whether it may be another agent's, which runs from the same file.
    is_uncertain: bool,
    file: Option<PathBuf>,
    /// A channel whose sinks could deliver it.
    candidate: String,
}

pub(super) fn refuse_if_stranded(
    host: &Host,
    plan: &Plan,
    listing: &Listing,
    is_uncertain: bool,
) -> Result<(), Cause> {
    let events =
        channel::summarise(host, &listing.config(&listing.name)).map(|it| it.waiting.len());
    if matches!(events, Ok(0)) {
        return Ok(());
    }
    let drained = plan.sinks.iter().map(|sink| &sink.channel);
    let candidate = drained.max_by_key(|name| **name == listing.name);
    Err(Cause::Stranded(Box::new(Stranded {
        listing: listing.clone(),
        events,
        is_uncertain,
        file: plan.folder.as_ref().map(|folder| listing.file_in(folder.path())),
        candidate: candidate.map_or("NAME".into(), String::clone),
    })))
}

/// Refuses a channel that is not in files, and whose `dataDirs` still name a backlog that the agent's
/// folder has not `listed`. Nothing shows that it is this agent's, so it is not delivered.
pub(super) fn refuse_unlisted(host: &Host, plan: &Plan, listed: &[Listing]) -> Result<(), Cause> {
    let in_files = |name| matches!(plan.channel(name), None | Some(ChannelConfig::File(_)));
    for (name, dirs) in plan.written_dirs.iter().filter(|(name, _)| !in_files(name)) {
        let data_dirs = Vec::from_iter(dirs.split(',').map(|dir| PathBuf::from(dir.trim())));
        let config = FileConfig { data_dirs, checkpoint_dir: None, ..FileConfig::new("") };
        let id = channel::identity(host, &config).ok().flatten();
        let is_known = |id| {
            listed.iter().any(|it| it.id == id)
                || file_channels(plan).any(|it| channel::identity(host, it).ok() == Some(Some(id)))
        };
        if id.is_some_and(|id| !is_known(id)) && !channel::is_in_use(host, &config) {
            let events = channel::summarise(host, &config).map_or(0, |it| it.waiting.len());
            if events > 0 {
                return Err(Cause::Unlisted {
                    channel: name.clone(),
                    events,
                    dirs: config.data_dirs,
                });
            }
        }
    }
    Ok(())
}

impl fmt::Display for Stranded {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Listing { name, data_dirs, .. } = &self.listing;
        write!(f, "this configuration leaves channel `{name}` behind in {data_dirs:?}, ")?;
        match &self.events {
            Ok(events) => write!(f, "with {events} events that no sink would deliver.")?,
            Err(error) => write!(f, "and it may hold events: {}.", error.reason())?,
        }
        if self.is_uncertain {
            f.write_str(" They may be those of another agent that runs from this file.")?;
        }
        f.write_str(" Put the channel back")?;
        let Some(file) = &self.file else { return Ok(()) };
        let word = |text: &str| shlex::try_quote(text).unwrap_or_default().into_owned();
        let (file, channel) = (word(&file.to_string_lossy()), word(&self.candidate));
        write!(f, ", or run one of these, and try again:")?;
        if self.events.is_ok() {
            write!(f, "\n  flumers backlog deliver --channel {channel} {file}")?;
        }
        write!(f, "\n  flumers backlog abandon {file}")
    }
}
