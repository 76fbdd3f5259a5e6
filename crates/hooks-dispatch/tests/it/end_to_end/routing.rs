//! Routing of events to endpoints.

use hooks_dispatch::{Dispatcher, EndpointId, Error, Event, Seek};

use super::fixture::{TestFixture, create_event, expect_one, get_only_delivery, get_sorted_paths};
use crate::backend::Backend;

test_every_store!(
    events_are_routed_by_type_and_topic,
    an_event_that_matches_no_endpoint_is_stored,
    publishing_to_one_endpoint_ignores_its_filter,
    publish_all_returns_a_result_for_each_event_in_order,
    a_change_on_one_node_routes_the_next_event_on_another,
    a_url_changed_on_another_node_gets_the_next_event,
);

async fn events_are_routed_by_type_and_topic(backend: Backend) {
    let fixture = TestFixture::new(&backend).await;
    for config in [
        fixture.configure_endpoint("/all"),
        fixture.configure_endpoint("/paid").event_types(["order.paid"]),
        fixture.configure_endpoint("/orders").event_types(["order.*", "order.paid"]),
        fixture.configure_endpoint("/a").topics(["/a"]),
        fixture.configure_endpoint("/below-a").topics(["/a/"]),
        fixture.configure_endpoint("/root").topics(["/"]),
        fixture.configure_endpoint("/users-in-a").event_types(["user.*"]).topics(["/a"]),
    ] {
        fixture.dispatcher.register(config).await.unwrap();
    }
    for (event_type, topics, expected) in [
        ("order.paid", &[][..], &["/all", "/orders", "/paid"][..]),
        ("order.line.added", &[], &["/all", "/orders"]),
        ("orders.paid", &[], &["/all"]),
        ("ping", &["/a"], &["/a", "/all", "/root"]),
        ("ping", &["/ab"], &["/all", "/root"]),
        ("ping", &["/z", "/a/b", "/a/c"], &["/a", "/all", "/below-a", "/root"]),
        ("user.added", &["/a"], &["/a", "/all", "/root", "/users-in-a"]),
        ("user.added", &["/b"], &["/all", "/root"]),
    ] {
        let event = topics.iter().copied().fold(Event::new(event_type, "{}"), Event::topic);
        let published = fixture.dispatcher.publish(event).await.unwrap();
        assert_eq!(
            get_sorted_paths(&fixture.run_until_idle().await),
            expected,
            "{event_type} in {topics:?}"
        );
        assert_eq!(published.endpoints.len(), expected.len());
    }
}

async fn an_event_that_matches_no_endpoint_is_stored(backend: Backend) {
    let fixture = TestFixture::new(&backend).await;
    let published = fixture.dispatcher.publish(create_event().uid("lonely")).await.unwrap();
    fixture.register_endpoint("/too-late").await;

    assert!(fixture.run_until_idle().await.is_empty());
    assert_eq!(fixture.dispatcher.outcomes(&published).await.unwrap(), []);
    assert_eq!(fixture.dispatcher.find_event("lonely").await.unwrap(), Some(published.id));
}

async fn publishing_to_one_endpoint_ignores_its_filter(backend: Backend) {
    let fixture = TestFixture::new(&backend).await;
    fixture.register_endpoint("/all").await;
    let users = fixture.configure_endpoint("/users").event_types(["user.*"]);
    let users = fixture.dispatcher.register(users).await.unwrap().id;
    fixture.dispatcher.publish_to(users, create_event()).await.unwrap();
    assert_eq!(get_sorted_paths(&fixture.run_until_idle().await), ["/users"]);

    fixture.dispatcher.disable_endpoint(users).await.unwrap();
    let rejected = fixture.dispatcher.publish_to(users, create_event()).await;
    assert!(matches!(rejected, Err(Error::NotEnabled(id)) if id == users));
}

async fn publish_all_returns_a_result_for_each_event_in_order(backend: Backend) {
    let fixture = TestFixture::new(&backend).await;
    fixture.register_endpoint("/").await;
    // Enough for several commits.
    let is_invalid = |n| n % 500 == 0;
    let events = (0..2500).map(|n| Event::new(if is_invalid(n) { "" } else { "n" }, n.to_string()));
    let results = fixture.dispatcher.publish_all(events).await;
    assert_eq!(results.len(), 2500);

    let mut expected = Vec::new();
    for (n, result) in results.into_iter().enumerate() {
        assert_eq!(matches!(result, Err(Error::Invalid(_))), is_invalid(n), "{n}: {result:?}");
        expected
            .extend(result.map(|published| (get_only_delivery(&published), n.to_string().into())));
    }
    let mut arrived: Vec<_> = fixture
        .run_until_idle()
        .await
        .into_iter()
        .map(|request| (request.get_delivery_id(), request.body))
        .collect();
    arrived.sort();
    assert!(
        arrived == expected,
        "{} of {} arrived, or not as published",
        arrived.len(),
        expected.len()
    );
    assert_eq!(fixture.dispatcher.events(Seek::oldest(usize::MAX)).await.unwrap().len(), 1000);
    assert!(fixture.dispatcher.publish_all([]).await.is_empty());
}

/// The clock does not advance, so no cache entry expires.
async fn a_change_on_one_node_routes_the_next_event_on_another(backend: Backend) {
    async fn publish_and_get_endpoints(node: &Dispatcher) -> Vec<EndpointId> {
        node.publish(create_event()).await.unwrap().endpoints
    }
    let fixture = TestFixture::new(&backend).await;
    let local_node = &fixture.dispatcher;
    let remote_node = &fixture.build_other_node(&backend).await;
    assert_eq!(publish_and_get_endpoints(remote_node).await, []);

    let id = fixture.register_endpoint("/").await.id;
    assert_eq!(publish_and_get_endpoints(remote_node).await, [id]);
    local_node.disable_endpoint(id).await.unwrap();
    assert_eq!(publish_and_get_endpoints(remote_node).await, []);
    local_node.enable_endpoint(id).await.unwrap();
    assert_eq!(publish_and_get_endpoints(remote_node).await, [id]);
    for (event_type_filter, expected) in [("user.*", vec![]), ("order.*", vec![id])] {
        let narrowed = local_node.update_endpoint(id, |config| {
            config.filter.event_types = vec![event_type_filter.into()];
            Ok(())
        });
        narrowed.await.unwrap();
        assert_eq!(publish_and_get_endpoints(remote_node).await, expected);
    }
    local_node.remove_endpoint(id).await.unwrap();
    assert_eq!(publish_and_get_endpoints(remote_node).await, []);
}

async fn a_url_changed_on_another_node_gets_the_next_event(backend: Backend) {
    let fixture = TestFixture::new(&backend).await;
    let other = fixture.build_other_node(&backend).await;
    let id = fixture.register_endpoint("/0").await.id;
    for (n, publisher) in [&fixture.dispatcher, &other].into_iter().cycle().take(6).enumerate() {
        let path = format!("/{n}");
        let update = other.update_endpoint(id, |config| {
            config.url = fixture.receiver.url(&path).parse()?;
            Ok(())
        });
        update.await.unwrap();
        publisher.publish(create_event()).await.unwrap();
        assert_eq!(expect_one(fixture.run_until_idle().await).uri.path(), path);
    }
}
