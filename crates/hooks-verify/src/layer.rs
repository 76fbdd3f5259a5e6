//! Tower middleware that passes only verified requests to the inner service.

mod claim;
mod refusal;
mod service;
mod tenant;
mod timeout;
mod url;

use alloc::boxed::Box;
use alloc::sync::Arc;
use core::fmt;
use core::time::Duration;

use bytes::Bytes;
use http::HeaderMap;
use http::request::Parts;
use tower_layer::Layer;

use self::claim::KeyFunction;
use self::refusal::BoxError;
pub use self::refusal::{Refusal, Unverified};
pub use self::service::Verify;
use self::tenant::VerifierSource;
pub use self::tenant::{TenantVerifier, VerifiedTenant};
use crate::dedup::{DeliveryKey, Never, Seen};
use crate::{Verified, Verifier};

/// Senders give up on a request within this time.
const DEFAULT_BODY_TIMEOUT: Duration = Duration::from_secs(30);

type ClockFunction = dyn Fn() -> i64 + Send + Sync;
type RefusalObserver = dyn Fn(&Refusal<'_>) + Send + Sync;

/// Verifies each request before the inner service sees it.
///
/// The layer checks the headers, reads the body within a size limit and a timeout, verifies it, and
/// forwards the request with a [`Verified<Bytes>`](crate::Verified) in its extensions. It responds
/// to Standard Webhooks [challenges](crate::challenge) itself. A [`Refusal`] gets a status code and
/// no body.
///
/// ```
/// use axum::{Json, Router, routing::post};
/// use hooks_verify::{Scheme, Verified, Verifier, VerifyLayer};
///
/// async fn receive(event: Verified<Json<serde_json::Value>>) {
///     println!("{}", event["type"]);
/// }
/// let verifier = Verifier::new(Scheme::stripe(), ["whsec_example"])?;
/// let app: Router = Router::new().route("/hooks", post(receive).layer(VerifyLayer::new(verifier)));
/// # Ok::<(), hooks_verify::SetupError>(())
/// ```
pub struct VerifyLayer<D = Never> {
    settings: Arc<LayerSettings>,
    seen: Option<Arc<D>>,
}

#[derive(Clone)]
struct LayerSettings {
    source: VerifierSource,
    /// Replaces the scheme's limit.
    max_body_bytes: Option<usize>,
    body_timeout: Duration,
    clock: Arc<ClockFunction>,
    observer: Arc<RefusalObserver>,
    key_function: Option<Arc<KeyFunction>>,
}

impl VerifyLayer {
    /// Uses the system clock and [the scheme's body size limit](crate::Scheme::max_body_bytes).
    ///
    /// If the scheme signs the URL, give `verifier` a [public URL](Verifier::public_url). Without
    /// one, the layer trusts the request's `Host`, and accepts a signature for `https` or `http`.
    pub fn new(verifier: Verifier) -> Self {
        Self::from_source(VerifierSource::Fixed(Arc::new(verifier)))
    }

    /// Verifies each request with the verifier of its tenant, which `lookup` finds from the
    /// request's URI, headers and extensions before the body is read.
    ///
    /// | `lookup` returns | the response |
    /// |---|---|
    /// | a [`TenantVerifier`] | is as usual. The service gets a [`VerifiedTenant`] extension |
    /// | `None` | is 401, as for an invalid signature |
    /// | an error | is 503, so that the sender retries |
    ///
    /// `lookup` runs for unauthenticated requests too, so it should be cheap and have a timeout.
    ///
    /// ```
    /// use axum::{Extension, RequestPartsExt, Router, extract::Path, routing::post};
    /// use hooks_verify::{Scheme, TenantVerifier, VerifiedTenant, Verifier, VerifyLayer};
    /// # async fn find_secrets(_: &str) -> std::io::Result<Option<Vec<String>>> { Ok(None) }
    ///
    /// async fn receive(Extension(tenant): Extension<VerifiedTenant>) {
    ///     println!("an event for {}", tenant.as_str());
    /// }
    /// let layer = VerifyLayer::with_lookup(|mut request| async move {
    ///     let Ok(Path(tenant)) = request.extract::<Path<String>>().await else { return Ok(None) };
    ///     let Some(secrets) = find_secrets(&tenant).await? else { return Ok(None) };
    ///     Ok(Some(TenantVerifier::new(tenant, Verifier::new(Scheme::stripe(), secrets)?)))
    /// });
    /// let app: Router = Router::new().route("/hooks/{tenant}", post(receive).layer(layer));
    /// ```
    pub fn with_lookup<F>(lookup: impl Fn(Parts) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<Option<TenantVerifier>, BoxError>> + Send + 'static,
    {
        Self::from_source(VerifierSource::Lookup(Arc::new(move |parts| Box::pin(lookup(parts)))))
    }

    fn from_source(source: VerifierSource) -> Self {
        let settings = LayerSettings {
            source,
            max_body_bytes: None,
            body_timeout: DEFAULT_BODY_TIMEOUT,
            clock: Arc::new(crate::now),
            observer: Arc::new(|_| {}),
            key_function: None,
        };
        Self { settings: Arc::new(settings), seen: None }
    }

    /// Stops forwarding a delivery once the service has returned 2xx for it, as recorded in `seen`.
    /// A request with no [key](Verifier::delivery_key) is always forwarded. Each tenant of a
    /// [lookup](Self::with_lookup) has keys of its own.
    ///
    /// If `seen` implements [`Seen::claim_batch`], the events of a batch are recorded one by one.
    /// Those that were handled are removed from the JSON array that the service gets, so its body
    /// may be shorter than the one that was signed.
    pub fn dedup<D: Seen>(self, seen: D) -> VerifyLayer<D> {
        VerifyLayer { settings: self.settings, seen: Some(Arc::new(seen)) }
    }
}

impl<D> VerifyLayer<D> {
    /// Rejects bodies larger than `limit` bytes with 413.
    #[must_use]
    pub fn max_body_bytes(mut self, limit: usize) -> Self {
        Arc::make_mut(&mut self.settings).max_body_bytes = Some(limit);
        self
    }

    /// Rejects with 408 a body that takes longer than `timeout` to arrive. 30 seconds by default.
    ///
    /// The timeout needs no particular runtime: one thread serves it for the whole process while
    /// bodies are pending. On WebAssembly there is none.
    #[must_use]
    pub fn body_timeout(mut self, timeout: Duration) -> Self {
        Arc::make_mut(&mut self.settings).body_timeout = timeout;
        self
    }

    /// Makes [`dedup`](VerifyLayer::dedup) take each verified request's key from `key_function`
    /// instead of [`Verifier::delivery_key`]. A request for which it returns `None` is always
    /// forwarded, and a batch counts as one delivery.
    ///
    /// ```
    /// use hooks_verify::dedup::{DeliveryKey, InMemory};
    /// use hooks_verify::{Scheme, Verifier, VerifyLayer};
    ///
    /// let verifier = Verifier::new(Scheme::native(), ["whsec_example"])?;
    /// let layer = VerifyLayer::new(verifier).dedup(InMemory::default()).dedup_key(|_, body| {
    ///     let event: serde_json::Value = serde_json::from_slice(body).ok()?;
    ///     Some(DeliveryKey::new(event["payment_id"].as_str()?))
    /// });
    /// # Ok::<(), hooks_verify::SetupError>(())
    /// ```
    #[must_use]
    pub fn dedup_key(
        mut self,
        key_function: impl Fn(&HeaderMap, &Verified<Bytes>) -> Option<DeliveryKey>
        + Send
        + Sync
        + 'static,
    ) -> Self {
        Arc::make_mut(&mut self.settings).key_function = Some(Arc::new(key_function));
        self
    }

    /// Takes the time, in Unix seconds, from `clock`.
    #[must_use]
    pub fn clock(mut self, clock: impl Fn() -> i64 + Send + Sync + 'static) -> Self {
        Arc::make_mut(&mut self.settings).clock = Arc::new(clock);
        self
    }

    /// Calls `observer` with each [`Refusal`], for logs and metrics.
    #[must_use]
    pub fn on_refusal(mut self, observer: impl Fn(&Refusal<'_>) + Send + Sync + 'static) -> Self {
        Arc::make_mut(&mut self.settings).observer = Arc::new(observer);
        self
    }
}

impl<S, D> Layer<S> for VerifyLayer<D> {
    type Service = Verify<S, D>;

    fn layer(&self, inner: S) -> Verify<S, D> {
        Verify { inner, layer: self.clone() }
    }
}

impl<D> Clone for VerifyLayer<D> {
    fn clone(&self) -> Self {
        Self { settings: self.settings.clone(), seen: self.seen.clone() }
    }
}

impl<D> fmt::Debug for VerifyLayer<D> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("VerifyLayer")
            .field("verifier", &self.settings.source)
            .field("max_body_bytes", &self.settings.max_body_bytes)
            .field("body_timeout", &self.settings.body_timeout)
            .finish_non_exhaustive()
    }
}
