//! OAuth 2.0 access tokens for endpoints. `hooks_core::oauth` has the messages.
//!
//! One worker leases an endpoint, so one token request at a time on each node is one in all.

pub(crate) mod cache;
pub(crate) mod refresh_tokens;
pub(crate) mod renewal;
mod token_request;
