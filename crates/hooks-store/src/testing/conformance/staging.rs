//! A store may stage new deliveries outside its queues until the next lease call. These cases
//! append right after a lease call, and check that each operation sees the staged deliveries.

use hooks_core::queue::{QueueKind, QueueRead, QueuedDelivery, Transition};
use hooks_core::{
    DeliveryStatus, EndpointId, EventId, ExpectedState, Reason, Requeue, TenantId, Timestamp,
};

use super::fixture::*;
use crate::{PruneStep, Result, Seek};

impl ConformanceFixture {
    /// Creates a worker that has the leases of endpoints 1 and 2 of tenant 1, which have no
    /// unfinished deliveries.
    async fn create_two_leases(&self) -> Result<TestWorker> {
        self.create_tenant(1, &[1, 2]).await?;
        let first = self.publish_event(1, &[1, 2]).await?;
        let worker = self.join_worker().await?;
        worker.claim_leases(NO_LIMIT).await?;
        self.settle(
            worker.session,
            &[1, 2].map(|endpoints| self.build_success_settlement(endpoints, first)),
            &[],
        )
        .await?;
        Ok(worker)
    }

    async fn publish_after_poll(&self, worker: &TestWorker) -> Result<QueuedDelivery> {
        worker.poll_updates().await?;
        self.publish_event(1, &[1, 2]).await
    }
}

pub async fn every_read_finds_what_was_just_appended(fixture: ConformanceFixture) -> Result<()> {
    let worker = fixture.create_two_leases().await?;
    let endpoint = EndpointId(1);
    let unfinished = DeliveryStatus::Unfinished;
    let all = Seek::oldest(NO_LIMIT);
    let first = fixture.publish_after_poll(&worker).await?;
    assert_eq!(
        fixture.get_delivery(2, first.key.event).await?.state,
        first.state.to_delivery_state()
    );
    assert_eq!(
        fixture.list_deliveries_of_events(&[first.key.event], Seek::oldest(NO_LIMIT)).await?.len(),
        2
    );
    if let Ok(statistics) = fixture.statistics() {
        assert_eq!(statistics.list_queue_heads(NO_LIMIT).await?.len(), 2);
    }

    let second = fixture.publish_after_poll(&worker).await?;
    assert_eq!(fixture.read_queue(1, QueueKind::Ready).await?, [first, second]);
    let third = fixture.publish_after_poll(&worker).await?;
    let back = QueueRead { reverse: true, limit: 2, ..build_read(1, QueueKind::Ready) };
    assert_eq!(expect_one(fixture.read_queues(&[back]).await?), [third, second]);
    fixture.publish_after_poll(&worker).await?;
    let later = all.after(first.key.event);
    assert_eq!(fixture.list_endpoint_deliveries(endpoint, Some(unfinished), later).await?.len(), 3);
    fixture.publish_after_poll(&worker).await?;
    assert_eq!(
        fixture.count_deliveries(endpoint, EventId(0)..EventId(u128::MAX)).await?.unfinished,
        5
    );
    fixture.publish_after_poll(&worker).await?;
    if let Ok(statistics) = fixture.statistics() {
        assert_eq!(statistics.count_unfinished().await?, 12);
    }
    Ok(())
}

pub async fn every_change_finds_what_was_just_appended(fixture: ConformanceFixture) -> Result<()> {
    let worker = fixture.create_two_leases().await?;
    let tenant = TenantId(1);
    let endpoint = EndpointId(1);
    let cancelled = fixture.publish_after_poll(&worker).await?;
    assert_eq!(fixture.prune(PruneStep::all(Timestamp::MAX, NO_LIMIT)).await?.kept, 1);
    assert_eq!(
        fixture.cancel(tenant, endpoint, &[cancelled.key.event], get_time(1)).await?,
        [true]
    );
    assert!(!worker.settle(&fixture.build_success_settlement(1, cancelled)).await?);

    let erased = fixture.publish_after_poll(&worker).await?;
    assert!(fixture.erase_payload(tenant, erased.key.event, get_time(1)).await?);
    assert_eq!(
        fixture.get_delivery(2, erased.key.event).await?.state.reason(),
        Some(Reason::Cancelled)
    );

    let event = fixture.publish_after_poll(&worker).await?.key.event;
    let entry = Requeue::new(event, ExpectedState::Waiting, get_time(-1));
    assert_eq!(fixture.requeue(tenant, endpoint, &[entry]).await?, [true]);

    fixture.publish_after_poll(&worker).await?;
    let abandon =
        PruneStep { abandon_unfinished: true, ..PruneStep::all(Timestamp::MAX, NO_LIMIT) };
    assert_eq!(fixture.prune(abandon).await?.removed, 4);
    if let Ok(statistics) = fixture.statistics() {
        assert_eq!(statistics.count_unfinished().await?, 0);
    }
    Ok(())
}

