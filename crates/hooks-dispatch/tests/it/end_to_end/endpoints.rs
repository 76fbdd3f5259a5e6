//! Registering, changing, listing and removing endpoints.

use std::time::Duration;

use futures_util::future::join_all;
use hooks_dispatch::{
    AttemptScope, Builder, DeliveryId, Dispatcher, EndpointConfig, Error, Policy, Published, Rate,
    Reason, Seek, TenantConfig, Worker,
};

use super::fixture::{TestFixture, create_event, expect_one, get_sorted_paths};
use crate::backend::Backend;

test_every_store!(
    every_setting_round_trips,
    endpoints_are_counted_and_paged_both_ways,
    a_uid_names_one_endpoint_until_it_is_removed,
    concurrent_changes_on_two_nodes_are_all_kept,
    a_waiting_retry_goes_to_the_new_url,
    a_removed_endpoint_gets_nothing_more_and_keeps_its_history,
);

async fn every_setting_round_trips(backend: Backend) {
    let fixture = TestFixture::new(&backend).await;
    let mut config = (fixture.configure_endpoint("/h?x=%2F").header("X-Team", "billing").unwrap())
        .uid("büro 1")
        .label("'; -- \0 <b>")
        .event_types(["order.*"])
        .topics(["/eu"])
        .secret("whsec_chosen")
        .ordered()
        .max_in_flight(7)
        .rate_limit(Rate::per_second(50))
        .policy(Policy::persistent());
    config.metadata.insert("nul\0".into(), "🪝".into());

    let registered = fixture.dispatcher.register(config.clone()).await.unwrap();
    assert_eq!(registered.config, config);
    let other = fixture.build_other_node(&backend).await;
    assert_eq!(other.endpoint(registered.id).await.unwrap(), registered);
}

async fn endpoints_are_counted_and_paged_both_ways(backend: Backend) {
    let fixture = TestFixture::new(&backend).await;
    let dispatcher = &fixture.dispatcher;
    assert_eq!(dispatcher.count_endpoints().await.unwrap(), 0);
    let mut ids = Vec::new();
    for _ in 0..5 {
        ids.push(fixture.register_endpoint("/").await.id);
    }
    dispatcher.disable_endpoint(ids[0]).await.unwrap();
    dispatcher.remove_endpoint(ids.remove(2)).await.unwrap();

    let list_ids = async |seek| {
        let endpoints = dispatcher.endpoints(seek).await.unwrap();
        endpoints.iter().map(|endpoint| endpoint.id).collect::<Vec<_>>()
    };
    assert_eq!(dispatcher.count_endpoints().await.unwrap(), 4);
    assert_eq!(list_ids(Seek::oldest(3)).await, ids[..3]);
    assert_eq!(list_ids(Seek::oldest(3).after(ids[2])).await, ids[3..]);
    assert_eq!(list_ids(Seek::newest(2)).await, [ids[3], ids[2]]);
    assert_eq!(list_ids(Seek::newest(3).before(ids[2])).await, [ids[1], ids[0]]);
}

async fn a_uid_names_one_endpoint_until_it_is_removed(backend: Backend) {
    let fixture = TestFixture::new(&backend).await;
    let dispatcher = &fixture.dispatcher;
    let config = fixture.configure_endpoint("/").uid("billing");
    let first = dispatcher.register(config.clone()).await.unwrap();
    assert!(matches!(dispatcher.register(config.clone()).await, Err(Error::UidTaken(_))));
    assert_eq!(dispatcher.find_endpoint("billing").await.unwrap(), Some(first.id));

    dispatcher.remove_endpoint(first.id).await.unwrap();
    assert_eq!(dispatcher.find_endpoint("billing").await.unwrap(), None);
    let second = dispatcher.register(config).await.unwrap();
    assert!(second.id != first.id && second.secret() != first.secret());
}

async fn concurrent_changes_on_two_nodes_are_all_kept(backend: Backend) {
    let fixture = TestFixture::new(&backend).await;
    let nodes = [fixture.dispatcher.clone(), fixture.build_other_node(&backend).await];
    let id = fixture.register_endpoint("/").await.id;
    let changes = (0..16).map(|n| {
        nodes[n % 2].update_endpoint(id, move |config| {
            config.metadata.insert(n.to_string(), String::new());
            Ok(())
        })
    });
    assert!(join_all(changes).await.iter().all(Result::is_ok));
    assert_eq!(fixture.dispatcher.endpoint(id).await.unwrap().config.metadata.len(), 16);
}

