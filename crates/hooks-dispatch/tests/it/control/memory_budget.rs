//! The payloads that a worker holds stay within its part of the memory budget.

use std::collections::{BTreeMap, BTreeSet};

use super::*;

test_every_store!(
    large_payloads_wait_in_the_store_and_all_arrive,
    a_payload_for_many_endpoints_is_held_once,
    the_body_of_each_batch_counts,
    a_slow_endpoint_leaves_memory_for_its_own_tenant,
    endpoints_that_cannot_send_give_their_memory_back,
);

const PAYLOAD_BYTES: usize = 32 << 10;
const BUDGET_BYTES: usize = 32 * PAYLOAD_BYTES;
const DELIVERY_BYTES: usize = BUDGET_BYTES / 8 * 3;

/// Endpoints whose name starts with `slow` respond after 5 s, and the others at once.
async fn create_small_kit(backend: &Backend) -> TestKit {
    let builder = backend.create_builder().payload_limit(PAYLOAD_BYTES).memory_budget(BUDGET_BYTES);
    let kit = TestKit::with(builder).await.unwrap();
    kit.transport.answer_with(|sent| {
        let delay = if get_host(sent).starts_with("slow") { 5 * SECOND } else { Duration::ZERO };
        Answer::status(200).after(delay)
    });
    kit
}

fn create_large_event(number: usize) -> Event {
    Event::new("large", format!("{number:PAYLOAD_BYTES$}"))
}

/// The size of the distinct allocations among the bodies of `requests`.
fn count_body_bytes(requests: &[Sent]) -> usize {
    let bodies = requests.iter().map(|sent| (sent.body.as_ptr(), sent.body.len()));
    BTreeMap::from_iter(bodies).values().sum()
}

/// Runs for `round_count` responses of a slow endpoint, and returns the requests. Those that are in
/// flight together must be within the budget.
async fn run_within_budget(kit: &TestKit, round_count: usize) -> Vec<Sent> {
    let mut requests = Vec::new();
    kit.run_until_idle().await;
    for _ in 0..round_count {
        let in_flight = kit.transport.take_sent();
        assert!(count_body_bytes(&in_flight) <= DELIVERY_BYTES, "{}", count_body_bytes(&in_flight));
        requests.extend(in_flight);
        kit.run_for(5 * SECOND).await;
    }
    requests
}

async fn large_payloads_wait_in_the_store_and_all_arrive(backend: Backend) {
    let kit = create_small_kit(&backend).await;
    for index in 0..20 {
        let noisy = create_tenant_with_endpoints(&kit, &format!("slow{index}x"), 1).await;
        publish_events(&noisy, (0..3).map(create_large_event)).await;
    }
    let quiet = create_tenant_with_endpoints(&kit, "quiet", 1).await;
    publish_event(&quiet, create_numbered_event(0)).await;
    kit.run_until_idle().await;
    assert_eq!(filter_by_tenant(&kit.transport.sent(), "quiet").count(), 1);

    let requests = run_within_budget(&kit, 8).await;
    let distinct = BTreeSet::from_iter(requests.iter().map(|sent| (get_host(sent), &sent.body)));
    assert_eq!((requests.len(), distinct.len()), (61, 61));
}

async fn a_payload_for_many_endpoints_is_held_once(backend: Backend) {
    let kit = create_small_kit(&backend).await;
    let tenant = create_tenant_with_endpoints(&kit, "slow", 40).await;
    publish_event(&tenant, create_large_event(0)).await;
    kit.run_until_idle().await;
    let requests = kit.transport.sent();
    assert_eq!((requests.len(), count_body_bytes(&requests)), (40, PAYLOAD_BYTES));
}

async fn the_body_of_each_batch_counts(backend: Backend) {
    let kit = create_small_kit(&backend).await;
    for index in 0..30 {
        let config = configure_endpoint(format!("slow{index}")).batched();
        register_endpoint(&kit.dispatcher, config).await;
    }
    publish_event(&kit.dispatcher, create_large_event(0)).await;
    assert_eq!(run_within_budget(&kit, 5).await.len(), 30);
}

async fn a_slow_endpoint_leaves_memory_for_its_own_tenant(backend: Backend) {
    let kit = create_small_kit(&backend).await;
    register_endpoint(&kit.dispatcher, configure_endpoint("slow").event_types(["large"])).await;
    register_endpoint(&kit.dispatcher, configure_endpoint("fast").event_types(["small"])).await;
    publish_events(&kit.dispatcher, (0..100).map(create_large_event)).await;
    for _ in 0..6 {
        kit.run_for(5 * SECOND).await;
        kit.transport.take_sent();
        publish_event(&kit.dispatcher, Event::new("small", vec![b'1'; PAYLOAD_BYTES])).await;
        kit.run_until_idle().await;
        assert_eq!(filter_by_tenant(&kit.transport.sent(), "fast").count(), 1);
    }
}

async fn endpoints_that_cannot_send_give_their_memory_back(backend: Backend) {
    let kit = create_small_kit(&backend).await;
    respond_always(&kit, Answer::status(500));
    for index in 0..24 {
        let tenant = kit.dispatcher.tenant(format!("tenant{index}"));
        let config = configure_endpoint(index);
        register_endpoint(&tenant, if index < 12 { config.ordered() } else { config }).await;
        publish_events(&tenant, (0..7).map(create_large_event)).await;
    }
    kit.run_for(MINUTE).await;
    assert_eq!(BTreeSet::from_iter(kit.transport.take_sent().iter().map(get_host)).len(), 24);

    respond_always(&kit, Answer::status(200));
    kit.run_for(HOUR).await;
    assert_eq!(kit.transport.sent().len(), 24 * 7);
}
