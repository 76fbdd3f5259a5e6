//! Endpoint health: the circuit breaker, `Retry-After` and unavailability.

use hooks_core::WorkerId;
use hooks_core::queue::{
    AttemptState, LeaseClaim, LeaseRequest, QueueKind, QueueRead, Session, Settlement, Transition,
};
use hooks_dispatch::{
    BreakerState, Clock, EndpointStatus, Health, Policy, Reason, UnavailableReason,
};

use super::*;

test_every_store!(
    the_breaker_opens_probes_and_closes,
    recovery_is_one_probe_and_then_a_ramp,
    poison_events_do_not_block_other_events,
    an_operator_can_reset_the_breaker,
    retry_after_pauses_the_endpoint_only_on_429_and_503,
    gone_follows_the_policy,
    the_unavailability_period_continues_across_a_restart,
    old_failures_do_not_count_towards_unavailability,
    attempt_ten_thousand_uses_the_maximum_delay,
);

async fn get_health(kit: &TestKit, endpoint: EndpointId) -> Health {
    kit.dispatcher.endpoint(endpoint).await.unwrap().health
}

async fn get_status(kit: &TestKit, endpoint: EndpointId) -> EndpointStatus {
    kit.dispatcher.endpoint(endpoint).await.unwrap().status()
}

/// Registers an endpoint, opens its breaker, and queues `unattempted_count` more deliveries.
async fn open_breaker(kit: &TestKit, unattempted_count: usize) -> (EndpointId, Vec<DeliveryId>) {
    let config = configure_endpoint("a").policy(Policy::table([DAY])).event_types(["count"]);
    let endpoint = register_endpoint(&kit.dispatcher, config).await;
    respond_always(kit, Answer::status(500));
    publish_events(&kit.dispatcher, (0..10).map(create_numbered_event)).await;
    kit.run_until_idle().await;
    assert_eq!(kit.transport.take_sent().len(), 10);
    (
        endpoint,
        publish_events(&kit.dispatcher, (10..10 + unattempted_count).map(create_numbered_event))
            .await,
    )
}

async fn the_breaker_opens_probes_and_closes(backend: Backend) {
    let kit = create_kit(&backend).await;
    let start = kit.clock.now();
    let mut notices = kit.dispatcher.notices();
    let (endpoint, ids) = open_breaker(&kit, 90).await;
    let opened = get_health(&kit, endpoint).await;
    assert_eq!(opened.breaker, BreakerState::Open { probe_at: start + 5 * SECOND, probes: 0 });
    assert_eq!(opened.consecutive_failures(), 10);

    kit.run_for(1000 * SECOND).await;
    let probe = |sent: &Sent| (sent.at.since(start).as_secs(), parse_numbers(sent)[0]);
    let probes: Vec<_> = kit.transport.take_sent().iter().map(probe).collect();
    let times = [5, 15, 35, 75, 155, 315, 615, 915];
    assert_eq!(probes, times.into_iter().zip((0..100).rev()).collect::<Vec<_>>());
    assert_eq!(
        kit.dispatcher.delivery(ids[0]).await.unwrap().attempts,
        0,
        "a blocked delivery uses no attempt"
    );

    respond_always(&kit, Answer::status(200));
    kit.run_for(5 * MINUTE).await;
    assert_eq!(kit.transport.sent().len(), 82);
    let health = get_health(&kit, endpoint).await;
    assert_eq!(health, Health { last_wait_at: health.last_wait_at, ..Health::default() });
    let tenant = kit.dispatcher.get_tenant().await.unwrap().id;
    let received_notices =
        [Notice::BreakerOpened { tenant, endpoint }, Notice::BreakerClosed { tenant, endpoint }];
    assert_eq!(drain_notices(&mut notices), received_notices);
}

async fn recovery_is_one_probe_and_then_a_ramp(backend: Backend) {
    let kit = create_kit(&backend).await;
    open_breaker(&kit, 5000).await;
    respond_always(&kit, Answer::status(200).after(SECOND));
    kit.run_for(4 * SECOND).await;
    let mut requests_per_second = Vec::new();
    for _ in 0..16 {
        kit.run_for(SECOND).await;
        requests_per_second.push(kit.transport.take_sent().len());
    }
    assert_eq!(requests_per_second[..2], [1, 2]);
    assert!(
        requests_per_second.windows(2).all(|pair| (pair[0]..=2 * pair[0]).contains(&pair[1])),
        "{requests_per_second:?}"
    );
    assert_eq!(requests_per_second.last(), Some(&128), "{requests_per_second:?}");
}

