//! The limits on connections, over real sockets.

use std::net::SocketAddr;
use std::time::Duration;

use axum::Router;
use axum::routing::post;
use hooks_dispatch::testing::TestKit;
use hooks_server::{ConnectionLimits, Server, serve};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::oneshot;
use tokio::task::JoinHandle;
use tokio::time::timeout;

use crate::fixture::{ADMIN_TOKEN, create_settings};

const SHORT_TIMEOUT: Duration = Duration::from_millis(300);
const HEALTH_REQUEST: &str = "GET /mounted/api/v1/health HTTP/1.1\r\n\r\n";

struct RunningServer {
    address: SocketAddr,
    stop: oneshot::Sender<()>,
    task: JoinHandle<()>,
}

async fn start_server(
    body_timeout: Duration,
    change: impl FnOnce(&mut ConnectionLimits),
) -> RunningServer {
    start_server_with(Router::new(), body_timeout, change).await
}

async fn start_server_with(
    host_router: Router,
    body_timeout: Duration,
    change: impl FnOnce(&mut ConnectionLimits),
) -> RunningServer {
    let mut settings = create_settings();
    let mut limits = ConnectionLimits::default();
    settings.body_timeout = body_timeout;
    settings.body_limit = 100;
    change(&mut limits);
    let server = Server::new(TestKit::new().await.unwrap().dispatcher, settings);
    let router = host_router.nest("/mounted", server.router());
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    let (stop, stopped) = oneshot::channel();
    let task = tokio::spawn(serve(listener, router, limits, async { drop(stopped.await) }));
    RunningServer { address, stop, task }
}

async fn connect_and_send(address: SocketAddr, text: &str) -> TcpStream {
    let mut stream = TcpStream::connect(address).await.unwrap();
    stream.write_all(text.as_bytes()).await.unwrap();
    stream
}

/// Returns the next bytes from the server, or an empty string if it closes the connection.
async fn read_response(stream: &mut TcpStream) -> String {
    let mut buffer = [0; 1024];
    let read = timeout(Duration::from_secs(20), stream.read(&mut buffer)).await.unwrap();
    String::from_utf8_lossy(&buffer[..read.unwrap_or(0)]).into_owned()
}

fn format_post(framing: &str) -> String {
    format!("POST /mounted/api/v1/app HTTP/1.1\r\nauthorization: Bearer {ADMIN_TOKEN}\r\n{framing}")
}

#[tokio::test]
async fn a_silent_or_unfinished_or_idle_connection_is_closed() {
    let server = start_server(SHORT_TIMEOUT, |limits| limits.idle = SHORT_TIMEOUT).await;
    let mut idle = connect_and_send(server.address, HEALTH_REQUEST).await;
    assert!(read_response(&mut idle).await.starts_with("HTTP/1.1 204"));
    let unfinished = connect_and_send(server.address, "GET / HTTP/1.1\r\nx: ").await;
    for mut stream in [idle, unfinished, connect_and_send(server.address, "").await] {
        assert_eq!(read_response(&mut stream).await, "");
    }
}

#[tokio::test]
async fn a_head_or_body_past_a_limit_is_rejected() {
    let server = start_server(SHORT_TIMEOUT, |_| {}).await;
    for (request, status) in [
        (format_post("content-length: 50\r\n\r\n{"), "408"),
        (format_post("content-length: 101\r\n\r\n"), "413"),
        (
            format_post(&format!("transfer-encoding: chunked\r\n\r\n65\r\n{}", " ".repeat(101))),
            "413",
        ),
        (format_post(&format!("x: {}", "x".repeat(32 << 10))), "431"),
    ] {
        assert_eq!(
            &read_response(&mut connect_and_send(server.address, &request).await).await[9..12],
            status
        );
    }
}

#[tokio::test]
async fn a_connection_over_the_limit_waits_for_another_to_close() {
    let server = start_server(SHORT_TIMEOUT, |limits| {
        limits.connections = 1;
        limits.idle_in_a_crowd = Duration::from_hours(1);
    })
    .await;
    let first = connect_and_send(server.address, "").await;
    let mut second = connect_and_send(server.address, HEALTH_REQUEST).await;
    assert!(timeout(SHORT_TIMEOUT, read_response(&mut second)).await.is_err());
    drop(first);
    assert!(read_response(&mut second).await.starts_with("HTTP/1.1 204"));
}

