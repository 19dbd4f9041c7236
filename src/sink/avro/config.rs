//! The sink's keys.

use std::time::Duration;

use crate::config::{
    Ignored, Invalid, Millis, Name, Promise, Refused, Seconds, Section, choices, keys,
};
use crate::rpc::Address;
use crate::rpc::avro::Compression;
use crate::tls;

keys! {
    /// The collector's host name or address.
    HOSTNAME: Name = "hostname";
    /// The collector's port.
    PORT: u16 = "port";
    /// The most events in one call.
    BATCH_SIZE: usize = "batch-size", default("100"), batch_size();
    /// The most bytes in one call. A larger event goes alone.
    MAX_BATCH_BYTES: usize = "maxBatchBytes", default("1048576"), min(1), max(256 << 20), bytes();
    /// About how many bytes may await the collector's replies.
    MAX_IN_FLIGHT_BYTES: usize = "maxInFlightBytes", default("4194304"), min(1), max(1 << 30), bytes();
    /// How long connecting may take, with the TLS handshake and the first reply.
    CONNECT_TIMEOUT: Millis = "connect-timeout", default("20000"), min(1000);
    /// How long the collector may take over each reply.
    REQUEST_TIMEOUT: Millis = "request-timeout", default("20000"), min(1000);
    /// How long a connection is used before a new one is made. 0 is for ever.
    RESET_INTERVAL: Seconds = "reset-connection-interval", default("0"), clamp();
    /// How long events wait for a silent collector that may have them, before any sink may send
    /// them again. 0 is for ever.
    IN_DOUBT_TIMEOUT: Seconds = "inDoubtTimeout", default("0");
    /// How connections are compressed. The collector must be set alike.
    COMPRESSION: Compression = "compression-type", default("none");
    /// From 0, which only wraps, to 9.
    COMPRESSION_LEVEL: u32 = "compression-level", default("6"), max(9);
    /// With `ssl` and `deflate`, whether to compress before encrypting, as Flume did up to 1.9.
    COMPRESS_INSIDE_TLS: bool = "compressInsideTls", default("false");
    /// For failover or load balancing, use a sink group.
    CLIENT_TYPE: ClientType = "client.type", default("default");
    /// Give each collector a sink of its own, and put those in a sink group.
    HOSTS: Refused = "hosts.<name>";
    /// A sink needs one thread.
    MAX_IO_WORKERS: Ignored = "maxIoWorkers";
}

/// As in Flume's client, so that a Flume channel with a small `transactionCapacity` takes its calls.
const CLIENT_BATCH_SIZE: usize = 5;

enum ClientType {
    Default,
}
choices!(ClientType { "default" | "org.apache.flume.api.NettyAvroRpcClient" => Default });

#[derive(Clone, Debug)]
pub(crate) struct Config {
    pub(super) address: Address,
    pub(super) batch_size: usize,
    pub(super) max_batch_bytes: usize,
    pub(super) max_in_flight_bytes: usize,
    pub(super) connect_timeout: Duration,
    pub(super) request_timeout: Duration,
    pub(super) reset_interval: Option<Duration>,
    pub(super) in_doubt_timeout: Option<Duration>,
    pub(super) compression: Compression,
    pub(super) compression_level: u32,
    pub(super) compresses_inside_tls: bool,
    pub(super) tls: Option<tls::Client>,
}

impl Config {
    pub fn towards(&self, address: Address) -> Config {
        Config { address, ..self.clone() }
    }
}

pub(crate) fn configure(section: &Section) -> Result<Config, Invalid> {
    section.promise(
        Promise::exactly_once()
            .provided("the collector is a flumers agent with a file channel")
            .even_with_memory(),
    );
    let config = configure_unaddressed(section)?;
    let ClientType::Default = section.get(CLIENT_TYPE)?;
    Ok(config.towards(Address::new(&section.get(HOSTNAME)?, section.get(PORT)?)))
}

/// The settings of `flumers avro-client`, which has its own keys for the collector's address.
pub(crate) fn configure_client(section: &Section) -> Result<Config, Invalid> {
    let [_hostname, _port, others @ ..] = KEYS else { unreachable!("the keys are listed above") };
    section.declare(others);
    let config = configure_unaddressed(section)?;
    Ok(if section.is_set(BATCH_SIZE) {
        config
    } else {
        Config { batch_size: CLIENT_BATCH_SIZE, ..config }
    })
}

fn configure_unaddressed(section: &Section) -> Result<Config, Invalid> {
    let tls = tls::Client::configure(section)?;
    let unless_zero = |duration: Duration| (!duration.is_zero()).then_some(duration);
    Ok(Config {
        address: Address::default(),
        batch_size: section.get(BATCH_SIZE)?,
        max_batch_bytes: section.get(MAX_BATCH_BYTES)?,
        max_in_flight_bytes: section.get(MAX_IN_FLIGHT_BYTES)?,
        connect_timeout: section.get(CONNECT_TIMEOUT)?,
        request_timeout: section.get(REQUEST_TIMEOUT)?,
        reset_interval: unless_zero(section.get(RESET_INTERVAL)?),
        in_doubt_timeout: unless_zero(section.get(IN_DOUBT_TIMEOUT)?),
        compression: section.get(COMPRESSION)?,
        compression_level: section.get(COMPRESSION_LEVEL)?,
        compresses_inside_tls: section.get(COMPRESS_INSIDE_TLS)?,
        tls,
    })
}
