//! Rate limits, on the manual clock.

use std::time::Duration;

use futures_util::future::join_all;
use hooks_dispatch::Clock;
use hooks_server::RateLimit;
use hooks_store::testing::Fault;
use serde_json::json;

use crate::fixture::{ENDPOINT_PATH, TestFixture, get_string};

const GET_APP: &str = "GET /app/acme";

fn create_limit(count: u32, seconds: u64) -> Option<RateLimit> {
    Some(RateLimit::new(count, Duration::from_secs(seconds)).unwrap())
}

#[tokio::test]
async fn the_portal_tokens_of_an_application_share_a_limit_by_default() {
    let fixture = TestFixture::new().await;
    let first = fixture.create_customer(json!({})).await;
    let second = fixture.create_customer(json!({"readOnly": true})).await;
    for _ in 0..500 {
        first.get("/app/acme").await;
        second.get("/app/acme").await;
    }
    // A limited request costs no store call.
    fixture.set_fault_rule(|_| Some(Fault::Reject));
    assert_eq!(first.get_retry_after(GET_APP, "", 429).await, 1);
    let (_, error) = second.send(GET_APP, "").await;
    assert_eq!(error["code"], "rate_limited");
    assert!(get_string(&error["detail"]).contains("1000 in 10s"), "{error}");

    fixture.set_fault_rule(|_| None);
    fixture.admin.get("/app/acme").await;
    fixture.create_application("other").await.get("/app/other").await;
    fixture.kit.clock.advance(Duration::from_secs(1));
    first.get("/app/acme").await;
}

#[tokio::test]
async fn a_clock_step_neither_prolongs_a_limit_nor_grants_more_than_a_burst() {
    let fixture =
        TestFixture::with_settings(|settings| settings.portal_rate_limit = create_limit(3, 30))
            .await;
    let customer = fixture.create_customer(json!({})).await;
    let count_accepted = async || {
        let statuses = join_all((0..10).map(|_| customer.get_status(GET_APP, ""))).await;
        statuses.iter().filter(|status| **status == 200).count()
    };
    let clock = &fixture.kit.clock;
    customer.get("/app/acme").await;
    clock.set(clock.now() - Duration::from_hours(1));
    assert_eq!(count_accepted().await, 2);

    clock.set(clock.now() - Duration::from_hours(1));
    assert_eq!(customer.get_retry_after(GET_APP, "", 429).await, 10);
    clock.advance(Duration::from_secs(10));
    assert_eq!(count_accepted().await, 1);
    clock.advance(Duration::from_hours(5));
    assert_eq!(count_accepted().await, 3);
}

#[tokio::test]
async fn invalid_tokens_get_429_and_lock_out_no_valid_one() {
    let fixture = TestFixture::new().await;
    let customer = fixture.create_customer(json!({})).await;
    let guess = fixture.admin.with_token(&format!("{}x", customer.token));
    for _ in 0..300 {
        assert_eq!(guess.get_status(GET_APP, "").await, 401);
    }
    // These name the customer's application, and outnumber its own limit.
    for _ in 0..1000 {
        assert_eq!(guess.get_retry_after(GET_APP, "", 429).await, 1);
    }
    assert_eq!(fixture.admin.with_token("wrong").get_status(GET_APP, "").await, 429);
    fixture.admin.get("/app/acme").await;
    customer.get("/app/acme").await;
    fixture.create_customer(json!({})).await.get("/app/acme").await;

    fixture.kit.clock.advance(Duration::from_secs(1));
    assert_eq!(guess.get_status(GET_APP, "").await, 401);
}

#[tokio::test]
async fn changes_count_by_their_size_and_leave_reads_and_logout_possible() {
    let fixture =
        TestFixture::with_settings(|settings| settings.portal_change_limit = create_limit(10, 100))
            .await;
    let customer = fixture.create_customer(json!({})).await;
    let route = format!("PATCH {ENDPOINT_PATH}");
    customer.send_ok(&route, json!({"metadata": {"a": "x".repeat(32 << 10)}})).await;
    customer.send_ok(&route, "").await;
    assert_eq!(customer.get_retry_after(&route, "", 429).await, 10);
    let rotate = format!("POST {ENDPOINT_PATH}/secret/rotate");
    assert_eq!(customer.with_key("k").get_status(&rotate, "").await, 429);
    fixture.admin.send_ok(&route, "").await;
    customer.get(ENDPOINT_PATH).await;
    customer.send_ok("POST /auth/logout", "").await;
}

#[tokio::test]
async fn a_large_response_counts_as_several_requests() {
    let fixture =
        TestFixture::with_settings(|settings| settings.portal_rate_limit = create_limit(2, 2))
            .await;
    let message = json!({"eventType": "a", "payload": "x".repeat(1 << 20)});
    fixture.admin.send_ok("POST /app/acme/msg?with_content=false", message).await;
    let customer = fixture.create_customer(json!({})).await;
    customer.get("/app/acme/msg").await;
    assert_eq!(customer.get_retry_after(GET_APP, "", 429).await, 4);
}

#[tokio::test]
async fn a_publish_limit_counts_messages_by_id_or_uid() {
    let fixture =
        TestFixture::with_settings(|settings| settings.publish_rate_limit = create_limit(2, 2))
            .await;
    let admin = &fixture.admin;
    let message = json!({"eventType": "a", "payload": {}});
    let id = get_string(&admin.get("/app/acme").await["id"]);
    admin.send_ok("POST /app/acme/msg", &message).await;
    admin.send_ok(&format!("POST /app/{id}/msg"), &message).await;
    assert_eq!(admin.get_retry_after("POST /app/acme/msg", &message, 429).await, 1);
    fixture.create_application("other").await;
    admin.send_ok("POST /app/other/msg", &message).await;
    assert_eq!(admin.get_status("POST /app/unknown/msg", &message).await, 404);

    // A batch over the limit waits for the whole count, and then leaves a debt.
    let batch = json!({"messages": vec![&message; 10]});
    assert_eq!(admin.get_retry_after("POST /app/acme/msg/batch/create", &batch, 429).await, 2);
    fixture.kit.clock.advance(Duration::from_secs(2));
    admin.send_ok("POST /app/acme/msg/batch/create", &batch).await;
    assert_eq!(admin.get_retry_after("POST /app/acme/msg", &message, 429).await, 9);
    assert_eq!(admin.get("/app/acme/msg").await["data"].as_array().unwrap().len(), 12);
}

#[tokio::test]
async fn the_openapi_document_has_the_responses_of_limits() {
    let document = TestFixture::new().await.admin.get("/openapi.json").await;
    let responses = &document["paths"]["/api/v1/app/{app_id}/msg"]["post"]["responses"];
    for status in ["429", "503"] {
        assert_eq!(responses[status]["headers"]["Retry-After"]["required"], true);
    }
    assert!(responses["202"]["content"].is_object());
}
