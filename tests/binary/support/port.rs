//! Ports for the servers that tests and benchmarks start.

use std::fs;
use std::ops::Range;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::sync::Mutex;

/// Below Linux's ephemeral range, from which any connection or `bind` to port 0 could take one.
const PORTS: Range<u16> = 10_000..32_700;
const BLOCK_LEN: u16 = 100;

/// A TCP and UDP port that nothing uses, and that no other call in any running process is given.
pub fn free_port() -> u16 {
    static UNUSED: Mutex<Range<u16>> = Mutex::new(0..0);
    // A trial `bind` would race: a child that another thread forks holds the socket until its exec.
    let sockets = ["tcp", "tcp6", "udp", "udp6"]
        .map(|table| fs::read_to_string(format!("/proc/net/{table}")).unwrap_or_default())
        .concat();
    let mut unused = UNUSED.lock().unwrap();
    loop {
        match unused.find(|port| !sockets.contains(&format!(":{port:04X} "))) {
            Some(port) => return port,
            None => *unused = reserve_block(),
        }
    }
}

/// The lock is the name of an abstract socket, which the kernel frees when this process ends.
fn reserve_block() -> Range<u16> {
    let lock = |first: u16| {
        let name = SocketAddr::from_abstract_name(format!("flumers-test-ports-{first}")).unwrap();
        UnixDatagram::bind_addr(&name).map(std::mem::forget).is_ok()
    };
    let first = PORTS.step_by(BLOCK_LEN.into()).rev().find(|first| lock(*first));
    first.map(|first| first..first + BLOCK_LEN).expect("every block of ports is reserved")
}
