//! Each open signature scheme, checked by `hooks-verify` and by third-party verifiers.

use std::process::{Command, Stdio};
use std::time::Duration;

use hooks_dispatch::{
    Clock, Dispatcher, Endpoint, EndpointConfig, Error, Event, InvalidInput, MemoryStore,
    MessageSignature, Signing, StandardVersion, SystemClock,
};
use hooks_test_support::receiver::ReceivedRequest;
use hooks_verify::{Request, Scheme, Verifier};

use super::fixture::{TestFixture, expect_one};

const PATH: &str = "/a%2Fb?x=1";

async fn create_fixture() -> TestFixture {
    let fixture =
        TestFixture::with_builder(Dispatcher::builder(MemoryStore::new()).svix_headers(true)).await;
    // The Python libraries check timestamps against the real time.
    fixture.clock.set(SystemClock.now());
    fixture
}

async fn register_endpoint(fixture: &TestFixture, signing: impl Into<Signing>) -> Endpoint {
    let config = EndpointConfig::new(fixture.receiver.url(PATH)).unwrap().signing(signing);
    fixture.dispatcher.register(config).await.unwrap()
}

async fn send_event(fixture: &TestFixture) -> ReceivedRequest {
    fixture.publish(Event::new("order.paid", "{\"hook\": \"🪝\"}\r\n")).await;
    expect_one(fixture.run_until_idle().await)
}

fn get_verification_key(endpoint: &Endpoint) -> String {
    endpoint.public_key().unwrap_or_else(|| endpoint.secret().to_owned())
}

fn is_verified(
    fixture: &TestFixture,
    request: &ReceivedRequest,
    scheme: &Scheme,
    endpoint: &Endpoint,
) -> bool {
    let verifier = Verifier::new(scheme.clone(), [get_verification_key(endpoint)]).unwrap();
    let head =
        Request { method: "POST", url: &fixture.receiver.url(PATH), headers: &request.headers };
    verifier.verify(head, &request.body, fixture.clock.now().as_secs()).is_ok()
}

#[tokio::test]
async fn each_scheme_verifies_with_either_key_of_a_rotation_and_keeps_its_id() {
    let hmac = MessageSignature { hmac: true, ..MessageSignature::default() };
    let cases = [
        (Signing::Standard(StandardVersion::V1), "webhook-signature", "v1,"),
        (Signing::Standard(StandardVersion::V1a), "svix-signature", "v1a,"),
        (Signing::Standard(StandardVersion::V2a), "webhook-signature", "v2a,"),
        (MessageSignature::default().into(), "signature-input", "alg=\"ed25519\""),
        (hmac.into(), "signature-input", "alg=\"hmac-sha256\""),
    ];
    for (signing, header, expected_fragment) in cases {
        let fixture = create_fixture().await;
        let old = register_endpoint(&fixture, signing.clone()).await;
        let scheme = match signing {
            Signing::Standard(StandardVersion::V2a) => {
                Scheme::standard().endpoint_id(&old.id.to_string()).unwrap()
            }
            Signing::Standard(_) => Scheme::standard(),
            _ => Scheme::rfc9421(),
        };
        fixture.receiver.respond_with_status(500);
        let first = send_event(&fixture).await;
        let new = fixture.dispatcher.rotate_secret(old.id).await.unwrap();
        fixture.clock.advance(Duration::from_secs(70));
        let retry = expect_one(fixture.run_until_idle().await);

        assert!(first.get_header(header).contains(expected_fragment), "{signing:?}");
        assert_eq!(first.get_header("webhook-id"), first.get_delivery_id().event.to_string());
        assert_eq!(first.get_header("webhook-id"), retry.get_header("webhook-id"));
        let results = [(&first, &old), (&first, &new), (&retry, &old), (&retry, &new)]
            .map(|(request, endpoint)| is_verified(&fixture, request, &scheme, endpoint));
        assert_eq!(results, [true, false, true, true], "{signing:?}");
    }
}

