//! The transactional outbox: events that an application wrote in its own transaction, and that a
//! worker has not routed yet.

use std::sync::Arc;

use async_trait::async_trait;
use hooks_core::{Event, EventId, InvalidInput, StoredEvent, TenantId, TenantRef};

use crate::{Result, RoutedEvent, StoreError};

/// The largest payload that the outbox accepts. Its writers have no dispatcher to configure this.
pub const MAX_PAYLOAD_BYTES: usize = 4 << 20;

/// An optional capability: a table of unrouted events that applications can write to.
///
/// The outbox shares idempotency keys and uids with [`Queue::append`](crate::Queue::append), from
/// the moment that an event is written.
#[async_trait]
pub trait Outbox: Sync {
    /// Writes `event` for `tenant` as an application would, but in a transaction of its own.
    /// Returns the id that the store generated, or the first event's id if `event` repeats it.
    async fn write_outbox(
        &self,
        tenant: &TenantRef,
        event: &Event,
    ) -> Result<Result<EventId, Rejection>>;

    /// Returns the first unrouted events: at most `limit`, and none after their payloads total
    /// `max_bytes`. The events of one transaction are in write order, and precede those of any
    /// transaction that began after it committed.
    ///
    /// Workers poll this method, so it must not write, and its cost must not depend on the number
    /// of events already routed.
    async fn read_outbox(&self, limit: usize, max_bytes: usize) -> Result<Vec<Arc<StoredEvent>>>;

    /// Like `read_outbox`, but returns the first `tenant_limit` events of each tenant whose id is
    /// above `after`, in order of tenant. Workers call it only while the outbox has a backlog, to
    /// find the tenants that wait behind it, so its cost should not depend on that backlog.
    async fn read_outbox_by_tenant(
        &self,
        after: TenantId,
        tenant_limit: usize,
        limit: usize,
        max_bytes: usize,
    ) -> Result<Vec<Arc<StoredEvent>>>;

    /// Returns the event `id`, if it is still in the outbox.
    async fn get_outbox_event(&self, id: EventId) -> Result<Option<Arc<StoredEvent>>>;

    /// Moves `events` from the outbox to the queue, as by `append`. Returns the sequence number of
    /// each event that this call stored.
    ///
    /// The result is `None` for an event that is no longer in the outbox, for one routed by a stale
    /// revision, which remains, and for one whose tenant does not exist, which is deleted.
    async fn route_outbox(&self, events: &[RoutedEvent]) -> Result<Vec<Option<i64>>>;
}

/// Why the outbox rejected an event. Nothing was written, and the transaction can continue.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Rejection {
    /// The event is invalid.
    #[error(transparent)]
    Invalid(#[from] InvalidInput),
    /// The event has headers or transformation parameters, which may contain secrets that only a
    /// dispatcher can encrypt.
    #[error(
        "the outbox takes no headers or transformation parameters: set them on the endpoint, or use `Dispatcher::publish`"
    )]
    Headers,
    /// No tenant has this uid or id.
    #[error("there is no tenant {0:?}: create it, or register an endpoint for it, first")]
    UnknownTenant(String),
    /// The idempotency key belongs to the event with this id, which has different content.
    #[error("this idempotency key belongs to a different event, {0}: use a new key")]
    IdempotencyConflict(EventId),
    /// Another event has this uid.
    #[error("the uid {0:?} is taken: choose another")]
    UidTaken(String),
}

/// Why publishing in the application's transaction failed. `E` is its database library's error.
#[derive(Debug, thiserror::Error)]
pub enum PublishError<E> {
    /// The outbox rejected the event.
    #[error(transparent)]
    Refused(#[from] Rejection),
    /// A statement failed. Handle it like any other failed statement in the transaction.
    #[error(transparent)]
    Database(E),
}

/// Runs the checks on `tenant` and `event` that need no database. For store implementations.
pub fn validate_event(tenant: &TenantRef, event: &Event) -> Result<(), Rejection> {
    event.check(MAX_PAYLOAD_BYTES)?;
    if !event.headers.is_empty() || event.transformation_params.is_some() {
        return Err(Rejection::Headers);
    }
    // No uid has control characters, and a database may reject them in a query.
    if tenant.as_uid().is_some_and(|uid| uid.contains(char::is_control)) {
        return Err(create_unknown_tenant_error(tenant));
    }
    Ok(())
}

/// Converts the `status` and `id` that a store's SQL returns for `event` into a result.
///
/// | `status` | meaning |
/// |---|---|
/// | 0 | accepted as `id` |
/// | 1 | `tenant` does not exist |
/// | 2 | the idempotency key belongs to the different event `id` |
/// | 3 | the uid is taken |
pub fn map_write_status(
    tenant: &TenantRef,
    event: &Event,
    (status, id): (i32, Option<EventId>),
) -> Result<EventId, Rejection> {
    match (status, id) {
        (0, Some(id)) => Ok(id),
        (2, Some(first)) => Err(Rejection::IdempotencyConflict(first)),
        (3, _) => Err(Rejection::UidTaken(event.uid.clone().unwrap_or_default())),
        _ => Err(create_unknown_tenant_error(tenant)),
    }
}

pub(crate) fn create_unknown_tenant_error(tenant: &TenantRef) -> Rejection {
    Rejection::UnknownTenant(tenant.to_string().chars().take(512).collect())
}

/// Builds the result of [`Outbox::read_outbox`] from `rows`. For store implementations.
///
/// A row that cannot be decoded is `None`. It is skipped, and is an error only if the page would
/// otherwise be empty.
pub fn collect_page(
    rows: impl IntoIterator<Item = Result<Option<Arc<StoredEvent>>>>,
    max_bytes: usize,
) -> Result<Vec<Arc<StoredEvent>>> {
    let mut rows = rows.into_iter();
    let mut page = Vec::new();
    let mut total_bytes = 0;
    let mut has_undecodable_row = false;
    while total_bytes < max_bytes
        && let Some(row) = rows.next().transpose()?
    {
        match row {
            Some(stored) => {
                total_bytes += stored.event.payload.len();
                page.push(stored);
            }
            None => has_undecodable_row = true,
        }
    }
    if has_undecodable_row && page.is_empty() {
        let message = "a row of the outbox table cannot be decoded: repair or delete it";
        return Err(StoreError::Rejected(message.into()));
    }
    Ok(page)
}
