//! The tower layer and the axum extractor.

use std::io;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::task::Poll;
use std::time::Duration;

use axum::body::{Body, Bytes, to_bytes};
use axum::http::{Request, Response, StatusCode};
use axum::routing::post;
use axum::{Json, Router};
use futures_util::{FutureExt, StreamExt, future, stream};
use hooks_verify::dedup::{DeliveryKey, InMemory, Seen, Status};
use hooks_verify::{Refusal, Scheme, Verified, VerifyLayer};
use http_body_util::Full;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tower::{Layer, ServiceExt};

use crate::support::{BODY, NOW, SECRET, TestRequest, build_verifier};

fn build_layer(scheme: Scheme) -> VerifyLayer {
    VerifyLayer::new(build_verifier(scheme, SECRET)).clock(|| NOW)
}

fn sign_native(body: impl AsRef<[u8]>) -> TestRequest {
    TestRequest::new(body).signed(Scheme::native(), &[SECRET])
}

/// Builds a router that responds with the length of the verified body.
fn build_app(layer: VerifyLayer<impl Seen + Send + Sync + 'static>) -> Router {
    let length = |body: Verified<Bytes>| async move { body.len().to_string() };
    Router::new().route("/hooks", post(length).layer(layer))
}

pub(crate) fn build_http_request(request: &TestRequest, body: Body) -> Request<Body> {
    let mut builder = Request::post(&request.url);
    for (name, value) in &request.headers {
        builder = builder.header(name, value);
    }
    builder.body(body).unwrap()
}

async fn call_app(app: &Router, request: Request<Body>) -> (u16, String) {
    let (parts, body) = app.clone().oneshot(request).await.unwrap().into_parts();
    (parts.status.as_u16(), String::from_utf8(to_bytes(body, 1000).await.unwrap().into()).unwrap())
}

pub(crate) async fn send_request(app: &Router, request: &TestRequest) -> (u16, String) {
    call_app(app, build_http_request(request, request.body.clone().into())).await
}

