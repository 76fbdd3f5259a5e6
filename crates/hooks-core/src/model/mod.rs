//! The data model. `hooks-dispatch` re-exports most of these types, so each public method here is
//! part of the sender's API. Operations that only the dispatcher or a store performs are functions
//! in [`crate::policy`].

pub(crate) mod attempt;
pub(crate) mod delivery;
pub(crate) mod endpoint;
pub(crate) mod event;
pub(crate) mod event_summary;
pub(crate) mod filter;
pub(crate) mod headers;
pub(crate) mod health;
pub(crate) mod id;
pub(crate) mod invalid;
pub mod log;
pub(crate) mod notice;
pub(crate) mod oauth;
pub(crate) mod ordering_key;
pub(crate) mod outcome;
pub(crate) mod payload_filter;
pub(crate) mod pem;
pub(crate) mod repair;
pub(crate) mod retry_policy;
pub(crate) mod routing;
pub mod sealed_headers;
pub(crate) mod secret;
pub(crate) mod signing;
pub(crate) mod stats;
pub(crate) mod task;
pub(crate) mod tenant;
pub(crate) mod text;
pub(crate) mod time;
pub(crate) mod transformation;
pub(crate) mod url;
pub(crate) mod why;
