//! Receivers that are scripted at the byte level, so that they can violate HTTP.

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use bytes::Bytes;
use hooks_core::{Failure, Outcome, Response};
use hooks_test_support::tcp_server::spawn_tcp_server;
use hooks_transport::{Builder, HttpTransport, Request};
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::net::{TcpSocket, TcpStream};
use tokio::sync::{Semaphore, mpsc};
use tokio_rustls::TlsAcceptor;
use tokio_rustls::server::TlsStream;

pub(crate) const OK_RESPONSE: &[u8] = b"HTTP/1.1 200 OK\r\ncontent-length: 2\r\n\r\nok";
/// The timeout of operations that are expected to succeed.
pub(crate) const TEST_TIMEOUT: Duration = Duration::from_secs(60);
/// The timeout of operations that are expected to time out.
pub(crate) const SHORT_TIMEOUT: Duration = Duration::from_millis(300);

pub(crate) fn create_builder() -> Builder {
    HttpTransport::builder().allow_network("127.0.0.0/8".parse().unwrap())
}

pub(crate) fn create_transport() -> HttpTransport {
    create_builder().build().unwrap()
}

pub(crate) fn build_post(url: &str) -> Request {
    Request {
        uri: url.parse().unwrap(),
        headers: http::HeaderMap::new(),
        body: Bytes::from_static(b"{}"),
        timeout: TEST_TIMEOUT,
        may_resend: true,
    }
}

#[track_caller]
pub(crate) fn expect_response(outcome: Outcome) -> Response {
    match outcome {
        Outcome::Answered(response) => response,
        Outcome::Failed(failure) => panic!("expected a response, got {failure:?}"),
    }
}

#[track_caller]
pub(crate) fn expect_failure(outcome: Outcome) -> Failure {
    match outcome {
        Outcome::Failed(failure) => failure,
        Outcome::Answered(response) => panic!("expected a failure, got {response:?}"),
    }
}

/// A request's unparsed head and its body.
pub(crate) struct RawRequest {
    pub(crate) head: String,
    pub(crate) body: Vec<u8>,
}

impl RawRequest {
    pub(crate) fn get_request_line(&self) -> &str {
        self.head.lines().next().unwrap()
    }

    pub(crate) fn get_header_values(&self, name: &str) -> Vec<&str> {
        self.head.lines().filter_map(|line| line.strip_prefix(name)?.strip_prefix(": ")).collect()
    }
}

/// The receiver's end of one connection.
pub(crate) struct ScriptedConnection<S = TcpStream> {
    pub(crate) stream: BufReader<S>,
    requests: mpsc::UnboundedSender<RawRequest>,
}

impl<S: AsyncRead + AsyncWrite + Unpin> ScriptedConnection<S> {
    pub(crate) async fn read_head(&mut self) -> Option<RawRequest> {
        let mut head = String::new();
        while !head.ends_with("\r\n\r\n") {
            self.stream.read_line(&mut head).await.ok().filter(|&read| read > 0)?;
        }
        Some(RawRequest { head, body: Vec::new() })
    }

    /// Reads the body that `request` declares, and records the request.
    pub(crate) async fn read_body(&mut self, mut request: RawRequest) -> Option<()> {
        let length =
            request.get_header_values("content-length").first().map_or(0, |n| n.parse().unwrap());
        request.body.resize(length, 0);
        self.stream.read_exact(&mut request.body).await.ok()?;
        self.requests.send(request).ok()
    }

    pub(crate) async fn read(&mut self) -> Option<()> {
        let head = self.read_head().await?;
        self.read_body(head).await
    }

    pub(crate) async fn write(&mut self, bytes: &[u8]) -> Option<()> {
        self.stream.write_all(bytes).await.ok()?;
        self.stream.flush().await.ok()
    }

    pub(crate) async fn reply(&mut self, response: &[u8]) -> Option<()> {
        self.read().await?;
        self.write(response).await
    }

    /// Writes `response` after every request, until the sender disconnects.
    pub(crate) async fn reply_always(mut self, response: impl AsRef<[u8]>) -> Option<()> {
        loop {
            self.reply(response.as_ref()).await?;
        }
    }
}

impl ScriptedConnection {
    pub(crate) async fn accept_tls(
        self,
        tls: TlsAcceptor,
    ) -> Option<ScriptedConnection<TlsStream<TcpStream>>> {
        let stream = tls.accept(self.stream.into_inner()).await.ok()?;
        Some(ScriptedConnection { stream: BufReader::new(stream), requests: self.requests })
    }
}

/// Binds `address` without listening, so that connections to it are refused.
pub(crate) fn bind_without_listening(address: SocketAddr) -> TcpSocket {
    let socket = TcpSocket::new_v4().unwrap();
    socket.bind(address).unwrap();
    socket
}

pub(crate) fn get_ephemeral_address() -> SocketAddr {
    (Ipv4Addr::LOCALHOST, 0).into()
}

/// Runs a script on each connection, and closes it when the script ends.
pub(crate) struct ScriptedServer {
    pub(crate) address: SocketAddr,
    accepted_count: Arc<AtomicUsize>,
    closed: Arc<Semaphore>,
    requests: mpsc::UnboundedReceiver<RawRequest>,
}

impl ScriptedServer {
    pub(crate) async fn start<F>(script: impl Fn(ScriptedConnection) -> F + Send + 'static) -> Self
    where
        F: Future<Output = Option<()>> + Send + 'static,
    {
        let (request_sender, requests) = mpsc::unbounded_channel();
        let accepted_count = Arc::new(AtomicUsize::new(0));
        let closed = Arc::new(Semaphore::new(0));
        let accepted_counter = accepted_count.clone();
        let closed_counter = closed.clone();
        let address = spawn_tcp_server(move |stream| {
            accepted_counter.fetch_add(1, SeqCst);
            let run = script(ScriptedConnection {
                stream: BufReader::new(stream),
                requests: request_sender.clone(),
            });
            let closed_counter = closed_counter.clone();
            async move {
                run.await;
                closed_counter.add_permits(1);
            }
        });
        Self { address: address.unwrap(), accepted_count, closed, requests }
    }

    /// Starts a server that writes `response` after every request.
    pub(crate) async fn start_with_response(response: impl AsRef<[u8]>) -> Self {
        let response = Bytes::copy_from_slice(response.as_ref());
        Self::start(move |connection| connection.reply_always(response.clone())).await
    }

    pub(crate) fn url(&self) -> String {
        format!("http://{}/hook", self.address)
    }

    pub(crate) fn build_post(&self) -> Request {
        build_post(&self.url())
    }

    pub(crate) fn get_connection_count(&self) -> usize {
        self.accepted_count.load(SeqCst)
    }

    /// Returns the number of received requests that `next_request` has not returned.
    pub(crate) fn get_request_count(&self) -> usize {
        self.requests.len()
    }

    pub(crate) async fn next_request(&mut self) -> RawRequest {
        tokio::time::timeout(TEST_TIMEOUT, self.requests.recv()).await.unwrap().unwrap()
    }

    /// Waits until `count` connections have closed. The timeout is shorter than the pool's idle
    /// timeout.
    pub(crate) async fn wait_for_closed(&self, count: u32) {
        let closed = tokio::time::timeout(TEST_TIMEOUT / 3, self.closed.acquire_many(count));
        drop(closed.await.expect("a connection stayed open"));
    }
}
