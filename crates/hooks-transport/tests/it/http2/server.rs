//! An HTTP/2 receiver that is scripted frame by frame, so that it can misbehave.

use std::collections::HashMap;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

use bytes::Bytes;
use hooks_core::{Outcome, TenantId};
use hooks_transport::{Builder, HttpTransport, Request, SendContext, Transport};
use tokio::io::AsyncReadExt;
use tokio::net::TcpStream;
use tokio_rustls::server::TlsStream;

use crate::support::{SHORT_TIMEOUT, ScriptedConnection, ScriptedServer, create_builder};
use crate::tls::{TestCa, build_https_post};

pub(super) const DATA: u8 = 0;
pub(super) const HEADERS: u8 = 1;
pub(super) const RST_STREAM: u8 = 3;
const SETTINGS: u8 = 4;
pub(super) const PING: u8 = 6;
const GOAWAY: u8 = 7;
const WINDOW_UPDATE: u8 = 8;

const ACK: u8 = 1;
pub(super) const END_STREAM: u8 = 1;
pub(super) const END_HEADERS: u8 = 4;

pub(super) const MAX_CONCURRENT_STREAMS: u16 = 3;
pub(super) const INITIAL_WINDOW_SIZE: u16 = 4;

/// `:status: 200` in HPACK's static table.
pub(super) const STATUS_200: u8 = 0x88;
/// The response to a request over HTTP/1.1. Its status distinguishes it from one over HTTP/2.
const HTTP1_RESPONSE: &[u8] = b"HTTP/1.1 211 OK\r\ncontent-length: 0\r\n\r\n";

pub(super) struct Frame {
    pub(super) kind: u8,
    pub(super) flags: u8,
    pub(super) stream_id: u32,
    pub(super) payload: Vec<u8>,
}

/// The receiver's end of one HTTP/2 connection.
pub(super) struct FrameConnection {
    pub(super) raw: ScriptedConnection<TlsStream<TcpStream>>,
    /// How many HTTP/2 connections the server accepted before this one.
    pub(super) index: usize,
    partial_bodies: HashMap<u32, Vec<u8>>,
    bodies: Arc<Mutex<Vec<Vec<u8>>>>,
}

impl FrameConnection {
    /// Reads the client's preface, and writes `settings`.
    pub(super) async fn start(&mut self, settings: &[(u16, u32)]) -> Option<()> {
        self.raw.stream.read_exact(&mut [0; 24]).await.ok()?;
        let encode =
            |(id, value): &(u16, u32)| [&id.to_be_bytes()[..], &value.to_be_bytes()].concat();
        self.write_frame(SETTINGS, 0, 0, &settings.iter().flat_map(encode).collect::<Vec<_>>())
            .await
    }

    pub(super) async fn write_frame(
        &mut self,
        kind: u8,
        flags: u8,
        stream_id: u32,
        payload: &[u8],
    ) -> Option<()> {
        let length = (payload.len() as u32).to_be_bytes();
        self.raw
            .write(&[&length[1..], &[kind, flags], &stream_id.to_be_bytes(), payload].concat())
            .await
    }

    /// Acknowledges `SETTINGS` and `PING`, and records each complete request body.
    pub(super) async fn read_frame(&mut self) -> Option<Frame> {
        let mut header = [0; 9];
        self.raw.stream.read_exact(&mut header).await.ok()?;
        let [a, b, c, kind, flags, stream_id @ ..] = header;
        let stream_id = u32::from_be_bytes(stream_id);
        let mut payload = vec![0; u32::from_be_bytes([0, a, b, c]) as usize];
        self.raw.stream.read_exact(&mut payload).await.ok()?;
        match kind {
            SETTINGS if flags & ACK == 0 => self.write_frame(SETTINGS, ACK, 0, &[]).await?,
            PING => self.write_frame(PING, ACK, 0, &payload).await?,
            DATA => {
                self.partial_bodies.entry(stream_id).or_default().extend(&payload);
                if flags & END_STREAM != 0 {
                    self.bodies.lock().unwrap().extend(self.partial_bodies.remove(&stream_id));
                }
            }
            _ => {}
        }
        Some(Frame { kind, flags, stream_id, payload })
    }

    pub(super) async fn read_until(&mut self, kind: u8) -> Option<Frame> {
        loop {
            let frame = self.read_frame().await?;
            if frame.kind == kind {
                return Some(frame);
            }
        }
    }

    /// Returns the last frame of the next request, and extends the windows as it reads.
    pub(super) async fn read_request(&mut self) -> Option<Frame> {
        loop {
            let frame = self.read_until(DATA).await?;
            self.extend_window(0, frame.payload.len() as u32).await?;
            if frame.flags & END_STREAM != 0 {
                return Some(frame);
            }
            self.extend_window(frame.stream_id, frame.payload.len() as u32).await?;
        }
    }

