//! Ordered endpoints and scheduled events.

use hooks_dispatch::{Clock, Freshness, ManualClock, Policy, Reason};
use hooks_store::testing::Fault;
use tokio::sync::Barrier;

use super::*;

test_every_store!(
    one_request_at_a_time_in_order,
    a_failing_delivery_blocks_later_ones_until_it_ends,
    order_holds_across_nodes_whose_clocks_differ,
    a_scheduled_event_is_appended_to_the_queue_when_due,
    a_crash_repeats_but_does_not_reorder,
    a_retry_keeps_its_position_while_the_endpoint_is_disabled,
    disabling_ordering_unblocks_deliveries_behind_a_retry,
    a_scheduled_event_is_not_sent_early,
);

async fn one_request_at_a_time_in_order(backend: Backend) {
    let kit = create_kit(&backend).await;
    register_endpoint(&kit.dispatcher, configure_endpoint("a").ordered()).await;
    respond_always(&kit, Answer::status(200).after(SECOND));
    publish_events(&kit.dispatcher, (0..100).map(create_numbered_event)).await;
    kit.run_for(100 * SECOND).await;
    let sent = kit.transport.sent();
    assert!(sent.iter().flat_map(parse_numbers).eq(0..100));
    assert_eq!(compute_peak_concurrency(&sent, SECOND), 1);
}

async fn a_failing_delivery_blocks_later_ones_until_it_ends(backend: Backend) {
    let kit = create_kit(&backend).await;
    register_endpoint(
        &kit.dispatcher,
        configure_endpoint("a").ordered().policy(Policy::table([HOUR, HOUR])),
    )
    .await;
    kit.transport.answer_with(|sent| Answer::status(if sent.body == "2" { 500 } else { 200 }));
    let ids = publish_events(&kit.dispatcher, (1..=3).map(create_numbered_event)).await;
    kit.run_for(30 * MINUTE).await;
    publish_event(&kit.dispatcher, create_numbered_event(4)).await;
    kit.run_for(20 * MINUTE).await;
    assert_eq!(take_bodies(&kit), ["1", "2"]);
    kit.run_for(DAY).await;
    assert_eq!(take_bodies(&kit), ["2", "2", "3", "4"]);
    assert_eq!(get_state(&kit, ids[1]).await.reason(), Some(Reason::Exhausted));
}

async fn order_holds_across_nodes_whose_clocks_differ(backend: Backend) {
    let create_polling_builder = || backend.create_builder().freshness(Freshness::Poll(HOUR));
    let kit = TestKit::with(create_polling_builder()).await.unwrap();
    register_endpoint(&kit.dispatcher, configure_endpoint("a").ordered()).await;
    let build_skewed_node = |now| {
        create_polling_builder()
            .transport(kit.transport.clone())
            .clock(ManualClock::at(now))
            .build()
    };
    let ahead = build_skewed_node(kit.clock.now() + HOUR).await.unwrap();
    let behind = build_skewed_node(kit.clock.now() - HOUR).await.unwrap();
    for (number, node) in (0..60).zip([&ahead, &kit.dispatcher, &behind].into_iter().cycle()) {
        publish_event(node, create_numbered_event(number)).await;
    }
    kit.run_until_idle().await;
    assert!(kit.transport.sent().iter().flat_map(parse_numbers).eq(0..60));
}

async fn a_scheduled_event_is_appended_to_the_queue_when_due(backend: Backend) {
    let kit = create_kit(&backend).await;
    register_endpoint(&kit.dispatcher, configure_endpoint("a").ordered()).await;
    respond_always(&kit, Answer::status(200).after(2 * SECOND));
    publish_event(&kit.dispatcher, create_numbered_event(4).deliver_at(kit.clock.now() + SECOND))
        .await;
    publish_events(&kit.dispatcher, (1..=3).map(create_numbered_event)).await;
    kit.run_for(3 * SECOND).await;
    publish_event(&kit.dispatcher, create_numbered_event(5)).await;
    kit.run_for(MINUTE).await;
    assert_eq!(take_bodies(&kit), ["1", "2", "3", "4", "5"]);
}

async fn a_crash_repeats_but_does_not_reorder(backend: Backend) {
    let mut kit = create_kit(&backend).await;
    register_endpoint(&kit.dispatcher, configure_endpoint("a").ordered()).await;
    kit.transport.script([Answer::status(200), Answer::hang()]);
    publish_events(&kit.dispatcher, (1..=3).map(create_numbered_event)).await;
    kit.run_until_idle().await;
    replace_worker(&mut kit).abort().await;
    kit.run_for(20 * SECOND).await;
    assert_eq!(take_bodies(&kit), ["1", "2", "2", "3"]);
}

