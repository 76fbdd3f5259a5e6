//! Ordering keys, and the blocked queues of ordered endpoints.

use hooks_core::queue::{
    AttemptState, LowWatermarks, QueueKind, QueueRead, QueuedDelivery, Settlement, Transition,
};
use hooks_core::{
    DeliveryState, EndpointId, EventId, ExpectedState, OrderingKeyHash, Requeue, TenantId,
    Timestamp,
};

use super::fixture::*;
use crate::Result;

const TENANT: TenantId = TenantId(1);
const ENDPOINT: EndpointId = EndpointId(1);

/// Publishes an event for each of `keys` to endpoint 1, and returns a worker that has its lease. An
/// empty key stands for none.
async fn publish_with_keys<const N: usize>(
    fixture: &ConformanceFixture,
    keys: [&str; N],
) -> Result<(TestWorker, [QueuedDelivery; N])> {
    fixture.create_tenant(1, &[1]).await?;
    let mut deliveries = Vec::new();
    for key in keys {
        let event = if key.is_empty() { build_event() } else { build_event().ordering_key(key) };
        deliveries.push(fixture.append_event(&fixture.route_event(1, &[1], event).await?).await?);
    }
    let worker = fixture.join_worker().await?;
    worker.claim_leases(NO_LIMIT).await?;
    Ok((worker, deliveries.try_into().expect("a delivery for each key")))
}

fn build_block_settlement(delivery: QueuedDelivery) -> Settlement {
    build_settlement(1, delivery, Transition::Block(delivery.state))
}

/// Blocks `deliveries` in one call, and returns them as they are then stored.
async fn block_deliveries<const N: usize>(
    fixture: &ConformanceFixture,
    worker: &TestWorker,
    deliveries: [QueuedDelivery; N],
) -> Result<[QueuedDelivery; N]> {
    let settlements = deliveries.map(build_block_settlement);
    assert_eq!(fixture.settle(worker.session, &settlements, &[]).await?, [true; N]);
    Ok(deliveries.map(|delivery| QueuedDelivery { queue: QueueKind::Blocked, ..delivery }))
}

/// Records a failed attempt of `delivery`, which is then blocked until `due`.
async fn fail_delivery(
    fixture: &ConformanceFixture,
    worker: &TestWorker,
    delivery: QueuedDelivery,
    due: Timestamp,
) -> Result<QueuedDelivery> {
    let state = build_retry_state(delivery, due);
    let transition = Transition::Block(state);
    let settlement = fixture.build_attempt_settlement(1, delivery, build_response(500), transition);
    assert!(worker.settle(&settlement).await?);
    assert!(!worker.settle(&settlement).await?);
    Ok(QueuedDelivery { queue: QueueKind::Blocked, state, ..delivery })
}

fn build_blocked_read(ordering_key: OrderingKeyHash) -> QueueRead {
    QueueRead { ordering_key: Some(ordering_key), ..build_read(1, QueueKind::Blocked) }
}

/// Asserts that `head` is all of the scheduled queue, and that the owner is told of it.
async fn assert_new_head(
    fixture: &ConformanceFixture,
    worker: &TestWorker,
    head: QueuedDelivery,
) -> Result<()> {
    assert_eq!(fixture.read_queue(1, QueueKind::Scheduled).await?, [head]);
    let watermark = expect_one(worker.poll_updates().await?).watermarks.scheduled;
    assert!(watermark.is_some_and(|position| position <= head.get_scheduled_key().position));
    Ok(())
}

