//! This machine's name and address, as Java's `InetAddress.getLocalHost` finds them.

use std::io;
use std::net::IpAddr;

pub(crate) fn name() -> io::Result<String> {
    dns_lookup::get_hostname()
}

/// The address that the name leads to; an IPv4 one if there is any.
pub(crate) fn address() -> io::Result<IpAddr> {
    let addresses = dns_lookup::lookup_host(&name()?).map_err(io::Error::from)?;
    addresses.min_by_key(IpAddr::is_ipv6).ok_or_else(|| io::ErrorKind::NotFound.into())
}

/// The name that the address leads back to, else the address, else the plain name.
pub(crate) fn canonical_name() -> io::Result<String> {
    match address() {
        Ok(address) => {
            Ok(dns_lookup::lookup_addr(&address).unwrap_or_else(|_| address.to_string()))
        }
        Err(_) => name(),
    }
}
