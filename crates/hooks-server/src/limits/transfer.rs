//! Reading and writing bodies, so that a slow client cannot keep memory that others wait for.

use std::io;
use std::pin::Pin;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use axum::body::{Body, Bytes, HttpBody};
use axum::http::StatusCode;
use http_body::{Frame, SizeHint};
use http_body_util::BodyExt;
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep, sleep_until, timeout, timeout_at};

use super::budget::RequestBudget;
use crate::error::Result;

/// A body up to this size is smaller than its connection's own buffers, and needs no budget.
const MAX_UNBUDGETED_BYTES: usize = 4 << 10;
/// A body of unknown length is read this far before memory is reserved for the longest one.
const MAX_UNBUDGETED_CHUNKED_BYTES: usize = 16 << 10;
const RESPONSE_CHUNK_BYTES: usize = 32 << 10;
/// How far a transfer may fall behind its minimum rate while other requests wait for memory.
const MAX_LAG: Duration = Duration::from_secs(3);
const WAITER_POLL_INTERVAL: Duration = Duration::from_millis(250);
const DISCARD_TIMEOUT: Duration = Duration::from_secs(5);
/// Caps the timeout, since adding `Duration::MAX` to an `Instant` overflows.
const MAX_TIMEOUT: Duration = Duration::from_hours(365 * 24);

/// The reason that a request body was not read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum BodyError {
    /// The body exceeds its limit.
    #[error("the request body has at least {size} bytes, and the limit is {limit}")]
    TooLarge {
        /// The declared length in bytes, or else the length that was read.
        size: u64,
        /// The maximum length in bytes.
        limit: usize,
    },
    /// The body did not arrive within the timeout, or stalled while others waited for its memory.
    #[error("only {received} bytes of the request body arrived in {elapsed:.1?}: send it faster")]
    Timeout {
        /// The length that was read, in bytes.
        received: usize,
        /// The time for which the body was read.
        elapsed: Duration,
    },
    /// The connection closed, or the body's framing is invalid.
    #[error("the request body is incomplete or malformed after {received} bytes")]
    Incomplete {
        /// The length that was read, in bytes.
        received: usize,
    },
}

impl BodyError {
    /// Returns the HTTP status code that reports this error.
    pub fn status_code(self) -> StatusCode {
        match self {
            Self::TooLarge { .. } => StatusCode::PAYLOAD_TOO_LARGE,
            Self::Timeout { .. } => StatusCode::REQUEST_TIMEOUT,
            Self::Incomplete { .. } => StatusCode::BAD_REQUEST,
        }
    }
}

impl RequestBudget {
    /// Reads all of `body`, which may have `limit` bytes. `estimate_memory` returns the memory
    /// that the request needs for a body of a given length.
    pub(crate) async fn read_body(
        &self,
        mut body: Body,
        limit: usize,
        estimate_memory: fn(usize) -> usize,
    ) -> Result<Bytes> {
        let size_hint = body.size_hint();
        if size_hint.lower() > limit as u64 {
            return Err(BodyError::TooLarge { size: size_hint.lower(), limit }.into());
        }
        let min_length = size_hint.lower() as usize;
        let max_length = size_hint.upper().unwrap_or(u64::MAX).min(limit as u64) as usize;
        let mut buffer = Vec::new();
        let mut started_at = Instant::now();
        // Set once memory is reserved.
        let mut progress = None;
        loop {
            if progress.is_none()
                && (min_length > MAX_UNBUDGETED_BYTES
                    || buffer.len() > MAX_UNBUDGETED_CHUNKED_BYTES)
            {
                let wait_started_at = Instant::now();
                // Boxed to keep this future small for small bodies.
                Box::pin(self.reserve_or_discard(estimate_memory(max_length), &mut body)).await?;
                started_at += wait_started_at.elapsed();
                buffer.reserve_exact(min_length.saturating_sub(buffer.len()));
                progress = Some(Progress::new(self, max_length));
            }
            let received = buffer.len();
            let frame = timeout_at(started_at + self.get_timeout(), body.frame());
            let frame = match &progress {
                None => frame.await.ok(),
                Some(progress) => Box::pin(progress.wait_for(frame)).await.and_then(Result::ok),
            };
            let frame = frame
                .ok_or_else(|| BodyError::Timeout { received, elapsed: started_at.elapsed() })?;
            let Some(frame) = frame else { break };
            let frame = frame.or(Err(BodyError::Incomplete { received }))?;
            let Ok(chunk) = frame.into_data() else { continue };
            if received + chunk.len() > limit {
                let size = (received + chunk.len()) as u64;
                return Err(BodyError::TooLarge { size, limit }.into());
            }
            match &mut progress {
                Some(progress) => progress.record_bytes(chunk.len()),
                None if buffer.is_empty() && body.is_end_stream() => return Ok(chunk),
                None => {}
            }
            // Copy the chunk, since a list of tiny chunks would take many times their length.
            buffer.extend_from_slice(&chunk);
        }
        if buffer.len() < max_length {
            self.resize(estimate_memory(buffer.len()));
        }
        Ok(buffer.into())
    }

