//! Pooled connections: when they are reused, when they close, and when a request is sent again.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use hooks_core::FailureKind;
use hooks_transport::{HttpTransport, Request, Transport};
use tokio::sync::{Barrier, Notify};

use crate::support::{
    OK_RESPONSE, ScriptedServer, create_builder, create_transport, expect_failure, expect_response,
};

const CLOSING_RESPONSE: &[u8] =
    b"HTTP/1.1 408 Timeout\r\nconnection: close\r\ncontent-length: 0\r\n\r\n";

/// Starts a server that responds to the first request of a connection, and after the second writes
/// `final_bytes` and closes.
async fn start_server_closing_on_reuse(final_bytes: &'static [u8]) -> ScriptedServer {
    ScriptedServer::start(move |mut connection| async move {
        connection.reply(OK_RESPONSE).await?;
        connection.reply(final_bytes).await
    })
    .await
}

/// Starts a server that responds only when `count` requests are waiting, so that each needs its own
/// connection.
async fn start_barrier_server(count: usize) -> ScriptedServer {
    let barrier = Arc::new(Barrier::new(count));
    ScriptedServer::start(move |mut connection| {
        let barrier = barrier.clone();
        async move {
            loop {
                connection.read().await?;
                barrier.wait().await;
                connection.write(OK_RESPONSE).await?;
            }
        }
    })
    .await
}

async fn send_concurrently(transport: &HttpTransport, server: &ScriptedServer, count: usize) {
    for outcome in join_all((0..count).map(|_| transport.send(server.build_post()))).await {
        assert_eq!(expect_response(outcome).body, "ok");
    }
}

fn build_at_most_once_post(server: &ScriptedServer) -> Request {
    Request { may_resend: false, ..server.build_post() }
}

#[tokio::test]
async fn a_connection_closed_as_it_is_reused_costs_one_resend() {
    for final_bytes in [b"", CLOSING_RESPONSE] {
        let server = start_server_closing_on_reuse(final_bytes).await;
        let transport = create_transport();
        transport.send(server.build_post()).await;

        assert_eq!(expect_response(transport.send(server.build_post()).await).status, 200);
        assert_eq!((server.get_request_count(), server.get_connection_count()), (3, 2));
    }
}

#[tokio::test]
async fn an_at_most_once_request_is_never_written_twice() {
    for (final_bytes, status) in [(&b""[..], None), (CLOSING_RESPONSE, Some(408))] {
        let server = start_server_closing_on_reuse(final_bytes).await;
        let transport = create_transport();
        // Retried only if the machine stalled for so long that the connection was not reused.
        let outcome = loop {
            let before = (server.get_request_count(), server.get_connection_count());
            let outcome = transport.send(build_at_most_once_post(&server)).await;
            assert_eq!(server.get_request_count(), before.0 + 1);
            if server.get_connection_count() == before.1 {
                break outcome;
            }
            assert!(server.get_connection_count() < 10, "no connection was reused");
        };

        assert_eq!(outcome.status().map(u16::from), status);
    }
}

#[tokio::test]
async fn a_request_is_not_resent_once_the_response_has_begun() {
    let server = start_server_closing_on_reuse(b"HTT").await;
    let transport = create_transport();
    transport.send(server.build_post()).await;

    assert_eq!(
        expect_failure(transport.send(server.build_post()).await).kind,
        FailureKind::Protocol
    );
    assert_eq!((server.get_request_count(), server.get_connection_count()), (2, 1));
}

#[tokio::test]
async fn a_request_on_a_new_connection_is_not_resent() {
    let server =
        ScriptedServer::start(|mut connection| async move { connection.read().await }).await;

    assert_eq!(
        expect_failure(create_transport().send(server.build_post()).await).kind,
        FailureKind::Protocol
    );
    assert_eq!((server.get_request_count(), server.get_connection_count()), (1, 1));
}