async fn disabling_ordering_unblocks_deliveries_behind_a_retry(backend: Backend) {
    let kit = create_kit(&backend).await;
    let endpoint = register_endpoint(&kit.dispatcher, configure_endpoint("a").ordered()).await;
    kit.transport.script([Answer::status(500)]);
    publish_events(&kit.dispatcher, (1..=2).map(create_numbered_event)).await;
    kit.run_for(10 * SECOND).await;
    let unordered = kit.dispatcher.update_endpoint(endpoint, |config| {
        config.mode.ordered = false;
        Ok(())
    });
    unordered.await.unwrap();
    kit.run_for(40 * SECOND).await;
    assert_eq!(take_bodies(&kit), ["1", "2"]);
    kit.run_for(MINUTE).await;
    assert_eq!(take_bodies(&kit), ["1"]);
}

async fn a_scheduled_event_is_not_sent_early(backend: Backend) {
    let kit = create_kit(&backend).await;
    register_endpoint(&kit.dispatcher, configure_endpoint("a")).await;
    let start = kit.clock.now();
    let times = [start + 400 * DAY, start + SECOND / 2, start + HOUR, start - HOUR];
    let events = times
        .iter()
        .enumerate()
        .map(|(number, time)| create_numbered_event(number).deliver_at(*time));
    let ids = publish_events(&kit.dispatcher, events).await;
    assert_eq!(get_state(&kit, ids[0]).await, DeliveryState::Pending { due: times[0] });
    kit.run_for(500 * DAY).await;
    let sent: Vec<_> =
        kit.transport.sent().iter().map(|sent| (parse_numbers(sent)[0], sent.at)).collect();
    assert_eq!(sent, [(3, start), (1, times[1]), (2, times[2]), (0, times[0])]);
}

async fn a_retry_keeps_its_position_while_the_endpoint_is_disabled(backend: Backend) {
    // Stall the reply to the read that finds the retry.
    let should_stall = SharedFlag::default();
    let store_should_stall = should_stall.clone();
    let barrier = Arc::new(Barrier::new(2));
    let store_barrier = barrier.clone();
    let builder = backend.create_faulty_builder(move |method| {
        if method != "read_queues" || !store_should_stall.take() {
            return None;
        }
        let reply_barrier = store_barrier.clone();
        Some(Fault::StallReply(Box::pin(async move {
            reply_barrier.wait().await;
            reply_barrier.wait().await;
        })))
    });
    let kit = TestKit::with(builder).await.unwrap();
    let endpoint = register_endpoint(&kit.dispatcher, configure_endpoint("a").ordered()).await;
    kit.transport.script([Answer::status(500)]);
    publish_events(&kit.dispatcher, (1..=2).map(create_numbered_event)).await;
    kit.run_until_idle().await;
    should_stall.set(true);
    kit.clock.set(kit.clock.now() + 2 * MINUTE);
    barrier.wait().await;
    kit.dispatcher.disable_endpoint(endpoint).await.unwrap();
    // The worker handles that change before it receives the reply.
    tokio::task::yield_now().await;
    barrier.wait().await;
    kit.run_until_idle().await;

    kit.dispatcher.enable_endpoint(endpoint).await.unwrap();
    kit.run_for(HOUR).await;
    assert_eq!(take_bodies(&kit), ["1", "1", "2"]);
}

#[tokio::test]
async fn an_ordered_endpoint_is_not_leased_again_before_its_retry_is_due() {
    let read_count = Arc::new(std::sync::atomic::AtomicUsize::new(0));
    let counter = read_count.clone();
    let builder = Backend::create_in_memory().await.create_faulty_builder(move |method| {
        counter.fetch_add(usize::from(method == "read_queues"), Ordering::SeqCst);
        None
    });
    let kit = TestKit::with(builder.policy(hooks_dispatch::Policy::table([DAY]))).await.unwrap();
    register_endpoint(&kit.dispatcher, configure_endpoint("a").ordered()).await;
    kit.transport.script([Answer::status(500)]);
    publish_event(&kit.dispatcher, create_numbered_event(1)).await;
    kit.run_for(MINUTE).await;

    read_count.store(0, Ordering::SeqCst);
    for _ in 0..5 {
        kit.run_for(HOUR).await;
    }
    assert_eq!(read_count.load(Ordering::SeqCst), 0);
}

#[tokio::test]
async fn publish_all_stores_nothing_after_an_event_that_must_be_published_again() {
    let should_fail = SharedFlag::default();
    should_fail.set(true);
    let backend = Backend::create_in_memory().await;
    let node = backend.create_faulty_builder(move |method| {
        (method == "append" && should_fail.take()).then_some(hooks_store::testing::Fault::Reject)
    });
    let kit = TestKit::with(node).await.unwrap();
    let results = kit.dispatcher.publish_all((0..3000).map(create_numbered_event)).await;
    assert_eq!(
        results
            .iter()
            .filter(|result| matches!(result, Err(hooks_dispatch::Error::Store(_))))
            .count(),
        3000
    );
    assert_eq!(kit.dispatcher.events(hooks_dispatch::Seek::oldest(1)).await.unwrap(), []);
}