    /// Returns a body with the `byte_count` bytes of `body`. A task holds those and the budget
    /// until they are written, or until the client is too slow, which fails the body.
    pub(super) fn send_body(self, mut body: Body, byte_count: usize) -> Body {
        let (sender, chunks) = mpsc::channel(1);
        tokio::spawn(async move {
            let mut progress = Progress::new(&self, byte_count);
            while let Some(Ok(Ok(data))) = body.frame().await.map(|f| f.map(Frame::into_data)) {
                for chunk in data.chunks(RESPONSE_CHUNK_BYTES) {
                    let Some(Ok(permit)) = progress.wait_for(sender.reserve()).await else {
                        return;
                    };
                    // A slice would keep all of `data` in memory after the budget is released.
                    permit.send(Bytes::copy_from_slice(chunk));
                    progress.record_bytes(chunk.len());
                }
            }
        });
        Body::new(ChannelBody { chunks, remaining_bytes: byte_count })
    }

    /// On failure, `body` is read and discarded, since many clients read no response until they
    /// have sent their request.
    async fn reserve_or_discard(&self, byte_count: usize, body: &mut Body) -> Result<()> {
        let result = self.reserve(byte_count).await;
        if result.is_err() {
            let discard_body = async { while let Some(Ok(_)) = body.frame().await {} };
            timeout(DISCARD_TIMEOUT, discard_body).await.ok();
        }
        result
    }

    fn get_timeout(&self) -> Duration {
        self.server().settings().body_timeout.min(MAX_TIMEOUT)
    }
}

/// Compares a transfer with the minimum rate, at which it would end at the body timeout.
struct Progress<'a> {
    budget: &'a RequestBudget,
    total_bytes: usize,
    /// The time from which the transfer is too slow, unless more bytes are recorded.
    deadline: Instant,
}

impl<'a> Progress<'a> {
    fn new(budget: &'a RequestBudget, total_bytes: usize) -> Self {
        Self { budget, total_bytes, deadline: Instant::now() + MAX_LAG }
    }

    fn record_bytes(&mut self, byte_count: usize) {
        let fraction = (byte_count as f64 / self.total_bytes as f64).min(1.0);
        // A fast start, such as filling the socket's buffer, earns no time to stall later.
        let max_deadline = Instant::now() + MAX_LAG;
        self.deadline =
            max_deadline.min(self.deadline + self.budget.get_timeout().mul_f64(fraction));
    }

    /// Returns the output of `transfer`, or `None` if it is too slow while a request waits for
    /// memory.
    async fn wait_for<T>(&self, transfer: impl Future<Output = T>) -> Option<T> {
        let wait_until_too_slow = async {
            sleep_until(self.deadline).await;
            while self.budget.server().limits().memory_waiter_count.load(Relaxed) == 0 {
                sleep(WAITER_POLL_INTERVAL).await;
            }
        };
        tokio::select! {
            biased;
            output = transfer => Some(output),
            () = wait_until_too_slow => None,
        }
    }
}

/// A body of known length, which fails if its sender is dropped early.
struct ChannelBody {
    chunks: mpsc::Receiver<Bytes>,
    remaining_bytes: usize,
}

impl HttpBody for ChannelBody {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        Poll::Ready(match ready!(self.chunks.poll_recv(context)) {
            Some(chunk) => {
                self.remaining_bytes = self.remaining_bytes.saturating_sub(chunk.len());
                Some(Ok(Frame::data(chunk)))
            }
            None if self.remaining_bytes == 0 => None,
            None => {
                let message =
                    format!("the client stalled with {} bytes left", self.remaining_bytes);
                Some(Err(io::Error::new(io::ErrorKind::TimedOut, message)))
            }
        })
    }

    fn size_hint(&self) -> SizeHint {
        SizeHint::with_exact(self.remaining_bytes as u64)
    }
}
