//! Master key validation and rotation.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use hooks_dispatch::testing::TestKit;
use hooks_dispatch::{
    Builder, Dispatcher, Endpoint, Error, Event, EventId, Headers, KeyError, KeyStatus, MasterKey,
    Reason, SealedDocument, Seek, StoredEvent,
};
use hooks_store::testing::{Fault, FaultyStore};
use hooks_store::{Document, EndpointRecord, RoutedEvent};

use super::{
    RESEAL_TIME, build_node, create_event, create_key, create_keyed_builder,
    create_keyless_builder, create_plaintext_builder, register_endpoint,
};
use crate::backend::Backend;

test_every_store!(
    only_a_durable_store_needs_a_key,
    the_wrong_key_is_rejected_and_changes_nothing,
    a_lost_keyring_is_not_replaced,
    a_secret_opens_only_in_its_own_record,
    resealing_survives_failures_and_concurrent_workers,
    a_rolling_rotation_interrupts_no_node,
    a_clock_step_does_not_delay_resealing,
    a_node_with_a_stale_key_stops_and_releases_its_leases,
    a_plaintext_node_stops_when_the_store_is_sealed,
    events_without_headers_need_no_keys,
);

async fn expect_key_error(builder: Builder) -> KeyError {
    match builder.build().await {
        Err(Error::Key(error)) => error,
        other => panic!("expected Error::Key, got {other:?}"),
    }
}

async fn read_keyring(backend: &Backend) -> Vec<Document> {
    backend.store.list_all_documents("keyring", None, 9).await.unwrap()
}

async fn read_record(backend: &Backend, endpoint: &Endpoint) -> EndpointRecord {
    backend.store.list_endpoints(endpoint.tenant, Seek::only(endpoint.id)).await.unwrap().remove(0)
}

#[test]
fn key_parsing_accepts_a_bom_whitespace_and_uppercase() {
    let text = MasterKey::generate().expose();
    assert_ne!(text, MasterKey::generate().expose());
    for saved in [format!("\u{feff}{text}\r\n"), text[4..].to_uppercase()] {
        assert_eq!(saved.parse::<MasterKey>().unwrap().expose(), text);
    }
    for invalid_text in ["", "hmk_", "password", &text[..66], &format!("{text}00")] {
        assert_eq!(invalid_text.parse::<MasterKey>().unwrap_err(), KeyError::Malformed);
    }
    assert_eq!(format!("{:?}", create_key(1)), "MasterKey { .. }");
}

async fn only_a_durable_store_needs_a_key(backend: Backend) {
    let rejected = matches!(
        create_keyless_builder(&backend).build().await,
        Err(Error::Key(KeyError::Required))
    );
    assert_eq!(rejected, backend.store.is_durable());
    assert_eq!(
        expect_key_error(create_plaintext_builder(&backend).master_key(create_key(1))).await,
        KeyError::Conflicting
    );
    assert_eq!(
        expect_key_error(create_keyless_builder(&backend).old_master_key(create_key(1))).await,
        KeyError::Conflicting
    );
    let dispatcher = create_plaintext_builder(&backend).build().await.unwrap();
    assert_eq!(dispatcher.key_status().await.unwrap(), KeyStatus::InClear);
}

async fn the_wrong_key_is_rejected_and_changes_nothing(backend: Backend) {
    let endpoint =
        register_endpoint(&create_keyed_builder(&backend, 1, &[]).build().await.unwrap()).await;
    let before = (read_keyring(&backend).await, read_record(&backend, &endpoint).await);
    assert_eq!(expect_key_error(create_keyed_builder(&backend, 2, &[])).await, KeyError::Wrong);
    assert_eq!(expect_key_error(create_keyed_builder(&backend, 2, &[3])).await, KeyError::Wrong);
    assert_eq!(expect_key_error(create_keyless_builder(&backend)).await, KeyError::Missing);
    assert_eq!(expect_key_error(create_plaintext_builder(&backend)).await, KeyError::Missing);

    let again = create_keyed_builder(&backend, 1, &[]).build().await.unwrap();
    assert_eq!(again.endpoint(endpoint.id).await.unwrap().secret(), endpoint.secret());
    assert_eq!((read_keyring(&backend).await, read_record(&backend, &endpoint).await), before);
}

async fn a_lost_keyring_is_not_replaced(backend: Backend) {
    register_endpoint(&create_keyed_builder(&backend, 1, &[]).build().await.unwrap()).await;
    backend.store.remove_document(&read_keyring(&backend).await[0].id, None).await.unwrap();
    assert_eq!(
        expect_key_error(create_keyed_builder(&backend, 1, &[])).await,
        KeyError::KeyringLost
    );
    assert_eq!(expect_key_error(create_plaintext_builder(&backend)).await, KeyError::KeyringLost);
}