#[tokio::test]
async fn an_idle_connection_is_closed_for_one_that_waits() {
    let server = start_server(SHORT_TIMEOUT, |limits| {
        limits.connections = 1;
        limits.idle_in_a_crowd = SHORT_TIMEOUT;
    })
    .await;
    for request in
        ["", "GET / HTTP/1.1\r\nx: ", HEALTH_REQUEST, &format!("{HEALTH_REQUEST}GET / HT")]
    {
        let _first = connect_and_send(server.address, request).await;
        assert!(
            read_response(&mut connect_and_send(server.address, HEALTH_REQUEST).await)
                .await
                .starts_with("HTTP/1.1 204")
        );
    }
}

#[tokio::test]
async fn a_busy_connection_is_closed_after_a_response_for_one_that_waits() {
    let server = start_server(SHORT_TIMEOUT, |limits| {
        limits.connections = 1;
        limits.idle_in_a_crowd = Duration::from_hours(1);
    })
    .await;
    let mut busy = connect_and_send(server.address, HEALTH_REQUEST).await;
    let mut waiting = connect_and_send(server.address, HEALTH_REQUEST).await;
    let wait_for_close = async {
        while !read_response(&mut busy).await.contains("connection: close") {
            busy.write_all(HEALTH_REQUEST.as_bytes()).await.unwrap();
        }
    };
    timeout(Duration::from_secs(20), wait_for_close).await.unwrap();
    assert!(read_response(&mut waiting).await.starts_with("HTTP/1.1 204"));
}

#[tokio::test]
async fn at_the_limit_a_stalled_anonymous_request_is_closed_and_the_admin_stays_connected() {
    let router = Router::new().route("/upload", post(async |_: String| ()));
    let server = start_server_with(router, Duration::from_hours(1), |limits| {
        limits.connections = 4;
        limits.idle_in_a_crowd = SHORT_TIMEOUT;
    })
    .await;
    let create_app = format_post("content-length: 12\r\n\r\n{\"name\":\"a\"}");
    let mut admin = connect_and_send(server.address, &create_app).await;
    assert!(read_response(&mut admin).await.starts_with("HTTP/1.1 201"));
    let mut stalled = Vec::new();
    for _ in 0..9 {
        let request = "POST /upload HTTP/1.1\r\ncontent-length: 9\r\n\r\n";
        stalled.push(connect_and_send(server.address, request).await);
    }
    let mut waiting = connect_and_send(server.address, HEALTH_REQUEST).await;
    assert!(read_response(&mut waiting).await.starts_with("HTTP/1.1 204"));
    admin.write_all(create_app.as_bytes()).await.unwrap();
    let response = read_response(&mut admin).await;
    assert!(response.starts_with("HTTP/1.1 201") && !response.contains("close"), "{response}");
}

#[tokio::test]
async fn failures_are_counted_for_each_address() {
    let server = start_server(SHORT_TIMEOUT, |_| {}).await;
    let request = "GET /mounted/api/v1/app HTTP/1.1\r\nauthorization: Bearer wrong\r\n\r\n";
    let mut first = TcpStream::connect(server.address).await.unwrap();
    for index in 0..301 {
        first.write_all(request.as_bytes()).await.unwrap();
        assert_eq!(
            &read_response(&mut first).await[9..12],
            if index < 300 { "401" } else { "429" }
        );
    }
    // Only Linux has more than one IPv4 loopback address by default.
    if cfg!(target_os = "linux") {
        let socket = tokio::net::TcpSocket::new_v4().unwrap();
        socket.bind("127.0.0.2:0".parse().unwrap()).unwrap();
        let mut second = socket.connect(server.address).await.unwrap();
        second.write_all(request.as_bytes()).await.unwrap();
        assert!(read_response(&mut second).await.starts_with("HTTP/1.1 401"));
    }
}

#[tokio::test]
async fn a_shutdown_closes_idle_connections_and_finishes_requests() {
    let RunningServer { address, stop, task } = start_server(Duration::from_secs(30), |_| {}).await;
    let mut idle = connect_and_send(address, HEALTH_REQUEST).await;
    read_response(&mut idle).await;
    let mut busy = connect_and_send(
        address,
        &format_post("expect: 100-continue\r\ncontent-length: 12\r\n\r\n"),
    )
    .await;
    assert!(read_response(&mut busy).await.starts_with("HTTP/1.1 100"));

    stop.send(()).unwrap();
    assert_eq!(read_response(&mut idle).await, "");
    assert!(!task.is_finished());
    busy.write_all(br#"{"name":"a"}"#).await.unwrap();
    assert!(read_response(&mut busy).await.starts_with("HTTP/1.1 201"));
    task.await.unwrap();
}
