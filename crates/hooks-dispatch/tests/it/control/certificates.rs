//! An endpoint's certificates are checked when they are set, and go only to its own origin.

use std::fs;

use hooks_dispatch::{
    FailureKind, MemoryStore, Outcome, Request, SendContext, TransformContext, TransformError,
    Transformation, Transformer, Transport, UnsignedRequest, async_trait,
};
use hooks_test_support::openssl::{CertificateSpec, TestCertificate};
use serde_json::json;

use super::oauth::{configure_basic_client, create_json_answer};
use super::*;

fn generate_certificate() -> TestCertificate {
    CertificateSpec::new("/CN=shop", "").generate(None)
}

fn read_key(certificate: &TestCertificate) -> String {
    fs::read_to_string(certificate.key_path()).unwrap()
}

fn read_identity(certificate: &TestCertificate) -> String {
    read_key(certificate) + &certificate.read_pem()
}

/// Sends to the URL that is the transformation's code.
struct UrlTransformer;

#[async_trait]
impl Transformer for UrlTransformer {
    async fn transform(
        &self,
        context: TransformContext<'_>,
        mut request: UnsignedRequest,
    ) -> Result<Option<UnsignedRequest>, TransformError> {
        request.url = context.transformation.code.parse()?;
        Ok(Some(request))
    }
}

#[tokio::test]
async fn credentials_go_only_to_the_endpoints_origin() {
    let certificate = generate_certificate();
    let config = configure_endpoint("a")
        .oauth(configure_basic_client())
        .client_identity(read_identity(&certificate))
        .trusted_roots(certificate.read_pem());
    // Whether each request has an `Authorization` header, the identity, and the roots.
    for (url, expected) in [
        ("https://a.example/other", &[("login", [true, false, true]), ("a", [true; 3])][..]),
        ("https://a.example:8443/", &[("a", [false; 3])][..]),
        ("http://a.example/", &[("a", [false; 3])][..]),
        ("https://b.example/", &[("b", [false; 3])][..]),
    ] {
        let builder = Dispatcher::builder(MemoryStore::new()).transformer(UrlTransformer);
        let kit = TestKit::with(builder).await.unwrap();
        respond_always(&kit, create_json_answer(200, &json!({"access_token": "token"})));
        let config = config.clone().transformation(Transformation::new(url));
        register_endpoint(&kit.dispatcher, config).await;
        publish_event(&kit.dispatcher, create_numbered_event(0)).await;
        kit.run_until_idle().await;

        let sent = kit.transport.sent();
        let actual = sent.iter().map(|sent| {
            let has_identity = sent.tls.as_ref().is_some_and(|tls| tls.client_identity.is_some());
            let has_roots = sent.tls.as_ref().is_some_and(|tls| tls.trusted_roots.is_some());
            (get_host(sent), [sent.header("authorization").is_some(), has_identity, has_roots])
        });
        assert_eq!(actual.collect::<Vec<_>>(), expected, "{url}");
    }
}

#[tokio::test]
async fn certificates_are_checked_when_they_are_set() {
    let kit = TestKit::new().await.unwrap();
    let [first, second] = [(); 2].map(|()| generate_certificate());
    let spec = CertificateSpec::new("/CN=shop", "");
    let expired = CertificateSpec { validity: CertificateSpec::EXPIRED, ..spec }.generate(None);
    let with_identity = |pem: String| configure_endpoint("a").client_identity(pem);
    let over_http = EndpointConfig::new("http://a.example").unwrap();
    for (config, expected) in [
        (with_identity(first.read_pem()), "no private key"),
        (with_identity(read_key(&first)), "not a valid certificate"),
        (with_identity(read_key(&first) + &second.read_pem()), "does not belong"),
        (with_identity(read_identity(&expired)), "expired at 2002-01-01"),
        (with_identity(read_identity(&first).repeat(200)), "at most 64 KiB"),
        (over_http.client_identity(read_identity(&first)), "https://"),
        (configure_endpoint("a").trusted_roots(read_key(&first)), "no certificate"),
    ] {
        let message = kit.dispatcher.register(config).await.unwrap_err().to_string();
        assert!(message.contains(expected), "{message}");
    }

    // Two files from a Windows editor, the certificate first.
    let joined = format!("\u{feff}{}\n\u{feff}{}", first.read_pem(), read_key(&first));
    let config = with_identity(joined.replace('\n', "\r\n"));
    let endpoint = kit.dispatcher.register(config).await.unwrap();
    assert!(!format!("{endpoint:?}").contains("BEGIN"));

    // An endpoint stays editable after its certificate has expired.
    kit.worker.shutdown(SECOND).await;
    kit.clock.advance(100 * 365 * DAY);
    kit.dispatcher.disable_endpoint(endpoint.id).await.unwrap();
}

/// Ignores the context, as a transport that was written before it had TLS settings does.
struct ContextIgnoringTransport;

#[async_trait]
impl Transport for ContextIgnoringTransport {
    async fn send(&self, _: Request) -> Outcome {
        Outcome::answered(hooks_dispatch::StatusCode::OK)
    }

    async fn send_with_context(&self, request: Request, _: SendContext) -> Outcome {
        self.send(request).await
    }
}

#[tokio::test]
async fn a_transport_that_ignores_certificates_sends_nothing() {
    let backend = Backend::create_in_memory().await;
    let kit = create_kit(&backend).await;
    let config = configure_endpoint("a").trusted_roots(generate_certificate().read_pem());
    register_endpoint(&kit.dispatcher, config.clone()).await;
    kit.worker.shutdown(SECOND).await;

    let builder = backend.create_builder().clock(kit.clock.clone());
    let node = builder.transport(ContextIgnoringTransport).build().await.unwrap();
    let message = node.register(config).await.unwrap_err().to_string();
    assert!(message.contains("transport cannot use"), "{message}");
    let worker = node.start_worker();
    let id = publish_event(&node, create_numbered_event(0)).await;
    worker.idle().await;
    let attempts = node.attempts(id).await.unwrap();
    assert_eq!(attempts[0].outcome.failure(), Some(FailureKind::Authentication));
}
