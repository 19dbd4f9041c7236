//! A file that is dropped into a spool folder.

use std::io::{Cursor, Read};

use crate::format::archive::Archive;
use crate::format::text::{Cutter, Format, Start};

const MAX_UNPACKED_BYTES: u64 = 1 << 16;
const MAX_EVENT_SIZE: usize = 40;

/// Unpacks `bytes` if they are an archive, and cuts them into lines with reads of two sizes.
pub fn text(bytes: &[u8]) {
    let mut content = bytes.to_vec();
    if let Some(Ok(reader)) = Archive::of(bytes).map(|it| it.reader(Cursor::new(bytes.to_vec()))) {
        content.clear();
        // What came before any damage is text like any other.
        let _ = reader.take(MAX_UNPACKED_BYTES).read_to_end(&mut content);
    }
    let format = Format::default();
    let start = Start::of(&content, &format);
    let [whole, in_parts] = [usize::MAX, 2].map(|size| {
        let (mut cutter, mut pieces) = (Cutter::new(format, start, MAX_EVENT_SIZE), Vec::new());
        let mut reads = content[start.bom_len..].chunks(size).peekable();
        while let Some(read) = reads.next() {
            let taken = cutter.feed_all(read, reads.peek().is_none(), |piece| {
                assert!(piece.body.len() <= MAX_EVENT_SIZE && !piece.body.contains(&b'\n'));
                pieces.push((piece.body.to_vec(), piece.is_split, piece.is_at_boundary));
            });
            assert_eq!(taken.ok(), Some(read.len()));
        }
        pieces
    });
    assert_eq!(whole, in_parts);
}

#[test]
fn changed_files_find_no_fault() {
    let mut random = fastrand::Rng::with_seed(1);
    let lines = format!("\u{FEFF}one\r\n{}\0\0\0\0two\r\x1A", "é中".repeat(20));
    let utf16 = lines.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let packed = Archive::built().map(|archive| archive.pack(lines.as_bytes()));
    for mut file in packed.chain([lines.clone().into_bytes(), utf16]) {
        for _ in 0..60 {
            let at = random.usize(..file.len());
            let was = std::mem::replace(&mut file[at], random.u8(..));
            text(&file[..random.usize(at..=file.len())]);
            file[at] = was;
        }
    }
}
