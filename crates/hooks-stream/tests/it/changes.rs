//! Subscriptions, notifications and the pump.

use std::time::Duration;

use anyhow::Result;
use futures_util::stream;
use hooks_dispatch::testing::{Answer, Sent, TestKit};
use hooks_dispatch::{DeliveryStatus, EndpointConfig, Policy, Seek};
use hooks_store::testing::Fault;
use hooks_stream::changes::{BaseUrl, Change, Notifier};
use hooks_verify::rfc9421::Rfc9421;
use hooks_verify::{Request, Scheme, Verifier};
use serde_json::{Value, json};

use crate::backend::{Backend, fail_nth_call, select_no_fault};

test_every_store!(subscribers_get_one_document_until_they_are_gone);

fn create_notifier(kit: &TestKit) -> Result<Notifier> {
    Ok(Notifier::new(kit.dispatcher.clone(), BaseUrl::new("https://me:pw@pod.example/al/")?))
}

fn create_change(path: &str) -> Change {
    Change::Created(path.into())
}

fn parse_document(sent: &Sent) -> Value {
    serde_json::from_slice(&sent.body).expect("JSON")
}

async fn subscribers_get_one_document_until_they_are_gone(backend: Backend) -> Result<()> {
    let kit = backend.create_kit(select_no_fault).await?;
    let notifier = create_notifier(&kit)?.policy(Policy::default());
    let other = kit
        .dispatcher
        .register(EndpointConfig::new("https://x.example")?.event_types(["x"]))
        .await?;
    let flaky = notifier.subscribe("/a", "https://flaky.example").await?.id;
    let gone = notifier.subscribe("/", "https://gone.example").await?.id;
    notifier.subscribe("/ab", "https://elsewhere.example").await?;
    assert_eq!(notifier.active_subscriptions().await?, 3);
    let mut status_codes = [503, 200].into_iter();
    kit.transport.answer_with(move |sent| match sent.uri.host() {
        Some("flaky.example") => Answer::status(status_codes.next().unwrap_or(500)),
        _ => Answer::status(410),
    });

    let published = notifier.notify(&create_change("/a/b")).await?;
    kit.run_for(Duration::from_secs(70)).await;

    let outcomes = notifier.outcomes(&published).await?;
    let outcomes: Vec<_> =
        outcomes.iter().map(|outcome| (outcome.id.endpoint, outcome.state.status())).collect();
    assert_eq!(outcomes, [(flaky, DeliveryStatus::Delivered), (gone, DeliveryStatus::Failed)]);
    let sent = kit.transport.sent();
    let id = sent[0].header("x-solid-notification-id").expect("an id");
    assert!(id.starts_with("urn:uuid:") && uuid::Uuid::parse_str(id).is_ok(), "{id}");
    let expected = json!({
        "@context": "https://www.w3.org/ns/activitystreams",
        "id": id,
        "type": "Create",
        "object": "https://pod.example/al/a/b",
        "published": "2030-01-01T00:00:00Z",
    });
    assert_eq!(Vec::from_iter(sent.iter().map(parse_document)), vec![expected; 3]);
    assert_eq!(sent[0].header("content-type"), Some("application/ld+json"));

    assert_eq!(notifier.active_subscriptions().await?, 2);
    assert!(notifier.unsubscribe(flaky).await?);
    assert!(!notifier.unsubscribe(flaky).await? && !notifier.unsubscribe(other.id).await?);
    assert_eq!(notifier.active_subscriptions().await?, 1);
    assert_eq!(notifier.notify(&create_change("/a/b")).await?.endpoints, []);
    Ok(())
}

#[tokio::test]
async fn a_predicate_selects_among_matching_subscriptions() -> Result<()> {
    let kit = TestKit::new().await?;
    let notifier = create_notifier(&kit)?;
    let reader = notifier.subscribe("/a", "https://reader.example").await?;
    notifier.subscribe("/a", "https://stranger.example").await?;
    notifier.subscribe("/b", "https://reader.example").await?;

    let change = create_change("/a");
    let published =
        notifier.notify_where(&change, |item| item.config.url == reader.config.url).await?;
    assert_eq!(published.endpoints, [reader.id]);
    Ok(())
}

