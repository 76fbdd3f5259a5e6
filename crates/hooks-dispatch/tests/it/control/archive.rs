//! History records the state at the time of an event, regardless of later changes.

use hooks_dispatch::{AttemptScope, Error, Repair, Seek, Why};
use hooks_store::testing::Fault;

use super::*;

test_every_store!(
    an_attempt_keeps_its_url_through_changes_and_removal,
    why_is_unaffected_by_later_changes,
    an_event_for_chosen_endpoints_is_not_missed_by_others,
    the_archive_is_retained_as_long_as_the_events,
    progress_is_the_share_of_events_examined,
);

async fn set_url(dispatcher: &Dispatcher, endpoint: EndpointId, url: &str) {
    let change = |config: &mut EndpointConfig| {
        config.url = url.parse()?;
        Ok(())
    };
    dispatcher.update_endpoint(endpoint, change).await.unwrap();
}

async fn list_attempt_urls(dispatcher: &Dispatcher, endpoint: EndpointId) -> Vec<String> {
    let scope = AttemptScope::Endpoint(endpoint);
    let mut urls = Vec::new();
    for attempt in dispatcher.attempts_in(scope, None, Seek::oldest(9)).await.unwrap() {
        urls.push(dispatcher.get_attempt_url(&attempt).await.unwrap().unwrap().expose().to_owned());
    }
    urls
}

async fn an_attempt_keeps_its_url_through_changes_and_removal(backend: Backend) {
    let kit = create_kit(&backend).await;
    let dispatcher = &kit.dispatcher;
    let endpoint = register_endpoint(dispatcher, configure_endpoint("a").label("Shop")).await;
    for url in ["https://user:password@b.example/", "https://a.example/hook"] {
        publish_event(dispatcher, create_numbered_event(0)).await;
        kit.run_until_idle().await;
        set_url(dispatcher, endpoint, url).await;
    }
    set_url(dispatcher, endpoint, "https://c.example/").await;
    publish_event(dispatcher, create_numbered_event(0)).await;
    kit.run_until_idle().await;
    let expected = ["https://a.example/hook", "https://b.example/", "https://c.example/"];
    assert_eq!(list_attempt_urls(dispatcher, endpoint).await, expected);
    assert_eq!(dispatcher.find_removed_endpoint(endpoint).await.unwrap(), None);

    dispatcher.remove_endpoint(endpoint).await.unwrap();
    assert_eq!(list_attempt_urls(dispatcher, endpoint).await, expected);
    let removed = dispatcher.find_removed_endpoint(endpoint).await.unwrap().unwrap();
    assert_eq!((&*removed.label, removed.url.expose()), ("Shop", "https://c.example/"));

    let other = dispatcher.tenant("other");
    register_endpoint(&other, configure_endpoint("d")).await;
    assert_eq!(other.find_removed_endpoint(endpoint).await.unwrap(), None);
    let listed = other.deliveries_to(endpoint, None, Seek::oldest(1)).await;
    assert!(matches!(listed, Err(Error::UnknownEndpoint(_))));
}

async fn why_is_unaffected_by_later_changes(backend: Backend) {
    let kit = create_kit(&backend).await;
    let dispatcher = &kit.dispatcher;
    let publish_type = async |name| dispatcher.publish(Event::new(name, "{}")).await.unwrap().id;
    let before_registration = publish_type("b").await;
    let endpoint = register_endpoint(dispatcher, configure_endpoint("a").event_types(["a"])).await;
    let filtered_out = publish_type("b").await;
    dispatcher.disable_endpoint(endpoint).await.unwrap();
    let while_disabled = publish_type("a").await;

    let expected = [
        (before_registration, Why::RegisteredLater { at: dispatcher.now() }),
        (filtered_out, Why::FilteredOut),
        (while_disabled, Why::Disabled),
    ];
    let assert_unchanged = async || {
        for (event, why) in &expected {
            assert_eq!(&dispatcher.why(*event, endpoint).await.unwrap(), why);
        }
    };
    let swap_filter = |config: &mut EndpointConfig| {
        config.filter.event_types = vec!["b".into()];
        Ok(())
    };
    dispatcher.update_endpoint(endpoint, swap_filter).await.unwrap();
    assert_unchanged().await;
    dispatcher.enable_endpoint(endpoint).await.unwrap();
    assert_unchanged().await;
    dispatcher.remove_endpoint(endpoint).await.unwrap();
    assert_unchanged().await;

    let at = dispatcher.now();
    kit.run_for(SECOND).await;
    let after_removal = publish_type("b").await;
    assert_eq!(dispatcher.why(after_removal, endpoint).await.unwrap(), Why::RemovedEarlier { at });
}

