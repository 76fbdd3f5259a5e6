//! The work that 0.1 left unfinished completes: deliveries, the outbox, a task and a processor.

use std::collections::BTreeMap;
use std::time::Duration;

use futures_util::TryStreamExt;
use hooks_dispatch::testing::Sent;
use hooks_dispatch::{DeliveryState, Event, Reason, Seek, TaskStatus};
use hooks_stream::{NewEvent, Processor};
use hooks_verify::rfc9421::Rfc9421;
use hooks_verify::{Request, Scheme, Verifier};
use serde_json::Value;

use crate::fixture::{Fixture, ONE_BYTE_SECRET, PUBLIC_KEY, ROTATED_SECRET, SECRET, to_timestamp};

test_both_stores!(
    backlog_and_outbox_are_delivered_in_order_with_valid_signatures,
    new_events_are_delivered_after_the_backlog,
    retired_secret_signs_until_its_grace_ends,
    held_delivery_is_sent_when_its_endpoint_is_enabled,
    running_task_finishes,
    events_that_may_be_tests_are_sent_as_missed_only_on_request,
    processor_resumes_from_its_position,
);

/// The host of each recorded endpoint is its uid followed by `.example`.
fn get_endpoint_uid(request: &Sent) -> &str {
    request.uri.host().unwrap().trim_end_matches(".example")
}

/// Maps each endpoint's uid to the uids of the events that it was sent, in order.
fn group_by_endpoint(requests: &[Sent]) -> BTreeMap<&str, Vec<String>> {
    let mut event_uids = BTreeMap::<_, Vec<_>>::new();
    for request in requests {
        let payloads = match serde_json::from_slice(&request.body).unwrap() {
            Value::Array(batch) => batch,
            payload => vec![payload],
        };
        let uids = payloads.iter().map(|payload| payload["id"].as_str().unwrap().to_owned());
        event_uids.entry(get_endpoint_uid(request)).or_default().extend(uids);
    }
    event_uids
}

fn find_request<'a>(requests: &'a [Sent], endpoint_uid: &str) -> &'a Sent {
    requests.iter().find(|request| get_endpoint_uid(request) == endpoint_uid).expect(endpoint_uid)
}

fn is_signed_with(request: &Sent, scheme: Scheme, key: &str) -> bool {
    let url = request.uri.to_string();
    let signed = Request { method: "POST", url: &url, headers: &request.headers };
    let verifier = Verifier::new(scheme, [key]).unwrap();
    verifier.verify(signed, &request.body, request.at.as_secs()).is_ok()
}

async fn assert_signature(fixture: &Fixture, request: &Sent) {
    let uid = get_endpoint_uid(request);
    let (scheme, key) = match uid {
        "native" => (Scheme::native(), ROTATED_SECRET),
        "standard-v1" => (Scheme::standard(), SECRET),
        "standard-v1a" => (Scheme::standard(), PUBLIC_KEY),
        "standard-v2a" => {
            let endpoint_id = fixture.find_endpoint(uid).await.to_string();
            (Scheme::standard().endpoint_id(&endpoint_id).unwrap(), PUBLIC_KEY)
        }
        "rfc9421-ed25519" => (Rfc9421::default().into(), PUBLIC_KEY),
        "rfc9421-hmac" => (Rfc9421::default().key_ids(["key-7"]).unwrap().into(), SECRET),
        "one-byte" => (Scheme::standard(), ONE_BYTE_SECRET),
        "unsigned" => return assert_eq!(request.header("webhook-signature"), None),
        _ => (Scheme::native(), SECRET),
    };
    assert!(is_signed_with(request, scheme, key), "invalid signature: {request:?}");
}

