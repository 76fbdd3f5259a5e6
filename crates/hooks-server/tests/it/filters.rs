//! An endpoint's `filter`, in its settings, in `why` and in prechecks.

use serde_json::json;

use crate::fixture::{TestFixture, get_string};

const ENDPOINT_PATH: &str = "/app/acme/endpoint/main";
const FILTER: &str = r#"payload.amount > 100 && payload.currency == "EUR""#;

#[tokio::test]
async fn a_filter_is_set_returned_kept_and_removed() {
    let fixture = TestFixture::new().await;
    let customer = fixture.create_customer(json!({})).await;
    let url = "https://acme.example/hooks";
    let body = json!({"url": url, "filter": FILTER});
    assert_eq!(customer.send_ok("POST /app/acme/endpoint", &body).await["filter"], FILTER);
    assert_eq!(customer.send_ok("PUT /app/acme/endpoint/new", &body).await["filter"], FILTER);
    for (method, body, expected) in [
        ("PATCH", json!({"filter": FILTER}), json!(FILTER)),
        ("PATCH", json!({"description": "x"}), json!(FILTER)),
        ("PUT", json!({"url": url}), json!(FILTER)),
        ("PUT", json!({"url": url, "filter": null}), json!(null)),
        ("PUT", json!({"url": url, "filter": "true"}), json!("true")),
        ("PATCH", json!({"filter": null}), json!(null)),
    ] {
        customer.send_ok(&format!("{method} {ENDPOINT_PATH}"), &body).await;
        assert_eq!(customer.get(ENDPOINT_PATH).await["filter"], expected, "{method} {body}");
    }
}

#[tokio::test]
async fn a_bad_filter_is_a_422_with_its_position() {
    let fixture = TestFixture::new().await;
    for route in ["POST /app/acme/endpoint".to_owned(), format!("PATCH {ENDPOINT_PATH}")] {
        for (filter, expected) in [
            ("true &&\n  amount > 1".to_owned(), "line 2, column 3: unknown variable `amount`"),
            (String::new(), "line 1, column 1"),
            ("(".repeat(4000), "line 1, column 33: it is nested more than 32 levels deep"),
            (" ".repeat(5000), "at most 4096 bytes, got 5000"),
        ] {
            let body = json!({"url": "https://acme.example/hooks", "filter": filter});
            let (status, error) = fixture.admin.send(&route, body).await;
            assert_eq!((status, &error["detail"][0]["loc"]), (422, &json!(["body", "filter"])));
            assert!(get_string(&error["detail"][0]["msg"]).contains(expected), "{error}");
        }
    }
    assert!(fixture.admin.get(ENDPOINT_PATH).await["filter"].is_null());
}

#[tokio::test]
async fn why_and_precheck_agree_with_the_filter() {
    let fixture = TestFixture::new().await;
    let admin = &fixture.admin;
    let filter = format!(r#"{FILTER} && "eu" in topics"#);
    admin.send_ok(&format!("PATCH {ENDPOINT_PATH}"), json!({"filter": filter})).await;
    let is_active = async |body| {
        admin.send_ok("POST /app/acme/msg/precheck/active", body).await["active"] == true
    };
    for (payload, code, explanation) in [
        (json!({"amount": 100.5, "currency": "EUR"}), "delivered", "delivered"),
        (json!({"amount": 100, "currency": "EUR"}), "filter_false", "was false"),
        (json!({"amount": 101}), "filter_error", r#"no such field "currency""#),
    ] {
        let message = json!({"eventType": "a", "channels": ["eu"], "payload": payload});
        assert_eq!(is_active(message.clone()).await, code == "delivered");
        let id = get_string(&admin.send_ok("POST /app/acme/msg", message).await["id"]);
        fixture.kit.run_until_idle().await;
        let why = admin.get(&format!("/app/acme/msg/{id}/endpoint/main/why")).await;
        assert_eq!(why["code"], code);
        assert!(get_string(&why["explanation"]).contains(explanation), "{why}");
    }
    assert_eq!(fixture.kit.transport.sent().len(), 1);

    // Without a payload, a message is inactive only if no payload could match.
    assert!(is_active(json!({"eventType": "a", "channels": ["eu"]})).await);
    assert!(!is_active(json!({"eventType": "a", "channels": ["us"]})).await);
}
