//! Fixtures shared by the tests, fault runs and benchmarks. This crate is not published.
//!
//! | module | provides | feature |
//! |---|---|---|
//! | [`openssl`] | certificates that the `openssl` command generates | |
//! | `receiver` | an HTTP server that records requests and responds as configured | `receiver` |
//! | [`server_process`] | a `hooks serve` child process | |
//! | `store_fixture` | an empty store of each kind, and `test_every_store!` | `stores` |
//! | [`tcp_proxy`] | a proxy that delays, discards or disconnects traffic | |
//! | [`tcp_server`] | a loopback listener with a task for each connection | |
//! | [`wait_until()`] | polling with a timeout | |
//!
//! Use it from a crate's `tests/` directory. The unit tests of `hooks-core`, `hooks-store` and the
//! backends must not use it: they compile a second copy of their crate, whose types differ from
//! the ones here. It does not depend on `hooks-dispatch` or on any crate built on that.

pub mod openssl;
#[cfg(feature = "receiver")]
pub mod receiver;
pub mod server_process;
#[cfg(feature = "stores")]
pub mod store_fixture;
pub mod tcp_proxy;
pub mod tcp_server;
mod wait_until;

pub use self::wait_until::{WAIT_TIMEOUT, try_wait_until, wait_until};
