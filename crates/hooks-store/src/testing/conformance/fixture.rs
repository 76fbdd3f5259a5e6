//! The fixture and helpers that the conformance cases share.

use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use bytes::Bytes;
use hooks_core::queue::{
    AttemptState, HealthUpdate, LeaseRelease, LeaseReply, LeaseRequest, LeaseUpdate, LowWatermarks,
    QueueKind, QueueRead, QueuedDelivery, Session, Settlement, Transition,
};
use hooks_core::{
    Attempt, AttemptId, Audience, Delivery, DeliveryId, EndpointId, Event, EventId, FilterMiss,
    FilterMissRange, Health, Outcome, Routing, SkipReason, StoredEvent, TenantId, TerminalState,
    Timestamp, WorkerId,
};

use crate::{
    AppendResult, EndpointRecord, Result, Revision, RoutedEvent, Seek, Snapshot, Store,
    TenantRecord, WriteResult,
};

/// A limit above the number of rows that most cases store.
pub(super) const NO_LIMIT: usize = 10_000;

/// The store under test, with helper methods that take tenant and endpoint ids as integers.
#[derive(Clone)]
pub struct ConformanceFixture {
    store: Arc<dyn Store>,
    last_id: Arc<AtomicU64>,
}

impl Deref for ConformanceFixture {
    type Target = dyn Store;

    fn deref(&self) -> &Self::Target {
        &*self.store
    }
}

impl ConformanceFixture {
    pub(super) fn new(store: impl Store) -> Self {
        Self { store: Arc::new(store), last_id: Arc::default() }
    }

    /// Asserts that the store offers exactly the optional capabilities in `tested`.
    pub fn assert_capabilities(&self, tested: &[&str]) -> Result<()> {
        let capabilities = [
            ("outbox", self.outbox().is_ok()),
            ("event_log", self.event_log().is_ok()),
            ("statistics", self.statistics().is_ok()),
            ("notifications", self.notifications().is_ok()),
        ];
        for (name, is_offered) in capabilities {
            assert_eq!(
                tested.contains(&name),
                is_offered,
                "`capabilities` must list `{name}` if and only if `Store::{name}` returns `Ok`"
            );
        }
        Ok(())
    }

    /// Returns an id that is higher than all earlier ones.
    fn generate_id(&self) -> u128 {
        EventId::first_at(get_time(0)).0 + u128::from(self.last_id.fetch_add(1, Ordering::Relaxed))
    }

    /// Creates a tenant with these endpoints, and returns its revision.
    pub(super) async fn create_tenant(&self, tenant: i64, endpoints: &[i64]) -> Result<Revision> {
        let mut revision = expect_written(self.put_tenant(&build_tenant(tenant)).await?);
        for &endpoint in endpoints {
            revision = expect_written(self.put_endpoint(&build_endpoint(tenant, endpoint)).await?);
        }
        Ok(revision)
    }

    pub(super) async fn get_snapshot(&self, tenant: i64, revision: Revision) -> Result<Snapshot> {
        Ok(expect_one(self.get_snapshots(&[(TenantId(tenant), revision)], usize::MAX).await?))
    }

    pub(super) async fn get_tenant(&self, tenant: i64) -> Result<TenantRecord> {
        match self.get_snapshot(tenant, 0).await? {
            Snapshot::Changed { tenant, .. } => Ok(tenant),
            other => panic!("expected tenant {tenant}, got {other:?}"),
        }
    }

    pub(super) async fn get_revision(&self, tenant: i64) -> Result<Revision> {
        Ok(self.get_tenant(tenant).await?.revision)
    }

    pub(super) async fn get_endpoint(&self, tenant: i64, endpoint: i64) -> Result<EndpointRecord> {
        let all = self.list_endpoints(TenantId(tenant), Seek::oldest(NO_LIMIT)).await?;
        Ok(expect_one(all.into_iter().filter(|record| record.id.0 == endpoint).collect()))
    }

