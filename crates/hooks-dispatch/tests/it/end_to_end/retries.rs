//! The default policy, from the first attempt to each terminal state.

use std::time::Duration;

use hooks_dispatch::testing::{Answer, TestKit};
use hooks_dispatch::{
    DeliveryState, DeliveryStatus, EndpointConfig, FailureKind, Health, Jitter, Policy, Reason,
    Seek, StatusCode,
};
use tokio::net::TcpSocket;

use super::fixture::{TestFixture, create_event, expect_one, get_only_delivery};
use crate::backend::Backend;

const ONE_MICROSECOND: Duration = Duration::from_micros(1);

test_every_store!(
    the_whole_schedule_runs_to_dead_letter_with_nothing_sent_early,
    the_status_decides_between_delivered_retried_and_dropped,
    an_event_is_held_until_its_delivery_time,
    any_retry_after_gives_a_delay_between_the_schedule_and_the_maximum,
    a_refused_connection_and_a_timeout_are_retried,
    a_local_failure_uses_no_attempt_and_leaves_the_endpoint_healthy,
);

async fn the_whole_schedule_runs_to_dead_letter_with_nothing_sent_early(backend: Backend) {
    let fixture = TestFixture::new(&backend).await;
    fixture.receiver.respond_with_status(503);
    let endpoint = fixture.register_endpoint("/").await;
    let id = fixture.publish(create_event()).await;
    expect_one(fixture.run_until_idle().await);

    let mut times = vec![fixture.now()];
    for delay in [1, 5, 30, 2 * 60, 8 * 60, 24 * 60].map(Duration::from_mins) {
        let due = fixture.get_due_time(id).await;
        let jittered = due.since(fixture.now());
        assert!(
            (delay * 9 / 10..=delay * 11 / 10).contains(&jittered),
            "{jittered:?} for {delay:?}"
        );
        assert!(fixture.run_after(jittered / 2).await.is_empty());
        assert!(fixture.run_at(due - ONE_MICROSECOND).await.is_empty());

        let retry = expect_one(fixture.run_at(due).await);
        assert_eq!((retry.get_delivery_id(), &retry.body), (id, &create_event().payload));
        assert!(
            retry.get_header("webhook-signature").starts_with(&format!("t={},", due.as_secs()))
        );
        assert!(retry.is_signed_with(endpoint.secret(), due));
        times.push(due);
    }

    let dead = DeliveryState::DeadLettered { at: fixture.now(), reason: Reason::Exhausted };
    assert!(fixture.run_after(Duration::from_hours(7 * 24)).await.is_empty());
    let failed = Some(DeliveryStatus::Failed);
    let stored =
        fixture.dispatcher.deliveries_to(endpoint.id, failed, Seek::oldest(9)).await.unwrap();
    let stored = expect_one(stored);
    assert_eq!((stored.id, stored.state, stored.attempts), (id, dead, 7));
    let attempts = fixture.dispatcher.attempts(id).await.unwrap();
    assert_eq!(attempts.iter().map(|attempt| attempt.at).collect::<Vec<_>>(), times);
    assert_eq!(fixture.dispatcher.event(id.event).await.unwrap().event, create_event());
}

async fn the_status_decides_between_delivered_retried_and_dropped(backend: Backend) {
    let fixture = TestFixture::new(&backend).await;
    fixture.register_endpoint("/").await;
    let delivered = (DeliveryStatus::Delivered, None);
    let retried = (DeliveryStatus::Unfinished, None);
    let dropped = |reason| (DeliveryStatus::Failed, Some(reason));
    for (statuses, expected) in [
        (&[200, 202, 204, 299][..], delivered),
        (&[400, 401, 404, 409, 422], dropped(Reason::Rejected)),
        (&[410], dropped(Reason::Gone)),
        (&[429, 500, 502, 503, 599], retried),
    ] {
        for &status in statuses {
            fixture.receiver.respond_with_status(status);
            let id = fixture.publish(create_event()).await;
            expect_one(fixture.run_until_idle().await);
            let state = fixture.get_state(id).await;
            assert_eq!((state.status(), state.reason()), expected, "after {status}");
            assert_eq!(fixture.get_response(id).await.status, status);
        }
    }
}

