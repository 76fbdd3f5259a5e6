//! The axum state of one route.

use axum::extract::FromRef;

use crate::server::Server;
use crate::service::Capability;

/// The token that a route requires.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Access {
    /// No token.
    Public,
    /// The admin token, or a portal token with this capability for the application in the path.
    Portal(Capability),
    /// The admin token.
    Admin,
    /// The admin token. The route reads its own body, under the larger limit for payloads.
    Publisher,
}

#[derive(Clone)]
pub(crate) struct RouteState {
    pub(super) server: Server,
    pub(super) access: Access,
}

impl FromRef<RouteState> for Server {
    fn from_ref(state: &RouteState) -> Self {
        state.server.clone()
    }
}
