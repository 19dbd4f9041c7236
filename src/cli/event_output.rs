//! Events on standard output, for `dump`, `dead-letters` and `tap`.

use std::collections::BTreeMap;
use std::io::{self, IsTerminal, Write};
use std::process::ExitCode;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Serialize;

use super::channel_args::refuse;
use super::logging::inert;
use super::output::{self, DAMAGED};
use crate::engine::channel::{Error, Fault};

/// The events that a command is about, by the numbers that the channel gave them.
#[derive(clap::Args, Debug)]
pub(super) struct Numbers {
    /// The number of the first event
    #[arg(long, value_name = "N")]
    from: Option<u64>,

    /// The number of the last event
    #[arg(long, value_name = "N")]
    to: Option<u64>,
}

impl Numbers {
    pub fn span(&self) -> std::ops::Range<u64> {
        self.from.unwrap_or(0)..self.to.map_or(u64::MAX, |last| last.saturating_add(1))
    }

    pub fn is_all(&self) -> bool {
        self.from.is_none() && self.to.is_none()
    }
}

#[derive(clap::Args, Debug)]
pub(super) struct Style {
    /// Print only each body and a newline, in place of JSON Lines
    #[arg(long)]
    raw: bool,

    #[arg(skip = io::stdout().is_terminal())]
    is_terminal: bool,
}

/// One JSON line. A body that is not UTF-8 goes under another key, so that neither is mistaken.
#[derive(Serialize)]
struct Line<'a, About> {
    #[serde(flatten)]
    about: About,
    headers: BTreeMap<&'a str, &'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    body: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    body_base64: Option<String>,
}

impl Style {
    /// Writes one event. The fields of `about` start its JSON line.
    pub fn write<'a>(
        &self,
        out: &mut dyn Write,
        about: impl Serialize,
        headers: impl Iterator<Item = (&'a str, &'a str)>,
        body: &'a [u8],
    ) -> io::Result<()> {
        if !self.raw {
            let text = str::from_utf8(body).ok();
            let body_base64 = text.is_none().then(|| BASE64_STANDARD.encode(body));
            let line = Line { about, headers: headers.collect(), body: text, body_base64 };
            if self.is_terminal {
                // JSON leaves some control characters as they are.
                out.write_all(inert(&serde_json::to_string(&line)?).as_bytes())?;
            } else {
                serde_json::to_writer(&mut *out, &line)?;
            }
        } else if self.is_terminal {
            // A body must not get to drive the terminal.
            let text = String::from_utf8_lossy(body);
            write!(
                out,
                "{}",
                text.replace(|it: char| it.is_control() && it != '\n' && it != '\t', "\u{fffd}")
            )?;
        } else {
            out.write_all(body)?;
        }
        out.write_all(b"\n")
    }
}

/// Prints each item that can be read, and reports the others. Any of those makes the status 1.
pub(super) fn print_readable<T>(
    items: impl Iterator<Item = Result<Result<T, Fault>, Error>>,
    mut write: impl FnMut(&mut dyn Write, T) -> io::Result<()>,
) -> ExitCode {
    let mut failure = None;
    let printed = output::print(|out| {
        for item in items {
            match item {
                Ok(Ok(item)) => write(out, item)?,
                Ok(Err(fault)) => failure = Some(output::fail(DAMAGED, fault)),
                Err(error) => {
                    failure = Some(refuse(error));
                    break;
                }
            }
        }
        Ok(())
    });
    failure.unwrap_or(printed)
}
