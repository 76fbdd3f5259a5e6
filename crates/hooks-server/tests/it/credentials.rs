//! Who can see an endpoint's credentials, where they are sent, and the minimum secret length.

use data_encoding::BASE64;
use hooks_dispatch::{EndpointConfig, Outcome, Response, StatusCode};
use serde_json::json;

use crate::access::list_routes;
use crate::fixture::{ENDPOINT_PATH, TestFixture, get_string};

const PATCH: &str = "PATCH /app/acme/endpoint/main";
const PUT: &str = "PUT /app/acme/endpoint/main";
const ATTEMPTS: &str = "/app/acme/attempt/msg/msg_id";

fn make_secret(byte_count: usize) -> String {
    format!("whsec_{}", BASE64.encode(&vec![7; byte_count]))
}

/// Publishes the message `msg_id`, to which the receiver responds with `body`.
async fn deliver_with_response(fixture: &TestFixture, body: &'static str) {
    let response =
        Response { status: StatusCode::OK, retry_after: None, location: None, body: body.into() };
    fixture.kit.transport.script([Outcome::Answered(response).into()]);
    let message = json!({"eventType": "a", "payload": {}, "eventId": "msg_id"});
    fixture.admin.send_ok("POST /app/acme/msg", message).await;
    fixture.kit.run_until_idle().await;
}

