//! Rotating an endpoint's secret.

use std::time::Duration;

use hooks_dispatch::{
    DeliveryState, Error, InvalidInput, MessageSignature, Signing, StandardVersion,
};
use hooks_test_support::receiver::ReceivedRequest;
use hooks_verify::{Request, Scheme, Verifier};

use super::fixture::{TestFixture, create_event, expect_one};
use crate::backend::Backend;

const DAY: Duration = Duration::from_hours(24);

test_every_store!(
    a_retry_is_signed_with_the_secrets_of_its_own_time,
    a_rotation_on_another_node_reaches_a_waiting_retry,
    each_rotation_has_its_own_grace_period,
    a_rotation_with_no_grace_stops_every_old_secret_at_once,
    repeating_a_rotation_keeps_the_old_secret_signing,
    every_unexpired_secret_signs,
    rotating_back_to_a_retired_secret_does_not_duplicate_it,
    rotation_past_the_limit_is_rejected_until_a_secret_expires,
    sixteen_secrets_verify_under_every_scheme,
);

/// Returns the element of `secrets` that produced each signature of `request`, in header order.
fn find_signing_secrets<'a>(
    fixture: &TestFixture,
    request: &ReceivedRequest,
    secrets: &[&'a str],
) -> Vec<&'a str> {
    let (time, signatures) = request.get_header("webhook-signature").split_once(',').unwrap();
    let find_secret = |signature| {
        let mut single_signature_request = request.clone();
        single_signature_request
            .headers
            .insert("webhook-signature", format!("{time},{signature}").parse().unwrap());
        *secrets
            .iter()
            .find(|secret| single_signature_request.is_signed_with(secret, fixture.now()))
            .expect("a known secret")
    };
    signatures.split(',').map(find_secret).collect()
}

async fn send_and_find_secrets(fixture: &TestFixture) -> Vec<&'static str> {
    fixture.publish(create_event()).await;
    find_signing_secrets(
        fixture,
        &expect_one(fixture.run_until_idle().await),
        &["first", "second", "third"],
    )
}

async fn rotate_secret(fixture: &TestFixture, secret: &str, grace: Duration) {
    let id = fixture.dispatcher.find_endpoint("rotated").await.unwrap().unwrap();
    fixture.dispatcher.rotate_secret_to(id, Some(secret.into()), grace).await.unwrap();
}

async fn create_fixture_with_first_secret(backend: &Backend) -> TestFixture {
    let fixture = TestFixture::new(backend).await;
    fixture
        .dispatcher
        .register(fixture.configure_endpoint("/").uid("rotated").secret("first"))
        .await
        .unwrap();
    fixture
}

async fn a_retry_is_signed_with_the_secrets_of_its_own_time(backend: Backend) {
    let fixture = TestFixture::new(&backend).await;
    fixture.receiver.respond_with_status(500);
    let before = fixture.register_endpoint("/").await;
    let id = fixture.publish(create_event()).await;
    let first = expect_one(fixture.run_until_idle().await);

    let after = fixture.dispatcher.rotate_secret(before.id).await.unwrap();
    let both @ [new, old] = [after.secret(), before.secret()];
    assert_ne!(new, old);
    assert_eq!(find_signing_secrets(&fixture, &first, &both), [old]);
    // Five retries fall within the day of grace, and the sixth after it.
    for _ in 0..5 {
        let retry = expect_one(fixture.run_at(fixture.get_due_time(id).await).await);
        assert_eq!(find_signing_secrets(&fixture, &retry, &both), [new, old]);
    }
    fixture.receiver.respond_with_status(200);
    let last = expect_one(fixture.run_at(fixture.get_due_time(id).await).await);
    assert_eq!(find_signing_secrets(&fixture, &last, &both), [new]);
    assert_eq!(fixture.get_state(id).await, DeliveryState::Delivered { at: fixture.now() });
}

async fn a_rotation_on_another_node_reaches_a_waiting_retry(backend: Backend) {
    let fixture = create_fixture_with_first_secret(&backend).await;
    fixture.receiver.respond_with_status(500);
    let id = fixture.publish(create_event()).await;
    expect_one(fixture.run_until_idle().await);

    let other = fixture.build_other_node(&backend).await;
    other.rotate_secret_to(id.endpoint, Some("second".into()), Duration::ZERO).await.unwrap();
    let retry = expect_one(fixture.run_at(fixture.get_due_time(id).await).await);
    assert_eq!(find_signing_secrets(&fixture, &retry, &["first", "second"]), ["second"]);
}

async fn each_rotation_has_its_own_grace_period(backend: Backend) {
    let fixture = create_fixture_with_first_secret(&backend).await;
    rotate_secret(&fixture, "second", DAY).await;
    assert_eq!(send_and_find_secrets(&fixture).await, ["second", "first"]);
    fixture.clock.advance(2 * DAY);
    assert_eq!(send_and_find_secrets(&fixture).await, ["second"]);

    rotate_secret(&fixture, "third", DAY).await;
    fixture.clock.advance(DAY - Duration::from_secs(1));
    assert_eq!(send_and_find_secrets(&fixture).await, ["third", "second"]);
    fixture.clock.advance(Duration::from_secs(1));
    assert_eq!(send_and_find_secrets(&fixture).await, ["third"]);
}

async fn a_rotation_with_no_grace_stops_every_old_secret_at_once(backend: Backend) {
    let fixture = create_fixture_with_first_secret(&backend).await;
    rotate_secret(&fixture, "second", DAY).await;
    assert_eq!(send_and_find_secrets(&fixture).await, ["second", "first"]);
    rotate_secret(&fixture, "third", Duration::ZERO).await;
    assert_eq!(send_and_find_secrets(&fixture).await, ["third"]);
}

