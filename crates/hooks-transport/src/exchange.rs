//! The result of one request on one connection, and what is kept of a response, in either version
//! of HTTP.

use std::time::Duration;

use hooks_core::{Failure, FailureKind, Outcome, RESPONSE_LIMIT_BYTES, Response};
use http::header::{LOCATION, RETRY_AFTER};
use http::{HeaderValue, StatusCode, response};
use tokio::time::Instant;

use crate::failure::create_failure;

pub(crate) const MAX_HEAD_BYTES: usize = 64 * 1024;
/// Time limit for a response body that only the attempt log uses, once the status is known.
const BODY_TIMEOUT: Duration = Duration::from_secs(1);
/// How much of a response body is drained to reuse its connection. Beyond this, reconnecting is
/// cheaper.
const MAX_BODY_BYTES: usize = 64 * 1024;
const MAX_STORED_HEADER_BYTES: usize = 2048;

/// How an exchange ended.
pub(crate) enum ExchangeResult {
    /// A response arrived, or a reply that is not one.
    Done(Outcome),
    /// The deadline passed before the response head was complete.
    TimedOut,
    /// The connection closed without a response, and the receiver may have processed the request.
    Closed(Failure),
    /// The receiver did not process the request: none of it was written, or HTTP/2 refused it.
    Unprocessed(Failure),
}

impl ExchangeResult {
    /// `timeout` is the request's, for the failure's detail.
    pub(crate) fn into_outcome(self, timeout: Duration) -> Outcome {
        match self {
            Self::Done(outcome) => outcome,
            Self::TimedOut => {
                let detail = format!("no response within {timeout:?}");
                Outcome::Failed(create_failure(FailureKind::Timeout, detail))
            }
            Self::Closed(failure) | Self::Unprocessed(failure) => Outcome::Failed(failure),
        }
    }
}

/// A copy of the start of a response body. A slice would keep the connection's read buffer alive.
pub(crate) struct BodyPrefix {
    prefix: Vec<u8>,
    read_bytes: usize,
    /// See [`SendContext::needs_response_body`](crate::SendContext::needs_response_body).
    is_needed: bool,
}

impl BodyPrefix {
    pub(crate) fn new(is_needed: bool) -> Self {
        Self { prefix: Vec::new(), read_bytes: 0, is_needed }
    }

    /// Returns the deadline for the response body and the remainder of the payload. A receiver that
    /// accepts a request before reading it has until the request's `deadline`.
    pub(crate) fn compute_deadline(
        &self,
        status: StatusCode,
        is_uploading: bool,
        deadline: Instant,
    ) -> Instant {
        if self.is_needed || (status.is_success() && is_uploading) {
            deadline
        } else {
            deadline.min(Instant::now() + BODY_TIMEOUT)
        }
    }

    pub(crate) fn append(&mut self, data: &[u8]) {
        let max_bytes = if self.is_needed { MAX_BODY_BYTES } else { RESPONSE_LIMIT_BYTES };
        let length = data.len().min(max_bytes - self.prefix.len());
        self.prefix.extend_from_slice(&data[..length]);
        self.read_bytes = self.read_bytes.saturating_add(data.len());
    }

    /// Whether to read more of the body. A receiver that echoes the payload stops reading it unless
    /// the echo is read, so there is no limit during the upload.
    pub(crate) fn should_read(&self, is_uploading: impl FnOnce() -> bool) -> bool {
        self.read_bytes <= MAX_BODY_BYTES || is_uploading()
    }
}

pub(crate) fn build_outcome(head: &response::Parts, body: BodyPrefix) -> Outcome {
    let truncate_value = |value: &HeaderValue| {
        let prefix = &value.as_bytes()[..value.len().min(MAX_STORED_HEADER_BYTES)];
        String::from_utf8_lossy(prefix).into_owned()
    };
    let location = if head.status.is_redirection() { head.headers.get(LOCATION) } else { None };
    Outcome::Answered(Response {
        status: head.status,
        retry_after: head.headers.get(RETRY_AFTER).map(truncate_value),
        location: location.map(truncate_value),
        body: body.prefix.into_boxed_slice().into(),
    })
}
