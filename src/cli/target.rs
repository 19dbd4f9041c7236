//! The channels that `cursor`, `dead-letters` and `release` work on, and the agent that has them.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::builder::Resettable::Reset;

use super::agent_args::{AgentArgs, give};
use super::channel_args::{ChannelArgs, open_existing, refuse};
use super::output;
use crate::agent::Operation;
use crate::agent::control::{Folders, Order, Remote};
use crate::channel::FileConfig;
use crate::host::Host;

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
        let configs = channels.iter().filter_map(|(name, folders)| {
            let Folders { data, checkpoint } = folders.as_ref()?;
            Some(FileConfig {
                name: name.clone(),
                data_dirs: data.iter().map(PathBuf::from).collect(),
                checkpoint_dir: checkpoint.as_ref().map(PathBuf::from),
                ..FileConfig::new("")
            })
        });
        let (configs, names) =
            (configs.collect(), channels.iter().map(|it| it.0.clone()).collect());
        Ok(Target { configs, running: Some((agent, names)) })
    }

    /// As `all`, with exactly one file channel.
    pub fn one(&self, host: &Host) -> Result<Target, ExitCode> {
        if self.channels.names_alone().is_none() {
            return Ok(Target { configs: vec![self.channels.one(host)?], running: None });
        }
        let target = self.all(host)?;
        match &Vec::from_iter(target.configs.iter().map(|it| &*it.name))[..] {
            [_] => Ok(target),
            [] => Err(refuse("this needs a file channel")),
            names => Err(refuse(format_args!("name one of {} with --channel", names.join(", ")))),
        }
    }
}

impl Target {
    /// Has the agent that runs on the channels apply `operation`, or opens them if none does.
    pub fn apply(self, host: &Host, operation: Operation) -> Result<ExitCode, ExitCode> {
        if let Some((agent, channels)) = self.running.or_else(|| holder(&self.configs)) {
            return give(&agent, Order::Operate { channels, operation });
        }
        let open = |config| Ok((open_existing(host, &config)?, Some(config)));
        let subjects = self.configs.into_iter().map(open).collect::<Result<Vec<_>, ExitCode>>()?;
        Ok(output::report(&operation.apply(host, &subjects, &mut |_, _| {}).map_err(refuse)?))
    }
}

/// The agent that has all of these channels open, and its names for them.
fn holder(configs: &[FileConfig]) -> Option<(Remote, Vec<String>)> {
    let real = |dir: &Path| dir.canonicalize().ok();
    let name_in = |agent: &Remote, config: &FileConfig| {
        let wanted = real(config.data_dirs.first()?)?;
        let has_it =
            |it: &Folders| it.data.iter().any(|it| real(it.as_ref()).as_ref() == Some(&wanted));
        channels_of(agent).find(|(_, it)| it.as_ref().is_some_and(has_it)).map(|it| it.0.clone())
    };
    Remote::all().into_iter().find_map(|agent| {
        let names = configs.iter().map(|config| name_in(&agent, config)).collect::<Option<_>>()?;
        Some((agent, names))
    })
}

fn channels_of(agent: &Remote) -> impl Iterator<Item = &(String, Option<Folders>)> {
    agent.identity.iter().flat_map(|identity| &identity.channels)
}
