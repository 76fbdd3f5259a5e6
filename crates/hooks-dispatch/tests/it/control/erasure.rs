//! Erasing a payload or a tenant, and removing an endpoint that has a backlog.

use hooks_core::{ExpectedState, Requeue};
use hooks_dispatch::{Error, Period, Reason, Repair};
use hooks_store::testing::Fault;
use hooks_store::{Document, DocumentId};

use super::retention::{advance_clock, assert_no_history_remains, count_stored_events};
use super::*;

test_every_store!(
    an_erased_payload_is_not_sent_from_a_workers_memory,
    an_erased_event_is_still_a_duplicate,
    an_erased_event_cannot_be_replayed,
    a_removed_endpoints_backlog_is_never_sent_and_expires,
    a_tenant_is_erased_in_steps_across_a_restart,
    a_tenant_is_erased_though_its_removal_failed,
);

async fn an_erased_payload_is_not_sent_from_a_workers_memory(backend: Backend) {
    let kit = create_kit(&backend).await;
    register_endpoint(&kit.dispatcher, configure_endpoint("a").ordered()).await;
    kit.transport.script([Answer::status(200).after(3 * SECOND)]);
    let ids = publish_events(&kit.dispatcher, (0..3).map(create_numbered_event)).await;
    kit.run_until_idle().await;

    build_node(&kit, backend.create_builder()).await.erase_payload(ids[1].event).await.unwrap();
    kit.run_for(MINUTE).await;
    assert_eq!(take_bodies(&kit), ["0", "2"]);
    assert_eq!(get_state(&kit, ids[1]).await.reason(), Some(Reason::Cancelled));
}

async fn an_erased_event_is_still_a_duplicate(backend: Backend) {
    let kit = create_kit(&backend).await;
    let dispatcher = &kit.dispatcher;
    let event = create_numbered_event(7).idempotency_key("key");
    register_endpoint(&dispatcher.tenant("other"), configure_endpoint("other")).await;
    let id = dispatcher.publish(event.clone()).await.unwrap().id;
    let rejected = dispatcher.tenant("other").erase_payload(id).await;
    assert!(matches!(rejected, Err(Error::UnknownEvent(_))), "{rejected:?}");
    dispatcher.erase_payload(id).await.unwrap();

    let duplicate = dispatcher.publish(event).await.unwrap();
    assert_eq!((duplicate.id, duplicate.duplicate), (id, true));
    let erased = dispatcher.event(id).await.unwrap().event.clone();
    assert_eq!((erased.payload.len(), erased.erased_at), (0, Some(dispatcher.now())));
    assert!(matches!(dispatcher.publish(erased).await, Err(Error::Invalid(_))));
}

async fn an_erased_event_cannot_be_replayed(backend: Backend) {
    let kit = create_kit(&backend).await;
    let endpoint = register_endpoint(&kit.dispatcher, configure_endpoint("a")).await;
    let ids = publish_events(&kit.dispatcher, (0..2).map(create_numbered_event)).await;
    kit.run_until_idle().await;
    kit.transport.take_sent();
    kit.dispatcher.erase_payload(ids[0].event).await.unwrap();

    assert!(matches!(kit.dispatcher.resend(ids[0]).await, Err(Error::Erased(_))));
    kit.dispatcher.repair(endpoint, Repair::replay(None)).await.unwrap();
    kit.run_for(MINUTE).await;
    assert_eq!(take_bodies(&kit), ["1"]);

    // Simulates a replay that selected the event just before it was erased.
    let tenant = kit.dispatcher.get_tenant().await.unwrap().id;
    let expected_state = ExpectedState::Ended(get_state(&kit, ids[0]).await.ended_at().unwrap());
    let late_requeue = Requeue::new(ids[0].event, expected_state, kit.dispatcher.now());
    backend.store.requeue(tenant, endpoint, &[late_requeue]).await.unwrap();
    kit.run_for(MINUTE).await;
    assert_eq!(take_bodies(&kit), [""; 0]);
    assert!(get_state(&kit, ids[0]).await.has_ended());
}

/// Registers an endpoint with one attempt and 5,000 deliveries that are due in a day.
async fn create_backlog(kit: &TestKit, tenant: &Dispatcher) -> EndpointId {
    let endpoint = register_endpoint(tenant, configure_endpoint("a")).await;
    let due = tenant.now() + DAY;
    publish_event(tenant, create_numbered_event(0)).await;
    publish_events(tenant, (0..5000).map(|n| create_numbered_event(n).deliver_at(due))).await;
    kit.run_until_idle().await;
    assert_eq!(take_bodies(kit), ["0"]);
    endpoint
}

