//! The traits that a store of the hooks dispatcher implements, and the in-memory store.
//!
//! A [`Store`] implements four required traits:
//!
//! | trait | stores |
//! |---|---|
//! | [`Catalog`] | tenants and endpoints |
//! | [`Queue`] | new events, unfinished deliveries, and the leases of workers |
//! | [`History`] | events, deliveries and attempts, until they are pruned |
//! | [`Documents`] | small opaque records, such as tasks and keys |
//!
//! It may also offer the optional capabilities [`Outbox`], [`EventLog`], [`Statistics`] and
//! [`Notifications`].
//!
//! These rules apply to every method, unless its documentation says otherwise:
//!
//! - A call is atomic, and durable when it returns. A call that fails or is cancelled has been
//!   applied completely or not at all.
//! - A store contains no policy and reads no clock. States and times are arguments.
//! - Strings and payloads are stored, compared and sorted byte for byte.
//! - A method that takes a slice accepts an empty one. A `limit` may be 0 or `usize::MAX`.
//!
//! A store depends on no other hooks crate: the types that the traits name are in [`model`]. The
//! feature `testing` adds the conformance suite, `conformance_tests!`, and fault injection.

#![forbid(unsafe_code)]

pub mod columns;
mod error;
mod memory;
pub mod model;
mod seek;
#[cfg(feature = "testing")]
pub mod testing;
mod traits;

pub use async_trait::async_trait;
pub use bytes::Bytes;

pub use self::error::{Result, StoreError};
pub use self::memory::MemoryStore;
pub use self::seek::Seek;
pub use self::traits::catalog::{
    Catalog, EndpointRecord, Revision, Snapshot, TenantRecord, WriteResult,
};
pub use self::traits::documents::{Document, DocumentId, Documents};
pub use self::traits::event_log::{
    CheckpointResult, EventLog, LogAppendResult, LogColumns, LogPage, LogRead,
};
pub use self::traits::history::{AttemptScope, History};
pub use self::traits::notifications::{NodeId, Notifications};
pub use self::traits::outbox::{self, Outbox};
pub use self::traits::prune::{PruneResult, PruneStep};
pub use self::traits::queue::{AppendResult, Queue, RoutedEvent};
pub use self::traits::statistics::{QueueHead, Statistics};
pub use self::traits::store::Store;