#[tokio::test]
async fn a_connection_closed_while_idle_loses_nothing_even_at_most_once() {
    for final_bytes in [b"", CLOSING_RESPONSE] {
        let close_signal = Arc::new(Notify::new());
        let server_close_signal = close_signal.clone();
        let server = ScriptedServer::start(move |mut connection| {
            let server_close_signal = server_close_signal.clone();
            async move {
                connection.reply(OK_RESPONSE).await?;
                server_close_signal.notified().await;
                connection.write(final_bytes).await
            }
        })
        .await;
        let transport = create_transport();
        transport.send(server.build_post()).await;
        close_signal.notify_one();
        server.wait_for_closed(1).await;
        // Lets the runtime observe the closed socket.
        tokio::time::sleep(Duration::from_millis(20)).await;

        assert_eq!(
            expect_response(transport.send(build_at_most_once_post(&server)).await).status,
            200
        );
        assert_eq!((server.get_request_count(), server.get_connection_count()), (2, 2));
    }
}

#[tokio::test]
async fn at_most_once_avoids_a_connection_that_may_be_timing_out() {
    let server = start_server_closing_on_reuse(b"").await;
    let transport = create_transport();
    transport.send(server.build_post()).await;
    tokio::time::sleep(Duration::from_millis(1100)).await;

    assert_eq!(expect_response(transport.send(build_at_most_once_post(&server)).await).status, 200);
}

#[tokio::test]
async fn a_cancelled_request_closes_its_connection() {
    let mut server = ScriptedServer::start_with_response("").await;
    let transport = create_transport();
    let request = server.build_post();

    tokio::select! {
        outcome = transport.send(request) => panic!("expected no response, got {outcome:?}"),
        _ = server.next_request() => {}
    }

    server.wait_for_closed(1).await;
}

#[tokio::test]
async fn bursts_to_one_host_reuse_every_connection() {
    let server = start_barrier_server(100).await;
    let transport = create_transport();

    for _ in 0..5 {
        send_concurrently(&transport, &server, 100).await;
    }

    assert_eq!(server.get_connection_count(), 100);
}

#[tokio::test]
async fn idle_connections_are_bounded_per_host() {
    let server = start_barrier_server(10).await;
    let transport = create_builder().max_idle_connections_per_host(3).build().unwrap();

    send_concurrently(&transport, &server, 10).await;
    server.wait_for_closed(7).await;
    send_concurrently(&transport, &server, 10).await;

    assert_eq!(server.get_connection_count(), 17);
}

#[tokio::test]
async fn idle_connections_are_bounded_overall_and_the_oldest_is_evicted() {
    let servers = join_all((0..3).map(|_| ScriptedServer::start_with_response(OK_RESPONSE))).await;
    let transport = create_builder().max_idle_connections(2).build().unwrap();

    for index in [0, 1, 0, 2, 0, 2] {
        expect_response(transport.send(servers[index].build_post()).await);
    }

    servers[1].wait_for_closed(1).await;
    assert!(servers.iter().all(|server| server.get_connection_count() == 1));
}

#[tokio::test]
async fn the_idle_timeout_repeatedly_closes_connections_to_every_host() {
    let servers =
        join_all((0..200).map(|_| ScriptedServer::start_with_response(OK_RESPONSE))).await;
    let transport = create_builder().idle_timeout(Duration::from_millis(50)).build().unwrap();

    for round in 1..=2 {
        for server in &servers {
            expect_response(transport.send(server.build_post()).await);
        }
        join_all(servers.iter().map(|server| server.wait_for_closed(round))).await;
    }
}

#[tokio::test]
async fn dropping_the_transport_closes_its_connections() {
    let server = ScriptedServer::start_with_response(OK_RESPONSE).await;
    let transport = create_transport();
    expect_response(transport.send(server.build_post()).await);

    drop(transport);

    server.wait_for_closed(1).await;
}

#[tokio::test]
async fn a_busy_connection_is_replaced_at_the_end_of_its_lifetime() {
    let server = ScriptedServer::start_with_response(OK_RESPONSE).await;
    let lifetime = Duration::from_millis(100);
    let transport = create_builder().max_connection_lifetime(lifetime).build().unwrap();

    for _ in 0..12 {
        expect_response(transport.send(server.build_post()).await);
        tokio::time::sleep(lifetime / 10).await;
    }

    assert!(server.get_connection_count() > 1);
    server.wait_for_closed(1).await;
}
