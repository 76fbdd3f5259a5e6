//! Requeueing and cancelling deliveries.

use hooks_core::queue::{
    AttemptState, LowWatermarks, QueueKey, QueueKind, QueuedDelivery, Transition,
};
use hooks_core::{
    DeliveryState, DeliveryStatus, EndpointId, EventId, ExpectedState, Reason, Requeue, TenantId,
    TerminalState, Timestamp,
};

use super::fixture::*;
use crate::{AttemptScope, PruneStep, Result, Seek};

impl ConformanceFixture {
    /// Queues tenant 1's event for `get_time(10)`.
    async fn requeue_delivery(
        &self,
        endpoint: i64,
        queued: QueuedDelivery,
        expected: ExpectedState,
    ) -> Result<bool> {
        let entry = Requeue::new(queued.key.event, expected, get_time(10));
        Ok(expect_one(self.requeue(TenantId(1), EndpointId(endpoint), &[entry]).await?))
    }

    async fn cancel_deliveries(&self, all: &[QueuedDelivery]) -> Result<Vec<bool>> {
        let events: Vec<_> = all.iter().map(|queued| queued.key.event).collect();
        self.cancel(TenantId(1), EndpointId(1), &events, get_time(5)).await
    }

    async fn count_listed(&self, status: Option<DeliveryStatus>) -> Result<usize> {
        Ok(self
            .list_endpoint_deliveries(EndpointId(1), status, Seek::oldest(NO_LIMIT))
            .await?
            .len())
    }

    async fn count_attempts(&self) -> Result<usize> {
        let scope = AttemptScope::Endpoint(EndpointId(1));
        Ok(self.list_attempts(scope, None, Seek::oldest(NO_LIMIT)).await?.len())
    }
}

fn to_requeued(queued: QueuedDelivery) -> QueuedDelivery {
    let key = QueueKey { position: get_time(10).as_micros(), ..queued.key };
    let state = AttemptState {
        due: get_time(10),
        waiting_since: Some(get_time(10)),
        manual: true,
        ..AttemptState::default()
    };
    QueuedDelivery { queue: QueueKind::Scheduled, key, state, ..queued }
}

pub async fn an_ended_delivery_is_reset_and_keeps_its_attempts(
    fixture: ConformanceFixture,
) -> Result<()> {
    let (worker, queued) = fixture.create_one_lease().await?;
    let rejected = Transition::Finish(TerminalState::Failed(Reason::Rejected), get_time(2));
    assert!(
        worker
            .settle(&fixture.build_attempt_settlement(1, queued, build_response(400), rejected))
            .await?
    );

    assert!(fixture.requeue_delivery(1, queued, ExpectedState::Ended(get_time(2))).await?);
    assert_eq!(fixture.read_queue(1, QueueKind::Scheduled).await?, [to_requeued(queued)]);
    assert_eq!(
        expect_one(worker.poll_updates().await?).watermarks,
        build_scheduled_watermark(get_time(10))
    );
    let delivery = fixture.get_delivery(1, queued.key.event).await?;
    assert_eq!(
        (delivery.state, delivery.attempts),
        (DeliveryState::Pending { due: get_time(10) }, 0)
    );
    assert_eq!(fixture.count_listed(Some(DeliveryStatus::Failed)).await?, 0);
    if let Ok(statistics) = fixture.statistics() {
        assert_eq!(statistics.list_failures(None, NO_LIMIT).await?, []);
    }

    assert!(worker.settle(&fixture.build_success_settlement(1, to_requeued(queued))).await?);
    assert_eq!((fixture.count_listed(None).await?, fixture.count_attempts().await?), (1, 2));
    Ok(())
}

/// A store may index its history in batches.
pub async fn a_delivery_in_old_history_can_be_requeued(fixture: ConformanceFixture) -> Result<()> {
    let (worker, first) = fixture.create_one_lease().await?;
    assert!(worker.settle(&fixture.build_success_settlement(1, first)).await?);
    let revision = fixture.get_tenant(1).await?.revision;
    let more: Vec<_> =
        (0..4096).map(|_| fixture.route_at_revision(revision, 1, &[], build_event())).collect();
    fixture.append(&more).await?;

    assert!(fixture.requeue_delivery(1, first, ExpectedState::Ended(get_time(2))).await?);
    assert_eq!(fixture.count_listed(Some(DeliveryStatus::Delivered)).await?, 0);
    assert_eq!((fixture.count_listed(None).await?, fixture.count_attempts().await?), (1, 1));
    Ok(())
}

pub async fn an_event_can_be_requeued_to_a_new_endpoint(fixture: ConformanceFixture) -> Result<()> {
    fixture.create_tenant(1, &[1, 2, 3]).await?;
    let queued = fixture.publish_event(1, &[3]).await?;
    assert!(fixture.requeue_delivery(2, queued, ExpectedState::Absent).await?);
    assert_eq!(fixture.read_queue(2, QueueKind::Scheduled).await?, [to_requeued(queued)]);
    let all = fixture.list_event_deliveries(queued.key.event, Seek::oldest(NO_LIMIT)).await?;
    assert_eq!(Vec::from_iter(all.iter().map(|item| item.id.endpoint.0)), [2, 3]);
    assert_eq!(
        list_updated_endpoints(
            &fixture.join_worker().await?.with_time(get_time(10)).claim_leases(NO_LIMIT).await?
        ),
        [2, 3]
    );
    Ok(())
}

