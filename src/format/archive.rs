//! Files that `gzip`, `zstd`, `bzip2` or `xz` has packed, read as the bytes that went in.

use std::io::{self, BufRead, BufReader, ErrorKind, Read};
use std::path::Path;
use std::sync::Arc;

use parking_lot::Mutex;

const READ_SIZE: usize = 64 << 10;
/// `xz -9` needs 65 MiB. Zstandard's own limit is 128 MiB, which `zstd --long` needs.
#[cfg(feature = "xz")]
const XZ_MAX_KIB: u32 = 256 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Archive {
    Gzip,
    Zstd,
    Bzip2,
    Xz,
}

impl Archive {
    #[cfg(test)]
    pub const ALL: [Archive; 4] = [Archive::Gzip, Archive::Zstd, Archive::Bzip2, Archive::Xz];
    /// So many of a file's first bytes tell whether it is an archive.
    pub const MAGIC_LEN: usize = 10;

    pub fn of(first_bytes: &[u8]) -> Option<Archive> {
        match first_bytes {
            [0x1F, 0x8B, 8, ..] => Some(Archive::Gzip),
            // `pzstd` starts with a frame that is to be skipped.
            [0x28, 0xB5, 0x2F, 0xFD, ..] | [0x50..=0x5F, 0x2A, 0x4D, 0x18, ..] => {
                Some(Archive::Zstd)
            }
            // The mark of a block, or of the stream's end.
            [b'B', b'Z', b'h', b'1'..=b'9', rest @ ..]
                if rest.starts_with(b"1AY&SY") || rest.starts_with(b"\x17rE8P\x90") =>
            {
                Some(Archive::Bzip2)
            }
            [0xFD, b'7', b'z', b'X', b'Z', 0, ..] => Some(Archive::Xz),
            _ => None,
        }
    }

    /// Whether a file is named like an archive, and its writer has not got past the magic number.
    pub fn is_barely_begun(path: &Path, first_bytes: &[u8]) -> bool {
        let start: &[u8] = match path.extension().and_then(|it| it.to_str()) {
            Some("gz") => b"\x1F\x8B",
            Some("zst") => b"\x28\xB5\x2F",
            Some("bz2") => b"BZh",
            Some("xz") => b"\xFD7zXZ",
            _ => return false,
        };
        first_bytes.len() < Archive::MAGIC_LEN
            && first_bytes.iter().zip(start).all(|(found, wanted)| found == wanted)
    }

    pub fn name(self) -> &'static str {
        match self {
            Archive::Gzip => "gzip",
            Archive::Zstd => "zstd",
            Archive::Bzip2 => "bzip2",
            Archive::Xz => "xz",
        }
    }

    /// The content of all members, in bounded memory. NULs between and after them are padding.
    ///
    /// An error is `UnexpectedEof` if the archive is cut off, `InvalidData` if it is damaged,
    /// `Unsupported` if this build lacks the codec, and otherwise that of `packed`. A member's
    /// checksum is at its end, so damage can yield wrong bytes before it yields the error.
    pub fn reader(self, packed: impl Read + Send + 'static) -> io::Result<Box<dyn Read + Send>> {
        let ending = Arc::default();
        let watched = Watched { inner: Box::new(packed), ending: Arc::clone(&ending) };
        let member = Member::begin(self, BufReader::with_capacity(READ_SIZE, watched))?;
        Ok(Box::new(Members { archive: self, state: State::Reading(Box::new(member)), ending }))
    }

    /// `content` as one member, for the crash tests. This build must have the codec.
    pub fn pack(self, content: &[u8]) -> Vec<u8> {
        use std::io::Write;
        let packed = match self {
            Archive::Gzip => {
                let mut encoder = flate2::write::GzEncoder::new(Vec::new(), Default::default());
                encoder.write_all(content).and_then(|()| encoder.finish())
            }
            Archive::Bzip2 => {
                let mut encoder =
                    bzip2::write::BzEncoder::new(Vec::new(), bzip2::Compression::fast());
                encoder.write_all(content).and_then(|()| encoder.finish())
            }
            #[cfg(feature = "zstd")]
            Archive::Zstd => zstd::Encoder::new(Vec::new(), 1).and_then(|mut encoder| {
                encoder.include_checksum(true)?;
                encoder.write_all(content).and_then(|()| encoder.finish())
            }),
            #[cfg(feature = "xz")]
            Archive::Xz => {
                let options = lzma_rust2::XzOptions::with_preset(0);
                lzma_rust2::XzWriter::new(Vec::new(), options).and_then(|mut encoder| {
                    encoder.write_all(content).and_then(|()| encoder.finish())
                })
            }
            #[cfg(not(all(feature = "xz", feature = "zstd")))]
            _ => Err(ErrorKind::Unsupported.into()),
        };
        packed.expect("this build has the codec")
    }

    /// Those that this build can read.
    #[cfg(test)]
    pub fn built() -> impl Iterator<Item = Archive> {
        Archive::ALL.into_iter().filter(|archive| archive.reader(io::empty()).is_ok())
    }
}

