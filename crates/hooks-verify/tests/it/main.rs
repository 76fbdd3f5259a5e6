//! Tests through the public interface.
//!
//! Fixed signatures were computed with Python's `hmac` and `cryptography`.

#![allow(clippy::unwrap_used, reason = "helpers outside `#[test]` functions fail by panicking too")]

mod batches;
mod dedup;
mod differential;
mod explain;
mod key_files;
mod layer;
mod native;
mod providers;
mod python;
mod recipes;
mod rfc9421;
mod secrets;
mod standard;
mod support;
mod tenants;
