//! What one application's portal tokens may store, and have in progress.

use std::convert::Infallible;
use std::time::Duration;

use axum::body::{Body, Bytes};
use futures_util::future::join_all;
use futures_util::stream;
use hooks_dispatch::EndpointConfig;
use hooks_store::testing::Fault;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use crate::fixture::{Client, ENDPOINT_PATH, TestFixture, get_string};

fn create_event_types(count: usize) -> Vec<String> {
    (0..count).map(|index| format!("{index:0>200}")).collect()
}

/// Follows a listing to its end, and returns the number of pages and all entries.
async fn read_all_pages(client: &Client, path: &str) -> (usize, Vec<Value>) {
    let mut entries = Vec::new();
    let mut iterator = String::new();
    for page_count in 1..100 {
        let page = client.get(&format!("{path}&iterator={iterator}")).await;
        entries.extend(page["data"].as_array().unwrap().clone());
        if page["done"] == true {
            return (page_count, entries);
        }
        iterator = get_string(&page["iterator"]);
    }
    panic!("{path} has no last page");
}

#[tokio::test(start_paused = true)]
async fn stalled_requests_of_one_application_are_bounded_and_delay_no_other() {
    let fixture = TestFixture::new().await;
    let noisy = fixture.create_customer(json!({})).await;
    let quiet = fixture.create_application("quiet").await;
    let send_stalled = async |_| {
        let body = Body::from_stream(stream::pending::<Result<Bytes, Infallible>>());
        noisy.call("POST /app/acme/endpoint", body).await
    };
    tokio::join!(join_all((0..128).map(send_stalled)), async {
        sleep(Duration::from_secs(1)).await;
        let started_at = Instant::now();
        assert_eq!(noisy.get_retry_after("GET /app/acme", "", 429).await, 1);
        quiet.get("/app/quiet").await;
        fixture.publish("a").await;
        assert_eq!(started_at.elapsed(), Duration::ZERO);
    });
    noisy.get("/app/acme").await;
}

#[tokio::test]
async fn a_customer_cannot_grow_an_endpoint_past_128_kib() {
    let fixture = TestFixture::new().await;
    let customer = fixture.create_customer(json!({})).await;
    let route = format!("PATCH {ENDPOINT_PATH}");
    customer.send_ok(&route, json!({"eventTypes": create_event_types(500)})).await;
    let (status, error) = customer.send(&route, json!({"channels": create_event_types(500)})).await;
    assert_eq!(status, 422);
    assert!(error.to_string().contains("224000 bytes"), "{error}");

    fixture.admin.send_ok(&route, json!({"eventTypes": create_event_types(1000)})).await;
    customer.send_ok(&route, json!({"description": "still editable"})).await;
}

#[tokio::test]
async fn a_customer_may_have_100_replays_running_with_small_filters() {
    let fixture = TestFixture::new().await;
    // No worker finds the tasks, so they keep running.
    fixture.set_fault_rule(|call| (call == "list_all_documents").then_some(Fault::Reject));
    let customer = fixture.create_customer(json!({})).await;
    let route = format!("POST {ENDPOINT_PATH}/bulk-replay");
    let large = json!({"since": "2020-01-01T00:00:00Z", "eventTypes": create_event_types(200)});
    assert_eq!(customer.get_error_location(&route, &large).await, "body.eventTypes");

    let replay = json!({"since": "2020-01-01T00:00:00Z"});
    for _ in 0..100 {
        customer.send_ok(&route, &replay).await;
    }
    assert_eq!(customer.get_retry_after(&route, &replay, 429).await, 1);
    fixture.admin.send_ok(&route, &large).await;
}

#[tokio::test]
async fn a_catalog_of_large_schemas_is_listed_in_short_pages() {
    let fixture = TestFixture::new().await;
    let event_type = json!({"description": "", "schemas": {"1": {"title": "x".repeat(130 << 10)}}});
    for index in 0..17 {
        fixture.admin.send_ok(&format!("PUT /event-type/t{index:02}"), &event_type).await;
    }
    for (with_content, expected_page_count) in [(true, 2), (false, 1)] {
        let path = format!("/event-type?with_content={with_content}");
        let (page_count, entries) = read_all_pages(&fixture.admin, &path).await;
        assert_eq!(page_count, expected_page_count);
        let names = Vec::from_iter(entries.iter().map(|entry| get_string(&entry["name"])));
        assert_eq!(names, Vec::from_iter((0..17).map(|index| format!("t{index:02}"))));
    }
}

#[tokio::test]
async fn messages_with_many_channels_are_listed_in_short_pages() {
    let fixture = TestFixture::new().await;
    let channels = Vec::from_iter((0..256).map(|index| format!("{index:0>2000}")));
    for _ in 0..4 {
        let message = json!({"eventType": "a", "payload": {}, "channels": channels});
        fixture.admin.send_ok("POST /app/acme/msg", message).await;
    }
    fixture.kit.run_until_idle().await;
    for path in ["/endpoint/main/msg?", "/attempt/endpoint/main?with_msg=true"] {
        let (page_count, entries) =
            read_all_pages(&fixture.admin, &format!("/app/acme{path}")).await;
        assert_eq!((page_count, entries.len()), (2, 4), "{path}");
    }
}

#[tokio::test]
async fn large_endpoints_are_listed_in_short_pages_and_all_are_searched() {
    let fixture = TestFixture::new().await;
    fixture.admin.send_ok(&format!("DELETE {ENDPOINT_PATH}"), "").await;
    for index in 0..12 {
        // Short strings take more memory than storage, which keeps this test fast.
        let event_types = (0..4000).map(|n| format!("{n:0>30}")).chain([format!("only.{index}")]);
        let config = EndpointConfig::new("https://acme.example/hooks").unwrap();
        let acme = fixture.kit.dispatcher.tenant("acme");
        acme.register(config.event_types(event_types)).await.unwrap();
    }
    let message = fixture.publish(&"0".repeat(30)).await;
    for path in ["/endpoint?".to_owned(), format!("/msg/{message}/endpoint?")] {
        let (page_count, entries) =
            read_all_pages(&fixture.admin, &format!("/app/acme{path}")).await;
        assert_eq!((page_count, entries.len()), (2, 12), "{path}");
    }
    let precheck = json!({"eventType": "only.11"});
    let response = fixture.admin.send_ok("POST /app/acme/msg/precheck/active", precheck).await;
    assert_eq!(response["active"], true);
}
