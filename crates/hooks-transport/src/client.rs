//! The HTTP transport: its public interface, and the decision when to send a request again.

use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use hooks_core::{InvalidInput, Outcome};
use http::uri::Scheme;
use http::{StatusCode, Uri};

use crate::exchange::ExchangeResult;
use crate::origin::Host;
use crate::sender::{PreparedRequest, RequestSender, Reuse};
use crate::{Blocked, Request, SendContext, SendError, Transport};

/// How often a request that was not processed is sent again in one attempt.
const MAX_UNPROCESSED_RESENDS: u32 = 2;

/// Sends over HTTP/1.1 and HTTP/2, with pooled connections, cached lookups and the address guard.
///
/// Clones share connections. Sending needs a tokio runtime with I/O and time enabled.
#[derive(Clone)]
pub struct HttpTransport {
    pub(crate) sender: Arc<RequestSender>,
    pub(crate) is_https_only: bool,
}

impl HttpTransport {
    /// Like [`Transport::send`], but returns the full cause when no connection could be opened.
    ///
    /// Use it where the URL's author is also the operator, as in a command-line tool. The error
    /// describes the sender's network, so do not show it to tenants.
    ///
    /// ```
    /// use hooks_transport::{SendError, HttpTransport, Request};
    ///
    /// async fn diagnose_request(transport: &HttpTransport, request: Request) -> String {
    ///     match transport.try_send(request).await {
    ///         Ok(outcome) => outcome.to_string(),
    ///         Err(SendError::NameBlocked(blocked)) => format!("allow {}", blocked.address),
    ///         Err(error) => error.to_string(),
    ///     }
    /// }
    /// ```
    pub async fn try_send(&self, request: Request) -> Result<Outcome, SendError> {
        self.send_request(request, None).await
    }

    async fn send_request(
        &self,
        request: Request,
        context: Option<SendContext>,
    ) -> Result<Outcome, SendError> {
        let request = PreparedRequest::new(request, context)?;
        if !self.is_scheme_permitted(&request.request.uri) {
            return Err(SendError::HttpsRequired);
        }
        let Request { timeout, may_resend, .. } = request.request;
        let mut reuse = Reuse::Any;
        let mut unprocessed_count = 0;
        let mut first_outcome = None;
        loop {
            let (result, is_reused) = match self.sender.send_once(&request, reuse).await {
                Ok(sent) => sent,
                // `FailureKind::Local` would promise that nothing was sent, but an earlier write was.
                Err(error) if error.is_local() => return first_outcome.ok_or(error),
                Err(error) => return Err(error),
            };
            match result {
                ExchangeResult::Unprocessed(_) if unprocessed_count < MAX_UNPROCESSED_RESENDS => {
                    unprocessed_count += 1;
                }
                _ if is_reused
                    && may_resend
                    && first_outcome.is_none()
                    && is_keep_alive_race(&result) =>
                {
                    first_outcome = Some(result.into_outcome(timeout));
                }
                _ => return Ok(result.into_outcome(timeout)),
            }
            // One `GOAWAY` refuses many requests, which can share the next connection. A receiver
            // that refuses them again may accept only one request on each.
            reuse = if reuse == Reuse::Any { Reuse::Http2Only } else { Reuse::Never };
        }
    }

    fn is_scheme_permitted(&self, uri: &Uri) -> bool {
        !self.is_https_only || uri.scheme() == Some(&Scheme::HTTPS)
    }
}

#[async_trait]
impl Transport for HttpTransport {
    async fn send(&self, request: Request) -> Outcome {
        flatten_result(self.send_request(request, None).await)
    }

    async fn send_with_context(&self, request: Request, context: SendContext) -> Outcome {
        flatten_result(self.send_request(request, Some(context)).await)
    }

    fn supports_endpoint_tls(&self) -> bool {
        true
    }

    fn check(&self, uri: &Uri) -> Result<(), Blocked> {
        match uri.host().map(Host::parse) {
            Some(Ok(host)) => {
                self.sender.connector.filter_addresses(host.get_fixed_addresses()).map(drop)
            }
            _ => Ok(()),
        }
    }

    fn check_scheme(&self, uri: &Uri) -> Result<(), InvalidInput> {
        if self.is_scheme_permitted(uri) {
            Ok(())
        } else {
            Err(InvalidInput::Url(SendError::HttpsRequired.to_string()))
        }
    }
}

impl fmt::Debug for HttpTransport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("HttpTransport")
            .field("guard", &self.sender.connector.guard)
            .field("proxied", &self.sender.connector.proxy.is_some())
            .field("pool_limits", &self.sender.pool.limits)
            .field("https_only", &self.is_https_only)
            .field("http1_only", &self.sender.is_http1_only)
            .finish_non_exhaustive()
    }
}

fn flatten_result(result: Result<Outcome, SendError>) -> Outcome {
    result.unwrap_or_else(|error| Outcome::Failed(error.into()))
}

/// Whether `result` looks as if the receiver timed out the idle connection just as the request was
/// written: a close with no response, or a 408.
fn is_keep_alive_race(result: &ExchangeResult) -> bool {
    match result {
        ExchangeResult::Closed(_) => true,
        ExchangeResult::Done(outcome) => outcome.status() == Some(StatusCode::REQUEST_TIMEOUT),
        ExchangeResult::TimedOut | ExchangeResult::Unprocessed(_) => false,
    }
}
