//! A bounded pool of UDP sockets for the resolver.
//!
//! hickory opens a socket for each query and each retransmission, so an unresponsive name holds six
//! per name server, and a hundred such names can exhaust the process's file descriptors. Queueing
//! for sockets would let those names delay all others, so beyond a limit queries share sockets.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::pin::Pin;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use hickory_resolver::net::runtime::{DnsUdpSocket, RuntimeProvider, TokioRuntimeProvider as Base};
use tokio::net::UdpSocket;
use tokio::sync::mpsc;
use tokio::task::AbortHandle;

/// Limit per address family. Below it, each query has its own random source port, which makes a
/// response harder to forge.
const MAX_SOCKETS: usize = 32;
/// The largest response that hickory reads.
const MAX_RESPONSE_BYTES: usize = 4096;

type SocketFuture<T> = Pin<Box<dyn Future<Output = io::Result<T>> + Send>>;
type ResponseSender = mpsc::Sender<(Bytes, SocketAddr)>;
/// The queries that were sent from one socket and still await a response.
type PendingQueries = Arc<Mutex<Vec<PendingQuery>>>;

struct PendingQuery {
    id: [u8; 2],
    server: IpAddr,
    response_sender: ResponseSender,
}

#[derive(Clone, Default)]
pub(super) struct UdpSocketPool {
    base: Base,
    /// The open sockets for IPv4 and for IPv6. A socket closes when its last query is dropped.
    open_sockets: Arc<[Mutex<Vec<Weak<SharedSocket>>>; 2]>,
}

impl UdpSocketPool {
    /// Binds a new socket to `address`, or at [`MAX_SOCKETS`] returns the one with the fewest
    /// queries.
    fn acquire_socket(&self, address: SocketAddr) -> io::Result<Arc<SharedSocket>> {
        let mut open_sockets = lock(&self.open_sockets[usize::from(address.is_ipv6())]);
        open_sockets.retain(|shared| shared.strong_count() > 0);
        if open_sockets.len() >= MAX_SOCKETS
            && let Some(least_used) = open_sockets.iter().min_by_key(|shared| shared.strong_count())
            && let Some(shared) = least_used.upgrade()
        {
            return Ok(shared);
        }
        let shared = Arc::new(SharedSocket::bind(address)?);
        open_sockets.push(Arc::downgrade(&shared));
        Ok(shared)
    }
}

impl RuntimeProvider for UdpSocketPool {
    type Handle = <Base as RuntimeProvider>::Handle;
    type Timer = <Base as RuntimeProvider>::Timer;
    type Tcp = <Base as RuntimeProvider>::Tcp;
    type Udp = QuerySocket;

    fn create_handle(&self) -> Self::Handle {
        self.base.create_handle()
    }

    fn connect_tcp(
        &self,
        server: SocketAddr,
        local: Option<SocketAddr>,
        timeout: Option<Duration>,
    ) -> SocketFuture<Self::Tcp> {
        self.base.connect_tcp(server, local, timeout)
    }

    fn bind_udp(&self, local: SocketAddr, _: SocketAddr) -> SocketFuture<QuerySocket> {
        let pool = self.clone();
        Box::pin(async move {
            let shared = pool.acquire_socket(local)?;
            shared.socket.writable().await?;
            let (response_sender, response_receiver) = mpsc::channel(4);
            Ok(QuerySocket {
                shared,
                response_sender,
                response_receiver: Mutex::new(response_receiver),
            })
        })
    }
}

struct SharedSocket {
    socket: Arc<UdpSocket>,
    pending_queries: PendingQueries,
    reader_task: AbortHandle,
}

impl SharedSocket {
    fn bind(address: SocketAddr) -> io::Result<Self> {
        let socket = std::net::UdpSocket::bind(address)?;
        socket.set_nonblocking(true)?;
        let socket = Arc::new(UdpSocket::from_std(socket)?);
        let pending_queries = PendingQueries::default();
        let reader_task =
            tokio::spawn(forward_responses(socket.clone(), pending_queries.clone())).abort_handle();
        Ok(Self { socket, pending_queries, reader_task })
    }
}

impl Drop for SharedSocket {
    fn drop(&mut self) {
        self.reader_task.abort();
    }
}

/// Forwards each datagram to the queries whose id and server match. hickory validates the rest.
async fn forward_responses(socket: Arc<UdpSocket>, pending_queries: PendingQueries) {
    let mut buffer = vec![0; MAX_RESPONSE_BYTES];
    loop {
        // An error concerns one datagram, whose query will be retransmitted.
        let Ok((length, source)) = socket.recv_from(&mut buffer).await else { continue };
        let response = &buffer[..length];
        for PendingQuery { id, server, response_sender } in lock(&pending_queries).iter() {
            if response.starts_with(id) && server.to_canonical() == source.ip().to_canonical() {
                response_sender.try_send((Bytes::copy_from_slice(response), source)).ok();
            }
        }
    }
}

/// One query's view of a [`SharedSocket`], which hickory uses as if it were exclusive.
pub(super) struct QuerySocket {
    shared: Arc<SharedSocket>,
    response_sender: ResponseSender,
    response_receiver: Mutex<mpsc::Receiver<(Bytes, SocketAddr)>>,
}

impl DnsUdpSocket for QuerySocket {
    type Time = <Base as RuntimeProvider>::Timer;

    /// Never returns `Pending`, since a socket wakes only one of the tasks that poll it. If the
    /// send buffer is full, the datagram is dropped and hickory retransmits it.
    fn poll_send_to(
        &self,
        _: &mut Context<'_>,
        query: &[u8],
        server: SocketAddr,
    ) -> Poll<io::Result<usize>> {
        let mut pending_queries = lock(&self.shared.pending_queries);
        pending_queries.retain(|pending| !pending.response_sender.is_closed());
        if let Some(&id) = query.first_chunk() {
            let response_sender = self.response_sender.clone();
            pending_queries.push(PendingQuery { id, server: server.ip(), response_sender });
        }
        Poll::Ready(match self.shared.socket.try_send_to(query, server) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => Ok(query.len()),
            sent => sent,
        })
    }

    fn poll_recv_from(
        &self,
        cx: &mut Context<'_>,
        buffer: &mut [u8],
    ) -> Poll<io::Result<(usize, SocketAddr)>> {
        lock(&self.response_receiver).poll_recv(cx).map(|received| {
            let (response, source) = received.ok_or(io::ErrorKind::BrokenPipe)?;
            let length = response.len().min(buffer.len());
            buffer[..length].copy_from_slice(&response[..length]);
            Ok((length, source))
        })
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
