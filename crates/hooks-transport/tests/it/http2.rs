//! HTTP/2: which requests share a connection, and what happens when the receiver misbehaves.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::join_all;
use h2::Reason;
use hooks_core::{FailureKind, Outcome};
use hooks_transport::{Request, Transport};
use tokio::sync::{Barrier, Notify, mpsc};

use self::server::{
    DATA, END_HEADERS, END_STREAM, FrameConnection, HEADERS, Http2Fixture, INITIAL_WINDOW_SIZE,
    MAX_CONCURRENT_STREAMS, PING, RST_STREAM, STATUS_200,
};
use crate::requests::with_headers;
use crate::support::{
    ScriptedServer, TEST_TIMEOUT, build_post, create_builder, expect_failure, expect_response,
};
use crate::tls::TestCa;

mod server;

/// A timeout that a hanging request reaches, and a handshake on a loaded machine does not.
const STREAM_TIMEOUT: Duration = Duration::from_secs(2);

async fn serve_normally(mut connection: FrameConnection) -> Option<()> {
    connection.start(&[]).await?;
    connection.respond_always().await
}

#[track_caller]
fn assert_status(outcome: Outcome, expected: u16) {
    assert_eq!(expect_response(outcome).status, expected);
}

#[tokio::test]
async fn a_burst_of_slow_requests_shares_one_connection() {
    let fixture = Http2Fixture::start(|mut connection| async move {
        connection.start(&[]).await?;
        let mut stream_ids = Vec::new();
        while stream_ids.len() < 100 {
            stream_ids.push(connection.read_request().await?.stream_id);
        }
        for stream_id in stream_ids {
            connection.respond(stream_id).await?;
        }
        connection.respond_always().await
    })
    .await;

    for outcome in join_all((0..100).map(|_| fixture.send(fixture.build_post("{}")))).await {
        assert_status(outcome, 200);
    }

    assert_eq!(fixture.server.get_connection_count(), 1);
}

#[tokio::test]
async fn a_low_stream_limit_opens_more_connections_and_queues_no_request() {
    const CONNECTION_COUNT: usize = 8;
    for limit in [1, 3] {
        let barrier = Arc::new(Barrier::new(CONNECTION_COUNT));
        let fixture = Http2Fixture::start(move |mut connection| {
            let barrier = barrier.clone();
            async move {
                connection.start(&[(MAX_CONCURRENT_STREAMS, limit)]).await?;
                let mut stream_ids = Vec::new();
                while stream_ids.len() < limit as usize {
                    stream_ids.push(connection.read_request().await?.stream_id);
                }
                barrier.wait().await;
                for stream_id in stream_ids {
                    connection.respond(stream_id).await?;
                }
                connection.drain().await
            }
        })
        .await;

        let burst =
            (0..CONNECTION_COUNT * limit as usize).map(|_| fixture.send(fixture.build_post("{}")));
        for outcome in join_all(burst).await {
            assert_status(outcome, 200);
        }

        assert_eq!(fixture.server.get_connection_count(), CONNECTION_COUNT);
    }
}

#[tokio::test]
async fn tenants_share_a_connection_only_while_it_is_idle() {
    let fixture = Http2Fixture::start(serve_normally).await;
    assert_status(fixture.send_as(2, fixture.build_post("{}")).await, 200);

    let _hanging = fixture.start_hanging(1).await;
    assert_status(fixture.send_as(1, fixture.build_post("{}")).await, 200);
    assert_eq!(fixture.server.get_connection_count(), 1);

    assert_status(fixture.send_as(2, fixture.build_post("{}")).await, 200);
    assert_eq!(fixture.server.get_connection_count(), 2);
}

#[tokio::test]
async fn without_a_tenant_only_requests_to_one_url_share_a_connection() {
    let fixture = Http2Fixture::start(serve_normally).await;
    let send_to_path = |path| {
        fixture.transport.send(build_post(&format!("https://{}{path}", fixture.server.address)))
    };

    for outcome in join_all(["/a", "/b", "/a", "/b"].map(send_to_path)).await {
        assert_status(outcome, 200);
    }

    assert_eq!(fixture.server.get_connection_count(), 2);
}

