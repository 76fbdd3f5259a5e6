//! The PostgreSQL store for the hooks webhook dispatcher.
//!
//! ```no_run
//! # async fn example() -> Result<(), hooks_postgres::ConnectError> {
//! let store = hooks_postgres::PostgresStore::connect("postgres://app@localhost/shop").await?;
//! # Ok(())
//! # }
//! ```
//!
//! All data is in the schema `hooks`, which is created on first use. Each store call is one
//! statement that calls one SQL function, so it takes one round trip, no transaction stays open
//! between calls, and it works through a pooler in transaction mode. `src/queue/mod.rs` explains
//! the queue tables.

#![forbid(unsafe_code)]

mod builder;
mod catalog;
mod connection;
mod documents;
mod error;
mod event_log;
mod migrate;
mod notifications;
pub mod outbox;
mod query;
mod queue;
mod sql;
mod staging;
mod store;
#[cfg(feature = "testing")]
pub mod testing;

pub use self::builder::Builder;
pub use self::error::ConnectError;
pub use self::store::PostgresStore;
