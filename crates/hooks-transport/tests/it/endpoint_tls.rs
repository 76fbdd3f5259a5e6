//! An endpoint's own client certificate and roots, and the responses of token requests.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use bytes::Bytes;
use hooks_core::{EndpointId, FailureKind, Outcome, TenantId};
use hooks_transport::{EndpointTls, HttpTransport, SendContext, Transport};
use rcgen::{CertifiedKey, KeyPair};
use rustls::pki_types::PrivateKeyDer;
use rustls::server::WebPkiClientVerifier;
use rustls::{RootCertStore, ServerConfig};
use tokio_rustls::TlsAcceptor;

use crate::support::{
    ScriptedConnection, ScriptedServer, create_builder, create_transport, expect_failure,
    expect_response,
};
use crate::tls::{TestCa, build_https_post, get_crypto_provider};

type Identity = CertifiedKey<KeyPair>;

fn generate_identity() -> Identity {
    rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap()
}

fn create_tls(endpoint: u8, identity: Option<&Identity>, root: Option<&Identity>) -> EndpointTls {
    let mut tls = EndpointTls::new(EndpointId(endpoint.into()));
    tls.client_identity =
        identity.map(|it| (it.signing_key.serialize_pem() + &it.cert.pem()).into());
    tls.trusted_roots = root.map(|root| root.cert.pem().into());
    tls
}

/// Responds with the index of the connection, and the index in `clients` of its client.
async fn start_server(own: &Identity, clients: &[Identity], protocol: &str) -> ScriptedServer {
    let clients: Vec<_> = clients.iter().map(|client| client.cert.der().clone()).collect();
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(clients.clone());
    let provider = Arc::new(get_crypto_provider());
    let verifier = WebPkiClientVerifier::builder_with_provider(roots.into(), provider.clone());
    let key = PrivateKeyDer::Pkcs8(own.signing_key.serialize_der().into());
    let mut config = ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_client_cert_verifier(verifier.allow_unauthenticated().build().unwrap())
        .with_single_cert(vec![own.cert.der().clone()], key)
        .unwrap();
    config.alpn_protocols = vec![protocol.into()];
    let acceptor = TlsAcceptor::from(Arc::new(config));
    let connection_count = AtomicUsize::new(0);
    ScriptedServer::start(move |connection: ScriptedConnection| {
        let index = connection_count.fetch_add(1, SeqCst);
        let connection = connection.accept_tls(acceptor.clone());
        let clients = clients.clone();
        async move {
            let connection = connection.await?;
            let session = connection.stream.get_ref().get_ref().1;
            let peer = session.peer_certificates().and_then(<[_]>::first);
            let client = clients.iter().position(|client| Some(client) == peer);
            let body = format!("{index} {client:?}");
            if session.alpn_protocol() != Some(&b"h2"[..]) {
                let head = format!("HTTP/1.1 200 OK\r\ncontent-length: {}\r\n\r\n", body.len());
                return connection.reply_always(head + &body).await;
            }
            let mut connection = h2::server::handshake(connection.stream).await.ok()?;
            // A request that is dropped unread would reset its stream.
            let mut requests = Vec::new();
            loop {
                let (request, mut responder) = connection.accept().await?.ok()?;
                requests.push(request);
                let mut stream = responder.send_response(http::Response::new(()), false).ok()?;
                stream.send_data(Bytes::from(body.clone()), true).ok()?;
            }
        }
    })
    .await
}

async fn send_with_tls(
    transport: &HttpTransport,
    server: &ScriptedServer,
    tls: Option<EndpointTls>,
) -> Outcome {
    let mut context = SendContext::new(TenantId(1));
    context.tls = tls;
    transport.send_with_context(build_https_post("127.0.0.1", server), context).await
}

#[tokio::test]
async fn a_connection_or_session_is_used_only_with_its_own_endpoint_and_identity() {
    let own = generate_identity();
    let clients = [generate_identity(), generate_identity()];
    for protocol in ["http/1.1", "h2"] {
        let server = start_server(&own, &clients, protocol).await;
        let transport = create_builder().add_root_pem(own.cert.pem()).build().unwrap();
        for (tls, expected) in [
            (Some(create_tls(1, Some(&clients[0]), None)), "0 Some(0)"),
            (None, "1 None"),
            (Some(create_tls(2, Some(&clients[1]), None)), "2 Some(1)"),
            (Some(create_tls(3, Some(&clients[0]), None)), "3 Some(0)"),
            (Some(create_tls(1, Some(&clients[0]), None)), "0 Some(0)"),
            (Some(create_tls(1, Some(&clients[1]), None)), "4 Some(1)"),
            (Some(create_tls(1, None, Some(&own))), "5 None"),
            (None, "1 None"),
        ] {
            let response = expect_response(send_with_tls(&transport, &server, tls).await);
            assert_eq!(response.body, expected, "{protocol}");
        }
    }
}

#[tokio::test]
async fn an_endpoints_roots_are_trusted_for_no_other_endpoint() {
    let own = generate_identity();
    let other = generate_identity();
    for protocol in ["http/1.1", "h2"] {
        let server = start_server(&own, &[generate_identity()], protocol).await;
        let transport = create_transport();
        expect_response(
            send_with_tls(&transport, &server, Some(create_tls(1, None, Some(&own)))).await,
        );
        for tls in
            [None, Some(create_tls(2, Some(&other), None)), Some(create_tls(1, None, Some(&other)))]
        {
            let failure = expect_failure(send_with_tls(&transport, &server, tls).await);
            assert_eq!(failure.kind, FailureKind::Tls, "{protocol}: {failure:?}");
        }
    }
}

#[tokio::test]
async fn an_endpoints_roots_add_to_those_of_the_transport() {
    let ca = TestCa::new();
    let server = ca.start_server("127.0.0.1").await;
    let tls = create_tls(1, None, Some(&generate_identity()));
    expect_response(send_with_tls(&ca.create_trusting_transport(), &server, Some(tls)).await);
}

#[tokio::test]
async fn a_request_with_certificates_is_not_sent_without_tls() {
    let server = ScriptedServer::start_with_response(crate::support::OK_RESPONSE).await;
    let mut context = SendContext::new(TenantId(1));
    context.tls = Some(create_tls(1, Some(&generate_identity()), None));
    let outcome = create_transport().send_with_context(server.build_post(), context).await;
    assert_eq!(outcome.failure(), Some(FailureKind::Authentication));
    assert_eq!(server.get_connection_count(), 0);
}

#[tokio::test]
async fn a_needed_body_is_awaited_and_kept_up_to_64_kib() {
    let server = ScriptedServer::start(|mut connection| async move {
        connection.reply(b"HTTP/1.1 200 OK\r\ncontent-length: 100000\r\n\r\n").await?;
        // Longer than the wait for a body that only the attempt log uses.
        tokio::time::sleep(Duration::from_millis(1200)).await;
        connection.write(&vec![b'x'; 100_000]).await
    })
    .await;
    let mut context = SendContext::new(TenantId(1));
    context.needs_response_body = true;
    let outcome = create_transport().send_with_context(server.build_post(), context).await;
    assert_eq!(expect_response(outcome).body.len(), 64 << 10);
}
