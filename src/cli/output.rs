//! Writing to the terminal, or to a pipe that may be closed.

use std::fmt::Display;
use std::io::{self, BufWriter, IsTerminal, StdoutLock, Write};
use std::process::ExitCode;

use console::measure_text_width;

use super::logging::{self, inert};
use crate::agent::Outcome;
use crate::config::Problems;

/// The exit status of a command that found damage.
pub(super) const DAMAGED: u8 = 1;
/// The exit status of a command that could not do its job: bad arguments, a bad configuration.
pub(super) const REFUSED: u8 = 2;
const INDENT: &str = "  ";
const NARROWEST_LINE: usize = 9;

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

/// Shows what came of an operation.
pub(super) fn report(outcome: &Outcome) -> ExitCode {
    outcome.notes.iter().for_each(tell);
    let printed =
        print(|out| outcome.lines.iter().try_for_each(|it| writeln!(out, "{}", inert(it))));
    outcome.faults.iter().fold(printed, |_, fault| fail(DAMAGED, fault))
}

/// Says why a command ends with `status`.
pub(super) fn fail(status: u8, error: impl Display) -> ExitCode {
    tell(format_args!("error: {error}"));
    ExitCode::from(status)
}

/// Writes to standard error. Unlike `eprintln!`, it does not panic if that is closed.
pub(super) fn tell(text: impl Display) {
    let text = text.to_string();
    if !logging::is_json() {
        let _ =
            writeln!(io::stderr(), "{}", Vec::from_iter(text.split('\n').map(inert)).join("\n"));
    } else if let Some(error) = text.strip_prefix("error: ") {
        logging::insist("ERROR", error);
    } else {
        logging::insist("WARN", text.strip_prefix("warning: ").unwrap_or(&text));
    }
}

pub(super) fn is_coloured(stream: &impl IsTerminal) -> bool {
    stream.is_terminal() && std::env::var_os("NO_COLOR").is_none()
}

pub(super) fn show_problems(problems: &Problems) {
    let shown = problems.render(is_coloured(&io::stderr()) && !logging::is_json());
    if shown.is_empty() {
        return;
    }
    if logging::is_json() {
        logging::insist(if problems.has_errors() { "ERROR" } else { "WARN" }, &shown);
    } else {
        let _ = writeln!(io::stderr(), "{shown}\n");
    }
}

/// Breaks `text` between words, or inside one that is too long, and indents what follows.
pub(super) fn wrap(text: &str, width: Option<usize>) -> Vec<String> {
    let (text, width) = (inert(text), width.map_or(usize::MAX, |width| width.max(NARROWEST_LINE)));
    let (mut lines, mut line) = (Vec::new(), String::new());
    let fits =
        |line: &str, more: &str| measure_text_width(line) + measure_text_width(more) <= width;
    let mut end =
        |line: &mut String| lines.push(std::mem::replace(line, INDENT.into()).trim_end().into());
    for word in text.split_inclusive(' ') {
        if !fits(&line, word.trim_end()) && fits(INDENT, word.trim_end()) {
            end(&mut line);
        }
        for letter in word.chars() {
            if letter != ' ' && !fits(&line, letter.encode_utf8(&mut [0; 4])) {
                end(&mut line);
            }
            line.push(letter);
        }
    }
    end(&mut line);
    lines
}
