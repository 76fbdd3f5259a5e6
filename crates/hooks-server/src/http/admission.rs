//! The middleware that authorizes a request, and runs it within its limits. The routes that create
//! messages do without it, to save its allocations: see [`MessageBody`](super::MessageBody).

use axum::body::{Body, Bytes};
use axum::extract::{FromRequestParts, Request, State};
use axum::http::Method;
use axum::http::request::Parts;
use axum::middleware::Next;
use axum::response::Response;

use super::auth::Authorized;
use super::error::Result;
use super::state::{Access, RouteState};
use crate::limits::RequestBudget;
use crate::service::Capability;

/// The body limit of routes that do not publish. It is twice the size of the largest event type,
/// and low because parsed JSON takes many times its length in memory.
const MAX_BODY_BYTES: usize = 512 << 10;

/// A request extension with the body that the middleware has read.
#[derive(Clone)]
pub(super) struct BufferedBody(pub(super) Bytes);

pub(super) async fn admit_request(
    State(RouteState { server, access }): State<RouteState>,
    authorized: Authorized,
    mut request: Request,
    next: Next,
) -> Result<Response> {
    let budget = server.admit_request(Some(authorized.caller()), authorized.tenant()).await?;
    let mut body = Bytes::new();
    if matches!(*request.method(), Method::POST | Method::PUT | Method::PATCH) {
        let max_bytes = server.settings().body_limit.min(MAX_BODY_BYTES);
        let unread = std::mem::replace(request.body_mut(), Body::empty());
        body = budget.read_settings(unread, max_bytes).await?;
    }
    // Logging out needs no capability, and stays possible.
    if !request.method().is_safe() && access != Access::Portal(Capability::ViewBase) {
        server.count_change(authorized.caller(), body.len())?;
    }
    request.extensions_mut().insert(authorized);
    request.extensions_mut().insert(budget.clone());
    request.extensions_mut().insert(BufferedBody(body));
    Ok(budget.run_handler(request, move |request| next.clone().run(request)).await?)
}

impl FromRequestParts<RouteState> for RequestBudget {
    type Rejection = std::convert::Infallible;

    async fn from_request_parts(
        parts: &mut Parts,
        _: &RouteState,
    ) -> Result<Self, Self::Rejection> {
        Ok(parts.extensions.get().cloned().expect("the route has the admission middleware"))
    }
}
