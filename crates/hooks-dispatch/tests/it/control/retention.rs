//! Retention: events expire unless they have unfinished deliveries.

use std::sync::atomic::AtomicUsize;

use hooks_dispatch::{AttemptScope, Error, EventId, Seek, Timestamp};
use hooks_store::{Document, DocumentId, PruneStep};

use super::*;

test_every_store!(
    an_event_is_kept_for_30_days_after_its_last_delivery,
    a_backlog_is_kept_and_not_rescanned,
    an_event_that_is_committed_late_is_pruned_too,
    pruning_resumes_after_a_clock_was_far_ahead,
    expired_documents_are_removed,
    explicit_pruning_affects_only_its_tenant,
    two_pruners_race_with_a_resend,
    a_node_without_a_retention_uses_the_stored_one,
    a_new_retention_reaches_running_workers,
    an_unknown_retention_prunes_nothing,
    a_failed_build_does_not_change_the_retention,
);

/// Advances the clock by `duration` in one step, and waits until the worker is idle.
pub(super) async fn advance_clock(kit: &TestKit, duration: Duration) {
    kit.run_until_idle().await;
    kit.clock.advance(duration);
    kit.run_until_idle().await;
}

async fn is_stored(kit: &TestKit, id: EventId) -> bool {
    !matches!(kit.dispatcher.event(id).await, Err(Error::UnknownEvent(_)))
}

/// Counts the events of every tenant.
pub(super) async fn count_stored_events(backend: &Backend) -> usize {
    backend.store.prune(PruneStep::all(Timestamp::MIN, usize::MAX)).await.unwrap().kept
}

pub(super) async fn assert_no_history_remains(backend: &Backend, endpoint: EndpointId) {
    let store = &backend.store;
    assert_eq!(store.list_endpoint_deliveries(endpoint, None, Seek::oldest(1)).await.unwrap(), []);
    let attempts = store.list_attempts(AttemptScope::Endpoint(endpoint), None, Seek::oldest(1));
    assert_eq!(attempts.await.unwrap(), []);
}

async fn an_event_is_kept_for_30_days_after_its_last_delivery(backend: Backend) {
    let kit = create_kit(&backend).await;
    let unmatched =
        kit.dispatcher.publish(create_numbered_event(0).idempotency_key("key")).await.unwrap().id;
    register_endpoint(&kit.dispatcher, configure_endpoint("a")).await;
    let late = publish_event(
        &kit.dispatcher,
        create_numbered_event(1).deliver_at(kit.dispatcher.now() + DAY),
    )
    .await;
    advance_clock(&kit, DAY).await;
    assert!(get_state(&kit, late).await.is_delivered());

    advance_clock(&kit, 29 * DAY - SECOND).await;
    assert!(is_stored(&kit, unmatched).await);
    advance_clock(&kit, 2 * MINUTE).await;
    assert!(!is_stored(&kit, unmatched).await);
    assert!(
        !kit.dispatcher
            .publish(create_numbered_event(2).idempotency_key("key"))
            .await
            .unwrap()
            .duplicate
    );

    advance_clock(&kit, 23 * HOUR).await;
    assert!(is_stored(&kit, late.event).await);
    advance_clock(&kit, DAY).await;
    assert!(!is_stored(&kit, late.event).await);
}

async fn a_backlog_is_kept_and_not_rescanned(backend: Backend) {
    const BACKLOG_SIZE: usize = 5000;
    let prune_count = Arc::new(AtomicUsize::new(0));
    let counter = prune_count.clone();
    let builder = backend.create_faulty_builder(move |method| {
        counter.fetch_add(usize::from(method == "prune"), Ordering::SeqCst);
        None
    });
    let kit = TestKit::with(builder).await.unwrap();
    register_endpoint(&kit.dispatcher, configure_endpoint("a")).await;
    let due = kit.dispatcher.now() + 45 * DAY;
    publish_events(
        &kit.dispatcher,
        (0..BACKLOG_SIZE).map(|n| create_numbered_event(n).deliver_at(due)),
    )
    .await;
    advance_clock(&kit, 31 * DAY).await;

    // Scanning the backlog takes three steps. Scanning newly expired events takes one.
    prune_count.store(0, Ordering::SeqCst);
    for _ in 0..50 {
        advance_clock(&kit, 6 * HOUR).await;
    }
    assert_eq!(prune_count.load(Ordering::SeqCst), 50);
    assert_eq!(count_stored_events(&backend).await, BACKLOG_SIZE);

    advance_clock(&kit, 2 * DAY).await;
    assert_eq!(take_bodies(&kit).len(), BACKLOG_SIZE);
    advance_clock(&kit, 29 * DAY).await;
    assert_eq!(count_stored_events(&backend).await, BACKLOG_SIZE);
    advance_clock(&kit, 2 * DAY + MINUTE).await;
    assert_eq!(count_stored_events(&backend).await, 0);
}