#[tokio::test]
async fn a_handler_gets_a_typed_payload_and_a_forged_request_is_rejected() {
    #[derive(serde::Deserialize)]
    struct Event {
        order: u64,
    }
    let receive = |event: Verified<Json<Event>>| async move { event.order.to_string() };
    let app = Router::new().route("/hooks", post(receive)).layer(build_layer(Scheme::native()));
    let json = |request: TestRequest| request.with_header("content-type", "application/json");

    assert_eq!(send_request(&app, &json(sign_native(BODY))).await, (200, "7".into()));
    assert_eq!(
        send_request(&app, &json(sign_native(BODY).with_body(r#"{"order":8}"#))).await,
        (401, "".into())
    );
    assert_eq!(send_request(&app, &json(sign_native("{}"))).await.0, 422);
}

#[tokio::test]
async fn the_extractor_fails_closed_without_the_layer() {
    let app = Router::new().route("/hooks", post(|_: Verified<Bytes>| async { "reached" }));
    let (status, text) = send_request(&app, &sign_native(BODY)).await;
    assert_eq!((status, text.contains("VerifyLayer")), (500, true));
}

#[tokio::test]
async fn any_tower_service_finds_the_verified_body_in_the_extensions() {
    let service = tower::service_fn(|request: Request<Full<Bytes>>| async move {
        let body = request.extensions().get::<Verified<Bytes>>().unwrap();
        Ok::<_, io::Error>(Response::new(body.to_vec()))
    });
    let service = build_layer(Scheme::native()).layer(service);
    assert_eq!(
        service.oneshot(build_http_request(&sign_native(BODY), BODY.into())).await.unwrap().body(),
        BODY
    );
}

#[tokio::test]
async fn bad_headers_are_rejected_before_the_body_is_read() {
    let forged = TestRequest::new(BODY).signed(Scheme::rfc9421(), &["whsec_AAAA"]);
    for (layer, request) in [
        (build_layer(Scheme::native()), TestRequest::new(BODY)),
        (build_layer(Scheme::native()).clock(|| NOW + 301), sign_native(BODY)),
        (build_layer(Scheme::rfc9421()), forged),
    ] {
        let body =
            stream::poll_fn(|_| -> Poll<Option<io::Result<Bytes>>> { panic!("the body was read") });
        assert_eq!(
            call_app(&build_app(layer), build_http_request(&request, Body::from_stream(body)))
                .await
                .0,
            401
        );
    }
}

#[tokio::test]
async fn body_size_is_limited_with_or_without_a_declared_length() {
    let default = build_app(build_layer(Scheme::native()));
    let limit = 4 << 20;
    assert_eq!(
        send_request(&default, &sign_native(vec![0; limit])).await,
        (200, limit.to_string())
    );
    assert_eq!(send_request(&default, &sign_native("").with_body(vec![0; limit + 1])).await.0, 413);

    let github = TestRequest::new(vec![0; limit + 1]).signed(Scheme::github(), &[SECRET]);
    assert_eq!(send_request(&build_app(build_layer(Scheme::github())), &github).await.0, 200);
    assert_eq!(
        send_request(
            &build_app(build_layer(Scheme::github())),
            &github.with_body(vec![0; (25 << 20) + 1])
        )
        .await
        .0,
        413
    );

    let endless = Body::from_stream(stream::repeat_with(|| Ok::<_, io::Error>("more")));
    let small = build_app(build_layer(Scheme::native()).max_body_bytes(100));
    assert_eq!(call_app(&small, build_http_request(&sign_native(""), endless)).await.0, 413);
}

#[tokio::test]
async fn the_explanation_goes_to_the_observer_and_not_to_the_sender() {
    let log = Arc::new(Mutex::new(Vec::new()));
    let sink = log.clone();
    let app = build_app(build_layer(Scheme::native()).on_refusal(move |refusal| {
        sink.lock().unwrap().push(match refusal {
            Refusal::Unverified(request) => request.explain().to_string(),
            other => other.to_string(),
        });
    }));
    assert_eq!(send_request(&app, &sign_native("a").with_body("a\n")).await, (401, "".into()));
    assert_eq!(
        send_request(&app, &TestRequest::new("a").signed(Scheme::slack(), &[SECRET])).await.0,
        401
    );
    let broken = Body::from_stream(stream::iter([Err::<Bytes, _>(io::Error::other("reset"))]));
    assert_eq!(call_app(&app, build_http_request(&sign_native("a"), broken)).await.0, 400);

    let log = log.lock().unwrap();
    for (index, expected) in ["a newline was added", "`slack`", "reset"].into_iter().enumerate() {
        assert!(log[index].contains(expected), "{}", log[index]);
    }
}

#[tokio::test]
async fn the_signed_url_is_found_in_a_nested_router_and_behind_a_proxy() {
    let sign = |url| TestRequest::new(BODY).with_url(url).signed(Scheme::rfc9421(), &[SECRET]);
    let direct = Router::new().nest("/v1", build_app(build_layer(Scheme::rfc9421())));
    let request = sign("http://app:80/v1/hooks?x=%2F")
        .with_url("/v1/hooks?x=%2F")
        .with_header("host", "app:80");
    assert_eq!(send_request(&direct, &request).await.0, 200);
    let for_other_path =
        sign("http://app/other").with_url("/v1/hooks").with_header("host", "app/other#");
    assert_eq!(send_request(&direct, &for_other_path).await.0, 401);

    let verifier =
        build_verifier(Scheme::rfc9421(), SECRET).public_url("https://example.com").unwrap();
    let proxied = build_app(VerifyLayer::new(verifier).clock(|| NOW));
    let build_proxied_request = |url| sign(url).with_url("/hooks").with_header("host", "app");
    assert_eq!(
        send_request(&proxied, &build_proxied_request("https://example.com/hooks")).await.0,
        200
    );
    assert_eq!(send_request(&proxied, &build_proxied_request("http://app/hooks")).await.0, 401);
}

#[tokio::test]
async fn a_challenge_gets_a_response_without_reaching_the_handler() {
    let request = TestRequest::new(BODY)
        .signed(Scheme::standard(), &[SECRET])
        .with_header("webhook-challenge", "abc");
    let response = build_app(build_layer(Scheme::standard()))
        .oneshot(build_http_request(&request, BODY.into()))
        .await
        .unwrap();
    assert_eq!(response.status(), 204);
    let expected = build_verifier(Scheme::standard(), SECRET).answer_challenge(b"abc").unwrap();
    assert_eq!(response.headers()["webhook-challenge-response"], expected);
}

/// Builds a de-duplicating router whose handler calls `handle` with the call's index.
fn build_deduplicating_app<F>(handle: fn(usize) -> F) -> (Router, Arc<AtomicUsize>)
where
    F: Future<Output = StatusCode> + Send + 'static,
{
    let calls = Arc::new(AtomicUsize::new(0));
    let counter = calls.clone();
    let route = post(move || handle(counter.fetch_add(1, SeqCst)));
    let layer = build_layer(Scheme::native()).dedup(InMemory::default());
    (Router::new().route("/hooks", route.layer(layer)), calls)
}

#[tokio::test]
async fn a_delivery_is_seen_only_after_it_has_succeeded() {
    let (app, calls) = build_deduplicating_app(|call| async move {
        if call == 0 { StatusCode::INTERNAL_SERVER_ERROR } else { StatusCode::ACCEPTED }
    });
    for expected in [500, 202, 200, 200] {
        assert_eq!(send_request(&app, &sign_native(BODY)).await.0, expected);
    }
    assert_eq!(calls.load(SeqCst), 2);
    assert_eq!(
        send_request(&app, &sign_native(BODY).replace_header("webhook-delivery", "dlv_2")).await.0,
        202
    );
}

#[tokio::test]
async fn a_concurrent_duplicate_gets_503_and_is_handled_after_the_first_is_cancelled() {
    let (app, calls) = build_deduplicating_app(|call| async move {
        if call == 0 { std::future::pending().await } else { StatusCode::ACCEPTED }
    });
    let request = sign_native(BODY);
    let mut first = Box::pin(send_request(&app, &request));
    assert_eq!((first.as_mut().now_or_never(), calls.load(SeqCst)), (None, 1));

    let second = app.clone().oneshot(build_http_request(&request, BODY.into())).await.unwrap();
    assert_eq!(second.status(), 503);
    assert_eq!(second.headers()["retry-after"], "1");
    drop(first);
    assert_eq!(send_request(&app, &request).await.0, 202);
}

#[tokio::test]
async fn a_failing_seen_store_returns_503_unless_the_handler_succeeded() {
    struct FailingStore {
        can_claim: bool,
    }
    impl Seen for FailingStore {
        type Claim = ();
        type Error = io::Error;
        async fn claim(&self, _: DeliveryKey) -> io::Result<Status<()>> {
            if self.can_claim { Ok(Status::New(())) } else { Err(io::Error::other("down")) }
        }
        async fn complete(&self, (): ()) -> io::Result<()> {
            Err(io::Error::other("down"))
        }
    }
    for (can_claim, expected) in [(false, 503), (true, 200)] {
        let app = build_app(build_layer(Scheme::native()).dedup(FailingStore { can_claim }));
        assert_eq!(send_request(&app, &sign_native(BODY)).await.0, expected);
    }
}

#[tokio::test]
async fn a_declared_length_over_the_limit_is_rejected_before_the_body_arrives() {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let mut socket = TcpStream::connect(listener.local_addr().unwrap()).await.unwrap();
    tokio::spawn(axum::serve(listener, build_app(build_layer(Scheme::native()))).into_future());
    let head = format!(
        "POST /hooks HTTP/1.1\r\nContent-Length: 9999999\r\nWebhook-Signature: t={NOW},v1=00\r\n\r\n"
    );
    socket.write_all(head.as_bytes()).await.unwrap();
    let mut status = [0; 12];
    socket.read_exact(&mut status).await.unwrap();
    assert_eq!(&status, b"HTTP/1.1 413");
}

#[tokio::test]
async fn a_stripe_event_is_handled_once_whatever_its_pending_webhooks() {
    let app = build_app(build_layer(Scheme::stripe()).dedup(InMemory::default()));
    for (id, pending_count, is_handled) in [(1, 2, true), (1, 1, false), (2, 1, true)] {
        let body = format!(r#"{{"id":"evt_{id}","pending_webhooks":{pending_count}}}"#);
        let (status, text) =
            send_request(&app, &TestRequest::new(body).signed(Scheme::stripe(), &[SECRET])).await;
        assert_eq!((status, !text.is_empty()), (200, is_handled));
    }
}

#[tokio::test]
async fn the_caller_can_supply_the_key() {
    let layer = build_layer(Scheme::native()).dedup(InMemory::default());
    let app = build_app(layer.dedup_key(|_, body| body.get(..2).map(DeliveryKey::new)));
    for (body, is_handled) in [("a1", true), ("a1b", false), ("a2", true), ("x", true), ("x", true)]
    {
        let (status, text) = send_request(&app, &sign_native(body)).await;
        assert_eq!((status, !text.is_empty()), (200, is_handled), "{body}");
    }
}

#[tokio::test]
async fn a_body_that_stalls_on_a_socket_gets_408() {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let mut socket = TcpStream::connect(listener.local_addr().unwrap()).await.unwrap();
    let layer = build_layer(Scheme::native()).body_timeout(Duration::from_millis(50));
    tokio::spawn(axum::serve(listener, build_app(layer)).into_future());
    let head = format!(
        "POST /hooks HTTP/1.1\r\nContent-Length: 9\r\nWebhook-Signature: t={NOW},v1=00\r\n\r\n{{"
    );
    socket.write_all(head.as_bytes()).await.unwrap();
    // The server also closes the connection.
    let mut response = String::new();
    socket.read_to_string(&mut response).await.unwrap();
    assert!(response.starts_with("HTTP/1.1 408"), "{response}");
}

#[tokio::test]
async fn each_endless_body_times_out_at_its_own_deadline() {
    let send_endless_body = async |timeout, body| {
        let layer = build_layer(Scheme::native()).body_timeout(timeout).max_body_bytes(usize::MAX);
        call_app(&build_app(layer), build_http_request(&sign_native(""), body)).await.0
    };
    let create_silent_body = || Body::from_stream(stream::pending::<io::Result<Bytes>>());
    let mut slow_requests = [Duration::from_hours(1), Duration::MAX]
        .map(|timeout| Box::pin(send_endless_body(timeout, create_silent_body())));
    for request in &mut slow_requests {
        assert_eq!(request.now_or_never(), None);
    }

    let timeouts = (0..50).rev().map(Duration::from_millis);
    let requests = timeouts.map(|timeout| send_endless_body(timeout, create_silent_body()));
    assert_eq!(future::join_all(requests).await, [408; 50]);
    let trickle = stream::repeat(()).then(async |()| {
        tokio::task::yield_now().await;
        io::Result::Ok("x")
    });
    assert_eq!(send_endless_body(Duration::from_millis(20), Body::from_stream(trickle)).await, 408);

    for request in &mut slow_requests {
        assert_eq!(request.now_or_never(), None);
    }
    assert!(format!("{:?}", build_layer(Scheme::native())).contains("body_timeout: 30s"));
}

#[tokio::test]
async fn with_no_public_url_only_the_scheme_of_the_url_is_unknown() {
    for scheme in [Scheme::rfc9421(), Scheme::square(), Scheme::hubspot(), Scheme::twilio()] {
        let app = build_app(build_layer(scheme.clone()));
        for (signed_url, received_url, expected) in [
            ("https://shop.example/hooks", "/hooks", 200),
            ("http://shop.example/hooks", "/hooks", 200),
            // HTTP/2 without TLS, from a proxy.
            ("https://shop.example/hooks", "http://shop.example/hooks", 200),
            ("http://shop.example/hooks", "https://shop.example/hooks", 401),
            ("https://staging.example/hooks", "/hooks", 401),
        ] {
            let request = TestRequest::new(BODY)
                .with_url(signed_url)
                .signed(scheme.clone(), &[SECRET])
                .with_url(received_url)
                .with_header("host", "shop.example")
                .with_header("x-forwarded-host", "staging.example");
            for request in [request.clone().with_header("x-forwarded-proto", "https"), request] {
                assert_eq!(send_request(&app, &request).await.0, expected, "{request:?}");
            }
        }
    }
}
