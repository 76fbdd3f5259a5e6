//! The page handlers. Each change to stored data is one call to [`hooks_server::service`].

pub(crate) mod catalog;
pub(crate) mod endpoint_form;
pub(crate) mod endpoints;
pub(crate) mod event;
pub(crate) mod events;
mod form;
mod listing;
pub(crate) mod operator;
pub(crate) mod replay;
pub(crate) mod sign_in;
pub(crate) mod signing;
