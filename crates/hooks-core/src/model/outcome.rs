//! The result of one request. A failed request is input for the policy, not an `Err`.

use std::fmt;

use bytes::Bytes;
use http::StatusCode;

/// The maximum number of bytes that are kept of a response body.
pub const RESPONSE_LIMIT_BYTES: usize = 4096;

/// The result of one request: a response, or the reason for having none.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// The receiver sent a status line. An error while reading the body does not change this.
    Answered(Response),
    /// No status line arrived.
    Failed(Failure),
}

/// The parts of a receiver's response that are kept.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Response {
    /// The HTTP status code.
    pub status: StatusCode,
    /// The `Retry-After` header, as sent.
    pub retry_after: Option<String>,
    /// The `Location` header of a redirect, which is never followed.
    pub location: Option<String>,
    /// The first [`RESPONSE_LIMIT_BYTES`] of the body, not decoded. In a stored attempt, the
    /// endpoint's credentials are [redacted](crate::Endpoint::redact).
    pub body: Bytes,
}

/// The reason why a request got no response.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Failure {
    /// The step of the request that failed.
    pub kind: FailureKind,
    /// A description of the cause, without credentials.
    pub detail: String,
}

/// The step at which a request failed. The discriminants are stored, and never change.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum FailureKind {
    /// The request's timeout elapsed.
    Timeout = 1,
    /// The host name did not resolve.
    Dns = 2,
    /// The address guard rejected every address of the host.
    Blocked = 3,
    /// No connection could be made.
    Connect = 4,
    /// The TLS handshake failed.
    Tls = 5,
    /// The connection broke, or the response was not valid HTTP.
    Protocol = 6,
    /// The sender failed, for example by running out of file descriptors. Nothing was sent, so it
    /// counts neither as an attempt nor against the endpoint's health.
    Local = 7,
    /// The endpoint's transformation failed, so nothing was sent.
    Transformation = 8,
    /// No access token could be obtained, or the endpoint's certificates could not be used, so the
    /// request was not sent.
    Authentication = 9,
}

impl FailureKind {
    /// Decodes a stored `code`, which is `kind as i16`. Returns `None` if it is unknown.
    pub fn from_code(code: i16) -> Option<Self> {
        [
            Self::Timeout,
            Self::Dns,
            Self::Blocked,
            Self::Connect,
            Self::Tls,
            Self::Protocol,
            Self::Local,
            Self::Transformation,
            Self::Authentication,
        ]
        .into_iter()
        .find(|kind| *kind as i16 == code)
    }
}

impl Outcome {
    /// Creates a response with `status`, no headers and an empty body.
    pub fn answered(status: StatusCode) -> Self {
        Self::Answered(Response { status, retry_after: None, location: None, body: Bytes::new() })
    }

    /// Creates the outcome of a request that failed at the step `kind`, described by `detail`.
    pub fn failed(kind: FailureKind, detail: impl Into<String>) -> Self {
        Self::Failed(Failure { kind, detail: detail.into() })
    }

    /// Returns the status code, or `None` if there was no response.
    pub fn status(&self) -> Option<StatusCode> {
        match self {
            Self::Answered(response) => Some(response.status),
            Self::Failed(_) => None,
        }
    }

    /// Returns whether the receiver responded with 2xx.
    pub fn is_success(&self) -> bool {
        self.status().is_some_and(|status| status.is_success())
    }

    /// Returns the step that failed, or `None` if there was a response.
    pub fn failure(&self) -> Option<FailureKind> {
        match self {
            Self::Answered(_) => None,
            Self::Failed(failure) => Some(failure.kind),
        }
    }
}

/// Displays the status, such as `503 Service Unavailable`, or the reason for having no response.
impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Answered(response) => response.status.fmt(f),
            Self::Failed(failure) => write!(f, "no response: {}", failure.detail),
        }
    }
}