async fn a_removed_endpoints_backlog_is_never_sent_and_expires(backend: Backend) {
    let kit = create_kit(&backend).await;
    let endpoint = create_backlog(&kit, &kit.dispatcher).await;
    // After a minute no worker leases the endpoint.
    kit.run_for(MINUTE).await;
    kit.dispatcher.remove_endpoint(endpoint).await.unwrap();
    kit.run_until_idle().await;
    assert_eq!(kit.dispatcher.operator().backlog().await.unwrap().unfinished, 0);
    advance_clock(&kit, 30 * DAY + MINUTE).await;
    assert_eq!((take_bodies(&kit).len(), count_stored_events(&backend).await), (0, 0));
    assert_no_history_remains(&backend, endpoint).await;
}

async fn a_tenant_is_erased_in_steps_across_a_restart(backend: Backend) {
    // After one step, every `prune` call of this node fails.
    let is_fault_enabled = SharedFlag::default();
    let is_prune_failing = SharedFlag::default();
    let fault_flag = is_fault_enabled.clone();
    let builder = backend.create_faulty_builder(move |method| {
        let fault = (method == "prune" && is_prune_failing.is_set()).then_some(Fault::Reject);
        is_prune_failing
            .set(is_prune_failing.is_set() || (method == "prune" && fault_flag.is_set()));
        fault
    });
    let mut kit = TestKit::with(builder).await.unwrap();
    let acme = kit.dispatcher.tenant("acme");
    let other = kit.dispatcher.tenant("other");
    let endpoint = create_backlog(&kit, &acme).await;
    register_endpoint(&other, configure_endpoint("other")).await;
    publish_event(&other, create_numbered_event(1).deliver_at(other.now() + DAY)).await;
    let token = DocumentId::new("token", Some(acme.get_tenant().await.unwrap().id), "a");
    backend.store.put_document(&Document::new(token.clone(), "")).await.unwrap();

    let hour = [Period::Hour.start_of(acme.now())];
    let get_activity = async || {
        backend
            .store
            .statistics()
            .unwrap()
            .get_activity(Some(endpoint), Period::Hour, &hour)
            .await
            .unwrap()
    };
    kit.run_for(MINUTE).await;
    assert_eq!(get_activity().await[0].delivered, 1);

    is_fault_enabled.set(true);
    let tenant = acme.erase_tenant().await.unwrap();
    assert!(matches!(acme.publish(create_numbered_event(0)).await, Err(Error::UnknownTenant(_))));
    kit.run_for(10 * SECOND).await;
    assert!(
        (2900..5002).contains(&count_stored_events(&backend).await),
        "one step takes only a part"
    );
    assert!(other.is_erasing(tenant).await.unwrap());

    kit.dispatcher = build_node(&kit, backend.create_builder()).await;
    replace_worker(&mut kit).abort().await;
    advance_clock(&kit, 2 * DAY).await;
    assert!(!kit.dispatcher.is_erasing(tenant).await.unwrap());
    assert_eq!((take_bodies(&kit), count_stored_events(&backend).await), (vec!["1".to_owned()], 1));
    assert_eq!(backend.store.get_documents(&[token]).await.unwrap(), [None]);
    assert_eq!(get_activity().await, [Default::default()]);
    assert_no_history_remains(&backend, endpoint).await;
}

async fn a_tenant_is_erased_though_its_removal_failed(backend: Backend) {
    let kit = create_kit(&backend).await;
    let acme = kit.dispatcher.tenant("acme");
    register_endpoint(&acme, configure_endpoint("a")).await;
    publish_event(&acme, create_numbered_event(0).deliver_at(acme.now() + DAY)).await;
    let failing = backend
        .create_faulty_builder(|method| (method == "remove_tenant").then_some(Fault::Reject));
    build_node(&kit, failing).await.tenant("acme").erase_tenant().await.unwrap_err();

    kit.run_until_idle().await;
    assert!(matches!(acme.get_tenant().await, Err(Error::UnknownTenant(_))));
    advance_clock(&kit, MINUTE).await;
    assert_eq!(count_stored_events(&backend).await, 0);
}
