//! The `flumers` command line: one file for each command.

mod agent;
mod config_args;
mod crashtest;
mod flume_ng;
mod output;
mod version;

use std::ffi::OsString;
use std::process::ExitCode;

use clap::{Parser, Subcommand};

/// Ships logs exactly once, from Apache Flume's configuration files.
#[derive(Parser)]
#[command(name = "flumers", bin_name = "flumers", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    #[command(alias = "node")]
    Agent(agent::Args),
    Crashtest(crashtest::Args),
    /// Print the version
    Version,
}

/// Runs the command that `arguments` name. The first of them is the program's own name.
pub fn run(arguments: impl IntoIterator<Item = OsString>) -> ExitCode {
    match Cli::parse_from(flume_ng::normalise(arguments)).command {
        Command::Agent(args) => agent::run(args),
        Command::Crashtest(args) => crashtest::run(args),
        Command::Version => version::run(),
    }
}