    pub(super) async fn extend_window(&mut self, stream_id: u32, bytes: u32) -> Option<()> {
        self.write_frame(WINDOW_UPDATE, 0, stream_id, &bytes.to_be_bytes()).await
    }

    pub(super) async fn respond(&mut self, stream_id: u32) -> Option<()> {
        self.write_frame(HEADERS, END_HEADERS | END_STREAM, stream_id, &[STATUS_200]).await
    }

    /// Responds to each request, except those whose body is `hang`, until the sender disconnects.
    pub(super) async fn respond_always(&mut self) -> Option<()> {
        loop {
            let request = self.read_request().await?;
            if request.payload != b"hang" {
                self.respond(request.stream_id).await?;
            }
        }
    }

    pub(super) async fn reset_stream(&mut self, stream_id: u32, reason: h2::Reason) -> Option<()> {
        self.write_frame(RST_STREAM, 0, stream_id, &u32::from(reason).to_be_bytes()).await
    }

    pub(super) async fn go_away(&mut self, last_stream_id: u32) -> Option<()> {
        self.write_frame(GOAWAY, 0, 0, &[last_stream_id.to_be_bytes(), [0; 4]].concat()).await
    }

    /// Reads until the sender disconnects.
    pub(super) async fn drain(&mut self) -> Option<()> {
        loop {
            self.read_frame().await?;
        }
    }
}

/// A server that runs a script on each HTTP/2 connection, and a transport that trusts it.
pub(super) struct Http2Fixture {
    pub(super) server: ScriptedServer,
    pub(super) transport: HttpTransport,
    bodies: Arc<Mutex<Vec<Vec<u8>>>>,
}

impl Http2Fixture {
    pub(super) async fn start<F>(
        script: impl Fn(FrameConnection) -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Option<()>> + Send + 'static,
    {
        Self::start_with(create_builder(), &["h2", "http/1.1"], script).await
    }

    pub(super) async fn start_with<F>(
        builder: Builder,
        protocols: &[&str],
        script: impl Fn(FrameConnection) -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Option<()>> + Send + 'static,
    {
        let ca = TestCa::new();
        let tls = ca.create_alpn_acceptor("127.0.0.1", protocols);
        let bodies = Arc::new(Mutex::new(Vec::new()));
        let shared = Arc::new((script, tls, bodies.clone(), AtomicUsize::new(0)));
        let server = ScriptedServer::start(move |connection| {
            let shared = shared.clone();
            async move {
                let (script, tls, bodies, connection_count) = &*shared;
                connection.stream.get_ref().set_nodelay(true).ok()?;
                let raw = connection.accept_tls(tls.clone()).await?;
                if raw.stream.get_ref().get_ref().1.alpn_protocol() != Some(b"h2") {
                    return raw.reply_always(HTTP1_RESPONSE).await;
                }
                let index = connection_count.fetch_add(1, SeqCst);
                let partial_bodies = HashMap::new();
                script(FrameConnection { raw, index, partial_bodies, bodies: bodies.clone() }).await
            }
        })
        .await;
        Self { server, transport: builder.add_root_pem(ca.pem()).build().unwrap(), bodies }
    }

    pub(super) fn build_post(&self, body: impl Into<Bytes>) -> Request {
        Request { body: body.into(), ..build_https_post("127.0.0.1", &self.server) }
    }

    pub(super) fn build_at_most_once_post(&self, body: impl Into<Bytes>) -> Request {
        Request { may_resend: false, ..self.build_post(body) }
    }

    pub(super) async fn send_as(&self, tenant: i64, request: Request) -> Outcome {
        self.transport.send_with_context(request, SendContext::new(TenantId(tenant))).await
    }

    pub(super) async fn send(&self, request: Request) -> Outcome {
        self.send_as(1, request).await
    }

    /// Returns how often `body` arrived complete over HTTP/2.
    pub(super) fn count_body(&self, body: impl AsRef<[u8]>) -> usize {
        self.bodies.lock().unwrap().iter().filter(|other| *other == body.as_ref()).count()
    }

    /// Starts a request that gets no response, and returns it once it has arrived.
    pub(super) async fn start_hanging(&self, tenant: i64) -> impl Future<Output = Outcome> {
        let initial_count = self.count_body("hang");
        let mut request = Box::pin(self.send_as(tenant, self.build_post("hang")));
        while self.count_body("hang") == initial_count {
            let outcome = tokio::time::timeout(SHORT_TIMEOUT / 30, &mut request).await;
            assert!(outcome.is_err(), "{outcome:?}");
        }
        request
    }
}
