//! An endpoint's credentials in the edit form and on read-only pages.

use hooks_dispatch::{EndpointConfig, Event, Outcome, Response, StatusCode};
use hooks_server::service::Grant;

use crate::fixture::{Customer, PageResponse, TOKEN_LIFETIME, TestFixture};

const MASK: &str = "••••••••";

async fn submit_edit(
    fixture: &TestFixture,
    customer: &Customer,
    url: &str,
    headers: &str,
) -> PageResponse {
    let fields = [("url", url), ("headers", headers), ("all_event_types", "on")];
    let fields = serde_urlencoded::to_string(fields).unwrap();
    fixture.post(&customer.token, &customer.format_path("endpoints/ENDPOINT/edit"), &fields).await
}

async fn get_config(customer: &Customer) -> EndpointConfig {
    customer.tenant.endpoint(customer.endpoint).await.unwrap().config
}

#[tokio::test]
async fn the_edit_form_masks_credentials_and_keeps_them_on_save() {
    let fixture = TestFixture::new().await;
    let acme = fixture.create_customer("acme").await;
    let mut expected = get_config(&acme).await.header("x-team", "billing").unwrap();
    let form = fixture.get(&acme.token, &acme.format_path("endpoints/ENDPOINT/edit")).await;
    assert!(!form.text.contains("header-value") && !form.text.contains("pass-word"));

    let url = form.extract_between(r#"name="url" value=""#, "\"");
    let headers = form.extract_between(r#"spellcheck="false">"#, "</textarea>");
    let response =
        submit_edit(&fixture, &acme, &format!("{url}/v2"), &format!("{headers}X-Team: billing"))
            .await;
    assert_eq!(response.status, 303);
    expected.url = "https://user:pass-word@example.com/hooks/v2".parse().unwrap();
    assert_eq!(get_config(&acme).await, expected);
    fixture
        .get(&acme.token, &acme.format_path("endpoints/ENDPOINT/edit"))
        .await
        .assert_contains("x-team: billing");
}

#[tokio::test]
async fn a_masked_credential_cannot_move_to_another_origin_or_field() {
    let fixture = TestFixture::new().await;
    let acme = fixture.create_customer("acme").await;
    let before = get_config(&acme).await;
    for (url, headers, field) in [
        ("https://MASK@other.example/", "", "url"),
        ("http://MASK@example.com/", "", "url"),
        ("https://MASK@example.com@other.example/", "", "url"),
        ("https://user:MASK@example.com/", "", "url"),
        ("https://example.com/MASK", "", "url"),
        ("https://other.example/", "x-key: MASK", "headers"),
        ("https://other.example/", "x-key: new\nX-Key: MASK", "headers"),
        ("https://example.com/", "x-team: MASK", "headers"),
    ] {
        let url = url.replace("MASK", MASK);
        let response = submit_edit(&fixture, &acme, &url, &headers.replace("MASK", MASK)).await;
        assert_eq!(response.assert_contains(&format!("id=\"{field}-error\"")).status, 422, "{url}");
        assert!(!response.text.contains("header-value") && !response.text.contains("pass-word"));
        assert_eq!(get_config(&acme).await, before);
    }
    let copied = format!("url=https://{MASK}@example.com/&all_event_types=on");
    assert_eq!(
        fixture.post(&acme.token, &acme.format_path("endpoints/new"), &copied).await.status,
        422
    );

    let response =
        submit_edit(&fixture, &acme, "https://me:new@other.example/", "x-key: new").await;
    assert_eq!(response.status, 303);
}

#[tokio::test]
async fn a_read_only_link_sees_only_origins() {
    let fixture = TestFixture::new().await;
    let mut acme = fixture.create_customer("acme").await;
    submit_edit(&fixture, &acme, "https://example.com/path-token?key=query-token", "").await;
    let response = Response {
        status: StatusCode::FOUND,
        retry_after: None,
        location: Some("https://moved.example/location-token".into()),
        body: "".into(),
    };
    fixture.kit.transport.script([Outcome::Answered(response).into()]);
    acme.event = acme.tenant.publish(Event::new("order.paid", "{}")).await.unwrap().id;
    fixture.kit.run_until_idle().await;

    let token =
        fixture.server.tokens().issue(acme.id, &Grant::read_only(), TOKEN_LIFETIME).await.unwrap();
    for page in acme.list_pages() {
        let html = fixture.get(&token, &page).await.text;
        for secret in ["path-token", "query-token", "location-token"] {
            assert!(!html.contains(secret), "{page} shows {secret}");
        }
    }
    let event_path = acme.format_path("events/EVENT");
    fixture
        .get(&token, &acme.format_path("endpoints"))
        .await
        .assert_contains(">https://example.com</code>");
    fixture.get(&token, &event_path).await.assert_contains("Location: https://moved.example\n");
    fixture.get(&acme.token, &acme.format_path("endpoints")).await.assert_contains("path-token");
    fixture.get(&acme.token, &event_path).await.assert_contains("location-token");
}

#[tokio::test]
async fn a_response_that_was_stored_unredacted_is_redacted_when_shown() {
    let fixture = TestFixture::new().await;
    let mut acme = fixture.create_customer("acme").await;
    let body = "got echoed-credential".into();
    let response = Response { status: StatusCode::OK, retry_after: None, location: None, body };
    fixture.kit.transport.script([Outcome::Answered(response).into()]);
    acme.event = acme.tenant.publish(Event::new("order.paid", "{}")).await.unwrap().id;
    fixture.kit.run_until_idle().await;
    // The header is set after the attempt, so the stored response still has its value.
    submit_edit(&fixture, &acme, "https://example.com/", "x-key: echoed-credential").await;

    let token =
        fixture.server.tokens().issue(acme.id, &Grant::read_only(), TOKEN_LIFETIME).await.unwrap();
    fixture.get(&token, &acme.format_path("events/EVENT")).await.assert_contains("got [redacted]");
}