pub async fn a_requeue_applies_only_in_the_expected_state(
    fixture: ConformanceFixture,
) -> Result<()> {
    let (worker, queued) = fixture.create_one_lease().await?;
    for expected in
        [ExpectedState::Absent, ExpectedState::Waiting, ExpectedState::Ended(get_time(2))]
    {
        assert!(
            !fixture.requeue_delivery(1, queued, expected).await?,
            "{expected:?}: it is due already"
        );
    }
    assert!(worker.settle(&fixture.build_success_settlement(1, queued)).await?);
    for expected in
        [ExpectedState::Absent, ExpectedState::Waiting, ExpectedState::Ended(get_time(1))]
    {
        assert!(
            !fixture.requeue_delivery(1, queued, expected).await?,
            "{expected:?}: it ended at another time"
        );
    }
    fixture.create_tenant(2, &[2]).await?;
    assert!(
        !fixture
            .requeue_delivery(1, fixture.publish_event(2, &[2]).await?, ExpectedState::Absent)
            .await?,
        "another tenant's"
    );
    let missing = QueuedDelivery { key: QueueKey { position: 0, event: EventId(1) }, ..queued };
    assert!(!fixture.requeue_delivery(1, missing, ExpectedState::Absent).await?, "no such event");

    assert!(fixture.requeue(TenantId(1), EndpointId(1), &[]).await?.is_empty());
    assert_eq!(
        (fixture.read_queue(1, QueueKind::Scheduled).await?, worker.poll_updates().await?),
        (vec![], vec![])
    );
    Ok(())
}

pub async fn a_waiting_delivery_gets_the_earlier_due_time(
    fixture: ConformanceFixture,
) -> Result<()> {
    let (worker, rescheduled) = fixture.create_one_lease().await?;
    let kept = fixture.publish_event(1, &[1]).await?;
    assert!(
        worker
            .settle(&build_settlement(
                1,
                rescheduled,
                Transition::Reschedule(build_retry_state(rescheduled, get_time(60)))
            ))
            .await?
    );
    assert!(
        worker
            .settle(&build_settlement(
                1,
                kept,
                Transition::KeepPosition(build_retry_state(kept, get_time(60)))
            ))
            .await?
    );
    worker.poll_updates().await?;

    assert!(
        fixture.requeue_delivery(1, rescheduled, ExpectedState::Waiting).await?
            && fixture.requeue_delivery(1, kept, ExpectedState::Waiting).await?
    );
    assert_eq!(fixture.read_queue(1, QueueKind::Scheduled).await?, [to_requeued(rescheduled)]);
    let state = to_requeued(kept).state;
    assert_eq!(fixture.read_queue(1, QueueKind::Ready).await?, [QueuedDelivery { state, ..kept }]);
    let update = expect_one(worker.poll_updates().await?);
    assert_eq!(
        (update.watermarks, update.changed),
        (build_scheduled_watermark(get_time(10)), true)
    );
    Ok(())
}

pub async fn one_of_many_racing_requeues_wins(fixture: ConformanceFixture) -> Result<()> {
    let (worker, ended) = fixture.create_one_lease().await?;
    assert!(worker.settle(&fixture.build_success_settlement(1, ended)).await?);
    let absent = fixture.publish_event(1, &[]).await?;
    let entry = |of: QueuedDelivery, expected| Requeue::new(of.key.event, expected, get_time(10));
    let entries =
        [entry(ended, ExpectedState::Ended(get_time(2))), entry(absent, ExpectedState::Absent)];
    let race = fixture.run_concurrently(|fixture, index| async move {
        let entries = if index % 2 == 0 { entries } else { [entries[1], entries[0]] };
        fixture.requeue(TenantId(1), EndpointId(1), &entries).await
    });
    assert_eq!(race.await?.concat().into_iter().filter(|applied| *applied).count(), 2);
    assert_eq!(
        fixture.read_queue(1, QueueKind::Scheduled).await?,
        [to_requeued(ended), to_requeued(absent)]
    );
    Ok(())
}

