//! The service that [`VerifyLayer`] wraps around another.

use alloc::boxed::Box;
use core::mem;
use core::pin::Pin;
use core::task::{Context, Poll};

use bytes::Bytes;
use http::request::Parts;
use http::{HeaderMap, Response, StatusCode};
use http_body::Body;
use http_body_util::{BodyExt, Full, LengthLimitError, Limited};
use tower_service::Service;

use super::claim::claim_delivery;
use super::refusal::BoxError;
use super::tenant::SelectedVerifier;
use super::timeout::run_with_timeout;
use super::url::ReceivedUrls;
use super::{LayerSettings, Refusal, Unverified, VerifiedTenant, VerifyLayer};
use crate::dedup::{Never, Seen, Status};
use crate::{Error, Request, Verified, Verifier, challenge};

/// A response that the layer produces without calling the inner service.
type EarlyResponse = Box<Response<()>>;

/// A service that only verified requests reach. See [`VerifyLayer`].
#[derive(Debug)]
pub struct Verify<S, D = Never> {
    pub(super) inner: S,
    pub(super) layer: VerifyLayer<D>,
}

impl<S: Clone, D> Clone for Verify<S, D> {
    fn clone(&self) -> Self {
        Self { inner: self.inner.clone(), layer: self.layer.clone() }
    }
}

impl<S, D, B, R> Service<http::Request<B>> for Verify<S, D>
where
    S: Service<http::Request<Full<Bytes>>, Response = Response<R>> + Clone + Send + 'static,
    S::Future: Send,
    D: Seen + Send + Sync + 'static,
    B: Body<Data: Send, Error: Into<BoxError>> + Send + 'static,
    R: Default + Send,
    S::Error: Send,
{
    type Response = Response<R>;
    type Error = S::Error;
    type Future = Pin<Box<dyn Future<Output = Result<Response<R>, S::Error>> + Send>>;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.inner.poll_ready(context)
    }

    fn call(&mut self, request: http::Request<B>) -> Self::Future {
        // Only the instance that was polled is ready, so it takes this request and its clone the
        // next.
        let next = self.clone();
        let Self { mut inner, layer } = mem::replace(self, next);
        Box::pin(async move {
            let (request, claim) = match layer.prepare_request(request).await {
                Ok(prepared) => prepared,
                Err(response) => return Ok(response.map(|()| R::default())),
            };
            let response = inner.call(request).await?;
            if let Some((seen, claim)) = layer.seen.zip(claim)
                && response.status().is_success()
                && let Err(error) = seen.complete(claim).await
            {
                (layer.settings.observer)(&Refusal::Record(&error));
            }
            Ok(response)
        })
    }
}

impl<D: Seen> VerifyLayer<D> {
    async fn prepare_request(
        &self,
        request: http::Request<impl Body<Error: Into<BoxError>>>,
    ) -> Result<(http::Request<Full<Bytes>>, Option<D::Claim>), EarlyResponse> {
        let (mut parts, body) = request.into_parts();
        let selected = self.settings.select_verifier(&parts).await?;
        if let Some(response) = build_challenge_response(&selected.verifier, &parts.headers) {
            return Err(Box::new(response));
        }
        let mut verified = self.settings.verify(&selected, &parts, body).await?;
        let claim = self.reject_duplicate(&selected, &mut parts.headers, &mut verified).await?;
        let body = Full::new(verified.payload.clone());
        parts.extensions.insert(verified);
        if let Some(tenant) = selected.tenant {
            parts.extensions.insert(VerifiedTenant(tenant));
        }
        Ok((http::Request::from_parts(parts, body), claim))
    }

