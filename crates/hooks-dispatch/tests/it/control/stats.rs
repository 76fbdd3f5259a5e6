//! Delivery counts, backlog and activity, by endpoint and across tenants.

use hooks_dispatch::{DeliveryStats, Error, Period, Timestamp};

use super::*;

test_every_store!(
    counts_are_exact_past_five_thousand,
    the_backlog_ages_while_no_worker_runs,
    activity_is_counted_by_endpoint_and_overall,
    the_operator_sees_failures_in_every_tenant,
);

async fn counts_are_exact_past_five_thousand(backend: Backend) {
    let kit = create_kit(&backend).await;
    let dispatcher = &kit.dispatcher;
    let start = kit.dispatcher.now();
    let endpoint = register_endpoint(dispatcher, configure_endpoint("a")).await;
    kit.transport.script([Answer::status(400)]);
    publish_events(dispatcher, (0..3).map(create_numbered_event)).await;
    kit.run_for(SECOND).await;
    let counts = async |since| {
        let counts = dispatcher.count_deliveries(endpoint, since..Timestamp::MAX).await.unwrap();
        format!("{} {} {}", counts.unfinished, counts.delivered, counts.failed)
    };
    publish_events(dispatcher, vec![create_numbered_event(0).deliver_at(start + DAY); 7000]).await;
    assert_eq!(counts(start).await, "7000 2 1");
    publish_event(dispatcher, create_numbered_event(0).deliver_at(start + DAY)).await;
    assert_eq!(counts(start + SECOND).await, "7001 0 0");
    assert_eq!(dispatcher.backlog(endpoint).await.unwrap().unfinished, 7001);
    assert_eq!(dispatcher.operator().backlog().await.unwrap().unfinished, 7001);
}

async fn the_backlog_ages_while_no_worker_runs(backend: Backend) {
    let kit = create_kit(&backend).await;
    let disabled_endpoint = register_endpoint(&kit.dispatcher, configure_endpoint("a")).await;
    let late_tenant = kit.dispatcher.tenant("late");
    publish_event(
        &kit.dispatcher,
        create_numbered_event(0).deliver_at(kit.dispatcher.now() + SECOND),
    )
    .await;
    kit.dispatcher.disable_endpoint(disabled_endpoint).await.unwrap();
    kit.run_for(MINUTE).await;
    let TestKit { dispatcher, clock, worker, .. } = kit;
    worker.abort().await;

    let endpoint = register_endpoint(&late_tenant, configure_endpoint("b")).await;
    publish_event(&late_tenant, create_numbered_event(1).deliver_at(late_tenant.now() + HOUR))
        .await;
    assert_eq!(late_tenant.backlog(endpoint).await.unwrap().oldest_due, None);
    publish_event(&late_tenant, create_numbered_event(2)).await;
    clock.set(late_tenant.now() + 10 * SECOND);
    let summary = |backlog: hooks_dispatch::Backlog| (backlog.unfinished, backlog.oldest_due);
    assert_eq!(summary(late_tenant.backlog(endpoint).await.unwrap()), (2, Some(10 * SECOND)));
    assert_eq!(
        summary(dispatcher.backlog(disabled_endpoint).await.unwrap()),
        (1, Some(69 * SECOND))
    );
    assert_eq!(summary(dispatcher.operator().backlog().await.unwrap()), (3, Some(10 * SECOND)));

    assert!(matches!(late_tenant.backlog(disabled_endpoint).await, Err(Error::UnknownEndpoint(_))));
    assert!(
        late_tenant
            .count_deliveries(disabled_endpoint, Timestamp::MIN..Timestamp::MAX)
            .await
            .is_err()
    );
    assert!(late_tenant.activity(disabled_endpoint, Period::Hour, Timestamp::MIN).await.is_err());
}

