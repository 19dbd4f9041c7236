//! Stored cursors as an operator sees them, without the source that wrote them running.

use std::fmt;

use serde::Serialize;

use crate::engine::channel::{Edits, Marks};

/// How far a source has got in one of its streams: a file, a partition, a sender.
#[derive(Debug, PartialEq, Eq, Serialize)]
pub(crate) struct Position {
    pub stream: String,
    pub position: String,
}

impl fmt::Display for Position {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} at {}", self.stream.escape_debug(), self.position.escape_debug())
    }
}

/// A kind of cursor that needs its source's help to be read. Each function gives `None` for a
/// cursor of another kind.
pub(super) struct CursorKind {
    pub positions: fn(&Marks) -> Option<Vec<Position>>,
    pub reset: fn(&Marks, stream: Option<&str>) -> Option<Edits>,
}

const KINDS: &[CursorKind] = &[
    super::avro::CURSOR_KIND,
    super::intake::CURSOR_KIND,
    super::spooldir::CURSOR_KIND,
    super::taildir::CURSOR_KIND,
];

pub(crate) fn positions(cursor: &Marks) -> Vec<Position> {
    let plain = |(key, value): (&Vec<u8>, &Vec<u8>)| Position {
        stream: shown(key),
        position: shown(value),
    };
    let known = KINDS.iter().find_map(|kind| (kind.positions)(cursor));
    known.unwrap_or_else(|| cursor.iter().map(plain).collect())
}

/// The edits that make the source read `stream`, or every stream, as if it had never seen it.
pub(crate) fn reset(cursor: &Marks, stream: Option<&str>) -> Edits {
    KINDS.iter().find_map(|kind| (kind.reset)(cursor, stream)).unwrap_or_else(|| {
        let mut edits = Edits::new();
        for key in cursor.keys().filter(|key| stream.is_none_or(|stream| shown(key) == stream)) {
            edits.remove(key.clone());
        }
        edits
    })
}

/// Text as it is, and anything else in hexadecimal.
fn shown(bytes: &[u8]) -> String {
    match str::from_utf8(bytes) {
        Ok(text) if !text.contains(char::is_control) => text.to_owned(),
        _ => format!("0x{}", String::from_iter(bytes.iter().map(|byte| format!("{byte:02x}")))),
    }
}
