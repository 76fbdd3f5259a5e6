//! After a final 410, queued deliveries are held for the policy's `unavailable_after`.

use std::sync::atomic::AtomicUsize;

use hooks_dispatch::{Policy, Reason, Why};

use super::*;

test_every_store!(
    held_deliveries_are_sent_in_order_once_the_endpoint_is_enabled,
    held_deliveries_are_dead_lettered_at_the_deadline_by_any_worker,
    a_single_scheduled_delivery_is_dead_lettered_at_the_deadline,
    deliveries_are_held_without_limit_if_the_policy_has_none,
    disabling_the_endpoint_removes_the_deadline,
    the_endpoint_is_not_read_while_its_deliveries_are_held,
);

const WEEK: Duration = Duration::from_hours(7 * 24);

/// Gives an ordered endpoint `queued_count` deliveries and one that is scheduled in 20 days, behind
/// one that gets a 410. Returns the deliveries that are held.
async fn hold_deliveries(
    kit: &TestKit,
    config: EndpointConfig,
    queued_count: usize,
) -> Vec<DeliveryId> {
    register_endpoint(&kit.dispatcher, config.ordered()).await;
    kit.transport.script([Answer::status(410)]);
    let scheduled = create_numbered_event(99).deliver_at(kit.dispatcher.now() + 20 * DAY);
    let mut ids = publish_events(
        &kit.dispatcher,
        (0..=queued_count).map(create_numbered_event).chain([scheduled]),
    )
    .await;
    kit.run_until_idle().await;
    assert_eq!(take_bodies(kit), ["0"]);
    assert_eq!(get_state(kit, ids.remove(0)).await.reason(), Some(Reason::Gone));
    ids
}

async fn assert_why(dispatcher: &Dispatcher, ids: &[DeliveryId], expected: Why) {
    for id in ids {
        assert_eq!(dispatcher.why(id.event, id.endpoint).await.unwrap(), expected);
    }
}

async fn held_deliveries_are_sent_in_order_once_the_endpoint_is_enabled(backend: Backend) {
    let kit = create_kit(&backend).await;
    let until = kit.dispatcher.now() + WEEK;
    let ids = hold_deliveries(&kit, configure_endpoint("a").policy(Policy::standard()), 3).await;
    kit.run_for(6 * DAY).await;
    assert_why(&kit.dispatcher, &ids, Why::HeldAfterGone { until }).await;

    build_node(&kit, backend.create_builder())
        .await
        .enable_endpoint(ids[0].endpoint)
        .await
        .unwrap();
    kit.run_for(13 * DAY).await;
    assert_eq!(take_bodies(&kit), ["1", "2", "3"]);
    kit.run_for(DAY).await;
    assert_eq!(take_bodies(&kit), ["99"]);
}

async fn held_deliveries_are_dead_lettered_at_the_deadline_by_any_worker(backend: Backend) {
    let create_builder = || backend.create_builder().policy(Policy::standard());
    let mut kit = TestKit::with(create_builder()).await.unwrap();
    let until = kit.dispatcher.now() + WEEK;
    let ids = hold_deliveries(&kit, configure_endpoint("a"), 3).await;
    kit.run_for(3 * DAY).await;
    kit.dispatcher = build_node(&kit, create_builder()).await;
    replace_worker(&mut kit).abort().await;
    kit.run_for(4 * DAY - SECOND).await;
    assert_why(&kit.dispatcher, &ids, Why::HeldAfterGone { until }).await;

    kit.worker.shutdown(SECOND).await;
    kit.clock.set(until);
    let reason = Reason::EndpointUnavailable;
    assert_why(&kit.dispatcher, &ids, Why::Ending { reason }).await;
    kit.worker = kit.dispatcher.start_worker();
    kit.run_until_idle().await;
    assert_why(&kit.dispatcher, &ids, Why::Failed { at: until, reason, last: None }).await;
    assert!(take_bodies(&kit).is_empty());
}

async fn a_single_scheduled_delivery_is_dead_lettered_at_the_deadline(backend: Backend) {
    let kit = create_kit(&backend).await;
    let deadline = kit.dispatcher.now() + WEEK;
    let ids = hold_deliveries(&kit, configure_endpoint("a").policy(Policy::standard()), 0).await;
    kit.run_for(8 * DAY).await;
    let expected =
        DeliveryState::DeadLettered { at: deadline, reason: Reason::EndpointUnavailable };
    assert_eq!(get_state(&kit, ids[0]).await, expected);
}

async fn deliveries_are_held_without_limit_if_the_policy_has_none(backend: Backend) {
    let kit = create_kit(&backend).await;
    let mut policy = Policy::standard();
    policy.unavailable_after = None;
    let ids = hold_deliveries(&kit, configure_endpoint("a").policy(policy), 1).await;
    kit.run_for(1000 * DAY).await;
    assert_why(&kit.dispatcher, &ids, Why::Held).await;
}

async fn disabling_the_endpoint_removes_the_deadline(backend: Backend) {
    let kit = create_kit(&backend).await;
    let ids = hold_deliveries(&kit, configure_endpoint("a").policy(Policy::standard()), 1).await;
    kit.dispatcher.disable_endpoint(ids[0].endpoint).await.unwrap();
    kit.run_for(25 * DAY).await;
    assert_why(&kit.dispatcher, &ids, Why::Held).await;

    kit.dispatcher.enable_endpoint(ids[0].endpoint).await.unwrap();
    kit.run_until_idle().await;
    assert_eq!(take_bodies(&kit), ["1", "99"]);
}

async fn the_endpoint_is_not_read_while_its_deliveries_are_held(backend: Backend) {
    let call_count = Arc::new(AtomicUsize::new(0));
    let counter = call_count.clone();
    let builder = backend.create_faulty_builder(move |method| {
        counter.fetch_add(
            usize::from(matches!(method, "read_queues" | "get_snapshots")),
            Ordering::SeqCst,
        );
        None
    });
    let kit = TestKit::with(builder).await.unwrap();
    hold_deliveries(&kit, configure_endpoint("a").policy(Policy::standard()), 3).await;
    kit.run_for(MINUTE).await;

    call_count.store(0, Ordering::SeqCst);
    for _ in 0..6 {
        kit.run_for(DAY).await;
    }
    assert_eq!(call_count.load(Ordering::SeqCst), 0);
}
