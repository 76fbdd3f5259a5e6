//! The embedded durable store of the hooks dispatcher: one SQLite file, and nothing to set up.
//!
//! ```no_run
//! # async fn open() -> Result<(), hooks_sqlite::OpenError> {
//! let store = hooks_sqlite::SqliteStore::open("hooks.db").await?;
//! # Ok(())
//! # }
//! ```
//!
//! A write is on disk before its call returns. One thread performs all writes, and commits the
//! queued calls in one transaction, so they share one fsync. Reads use separate connections. Any
//! number of processes on one machine may use the same file.

#![forbid(unsafe_code)]

mod catalog;
mod connection;
mod documents;
mod error;
mod event_log;
pub mod outbox;
mod payload_rows;
mod query;
mod queue;
mod retention;
mod rows;
mod store;

pub use self::error::{CloseError, OpenError};
pub use self::store::SqliteStore;