async fn an_event_is_held_until_its_delivery_time(backend: Backend) {
    let fixture = TestFixture::new(&backend).await;
    fixture.register_endpoint("/").await;
    let due = fixture.now() + Duration::from_hours(3);
    let later = fixture.publish(create_event().deliver_at(due)).await;
    let immediate = fixture.publish(create_event()).await;

    assert_eq!(expect_one(fixture.run_until_idle().await).get_delivery_id(), immediate);
    assert_eq!(fixture.get_state(later).await, DeliveryState::Pending { due });
    assert!(fixture.run_at(due - ONE_MICROSECOND).await.is_empty());
    assert_eq!(expect_one(fixture.run_at(due).await).get_delivery_id(), later);
}

async fn any_retry_after_gives_a_delay_between_the_schedule_and_the_maximum(backend: Backend) {
    let mut policy = Policy::default();
    policy.jitter = Jitter::None;
    let fixture = TestFixture::with_builder(backend.create_builder().policy(policy)).await;
    // The clock starts at midnight on 1 January 2030.
    for (header, seconds) in [
        ("120", 120),
        ("0", 60),
        ("-1", 60),
        ("1.5", 60),
        ("soon", 60),
        ("99999999999999999999", 3600),
        ("Tue, 01 Jan 2030 00:10:00 GMT", 600),
        ("Wed, 01 Jan 2031 00:00:00 GMT", 3600),
        ("Sun, 06 Nov 1994 08:49:37 GMT", 60),
    ] {
        let response = (StatusCode::TOO_MANY_REQUESTS, [("retry-after", header)]);
        fixture.receiver.respond_with(move |_| Some(response));
        let endpoint = fixture.register_endpoint("/").await.id;
        let id = get_only_delivery(
            &fixture.dispatcher.publish_to(endpoint, create_event()).await.unwrap(),
        );
        expect_one(fixture.run_until_idle().await);
        assert_eq!(
            fixture.get_due_time(id).await.since(fixture.now()),
            Duration::from_secs(seconds),
            "{header}"
        );
    }
}

async fn a_refused_connection_and_a_timeout_are_retried(backend: Backend) {
    let fixture =
        TestFixture::with_builder(backend.create_builder().timeout(Duration::from_secs(1))).await;
    fixture.receiver.respond_with(|_| None::<()>);
    // The socket reserves the port but does not listen, so connections are refused.
    let closed = TcpSocket::new_v4().unwrap();
    closed.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let closed_url = format!("http://{}/", closed.local_addr().unwrap());

    for (url, kind) in
        [(closed_url, FailureKind::Connect), (fixture.receiver.url("/"), FailureKind::Timeout)]
    {
        let endpoint =
            fixture.dispatcher.register(EndpointConfig::new(url).unwrap()).await.unwrap();
        let id = get_only_delivery(
            &fixture.dispatcher.publish_to(endpoint.id, create_event()).await.unwrap(),
        );
        fixture.run_until_idle().await;
        assert_eq!(
            expect_one(fixture.dispatcher.attempts(id).await.unwrap()).outcome.failure(),
            Some(kind)
        );
        assert!(fixture.get_due_time(id).await > fixture.now());
    }
}

async fn a_local_failure_uses_no_attempt_and_leaves_the_endpoint_healthy(backend: Backend) {
    let kit = TestKit::with(backend.create_builder()).await.unwrap();
    let config = EndpointConfig::new("https://example.com/").unwrap();
    let endpoint = kit.dispatcher.register(config).await.unwrap().id;
    kit.transport.answer_with(|_| Answer::failure(FailureKind::Local));
    let id = get_only_delivery(&kit.dispatcher.publish(create_event()).await.unwrap());

    kit.run_for(Duration::from_secs(5)).await;
    assert!(kit.transport.sent().len() > 10, "too few to open a breaker");
    assert_eq!(kit.dispatcher.endpoint(endpoint).await.unwrap().health, Health::default());

    kit.transport.answer_with(|_| Answer::status(200));
    kit.run_for(Duration::from_secs(1)).await;
    assert_eq!(kit.dispatcher.delivery(id).await.unwrap().attempts, 1);
    assert!(expect_one(kit.dispatcher.attempts(id).await.unwrap()).outcome.is_success());
}