async fn a_secret_opens_only_in_its_own_record(backend: Backend) {
    let kit = TestKit::with(create_keyed_builder(&backend, 1, &[])).await.unwrap();
    let intact = register_endpoint(&kit.dispatcher).await;
    let other = register_endpoint(&kit.dispatcher).await;
    let document = read_record(&backend, &intact).await.document;
    let swapped = EndpointRecord { document, ..read_record(&backend, &other).await };
    backend.store.put_endpoint(&swapped).await.unwrap();
    assert!(matches!(kit.dispatcher.endpoint(other.id).await, Err(Error::Unreadable(_))));

    let published = kit.dispatcher.publish(create_event()).await.unwrap();
    let stored = backend.store.get_events(&[published.id]).await.unwrap().remove(0).unwrap();
    let id = EventId(stored.id.0 + 1);
    let revision = backend.store.list_tenants(Seek::oldest(1)).await.unwrap()[0].revision;
    let event = Arc::new(StoredEvent { id, ..(*stored).clone() });
    backend
        .store
        .append(&[RoutedEvent {
            event,
            revision,
            endpoints: vec![intact.id],
            routing: Default::default(),
        }])
        .await
        .unwrap();
    kit.run_for(RESEAL_TIME).await;
    assert_eq!(kit.transport.sent().len(), 1);
    let copy = kit.dispatcher.deliveries_of(id, Seek::oldest(1)).await.unwrap();
    assert_eq!(copy[0].state.reason(), Some(Reason::Unreadable));
    assert_eq!(kit.dispatcher.event(id).await.unwrap().event.headers, Headers::default());
    assert!(matches!(kit.dispatcher.publish(stored.event.clone()).await, Err(Error::Invalid(_))));
}

/// From no key to a first, and on to a second, with more records than one step takes.
async fn resealing_survives_failures_and_concurrent_workers(backend: Backend) {
    let kit = TestKit::with(create_plaintext_builder(&backend)).await.unwrap();
    let mut endpoints = Vec::new();
    for n in 0..104_usize {
        endpoints.push(
            register_endpoint(&kit.dispatcher.tenant(n.saturating_sub(101).to_string())).await,
        );
        let note = SealedDocument::new(n.to_string(), "note");
        kit.dispatcher.global_documents("note").put(&note).await.unwrap();
    }
    let stored = async || {
        let documents = backend.store.list_all_documents("sealed", None, 999).await.unwrap();
        let mut all: Vec<_> = documents.into_iter().map(|document| document.body).collect();
        for endpoint in &endpoints {
            all.push(read_record(&backend, endpoint).await.document);
        }
        all
    };

    for (master, old) in [(1, 9), (2, 1)] {
        let before = stored().await;
        let put_count = AtomicUsize::new(0);
        let flaky = FaultyStore::new(backend.store.clone(), move |method| {
            let fails =
                method.starts_with("put") && put_count.fetch_add(1, Ordering::Relaxed) % 20 == 9;
            fails.then_some(Fault::LoseReply)
        });
        let flaky = Dispatcher::builder(flaky)
            .master_key(create_key(master))
            .old_master_key(create_key(old));
        let nodes = [
            build_node(&kit, flaky).await,
            build_node(&kit, create_keyed_builder(&backend, master, &[])).await,
        ];
        assert_eq!(nodes[1].key_status().await.unwrap(), KeyStatus::Resealing);
        let workers = nodes.each_ref().map(Dispatcher::start_worker);
        kit.transport.run_for(&workers.each_ref(), RESEAL_TIME).await;
        assert_eq!(nodes[1].key_status().await.unwrap(), KeyStatus::Current);
        assert!(stored().await.iter().zip(before).all(|(after, before)| *after != before));
        for worker in workers {
            worker.abort().await;
        }
    }

    let last = build_node(&kit, create_keyed_builder(&backend, 2, &[])).await;
    assert_eq!(last.global_documents("note").list(Seek::oldest(999)).await.unwrap().len(), 104);
    for endpoint in endpoints {
        assert_eq!(last.tenant(endpoint.tenant).endpoint(endpoint.id).await.unwrap(), endpoint);
    }
}

