//! The `syslogudp` source: each datagram is a message.

use std::collections::HashMap;

use super::frames::{Part, without_line_end};
use super::{Common, Dialect, Parser};
use crate::component::{Failure, SourceContext};
use crate::config::{Ignored, Invalid, Section, Transport, keys};
use crate::source::intake::Served;
use crate::source::udp;

keys! {
    /// The port to listen on.
    PORT: u16 = "port";
    /// A datagram is taken whole.
    EVENT_SIZE: Ignored = "eventSize";
}

/// How many senders' names are remembered.
const MAX_SENDERS: usize = 10_000;

#[derive(Clone, Debug)]
pub(crate) struct Config {
    common: Common,
    port: u16,
}

pub(crate) fn configure(section: &Section) -> Result<Config, Invalid> {
    let (common, port) = (Common::configure(section, Dialect::Classic)?, section.get(PORT)?);
    section.use_port(PORT, Transport::Udp, &common.host, port);
    Ok(Config { common, port })
}

pub(crate) fn start(config: &Config, context: SourceContext) -> Result<Served, Failure> {
    let (Config { common, port }, mut senders) = (config.clone(), HashMap::new());
    udp::serve(&(common.host.clone(), port), context, move |datagram, sender, door, batch| {
        if senders.len() >= MAX_SENDERS {
            senders.clear();
        }
        batch.share_headers(
            senders.entry(sender.ip()).or_insert_with(|| common.look_up(sender.ip())),
        );
        let mut parser = Parser::new(&common.syntax, door.clock.epoch_millis());
        let mut pieces = without_line_end(datagram).chunks(door.max_event_size).enumerate();
        while let Some((at, piece)) = pieces.next() {
            parser.push(piece, Part { is_first: at == 0, is_last: pieces.len() == 0 }, batch);
        }
    })
}
