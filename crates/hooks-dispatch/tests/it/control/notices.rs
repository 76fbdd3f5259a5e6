//! Notices, and waiting for the outcome of a delivery.

use async_trait::async_trait;
use hooks_dispatch::{Clock, FailureKind, Outcome, Policy, Reason, Request, Transport};

use super::*;

test_every_store!(
    notices_report_dropped_and_dead_lettered_deliveries,
    a_slow_reader_learns_how_many_notices_it_missed,
    a_caller_can_await_each_endpoints_outcome,
    an_outcome_can_be_awaited_on_another_node,
    a_transport_that_panics_fails_only_its_attempt,
);

async fn notices_report_dropped_and_dead_lettered_deliveries(backend: Backend) {
    let kit = create_kit(&backend).await;
    let mut notices = kit.dispatcher.notices();
    let config = configure_endpoint("a").policy(Policy::table([])).ordered();
    let tenant = kit.dispatcher.register(config).await.unwrap().tenant;
    kit.transport.script([200, 404, 500].map(Answer::status));
    let ids = publish_events(&kit.dispatcher, (0..3).map(create_numbered_event)).await;
    kit.run_until_idle().await;
    let received_notices = [
        Notice::Dropped { tenant, delivery: ids[1], reason: Reason::Rejected },
        Notice::DeadLettered { tenant, delivery: ids[2], reason: Reason::Exhausted },
    ];
    assert_eq!(drain_notices(&mut notices), received_notices);
}

async fn a_slow_reader_learns_how_many_notices_it_missed(backend: Backend) {
    let kit = create_kit(&backend).await;
    let mut notices = kit.dispatcher.notices();
    register_endpoint(&kit.dispatcher, configure_endpoint("a")).await;
    respond_always(&kit, Answer::status(404));
    publish_events(&kit.dispatcher, (0..300).map(create_numbered_event)).await;
    kit.run_until_idle().await;
    let received_notices = drain_notices(&mut notices);
    assert_eq!(
        (&received_notices[0], received_notices.len()),
        (&Notice::Missed { count: 300 - 128 }, 1 + 128)
    );
}

async fn a_caller_can_await_each_endpoints_outcome(backend: Backend) {
    let kit = create_kit(&backend).await;
    register_endpoint(&kit.dispatcher, configure_endpoint("up")).await;
    register_endpoint(&kit.dispatcher, configure_endpoint("gone")).await;
    kit.transport
        .answer_with(|sent| Answer::status(if get_host(sent) == "up" { 204 } else { 410 }));
    let published = kit.dispatcher.publish(create_numbered_event(1)).await.unwrap();
    let ended = kit.dispatcher.outcomes(&published).await.unwrap();
    let at = kit.clock.now();
    let states =
        [DeliveryState::Delivered { at }, DeliveryState::Dropped { at, reason: Reason::Gone }];
    assert!(ended.iter().map(|delivery| delivery.state).eq(states));
}

async fn an_outcome_can_be_awaited_on_another_node(backend: Backend) {
    let kit = create_kit(&backend).await;
    let other = build_node(&kit, backend.create_builder()).await;
    register_endpoint(&other, configure_endpoint("a")).await;
    kit.transport.script([Answer::status(500)]);
    let id = publish_event(&other, create_numbered_event(1)).await;
    let run_worker = async {
        kit.run_for(2 * MINUTE).await;
        kit.run_for(SECOND).await;
    };
    let (ended, ()) = tokio::join!(other.outcome(id), run_worker);
    assert_eq!(ended.unwrap().attempts, 2);
}

struct PanickingTransport;

#[async_trait]
impl Transport for PanickingTransport {
    async fn send(&self, _: Request) -> Outcome {
        panic!("as this test intends")
    }
}

async fn a_transport_that_panics_fails_only_its_attempt(backend: Backend) {
    let dispatcher = backend.create_builder().transport(PanickingTransport).build().await.unwrap();
    let worker = dispatcher.start_worker();
    register_endpoint(&dispatcher, configure_endpoint("a")).await;
    let ids = publish_events(&dispatcher, (0..5).map(create_numbered_event)).await;
    worker.idle().await;
    let attempts = dispatcher.attempts(ids[4]).await.unwrap();
    assert_eq!(attempts[0].outcome.failure(), Some(FailureKind::Protocol));
}
