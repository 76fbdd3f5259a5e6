//! A worker follows a tenant's revision when a database failover lowers it.

use std::sync::Arc;
use std::time::Duration;

use hooks_core::queue::{
    AttemptState, LeaseReply, LeaseUpdate, LowWatermarks, QueueKey, QueueKind, QueuedDelivery,
};
use hooks_core::scheduler::{EnqueueResult, Scheduler, SchedulerSettings, StoreCall, StoreReply};
use hooks_core::{
    ArrayOrConcatenation, CachedEndpoint, Endpoint, EndpointConfig, EndpointId, Event, EventId,
    Health, Policy, RecordVersion, RouteTarget, Routes, StoredEvent, TenantId,
};

use super::noon;

const TENANT: TenantId = TenantId(1);
const ENDPOINT: EndpointId = EndpointId(2);
const DELIVERY: QueuedDelivery = QueuedDelivery {
    queue: QueueKind::Ready,
    key: QueueKey { position: 1, event: EventId(3) },
    payload_bytes: 2,
    ordering_key: hooks_core::OrderingKeyHash::NONE,
    state: AttemptState {
        attempts: 0,
        first_attempt_at: None,
        due: hooks_core::Timestamp::MIN,
        waiting_since: None,
        manual: false,
        unbatched: false,
        send_intent: false,
    },
};

/// Routes whose endpoint has the revision as its label.
fn create_routes(revision: i64) -> Arc<Routes> {
    let endpoint = Endpoint {
        id: ENDPOINT,
        tenant: TENANT,
        config: EndpointConfig::new("https://example.com/")
            .expect("a valid URL")
            .label(revision.to_string()),
        retired_secrets: Vec::new(),
        url_version: 0,
        updated_at: noon(),
        health: Health::default(),
    };
    let cached = CachedEndpoint::new(endpoint, RecordVersion { revision, size_bytes: 1 });
    let endpoints = [(ENDPOINT, RouteTarget::Live(Arc::new(cached)))].into();
    Arc::new(Routes { tenant: TENANT, uid: None, revision, endpoints })
}

fn create_event() -> Arc<StoredEvent> {
    let event = Event::new("order.paid", "{}");
    Arc::new(StoredEvent { id: DELIVERY.key.event, tenant: TENANT, created_at: noon(), event })
}

fn reply_to_next_call(scheduler: &mut Scheduler, reply: StoreReply) {
    let call = scheduler.poll_store_call(noon(), 0).expect("a call is due");
    scheduler.handle_store_reply(call, reply, noon());
}

/// A scheduler that has leased the endpoint and loaded it at `revision`.
fn create_scheduler(revision: i64) -> Scheduler {
    let mut scheduler = Scheduler::new(SchedulerSettings {
        policy: Policy::default(),
        max_in_flight: 8,
        max_leases: 8,
        max_payload_bytes: 96 << 20,
        thread_count: 1,
        poll_interval: Duration::from_secs(1),
        handover: Duration::ZERO,
        batch: None,
        serializer: Arc::new(ArrayOrConcatenation),
    });
    let update = LeaseUpdate {
        endpoint: ENDPOINT,
        tenant: TENANT,
        watermarks: LowWatermarks::default(),
        changed: false,
        health: Health::default(),
    };
    reply_to_next_call(&mut scheduler, StoreReply::Done);
    reply_to_next_call(
        &mut scheduler,
        StoreReply::Leases(LeaseReply { updates: vec![update], ..LeaseReply::default() }),
    );
    reply_to_next_call(
        &mut scheduler,
        StoreReply::Loaded(Vec::new(), vec![create_routes(revision)]),
    );
    scheduler
}

/// Publishes a delivery routed at `revision`, which must go by the store, and returns its load call.
fn start_load(scheduler: &mut Scheduler, revision: i64) -> StoreCall {
    assert_eq!(
        scheduler.handle_published(ENDPOINT, revision, DELIVERY, &create_event(), noon()),
        EnqueueResult::Stored
    );
    reply_to_next_call(scheduler, StoreReply::Pages(vec![vec![DELIVERY]]));
    scheduler.poll_store_call(noon(), 0).expect("a load is due")
}

#[test]
fn a_delivery_routed_at_the_same_revision_is_buffered() {
    let result =
        create_scheduler(50).handle_published(ENDPOINT, 50, DELIVERY, &create_event(), noon());
    assert_eq!(result, EnqueueResult::Buffered);
}

#[test]
fn a_lower_revision_from_the_store_replaces_the_endpoint() {
    let mut scheduler = create_scheduler(50);
    let load = start_load(&mut scheduler, 40);
    let routes = create_routes(40);
    let create_reply = || StoreReply::Loaded(vec![Some(create_event())], vec![routes.clone()]);
    scheduler.handle_store_reply(load, create_reply(), noon());

    // A changed endpoint unloads its deliveries, which are then read again.
    reply_to_next_call(&mut scheduler, StoreReply::Pages(vec![vec![DELIVERY]]));
    reply_to_next_call(&mut scheduler, create_reply());
    assert_eq!(scheduler.poll_jobs(noon(), noon()).0[0].endpoint().config.label, "40");
}

#[test]
fn a_load_does_not_undo_a_change_made_during_the_call() {
    let mut scheduler = create_scheduler(50);
    let load = start_load(&mut scheduler, 55);
    scheduler.handle_route_change(&create_routes(60), Some(ENDPOINT), noon());
    let reply = StoreReply::Loaded(vec![Some(create_event())], vec![create_routes(55)]);
    scheduler.handle_store_reply(load, reply, noon());

    let next = QueuedDelivery { key: QueueKey { position: 2, event: EventId(4) }, ..DELIVERY };
    let next_event = Arc::new(StoredEvent { id: next.key.event, ..(*create_event()).clone() });
    assert_eq!(
        scheduler.handle_published(ENDPOINT, 60, next, &next_event, noon()),
        EnqueueResult::Buffered
    );
    assert_eq!(scheduler.poll_jobs(noon(), noon()).0[0].endpoint().config.label, "60");
}
