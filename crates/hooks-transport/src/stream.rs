//! The byte stream under an HTTP connection.

use std::io::{self, ErrorKind, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

/// A connection to a receiver, through any tunnel and TLS.
pub(crate) type BoxedStream = Box<dyn DuplexStream>;

pub(crate) trait DuplexStream: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> DuplexStream for T {}

/// The version of HTTP that a stream carries.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum HttpVersion {
    Http1,
    Http2,
}

/// Discards writes once the receiver has closed the connection, instead of failing them.
///
/// A receiver may respond and close before it has read the payload. hyper and h2 stop at a write
/// error, although the response is waiting to be read. Reads still report the close after it.
pub(crate) struct ResetTolerantStream {
    stream: BoxedStream,
    is_reset: bool,
}

impl ResetTolerantStream {
    pub(crate) fn new(stream: BoxedStream) -> Self {
        Self { stream, is_reset: false }
    }

    /// Whether any write was discarded.
    pub(crate) fn is_reset(&self) -> bool {
        self.is_reset
    }

    /// Returns the result of `operation`, or `None` if the receiver has closed the connection.
    fn poll_unless_reset<T>(
        &mut self,
        operation: impl FnOnce(Pin<&mut BoxedStream>) -> Poll<io::Result<T>>,
    ) -> Poll<io::Result<Option<T>>> {
        if !self.is_reset {
            match ready!(operation(Pin::new(&mut self.stream))) {
                Err(error) if is_reset_error(&error) => self.is_reset = true,
                result => return Poll::Ready(result.map(Some)),
            }
        }
        Poll::Ready(Ok(None))
    }
}

fn is_reset_error(error: &io::Error) -> bool {
    matches!(
        error.kind(),
        ErrorKind::BrokenPipe | ErrorKind::ConnectionReset | ErrorKind::ConnectionAborted
    )
}

impl AsyncRead for ResetTolerantStream {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_read(cx, buf)
    }
}

impl AsyncWrite for ResetTolerantStream {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(buf)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bufs: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        self.poll_unless_reset(|stream| stream.poll_write_vectored(cx, bufs))
            .map_ok(|written| written.unwrap_or_else(|| bufs.iter().map(|buf| buf.len()).sum()))
    }

    fn is_write_vectored(&self) -> bool {
        self.stream.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.poll_unless_reset(|stream| stream.poll_flush(cx)).map_ok(drop)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.poll_unless_reset(|stream| stream.poll_shutdown(cx)).map_ok(drop)
    }
}