pub async fn a_delivery_keeps_the_hash_of_its_key(fixture: ConformanceFixture) -> Result<()> {
    let (worker, _) = publish_with_keys(&fixture, ["first"]).await?;
    for key in list_unusual_keys() {
        let routed = fixture.route_event(1, &[1], build_event().ordering_key(&key)).await?;
        let queued = fixture.append_event(&routed).await?;
        assert_eq!(queued.ordering_key, OrderingKeyHash::compute(Some(&key)));
        assert_eq!(fixture.read_queue(1, QueueKind::Ready).await?.last(), Some(&queued));

        let transition = Transition::Reschedule(queued.state);
        assert!(worker.settle(&build_settlement(1, queued, transition)).await?);
        let scheduled = expect_one(fixture.read_queue(1, QueueKind::Scheduled).await?);
        assert_eq!(scheduled.ordering_key, queued.ordering_key);

        assert!(worker.settle(&fixture.build_success_settlement(1, scheduled)).await?);
        let expected = ExpectedState::Ended(get_time(2));
        let replay =
            Requeue { event: queued.key.event, expected, due: get_time(3), waiting_since: None };
        assert_eq!(fixture.requeue(TENANT, ENDPOINT, &[replay]).await?, [true]);
        let replayed = expect_one(fixture.read_queue(1, QueueKind::Scheduled).await?);
        assert_eq!(replayed.ordering_key, queued.ordering_key);
        fixture.cancel(TENANT, ENDPOINT, &[queued.key.event], get_time(4)).await?;
    }
    Ok(())
}

pub async fn each_key_has_its_own_queue(fixture: ConformanceFixture) -> Result<()> {
    let (worker, [ready, rest @ ..]) =
        publish_with_keys(&fixture, ["a", "a", "b", "", "a", "", "a"]).await?;
    let [a1, b1, none1, a2, none2, a3] = block_deliveries(&fixture, &worker, rest).await?;
    let read_a = build_blocked_read(a1.ordering_key);
    let reads = [
        read_a,
        build_read(1, QueueKind::Ready),
        build_blocked_read(OrderingKeyHash::NONE),
        QueueRead { from: a2.key, limit: 1, ..read_a },
        build_blocked_read(OrderingKeyHash::compute(Some("c"))),
        build_read(1, QueueKind::Scheduled),
        QueueRead { from: b1.get_scheduled_key(), ..build_read(1, QueueKind::Scheduled) },
        QueueRead { endpoint: EndpointId(2), ..read_a },
    ];
    let expected: [&[QueuedDelivery]; _] =
        [&[a1, a2, a3], &[ready], &[none1, none2], &[a2], &[], &[a1, b1, none1], &[b1, none1], &[]];
    assert_eq!(fixture.read_queues(&reads).await?, expected);

    let mut all = fixture.read_queue(1, QueueKind::Blocked).await?;
    all.sort_by_key(|delivery| delivery.key);
    assert_eq!(all, [a1, b1, none1, a2, none2, a3]);
    let state = fixture.get_delivery(1, a2.key.event).await?.state;
    assert_eq!(state, DeliveryState::Pending { due: a2.state.due });
    let counts = fixture.count_deliveries(ENDPOINT, EventId(0)..EventId(u128::MAX)).await?;
    assert_eq!((counts.unfinished, counts.get(None)), (7, 7));
    Ok(())
}

pub async fn settlements_move_the_head(fixture: ConformanceFixture) -> Result<()> {
    let (worker, [first, rest @ ..]) = publish_with_keys(&fixture, ["a"; 5]).await?;
    let [second, third, fourth, fifth] = block_deliveries(&fixture, &worker, rest).await?;
    assert_new_head(&fixture, &worker, second).await?;
    assert!(!worker.settle(&build_block_settlement(rest[0])).await?);

    // The delivery that was in flight fails, and so precedes the head.
    let first = fail_delivery(&fixture, &worker, first, get_time(60)).await?;
    assert_new_head(&fixture, &worker, first).await?;
    let first = fail_delivery(&fixture, &worker, first, get_time(30)).await?;
    assert_new_head(&fixture, &worker, first).await?;

    let ends = [first, second].map(|delivery| fixture.build_success_settlement(1, delivery));
    assert_eq!(fixture.settle(worker.session, &ends, &[]).await?, [true; 2]);
    assert_new_head(&fixture, &worker, third).await?;

    let state = AttemptState { send_intent: true, ..third.state };
    assert!(worker.settle(&build_settlement(1, third, Transition::KeepPosition(state))).await?);
    assert!(worker.settle(&fixture.build_success_settlement(1, fourth)).await?);
    assert_new_head(&fixture, &worker, QueuedDelivery { state, ..third }).await?;

    assert!(worker.settle(&build_settlement(1, third, Transition::Unblock(third.state))).await?);
    assert_eq!(fixture.read_queue(1, QueueKind::Ready).await?, [rest[1]]);
    assert_new_head(&fixture, &worker, fifth).await
}

