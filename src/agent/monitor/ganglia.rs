//! Sends the figures to Ganglia's gmond, as datagrams in XDR.

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, ToSocketAddrs, UdpSocket};
use std::time::{Duration, Instant};

use super::Board;
use super::config::Ganglia;
use super::figures::{self, Component, Value};
use crate::engine::host::Throttle;
use crate::hostname;

/// The kinds of message.
const VERSION_3_METRIC: u32 = 0;
const METADATA: u32 = 128;
const STRING_VALUE: u32 = 133;

/// The value may rise and fall.
const SLOPE: u32 = 3;
/// The seconds after which it is stale, and after which it is deleted (never).
const TMAX: u32 = 60;
const DMAX: u32 = 0;

/// A socket's buffer holds only a few hundred datagrams, so they are sent in bursts.
const BURST: usize = 32;
const PAUSE: Duration = Duration::from_millis(5);

pub(super) struct Reporter {
    config: Ganglia,
    host_name: String,
    began: Instant,
    warnings: Vec<Throttle>,
}

impl Reporter {
    pub fn new(config: &Ganglia) -> io::Result<Reporter> {
        let warnings = config.hosts.iter().map(|_| Throttle::default()).collect();
        Ok(Reporter {
            config: config.clone(),
            host_name: hostname::name()?,
            began: Instant::now(),
            warnings,
        })
    }

    pub fn report(&mut self, board: &Board) {
        let datagrams = datagrams(&figures::read(board), &self.host_name, self.config.is_version_3);
        for (host, warnings) in self.config.hosts.iter().zip(&mut self.warnings) {
            if let Err(error) = send(&datagrams, host)
                && warnings.allows(self.began.elapsed())
            {
                tracing::warn!("cannot send figures to Ganglia at {host:?}: {error}");
            }
        }
    }
}

fn send(datagrams: &[Vec<u8>], host: &str) -> io::Result<()> {
    let address = host.to_socket_addrs()?.min_by_key(SocketAddr::is_ipv6);
    let address = address.ok_or_else(|| io::Error::other("the name has no address"))?;
    let socket = match address {
        SocketAddr::V4(_) => UdpSocket::bind((Ipv4Addr::UNSPECIFIED, 0)),
        SocketAddr::V6(_) => UdpSocket::bind((Ipv6Addr::UNSPECIFIED, 0)),
    }?;
    // Only a connected socket learns that nothing listens.
    socket.connect(address)?;
    for burst in datagrams.chunks(BURST) {
        burst.iter().try_for_each(|datagram| socket.send(datagram).map(drop))?;
        std::thread::sleep(PAUSE);
    }
    Ok(())
}

pub(super) fn datagrams(components: &[Component], host: &str, is_version_3: bool) -> Vec<Vec<u8>> {
    let mut datagrams = Vec::new();
    for component in components {
        for (figure, value) in &component.figures {
            // gmond copies names into its XML as they are.
            let is_markup = |it: char| it.is_control() || "<>&\"'/".contains(it);
            let name = format!("flume.{}.{figure}", component.title().replace(is_markup, "_"));
            let kind = if matches!(value, Value::Text(_)) { "string" } else { "float" };
            let (value, units) = (value.to_string(), "");
            if is_version_3 {
                let head = Xdr::new(VERSION_3_METRIC).texts([
                    kind,
                    &format!("{host}.{name}"),
                    &value,
                    units,
                ]);
                datagrams.push(head.numbers([SLOPE, TMAX, DMAX]).0);
            } else {
                let (is_spoofed, extra_pairs) = (0, 1);
                let head = |message| Xdr::new(message).texts([host, &name]).numbers([is_spoofed]);
                let metadata = head(METADATA).texts([kind, &name, units]);
                datagrams.push(
                    metadata.numbers([SLOPE, TMAX, DMAX, extra_pairs]).texts(["GROUP", "flume"]).0,
                );
                datagrams.push(head(STRING_VALUE).texts(["%s", &value]).0);
            }
        }
    }
    datagrams
}

struct Xdr(Vec<u8>);

impl Xdr {
    fn new(message: u32) -> Xdr {
        Xdr(message.to_be_bytes().into())
    }

    fn numbers<const N: usize>(mut self, numbers: [u32; N]) -> Xdr {
        self.0.extend(numbers.into_iter().flat_map(u32::to_be_bytes));
        self
    }

    fn texts<const N: usize>(mut self, texts: [&str; N]) -> Xdr {
        for text in texts {
            self = self.numbers([text.len() as u32]);
            self.0.extend(text.as_bytes());
            self.0.resize(self.0.len().next_multiple_of(4), 0);
        }
        self
    }
}
