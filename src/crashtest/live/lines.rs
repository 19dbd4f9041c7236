//! Numbered log lines: a writer that appends and rotates them, and an audit of what arrived.
//!
//! The tests of the binary compile this file too, so it uses nothing else of the crate.

use std::fmt;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

/// Line `number` of a stream, with its newline. Its length and every byte follow from the two
/// arguments, so that a torn or spliced line can't pass for a whole one.
pub fn line(stream: &str, number: u64) -> String {
    const FILLER: &str = "abcdefghijklmnopqrstuvwxyz0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZ";
    let hash = crc32fast::hash(&number.to_le_bytes()) as usize;
    let word = &FILLER[hash % FILLER.len()..];
    format!("{stream} {number} {} {hash:08x}\n", word.repeat((hash >> 8) % 10))
}

/// An application that logs to `<stream>.log`, and rotates it to `<stream>.log.1`, `.2` and so on.
pub struct LogWriter {
    stream: String,
    path: PathBuf,
    file: File,
    rotations: u64,
    lines: u64,
    bytes: u64,
}

impl LogWriter {
    pub fn create(folder: &Path, stream: &str) -> io::Result<LogWriter> {
        fs::create_dir_all(folder)?;
        let path = folder.join(format!("{stream}.log"));
        let file = File::create_new(&path)?;
        Ok(LogWriter { stream: stream.into(), path, file, rotations: 0, lines: 0, bytes: 0 })
    }

    /// Appends lines in two writes, so that a reader may find the file ending inside a line.
    pub fn append(&mut self, count: u64) -> io::Result<()> {
        let text: String =
            (self.lines..self.lines + count).map(|n| line(&self.stream, n)).collect();
        let (head, tail) = text.as_bytes().split_at(text.len() / 2);
        self.file.write_all(head)?;
        self.file.write_all(tail)?;
        self.lines += count;
        self.bytes += text.len() as u64;
        Ok(())
    }

    pub fn rotate(&mut self) -> io::Result<()> {
        self.rotations += 1;
        fs::rename(&self.path, self.path.with_added_extension(self.rotations.to_string()))?;
        self.file = File::create_new(&self.path)?;
        Ok(())
    }

    /// The bytes written so far, over all rotations.
    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    /// Whether the newest file in `folder` ends with the last line written.
    pub fn has_reached(&self, folder: &Path) -> bool {
        let last = line(&self.stream, self.lines.saturating_sub(1));
        let ending = |path: PathBuf| {
            let mut file = File::open(path)?;
            file.seek(SeekFrom::End(-(last.len() as i64)))?;
            io::read_to_string(file)
        };
        let newest = rolled_files(folder).ok().and_then(|mut files| files.pop());
        newest.is_some_and(|path| ending(path).is_ok_and(|ending| ending == last))
    }

    /// Compares what a `file_roll` sink left in `folder` with what was written.
    pub fn audit(&self, folder: &Path) -> io::Result<Audit> {
        let mut auditor = Auditor::new(&self.stream, self.lines);
        for path in rolled_files(folder)? {
            auditor.read(File::open(path)?)?;
        }
        Ok(auditor.finish())
    }
}

/// The files of a `file_roll` folder, oldest first: by the numbers in their names.
pub fn rolled_files(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let entries = fs::read_dir(folder)?.map(|entry| Ok(entry?.path()));
    let mut paths = entries.collect::<io::Result<Vec<_>>>()?;
    paths.sort_by_cached_key(|path| {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let numbers = name.split(|c: char| !c.is_ascii_digit()).flat_map(str::parse);
        numbers.collect::<Vec<u64>>()
    });
    Ok(paths)
}

/// The size of the files in a folder that a running agent may be changing.
pub fn bytes_in(folder: &Path) -> u64 {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.flat_map(|entry| entry.metadata()).map(|file| file.len()).sum()
}

/// Checks the lines of one stream as they are read back.
pub struct Auditor {
    stream: String,
    seen: Vec<bool>,
    previous: Option<usize>,
    audit: Audit,
}

impl Auditor {
    /// Expects lines `0..written` of `stream`, once each and in order.
    pub fn new(stream: &str, written: u64) -> Auditor {
        let audit = Audit { written, ..Audit::default() };
        Auditor {
            stream: stream.into(),
            seen: vec![false; written as usize],
            previous: None,
            audit,
        }
    }

    /// Reads one output file. A line must not straddle two.
    pub fn read(&mut self, file: impl Read) -> io::Result<()> {
        let (mut file, mut found) = (BufReader::new(file), Vec::new());
        while file.read_until(b'\n', &mut found)? > 0 {
            match self.number_of(&found) {
                None => self.audit.torn += 1,
                Some(number) if self.seen[number] => self.audit.repeated += 1,
                Some(number) => {
                    self.seen[number] = true;
                    let previous = self.previous.replace(number);
                    self.audit.out_of_order += u64::from(previous > Some(number));
                }
            }
            found.clear();
        }
        Ok(())
    }

    pub fn finish(self) -> Audit {
        Audit { lost: self.seen.iter().filter(|seen| !**seen).count() as u64, ..self.audit }
    }

    /// Which line this is, if it is exactly one that was written.
    fn number_of(&self, found: &[u8]) -> Option<usize> {
        let found = str::from_utf8(found).ok()?;
        let number: usize = found.split(' ').nth(1)?.parse().ok()?;
        (number < self.seen.len() && found == line(&self.stream, number as u64)).then_some(number)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Audit {
    pub written: u64,
    pub lost: u64,
    pub repeated: u64,
    /// Lines that were never written in that form.
    pub torn: u64,
    /// Lines that came straight after a later one.
    pub out_of_order: u64,
}

impl Audit {
    pub fn is_exact(&self) -> bool {
        *self == Audit { written: self.written, ..Audit::default() }
    }
}

impl fmt::Display for Audit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Audit { written, lost, repeated, torn, out_of_order } = self;
        write!(f, "{written} lines, {lost} lost, {repeated} repeated, {torn} torn, ")?;
        write!(f, "{out_of_order} out of order")
    }
}
