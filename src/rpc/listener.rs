//! The listener under every network source.

use std::io;
use std::net::{SocketAddr, ToSocketAddrs};
use std::num::NonZero;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use rustix::net::sockopt;
use rustix::process::{Resource, getrlimit};
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpListener, TcpSocket, TcpStream, UdpSocket};
use tokio::runtime::{self, Runtime};
use tokio::sync::Semaphore;
use tokio::task::JoinSet;
use tracing::{Instrument, debug, info, warn};

use crate::engine::host::{Clock, SystemClock, Throttle};
use crate::metrics::SourceMetrics;

const BACKLOG: u32 = 1024;
/// What the kernel is asked to hold of a burst. It grants at most `net.core.rmem_max`.
const DATAGRAM_BUFFER: usize = 8 << 20;
const MAX_THREADS: usize = 4;
/// How long a peer that is being sent away gets to read why.
const LINGER: Duration = Duration::from_secs(2);
/// How many peers past the limit may be reading their refusal. Others are cut off.
const MAX_REFUSALS: usize = 32;
const PAUSE_AFTER_FAILED_ACCEPT: Duration = Duration::from_millis(100);
/// A peer that has vanished is noticed after this much silence, and then this many probes.
const PROBE_AFTER: Duration = Duration::from_secs(60);
const PROBE_EVERY: Duration = Duration::from_secs(30);
const PROBES: u32 = 10;

/// Where to listen, and for how many peers at once.
#[derive(Clone, Debug)]
pub(crate) struct Endpoint {
    pub host: String,
    pub port: u16,
    pub max_connections: usize,
}

/// What a source says to its peers.
pub(crate) trait Protocol: Send + Sync + 'static {
    /// Talks to one peer. The future is dropped wherever it stands when the listener stops. A
    /// socket that has been reset still has its data, but no longer knows `peer`.
    fn serve(
        &self,
        stream: TcpStream,
        peer: SocketAddr,
    ) -> impl Future<Output = io::Result<()>> + Send;

    /// What a peer past the connection limit is told. May be empty.
    fn refusal(&self) -> Vec<u8>;

    /// Ends when the port is to be closed. Peers that have connected by then are still served.
    fn closing(&self) -> impl Future<Output = ()> + Send {
        std::future::pending()
    }
}

#[derive(Debug, thiserror::Error)]
#[error("cannot listen on {host} port {port}: {cause}")]
pub(crate) struct ListenError {
    host: String,
    port: u16,
    cause: io::Error,
}

/// Serves sockets on threads of its own. Once it has been dropped, every socket is closed.
pub(crate) struct Listener(Runtime);

impl Listener {
    pub fn start(
        endpoint: &Endpoint,
        protocol: Arc<impl Protocol>,
        metrics: Arc<SourceMetrics>,
    ) -> Result<Listener, ListenError> {
        let listener = Listener::idle(endpoint, MAX_THREADS)?;
        listener.add(endpoint, protocol, metrics).map(|()| listener)
    }

    /// Listens on one more port.
    pub fn add(
        &self,
        endpoint: &Endpoint,
        protocol: Arc<impl Protocol>,
        metrics: Arc<SourceMetrics>,
    ) -> Result<(), ListenError> {
        let socket = self.0.block_on(async { bind(endpoint) }).map_err(endpoint.error())?;
        info!("listening on {}", socket.local_addr().map_err(endpoint.error())?);
        let limit = affordable(endpoint.max_connections);
        self.0.spawn(accept(socket, limit, protocol, metrics).in_current_span());
        Ok(())
    }

    /// Gives a UDP socket to `receive`.
    pub fn datagrams<F: Future<Output = ()> + Send + 'static>(
        endpoint: &Endpoint,
        receive: impl FnOnce(UdpSocket) -> F,
    ) -> Result<Listener, ListenError> {
        let listener = Listener::idle(endpoint, 1)?;
        let bind = async {
            let socket = UdpSocket::bind(endpoint.address()?).await?;
            sockopt::set_socket_recv_buffer_size(&socket, DATAGRAM_BUFFER)?;
            info!("listening on {} (UDP)", socket.local_addr()?);
            Ok(socket)
        };
        let socket = listener.0.block_on(bind).map_err(endpoint.error())?;
        listener.0.spawn(receive(socket).in_current_span());
        Ok(listener)
    }

    fn idle(endpoint: &Endpoint, most_threads: usize) -> Result<Listener, ListenError> {
        let threads = thread::available_parallelism().map_or(1, NonZero::get).min(most_threads);
        let mut builder = runtime::Builder::new_multi_thread();
        // The log tells components apart by their threads' names.
        builder.thread_name(thread::current().name().unwrap_or_default());
        builder.worker_threads(threads).enable_all();
        builder.build().map(Listener).map_err(endpoint.error())
    }
}