#[tokio::test]
async fn a_path_becomes_part_of_a_url_however_it_is_written() -> Result<()> {
    let kit = TestKit::new().await?;
    let notifier = create_notifier(&kit)?;
    notifier.subscribe("my files", "https://app.example").await?;

    for path in ["/my files/\"é\"?#\n", "my%20files/%22%C3%A9%22%3F%23%0A"] {
        notifier.notify(&create_change(path)).await?;
        kit.run_until_idle().await;
        let object = parse_document(&kit.transport.take_sent()[0])["object"].take();
        assert_eq!(object, "https://pod.example/al/my%20files/%22%C3%A9%22%3F%23%0A");
    }
    assert!(BaseUrl::new("pod.example").is_err() && BaseUrl::new("https://a.example/?b").is_err());
    Ok(())
}

#[tokio::test]
async fn a_subscriber_that_hangs_stalls_neither_the_pump_nor_the_others() -> Result<()> {
    let kit = TestKit::new().await?;
    let notifier = create_notifier(&kit)?;
    notifier.subscribe("/", "https://slow.example").await?;
    kit.dispatcher.register(notifier.subscription("/", "https://quick.example")?.ordered()).await?;
    let is_slow = |sent: &Sent| sent.uri.host() == Some("slow.example");
    kit.transport
        .answer_with(move |item| if is_slow(item) { Answer::hang() } else { Answer::status(200) });

    let (changes, channel) = tokio::sync::mpsc::channel(1);
    let storage = async move {
        for kind in [Change::Created, Change::Updated, Change::Deleted].repeat(100) {
            changes.send(kind("/a".into())).await?;
        }
        changes.send(create_change(&"long".repeat(600))).await
    };
    let (pumped, sent) = tokio::join!(notifier.pump_channel(channel), storage);
    let pumped = sent.map(|()| pumped)??;
    assert_eq!((pumped.published, pumped.refused), (300, 1));

    kit.run_until_idle().await;
    let fast_requests = kit.transport.sent().into_iter().filter(|sent| !is_slow(sent));
    let types: Vec<_> = fast_requests.map(|sent| parse_document(&sent)["type"].take()).collect();
    assert_eq!(types, ["Create", "Update", "Delete"].repeat(100));
    Ok(())
}

#[tokio::test]
async fn the_pump_retries_a_failing_store_and_publishes_nothing_twice() -> Result<()> {
    for fault in [(|| Fault::Reject) as fn() -> _, || Fault::LoseReply] {
        let kit =
            Backend::create_in_memory().await.create_kit(fail_nth_call(1, "append", fault)).await?;
        let notifier = create_notifier(&kit)?;
        let mut pump = std::pin::pin!(notifier.pump(stream::iter(["/a", "/b"].map(create_change))));
        let pumped = loop {
            tokio::select! {
                pumped = &mut pump => break pumped?,
                () = tokio::task::yield_now() => kit.clock.advance(Duration::from_millis(50)),
            }
        };
        assert_eq!(pumped.published, 2);
        assert_eq!(kit.dispatcher.events(Seek::oldest(9)).await?.len(), 2);
    }
    Ok(())
}

#[tokio::test]
async fn the_solid_preset_signs_every_attempt_as_its_receivers_expect() -> Result<()> {
    let kit = TestKit::new().await?;
    let scheme = Scheme::from(Rfc9421::default().key_ids(["https://pod.example/key"])?);
    let key = scheme.new_private_key(&[7; 32]).expect("a key");
    let notifier = create_notifier(&kit)?.solid("https://pod.example/key", key);
    let subscriber = notifier.subscribe("/", "https://app.example/inbox?a=%2F").await?;
    kit.transport.answer_with(|_| Answer::status(404));

    notifier.notify(&Change::Deleted("/a".into())).await?;
    kit.run_for(Duration::from_secs(8)).await;

    let sent = kit.transport.sent();
    let verifier = Verifier::new(scheme, subscriber.public_key())?;
    assert_eq!(sent.len(), 5, "the exponential policy makes five attempts within 7.5 s");
    for Sent { at, uri, headers, body, .. } in &sent {
        let input = format!(
            "sig1=(\"@method\" \"@target-uri\" \"content-type\" \"content-digest\" \"date\" \
             \"x-solid-notification-id\");created={};keyid=\"https://pod.example/key\";\
             alg=\"ed25519\"",
            at.as_secs()
        );
        assert_eq!(headers["signature-input"], input);
        let request = Request { method: "POST", url: &uri.to_string(), headers };
        verifier.verify(request, body, at.as_secs())?;
    }
    Ok(())
}