async fn activity_is_counted_by_endpoint_and_overall(backend: Backend) {
    let mut kit = create_kit(&backend).await;
    let start = Period::Hour.start_of(kit.dispatcher.now() + HOUR);
    kit.clock.set(start + 30 * SECOND);
    let flaky = register_endpoint(&kit.dispatcher, configure_endpoint("flaky")).await;
    kit.transport.script([Answer::status(500), Answer::status(400)]);
    publish_events(&kit.dispatcher, (0..2).map(create_numbered_event)).await;
    kit.run_for(2 * MINUTE).await;
    register_endpoint(&kit.dispatcher, configure_endpoint("b")).await;
    publish_event(&kit.dispatcher, create_numbered_event(2)).await;
    kit.run_until_idle().await;
    // The statistics survive a crash.
    replace_worker(&mut kit).abort().await;

    let build_stats =
        |delivered, failed, failed_attempts| DeliveryStats { delivered, failed, failed_attempts };
    let minutes = [(0, build_stats(0, 1, 2)), (1, build_stats(1, 0, 0)), (2, build_stats(1, 0, 0))];
    let found = kit.dispatcher.activity(flaky, Period::Minute, start).await.unwrap();
    assert_eq!(found, minutes.map(|(n, stats)| (start + n * MINUTE, stats)));
    let hours = kit.dispatcher.operator().activity(Period::Hour, Timestamp::MIN).await.unwrap();
    assert_eq!((hours.len(), hours.last()), (31 * 24 + 1, Some(&(start, build_stats(3, 1, 2)))));

    kit.run_for(2 * DAY).await;
    let get_stored_stats = async |period| {
        backend.store.statistics().unwrap().get_activity(None, period, &[start]).await.unwrap()[0]
    };
    assert_eq!(
        [get_stored_stats(Period::Minute).await, get_stored_stats(Period::Hour).await],
        [build_stats(0, 0, 0), build_stats(3, 1, 2)]
    );
}

async fn the_operator_sees_failures_in_every_tenant(backend: Backend) {
    let kit = create_kit(&backend).await;
    kit.transport
        .answer_with(|sent| Answer::status(if get_host(sent) == "t0" { 200 } else { 400 }));
    let mut last = Vec::new();
    for (n, events) in [1, 3, 2].into_iter().enumerate() {
        let tenant = kit.dispatcher.tenant(format!("t{n}"));
        register_endpoint(&tenant, configure_endpoint(format!("t{n}"))).await;
        last.extend(publish_events(&tenant, (0..events).map(create_numbered_event)).await.pop());
        kit.run_for(SECOND).await;
    }
    let operator = kit.dispatcher.operator();
    let failures = operator.failures(None, 3).await.unwrap();
    assert_eq!([failures[0].1.id, failures[2].1.id], [last[2], last[1]]);
    assert!(kit.dispatcher.tenant(failures[0].0).delivery(last[2]).await.is_ok());

    let list_failing_ids = async || {
        Vec::from_iter(
            operator.troubled_endpoints(9).await.unwrap().iter().map(|endpoint| endpoint.id),
        )
    };
    assert_eq!(list_failing_ids().await, [last[1].endpoint, last[2].endpoint]);
    kit.dispatcher.tenant("t1").reset_breaker(last[1].endpoint).await.unwrap();
    assert_eq!(list_failing_ids().await, [last[2].endpoint]);
}

#[tokio::test]
async fn a_panic_in_remove_activity_is_reported() {
    let panics = |method| (method == "remove_activity").then(|| panic!("as the test asks"));
    let store =
        hooks_store::testing::FaultyStore::new(Arc::new(hooks_store::MemoryStore::new()), panics);
    let kit = TestKit::with(Dispatcher::builder(store)).await.unwrap();
    let mut notices = kit.dispatcher.notices();
    register_endpoint(&kit.dispatcher, configure_endpoint("a")).await;
    publish_event(&kit.dispatcher, create_numbered_event(0)).await;
    kit.run_for(MINUTE).await;
    assert!(matches!(drain_notices(&mut notices)[..], [Notice::StoreError { .. }, ..]));
}
