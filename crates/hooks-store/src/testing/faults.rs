//! A store wrapper that injects faults, for testing the callers of a store.

use std::fmt;
use std::ops::Range;
use std::pin::Pin;
use std::sync::Arc;

use async_trait::async_trait;
use hooks_core::log::{Entry, LogId};
use hooks_core::queue::{
    HealthUpdate, LeaseReply, LeaseRequest, QueueRead, QueuedDelivery, Session, Settlement,
};
use hooks_core::{
    Attempt, AttemptId, Delivery, DeliveryCounts, DeliveryId, DeliveryStats, DeliveryStatus,
    EndpointId, EventId, EventSummary, Period, Requeue, StoredEvent, TenantId, TenantRef,
    Timestamp, WorkerId,
};
use tokio::sync::broadcast;

use crate::outbox::{Outbox, Rejection};
use crate::{
    AppendResult, AttemptScope, Catalog, CheckpointResult, Document, DocumentId, Documents,
    EndpointRecord, EventLog, History, LogAppendResult, LogPage, LogRead, NodeId, Notifications,
    PruneResult, PruneStep, Queue, QueueHead, Result, Revision, RoutedEvent, Seek, Snapshot,
    Statistics, Store, StoreError, TenantRecord, WriteResult,
};

type BoxFuture = Pin<Box<dyn Future<Output = ()> + Send>>;

/// The fault to inject into one call.
pub enum Fault {
    /// The call fails without reaching the store.
    Reject,
    /// The call is applied, and then returns an error.
    LoseReply,
    /// The call reaches the store after this future completes.
    Stall(BoxFuture),
    /// The call is applied, and returns after this future completes.
    StallReply(BoxFuture),
    /// The call fails without reaching the store. For `update_leases` and `settle`, this function
    /// also receives a copy of the call, which is applied if it is awaited later.
    Postpone(Box<dyn FnOnce(BoxFuture) + Send>),
}

