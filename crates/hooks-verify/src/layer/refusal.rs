//! Why the layer responded to a request itself.

use alloc::boxed::Box;
use core::fmt;
use core::time::Duration;

use http::{HeaderMap, HeaderValue, Response, StatusCode, header};

use crate::{Error, Explanation, Field, Request, Verifier};

pub(super) type BoxError = Box<dyn core::error::Error + Send + Sync>;

/// Why a request did not reach the service.
#[derive(Debug)]
#[non_exhaustive]
pub enum Refusal<'a> {
    /// The request failed verification: 401.
    Unverified(Unverified<'a>),
    /// The [lookup](crate::VerifyLayer::with_lookup) found no tenant for the request: 401.
    UnknownTenant,
    /// The [lookup](crate::VerifyLayer::with_lookup) failed: 503.
    Lookup(&'a (dyn core::error::Error + Send + Sync)),
    /// The body exceeds the size limit: 413.
    TooLarge {
        /// The size limit.
        max_body_bytes: usize,
    },
    /// The body did not arrive in time: 408.
    TimedOut {
        /// The timeout.
        body_timeout: Duration,
    },
    /// The body could not be read: 400.
    Unreadable(&'a (dyn core::error::Error + Send + Sync)),
    /// The delivery was already handled: 200.
    Duplicate,
    /// Another attempt of the delivery is being handled: 503, since not all senders retry a 409.
    InProgress,
    /// The [`Seen`](crate::dedup::Seen) store failed: 503. A failure after the service has
    /// succeeded is also reported, but the service's response is kept.
    Record(&'a (dyn core::error::Error + Send + Sync)),
}

impl Refusal<'_> {
    /// The status code of the response.
    pub fn status(&self) -> StatusCode {
        match self {
            Self::Unverified(_) | Self::UnknownTenant => StatusCode::UNAUTHORIZED,
            Self::TimedOut { .. } => StatusCode::REQUEST_TIMEOUT,
            Self::TooLarge { .. } => StatusCode::PAYLOAD_TOO_LARGE,
            Self::Unreadable(_) => StatusCode::BAD_REQUEST,
            Self::Duplicate => StatusCode::OK,
            Self::InProgress | Self::Lookup(_) | Self::Record(_) => StatusCode::SERVICE_UNAVAILABLE,
        }
    }

    pub(super) fn to_response(&self) -> Response<()> {
        let mut response = Response::new(());
        *response.status_mut() = self.status();
        if self.status() == StatusCode::SERVICE_UNAVAILABLE {
            response.headers_mut().insert(header::RETRY_AFTER, HeaderValue::from_static("1"));
        }
        response
    }
}

impl fmt::Display for Refusal<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unverified(request) => request.fmt(f),
            Self::UnknownTenant => f.write_str("the lookup found no tenant for the request"),
            Self::Lookup(error) => write!(f, "the lookup of the tenant failed: {error}"),
            Self::TooLarge { max_body_bytes } => {
                write!(
                    f,
                    "the body is over {max_body_bytes} bytes: raise `max_body_bytes` to accept it"
                )
            }
            Self::TimedOut { body_timeout } => write!(
                f,
                "the body did not arrive within {body_timeout:?}: raise `body_timeout` to wait longer"
            ),
            Self::Unreadable(error) => write!(f, "the body could not be read: {error}"),
            Self::Duplicate => f.write_str("the delivery has been handled already"),
            Self::InProgress => f.write_str("the delivery is being handled"),
            Self::Record(error) => write!(f, "the de-duplication store failed: {error}"),
        }
    }
}

/// A request that failed verification.
pub struct Unverified<'a> {
    pub(super) error: Error,
    pub(super) verifier: &'a Verifier,
    pub(super) tenant: Option<&'a str>,
    pub(super) request: Request<'a, HeaderMap>,
    /// `None` if the request was rejected before its body was read.
    pub(super) body: Option<&'a [u8]>,
    pub(super) now: i64,
}

impl Unverified<'_> {
    /// The verification error.
    pub fn error(&self) -> Error {
        self.error
    }

    /// The tenant that the [lookup](crate::VerifyLayer::with_lookup) found, if the layer has one.
    pub fn tenant(&self) -> Option<&str> {
        self.tenant
    }

    /// Diagnoses the cause, at the cost of [`Verifier::explain`].
    pub fn explain(&self) -> Explanation {
        self.verifier.diagnose(self.error, self.request, self.body, self.now)
    }
}

/// The error, and its remedy if that needs no diagnosis.
impl fmt::Display for Unverified<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let is_url_inferred =
            self.verifier.scheme.can_sign_url() && self.verifier.policy.public_url.is_none();
        let remedy = match self.error {
            Error::Mismatch if is_url_inferred => {
                ": if a proxy changes the URL's host, port or path, set `public_url`"
            }
            Error::Missing(Field::Url) => ": the request has no `Host`, so set `public_url`",
            Error::Stale { .. } => ": check both clocks, or raise `tolerance`",
            _ => "",
        };
        write!(f, "{}{remedy}", self.error)
    }
}

/// Omits the request, whose headers and URL may contain credentials.
impl fmt::Debug for Unverified<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Unverified").field("error", &self.error).finish_non_exhaustive()
    }
}
