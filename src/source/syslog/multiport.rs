//! The `multiport_syslogtcp` source.

use super::Dialect;
pub(crate) use super::server::start;
use super::server::{self, Config, Port};
use crate::config::{Ignored, Invalid, Names, Section, keys};
use crate::format::charset::Charset;

keys! {
    /// The ports to listen on.
    PORTS: Names = "ports";
    /// A header that gets the port.
    PORT_HEADER: Option<String> = "portHeader";
    /// The character set of messages. Bodies are stored as UTF-8.
    CHARSET: Charset = "charset.default", default("UTF-8");
    /// The character set on one port.
    PORT_CHARSET: Option<Charset> = "charset.port.<port>";
    /// What a connection has sent at one time is one transaction, and peers share a few threads.
    TUNING: Ignored = "batchSize", alias(&["numProcessors", "readBufferBytes"]);
}

pub(crate) fn configure(section: &Section) -> Result<Config, Invalid> {
    let port = |name: &String| {
        let malformed = |_| section.error(PORTS, "expected port numbers, separated by spaces");
        Ok(Port {
            number: name.parse().map_err(malformed)?,
            header: section.get(PORT_HEADER)?,
            charset: section.get(PORT_CHARSET.of(name))?.or(Some(section.get(CHARSET)?)),
        })
    };
    let ports = section.get(PORTS).and_then(|names| names.iter().map(port).collect());
    server::configure(section, Dialect::Multiport, || PORTS, ports)
}
