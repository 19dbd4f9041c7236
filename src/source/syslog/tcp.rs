//! The `syslogtcp` source.

use super::Dialect;
pub(crate) use super::server::start;
use super::server::{self, Config, Port};
use crate::config::{Invalid, Section, keys};

keys! {
    /// The port to listen on.
    PORT: u16 = "port";
}

pub(crate) fn configure(section: &Section) -> Result<Config, Invalid> {
    let ports = section.get(PORT).map(|number| vec![Port { number, header: None, charset: None }]);
    server::configure(section, Dialect::Classic, || PORT, ports)
}