pub async fn cancelling_ends_deliveries_and_invalidates_the_endpoint(
    fixture: ConformanceFixture,
) -> Result<()> {
    let (worker, ready) = fixture.create_one_lease().await?;
    let sending = fixture.publish_event(1, &[1]).await?;
    let delivered = fixture.publish_event(1, &[1]).await?;
    let scheduled = fixture.schedule_event(1, 1, get_time(60)).await?;
    let marked = Transition::KeepPosition(AttemptState { send_intent: true, ..sending.state });
    assert!(worker.settle(&build_settlement(1, sending, marked)).await?);
    assert!(worker.settle(&fixture.build_success_settlement(1, delivered)).await?);
    worker.poll_updates().await?;

    let all = [ready, sending, delivered, scheduled];
    assert_eq!(fixture.cancel_deliveries(&all).await?, [true, false, false, true]);
    let dropped = DeliveryState::Dropped { at: get_time(5), reason: Reason::Cancelled };
    assert_eq!(fixture.get_delivery(1, scheduled.key.event).await?.state, dropped);
    assert_eq!(fixture.count_listed(Some(DeliveryStatus::Failed)).await?, 2);
    assert!(expect_one(worker.poll_updates().await?).changed);
    assert!(!worker.settle(&fixture.build_success_settlement(1, ready)).await?);
    assert_eq!(
        (fixture.cancel_deliveries(&all).await?, worker.poll_updates().await?),
        (vec![false; 4], vec![])
    );

    assert!(fixture.requeue_delivery(1, ready, ExpectedState::Ended(get_time(5))).await?);
    assert_eq!((fixture.count_listed(None).await?, fixture.count_attempts().await?), (4, 1));
    Ok(())
}

pub async fn a_delivery_ends_once_when_cancelling_races_settling(
    fixture: ConformanceFixture,
) -> Result<()> {
    let (worker, _) = fixture.create_one_lease().await?;
    for _ in 0..31 {
        fixture.publish_event(1, &[1]).await?;
    }
    let all = fixture.read_queue(1, QueueKind::Ready).await?;
    let race = fixture.run_concurrently(|fixture, index| {
        let all = all.clone();
        let session = worker.session;
        let settlements: Vec<_> =
            all.iter().rev().map(|item| fixture.build_success_settlement(1, *item)).collect();
        async move {
            match index {
                8 => fixture.settle(session, &settlements, &[]).await,
                _ => fixture.cancel_deliveries(&all[(16 - index as usize) * 2..]).await,
            }
        }
    });
    assert_eq!(race.await?.concat().into_iter().filter(|applied| *applied).count(), 32);
    assert_eq!(fixture.count_listed(None).await?, 32);
    if let Ok(statistics) = fixture.statistics() {
        assert_eq!(statistics.count_unfinished().await?, 0);
    }
    Ok(())
}

pub async fn a_requeue_keeps_not_before(fixture: ConformanceFixture) -> Result<()> {
    let (worker, queued) = fixture.create_one_lease().await?;
    worker.release_lease(1, LowWatermarks::START, Timestamp::MAX).await?;
    let missed = fixture.publish_event(1, &[]).await?;
    assert!(fixture.requeue_delivery(1, missed, ExpectedState::Absent).await?);
    assert_eq!(worker.with_time(get_time(20)).claim_leases(NO_LIMIT).await?.granted_count, 0);
    let ids = [queued, missed].map(|item| get_delivery_id(1, item));
    let listed =
        fixture.list_endpoint_deliveries(EndpointId(1), None, Seek::oldest(NO_LIMIT)).await?;
    assert_eq!(Vec::from_iter(listed.iter().map(|item| item.id)), ids);
    Ok(())
}

pub async fn a_requeue_that_races_pruning_keeps_its_event(
    fixture: ConformanceFixture,
) -> Result<()> {
    let (worker, _) = fixture.create_one_lease().await?;
    let mut entries = Vec::new();
    for _ in 0..14 {
        let ended = fixture.publish_event(1, &[1]).await?;
        let absent = fixture.publish_event(1, &[]).await?;
        assert!(worker.settle(&fixture.build_success_settlement(1, ended)).await?);
        let entry =
            |of: QueuedDelivery, expected| Requeue::new(of.key.event, expected, get_time(10));
        entries.push([
            entry(ended, ExpectedState::Ended(get_time(2))),
            entry(absent, ExpectedState::Absent),
        ]);
    }
    let race = fixture.run_concurrently(|fixture, index| {
        let task_entries =
            (index % 6 != 0).then(|| entries[index as usize - 1 - index as usize / 6]);
        async move {
            match task_entries {
                Some(entries) => fixture.requeue(TenantId(1), EndpointId(1), &entries).await,
                None => {
                    fixture.prune(PruneStep::all(get_time(99), NO_LIMIT)).await.map(|_| Vec::new())
                }
            }
        }
    });
    let applied = race.await?.concat().into_iter().filter(|applied| *applied).count();
    fixture.prune(PruneStep::all(get_time(99), NO_LIMIT)).await?;
    let queued = Vec::from_iter(
        fixture.read_queue(1, QueueKind::Scheduled).await?.iter().map(|row| row.key.event),
    );
    assert_eq!((queued.len(), fixture.get_summaries(&queued).await?.len()), (applied, applied));
    assert_eq!(
        fixture.list_event_ids(TenantId(1), Seek::oldest(NO_LIMIT)).await?.len(),
        applied + 1
    );
    Ok(())
}
