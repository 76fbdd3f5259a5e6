//! The transport against scripted receivers on real loopback sockets.
#![allow(clippy::unwrap_used)]

mod connecting;
#[cfg(target_os = "linux")]
mod curl;
mod disclosure;
mod dns;
mod endpoint_tls;
mod http2;
#[cfg(unix)]
mod process;
mod proxy;
mod requests;
mod resolver_outage;
mod responses;
mod reuse;
mod support;
mod tls;
