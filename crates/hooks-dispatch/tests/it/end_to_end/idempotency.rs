//! Publishing the same event twice.

use futures_util::future::join_all;
use hooks_dispatch::{Error, Event, Seek};

use super::fixture::{TestFixture, create_event, expect_one, get_sorted_paths};
use crate::backend::Backend;

test_every_store!(
    concurrent_publishes_with_one_key_make_one_event,
    two_tenants_may_use_the_same_key,
    a_key_with_another_payload_or_type_is_a_conflict,
    a_duplicate_returns_the_original_routing_and_sends_nothing,
    an_event_uid_is_unique,
);

fn create_keyed_event() -> Event {
    create_event().idempotency_key("order-42")
}

async fn concurrent_publishes_with_one_key_make_one_event(backend: Backend) {
    let fixture = TestFixture::new(&backend).await;
    let endpoint = fixture.register_endpoint("/").await.id;
    let nodes = [fixture.dispatcher.clone(), fixture.build_other_node(&backend).await];
    let results = join_all((0..32).map(|n| nodes[n % 2].publish(create_keyed_event()))).await;
    let results: Vec<_> = results.into_iter().map(Result::unwrap).collect();

    let stored = expect_one(fixture.dispatcher.events(Seek::oldest(99)).await.unwrap());
    assert!(results.iter().all(|item| item.id == stored.id && item.endpoints == [endpoint]));
    assert_eq!(results.iter().filter(|item| !item.duplicate).count(), 1);
    expect_one(fixture.run_until_idle().await);
}

async fn two_tenants_may_use_the_same_key(backend: Backend) {
    let fixture = TestFixture::new(&backend).await;
    for name in ["/acme", "/zeta"] {
        let tenant = fixture.dispatcher.tenant(name);
        tenant.register(fixture.configure_endpoint(name)).await.unwrap();
        assert!(!tenant.publish(create_keyed_event()).await.unwrap().duplicate);
    }
    assert_eq!(get_sorted_paths(&fixture.run_until_idle().await), ["/acme", "/zeta"]);
}

async fn a_key_with_another_payload_or_type_is_a_conflict(backend: Backend) {
    let fixture = TestFixture::new(&backend).await;
    fixture.register_endpoint("/").await;
    let others = [Event::new("order.paid", "{}"), Event::new("order.lost", create_event().payload)];
    let others = others.map(|other| other.idempotency_key("order-42"));

    // First within one commit, then in later ones.
    let mut results = fixture
        .dispatcher
        .publish_all([create_keyed_event()].into_iter().chain(others.clone()))
        .await;
    let first = results.remove(0).unwrap().id;
    results.extend(fixture.dispatcher.publish_all(others).await);
    assert_eq!(results.len(), 4);
    for result in results {
        assert!(matches!(result, Err(Error::IdempotencyConflict(id)) if id == first), "{result:?}");
    }
    assert_eq!(expect_one(fixture.run_until_idle().await).body, create_event().payload);
}

async fn a_duplicate_returns_the_original_routing_and_sends_nothing(backend: Backend) {
    let fixture = TestFixture::new(&backend).await;
    fixture.register_endpoint("/early").await;
    let first = fixture.dispatcher.publish(create_keyed_event().uid("42")).await.unwrap();
    expect_one(fixture.run_until_idle().await);

    fixture.register_endpoint("/late").await;
    let duplicate = fixture.dispatcher.publish(create_keyed_event().uid("42")).await.unwrap();
    assert_eq!(
        (duplicate.id, duplicate.endpoints, duplicate.duplicate),
        (first.id, first.endpoints, true)
    );
    assert!(fixture.run_until_idle().await.is_empty());
}

async fn an_event_uid_is_unique(backend: Backend) {
    let fixture = TestFixture::new(&backend).await;
    fixture.register_endpoint("/").await;
    fixture.publish(create_event().uid("42")).await;
    let duplicate = fixture.dispatcher.publish(create_event().uid("42")).await;
    assert!(matches!(duplicate, Err(Error::UidTaken(uid)) if uid == "42"));
    expect_one(fixture.run_until_idle().await);
}
