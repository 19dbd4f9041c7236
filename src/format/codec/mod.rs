//! Hadoop's compression codecs, in the framing that its readers expect.

mod lzop;

use std::io::{self, Write};

use flate2::Compression;
use flate2::write::{GzEncoder, ZlibEncoder};

use crate::config::choices;

/// A block must fit its reader's buffer even if it grows. Hadoop's smallest is 64 KiB, for LZO.
const BLOCK_LEN: usize = 60 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Codec {
    Gzip,
    Bzip2,
    /// The same bytes as `Deflate`, under another class name.
    Default,
    Deflate,
    Snappy,
    Lz4,
    Zstd,
    Lzo,
    Lzop,
}

choices!(Codec {
    "gzip" | "GzipCodec" | "org.apache.hadoop.io.compress.GzipCodec" => Gzip,
    "bzip2" | "BZip2Codec" | "org.apache.hadoop.io.compress.BZip2Codec" => Bzip2,
    "default" | "DefaultCodec" | "org.apache.hadoop.io.compress.DefaultCodec" => Default,
    "deflate" | "DeflateCodec" | "org.apache.hadoop.io.compress.DeflateCodec" => Deflate,
    "snappy" | "SnappyCodec" | "org.apache.hadoop.io.compress.SnappyCodec" => Snappy,
    "lz4" | "Lz4Codec" | "org.apache.hadoop.io.compress.Lz4Codec" => Lz4,
    "zstandard" | "zstd" | "ZStandardCodec" | "org.apache.hadoop.io.compress.ZStandardCodec" => Zstd,
    "lzo" | "LzoCodec" | "com.hadoop.compression.lzo.LzoCodec" => Lzo,
    "lzop" | "LzopCodec" | "com.hadoop.compression.lzo.LzopCodec" => Lzop
});

impl Codec {
    pub fn extension(self) -> &'static str {
        match self {
            Codec::Gzip => ".gz",
            Codec::Bzip2 => ".bz2",
            Codec::Default | Codec::Deflate => ".deflate",
            Codec::Snappy => ".snappy",
            Codec::Lz4 => ".lz4",
            Codec::Zstd => ".zst",
            Codec::Lzo => ".lzo_deflate",
            Codec::Lzop => ".lzo",
        }
    }

    pub fn class(self) -> &'static str {
        match self {
            Codec::Gzip => "org.apache.hadoop.io.compress.GzipCodec",
            Codec::Bzip2 => "org.apache.hadoop.io.compress.BZip2Codec",
            Codec::Default => "org.apache.hadoop.io.compress.DefaultCodec",
            Codec::Deflate => "org.apache.hadoop.io.compress.DeflateCodec",
            Codec::Snappy => "org.apache.hadoop.io.compress.SnappyCodec",
            Codec::Lz4 => "org.apache.hadoop.io.compress.Lz4Codec",
            Codec::Zstd => "org.apache.hadoop.io.compress.ZStandardCodec",
            Codec::Lzo => "com.hadoop.compression.lzo.LzoCodec",
            Codec::Lzop => "com.hadoop.compression.lzo.LzopCodec",
        }
    }

    /// Writes what comes before a file's first piece.
    pub fn put_header(self, out: &mut Vec<u8>) {
        if self == Codec::Lzop {
            lzop::put_header(out);
        }
    }

    /// What comes after a file's last piece.
    pub fn trailer(self) -> &'static [u8] {
        if self == Codec::Lzop { lzop::TRAILER } else { &[] }
    }

    /// Writes `raw` as a piece that stands alone. A reader takes pieces in a row as one stream.
    pub fn compress(self, raw: &[u8], out: &mut Vec<u8>) -> io::Result<()> {
        match self {
            Codec::Gzip => {
                let mut encoder = GzEncoder::new(out, Compression::default());
                encoder.write_all(raw)?;
                encoder.finish().map(drop)
            }
            Codec::Default | Codec::Deflate => {
                let mut encoder = ZlibEncoder::new(out, Compression::default());
                encoder.write_all(raw)?;
                encoder.finish().map(drop)
            }
            Codec::Bzip2 => {
                let mut encoder = bzip2::write::BzEncoder::new(out, bzip2::Compression::best());
                encoder.write_all(raw)?;
                encoder.finish().map(drop)
            }
            #[cfg(feature = "zstd")]
            Codec::Zstd => {
                let mut encoder = zstd::Encoder::new(out, zstd::DEFAULT_COMPRESSION_LEVEL)?;
                encoder.set_pledged_src_size(Some(raw.len() as u64))?;
                encoder.write_all(raw)?;
                encoder.finish().map(drop)
            }
            #[cfg(not(feature = "zstd"))]
            Codec::Zstd => Err(io::Error::other(crate::config::lacks_feature("zstd"))),
            Codec::Snappy => {
                let mut encoder = snap::raw::Encoder::new();
                put_hadoop_blocks(raw, out, |block| Ok(encoder.compress_vec(block)?))
            }
            Codec::Lz4 => put_hadoop_blocks(raw, out, |block| Ok(lz4_flex::block::compress(block))),
            Codec::Lzo => put_hadoop_blocks(raw, out, lzo),
            Codec::Lzop => raw.chunks(BLOCK_LEN).try_for_each(|it| lzop::put_block(it, out)),
        }
    }
}

fn put_hadoop_blocks(
    raw: &[u8],
    out: &mut Vec<u8>,
    mut compress: impl FnMut(&[u8]) -> io::Result<Vec<u8>>,
) -> io::Result<()> {
    for block in raw.chunks(BLOCK_LEN) {
        let packed = compress(block)?;
        put_len(out, block.len());
        put_len(out, packed.len());
        out.extend_from_slice(&packed);
    }
    Ok(())
}

fn lzo(block: &[u8]) -> io::Result<Vec<u8>> {
    lzokay::compress::compress(block).map_err(|error| io::Error::other(format!("LZO: {error:?}")))
}

/// Java's `writeInt`. No event or block comes near its limit.
pub(super) fn put_len(out: &mut Vec<u8>, len: usize) {
    out.extend_from_slice(&(len as u32).to_be_bytes());
}
