//! The store calls that a publisher and a worker make.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use bytes::Bytes;
use hooks_core::queue::{
    LeaseClaim, LeaseRequest, QueuedDelivery, Session, Settlement, Transition,
};
use hooks_core::{
    Attempt, AttemptId, DeliveryId, EndpointId, Event, EventId, Health, Outcome, StoredEvent,
    TenantId, TerminalState, Timestamp, WorkerId,
};
use hooks_postgres::PostgresStore;
use hooks_postgres::testing::TestDatabase;
use hooks_store::{
    AppendResult, Catalog, EndpointRecord, Queue, Result, RoutedEvent, StoreError, TenantRecord,
};
use http::StatusCode;

pub(crate) const NOW: Timestamp = Timestamp::MIN;
pub(crate) const SESSION: Session = Session { worker: WorkerId(1), epoch: 0 };

/// Tenants numbered from 1, each with `endpoints_per_tenant` endpoints.
#[derive(Clone, Copy)]
pub(crate) struct Topology {
    pub(crate) tenant_count: i64,
    pub(crate) endpoints_per_tenant: i64,
}

impl Topology {
    /// Stores the tenants and endpoints, and joins the worker of [`SESSION`]. Each tenant is then
    /// at revision 1.
    pub(crate) async fn create_catalog(
        self,
        database: &TestDatabase,
        store: &PostgresStore,
    ) -> Result<()> {
        for tenant in (1..=self.tenant_count).map(TenantId) {
            let record =
                TenantRecord { id: tenant, uid: None, revision: 0, document: Bytes::new() };
            store.put_tenant(&record).await?;
            for id in self.list_endpoints(tenant) {
                let record = EndpointRecord {
                    id,
                    tenant,
                    uid: None,
                    revision: 0,
                    document: Bytes::new(),
                    health: Health::default(),
                };
                store.put_endpoint(&record).await?;
            }
        }
        let reset = "set synchronous_commit = on;
            update hooks.tenants set revision = 1; update hooks.endpoints set revision = 1";
        database.execute(reset).await.map_err(|error| StoreError::unavailable(&error))?;
        store.join(SESSION.worker, Timestamp::MAX).await
    }

    /// The first tenant's endpoints are numbered from 1.
    fn list_endpoints(self, tenant: TenantId) -> Vec<EndpointId> {
        (1..=self.endpoints_per_tenant)
            .map(|n| EndpointId((tenant.0 - 1) * self.endpoints_per_tenant + n))
            .collect()
    }

    /// Gives `event` a new id, and routes it to all endpoints of the next tenant in turn.
    pub(crate) fn route_event(self, event: Event) -> RoutedEvent {
        static LAST_ID: AtomicU64 = AtomicU64::new(0);
        let n = LAST_ID.fetch_add(1, Ordering::Relaxed) + 1;
        let id = EventId(n.into());
        let tenant = TenantId(n.cast_signed() % self.tenant_count + 1);
        let event = Arc::new(StoredEvent { id, tenant, created_at: NOW, event });
        RoutedEvent {
            event,
            revision: 1,
            endpoints: self.list_endpoints(tenant),
            routing: Default::default(),
        }
    }
}

/// Appends events that must be accepted, and returns a successful settlement for each delivery.
pub(crate) async fn append_events(
    store: &PostgresStore,
    events: &[RoutedEvent],
) -> Result<Vec<Settlement>> {
    let mut settlements = Vec::new();
    for (routed, result) in events.iter().zip(store.append(events).await?) {
        let AppendResult::Stored(sequence_number) = result else {
            panic!("not stored: {result:?}")
        };
        settlements.extend(routed.endpoints.iter().map(|endpoint| {
            build_settlement(*endpoint, routed.to_queued_delivery(sequence_number))
        }));
    }
    Ok(settlements)
}

pub(crate) fn build_settlement(endpoint: EndpointId, expected: QueuedDelivery) -> Settlement {
    let attempt = Attempt {
        id: AttemptId(expected.key.event.0),
        delivery: DeliveryId { event: expected.key.event, endpoint },
        at: NOW,
        duration: Duration::from_millis(1),
        outcome: Outcome::answered(StatusCode::OK),
        manual: false,
        url_version: Some(0),
    };
    Settlement {
        endpoint,
        expected,
        attempt: Some(attempt),
        transition: Transition::Finish(TerminalState::Delivered, NOW),
    }
}

/// Applies settlements that must all apply.
pub(crate) async fn settle_all(store: &PostgresStore, settlements: &[Settlement]) -> Result<()> {
    assert_eq!(store.settle(SESSION, settlements, &[]).await?, vec![true; settlements.len()]);
    Ok(())
}

/// Builds a request for lease updates and up to `oldest` new leases.
pub(crate) fn build_lease_request(oldest: usize) -> LeaseRequest {
    let claim = LeaseClaim { oldest, ..LeaseClaim::default() };
    LeaseRequest { claim, ..LeaseRequest::new(SESSION, NOW) }
}