#[tokio::test]
async fn an_unread_payload_does_not_hold_the_window_of_another_request() {
    // The first payload leaves part of the window, all of it, and needs more than it.
    for unread_bytes in [65_000, 65_535, 1 << 20] {
        let is_reading = Arc::new(Notify::new());
        let server_is_reading = is_reading.clone();
        let fixture = Http2Fixture::start(move |mut connection| {
            let is_reading = server_is_reading.clone();
            async move {
                if connection.index > 0 {
                    return serve_normally(connection).await;
                }
                connection.start(&[]).await?;
                connection.read_until(DATA).await?;
                is_reading.notify_one();
                connection.drain().await
            }
        })
        .await;
        let second = async {
            is_reading.notified().await;
            fixture.send(fixture.build_post(vec![7; 1000])).await
        };

        tokio::select! {
            outcome = fixture.send(fixture.build_post(vec![7; unread_bytes])) => panic!("{outcome:?}"),
            outcome = second => assert_status(outcome, 200),
        }
    }
}

#[tokio::test]
async fn requests_above_a_goaway_are_sent_again_and_those_below_it_are_not() {
    let fixture = Http2Fixture::start(|mut connection| async move {
        if connection.index > 0 {
            return serve_normally(connection).await;
        }
        connection.start(&[]).await?;
        for _ in 0..4 {
            connection.read_request().await?;
        }
        // Stream 1 gets its response, stream 3 is lost, and streams 5 and 7 are not processed.
        connection.go_away(3).await?;
        connection.respond(1).await
    })
    .await;

    let bodies = ["a", "b", "c", "d"];
    let outcomes =
        join_all(bodies.map(|body| fixture.send(fixture.build_at_most_once_post(body)))).await;

    let mut results: Vec<_> = bodies
        .iter()
        .zip(outcomes)
        .map(|(body, outcome)| (fixture.count_body(body), outcome.failure().is_some()))
        .collect();
    results.sort();
    assert_eq!(results, [(1, false), (1, true), (2, false), (2, false)]);
    assert_eq!(fixture.server.get_connection_count(), 2);
}

#[tokio::test]
async fn a_receiver_that_accepts_one_request_on_each_connection_gets_a_whole_burst() {
    let fixture = Http2Fixture::start(|mut connection| async move {
        connection.start(&[]).await?;
        let request = connection.read_request().await?;
        connection.go_away(request.stream_id).await?;
        connection.respond(request.stream_id).await?;
        connection.drain().await
    })
    .await;

    for outcome in
        join_all((0..20).map(|_| fixture.send(fixture.build_at_most_once_post("{}")))).await
    {
        assert_status(outcome, 200);
    }
}

#[tokio::test]
async fn only_a_refused_stream_is_sent_again_and_at_most_twice() {
    for (reason, failing_count, expected_status, expected_count) in [
        (Reason::REFUSED_STREAM, 2, Some(200), 3),
        (Reason::REFUSED_STREAM, usize::MAX, None, 3),
        (Reason::INTERNAL_ERROR, 1, None, 1),
        (Reason::CANCEL, 1, None, 1),
        (Reason::NO_ERROR, 1, None, 1),
    ] {
        let fixture = Http2Fixture::start(move |mut connection| async move {
            connection.start(&[]).await?;
            if connection.index < failing_count {
                let request = connection.read_request().await?;
                connection.reset_stream(request.stream_id, reason).await?;
            }
            connection.respond_always().await
        })
        .await;

        let outcome = fixture.send(fixture.build_at_most_once_post("{}")).await;

        assert_eq!(outcome.status().map(u16::from), expected_status, "{reason:?}");
        assert_eq!(fixture.count_body("{}"), expected_count, "{reason:?}");
    }
}

