//! A layer that looks up each request's verifier.

use std::io;
use std::sync::{Arc, Mutex};

use axum::extract::Path;
use axum::routing::post;
use axum::{Extension, RequestPartsExt, Router};
use hooks_verify::dedup::{DeliveryKey, InMemory, Seen};
use hooks_verify::{Refusal, Scheme, TenantVerifier, VerifiedTenant, Verifier, VerifyLayer};
use tower::ServiceExt;

use crate::layer::{build_http_request, send_request};
use crate::support::{BODY, NOW, SECRET, TestRequest, build_verifier};

/// The tenants `a` and `ab` have the secrets `secret-a` and `secret-ab`, in any case of their ids.
fn build_layer(scheme: fn() -> Scheme) -> VerifyLayer {
    VerifyLayer::with_lookup(move |mut request| async move {
        let Path(tenant) = request.extract::<Path<String>>().await?;
        tokio::task::yield_now().await;
        let tenant = tenant.to_lowercase();
        let secret = match tenant.as_str() {
            "a" | "ab" => format!("secret-{tenant}"),
            "standard" => SECRET.into(),
            "empty" => String::new(),
            "down" => return Err(io::Error::other("connection refused").into()),
            _ => return Ok(None),
        };
        Ok(Some(TenantVerifier::new(tenant, Verifier::new(scheme(), [secret])?)))
    })
    .clock(|| NOW)
}

/// Builds a router that responds with the verified tenant.
fn build_app(layer: VerifyLayer<impl Seen + Send + Sync + 'static>) -> Router {
    let handle =
        |Extension(tenant): Extension<VerifiedTenant>| async move { tenant.as_str().to_owned() };
    Router::new().route("/hooks/{tenant}", post(handle).layer(layer))
}

fn sign(scheme: Scheme, tenant: &str, secret: &str, body: impl AsRef<[u8]>) -> TestRequest {
    TestRequest::new(body).with_url(&format!("/hooks/{tenant}")).signed(scheme, &[secret])
}

#[tokio::test]
async fn only_the_tenants_own_secret_verifies_and_each_failure_has_its_status() {
    let last_refusal = Arc::new(Mutex::new(String::new()));
    let recorded = last_refusal.clone();
    let app = build_app(build_layer(Scheme::native).on_refusal(move |refusal| {
        *recorded.lock().unwrap() = match refusal {
            Refusal::Unverified(request) => format!("{:?}: {refusal}", request.tenant()),
            other => other.to_string(),
        };
    }));
    for (tenant, expected_status, expected_body, expected_refusal) in [
        ("a", 200, "a", ""),
        ("ab", 401, "", "Some(\"ab\"): no signature matches"),
        ("nobody", 401, "", "no tenant"),
        ("down", 503, "", "connection refused"),
        ("empty", 503, "", "secret 1 is empty"),
    ] {
        let response = send_request(&app, &sign(Scheme::native(), tenant, "secret-a", BODY)).await;
        assert_eq!(response, (expected_status, expected_body.into()), "{tenant}");
        assert!(last_refusal.lock().unwrap().contains(expected_refusal), "{tenant}");
    }
}

#[tokio::test]
async fn one_tenants_delivery_never_suppresses_anothers() {
    let batch = r#"{"events":[{"id":"EV1"}]}"#;
    let use_constant_key = |layer: VerifyLayer| layer.dedup_key(|_, _| Some(DeliveryKey::new("1")));
    for (scheme, layer) in [
        (Scheme::native(), build_layer(Scheme::native)),
        (Scheme::gocardless(), build_layer(Scheme::gocardless)),
        (Scheme::native(), use_constant_key(build_layer(Scheme::native))),
    ] {
        let app = build_app(layer.dedup(InMemory::default()));
        for (tenant, expected) in [("a", "a"), ("ab", "ab"), ("A", ""), ("ab", "")] {
            let secret = format!("secret-{}", tenant.to_lowercase());
            let response = send_request(&app, &sign(scheme.clone(), tenant, &secret, batch)).await;
            assert_eq!(response, (200, expected.into()), "{tenant}");
        }
    }
}

#[tokio::test]
async fn the_tenants_verifier_sets_the_body_limit_and_answers_challenges() {
    let large = sign(Scheme::github(), "a", "secret-a", vec![0; (4 << 20) + 1]);
    assert_eq!(send_request(&build_app(build_layer(Scheme::github)), &large).await.0, 200);

    let request = TestRequest::new("").with_url("/hooks/standard");
    let request = build_http_request(&request.with_header("webhook-challenge", "abc"), "".into());
    let response = build_app(build_layer(Scheme::standard)).oneshot(request).await.unwrap();
    let expected = build_verifier(Scheme::standard(), SECRET).answer_challenge(b"abc").unwrap();
    assert_eq!(response.headers()["webhook-challenge-response"], expected);
}