impl Endpoint {
    fn address(&self) -> io::Result<SocketAddr> {
        // As in Java, a name such as `localhost` means its IPv4 address if it has one.
        let addresses = (self.host.trim_matches(['[', ']']), self.port).to_socket_addrs()?;
        let address = addresses.min_by_key(SocketAddr::is_ipv6);
        address.ok_or_else(|| io::Error::other("the name has no address"))
    }

    fn error(&self) -> impl FnOnce(io::Error) -> ListenError {
        |cause| ListenError { host: self.host.clone(), port: self.port, cause }
    }
}

/// Closes a connection so that the peer can read what it was last sent. Closing with input unread
/// would reset the connection instead, which may discard that.
pub(crate) async fn close_gently(mut stream: impl AsyncRead + AsyncWrite + Unpin, last: &[u8]) {
    let close = async {
        stream.write_all(last).await?;
        stream.shutdown().await?;
        tokio::io::copy(&mut stream, &mut tokio::io::sink()).await
    };
    // However that ends, all that is left is to drop the socket.
    let _ = tokio::time::timeout(LINGER, close).await;
}

fn bind(endpoint: &Endpoint) -> io::Result<TcpListener> {
    let address = endpoint.address()?;
    let socket = if address.is_ipv4() { TcpSocket::new_v4()? } else { TcpSocket::new_v6()? };
    socket.set_reuseaddr(true)?;
    // Connections inherit this, so a peer that vanished gives its place back in the end.
    socket.set_keepalive(true)?;
    sockopt::set_tcp_keepidle(&socket, PROBE_AFTER)?;
    sockopt::set_tcp_keepintvl(&socket, PROBE_EVERY)?;
    sockopt::set_tcp_keepcnt(&socket, PROBES)?;
    socket.bind(address)?;
    socket.listen(BACKLOG)
}

/// Leaves half of the process's descriptors to channels and files.
fn affordable(wanted: usize) -> usize {
    let descriptors = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
    let limit = usize::try_from(descriptors / 2).unwrap_or(wanted).min(wanted);
    if limit < wanted {
        warn!("accepting {limit} connections, not {wanted}: `ulimit -n` is only {descriptors}");
    }
    limit.min(Semaphore::MAX_PERMITS)
}

async fn accept(
    socket: TcpListener,
    limit: usize,
    protocol: Arc<impl Protocol>,
    metrics: Arc<SourceMetrics>,
) {
    let places = Arc::new(Semaphore::new(limit));
    let refused = metrics.extras.counter("ConnectionRefusedCount");
    let mut refusals = JoinSet::new();
    let (clock, mut throttle) = (SystemClock::new(), Throttle::default());
    let serve = |stream: TcpStream, peer: SocketAddr, place| {
        let (protocol, open) = (Arc::clone(&protocol), OpenConnection::count(&metrics));
        let serve = async move {
            let _held = (place, open);
            // A reply is small, and its peer is waiting for it.
            let served = async { stream.set_nodelay(true).and(protocol.serve(stream, peer).await) };
            if let Err(error) = served.await {
                debug!("the connection from {peer} ended: {error}");
            }
        };
        tokio::spawn(serve.in_current_span());
    };
    loop {
        let accepted = tokio::select! {
            biased;
            () = protocol.closing() => break,
            accepted = socket.accept() => accepted,
        };
        let (stream, peer) = match accepted {
            Ok(accepted) => accepted,
            Err(error) => {
                metrics.other_failures.increment();
                if throttle.allows(clock.uptime()) {
                    warn!("cannot accept a connection: {error}; check `ulimit -n`");
                }
                tokio::time::sleep(PAUSE_AFTER_FAILED_ACCEPT).await;
                continue;
            }
        };
        let Ok(place) = Arc::clone(&places).try_acquire_owned() else {
            refused.increment();
            if throttle.allows(clock.uptime()) {
                warn!(
                    "refused {peer}: {limit} connections are open, which is the limit; look for \
                     peers that leave theirs open, or raise it"
                );
            }
            while refusals.try_join_next().is_some() {}
            if refusals.len() < MAX_REFUSALS {
                let refusal = protocol.refusal();
                refusals.spawn(async move { close_gently(stream, &refusal).await });
            }
            continue;
        };
        serve(stream, peer, Some(place));
    }
    // The kernel has accepted these peers, and perhaps their data.
    let Ok(socket) = socket.into_std() else { return };
    for (stream, peer) in (0..=BACKLOG).map_while(|_| socket.accept().ok()) {
        if let Ok(stream) = stream.set_nonblocking(true).and_then(|()| TcpStream::from_std(stream))
        {
            serve(stream, peer, None);
        }
    }
}

/// Keeps the gauge right however a connection ends.
struct OpenConnection(Arc<SourceMetrics>);

impl OpenConnection {
    fn count(metrics: &Arc<SourceMetrics>) -> OpenConnection {
        metrics.open_connections.increment();
        OpenConnection(Arc::clone(metrics))
    }
}

impl Drop for OpenConnection {
    fn drop(&mut self) {
        self.0.open_connections.decrement();
    }
}
