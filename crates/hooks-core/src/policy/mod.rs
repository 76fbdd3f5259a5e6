//! The decisions of the dispatcher, as functions of the model and the time.
//!
//! These functions store nothing. A sender calls the methods of `Dispatcher` instead.

pub(crate) mod authentication;
pub(crate) mod cached_endpoint;
pub mod clock_step;
pub mod diagnosis;
pub mod endpoint;
mod filter_fingerprints;
pub mod health;
pub mod payload_filter;
pub mod repair;
pub mod retention;
pub mod retry;
pub(crate) mod routes;
pub mod task;
pub mod validation;
