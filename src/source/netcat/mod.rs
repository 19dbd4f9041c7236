//! The `netcat` source: each line sent over TCP is an event, answered once it is committed.

mod lines;
#[cfg(test)]
mod tests;

use std::io;
use std::sync::Arc;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::intake::{Door, Intake, Patience, Refusal, Served};
use crate::component::{Failure, SourceContext};
use crate::config::{Invalid, Promise, Section, Transport, keys};
use crate::event::Batch;
use crate::format::charset::Charset;
use crate::rpc::{Endpoint, Listener, Protocol, close_gently};
use lines::{Fault, LineSplitter};

keys! {
    /// The host name or address to listen on.
    BIND: String = "bind";
    /// The port to listen on.
    PORT: u16 = "port";
    /// The most characters in a line, its newline included. A longer line ends the connection.
    MAX_LINE_LENGTH: usize = "max-line-length", default("512"), min(1), max(16 << 20), characters();
    /// Whether each committed line is answered with `OK`.
    ACKNOWLEDGE: bool = "ack-every-event", default("true");
    /// The character set of lines and replies. Bodies are stored as UTF-8.
    ENCODING: Charset = "encoding", default("utf-8");
    /// The most lines in one transaction. Only lines that have already arrived share one.
    BATCH_SIZE: usize = "batchSize", default("1000"), batch_size();
    /// The most peers at once. Further ones are refused.
    MAX_CONNECTIONS: usize = "maxConnections", default("1024"), min(1);
}

const READ_BYTES: usize = 16 << 10;
/// Flume's words, which clients may look for.
const CHANNEL_FULL: &str = "Space for commit to queue couldn't be acquired. Sinks are likely not \
                            keeping up with sources, or the buffer size is too tight";

#[derive(Clone, Debug)]
pub(crate) struct Config {
    endpoint: Endpoint,
    max_line_length: usize,
    acknowledge: bool,
    charset: Charset,
    batch_size: usize,
}

pub(crate) fn configure(section: &Section) -> Result<Config, Invalid> {
    section.use_port(PORT, Transport::Tcp, &section.get(BIND)?, section.get(PORT)?);
    section.promise(match section.get(ACKNOWLEDGE)? {
        true => Promise::at_least_once("a sender that missed an `OK` sends its line again"),
        false => Promise::best_effort("a sender never learns that a line was lost")
            .mended_by("ack-every-event", true),
    });
    Ok(Config {
        endpoint: Endpoint {
            host: section.get(BIND)?,
            port: section.get(PORT)?,
            max_connections: section.get(MAX_CONNECTIONS)?,
        },
        max_line_length: section.get(MAX_LINE_LENGTH)?,
        acknowledge: section.get(ACKNOWLEDGE)?,
        charset: section.get(ENCODING)?,
        batch_size: section.get(BATCH_SIZE)?,
    })
}

pub(crate) fn start(config: &Config, context: SourceContext) -> Result<Served, Failure> {
    let (intake, door) = Intake::new(context);
    let metrics = Arc::clone(&door.metrics);
    let server = Arc::new(Server { config: config.clone(), door });
    Ok(intake.behind(Listener::start(&config.endpoint, server, metrics)?))
}

/// What all connections share.
struct Server {
    config: Config,
    door: Door,
}

impl Protocol for Server {
    async fn serve(&self, mut stream: TcpStream) -> io::Result<()> {
        let peer = stream.peer_addr()?;
        let mut splitter = LineSplitter::new(self.config.charset, self.config.max_line_length);
        let fault = loop {
            // An idle connection holds no buffer.
            stream.peek(&mut [0]).await?;
            let mut bytes = Vec::with_capacity(READ_BYTES);
            if stream.read_buf(&mut bytes).await? == 0 {
                if splitter.is_inside_a_line() {
                    self.door.reject(format_args!(
                        "dropped the last line from {peer}: it has no newline"
                    ));
                }
                return Ok(());
            }
            let mut lines = Batch::new();
            let split = splitter.split(&bytes, |line| lines.push_body(line.as_bytes()));
            drop(bytes);
            self.put(&lines, &mut stream).await?;
            if let Err(fault) = split {
                break fault;
            }
        };
        let reply = match fault {
            Fault::TooLong => {
                let limit = self.config.max_line_length;
                self.door.reject(format_args!("{peer} sent a line past max-line-length ({limit})"));
                self.failed(&format!(
                    "Event exceeds the maximum length ({limit} chars, including newline)"
                ))
            }
            Fault::Undecodable => {
                self.door.reject(format_args!(
                    "{peer} sent bytes that are not in the source's encoding"
                ));
                Vec::new()
            }
        };
        close_gently(stream, &reply).await;
        Ok(())
    }

    fn refusal(&self) -> Vec<u8> {
        self.failed("Too many connections")
    }
}

impl Server {
    /// Commits `lines` and answers each. They share transactions, but a line is refused only on its
    /// own, as in Flume: a full channel costs one line for each `keep-alive`, not a batch.
    async fn put(&self, lines: &Batch, stream: &mut TcpStream) -> io::Result<()> {
        self.door.metrics.events_received.add(lines.len() as u64);
        let (mut next, mut most) = (0, self.config.batch_size);
        while next < lines.len() {
            let mut batch = Batch::new();
            lines.slice(next..lines.len()).take(most).for_each(|line| batch.push_ref(line));
            let count = batch.len();
            let patience = if count == 1 { Patience::KeepAlive } else { Patience::None };
            let reply = match self.door.commit(batch, patience, None).await {
                Ok(_) => {
                    most = most.saturating_mul(2).min(self.config.batch_size);
                    let answers = if self.config.acknowledge { count } else { 0 };
                    self.config.charset.encode_ascii("OK\n").repeat(answers)
                }
                // The lines may be durable or not, so neither answer would be true.
                Err(Refusal::Unclear) => return Err(io::Error::other(Refusal::Unclear)),
                Err(_) if count > 1 => {
                    most = 1;
                    continue;
                }
                Err(refusal) => {
                    self.door.note(&refusal);
                    match refusal {
                        Refusal::TooLarge(_) => {
                            self.failed("Event exceeds the channel's maximum size")
                        }
                        _ => self.failed(CHANNEL_FULL),
                    }
                }
            };
            next += count;
            // A peer that left without reading still gets the rest of its lines stored.
            let _ = stream.write_all(&reply).await;
        }
        Ok(())
    }

    fn failed(&self, reason: &str) -> Vec<u8> {
        self.config.charset.encode_ascii(&format!("FAILED: {reason}\n"))
    }
}