async fn an_event_that_is_committed_late_is_pruned_too(backend: Backend) {
    let kit = TestKit::with(backend.create_builder().retention(HOUR)).await.unwrap();
    let behind =
        backend.create_builder().clock(hooks_dispatch::ManualClock::at(kit.dispatcher.now()));
    advance_clock(&kit, 2 * HOUR).await;
    behind.build().await.unwrap().publish(create_numbered_event(0)).await.unwrap();
    assert_eq!(count_stored_events(&backend).await, 1);
    advance_clock(&kit, 3 * HOUR).await;
    assert_eq!(count_stored_events(&backend).await, 0);
}

async fn pruning_resumes_after_a_clock_was_far_ahead(backend: Backend) {
    let ahead = TestKit::with(backend.create_builder().retention(HOUR)).await.unwrap();
    advance_clock(&ahead, 1000 * DAY).await;
    ahead.worker.shutdown(Duration::ZERO).await;

    let kit = TestKit::with(backend.create_builder().retention(HOUR)).await.unwrap();
    kit.dispatcher.publish(create_numbered_event(0)).await.unwrap();
    advance_clock(&kit, 2 * HOUR).await;
    assert_eq!(count_stored_events(&backend).await, 0);
}

async fn expired_documents_are_removed(backend: Backend) {
    let kit = TestKit::with(backend.create_builder().retention(Duration::MAX)).await.unwrap();
    kit.dispatcher.publish(create_numbered_event(0)).await.unwrap();
    let ids = [DocumentId::new("token", None, "a")];
    let expires_at = Some(kit.dispatcher.now() + HOUR);
    let token = Document { expires_at, ..Document::new(ids[0].clone(), "") };
    backend.store.put_document(&token).await.unwrap();
    advance_clock(&kit, 59 * MINUTE).await;
    assert_ne!(backend.store.get_documents(&ids).await.unwrap(), [None]);
    advance_clock(&kit, 9000 * DAY).await;
    assert_eq!(backend.store.get_documents(&ids).await.unwrap(), [None]);
    assert_eq!(count_stored_events(&backend).await, 1, "events are kept for ever");
}

async fn explicit_pruning_affects_only_its_tenant(backend: Backend) {
    let kit = create_kit(&backend).await;
    let other = kit.dispatcher.tenant("other");
    register_endpoint(&other, configure_endpoint("other")).await;
    publish_event(&other, create_numbered_event(0)).await;
    publish_events(&kit.dispatcher, (0..5000).map(create_numbered_event)).await;
    register_endpoint(&kit.dispatcher, configure_endpoint("a")).await;
    let scheduled =
        publish_event(&kit.dispatcher, create_numbered_event(1).deliver_at(Timestamp::MAX)).await;
    kit.run_until_idle().await;

    assert_eq!(kit.dispatcher.prune(kit.dispatcher.now()).await.unwrap(), 5000);
    assert!(is_stored(&kit, scheduled.event).await);
    assert_eq!(other.events(Seek::oldest(9)).await.unwrap().len(), 1);
}

