//! Batched delivery: grouping, capacity, serialization and retries.

use hooks_dispatch::{BatchCapacity, BatchSerializer, Bytes, Clock, Reason};
use hooks_verify::{Scheme, Verifier};

use super::*;

test_every_store!(
    a_batch_is_signed_and_lists_its_members,
    only_events_with_equal_content_type_and_headers_share_a_batch,
    capacity_bounds_events_bytes_and_the_header,
    invalid_json_is_sent_unbatched_and_unchanged,
    a_rejected_batch_is_resent_unbatched,
    a_regrouped_retry_has_another_id_and_the_same_members,
    batching_can_be_disabled_or_use_a_custom_serializer,
);

async fn a_batch_is_signed_and_lists_its_members(backend: Backend) {
    let kit = create_kit(&backend).await;
    let endpoint = kit.dispatcher.register(configure_endpoint("a").batched()).await.unwrap();
    let ids = publish_events(&kit.dispatcher, [7, 7, 120].map(create_numbered_event)).await;
    kit.run_until_idle().await;

    let [sent] = &kit.transport.take_sent()[..] else { panic!("not one request") };
    assert_eq!(sent.body, "[7,7,120]");
    let members = format!("{}:1,{}:1,{}:3", ids[0], ids[1], ids[2]);
    assert_eq!(sent.header("webhook-batch"), Some(&*members));
    assert_eq!(sent.header("webhook-event"), Some("count"));
    let verifier = Verifier::new(Scheme::native(), [endpoint.secret()]).unwrap();
    verifier.verify(&sent.headers, &sent.body, kit.clock.now().as_secs()).unwrap();
    assert_eq!(kit.dispatcher.attempts(ids[1]).await.unwrap().len(), 1);

    publish_event(&kit.dispatcher, create_numbered_event(8)).await;
    kit.run_until_idle().await;
    assert_eq!(take_bodies(&kit), ["[8]"]);
}

async fn only_events_with_equal_content_type_and_headers_share_a_batch(backend: Backend) {
    let kit = create_kit(&backend).await;
    register_endpoint(&kit.dispatcher, configure_endpoint("a").batched().ordered()).await;
    let create_typed_event =
        |number, content_type| create_numbered_event(number).content_type(content_type);
    let events = [
        create_typed_event(1, "application/json; charset=utf-8"),
        create_typed_event(2, "application/json; charset=utf-8"),
        create_typed_event(3, "application/ld+JSON"),
        create_typed_event(4, "text/plain"),
        create_typed_event(5, "text/plain"),
        create_typed_event(6, "text/plain").header("x-region", "eu").unwrap(),
        create_numbered_event(7),
        Event::new("other", "8"),
    ];
    publish_events(&kit.dispatcher, events).await;
    kit.run_until_idle().await;
    assert_eq!(kit.transport.sent()[4].header("webhook-event"), None);
    assert_eq!(take_bodies(&kit), ["[1,2]", "[3]", "45", "6", "[7,8]"]);
}

async fn capacity_bounds_events_bytes_and_the_header(backend: Backend) {
    let kit = create_kit(&backend).await;
    register_endpoint(&kit.dispatcher, configure_endpoint("a").batched().ordered()).await;
    let create_event_of_size =
        |bytes: usize| Event::new("text", format!("\"{}\"", "x".repeat(bytes - 2)));
    let take_batch_sizes = || -> Vec<usize> {
        let sent = kit.transport.take_sent();
        let lists = sent.iter().map(|sent| sent.header("webhook-batch").unwrap());
        lists
            .inspect(|list| assert!(list.len() < 8000))
            .map(|list| list.split(',').count())
            .collect()
    };
    publish_events(&kit.dispatcher, vec![create_event_of_size(1000); 200]).await;
    kit.run_until_idle().await;
    assert_eq!(take_batch_sizes(), [128, 72]);

    publish_events(
        &kit.dispatcher,
        [400_000, 400_000, 400_000, 2_000_000, 10].map(create_event_of_size),
    )
    .await;
    kit.run_until_idle().await;
    assert_eq!(take_batch_sizes(), [2, 1, 1, 1]);
}

