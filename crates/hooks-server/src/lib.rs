//! The Svix HTTP API over a [`Dispatcher`](hooks_dispatch::Dispatcher), as an axum router.
//!
//! An application is a tenant, a message is an event, and a channel is a topic.
//!
//! ```no_run
//! use hooks_dispatch::{Dispatcher, MemoryStore};
//! use hooks_server::{AdminToken, ConnectionLimits, Metrics, Server, Settings, serve};
//!
//! # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let mut settings = Settings::new(AdminToken::generate().parse()?, "http://127.0.0.1:8071")?;
//! // Install the recorder first: the dispatcher registers its metrics when it is built.
//! settings.metrics = Some(Metrics::install()?);
//!
//! let dispatcher = Dispatcher::builder(MemoryStore::new()).build().await?;
//! let worker = dispatcher.start_worker();
//! let server = Server::new(dispatcher, settings);
//! let background_tasks = server.start_chores();
//!
//! let listener = tokio::net::TcpListener::bind("127.0.0.1:8071").await?;
//! let interrupted = async { drop(tokio::signal::ctrl_c().await) };
//! serve(listener, server.router(), ConnectionLimits::default(), interrupted).await;
//!
//! drop(background_tasks);
//! worker.shutdown(std::time::Duration::from_secs(15)).await;
//! # Ok(()) }
//! ```
//!
//! [`service`] has the operations that the API and the portal both offer. `wire` has the request
//! and response bodies that a client of the operator's routes needs.
//!
//! # Features
//!
//! | feature | default | adds |
//! |---|---|---|
//! | `api` | yes | the router, `serve`, operational webhooks, and everything that needs JSON Schema validation: publishing and editing event types |
//! | `prometheus` | yes | `Metrics`, the exporter behind `/metrics`. It enables `api` |
//!
//! Without `api`, a function that validates does not exist, so validation is never skipped.

#![forbid(unsafe_code)]

#[cfg(feature = "api")]
mod api;
#[cfg(feature = "api")]
mod background;
mod documents;
mod error;
#[cfg(feature = "api")]
mod health;
#[cfg(feature = "api")]
mod http;
mod limits;
#[cfg(feature = "api")]
mod operations;
#[cfg(feature = "prometheus")]
mod prometheus;
mod server;
pub mod service;
mod settings;
pub mod shared;
#[cfg(feature = "api")]
mod validation;
#[cfg(feature = "api")]
pub mod wire;

#[cfg(feature = "api")]
pub use self::background::Chores;
pub use self::error::{Error, ErrorClass, Result};
#[cfg(feature = "api")]
pub use self::http::{ConnectionLimits, serve};
pub use self::limits::RateLimit;
#[cfg(feature = "prometheus")]
pub use self::prometheus::Metrics;
pub use self::server::Server;
pub use self::settings::{AdminToken, Settings};
