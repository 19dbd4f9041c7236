//! The byte stream under the packs: a socket, perhaps wrapped in zlib and TLS.

use std::collections::VecDeque;
use std::io::{self, BufReader, ErrorKind, Read, Write};

use flate2::write::ZlibEncoder;
use flate2::{Decompress, FlushDecompress, Status};

use crate::config::choices;
use crate::tls;

/// Enough for the headers of a pack, or for many replies. Longer reads bypass it.
const READ_AHEAD: usize = 1 << 10;
const COMPRESSED_READ: usize = 16 << 10;

/// A stream that never blocks.
///
/// - `read` takes from the socket once at most. It is `WouldBlock` if nothing has arrived, and
///   `Interrupted` if what did gave no bytes yet, so that no peer can keep a reader in it.
/// - `write` queues everything, and `flush` is `WouldBlock` while some of it is still queued.
pub(crate) trait Link: Read + Write + Send {}

impl<T: Read + Write + Send> Link for T {}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Compression {
    None,
    Deflate,
}
choices!(Compression { "none" => None, "deflate" => Deflate });

#[derive(Clone, Copy, Debug)]
pub(crate) enum Role {
    /// Compresses at this level.
    Client(u32),
    /// Only wraps its replies, which are a few bytes each. A compressor takes 300 KiB.
    Server,
}

/// What lies between a socket and its packs.
pub(crate) struct Layers {
    pub role: Role,
    pub compression: Compression,
    pub tls: Option<rustls::Connection>,
    /// Flume compresses and then encrypts up to 1.9, and the other way round since.
    pub compresses_inside_tls: bool,
}

/// Whether a connection that begins with this byte begins with a TLS handshake.
pub(crate) fn tls_comes_first(byte: u8) -> bool {
    byte == 0x16
}

impl Compression {
    pub fn without_tls(self, role: Role) -> Layers {
        Layers { role, compression: self, tls: None, compresses_inside_tls: false }
    }
}

impl Layers {
    /// Wraps a socket whose reads and writes are `WouldBlock` instead of waiting.
    pub fn over(self, socket: impl Link + 'static) -> Box<dyn Link> {
        let zlib = |inner: Box<dyn Link>| -> Box<dyn Link> {
            match self.compression {
                Compression::None => inner,
                Compression::Deflate => Box::new(Zlib::new(inner, self.role)),
            }
        };
        let tls = |inner: Box<dyn Link>| -> Box<dyn Link> {
            let Some(mut connection) = self.tls else { return inner };
            connection.set_buffer_limit(None);
            Box::new(Tls { inner, connection })
        };
        let socket = BufReader::with_capacity(READ_AHEAD, socket);
        let socket = Box::new(Queued { socket, outbox: VecDeque::new() });
        if self.compresses_inside_tls { zlib(tls(socket)) } else { tls(zlib(socket)) }
    }
}

struct Queued<S> {
    socket: BufReader<S>,
    outbox: VecDeque<u8>,
}

impl<S: Read> Read for Queued<S> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.socket.read(buffer)
    }
}

impl<S: Write> Write for Queued<S> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.outbox.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        while !self.outbox.is_empty() {
            match self.socket.get_mut().write(self.outbox.as_slices().0)? {
                0 => return Err(ErrorKind::WriteZero.into()),
                written => drop(self.outbox.drain(..written)),
            }
        }
        Ok(())
    }
}

/// One zlib stream in each direction, which nobody is required to end.
struct Zlib {
    inner: Box<dyn Link>,
    inflater: Decompress,
    /// Compressed bytes that have arrived. An idle connection holds no buffer.
    inbox: VecDeque<u8>,
    deflater: Option<ZlibEncoder<Vec<u8>>>,
    /// Without a deflater, what has been written since the last flush.
    unwrapped: Vec<u8>,
    has_header: bool,
    is_dirty: bool,
}

impl Zlib {
    fn new(inner: Box<dyn Link>, role: Role) -> Zlib {
        let deflater = match role {
            Role::Client(level) => {
                Some(ZlibEncoder::new(Vec::new(), flate2::Compression::new(level)))
            }
            Role::Server => None,
        };
        let (inflater, inbox, unwrapped) = (Decompress::new(true), VecDeque::new(), Vec::new());
        Zlib { inner, inflater, inbox, deflater, unwrapped, has_header: false, is_dirty: false }
    }

    /// `None` if more input is needed.
    fn inflate(&mut self, buffer: &mut [u8]) -> io::Result<Option<usize>> {
        let (taken, given) = (self.inflater.total_in(), self.inflater.total_out());
        let status = self
            .inflater
            .decompress(self.inbox.make_contiguous(), buffer, FlushDecompress::None)
            .map_err(|_| io::Error::new(ErrorKind::InvalidData, "the stream is not zlib's"))?;
        self.inbox.drain(..(self.inflater.total_in() - taken) as usize);
        if self.inbox.is_empty() {
            self.inbox = VecDeque::new();
        }
        let given = (self.inflater.total_out() - given) as usize;
        Ok((given > 0 || status == Status::StreamEnd).then_some(given))
    }

    fn write_stored_blocks(&mut self) -> io::Result<()> {
        if !std::mem::replace(&mut self.has_header, true) {
            self.inner.write_all(&[0x78, 0x01])?;
        }
        for block in std::mem::take(&mut self.unwrapped).chunks(u16::MAX.into()) {
            let [low, high] = (block.len() as u16).to_le_bytes();
            self.inner.write_all(&[0, low, high, !low, !high])?;
            self.inner.write_all(block)?;
        }
        Ok(())
    }
}

impl Read for Zlib {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if let Some(given) = self.inflate(buffer)? {
            return Ok(given);
        }
        let mut arrived = [0; COMPRESSED_READ];
        match self.inner.read(&mut arrived)? {
            0 => return Ok(0),
            read => self.inbox.extend(&arrived[..read]),
        }
        self.inflate(buffer)?.ok_or(ErrorKind::Interrupted.into())
    }
}

impl Write for Zlib {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.is_dirty = true;
        match &mut self.deflater {
            Some(deflater) => deflater.write(bytes),
            None => self.unwrapped.write(bytes),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        match (std::mem::take(&mut self.is_dirty), &mut self.deflater) {
            (false, _) => {}
            (true, None) => self.write_stored_blocks()?,
            (true, Some(deflater)) => {
                deflater.flush()?;
                self.inner.write_all(&std::mem::take(deflater.get_mut()))?;
            }
        }
        self.inner.flush()
    }
}

struct Tls {
    inner: Box<dyn Link>,
    connection: rustls::Connection,
}

impl Read for Tls {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match self.connection.reader().read(buffer) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => {}
            // Packs show for themselves whether they were cut short.
            Err(error) if error.kind() == ErrorKind::UnexpectedEof => return Ok(0),
            read => return read,
        }
        self.connection.read_tls(&mut self.inner)?;
        if let Err(error) = self.connection.process_new_packets() {
            // The alert tells the peer why, if it can still be told.
            let _ = self.flush();
            return Err(tls::explain(io::Error::new(ErrorKind::InvalidData, error)));
        }
        Err(ErrorKind::Interrupted.into())
    }
}

impl Write for Tls {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.connection.writer().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        while self.connection.wants_write() {
            self.connection.write_tls(&mut self.inner)?;
        }
        self.inner.flush()
    }
}
