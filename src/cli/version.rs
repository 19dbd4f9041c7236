//! `flumers version`.

use std::io::Write;
use std::process::ExitCode;

use super::output;

pub(super) fn run() -> ExitCode {
    output::print(|out| writeln!(out, "flumers {}", env!("CARGO_PKG_VERSION")))
}
