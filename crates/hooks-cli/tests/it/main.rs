//! Runs the binary as a user would. The fixed signature was computed with `openssl dgst`.

#![allow(clippy::unwrap_used, reason = "helpers outside `#[test]` functions fail by panicking too")]

mod client;
mod cluster;
mod credentials;
mod deploy;
mod filters;
mod help;
mod key_files;
mod limits;
mod listen;
mod operate;
mod receiver;
mod retention;
mod send;
mod serve;
mod server;
mod shutdown;
mod sign;
mod store;
mod support;
mod transformations;
mod verify;
