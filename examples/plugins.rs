//! flumers with three more types, which deliver exactly once on a file channel.
//!
//! ```sh
//! cargo run --example plugins -- agent -n a1 -f examples/plugins.conf
//! ```
//!
//! Kill it and start it again as often as you like: `orders.txt` gets each order once.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use flumers::plugin::{Delivery, Failure, Interceptor, Plugins, Resume, Sink, Source, Verdict};
use flumers::{Batch, Edits, Event, EventRef, Guarantee};

fn main() -> ExitCode {
    flumers::cli::run_with(std::env::args_os(), &plugins())
}

pub(crate) fn plugins() -> Plugins {
    Plugins::new()
        .source::<Orders>("orders", |keys| Ok(keys.get("count")?.unwrap_or(u64::MAX)))
        .interceptor("label", |keys| Ok(Label(keys.require("text")?)))
        .sink::<Append>("append", |keys| Ok(std::path::absolute(keys.require::<PathBuf>("file")?)?))
}

/// The text of one key of a cursor or a state.
fn mark<'a>(resume: &'a Resume, key: &str) -> Result<Option<&'a str>, Failure> {
    Ok(resume.marks.get(key.as_bytes()).map(|value| str::from_utf8(value)).transpose()?)
}

/// Stands for any input that can be read again from a position, such as a table with rising ids.
struct Orders {
    next: u64,
    count: u64,
}

impl Source for Orders {
    type Config = u64;
    const GUARANTEE: Guarantee = Guarantee::ExactlyOnce;

    fn start(&count: &u64, resume: &Resume) -> Result<Orders, Failure> {
        Ok(Orders { next: mark(resume, "next")?.unwrap_or("0").parse()?, count })
    }

    fn read(&mut self, batch: &mut Batch, cursor: &mut Edits) -> Result<(), Failure> {
        for id in (self.next..self.count).take(100) {
            batch.push_body(format!("order {id}").as_bytes());
            self.next = id + 1;
        }
        if !batch.is_empty() {
            cursor.set("next", self.next.to_string());
        }
        Ok(())
    }
}

/// Puts some text before each body.
struct Label(String);

impl Interceptor for Label {
    fn intercept(&self, event: &mut Event) -> Result<Verdict, Failure> {
        event.body = [self.0.as_bytes(), b" ", &event.body].concat();
        Ok(Verdict::Keep)
    }
}

/// Appends a line for each event to one file. Its state is that file's path and length.
struct Append {
    path: String,
    file: File,
    lines: Vec<u8>,
}

impl Sink for Append {
    type Config = PathBuf;
    const GUARANTEE: Guarantee = Guarantee::ExactlyOnce;

    fn start(path: &PathBuf, resume: &Resume) -> Result<Append, Failure> {
        Append::finish(resume)?;
        let file = File::options().create(true).append(true).open(path);
        let file = file.map_err(|error| format!("cannot open {path:?}: {error}"))?;
        // A power cut must not take the new file's name.
        File::open(path.parent().unwrap_or(Path::new("/")))?.sync_all()?;
        let path = path.to_str().ok_or("the path is not UTF-8")?.into();
        Ok(Append { path, file, lines: Vec::new() })
    }

    fn write(&mut self, event: EventRef<'_>) -> Result<Delivery, Failure> {
        if event.body().contains(&b'\n') {
            return Ok(Delivery::Rejected("the body is more than one line".into()));
        }
        self.lines.extend_from_slice(event.body());
        self.lines.push(b'\n');
        Ok(Delivery::Written)
    }

    fn flush(&mut self, state: &mut Edits) -> Result<(), Failure> {
        self.file.write_all(&self.lines)?;
        self.lines.clear();
        self.file.sync_data()?;
        state.set("path", &*self.path).set("length", self.file.metadata()?.len().to_string());
        Ok(())
    }

    /// Cuts off the lines that were never acknowledged, since the channel still has their events.
    fn finish(resume: &Resume) -> Result<(), Failure> {
        if let (Some(path), Some(length)) = (mark(resume, "path")?, mark(resume, "length")?)
            && !resume.is_doubted
            && fs::exists(path)?
        {
            let file = File::options().write(true).open(path)?;
            file.set_len(file.metadata()?.len().min(length.parse()?))?;
            file.sync_data()?;
        }
        Ok(())
    }
}
