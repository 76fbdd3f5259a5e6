//! The redaction of an endpoint's URL, its headers and its receiver's responses for a caller.

use axum::body::Bytes;
use hooks_dispatch::{Attempt, Endpoint, EndpointUrl, FailureKind, Outcome, Why};

use super::caller::{Caller, Capability};

const SENSITIVE_HEADER_SUBSTRINGS: [&str; 6] =
    ["auth", "cookie", "key", "password", "secret", "token"];

/// Replaces a response body that cannot be checked for credentials.
const HIDDEN_BODY: &str = "[hidden: it may hold credentials that the endpoint had then]";

/// Whether the value of the custom header `name` is write-only: no caller may read it back.
pub fn is_sensitive_header(name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    SENSITIVE_HEADER_SUBSTRINGS.iter().any(|substring| name.contains(substring))
}

impl Caller {
    /// Returns the whole `url` if the caller may see secrets, and otherwise only its origin, since
    /// a path or query often holds a token.
    pub fn redact_url(&self, url: &EndpointUrl) -> String {
        if self.can_view_secrets() { url.expose().to_owned() } else { format_origin(url) }
    }

    /// Like [`redact_url`](Self::redact_url), but never with a user name or password. Use it
    /// wherever the URL only identifies an endpoint.
    pub fn format_display_url(&self, url: &EndpointUrl) -> String {
        if self.can_view_secrets() { url.to_string() } else { format_origin(url) }
    }

    /// Whether the caller may read the value of the custom header `name`.
    pub fn can_view_header(&self, name: &str) -> bool {
        self.can_view_secrets() && !is_sensitive_header(name)
    }

    /// Returns the outcome of `attempt` as the caller may see it. `endpoint` is `None` if it was
    /// deleted. The endpoint's present credentials are redacted for every caller, and one who may
    /// not see secrets gets only the origin of a `Location`.
    pub fn redact_outcome(&self, endpoint: Option<&Endpoint>, attempt: &Attempt) -> Outcome {
        let mut outcome = attempt.outcome.clone();
        // Only version 0.1 recorded no URL.
        if attempt.url_version.is_none() {
            outcome = self.hide_unredacted_parts(endpoint, attempt);
        }
        if !self.can_view_secrets()
            && let Outcome::Answered(response) = &mut outcome
        {
            // A relative `Location` has no origin, and is omitted.
            let location = response.location.take().and_then(|text| text.parse().ok());
            response.location = location.as_ref().map(format_origin);
        }
        match endpoint {
            Some(endpoint) => endpoint.redact(outcome),
            None => outcome,
        }
    }

    /// Returns `why` with its last attempt as [the caller may see it](Self::redact_outcome).
    pub fn redact_why(&self, endpoint: Option<&Endpoint>, mut why: Why) -> Why {
        if let Why::Failed { last: Some(attempt), .. } | Why::Retrying { last: Some(attempt), .. } =
            &mut why
        {
            attempt.outcome = self.redact_outcome(endpoint, attempt);
        }
        why
    }

    /// Version 0.1 stored responses with the credentials that they echoed, and failures with the
    /// addresses and names of the operator's network.
    fn hide_unredacted_parts(&self, endpoint: Option<&Endpoint>, attempt: &Attempt) -> Outcome {
        let is_customer = self.tenant().is_some();
        let has_same_credentials =
            endpoint.is_some_and(|endpoint| endpoint.updated_at <= attempt.at);
        match (attempt.outcome.clone(), attempt.outcome.failure()) {
            (_, Some(FailureKind::Dns | FailureKind::Blocked)) if is_customer => Outcome::failed(
                FailureKind::Dns,
                "the host name does not resolve to a permitted address",
            ),
            (_, Some(kind @ (FailureKind::Connect | FailureKind::Tls))) if is_customer => {
                Outcome::failed(kind, "no connection to the host could be opened")
            }
            (Outcome::Answered(mut response), _)
                if !has_same_credentials && is_customer && !response.body.is_empty() =>
            {
                response.body = Bytes::from_static(HIDDEN_BODY.as_bytes());
                Outcome::Answered(response)
            }
            (outcome, _) => outcome,
        }
    }

    fn can_view_secrets(&self) -> bool {
        self.has_capability(Capability::ViewEndpointSecret)
    }
}

/// Returns the scheme, the host and any non-default port, such as `https://example.com:8443`.
pub(super) fn format_origin(url: &EndpointUrl) -> String {
    let scheme = url.uri().scheme_str().unwrap_or_default();
    let authority = url.uri().authority().map_or("", |authority| authority.as_str());
    format!("{scheme}://{authority}")
}

/// Returns the percent-encoded `user:password` part of `url`, if it has one.
pub fn get_userinfo(url: &EndpointUrl) -> Option<&str> {
    // The URL is normalized: it has a path, and any `/` or `@` in its credentials is encoded.
    let (_, rest) = url.expose().split_once("://")?;
    let (authority, _) = rest.split_once('/')?;
    authority.rsplit_once('@').map(|(userinfo, _)| userinfo)
}
