//! Runs the manual's sample of de-duplication that survives a restart.

#![allow(clippy::unwrap_used, reason = "helpers outside `#[test]` functions fail by panicking too")]

mod sample;

use axum::Router;
use axum::body::{Body, to_bytes};
use axum::http::{HeaderMap, Request, StatusCode};
use axum::routing::post;
use futures_util::future::join_all;
use hooks_postgres::testing::TestDatabase;
use hooks_verify::{Message, Scheme, Signer, Verified, Verifier};
use tower::ServiceExt;

const SECRET: &str = "the secret";

/// Starts a receiver that shares only the database with any other. Its handler responds with the
/// body that it gets. It fails if the request has the header `fail`, and panics if it has `panic`.
async fn start_receiver(database: &TestDatabase) -> Router {
    let handle = |headers: HeaderMap, body: Verified<String>| async move {
        assert!(!headers.contains_key("panic"), "the handler panics, as the test asked");
        if headers.contains_key("fail") {
            Err(StatusCode::BAD_GATEWAY)
        } else {
            Ok(body.into_inner())
        }
    };
    let verifier = Verifier::new(Scheme::gocardless(), [SECRET]).unwrap();
    let layer = sample::build_layer(verifier, database.url()).await.unwrap();
    Router::new().route("/", post(handle).layer(layer))
}

/// Builds a batch with one event for each character of `ids`.
fn build_batch(ids: &str) -> String {
    let events: Vec<_> = ids.chars().map(|id| format!(r#"{{"id":"{id}"}}"#)).collect();
    format!(r#"{{"events":[{}]}}"#, events.join(","))
}

/// Returns the status code, and the body that the handler got. `header` is added to the request.
async fn send_request(receiver: Router, body: String, header: &str) -> (u16, String) {
    let mut request =
        Request::post("/").header(header, "1").body(Body::from(body.clone())).unwrap();
    let signer = Signer::new(Scheme::gocardless(), [SECRET]).unwrap();
    signer.sign(&Message::new("id", 0, body.as_bytes()), request.headers_mut()).unwrap();
    let (parts, body) = receiver.oneshot(request).await.unwrap().into_parts();
    (
        parts.status.as_u16(),
        String::from_utf8(to_bytes(body, 1 << 20).await.unwrap().into()).unwrap(),
    )
}

#[test]
fn the_manual_shows_this_sample() {
    let sample = include_str!("sample.rs").replace("pub(crate) ", "");
    assert!(include_str!("../../../../docs/receiving.md").contains(&sample));
}

#[tokio::test]
#[ignore = "needs Postgres: run cargo xtask test"]
async fn handled_events_stay_handled_after_a_restart_and_failed_ones_do_not() {
    let database = TestDatabase::create().await;
    let receiver = start_receiver(&database).await;
    let send =
        |receiver: &Router, ids, header| send_request(receiver.clone(), build_batch(ids), header);
    assert_eq!(send(&receiver, "ab", "none").await, (200, build_batch("ab")));
    assert_eq!(send_request(receiver.clone(), "{}".into(), "none").await, (200, "{}".into()));
    assert_eq!(send(&receiver, "c", "fail").await.0, 502);
    assert!(tokio::spawn(send(&receiver, "d", "panic")).await.is_err());
    drop(receiver);

    let receiver = start_receiver(&database).await;
    assert_eq!(send_request(receiver.clone(), "{}".into(), "none").await, (200, String::new()));
    for ids in ["ab", "b"] {
        assert_eq!(send(&receiver, ids, "none").await, (200, String::new()));
    }
    assert_eq!(send(&receiver, "dacb", "none").await, (200, build_batch("dc")));
}

#[tokio::test]
#[ignore = "needs Postgres: run cargo xtask test"]
async fn concurrent_processes_handle_each_event_once() {
    let database = TestDatabase::create().await;
    let receivers = [start_receiver(&database).await, start_receiver(&database).await];
    let batches = ["WXYZ", "ZYXW", "XW", "YZ", "ZW", "WXYZ", "Y", "ZX"].map(build_batch);
    let requests = batches.into_iter().zip(receivers.iter().cycle());
    let responses =
        join_all(requests.map(|(body, receiver)| send_request(receiver.clone(), body, "none")))
            .await;
    assert!(responses.iter().all(|(status, _)| *status == 200), "{responses:?}");
    let handled: String = responses.into_iter().map(|(_, body)| body).collect();
    assert_eq!(['W', 'X', 'Y', 'Z'].map(|id| handled.matches(id).count()), [1; 4], "{handled}");
}
