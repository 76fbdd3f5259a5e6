//! `Dispatcher::resend` for finished, unfinished and in-flight deliveries.

use hooks_dispatch::{Error, Repair};
use hooks_store::testing::Fault;

use super::*;

test_every_store!(
    each_resend_in_turn_sends_the_same_bytes,
    the_retry_of_a_resend_is_not_manual,
    an_unfinished_delivery_keeps_one_schedule,
    a_resend_makes_the_head_of_an_ordered_queue_due_now,
    an_endpoint_that_never_had_the_event_gets_it_but_not_early,
    a_resend_outlives_a_settlement_whose_reply_was_lost,
    a_resend_outlives_the_request_of_a_cancelled_delivery,
    another_tenant_an_erased_event_and_a_disabled_endpoint_are_rejected,
);

async fn each_resend_in_turn_sends_the_same_bytes(backend: Backend) {
    let kit = create_kit(&backend).await;
    register_endpoint(&kit.dispatcher, configure_endpoint("a")).await;
    let json = b"{\"b\":1, \"a\":1.0,\"n\":18446744073709551616,\"z\":\"\\u0000\"}\r\n";
    for payload in [&json[..], b"", b"\xff\xfe\x00"] {
        let id = publish_event(&kit.dispatcher, Event::new("bytes", payload)).await;
        for _ in 0..2 {
            kit.run_until_idle().await;
            kit.dispatcher.resend(id).await.unwrap();
        }
        kit.run_until_idle().await;
        let sent = kit.transport.take_sent();
        assert_eq!(Vec::from_iter(sent.iter().map(|sent| &sent.body[..])), [payload; 3]);
        assert_eq!(sent[2].header("webhook-delivery"), Some(&*id.to_string()));
        let attempts = kit.dispatcher.attempts(id).await.unwrap();
        assert_eq!(
            Vec::from_iter(attempts.iter().map(|attempt| attempt.manual)),
            [false, true, true]
        );
        assert_eq!(kit.dispatcher.delivery(id).await.unwrap().attempts, 1);
    }
}

async fn the_retry_of_a_resend_is_not_manual(backend: Backend) {
    let kit = create_kit(&backend).await;
    register_endpoint(&kit.dispatcher, configure_endpoint("a")).await;
    kit.transport.script([200, 500].map(Answer::status));
    let id = publish_event(&kit.dispatcher, create_numbered_event(1)).await;
    kit.run_until_idle().await;
    kit.dispatcher.resend(id).await.unwrap();
    kit.run_for(HOUR).await;
    let attempts = kit.dispatcher.attempts(id).await.unwrap();
    assert_eq!(Vec::from_iter(attempts.iter().map(|attempt| attempt.manual)), [false, true, false]);
}

async fn an_unfinished_delivery_keeps_one_schedule(backend: Backend) {
    let kit = create_kit(&backend).await;
    register_endpoint(&kit.dispatcher, configure_endpoint("a")).await;
    respond_always(&kit, Answer::status(500).after(SECOND));
    let id = publish_event(&kit.dispatcher, create_numbered_event(1)).await;
    kit.run_until_idle().await;
    kit.dispatcher.resend(id).await.unwrap();
    kit.run_for(10 * MINUTE).await;
    assert_eq!(take_bodies(&kit).len(), 3, "it was in flight, so the resend added nothing");

    kit.dispatcher.resend(id).await.unwrap();
    kit.dispatcher.resend(id).await.unwrap();
    kit.run_for(2 * SECOND).await;
    assert_eq!(take_bodies(&kit).len(), 1, "the resend is due immediately");
    kit.run_for(3 * DAY).await;
    assert_eq!(take_bodies(&kit).len(), 6, "the retry schedule restarts once");
}

async fn a_resend_makes_the_head_of_an_ordered_queue_due_now(backend: Backend) {
    let kit = create_kit(&backend).await;
    register_endpoint(&kit.dispatcher, configure_endpoint("a").ordered()).await;
    for delay in [SECOND, 30 * SECOND] {
        kit.transport.script([Answer::status(500)]);
        let ids = publish_events(&kit.dispatcher, (1..=3).map(create_numbered_event)).await;
        kit.run_for(delay).await;
        kit.dispatcher.resend(ids[0]).await.unwrap();
        kit.run_until_idle().await;
        assert_eq!(take_bodies(&kit), ["1", "1", "2", "3"], "after {delay:?}");
    }
}

