//! An HTTP/2 connection, and the conditions under which it accepts another request.
//!
//! This uses h2 directly, because hyper's client queues requests beyond the receiver's limits and
//! continues an upload after its request is cancelled.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use h2::client::SendRequest;
use h2::{Ping, PingPong};
use hooks_core::{Failure, FailureKind};
use tokio::sync::{Notify, oneshot};
use tokio::task::AbortHandle;
use tokio::time::{Instant, sleep, sleep_until};

use self::state::{FrameTrackingStream, SharedState, is_large_payload};
use self::stream::Upload;
pub(crate) use self::stream::{ReservedStream, StreamResult};
use crate::exchange::MAX_HEAD_BYTES;
use crate::failure::{create_failure, create_failure_from_error};
use crate::stream::BoxedStream;

mod frames;
mod state;
mod stream;

/// Bounds the requests that one broken connection fails, whatever limit the receiver sets.
const MAX_STREAMS: usize = 256;
/// h2 charges 256 bytes for each small unread `DATA` frame, and closes the connection when the
/// budget is spent. This allows eight frames for each stream.
const DATA_FRAME_BUDGET_BYTES: usize = MAX_STREAMS * 8 * 256;
/// If the receiver sends nothing for this long after a request, a `PING` tests the connection.
const PING_DELAY: Duration = Duration::from_millis(500);
/// After this long, the connection takes no request until the receiver sends something. Its open
/// streams keep their deadlines, since a receiver that is only busy may still respond.
const MAX_SILENCE: Duration = Duration::from_millis(1500);
/// Time limit for flushing and `GOAWAY` once the connection is dropped.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(1);

type Driver = h2::client::Connection<FrameTrackingStream, Upload>;

/// What a connection can still accept without making a request wait for another.
#[derive(Clone, Copy)]
pub(crate) struct Capacity {
    pub(crate) stream_count: usize,
    pub(crate) window_bytes: usize,
}

impl Capacity {
    pub(crate) fn can_accept_payload(&self, payload_bytes: usize) -> bool {
        self.stream_count > 0
            && self.window_bytes >= payload_bytes
            && !is_large_payload(payload_bytes)
    }

    pub(crate) fn subtract_request(&mut self, payload_bytes: usize) {
        self.stream_count =
            if is_large_payload(payload_bytes) { 0 } else { self.stream_count.saturating_sub(1) };
        self.window_bytes = self.window_bytes.saturating_sub(payload_bytes);
    }
}

/// A handle to a connection that its own task drives. Dropping the handle closes the connection.
pub(crate) struct Http2Connection {
    sender: SendRequest<Upload>,
    state: SharedState,
    request_started: Arc<Notify>,
    /// The end of the connection's lifetime, after which it takes no new request.
    expires_at: Instant,
    task: AbortHandle,
    /// Dropping it notifies the task.
    _dropped: oneshot::Sender<()>,
}

impl Http2Connection {
    /// Waits for the receiver's `SETTINGS`, so that no request is written before its limits are
    /// known, or to a receiver that selected HTTP/2 and does not implement it.
    pub(crate) async fn new(stream: BoxedStream, expires_at: Instant) -> Result<Self, Failure> {
        const STEP: &str = "starting HTTP/2";
        let to_failure = |error| create_failure_from_error(FailureKind::Protocol, STEP, &error);
        let state = SharedState::new();
        let (sender, mut driver) = h2::client::Builder::new()
            .enable_push(false)
            .max_header_list_size(MAX_HEAD_BYTES as u32)
            .data_frame_budget(DATA_FRAME_BUDGET_BYTES)
            .handshake(state.wrap_stream(stream))
            .await
            .map_err(to_failure)?;
        let settings = poll_fn(|cx| match poll_driver(&mut driver, &state, cx) {
            Poll::Pending if state.lock().has_settings => Poll::Ready(Ok(())),
            poll => poll,
        });
        settings.await.map_err(to_failure)?;
        if state.lock().max_streams == 0 || state.lock().is_draining {
            let detail = format!("{STEP}: the receiver accepts no stream");
            return Err(create_failure(FailureKind::Protocol, detail));
        }
        let request_started = Arc::new(Notify::new());
        let (dropped, drop_signal) = oneshot::channel();
        let task = run_connection(driver, state.clone(), request_started.clone(), drop_signal);
        let task = tokio::spawn(task).abort_handle();
        Ok(Self { sender, state, request_started, expires_at, task, _dropped: dropped })
    }

