//! A transport that records requests and responds from a script.

use std::collections::VecDeque;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use hooks_core::{FailureKind, Outcome, TenantId, Timestamp};
use hooks_transport::{EndpointTls, Request, SendContext, Transport};
use http::{HeaderMap, Method, StatusCode, Uri};
use parking_lot::Mutex;

use crate::{Clock, ManualClock};

/// A request that a [`ScriptedTransport`] recorded.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Sent {
    /// The time at which the request started.
    pub at: Timestamp,
    /// The request's method.
    pub method: Method,
    /// The request's URI.
    pub uri: Uri,
    /// The request's headers, including the signature.
    pub headers: HeaderMap,
    /// The request's body.
    pub body: Bytes,
    /// The client certificate and the roots that the request would connect with.
    pub tls: Option<EndpointTls>,
}

impl Sent {
    /// Returns the value of the header `name`, if it is present and is ASCII.
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }
}

/// The scripted result of one request to a [`ScriptedTransport`].
#[derive(Clone, Debug)]
pub struct Answer {
    outcome: Outcome,
    delay: Duration,
}

impl Answer {
    /// Creates a response with `status`.
    ///
    /// # Panics
    ///
    /// Panics if `status` does not have three digits.
    pub fn status(status: u16) -> Self {
        Outcome::answered(StatusCode::from_u16(status).expect("a status has three digits")).into()
    }

    /// Creates a failure at the step `kind`, with no response.
    pub fn failure(kind: FailureKind) -> Self {
        Outcome::failed(kind, "as scripted").into()
    }

    /// Creates a result that never arrives, so that the request times out.
    pub fn hang() -> Self {
        Self::status(200).after(Duration::MAX)
    }

    /// Delays the result by `delay` on the manual clock.
    #[must_use]
    pub fn after(self, delay: Duration) -> Self {
        Self { delay, ..self }
    }

    /// Sets the body of a response, such as the JSON of an OAuth token.
    #[must_use]
    pub fn body(mut self, body: impl Into<Bytes>) -> Self {
        if let Outcome::Answered(response) = &mut self.outcome {
            response.body = body.into();
        }
        self
    }

    /// Adds a `Retry-After` header with `value` to a response.
    #[must_use]
    pub fn retry_after(mut self, value: &str) -> Self {
        if let Outcome::Answered(response) = &mut self.outcome {
            response.retry_after = Some(value.to_owned());
        }
        self
    }
}

impl From<Outcome> for Answer {
    fn from(outcome: Outcome) -> Self {
        Self { outcome, delay: Duration::ZERO }
    }
}

/// A transport that sends nothing. It records each request, and responds from its script or, if
/// that is empty, by its rule. The initial rule responds with 200. Clones share all state.
#[derive(Clone)]
pub struct ScriptedTransport {
    clock: ManualClock,
    state: Arc<Mutex<TransportState>>,
}

struct TransportState {
    script: VecDeque<Answer>,
    rule: Box<dyn FnMut(&Sent) -> Answer + Send>,
    sent: Vec<Sent>,
    request_count: u64,
    /// The end time of each request in flight, on the monotonic clock.
    delayed: Vec<Timestamp>,
}

impl ScriptedTransport {
    /// Creates a transport whose delays elapse on `clock`.
    pub fn new(clock: ManualClock) -> Self {
        let state = TransportState {
            script: VecDeque::new(),
            rule: Box::new(|_| Answer::status(200)),
            sent: Vec::new(),
            request_count: 0,
            delayed: Vec::new(),
        };
        Self { clock, state: Arc::new(Mutex::new(state)) }
    }

    /// Appends `answers` to the script. Each request consumes one.
    pub fn script(&self, answers: impl IntoIterator<Item = Answer>) {
        self.state.lock().script.extend(answers);
    }

    /// Responds by `rule` whenever the script is empty. `rule` must not call this transport.
    pub fn answer_with(&self, rule: impl FnMut(&Sent) -> Answer + Send + 'static) {
        self.state.lock().rule = Box::new(rule);
    }

    /// Returns the recorded requests, in the order in which they started.
    pub fn sent(&self) -> Vec<Sent> {
        self.state.lock().sent.clone()
    }

    /// Returns the recorded requests, and clears the record.
    pub fn take_sent(&self) -> Vec<Sent> {
        std::mem::take(&mut self.state.lock().sent)
    }

    pub(super) fn clock(&self) -> &ManualClock {
        &self.clock
    }

    pub(super) fn request_count(&self) -> u64 {
        self.state.lock().request_count
    }

    /// Returns the number of requests that wait for the clock, and the earliest of their end times.
    pub(super) fn get_delayed_requests(&self) -> (usize, Option<Timestamp>) {
        let now = self.clock.get_monotonic_time();
        let state = self.state.lock();
        let ends = state.delayed.iter().filter(|end| **end > now);
        (ends.clone().count(), ends.min().map(|end| self.clock.now() + end.since(now)))
    }
}

#[async_trait]
impl Transport for ScriptedTransport {
    fn supports_endpoint_tls(&self) -> bool {
        true
    }

    async fn send(&self, request: Request) -> Outcome {
        self.send_with_context(request, SendContext::new(TenantId::default())).await
    }

    async fn send_with_context(&self, request: Request, context: SendContext) -> Outcome {
        let Request { uri, headers, body, timeout, .. } = request;
        let started_at = self.clock.get_monotonic_time();
        let SendContext { method, tls, .. } = context;
        let sent = Sent { at: self.clock.now(), method, uri, headers, body, tls };
        let (answer, end) = {
            let state = &mut *self.state.lock();
            let answer = state.script.pop_front().unwrap_or_else(|| (state.rule)(&sent));
            let end = started_at + answer.delay.min(timeout);
            state.request_count += 1;
            state.sent.push(sent);
            state.delayed.push(end);
            (answer, end)
        };
        let _guard = DelayGuard { transport: self, end };
        self.clock.sleep_until_monotonic(end).await;
        if answer.delay < timeout {
            answer.outcome
        } else {
            Answer::failure(FailureKind::Timeout).outcome
        }
    }
}

/// Counts a request as in flight until it ends or is cancelled.
struct DelayGuard<'a> {
    transport: &'a ScriptedTransport,
    end: Timestamp,
}

impl Drop for DelayGuard<'_> {
    fn drop(&mut self) {
        let delayed = &mut self.transport.state.lock().delayed;
        if let Some(index) = delayed.iter().rposition(|end| *end == self.end) {
            delayed.swap_remove(index);
        }
    }
}

impl fmt::Debug for ScriptedTransport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ScriptedTransport")
            .field("requests", &self.request_count())
            .finish_non_exhaustive()
    }
}