async fn a_waiting_retry_goes_to_the_new_url(backend: Backend) {
    let fixture = TestFixture::new(&backend).await;
    fixture.receiver.respond_with_status(500);
    let endpoint = fixture.register_endpoint("/old").await;
    let id = fixture.publish(create_event()).await;
    assert_eq!(get_sorted_paths(&fixture.run_until_idle().await), ["/old"]);

    let update = fixture.dispatcher.update_endpoint(endpoint.id, |config| {
        config.url = fixture.receiver.url("/new").parse()?;
        Ok(())
    });
    assert_eq!(update.await.unwrap().secret(), endpoint.secret());
    assert_eq!(get_sorted_paths(&fixture.run_at(fixture.get_due_time(id).await).await), ["/new"]);
}

async fn a_removed_endpoint_gets_nothing_more_and_keeps_its_history(backend: Backend) {
    let fixture = TestFixture::new(&backend).await;
    let dispatcher = &fixture.dispatcher;
    fixture.receiver.respond_with_status(500);
    fixture.register_endpoint("/").await;
    let id = fixture.publish(create_event()).await;
    expect_one(fixture.run_until_idle().await);

    dispatcher.remove_endpoint(id.endpoint).await.unwrap();
    assert!(fixture.run_after(Duration::from_hours(1)).await.is_empty());
    assert_eq!(fixture.get_state(id).await.reason(), Some(Reason::EndpointRemoved));
    assert_eq!(fixture.get_response(id).await.status, 500);
    assert!(matches!(dispatcher.endpoint(id.endpoint).await, Err(Error::UnknownEndpoint(_))));
    assert!(matches!(
        dispatcher.remove_endpoint(id.endpoint).await,
        Err(Error::UnknownEndpoint(_))
    ));
}

/// A compile-time check that each call's future is `Send`, as spawned tasks and web handlers
/// require.
const _: fn(Builder, &Dispatcher, Worker, EndpointConfig, DeliveryId, &Published) =
    |builder, dispatcher, worker, config, id, published| {
        fn assert_send(_: impl Future + Send) {}
        assert_send(builder.build());
        assert_send(dispatcher.create_tenant(TenantConfig::default()));
        assert_send(dispatcher.get_tenant());
        assert_send(dispatcher.update_tenant(|_| Ok(())));
        assert_send(dispatcher.remove_tenant());
        assert_send(dispatcher.tenants(Seek::oldest(1)));
        assert_send(dispatcher.register(config));
        assert_send(dispatcher.update_endpoint(id.endpoint, |_| Ok(())));
        assert_send(dispatcher.disable_endpoint(id.endpoint));
        assert_send(dispatcher.enable_endpoint(id.endpoint));
        assert_send(dispatcher.reset_breaker(id.endpoint));
        assert_send(dispatcher.rotate_secret(id.endpoint));
        assert_send(dispatcher.remove_endpoint(id.endpoint));
        assert_send(dispatcher.endpoint(id.endpoint));
        assert_send(dispatcher.find_endpoint(""));
        assert_send(dispatcher.endpoints(Seek::oldest(1)));
        assert_send(dispatcher.count_endpoints());
        assert_send(dispatcher.publish(create_event()));
        assert_send(dispatcher.publish_to(id.endpoint, create_event()));
        assert_send(dispatcher.publish_all(["a"].iter().map(|uid| create_event().uid(*uid))));
        assert_send(dispatcher.event(id.event));
        assert_send(dispatcher.find_event(""));
        assert_send(dispatcher.events(Seek::oldest(1)));
        assert_send(dispatcher.delivery(id));
        assert_send(dispatcher.deliveries_of(id.event, Seek::oldest(1)));
        assert_send(dispatcher.deliveries_to(id.endpoint, None, Seek::oldest(1)));
        assert_send(dispatcher.attempts(id));
        assert_send(dispatcher.attempts_in(AttemptScope::Delivery(id), None, Seek::oldest(1)));
        assert_send(dispatcher.outcomes(published));
        assert_send(dispatcher.notices().recv());
        assert_send(worker.idle());
        assert_send(worker.shutdown(Duration::ZERO));
    };