async fn poison_events_do_not_block_other_events(backend: Backend) {
    let kit = create_kit(&backend).await;
    register_endpoint(&kit.dispatcher, configure_endpoint("a")).await;
    let is_good = |sent: &Sent| sent.header("webhook-event") == Some("count");
    kit.transport.answer_with(move |sent| Answer::status(if is_good(sent) { 200 } else { 500 }));
    publish_events(&kit.dispatcher, vec![Event::new("poison", "0"); 1000]).await;
    publish_events(&kit.dispatcher, (0..200).map(create_numbered_event)).await;
    kit.run_for(MINUTE).await;
    assert_eq!(kit.transport.sent().iter().filter(|sent| is_good(sent)).count(), 200);
}

async fn an_operator_can_reset_the_breaker(backend: Backend) {
    let kit = create_kit(&backend).await;
    let (endpoint, _) = open_breaker(&kit, 20).await;
    kit.run_for(100 * SECOND).await;
    respond_always(&kit, Answer::status(200));
    let unattempted_count = 20 - kit.transport.take_sent().len();

    build_node(&kit, backend.create_builder()).await.reset_breaker(endpoint).await.unwrap();
    assert_eq!(get_health(&kit, endpoint).await.consecutive_failures(), 0);
    kit.run_until_idle().await;
    assert_eq!(kit.transport.sent().len(), unattempted_count);
}

async fn retry_after_pauses_the_endpoint_only_on_429_and_503(backend: Backend) {
    let mut kit = create_kit(&backend).await;
    register_endpoint(&kit.dispatcher, configure_endpoint("a")).await;
    // The clock starts at midnight on 1 January 2030.
    let cases = [
        (429, "Tue, 01 Jan 2030 00:10:00 GMT", 600, 600),
        (503, "120", 120, 120),
        (500, "120", 0, 120),
        (429, "86400", 3600, 3600),
    ];
    for (status, header, pause, retry) in cases {
        let start = kit.clock.now();
        kit.transport.script([Answer::status(status).retry_after(header)]);
        publish_event(&kit.dispatcher, create_numbered_event(1)).await;
        kit.run_until_idle().await;
        replace_worker(&mut kit).shutdown(SECOND).await;
        publish_event(&kit.dispatcher, create_numbered_event(2)).await;
        kit.run_for(DAY).await;
        let get_number_and_delay =
            |sent: &Sent| (parse_numbers(sent)[0], sent.at.since(start).as_secs());
        let mut sent: Vec<_> = kit.transport.take_sent().iter().map(get_number_and_delay).collect();
        sent.sort_unstable();
        assert_eq!(sent, [(1, 0), (1, retry), (2, pause)], "{status} {header}");
    }
}

async fn gone_follows_the_policy(backend: Backend) {
    let kit = create_kit(&backend).await;
    let lenient = register_endpoint(&kit.dispatcher, configure_endpoint("lenient")).await;
    let strict =
        register_endpoint(&kit.dispatcher, configure_endpoint("strict").policy(Policy::standard()))
            .await;
    respond_always(&kit, Answer::status(410));
    let later = create_numbered_event(2).deliver_at(kit.clock.now() + DAY);
    let ids = publish_events(&kit.dispatcher, [create_numbered_event(1), later]).await;
    kit.run_until_idle().await;

    assert_eq!(get_status(&kit, lenient).await, EndpointStatus::Enabled);
    let since = kit.clock.now();
    let reason = UnavailableReason::Gone;
    assert_eq!(get_status(&kit, strict).await, EndpointStatus::Unavailable { since, reason });
    let mut reasons = Vec::new();
    for id in ids {
        reasons.push(get_state(&kit, id).await.reason());
    }
    assert_eq!(reasons, [Some(Reason::Gone), Some(Reason::Gone), None, None]);
    assert_eq!(
        kit.dispatcher.publish(create_numbered_event(3)).await.unwrap().endpoints,
        [lenient]
    );
}