async fn two_pruners_race_with_a_resend(backend: Backend) {
    const EVENT_COUNT: usize = 30;
    let mut kit = create_kit(&backend).await;
    let endpoint = register_endpoint(&kit.dispatcher, configure_endpoint("a")).await;
    let mut ids = Vec::new();
    for number in 0..EVENT_COUNT {
        ids.push(publish_event(&kit.dispatcher, create_numbered_event(number)).await);
        advance_clock(&kit, SECOND).await;
    }
    kit.transport.take_sent();
    kit.worker.shutdown(Duration::ZERO).await;

    // Each event is pruned concurrently with its resend. Every third is also resent beforehand.
    let pruners = [
        backend.create_builder().build().await.unwrap(),
        backend.create_builder().build().await.unwrap(),
    ];
    let mut resent = Vec::new();
    for (number, id) in ids.into_iter().enumerate() {
        let ended = kit.dispatcher.delivery(id).await.unwrap().state.ended_at().unwrap();
        if number % 3 == 0 {
            kit.dispatcher.resend(id).await.unwrap();
        }
        let (resend, first, second) = tokio::join!(
            kit.dispatcher.resend(id),
            pruners[0].prune(ended),
            pruners[1].prune(ended)
        );
        let removed = first.unwrap() + second.unwrap();
        match resend {
            Ok(()) if removed == 0 => resent.push(number),
            Err(Error::UnknownEvent(_)) if removed == 1 => {}
            other => panic!("{removed} removed, and the resend gave {other:?}"),
        }
    }

    kit.worker = kit.dispatcher.start_worker();
    advance_clock(&kit, MINUTE).await;
    let mut sent: Vec<_> = kit.transport.take_sent().iter().flat_map(parse_numbers).collect();
    sent.sort_unstable();
    assert_eq!(sent, resent);
    advance_clock(&kit, 31 * DAY).await;
    assert_eq!(count_stored_events(&backend).await, 0);
    assert_no_history_remains(&backend, endpoint).await;
}

async fn a_node_without_a_retention_uses_the_stored_one(backend: Backend) {
    backend.create_builder().retention(Duration::MAX).build().await.unwrap();
    let kit = create_kit(&backend).await;
    assert_eq!(kit.dispatcher.get_retention().await.unwrap(), Some(Duration::MAX));
    kit.dispatcher.publish(create_numbered_event(0)).await.unwrap();
    advance_clock(&kit, 1000 * DAY).await;
    assert_eq!(count_stored_events(&backend).await, 1);
}

async fn a_new_retention_reaches_running_workers(backend: Backend) {
    let kit = TestKit::with(backend.create_builder().retention(HOUR)).await.unwrap();
    kit.dispatcher.publish(create_numbered_event(0)).await.unwrap();
    build_node(&kit, backend.create_builder().retention(100 * DAY)).await;
    advance_clock(&kit, 50 * DAY).await;
    assert_eq!(count_stored_events(&backend).await, 1);

    build_node(&kit, backend.create_builder().retention(DAY)).await;
    advance_clock(&kit, 2 * MINUTE).await;
    assert_eq!(count_stored_events(&backend).await, 0);
}

async fn an_unknown_retention_prunes_nothing(backend: Backend) {
    let id = DocumentId::new("retention", None, "period");
    let kit = create_kit(&backend).await;
    for body in ["null", "not JSON", r#"{"secs":0,"nanos":0}"#] {
        backend.store.remove_document(&id, None).await.unwrap();
        backend.store.put_document(&Document::new(id.clone(), body)).await.unwrap();
        let new_node = build_node(&kit, backend.create_builder()).await;
        assert_eq!(new_node.get_retention().await.unwrap(), None, "{body}");
        kit.dispatcher.publish(create_numbered_event(0)).await.unwrap();
        advance_clock(&kit, 1000 * DAY).await;
        assert_eq!(count_stored_events(&backend).await, 1, "{body}");

        build_node(&kit, backend.create_builder().retention(DAY)).await;
        advance_clock(&kit, 2 * MINUTE).await;
        assert_eq!(count_stored_events(&backend).await, 0, "{body}");
    }
}

async fn a_failed_build_does_not_change_the_retention(backend: Backend) {
    let dispatcher = backend.create_builder().build().await.unwrap();
    let message =
        backend.create_builder().retention(Duration::ZERO).build().await.unwrap_err().to_string();
    assert!(message.contains("forever") && message.contains("Duration::MAX"), "{message}");
    let wrong_key = backend.create_builder().master_key([2; 32].into()).retention(HOUR);
    assert!(matches!(wrong_key.build().await, Err(Error::Key(_))));
    assert_eq!(dispatcher.get_retention().await.unwrap(), Some(30 * DAY));
}
