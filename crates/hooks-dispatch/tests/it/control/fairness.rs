//! Slots, leases and rate limits are shared fairly between tenants and endpoints.

use std::collections::BTreeSet;
use std::sync::atomic::AtomicUsize;

use hooks_dispatch::{Clock, Jitter, Policy, Rate};

use super::*;

test_every_store!(
    a_backlog_is_neither_waited_for_nor_read,
    hanging_endpoints_leave_slots_for_healthy_ones,
    the_window_grows_to_its_maximum_and_shrinks_on_429,
    slots_are_shared_by_tenant_and_then_by_endpoint,
    leases_are_shared_by_tenant_and_then_by_endpoint,
    retries_do_not_starve_first_attempts,
    a_rate_limit_holds_across_workers_and_restarts,
);

async fn a_backlog_is_neither_waited_for_nor_read(backend: Backend) {
    let load_count = Arc::new(AtomicUsize::new(0));
    let counter = load_count.clone();
    let builder = backend.create_faulty_builder(move |method| {
        counter.fetch_add((method == "get_events").into(), Ordering::SeqCst);
        None
    });
    let kit = TestKit::with(builder).await.unwrap();
    let stuck = create_tenant_with_endpoints(&kit, "stuck", 1).await;
    let quiet = create_tenant_with_endpoints(&kit, "quiet", 1).await;
    respond_always(&kit, Answer::hang());
    publish_events(&stuck, (0..20_000).map(create_numbered_event)).await;
    publish_event(&quiet, create_numbered_event(0)).await;
    kit.run_for(9 * SECOND).await;
    let sent = kit.transport.sent();
    assert_eq!(
        (filter_by_tenant(&sent, "stuck").count(), filter_by_tenant(&sent, "quiet").count()),
        (2, 1)
    );
    assert!(load_count.load(Ordering::SeqCst) <= 3, "the backlog stays in the store");
}

async fn hanging_endpoints_leave_slots_for_healthy_ones(backend: Backend) {
    let kit = TestKit::with(backend.create_builder().max_in_flight(32)).await.unwrap();
    let dead = create_tenant_with_endpoints(&kit, "dead", 60).await;
    let healthy = create_tenant_with_endpoints(&kit, "well", 1).await;
    let is_dead = |sent: &Sent| get_host(sent).starts_with("dead");
    kit.transport
        .answer_with(move |sent| if is_dead(sent) { Answer::hang() } else { Answer::status(200) });
    publish_event(&healthy, create_numbered_event(0)).await;
    kit.run_until_idle().await;
    publish_events(&dead, (0..50).map(create_numbered_event)).await;

    let mut sent = Vec::new();
    // Publish every second, and then so rarely that the healthy endpoint's lease is released in
    // between.
    for pause in [SECOND; 50].into_iter().chain([7 * SECOND; 10]) {
        kit.run_for(pause).await;
        sent.extend(kit.transport.take_sent());
        publish_event(&healthy, create_numbered_event(1)).await;
        kit.run_until_idle().await;
        assert_eq!(
            filter_by_tenant(&kit.transport.sent(), "well").count(),
            1,
            "at {}",
            kit.clock.now()
        );
    }
    let late = filter_by_tenant(&sent, "dead").filter(|late| late.at >= sent[0].at + MINUTE);
    assert_eq!(compute_peak_concurrency(late, 10 * SECOND), 32 / 4);
    assert!(compute_peak_concurrency(filter_by_tenant(&sent, "dead"), 10 * SECOND) <= 32);
}

async fn the_window_grows_to_its_maximum_and_shrinks_on_429(backend: Backend) {
    let kit = create_kit(&backend).await;
    register_endpoint(&kit.dispatcher, configure_endpoint("a").max_in_flight(16)).await;
    respond_always(&kit, Answer::status(200).after(SECOND));
    publish_events(&kit.dispatcher, (0..1000).map(create_numbered_event)).await;
    kit.run_until_idle().await;
    assert_eq!(kit.transport.take_sent().len(), 2);
    kit.run_for(10 * SECOND).await;
    assert_eq!(compute_peak_concurrency(&kit.transport.take_sent(), SECOND), 16);

    // The 429 responses are the last of their window, so that no success follows them.
    let status_codes = [200; 13].into_iter().chain([429; 3]);
    let late = |(index, status)| Answer::status(status).after(SECOND / 2 + index * SECOND / 100);
    kit.transport.script((0..).zip(status_codes).map(late));
    respond_always(&kit, Answer::status(200).after(9 * SECOND));
    kit.run_for(2 * SECOND).await;
    assert_eq!(
        kit.transport.take_sent().len(),
        16 + 13,
        "requests that got a 429 are not replaced"
    );
}

