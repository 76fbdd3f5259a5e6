//! Converts a [`Request`] into the message of each version of HTTP.

use hooks_core::{Failure, FailureKind};
use http::header::{
    ACCEPT, CONNECTION, CONTENT_LENGTH, HOST, TE, TRANSFER_ENCODING, UPGRADE, USER_AGENT,
};
use http::uri::Scheme;
use http::{HeaderMap, HeaderName, HeaderValue, Method, Uri, Version};

use crate::Request;
use crate::failure::create_failure_from_error;
use crate::http1::Http1Request;
use crate::origin::Origin;

const DEFAULT_USER_AGENT: &str = concat!("hooks/", env!("CARGO_PKG_VERSION"));

/// The connection-specific headers that RFC 9113 forbids, and `Host`, which `:authority` replaces.
static HTTP1_ONLY_HEADERS: [HeaderName; 6] = [
    CONNECTION,
    HOST,
    HeaderName::from_static("keep-alive"),
    HeaderName::from_static("proxy-connection"),
    TE,
    UPGRADE,
];

/// The connection adds `Host`.
pub(crate) fn build_http1_request(method: Method, request: &Request) -> Http1Request {
    let mut headers = build_headers(request);
    // hyper would trust the caller's length, and leaves out that of an empty body.
    if request.body.is_empty() {
        headers.insert(CONTENT_LENGTH, HeaderValue::from_static("0"));
    } else {
        headers.remove(CONTENT_LENGTH);
    }
    let uri = request.uri.path_and_query().cloned().map(Uri::from).unwrap_or_default();
    build_message(method, uri, headers, request.body.clone().into())
}

/// Returns the head only.
pub(crate) fn build_http2_request(
    method: Method,
    request: &Request,
    origin: &Origin,
) -> Result<http::Request<()>, Failure> {
    let mut headers = build_headers(request);
    headers.insert(CONTENT_LENGTH, request.body.len().into());
    for name in &HTTP1_ONLY_HEADERS {
        headers.remove(name);
    }
    headers.values_mut().for_each(trim_header_value);
    // `Display` adds the `/` that a URL such as `https://host?query` lacks.
    let uri = Uri::builder()
        .scheme(Scheme::HTTPS)
        .authority(origin.build_host_header()?.as_bytes())
        .path_and_query(
            request.uri.path_and_query().map_or_else(|| "/".into(), ToString::to_string),
        )
        .build()
        .map_err(|error| create_failure_from_error(FailureKind::Dns, "parsing the URL", &error))?;
    let mut head = build_message(method, uri, headers, ());
    *head.version_mut() = Version::HTTP_2;
    Ok(head)
}

fn build_headers(request: &Request) -> HeaderMap {
    let mut headers = request.headers.clone();
    headers.remove(TRANSFER_ENCODING);
    headers.entry(USER_AGENT).or_insert(const { HeaderValue::from_static(DEFAULT_USER_AGENT) });
    // Common firewall rules reject a request without it.
    headers.entry(ACCEPT).or_insert(const { HeaderValue::from_static("*/*") });
    headers
}

/// An HTTP/1.1 receiver ignores whitespace around a value. In HTTP/2 it is a protocol error.
fn trim_header_value(value: &mut HeaderValue) {
    let trimmed = value.as_bytes().trim_ascii();
    if trimmed.len() < value.len()
        && let Ok(mut trimmed) = HeaderValue::from_bytes(trimmed)
    {
        trimmed.set_sensitive(value.is_sensitive());
        *value = trimmed;
    }
}

fn build_message<B>(method: Method, uri: Uri, headers: HeaderMap, body: B) -> http::Request<B> {
    let mut request = http::Request::new(body);
    *request.method_mut() = method;
    *request.uri_mut() = uri;
    *request.headers_mut() = headers;
    request
}
