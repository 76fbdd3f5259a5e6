//! The interface between the dispatcher and the network.

use std::fmt;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use hooks_core::{FailureKind, InvalidInput, Outcome, TenantId};
use http::{HeaderMap, Method, Uri};

use crate::{Blocked, EndpointTls};

/// Sends requests to receivers.
///
/// ```
/// use hooks_core::Outcome;
/// use hooks_transport::{Request, Transport};
///
/// struct DryRun;
///
/// #[async_trait::async_trait]
/// impl Transport for DryRun {
///     async fn send(&self, request: Request) -> Outcome {
///         println!("would send {request:?}");
///         Outcome::answered(http::StatusCode::NO_CONTENT)
///     }
/// }
/// ```
#[async_trait]
pub trait Transport: Send + Sync + 'static {
    /// POSTs `request` and returns its outcome within its timeout. Redirects are not followed.
    ///
    /// [`FailureKind::Local`](hooks_core::FailureKind::Local) promises that nothing was sent.
    /// Tenants can read a failure's `detail`, so it must not describe the sender's network.
    async fn send(&self, request: Request) -> Outcome;

    /// Like [`send`](Self::send), and also tells the transport whose request it is. The dispatcher
    /// calls this method, and by default it calls `send` if the request is a POST without
    /// [TLS settings](SendContext::tls).
    ///
    /// A transport that wraps an [`HttpTransport`](crate::HttpTransport) should forward it, so that
    /// a tenant's endpoints share HTTP/2 connections. With `send`, only requests to the same URL do.
    async fn send_with_context(&self, request: Request, context: SendContext) -> Outcome {
        if context.method != Method::POST {
            let detail = format!("the sender's transport cannot send {}", context.method);
            return Outcome::failed(FailureKind::Transformation, detail);
        }
        if context.tls.is_some() {
            let detail = "the sender's transport cannot use an endpoint's certificates";
            return Outcome::failed(FailureKind::Authentication, detail);
        }
        self.send(request).await
    }

    /// Whether [`send_with_context`](Self::send_with_context) applies [`SendContext::tls`]. The
    /// default is false: the dispatcher then rejects an endpoint's certificates when they are set,
    /// and fails the requests of an endpoint that has some.
    fn supports_endpoint_tls(&self) -> bool {
        false
    }

    /// Rejects a `uri` that [`send`](Self::send) would always block, so that the error appears when
    /// the endpoint is registered. Performs no DNS lookup, so a name that passes may still be
    /// blocked.
    fn check(&self, uri: &Uri) -> Result<(), Blocked> {
        let _ = uri;
        Ok(())
    }

    /// Rejects a `uri` whose scheme [`send`](Self::send) does not permit, so that the error appears
    /// when the endpoint is registered.
    fn check_scheme(&self, uri: &Uri) -> Result<(), InvalidInput> {
        let _ = uri;
        Ok(())
    }
}

/// What the dispatcher knows about a [`Request`] apart from its content.
///
/// ```
/// let tenant = hooks_core::TenantId(7);
/// assert_eq!(hooks_transport::SendContext::new(tenant).tenant, tenant);
/// ```
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct SendContext {
    /// The tenant that owns the endpoint.
    pub tenant: TenantId,
    /// `POST`, unless the endpoint's transformation has changed it.
    pub method: Method,
    /// The client certificate and the roots to connect with.
    pub tls: Option<EndpointTls>,
    /// Whether the caller parses the response body, as it does for an OAuth token. The outcome
    /// should then have up to 64 KiB of it, read until the request's timeout.
    pub needs_response_body: bool,
}

impl SendContext {
    /// Creates the context of a request to an endpoint of `tenant`.
    pub fn new(tenant: TenantId) -> Self {
        Self { tenant, method: Method::POST, tls: None, needs_response_body: false }
    }
}

/// A POST request to a receiver.
#[derive(Clone)]
pub struct Request {
    /// An `http` or `https` URL. Credentials belong in a sensitive `Authorization` header.
    pub uri: Uri,
    /// All headers except `Host`, `Content-Length` and `Transfer-Encoding`, which the transport
    /// sets. It adds `User-Agent` and `Accept` if they are absent.
    pub headers: HeaderMap,
    /// The payload, sent byte for byte.
    pub body: Bytes,
    /// The total time limit for lookup, connection, handshake, request and response, in real time.
    pub timeout: Duration,
    /// Whether the request may be written again if a reused connection closes without a response.
    /// False for at-most-once delivery.
    pub may_resend: bool,
}

/// Omits everything that may be secret, including the path, where many receivers put a token.
impl fmt::Debug for Request {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Request")
            .field("host", &self.uri.host().unwrap_or_default())
            .field("headers", &self.headers.keys().collect::<Vec<_>>())
            .field("body_bytes", &self.body.len())
            .field("timeout", &self.timeout)
            .field("may_resend", &self.may_resend)
            .finish_non_exhaustive()
    }
}
