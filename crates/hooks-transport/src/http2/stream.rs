//! The exchange of one request and response on an HTTP/2 stream.

use bytes::{Buf, Bytes};
use h2::client::{ResponseFuture, SendRequest};
use h2::{Reason, RecvStream, SendStream};
use hooks_core::{FailureKind, Outcome};
use tokio::sync::oneshot;
use tokio::sync::oneshot::error::TryRecvError;
use tokio::time::{Instant, timeout_at};

use super::state::{SharedState, is_large_payload};
use crate::exchange::{BodyPrefix, ExchangeResult, build_outcome};
use crate::failure::create_failure_from_error;

/// A payload, with its reservation in the connection's window. h2 drops it once it is written or
/// its stream is reset.
pub(super) struct Upload {
    payload: Bytes,
    is_large: bool,
    state: SharedState,
    /// Dropping it notifies the request.
    _finished: oneshot::Sender<()>,
}

impl Upload {
    fn new(payload: Bytes, state: SharedState, finished: oneshot::Sender<()>) -> Self {
        let is_large = is_large_payload(payload.len());
        let mut locked_state = state.lock();
        locked_state.add_window_bytes(-(payload.len() as i64));
        locked_state.has_large_upload |= is_large;
        drop(locked_state);
        Self { payload, is_large, state, _finished: finished }
    }
}

impl Buf for Upload {
    fn remaining(&self) -> usize {
        self.payload.remaining()
    }

    fn chunk(&self) -> &[u8] {
        self.payload.chunk()
    }

    fn advance(&mut self, count: usize) {
        self.payload.advance(count);
    }
}

impl Drop for Upload {
    fn drop(&mut self) {
        let mut state = self.state.lock();
        state.add_window_bytes(self.remaining() as i64);
        if self.is_large {
            state.has_large_upload = false;
        }
    }
}

/// A request that a connection has accepted and not yet written.
pub(crate) struct ReservedStream {
    sender: SendRequest<Upload>,
    upload: Upload,
    upload_finished: oneshot::Receiver<()>,
}

/// How an HTTP/2 exchange ended.
pub(crate) struct StreamResult {
    pub(crate) exchange: ExchangeResult,
    /// Whether the receiver asked for HTTP/1.1, or violated HTTP/2.
    pub(crate) needs_http1: bool,
}

impl ReservedStream {
    pub(super) fn new(sender: SendRequest<Upload>, state: SharedState, payload: Bytes) -> Self {
        let (finished, upload_finished) = oneshot::channel();
        Self { sender, upload: Upload::new(payload, state, finished), upload_finished }
    }

    pub(crate) async fn send_request(
        self,
        head: http::Request<()>,
        prefix: BodyPrefix,
        deadline: Instant,
    ) -> StreamResult {
        let Self { mut sender, upload, upload_finished } = self;
        let state = upload.state.clone();
        let is_empty = !upload.has_remaining();
        let (response, mut stream) = match sender.send_request(head, is_empty) {
            Ok(opened) => opened,
            Err(error) => return classify_error(&error, &state, false),
        };
        if is_empty {
            drop(upload);
        } else {
            // It fails if the stream is already closed, and then `response` reports the cause.
            stream.send_data(upload, true).ok();
        }
        let stream = OpenStream { stream, state, upload_finished, is_complete: false };
        stream.read_response(response, prefix, deadline).await
    }
}

/// Dropping an incomplete stream resets it.
struct OpenStream {
    stream: SendStream<Upload>,
    state: SharedState,
    upload_finished: oneshot::Receiver<()>,
    is_complete: bool,
}

impl OpenStream {
    async fn read_response(
        mut self,
        response: ResponseFuture,
        mut prefix: BodyPrefix,
        deadline: Instant,
    ) -> StreamResult {
        let exchange = match timeout_at(deadline, response).await {
            Ok(Ok(response)) => {
                let (head, body) = response.into_parts();
                let deadline = prefix.compute_deadline(head.status, self.is_uploading(), deadline);
                let finished = timeout_at(deadline, self.finish_exchange(body, &mut prefix)).await;
                self.is_complete = finished == Ok(true);
                ExchangeResult::Done(build_outcome(&head, prefix))
            }
            Ok(Err(error)) => {
                self.is_complete = true;
                return classify_error(&error, &self.state, true);
            }
            Err(_) => ExchangeResult::TimedOut,
        };
        StreamResult { exchange, needs_http1: false }
    }

    /// Reads `body`, and waits for the remainder of the payload to be written. Returns whether the
    /// stream ended.
    async fn finish_exchange(&mut self, mut body: RecvStream, prefix: &mut BodyPrefix) -> bool {
        while let Some(Ok(data)) = body.data().await {
            prefix.append(&data);
            body.flow_control().release_capacity(data.len()).ok();
            if !prefix.should_read(|| self.is_uploading()) {
                return false;
            }
        }
        if self.is_uploading() {
            (&mut self.upload_finished).await.ok();
        }
        true
    }

    fn is_uploading(&mut self) -> bool {
        self.upload_finished.try_recv() == Err(TryRecvError::Empty)
    }
}

/// The receiver may still be processing a reset stream and counting it against its limits, so the
/// connection takes no further request.
impl Drop for OpenStream {
    fn drop(&mut self) {
        if !self.is_complete {
            self.stream.send_reset(Reason::CANCEL);
            let mut state = self.state.lock();
            state.is_draining = true;
            state.has_cancelled_stream = true;
        }
    }
}

/// h2 reports a receiver's `GOAWAY` only to streams above its last stream id. Like a refused
/// stream, those were not processed (RFC 9113, section 8.7).
fn classify_error(error: &h2::Error, state: &SharedState, was_opened: bool) -> StreamResult {
    let failure =
        create_failure_from_error(FailureKind::Protocol, "waiting for the HTTP/2 response", error);
    let is_http1_required = error.reason() == Some(Reason::HTTP_1_1_REQUIRED);
    let is_refused = error.is_remote()
        && (error.is_go_away()
            || is_http1_required
            || error.reason() == Some(Reason::REFUSED_STREAM));
    let exchange = if is_refused || !was_opened {
        state.lock().is_draining = true;
        ExchangeResult::Unprocessed(failure)
    } else if error.is_io() {
        state.lock().is_draining = true;
        ExchangeResult::Closed(failure)
    } else {
        ExchangeResult::Done(Outcome::Failed(failure))
    };
    StreamResult { exchange, needs_http1: is_http1_required || error.is_library() }
}
