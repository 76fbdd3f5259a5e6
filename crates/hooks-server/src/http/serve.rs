//! The HTTP/1.1 connection loop, with its limits and graceful shutdown.

use std::convert::Infallible;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::Duration;

use axum::Router;
use axum::http::header::CONNECTION;
use axum::http::{HeaderValue, Request};
use axum::response::IntoResponse;
use axum::serve::Listener;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tokio_io_timeout::TimeoutStream;

use super::error::ApiError;
use crate::limits::Peer;

/// It is also the size of a connection's buffer, which any client can fill, outside the budget.
const MAX_HEAD_BYTES: usize = 32 << 10;
/// At the connection limit, a client without the admin token may be idle for this much less time.
const UNTRUSTED_IDLE_DIVISOR: u32 = 8;

/// The limits that [`serve`] applies to clients. Change any field of the default.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct ConnectionLimits {
    /// The maximum number of open connections. More wait in the listener's backlog. The default is
    /// 4,096.
    pub connections: usize,
    /// The timeout for receiving the next request's head, and for a blocked write of a response.
    /// The default of 75 s exceeds the 60 s idle timeout that is common in load balancers.
    pub idle: Duration,
    /// The idle timeout while clients are waiting at the connection limit. A connection is then
    /// closed after its next response, or after one to two times this duration without a request.
    /// The default is 2 s.
    ///
    /// Connections that have used the admin token are exempt while they take at most three quarters
    /// of the limit. Any other may be idle for an eighth of this duration, and a request of it that
    /// is in progress then has this duration to end.
    pub idle_in_a_crowd: Duration,
    /// The timeout from a request's head to its response's head. The default is 60 s.
    pub request: Duration,
    /// The timeout for requests in progress at a shutdown. The default is 10 s.
    pub drain: Duration,
}

impl Default for ConnectionLimits {
    fn default() -> Self {
        Self {
            connections: 4096,
            idle: Duration::from_secs(75),
            idle_in_a_crowd: Duration::from_secs(2),
            request: Duration::from_secs(60),
            drain: Duration::from_secs(10),
        }
    }
}

/// Serves `router` over HTTP/1.1 until `shutdown` completes. It then closes `listener` and idle
/// connections, and returns once requests in progress have finished or `limits.drain` has elapsed.
///
/// A request's head is limited to 32 KiB.
pub async fn serve(
    mut listener: TcpListener,
    router: Router,
    limits: ConnectionLimits,
    shutdown: impl Future<Output = ()>,
) {
    let is_saturated = Arc::new(AtomicBool::new(false));
    let admin_count = Arc::new(AtomicUsize::new(0));
    let (shutdown_sender, shutdown_receiver) = watch::channel(());
    let mut connections = JoinSet::new();
    // One connection is accepted beyond the limit, to detect that clients are waiting.
    let mut waiting_stream = None;
    let mut shutdown = pin!(shutdown);
    loop {
        tokio::select! {
            () = &mut shutdown => break,
            Some(_) = connections.join_next() => {}
            // axum's `accept` retries after errors such as file descriptor exhaustion.
            accepted = Listener::accept(&mut listener), if waiting_stream.is_none() => {
                waiting_stream = Some(accepted);
            }
        }
        if connections.len() < limits.connections
            && let Some((stream, address)) = waiting_stream.take()
        {
            connections.spawn(serve_connection(
                stream,
                Arc::new(Peer::new(address.ip(), admin_count.clone())),
                router.clone(),
                limits,
                is_saturated.clone(),
                shutdown_receiver.clone(),
            ));
        }
        is_saturated.store(waiting_stream.is_some(), Relaxed);
    }
    drop(listener);
    drop(waiting_stream);
    is_saturated.store(false, Relaxed);
    drop(shutdown_sender);
    let join_connections = async { while connections.join_next().await.is_some() {} };
    if timeout(limits.drain, join_connections).await.is_err() {
        tracing::warn!(drain = ?limits.drain, "aborting requests that exceeded the drain timeout");
    }
    connections.shutdown().await;
}

/// `is_saturated` is true while a client waits at the connection limit. The sender of `shutdown` is
/// dropped at a shutdown.
async fn serve_connection(
    stream: TcpStream,
    peer: Arc<Peer>,
    router: Router,
    limits: ConnectionLimits,
    is_saturated: Arc<AtomicBool>,
    mut shutdown: watch::Receiver<()>,
) {
    stream.set_nodelay(true).ok();
    let mut stream = TimeoutStream::new(stream);
    stream.set_write_timeout(Some(limits.idle));

    let router = TowerToHyperService::new(router);
    let must_close = || {
        is_saturated.load(Relaxed)
            && (!peer.is_admin() || peer.count_admin_connections() > limits.connections / 4 * 3)
    };
    let request_count = AtomicUsize::new(0);
    let service = service_fn(|mut request: Request<Incoming>| {
        request.extensions_mut().insert(peer.clone());
        request_count.fetch_add(1, Relaxed);
        let response = router.call(request);
        async move {
            let mut response = match timeout(limits.request, response).await {
                Ok(Ok(response)) => response,
                Err(_) => {
                    let cause = format!("no response within {:?}", limits.request);
                    ApiError::unavailable(cause).into_response()
                }
            };
            if must_close() {
                response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
            }
            Ok::<_, Infallible>(response)
        }
    });
    let mut connection = pin!(
        http1::Builder::new()
            .timer(TokioTimer::new())
            .header_read_timeout(limits.idle)
            .max_buf_size(MAX_HEAD_BYTES)
            .serve_connection(TokioIo::new(Box::pin(stream)), service)
    );
    let idle_while_saturated = async {
        loop {
            let previous_count = request_count.load(Relaxed);
            let divisor = if peer.is_admin() { 1 } else { UNTRUSTED_IDLE_DIVISOR };
            sleep(limits.idle_in_a_crowd / divisor).await;
            if must_close() && request_count.load(Relaxed) == previous_count {
                break;
            }
        }
    };
    let close_requested = async {
        tokio::select! {
            () = idle_while_saturated => {}
            _ = shutdown.changed() => {}
        }
    };
    let result = tokio::select! {
        biased;
        result = &mut connection => result,
        () = close_requested => {
            // A graceful shutdown would wait for the rest of a partial first head.
            if request_count.load(Relaxed) == 0 {
                return;
            }
            connection.as_mut().graceful_shutdown();
            // A client that sends or reads slowly would otherwise keep its connection.
            loop {
                match timeout(limits.idle_in_a_crowd, &mut connection).await {
                    Ok(result) => break result,
                    Err(_) if !peer.is_admin() && is_saturated.load(Relaxed) => return,
                    Err(_) => {}
                }
            }
        }
    };
    if let Err(error) = result {
        tracing::debug!(%error, "a connection failed");
    }
}
