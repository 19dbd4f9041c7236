//! What the sources that receive datagrams share.

use std::net::SocketAddr;
use std::time::Duration;
use std::{fs, io};

use tokio::net::UdpSocket;

use super::intake::{Door, Intake, Served};
use crate::component::{Failure, SourceContext};
use crate::event::Batch;
use crate::metrics::Tally;
use crate::rpc::{Endpoint, Listener};

pub(super) const UNANSWERED: &str = "a sender never learns that a datagram was lost";
const LARGEST_DATAGRAM: usize = 1 << 16;
const BATCH_DATAGRAMS: usize = 1000;
const BATCH_BYTES: usize = 1 << 20;
const DROP_CHECK: Duration = Duration::from_secs(2);

/// `unpack` adds the events of one datagram to a batch.
pub(super) fn serve(
    (host, port): &(String, u16),
    context: SourceContext,
    unpack: impl FnMut(&[u8], SocketAddr, &Door, &mut Batch) + Send + 'static,
) -> Result<Served, Failure> {
    let drops = Tally::new(&context.host, context.metrics.extras.counter("DatagramDropCount"));
    let (intake, door) = Intake::new(context);
    let endpoint = Endpoint { host: host.clone(), port: *port, max_connections: 0 };
    let listener = Listener::datagrams(&endpoint, |socket| async move {
        tokio::join!(receive(&socket, door, unpack), count_drops(&socket, drops));
    })?;
    Ok(intake.behind(listener))
}

async fn receive(
    socket: &UdpSocket,
    door: Door,
    mut unpack: impl FnMut(&[u8], SocketAddr, &Door, &mut Batch),
) {
    let mut buffer = vec![0; LARGEST_DATAGRAM];
    while socket.readable().await.is_ok() {
        let mut batch = Batch::new();
        for _ in 0..BATCH_DATAGRAMS {
            match socket.try_recv_from(&mut buffer) {
                Ok((length, sender)) => unpack(&buffer[..length], sender, &door, &mut batch),
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => break,
                Err(error) => door.reject(format_args!("cannot receive a datagram: {error}")),
            }
            if batch.byte_len() >= BATCH_BYTES {
                break;
            }
        }
        // While the channels are full, the kernel keeps what it can and drops the rest.
        door.queue(batch).await;
        tokio::task::yield_now().await;
    }
}

async fn count_drops(socket: &UdpSocket, drops: Tally) {
    let mut counted = 0;
    loop {
        tokio::time::sleep(DROP_CHECK).await;
        let dropped = dropped_by_kernel(socket).unwrap_or(counted);
        drops.add(
            dropped.saturating_sub(counted),
            format_args!(
                "the kernel has dropped {dropped} datagrams that found no room; check that the \
                 sinks keep up, raise net.core.rmem_max, or send over TCP"
            ),
        );
        counted = dropped;
    }
}

/// The socket's row in proc(5)'s table has its inode in the tenth column, and its drops last.
fn dropped_by_kernel(socket: &UdpSocket) -> Option<u64> {
    let inode = rustix::fs::fstat(socket).ok()?.st_ino.to_string();
    let is_ipv4 = socket.local_addr().ok()?.is_ipv4();
    let table =
        fs::read_to_string(if is_ipv4 { "/proc/net/udp" } else { "/proc/net/udp6" }).ok()?;
    let row = table.lines().find(|row| row.split_whitespace().nth(9) == Some(&inode))?;
    row.split_whitespace().last()?.parse().ok()
}