    /// Writes an endpoint back unchanged, which still increases its revision.
    pub(super) async fn rewrite_endpoint(&self, tenant: i64, endpoint: i64) -> Result<Revision> {
        Ok(expect_written(self.put_endpoint(&self.get_endpoint(tenant, endpoint).await?).await?))
    }

    /// Routes `event`, under a new id, by the tenant's present revision.
    pub(super) async fn route_event(
        &self,
        tenant: i64,
        endpoints: &[i64],
        event: Event,
    ) -> Result<RoutedEvent> {
        let revision = self.get_tenant(tenant).await?.revision;
        Ok(self.route_at_revision(revision, tenant, endpoints, event))
    }

    pub(super) fn route_at_revision(
        &self,
        revision: i64,
        tenant: i64,
        endpoints: &[i64],
        event: Event,
    ) -> RoutedEvent {
        let id = EventId(self.generate_id());
        let tenant = TenantId(tenant);
        let event = Arc::new(StoredEvent { id, tenant, created_at: get_time(0), event });
        RoutedEvent {
            event,
            revision,
            endpoints: endpoints.iter().copied().map(EndpointId).collect(),
            routing: Routing::default(),
        }
    }

    /// Appends an event that must be accepted, and returns the delivery that its endpoints get.
    pub(super) async fn append_event(&self, routed: &RoutedEvent) -> Result<QueuedDelivery> {
        let result = expect_one(self.append(std::slice::from_ref(routed)).await?);
        Ok(routed.to_queued_delivery(expect_stored(result)))
    }

    pub(super) async fn publish_event(
        &self,
        tenant: i64,
        endpoints: &[i64],
    ) -> Result<QueuedDelivery> {
        self.append_event(&self.route_event(tenant, endpoints, build_event()).await?).await
    }

    pub(super) async fn schedule_event(
        &self,
        tenant: i64,
        endpoint: i64,
        due: Timestamp,
    ) -> Result<QueuedDelivery> {
        self.append_event(
            &self.route_event(tenant, &[endpoint], build_event().deliver_at(due)).await?,
        )
        .await
    }

    /// Returns every delivery in one queue.
    pub(super) async fn read_queue(
        &self,
        endpoint: i64,
        queue: QueueKind,
    ) -> Result<Vec<QueuedDelivery>> {
        Ok(expect_one(self.read_queues(&[build_read(endpoint, queue)]).await?))
    }

    pub(super) async fn get_delivery(&self, endpoint: i64, event: EventId) -> Result<Delivery> {
        let all = self.list_event_deliveries(event, Seek::oldest(NO_LIMIT)).await?;
        Ok(expect_one(all.into_iter().filter(|found| found.id.endpoint.0 == endpoint).collect()))
    }

    /// Joins a worker whose leases never expire.
    pub(super) async fn join_worker(&self) -> Result<TestWorker> {
        self.join_worker_until(Timestamp::MAX).await
    }

    pub(super) async fn join_worker_until(&self, until: Timestamp) -> Result<TestWorker> {
        let session = Session { worker: WorkerId(self.generate_id()), epoch: 0 };
        self.join(session.worker, until).await?;
        Ok(TestWorker { fixture: self.clone(), session, now: get_time(0) })
    }

    /// Creates tenant 1 with endpoint 1, one delivery to it, and a worker that has its lease.
    pub(super) async fn create_one_lease(&self) -> Result<(TestWorker, QueuedDelivery)> {
        self.create_tenant(1, &[1]).await?;
        let queued = self.publish_event(1, &[1]).await?;
        let worker = self.join_worker().await?;
        assert_eq!(list_updated_endpoints(&worker.claim_leases(NO_LIMIT).await?), [1]);
        Ok((worker, queued))
    }

