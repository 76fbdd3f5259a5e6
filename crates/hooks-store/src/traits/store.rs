//! The trait that combines the required traits and gives access to the optional ones.

use crate::{
    Catalog, Documents, EventLog, History, Notifications, Outbox, Queue, Result, Statistics,
    StoreError,
};

/// A storage backend for a dispatcher: the four required traits, and optional capabilities.
///
/// A store with no optional capability needs only `impl Store for MyStore {}`. To offer one,
/// implement its trait and override its accessor to return `Ok(self)`. An accessor does no I/O, and
/// returns the same result for the lifetime of the store.
///
/// | accessor | if it returns [`StoreError::Unsupported`] |
/// |---|---|
/// | [`outbox`](Self::outbox) | workers do not poll for events written in application transactions |
/// | [`event_log`](Self::event_log) | `hooks-stream` and publishing with a checkpoint return the error |
/// | [`statistics`](Self::statistics) | operator queries and activity queries return the error |
/// | [`notifications`](Self::notifications) | workers on other nodes find new work at their next poll |
pub trait Store: Catalog + Queue + History + Documents + Send + Sync + 'static {
    /// Returns the store's [`Outbox`], or [`StoreError::Unsupported`].
    fn outbox(&self) -> Result<&dyn Outbox> {
        Err(StoreError::Unsupported("outbox"))
    }

    /// Returns the store's [`EventLog`], or [`StoreError::Unsupported`].
    fn event_log(&self) -> Result<&dyn EventLog> {
        Err(StoreError::Unsupported("event_log"))
    }

    /// Returns the store's [`Statistics`], or [`StoreError::Unsupported`].
    fn statistics(&self) -> Result<&dyn Statistics> {
        Err(StoreError::Unsupported("statistics"))
    }

    /// Returns the store's [`Notifications`], or [`StoreError::Unsupported`].
    fn notifications(&self) -> Result<&dyn Notifications> {
        Err(StoreError::Unsupported("notifications"))
    }
}
