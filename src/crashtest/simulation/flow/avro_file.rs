//! Reads back what the `avro_event` serializer has written.

use crate::format::avro::{Header, read_long};

/// The keys that choose it, each after `prefix`.
pub(super) fn settings(prefix: &str) -> String {
    format!("{prefix}serializer = avro_event\n{prefix}serializer.compressionCodec = snappy\n")
}

/// The bodies, as lines.
pub(super) fn lines_in(mut file: &[u8]) -> Option<Vec<u8>> {
    let (header, mut lines) = (Header::read(&mut file).ok()?, Vec::new());
    while !file.is_empty() {
        let mut block = header.read_block(&mut file).ok()?;
        while let Some(mut datum) = block.next_datum(&header) {
            while let headers @ 1.. = read_long(&mut datum).ok()? {
                (0..2 * headers).try_for_each(|_| take_bytes(&mut datum).map(drop))?;
            }
            lines.extend([take_bytes(&mut datum)?, b"\n"].concat());
        }
    }
    Some(lines)
}

fn take_bytes<'a>(datum: &mut &'a [u8]) -> Option<&'a [u8]> {
    let len = read_long(datum).ok()? as usize;
    datum.split_off(..len)
}
