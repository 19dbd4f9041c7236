//! `flumers avro-client`: lines go through a memory channel to the same sender as an `avro` sink's.

mod delivery;
mod input;
mod settings;

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitCode;

use tracing::level_filters::LevelFilter;

use super::output::{self, REFUSED};
use crate::component::Failure;
use crate::engine::event::Headers;
use delivery::Delivery;
use input::Input;
use settings::Collectors;

/// The exit status if some line was not delivered.
const UNDELIVERED: u8 = 1;

/// Send lines to an Avro source, one event each
///
/// Takes flume-ng's command lines. It exits with 0 only if the collector has stored every line.
#[derive(clap::Args, Debug)]
#[command(infer_long_args = true, args_override_self = true)]
pub(super) struct Args {
    /// The collector's host name or address
    #[arg(short = 'H', long, requires = "port", required_unless_present = "rpc_props")]
    host: Option<String>,

    /// The collector's port
    #[arg(short = 'p', long, requires = "host")]
    port: Option<u16>,

    /// A properties file with `hosts`, `client.type`, and an avro sink's keys, such as `ssl`
    #[arg(short = 'P', long = "rpcProps", value_name = "FILE")]
    rpc_props: Option<PathBuf>,

    /// The file to send, in place of standard input
    #[arg(short = 'F', long, value_name = "FILE")]
    filename: Option<PathBuf>,

    /// Send a folder's files, oldest first, and add .COMPLETED to the name of each once it is stored
    #[arg(long, value_name = "DIR", conflicts_with = "filename")]
    dirname: Option<PathBuf>,

    /// A properties file of headers for every event
    #[arg(short = 'R', long = "headerFile", value_name = "FILE")]
    header_file: Option<PathBuf>,

    /// Set a property, such as javax.net.ssl.trustStore
    #[arg(short = 'D', value_name = "KEY=VALUE")]
    properties: Vec<String>,

    /// Flume's configuration folder (accepted, not read)
    #[arg(short = 'c', long = "conf", value_name = "DIR")]
    _conf: Option<PathBuf>,

    #[arg(short = 'C', long = "classpath", alias = "plugins-path", hide = true)]
    _java_paths: Option<OsString>,
}

pub(super) fn run(args: Args) -> ExitCode {
    super::logging::start(LevelFilter::WARN);
    let (collectors, headers, inputs) = match prepare(&args) {
        Ok(prepared) => prepared,
        Err(error) => return output::fail(REFUSED, error),
    };
    let sent = Delivery::start(collectors).and_then(|delivery| delivery.send_all(inputs, &headers));
    sent.map_or_else(|error| output::fail(UNDELIVERED, error), |()| ExitCode::SUCCESS)
}

fn prepare(args: &Args) -> Result<(Collectors, Headers, Vec<Input>), Failure> {
    let headers = args.header_file.as_deref().map(settings::headers).transpose()?;
    let inputs = match (&args.dirname, &args.filename) {
        (Some(dir), _) => Input::spooled_in(dir)?,
        (None, Some(file)) => vec![Input::File(file.clone())],
        (None, None) => vec![Input::Stdin],
    };
    Ok((Collectors::named_by(args)?, headers.unwrap_or_default(), inputs))
}
