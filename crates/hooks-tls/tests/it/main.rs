//! The TLS client against real servers, compared with curl.

#![allow(clippy::unwrap_used, reason = "a panic fails the test")]

mod certificates;
mod handshakes;
mod identity;
mod support;
mod tampering;
