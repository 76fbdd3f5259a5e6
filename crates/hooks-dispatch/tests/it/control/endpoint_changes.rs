//! Changes to endpoints and tenants reach the workers that hold their leases.

use hooks_dispatch::{Clock, DeliveryStatus, Error, Freshness, Reason, Seek};
use hooks_store::EndpointRecord;
use hooks_store::testing::Fault;
use hooks_test_support::store_fixture::{StoreFixture, StoreKind};

use super::*;

test_every_store!(
    a_change_on_this_node_reaches_queued_deliveries_at_once,
    a_change_on_another_node_arrives_within_the_poll_interval,
    polling_finds_every_event_when_all_notifications_are_lost,
    removing_an_endpoint_or_tenant_drops_its_backlog,
    removing_a_tenant_keeps_the_buffered_deliveries_of_another,
    an_unreadable_endpoint_does_not_stop_the_others,
    an_event_can_target_a_single_endpoint,
);

async fn set_host(dispatcher: &Dispatcher, endpoint: EndpointId, name: &str) {
    let update = dispatcher.update_endpoint(endpoint, |config| {
        config.url = configure_endpoint(name).url;
        Ok(())
    });
    update.await.unwrap();
}

fn take_hosts(kit: &TestKit) -> Vec<String> {
    kit.transport.take_sent().iter().map(|sent| get_host(sent).to_owned()).collect()
}

async fn a_change_on_this_node_reaches_queued_deliveries_at_once(backend: Backend) {
    // Lease calls fail, so only the local wake-up can inform the worker of the change.
    let is_rejecting_lease_calls = SharedFlag::default();
    let flag = is_rejecting_lease_calls.clone();
    let reject_lease_calls =
        move |method| (method == "update_leases" && flag.is_set()).then_some(Fault::Reject);
    let kit = TestKit::with(backend.create_faulty_builder(reject_lease_calls)).await.unwrap();
    let endpoint =
        register_endpoint(&kit.dispatcher, configure_endpoint("old").max_in_flight(1)).await;
    respond_always(&kit, Answer::status(200).after(SECOND));
    publish_events(&kit.dispatcher, (1..=3).map(create_numbered_event)).await;
    kit.run_until_idle().await;
    is_rejecting_lease_calls.set(true);
    set_host(&kit.dispatcher, endpoint, "new").await;
    kit.run_for(10 * SECOND).await;
    assert_eq!(take_hosts(&kit), ["old", "new", "new"]);
}

async fn a_change_on_another_node_arrives_within_the_poll_interval(backend: Backend) {
    let create_polling_builder = || backend.create_builder().freshness(Freshness::Poll(SECOND));
    let kit = TestKit::with(create_polling_builder()).await.unwrap();
    let other = build_node(&kit, create_polling_builder()).await;
    let endpoint = register_endpoint(&other, configure_endpoint("old").max_in_flight(1)).await;
    respond_always(&kit, Answer::status(200).after(2 * SECOND));
    publish_events(&other, (1..=3).map(create_numbered_event)).await;
    kit.run_until_idle().await;

    other.disable_endpoint(endpoint).await.unwrap();
    assert!(other.publish(create_numbered_event(4)).await.unwrap().endpoints.is_empty());
    kit.run_for(SECOND).await;
    set_host(&other, endpoint, "new").await;
    kit.run_for(DAY).await;
    assert_eq!(take_hosts(&kit), ["old"]);
    other.enable_endpoint(endpoint).await.unwrap();
    kit.run_for(MINUTE).await;
    assert_eq!(take_hosts(&kit), ["new", "new"]);
}

#[tokio::test]
async fn a_memory_notification_wakes_a_worker_before_the_poll() {
    assert_notification_precedes_poll(Backend::create_in_memory().await).await;
}

#[tokio::test]
#[ignore = "needs Postgres: run cargo xtask test"]
async fn a_postgres_notification_wakes_a_worker_before_the_poll() {
    assert_notification_precedes_poll(StoreFixture::create(StoreKind::Postgres).await.into()).await;
}

async fn assert_notification_precedes_poll(backend: Backend) {
    let kit = create_kit(&backend).await;
    let other = build_node(&kit, backend.create_builder()).await;
    register_endpoint(&other, configure_endpoint("a")).await;
    kit.run_until_idle().await;
    // The clock does not advance, so no poll occurs. A store may subscribe with a short delay.
    for number in 0.. {
        let outcome =
            kit.dispatcher.outcome(publish_event(&other, create_numbered_event(number)).await);
        if tokio::time::timeout(SECOND, outcome).await.is_ok() {
            break;
        }
        assert!(number < 30, "no notification arrived");
    }
}