async fn slots_are_shared_by_tenant_and_then_by_endpoint(backend: Backend) {
    let kit = TestKit::with(backend.create_builder().max_in_flight(8)).await.unwrap();
    let large_tenant = create_tenant_with_endpoints(&kit, "wide", 100).await;
    let small_tenant = create_tenant_with_endpoints(&kit, "slim", 10).await;
    respond_always(&kit, Answer::status(200).after(SECOND));
    publish_events(&large_tenant, (0..30).map(create_numbered_event)).await;
    publish_events(&small_tenant, (0..300).map(create_numbered_event)).await;
    kit.run_for(100 * SECOND).await;

    let sent = kit.transport.sent();
    assert_eq!(compute_peak_concurrency(&sent, SECOND), 8);
    let share = filter_by_tenant(&sent, "slim").count() as f64 / sent.len() as f64;
    assert!((0.4..0.6).contains(&share), "{share}");
    assert_eq!(sent.iter().map(get_host).collect::<BTreeSet<_>>().len(), 110);
}

async fn leases_are_shared_by_tenant_and_then_by_endpoint(backend: Backend) {
    let kit = TestKit::with(backend.create_builder().max_leases(16)).await.unwrap();
    let large_tenant = create_tenant_with_endpoints(&kit, "wide", 100).await;
    let small_tenant = create_tenant_with_endpoints(&kit, "slim", 1).await;
    respond_always(&kit, Answer::status(200).after(SECOND));
    publish_events(&large_tenant, (0..100).map(create_numbered_event)).await;
    for round in 1..=20 {
        publish_event(&small_tenant, create_numbered_event(round)).await;
        for _ in 0..5 {
            kit.run_for(SECOND).await;
        }
        assert_eq!(filter_by_tenant(&kit.transport.sent(), "slim").count(), round);
    }
    let sent = kit.transport.sent();
    assert_eq!(
        filter_by_tenant(&sent, "wide").map(get_host).collect::<BTreeSet<_>>().len(),
        100,
        "leases rotate"
    );
}

async fn retries_do_not_starve_first_attempts(backend: Backend) {
    let kit = create_kit(&backend).await;
    let mut policy = Policy::table([HOUR]);
    (policy.breaker, policy.jitter) = (None, Jitter::None);
    register_endpoint(&kit.dispatcher, configure_endpoint("a").policy(policy).max_in_flight(4))
        .await;
    respond_always(&kit, Answer::status(500));
    publish_events(&kit.dispatcher, (0..1000).map(create_numbered_event)).await;
    kit.run_until_idle().await;
    respond_always(&kit, Answer::status(200).after(SECOND));
    kit.run_for(HOUR + 5 * SECOND).await;
    kit.transport.take_sent();

    publish_events(&kit.dispatcher, (1000..2000).map(create_numbered_event)).await;
    kit.run_for(25 * SECOND).await;
    let sent = kit.transport.sent();
    let retries = sent.iter().filter(|sent| parse_numbers(sent)[0] < 1000).count();
    assert_eq!((sent.len(), retries), (100, 25));
}

async fn a_rate_limit_holds_across_workers_and_restarts(backend: Backend) {
    let mut kit = create_kit(&backend).await;
    let other = build_node(&kit, backend.create_builder()).await.start_worker();
    register_endpoint(
        &kit.dispatcher,
        configure_endpoint("a").rate_limit(Rate { requests: 3, per: MINUTE }),
    )
    .await;
    let start = kit.clock.now();
    publish_events(&kit.dispatcher, (0..30).map(create_numbered_event)).await;
    for _ in 0..20 {
        kit.transport.run_for(&[&kit.worker, &other], 31 * SECOND).await;
        replace_worker(&mut kit).shutdown(SECOND).await;
    }
    let times: Vec<_> = kit.transport.sent().iter().map(|sent| sent.at.since(start)).collect();
    assert_eq!(times.len(), 30);
    assert!(times.windows(2).all(|pair| pair[1] - pair[0] >= 20 * SECOND), "{times:?}");
}
