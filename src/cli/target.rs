//! The channels that `cursor`, `dead-letters` and `release` work on, and the agent that has them.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::builder::Resettable::Reset;

use super::agent_args::{AgentArgs, give};
use super::channel_args::{ChannelArgs, open_existing, refuse};
use super::output;
use crate::agent::control::{Folders, Order, Remote};
use crate::agent::{Action, AgentBuilder, Operation, Store};
use crate::engine::channel::FileConfig;
use crate::engine::host::Host;

// With neither -f nor a folder, the channels are those of a running agent.
#[derive(clap::Args, Debug)]
#[command(mut_arg("channel", |arg| arg.requires(Reset)))]
#[command(mut_arg("name", |arg| {
    arg.requires(Reset).help("The agent's name. Without -f, it chooses among running agents")
}))]
#[command(mut_arg("dirs", |arg| {
    arg.required_unless_present(Reset).conflicts_with_all(["name", "channel"])
}))]
pub(super) struct TargetArgs {
    #[command(flatten)]
    channels: ChannelArgs,

    /// The running agent's process, if several have the same name
    #[arg(long, value_name = "PID", conflicts_with_all = ["files", "dirs"])]
    pid: Option<u32>,
}

pub(super) struct Target {
    /// The file channels.
    pub configs: Vec<FileConfig>,
    /// The agent, if it was asked for, and its names for the chosen channels of every type.
    running: Option<(Remote, Vec<String>)>,
}

impl TargetArgs {
    /// An error has been shown, and is the exit status.
    pub fn all(&self, host: &Host) -> Result<Target, ExitCode> {
        let Some((name, only)) = self.channels.names_alone() else {
            return Ok(Target { configs: self.channels.all(host)?, running: None });
        };
        let agent = AgentArgs { name: name.map(Into::into), pid: self.pid }.find()?;
        let mut channels = Vec::from_iter(channels_of(&agent));
        let all = Vec::from_iter(channels.iter().map(|(name, _)| &**name)).join(", ");
        channels.retain(|(name, _)| only.is_none_or(|only| only == name));
        if channels.is_empty() {
            return Err(match only.filter(|_| !all.is_empty()) {
                Some(only) => refuse(format_args!("there is no channel {only:?}, only {all}")),
                None => refuse("the agent is still opening its channels"),
            });
        }
        let configs = channels.iter().filter_map(|it| file_config(it));
        let (configs, names) =
            (configs.collect(), channels.iter().map(|it| it.0.clone()).collect());
        Ok(Target { configs, running: Some((agent, names)) })
    }

    /// The one dead-letter store that is meant. `None` if the channels are not in files, and have
    /// no dead letters.
    pub fn letters(&self, host: &Host) -> Result<Option<Letters>, ExitCode> {
        let (mut agent, mut builder) = (None, None);
        let (stores, names, only) = if let Some((name, only)) = self.channels.names_alone() {
            let agent =
                agent.insert(AgentArgs { name: name.map(Into::into), pid: self.pid }.find()?);
            let names = Vec::from_iter(channels_of(agent).map(|it| it.0.clone()));
            if names.is_empty() {
                return Err(refuse("the agent is still opening its channels"));
            }
            (stores_of(host, agent), names, only)
        } else if let Some((config, only)) = self.channels.configured() {
            let builder = builder.insert(config.builder());
            let (names, files): (Vec<_>, Vec<_>) = config.channels()?.into_iter().unzip();
            let (files, folder) = (files.into_iter().flatten().collect(), builder.folder());
            (Store::all(host, files, folder.as_ref().map(|it| it.path())), names, only)
        } else {
            (vec![Store::of(self.channels.one(host)?)], Vec::new(), None)
        };
        let is_meant = |name: &String| only.is_none_or(|only| only == name);
        let mut stores = Vec::from_iter(stores.into_iter().filter(|it| is_meant(&it.config.name)));
        if stores.len() > 1 {
            let names = Vec::from_iter(stores.iter().map(|it| &*it.config.name)).join(", ");
            return Err(refuse(format_args!("name one of {names} with --channel")));
        }
        if let Some(only) = only.filter(|_| stores.is_empty() && !names.iter().any(is_meant)) {
            let names = names.join(", ");
            return Err(refuse(format_args!("there is no channel {only:?}, only {names}")));
        }
        Ok(stores.pop().map(|store| Letters { store, agent, builder }))
    }
}

