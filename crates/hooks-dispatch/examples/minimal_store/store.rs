//! The store's tables. Every call locks them once, which makes it atomic.

use std::collections::BTreeMap;
use std::ops::RangeBounds;
use std::sync::{Mutex, MutexGuard};

use hooks_store::model::{
    Attempt, AttemptId, Delivery, DeliveryId, EndpointId, EventId, LowWatermarks, QueueKind,
    QueuedDelivery, StoredEvent, TenantId, Timestamp, WorkerId,
};
use hooks_store::{
    Document, DocumentId, EndpointRecord, Revision, RoutedEvent, Seek, Store, TenantRecord,
};

#[derive(Default)]
pub(crate) struct MinimalStore(Mutex<Tables>);

/// The store offers no optional capability, so it overrides no accessor.
impl Store for MinimalStore {}

impl MinimalStore {
    pub(crate) fn lock(&self) -> MutexGuard<'_, Tables> {
        self.0.lock().expect("no store call panics")
    }
}

#[derive(Default)]
pub(crate) struct Tables {
    pub(crate) tenants: BTreeMap<TenantId, TenantRecord>,
    pub(crate) endpoints: BTreeMap<EndpointId, EndpointRecord>,
    /// For each tenant, the revision at which it last lost an endpoint.
    pub(crate) last_removals: BTreeMap<TenantId, Revision>,

    pub(crate) events: BTreeMap<EventId, RoutedEvent>,
    /// A delivery is in either `unfinished` or `ended`.
    pub(crate) unfinished: BTreeMap<DeliveryId, QueuedDelivery>,
    pub(crate) ended: BTreeMap<DeliveryId, Delivery>,
    pub(crate) attempts: BTreeMap<AttemptId, Attempt>,
    pub(crate) max_sequence_number: i64,

    pub(crate) workers: BTreeMap<WorkerId, WorkerRow>,
    pub(crate) leases: BTreeMap<EndpointId, LeaseRow>,

    pub(crate) documents: BTreeMap<DocumentId, Document>,
    pub(crate) max_document_revision: Revision,
}

pub(crate) struct WorkerRow {
    pub(crate) epoch: u32,
    pub(crate) until: Timestamp,
    pub(crate) load: u32,
}

/// The lease state of one endpoint, as the documentation of `Queue` describes it.
#[derive(Default)]
pub(crate) struct LeaseRow {
    pub(crate) tenant: TenantId,
    pub(crate) owner: Option<WorkerId>,
    pub(crate) watermarks: LowWatermarks,
    pub(crate) changed: bool,
    pub(crate) not_before: Timestamp,
    pub(crate) due_computed_at: Timestamp,
}

/// Returns the page of `rows` that `seek` selects. Each row is paired with its id.
pub(crate) fn select_page<Id: Ord, T>(
    rows: impl Iterator<Item = (Id, T)>,
    seek: Seek<Id>,
) -> Vec<T> {
    let mut rows: Vec<_> = rows.filter(|(id, _)| seek.contains(id)).collect();
    rows.sort_by(|(left, _), (right, _)| left.cmp(right));
    if seek.newest_first {
        rows.reverse();
    }
    rows.into_iter().take(seek.limit).map(|(_, row)| row).collect()
}

impl Tables {
    pub(crate) fn iter_blocked(
        &self,
        endpoint: EndpointId,
    ) -> impl Iterator<Item = &QueuedDelivery> {
        let rows = self.unfinished.iter().filter(move |(id, _)| id.endpoint == endpoint);
        rows.map(|(_, queued)| queued).filter(|queued| queued.queue == QueueKind::Blocked)
    }

    pub(crate) fn iter_events(&self, tenant: TenantId) -> impl Iterator<Item = &StoredEvent> {
        let events = self.events.values().map(|routed| &*routed.event);
        events.filter(move |stored| stored.tenant == tenant)
    }
}
