//! Syslog over TCP. A full channel holds the senders back.

use std::future::poll_fn;
use std::io;
use std::pin::pin;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use encoding_rs::UTF_8;
use tokio::io::AsyncReadExt;
use tokio::net::TcpStream;
use tokio::sync::Semaphore;
use tokio::time::timeout;

use super::frames::{Framer, Part};
use super::{Common, Dialect, Parser};
use crate::component::{Failure, SourceContext};
use crate::config::{Invalid, Key, Millis, Seconds, Section, Transport, keys};
use crate::event::{Batch, Headers};
use crate::format::charset::Charset;
use crate::format::transcode::{Decoder, OnError};
use crate::metrics::Tally;
use crate::rpc::{self, Endpoint, Listener, Protocol};
use crate::source::intake::{Door, Intake, Served};
use crate::tls;

keys! {
    /// The most bytes in a message. A longer one becomes several events.
    EVENT_SIZE: usize = "eventSize", default("2500"), min(1), max(16 << 20), bytes();
    /// The most peers at once on a port. Further ones are refused.
    MAX_CONNECTIONS: usize = "maxConnections", default("4096"), min(1);
    /// How long a peer may take over a TLS handshake, or over one message.
    REQUEST_TIMEOUT: Millis = "requestTimeout", default("30000"), min(1);
    /// How long a peer may stay connected between messages. 0 is for ever, since a sender may lose
    /// a message to a closed connection.
    IDLE_TIMEOUT: Seconds = "idleTimeout", default("0");
}

/// Any connection may hold this much, and so many of them the most, while the channels are busy.
const LEAST_READ: usize = 2 << 10;
const MOST_READ: usize = 64 << 10;
const LARGE_READERS: usize = 16;

#[derive(Clone, Debug)]
pub(crate) struct Config {
    common: Common,
    ports: Vec<Port>,
    event_size: usize,
    max_connections: usize,
    request_timeout: Duration,
    idle_timeout: Duration,
    tls: Option<tls::Server>,
}

#[derive(Clone, Debug)]
pub(super) struct Port {
    pub number: u16,
    /// The header that gets the number.
    pub header: Option<String>,
    /// Without one, messages are bytes.
    pub charset: Option<Charset>,
}

pub(super) fn configure<T>(
    section: &Section,
    dialect: Dialect,
    key: fn() -> Key<T>,
    ports: Result<Vec<Port>, Invalid>,
) -> Result<Config, Invalid> {
    section.declare(KEYS);
    let (common, tls) = (Common::configure(section, dialect), tls::Server::configure(section));
    let (common, ports) = (common?, ports?);
    ports.iter().for_each(|it| section.use_port(key(), Transport::Tcp, &common.host, it.number));
    let idle_timeout = section.get(IDLE_TIMEOUT)?;
    Ok(Config {
        common,
        ports,
        event_size: section.get(EVENT_SIZE)?,
        max_connections: section.get(MAX_CONNECTIONS)?,
        request_timeout: section.get(REQUEST_TIMEOUT)?,
        idle_timeout: if idle_timeout.is_zero() { Duration::MAX } else { idle_timeout },
        tls: tls?,
    })
}

pub(crate) fn start(config: &Config, context: SourceContext) -> Result<Served, Failure> {
    let tls = config.tls.as_ref().map(|tls| tls.load(&*context.host.disk)).transpose()?;
    let splits = Tally::new(&context.host, context.metrics.extras.counter("LineSplitCount"));
    let (intake, door) = Intake::new(context);
    let large_reads = Semaphore::new(LARGE_READERS);
    let shared = Arc::new(Shared { config: config.clone(), tls, door, splits, large_reads });
    let mut listener: Option<Listener> = None;
    for port in &config.ports {
        let (host, max_connections) = (config.common.host.clone(), config.max_connections);
        let endpoint = Endpoint { host, port: port.number, max_connections };
        let server = Arc::new(Server { shared: Arc::clone(&shared), port: port.clone() });
        let metrics = Arc::clone(&shared.door.metrics);
        match &listener {
            None => listener = Some(Listener::start(&endpoint, server, metrics)?),
            Some(listener) => listener.add(&endpoint, server, metrics)?,
        }
    }
    Ok(intake.behind(listener.ok_or("it has no port")?))
}