/// Wraps a store, and passes the method name of each call to a closure that chooses a fault. It
/// offers the same capabilities as the wrapped store.
///
/// ```
/// use std::sync::Arc;
/// use hooks_store::MemoryStore;
/// use hooks_store::testing::{Fault, FaultyStore};
///
/// let never_saves = FaultyStore::new(Arc::new(MemoryStore::new()), |method| {
///     (method == "settle").then_some(Fault::Reject)
/// });
/// ```
pub struct FaultyStore {
    store: Arc<dyn Store>,
    choose_fault: Box<dyn Fn(&'static str) -> Option<Fault> + Send + Sync>,
}

impl FaultyStore {
    /// Wraps `store`. A call for which `choose_fault` returns `None` is forwarded unchanged.
    pub fn new(
        store: Arc<dyn Store>,
        choose_fault: impl Fn(&'static str) -> Option<Fault> + Send + Sync + 'static,
    ) -> Self {
        Self { store, choose_fault: Box::new(choose_fault) }
    }

    async fn call_with_fault<T>(
        &self,
        method: &'static str,
        call: impl Future<Output = Result<T>>,
        clone_call: impl FnOnce() -> Option<BoxFuture>,
    ) -> Result<T> {
        let create_error =
            || StoreError::Unavailable(format!("a fault was injected into {method}"));
        match (self.choose_fault)(method) {
            None => call.await,
            Some(Fault::Reject) => Err(create_error()),
            Some(Fault::LoseReply) => call.await.and(Err(create_error())),
            Some(Fault::Stall(stall)) => {
                stall.await;
                call.await
            }
            Some(Fault::StallReply(stall)) => {
                let reply = call.await;
                stall.await;
                reply
            }
            Some(Fault::Postpone(postpone)) => {
                if let Some(call) = clone_call() {
                    postpone(call);
                }
                Err(create_error())
            }
        }
    }
}

/// Implements a store trait by forwarding each listed method through `call_with_fault`. `via` names
/// the accessor of an optional capability. Items after the list are copied into the `impl`.
macro_rules! forward {
    ($trait:ident via $accessor:ident { $(fn $method:ident($($arg:ident: $type:ty),*) -> $output:ty;)* }) => {
        #[async_trait]
        impl $trait for FaultyStore {
            $(async fn $method(&self, $($arg: $type),*) -> Result<$output> {
                let call = self.store.$accessor()?.$method($($arg),*);
                self.call_with_fault(stringify!($method), call, || None).await
            })*
        }
    };
    ($trait:ident { $(fn $method:ident($($arg:ident: $type:ty),*) -> $output:ty;)* } $($plain:item)*) => {
        #[async_trait]
        impl $trait for FaultyStore {
            $(async fn $method(&self, $($arg: $type),*) -> Result<$output> {
                self.call_with_fault(stringify!($method), self.store.$method($($arg),*), || None).await
            })*
            $($plain)*
        }
    };
}

forward!(Catalog {
    fn put_tenant(tenant: &TenantRecord) -> WriteResult;
    fn remove_tenant(tenant: TenantId) -> bool;
    fn find_tenant(uid: &str) -> Option<TenantId>;
    fn list_tenants(seek: Seek<TenantId>) -> Vec<TenantRecord>;
    fn get_snapshots(known: &[(TenantId, Revision)], max_bytes: usize) -> Vec<Snapshot>;
    fn put_endpoint(endpoint: &EndpointRecord) -> WriteResult;
    fn remove_endpoint(tenant: TenantId, endpoint: EndpointId) -> bool;
    fn find_endpoint(tenant: TenantId, uid: &str) -> Option<EndpointId>;
    fn list_endpoints(tenant: TenantId, seek: Seek<EndpointId>) -> Vec<EndpointRecord>;
    fn list_endpoint_ids(tenant: TenantId, seek: Seek<EndpointId>) -> Vec<EndpointId>;
    fn get_endpoints(ids: &[(TenantId, EndpointId)], max_bytes: usize) -> Vec<Option<EndpointRecord>>;
    fn count_endpoints(tenant: TenantId) -> u64;
} fn is_durable(&self) -> bool {
    self.store.is_durable()
});

forward!(Documents {
    fn get_documents(ids: &[DocumentId]) -> Vec<Option<Document>>;
    fn put_document(document: &Document) -> Option<Revision>;
    fn remove_document(id: &DocumentId, revision: Option<Revision>) -> bool;
    fn list_documents(kind: &'static str, tenant: Option<TenantId>, seek: Seek<&str>) -> Vec<Document>;
    fn list_all_documents(kind: &'static str, after: Option<(Option<TenantId>, &str)>, limit: usize) -> Vec<Document>;
    fn remove_expired_documents(now: Timestamp, limit: usize) -> usize;
    fn remove_tenant_documents(tenant: TenantId, limit: usize) -> usize;
});

forward!(EventLog via event_log {
    fn append_log(log: &LogId, entries: &[Arc<Entry>], checkpoint: Option<&Document>) -> Option<LogAppendResult>;
    fn read_log(read: &LogRead) -> LogPage;
    fn truncate_log(log: &LogId, before: u64, limit: usize) -> usize;
    fn append_with_checkpoint(events: &[RoutedEvent], checkpoint: &Document) -> CheckpointResult;
});

forward!(Queue {
    fn requeue(tenant: TenantId, endpoint: EndpointId, entries: &[Requeue]) -> Vec<bool>;
    fn cancel(tenant: TenantId, endpoint: EndpointId, events: &[EventId], now: Timestamp) -> Vec<bool>;
    fn append(events: &[RoutedEvent]) -> Vec<AppendResult>;
    fn join(worker: WorkerId, until: Timestamp) -> ();
    fn leave(worker: WorkerId) -> ();
    fn read_queues(reads: &[QueueRead]) -> Vec<Vec<QueuedDelivery>>;
} async fn update_leases(&self, request: &LeaseRequest) -> Result<LeaseReply> {
    self.call_with_fault("update_leases", self.store.update_leases(request), || {
        let store = self.store.clone();
        let request = request.clone();
        Some(Box::pin(async move { drop(store.update_leases(&request).await) }))
    }).await
} async fn settle(&self, session: Session, settlements: &[Settlement], healths: &[HealthUpdate]) -> Result<Vec<bool>> {
    self.call_with_fault("settle", self.store.settle(session, settlements, healths), || {
        let store = self.store.clone();
        let settlements = settlements.to_vec();
        let healths = healths.to_vec();
        Some(Box::pin(async move { drop(store.settle(session, &settlements, &healths).await) }))
    }).await
});

forward!(Outbox via outbox {
    fn write_outbox(tenant: &TenantRef, event: &hooks_core::Event) -> Result<EventId, Rejection>;
    fn read_outbox(limit: usize, bytes: usize) -> Vec<Arc<StoredEvent>>;
    fn read_outbox_by_tenant(after: TenantId, tenant_limit: usize, limit: usize, max_bytes: usize) -> Vec<Arc<StoredEvent>>;
    fn get_outbox_event(id: EventId) -> Option<Arc<StoredEvent>>;
    fn route_outbox(events: &[RoutedEvent]) -> Vec<Option<i64>>;
});

forward!(History {
    fn list_event_ids(tenant: TenantId, seek: Seek<EventId>) -> Vec<EventId>;
    fn get_summaries(ids: &[EventId]) -> Vec<EventSummary>;
    fn list_deliveries_of_events(events: &[EventId], seek: Seek<DeliveryId>) -> Vec<Delivery>;
    fn count_deliveries(endpoint: EndpointId, events: Range<EventId>) -> DeliveryCounts;
    fn prune(step: PruneStep) -> PruneResult;
    fn erase_payload(tenant: TenantId, event: EventId, now: Timestamp) -> bool;
    fn get_events(ids: &[EventId]) -> Vec<Option<Arc<StoredEvent>>>;
    fn get_event(tenant: TenantId, id: EventId) -> Option<Arc<StoredEvent>>;
    fn find_event(tenant: TenantId, uid: &str) -> Option<EventId>;
    fn list_events(tenant: TenantId, seek: Seek<EventId>) -> Vec<Arc<StoredEvent>>;
    fn list_event_deliveries(event: EventId, seek: Seek<EndpointId>) -> Vec<Delivery>;
    fn list_endpoint_deliveries(endpoint: EndpointId, status: Option<DeliveryStatus>, seek: Seek<EventId>) -> Vec<Delivery>;
    fn list_attempts(scope: AttemptScope, succeeded: Option<bool>, seek: Seek<AttemptId>) -> Vec<Attempt>;
});

forward!(Statistics via statistics {
    fn get_activity(endpoint: Option<EndpointId>, period: Period, starts: &[Timestamp]) -> Vec<DeliveryStats>;
    fn remove_activity(period: Period, before: Timestamp, limit: usize) -> usize;
    fn remove_tenant_activity(tenant: TenantId, limit: usize) -> usize;
    fn count_unfinished() -> u64;
    fn list_queue_heads(limit: usize) -> Vec<QueueHead>;
    fn list_failures(before: Option<(Timestamp, DeliveryId)>, limit: usize) -> Vec<(TenantId, Delivery)>;
    fn list_failing_endpoints(limit: usize, max_bytes: usize) -> Vec<EndpointRecord>;
});

#[async_trait]
impl Notifications for FaultyStore {
    async fn notify(&self, sender: NodeId) -> Result<()> {
        self.call_with_fault("notify", self.store.notifications()?.notify(sender), || None).await
    }

    fn subscribe(&self) -> broadcast::Receiver<NodeId> {
        match self.store.notifications() {
            Ok(notifications) => notifications.subscribe(),
            // The channel is closed from the start.
            Err(_) => broadcast::channel(1).1,
        }
    }
}

impl Store for FaultyStore {
    fn outbox(&self) -> Result<&dyn Outbox> {
        self.store.outbox()?;
        Ok(self)
    }

    fn event_log(&self) -> Result<&dyn EventLog> {
        self.store.event_log()?;
        Ok(self)
    }

    fn statistics(&self) -> Result<&dyn Statistics> {
        self.store.statistics()?;
        Ok(self)
    }

    fn notifications(&self) -> Result<&dyn Notifications> {
        self.store.notifications()?;
        Ok(self)
    }
}

impl fmt::Debug for FaultyStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("FaultyStore").finish_non_exhaustive()
    }
}

impl fmt::Debug for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Reject => "Reject",
            Self::LoseReply => "LoseReply",
            Self::Stall(_) => "Stall",
            Self::StallReply(_) => "StallReply",
            Self::Postpone(_) => "Postpone",
        })
    }
}
