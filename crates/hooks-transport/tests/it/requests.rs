//! The bytes of a request on the wire.

use bytes::Bytes;
use hooks_core::FailureKind;
use hooks_transport::{Request, Transport};

use crate::support::{
    OK_RESPONSE, ScriptedServer, build_post, create_transport, expect_failure, expect_response,
};

pub(crate) fn with_headers(mut request: Request, headers: &[(&'static str, &str)]) -> Request {
    for (name, value) in headers {
        request.headers.append(*name, value.parse().unwrap());
    }
    request
}

#[tokio::test]
async fn payloads_arrive_byte_for_byte_with_their_length_on_one_connection() {
    let mut server = ScriptedServer::start_with_response(OK_RESPONSE).await;
    let transport = create_transport();
    let json = b"{\"b\":1, \"a\":1.0,\"n\":18446744073709551616,\"z\":\"\\u0000\"}\r\n";
    let large: Vec<u8> = (0..=250).cycle().take(4 << 20).collect();

    for payload in [&json[..], b"", b"\xff\xfe\x00", &large] {
        let request = Request { body: Bytes::copy_from_slice(payload), ..server.build_post() };
        assert_eq!(expect_response(transport.send(request).await).status, 200);

        let received = server.next_request().await;
        assert!(received.body == payload);
        assert_eq!(received.get_header_values("content-length"), [payload.len().to_string()]);
    }
    assert_eq!(server.get_connection_count(), 1);
}

#[tokio::test]
async fn path_and_query_are_unchanged() {
    let mut server = ScriptedServer::start_with_response(OK_RESPONSE).await;
    let transport = create_transport();

    for (given, sent) in [("/h%2Fi?x=%2F#y", "/h%2Fi?x=%2F"), ("", "/"), ("?x=1", "/?x=1")] {
        expect_response(
            transport.send(build_post(&format!("http://{}{given}", server.address))).await,
        );
        assert_eq!(server.next_request().await.get_request_line(), format!("POST {sent} HTTP/1.1"));
    }
}

#[tokio::test]
async fn exactly_one_user_agent_is_sent() {
    let mut server = ScriptedServer::start_with_response(OK_RESPONSE).await;
    let transport = create_transport();

    transport.send(server.build_post()).await;
    let default = concat!("hooks/", env!("CARGO_PKG_VERSION"));
    assert_eq!(server.next_request().await.get_header_values("user-agent"), [default]);

    transport.send(with_headers(server.build_post(), &[("user-agent", "shop/2")])).await;
    assert_eq!(server.next_request().await.get_header_values("user-agent"), ["shop/2"]);
}

#[tokio::test]
async fn exactly_one_accept_header_is_sent() {
    let mut server = ScriptedServer::start_with_response(OK_RESPONSE).await;
    let transport = create_transport();

    transport.send(server.build_post()).await;
    assert_eq!(server.next_request().await.get_header_values("accept"), ["*/*"]);

    transport.send(with_headers(server.build_post(), &[("accept", "text/plain")])).await;
    assert_eq!(server.next_request().await.get_header_values("accept"), ["text/plain"]);
}

#[tokio::test]
async fn host_and_framing_are_the_transports_own() {
    let mut server = ScriptedServer::start_with_response(OK_RESPONSE).await;
    let headers = [("host", "other"), ("content-length", "1"), ("transfer-encoding", "chunked")];

    create_transport().send(with_headers(server.build_post(), &headers)).await;

    let received = server.next_request().await;
    assert_eq!(received.get_header_values("host"), [server.address.to_string()]);
    assert_eq!(received.get_header_values("transfer-encoding"), [""; 0]);
    assert_eq!(received.body, b"{}");
}

#[tokio::test]
async fn a_url_that_is_not_http_fails_without_a_connection() {
    let server = ScriptedServer::start_with_response(OK_RESPONSE).await;

    for url in [format!("ftp://{}/", server.address), server.address.to_string(), "/h".into()] {
        assert_eq!(
            expect_failure(create_transport().send(build_post(&url)).await).kind,
            FailureKind::Connect
        );
    }
    assert_eq!(server.get_connection_count(), 0);
}

#[test]
fn debug_shows_nothing_secret() {
    let request = build_post("https://user:s3cret@receiver.example/s3cret?token=s3cret");
    let request = Request { body: "s3cret".into(), ..request };

    let shown = format!("{:?}", with_headers(request, &[("x-key", "s3cret")]));

    assert!(shown.contains("receiver.example") && shown.contains("x-key"), "{shown}");
    assert!(!shown.contains("s3cret"), "{shown}");
}