async fn invalid_json_is_sent_unbatched_and_unchanged(backend: Backend) {
    let kit = create_kit(&backend).await;
    register_endpoint(&kit.dispatcher, configure_endpoint("a").batched().ordered()).await;
    let payloads = ["1", "2,3", "", "4", " 5\r\n"];
    publish_events(&kit.dispatcher, payloads.map(|payload| Event::new("count", payload))).await;
    kit.run_until_idle().await;
    assert_eq!(kit.transport.sent()[1].header("webhook-batch"), None);
    assert_eq!(take_bodies(&kit), ["[1]", "2,3", "", "[4, 5\r\n]"]);
}

async fn a_rejected_batch_is_resent_unbatched(backend: Backend) {
    let kit = create_kit(&backend).await;
    register_endpoint(&kit.dispatcher, configure_endpoint("a").batched().ordered()).await;
    for status in [400, 413, 422] {
        kit.transport.answer_with(move |sent| {
            Answer::status(if parse_numbers(sent).contains(&2) { status } else { 200 })
        });
        let ids = publish_events(&kit.dispatcher, (1..=3).map(create_numbered_event)).await;
        kit.run_until_idle().await;
        assert_eq!(take_bodies(&kit), ["[1,2,3]", "[1]", "[2]", "[3]"]);
        assert_eq!(get_state(&kit, ids[1]).await.reason(), Some(Reason::Rejected));
        assert!(matches!(get_state(&kit, ids[2]).await, DeliveryState::Delivered { .. }));
    }
}

async fn a_regrouped_retry_has_another_id_and_the_same_members(backend: Backend) {
    let kit = create_kit(&backend).await;
    register_endpoint(&kit.dispatcher, configure_endpoint("a").batched().ordered()).await;
    kit.transport.script([Answer::status(500), Answer::status(500)]);
    publish_events(&kit.dispatcher, (1..=2).map(create_numbered_event)).await;
    kit.run_for(2 * MINUTE).await;
    publish_event(&kit.dispatcher, create_numbered_event(3)).await;
    kit.run_for(HOUR).await;

    let sent = kit.transport.sent();
    let header = |index: usize, name| sent[index].header(name).unwrap();
    assert_eq!(take_bodies(&kit), ["[1,2]", "[1,2]", "[1,2,3]"]);
    assert_eq!(header(0, "webhook-delivery"), header(1, "webhook-delivery"));
    assert_ne!(header(0, "webhook-delivery"), header(2, "webhook-delivery"));
    assert!(header(2, "webhook-batch").starts_with(header(0, "webhook-batch")));
}

struct JsonLinesSerializer;

impl BatchSerializer for JsonLinesSerializer {
    fn serialize(&self, events: &[&Event]) -> Bytes {
        events.iter().map(|event| &event.payload[..]).collect::<Vec<_>>().join(&b'\n').into()
    }

    fn content_type<'a>(&'a self, _: &'a str) -> &'a str {
        "application/x-ndjson"
    }
}

async fn batching_can_be_disabled_or_use_a_custom_serializer(backend: Backend) {
    let unbatched_kit = TestKit::with(backend.create_builder().batch_capacity(None)).await.unwrap();
    register_endpoint(&unbatched_kit.dispatcher, configure_endpoint("a").batched().ordered()).await;
    publish_events(&unbatched_kit.dispatcher, (1..=3).map(create_numbered_event)).await;
    unbatched_kit.run_until_idle().await;
    assert_eq!(take_bodies(&unbatched_kit), ["1", "2", "3"]);
    unbatched_kit.worker.shutdown(SECOND).await;

    let capacity = Some(BatchCapacity { events: 2, ..BatchCapacity::default() });
    let builder =
        backend.create_builder().batch_capacity(capacity).batch_serializer(JsonLinesSerializer);
    let json_lines_kit = TestKit::with(builder).await.unwrap();
    publish_events(&json_lines_kit.dispatcher, (1..=3).map(create_numbered_event)).await;
    json_lines_kit.run_until_idle().await;
    assert_eq!(
        json_lines_kit.transport.sent()[0].header("content-type"),
        Some("application/x-ndjson")
    );
    assert_eq!(take_bodies(&json_lines_kit), ["1\n2", "3"]);
}
