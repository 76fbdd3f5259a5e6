//! The transport for `hooks send`, whose user is also the operator and waits for the result.

use hooks_dispatch::{
    Blocked, Failure, FailureKind, HttpTransport, InvalidInput, Outcome, Request, SendError,
    Transport, async_trait,
};
use http::Uri;

/// Reports the full cause of each failure. Counts a resolver or proxy outage as an attempt, so that
/// the command terminates.
pub(super) struct InteractiveTransport(pub(super) HttpTransport);

#[async_trait]
impl Transport for InteractiveTransport {
    async fn send(&self, request: Request) -> Outcome {
        self.0.try_send(request).await.unwrap_or_else(|error| {
            let detail = error.to_string();
            let kind = match error {
                SendError::ResolverUnavailable(_) => FailureKind::Dns,
                SendError::ProxyUnavailable(_) => FailureKind::Connect,
                other => Failure::from(other).kind,
            };
            Outcome::failed(kind, detail)
        })
    }

    fn check(&self, uri: &Uri) -> Result<(), Blocked> {
        self.0.check(uri)
    }

    fn check_scheme(&self, uri: &Uri) -> Result<(), InvalidInput> {
        self.0.check_scheme(uri)
    }
}
