//! `Dispatcher::why` for each state of a delivery.

use hooks_dispatch::{Error, Policy, Reason, Why};

use super::*;

test_every_store!(
    why_explains_an_event_that_was_not_routed,
    why_follows_a_delivery_to_its_terminal_state,
    why_explains_a_paused_endpoint_and_an_open_breaker,
);

async fn get_why(kit: &TestKit, id: DeliveryId) -> Why {
    kit.dispatcher.why(id.event, id.endpoint).await.unwrap()
}

async fn why_explains_an_event_that_was_not_routed(backend: Backend) {
    let kit = TestKit::with(backend.create_builder().policy(Policy::standard())).await.unwrap();
    let dispatcher = &kit.dispatcher;
    let early = dispatcher.publish(create_numbered_event(0)).await.unwrap().id;
    kit.run_for(SECOND).await;
    let endpoint =
        register_endpoint(dispatcher, configure_endpoint("a").event_types(["count"])).await;
    let publish_unrouted =
        async |event| DeliveryId { event: dispatcher.publish(event).await.unwrap().id, endpoint };
    let now = dispatcher.now();
    assert_eq!(dispatcher.why(early, endpoint).await.unwrap(), Why::RegisteredLater { at: now });
    assert_eq!(
        get_why(&kit, publish_unrouted(Event::new("other", "{}")).await).await,
        Why::FilteredOut
    );

    dispatcher.disable_endpoint(endpoint).await.unwrap();
    let missed = publish_unrouted(create_numbered_event(1)).await;
    assert_eq!(get_why(&kit, missed).await, Why::Disabled);
    dispatcher.enable_endpoint(endpoint).await.unwrap();
    assert_eq!(get_why(&kit, missed).await, Why::Disabled);
    kit.transport.script([Answer::status(410)]);
    publish_event(dispatcher, create_numbered_event(2)).await;
    kit.run_until_idle().await;
    assert_eq!(
        get_why(&kit, publish_unrouted(create_numbered_event(3)).await).await,
        Why::Unavailable { since: now }
    );

    let other = dispatcher.tenant("other");
    let other_endpoint = register_endpoint(&other, configure_endpoint("b")).await;
    assert!(matches!(other.why(early, other_endpoint).await, Err(Error::UnknownEvent(_))));
    assert!(matches!(dispatcher.why(early, other_endpoint).await, Err(Error::UnknownEndpoint(_))));
}

async fn why_follows_a_delivery_to_its_terminal_state(backend: Backend) {
    let kit = create_kit(&backend).await;
    let endpoint = register_endpoint(&kit.dispatcher, configure_endpoint("a")).await;
    let until = kit.dispatcher.now() + HOUR;
    let id = publish_event(&kit.dispatcher, create_numbered_event(0).deliver_at(until)).await;
    assert_eq!(get_why(&kit, id).await, Why::Scheduled { until });
    kit.transport.script([Answer::status(500).after(SECOND), Answer::status(404)]);
    kit.run_for(HOUR).await;
    assert_eq!(get_why(&kit, id).await, Why::Queued { since: until, ordered: false });

    kit.run_for(SECOND).await;
    let Why::Retrying { until: retry, .. } = get_why(&kit, id).await else {
        panic!("not retrying")
    };
    let expected_text = format!(
        "It will be tried again at {retry}. \
         The last attempt, at {until}, got 500 Internal Server Error."
    );
    assert_eq!(get_why(&kit, id).await.to_string(), expected_text);
    kit.dispatcher.disable_endpoint(endpoint).await.unwrap();
    assert_eq!(get_why(&kit, id).await, Why::Held);
    kit.dispatcher.enable_endpoint(endpoint).await.unwrap();
    kit.run_for(HOUR).await;
    let last = kit.dispatcher.attempts(id).await.unwrap().pop();
    assert_eq!(get_why(&kit, id).await, Why::Failed { at: retry, reason: Reason::Rejected, last });

    kit.dispatcher.resend(id).await.unwrap();
    kit.run_until_idle().await;
    kit.dispatcher.remove_endpoint(endpoint).await.unwrap();
    assert_eq!(get_why(&kit, id).await, Why::Delivered { at: kit.dispatcher.now() });
}

async fn why_explains_a_paused_endpoint_and_an_open_breaker(backend: Backend) {
    let kit = create_kit(&backend).await;
    register_endpoint(&kit.dispatcher, configure_endpoint("a")).await;
    kit.transport.script([Answer::status(429).retry_after("30")]);
    publish_event(&kit.dispatcher, create_numbered_event(0)).await;
    kit.run_until_idle().await;
    let paused = publish_event(&kit.dispatcher, create_numbered_event(1)).await;
    assert_eq!(
        get_why(&kit, paused).await,
        Why::Paused { until: kit.dispatcher.now() + 30 * SECOND }
    );

    kit.run_for(HOUR).await;
    respond_always(&kit, Answer::status(500));
    for number in 0..10 {
        publish_event(&kit.dispatcher, create_numbered_event(number)).await;
        kit.run_until_idle().await;
    }
    let behind = publish_event(&kit.dispatcher, create_numbered_event(10)).await;
    let until = kit.dispatcher.now() + 5 * SECOND;
    assert_eq!(get_why(&kit, behind).await, Why::BehindBreaker { until, failures: 10 });
}
