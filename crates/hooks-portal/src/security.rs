//! The middleware around every page: authentication, limits and CSRF checks on the request, and
//! security headers on the response.

use axum::body::Body;
use axum::extract::{Request, State};
use axum::http::{HeaderMap, HeaderValue, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use hooks_server::Error::RateLimited;
use serde::Deserialize;

use crate::error::{PageError, Result};
use crate::layout::render_error_page;
use crate::portal::Portal;
use crate::session::{CsrfToken, get_session_token};

const MAX_FORM_BYTES: usize = 256 << 10;
/// A form that anyone may send is too small to need memory from the budget.
const MAX_ANONYMOUS_FORM_BYTES: usize = 4 << 10;
const CONTENT_SECURITY_POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; \
    img-src 'self'; connect-src 'self'; form-action 'self'; base-uri 'none'";

#[derive(Deserialize)]
struct CsrfField {
    csrf: String,
}

pub(crate) async fn protect_request(
    State(portal): State<Portal>,
    request: Request,
    next: Next,
) -> Response {
    let mut response = run_request(&portal, request, next).await.into_response();
    if let Some(error) = response.extensions_mut().remove::<PageError>() {
        response = render_error_page(&portal, &error);
    }
    add_security_headers(&portal, response.headers_mut());
    response
}

/// Runs a request within its limits. With a valid session, the request gets the caller and the
/// budget as extensions.
async fn run_request(portal: &Portal, request: Request, next: Next) -> Result {
    let server = &portal.server;
    let (mut parts, body) = request.into_parts();
    let is_safe = parts.method.is_safe();
    if !is_safe && !is_same_origin(portal, &parts.headers) {
        return Err(PageError::CsrfMismatch);
    }
    let path = parts.uri.path().strip_prefix(&*portal.mount_path).unwrap_or_default();
    let is_public = matches!(path, "/sign-in" | "/enter") || path.starts_with("/assets/");
    let token = if is_public { "" } else { get_session_token(&parts.headers).unwrap_or_default() };
    let caller = match server.authenticate_request(token, &parts.extensions).await {
        // The way to the sign-in form must stay open to a browser with an expired cookie.
        Err(RateLimited { .. }) if matches!(path, "" | "/") => None,
        result => result?,
    };
    if is_safe && caller.is_none() {
        return Ok(next.run(Request::from_parts(parts, Body::empty())).await);
    }
    let is_session_change = matches!(path, "/sign-in" | "/sign-out");
    if caller.is_none() && !is_session_change {
        return Err(PageError::Unauthenticated);
    }

    let budget = server.admit_request(caller.as_ref(), None).await?;
    let mut form = Body::empty();
    if !is_safe {
        let max_bytes = if caller.is_some() { MAX_FORM_BYTES } else { MAX_ANONYMOUS_FORM_BYTES };
        let bytes = budget.read_settings(body, max_bytes).await?;
        // The sign-in form has no session to derive a CSRF token from.
        if path != "/sign-in" {
            check_csrf_token(token, &bytes)?;
        }
        if let Some(caller) = &caller
            && !is_session_change
        {
            server.count_change(caller, bytes.len())?;
        }
        form = bytes.into();
    }
    let Some(caller) = caller else { return Ok(next.run(Request::from_parts(parts, form)).await) };
    parts.extensions.insert(caller);
    parts.extensions.insert(budget.clone());
    let handle = move |request| next.clone().run(request);
    Ok(budget.run_handler(Request::from_parts(parts, form), handle).await?)
}

fn check_csrf_token(session_token: &str, form: &[u8]) -> Result<()> {
    if session_token.is_empty() {
        return Err(PageError::Unauthenticated);
    }
    let expected = CsrfToken::from_session_token(session_token);
    match serde_urlencoded::from_bytes::<CsrfField>(form) {
        Ok(form) if expected.matches(&form.csrf) => Ok(()),
        _ => Err(PageError::CsrfMismatch),
    }
}

/// Browsers send `Sec-Fetch-Site` only to secure origins, and `Origin` with every form.
fn is_same_origin(portal: &Portal, headers: &HeaderMap) -> bool {
    let get_header = |name| headers.get(name).map(|value| value.to_str().unwrap_or_default());
    match (get_header("sec-fetch-site"), get_header("origin")) {
        (Some(site), _) => site == "same-origin",
        (None, Some(origin)) => {
            origin.split_once("://").is_some_and(|(_, host)| Some(host) == get_header("host"))
                || portal.url().starts_with(&format!("{origin}/"))
        }
        (None, None) => true,
    }
}

fn add_security_headers(portal: &Portal, headers: &mut HeaderMap) {
    let origins = &portal.frame_ancestors;
    let ancestors = if origins.is_empty() { "'none'".into() } else { origins.join(" ") };
    let policy = format!("{CONTENT_SECURITY_POLICY}; frame-ancestors {ancestors}");
    let policy = HeaderValue::try_from(policy).expect("the origins were validated as ASCII");
    headers.insert(header::CONTENT_SECURITY_POLICY, policy);
    headers.insert(header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    // Under `no-referrer`, the portal's own forms would be sent with `Origin: null`.
    headers.insert(header::REFERRER_POLICY, HeaderValue::from_static("same-origin"));
    headers.entry(header::CACHE_CONTROL).or_insert(HeaderValue::from_static("no-store"));
}
