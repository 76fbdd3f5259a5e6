//! Sending through an egress proxy. After CONNECT, the scripted proxy also acts as the receiver.

use hooks_core::FailureKind;
use hooks_transport::{BuildError, Builder, HttpTransport, Request, Transport};

use crate::support::{
    OK_RESPONSE, SHORT_TIMEOUT, ScriptedServer, bind_without_listening, build_post, expect_failure,
    expect_response, get_ephemeral_address,
};
use crate::tls::TestCa;

const ESTABLISHED: &[u8] = b"HTTP/1.1 200 Connection established\r\n\r\n";

fn create_proxied_builder(proxy: &ScriptedServer) -> Builder {
    HttpTransport::builder().proxy(format!("http://user:p%40ss@{}", proxy.address))
}

#[tokio::test]
async fn https_is_tunnelled_and_only_the_proxy_sees_its_password() {
    let ca = TestCa::new();
    let tls = ca.create_acceptor("shop.test");
    let mut proxy = ScriptedServer::start(move |mut connection| {
        let tls = tls.clone();
        async move {
            connection.reply(ESTABLISHED).await?;
            connection.accept_tls(tls).await?.reply_always(OK_RESPONSE).await
        }
    })
    .await;
    let transport = create_proxied_builder(&proxy).add_root_pem(ca.pem()).build().unwrap();

    for _ in 0..2 {
        assert_eq!(
            expect_response(transport.send(build_post("https://shop.test/hook")).await).body,
            "ok"
        );
    }

    let connect = proxy.next_request().await;
    let inner = proxy.next_request().await;
    assert_eq!(connect.get_request_line(), "CONNECT shop.test:443 HTTP/1.1");
    assert_eq!(connect.get_header_values("proxy-authorization"), ["Basic dXNlcjpwQHNz"]);
    assert_eq!(inner.get_header_values("host"), ["shop.test"]);
    assert_eq!(inner.get_header_values("proxy-authorization"), [""; 0]);
    assert_eq!(proxy.get_connection_count(), 1);
}

#[tokio::test]
async fn plain_http_is_tunnelled_too() {
    let mut proxy = ScriptedServer::start(|mut connection| async move {
        connection.reply(ESTABLISHED).await?;
        connection.reply_always(OK_RESPONSE).await
    })
    .await;

    expect_response(
        create_proxied_builder(&proxy)
            .build()
            .unwrap()
            .send(build_post("http://shop.test/hook"))
            .await,
    );

    assert_eq!(proxy.next_request().await.get_request_line(), "CONNECT shop.test:80 HTTP/1.1");
    assert_eq!(proxy.next_request().await.get_request_line(), "POST /hook HTTP/1.1");
}

#[tokio::test]
async fn a_proxy_error_status_is_not_reported_as_the_receivers_response() {
    use FailureKind::{Connect, Local};

    for (status, kind) in [("403", Connect), ("407", Local), ("502", Connect)] {
        let proxy =
            ScriptedServer::start_with_response(format!("HTTP/1.1 {status} No\r\n\r\n")).await;

        let transport = create_proxied_builder(&proxy).build().unwrap();

        let failure = expect_failure(transport.send(build_post("http://shop.test/")).await);
        let error = transport.try_send(build_post("http://shop.test/")).await.unwrap_err();

        assert_eq!(failure.kind, kind);
        assert!(error.to_string().contains(status), "{error}");
    }
}

#[tokio::test]
async fn an_unresponsive_proxy_times_out() {
    let proxy = ScriptedServer::start_with_response("").await;
    let request = Request { timeout: SHORT_TIMEOUT, ..build_post("http://shop.test/") };

    let outcome = create_proxied_builder(&proxy).build().unwrap().send(request).await;

    assert_eq!(expect_failure(outcome).kind, FailureKind::Timeout);
}

#[tokio::test]
async fn an_unreachable_proxy_is_a_local_failure() {
    let socket = bind_without_listening(get_ephemeral_address());
    let builder =
        HttpTransport::builder().proxy(format!("http://{}", socket.local_addr().unwrap()));

    let outcome = builder.build().unwrap().send(build_post("http://shop.test/")).await;

    assert_eq!(expect_failure(outcome).kind, FailureKind::Local);
}

#[test]
fn an_invalid_proxy_url_is_an_error_without_the_password() {
    for url in ["", "u:s3cret@proxy:80", "socks5://u:s3cret@proxy", "http://u:s3cret@proxy:99999"] {
        let builder = HttpTransport::builder().proxy(url);
        let error = builder.clone().build().unwrap_err();

        assert!(matches!(error, BuildError::InvalidProxy(_)), "{error}");
        assert!(!format!("{builder:?} {error} {error:?}").contains("s3cret"));
    }
}
