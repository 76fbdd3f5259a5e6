//! The request on the wire, and the stored part of the response.

use std::convert::Infallible;
use std::time::Duration;

use axum::body::Body;
use futures_util::stream;
use hooks_dispatch::testing::TestKit;
use hooks_dispatch::{
    Bytes, DeliveryState, EndpointConfig, Event, HeaderName, HeaderNames, HeaderValue, Reason,
    Signing, StatusCode,
};
use hooks_verify::{Scheme, Verifier};

use super::fixture::{TestFixture, create_event, expect_one, get_only_delivery, get_sorted_paths};
use crate::backend::Backend;

test_every_store!(
    a_request_follows_the_wire_contract,
    payloads_arrive_byte_for_byte_on_every_attempt,
    any_response_body_is_accepted_and_its_prefix_is_stored,
    a_redirect_is_recorded_and_not_followed,
    a_pasted_url_keeps_its_query_and_its_credentials_become_basic_auth,
    custom_headers_are_sent_and_endpoint_headers_take_precedence,
    the_contracts_headers_can_be_renamed,
    requests_are_unsigned_only_when_configured,
);

async fn a_request_follows_the_wire_contract(backend: Backend) {
    let fixture = TestFixture::new(&backend).await;
    let endpoint = fixture.register_endpoint("/hooks?x=%2F").await;
    let id = fixture.publish(create_event()).await;

    let request = expect_one(fixture.run_until_idle().await);
    assert_eq!(format!("{} {}", request.method, request.uri), "POST /hooks?x=%2F");
    assert_eq!(request.get_header("content-type"), "application/json");
    assert_eq!(request.get_header("webhook-event"), "order.paid");
    assert_eq!(request.get_delivery_id(), id);
    assert!(request.get_header("user-agent").starts_with("hooks/"));
    assert!(request.is_signed_with(endpoint.secret(), fixture.now()));
    let prefix = format!("t={},v1=", fixture.now().as_secs());
    let hex = request.get_header("webhook-signature").strip_prefix(&prefix).unwrap();
    assert!(hex.len() == 64 && hex.bytes().all(|digit| b"0123456789abcdef".contains(&digit)));
}

async fn payloads_arrive_byte_for_byte_on_every_attempt(backend: Backend) {
    let fixture = TestFixture::new(&backend).await;
    let endpoint = fixture.register_endpoint("/").await;
    // Published on another node, so that even the first attempt is read from the store.
    let publisher = fixture.build_other_node(&backend).await;
    let payloads: [Bytes; 4] = [
        "{\"b\":1, \"a\":1.0,\"n\":18446744073709551616,\"z\":\"\\u0000\"}\r\n".into(),
        Bytes::new(),
        Bytes::from_static(b"\xff\xfe\x00"),
        (0..=255).cycle().take(4 << 20).collect(),
    ];
    for payload in payloads {
        fixture.receiver.respond_with_status(500);
        let event = Event::new("blob", payload.clone()).content_type("application/x-blob; v=1");
        publisher.publish(event).await.unwrap();
        let first = expect_one(fixture.run_until_idle().await);
        fixture.receiver.respond_with_status(200);
        let retry =
            expect_one(fixture.run_at(fixture.get_due_time(first.get_delivery_id()).await).await);

        for request in [first, retry] {
            assert!(request.body == payload, "{} bytes were altered", payload.len());
            assert_eq!(request.get_header("content-type"), "application/x-blob; v=1");
            assert!(request.is_signed_with(endpoint.secret(), fixture.now()));
        }
    }
}

async fn any_response_body_is_accepted_and_its_prefix_is_stored(backend: Backend) {
    fn build_response_body(request: &[u8]) -> Body {
        let endless = stream::repeat(Ok::<_, Infallible>(Bytes::from_static(&[b'e'; 1000])));
        match request {
            b"huge" => vec![b'h'; 10_000_000].into(),
            b"endless" => Body::from_stream(endless),
            echoed => echoed.to_vec().into(),
        }
    }
    let fixture = TestFixture::new(&backend).await;
    fixture.receiver.respond_with(|request| Some(build_response_body(&request.body)));
    fixture.register_endpoint("/").await;
    let gzip = b"\x1f\x8b\x08\0\0\0\0\0\0\x03\xcb\xcf\x06\0\x47\xdd\xdc\x79\x02\0\0\0";
    let cases: [(&[u8], &[u8]); 6] = [
        (b"ok\0", b"ok\0"),
        (b"\xff\xfe", b"\xff\xfe"),
        (gzip, gzip),
        (b"", b""),
        (b"huge", &[b'h'; 4096]),
        (b"endless", &[b'e'; 4096]),
    ];
    // Published together, so that an outcome that a store cannot save would fail the whole batch.
    let published =
        fixture.dispatcher.publish_all(cases.map(|(payload, _)| Event::new("ask", payload))).await;
    assert_eq!(fixture.run_until_idle().await.len(), cases.len());

    for (published, (_, expected_body)) in published.into_iter().zip(cases) {
        let id = get_only_delivery(&published.unwrap());
        assert_eq!(fixture.get_state(id).await, DeliveryState::Delivered { at: fixture.now() });
        assert_eq!(fixture.get_response(id).await.body, expected_body);
    }
    assert!(fixture.run_after(Duration::from_hours(1)).await.is_empty());
}

