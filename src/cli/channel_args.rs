//! How the commands that work on stored channels are told which.

use std::path::PathBuf;
use std::process::ExitCode;

use super::config_args::ConfigArgs;
use super::output::{self, REFUSED};
use crate::engine::channel::{self, Channel, FileConfig};
use crate::engine::host::Host;
use crate::migrate;

#[derive(clap::Args, Debug)]
pub(super) struct ChannelArgs {
    #[command(flatten)]
    config: Option<ConfigArgs>,

    /// Only this one of the agent's file channels
    #[arg(long, value_name = "NAME", requires = "files")]
    channel: Option<String>,

    /// In place of -f and -n: a channel's data and checkpoint folders, or the folder that holds them
    #[arg(value_name = "DIR", conflicts_with = "files", required_unless_present = "files")]
    dirs: Vec<PathBuf>,
}

impl ChannelArgs {
    pub fn of_dirs(dirs: Vec<PathBuf>) -> ChannelArgs {
        ChannelArgs { config: None, channel: None, dirs }
    }

    /// The agent's name and the channel's, if there is neither a file nor a folder to go by.
    pub fn names_alone(&self) -> Option<(Option<&str>, Option<&str>)> {
        let has_files = self.config.as_ref().is_some_and(ConfigArgs::has_files);
        let agent = self.config.as_ref().map(|config| &*config.name);
        (!has_files && self.dirs.is_empty()).then_some((agent, self.channel.as_deref()))
    }

    /// The configuration, and the channel that was named, unless there are folders to go by.
    pub fn configured(&self) -> Option<(&ConfigArgs, Option<&str>)> {
        self.config.as_ref().map(|config| (config, self.channel.as_deref()))
    }

    /// At least one channel. An error has been shown, and is the exit status.
    pub fn all(&self, host: &Host) -> Result<Vec<FileConfig>, ExitCode> {
        let Some(config) = &self.config else {
            return locate(host, &self.dirs);
        };
        let mut channels = config.file_channels()?;
        let names = names_of(&channels);
        channels.retain(|it| self.channel.as_ref().is_none_or(|wanted| it.name == *wanted));
        match &self.channel {
            _ if !channels.is_empty() => Ok(channels),
            Some(wanted) if !names.is_empty() => {
                Err(refuse(format_args!("there is no file channel {wanted:?}, only {names}")))
            }
            _ => Err(refuse(format_args!("agent {:?} has no file channel", config.name))),
        }
    }

    pub fn one(&self, host: &Host) -> Result<FileConfig, ExitCode> {
        let mut channels = self.all(host)?;
        if channels.len() > 1 {
            let how = if self.config.is_some() { "with --channel" } else { "by its folders" };
            return Err(refuse(format_args!("name one of {} {how}", names_of(&channels))));
        }
        Ok(channels.remove(0))
    }
}

/// The channels in `dirs`. One of them may have Flume's files, or nothing else yet.
fn locate(host: &Host, dirs: &[PathBuf]) -> Result<Vec<FileConfig>, ExitCode> {
    let (own, flumes) = (channel::locate(&*host.disk, dirs), migrate::locate(&*host.disk, dirs));
    let flumes = match (own.is_ok(), flumes) {
        (false, Err(error @ migrate::Error::Mixed(..))) => return Err(refuse(error)),
        (_, Ok(Some(flumes))) => flumes,
        _ => return own.map_err(refuse),
    };
    if !channel::exists(host, &flumes).map_err(refuse)? {
        return Ok(own.into_iter().flatten().chain([flumes]).collect());
    }
    let mut own = own.map_err(refuse)?;
    for config in own.iter_mut().filter(|it| it.data_dirs.contains(&flumes.data_dirs[0])) {
        config.checkpoint_dir = config.checkpoint_dir.take().or(flumes.checkpoint_dir.clone());
    }
    Ok(own)
}

/// Opens a channel that exists already, to change it.
pub(super) fn open_existing(host: &Host, config: &FileConfig) -> Result<Channel, ExitCode> {
    super::logging::start(tracing::level_filters::LevelFilter::WARN);
    channel::summarise(host, config).and_then(|_| Channel::open_on(host, config)).map_err(refuse)
}

pub(super) fn refuse(error: impl std::fmt::Display) -> ExitCode {
    output::fail(REFUSED, error)
}

fn names_of(channels: &[FileConfig]) -> String {
    channels.iter().map(|it| it.name.as_str()).collect::<Vec<_>>().join(", ")
}
