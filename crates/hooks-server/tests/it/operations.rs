//! Operational webhooks. Scans sleep on tokio's clock, which these tests pause.

use std::time::Duration;

use hooks_dispatch::testing::{Answer, Sent};
use hooks_store::testing::Fault;
use serde_json::{Value, json};

use crate::fixture::{ENDPOINT_PATH, TestFixture, get_column};

const OPERATOR: &str = "operator.example";

async fn create_fixture() -> TestFixture {
    let fixture = TestFixture::new().await;
    let endpoint = json!({"url": format!("https://{OPERATOR}/"), "atMostOnce": true});
    fixture.admin.send_ok("POST /operational-webhook/endpoint", endpoint).await;
    fixture.admin.send_ok(&format!("PATCH {ENDPOINT_PATH}"), json!({"atMostOnce": true})).await;
    // The operator's endpoint fails too, and must not be notified of that.
    fixture.kit.transport.answer_with(|_| Answer::status(500));
    fixture
}

/// Advances both clocks by `seconds`, and returns the operational events that were sent.
async fn collect_events(fixture: &TestFixture, seconds: u64) -> Vec<Value> {
    for _ in 0..seconds {
        tokio::time::sleep(Duration::from_secs(1)).await;
        fixture.kit.run_for(Duration::from_secs(1)).await;
    }
    let sent = fixture.kit.transport.take_sent();
    let is_operational = |sent: &&Sent| sent.uri.host() == Some(OPERATOR);
    sent.iter()
        .filter(is_operational)
        .map(|sent| serde_json::from_slice(&sent.body).unwrap())
        .collect()
}

#[tokio::test(start_paused = true)]
async fn a_failure_while_no_server_ran_is_published_once_by_concurrent_servers() {
    let fixture = create_fixture().await;
    let id = fixture.publish("a").await;
    fixture.kit.run_until_idle().await;
    fixture.kit.clock.advance(Duration::from_hours(5));

    let background_tasks = [fixture.server.start_chores(), fixture.server.start_chores()];
    let [event] = &collect_events(&fixture, 5).await[..] else {
        panic!("expected exactly one event")
    };
    assert_eq!(event["type"], "message.attempt.exhausted");
    assert_eq!([&event["data"]["msgId"], &event["data"]["appUid"]], [&id, "acme"]);
    assert_eq!(event["data"]["lastAttempt"]["responseStatusCode"], 500);

    drop(background_tasks);
    let _restarted = fixture.server.start_chores();
    let id = fixture.publish("a").await;
    let [event] = &collect_events(&fixture, 30).await[..] else {
        panic!("expected an event for only the second message")
    };
    assert_eq!(event["data"]["msgId"], id);
}

#[tokio::test(start_paused = true)]
async fn a_failure_is_published_after_a_crash_while_the_clock_was_ahead() {
    let fixture = create_fixture().await;
    let clock = &fixture.kit.clock;
    clock.step_to(fixture.kit.dispatcher.now() + Duration::from_hours(1));
    let crashed = fixture.server.start_chores();
    // Long enough for the scan's watermark to advance.
    assert!(collect_events(&fixture, 130).await.is_empty());
    drop(crashed);

    clock.step_to(fixture.kit.dispatcher.now() - Duration::from_hours(1));
    let _restarted = fixture.server.start_chores();
    fixture.publish("a").await;
    assert_eq!(collect_events(&fixture, 30).await.len(), 1);
}

#[tokio::test(start_paused = true)]
async fn failures_beyond_one_scan_batch_are_all_published() {
    let fixture = create_fixture().await;
    fixture.admin.send_ok(&format!("PATCH {ENDPOINT_PATH}"), json!({"policy": "default"})).await;
    fixture.kit.transport.answer_with(|sent| {
        Answer::status(if sent.uri.host() == Some(OPERATOR) { 200 } else { 400 })
    });
    for _ in 0..520 {
        fixture.publish("a").await;
    }
    fixture.kit.run_until_idle().await;
    let _background_tasks = fixture.server.start_chores();
    assert_eq!(collect_events(&fixture, 3).await.len(), 520);
}

#[tokio::test(start_paused = true)]
async fn an_outcome_that_was_buffered_through_an_outage_is_published() {
    let fixture = create_fixture().await;
    let _background_tasks = fixture.server.start_chores();
    fixture.kit.transport.script([Answer::status(500).after(Duration::from_secs(1))]);
    fixture.publish("a").await;
    fixture.kit.run_until_idle().await;

    fixture.set_fault_rule(|_| Some(Fault::Reject));
    assert!(collect_events(&fixture, 400).await.is_empty());
    // Scans recover long before the worker does.
    fixture.set_fault_rule(|call| (call == "settle").then_some(Fault::Reject));
    assert!(collect_events(&fixture, 400).await.is_empty());
    fixture.set_fault_rule(|_| None);
    assert_eq!(collect_events(&fixture, 30).await.len(), 1);
}

#[tokio::test(start_paused = true)]
async fn an_endpoint_that_becomes_unavailable_is_reported_each_time() {
    let fixture = create_fixture().await;
    let _background_tasks = fixture.server.start_chores();
    for _ in 0..2 {
        fixture.admin.send_ok(&format!("PATCH {ENDPOINT_PATH}"), json!({"disabled": false})).await;
        fixture.kit.transport.script([Answer::status(410)]);
        fixture.publish("a").await;
        let mut events = collect_events(&fixture, 5).await;
        events.retain(|event| event["type"] == "endpoint.disabled");
        assert_eq!(
            Vec::from_iter(events.iter().map(|event| &event["data"]["endpointUid"])),
            ["main"]
        );
    }
}

#[tokio::test]
async fn the_operations_tenant_is_not_an_application() {
    let fixture = create_fixture().await;
    assert_eq!(get_column(&fixture.admin.get("/app").await, "uid"), json!(["acme"]));
    assert_eq!(fixture.admin.get_status("DELETE /app/hooks:operations", "").await, 404);
    assert_eq!(
        fixture.admin.get_status("POST /app", json!({"name": "", "uid": "hooks:operations"})).await,
        422
    );
}

#[tokio::test]
async fn subscribing_to_an_event_that_is_never_sent_is_rejected() {
    let fixture = TestFixture::new().await;
    let url = format!("https://{OPERATOR}/");
    let create = "POST /operational-webhook/endpoint";
    let body = json!({"url": url, "eventTypes": ["endpoint.disabled", "endpoint.created"]});
    let (status, error) = fixture.admin.send(create, &body).await;
    assert_eq!(status, 422);
    assert!(error.to_string().contains("message.attempt.exhausted, endpoint.disabled"), "{error}");
    let with_channel = json!({"url": url, "channels": ["eu"]});
    assert_eq!(fixture.admin.get_error_location(create, with_channel).await, "body.channels");

    fixture
        .admin
        .send_ok(create, json!({"url": url, "uid": "ops", "eventTypes": ["message.*"]}))
        .await;
    for route in
        ["PUT", "PATCH"].map(|method| format!("{method} /operational-webhook/endpoint/ops"))
    {
        assert_eq!(fixture.admin.get_error_location(&route, &body).await, "body.eventTypes");
    }
    fixture.admin.send_ok("POST /app/acme/endpoint", body).await;
}
