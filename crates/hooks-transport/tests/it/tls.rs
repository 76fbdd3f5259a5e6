//! HTTPS receivers under a private CA.

use std::sync::Arc;

use hooks_core::FailureKind;
use hooks_transport::{BuildError, HttpTransport, Request, Transport};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use rustls::ServerConfig;
use rustls::crypto::CryptoProvider;
use tokio_rustls::TlsAcceptor;

use crate::support::{
    OK_RESPONSE, SHORT_TIMEOUT, ScriptedServer, build_post, create_builder, create_transport,
    expect_failure, expect_response,
};

pub(crate) struct TestCa(CertifiedIssuer<'static, KeyPair>);

impl TestCa {
    pub(crate) fn new() -> Self {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.distinguished_name.push(DnType::CommonName, "test CA");
        Self(CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap())
    }

    pub(crate) fn pem(&self) -> String {
        self.0.pem()
    }

    pub(crate) fn create_trusting_transport(&self) -> HttpTransport {
        create_builder().add_root_pem(self.pem()).build().unwrap()
    }

    pub(crate) fn create_acceptor(&self, name: &str) -> TlsAcceptor {
        self.create_alpn_acceptor(name, &[])
    }

    /// Selects the first of `protocols` that the client offers.
    pub(crate) fn create_alpn_acceptor(&self, name: &str, protocols: &[&str]) -> TlsAcceptor {
        let key = KeyPair::generate().unwrap();
        let leaf = CertificateParams::new([name.into()]).unwrap().signed_by(&key, &self.0).unwrap();
        let mut config = ServerConfig::builder_with_provider(get_crypto_provider().into())
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_no_client_auth()
            .with_single_cert(vec![leaf.into()], key.into())
            .unwrap();
        config.alpn_protocols = protocols.iter().map(|name| name.as_bytes().to_vec()).collect();
        Arc::new(config).into()
    }

    /// Starts a receiver that has a certificate for `name` and responds with 200.
    pub(crate) async fn start_server(&self, name: &str) -> ScriptedServer {
        let tls = self.create_acceptor(name);
        ScriptedServer::start(move |connection| {
            let connection = connection.accept_tls(tls.clone());
            async { connection.await?.reply_always(OK_RESPONSE).await }
        })
        .await
    }
}

#[allow(deprecated, reason = "the provider that the transport uses")]
pub(crate) fn get_crypto_provider() -> CryptoProvider {
    rustls::crypto::aws_lc_rs::default_provider()
}

pub(crate) fn build_https_post(host: &str, server: &ScriptedServer) -> Request {
    build_post(&format!("https://{host}:{}/hook", server.address.port()))
}

#[tokio::test]
async fn a_private_ca_works_once_added_and_connections_are_reused() {
    let ca = TestCa::new();
    for host in ["localhost", "127.0.0.1"] {
        let mut server = ca.start_server(host).await;
        assert_eq!(
            expect_failure(create_transport().send(build_https_post(host, &server)).await).kind,
            FailureKind::Tls
        );

        let trusting = ca.create_trusting_transport();
        for size in [2, 4 << 20, 0] {
            let request = Request { body: vec![7; size].into(), ..build_https_post(host, &server) };
            assert_eq!(expect_response(trusting.send(request).await).body, "ok");
            assert_eq!(server.next_request().await.body.len(), size);
        }
        assert_eq!(server.get_connection_count(), 2);
    }
}

#[tokio::test]
async fn a_certificate_for_another_name_is_rejected() {
    let ca = TestCa::new();
    let server = ca.start_server("other.test").await;

    let failure = expect_failure(
        ca.create_trusting_transport().send(build_https_post("localhost", &server)).await,
    );

    assert_eq!((failure.kind, server.get_request_count()), (FailureKind::Tls, 0));
    assert!(failure.detail.contains("not valid for the host name"), "{failure:?}");
}

#[tokio::test]
async fn a_plain_connection_is_never_reused_for_https() {
    let server = ScriptedServer::start_with_response(OK_RESPONSE).await;
    let transport = create_transport();
    expect_response(transport.send(server.build_post()).await);

    expect_failure(
        transport
            .send(Request { timeout: SHORT_TIMEOUT, ..build_https_post("127.0.0.1", &server) })
            .await,
    );

    assert_eq!(server.get_request_count(), 1);
}

#[tokio::test]
async fn a_close_without_close_notify_keeps_the_response() {
    let ca = TestCa::new();
    let tls = ca.create_acceptor("localhost");
    let server = ScriptedServer::start(move |connection| {
        let connection = connection.accept_tls(tls.clone());
        async { connection.await?.reply(b"HTTP/1.1 200 OK\r\n\r\nto the end").await }
    })
    .await;

    let response = expect_response(
        ca.create_trusting_transport().send(build_https_post("localhost", &server)).await,
    );

    assert_eq!((response.status.as_u16(), &response.body[..]), (200, &b"to the end"[..]));
}

#[tokio::test]
async fn a_stalled_handshake_ends_at_the_deadline() {
    let server = ScriptedServer::start(|connection| async move {
        let _open = connection;
        std::future::pending().await
    })
    .await;

    let request = Request { timeout: SHORT_TIMEOUT, ..build_https_post("localhost", &server) };

    assert_eq!(expect_failure(create_transport().send(request).await).kind, FailureKind::Timeout);
}

#[tokio::test]
async fn a_bundle_works_however_it_was_saved() {
    let ca = TestCa::new();
    let server = ca.start_server("localhost").await;
    let pem = ca.pem();

    for saved in [
        format!("\u{feff}{}", pem.replace('\n', "\r\n")),
        format!("# Ours\n\n{}\n\n{}", TestCa::new().pem(), pem.trim_end()),
    ] {
        let transport = create_builder().add_root_pem(saved).build().unwrap();
        expect_response(transport.send(build_https_post("localhost", &server)).await);
    }
}

#[test]
fn an_invalid_root_certificate_is_a_build_error() {
    let key = KeyPair::generate().unwrap().serialize_pem();
    let garbage = "-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n";

    for pem in ["", "/etc/ssl/ca.pem", &key, garbage, &garbage[..30]] {
        let error = create_builder().add_root_pem(pem).build().unwrap_err();
        assert!(matches!(error, BuildError::InvalidRoot(_)), "{error}");
    }
}

#[tokio::test]
async fn https_only_rejects_http_at_registration_and_at_send() {
    let ca = TestCa::new();
    let secure = ca.start_server("localhost").await;
    let plain = ScriptedServer::start_with_response(OK_RESPONSE).await;
    let transport = create_builder().add_root_pem(ca.pem()).https_only(true).build().unwrap();

    let error = transport.check_scheme(&plain.build_post().uri).unwrap_err();
    let failure = expect_failure(transport.send(plain.build_post()).await);

    assert!(error.to_string().contains("https://"), "{error}");
    assert!(failure.detail.contains("https://"), "{failure:?}");
    assert_eq!((failure.kind, plain.get_connection_count()), (FailureKind::Blocked, 0));
    let request = build_https_post("localhost", &secure);
    assert_eq!(transport.check_scheme(&request.uri), Ok(()));
    expect_response(transport.send(request).await);
}
