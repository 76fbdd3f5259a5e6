//! Tenants share group commits fairly.

use std::pin::pin;

use futures_util::future::{join, join_all};
use futures_util::poll;
use hooks_dispatch::{Bytes, Filter, Seek};

use super::*;
use crate::call_gate::CallGate;

test_every_store!(
    a_publish_waits_for_no_flood_of_batches,
    a_publish_waits_for_no_flood_of_large_payloads,
    a_publish_waits_for_no_flood_of_wide_events,
    a_large_publish_goes_ahead_of_a_backlog,
    a_cancelled_publish_leaves_the_queue_at_once,
);

/// Creates a tenant and caches its routes, so that a publish is queued at its first poll.
async fn create_tenant(node: &Dispatcher, uid: String, endpoint_count: usize) -> Dispatcher {
    let tenant = node.tenant(uid);
    tenant.ensure_tenant().await.unwrap();
    for index in 0..endpoint_count {
        register_endpoint(&tenant, configure_endpoint(index)).await;
    }
    tenant.publish(Event::new("first", "")).await.unwrap();
    tenant
}

/// Makes `call_count` concurrent calls with `events` for each of `tenant_count` tenants, stalls their
/// commits, and asserts that another tenant's publish needs one commit and completes.
async fn assert_isolation(
    backend: Backend,
    (tenant_count, endpoint_count): (usize, usize),
    call_count: usize,
    events: Vec<Event>,
) {
    let (builder, gate) = CallGate::install(&backend, "append");
    let node = builder.build().await.unwrap();
    let quiet = create_tenant(&node, "quiet".into(), 1).await;
    let mut noisy = Vec::new();
    for index in 0..tenant_count {
        noisy.push(create_tenant(&node, format!("noisy-{index}"), endpoint_count).await);
    }
    gate.take_call_count();
    gate.set_stalling(true);
    let calls =
        noisy.iter().flat_map(|tenant| (0..call_count).map(|_| tenant.publish_all(events.clone())));
    let mut flood = pin!(tokio::task::unconstrained(join_all(calls)));
    assert!(poll!(&mut flood).is_pending());
    gate.wait_for_stalls(2).await;
    gate.set_stalling(false);

    quiet.publish(create_numbered_event(1)).await.unwrap();
    assert_eq!(gate.take_call_count(), 3, "two commits of the flood, and one of the quiet tenant");
    assert!(poll!(&mut flood).is_pending());

    gate.open();
    for results in flood.await {
        let ids = Vec::from_iter(results.into_iter().map(|result| result.unwrap().id));
        assert!(ids.len() == events.len() && ids.is_sorted());
    }
}

async fn a_publish_waits_for_no_flood_of_batches(backend: Backend) {
    assert_isolation(backend, (20, 0), 1, (0..300).map(create_numbered_event).collect()).await;
}

async fn a_publish_waits_for_no_flood_of_large_payloads(backend: Backend) {
    assert_isolation(backend, (2, 1), 2, vec![Event::new("large", vec![0; 2 << 20])]).await;
}

async fn a_publish_waits_for_no_flood_of_wide_events(backend: Backend) {
    assert_isolation(backend, (1, 64), 6, (0..40).map(create_numbered_event).collect()).await;
}

async fn a_large_publish_goes_ahead_of_a_backlog(backend: Backend) {
    let (builder, gate) = CallGate::install(&backend, "append");
    let node = builder.build().await.unwrap();
    let quiet = create_tenant(&node, "quiet".into(), 0).await;
    let noisy = create_tenant(&node, "noisy".into(), 0).await;
    let create_event = |bytes| Event::new("large", vec![0; bytes]);
    gate.set_stalling(true);
    let mut flood = pin!(join_all((0..10).map(|_| noisy.publish(create_event(1 << 20)))));
    assert!(poll!(&mut flood).is_pending());
    gate.wait_for_stalls(2).await;
    let mut publish = pin!(quiet.publish(create_event(512 << 10)));
    assert!(poll!(&mut publish).is_pending());

    // The two commits that had started, and the next one.
    gate.release_calls(1);
    gate.wait_for_stalls(3).await;
    gate.release_calls(2);
    publish.await.unwrap();
    gate.open();
    assert!(flood.await.iter().all(Result::is_ok));
}

async fn a_cancelled_publish_leaves_the_queue_at_once(backend: Backend) {
    let (builder, gate) = CallGate::install(&backend, "append");
    let tenant = create_tenant(&builder.build().await.unwrap(), "acme".into(), 0).await;
    gate.set_stalling(true);
    let mut stalled = pin!(tenant.publish(Event::new("stalled", "")));
    assert!(poll!(&mut stalled).is_pending());
    gate.wait_for_stalls(1).await;
    let payload = Bytes::from(vec![0; 100]);
    let mut cancelled = Box::pin(tenant.publish(Event::new("cancelled", payload.clone())));
    assert!(poll!(&mut cancelled).is_pending());
    drop(cancelled);
    assert!(payload.is_unique(), "the queue still holds the payload");
    gate.open();
    let (stalled, last) = join(stalled, tenant.publish(Event::new("last", ""))).await;
    assert!(stalled.is_ok() && last.is_ok());
    let stored = tenant.search_events(&Filter::default(), Seek::oldest(9)).await.unwrap().items;
    let event_types = Vec::from_iter(stored.iter().map(|event| &event.event_type));
    assert_eq!(event_types, ["first", "stalled", "last"]);
}
