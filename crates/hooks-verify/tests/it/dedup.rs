//! Delivery keys, and the in-memory store of handled deliveries.

use hooks_verify::dedup::{DeliveryKey, InMemory, Seen, Status};
use hooks_verify::{Scheme, Signer};
use proptest::prelude::*;
use serde_json::json;

use crate::support::{NOW, SECRET, TestRequest, build_verifier};

fn compute_body_key(scheme: Scheme, id: &str, time: i64, body: &str) -> Option<DeliveryKey> {
    let signer = Signer::new(scheme.clone(), [SECRET]).unwrap();
    let request = TestRequest::new(body).signed_with(id, time, &signer);
    let verifier = build_verifier(scheme, SECRET);
    let verified = verifier.verify(request.as_request(), &request.body, NOW).unwrap();
    verifier.delivery_key(&request.headers, &verified)
}

#[test]
fn a_signed_id_is_the_key() {
    for scheme in [Scheme::standard, Scheme::rfc9421, Scheme::twitch] {
        let first = compute_body_key(scheme(), "a", NOW, "1").unwrap();
        assert_eq!(compute_body_key(scheme(), "a", NOW + 9, "2"), Some(first));
        assert_ne!(compute_body_key(scheme(), "b", NOW, "1"), Some(first));
    }
}

#[test]
fn an_unsigned_id_counts_only_with_its_body() {
    for scheme in [Scheme::native, Scheme::github] {
        let first = compute_body_key(scheme(), "a", NOW, "12").unwrap();
        assert_eq!(compute_body_key(scheme(), "a", NOW + 9, "12"), Some(first));
        for (id, body) in [("a", "forged"), ("b", "12"), ("a1", "2")] {
            assert_ne!(compute_body_key(scheme(), id, NOW, body), Some(first));
        }
    }
}

#[test]
fn with_no_id_only_a_unique_body_is_a_key() {
    let first = compute_body_key(Scheme::stripe(), "a", NOW, "1").unwrap();
    assert_eq!(compute_body_key(Scheme::stripe(), "b", NOW + 9, "1"), Some(first));
    assert_ne!(compute_body_key(Scheme::stripe(), "a", NOW, "2"), Some(first));
    assert_eq!(compute_body_key(Scheme::hubspot(), "a", NOW, "1"), None);
}

#[test]
fn every_scheme_but_hubspots_recognises_a_retry() {
    let body = r#"{"webhookTimestamp":1700000000000}"#;
    for scheme in Scheme::all() {
        let secret = scheme.new_secret(&[1; 32]);
        let signer = Signer::new(scheme.clone(), [&secret]).unwrap();
        let verifier =
            build_verifier(scheme.clone(), &signer.public_keys().next().unwrap_or(secret));
        let [first, retry] = [NOW, NOW + 9].map(|time| {
            let request = TestRequest::new(body).signed_with("a", time, &signer);
            let verified = verifier.verify(request.as_request(), &request.body, NOW).unwrap();
            verifier.delivery_key(&request.headers, &verified)
        });
        let name = scheme.name();
        assert_eq!((first.is_some(), first), (name != "hubspot", retry), "{name}");
    }
}

#[tokio::test]
async fn in_memory_store_evicts_the_oldest_key_at_capacity() {
    let keys = ["a", "b", "c"].map(|id| compute_body_key(Scheme::standard(), id, NOW, "").unwrap());
    let seen = InMemory::new(2);
    for key in keys {
        let Ok(Status::New(claim)) = seen.claim(key).await else { panic!("not new") };
        assert!(matches!(seen.claim(key).await, Ok(Status::InProgress)));
        seen.complete(claim).await.unwrap();
    }
    assert!(matches!(seen.claim(keys[0]).await, Ok(Status::New(_))));
    assert!(matches!(seen.claim(keys[1]).await, Ok(Status::Done)));
    assert!(matches!(seen.claim(keys[2]).await, Ok(Status::Done)));
}

/// The key of `request` under any scheme, once it is signed with the delivery id `id`.
fn compute_key(scheme: &Scheme, id: &str, request: TestRequest) -> Option<DeliveryKey> {
    let secret = scheme.new_secret(&[1; 32]);
    let signer = Signer::new(scheme.clone(), [&secret]).unwrap();
    let verifier = build_verifier(scheme.clone(), &signer.public_keys().next().unwrap_or(secret));
    let request = request.signed_with(id, NOW, &signer);
    verifier.delivery_key(
        &request.headers,
        &verifier.verify(request.as_request(), &request.body, NOW).unwrap(),
    )
}