async fn a_redirect_is_recorded_and_not_followed(backend: Backend) {
    let fixture = TestFixture::new(&backend).await;
    fixture.register_endpoint("/old").await;
    for status in [StatusCode::FOUND, StatusCode::TEMPORARY_REDIRECT] {
        fixture.receiver.respond_with(move |_| Some((status, [("location", "/new")])));
        let id = fixture.publish(create_event()).await;

        assert_eq!(get_sorted_paths(&fixture.run_until_idle().await), ["/old"]);
        let dropped = DeliveryState::Dropped { at: fixture.now(), reason: Reason::Rejected };
        assert_eq!(fixture.get_state(id).await, dropped);
        assert_eq!(fixture.get_response(id).await.location.as_deref(), Some("/new"));
    }
}

async fn a_pasted_url_keeps_its_query_and_its_credentials_become_basic_auth(backend: Backend) {
    let kit = TestKit::with(backend.create_builder()).await.unwrap();
    let config = EndpointConfig::new(" https://user:p%40ss@bücher.example/h?x=%2F\r\n").unwrap();
    kit.dispatcher.register(config).await.unwrap();
    kit.dispatcher.publish(create_event()).await.unwrap();
    kit.run_until_idle().await;

    let sent = expect_one(kit.transport.sent());
    assert_eq!(sent.uri, "https://xn--bcher-kva.example/h?x=%2F");
    assert_eq!(sent.header("authorization"), Some("Basic dXNlcjpwQHNz"));
}

async fn custom_headers_are_sent_and_endpoint_headers_take_precedence(backend: Backend) {
    let fixture = TestFixture::with_builder(
        backend.create_builder().user_agent(HeaderValue::from_static("shop/1")),
    )
    .await;
    let config = fixture.configure_endpoint("/").header("X-Team", "endpoint").unwrap();
    fixture.dispatcher.register(config).await.unwrap();
    let publisher = fixture.build_other_node(&backend).await;

    let traced =
        create_event().header("x-team", "event").unwrap().header("X-Trace", "a, \"b\"").unwrap();
    publisher.publish(traced).await.unwrap();
    let request = expect_one(fixture.run_until_idle().await);
    assert_eq!(expect_one(request.headers.get_all("x-team").iter().collect()), "endpoint");
    assert_eq!(request.get_header("x-trace"), "a, \"b\"");
    assert_eq!(request.get_header("user-agent"), "shop/1");

    publisher.publish(create_event().header("User-Agent", "own/2").unwrap()).await.unwrap();
    let request = expect_one(fixture.run_until_idle().await);
    assert_eq!(expect_one(request.headers.get_all("user-agent").iter().collect()), "own/2");
}

async fn the_contracts_headers_can_be_renamed(backend: Backend) {
    let names = HeaderNames {
        signature: HeaderName::from_static("acme-signature"),
        event: HeaderName::from_static("acme-event"),
        delivery: HeaderName::from_static("acme-delivery"),
        ..HeaderNames::default()
    };
    let fixture = TestFixture::with_builder(backend.create_builder().header_names(names)).await;
    let endpoint = fixture.register_endpoint("/").await;
    let id = fixture.publish(create_event()).await;

    let request = expect_one(fixture.run_until_idle().await);
    assert_eq!(request.get_header("acme-event"), "order.paid");
    assert_eq!(request.get_header("acme-delivery"), id.to_string());
    assert!(request.headers.keys().all(|name| !name.as_str().starts_with("webhook-")));
    let scheme = Scheme::native().signature_header("Acme-Signature").unwrap();
    let verifier = Verifier::new(scheme, [endpoint.secret()]).unwrap();
    verifier.verify(&request.headers, &request.body, fixture.now().as_secs()).unwrap();

    let forged = create_event().header("Acme-Signature", "t=1").unwrap();
    assert!(fixture.dispatcher.publish(forged).await.is_err());
    let forged = fixture.configure_endpoint("/").header("Acme-Event", "other").unwrap();
    assert!(fixture.dispatcher.register(forged).await.is_err());
}

async fn requests_are_unsigned_only_when_configured(backend: Backend) {
    let fixture = TestFixture::new(&backend).await;
    let config = fixture.configure_endpoint("/").signing(Signing::DangerousUnsigned);
    let endpoint = fixture.dispatcher.register(config).await.unwrap().id;
    let id = fixture.publish(create_event()).await;
    let request = expect_one(fixture.run_until_idle().await);
    assert_eq!(request.get_delivery_id(), id);
    assert!(!request.headers.contains_key("webhook-signature"));

    // Clearing the secret generates a new one.
    let signed = fixture.dispatcher.update_endpoint(endpoint, |config| {
        (config.signing, config.secret) = (Signing::Native, None);
        Ok(())
    });
    let signed = signed.await.unwrap();
    fixture.publish(create_event()).await;
    assert!(
        expect_one(fixture.run_until_idle().await).is_signed_with(signed.secret(), fixture.now())
    );
}
