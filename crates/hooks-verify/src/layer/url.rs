//! Reconstructs the URL that a request was sent to.

use alloc::format;
use alloc::string::String;

use http::request::Parts;
use http::uri::Scheme;
use http::{HeaderName, header};

use crate::Verifier;

/// Headers that show that a request passed through a proxy.
static PROXY_HEADERS: [HeaderName; 3] = [
    HeaderName::from_static("x-forwarded-proto"),
    HeaderName::from_static("x-forwarded-for"),
    header::FORWARDED,
];

/// The URL of a request, and a second one if its scheme is unknown.
#[derive(Default)]
pub(super) struct ReceivedUrls {
    pub(super) likely: String,
    pub(super) alternative: Option<String>,
}

impl ReceivedUrls {
    /// The URLs are empty if the scheme of `verifier` does not sign them.
    pub(super) fn from_request(parts: &Parts, verifier: &Verifier) -> Self {
        if !verifier.scheme.can_sign_url() {
            return Self::default();
        }
        let uri = &parts.uri;
        // A nested router strips its prefix from the URI.
        #[cfg(feature = "axum")]
        let uri = parts.extensions.get::<axum::extract::OriginalUri>().map_or(uri, |full| &full.0);
        // `Host` is parsed as an authority. Otherwise a `/` or `#` in it could spoof the request's
        // path.
        let host = || parts.headers.get(header::HOST)?.as_bytes().try_into().ok();
        let path = uri.path();
        let (separator, query) = uri.query().map_or(("", ""), |query| ("?", query));
        let Some(authority) = uri.authority().cloned().or_else(host) else {
            return Self { likely: [path, separator, query].concat(), alternative: None };
        };
        let build_url = |scheme| format!("{scheme}://{authority}{path}{separator}{query}");
        if uri.scheme() == Some(&Scheme::HTTPS) || verifier.policy.public_url.is_some() {
            return Self { likely: build_url("https"), alternative: None };
        }
        // TLS may have ended in this server or in a proxy, and a request need not show it. The
        // headers decide only which scheme is tried first, so forging them gains nothing.
        let is_proxied = PROXY_HEADERS.iter().any(|name| parts.headers.contains_key(name));
        let [first, second] = if is_proxied { ["https", "http"] } else { ["http", "https"] };
        Self { likely: build_url(first), alternative: Some(build_url(second)) }
    }
}