pub async fn repairs_move_the_head(fixture: ConformanceFixture) -> Result<()> {
    let (worker, [first, rest @ ..]) = publish_with_keys(&fixture, [""; 5]).await?;
    let first = fail_delivery(&fixture, &worker, first, get_time(60)).await?;
    let [second, third, fourth, fifth] = block_deliveries(&fixture, &worker, rest).await?;
    fail_delivery(&fixture, &worker, fifth, get_time(60)).await?;
    worker.poll_updates().await?;

    let due = get_time(5);
    let resends = [first, fifth].map(|delivery| Requeue {
        event: delivery.key.event,
        expected: ExpectedState::Waiting,
        due,
        waiting_since: None,
    });
    assert_eq!(fixture.requeue(TENANT, ENDPOINT, &resends).await?, [true; 2]);
    let state = AttemptState { due, manual: true, ..AttemptState::default() };
    assert_new_head(&fixture, &worker, QueuedDelivery { state, ..first }).await?;

    let events = [third, first].map(|delivery| delivery.key.event);
    assert_eq!(fixture.cancel(TENANT, ENDPOINT, &events, due).await?, [true; 2]);
    assert_new_head(&fixture, &worker, second).await?;
    assert!(fixture.erase_payload(TENANT, second.key.event, due).await?);
    assert_new_head(&fixture, &worker, fourth).await?;
    assert!(fixture.erase_payload(TENANT, fourth.key.event, due).await?);
    assert_new_head(&fixture, &worker, QueuedDelivery { state, ..fifth }).await
}

pub async fn a_blocked_event_is_not_pruned(fixture: ConformanceFixture) -> Result<()> {
    let (worker, deliveries) = publish_with_keys(&fixture, ["a"; 2]).await?;
    block_deliveries(&fixture, &worker, deliveries).await?;
    let step = crate::PruneStep::all(Timestamp::MAX, NO_LIMIT);
    assert_eq!(fixture.prune(step).await?.removed, 0);
    let abandon = crate::PruneStep { abandon_unfinished: true, ..step };
    assert_eq!(fixture.prune(abandon).await?.removed, 2);
    assert_eq!(fixture.read_queue(1, QueueKind::Blocked).await?, []);
    assert_eq!(fixture.read_queue(1, QueueKind::Scheduled).await?, []);
    Ok(())
}

pub async fn a_change_makes_a_blocked_endpoint_due(fixture: ConformanceFixture) -> Result<()> {
    let (worker, [first]) = publish_with_keys(&fixture, ["a"]).await?;
    fail_delivery(&fixture, &worker, first, get_time(60)).await?;
    // The second change is made under the lease, and not reported before the release.
    for is_changed_under_lease in [false, true] {
        if is_changed_under_lease {
            fixture.rewrite_endpoint(1, 1).await?;
        }
        let watermarks = LowWatermarks::at(QueueKind::Scheduled, get_time(60).as_micros());
        worker.release_lease(1, watermarks, Timestamp::MIN).await?;
        if !is_changed_under_lease {
            assert_eq!(worker.claim_leases(NO_LIMIT).await?.updates, []);
            fixture.rewrite_endpoint(1, 1).await?;
        }
        assert!(expect_one(worker.claim_leases(NO_LIMIT).await?.updates).changed);
    }
    Ok(())
}

pub async fn a_racing_cancellation_leaves_a_head(fixture: ConformanceFixture) -> Result<()> {
    let (worker, deliveries) = publish_with_keys(&fixture, ["a"; 60]).await?;
    block_deliveries(&fixture, &worker, [deliveries[0]]).await?;
    for &[head, next] in deliveries.array_windows() {
        let canceller = fixture.clone();
        let cancellation = tokio::spawn(async move {
            canceller.cancel(TENANT, ENDPOINT, &[head.key.event], get_time(1)).await
        });
        let blocked = block_deliveries(&fixture, &worker, [next]).await?;
        assert_eq!(cancellation.await.expect("no panic")?, [true]);
        assert_eq!(fixture.read_queue(1, QueueKind::Scheduled).await?, blocked);
    }
    Ok(())
}
