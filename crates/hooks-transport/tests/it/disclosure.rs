//! A stored failure reveals nothing about the sender's network. The operator still sees the cause.

use std::net::Ipv4Addr;

use hooks_core::FailureKind;
use hooks_transport::{HttpTransport, SendError, Transport};

use crate::dns::{NameServer, build_post_to_name};
use crate::support::{
    OK_RESPONSE, ScriptedServer, bind_without_listening, build_post, expect_failure,
    get_ephemeral_address,
};
use crate::tls::{TestCa, build_https_post};

#[tokio::test]
async fn private_missing_and_broken_names_fail_identically() {
    let name_server = NameServer::start(&[Ipv4Addr::LOCALHOST]).await;
    let server = ScriptedServer::start_with_response(OK_RESPONSE).await;
    let transport = HttpTransport::builder().add_name_server(name_server.address).build().unwrap();

    let expected = expect_failure(transport.send(build_post_to_name("none", &server)).await);
    assert_eq!(expected.kind, FailureKind::Dns);
    for label in ["internal", "broken"] {
        assert_eq!(
            expect_failure(transport.send(build_post_to_name(label, &server)).await),
            expected
        );
    }

    let result = transport.try_send(build_post_to_name("internal", &server)).await;
    assert!(matches!(result, Err(SendError::NameBlocked(_))), "{result:?}");
    let result = transport.try_send(build_post_to_name("none", &server)).await;
    assert!(matches!(result, Err(SendError::NameNotFound)), "{result:?}");
    assert_eq!(server.get_connection_count(), 0);
}

#[tokio::test]
async fn a_refused_connection_does_not_show_the_resolved_address() {
    let name_server = NameServer::start(&[Ipv4Addr::LOCALHOST]).await;
    let socket = bind_without_listening(get_ephemeral_address());
    let url = format!("http://shop.hooks.test:{}/", socket.local_addr().unwrap().port());

    let failure = expect_failure(name_server.create_transport().send(build_post(&url)).await);

    assert_eq!(failure.kind, FailureKind::Connect);
    assert!(failure.detail.contains("shop.hooks.test"), "{failure:?}");
    assert!(!failure.detail.contains("127.0.0.1"), "{failure:?}");
}

#[tokio::test]
async fn a_certificate_for_another_name_is_not_quoted() {
    let ca = TestCa::new();
    let server = ca.start_server("vault.internal").await;

    let failure = expect_failure(
        ca.create_trusting_transport().send(build_https_post("localhost", &server)).await,
    );

    assert_eq!(failure.kind, FailureKind::Tls);
    assert!(!failure.detail.contains("vault"), "{failure:?}");
}

#[tokio::test]
async fn every_tunnel_error_fails_identically_and_does_not_mention_the_proxy() {
    let mut failures = Vec::new();
    for response in ["HTTP/1.1 403 No\r\n\r\n", "HTTP/1.1 503 No\r\n\r\n", "not HTTP\r\n\r\n"] {
        let proxy = ScriptedServer::start_with_response(response).await;
        let builder = HttpTransport::builder().proxy(format!("http://{}", proxy.address));
        failures.push(expect_failure(
            builder.build().unwrap().send(build_post("http://shop.test/")).await,
        ));
    }

    assert!(failures.iter().all(|failure| *failure == failures[0]), "{failures:?}");
    assert!(!failures[0].detail.contains("proxy"), "{failures:?}");
}