#[tokio::test]
async fn a_message_signature_covers_the_configured_components() {
    let fixture = create_fixture().await;
    let settings = MessageSignature {
        label: Some("acme".into()),
        components: Some(["@path", "date", "content-digest", "x-id"].map(Into::into).into()),
        id_header: Some("X-Id".into()),
        key_id: Some("main".into()),
        untagged: true,
        ..MessageSignature::default()
    };
    let endpoint = register_endpoint(&fixture, settings).await;
    let request = send_event(&fixture).await;
    let input = format!(
        r#"acme=("@path" "date" "content-digest" "x-id");created={};keyid="main";alg="ed25519""#,
        fixture.clock.now().as_secs()
    );
    assert_eq!(request.get_header("signature-input"), input);
    assert!(is_verified(&fixture, &request, &Scheme::rfc9421(), &endpoint));
}

#[tokio::test]
async fn a_key_or_setting_incompatible_with_the_scheme_is_rejected() {
    let fixture = create_fixture().await;
    let private = register_endpoint(&fixture, MessageSignature::default()).await;
    let uncovered =
        MessageSignature { components: Some(vec!["@path".into()]), ..Default::default() };
    let try_register = |signing: Signing, secret: &str| {
        fixture.dispatcher.register(private.config.clone().signing(signing).secret(secret))
    };
    let incompatible = [
        (StandardVersion::V1, "whsec_not base64"),
        (StandardVersion::V1, private.secret()),
        (StandardVersion::V2a, "whsec_c2VjcmV0IGVub3VnaA=="),
        (StandardVersion::V2a, &private.public_key().unwrap()),
    ];
    for (version, secret) in incompatible {
        let rejected = try_register(Signing::Standard(version), secret).await;
        assert!(matches!(rejected, Err(Error::Invalid(InvalidInput::Secret(_)))), "{rejected:?}");
    }
    let rejected = try_register(uncovered.into(), private.secret()).await;
    assert!(matches!(rejected, Err(Error::Invalid(InvalidInput::Signing(_)))), "{rejected:?}");
}

fn is_accepted_by_python(
    fixture: &TestFixture,
    arguments: [&str; 3],
    request: &ReceivedRequest,
) -> bool {
    let python = std::env::var_os("HOOKS_TEST_PYTHON").expect("run cargo xtask test");
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/../hooks-verify/tests/it/peer.py");
    let mut command = Command::new(python);
    command.args([script, "verify"]).args(arguments).stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut child = command.spawn().unwrap();
    let headers =
        request.headers.keys().map(|name| (name.as_str(), request.get_header(name.as_str())));
    let request = serde_json::json!({
        "url": fixture.receiver.url(PATH),
        "headers": headers.collect::<Vec<_>>(),
        "body": request.body[..],
    });
    serde_json::to_writer(child.stdin.take().unwrap(), &request).unwrap();
    serde_json::from_slice(&child.wait_with_output().unwrap().stdout).unwrap()
}

#[tokio::test]
#[ignore = "needs Python: run cargo xtask test"]
async fn the_python_libraries_accept_what_the_dispatcher_sends() {
    let rfc9421 =
        |hmac| MessageSignature { hmac, key_id: Some("main".into()), ..Default::default() };
    let cases = [
        ("v1", Signing::Standard(StandardVersion::V1)),
        ("v2a", Signing::Standard(StandardVersion::V2a)),
        ("hmac-sha256", rfc9421(true).into()),
        ("ed25519", rfc9421(false).into()),
    ];
    for (kind, signing) in cases {
        let fixture = create_fixture().await;
        let endpoint = register_endpoint(&fixture, signing).await;
        let id = if kind == "v2a" { endpoint.id.to_string() } else { "main".into() };
        let arguments = [kind, &get_verification_key(&endpoint), &id];
        let request = send_event(&fixture).await;
        assert!(is_accepted_by_python(&fixture, arguments, &request), "{kind}");
        assert!(
            !is_accepted_by_python(
                &fixture,
                arguments,
                &ReceivedRequest { body: "{}".into(), ..request }
            ),
            "{kind}"
        );
    }
}
