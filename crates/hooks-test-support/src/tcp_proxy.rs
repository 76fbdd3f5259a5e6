//! A TCP proxy on loopback that injects latency and network faults.
//!
//! It runs on threads, because Tokio's timers have a resolution of one millisecond.

use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

const READ_BUFFER_BYTES: usize = 256 << 10;
const MAX_CHUNKS_IN_FLIGHT: usize = 256;

/// What a [`TcpProxy`] does with traffic.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum ProxyMode {
    /// Forwards data in both directions.
    #[default]
    Forward,
    /// Discards data and keeps connections open. They forward again when the mode changes.
    Discard,
    /// Abandons every open and new connection: it never forwards or closes again, even when the
    /// mode changes. This simulates a firewall that loses its state, or a replaced server.
    BlackHole,
}

/// A proxy to one upstream address. It listens until the process exits.
#[derive(Debug)]
pub struct TcpProxy {
    port: u16,
    state: Arc<Mutex<ProxyState>>,
}

#[derive(Debug, Default)]
struct ProxyState {
    mode: ProxyMode,
    active_connections: Vec<Weak<ProxyConnection>>,
    /// Keeps the sockets of abandoned connections open.
    abandoned_connections: Vec<Arc<ProxyConnection>>,
}

#[derive(Debug)]
struct ProxyConnection {
    /// The client's socket and the upstream socket.
    sockets: [TcpStream; 2],
    is_abandoned: AtomicBool,
}

impl TcpProxy {
    /// Starts a proxy to `upstream` that delays data by `one_way_delay` in each direction.
    pub fn start(upstream: SocketAddr, one_way_delay: Duration) -> io::Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        let proxy = Self { port: listener.local_addr()?.port(), state: Arc::default() };
        let state = proxy.state.clone();
        thread::spawn(move || {
            for client in listener.incoming().map_while(Result::ok) {
                // On an error `client` is closed, which reports the failure to its peer.
                open_connection(client, upstream, one_way_delay, &state).ok();
            }
        });
        Ok(proxy)
    }

    /// The port on 127.0.0.1 that clients connect to.
    pub fn port(&self) -> u16 {
        self.port
    }

    /// Applies `mode` to open connections and to new ones.
    pub fn set_mode(&self, mode: ProxyMode) {
        let mut state = self.state.lock();
        state.mode = mode;
        state.abandon_if_black_hole();
    }

    /// Closes every open connection that is not abandoned.
    pub fn close_connections(&self) {
        let connections = std::mem::take(&mut self.state.lock().active_connections);
        for connection in connections.iter().filter_map(Weak::upgrade) {
            for socket in &connection.sockets {
                socket.shutdown(Shutdown::Both).ok();
            }
        }
    }
}

impl ProxyState {
    fn abandon_if_black_hole(&mut self) {
        if self.mode != ProxyMode::BlackHole {
            return;
        }
        for connection in self.active_connections.drain(..).filter_map(|weak| weak.upgrade()) {
            connection.is_abandoned.store(true, Ordering::SeqCst);
            self.abandoned_connections.push(connection);
        }
    }
}

fn open_connection(
    client: TcpStream,
    upstream: SocketAddr,
    delay: Duration,
    state: &Arc<Mutex<ProxyState>>,
) -> io::Result<()> {
    let sockets = [client, TcpStream::connect(upstream)?];
    for socket in &sockets {
        socket.set_nodelay(true)?;
    }
    let connection = Arc::new(ProxyConnection { sockets, is_abandoned: AtomicBool::new(false) });
    {
        let mut state = state.lock();
        state.active_connections.retain(|connection| connection.strong_count() > 0);
        state.active_connections.push(Arc::downgrade(&connection));
        state.abandon_if_black_hole();
    }
    for source_index in 0..2 {
        spawn_forwarder(connection.clone(), source_index, delay, state.clone());
    }
    Ok(())
}

/// Copies from the socket at `source_index` to the other one. One thread reads and another writes,
/// so that `delay` adds latency without limiting throughput.
fn spawn_forwarder(
    connection: Arc<ProxyConnection>,
    source_index: usize,
    delay: Duration,
    state: Arc<Mutex<ProxyState>>,
) {
    let (chunk_sender, chunks) = mpsc::sync_channel(MAX_CHUNKS_IN_FLIGHT);
    let reader_connection = connection.clone();
    thread::spawn(move || {
        let mut source = &reader_connection.sockets[source_index];
        let mut buffer = vec![0; READ_BUFFER_BYTES];
        while let Ok(length @ 1..) = source.read(&mut buffer)
            && !reader_connection.is_abandoned.load(Ordering::SeqCst)
        {
            if state.lock().mode == ProxyMode::Discard {
                continue;
            }
            if chunk_sender.send((Instant::now() + delay, buffer[..length].to_vec())).is_err() {
                break;
            }
        }
    });
    thread::spawn(move || -> io::Result<()> {
        let mut destination = &connection.sockets[1 - source_index];
        for (due_at, chunk) in chunks {
            thread::sleep(due_at.saturating_duration_since(Instant::now()));
            destination.write_all(&chunk)?;
        }
        if !connection.is_abandoned.load(Ordering::SeqCst) {
            destination.shutdown(Shutdown::Write)?;
        }
        Ok(())
    });
}