async fn backlog_and_outbox_are_delivered_in_order_with_valid_signatures(fixture: Fixture) {
    let requests = fixture.run_worker(480).await;
    for request in &requests {
        assert_signature(&fixture, request).await;
    }

    let mut received = group_by_endpoint(&requests);
    let mut take_events = |uid| received.remove(uid).unwrap_or_default();
    for uid in [
        "native",
        "standard-v1",
        "standard-v1a",
        "standard-v2a",
        "rfc9421-ed25519",
        "rfc9421-hmac",
        "unsigned",
        "one-byte",
        "batched",
    ] {
        assert_eq!(take_events(uid), ["order-5", "order-3"], "events sent to {uid}");
        fixture.assert_counts(&[(uid, [0, 5, 0])]).await;
    }
    assert_eq!(take_events("at-most-once"), ["order-5", "order-3"]);
    assert_eq!(
        take_events("ordered"),
        ["ledger-2", "ledger-3", "ledger-4", "ledger-5", "ledger-6", "ledger-7", "ledger-8"]
    );
    assert_eq!(take_events("failing"), ["invoice-2"]);
    assert_eq!(take_events("globex"), ["file-2"]);
    assert_eq!(take_events("replayed").len(), 3);
    assert!(received.is_empty(), "unexpected requests: {received:?}");

    let native = find_request(&requests, "native");
    assert_eq!(native.uri, "https://native.example/hooks?token=a%2Fb");
    assert_eq!(native.header("authorization"), Some("Basic dXNlcjpwYXNzd29yZA=="));
    assert_eq!(native.header("x-team"), Some("billing"));
    assert_eq!(native.header("x-api-key"), Some("test-api-key"));
    assert_eq!(find_request(&requests, "batched").body, r#"[{"id":"order-5"}]"#);

    for (event_uid, endpoint_uid, seconds, attempt_count) in
        [("order-3", "native", 600, 1), ("invoice-2", "failing", 150, 2)]
    {
        let id = fixture.find_delivery(event_uid, endpoint_uid).await;
        let delivery = fixture.acme.delivery(id).await.unwrap();
        assert_eq!(delivery.state, DeliveryState::Delivered { at: to_timestamp(seconds) });
        assert_eq!(delivery.attempts, attempt_count);
    }
    let in_flight = fixture.find_delivery("order-4", "at-most-once").await;
    let state = fixture.acme.delivery(in_flight).await.unwrap().state;
    assert_eq!(state.reason(), Some(Reason::OutcomeUnknown));
    let from_outbox = fixture.acme.event(fixture.find_event("ledger-7").await).await.unwrap();
    assert_eq!(from_outbox.event.topics, ["eu"]);
    assert_eq!(from_outbox.event.idempotency_key.as_deref(), Some("key-7"));

    let expected_counts = [
        ("at-most-once", [0, 4, 1]),
        ("ordered", [0, 8, 0]),
        ("failing", [0, 1, 1]),
        ("replayed", [0, 3, 0]),
        ("disabled", [1, 0, 0]),
        ("unavailable", [0, 0, 1]),
    ];
    fixture.assert_counts(&expected_counts).await;
    assert_eq!(fixture.count_unfinished().await, 1);
}

async fn new_events_are_delivered_after_the_backlog(fixture: Fixture) {
    fixture.acme.publish(Event::new("ledger.entry", r#"{"id":"new"}"#)).await.unwrap();
    let requests = fixture.run_worker(60).await;
    // An outbox row joins the queue when it is routed, which is after this publish.
    assert_eq!(
        group_by_endpoint(&requests)["ordered"],
        ["ledger-2", "ledger-3", "ledger-4", "ledger-5", "ledger-6", "new", "ledger-7", "ledger-8"]
    );
}

async fn retired_secret_signs_until_its_grace_ends(fixture: Fixture) {
    fixture.run_worker(30).await;
    let grace_end = to_timestamp(0) + Duration::from_hours(24);
    for (now, expected) in [(to_timestamp(24 * 3600 - 1), true), (grace_end, false)] {
        fixture.clock.set(now);
        fixture.acme.publish(Event::new("order.paid", "{}")).await.unwrap();
        let requests = fixture.run_worker(0).await;
        let request = find_request(&requests, "native");
        assert!(is_signed_with(request, Scheme::native(), ROTATED_SECRET));
        assert_eq!(is_signed_with(request, Scheme::native(), SECRET), expected, "at {now}");
    }
}

async fn held_delivery_is_sent_when_its_endpoint_is_enabled(fixture: Fixture) {
    fixture.acme.enable_endpoint(fixture.find_endpoint("disabled").await).await.unwrap();
    let requests = fixture.run_worker(30).await;
    assert_eq!(group_by_endpoint(&requests)["disabled"], ["audit-1"]);
    fixture.assert_counts(&[("disabled", [0, 1, 0])]).await;
}

async fn events_that_may_be_tests_are_sent_as_missed_only_on_request(fixture: Fixture) {
    let config = hooks_dispatch::EndpointConfig::new("https://late.example/").unwrap();
    let endpoint = fixture.acme.register(config).await.unwrap().id;
    // The three refunds went to one endpoint each.
    let refunds = hooks_dispatch::Repair::send_missed().event_types(["refund.*"]);
    for (repair, expected) in [(refunds.clone(), (0, 3)), (refunds.even_if_sent(), (3, 0))] {
        let task = fixture.acme.repair(endpoint, repair).await.unwrap();
        fixture.run_worker(30).await;
        let counts = fixture.acme.task(task.id).await.unwrap().counts;
        assert_eq!((counts.changed, counts.skipped), expected);
    }
}

async fn running_task_finishes(fixture: Fixture) {
    let tasks = fixture.acme.tasks(Seek::oldest(10)).await.unwrap();
    let [task] = &tasks[..] else { panic!("expected one: {tasks:?}") };
    assert_eq!(task.id.to_string(), fixture.ids.task);
    assert_eq!(task.endpoint, fixture.find_endpoint("replayed").await);
    assert_eq!(
        (task.status, task.counts.examined, task.counts.changed),
        (TaskStatus::Running, 1, 1)
    );

    let requests = fixture.run_worker(30).await;
    let task = fixture.acme.task(task.id).await.unwrap();
    assert_eq!(
        (task.status, task.counts.examined, task.counts.changed),
        (TaskStatus::Finished, 3, 3)
    );
    let mut replayed = group_by_endpoint(&requests).remove("replayed").unwrap();
    replayed.sort();
    assert_eq!(replayed, ["refund-1", "refund-2", "refund-3"]);
}

async fn processor_resumes_from_its_position(fixture: Fixture) {
    let log = fixture.streams.log("payments").unwrap();
    assert_eq!(log.sequences().await.unwrap(), 2..6);
    let events: Vec<_> = log.source().until_end().try_collect().await.unwrap();
    let expected_events =
        [("20", "account-1"), ("3", "account-1"), ("4000", "account-2"), ("50000", "account-2")];
    assert_eq!(events.len(), expected_events.len());
    for (event, (payload, aggregate)) in events.iter().zip(expected_events) {
        assert_eq!(event.payload(), payload);
        assert_eq!(event.aggregate().unwrap().as_str(), aggregate);
        assert_eq!((event.emitter().as_str(), event.system_time()), ("shop", to_timestamp(90)));
    }

    log.append("shop", [NewEvent::new("600000")]).await.unwrap();
    let processor =
        Processor::stateful("payment-totals", &fixture.globex, 0, |total: u64, event| {
            let total = total + serde_json::from_slice::<u64>(event.payload())?;
            Ok((total, Some(Event::new("payment.total", format!(r#"{{"id":"total-{total}"}}"#)))))
        });
    assert_eq!(processor.positions().await.unwrap().get(log.id()), 3);
    let published: Vec<_> = processor.run(log.source().until_end()).try_collect().await.unwrap();
    assert_eq!(published.len(), 3);
    let requests = fixture.run_worker(30).await;
    assert_eq!(
        group_by_endpoint(&requests)["globex"],
        ["total-4123", "total-54123", "total-654123", "file-2"]
    );
}
