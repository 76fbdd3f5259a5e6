//! Tracks the bytes of an exchange for what hyper does not report: whether any of the request was
//! written, whether all of it was, and the status of a response that hyper cannot parse.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http::StatusCode;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::status_line::{InvalidStatusLine, StatusLineNormalizer};
use crate::stream::{BoxedStream, ResetTolerantStream};

const INVALID_STATUS_LINE: &str = "the response does not start with an HTTP status line such as \
                                   `HTTP/1.1 200 OK`; check the URL's scheme and port";

/// The progress of the current request and its response.
#[derive(Default)]
pub(super) struct ExchangeProgress {
    pub(super) upload: UploadState,
    pub(super) has_response_bytes: bool,
    normalizer: StatusLineNormalizer,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum UploadState {
    #[default]
    NotStarted,
    Started,
    Flushed,
    /// The receiver closed the connection during the write.
    Interrupted,
}

impl ExchangeProgress {
    /// Returns the response's final status, if its status line has arrived.
    pub(super) fn get_status(&self) -> Option<StatusCode> {
        StatusCode::from_u16(self.normalizer.status()?).ok()
    }

    /// Returns the replacement for `bytes`, or `None` to pass them on. Ignores bytes that arrive
    /// before the request is written, such as a 408 for an idle connection.
    fn record_read(&mut self, bytes: &[u8]) -> io::Result<Option<Bytes>> {
        if self.upload == UploadState::NotStarted {
            return Ok(None);
        }
        self.has_response_bytes |= !bytes.is_empty();
        if self.normalizer.try_pass_through(bytes) {
            return Ok(None);
        }
        let mut rewritten = Vec::new();
        self.normalizer.rewrite(bytes, &mut rewritten).map_err(|InvalidStatusLine| {
            io::Error::new(io::ErrorKind::InvalidData, INVALID_STATUS_LINE)
        })?;
        let is_end_of_stream = bytes.is_empty() && rewritten.is_empty();
        Ok(if is_end_of_stream { None } else { Some(rewritten.into()) })
    }
}

/// Reads the [`ExchangeProgress`] of a stream that hyper owns.
#[derive(Clone, Default)]
pub(super) struct ProgressTracker(Arc<Mutex<ExchangeProgress>>);

impl ProgressTracker {
    pub(super) fn wrap_stream(&self, stream: BoxedStream) -> ProgressTrackingStream {
        ProgressTrackingStream {
            stream: ResetTolerantStream::new(stream),
            tracker: self.clone(),
            rewritten: Bytes::new(),
        }
    }

    pub(super) fn reset(&self) {
        *self.lock() = ExchangeProgress::default();
    }

    pub(super) fn lock(&self) -> MutexGuard<'_, ExchangeProgress> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

pub(super) struct ProgressTrackingStream {
    stream: ResetTolerantStream,
    tracker: ProgressTracker,
    /// Output of the normalizer that hyper has not read yet.
    rewritten: Bytes,
}

impl AsyncRead for ProgressTrackingStream {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let initial_length = buf.filled().len();
        while self.rewritten.is_empty() {
            ready!(Pin::new(&mut self.stream).poll_read(cx, buf))?;
            let replacement = self.tracker.lock().record_read(&buf.filled()[initial_length..])?;
            let Some(replacement) = replacement else { return Poll::Ready(Ok(())) };
            buf.set_filled(initial_length);
            self.rewritten = replacement;
        }
        let length = self.rewritten.len().min(buf.remaining());
        buf.put_slice(&self.rewritten.split_to(length));
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for ProgressTrackingStream {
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
        // Set before the write: under TLS, a failed write may still have sent part of its input.
        self.tracker.lock().upload = UploadState::Started;
        Pin::new(&mut self.stream).poll_write_vectored(cx, bufs)
    }

    fn is_write_vectored(&self) -> bool {
        self.stream.is_write_vectored()
    }

    /// hyper buffers a whole request, and flushes the stream only once that buffer is empty.
    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        ready!(Pin::new(&mut self.stream).poll_flush(cx))?;
        let mut progress = self.tracker.lock();
        if progress.upload == UploadState::Started {
            progress.upload = if self.stream.is_reset() {
                UploadState::Interrupted
            } else {
                UploadState::Flushed
            };
        }
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}
