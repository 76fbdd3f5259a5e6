//! Web pages where customers and operators see and repair deliveries, as an axum router.
//!
//! The pages are rendered on the server, with their assets built in, and make no request to any
//! other origin. They call the same [service layer](hooks_server::service) as the API, which need
//! not be mounted or compiled with them.
//!
//! ```
//! use std::time::Duration;
//! use hooks_portal::{Grant, Portal};
//!
//! # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let dispatcher = hooks_dispatch::testing::TestKit::new().await?.dispatcher;
//! let portal = Portal::embedded(dispatcher, "https://example.com/settings/webhooks")?;
//! let app = axum::Router::new().merge(portal.router());
//!
//! // Send a customer who has signed in to your application here.
//! let link = portal.link_for("acme", &Grant::full(), Duration::from_hours(1)).await?;
//! assert!(link.starts_with("https://example.com/settings/webhooks/enter#"));
//! # Ok(()) }
//! ```

#![forbid(unsafe_code)]

mod assets;
mod error;
mod flash;
mod layout;
mod pages;
mod portal;
mod router;
mod security;
mod session;
mod view;

pub use hooks_server::service::{Capability, Grant};

pub use self::portal::{Portal, SetupError};