    /// Builds a settlement that records an attempt.
    pub(super) fn build_attempt_settlement(
        &self,
        endpoint: i64,
        delivery: QueuedDelivery,
        outcome: Outcome,
        transition: Transition,
    ) -> Settlement {
        let settlement = build_settlement(endpoint, delivery, transition);
        let attempt = Attempt {
            id: AttemptId(self.generate_id()),
            delivery: settlement.delivery_id(),
            at: get_time(1),
            duration: Duration::from_micros(1_234),
            outcome,
            manual: false,
            url_version: Some(0),
        };
        Settlement { attempt: Some(attempt), ..settlement }
    }

    pub(super) fn build_success_settlement(
        &self,
        endpoint: i64,
        delivery: QueuedDelivery,
    ) -> Settlement {
        self.build_attempt_settlement(
            endpoint,
            delivery,
            build_response(200),
            Transition::Finish(TerminalState::Delivered, get_time(2)),
        )
    }

    /// Runs 16 copies of `task` concurrently, with the indexes 1 to 16.
    pub(super) async fn run_concurrently<T, F>(
        &self,
        task: impl Fn(ConformanceFixture, i64) -> F,
    ) -> Result<Vec<T>>
    where
        T: Send + 'static,
        F: Future<Output = Result<T>> + Send + 'static,
    {
        let tasks: tokio::task::JoinSet<_> =
            (1..=16).map(|index| task(self.clone(), index)).collect();
        tasks.join_all().await.into_iter().collect()
    }
}

/// A worker that has joined, and the time on its clock.
#[derive(Clone)]
pub(super) struct TestWorker {
    fixture: ConformanceFixture,
    pub(super) session: Session,
    now: Timestamp,
}

impl TestWorker {
    pub(super) fn with_time(&self, now: Timestamp) -> Self {
        Self { now, ..self.clone() }
    }

    pub(super) fn with_epoch(&self, epoch: u32) -> Self {
        Self { session: Session { epoch, ..self.session }, ..self.clone() }
    }

    /// Sends an empty lease request, as modified by `edit`.
    pub(super) async fn update_leases(
        &self,
        edit: impl FnOnce(&mut LeaseRequest),
    ) -> Result<LeaseReply> {
        let Self { session, now, .. } = *self;
        let mut request = LeaseRequest::new(session, now);
        edit(&mut request);
        self.fixture.update_leases(&request).await
    }

    pub(super) async fn claim_leases(&self, oldest: usize) -> Result<LeaseReply> {
        self.update_leases(|request| request.claim.oldest = oldest).await
    }

    pub(super) async fn poll_updates(&self) -> Result<Vec<LeaseUpdate>> {
        Ok(self.claim_leases(0).await?.updates)
    }

    pub(super) async fn release_lease(
        &self,
        id: i64,
        watermarks: LowWatermarks,
        until: Timestamp,
    ) -> Result<LeaseReply> {
        let release = LeaseRelease { endpoint: EndpointId(id), watermarks, not_before: until };
        self.update_leases(|request| request.release.push(release)).await
    }

    pub(super) async fn settle(&self, settlement: &Settlement) -> Result<bool> {
        Ok(expect_one(
            self.fixture.settle(self.session, std::slice::from_ref(settlement), &[]).await?,
        ))
    }

    pub(super) async fn save_health(
        &self,
        tenant: i64,
        endpoint: i64,
        health: &Health,
    ) -> Result<()> {
        let tenant = TenantId(tenant);
        let endpoint = EndpointId(endpoint);
        let update = HealthUpdate { endpoint, tenant, health: health.clone() };
        self.fixture.settle(self.session, &[], &[update]).await.map(drop)
    }
}

/// Returns the time `seconds` after the start of every case.
pub(super) fn get_time(seconds: i64) -> Timestamp {
    Timestamp::from_micros((1_900_000_000 + seconds) * 1_000_000)
}

pub(super) fn build_tenant(id: i64) -> TenantRecord {
    TenantRecord { id: TenantId(id), uid: None, revision: 0, document: Bytes::from_static(b"{}") }
}