struct Shared {
    config: Config,
    tls: Option<Arc<rustls::ServerConfig>>,
    door: Door,
    splits: Tally,
    large_reads: Semaphore,
}

struct Server {
    shared: Arc<Shared>,
    port: Port,
}

impl Protocol for Server {
    async fn serve(&self, socket: TcpStream) -> io::Result<()> {
        let (Shared { config, tls, door, splits, large_reads }, peer) =
            (&*self.shared, socket.peer_addr()?);
        let reject = |why: &dyn std::fmt::Display| {
            door.reject(format_args!("closed the connection from {peer}: {why}"));
        };
        let stream = timeout(config.request_timeout, rpc::accept(socket, tls.as_ref())).await?;
        let mut stream = stream.inspect_err(|error| reject(error))?;
        let mut headers = config.common.headers_of(peer.ip()).await;
        self.port.header.iter().for_each(|name| headers.set(name, &self.port.number.to_string()));

        let mut framer = Framer::new(config.event_size.min(door.max_event_size));
        let mut patience = config.idle_timeout;
        loop {
            let (mut bytes, began) = (Vec::with_capacity(LEAST_READ), door.clock.uptime());
            match timeout(patience, stream.read_buf(&mut bytes)).await {
                Ok(Ok(1..)) => {}
                Err(_) if !framer.unfinished().is_empty() => {
                    break reject(&"a message took longer than requestTimeout");
                }
                _ => break,
            }
            let permit = large_reads.try_acquire().ok().filter(|_| bytes.len() >= LEAST_READ);
            if permit.is_some() {
                bytes.reserve_exact(MOST_READ);
                // Only what has arrived. The next read meets an error again.
                let _ = poll_fn(|it| Poll::Ready(pin!(stream.read_buf(&mut bytes)).poll(it))).await;
            }
            let held = framer.unfinished().len();
            let batch = self.gather(&headers, bytes.len(), |push| {
                framer.split(&bytes, |piece, part| {
                    splits.add(
                        (!part.is_last).into(),
                        format_args!("splitting a message from {peer}; raise `eventSize`"),
                    );
                    push(piece, part);
                });
            });
            patience = match framer.unfinished().len() {
                0 => config.idle_timeout,
                _ if held == 0 || !batch.is_empty() => config.request_timeout,
                _ => patience.saturating_sub(door.clock.uptime() - began),
            };
            drop(bytes);
            door.queue(batch).await;
        }
        if let last @ [_, ..] = framer.unfinished() {
            door.queue(self.gather(&headers, 0, |push| push(last, framer.broken_off()))).await;
        }
        Ok(())
    }

    fn refusal(&self) -> Vec<u8> {
        Vec::new()
    }
}

impl Server {
    /// The events of the messages that `fill` pushes, which take about `bytes`.
    fn gather(
        &self,
        headers: &Headers,
        bytes: usize,
        fill: impl FnOnce(&mut dyn FnMut(&[u8], Part)),
    ) -> Batch {
        let Shared { config, door, .. } = &*self.shared;
        let mut parser = Parser::new(&config.common.syntax, door.clock.epoch_millis());
        let (mut batch, mut text) = (Batch::with_capacity(0, bytes + bytes / 2), String::new());
        batch.share_headers(headers);
        fill(&mut |message, part| {
            let decoded = match self.port.charset {
                None => Some(message),
                Some(Charset::Other(set)) if set == UTF_8 => {
                    str::from_utf8(message).ok().map(str::as_bytes)
                }
                Some(charset) => {
                    text.clear();
                    let read =
                        Decoder::new(charset, OnError::Fail).decode(message, true, &mut text);
                    read.ok().map(|_| text.as_bytes()).filter(|it| it.len() <= door.max_event_size)
                }
            };
            match decoded {
                Some(message) => parser.push(message, part, &mut batch),
                None => parser.push_undecodable(message, &mut batch),
            }
        });
        batch
    }
}