/// A caller that lost the response cannot tell whether its rotation was applied, and retries.
async fn repeating_a_rotation_keeps_the_old_secret_signing(backend: Backend) {
    let fixture = create_fixture_with_first_secret(&backend).await;
    rotate_secret(&fixture, "second", DAY).await;
    fixture.clock.advance(DAY / 2);
    rotate_secret(&fixture, "second", DAY).await;
    assert_eq!(send_and_find_secrets(&fixture).await, ["second", "first"]);
    fixture.clock.advance(DAY / 2);
    assert_eq!(send_and_find_secrets(&fixture).await, ["second"]);

    rotate_secret(&fixture, "third", DAY).await;
    rotate_secret(&fixture, "third", Duration::ZERO).await;
    assert_eq!(send_and_find_secrets(&fixture).await, ["third"]);
}

async fn every_unexpired_secret_signs(backend: Backend) {
    let fixture = create_fixture_with_first_secret(&backend).await;
    rotate_secret(&fixture, "second", 2 * DAY).await;
    rotate_secret(&fixture, "third", DAY).await;
    assert_eq!(send_and_find_secrets(&fixture).await, ["third", "second", "first"]);
    fixture.clock.advance(DAY);
    assert_eq!(send_and_find_secrets(&fixture).await, ["third", "first"]);
    fixture.clock.advance(DAY);
    assert_eq!(send_and_find_secrets(&fixture).await, ["third"]);
}

async fn rotating_back_to_a_retired_secret_does_not_duplicate_it(backend: Backend) {
    let fixture = create_fixture_with_first_secret(&backend).await;
    rotate_secret(&fixture, "second", DAY).await;
    rotate_secret(&fixture, "first", DAY).await;
    assert_eq!(send_and_find_secrets(&fixture).await, ["first", "second"]);
}

async fn rotation_past_the_limit_is_rejected_until_a_secret_expires(backend: Backend) {
    let fixture = TestFixture::new(&backend).await;
    let id = fixture.register_endpoint("/").await.id;
    let first_expiry = fixture.now() + DAY;
    for _ in 1..16 {
        fixture.dispatcher.rotate_secret(id).await.unwrap();
        fixture.clock.advance(Duration::from_secs(1));
    }
    let before = fixture.dispatcher.endpoint(id).await.unwrap();
    let Err(Error::Invalid(error)) = fixture.dispatcher.rotate_secret(id).await else { panic!() };
    assert_eq!(error, InvalidInput::TooManySecrets { limit: 16, retry_at: first_expiry });
    assert_eq!(fixture.dispatcher.endpoint(id).await.unwrap(), before);

    fixture.clock.set(first_expiry);
    assert_eq!(fixture.dispatcher.rotate_secret(id).await.unwrap().retired_secrets.len(), 15);
    let rotated = fixture.dispatcher.rotate_secret_to(id, None, Duration::ZERO).await.unwrap();
    assert_eq!(rotated.retired_secrets, []);
}

async fn sixteen_secrets_verify_under_every_scheme(backend: Backend) {
    let fixture = TestFixture::new(&backend).await;
    let rfc9421 = || Scheme::from(hooks_verify::rfc9421::Rfc9421::default());
    let cases = [
        (Signing::Native, Scheme::native()),
        (Signing::Standard(StandardVersion::V1), Scheme::standard()),
        (Signing::Standard(StandardVersion::V1a), Scheme::standard()),
        (MessageSignature::default().into(), rfc9421()),
        (MessageSignature { hmac: true, ..Default::default() }.into(), rfc9421()),
    ];
    for (signing, scheme) in cases {
        let first = fixture
            .dispatcher
            .register(fixture.configure_endpoint("/").signing(signing))
            .await
            .unwrap();
        let id = first.id;
        let mut versions = vec![first];
        for _ in 1..16 {
            versions.push(fixture.dispatcher.rotate_secret(id).await.unwrap());
        }
        fixture.publish(create_event()).await;
        let request = expect_one(fixture.run_until_idle().await);
        for version in versions {
            let key = version.public_key().unwrap_or_else(|| version.secret().to_owned());
            let verifier = Verifier::new(scheme.clone(), [key]).unwrap();
            let head = Request {
                method: "POST",
                url: &fixture.receiver.url("/"),
                headers: &request.headers,
            };
            verifier.verify(head, &request.body, fixture.now().as_secs()).unwrap();
        }
        fixture.dispatcher.remove_endpoint(id).await.unwrap();
    }
}

#[tokio::test]
async fn a_retired_secret_stored_by_0_1_still_signs() {
    let backend = Backend::create_in_memory().await;
    let store = hooks_store::testing::FaultyStore::new(backend.store.clone(), |_| None);
    let fixture = TestFixture::with_builder(hooks_dispatch::Dispatcher::builder(store)).await;
    let config = fixture.configure_endpoint("/").uid("rotated").secret("second");
    let endpoint = fixture.dispatcher.register(config).await.unwrap();
    let records =
        backend.store.list_endpoints(endpoint.tenant, hooks_store::Seek::only(endpoint.id));
    let mut record = records.await.unwrap().remove(0);
    // Without a master key, the JSON follows a one-byte format tag.
    let (format_tag, json) = record.document.split_at(1);
    let mut document: serde_json::Value = serde_json::from_slice(json).unwrap();
    document["retired_secret"] =
        serde_json::json!({"secret": "first", "until": fixture.now() + DAY});
    record.document = [format_tag, document.to_string().as_bytes()].concat().into();
    backend.store.put_endpoint(&record).await.unwrap();

    assert_eq!(send_and_find_secrets(&fixture).await, ["second", "first"]);
    rotate_secret(&fixture, "third", DAY).await;
    assert_eq!(send_and_find_secrets(&fixture).await, ["third", "second", "first"]);
}