pub(super) fn build_endpoint(tenant: i64, id: i64) -> EndpointRecord {
    let TenantRecord { id: tenant, uid, revision, document } = build_tenant(tenant);
    let id = EndpointId(id);
    let health = Health::default();
    EndpointRecord { id, tenant, uid, revision, document, health }
}

pub(super) fn build_event() -> Event {
    Event::new("order.paid", "{}")
}

/// A routing with a value other than the default in every field.
pub(super) fn build_routing() -> Routing {
    let skipped = vec![
        (EndpointId(7), SkipReason::Disabled),
        (EndpointId(8), SkipReason::Unavailable { since: get_time(-1) }),
    ];
    Routing {
        newest_endpoint: EndpointId(i64::MAX),
        audience: Audience::Selected,
        skipped,
        filter_misses: vec![FilterMissRange {
            first: EndpointId(9),
            last: EndpointId(12),
            miss: FilterMiss::Error(r#"no such field "é""#.to_owned()),
        }],
        routed_at: Some(get_time(3)),
    }
}

pub(super) fn build_response(status: u16) -> Outcome {
    Outcome::answered(status.try_into().expect("a status code"))
}

pub(super) fn build_read(endpoint: i64, queue: QueueKind) -> QueueRead {
    QueueRead::from_start(EndpointId(endpoint), queue, NO_LIMIT)
}

/// Builds a settlement without an attempt.
pub(super) fn build_settlement(
    endpoint: i64,
    delivery: QueuedDelivery,
    transition: Transition,
) -> Settlement {
    Settlement { endpoint: EndpointId(endpoint), expected: delivery, attempt: None, transition }
}

/// Returns the state of `delivery` after one more failed attempt.
pub(super) fn build_retry_state(delivery: QueuedDelivery, due: Timestamp) -> AttemptState {
    let attempts = delivery.state.attempts + 1;
    AttemptState { attempts, first_attempt_at: Some(get_time(1)), due, ..delivery.state }
}

pub(super) fn get_delivery_id(endpoint: i64, queued: QueuedDelivery) -> DeliveryId {
    DeliveryId { event: queued.key.event, endpoint: EndpointId(endpoint) }
}

pub(super) fn build_scheduled_watermark(due: Timestamp) -> LowWatermarks {
    LowWatermarks::at(QueueKind::Scheduled, due.as_micros())
}

/// Returns the endpoints of the updates in `reply`, sorted, since their order is unspecified.
pub(super) fn list_updated_endpoints(reply: &LeaseReply) -> Vec<i64> {
    collect_sorted(reply.updates.iter().map(|update| update.endpoint.0))
}

pub(super) fn collect_sorted<T: Ord>(items: impl IntoIterator<Item = T>) -> Vec<T> {
    let mut items: Vec<_> = items.into_iter().collect();
    items.sort();
    items
}

#[track_caller]
pub(super) fn expect_one<T: std::fmt::Debug>(items: Vec<T>) -> T {
    let [item] = items.try_into().expect("exactly one entry");
    item
}

#[track_caller]
pub(super) fn expect_stored(appended: AppendResult) -> i64 {
    let AppendResult::Stored(sequence_number) = appended else {
        panic!("not stored: {appended:?}")
    };
    sequence_number
}

#[track_caller]
pub(super) fn expect_written(written: WriteResult) -> Revision {
    let WriteResult::Written(revision) = written else { panic!("not written: {written:?}") };
    revision
}

/// Returns keys that expose errors in escaping, collation or Unicode normalization.
pub(super) fn list_unusual_keys() -> Vec<String> {
    let keys = ["a", "A", "a ", "%", "_", "'); --", r#"{"\,}"#, "NULL", "1", "01", "é", "e\u{301}"];
    keys.map(String::from).into_iter().chain(["🪝".repeat(128)]).collect()
}
