//! Writing to the terminal, or to a pipe that may be closed.

use std::fmt::Display;
use std::io::{self, BufWriter, IsTerminal, StdoutLock, Write};
use std::process::ExitCode;

use tracing::level_filters::LevelFilter;

use crate::config::Problems;

/// The exit status of a command that found damage.
pub(super) const DAMAGED: u8 = 1;
/// The exit status of a command that could not do its job: bad arguments, a bad configuration.
pub(super) const REFUSED: u8 = 2;

/// Writes a command's result to standard output. A reader that stops early is no failure.
pub(super) fn print(write: impl FnOnce(&mut BufWriter<StdoutLock>) -> io::Result<()>) -> ExitCode {
    let mut out = BufWriter::new(io::stdout().lock());
    match write(&mut out).and_then(|()| out.flush()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            fail(REFUSED, format_args!("cannot write the output: {error}"))
        }
        _ => ExitCode::SUCCESS,
    }
}

/// Says why a command ends with `status`.
pub(super) fn fail(status: u8, error: impl Display) -> ExitCode {
    tell(format_args!("error: {error}"));
    ExitCode::from(status)
}

/// Writes a line to standard error. Unlike `eprintln!`, it does not panic if that is closed.
pub(super) fn tell(line: impl Display) {
    let _ = writeln!(io::stderr(), "{line}");
}

pub(super) fn is_coloured(stream: &impl IsTerminal) -> bool {
    stream.is_terminal() && std::env::var_os("NO_COLOR").is_none()
}

pub(super) fn show_problems(problems: &Problems) {
    let shown = problems.render(is_coloured(&io::stderr()));
    if !shown.is_empty() {
        tell(format_args!("{shown}\n"));
    }
}

/// Sends the log to standard error.
pub(super) fn start_logging(level: LevelFilter) {
    // This fails only in a program that embeds the command line and has a log of its own.
    let _ = tracing_subscriber::fmt()
        .with_writer(io::stderr)
        .with_max_level(level)
        .with_target(false)
        .log_internal_errors(false)
        .try_init();
}
