//! An endpoint's OAuth client and certificates are write-only, and stay with its origin.

use hooks_dispatch::testing::Answer;
use hooks_test_support::openssl::CertificateSpec;
use serde_json::{Value, json};

use crate::fixture::{ENDPOINT_PATH, TestFixture};

pub(crate) fn create_oauth_body() -> Value {
    json!({
        "grantType": "refreshToken",
        "authMethod": "clientSecretPost",
        "tokenUrl": "https://login.example/realm/token",
        "clientId": "shop",
        "clientSecret": "hunter2-secret",
        "refreshToken": "hunter2-refresh",
        "scopes": ["hooks"],
        "extraParams": {"audience": "api", "password": "hunter2-parameter"},
        "extraHeaders": {"x-realm": "eu", "x-api-key": "hunter2-header"},
    })
}

/// Returns a private key and its certificate.
pub(crate) fn generate_identity() -> String {
    let certificate = CertificateSpec::new("/CN=shop", "").generate(None);
    std::fs::read_to_string(certificate.key_path()).unwrap() + &certificate.read_pem()
}

fn create_bodies() -> [(&'static str, Value); 3] {
    let pem = generate_identity();
    [
        ("oauth", create_oauth_body()),
        ("mtls", json!({"identity": pem})),
        ("ca", json!({"cert": pem})),
    ]
}

#[tokio::test]
async fn settings_are_used_and_kept_but_never_returned() {
    let fixture = TestFixture::new().await;
    let customer = fixture.create_customer(json!({})).await;
    for (name, body) in create_bodies() {
        let path = format!("{ENDPOINT_PATH}/{name}");
        assert_eq!(customer.get(&path).await, json!({"enabled": false, "config": null}));
        assert_eq!(customer.get_status(&format!("PUT {path}"), body).await, 204);
    }
    customer
        .send_ok(&format!("PUT {ENDPOINT_PATH}"), json!({"url": "https://acme.example/v2"}))
        .await;

    for name in ["mtls", "ca"] {
        let shown = fixture.admin.get(&format!("{ENDPOINT_PATH}/{name}")).await;
        assert_eq!(shown, json!({"enabled": true, "config": {}}));
    }
    let path = format!("{ENDPOINT_PATH}/oauth");
    let mut expected = json!({
        "grantType": "refreshToken",
        "authMethod": "clientSecretPost",
        "tokenUrl": "https://login.example/realm/token",
        "clientId": "shop",
        "scopes": ["hooks"],
        "extraParams": {"audience": "api"},
        "extraHeaders": {"x-realm": "eu"},
    });
    assert_eq!(fixture.admin.get(&path).await, json!({"enabled": true, "config": expected}));
    expected["tokenUrl"] = json!("https://login.example");
    expected["extraParams"] = json!({});
    expected["extraHeaders"] = json!({});
    let viewer = fixture.create_customer(json!({"readOnly": true})).await;
    assert_eq!(viewer.get(&path).await["config"], expected);

    fixture.kit.transport.script([
        Answer::status(200).body(r#"{"access_token": "hunter2-token"}"#),
        Answer::status(200).body("you sent hunter2-token"),
    ]);
    let message = fixture.publish("a").await;
    fixture.kit.run_until_idle().await;
    let sent = fixture.kit.transport.sent().remove(1);
    assert_eq!(sent.header("authorization"), Some("Bearer hunter2-token"));
    assert!(sent.tls.is_some_and(|tls| tls.client_identity.and(tls.trusted_roots).is_some()));
    let attempts = fixture.admin.get(&format!("/app/acme/attempt/msg/{message}")).await;
    assert_eq!(attempts["data"][0]["response"], "you sent [redacted]");
}

#[tokio::test]
async fn the_origin_cannot_change_while_a_credential_is_kept() {
    for (name, body) in create_bodies().into_iter().take(2) {
        let fixture = TestFixture::new().await;
        let admin = &fixture.admin;
        admin.send_ok(&format!("PUT {ENDPOINT_PATH}/{name}"), body).await;
        let moved = json!({"url": "https://other.example/hooks"});
        for method in ["PUT", "PATCH"] {
            let route = format!("{method} {ENDPOINT_PATH}");
            assert_eq!(admin.get_error_location(&route, &moved).await, "body.url");
        }
        admin.send_ok(&format!("DELETE {ENDPOINT_PATH}/{name}"), "").await;
        admin.send_ok(&format!("PATCH {ENDPOINT_PATH}"), moved).await;
    }
}

#[tokio::test]
async fn an_invalid_setting_is_rejected_with_its_location() {
    let fixture = TestFixture::new().await;
    let jwt_params = json!({"secretBase64": "AAAA", "signingAlgorithm": "RS256"});
    let jwt =
        json!({"authMethod": "clientSecretJwt", "clientSecret": null, "jwtParams": jwt_params});
    for (changes, location) in [
        (json!({"tokenUrl": "login.example"}), "body.tokenUrl"),
        (json!({"clientId": ""}), "body.clientId"),
        (json!({"authMethod": "clientSecretBasic", "clientSecret": null}), "body.clientSecret"),
        (json!({"refreshToken": null}), "body.refreshToken"),
        (json!({"grantType": "clientCredentials"}), "body.refreshToken"),
        (json!({"grantType": "password"}), "body.grantType"),
        (json!({"scopes": ["a\nb"]}), "body.scopes"),
        (json!({"extraParams": {"grant_type": "a"}}), "body.extraParams"),
        (json!({"extraHeaders": {"host": "a"}}), "body.extraHeaders"),
        (json!({"jwtParams": jwt_params}), "body.jwtParams"),
        (jwt, "body.jwtParams"),
    ] {
        let mut body = create_oauth_body();
        body.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
        let route = format!("PUT {ENDPOINT_PATH}/oauth");
        assert_eq!(fixture.admin.get_error_location(&route, body).await, location);
    }
    for (name, field) in [("mtls", "identity"), ("ca", "cert")] {
        let route = format!("PUT {ENDPOINT_PATH}/{name}");
        let location = fixture.admin.get_error_location(&route, json!({field: "text"})).await;
        assert_eq!(location, format!("body.{field}"));
    }
}