#[test]
fn a_resend_with_another_body_has_the_key_of_its_event() {
    // `#` stands for the event, and `@` for what changes between attempts.
    for (scheme, template) in [
        (Scheme::stripe(), r#"{"data":{"id":"evt_0"}, "id": "evt_#", "pending_webhooks": @}"#),
        (Scheme::paddle(), r#"{"event_id":"evt_#","notification_id":"ntf_@"}"#),
        (Scheme::slack(), r#"{"event_id":"Ev#","authorizations":[{"user_id":"U@"}]}"#),
        (Scheme::square(), r#"{"event_id":"e#","created_at":"@"}"#),
        (Scheme::discord(), r#"{"id":"78#","token":"@"}"#),
        (
            Scheme::gocardless(),
            r#"{"events":[{"id":"EV0"},{"id":"EV#"}],"meta":{"webhook_id":"WB@"}}"#,
        ),
        (Scheme::sendgrid(), r#"[{"sg_event_id":"a"},{"sg_event_id":"b#","timestamp":@}]"#),
        (Scheme::hubspot(), r#"[{"eventId":100,"objectId":#,"attemptNumber":@}]"#),
        (Scheme::linear(), r#"{"data":{"id":"x#"},"webhookTimestamp":170000000@000}"#),
    ] {
        let key = |event: &str, attempt: &str| {
            let body = template.replace('#', event).replace('@', attempt);
            compute_key(&scheme, "a", TestRequest::new(body)).unwrap()
        };
        assert_eq!(key("1", "1"), key("1", "2"), "{}", scheme.name());
        assert_ne!(key("1", "1"), key("2", "1"), "{}", scheme.name());
    }
}

#[test]
fn requests_without_a_usable_event_id_are_never_merged() {
    for (scheme, template) in [
        (Scheme::stripe(), r#"{"id":"cus_1","n":@}"#),
        (Scheme::stripe(), r#"{"data":{"id":"evt_1"},"n":@}"#),
        (Scheme::stripe(), r#"{"note":"\",\"id\":\"evt_1","n":@}"#),
        (Scheme::stripe(), r#"{"id":"evt_1","id":"evt_@"}"#),
        (Scheme::square(), r#"{"event_id":"","n":@}"#),
        (Scheme::square(), r#"{"event_id":null,"n":@}"#),
        (Scheme::slack(), "command=%2Fdeploy&trigger_id=@"),
        (Scheme::gocardless(), r#"{"events":[],"n":@}"#),
        (Scheme::sendgrid(), r#"[{"sg_event_id":"a"},{"n":@}]"#),
    ] {
        let key =
            |n| compute_key(&scheme, "a", TestRequest::new(template.replace('@', n))).unwrap();
        assert_ne!(key("1"), key("2"), "{template}");
    }
    assert_eq!(compute_key(&Scheme::hubspot(), "a", TestRequest::new(r#"[{"objectId":1}]"#)), None);
}

#[test]
fn an_unsigned_event_id_counts_only_with_the_signed_content() {
    let shopify = |delivery, event, topic, body| {
        let request = TestRequest::new(body)
            .with_header("X-Shopify-Event-Id", event)
            .with_header("X-Shopify-Topic", topic);
        compute_key(&Scheme::shopify(), delivery, request).unwrap()
    };
    let first = shopify("a", "1", "orders/create", "{}");
    assert_eq!(shopify("b", "1", "orders/create", "{}"), first);
    assert_ne!(shopify("a", "2", "orders/create", "{}"), first);
    assert_ne!(shopify("a", "1", "orders/paid", "{}"), first);
    assert_ne!(shopify("a", "1", "orders/create", "[]"), first);

    let body = r#"{"webhookTimestamp":1700000000000}"#;
    let linear = |delivery| compute_key(&Scheme::linear(), delivery, TestRequest::new(body));
    assert_ne!(linear("a"), linear("b"));
}

proptest! {
    #[test]
    fn no_other_field_affects_a_stripe_key(text in r#"[\\"{}\[\],: a-z]{0,20}"#) {
        let event = json!({"a": text, "data": [{"id": text}], "id": "evt_1", format!("z{text}"): 1});
        let expected = compute_body_key(Scheme::stripe(), "a", NOW, r#"{"id":"evt_1"}"#);
        prop_assert_eq!(compute_body_key(Scheme::stripe(), "a", NOW, &format!("{event:#}")), expected);
    }

    #[test]
    fn malformed_json_still_has_a_key(body in r#"[{\[][\\"{}\[\],:id]{0,20}[}\]]"#) {
        for scheme in [Scheme::stripe, Scheme::gocardless] {
            prop_assert!(compute_body_key(scheme(), "a", NOW, &body).is_some());
        }
    }
}
