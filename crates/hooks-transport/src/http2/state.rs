//! What an HTTP/2 connection can accept, kept current from the bytes that its receiver sends.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::time::Instant;

use super::frames::{ConnectionFrame, FrameScanner};
use crate::stream::{BoxedStream, ResetTolerantStream};

/// The size of a new connection's flow-control window (RFC 9113, section 6.9.2).
const INITIAL_WINDOW_BYTES: i64 = 65_535;
/// A larger payload is uploaded on a connection of its own. It then delays no other request in the
/// socket's buffer, and a cancellation can close the connection, which is the only way to make h2
/// release a payload while the socket is blocked.
const MAX_SHARED_PAYLOAD_BYTES: usize = 128 * 1024;

pub(super) fn is_large_payload(payload_bytes: usize) -> bool {
    payload_bytes > MAX_SHARED_PAYLOAD_BYTES
}

pub(super) struct ConnectionState {
    pub(super) has_settings: bool,
    /// The receiver's `SETTINGS_MAX_CONCURRENT_STREAMS`.
    pub(super) max_streams: usize,
    /// The connection's send window, less the unsent payload of its open streams.
    pub(super) unreserved_window_bytes: i64,
    /// Whether a [large payload](is_large_payload) is being uploaded.
    pub(super) has_large_upload: bool,
    /// When the first request started that no byte from the receiver has followed.
    pub(super) silent_since: Option<Instant>,
    /// Whether the connection takes no new request. Its open streams continue.
    pub(super) is_draining: bool,
    /// Whether a request was cancelled, so that its frames may still be queued.
    pub(super) has_cancelled_stream: bool,
}

#[derive(Clone)]
pub(super) struct SharedState(Arc<Mutex<ConnectionState>>);

impl SharedState {
    pub(super) fn new() -> Self {
        Self(Arc::new(Mutex::new(ConnectionState {
            has_settings: false,
            max_streams: 0,
            unreserved_window_bytes: INITIAL_WINDOW_BYTES,
            has_large_upload: false,
            silent_since: None,
            is_draining: false,
            has_cancelled_stream: false,
        })))
    }

    /// h2 drops payloads under its own lock, and they take this one. Never call h2 while holding it.
    pub(super) fn lock(&self) -> MutexGuard<'_, ConnectionState> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn wrap_stream(&self, stream: BoxedStream) -> FrameTrackingStream {
        FrameTrackingStream {
            stream: ResetTolerantStream::new(stream),
            scanner: FrameScanner::default(),
            state: self.clone(),
        }
    }
}

impl ConnectionState {
    pub(super) fn add_window_bytes(&mut self, bytes: i64) {
        self.unreserved_window_bytes = self.unreserved_window_bytes.saturating_add(bytes);
    }

    fn handle_frame(&mut self, frame: ConnectionFrame) {
        match frame {
            ConnectionFrame::Settings => self.has_settings = true,
            ConnectionFrame::GoAway => self.is_draining = true,
            ConnectionFrame::WindowUpdate { increment } => self.add_window_bytes(increment.into()),
        }
    }
}

pub(super) struct FrameTrackingStream {
    stream: ResetTolerantStream,
    scanner: FrameScanner,
    state: SharedState,
}

/// h2 drops the stream when the connection ends for any reason.
impl Drop for FrameTrackingStream {
    fn drop(&mut self) {
        self.state.lock().is_draining = true;
    }
}

impl AsyncRead for FrameTrackingStream {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let this = self.get_mut();
        let initial_length = buf.filled().len();
        let result = ready!(Pin::new(&mut this.stream).poll_read(cx, buf));
        let received = &buf.filled()[initial_length..];
        let mut state = this.state.lock();
        state.silent_since = None;
        state.is_draining |= received.is_empty();
        this.scanner.scan(received, |frame| state.handle_frame(frame));
        Poll::Ready(result)
    }
}

impl AsyncWrite for FrameTrackingStream {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(cx, buf)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bufs: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write_vectored(cx, bufs)
    }

    fn is_write_vectored(&self) -> bool {
        self.stream.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}