async fn an_endpoint_that_never_had_the_event_gets_it_but_not_early(backend: Backend) {
    let kit = create_kit(&backend).await;
    let later = create_numbered_event(2).deliver_at(kit.dispatcher.now() + HOUR);
    let events = kit.dispatcher.publish_all([create_numbered_event(1), later]).await;
    let endpoint =
        register_endpoint(&kit.dispatcher, configure_endpoint("a").event_types(["other"])).await;
    for event in events {
        kit.dispatcher.resend(DeliveryId { event: event.unwrap().id, endpoint }).await.unwrap();
    }
    kit.run_for(59 * MINUTE).await;
    assert_eq!(take_bodies(&kit), ["1"]);
    kit.run_for(MINUTE).await;
    assert_eq!(take_bodies(&kit), ["2"]);
}

async fn a_resend_outlives_a_settlement_whose_reply_was_lost(backend: Backend) {
    let is_losing_replies = SharedFlag::default();
    let flag = is_losing_replies.clone();
    let lose_reply =
        move |method| (method == "settle" && flag.is_set()).then_some(Fault::LoseReply);
    let kit = TestKit::with(backend.create_faulty_builder(lose_reply)).await.unwrap();
    register_endpoint(&kit.dispatcher, configure_endpoint("a")).await;
    is_losing_replies.set(true);
    let id = publish_event(&kit.dispatcher, create_numbered_event(1)).await;
    kit.run_for(SECOND).await;
    kit.dispatcher.resend(id).await.unwrap();
    kit.run_for(10 * SECOND).await;
    is_losing_replies.set(false);
    kit.run_for(10 * SECOND).await;
    assert_eq!(take_bodies(&kit), ["1", "1"]);
    assert_eq!(kit.dispatcher.attempts(id).await.unwrap().len(), 2);
}

async fn a_resend_outlives_the_request_of_a_cancelled_delivery(backend: Backend) {
    let kit = create_kit(&backend).await;
    let endpoint = register_endpoint(&kit.dispatcher, configure_endpoint("a")).await;
    kit.transport.script([Answer::status(200).after(5 * SECOND)]);
    let id = publish_event(&kit.dispatcher, create_numbered_event(1)).await;
    kit.run_for(SECOND).await;
    kit.dispatcher.repair(endpoint, Repair::cancel()).await.unwrap();
    kit.run_for(SECOND).await;
    kit.dispatcher.resend(id).await.unwrap();
    kit.run_for(SECOND).await;
    assert_eq!(take_bodies(&kit), ["1"], "one request at a time for a delivery");
    kit.run_for(5 * SECOND).await;
    assert_eq!(take_bodies(&kit), ["1"]);
    assert!(matches!(get_state(&kit, id).await, DeliveryState::Delivered { .. }));
}

async fn another_tenant_an_erased_event_and_a_disabled_endpoint_are_rejected(backend: Backend) {
    let kit = create_kit(&backend).await;
    let owner = &kit.dispatcher;
    let other = kit.dispatcher.tenant("other");
    let endpoint = register_endpoint(owner, configure_endpoint("a")).await;
    let other_endpoint = register_endpoint(&other, configure_endpoint("b")).await;
    let id = publish_event(owner, create_numbered_event(1)).await;
    kit.run_until_idle().await;

    assert!(matches!(other.resend(id).await, Err(Error::UnknownEndpoint(_))));
    let cross_tenant_id = DeliveryId { endpoint: other_endpoint, ..id };
    assert!(matches!(other.resend(cross_tenant_id).await, Err(Error::UnknownEvent(_))));
    assert!(matches!(owner.resend(cross_tenant_id).await, Err(Error::UnknownEndpoint(_))));
    owner.erase_payload(id.event).await.unwrap();
    assert!(matches!(owner.resend(id).await, Err(Error::Erased(_))));
    let task = owner.repair(endpoint, Repair::replay(None)).await.unwrap();
    assert_eq!(owner.wait_for_task(task.id).await.unwrap().counts.changed, 0);
    owner.disable_endpoint(endpoint).await.unwrap();
    assert!(matches!(owner.resend(id).await, Err(Error::NotEnabled(_))));
    kit.run_until_idle().await;
    assert_eq!(take_bodies(&kit), ["1"]);
}
