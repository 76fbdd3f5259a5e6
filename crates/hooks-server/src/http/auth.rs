//! The extractors that authenticate and authorize a request.

use axum::extract::{FromRequestParts, RawPathParams};
use axum::http::header::AUTHORIZATION;
use axum::http::request::Parts;
use axum::http::{HeaderMap, StatusCode};

use super::error::{ApiError, Result};
use super::state::{Access, RouteState};
use crate::service::{Caller, TenantService, parse_tenant_ref};

/// The caller of a request, who has the route's [`Access`].
#[derive(Clone)]
pub(super) enum Authorized {
    /// The path has no `app_id`.
    Global(Caller),
    /// The path has an `app_id`, which the caller may access.
    Tenant(TenantService),
}

impl Authorized {
    pub(super) fn caller(&self) -> &Caller {
        match self {
            Self::Global(caller) => caller,
            Self::Tenant(tenant) => tenant.caller(),
        }
    }

    pub(super) fn tenant(&self) -> Option<&TenantService> {
        match self {
            Self::Global(_) => None,
            Self::Tenant(tenant) => Some(tenant),
        }
    }
}

impl FromRequestParts<RouteState> for Authorized {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, state: &RouteState) -> Result<Self> {
        // Except on the routes that create messages, middleware has authorized the request.
        if let Some(authorized) = parts.extensions.remove() {
            return Ok(authorized);
        }
        let params = RawPathParams::from_request_parts(parts, state).await;
        let params = params.map_err(|_| {
            let path = parts.uri.path();
            ApiError::invalid(["path"], format_args!("the path {path:?} must decode to UTF-8"))
        })?;
        let mut app_id = None;
        for (name, value) in &params {
            if value.is_empty() {
                return Err(ApiError::not_found(format_args!("path parameter {name} is empty")));
            } else if name == "app_id" {
                app_id = Some(value);
            }
        }

        let token = get_bearer_token(&parts.headers);
        let Some(caller) = state.server.authenticate_request(token, &parts.extensions).await?
        else {
            let detail = "send a valid token, as `Authorization: Bearer <token>`";
            return Err(ApiError::new(StatusCode::UNAUTHORIZED, "authentication_failed", detail));
        };
        match state.access {
            Access::Public => {}
            Access::Portal(capability) => caller.require_capability(capability)?,
            Access::Admin | Access::Publisher => caller.require_admin()?,
        }
        Ok(match app_id {
            Some(id) => Self::Tenant(state.server.open_tenant(caller, parse_tenant_ref(id)).await?),
            None => Self::Global(caller),
        })
    }
}

impl FromRequestParts<RouteState> for Caller {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, state: &RouteState) -> Result<Self> {
        Ok(Authorized::from_request_parts(parts, state).await?.caller().clone())
    }
}

/// Extracts the application in the path. A path without one addresses the operations tenant.
impl FromRequestParts<RouteState> for TenantService {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, state: &RouteState) -> Result<Self> {
        Ok(match Authorized::from_request_parts(parts, state).await? {
            Authorized::Global(caller) => state.server.open_operations_tenant(caller)?,
            Authorized::Tenant(tenant) => tenant,
        })
    }
}

/// Returns the token in the `Authorization` header, or an empty string if there is none.
pub(crate) fn get_bearer_token(headers: &HeaderMap) -> &str {
    let header = headers.get(AUTHORIZATION).and_then(|value| value.to_str().ok());
    match header.and_then(|text| text.split_once(' ')) {
        Some((scheme, token)) if scheme.eq_ignore_ascii_case("bearer") => token.trim(),
        _ => "",
    }
}