/// Whether the bytes start with a tar file's header. Text has no NUL where that pads its name.
pub(crate) fn is_tar(first_bytes: &[u8]) -> bool {
    matches!(first_bytes.get(257..263), Some(b"ustar\0" | b"ustar "))
        && first_bytes[..257].contains(&0)
}

/// What the last read of the packed bytes met. The decoders' own errors don't tell these apart.
#[derive(Clone, Copy, Default)]
enum Ending {
    #[default]
    None,
    End,
    Error,
}

struct Watched {
    inner: Box<dyn Read + Send>,
    ending: Arc<Mutex<Ending>>,
}

impl Read for Watched {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            let outcome = self.inner.read(buffer);
            *self.ending.lock() = match &outcome {
                Ok(0) => Ending::End,
                Ok(_) => Ending::None,
                Err(error) if error.kind() == ErrorKind::Interrupted => continue,
                Err(_) => Ending::Error,
            };
            return outcome;
        }
    }
}

type Packed = BufReader<Watched>;

#[allow(clippy::large_enum_variant, reason = "it is boxed as a whole")]
enum Member {
    Gzip(flate2::bufread::GzDecoder<Packed>),
    Bzip2(bzip2::bufread::BzDecoder<Packed>),
    #[cfg(feature = "zstd")]
    Zstd(zstd::Decoder<'static, Packed>),
    #[cfg(feature = "xz")]
    Xz(lzma_rust2::XzReader<Packed>),
}

impl Member {
    fn begin(archive: Archive, packed: Packed) -> io::Result<Member> {
        Ok(match archive {
            Archive::Gzip => Member::Gzip(flate2::bufread::GzDecoder::new(packed)),
            Archive::Bzip2 => Member::Bzip2(bzip2::bufread::BzDecoder::new(packed)),
            #[cfg(feature = "zstd")]
            Archive::Zstd => Member::Zstd(zstd::Decoder::with_buffer(packed)?.single_frame()),
            #[cfg(feature = "xz")]
            Archive::Xz => {
                Member::Xz(lzma_rust2::XzReader::new_mem_limit(packed, false, XZ_MAX_KIB))
            }
            #[cfg(not(all(feature = "xz", feature = "zstd")))]
            _ => {
                let lack = crate::config::lacks_feature(archive.name());
                return Err(io::Error::new(ErrorKind::Unsupported, lack));
            }
        })
    }

    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match self {
            Member::Gzip(decoder) => decoder.read(buffer),
            Member::Bzip2(decoder) => decoder.read(buffer),
            #[cfg(feature = "zstd")]
            Member::Zstd(decoder) => decoder.read(buffer),
            #[cfg(feature = "xz")]
            Member::Xz(decoder) => decoder.read(buffer),
        }
    }

    fn into_rest(self) -> Packed {
        match self {
            Member::Gzip(decoder) => decoder.into_inner(),
            Member::Bzip2(decoder) => decoder.into_inner(),
            #[cfg(feature = "zstd")]
            Member::Zstd(decoder) => decoder.finish(),
            #[cfg(feature = "xz")]
            Member::Xz(decoder) => decoder.into_inner(),
        }
    }
}

struct Members {
    archive: Archive,
    state: State,
    ending: Arc<Mutex<Ending>>,
}

enum State {
    Reading(Box<Member>),
    Ended,
    /// Some decoders report a clean end after an error.
    Failed(ErrorKind, String),
}

impl Read for Members {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if let State::Failed(kind, reason) = &self.state {
            return Err(io::Error::new(*kind, reason.clone()));
        }
        self.unpack(buffer).map_err(|error| {
            let name = self.archive.name();
            let error = match *self.ending.lock() {
                Ending::Error => error,
                Ending::End => {
                    io::Error::new(ErrorKind::UnexpectedEof, format!("the {name} data is cut off"))
                }
                Ending::None => {
                    let reason = format!("the {name} data can't be unpacked: {error}");
                    io::Error::new(ErrorKind::InvalidData, reason)
                }
            };
            self.state = State::Failed(error.kind(), error.to_string());
            error
        })
    }
}

impl Members {
    fn unpack(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while !buffer.is_empty()
            && let State::Reading(member) = &mut self.state
        {
            if let count @ 1.. = member.read(buffer)? {
                return Ok(count);
            }
            if let State::Reading(member) = std::mem::replace(&mut self.state, State::Ended) {
                self.state = self.next_member(member.into_rest())?;
            }
        }
        Ok(0)
    }

