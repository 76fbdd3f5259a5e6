//! Event sources for a hooks dispatcher: event logs, exactly-once processors, and notifications of
//! [`changes`] to resources.
//!
//! An application appends its events to a [`Log`]. A [`Processor`] reads them from a [`Source`],
//! filters, transforms or splits them, and writes the results to another log or publishes them. Its
//! checkpoint commits atomically with its outputs, so it can be stopped at any moment.
//!
//! ```
//! use futures_util::TryStreamExt;
//! use hooks_dispatch::{Dispatcher, Event, MemoryStore};
//! use hooks_stream::{Processor, Streams};
//!
//! # #[tokio::main] async fn main() -> Result<(), hooks_stream::Error> {
//! let store = MemoryStore::new();
//! let dispatcher = Dispatcher::builder(store.clone()).build().await?;
//! let orders = Streams::new(store).log("orders")?;
//! orders.append("shop", [r#"{"paid": 42}"#, r#"{"viewed": 43}"#]).await?;
//!
//! let webhooks = || {
//!     Processor::stateless("order-webhooks", &dispatcher, |order| {
//!         let paid = order.payload().starts_with(br#"{"paid""#);
//!         Ok(paid.then(|| Event::new("order.paid", order.payload().clone())))
//!     })
//! };
//! let published: Vec<_> = webhooks().run(orders.source().until_end()).try_collect().await?;
//! assert_eq!(published.len(), 1);
//! let again: Vec<_> = webhooks().run(orders.source().until_end()).try_collect().await?;
//! assert!(again.is_empty());
//! # Ok(()) }
//! ```

#![forbid(unsafe_code)]

pub mod changes;
mod error;
mod log;
mod prefetch;
mod processor;
mod reader;
mod source;

pub use hooks_core::log::{AggregateId, EmitterId, LogId, LoggedEvent, VectorTime};

pub use self::error::{Error, LogicError, Result};
pub use self::log::{Log, NewEvent, Streams};
pub use self::processor::{Processor, Target};
pub use self::source::Source;