#[tokio::test]
async fn a_close_without_goaway_is_followed_by_a_resend_only_if_that_is_permitted() {
    for may_resend in [true, false] {
        let fixture = Http2Fixture::start(|mut connection| async move {
            if connection.index > 0 {
                return serve_normally(connection).await;
            }
            connection.start(&[]).await?;
            connection.read_request().await?;
            connection.read_request().await.map(drop)
        })
        .await;
        let _hanging = fixture.start_hanging(1).await;

        let outcome = fixture.send(Request { may_resend, ..fixture.build_post("{}") }).await;

        assert_eq!(outcome.status().is_some(), may_resend, "{outcome:?}");
        assert_eq!(fixture.count_body("{}"), if may_resend { 2 } else { 1 });
    }
}

#[tokio::test]
async fn a_timeout_resets_its_stream_and_leaves_the_others_open() {
    let fixture = Http2Fixture::start(|mut connection| async move {
        connection.start(&[]).await?;
        let first = connection.read_request().await?;
        let reset = connection.read_until(RST_STREAM).await?;
        assert_ne!(reset.stream_id, first.stream_id);
        connection.respond(first.stream_id).await?;
        connection.drain().await
    })
    .await;
    let first = fixture.start_hanging(1).await;

    let outcome =
        fixture.send(Request { timeout: STREAM_TIMEOUT, ..fixture.build_post("{}") }).await;

    assert_eq!(expect_failure(outcome).kind, FailureKind::Timeout);
    assert_status(first.await, 200);
    fixture.server.wait_for_closed(1).await;
}

#[tokio::test]
async fn a_stalled_connection_takes_no_new_request_and_its_own_keep_their_deadline() {
    let resume = Arc::new(Notify::new());
    let server_resume = resume.clone();
    let fixture = Http2Fixture::start(move |mut connection| {
        let resume = server_resume.clone();
        async move {
            connection.start(&[]).await?;
            if connection.index == 0 {
                let first = connection.read_request().await?;
                let second = connection.read_until(DATA).await?;
                resume.notified().await;
                connection.respond(first.stream_id).await?;
                connection.respond(second.stream_id).await?;
            }
            connection.respond_always().await
        }
    })
    .await;
    let first = fixture.start_hanging(1).await;
    // Lets the first request's `WINDOW_UPDATE` arrive, so that no byte follows the second.
    tokio::time::sleep(STREAM_TIMEOUT / 10).await;
    let second = fixture.start_hanging(1).await;
    tokio::time::sleep(STREAM_TIMEOUT).await;

    assert_status(fixture.send(fixture.build_post("{}")).await, 200);

    resume.notify_one();
    assert_status(first.await, 200);
    assert_status(second.await, 200);
    assert_eq!(fixture.server.get_connection_count(), 2);
}

#[tokio::test]
async fn a_connection_that_acknowledges_a_ping_stays_in_use_while_its_handlers_are_slow() {
    let has_ping = Arc::new(Notify::new());
    let server_has_ping = has_ping.clone();
    let fixture = Http2Fixture::start(move |mut connection| {
        let has_ping = server_has_ping.clone();
        async move {
            connection.start(&[]).await?;
            loop {
                if connection.read_frame().await?.kind == PING {
                    has_ping.notify_one();
                }
            }
        }
    })
    .await;
    let _first = fixture.start_hanging(1).await;
    // Lets the acknowledgement of `SETTINGS` arrive, so that no byte follows the second request.
    tokio::time::sleep(STREAM_TIMEOUT / 10).await;
    let _second = fixture.start_hanging(1).await;
    tokio::time::timeout(TEST_TIMEOUT, has_ping.notified()).await.unwrap();
    tokio::time::sleep(STREAM_TIMEOUT).await;

    let _third = fixture.start_hanging(1).await;

    assert_eq!(fixture.server.get_connection_count(), 1);
}

