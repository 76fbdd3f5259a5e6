//! The data of the in-memory store.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use foldhash::HashMap;
use hooks_core::log::LogId;
use hooks_core::{DeliveryStats, EndpointId, EventId, Routing, StatsKey, StoredEvent, TenantId};
use parking_lot::Mutex;
use tokio::sync::broadcast;

use super::deliveries::EndpointDeliveries;
use super::document_table::DocumentTable;
use super::leases::LeaseTable;
use super::log::MemoryLog;
use crate::{
    EndpointRecord, EventLog, NodeId, Notifications, Outbox, Result, Revision, Statistics, Store,
    TenantRecord,
};

/// A store whose data is lost when the process exits: for tests, and for events that need not
/// survive a restart. It offers every optional capability. Clones share the same data.
#[derive(Clone)]
pub struct MemoryStore {
    pub(super) state: Arc<Mutex<State>>,
    notifications: broadcast::Sender<NodeId>,
}

#[derive(Default)]
pub(super) struct State {
    pub(super) tenants: BTreeMap<TenantId, TenantEntry>,
    pub(super) tenant_uids: HashMap<String, TenantId>,
    pub(super) endpoint_tenants: HashMap<EndpointId, TenantId>,
    pub(super) events: BTreeMap<EventId, EventEntry>,
    pub(super) event_indexes: HashMap<TenantId, EventIndex>,
    pub(super) deliveries: HashMap<EndpointId, EndpointDeliveries>,
    pub(super) max_sequence_number: i64,
    pub(super) leases: LeaseTable,
    pub(super) documents: DocumentTable,
    pub(super) logs: HashMap<LogId, MemoryLog>,
    /// The store has no clock, so outbox ids count from 1, and sort in write order.
    pub(super) outbox: BTreeMap<EventId, Arc<StoredEvent>>,
    pub(super) last_outbox_id: EventId,
    /// Each value has the tenant of the key's endpoint, which may since have been removed.
    pub(super) activity: BTreeMap<StatsKey, (Option<TenantId>, DeliveryStats)>,
}

pub(super) struct TenantEntry {
    pub(super) record: TenantRecord,
    pub(super) endpoints: BTreeMap<EndpointId, EndpointRecord>,
    pub(super) endpoint_uids: HashMap<String, EndpointId>,
    /// The revision at which an endpoint was last removed.
    pub(super) last_removal: Revision,
}

pub(super) struct EventEntry {
    pub(super) event: Arc<StoredEvent>,
    /// The endpoints that have a delivery of the event, sorted.
    pub(super) endpoints: Vec<EndpointId>,
    pub(super) routing: Routing,
}

/// The indexes on one tenant's events. `keys` and `uids` also cover the outbox.
#[derive(Default)]
pub(super) struct EventIndex {
    pub(super) ids: BTreeSet<EventId>,
    pub(super) keys: HashMap<String, EventId>,
    pub(super) uids: HashMap<String, EventId>,
}

impl MemoryStore {
    /// Creates an empty store.
    pub fn new() -> Self {
        Self { state: Arc::default(), notifications: broadcast::Sender::new(16) }
    }
}

impl Default for MemoryStore {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for MemoryStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("MemoryStore").finish_non_exhaustive()
    }
}

impl Store for MemoryStore {
    fn outbox(&self) -> Result<&dyn Outbox> {
        Ok(self)
    }

    fn event_log(&self) -> Result<&dyn EventLog> {
        Ok(self)
    }

    fn statistics(&self) -> Result<&dyn Statistics> {
        Ok(self)
    }

    fn notifications(&self) -> Result<&dyn Notifications> {
        Ok(self)
    }
}

#[async_trait]
impl Notifications for MemoryStore {
    async fn notify(&self, sender: NodeId) -> Result<()> {
        // Sending fails only if there is no subscriber.
        self.notifications.send(sender).ok();
        Ok(())
    }

    fn subscribe(&self) -> broadcast::Receiver<NodeId> {
        self.notifications.subscribe()
    }
}