async fn polling_finds_every_event_when_all_notifications_are_lost(backend: Backend) {
    let kit = create_kit(&backend).await;
    let non_notifying_node =
        backend.create_faulty_builder(|method| (method == "notify").then_some(Fault::Reject));
    let non_notifying_node = build_node(&kit, non_notifying_node).await;
    register_endpoint(&non_notifying_node, configure_endpoint("a")).await;
    for number in 0..5 {
        kit.run_until_idle().await;
        let id = publish_event(&non_notifying_node, create_numbered_event(number)).await;
        kit.clock.advance(SECOND);
        let delivery = kit.dispatcher.outcome(id).await.unwrap();
        assert_eq!(delivery.state, DeliveryState::Delivered { at: kit.clock.now() });
    }
}

async fn removing_an_endpoint_or_tenant_drops_its_backlog(backend: Backend) {
    let kit = create_kit(&backend).await;
    respond_always(&kit, Answer::status(500).after(SECOND));
    for name in ["endpoint", "tenant"] {
        let tenant = kit.dispatcher.tenant(name);
        let endpoint = register_endpoint(&tenant, configure_endpoint(name)).await;
        let later = create_numbered_event(0).deliver_at(kit.clock.now() + DAY);
        let ids =
            publish_events(&tenant, (1..3000).map(create_numbered_event).chain([later])).await;
        kit.run_until_idle().await;
        match name {
            "endpoint" => tenant.remove_endpoint(endpoint).await.unwrap(),
            _ => tenant.remove_tenant().await.unwrap(),
        }
        kit.run_for(MINUTE).await;
        assert_eq!(kit.transport.take_sent().len(), 2);
        let unfinished = Some(DeliveryStatus::Unfinished);
        let remaining =
            backend.store.list_endpoint_deliveries(endpoint, unfinished, Seek::oldest(1)).await;
        assert_eq!(remaining.unwrap(), []);
        let last =
            backend.store.list_event_deliveries(ids[2999].event, Seek::oldest(1)).await.unwrap();
        assert_eq!(last[0].state.reason(), Some(Reason::EndpointRemoved));
    }
}

async fn removing_a_tenant_keeps_the_buffered_deliveries_of_another(backend: Backend) {
    let kit = create_kit(&backend).await;
    respond_always(&kit, Answer::status(200).after(SECOND));
    for name in ["goes", "stays"] {
        let tenant = kit.dispatcher.tenant(name);
        register_endpoint(&tenant, configure_endpoint(name).max_in_flight(1)).await;
        publish_events(&tenant, (1..=3).map(create_numbered_event)).await;
        kit.run_until_idle().await;
    }
    kit.dispatcher.tenant("goes").remove_tenant().await.unwrap();
    kit.run_for(MINUTE).await;
    assert_eq!(take_hosts(&kit), ["goes", "stays", "stays", "stays"]);
}

async fn an_unreadable_endpoint_does_not_stop_the_others(backend: Backend) {
    let kit = create_kit(&backend).await;
    let damaged = kit.dispatcher.register(configure_endpoint("damaged")).await.unwrap();
    register_endpoint(&kit.dispatcher, configure_endpoint("sound")).await;
    let id =
        publish_event(&kit.dispatcher, create_numbered_event(1).deliver_at(kit.clock.now() + HOUR))
            .await;
    let record =
        backend.store.list_endpoints(damaged.tenant, Seek::only(damaged.id)).await.unwrap();
    let corrupt_record = EndpointRecord { document: "{".into(), ..record[0].clone() };
    backend.store.put_endpoint(&corrupt_record).await.unwrap();

    publish_event(&kit.dispatcher, create_numbered_event(2)).await;
    kit.run_for(DAY).await;
    assert_eq!(take_hosts(&kit), ["sound", "sound"]);
    assert_eq!(get_state(&kit, id).await.reason(), Some(Reason::Unreadable));
    assert!(matches!(kit.dispatcher.endpoint(damaged.id).await, Err(Error::Unreadable(_))));
}

async fn an_event_can_target_a_single_endpoint(backend: Backend) {
    let kit = create_kit(&backend).await;
    register_endpoint(&kit.dispatcher, configure_endpoint("everything")).await;
    publish_event(&kit.dispatcher, create_numbered_event(0)).await;
    let chosen =
        register_endpoint(&kit.dispatcher, configure_endpoint("chosen").event_types(["other"]))
            .await;
    kit.run_until_idle().await;
    kit.dispatcher.publish_to(chosen, create_numbered_event(1)).await.unwrap();
    kit.run_until_idle().await;
    assert_eq!(take_hosts(&kit), ["everything", "chosen"]);

    kit.dispatcher.disable_endpoint(chosen).await.unwrap();
    let rejected = kit.dispatcher.publish_to(chosen, create_numbered_event(2)).await;
    assert!(matches!(rejected, Err(Error::NotEnabled(_))));
    let other_tenant = kit.dispatcher.tenant("stranger");
    register_endpoint(&other_tenant, configure_endpoint("stranger")).await;
    assert!(matches!(
        other_tenant.publish_to(chosen, create_numbered_event(3)).await,
        Err(Error::UnknownEndpoint(_))
    ));
}