    /// Returns the claim on a new delivery, or `None` if it is not de-duplicated.
    async fn reject_duplicate(
        &self,
        selected: &SelectedVerifier,
        headers: &mut HeaderMap,
        body: &mut Verified<Bytes>,
    ) -> Result<Option<D::Claim>, EarlyResponse> {
        let Some(seen) = self.seen.as_deref() else { return Ok(None) };
        let key_function = self.settings.key_function.as_deref();
        match claim_delivery(seen, key_function, selected, headers, body).await {
            Ok(None) => Ok(None),
            Ok(Some(Status::New(claim))) => Ok(Some(claim)),
            Ok(Some(Status::InProgress)) => Err(self.settings.reject(Refusal::InProgress)),
            Ok(Some(Status::Done)) => Err(self.settings.reject(Refusal::Duplicate)),
            Err(error) => Err(self.settings.reject(Refusal::Record(&error))),
        }
    }
}

impl LayerSettings {
    async fn select_verifier(&self, parts: &Parts) -> Result<SelectedVerifier, EarlyResponse> {
        match self.source.select(parts).await {
            Ok(Some(selected)) => Ok(selected),
            Ok(None) => Err(self.reject(Refusal::UnknownTenant)),
            Err(error) => Err(self.reject(Refusal::Lookup(&*error))),
        }
    }

    async fn verify(
        &self,
        SelectedVerifier { verifier, tenant }: &SelectedVerifier,
        parts: &Parts,
        body: impl Body<Error: Into<BoxError>>,
    ) -> Result<Verified<Bytes>, EarlyResponse> {
        // Reads the clock once for both checks, so that a slow upload does not become stale.
        let now = (self.clock)();
        let urls = ReceivedUrls::from_request(parts, verifier);
        let request =
            Request { method: parts.method.as_str(), url: &urls.likely, headers: &parts.headers };
        let alternative = urls.alternative.as_deref().map(|url| Request { url, ..request });
        let reject = |error, body: Option<&[u8]>| {
            let tenant = tenant.as_deref();
            let unverified = Unverified { error, verifier, tenant, request, body, now };
            self.reject(Refusal::Unverified(unverified))
        };
        check_either(request, alternative, |request| verifier.check_headers(request, now))
            .map_err(|error| reject(error, None))?;
        let max_body_bytes = self.max_body_bytes.unwrap_or(verifier.scheme.max_body_bytes());
        let payload = self.read_body(body, max_body_bytes).await?;
        match check_either(request, alternative, |request| verifier.verify(request, &payload, now))
        {
            Ok(Verified { claims, .. }) => Ok(Verified { payload, claims }),
            Err(error) => Err(reject(error, Some(&payload))),
        }
    }

    async fn read_body(
        &self,
        body: impl Body<Error: Into<BoxError>>,
        max_body_bytes: usize,
    ) -> Result<Bytes, EarlyResponse> {
        let reject_too_large = || self.reject(Refusal::TooLarge { max_body_bytes });
        if body.size_hint().lower() > max_body_bytes as u64 {
            return Err(reject_too_large());
        }
        let body_timeout = self.body_timeout;
        match run_with_timeout(body_timeout, Limited::new(body, max_body_bytes).collect()).await {
            Some(Ok(collected)) => Ok(collected.to_bytes()),
            Some(Err(error)) if error.is::<LengthLimitError>() => Err(reject_too_large()),
            Some(Err(error)) => Err(self.reject(Refusal::Unreadable(&*error))),
            None => Err(self.reject(Refusal::TimedOut { body_timeout })),
        }
    }

    fn reject(&self, refusal: Refusal<'_>) -> EarlyResponse {
        (self.observer)(&refusal);
        Box::new(refusal.to_response())
    }
}

/// Applies `check` to `request`, and then to `alternative` if no signature matched.
fn check_either<R, T>(
    request: R,
    alternative: Option<R>,
    check: impl Fn(R) -> Result<T, Error>,
) -> Result<T, Error> {
    match (check(request), alternative) {
        (Err(Error::Mismatch), Some(alternative)) => check(alternative),
        (result, _) => result,
    }
}

fn build_challenge_response(verifier: &Verifier, headers: &HeaderMap) -> Option<Response<()>> {
    let challenge = headers.get(challenge::REQUEST_HEADER)?;
    let value = verifier.answer_challenge(challenge.as_bytes())?;
    let response = Response::builder().status(StatusCode::NO_CONTENT);
    response.header(challenge::RESPONSE_HEADER, value).body(()).ok()
}
