use std::time::Duration;

use hooks_dispatch::testing::Answer;
use hooks_server::{Metrics, Server};
use hooks_store::testing::Fault;
use serde_json::json;

use crate::fixture::{Client, ENDPOINT_PATH, TestFixture, create_settings, get_string};

#[tokio::test(start_paused = true)]
async fn readiness_follows_the_store_and_health_does_not() {
    let fixture = TestFixture::new().await;
    let faults: [fn() -> Fault; 2] =
        [|| Fault::Reject, || Fault::Stall(Box::pin(std::future::pending()))];
    for fault in faults {
        assert_eq!(fixture.admin.get_status("GET /ready", "").await, 204);
        fixture.set_fault_rule(move |call| (call == "get_activity").then(fault));
        fixture.kit.clock.advance(Duration::from_secs(1));
        assert_eq!(fixture.admin.send("GET /ready", "").await.1["code"], "store_unavailable");
        assert_eq!(fixture.admin.get_status("GET /health", "").await, 204);
        fixture.set_fault_rule(|_| None);
        fixture.kit.clock.advance(Duration::from_secs(1));
    }
}

#[tokio::test(start_paused = true)]
async fn a_backlog_that_is_slow_to_count_leaves_the_server_ready() {
    let fixture = TestFixture::new().await;
    let stall = || Fault::Stall(Box::pin(std::future::pending()));
    fixture.set_fault_rule(move |call| (call == "list_queue_heads").then(stall));
    assert_eq!(fixture.admin.get_status("GET /ready", "").await, 204);

    fixture.publish("a").await;
    fixture.kit.run_for(Duration::from_secs(30)).await;
    fixture.set_fault_rule(|call| {
        (call == "list_queue_heads").then(|| panic!("workers are known to be active"))
    });
    assert_eq!(fixture.admin.get_status("GET /ready", "").await, 204);
}

#[tokio::test]
async fn a_slow_endpoint_is_not_a_stall_and_a_dead_worker_is() {
    let fixture = TestFixture::new().await;
    fixture.admin.send_ok(&format!("PATCH {ENDPOINT_PATH}"), json!({"ordered": true})).await;
    fixture.kit.transport.answer_with(|_| Answer::status(200).after(Duration::from_secs(5)));
    for _ in 0..100 {
        fixture.publish("a").await;
    }
    fixture.kit.run_for(Duration::from_mins(4)).await;
    assert_eq!(fixture.admin.get_status("GET /ready", "").await, 204);

    fixture.kit.worker.abort().await;
    fixture.kit.clock.advance(Duration::from_mins(4));
    assert_eq!(fixture.admin.send("GET /ready", "").await.1["code"], "stalled");
}

#[tokio::test]
async fn metrics_take_a_token_except_among_the_probes() {
    let mut settings = create_settings();
    settings.metrics = Some(Metrics::install().unwrap());
    let server = Server::new(TestFixture::new().await.kit.dispatcher, settings);
    assert_eq!(
        Client::new(server.router()).with_token("").get_status("GET /metrics", "").await,
        401
    );

    let metrics = get_string(&Client::new(server.probes()).with_token("").get("/metrics").await);
    for name in ["hooks_store_up 1", "hooks_events_published_total", "hooks_api_requests_total"] {
        assert!(metrics.contains(name), "{name} is not in {metrics}");
    }
}

#[tokio::test]
async fn an_unknown_route_or_method_gets_a_json_error() {
    let fixture = TestFixture::new().await;
    for (route, status) in
        [("GET /stream", 404), ("GET /", 404), ("GET /app/acme/", 404), ("PUT /app", 405)]
    {
        let error = fixture.admin.send(route, "").await;
        assert!(error.0 == status && error.1["detail"].is_string(), "{route}: {error:?}");
    }
    assert_eq!(fixture.admin.get_error_location("GET /app/%ff", "").await, "path");
    for route in ["GET /app//endpoint", "POST /app//endpoint"] {
        assert_eq!(fixture.admin.get_status(route, json!({"url": "https://a.example"})).await, 404);
    }
}
