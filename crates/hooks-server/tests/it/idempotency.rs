use std::time::Duration;

use futures_util::future::join_all;
use hooks_store::testing::Fault;
use serde_json::json;

use crate::fixture::{TestFixture, get_column};

const ROTATE: &str = "POST /app/acme/endpoint/main/secret/rotate";

#[tokio::test]
async fn a_repeat_on_any_node_gets_the_first_response_for_a_day() {
    let fixture = TestFixture::new().await;
    let first = fixture.admin.with_key("k").send(ROTATE, "").await;
    fixture.kit.clock.advance(Duration::from_hours(23));
    assert_eq!(fixture.create_other_node().with_key("k").send(ROTATE, "").await, first);
    fixture.kit.clock.advance(Duration::from_hours(1));
    assert_ne!(fixture.admin.with_key("k").send(ROTATE, "").await, first);
}

#[tokio::test]
async fn a_key_belongs_to_one_token_path_and_request() {
    let fixture = TestFixture::new().await;
    let admin = fixture.admin.with_key("k");
    let first = admin.send_ok(ROTATE, "").await;
    assert_ne!(
        fixture.create_customer(json!({})).await.with_key("k").send_ok(ROTATE, "").await,
        first
    );
    assert_eq!(admin.get_status("POST /app", json!({"name": "a"})).await, 201);
    assert_eq!(admin.get_status("POST /app", json!({"name": "b"})).await, 409);
}

#[tokio::test]
async fn concurrent_repeats_do_the_work_once() {
    let fixture = TestFixture::new().await;
    fixture.set_fault_rule(|_| Some(Fault::Stall(Box::pin(tokio::task::yield_now()))));
    let admin = fixture.admin.with_key("k");
    let message = json!({"eventType": "a", "payload": {}});
    for (route, body) in [("POST /app", json!({"name": "a"})), ("POST /app/acme/msg", message)] {
        let responses = join_all((0..32).map(|_| admin.send_ok(route, &body))).await;
        assert!(responses.iter().all(|response| *response == responses[0]));
    }
    assert_eq!(get_column(&admin.get("/app").await, "name"), json!(["a", "Acme"]));
    assert_eq!(get_column(&admin.get("/app/acme/msg").await, "eventType"), json!(["a"]));
}

#[tokio::test(start_paused = true)]
async fn a_claim_lasts_a_minute_after_the_clock_went_back() {
    let fixture = TestFixture::new().await;
    let admin = fixture.admin.with_key("k");
    let body = json!({"name": "a"});
    // The request fails, and cannot release its claim.
    fixture.set_fault_rule(|call| {
        matches!(call, "put_tenant" | "remove_document").then_some(Fault::Reject)
    });
    assert_eq!(admin.get_status("POST /app", &body).await, 503);
    fixture.set_fault_rule(|_| None);

    fixture.kit.clock.step_to(fixture.kit.dispatcher.now() - Duration::from_hours(1));
    assert_eq!(admin.get_status("POST /app", &body).await, 503);
    fixture.kit.clock.advance(Duration::from_mins(1));
    assert_eq!(admin.get_status("POST /app", &body).await, 201);
}

#[tokio::test]
async fn an_error_does_not_consume_the_key() {
    let fixture = TestFixture::new().await;
    let admin = fixture.admin.with_key("k");
    let body = json!({"name": "a"});
    fixture.set_fault_rule(|call| (call == "put_tenant").then_some(Fault::Reject));
    assert_eq!(admin.get_status("POST /app", &body).await, 503);
    fixture.set_fault_rule(|_| None);
    assert_eq!(admin.get_status("POST /app", &body).await, 201);
}

#[tokio::test]
async fn a_message_whose_commit_reply_was_lost_is_stored_once() {
    let fixture = TestFixture::new().await;
    let admin = fixture.admin.with_key("k");
    let message = |n| json!({"eventType": "a", "eventId": "one", "payload": {"n": n}});
    fixture.set_fault_rule(|call| (call == "append").then_some(Fault::LoseReply));
    assert_eq!(admin.get_status("POST /app/acme/msg", message(1)).await, 503);
    fixture.set_fault_rule(|_| None);

    let repeated = admin.send_ok("POST /app/acme/msg", message(1)).await;
    assert_eq!(admin.get("/app/acme/msg").await["data"], json!([repeated]));
    assert_eq!(admin.get_status("POST /app/acme/msg", message(2)).await, 409);
}
