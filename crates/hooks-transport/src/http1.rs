//! An HTTP/1.1 connection, and the exchange of one request and response on it.
//!
//! A connection has no task of its own: the request that holds it polls it. That saves two wake-ups
//! per request. It also closes the socket when a request is cancelled or times out, so nothing is
//! written after the outcome is known.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::task::{Context, Poll};

use bytes::Bytes;
use hooks_core::{Failure, FailureKind, Outcome};
use http::header::HOST;
use http::{HeaderValue, StatusCode};
use http_body_util::{BodyExt, Full};
use hyper::body::{Body, Incoming};
use hyper::client::conn::http1;
use hyper_util::rt::TokioIo;
use tokio::time::{Instant, timeout_at};

use self::progress::{ProgressTracker, ProgressTrackingStream, UploadState};
use crate::exchange::{BodyPrefix, ExchangeResult, MAX_HEAD_BYTES, build_outcome};
use crate::failure::create_failure_from_error;
use crate::stream::BoxedStream;

mod progress;
mod status_line;

pub(crate) type Http1Request = http::Request<Full<Bytes>>;

pub(crate) struct Http1Connection {
    sender: http1::SendRequest<Full<Bytes>>,
    driver: ConnectionDriver,
    tracker: ProgressTracker,
    host: HeaderValue,
    /// The end of the connection's lifetime, after which it takes no new request.
    expires_at: Instant,
}

impl Http1Connection {
    pub(crate) async fn new(
        stream: BoxedStream,
        host: HeaderValue,
        expires_at: Instant,
    ) -> Result<Self, Failure> {
        let tracker = ProgressTracker::default();
        let (sender, driver) = http1::Builder::new()
            .allow_spaces_after_header_name_in_responses(true)
            .allow_obsolete_multiline_headers_in_responses(true)
            .ignore_invalid_headers_in_responses(true)
            .max_buf_size(MAX_HEAD_BYTES)
            .handshake(TokioIo::new(tracker.wrap_stream(stream)))
            .await
            .map_err(|error| {
                create_failure_from_error(FailureKind::Protocol, "starting HTTP", &error)
            })?;
        let driver = ConnectionDriver(Some(Box::new(driver)));
        Ok(Self { sender, driver, tracker, host, expires_at })
    }

    pub(crate) fn is_reusable(&self, now: Instant) -> bool {
        now < self.expires_at
            && self.driver.0.is_some()
            && self.sender.is_ready()
            && self.tracker.lock().upload == UploadState::Flushed
    }

    pub(crate) async fn send_request(
        &mut self,
        mut request: Http1Request,
        prefix: BodyPrefix,
        deadline: Instant,
    ) -> ExchangeResult {
        request.headers_mut().insert(HOST, self.host.clone());
        self.tracker.reset();
        let response = self.sender.send_request(request);
        match timeout_at(deadline, self.driver.run_until(pin!(response))).await {
            Ok(Ok(response)) => {
                let (head, body) = response.into_parts();
                let body = self.finish_exchange(head.status, body, prefix, deadline).await;
                ExchangeResult::Done(build_outcome(&head, body))
            }
            Ok(Err(error)) => self.handle_protocol_error(&error),
            Err(_) => {
                self.driver.close();
                ExchangeResult::TimedOut
            }
        }
    }

    /// Returns a prefix of `body`. A receiver may respond before it has read the request, so this
    /// also writes the remainder of the payload.
    async fn finish_exchange(
        &mut self,
        status: StatusCode,
        body: Incoming,
        mut prefix: BodyPrefix,
        deadline: Instant,
    ) -> BodyPrefix {
        let is_uploading = || self.tracker.lock().upload == UploadState::Started;
        if body.is_end_stream() && !is_uploading() {
            return prefix;
        }
        let deadline = prefix.compute_deadline(status, is_uploading(), deadline);
        let drain = async {
            let is_complete = self
                .driver
                .run_until(pin!(read_body_prefix(body, &mut prefix, is_uploading)))
                .await;
            self.driver.run_while(is_uploading).await;
            is_complete
        };
        if timeout_at(deadline, drain).await != Ok(true) {
            self.driver.close();
        }
        prefix
    }

    /// A valid status line determines the outcome even if hyper rejects the rest of the response,
    /// as it does for conflicting lengths.
    fn handle_protocol_error(&mut self, error: &hyper::Error) -> ExchangeResult {
        self.driver.close();
        let progress = self.tracker.lock();
        let failure =
            create_failure_from_error(FailureKind::Protocol, "waiting for the response", error);
        match progress.get_status() {
            Some(status) => ExchangeResult::Done(Outcome::answered(status)),
            None if progress.has_response_bytes => ExchangeResult::Done(Outcome::Failed(failure)),
            None if progress.upload == UploadState::NotStarted => {
                ExchangeResult::Unprocessed(failure)
            }
            None => ExchangeResult::Closed(failure),
        }
    }
}

/// The future that performs a connection's I/O, or `None` once the connection is closed.
struct ConnectionDriver(
    Option<Box<http1::Connection<TokioIo<ProgressTrackingStream>, Full<Bytes>>>>,
);

impl ConnectionDriver {
    fn close(&mut self) {
        self.0 = None;
    }

    /// hyper also reports any error to the request, so the driver's result is ignored.
    fn poll(&mut self, cx: &mut Context<'_>) {
        if self.0.as_mut().is_some_and(|driver| Pin::new(driver).poll(cx).is_ready()) {
            self.close();
        }
    }

    /// Performs I/O until `future` completes.
    fn run_until<F: Future>(&mut self, mut future: Pin<&mut F>) -> impl Future<Output = F::Output> {
        poll_fn(move |cx| {
            if let Poll::Ready(output) = future.as_mut().poll(cx) {
                return Poll::Ready(output);
            }
            self.poll(cx);
            future.as_mut().poll(cx)
        })
    }

    /// Performs I/O while `condition` holds and the connection is open.
    fn run_while(&mut self, condition: impl Fn() -> bool) -> impl Future<Output = ()> {
        poll_fn(move |cx| {
            if condition() {
                self.poll(cx);
            }
            if self.0.is_some() && condition() { Poll::Pending } else { Poll::Ready(()) }
        })
    }
}

/// Returns whether it reached the end of `body`.
async fn read_body_prefix(
    mut body: Incoming,
    prefix: &mut BodyPrefix,
    is_uploading: impl Fn() -> bool,
) -> bool {
    while prefix.should_read(&is_uploading) {
        match body.frame().await {
            None => return true,
            Some(Err(_)) => return false,
            Some(Ok(frame)) => prefix.append(&frame.into_data().unwrap_or_default()),
        }
    }
    false
}