/// A dead-letter store, with the agent or the configuration by which it was found.
pub(super) struct Letters {
    pub store: Store,
    agent: Option<Remote>,
    builder: Option<AgentBuilder>,
}

impl Letters {
    /// Has the agent that runs on the store do `action`, or opens it if none does.
    pub fn apply(self, host: &Host, action: Action) -> Result<ExitCode, ExitCode> {
        let Letters { store, agent, builder } = self;
        let has_it = |agent: Remote| {
            let mut stores = stores_of(host, &agent).into_iter().map(|it| it.config);
            let found = stores.find(|it| is_same(it, &store.config))?;
            Some((agent, found.name))
        };
        let named = agent.map(|agent| (agent, store.config.name.clone()));
        if let Some((agent, store)) = named.or_else(|| Remote::all().into_iter().find_map(has_it)) {
            return give(&agent, Order::DeadLetters { store, action });
        }
        super::logging::start(tracing::level_filters::LevelFilter::WARN);
        Ok(output::report(&action.run_alone(host, &store, builder.as_ref()).map_err(refuse)?))
    }
}

impl Target {
    /// Has the agent that runs on the channels apply `operation`, or opens them if none does.
    pub fn apply(self, host: &Host, operation: Operation) -> Result<ExitCode, ExitCode> {
        if let Some((agent, channels)) = self.running.or_else(|| holder(&self.configs)) {
            return give(&agent, Order::Operate { channels, operation });
        }
        let channels = self.configs.iter().map(|config| open_existing(host, config));
        let channels = channels.collect::<Result<Vec<_>, _>>()?;
        Ok(output::report(&operation.apply(&channels, &mut |_, _| {}).map_err(refuse)?))
    }
}

/// The agent that has all of these channels open, and its names for them.
fn holder(configs: &[FileConfig]) -> Option<(Remote, Vec<String>)> {
    let name_in = |agent: &Remote, config: &FileConfig| {
        channels_of(agent).filter_map(file_config).find(|it| is_same(it, config)).map(|it| it.name)
    };
    Remote::all().into_iter().find_map(|agent| {
        let names = configs.iter().map(|config| name_in(&agent, config)).collect::<Option<_>>()?;
        Some((agent, names))
    })
}

fn channels_of(agent: &Remote) -> impl Iterator<Item = &(String, Option<Folders>)> {
    agent.identity.iter().flat_map(|identity| &identity.channels)
}

fn file_config((name, folders): &(String, Option<Folders>)) -> Option<FileConfig> {
    let Folders { data, checkpoint } = folders.as_ref()?;
    Some(FileConfig {
        name: name.clone(),
        data_dirs: data.iter().map(PathBuf::from).collect(),
        checkpoint_dir: checkpoint.as_ref().map(PathBuf::from),
        ..FileConfig::new("")
    })
}

fn stores_of(host: &Host, agent: &Remote) -> Vec<Store> {
    let folder = agent.identity.iter().find_map(|it| it.folder.as_ref().map(Path::new));
    Store::all(host, channels_of(agent).filter_map(file_config).collect(), folder)
}

/// Whether a running agent's `channel` is the one that `wanted` describes.
fn is_same(channel: &FileConfig, wanted: &FileConfig) -> bool {
    let real = |dir: &PathBuf| dir.canonicalize().ok();
    let wanted = wanted.data_dirs.first().and_then(real);
    wanted.is_some() && channel.data_dirs.iter().any(|it| real(it) == wanted)
}
