//! Builds a signed request, and redacts credentials from its response.

pub(crate) mod batch;
pub(crate) mod builder;
pub(crate) mod header_names;
pub mod oauth;
pub(crate) mod redaction;
pub(crate) mod signing;
