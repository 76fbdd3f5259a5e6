//! For any response, the status determines the outcome, and time and memory are bounded.

use std::time::Duration;

use hooks_core::{FailureKind, Outcome, RESPONSE_LIMIT_BYTES};
use hooks_transport::{Request, Transport};

use crate::support::{
    OK_RESPONSE, SHORT_TIMEOUT, ScriptedServer, TEST_TIMEOUT, create_transport, expect_failure,
    expect_response,
};

/// Returns the outcome of a request to a receiver that writes `response` and disconnects.
async fn send_with_response(response: impl Into<Vec<u8>>) -> Outcome {
    let response = response.into();
    let server = ScriptedServer::start(move |mut connection| {
        let response = response.clone();
        async move { connection.reply(&response).await }
    });
    create_transport().send(server.await.build_post()).await
}

#[tokio::test]
async fn the_prefix_of_any_body_is_kept_undecoded() {
    let large: Vec<u8> = (0..=250).cycle().take(10_000_000).collect();
    let gzip = b"\x1f\x8b\x08\0\0\0\0\0\0\x03\x03\0\0\0\0\0\0\0\0\0";

    for body in [&b"ok\0"[..], b"\xff\xfe", gzip, &large] {
        let head = format!(
            "HTTP/1.1 200 OK\r\ncontent-encoding: gzip\r\ncontent-length: {}\r\n\r\n",
            body.len()
        );
        let response = expect_response(send_with_response([head.as_bytes(), body].concat()).await);

        assert_eq!(response.status, 200);
        assert_eq!(response.body, body[..body.len().min(RESPONSE_LIMIT_BYTES)]);
    }
}

#[tokio::test]
async fn the_kept_body_shares_no_buffer_with_the_connection() {
    let server = ScriptedServer::start_with_response(OK_RESPONSE).await;
    let transport = create_transport();

    let body = expect_response(transport.send(server.build_post()).await).body;

    assert_eq!(body.try_into_mut().unwrap().capacity(), 2);
}

#[tokio::test]
async fn an_endless_body_is_truncated() {
    let server = ScriptedServer::start(|mut connection| async move {
        connection.reply(b"HTTP/1.1 200 OK\r\n\r\n").await?;
        loop {
            connection.write(&[b'x'; 1000]).await?;
        }
    })
    .await;

    let response = expect_response(create_transport().send(server.build_post()).await);

    assert_eq!((response.status.as_u16(), response.body.len()), (200, RESPONSE_LIMIT_BYTES));
    server.wait_for_closed(1).await;
}

#[tokio::test]
async fn a_body_that_stalls_is_abandoned_even_without_a_deadline() {
    let server =
        ScriptedServer::start_with_response("HTTP/1.1 200 OK\r\ncontent-length: 9\r\n\r\npart")
            .await;
    let transport = create_transport();

    let sending = transport.send(Request { timeout: Duration::MAX, ..server.build_post() });
    let response = expect_response(tokio::time::timeout(TEST_TIMEOUT, sending).await.unwrap());

    assert_eq!((response.status.as_u16(), &response.body[..]), (200, &b"part"[..]));
    server.wait_for_closed(1).await;
}

#[tokio::test]
async fn a_malformed_response_is_classified_by_its_status() {
    let many_headers = format!("HTTP/1.1 202 OK\r\n{}\r\n", "x-n: 1\r\n".repeat(300));
    let huge = format!("HTTP/1.1 202 OK\r\nx-n: {}\r\n\r\n", "n".repeat(200_000));

    for response in [
        "HTTP/1.1 202 OK\r\nthis line is no header\r\ncontent-length: 0\r\n\r\n",
        "HTTP/1.1 202 OK\r\ncontent-length : 0\r\n\r\n",
        "HTTP/1.1 202 OK\r\nx-folded: a\r\n b\r\n\r\n",
        "HTTP/1.1 202 OK\r\nx-nul: a\0b\r\n\r\n",
        "HTTP/1.1 202 OK\ncontent-length: 0\n\n",
        "HTTP/1.1 202\r\n\r\n",
        "HTTP/1.1 202 Accepté\r\n\r\n",
        "HTTP/1.1 202 OK\r\ncontent-length: two\r\n\r\nok",
        "HTTP/1.1 202 OK\r\ncontent-length: 1\r\ncontent-length: 2\r\n\r\nok",
        "HTTP/1.1 202 OK\r\ncontent-length: 100\r\n\r\nshort",
        "HTTP/1.1 202 OK\r\ntransfer-encoding: chunked\r\n\r\nnot a chunk",
        "HTTP/1.0 202 OK\r\ntransfer-encoding: chunked\r\n\r\n0\r\n\r\n",
        "HTTP/1.1 202 OK\r\nx-no-blank-line: 1\r\n",
        "HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 202 OK\r\n\r\n",
        "HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 202 OK\r\ncontent-length: two\r\n\r\n",
        "HTTP/1.1  202",
        &many_headers,
        &huge,
    ] {
        let outcome = send_with_response(response).await;
        assert_eq!(outcome.status().map(u16::from), Some(202), "{response:.80?}: {outcome:?}");
    }
}