    /// Returns the capacity that remains beside `open_stream_count` streams. A connection that is
    /// draining, expired, silent or uploading a large payload has no free stream.
    pub(crate) fn get_capacity(&self, open_stream_count: usize, now: Instant) -> Capacity {
        let state = self.state.lock();
        let is_silent = state.silent_since.is_some_and(|since| now - since > MAX_SILENCE);
        let is_expired = now >= self.expires_at;
        let stream_count = if state.is_draining || is_expired || is_silent || state.has_large_upload
        {
            0
        } else {
            state.max_streams.min(MAX_STREAMS).saturating_sub(open_stream_count)
        };
        let window_bytes = state.unreserved_window_bytes.try_into().unwrap_or(0);
        Capacity { stream_count, window_bytes }
    }

    /// Whether a connection without open streams can send a request. A receiver extends the window
    /// as it reads, so the payload need not fit.
    pub(crate) fn is_reusable(&self, now: Instant) -> bool {
        self.get_capacity(0, now).can_accept_payload(1)
    }

    pub(crate) fn reserve_stream(&self, payload: Bytes) -> ReservedStream {
        self.state.lock().silent_since.get_or_insert_with(Instant::now);
        self.request_started.notify_one();
        ReservedStream::new(self.sender.clone(), self.state.clone(), payload)
    }
}

/// After a cancellation the task is aborted, which frees any payload that a blocked socket holds
/// and writes nothing more.
impl Drop for Http2Connection {
    fn drop(&mut self) {
        let has_cancelled_stream = self.state.lock().has_cancelled_stream;
        if has_cancelled_stream {
            self.task.abort();
        }
    }
}

/// Performs the connection's I/O. h2 also reports any error to the open streams.
async fn run_connection(
    mut driver: Driver,
    state: SharedState,
    request_started: Arc<Notify>,
    drop_signal: oneshot::Receiver<()>,
) {
    let ping_pong = driver.ping_pong();
    let close_timeout = async {
        drop_signal.await.ok();
        sleep(CLOSE_TIMEOUT).await;
    };
    tokio::select! {
        biased;
        _ = poll_fn(|cx| poll_driver(&mut driver, &state, cx)) => {}
        Some(()) = ping_when_silent(ping_pong, &state, &request_started) => {}
        () = close_timeout => {}
    }
}

fn poll_driver(
    driver: &mut Driver,
    state: &SharedState,
    cx: &mut Context<'_>,
) -> Poll<Result<(), h2::Error>> {
    let poll = Pin::new(&mut *driver).poll(cx);
    let max_streams = driver.max_concurrent_send_streams();
    state.lock().max_streams = max_streams;
    poll
}

/// The acknowledgement of a `PING` distinguishes a slow handler from a stalled connection. Returns
/// only `None`, once the connection has failed.
async fn ping_when_silent(
    ping_pong: Option<PingPong>,
    state: &SharedState,
    request_started: &Notify,
) -> Option<()> {
    let mut ping_pong = ping_pong?;
    let get_silent_since = || state.lock().silent_since;
    loop {
        request_started.notified().await;
        while let Some(silent_since) = get_silent_since() {
            sleep_until(silent_since + PING_DELAY).await;
            if get_silent_since() == Some(silent_since) {
                ping_pong.ping(Ping::opaque()).await.ok()?;
            }
        }
    }
}
