//! Builds the headers and body of a job's signed request.

use std::fmt::{self, Display, Write};
use std::sync::Arc;

use bytes::Bytes;
use hooks_verify::{Message, SignError};
use http::header::{AUTHORIZATION, CONTENT_TYPE, DATE, InvalidHeaderValue, USER_AGENT};
use http::{HeaderMap, HeaderName, HeaderValue, Method, Uri};

use crate::model::event::DEFAULT_CONTENT_TYPE;
use crate::policy::validation::check_endpoint_config;
use crate::request::batch::compute_batch_id;
use crate::request::signing::Signers;
use crate::scheduler::{Job, Route};
use crate::{
    ArrayOrConcatenation, BatchSerializer, Endpoint, EndpointUrl, Event, EventId, HeaderNames,
    Headers, InvalidInput, Signing, Timestamp, UnsignedRequest,
};

/// Builds signed requests with a dispatcher's settings.
#[derive(Clone, Debug)]
pub struct RequestBuilder {
    /// The names of the contract's headers.
    pub names: HeaderNames,
    /// The `User-Agent`, unless a custom header replaces it.
    pub user_agent: HeaderValue,
    /// Whether to repeat the Standard Webhooks headers under their `svix-*` names.
    pub svix_headers: bool,
    /// The serializer of batch bodies.
    pub serializer: Arc<dyn BatchSerializer>,
}

impl Default for RequestBuilder {
    fn default() -> Self {
        Self {
            names: HeaderNames::default(),
            user_agent: HeaderValue::from_static(concat!("hooks/", env!("CARGO_PKG_VERSION"))),
            svix_headers: false,
            serializer: Arc::new(ArrayOrConcatenation),
        }
    }
}

/// A request that lacks only its signature. It does not borrow its job, so that another thread can
/// sign it.
pub struct PreparedRequest {
    route: Arc<Route>,
    /// The delivery's id or the batch's.
    id: String,
    /// The event of an unbatched request. Schemes other than the native one sign its id instead.
    event: Option<EventId>,
    /// The request's method.
    pub method: Method,
    /// The request's URL, without credentials.
    pub uri: Uri,
    /// The request's headers.
    pub headers: HeaderMap,
    /// The request's body.
    pub body: Bytes,
}

impl PreparedRequest {
    /// The number of bytes that signing may hash: the body, once for each secret.
    pub fn count_hashed_bytes(&self) -> usize {
        self.body.len() * (1 + self.route.endpoint.retired_secrets.len())
    }
}

/// Omits everything that may be secret.
impl fmt::Debug for PreparedRequest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PreparedRequest").field("id", &self.id).finish_non_exhaustive()
    }
}

/// A request could not be built. Validation at registration and publishing makes this rare.
#[derive(Debug, thiserror::Error)]
#[error("the request could not be built: {0}")]
pub struct BuildRequestError(String);

impl From<InvalidHeaderValue> for BuildRequestError {
    fn from(_: InvalidHeaderValue) -> Self {
        Self("its event type or content type is not a legal header value".into())
    }
}

impl From<SignError> for BuildRequestError {
    fn from(error: SignError) -> Self {
        Self(error.to_string())
    }
}

impl RequestBuilder {
    /// Rejects header names that conflict with each other or with a reserved header.
    pub fn check(&self) -> Result<(), InvalidInput> {
        let defaults = HeaderNames::default();
        let mut seen = Headers::default();
        // Custom headers may have these names, but the dispatcher writes them too.
        seen.set(USER_AGENT.as_str(), "")?;
        seen.set(AUTHORIZATION.as_str(), "")?;
        for (name, default) in self.names.all().into_iter().zip(defaults.all()) {
            seen.check_reserved_names(&[name])?;
            if name != default {
                seen.set(name.as_str(), "")?;
            }
        }
        Ok(())
    }

    /// Checks the settings, headers and secrets of `endpoint`.
    pub fn check_endpoint(&self, endpoint: &Endpoint) -> Result<(), InvalidInput> {
        check_endpoint_config(&endpoint.config)?;
        endpoint.config.headers.check_reserved_names(&self.names.all())?;
        Signers::new(endpoint, &self.names).map(drop)
    }

    /// Checks the fields and headers of `event`, with a payload of at most `payload_limit` bytes.
    pub fn check_event(&self, event: &Event, payload_limit: usize) -> Result<(), InvalidInput> {
        event.check(payload_limit)?;
        event.headers.check_reserved_names(&self.names.all())
    }

    /// Checks what a transformation made of `request`, with a body of at most `payload_limit` bytes.
    pub fn check_transformed(
        &self,
        request: &UnsignedRequest,
        payload_limit: usize,
    ) -> Result<(), InvalidInput> {
        request.check(payload_limit)?;
        request.headers.check_reserved_names(&self.names.all())
    }

