//! Events, deliveries, attempts, counts and keys are as 0.1 stored them, before any worker runs.

use hooks_dispatch::DeliveryState::{
    DeadLettered, Delivered, Delivering, Dropped, Pending, Retrying,
};
use hooks_dispatch::{
    AttemptScope, DeliveryId, DeliveryStats, DeliveryStatus, Dispatcher, Error, Event, FailureKind,
    Outcome, Period, Reason, Seek, Timestamp, Why,
};
use hooks_server::service::{Caller, Grant};

use crate::fixture::{Fixture, to_timestamp};

test_both_stores!(
    events_are_preserved,
    delivery_states_are_preserved,
    attempts_are_preserved,
    counts_by_status_are_exact,
    activity_is_preserved,
    idempotency_keys_and_uids_stay_taken,
    what_was_not_recorded_is_unknown,
    nothing_is_pruned_until_a_retention_is_given,
    a_customer_sees_nothing_that_was_stored_unredacted,
);

fn build_event(event_type: &str, uid: &str) -> Event {
    Event::new(event_type, format!(r#"{{"id":"{uid}"}}"#)).uid(uid)
}

fn build_first_order() -> Event {
    let event = build_event("order.paid", "order-1").idempotency_key("key-1").topic("eu");
    event.header("X-Trace", "trace-1").unwrap()
}

fn build_binary_event() -> Event {
    let event = Event::new("file.uploaded", &b"\xff\xfe\x00'\\"[..]);
    event.content_type("application/octet-stream").uid("file-1").idempotency_key("key-1")
}

/// Asserts all of a tenant's events, oldest first, each with the second of its publication.
async fn assert_events(tenant: &Dispatcher, expected_events: &[(u64, Event)]) {
    let events = tenant.events(Seek::oldest(100)).await.unwrap();
    assert_eq!(events.len(), expected_events.len());
    for (stored, (seconds, expected)) in events.iter().zip(expected_events) {
        assert_eq!((stored.created_at, &stored.event), (to_timestamp(*seconds), expected));
        let uid = expected.uid.as_deref().unwrap();
        assert_eq!(tenant.find_event(uid).await.unwrap(), Some(stored.id));
    }
}

async fn events_are_preserved(fixture: Fixture) {
    let mut erased = build_event("order.paid", "order-2").idempotency_key("key-2");
    erased.payload.clear();
    erased.erased_at = Some(to_timestamp(90));
    let acme_events = [
        (0, build_first_order()),
        (0, build_event("invoice.sent", "invoice-1")),
        (0, build_event("refund.issued", "refund-1")),
        (0, build_event("refund.issued", "refund-2")),
        (0, build_event("refund.issued", "refund-3")),
        (0, build_event("legacy.ping", "legacy-1")),
        (0, build_event("ledger.entry", "ledger-1")),
        (60, erased),
        (60, build_event("ledger.entry", "ledger-2")),
        (60, build_event("ledger.entry", "ledger-3")),
        (90, build_event("invoice.sent", "invoice-2")),
        (90, build_event("audit.login", "audit-1").topic("eu").deliver_at(to_timestamp(100))),
        (90, build_event("order.paid", "order-3").deliver_at(to_timestamp(600))),
        (120, build_event("ledger.entry", "ledger-4")),
        (120, build_event("order.paid", "order-4")),
        (121, build_event("ledger.entry", "ledger-5")),
        (121, build_event("ledger.entry", "ledger-6")),
        (121, build_event("order.paid", "order-5")),
    ];
    assert_events(&fixture.acme, &acme_events).await;
    let globex_events = [
        (0, build_binary_event()),
        (90, build_event("payment.total", "total-100")),
        (90, build_event("payment.total", "total-120")),
        (90, build_event("payment.total", "total-123")),
    ];
    assert_events(&fixture.globex, &globex_events).await;
}

async fn delivery_states_are_preserved(fixture: Fixture) {
    let at = to_timestamp;
    for (event_uid, endpoint_uid, state, attempt_count) in [
        ("order-1", "native", Delivered { at: at(0) }, 1),
        ("order-2", "native", Delivered { at: at(60) }, 1),
        ("order-3", "native", Pending { due: at(600) }, 0),
        ("order-4", "native", Delivered { at: at(120) }, 1),
        ("order-5", "native", Pending { due: at(121) }, 0),
        ("order-4", "at-most-once", Delivering, 0),
        ("ledger-1", "ordered", Delivered { at: at(0) }, 1),
        ("ledger-2", "ordered", Retrying { due: at(120) }, 1),
        ("ledger-3", "ordered", Pending { due: at(60) }, 0),
        ("ledger-4", "ordered", Pending { due: at(120) }, 0),
        ("ledger-5", "ordered", Pending { due: at(121) }, 0),
        ("ledger-6", "ordered", Pending { due: at(121) }, 0),
        ("invoice-1", "failing", DeadLettered { at: at(60), reason: Reason::Exhausted }, 2),
        ("invoice-2", "failing", Retrying { due: at(150) }, 1),
        ("refund-1", "replayed", Pending { due: at(121) }, 0),
        ("refund-2", "replayed", Dropped { at: at(0), reason: Reason::Rejected }, 1),
        ("refund-3", "replayed", Dropped { at: at(0), reason: Reason::Rejected }, 1),
        ("audit-1", "disabled", Pending { due: at(100) }, 0),
        ("legacy-1", "unavailable", Dropped { at: at(0), reason: Reason::Gone }, 1),
    ] {
        let id = fixture.find_delivery(event_uid, endpoint_uid).await;
        let delivery = fixture.acme.delivery(id).await.unwrap();
        let actual = (delivery.state, delivery.attempts);
        assert_eq!(actual, (state, attempt_count), "{event_uid} to {endpoint_uid}");
    }

    let first_order = fixture.find_event("order-1").await;
    let deliveries = fixture.acme.deliveries_of(first_order, Seek::oldest(100)).await.unwrap();
    assert_eq!(deliveries.len(), 11);
    assert!(deliveries.iter().all(|delivery| delivery.state == Delivered { at: at(0) }));
    assert_eq!(deliveries[10].id.endpoint.to_string(), fixture.ids.removed_endpoint);

    let dead_letter = fixture.find_delivery("invoice-1", "failing").await;
    let status = Some(DeliveryStatus::Failed);
    let failed = fixture.acme.deliveries_to(dead_letter.endpoint, status, Seek::oldest(10));
    let ids: Vec<_> = failed.await.unwrap().iter().map(|delivery| delivery.id).collect();
    assert_eq!(ids, [dead_letter]);
    let failures = fixture.acme.operator().failures(None, 10).await.unwrap();
    assert_eq!((failures.len(), failures[0].1.id), (4, dead_letter));
}

/// Describes each attempt as its second, then its status code and body, or its failure.
async fn describe_attempts(fixture: &Fixture, id: DeliveryId) -> Vec<String> {
    let mut descriptions = Vec::new();
    for attempt in fixture.acme.attempts(id).await.unwrap() {
        assert!(!attempt.manual);
        let seconds = attempt.at.since(to_timestamp(0)).as_secs();
        descriptions.push(match attempt.outcome {
            Outcome::Answered(response) => {
                let status_code = response.status.as_u16();
                let body = String::from_utf8_lossy(&response.body);
                let retry_after =
                    response.retry_after.map(|value| format!(", retry after {value}"));
                format!("{seconds}: {status_code} {body:?}{}", retry_after.unwrap_or_default())
            }
            Outcome::Failed(failure) => {
                format!("{seconds}: {:?} {:?}", failure.kind, failure.detail)
            }
        });
    }
    descriptions
}

async fn attempts_are_preserved(fixture: Fixture) {
    let expected_attempts: [(&str, &str, &[&str]); 8] = [
        ("order-1", "native", &[r#"0: 200 "ok""#]),
        ("order-2", "batched", &[r#"60: 200 "ok""#]),
        ("order-4", "at-most-once", &[]),
        ("ledger-2", "ordered", &[r#"60: 500 "internal error""#]),
        ("invoice-1", "failing", &[r#"0: 500 "internal error""#, r#"60: Timeout "as scripted""#]),
        ("invoice-2", "failing", &[r#"90: 503 "overloaded", retry after 30"#]),
        ("refund-1", "replayed", &[r#"0: 400 "unknown field""#]),
        ("legacy-1", "unavailable", &[r#"0: 410 """#]),
    ];
    for (event_uid, endpoint_uid, expected) in expected_attempts {
        let id = fixture.find_delivery(event_uid, endpoint_uid).await;
        assert_eq!(describe_attempts(&fixture, id).await, expected, "attempts of {event_uid}");
    }

    let event = fixture.find_event("order-1").await;
    let to_removed = DeliveryId { event, endpoint: fixture.ids.removed_endpoint.parse().unwrap() };
    assert_eq!(describe_attempts(&fixture, to_removed).await, [r#"0: 200 "ok""#]);

    let failing = AttemptScope::Endpoint(fixture.find_endpoint("failing").await);
    for (scope, succeeded, expected_count) in [
        (AttemptScope::Event(event), None, 11),
        (failing, Some(false), 3),
        (failing, Some(true), 0),
    ] {
        let attempts = fixture.acme.attempts_in(scope, succeeded, Seek::oldest(100)).await.unwrap();
        assert_eq!(attempts.len(), expected_count, "{scope:?}, succeeded: {succeeded:?}");
    }
}

async fn counts_by_status_are_exact(fixture: Fixture) {
    assert_eq!(fixture.count_unfinished().await, 29);
    let expected_counts = [
        ("native", [2, 3, 0]),
        ("standard-v1", [2, 3, 0]),
        ("standard-v1a", [2, 3, 0]),
        ("standard-v2a", [2, 3, 0]),
        ("rfc9421-ed25519", [2, 3, 0]),
        ("rfc9421-hmac", [2, 3, 0]),
        ("unsigned", [2, 3, 0]),
        ("one-byte", [2, 3, 0]),
        ("batched", [2, 3, 0]),
        ("at-most-once", [3, 2, 0]),
        ("ordered", [5, 1, 0]),
        ("failing", [1, 0, 1]),
        ("replayed", [1, 0, 2]),
        ("disabled", [1, 0, 0]),
        ("unavailable", [0, 0, 1]),
    ];
    fixture.assert_counts(&expected_counts).await;
    assert_eq!(fixture.count_unfinished().await, 29);
}

/// Converts each period to `[delivered, failed, failed_attempts]`.
fn to_rows(activity: &[(Timestamp, DeliveryStats)]) -> Vec<[u64; 3]> {
    assert_eq!(activity[0].0, to_timestamp(0));
    let periods = activity.iter().map(|(_, stats)| stats);
    periods.map(|stats| [stats.delivered, stats.failed, stats.failed_attempts]).collect()
}

/// The worker was aborted before it saved the 9 deliveries of the third minute, so no count has them.
async fn activity_is_preserved(fixture: Fixture) {
    let since = to_timestamp(0);
    let by_minute = fixture.acme.operator().activity(Period::Minute, since).await.unwrap();
    assert_eq!(to_rows(&by_minute), [[13, 4, 5], [14, 1, 3], [0, 0, 0]]);
    let by_hour = fixture.acme.operator().activity(Period::Hour, since).await.unwrap();
    assert_eq!(to_rows(&by_hour), [[27, 5, 8]]);
    for (uid, expected) in [
        ("native", [[1, 0, 0], [1, 0, 0], [0, 0, 0]]),
        ("ordered", [[1, 0, 0], [0, 0, 1], [0, 0, 0]]),
        ("failing", [[0, 0, 1], [0, 1, 2], [0, 0, 0]]),
        ("replayed", [[0, 3, 3], [0, 0, 0], [0, 0, 0]]),
    ] {
        let endpoint = fixture.find_endpoint(uid).await;
        let by_minute = fixture.acme.activity(endpoint, Period::Minute, since).await.unwrap();
        assert_eq!(to_rows(&by_minute), expected, "activity of {uid}");
    }
}

async fn idempotency_keys_and_uids_stay_taken(fixture: Fixture) {
    let in_outbox = build_event("ledger.entry", "ledger-7").idempotency_key("key-7").topic("eu");
    assert!(fixture.acme.publish(in_outbox).await.unwrap().duplicate);
    for (tenant, event) in [
        (&fixture.acme, build_first_order()),
        (&fixture.acme, build_event("order.paid", "order-2").idempotency_key("key-2")),
        (&fixture.globex, build_binary_event()),
    ] {
        let first_id = tenant.find_event(event.uid.as_deref().unwrap()).await.unwrap();
        let published = tenant.publish(event).await.unwrap();
        assert_eq!((Some(published.id), published.duplicate), (first_id, true));
    }
    for key in ["key-1", "key-2", "key-7"] {
        let result = fixture.acme.publish(Event::new("other", "{}").idempotency_key(key)).await;
        assert!(matches!(result, Err(Error::IdempotencyConflict(_))), "{key}: {result:?}");
    }
    for uid in ["order-1", "order-2", "ledger-8"] {
        let result = fixture.acme.publish(Event::new("other", "{}").uid(uid)).await;
        assert!(matches!(result, Err(Error::UidTaken(_))), "{uid}: {result:?}");
    }
    assert_eq!(fixture.count_unfinished().await, 29);
}

async fn what_was_not_recorded_is_unknown(fixture: Fixture) {
    let delivered = fixture.find_delivery("order-1", "native").await;
    let attempt = fixture.acme.attempts(delivered).await.unwrap().remove(0);
    assert_eq!(fixture.acme.get_attempt_url(&attempt).await.unwrap(), None);

    let unrouted = fixture.find_delivery("invoice-2", "native").await;
    let why = fixture.acme.why(unrouted.event, unrouted.endpoint).await.unwrap();
    assert_eq!(why, Why::Missed);
    assert!(why.to_string().contains("unknown"));
}

async fn nothing_is_pruned_until_a_retention_is_given(fixture: Fixture) {
    assert_eq!(fixture.acme.get_retention().await.unwrap(), None);
    fixture.clock.advance(std::time::Duration::from_hours(100 * 24));
    fixture.run_worker(120).await;
    fixture.acme.event(fixture.find_event("order-1").await).await.unwrap();
}

async fn a_customer_sees_nothing_that_was_stored_unredacted(fixture: Fixture) {
    let id = fixture.find_delivery("invoice-1", "failing").await;
    let mut attempt = fixture.acme.attempts(id).await.unwrap().remove(0);
    let mut endpoint = fixture.acme.endpoint(id.endpoint).await.unwrap();
    let viewer = Caller::Customer { tenant: endpoint.tenant, grant: Grant::read_only() };
    assert_eq!(viewer.redact_outcome(Some(&endpoint), &attempt), attempt.outcome);

    // The credentials that the response may echo are no longer known.
    endpoint.updated_at = to_timestamp(1);
    for endpoint in [Some(&endpoint), None] {
        let outcome = viewer.redact_outcome(endpoint, &attempt);
        assert!(
            matches!(outcome, Outcome::Answered(response) if response.body.starts_with(b"[hidden"))
        );
    }

    attempt.outcome = Outcome::failed(FailureKind::Blocked, "10.0.0.7 is not a public address");
    assert_eq!(Caller::Admin.redact_outcome(None, &attempt), attempt.outcome);
    let why = Why::Retrying { until: attempt.at, last: Some(attempt) };
    assert!(!viewer.redact_why(None, why).to_string().contains("10.0.0.7"));
}
