//! Reads back the pieces that [`Codec::compress`] has written.

use std::io::{self, BufRead, Cursor, Read};

use super::Codec;

/// Far more than a group of events comes to.
pub(crate) const MAX_PIECE_BYTES: u64 = 128 << 20;
const MAX_BLOCK_BYTES: usize = 1 << 20;

/// The text of pieces in a row, without a file's header and trailer.
pub(crate) struct Pieces<R> {
    codec: Codec,
    stored: R,
    piece: Cursor<Vec<u8>>,
}

impl<R: BufRead> Pieces<R> {
    pub fn new(codec: Codec, stored: R) -> Pieces<R> {
        Pieces { codec, stored, piece: Cursor::default() }
    }

    fn next_piece(&mut self) -> io::Result<Vec<u8>> {
        let stored = &mut self.stored;
        match self.codec {
            Codec::Gzip => read_all(flate2::bufread::GzDecoder::new(stored)),
            Codec::Default | Codec::Deflate => read_all(flate2::bufread::ZlibDecoder::new(stored)),
            Codec::Bzip2 => read_all(bzip2::bufread::BzDecoder::new(stored)),
            #[cfg(feature = "zstd")]
            Codec::Zstd => read_all(zstd::Decoder::with_buffer(stored)?.single_frame()),
            #[cfg(not(feature = "zstd"))]
            Codec::Zstd => Err(io::Error::other(crate::config::lacks_feature("zstd"))),
            codec => read_block(codec, stored),
        }
    }
}

impl<R: BufRead> BufRead for Pieces<R> {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        while self.piece.fill_buf()?.is_empty() && !self.stored.fill_buf()?.is_empty() {
            self.piece = Cursor::new(self.next_piece()?);
        }
        self.piece.fill_buf()
    }

    fn consume(&mut self, amount: usize) {
        self.piece.consume(amount);
    }
}

impl<R: BufRead> Read for Pieces<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.fill_buf()?;
        self.piece.read(buffer)
    }
}

fn read_all(decoder: impl Read) -> io::Result<Vec<u8>> {
    let mut raw = Vec::new();
    match decoder.take(MAX_PIECE_BYTES).read_to_end(&mut raw)? as u64 {
        MAX_PIECE_BYTES => Err(io::Error::other("a piece is too long")),
        _ => Ok(raw),
    }
}

fn read_block(codec: Codec, stored: &mut impl Read) -> io::Result<Vec<u8>> {
    let mut number = || {
        let mut bytes = [0; 4];
        stored.read_exact(&mut bytes).map(|()| u32::from_be_bytes(bytes))
    };
    let (raw_len, packed_len) = (number()? as usize, number()? as usize);
    let checksum = (codec == Codec::Lzop).then(number).transpose()?;
    if raw_len.max(packed_len) > MAX_BLOCK_BYTES {
        return Err(io::Error::other("a block is too long"));
    }
    let (mut raw, mut packed) = (vec![0; raw_len], vec![0; packed_len]);
    stored.read_exact(&mut packed)?;
    let len = match codec {
        Codec::Snappy => snap::raw::Decoder::new().decompress(&packed, &mut raw).ok(),
        Codec::Lz4 => lz4_flex::block::decompress_into(&packed, &mut raw).ok(),
        Codec::Lzop if packed_len == raw_len => Some(std::mem::replace(&mut raw, packed).len()),
        _ => lzokay::decompress::decompress(&packed, &mut raw).ok(),
    };
    match len == Some(raw_len) && checksum.is_none_or(|it| it == adler2::adler32_slice(&raw)) {
        true => Ok(raw),
        false => Err(io::Error::other("a block is damaged")),
    }
}