#[tokio::test]
async fn a_payload_is_released_when_its_request_times_out_while_another_is_open() {
    // The upload is blocked by flow control, and then by the socket.
    for window_bytes in [100, 1 << 30] {
        let fixture = Http2Fixture::start(move |mut connection| async move {
            connection.start(&[(INITIAL_WINDOW_SIZE, window_bytes)]).await?;
            connection.extend_window(0, window_bytes).await?;
            connection.read_until(DATA).await?;
            std::future::pending().await
        })
        .await;
        let payload = Bytes::from(vec![7; 32 << 20]);
        let _hanging = fixture.start_hanging(1).await;

        let request =
            Request { timeout: STREAM_TIMEOUT / 2, ..fixture.build_post(payload.clone()) };
        assert_eq!(expect_failure(fixture.send(request).await).kind, FailureKind::Timeout);

        // Lets the runtime drop the connection's aborted task.
        tokio::time::sleep(Duration::from_millis(1)).await;
        assert!(payload.is_unique());
    }
}

#[tokio::test]
async fn a_receiver_that_accepts_before_reading_gets_the_whole_payload_even_without_a_pool() {
    let builder = create_builder().max_idle_connections(0);
    let fixture = Http2Fixture::start_with(builder, &["h2"], |mut connection| async move {
        connection.start(&[]).await?;
        let head = connection.read_until(HEADERS).await?;
        connection.respond(head.stream_id).await?;
        connection.read_request().await?;
        connection.drain().await
    })
    .await;
    let payload = Bytes::from(vec![7; 1 << 20]);

    assert_status(fixture.send(fixture.build_post(payload.clone())).await, 200);

    assert!(payload.is_unique());
    fixture.server.wait_for_closed(1).await;
    assert_eq!(fixture.count_body(payload), 1);
}

#[tokio::test]
async fn an_early_response_counts_when_the_stream_is_then_reset_or_the_connection_closed() {
    for is_reset in [true, false] {
        let fixture = Http2Fixture::start(move |mut connection| async move {
            connection.start(&[(INITIAL_WINDOW_SIZE, 1 << 30)]).await?;
            connection.extend_window(0, 1 << 30).await?;
            let head = connection.read_until(HEADERS).await?;
            connection.respond(head.stream_id).await?;
            if is_reset {
                connection.reset_stream(head.stream_id, Reason::NO_ERROR).await?;
                connection.drain().await?;
            }
            Some(())
        })
        .await;

        assert_status(fixture.send(fixture.build_post(vec![7; 16 << 20])).await, 200);
    }
}

#[tokio::test]
async fn a_receiver_that_fails_at_http2_is_reached_over_http1_in_the_same_attempt() {
    for fault in ["speaks HTTP/1.1", "closes", "permits no stream", "requires HTTP/1.1"] {
        let fixture = Http2Fixture::start(move |mut connection| async move {
            match fault {
                "speaks HTTP/1.1" => connection.raw.write(b"HTTP/1.1 400 Bad\r\n\r\n").await?,
                "permits no stream" => connection.start(&[(MAX_CONCURRENT_STREAMS, 0)]).await?,
                "requires HTTP/1.1" => {
                    connection.start(&[]).await?;
                    let head = connection.read_until(HEADERS).await?;
                    connection.reset_stream(head.stream_id, Reason::HTTP_1_1_REQUIRED).await?;
                }
                _ => return None,
            }
            connection.drain().await
        })
        .await;

        assert_status(fixture.send(fixture.build_at_most_once_post("{}")).await, 211);
        assert_eq!(fixture.server.get_request_count(), 1, "{fault}");
    }
}

#[tokio::test]
async fn a_malformed_response_fails_its_attempt_and_the_next_uses_http1() {
    let fixture = Http2Fixture::start(|mut connection| async move {
        connection.start(&[]).await?;
        let request = connection.read_request().await?;
        let head = [&[STATUS_200, 0, 7][..], b"upgrade", &[2], b"h2"].concat();
        connection.write_frame(HEADERS, END_HEADERS | END_STREAM, request.stream_id, &head).await?;
        connection.drain().await
    })
    .await;

    let failure = expect_failure(fixture.send(fixture.build_post("{}")).await);

    assert_eq!((failure.kind, fixture.count_body("{}")), (FailureKind::Protocol, 1));
    assert_status(fixture.send(fixture.build_post("{}")).await, 211);
}

