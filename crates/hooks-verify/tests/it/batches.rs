//! De-duplication of batches whose events are grouped differently on a retry.

use axum::Router;
use axum::body::Bytes;
use axum::http::{HeaderMap, StatusCode};
use axum::routing::post;
use futures_util::FutureExt;
use hooks_verify::dedup::{DeliveryKey, InMemory, InMemoryClaim, Seen, Status};
use hooks_verify::{Scheme, Signer, Verified, VerifyLayer};

use crate::layer::send_request;
use crate::support::{NOW, TestRequest, build_verifier};

/// A router whose handler responds with the batch header and the body that it gets. It fails if the
/// request has the header `fail`, and never responds if it has `hang`.
struct BatchReceiver {
    app: Router,
    signer: Signer,
}

impl BatchReceiver {
    fn new(scheme: Scheme, seen: impl Seen + Send + Sync + 'static) -> Self {
        let secret = scheme.new_secret(&[1; 32]);
        let signer = Signer::new(scheme.clone(), [&secret]).unwrap();
        let verifier = build_verifier(scheme, &signer.public_keys().next().unwrap_or(secret));
        let handle = |headers: HeaderMap, body: Verified<Bytes>| async move {
            assert_eq!(headers["content-length"], body.len().to_string());
            if headers.contains_key("hang") {
                std::future::pending::<()>().await;
            }
            let status =
                if headers.contains_key("fail") { StatusCode::BAD_GATEWAY } else { StatusCode::OK };
            let batch_header =
                headers.get("webhook-batch").map_or(&[][..], |value| value.as_bytes());
            (status, [batch_header, &body].concat())
        };
        let layer = VerifyLayer::new(verifier).clock(|| NOW).dedup(seen);
        Self { app: Router::new().route("/hooks", post(handle).layer(layer)), signer }
    }

    fn sign(&self, id: &str, body: &str) -> TestRequest {
        let request = TestRequest::new(body).with_header("content-length", &body.len().to_string());
        request.signed_with(id, NOW, &self.signer)
    }

    /// Signs a batch of the wire contract. Each event is its id and its payload.
    fn sign_batch(&self, events: &[(&str, &str)], is_json: bool) -> TestRequest {
        let (ids, payloads): (Vec<_>, Vec<_>) = events.iter().copied().unzip();
        let body = if is_json { format!("[{}]", payloads.join(",")) } else { payloads.concat() };
        let items = events.iter().map(|(id, payload)| format!("{id}:{}", payload.len()));
        self.sign(&format!("bat_{}", ids.concat()), &body)
            .with_header("webhook-batch", &items.collect::<Vec<_>>().join(","))
    }

    /// Returns what the handler got, which is empty if the layer acknowledged a duplicate.
    async fn deliver(&self, request: &TestRequest) -> String {
        let (status, text) = send_request(&self.app, request).await;
        assert_eq!(status, 200);
        text
    }
}

