//! Rate limits and the memory budget, as pages show them.

use std::time::Duration;

use axum::body::Body;
use axum::http::Request;
use hooks_dispatch::Event;
use serde_json::json;
use tower::ServiceExt;

use crate::fixture::{ADMIN_TOKEN, TestFixture};

#[tokio::test]
async fn pages_and_the_api_share_a_tenants_rate_limit() {
    let fixture = TestFixture::new().await;
    let noisy = fixture.create_customer("noisy").await;
    let quiet = fixture.create_customer("quiet").await;
    let api = fixture.server.router();
    for _ in 0..1000 {
        let request = Request::get(format!("/api/v1/app/{}", noisy.id))
            .header("authorization", format!("Bearer {}", noisy.token));
        let response = api.clone().oneshot(request.body(Body::empty()).unwrap()).await.unwrap();
        assert_eq!(response.status(), 200);
    }
    let page = fixture.get(&noisy.token, &noisy.format_path("endpoints")).await;
    page.assert_contains("1000 in 10s");
    assert_eq!((page.status.as_u16(), page.header("retry-after")), (429, "1"));
    assert_eq!(fixture.get(&noisy.token, "/p/assets/portal.css").await.status, 200);
    assert_eq!(fixture.get(&quiet.token, &quiet.format_path("endpoints")).await.status, 200);

    fixture.kit.clock.advance(Duration::from_secs(1));
    assert_eq!(fixture.get(&noisy.token, &noisy.format_path("endpoints")).await.status, 200);
}

#[tokio::test]
async fn failed_sign_ins_get_429_and_valid_ones_still_succeed() {
    let fixture = TestFixture::new().await;
    let customer = fixture.create_customer("acme").await;
    for _ in 0..300 {
        assert_eq!(fixture.post_raw("", "/p/sign-in", "token=guess").await.status, 422);
    }
    let page = fixture.post_raw("", "/p/sign-in", "token=guess").await;
    assert_eq!((page.status.as_u16(), page.header("retry-after")), (429, "1"));
    assert_eq!(fixture.get("guess", "/p/operator").await.status, 429);

    assert_eq!(fixture.get("expired", "/p/").await.header("location"), "/p/sign-in");
    for token in [ADMIN_TOKEN, &customer.token] {
        let page = fixture.post_raw("expired", "/p/sign-in", &format!("token={token}")).await;
        assert_eq!(page.status, 303);
    }
}

#[tokio::test]
async fn a_large_form_is_not_read_without_a_session() {
    let fixture = TestFixture::new().await;
    let customer = fixture.create_customer("acme").await;
    let form = format!("token={}", "x".repeat(5000));
    assert_eq!(fixture.post_raw("", "/p/sign-in", &form).await.status, 413);
    let path = customer.format_path("endpoints/new");
    assert_eq!(fixture.post_raw("expired", &path, &form.repeat(100)).await.status, 401);
}

#[tokio::test]
async fn a_download_holds_its_memory_until_it_ends() {
    let fixture = TestFixture::new().await;
    let customer = fixture.create_customer("acme").await;
    let event = customer.tenant.publish(Event::new("a", vec![0; 1 << 20])).await.unwrap().id;
    let request = Request::get(customer.format_path(&format!("events/{event}/payload")))
        .header("cookie", format!("hooks_portal={}", customer.token));
    let response = fixture.portal.router().oneshot(request.body(Body::empty()).unwrap()).await;
    let memory = fixture.kit.dispatcher.resources().call_memory();
    assert_eq!(memory.used(), 1 << 20);
    let payload = axum::body::to_bytes(response.unwrap().into_body(), usize::MAX).await.unwrap();
    assert_eq!((payload.len(), memory.used()), (1 << 20, 0));
}

#[tokio::test]
async fn a_catalog_of_large_schemas_has_several_pages() {
    let fixture = TestFixture::new().await;
    let customer = fixture.create_customer("acme").await;
    // Indentation makes this 200 KB on the page.
    let example = (0..50).fold(json!(vec![0; 1000]), |inner, _| json!([inner]));
    for index in 0..20 {
        let name = format!("type.{index:02}");
        let stored = fixture.server.event_types().put(&name, |entry, _| {
            entry.schemas.insert("1".to_owned(), json!({"default": example}));
            Ok(())
        });
        stored.await.unwrap();
    }
    let first = fixture.get(&customer.token, &customer.format_path("event-types")).await;
    assert!(first.text.contains("type.00") && !first.text.contains("type.19"));
    let query = first.extract_between(r#"class="button more" href=""#, "\"");
    let path = customer.format_path(&format!("event-types{query}"));
    fixture.get(&customer.token, &path).await.assert_contains("type.19");
    let form = fixture.get(&customer.token, &customer.format_path("endpoints/new")).await;
    form.assert_contains("type.19");
}