async fn an_event_for_chosen_endpoints_is_not_missed_by_others(backend: Backend) {
    let kit = create_kit(&backend).await;
    let dispatcher = &kit.dispatcher;
    let a = register_endpoint(dispatcher, configure_endpoint("a")).await;
    let b = register_endpoint(dispatcher, configure_endpoint("b")).await;
    let test = dispatcher.publish_test(a, create_numbered_event(0)).await.unwrap().id;
    let direct = dispatcher.publish_to(a, create_numbered_event(1)).await.unwrap().id;
    dispatcher.publish_where(create_numbered_event(2), |endpoint| endpoint.id == a).await.unwrap();
    dispatcher.disable_endpoint(b).await.unwrap();
    dispatcher.publish_where(create_numbered_event(3), |endpoint| endpoint.id == b).await.unwrap();
    dispatcher.enable_endpoint(b).await.unwrap();
    kit.run_until_idle().await;

    for sent in kit.transport.take_sent() {
        assert_eq!(sent.header("webhook-test"), (sent.body == "0").then_some("true"));
    }
    assert!(dispatcher.event_summary(test).await.unwrap().is_test());
    assert!(!dispatcher.event_summary(direct).await.unwrap().is_test());
    assert_eq!(dispatcher.why(test, b).await.unwrap(), Why::NotSelected);
    dispatcher.repair(b, Repair::send_missed()).await.unwrap();
    kit.run_until_idle().await;
    assert_eq!(take_bodies(&kit), ["3"]);
}

async fn the_archive_is_retained_as_long_as_the_events(backend: Backend) {
    let kit = TestKit::with(backend.create_builder().retention(DAY)).await.unwrap();
    let dispatcher = &kit.dispatcher;
    let endpoint = register_endpoint(dispatcher, configure_endpoint("a")).await;
    publish_event(dispatcher, create_numbered_event(0)).await;
    kit.run_until_idle().await;
    dispatcher.remove_endpoint(endpoint).await.unwrap();

    kit.run_for(DAY / 2).await;
    assert_eq!(list_attempt_urls(dispatcher, endpoint).await, ["https://a.example/hook"]);
    for _ in 0..2 {
        kit.run_for(DAY).await;
    }
    assert_eq!(dispatcher.find_removed_endpoint(endpoint).await.unwrap(), None);
}

async fn progress_is_the_share_of_events_examined(backend: Backend) {
    let has_requeued = SharedFlag::default();
    let flag = has_requeued.clone();
    // Every step after the first fails.
    let node = backend.create_faulty_builder(move |method| {
        let fails = method == "requeue" && flag.is_set();
        if method == "requeue" {
            flag.set(true);
        }
        fails.then_some(Fault::Reject)
    });
    let kit = TestKit::with(node).await.unwrap();
    let dispatcher = &kit.dispatcher;
    dispatcher.publish_all((0..625).map(create_numbered_event)).await;
    // All events are at the start of the task's time range.
    kit.run_for(HOUR).await;
    let endpoint = register_endpoint(dispatcher, configure_endpoint("a").batched()).await;

    let task = dispatcher.repair(endpoint, Repair::send_missed()).await.unwrap();
    kit.run_until_idle().await;
    let task = dispatcher.task(task.id).await.unwrap();
    assert_eq!((task.counts.examined, task.progress()), (500, 0.8));
}