#[tokio::test]
async fn each_event_of_a_providers_batch_is_handled_once() {
    for (scheme, envelope, event) in [
        (Scheme::gocardless(), r#"{"events": [ @ ], "meta": {"n": [1]}}"#, r#"{"id":"EV#"}"#),
        (Scheme::sendgrid(), "[@]\r\n", r#"{"sg_event_id":"e#,]","tags":["a","b"]}"#),
        (Scheme::hubspot(), "[@]", r#"{"eventId":100,"objectId":"o#","attemptNumber":0}"#),
    ] {
        let build_body = |ids: &str| {
            let events = ids.chars().map(|id| event.replace('#', &id.to_string()));
            envelope.replace('@', &events.collect::<Vec<_>>().join(","))
        };
        let receiver = BatchReceiver::new(scheme, InMemory::default());
        for (sent, handled) in [
            ("ab", "ab"),
            ("ba", ""),
            ("a", ""),
            ("bc", "c"),
            ("dae", "de"),
            ("ff", "f"),
            ("fec", ""),
        ] {
            let expected = if handled.is_empty() { String::new() } else { build_body(handled) };
            assert_eq!(receiver.deliver(&receiver.sign("id", &build_body(sent))).await, expected);
        }
    }
}

#[tokio::test]
async fn each_event_of_a_contract_batch_is_handled_once() {
    for scheme in [Scheme::native(), Scheme::standard(), Scheme::rfc9421()] {
        let receiver = BatchReceiver::new(scheme, InMemory::default());
        for (events, expected) in [
            (&[("a", "1"), ("b", "[2]\n")][..], "a:1,b:4[1,[2]\n]"),
            (&[("b", "[2]\n")], ""),
            // Equal payloads are different events.
            (&[("c", "1"), ("a", "1"), ("d", " 1")], "c:1,d:2[1, 1]"),
            // An id counts only with its payload.
            (&[("a", "9"), ("c", "1")], "a:1[9]"),
        ] {
            assert_eq!(receiver.deliver(&receiver.sign_batch(events, true)).await, expected);
        }
    }
}

#[tokio::test]
async fn an_event_is_recognised_in_a_batch_and_unbatched() {
    let receiver = BatchReceiver::new(Scheme::native(), InMemory::default());
    assert_eq!(receiver.deliver(&receiver.sign("a", "1")).await, "1");
    let batch = receiver.sign_batch(&[("a", "1"), ("b", "2")], true);
    assert_eq!(receiver.deliver(&batch).await, "b:1[2]");
    assert_eq!(receiver.deliver(&receiver.sign("b", "2")).await, "");
}

#[tokio::test]
async fn a_concatenated_batch_is_a_duplicate_or_arrives_whole() {
    let receiver = BatchReceiver::new(Scheme::native(), InMemory::default());
    for (events, expected) in [
        (&[("a", "xx"), ("b", "y")][..], "a:2,b:1xxy"),
        (&[("b", "y")], ""),
        (&[("b", "y"), ("c", "z")], "b:1,c:1yz"),
    ] {
        assert_eq!(receiver.deliver(&receiver.sign_batch(events, false)).await, expected);
    }
}

#[tokio::test]
async fn a_forged_batch_header_cannot_cut_an_event_or_replay_a_signed_id() {
    let receiver = BatchReceiver::new(Scheme::native(), InMemory::default());
    receiver.deliver(&receiver.sign("a", "2")).await;
    for (index, header) in
        ["x:2,a:1,y:2", "a:1", "a:18446744073709551615", "a:-1", "a", ":,"].into_iter().enumerate()
    {
        let request = receiver.sign(&format!("bat_{index}"), "[[1,2,3]]");
        let handled = receiver.deliver(&request.with_header("webhook-batch", header)).await;
        assert_eq!(handled, format!("{header}[[1,2,3]]"));
    }

    let receiver = BatchReceiver::new(Scheme::standard(), InMemory::default());
    let batch = receiver.sign_batch(&[("a", "1")], true);
    assert_eq!(receiver.deliver(&batch).await, "a:1[1]");
    assert_eq!(receiver.deliver(&batch.replace_header("webhook-batch", "z:1")).await, "");
}

#[tokio::test]
async fn events_stay_new_until_a_request_with_them_succeeds() {
    let receiver = BatchReceiver::new(Scheme::native(), InMemory::default());
    let first = receiver.sign_batch(&[("a", "1"), ("b", "2")], true);
    let second = receiver.sign_batch(&[("b", "2"), ("c", "3")], true);
    assert_eq!(send_request(&receiver.app, &first.clone().with_header("fail", "1")).await.0, 502);

    let hanging = first.with_header("hang", "1");
    let mut in_progress = Box::pin(send_request(&receiver.app, &hanging));
    assert_eq!(in_progress.as_mut().now_or_never(), None);
    assert_eq!(send_request(&receiver.app, &second).await.0, 503);
    drop(in_progress);
    assert_eq!(receiver.deliver(&second).await, "b:1,c:1[2,3]");
}

#[tokio::test]
async fn a_store_without_claim_batch_records_whole_batches() {
    struct SingleKeyStore(InMemory);
    impl Seen for SingleKeyStore {
        type Claim = InMemoryClaim;
        type Error = std::convert::Infallible;
        async fn claim(&self, key: DeliveryKey) -> Result<Status<InMemoryClaim>, Self::Error> {
            self.0.claim(key).await
        }
        async fn complete(&self, claim: InMemoryClaim) -> Result<(), Self::Error> {
            self.0.complete(claim).await
        }
    }
    let receiver = BatchReceiver::new(Scheme::native(), SingleKeyStore(InMemory::default()));
    let batch = receiver.sign_batch(&[("a", "1"), ("b", "2")], true);
    assert_eq!(receiver.deliver(&batch).await, "a:1,b:1[1,2]");
    assert_eq!(receiver.deliver(&batch).await, "");
}
