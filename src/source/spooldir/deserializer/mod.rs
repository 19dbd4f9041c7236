//! The ways to cut a file into events.

mod avro;
mod blob;
mod lines;

use std::io;

use super::config::Format;
use super::input::Input;
use crate::engine::event::Headers;

pub(super) trait Deserializer: Send {
    fn next(&mut self, input: &mut Input) -> Result<Option<Record<'_>>, Fault>;
}

pub(super) struct Record<'a> {
    pub body: &'a [u8],
    /// Whether a new deserializer could go on from where the input now is.
    pub is_at_boundary: bool,
    /// Whether a limit on size ended it.
    pub is_split: bool,
    /// How many undecodable sequences were met since the last record.
    pub repairs: u64,
}

#[derive(Debug)]
pub(super) enum Fault {
    /// The content is at fault. The text completes "the file is set aside: ".
    Bad(String),
    Io(io::Error),
}

impl From<io::Error> for Fault {
    fn from(error: io::Error) -> Fault {
        Fault::Io(error)
    }
}

/// How the first line is cut, of which some pieces may be committed.
#[derive(Clone, Copy)]
pub(super) enum Pieces {
    Current,
    Old,
}

/// Starts at the boundary where `input` is, and adds the headers that the file's events share.
pub(super) fn begin(
    format: Format,
    pieces: Pieces,
    max_event_size: usize,
    input: &mut Input,
    headers: &mut Headers,
) -> Result<Box<dyn Deserializer>, Fault> {
    Ok(match format {
        Format::Lines(format) => Box::new(match pieces {
            Pieces::Current => lines::Lines::new(format, max_event_size, input)?,
            Pieces::Old => lines::Lines::with_old_pieces(format, max_event_size, input)?,
        }),
        Format::Avro(schema) => {
            Box::new(avro::Records::new(schema, max_event_size, input, headers)?)
        }
        Format::Blob { max_length } => Box::new(blob::Blobs::new(max_length, max_event_size)),
    })
}

fn check_size(what: &str, size: u64, max_event_size: usize) -> Result<(), Fault> {
    if size > max_event_size as u64 {
        return Err(Fault::Bad(format!(
            "{what} has {size} bytes, and the channel's `maxEventSize` is {max_event_size}"
        )));
    }
    Ok(())
}
