use std::time::Duration;

use hooks_dispatch::testing::Answer;
use serde_json::json;

use crate::fixture::{ENDPOINT_PATH, TestFixture, get_column, get_string};

const PATCH: &str = "PATCH /app/acme/endpoint/main";

#[tokio::test]
async fn in_a_patch_null_clears_and_absent_keeps() {
    let fixture = TestFixture::new().await;
    let old_names = json!({"filterTypes": ["a"], "rateLimit": 5, "channels": ["eu"], "version": 1});
    fixture.admin.send_ok(PATCH, old_names).await;
    let endpoint = fixture.admin.send_ok(PATCH, json!({"channels": null})).await;
    assert_eq!([&endpoint["eventTypes"], &endpoint["filterTypes"]], [&json!(["a"]); 2]);
    assert_eq!([&endpoint["throttleRate"], &endpoint["rateLimit"]], [5; 2]);
    assert_eq!(endpoint["channels"], json!(null));
    assert_eq!(fixture.admin.get_error_location(PATCH, json!({"url": null})).await, "body.url");
}

#[tokio::test]
async fn replacing_an_endpoint_keeps_what_the_sdks_cannot_send() {
    let fixture = TestFixture::new().await;
    let before = fixture.admin.get(ENDPOINT_PATH).await;
    assert_eq!([&before["scheme"], &before["policy"]], ["standard"; 2]);
    let ours =
        json!({"scheme": "native", "policy": "persistent", "ordered": true, "description": "x"});
    fixture.admin.send_ok(PATCH, ours).await;
    let secret = fixture.admin.get(&format!("{ENDPOINT_PATH}/secret")).await;

    let after = fixture
        .admin
        .send_ok(&format!("PUT {ENDPOINT_PATH}"), json!({"url": "https://new.example/"}))
        .await;
    let fields = ["id", "uid", "scheme", "policy", "ordered", "description"];
    let expected = json!([before["id"], "main", "native", "persistent", true, ""]);
    assert_eq!(json!(fields.map(|field| &after[field])), expected);
    assert_eq!(fixture.admin.get(&format!("{ENDPOINT_PATH}/secret")).await, secret);
}

#[tokio::test]
async fn each_scheme_signs_and_a_private_key_never_leaves() {
    let fixture = TestFixture::new().await;
    for (scheme, header, start, key) in [
        ("native", "webhook-signature", "t=", "whsec_"),
        ("rfc9421", "signature", "sig=", "whpk_"),
        ("standard", "webhook-signature", "v1,", "whsec_"),
    ] {
        fixture.admin.send_ok(PATCH, json!({"scheme": scheme})).await;
        fixture.publish("a").await;
        fixture.kit.run_until_idle().await;
        assert!(fixture.kit.transport.take_sent()[0].header(header).unwrap().starts_with(start));
        assert!(
            get_string(&fixture.admin.get(&format!("{ENDPOINT_PATH}/secret")).await["key"])
                .starts_with(key)
        );
    }
}

#[tokio::test]
async fn a_mistyped_application_is_not_created() {
    let fixture = TestFixture::new().await;
    for route in ["POST /app/acne/endpoint", "PUT /app/acne/endpoint/main"] {
        assert_eq!(
            fixture.admin.get_status(route, json!({"url": "https://acme.example"})).await,
            404
        );
    }
    // The dispatcher would make a tenant of this name on first use.
    let message = json!({"eventType": "a", "payload": {}});
    assert_eq!(fixture.admin.get_status("POST /app/default/msg", message).await, 404);
    assert_eq!(fixture.admin.get_status("GET /app/default", "").await, 404);
    assert_eq!(get_column(&fixture.admin.get("/app").await, "uid"), json!(["acme"]));
}

#[tokio::test]
async fn an_endpoint_that_is_gone_shows_as_disabled_until_it_is_enabled() {
    let fixture = TestFixture::new().await;
    fixture.kit.transport.script([Answer::status(410)]);
    fixture.publish("a").await;
    fixture.kit.run_until_idle().await;
    assert_eq!(fixture.admin.send_ok(PATCH, json!({"description": "x"})).await["disabled"], true);
    assert_eq!(fixture.admin.get(&format!("{ENDPOINT_PATH}/health")).await["state"], "unavailable");

    assert_eq!(fixture.admin.send_ok(PATCH, json!({"disabled": false})).await["disabled"], false);
    fixture.publish("a").await;
    fixture.kit.run_until_idle().await;
    assert_eq!(fixture.kit.transport.sent().len(), 2);
}

#[tokio::test]
async fn an_open_breaker_shows_and_can_be_reset() {
    let fixture = TestFixture::new().await;
    fixture.kit.transport.answer_with(|_| Answer::status(500));
    for _ in 0..20 {
        fixture.publish("a").await;
    }
    fixture.kit.run_for(Duration::from_secs(1)).await;
    let status = fixture.admin.get("/status").await;
    assert_eq!(status["backlog"]["count"], 20);
    assert_eq!(status["troubledEndpoints"][0]["breaker"], "open");

    fixture.kit.transport.answer_with(|_| Answer::status(200));
    assert_eq!(
        fixture.admin.send_ok(&format!("POST {ENDPOINT_PATH}/breaker/reset"), "").await["breaker"],
        "closed"
    );
    fixture.kit.run_for(Duration::from_secs(30)).await;
    assert_eq!(fixture.admin.get("/status").await["lastHour"]["delivered"], 20);
}

#[tokio::test]
async fn an_empty_selection_is_rejected_and_never_means_all() {
    let fixture = TestFixture::new().await;
    let before =
        fixture.admin.send_ok(PATCH, json!({"eventTypes": ["a"], "channels": ["eu"]})).await;
    let put = format!("PUT {ENDPOINT_PATH}");
    for route in [PATCH, &put, "POST /app/acme/endpoint", "POST /operational-webhook/endpoint"] {
        for (field, expected) in [
            ("eventTypes", "body.eventTypes"),
            ("filterTypes", "body.eventTypes"),
            ("channels", "body.channels"),
        ] {
            let body = json!({"url": "https://acme.example/hooks", field: []});
            assert_eq!(fixture.admin.get_error_location(route, body).await, expected, "{route}");
        }
    }
    assert_eq!(fixture.admin.get(ENDPOINT_PATH).await, before);

    for action in ["recover", "replay-missing", "bulk-replay"] {
        let body = json!({"since": "2020-01-01T00:00:00Z", "eventTypes": []});
        assert_eq!(
            fixture.admin.get_error_location(&format!("POST {ENDPOINT_PATH}/{action}"), body).await,
            "body.eventTypes"
        );
    }
    let expire_all = fixture
        .admin
        .get_error_location("POST /auth/app/acme/expire-all", json!({"sessionIds": []}));
    assert_eq!(expire_all.await, "body.sessionIds");
    for path in ["msg", "endpoint/main/msg", "attempt/endpoint/main"] {
        let route = format!("GET /app/acme/{path}?event_types=");
        assert_eq!(fixture.admin.get_error_location(&route, "").await, "query.event_types");
    }
}