async fn a_rolling_rotation_interrupts_no_node(backend: Backend) {
    let first = TestKit::with(create_keyed_builder(&backend, 1, &[])).await.unwrap();
    register_endpoint(&first.dispatcher).await;
    let later = create_event().deliver_at(first.dispatcher.now() + RESEAL_TIME / 2);
    let before = first.dispatcher.publish(later).await.unwrap();
    first.worker.shutdown(Duration::ZERO).await;

    let prepared_kit = TestKit::with(create_keyed_builder(&backend, 1, &[2])).await.unwrap();
    assert_eq!(prepared_kit.dispatcher.key_status().await.unwrap(), KeyStatus::AwaitingRotation);
    let rotated = build_node(&prepared_kit, create_keyed_builder(&backend, 2, &[1])).await;
    register_endpoint(&rotated).await;
    rotated.publish(create_event()).await.unwrap();
    let restarted = build_node(&prepared_kit, create_keyed_builder(&backend, 1, &[2])).await;
    assert_eq!(restarted.key_status().await.unwrap(), KeyStatus::UnderOldKey);

    prepared_kit.run_for(RESEAL_TIME).await;
    let sent = prepared_kit.transport.sent();
    let headers: Vec<_> = sent.iter().map(|sent| sent.header("x-event")).collect();
    assert_eq!(headers, [Some("event-header-value"); 3]);
    assert_eq!(rotated.key_status().await.unwrap(), KeyStatus::Current);
    let next_rotation = build_node(&prepared_kit, create_keyed_builder(&backend, 2, &[1, 3])).await;
    assert_eq!(next_rotation.key_status().await.unwrap(), KeyStatus::AwaitingRotation);
    assert_eq!(expect_key_error(create_keyed_builder(&backend, 1, &[])).await, KeyError::Wrong);
    let last = build_node(&prepared_kit, create_keyed_builder(&backend, 2, &[])).await;
    assert_eq!(last.key_status().await.unwrap(), KeyStatus::Current);
    assert_eq!(last.event(before.id).await.unwrap().event.headers, create_event().headers);
    assert_eq!(
        last.events(Seek::newest(1)).await.unwrap()[0].event.headers,
        create_event().headers
    );
}

async fn a_clock_step_does_not_delay_resealing(backend: Backend) {
    let first = TestKit::with(create_keyed_builder(&backend, 1, &[])).await.unwrap();
    register_endpoint(&first.dispatcher).await;
    first.worker.shutdown(Duration::ZERO).await;

    let kit = TestKit::with(create_keyed_builder(&backend, 2, &[1])).await.unwrap();
    kit.clock.step_to(kit.dispatcher.now() - Duration::from_hours(24));
    for _ in 0..2 {
        kit.run_for(RESEAL_TIME).await;
    }
    assert_eq!(kit.dispatcher.key_status().await.unwrap(), KeyStatus::Current);
}

async fn a_node_with_a_stale_key_stops_and_releases_its_leases(backend: Backend) {
    assert_stale_node_stops(
        create_keyed_builder(&backend, 1, &[]),
        create_keyed_builder(&backend, 2, &[1]),
    )
    .await;
}

async fn a_plaintext_node_stops_when_the_store_is_sealed(backend: Backend) {
    assert_stale_node_stops(
        create_plaintext_builder(&backend),
        create_keyed_builder(&backend, 1, &[]),
    )
    .await;
}

async fn assert_stale_node_stops(stale: Builder, current: Builder) {
    let stale = TestKit::with(stale).await.unwrap();
    let known = register_endpoint(&stale.dispatcher).await;
    stale.dispatcher.publish(create_event()).await.unwrap();
    stale.run_until_idle().await;

    let current = build_node(&stale, current).await;
    register_endpoint(&current).await;
    let published = current.publish(create_event()).await.unwrap();
    stale.run_for(Duration::from_secs(2)).await;
    assert_eq!(stale.transport.sent().len(), 1);
    let unrouted = stale.dispatcher.publish(Event::new("order.paid", "{}")).await.unwrap_err();
    assert!(unrouted.to_string().contains("master key"), "{unrouted}");
    assert!(matches!(stale.dispatcher.rotate_secret(known.id).await, Err(Error::Store(_))));
    assert!(matches!(stale.dispatcher.key_status().await, Err(Error::Key(_))));

    // Shorter than the lease duration: the stale worker must have released its leases.
    stale
        .transport
        .run_for(&[&stale.worker, &current.start_worker()], Duration::from_secs(3))
        .await;
    assert_eq!(stale.transport.sent().len(), 3);
    for id in published.deliveries() {
        assert_eq!(current.attempts(id).await.unwrap().len(), 1);
    }
}

async fn events_without_headers_need_no_keys(backend: Backend) {
    let calls = Arc::new(parking_lot::Mutex::new(Vec::new()));
    let log = calls.clone();
    let node = backend.create_faulty_builder(move |method| {
        log.lock().push(method);
        None
    });
    let kit = TestKit::with(node).await.unwrap();
    kit.worker.abort().await;
    kit.dispatcher.publish(create_event()).await.unwrap();
    kit.clock.advance(RESEAL_TIME);
    calls.lock().clear();
    let published = kit.dispatcher.publish(Event::new("order.paid", "{}")).await.unwrap();
    assert!(!calls.lock().contains(&"get_documents"));
    let stored = backend.store.get_events(&[published.id]).await.unwrap().remove(0).unwrap();
    assert_eq!(stored.event.headers, Headers::default());
}
