//! The steps of one request: transform, authenticate, sign and send.

use std::sync::Arc;

use hooks_core::oauth::AccessToken;
use hooks_core::scheduler::Job;
use hooks_core::{BuildRequestError, FailureKind, Outcome, PreparedRequest, UnsignedRequest};
use hooks_transport::{EndpointTls, Request, SendContext};
use http::StatusCode;
use http::header::AUTHORIZATION;

use crate::config::Config;
use crate::dispatcher::Shared;
use crate::oauth::renewal::get_token;
use crate::{TransformContext, TransformError};

/// Signing more than this would delay the other requests of the executor's task, so it moves to
/// another thread, in the tenant's turn.
const MAX_INLINE_HASHED_BYTES: usize = 256 << 10;

/// Returns the redacted outcome of `job`, or `None` if its transformation cancelled it.
pub(super) async fn run_request(shared: &Arc<Shared>, job: &mut Job) -> Option<Outcome> {
    if job.endpoint().config.get_enabled_transformation().is_none() {
        return Some(authenticate_and_send(shared, job, None).await);
    }
    // Boxed, so that the future of an untransformed request stays small.
    Box::pin(transform_and_send(shared, job)).await
}

async fn transform_and_send(shared: &Arc<Shared>, job: &mut Job) -> Option<Outcome> {
    let endpoint = job.endpoint();
    let transformation = endpoint.config.get_enabled_transformation()?;
    let context = TransformContext {
        endpoint,
        transformation,
        event: job.first_event()?,
        max_body_bytes: shared.config.payload_limit,
    };
    let outcome = match shared.config.transform_request(context).await {
        Ok(None) => return None,
        Ok(Some(request)) if job.reserve_body(request.body.len()) => {
            return Some(authenticate_and_send(shared, job, Some(&request)).await);
        }
        Ok(Some(_)) => Outcome::failed(FailureKind::Local, "the body waits for memory"),
        Err(error @ TransformError::Failed(_)) => {
            Outcome::failed(FailureKind::Transformation, error.to_string())
        }
        Err(error @ TransformError::Unavailable(_)) => {
            Outcome::failed(FailureKind::Local, error.to_string())
        }
    };
    Some(job.redact(None, None, outcome))
}

async fn authenticate_and_send(
    shared: &Arc<Shared>,
    job: &Job,
    transformed: Option<&UnsignedRequest>,
) -> Outcome {
    if job.needs_access_token(transformed) {
        Box::pin(send_with_token(shared, job, transformed)).await
    } else {
        send_request(shared, job, transformed, None).await
    }
}

/// After a 401, sends the request once more with a new token. An at-most-once request is not
/// written twice, even then, but the next one gets a new token.
async fn send_with_token(
    shared: &Arc<Shared>,
    job: &Job,
    transformed: Option<&UnsignedRequest>,
) -> Outcome {
    let mut may_resend = !job.is_at_most_once();
    loop {
        let cached = match get_token(shared, job).await {
            Ok(cached) => cached,
            Err(failure) => return Outcome::Failed(failure),
        };
        let outcome = send_request(shared, job, transformed, Some(&cached.token)).await;
        match outcome.status() {
            Some(StatusCode::UNAUTHORIZED) => {
                if cached.mark_rejected(shared.config.clocks.monotonic.now()) && may_resend {
                    may_resend = false;
                    continue;
                }
            }
            Some(_) => cached.mark_accepted(),
            None => {}
        }
        return outcome;
    }
}

async fn send_request(
    shared: &Shared,
    job: &Job,
    transformed: Option<&UnsignedRequest>,
    token: Option<&AccessToken>,
) -> Outcome {
    let response = match build_signed_request(shared, job, transformed, token).await {
        Ok(PreparedRequest { method, uri, headers, body, .. }) => {
            let endpoint = job.endpoint();
            let url = transformed.map_or(&endpoint.config.url, |request| &request.url);
            let mut context = SendContext::new(endpoint.tenant);
            context.method = method;
            context.tls = EndpointTls::select(endpoint, url);
            let timeout = shared.config.timeout;
            let request =
                Request { uri, headers, body, timeout, may_resend: !job.is_at_most_once() };
            shared.send_request(request, context)
        }
        Err(error) => return Outcome::failed(FailureKind::Protocol, error.to_string()),
    };
    job.redact(transformed, token, response.await)
}

async fn build_signed_request(
    shared: &Shared,
    job: &Job,
    transformed: Option<&UnsignedRequest>,
    token: Option<&AccessToken>,
) -> Result<PreparedRequest, BuildRequestError> {
    let Config { request_builder, clocks, .. } = &shared.config;
    let mut request = request_builder.build_request(job, transformed)?;
    if let Some(token) = token {
        request.headers.insert(AUTHORIZATION, token.authorization.clone());
    }
    if request.count_hashed_bytes() <= MAX_INLINE_HASHED_BYTES {
        request_builder.sign_request(&mut request, clocks.wall.now())?;
        return Ok(request);
    }
    let request_builder = request_builder.clone();
    let clock = clocks.wall.clone();
    let sign = move || request_builder.sign_request(&mut request, clock.now()).map(|()| request);
    Box::pin(shared.resources.run_blocking(job.endpoint().tenant.into(), sign)).await
}
