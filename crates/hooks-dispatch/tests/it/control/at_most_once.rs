//! At-most-once delivery: the send intent is stored before the request.

use hooks_dispatch::{FailureKind, Reason};
use hooks_store::testing::Fault;

use super::*;

test_every_store!(
    a_failure_is_not_retried,
    a_crash_after_the_send_intent_leaves_the_outcome_unknown,
    nothing_is_sent_until_the_send_intent_is_confirmed,
    a_request_that_failed_locally_is_retried,
    a_rejected_batch_is_not_sent_again,
);

async fn a_failure_is_not_retried(backend: Backend) {
    let kit = create_kit(&backend).await;
    register_endpoint(&kit.dispatcher, configure_endpoint("a").at_most_once()).await;
    kit.transport.script([Answer::status(503)]);
    let id = publish_event(&kit.dispatcher, create_numbered_event(1)).await;
    kit.run_for(DAY).await;
    assert_eq!(take_bodies(&kit), ["1"]);
    let final_state = get_state(&kit, id).await;
    assert!(matches!(final_state, DeliveryState::DeadLettered { reason: Reason::AtMostOnce, .. }));
}

async fn a_crash_after_the_send_intent_leaves_the_outcome_unknown(backend: Backend) {
    let mut kit = create_kit(&backend).await;
    register_endpoint(&kit.dispatcher, configure_endpoint("a").at_most_once()).await;
    kit.transport.script([Answer::hang(), Answer::hang()]);
    let ids = publish_events(&kit.dispatcher, (1..=3).map(create_numbered_event)).await;
    kit.run_until_idle().await;
    assert_eq!(take_bodies(&kit), ["1", "2"]);
    assert_eq!(get_state(&kit, ids[0]).await, DeliveryState::Delivering);
    assert!(
        matches!(get_state(&kit, ids[2]).await, DeliveryState::Pending { .. }),
        "it has no slot"
    );

    replace_worker(&mut kit).abort().await;
    kit.run_for(20 * SECOND).await;
    assert_eq!(take_bodies(&kit), ["3"]);
    let reason = get_state(&kit, ids[0]).await.reason().unwrap();
    assert_eq!((reason, &*reason.to_string()), (Reason::OutcomeUnknown, "outcome unknown"));
}

async fn nothing_is_sent_until_the_send_intent_is_confirmed(backend: Backend) {
    let is_losing_replies = SharedFlag::default();
    let flag = is_losing_replies.clone();
    let lose_reply =
        move |method| (method == "settle" && flag.is_set()).then_some(Fault::LoseReply);
    let kit = TestKit::with(backend.create_faulty_builder(lose_reply)).await.unwrap();
    register_endpoint(&kit.dispatcher, configure_endpoint("a").at_most_once()).await;
    is_losing_replies.set(true);
    let id = publish_event(&kit.dispatcher, create_numbered_event(1)).await;
    kit.run_for(MINUTE).await;
    assert!(take_bodies(&kit).is_empty());

    is_losing_replies.set(false);
    kit.run_for(MINUTE).await;
    assert_eq!(take_bodies(&kit), ["1"]);
    assert!(matches!(get_state(&kit, id).await, DeliveryState::Delivered { .. }));
}

async fn a_request_that_failed_locally_is_retried(backend: Backend) {
    let kit = create_kit(&backend).await;
    let endpoint = register_endpoint(&kit.dispatcher, configure_endpoint("a").at_most_once()).await;
    kit.transport.script(vec![Answer::failure(FailureKind::Local); 12]);
    let id = publish_event(&kit.dispatcher, create_numbered_event(1)).await;
    kit.run_for(SECOND).await;
    assert_eq!(kit.dispatcher.endpoint(endpoint).await.unwrap().health.consecutive_failures(), 0);
    kit.run_for(3 * SECOND).await;
    assert!(matches!(get_state(&kit, id).await, DeliveryState::Delivered { .. }));
    assert_eq!(kit.dispatcher.attempts(id).await.unwrap().len(), 1);
}

async fn a_rejected_batch_is_not_sent_again(backend: Backend) {
    let kit = create_kit(&backend).await;
    register_endpoint(&kit.dispatcher, configure_endpoint("a").at_most_once().batched()).await;
    kit.transport.script([Answer::status(413)]);
    let ids = publish_events(&kit.dispatcher, (1..=3).map(create_numbered_event)).await;
    kit.run_for(DAY).await;
    assert_eq!(take_bodies(&kit), ["[1,2,3]"]);
    assert_eq!(get_state(&kit, ids[2]).await.reason(), Some(Reason::Rejected));
}