async fn the_unavailability_period_continues_across_a_restart(backend: Backend) {
    let mut kit = create_kit(&backend).await;
    let start = kit.clock.now();
    let policy = Policy::table([6 * HOUR; 100]);
    let endpoint = register_endpoint(&kit.dispatcher, configure_endpoint("a").policy(policy)).await;
    respond_always(&kit, Answer::status(500));
    let id = publish_event(&kit.dispatcher, create_numbered_event(1)).await;
    kit.run_for(3 * DAY).await;

    kit.dispatcher = build_node(&kit, backend.create_builder()).await;
    let mut notices = kit.dispatcher.notices();
    replace_worker(&mut kit).abort().await;
    kit.run_for(4 * DAY - SECOND).await;
    assert_eq!(get_status(&kit, endpoint).await, EndpointStatus::Enabled);
    kit.run_for(7 * HOUR).await;
    let EndpointStatus::Unavailable { since, .. } = get_status(&kit, endpoint).await else {
        panic!()
    };
    assert!(since >= start + 7 * DAY);
    assert_eq!(get_state(&kit, id).await.reason(), Some(Reason::EndpointUnavailable));
    let received_notices = drain_notices(&mut notices);
    assert!(
        matches!(received_notices[..], [Notice::Unavailable { .. }, Notice::DeadLettered { .. }]),
        "{received_notices:?}"
    );

    respond_always(&kit, Answer::status(200));
    kit.dispatcher.reset_breaker(endpoint).await.unwrap();
    assert!(kit.dispatcher.publish(create_numbered_event(2)).await.unwrap().endpoints.is_empty());
    kit.dispatcher.enable_endpoint(endpoint).await.unwrap();
    let id = publish_event(&kit.dispatcher, create_numbered_event(3)).await;
    kit.run_until_idle().await;
    assert!(matches!(get_state(&kit, id).await, DeliveryState::Delivered { .. }));
}

async fn old_failures_do_not_count_towards_unavailability(backend: Backend) {
    let mut kit = create_kit(&backend).await;
    let endpoint = register_endpoint(&kit.dispatcher, configure_endpoint("a")).await;
    respond_always(&kit, Answer::status(404));
    publish_events(&kit.dispatcher, (0..1000).map(create_numbered_event)).await;
    kit.run_for(10 * SECOND).await;
    assert_eq!(get_health(&kit, endpoint).await.consecutive_failures(), 1000);

    replace_worker(&mut kit).abort().await;
    kit.run_for(30 * DAY).await;
    publish_event(&kit.dispatcher, create_numbered_event(0)).await;
    kit.run_until_idle().await;
    assert_eq!(get_health(&kit, endpoint).await.consecutive_failures(), 1);
    assert_eq!(get_status(&kit, endpoint).await, EndpointStatus::Enabled);
}

async fn attempt_ten_thousand_uses_the_maximum_delay(backend: Backend) {
    let mut kit = create_kit(&backend).await;
    let endpoint =
        register_endpoint(&kit.dispatcher, configure_endpoint("a").policy(Policy::persistent()))
            .await;
    kit.worker.shutdown(SECOND).await;
    let id = publish_event(&kit.dispatcher, create_numbered_event(1)).await;

    // Store the state that a worker would settle after 9,999 attempts.
    let store = &backend.store;
    let now = kit.clock.now();
    let session = Session { worker: WorkerId(1), epoch: 0 };
    let claim = LeaseClaim { oldest: 1, ..LeaseClaim::default() };
    store.join(session.worker, now + MINUTE).await.unwrap();
    store.update_leases(&LeaseRequest { claim, ..LeaseRequest::new(session, now) }).await.unwrap();
    let read = QueueRead::from_start(endpoint, QueueKind::Ready, 1);
    let queued = store.read_queues(&[read]).await.unwrap()[0][0];
    let transition = Transition::Reschedule(AttemptState { attempts: 9999, ..queued.state });
    store
        .settle(
            session,
            &[Settlement { endpoint, expected: queued, attempt: None, transition }],
            &[],
        )
        .await
        .unwrap();
    store.leave(session.worker).await.unwrap();

    kit.worker = kit.dispatcher.start_worker();
    kit.transport.script([Answer::status(500)]);
    kit.run_for(2 * HOUR).await;
    let delivery = kit.dispatcher.delivery(id).await.unwrap();
    assert_eq!(delivery.state, DeliveryState::Delivered { at: now + HOUR });
    assert_eq!(delivery.attempts, 10_001);
}