#[tokio::test]
async fn a_read_only_token_sees_only_the_origin_on_every_route() {
    let fixture = TestFixture::new().await;
    let url = "https://acme.example:8443/hooks/path-token-0123456789?key=query-token-0123456789";
    fixture.admin.send_ok(PATCH, json!({"url": url})).await;
    deliver_with_response(&fixture, "ok").await;
    let attempt = fixture.admin.get(ATTEMPTS).await["data"][0].clone();
    assert_eq!(attempt["url"], url);

    let viewer = fixture.create_customer(json!({"readOnly": true})).await;
    let mut origin_count = 0;
    for route in
        list_routes(&fixture.admin, "acme").await.iter().filter(|route| route.starts_with("GET"))
    {
        let route = route.replace("attempt_id", &get_string(&attempt["id"]));
        let response = viewer.send(&route, "").await.1.to_string();
        assert!(!response.contains("-token-"), "{route}: {response}");
        origin_count += usize::from(response.contains(r#""url":"https://acme.example:8443""#));
    }
    assert_eq!(origin_count, 9);

    let sender =
        fixture.create_customer(json!({"capabilities": ["ViewBase", "CreateAttempts"]})).await;
    let health = sender.send_ok(&format!("POST {ENDPOINT_PATH}/breaker/reset"), "").await;
    assert_eq!(health["url"], "https://acme.example:8443");
}

#[tokio::test]
async fn a_response_that_was_stored_unredacted_is_redacted_when_read() {
    let fixture = TestFixture::new().await;
    deliver_with_response(&fixture, "got echoed-credential").await;
    // The header is set after the attempt, so the stored response still has its value.
    let headers = json!({"headers": {"x-api-key": "echoed-credential"}});
    fixture.admin.send_ok(&format!("PUT {ENDPOINT_PATH}/headers"), headers).await;

    for client in [
        fixture.create_customer(json!({"readOnly": true})).await,
        fixture.create_customer(json!({})).await,
    ] {
        let attempt = client.get(ATTEMPTS).await["data"][0].clone();
        assert_eq!(attempt["response"], "got [redacted]");
        let path = format!("/app/acme/msg/msg_id/attempt/{}", get_string(&attempt["id"]));
        assert_eq!(client.get(&path).await["response"], "got [redacted]");
    }
}

#[tokio::test]
async fn history_keeps_the_url_of_a_changed_or_deleted_endpoint() {
    let fixture = TestFixture::new().await;
    let url = "https://acme.example/path-token-0123456789";
    fixture.admin.send_ok(PATCH, json!({"url": url})).await;
    deliver_with_response(&fixture, "no route /path-token-0123456789").await;
    let viewer = fixture.create_customer(json!({"readOnly": true})).await;

    for (route, body) in [
        (PATCH, json!({"url": "https://new.example/"})),
        (&format!("DELETE {ENDPOINT_PATH}"), json!({})),
    ] {
        fixture.admin.send_ok(route, body).await;
        for (client, expected_url) in [(&fixture.admin, url), (&viewer, "https://acme.example")] {
            let attempt = client.get(ATTEMPTS).await["data"][0].clone();
            assert_eq!(attempt["url"], expected_url);
            assert!(get_string(&attempt["response"]).starts_with("no route"), "{attempt}");
            assert!(!get_string(&attempt["response"]).contains("path-token"), "{attempt}");
            let why = client.get("/app/acme/msg/msg_id/why").await["data"][0].clone();
            assert_eq!((&why["code"], &why["url"]), (&json!("delivered"), &json!(expected_url)));
        }
    }
}

#[tokio::test]
async fn a_sensitive_header_follows_the_url_only_within_its_origin() {
    let fixture = TestFixture::new().await;
    let headers = json!({"Authorization": "Bearer stored", "x-team": "billing"});
    fixture
        .admin
        .send_ok(&format!("PUT {ENDPOINT_PATH}/headers"), json!({"headers": headers}))
        .await;
    let customer = fixture.create_customer(json!({})).await;
    for url in ["https://other.example/", "http://acme.example/", "https://acme.example:8443/"] {
        for client in [&customer, &fixture.admin] {
            assert_eq!(client.get_error_location(PATCH, json!({"url": url})).await, "body.headers");
            assert_eq!(client.get_error_location(PUT, json!({"url": url})).await, "body.headers");
        }
    }
    customer.send_ok(PATCH, json!({"url": "https://ACME.example:443/v2"})).await;
    fixture.publish("a").await;
    fixture.kit.run_until_idle().await;
    assert_eq!(fixture.kit.transport.take_sent()[0].header("authorization"), Some("Bearer stored"));

    customer.send_ok(PUT, json!({"url": "https://other.example/", "headers": headers})).await;
    let delete_header = json!({"deleteHeaders": ["authorization"]});
    customer.send_ok(&format!("PATCH {ENDPOINT_PATH}/headers"), delete_header).await;
    customer.send_ok(PATCH, json!({"url": "https://third.example/"})).await;
}

#[tokio::test]
async fn a_secret_under_24_bytes_is_rejected() {
    let fixture = TestFixture::new().await;
    for collection in ["/app/acme/endpoint", "/operational-webhook/endpoint"] {
        for (scheme, too_short, long_enough) in [
            ("standard", make_secret(1), make_secret(24)),
            ("standard", make_secret(23), make_secret(25)),
            ("standard", BASE64.encode(&[7; 23]), BASE64.encode(&[7; 24])),
            ("native", make_secret(23), make_secret(24)),
            ("native", format!("{:40}", "x".repeat(23)), "x".repeat(24)),
        ] {
            let make_body = |secret: &str| json!({"url": "https://acme.example", "scheme": scheme, "secret": secret});
            let create = format!("POST {collection}");
            assert_eq!(
                fixture.admin.get_error_location(&create, make_body(&too_short)).await,
                "body.secret"
            );
            let id =
                get_string(&fixture.admin.send_ok(&create, make_body(&long_enough)).await["id"]);

            let replace = format!("PUT {collection}/{id}");
            assert_eq!(
                fixture.admin.get_error_location(&replace, make_body(&too_short)).await,
                "body.secret"
            );
            let rotate = format!("POST {collection}/{id}/secret/rotate");
            assert_eq!(
                fixture.admin.get_error_location(&rotate, json!({"key": too_short})).await,
                "body.key"
            );
            fixture.admin.send_ok(&rotate, json!({"key": make_secret(24)})).await;
        }
    }
}

#[tokio::test]
async fn a_stored_short_secret_keeps_signing_through_edits() {
    let fixture = TestFixture::new().await;
    fixture.admin.send_ok(&format!("DELETE {ENDPOINT_PATH}"), "").await;
    let secret = make_secret(1);
    let config = EndpointConfig::new("https://acme.example").unwrap().uid("main").secret(&*secret);
    fixture.kit.dispatcher.tenant("acme").register(config).await.unwrap();

    fixture.admin.send_ok(PATCH, json!({"description": "Edited", "scheme": "standard"})).await;
    fixture.admin.send_ok(PUT, json!({"url": "https://new.example"})).await;
    fixture.admin.send_ok(PUT, json!({"url": "https://new.example", "secret": secret})).await;
    assert_eq!(fixture.admin.get(&format!("{ENDPOINT_PATH}/secret")).await["key"], secret);
    fixture.publish("a").await;
    fixture.kit.run_until_idle().await;
    assert!(fixture.kit.transport.take_sent()[0].header("webhook-signature").is_some());
}
