//! Operations that the API and the portal both offer behave the same through either.

use std::io;
use std::time::Duration;

use axum::body::{Body, to_bytes};
use axum::http::{Request, StatusCode};
use hooks_dispatch::testing::Answer;
use hooks_dispatch::{Event, FailureKind, Seek};
use hooks_server::service::{Grant, OPERATIONS_TENANT};
use serde_json::{Value, json};
use tower::ServiceExt;

use crate::fixture::{ADMIN_TOKEN, TOKEN_LIFETIME, TestFixture};

/// Calls an API `route`, such as `GET /app`, with `token`.
async fn call_api(
    fixture: &TestFixture,
    token: &str,
    route: &str,
    body: Value,
) -> (StatusCode, Value) {
    let (method, path) = route.split_once(' ').unwrap();
    let request = Request::builder()
        .method(method)
        .uri(format!("/api/v1{path}"))
        .header("authorization", format!("Bearer {token}"))
        .body(Body::from(body.to_string()));
    let (parts, body) =
        fixture.server.router().oneshot(request.unwrap()).await.unwrap().into_parts();
    let body = to_bytes(body, usize::MAX).await.unwrap();
    (parts.status, serde_json::from_slice(&body).unwrap_or_default())
}

#[tokio::test]
async fn a_replay_started_in_the_portal_is_a_background_task() {
    let fixture = TestFixture::new().await;
    let acme = fixture.create_customer("acme").await;
    let other = fixture.create_customer("other").await;
    for (selection, expected_kind) in [
        ("failed", "endpoint.recover"),
        ("waiting", "endpoint.bulk-replay"),
        ("missed", "endpoint.replay"),
    ] {
        let fields = format!("selection={selection}&since=2000-01-01T00:00");
        let form_path = acme.format_path("endpoints/ENDPOINT/replay");
        let response = fixture.post(&acme.token, &form_path, &fields).await;
        let task_id = response.header("location").rsplit('/').next().unwrap();

        let route = format!("GET /background-task/{task_id}");
        let (status, task) = call_api(&fixture, &acme.token, &route, json!({})).await;
        assert_eq!(status, 200);
        assert_eq!(task["task"], expected_kind);
        assert_eq!(call_api(&fixture, &other.token, &route, json!({})).await.0, 404);
        let (_, list) = call_api(&fixture, ADMIN_TOKEN, "GET /background-task", json!({})).await;
        assert_eq!(list["data"][0]["id"], task_id);
    }
}

#[tokio::test]
async fn a_replay_from_a_future_time_is_accepted_and_sends_nothing() {
    let fixture = TestFixture::new().await;
    let acme = fixture.create_customer("acme").await;
    let route = format!("POST /app/acme/endpoint/{}/recover", acme.endpoint);
    let body = json!({"since": "2200-01-01T00:00:00Z"});
    assert_eq!(call_api(&fixture, &acme.token, &route, body).await.0, 202);
    let form_path = acme.format_path("endpoints/ENDPOINT/replay");
    let fields = "selection=failed&since=2200-01-01T00:00";
    assert_eq!(fixture.post(&acme.token, &form_path, fields).await.status, 303);

    fixture.kit.transport.take_sent();
    fixture.kit.run_until_idle().await;
    assert!(fixture.kit.transport.sent().is_empty());
}

#[tokio::test]
async fn enabling_a_disabled_endpoint_closes_its_breaker() {
    for is_through_api in [false, true] {
        let fixture = TestFixture::new().await;
        let acme = fixture.create_customer("acme").await;
        fixture.kit.transport.answer_with(|_| Answer::status(500));
        acme.tenant.publish_all(vec![Event::new("order.paid", "{}"); 30]).await;
        fixture.kit.run_for(Duration::from_secs(10)).await;
        assert!(acme.tenant.disable_endpoint(acme.endpoint).await.unwrap().health.is_open());

        fixture.kit.transport.answer_with(|_| Answer::status(200).after(Duration::from_secs(1)));
        if is_through_api {
            let route = format!("PATCH /app/acme/endpoint/{}", acme.endpoint);
            call_api(&fixture, &acme.token, &route, json!({"disabled": false})).await;
        } else {
            fixture.post(&acme.token, &acme.format_path("endpoints/ENDPOINT/enable"), "").await;
        }
        let endpoint = acme.tenant.endpoint(acme.endpoint).await.unwrap();
        assert!(!endpoint.config.disabled, "through the API: {is_through_api}");
        assert!(!endpoint.health.is_open(), "through the API: {is_through_api}");
    }
}

#[tokio::test]
async fn enabling_an_enabled_endpoint_keeps_its_failures() {
    let fixture = TestFixture::new().await;
    let acme = fixture.create_customer("acme").await;
    fixture.kit.transport.script([Answer::failure(FailureKind::Timeout)]);
    acme.tenant.publish(Event::new("order.paid", "{}")).await.unwrap();
    fixture.kit.run_until_idle().await;
    let get_failure_count =
        async || acme.tenant.endpoint(acme.endpoint).await.unwrap().health.consecutive_failures();
    let expected = get_failure_count().await;
    assert!(expected > 0);

    let route = format!("PATCH /app/acme/endpoint/{}", acme.endpoint);
    call_api(&fixture, &acme.token, &route, json!({"disabled": false})).await;
    fixture.post(&acme.token, &acme.format_path("endpoints/ENDPOINT/enable"), "").await;
    assert_eq!(get_failure_count().await, expected);
}

#[tokio::test]
async fn no_link_is_issued_for_the_operations_tenant() {
    let fixture = TestFixture::new().await;
    let operations = fixture.kit.dispatcher.tenant(OPERATIONS_TENANT);
    let id = operations.ensure_tenant().await.unwrap();
    let grant = Grant::full();
    assert!(fixture.portal.link_for(OPERATIONS_TENANT, &grant, TOKEN_LIFETIME).await.is_err());
    assert!(fixture.portal.link_for(id, &grant, TOKEN_LIFETIME).await.is_err());
    for app_id in [OPERATIONS_TENANT.to_owned(), id.to_string()] {
        let route = format!("POST /auth/app-portal-access/{app_id}");
        assert!(call_api(&fixture, ADMIN_TOKEN, &route, json!({})).await.0.is_client_error());
    }
    let tokens = operations.documents("token").await.unwrap();
    assert!(tokens.list(Seek::oldest(1)).await.unwrap().is_empty());
}

#[tokio::test]
async fn an_unreadable_record_is_a_conflict_and_not_an_outage() {
    let fixture = TestFixture::new().await;
    let acme = fixture.create_customer("acme").await;
    let document = hooks_dispatch::SealedDocument::new("broken", b"not JSON".to_vec());
    fixture.kit.dispatcher.global_documents("event type").put(&document).await.unwrap();
    assert_eq!(call_api(&fixture, &acme.token, "GET /event-type", json!({})).await.0, 409);
    assert_eq!(fixture.get(&acme.token, &acme.format_path("event-types")).await.status, 409);
}

#[tokio::test]
async fn an_incomplete_body_is_a_400() {
    let fixture = TestFixture::new().await;
    for (router, path) in
        [(fixture.server.router(), "/api/v1/app"), (fixture.portal.router(), "/p/sign-in")]
    {
        let chunks = [Err::<String, _>(io::Error::other("connection reset"))];
        let request = Request::post(path)
            .header("authorization", format!("Bearer {ADMIN_TOKEN}"))
            .body(Body::from_stream(futures_util::stream::iter(chunks)));
        assert_eq!(router.oneshot(request.unwrap()).await.unwrap().status(), 400, "{path}");
    }
}
