//! TCP servers on an ephemeral loopback port. Each function needs a Tokio runtime.

use std::io;
use std::net::{Ipv4Addr, SocketAddr};

use tokio::net::{TcpListener, TcpSocket, TcpStream};

/// Large enough for a worker to open all its connections at once.
const LISTEN_BACKLOG: u32 = 4096;

/// Listens on an ephemeral port of 127.0.0.1.
pub fn bind_loopback() -> io::Result<TcpListener> {
    let socket = TcpSocket::new_v4()?;
    socket.bind((Ipv4Addr::LOCALHOST, 0).into())?;
    socket.listen(LISTEN_BACKLOG)
}

/// Spawns `handle_connection` for each accepted connection until the runtime shuts down, and
/// returns the server's address.
pub fn spawn_tcp_server<F>(
    handle_connection: impl Fn(TcpStream) -> F + Send + 'static,
) -> io::Result<SocketAddr>
where
    F: Future<Output: Send> + Send + 'static,
{
    let listener = bind_loopback()?;
    let address = listener.local_addr()?;
    tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            tokio::spawn(handle_connection(stream));
        }
    });
    Ok(address)
}
