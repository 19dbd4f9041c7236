//! `flumers reload`.

use std::process::ExitCode;

use super::agent_args::{AgentArgs, give};
use crate::agent::control::Order;

/// Have a running agent read its configuration again
///
/// Unlike SIGHUP, this waits for the result, and fails if the agent keeps the old configuration.
#[derive(clap::Args)]
pub(super) struct Args {
    #[command(flatten)]
    agent: AgentArgs,
}

pub(super) fn run(args: Args) -> Result<ExitCode, ExitCode> {
    give(&args.agent.find()?, Order::Reload)
}
