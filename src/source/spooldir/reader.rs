//! One open file, turned into batches.

use std::path::PathBuf;
use std::sync::Arc;

use crc32fast::Hasher;

use super::aside::Trouble;
use super::config::Format;
use super::cursor::{Entry, Position, Stamp};
use super::deserializer::{self, Deserializer, Fault};
use super::env::{Env, Mishap};
use super::input::Input;
use super::listing::Candidate;
use crate::disk::{DiskError, Doing, File, Mode, OrAbsent};
use crate::event::{Batch, Headers};

/// A batch ends early once it is this large.
const FULL_BATCH_BYTES: usize = 1 << 20;
/// To resume past this offset, a file with an unchanged stamp is not read again to be sure of it.
const TRUSTED_OFFSET: u64 = 64 << 20;

pub(super) struct Reader {
    pub name: PathBuf,
    pub file: Arc<dyn File>,
    /// Where the last batch ended.
    pub entry: Entry,
    input: Input,
    headers: Headers,
    deserializer: Option<Box<dyn Deserializer>>,
}

impl Reader {
    /// `None` if the file is no longer as it was listed.
    pub fn open(
        env: &Env,
        candidate: &Candidate,
        reading: u64,
    ) -> Result<Option<Reader>, DiskError> {
        let (config, stamp, path) = (&env.config, candidate.stamp, env.path(&candidate.name));
        let file = env.host.disk.open(&path, Mode::Read).doing("open", &path).or_absent()?;
        let Some(file) = file.map(Arc::<dyn File>::from) else { return Ok(None) };
        if Stamp::of(file.stat().doing("inspect", &path)?) != stamp {
            return Ok(None);
        }
        let mut headers = Headers::default();
        if let Some(key) = &config.file_header {
            headers.set(key, &path.to_string_lossy());
        }
        if let Some(key) = &config.basename_header {
            headers.set(key, &path.file_name().unwrap_or_default().to_string_lossy());
        }
        Ok(Some(Reader {
            name: candidate.name.clone(),
            input: Input::new(file.clone(), stamp.len, config.read_size),
            file,
            entry: Entry { is_done: false, reading, stamp, position: Position::default() },
            headers,
            deserializer: None,
        }))
    }

    /// Goes on from `earlier`, and says whether this is the file that it was about.
    ///
    /// An unfinished file is known by its content, so that a corrected copy resumes too. A finished
    /// one gave up its name, and a new file with the same content is new.
    pub fn resume(&mut self, env: &Env, earlier: &Entry) -> Result<bool, DiskError> {
        let (stamp, position) = (self.entry.stamp, earlier.position);
        if earlier.is_done && !stamp.is_same_file(&earlier.stamp) && !planted!(SpoolTrustsNames) {
            return Ok(false);
        }
        if stamp == earlier.stamp && position.offset > TRUSTED_OFFSET {
            self.input = self.input.at(position);
        } else {
            self.skip(env, position.offset)?;
        }
        let found = self.input.position();
        self.entry.position = position;
        self.entry.is_done = earlier.is_done && position.offset == stamp.len;
        Ok((found.offset, found.checksum) == (position.offset, position.checksum))
    }

    /// Starts at `offset` instead of the file's start.
    pub fn skip(&mut self, env: &Env, offset: u64) -> Result<(), DiskError> {
        self.input.skip(offset).doing("read", &env.path(&self.name))?;
        self.entry.position = self.input.position();
        Ok(())
    }

    /// Adds the next events to `batch`, and moves `entry` past them. They stand even after an error.
    pub fn read(&mut self, env: &Env, batch: &mut Batch) -> Result<(), Trouble> {
        let before = self.entry;
        let outcome = if before.is_done { Ok(()) } else { self.fill(env, batch) };
        let path = env.path(&self.name);
        // What was read from a changing file may be half a line, or a mix of two versions.
        let doubt = match self.file.stat().doing("inspect", &path) {
            Ok(stat) => (Stamp::of(stat) != before.stamp).then_some(Trouble::Changed),
            Err(error) => Some(error.into()),
        };
        if let Some(trouble) = doubt {
            (*batch, self.entry) = (Batch::new(), before);
            return Err(trouble);
        }
        match outcome {
            Ok(()) => Ok(()),
            Err(Fault::Bad(reason)) => Err(Trouble::Bad(reason)),
            Err(Fault::Io(error)) => Ok(Err(error).doing("read", &path)?),
        }
    }

    fn fill(&mut self, env: &Env, batch: &mut Batch) -> Result<(), Fault> {
        let mut deserializer = self.deserializer.take().map_or_else(|| self.begin(env), Ok)?;
        let Entry { position, is_done, .. } = &mut self.entry;
        batch.share_headers(&self.headers);
        while !*is_done
            && batch.len() < env.config.batch_size
            && batch.byte_len() < FULL_BATCH_BYTES
        {
            let Some(record) = deserializer.next(&mut self.input)? else {
                // As in Flume, an empty file is an empty event. No Avro record is empty by default.
                if position.offset == 0 && !matches!(env.config.format, Format::Avro(_)) {
                    batch.push_body(b"");
                }
                (*position, *is_done) = (self.input.position(), true);
                break;
            };
            batch.push_body(record.body);
            if record.is_at_boundary {
                (*position, *is_done) = (self.input.position(), self.input.remaining() == 0);
            } else {
                pass(position, record.body);
            }
            let what = "holds more than fits in one event, and is split there";
            env.report(Mishap::Split, record.is_split.into(), &self.name, what);
            let what = "has bytes that are not text in its `inputCharset`";
            env.report(Mishap::Repaired, record.repairs, &self.name, what);
        }
        self.deserializer = Some(deserializer);
        Ok(())
    }

    /// Starts at the entry's boundary, and passes over the events after it that are committed.
    fn begin(&mut self, env: &Env) -> Result<Box<dyn Deserializer>, Fault> {
        let (format, max_size) = (env.config.format, env.max_event_size);
        let (boundary, wanted) = (self.input.position(), self.entry.position);
        let mut deserializer =
            deserializer::begin(format, max_size, &mut self.input, &mut self.headers)?;
        let mut found = boundary;
        while found.events < wanted.events {
            match deserializer.next(&mut self.input)? {
                Some(record) if !record.is_at_boundary => pass(&mut found, record.body),
                _ => break,
            }
        }
        if found == wanted {
            return Ok(deserializer);
        }
        let what =
            format_args!("reads differently now, and is read again from byte {}", found.offset);
        env.report(Mishap::Restarted, 1, &self.name, what);
        (self.input, self.entry.position) = (self.input.at(boundary), boundary);
        deserializer::begin(format, max_size, &mut self.input, &mut self.headers)
    }
}

/// Moves past an event that does not end at a boundary.
fn pass(position: &mut Position, body: &[u8]) {
    let mut checksum = Hasher::new_with_initial(position.events_checksum);
    checksum.update(body);
    position.events_checksum = checksum.finalize();
    position.events += 1;
}
