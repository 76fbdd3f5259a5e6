//! A tenant whose endpoints take several reads, or do not fit in the route cache.

use hooks_dispatch::{Endpoint, Error, Why};

use super::*;
use crate::call_gate::CallGate;

test_every_store!(
    large_routes_are_read_in_pages_and_once,
    routes_that_exceed_the_cache_are_exact_and_evict_no_small_tenant,
    a_tenant_whose_routes_are_loading_delays_no_other,
    a_worker_reads_large_endpoints_after_small_ones,
);

/// Each record takes about 130 KiB, so a read of 1 MiB has 8.
const ENDPOINT_COUNT: usize = 18;

/// Registers endpoints that get the type `all`, and `even` or `odd` by their index.
async fn register_large_endpoints(tenant: &Dispatcher) -> Vec<EndpointId> {
    let mut ids = Vec::new();
    for index in 0..ENDPOINT_COUNT {
        let unused = (0..1024).map(|number| format!("unused.{number:0120}"));
        let used = ["all", ["even", "odd"][index % 2]].map(String::from);
        let mut config = configure_endpoint("large").event_types(unused.chain(used));
        config.metadata.insert("index".into(), index.to_string());
        ids.push(register_endpoint(tenant, config).await);
    }
    ids
}

async fn publish_type(tenant: &Dispatcher, event_type: &str) -> Published {
    tenant.publish(Event::new(event_type, "{}")).await.unwrap()
}

async fn large_routes_are_read_in_pages_and_once(backend: Backend) {
    let (builder, gate) = CallGate::install(&backend, "get_endpoints");
    let node = builder.build().await.unwrap();
    let ids = register_large_endpoints(&node).await;
    let publishes = futures_util::future::join_all((0..8).map(|_| publish_type(&node, "all")));
    assert!(publishes.await.iter().all(|published| published.endpoints == ids));
    assert_eq!(gate.take_call_count(), 2, "the snapshot has 8 endpoints, and each read 8 more");

    let odd = Vec::from_iter(ids.iter().copied().skip(1).step_by(2));
    assert_eq!(publish_type(&node, "odd").await.endpoints, odd);
    assert_eq!(gate.take_call_count(), 0);
}

async fn routes_that_exceed_the_cache_are_exact_and_evict_no_small_tenant(backend: Backend) {
    let (builder, gate) = CallGate::install(&backend, "find_tenant");
    // The route cache gets 80 KiB, and the fingerprints of each large filter take 8 KiB.
    let kit = TestKit::with(builder.payload_limit(1024).memory_budget(512 << 10)).await.unwrap();
    let small = kit.dispatcher.tenant("small");
    register_endpoint(&small, configure_endpoint("small")).await;
    publish_type(&small, "a").await;
    let large = kit.dispatcher.tenant("large");
    let ids = register_large_endpoints(&large).await;
    let last = ids[ENDPOINT_COUNT - 1];
    large.disable_endpoint(last).await.unwrap();

    let published = publish_type(&large, "all").await;
    assert_eq!(published.endpoints, ids[..ENDPOINT_COUNT - 1]);
    let why = large.why(published.id, last).await.unwrap();
    assert!(!matches!(why, Why::FilteredOut), "{why:?}");
    let is_selected = |endpoint: &Endpoint| {
        assert_eq!(endpoint.config.filter.event_types.len(), 1026);
        ["0", "15", "16"].contains(&&*endpoint.config.metadata["index"])
    };
    let selected = large.publish_where(Event::new("even", "{}"), is_selected).await.unwrap();
    assert_eq!(selected.endpoints, [ids[0], ids[16]]);
    large.publish_to(ids[16], Event::new("other", "{}")).await.unwrap();
    let rejected = large.publish_to(last, Event::new("other", "{}")).await;
    assert!(matches!(rejected, Err(Error::NotEnabled(_))), "{rejected:?}");
    kit.run_until_idle().await;
    assert_eq!(kit.transport.sent().len(), 1 + (ENDPOINT_COUNT - 1) + 2 + 1);

    gate.take_call_count();
    publish_type(&small, "a").await;
    assert_eq!(gate.take_call_count(), 0, "the small tenant was evicted");
}

async fn a_tenant_whose_routes_are_loading_delays_no_other(backend: Backend) {
    let (builder, gate) = CallGate::install(&backend, "get_endpoints");
    let kit = TestKit::with(builder).await.unwrap();
    let large = kit.dispatcher.tenant("large");
    let tenant = large.ensure_tenant().await.unwrap();
    register_large_endpoints(&large).await;
    gate.set_stalling(true);
    let publish = tokio::spawn(async move { publish_type(&large, "all").await });
    gate.wait_for_stalls(1).await;
    // Its outbox events wait for the same read.
    let outbox = backend.store.outbox().unwrap();
    outbox.write_outbox(&tenant.into(), &Event::new("odd", "{}")).await.unwrap().unwrap();

    // More tenants than a striped lock could keep apart.
    for index in 0..40 {
        let small = kit.dispatcher.tenant(format!("small-{index}"));
        small.ensure_tenant().await.unwrap();
        publish_type(&small, "a").await;
    }
    let small = kit.dispatcher.tenant("small-0");
    let endpoint = register_endpoint(&small, configure_endpoint("small")).await;
    let event =
        outbox.write_outbox(&"small-0".into(), &Event::new("a", "{}")).await.unwrap().unwrap();
    while !kit.transport.sent().iter().any(|sent| get_host(sent) == "small") {
        kit.clock.advance(Duration::from_millis(10));
        tokio::time::sleep(Duration::from_millis(5)).await;
    }
    small.delivery(DeliveryId { event, endpoint }).await.unwrap();
    assert!(!publish.is_finished());

    gate.open();
    assert_eq!(publish.await.unwrap().endpoints.len(), ENDPOINT_COUNT);
    kit.run_until_idle().await;
    assert_eq!(kit.transport.sent().len(), 1 + ENDPOINT_COUNT + ENDPOINT_COUNT / 2);
}

async fn a_worker_reads_large_endpoints_after_small_ones(backend: Backend) {
    let clock = hooks_dispatch::ManualClock::new();
    let publisher = backend.create_builder().clock(clock).build().await.unwrap();
    let large = publisher.tenant("large");
    register_large_endpoints(&large).await;
    publish_type(&large, "all").await;
    let small = publisher.tenant("small");
    register_endpoint(&small, configure_endpoint("small")).await;
    publish_type(&small, "a").await;

    let (builder, gate) = CallGate::install(&backend, "get_endpoints");
    let kit = TestKit::with(builder).await.unwrap();
    kit.run_until_idle().await;
    let sent = kit.transport.sent();
    assert_eq!((sent.len(), gate.take_call_count()), (ENDPOINT_COUNT + 1, 2));
    assert!(sent[..ENDPOINT_COUNT].iter().any(|sent| get_host(sent) == "small"));
}
