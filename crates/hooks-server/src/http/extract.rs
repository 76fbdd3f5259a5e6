//! Extractors for the body, the query and the idempotency key. Each rejects invalid input with a
//! 422 that locates the error.

use std::convert::Infallible;
use std::fmt::Display;
use std::marker::PhantomData;

use axum::body::Body;
use axum::extract::{FromRequest, FromRequestParts, Request};
use axum::http::HeaderValue;
use axum::http::request::Parts;
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde_path_to_error::Segment;

use super::admission::BufferedBody;
use super::error::{ApiError, Result};
use super::openapi::{Describe, Operation};
use super::state::RouteState;
use crate::limits::RequestBudget;
use crate::service::TenantService;

const MAX_IDEMPOTENCY_KEY_BYTES: usize = 256;
/// The memory for the messages of a batch beside their text, such as their ids and results.
const MAX_BATCH_OVERHEAD_BYTES: usize = 1 << 20;

/// A JSON object in the request body. An empty body is parsed as `{}`.
pub(crate) struct JsonBody<T>(pub(crate) T);

impl<T: DeserializeOwned + Send + 'static> FromRequest<RouteState> for JsonBody<T> {
    type Rejection = ApiError;

    async fn from_request(request: Request, state: &RouteState) -> Result<Self> {
        let (mut parts, _) = request.into_parts();
        let Ok(budget) = RequestBudget::from_request_parts(&mut parts, state).await;
        let body = parts.extensions.remove().map_or_default(|BufferedBody(body)| body);
        budget.run_sized(body.len(), move || parse_json(&body)).await.map(Self)
    }
}

/// The unread JSON body of a route that creates messages.
pub(crate) struct MessageBody<T>(Body, PhantomData<fn() -> T>);

impl<T, S: Sync> FromRequest<S> for MessageBody<T> {
    type Rejection = Infallible;

    async fn from_request(request: Request, _: &S) -> Result<Self, Infallible> {
        Ok(Self(request.into_body(), PhantomData))
    }
}

impl<T: DeserializeOwned + Send + 'static> MessageBody<T> {
    /// Reads and parses the body. The budget covers the result and the response.
    pub(crate) async fn read(self, tenant: &TenantService) -> Result<(T, RequestBudget)> {
        let budget = RequestBudget::new(tenant.server().clone(), tenant.share_key(), None);
        // A payload exists twice at most: with the body that it is copied from, and later with the
        // response that repeats it.
        let estimate_memory = |length: usize| {
            let overhead_bytes = length.saturating_mul(4).min(MAX_BATCH_OVERHEAD_BYTES);
            length.saturating_mul(2).saturating_add(overhead_bytes)
        };
        let limit = tenant.server().settings().body_limit;
        let body = budget.read_body(self.0, limit, estimate_memory).await?;
        let parsed = budget.run_sized(body.len(), move || parse_json(&body)).await?;
        Ok((parsed, budget))
    }
}

fn parse_json<T: DeserializeOwned>(body: &[u8]) -> Result<T> {
    let json = body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body);
    let json = if json.is_empty() { b"{}" } else { json.trim_ascii_start() };
    // Serde would also accept an array, as the fields in order.
    if !json.starts_with(b"{") {
        // Only one byte is quoted, since a body in another format may start with a secret.
        let start = json.get(..1).unwrap_or_default().escape_ascii();
        let message = format_args!("the body must be a JSON object, and starts with `{start}`");
        return Err(ApiError::invalid(["body"], message));
    }
    serde_json::from_slice(json).map_err(|error| {
        // Tracking the path is slow, so only an invalid body is parsed again with it.
        let deserializer = &mut serde_json::Deserializer::from_slice(json);
        match serde_path_to_error::deserialize::<_, T>(deserializer) {
            Err(error) => locate_error("body", &error),
            Ok(_) => ApiError::invalid(["body"], error),
        }
    })
}

/// The parsed query string.
pub(crate) struct Query<T>(pub(crate) T);

impl<T: DeserializeOwned, S: Sync> FromRequestParts<S> for Query<T> {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self> {
        let pairs = form_urlencoded::parse(parts.uri.query().unwrap_or_default().as_bytes());
        let query = serde_path_to_error::deserialize(serde_urlencoded::Deserializer::new(pairs));
        query.map(Self).map_err(|error| locate_error("query", &error))
    }
}

fn locate_error(root: &str, error: &serde_path_to_error::Error<impl Display>) -> ApiError {
    let path = error.path().iter().filter_map(|segment| match segment {
        Segment::Seq { index } => Some(index.to_string()),
        Segment::Map { key: name } | Segment::Enum { variant: name } => Some(name.clone()),
        Segment::Unknown => None,
    });
    ApiError::invalid([root.to_owned()].into_iter().chain(path), error.inner())
}

/// The `idempotency-key` header. An empty value counts as absent.
pub(crate) struct IdempotencyKey(Option<HeaderValue>);

impl IdempotencyKey {
    /// Returns the key, or a 422 if it is invalid.
    pub(crate) fn to_str(&self) -> Result<Option<&str>> {
        let Some(value) = &self.0 else { return Ok(None) };
        match value.to_str() {
            Ok(key) if key.len() <= MAX_IDEMPOTENCY_KEY_BYTES && !key.contains('\t') => {
                Ok(Some(key))
            }
            _ => Err(ApiError::invalid(
                ["header", "idempotency-key"],
                format_args!(
                    "the idempotency key must be at most 256 printable ASCII characters, and has \
                     {} bytes, of which {} are not printable",
                    value.len(),
                    value.as_bytes().iter().filter(|byte| !(b' '..=b'~').contains(byte)).count(),
                ),
            )),
        }
    }
}

impl<S: Sync> FromRequestParts<S> for IdempotencyKey {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self> {
        Ok(Self(parts.headers.remove("idempotency-key").filter(|value| !value.is_empty())))
    }
}

impl<T: JsonSchema> Describe for JsonBody<T> {
    fn describe(operation: &mut Operation<'_>) {
        operation.set_request_body::<T>();
    }
}

impl<T: JsonSchema> Describe for MessageBody<T> {
    fn describe(operation: &mut Operation<'_>) {
        operation.set_request_body::<T>();
    }
}

impl<T: JsonSchema> Describe for Query<T> {
    fn describe(operation: &mut Operation<'_>) {
        operation.add_query_parameters::<T>();
    }
}

// The document lists the header for every POST.
impl Describe for IdempotencyKey {}