    fn next_member(&self, mut packed: Packed) -> io::Result<State> {
        loop {
            let bytes = packed.fill_buf()?;
            let padding = bytes.iter().take_while(|byte| **byte == 0).count();
            match (self.archive, bytes.first()) {
                (_, None) => return Ok(State::Ended),
                (_, Some(0)) => packed.consume(padding),
                (Archive::Gzip, Some(0x1F))
                | (Archive::Zstd, Some(0x28 | 0x50..=0x5F))
                | (Archive::Bzip2, Some(b'B'))
                | (Archive::Xz, Some(0xFD)) => {
                    return Ok(State::Reading(Box::new(Member::begin(self.archive, packed)?)));
                }
                _ => return Err(io::Error::other("something else follows its end")),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn unpack(archive: Archive, packed: &[u8]) -> Result<Vec<u8>, ErrorKind> {
        let (mut reader, mut content) =
            (archive.reader(io::Cursor::new(packed.to_vec())).unwrap(), Vec::new());
        let outcome = reader.read_to_end(&mut content).map_err(|error| error.kind());
        assert_eq!(reader.read(&mut [0]).err().map(|error| error.kind()), outcome.err());
        outcome.map(|_| content)
    }

    #[test]
    fn an_archive_is_known_by_its_first_bytes_and_text_is_none() {
        for archive in Archive::built() {
            for content in [&b""[..], b"text\n"] {
                let packed = archive.pack(content);
                assert_eq!(Archive::of(&packed[..Archive::MAGIC_LEN]), Some(archive));
            }
        }
        for text in ["", "BZh", "BZh9 is a line of text", "(", "P*M", "\x1F"] {
            assert_eq!(Archive::of(text.as_bytes()), None, "{text:?}");
        }
        assert!(Archive::is_barely_begun("a.gz".as_ref(), b""));
        assert!(Archive::is_barely_begun("a.bz2".as_ref(), b"BZh91A"));
        assert!(!Archive::is_barely_begun("a.log".as_ref(), b""));
        assert!(!Archive::is_barely_begun("a.gz".as_ref(), b"text\n"));
    }

    #[test]
    fn members_are_joined_and_padding_is_passed_over() {
        for archive in Archive::built() {
            let [one, none, two] = [&b"one\n"[..], b"", b"two\n"].map(|it| archive.pack(it));
            let packed = [one, none, vec![0; 3], two, vec![0; 2 * READ_SIZE]].concat();
            assert_eq!(unpack(archive, &packed).unwrap(), b"one\ntwo\n", "{archive:?}");
        }
    }

    #[cfg(feature = "zstd")]
    #[test]
    fn a_skippable_frame_may_come_first() {
        let packed = [b"\x50\x2A\x4D\x18\x02\0\0\0xy".to_vec(), Archive::Zstd.pack(b"a")].concat();
        assert_eq!(unpack(Archive::of(&packed).unwrap(), &packed).unwrap(), b"a");
    }

    #[test]
    fn every_cut_inside_a_member_is_an_unexpected_end() {
        for archive in Archive::built() {
            let first = archive.pack(b"the first member, the first member\n");
            let packed = [first.clone(), archive.pack(b"the second\n")].concat();
            for len in (0..packed.len()).filter(|len| *len != first.len()) {
                let outcome = unpack(archive, &packed[..len]);
                assert_eq!(outcome, Err(ErrorKind::UnexpectedEof), "{archive:?} cut at {len}");
            }
        }
    }

    #[test]
    fn damage_and_a_failing_disk_are_told_apart() {
        struct Failing;
        impl Read for Failing {
            fn read(&mut self, _: &mut [u8]) -> io::Result<usize> {
                Err(ErrorKind::StaleNetworkFileHandle.into())
            }
        }
        for archive in Archive::built() {
            let content: String = (0..300).map(|it| format!("line {it}\n")).collect();
            let mut packed = archive.pack(content.as_bytes());
            let (middle, followed) = (packed.len() / 2, [&packed[..], b"\n"].concat());
            assert_eq!(unpack(archive, &followed), Err(ErrorKind::InvalidData), "{archive:?}");

            let failing = io::Cursor::new(packed[..middle].to_vec()).chain(Failing);
            let error = archive.reader(failing).unwrap().read_to_end(&mut vec![]).unwrap_err();
            assert_eq!(error.kind(), ErrorKind::StaleNetworkFileHandle, "{archive:?}");

            packed[middle] ^= 0x55;
            packed.extend(archive.pack(content.as_bytes()));
            assert_eq!(unpack(archive, &packed), Err(ErrorKind::InvalidData), "{archive:?}");
        }
    }
}