#[tokio::test]
async fn a_response_without_a_final_status_is_a_protocol_failure() {
    for response in
        ["", "200 OK\r\n\r\n", "HTTP/1.1 20", "HTTP/1.1 2000\r\n\r\n", "HTTP/1.1 100 Go\r\n\r\n"]
    {
        assert_eq!(
            expect_failure(send_with_response(response).await).kind,
            FailureKind::Protocol,
            "{response:?}"
        );
    }
}

#[tokio::test]
async fn slowly_sent_headers_time_out() {
    let server = ScriptedServer::start(|mut connection| async move {
        connection.reply(b"HTTP/1.1 200 OK\r\nx-drip: ").await?;
        loop {
            tokio::time::sleep(SHORT_TIMEOUT / 10).await;
            connection.write(b"x").await?;
        }
    })
    .await;

    let outcome =
        create_transport().send(Request { timeout: SHORT_TIMEOUT, ..server.build_post() }).await;

    assert_eq!(expect_failure(outcome).kind, FailureKind::Timeout);
    server.wait_for_closed(1).await;
}

#[tokio::test]
async fn a_redirect_is_recorded_and_not_followed() {
    let page = ScriptedServer::start_with_response(OK_RESPONSE).await;

    for status in [302, 307] {
        let redirect = format!("HTTP/1.1 {status} Moved\r\nlocation: {}\r\n\r\n", page.url());
        let response = expect_response(send_with_response(redirect).await);

        assert_eq!((response.status.as_u16(), response.location), (status, Some(page.url())));
    }
    assert_eq!(page.get_connection_count(), 0);
}

#[tokio::test]
async fn retry_after_is_passed_on_as_sent() {
    for value in ["120", "-1", "1.5", "99999999999999999999", "Sun, 06 Nov 1994 08:49:37 GMT"] {
        let outcome =
            send_with_response(format!("HTTP/1.1 429 Slow\r\nRetry-After: {value}\r\n\r\n"));
        assert_eq!(expect_response(outcome.await).retry_after.as_deref(), Some(value));
    }
}

#[tokio::test]
async fn a_receiver_that_accepts_before_reading_still_gets_the_whole_payload() {
    for acceptance in [OK_RESPONSE, b"HTTP/1.1 204 OK\r\n\r\n", b"HTTP/1.0 204 OK\r\n\r\n"] {
        let mut server = ScriptedServer::start(move |mut connection| async move {
            let head = connection.read_head().await?;
            connection.write(acceptance).await?;
            tokio::time::sleep(SHORT_TIMEOUT).await;
            connection.read_body(head).await
        })
        .await;
        let body = vec![7; 16 << 20];

        let outcome =
            create_transport().send(Request { body: body.into(), ..server.build_post() }).await;

        assert!(expect_response(outcome).status.is_success());
        assert_eq!(server.next_request().await.body.len(), 16 << 20);
    }
}

#[tokio::test]
async fn an_error_status_is_reported_when_the_payload_is_never_read() {
    let server = ScriptedServer::start(|mut connection| async move {
        connection.read_head().await?;
        connection.write(b"HTTP/1.1 413 Too Large\r\ncontent-length: 0\r\n\r\n").await?;
        std::future::pending().await
    })
    .await;

    let request = Request { body: vec![7; 16 << 20].into(), ..server.build_post() };

    assert_eq!(expect_response(create_transport().send(request).await).status, 413);
}

#[tokio::test]
async fn a_malformed_status_line_keeps_its_headers_body_and_connection_however_it_is_split() {
    const RESPONSE: &[u8] = b"\xef\xbb\xbf\r\nHTTP/1.1  100\n\nhttp/1.1 \t429Slow\0\r\n\
                              retry-after: 7\r\ncontent-length: 2\r\n\r\nok";
    let transport = create_transport();

    for chunk_bytes in [1, 2, 7, RESPONSE.len()] {
        let server = ScriptedServer::start(move |mut connection| async move {
            connection.stream.get_ref().set_nodelay(true).ok()?;
            loop {
                connection.read().await?;
                for chunk in RESPONSE.chunks(chunk_bytes) {
                    connection.write(chunk).await?;
                    tokio::task::yield_now().await;
                }
            }
        })
        .await;

        for _ in 0..2 {
            let response = expect_response(transport.send(server.build_post()).await);
            assert_eq!((response.status.as_u16(), &response.body[..]), (429, &b"ok"[..]));
            assert_eq!(response.retry_after.as_deref(), Some("7"));
        }
        assert_eq!(server.get_connection_count(), 1);
    }
}

#[tokio::test]
async fn a_reply_that_can_never_become_a_response_fails_before_the_deadline() {
    for reply in ["SSH-2.0".to_owned(), "HTTP/1.1 102 Wait\r\n\r\n".repeat(5000)] {
        let server = ScriptedServer::start_with_response(reply).await;

        let failure = expect_failure(create_transport().send(server.build_post()).await);

        assert_eq!(failure.kind, FailureKind::Protocol);
        assert!(failure.detail.contains("check the URL's scheme and port"), "{failure:?}");
    }
}