pub async fn settling_one_delivery_leaves_the_others_of_its_event(
    fixture: ConformanceFixture,
) -> Result<()> {
    let worker = fixture.create_two_leases().await?;
    let first = fixture.publish_after_poll(&worker).await?;
    let second = fixture.publish_event(1, &[1, 2]).await?;
    let third = fixture.publish_event(1, &[1, 2]).await?;
    let mismatched = QueuedDelivery { state: build_retry_state(first, get_time(1)), ..first };
    let settlements = [
        fixture.build_success_settlement(1, mismatched),
        fixture.build_success_settlement(1, second),
        fixture.build_attempt_settlement(
            2,
            second,
            build_response(500),
            Transition::Reschedule(build_retry_state(second, get_time(9))),
        ),
        build_settlement(2, first, Transition::Requeue(first.state)),
    ];
    assert_eq!(fixture.settle(worker.session, &settlements, &[]).await?, [false, true, true, true]);
    assert_eq!(fixture.settle(worker.session, &settlements, &[]).await?, [false; 4]);

    assert_eq!(fixture.read_queue(1, QueueKind::Ready).await?, [first, third]);
    let queue =
        fixture.read_queue(2, QueueKind::Ready).await?.into_iter().map(|queued| queued.key.event);
    assert_eq!(Vec::from_iter(queue), [third.key.event, first.key.event]);
    assert_eq!(
        expect_one(fixture.read_queue(2, QueueKind::Scheduled).await?).state,
        build_retry_state(second, get_time(9))
    );
    Ok(())
}

pub async fn updates_report_the_unsettled_deliveries(fixture: ConformanceFixture) -> Result<()> {
    let worker = fixture.create_two_leases().await?;
    // A store may treat few and many unsettled deliveries differently.
    for settled in [1, 4] {
        let mut events = vec![fixture.publish_after_poll(&worker).await?];
        for _ in 1..5 {
            events.push(fixture.publish_event(1, &[1, 2]).await?);
        }
        let both = |delivery: &QueuedDelivery| {
            [1, 2].map(|endpoint| fixture.build_success_settlement(endpoint, *delivery))
        };
        let settlements = Vec::from_iter(events[..settled].iter().flat_map(both));
        assert_eq!(
            fixture.settle(worker.session, &settlements, &[]).await?,
            vec![true; 2 * settled]
        );

        let updates = worker.poll_updates().await?;
        assert_eq!(updates.len(), 2);
        for update in updates {
            assert!(
                update
                    .watermarks
                    .ready
                    .is_some_and(|watermark| watermark <= events[settled].key.position)
            );
            assert!(
                fixture
                    .read_queue(update.endpoint.0, QueueKind::Ready)
                    .await?
                    .ends_with(&events[settled..])
            );
        }
    }
    Ok(())
}

pub async fn racing_workers_each_settle_their_part_of_the_same_events(
    fixture: ConformanceFixture,
) -> Result<()> {
    let endpoints = Vec::from_iter(1..=16);
    let mut workers = Vec::new();
    fixture.create_tenant(1, &endpoints).await?;
    fixture.publish_event(1, &endpoints).await?;
    for _ in &endpoints {
        let worker = fixture.join_worker().await?;
        workers.push((expect_one(worker.claim_leases(1).await?.updates).endpoint.0, worker));
    }
    for _ in 0..5 {
        let mut events = Vec::new();
        for _ in 0..10 {
            events.push(fixture.publish_event(1, &endpoints).await?);
        }
        let settle = |fixture: ConformanceFixture, index: i64| {
            let (endpoint, worker) = workers[index as usize - 1].clone();
            let mut own: Vec<_> = events
                .iter()
                .map(|delivery| fixture.build_success_settlement(endpoint, *delivery))
                .collect();
            own.rotate_left(index as usize % 10);
            async move {
                match index % 4 {
                    0 => drop(worker.poll_updates().await?),
                    1 => {
                        assert_eq!(fixture.read_queue(endpoint, QueueKind::Ready).await?.len(), 11)
                    }
                    _ => {}
                }
                fixture.settle(worker.session, &own, &[]).await
            }
        };
        assert_eq!(fixture.run_concurrently(settle).await?.concat(), [true; 160]);
        if let Ok(statistics) = fixture.statistics() {
            assert_eq!(statistics.count_unfinished().await?, 16);
        }
    }
    Ok(())
}
