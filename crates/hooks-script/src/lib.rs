//! Runs untrusted JavaScript as a dispatcher's [`Transformer`](hooks_dispatch::Transformer).
//!
//! ```no_run
//! use hooks_dispatch::{Dispatcher, EndpointConfig, MemoryStore, Transformation};
//! use hooks_script::JavaScript;
//!
//! # #[tokio::main] async fn main() -> Result<(), hooks_dispatch::Error> {
//! let scripts = JavaScript::new("hooks-script-engine");
//! let dispatcher = Dispatcher::builder(MemoryStore::new()).transformer(scripts).build().await?;
//! let code = "function handler(webhook) { delete webhook.payload.email; return webhook; }";
//! let config = EndpointConfig::new("https://example.com/hooks")?;
//! dispatcher.register(config.transformation(Transformation::new(code))).await?;
//! # Ok(()) }
//! ```
//!
//! # Isolation
//!
//! Scripts run in QuickJS, which has no I/O, in child processes that have no environment and can
//! open no file or socket. A process is the only way to stop a built-in function that does not
//! return, and a crash of the engine ends only that process. Each script of each tenant has a
//! QuickJS runtime of its own.
//!
//! ```text
//!                      +--> fast pool: 10 ms of CPU, 16 MiB --> result
//! transform --> tenant |        | over a limit: the tenant is slow for a minute
//!               slow?  |        v
//!                      +--> slow pool: 1 s of CPU, 128 MiB ---> result or failure
//! ```
//!
//! Tenants take turns in each pool. An endless loop costs the fast pool 10 ms, once, so scripts that
//! finish quickly never wait behind those that do not.

#![cfg(unix)]
#![forbid(unsafe_code)]

mod engine;
mod javascript;
mod pool;
mod process;
mod protocol;
mod script;

pub use self::engine::run_engine;
pub use self::javascript::JavaScript;
