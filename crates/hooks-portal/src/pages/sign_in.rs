//! Signing in with a link or the admin token, and signing out.

use std::time::Duration;

use askama::Template;
use axum::Form;
use axum::extract::State;
use axum::http::{Extensions, HeaderMap};
use axum::response::{IntoResponse, Redirect, Response};
use hooks_server::service::Caller;
use serde::Deserialize;

use super::form::FormErrors;
use crate::error::{PageError, Result};
use crate::layout::Layout;
use crate::portal::Portal;
use crate::session::{Session, build_cookie_header, get_session_token};

const OPERATOR_SESSION_LIFETIME: Duration = Duration::from_hours(12);

#[derive(Template)]
#[template(path = "open_link.html")]
struct OpenLinkPage<'a> {
    base_path: &'a str,
}

#[derive(Template)]
#[template(path = "sign_in.html")]
struct SignInPage<'a> {
    base_path: &'a str,
    errors: &'a FormErrors,
}

#[derive(Deserialize)]
pub(crate) struct SignInForm {
    token: String,
    #[serde(default)]
    by_link: bool,
}

pub(crate) async fn redirect_home(
    State(portal): State<Portal>,
    session: Result<Session>,
) -> Result {
    match session {
        Ok(session) => Ok(redirect_to_start_page(&portal, &session.caller).into_response()),
        Err(PageError::Unauthenticated) => Ok(redirect_to_sign_in(&portal).into_response()),
        Err(error) => Err(error),
    }
}

/// A link's token is in its fragment, which only the script can read. The script posts it to
/// [`sign_in`] at another path: if an error were shown at this path, the next link would differ
/// only in its fragment, and the browser would not reload the page.
pub(crate) async fn open_link(State(portal): State<Portal>) -> Response {
    Layout::new(&portal, "Opening").render_page(&OpenLinkPage { base_path: &portal.base_path })
}

pub(crate) async fn show_form(State(portal): State<Portal>) -> Response {
    render_form(&portal, &FormErrors::default())
}

pub(crate) async fn sign_in(
    State(portal): State<Portal>,
    extensions: Extensions,
    Form(form): Form<SignInForm>,
) -> Result {
    let tokens = portal.server.tokens();
    let token = form.token.trim();
    let (caller, token) = match portal.server.authenticate_request(token, &extensions).await? {
        // The admin token itself is never stored in a browser.
        Some(Caller::Admin) => {
            (Caller::Operator, tokens.issue_operator(OPERATOR_SESSION_LIFETIME).await?)
        }
        Some(caller) => (caller, token.to_owned()),
        None if form.by_link => return Err(PageError::Unauthenticated),
        None => {
            let mut errors = FormErrors::default();
            errors.add("token", "That is not this server's admin token.");
            return Ok(render_form(&portal, &errors));
        }
    };
    let cookie = build_cookie_header(&portal, Some(&token));
    Ok((cookie, redirect_to_start_page(&portal, &caller)).into_response())
}

pub(crate) async fn sign_out(
    State(portal): State<Portal>,
    session: Result<Session>,
    headers: HeaderMap,
) -> Result {
    if session.is_ok() {
        portal.server.tokens().revoke(get_session_token(&headers).unwrap_or_default()).await?;
    }
    Ok((build_cookie_header(&portal, None), redirect_to_sign_in(&portal)).into_response())
}

fn render_form(portal: &Portal, errors: &FormErrors) -> Response {
    let page = SignInPage { base_path: &portal.base_path, errors };
    errors.set_status(Layout::new(portal, "Sign in").render_page(&page))
}

fn redirect_to_sign_in(portal: &Portal) -> Redirect {
    Redirect::to(&format!("{}/sign-in", portal.base_path))
}

fn redirect_to_start_page(portal: &Portal, caller: &Caller) -> Redirect {
    Redirect::to(&match caller.tenant() {
        Some(tenant) => format!("{}/t/{tenant}/endpoints", portal.base_path),
        None => format!("{}/operator", portal.base_path),
    })
}
