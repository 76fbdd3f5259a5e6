//! The memory that requests may take.

use std::convert::Infallible;
use std::time::Duration;

use axum::body::{Body, Bytes, to_bytes};
use futures_util::future::join_all;
use futures_util::{StreamExt, stream};
use hooks_dispatch::{Event, Permit, ShareKey};
use hooks_store::testing::Fault;
use serde_json::json;
use tokio::time::{Instant, sleep, sleep_until};

use crate::fixture::TestFixture;

const MIB: usize = 1 << 20;
const PUBLISH: &str = "POST /app/acme/msg";
const LIST: &str = "GET /app/acme/msg";

fn get_used_bytes(fixture: &TestFixture) -> usize {
    fixture.kit.dispatcher.resources().call_memory().used()
}

/// Takes all but `free_bytes` of the memory for calls.
async fn occupy_memory(fixture: &TestFixture, free_bytes: usize) -> Permit {
    let memory = fixture.kit.dispatcher.resources().call_memory();
    memory.acquire(ShareKey::new("test"), memory.capacity() - free_bytes).await
}

fn format_message(payload_bytes: usize) -> String {
    format!(r#"{{"eventType":"a","payload":{{"text":"{}"}}}}"#, "x".repeat(payload_bytes))
}

fn create_chunks(text: &str) -> impl stream::Stream<Item = Result<Bytes, Infallible>> + use<> {
    stream::iter(Vec::from_iter(text.as_bytes().chunks(1024).map(Bytes::copy_from_slice))).map(Ok)
}

async fn store_payload(fixture: &TestFixture, tenant: &str, payload: Vec<u8>) {
    fixture.admin.send(&format!("DELETE /app/{tenant}/endpoint/main"), "").await;
    fixture.kit.dispatcher.tenant(tenant).publish(Event::new("a", payload)).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_request_waits_for_memory_and_then_gets_503() {
    let fixture = TestFixture::new().await;
    let customer = fixture.create_customer(json!({})).await;
    let permit = occupy_memory(&fixture, 0).await;
    assert_eq!(fixture.admin.get_retry_after(PUBLISH, format_message(20 << 10), 503).await, 1);
    assert_eq!(customer.get_retry_after(LIST, "", 503).await, 1);
    let chunked = Body::from_stream(create_chunks(&format_message(20 << 10)));
    assert_eq!(fixture.admin.call(PUBLISH, chunked).await.status(), 503);
    fixture.admin.send_ok(PUBLISH, format_message(1024)).await;

    tokio::join!(fixture.admin.send_ok(PUBLISH, format_message(MIB)), async {
        sleep(Duration::from_secs(29)).await;
        drop(permit);
    });
    assert_eq!(get_used_bytes(&fixture), 0);
}

#[tokio::test(start_paused = true)]
async fn a_flood_of_one_tenant_stays_within_the_budget_and_leaves_room_for_another() {
    let fixture = TestFixture::new().await;
    fixture.create_application("quiet").await;
    // The flood has 16 MiB to itself.
    let _permit = occupy_memory(&fixture, 16 * MIB).await;
    let stall_end = Instant::now() + Duration::from_secs(45);
    let stall = move || Fault::Stall(Box::pin(sleep_until(stall_end)));
    fixture.set_fault_rule(move |call| (call == "append").then(stall));
    let message = format_message(200 << 10);
    let flood = join_all((0..40).map(|_| fixture.admin.get_status(PUBLISH, &message)));
    let (statuses, ()) = tokio::join!(flood, async {
        sleep(Duration::from_secs(1)).await;
        let capacity = fixture.kit.dispatcher.resources().call_memory().capacity();
        assert!((capacity - 14 * MIB..capacity).contains(&get_used_bytes(&fixture)));
        let started_at = Instant::now();
        fixture.admin.get("/app/quiet/msg").await;
        assert_eq!(started_at.elapsed(), Duration::ZERO);
    });
    assert!(statuses.contains(&202) && statuses.contains(&503), "{statuses:?}");
}

#[tokio::test(start_paused = true)]
async fn a_body_of_unknown_length_keeps_only_the_memory_that_it_needs() {
    let fixture = TestFixture::new().await;
    let stall = || Fault::Stall(Box::pin(sleep(Duration::from_secs(5))));
    fixture.set_fault_rule(move |call| (call == "append").then(stall));
    let body = Body::from_stream(create_chunks(&format_message(20 << 10)));
    let (response, ()) = tokio::join!(fixture.admin.call(PUBLISH, body), async {
        sleep(Duration::from_secs(1)).await;
        assert!((40 << 10..MIB).contains(&get_used_bytes(&fixture)));
    });
    assert_eq!(response.status(), 202);
    let body = Body::from_stream(create_chunks(&format_message(8 * MIB)));
    assert_eq!(fixture.admin.call(PUBLISH, body).await.status(), 413);
}

#[tokio::test(start_paused = true)]
async fn a_stalled_sender_loses_its_memory_only_to_a_request_that_waits() {
    let fixture = TestFixture::new().await;
    let _permit = occupy_memory(&fixture, 30 * MIB).await;
    let stalled = create_chunks(&" ".repeat(20 << 10)).chain(stream::pending());
    let started_at = Instant::now();
    let (response, _) =
        tokio::join!(fixture.admin.call(PUBLISH, Body::from_stream(stalled)), async {
            sleep(Duration::from_secs(10)).await;
            assert!(get_used_bytes(&fixture) > 80 * MIB);
            fixture.admin.send_ok(PUBLISH, format_message(3 * MIB)).await
        });
    assert_eq!(response.status(), 408);
    assert!((10..12).contains(&started_at.elapsed().as_secs()));
}

#[tokio::test(start_paused = true)]
async fn a_response_holds_its_memory_until_it_is_read_or_its_reader_is_too_slow() {
    let fixture = TestFixture::new().await;
    store_payload(&fixture, "acme", vec![b'x'; 2 * MIB]).await;
    let customer = fixture.create_customer(json!({"readOnly": true})).await;
    let slow = customer.call(LIST, "").await;
    sleep(Duration::from_secs(50)).await;
    assert_eq!(get_used_bytes(&fixture) / MIB, 2);
    assert!(to_bytes(slow.into_body(), usize::MAX).await.unwrap().len() > 2 * MIB);
    assert_eq!(get_used_bytes(&fixture), 0);

    // More listings than fit at once: each waits until an earlier, unread one is cut off.
    let _permit = occupy_memory(&fixture, 20 * MIB).await;
    let responses = join_all((0..8).map(|_| customer.call(LIST, ""))).await;
    assert!(responses.iter().all(|response| response.status() == 200));
    let bodies = join_all(responses.into_iter().map(|r| to_bytes(r.into_body(), usize::MAX))).await;
    assert!(bodies.iter().any(Result::is_err) && bodies.iter().any(Result::is_ok));
}

#[tokio::test(start_paused = true)]
async fn a_response_that_outgrows_its_reservation_waits_for_memory() {
    let fixture = TestFixture::new().await;
    // Each of these bytes takes six in JSON.
    store_payload(&fixture, "acme", vec![0; MIB]).await;
    let permit = occupy_memory(&fixture, 12 * MIB).await;
    assert_eq!(fixture.admin.get_retry_after(LIST, "", 503).await, 1);
    drop(permit);
    let page = fixture.admin.get("/app/acme/msg").await;
    assert_eq!(page["data"][0]["payload"]["raw"].as_str().unwrap().len(), MIB);
}

#[tokio::test(start_paused = true)]
async fn customers_together_leave_half_of_the_memory_for_publishing() {
    let fixture = TestFixture::new().await;
    let mut requests = Vec::new();
    for index in 0..20 {
        let uid = format!("app-{index}");
        let customer = fixture.create_application(&uid).await;
        requests.push(async move {
            let stalled = create_chunks(&" ".repeat(20 << 10)).chain(stream::pending());
            customer.call(&format!("POST /app/{uid}/endpoint"), Body::from_stream(stalled)).await
        });
    }
    tokio::join!(join_all(requests), async {
        sleep(Duration::from_secs(1)).await;
        let capacity = fixture.kit.dispatcher.resources().call_memory().capacity();
        assert!((capacity / 3..=capacity / 2).contains(&get_used_bytes(&fixture)));
        let started_at = Instant::now();
        fixture.admin.send_ok(PUBLISH, format_message(MIB)).await;
        assert_eq!(started_at.elapsed(), Duration::ZERO);
    });
}

#[tokio::test]
async fn only_messages_may_be_large() {
    let fixture = TestFixture::new().await;
    let text = "x".repeat(512 << 10);
    assert_eq!(fixture.admin.get_status("POST /app", json!({"name": text})).await, 413);
    let message = json!({"eventType": "a", "payload": text});
    fixture.admin.send_ok("POST /app/acme/msg/batch/create", json!({"messages": [message]})).await;
    fixture.admin.send_ok("POST /app/acme/msg", message).await;
}