#[tokio::test]
async fn a_receiver_without_http1_is_not_lost_by_one_failed_handshake() {
    let fixture = Http2Fixture::start_with(create_builder(), &["h2"], |connection| async move {
        if connection.index == 0 { None } else { serve_normally(connection).await }
    })
    .await;

    assert_status(fixture.send(fixture.build_post("{}")).await, 200);
}

#[tokio::test]
async fn http1_only_never_offers_http2() {
    let builder = create_builder().http1_only(true);
    let fixture = Http2Fixture::start_with(builder, &["h2", "http/1.1"], serve_normally).await;

    assert_status(fixture.send(fixture.build_post("{}")).await, 211);
}

#[tokio::test]
async fn a_connection_closes_when_it_is_idle_or_its_transport_is_dropped() {
    let builder = create_builder().idle_timeout(Duration::from_millis(50));
    let expiring = Http2Fixture::start_with(builder, &["h2"], serve_normally).await;
    let dropped = Http2Fixture::start(serve_normally).await;
    for fixture in [&expiring, &dropped] {
        assert_status(fixture.send(fixture.build_post("{}")).await, 200);
    }

    drop(dropped.transport);

    expiring.server.wait_for_closed(1).await;
    dropped.server.wait_for_closed(1).await;
}

#[tokio::test]
async fn a_connection_with_open_streams_takes_no_request_after_its_lifetime() {
    let lifetime = Duration::from_millis(50);
    let builder = create_builder().max_connection_lifetime(lifetime);
    let fixture = Http2Fixture::start_with(builder, &["h2"], serve_normally).await;
    let _hanging = fixture.start_hanging(1).await;
    tokio::time::sleep(lifetime).await;

    assert_status(fixture.send(fixture.build_post("{}")).await, 200);

    assert_eq!(fixture.server.get_connection_count(), 2);
}

#[tokio::test]
async fn headers_that_http2_forbids_are_dropped_and_the_rest_arrive() {
    let ca = TestCa::new();
    let tls = ca.create_alpn_acceptor("127.0.0.1", &["h2"]);
    let (head_sender, mut heads) = mpsc::unbounded_channel();
    let server = ScriptedServer::start(move |connection| {
        let connection = connection.accept_tls(tls.clone());
        let head_sender = head_sender.clone();
        async move {
            let mut connection = h2::server::handshake(connection.await?.stream).await.ok()?;
            loop {
                let (request, mut responder) = connection.accept().await?.ok()?;
                responder.send_response(http::Response::new(()), true).ok()?;
                head_sender.send(request.into_parts().0).ok()?;
            }
        }
    })
    .await;
    let forbidden = [
        "connection",
        "host",
        "keep-alive",
        "proxy-connection",
        "te",
        "transfer-encoding",
        "upgrade",
    ];
    let request = build_post(&format!("https://user:password@{}?x=%2F", server.address));
    let request = with_headers(request, &forbidden.map(|name| (name, "other")));
    let request = with_headers(request, &[("content-length", "9"), ("x-team", " billing\t")]);

    assert_status(ca.create_trusting_transport().send(request).await, 200);

    let head = tokio::time::timeout(TEST_TIMEOUT, heads.recv()).await.unwrap().unwrap();
    assert_eq!(head.uri.to_string(), format!("https://{}/?x=%2F", server.address));
    assert!(forbidden.iter().all(|name| !head.headers.contains_key(*name)), "{head:?}");
    for (name, value) in [("content-length", "2"), ("x-team", "billing"), ("accept", "*/*")] {
        assert_eq!(head.headers[name], value);
    }
}