    /// Builds the request for `job`, up to its signature. `transformed` is the result of the
    /// endpoint's transformation, if it has one.
    pub fn build_request(
        &self,
        job: &Job,
        transformed: Option<&UnsignedRequest>,
    ) -> Result<PreparedRequest, BuildRequestError> {
        let first =
            job.events().next().ok_or_else(|| BuildRequestError("it has no event".into()))?;
        let config = &job.endpoint().config;
        let mut headers = HeaderMap::with_capacity(8);
        headers.insert(USER_AGENT, self.user_agent.clone());
        if transformed.is_none_or(|request| request.url.has_same_origin(&config.url)) {
            first.headers.copy_to(&mut headers);
            add_custom_headers(&mut headers, &config.url, &config.headers);
        }
        if job.events().all(|event| event.event_type == first.event_type) {
            headers.insert(&self.names.event, HeaderValue::from_str(&first.event_type)?);
        }
        let format_delivery_id = || job.deliveries().next().map(format_id).unwrap_or_default();
        let (id, content_type, body) = if let Some(request) = transformed {
            add_custom_headers(&mut headers, &request.url, &request.headers);
            (format_delivery_id(), &*request.content_type, request.body.clone())
        } else if job.is_batch() {
            headers.insert(&self.names.batch, format_batch_header(job).try_into()?);
            let body = self.serializer.serialize(&job.events().collect::<Vec<_>>());
            (
                compute_batch_id(job.deliveries()),
                self.serializer.content_type(&first.content_type),
                body,
            )
        } else {
            (format_delivery_id(), &*first.content_type, first.payload.clone())
        };
        headers.insert(CONTENT_TYPE, encode_content_type(content_type)?);
        let url = transformed.map_or(&config.url, |request| &request.url);
        Ok(PreparedRequest {
            route: job.route.clone(),
            id,
            event: if job.is_batch() { None } else { job.first_event().map(|stored| stored.id) },
            method: transformed.map_or(Method::POST, |request| request.method.clone()),
            uri: url.uri().clone(),
            headers,
            body,
        })
    }

    /// Adds the id and signature headers to `request`, with the timestamp `now`.
    pub fn sign_request(
        &self,
        request: &mut PreparedRequest,
        now: Timestamp,
    ) -> Result<(), BuildRequestError> {
        let PreparedRequest { route, id, event, method, uri, headers, body } = request;
        let create_signers = || Signers::new(&route.endpoint, &self.names);
        let signers = route.signers.get_or_init(create_signers).as_ref();
        let signer = signers.map_err(|error| BuildRequestError(error.to_string()))?.get_signer(now);
        let signing = &route.endpoint.config.signing;
        if let (Signing::Native, Some(signer)) = (signing, signer) {
            return Ok(signer.sign(&Message::new(id, now.as_secs(), body), headers)?);
        }

        headers.insert(&self.names.delivery, HeaderValue::from_str(id)?);
        let Some(signer) = signer else { return Ok(()) };
        if signing.covers_date() {
            headers.insert(DATE, httpdate::fmt_http_date(now.into()).try_into()?);
        }
        let event_id = event.map(format_id);
        let url = if let Signing::Rfc9421(_) = signing { uri.to_string() } else { String::new() };
        let mut message =
            Message::new(event_id.as_ref().unwrap_or(id), now.as_secs(), body).url(&url);
        message.method = method.as_str();
        signer.sign(&message, headers)?;
        if self.svix_headers && matches!(signing, Signing::Standard(_)) {
            for (name, alias) in SVIX_ALIASES {
                if let Some(value) = headers.get(name).cloned() {
                    headers.insert(HeaderName::from_static(alias), value);
                }
            }
        }
        Ok(())
    }
}

/// Adds the credentials of `url`, and then `custom`, which takes precedence.
fn add_custom_headers(headers: &mut HeaderMap, url: &EndpointUrl, custom: &Headers) {
    if let Some(credentials) = url.authorization() {
        headers.insert(AUTHORIZATION, credentials.clone());
    }
    custom.copy_to(headers);
}

const SVIX_ALIASES: [(&str, &str); 3] = [
    ("webhook-id", "svix-id"),
    ("webhook-timestamp", "svix-timestamp"),
    ("webhook-signature", "svix-signature"),
];

/// Like `to_string`, but allocates once.
fn format_id(id: impl Display) -> String {
    let mut text = String::with_capacity(48);
    write!(text, "{id}").ok();
    text
}

fn encode_content_type(content_type: &str) -> Result<HeaderValue, InvalidHeaderValue> {
    match content_type {
        DEFAULT_CONTENT_TYPE => Ok(HeaderValue::from_static(DEFAULT_CONTENT_TYPE)),
        other => other.try_into(),
    }
}

/// Formats the `Webhook-Batch` header of `job`, such as `dlv_…:120,dlv_…:87`.
fn format_batch_header(job: &Job) -> String {
    let mut list = String::new();
    for (id, event) in job.deliveries().zip(job.events()) {
        let comma = if list.is_empty() { "" } else { "," };
        write!(list, "{comma}{id}:{}", event.payload.len()).ok();
    }
    list
}
