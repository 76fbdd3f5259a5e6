//! Watermarks, releases and invalidation: no wake-up is lost.

use std::collections::BTreeSet;

use hooks_core::queue::{LeaseRelease, LowWatermarks, QueueKey, QueueKind, QueueRead, Transition};
use hooks_core::{EndpointId, Health, TenantId, Timestamp};

use super::fixture::*;
use crate::Result;

const NO_WATERMARKS: LowWatermarks = LowWatermarks { ready: None, scheduled: None };

pub async fn a_grant_reports_the_lowest_watermarks_once(fixture: ConformanceFixture) -> Result<()> {
    fixture.create_tenant(7, &[1, 2]).await?;
    let first = fixture.publish_event(7, &[1]).await?;
    fixture.publish_event(7, &[1]).await?;
    let mut scheduled = Vec::new();
    for due in [30, 10, 20] {
        scheduled
            .push(fixture.route_event(7, &[1], build_event().deliver_at(get_time(due))).await?);
    }
    fixture.append(&scheduled).await?;
    fixture.schedule_event(7, 1, get_time(40)).await?;
    let worker = fixture.join_worker().await?;
    let reply = worker.claim_leases(NO_LIMIT).await?;
    assert_eq!((reply.granted_count, reply.next_due), (1, None));
    let update = expect_one(reply.updates);
    assert_eq!((update.endpoint.0, update.tenant.0, update.health), (1, 7, Health::default()));
    assert!(update.watermarks.ready.is_some_and(|watermark| watermark <= first.key.position));
    assert_eq!(update.watermarks.scheduled, build_scheduled_watermark(get_time(10)).scheduled);
    assert_eq!(worker.claim_leases(NO_LIMIT).await?.updates, []);
    Ok(())
}

pub async fn only_the_owner_gets_updates(fixture: ConformanceFixture) -> Result<()> {
    let (owner, first) = fixture.create_one_lease().await?;
    let second = fixture.publish_event(1, &[1]).await?;
    assert_eq!(fixture.join_worker().await?.claim_leases(NO_LIMIT).await?.updates, []);
    let reply = owner.claim_leases(NO_LIMIT).await?;
    assert_eq!(reply.granted_count, 0);
    let update = expect_one(reply.updates);
    let unreported = first.key.position + 1..=second.key.position;
    assert!(
        update.watermarks.ready.is_some_and(|watermark| unreported.contains(&watermark)),
        "{update:?}"
    );
    assert_eq!((update.watermarks.scheduled, update.changed), (None, false));

    fixture.schedule_event(1, 1, get_time(1000)).await?;
    assert_eq!(
        expect_one(owner.poll_updates().await?).watermarks,
        build_scheduled_watermark(get_time(1000))
    );
    assert_eq!(owner.poll_updates().await?, []);
    Ok(())
}

pub async fn a_release_merges_with_unreported_watermarks(
    fixture: ConformanceFixture,
) -> Result<()> {
    let (worker, first) = fixture.create_one_lease().await?;
    fixture.publish_event(1, &[1]).await?;
    fixture.schedule_event(1, 1, get_time(10)).await?;
    let remaining = LowWatermarks::at(QueueKind::Ready, first.key.position);
    assert_eq!(
        worker
            .release_lease(1, remaining.merge(build_scheduled_watermark(get_time(20))), get_time(0))
            .await?
            .updates,
        []
    );
    let update = expect_one(fixture.join_worker().await?.claim_leases(NO_LIMIT).await?.updates);
    assert_eq!(update.watermarks, remaining.merge(build_scheduled_watermark(get_time(10))));
    Ok(())
}

pub async fn lease_state_without_watermarks_is_deleted(fixture: ConformanceFixture) -> Result<()> {
    let (worker, _) = fixture.create_one_lease().await?;
    assert_eq!(worker.release_lease(1, NO_WATERMARKS, get_time(100)).await?.next_due, None);
    assert_eq!(worker.claim_leases(NO_LIMIT).await?.updates, []);
    // `not_before` was deleted with the lease state.
    fixture.publish_event(1, &[1]).await?;
    assert_eq!(worker.claim_leases(NO_LIMIT).await?.granted_count, 1);
    // An unreported watermark keeps the lease state.
    fixture.publish_event(1, &[1]).await?;
    worker.release_lease(1, NO_WATERMARKS, get_time(0)).await?;
    assert_eq!(worker.claim_leases(NO_LIMIT).await?.granted_count, 1);
    Ok(())
}

pub async fn only_the_owner_can_release(fixture: ConformanceFixture) -> Result<()> {
    let (owner, queued) = fixture.create_one_lease().await?;
    let other = fixture.join_worker().await?;
    other.release_lease(1, LowWatermarks::START, get_time(0)).await?;
    other.release_lease(9, LowWatermarks::START, get_time(0)).await?;
    assert_eq!(other.claim_leases(NO_LIMIT).await?.updates, []);
    assert_eq!(owner.poll_updates().await?, []);
    assert!(owner.settle(&fixture.build_success_settlement(1, queued)).await?);
    Ok(())
}

pub async fn not_before_also_delays_new_deliveries(fixture: ConformanceFixture) -> Result<()> {
    let (worker, _) = fixture.create_one_lease().await?;
    assert_eq!(
        worker.release_lease(1, LowWatermarks::START, get_time(60)).await?.next_due,
        Some(get_time(60))
    );
    fixture.publish_event(1, &[1]).await?;
    fixture.schedule_event(1, 1, get_time(5)).await?;
    let early = worker.with_time(get_time(59)).claim_leases(NO_LIMIT).await?;
    assert_eq!((early.granted_count, early.next_due), (0, Some(get_time(60))));
    assert_eq!(
        expect_one(worker.with_time(get_time(60)).claim_leases(NO_LIMIT).await?.updates).watermarks,
        LowWatermarks::START
    );
    Ok(())
}

pub async fn transitions_do_not_change_watermarks(fixture: ConformanceFixture) -> Result<()> {
    let (worker, first) = fixture.create_one_lease().await?;
    let second = fixture.publish_event(1, &[1]).await?;
    worker.poll_updates().await?;
    assert!(worker.settle(&build_settlement(1, first, Transition::Reschedule(first.state))).await?);
    assert!(worker.settle(&build_settlement(1, second, Transition::Requeue(second.state))).await?);
    assert_eq!(worker.poll_updates().await?, []);
    Ok(())
}

pub async fn an_invalidation_reaches_the_current_owner(fixture: ConformanceFixture) -> Result<()> {
    let (worker, _) = fixture.create_one_lease().await?;
    fixture.put_endpoint(&build_endpoint(1, 2)).await?;
    fixture.publish_event(1, &[2]).await?;
    worker.claim_leases(NO_LIMIT).await?;
    let assert_invalidated = async |endpoint, watermarks| {
        let update = expect_one(worker.poll_updates().await?);
        assert_eq!(
            (update.endpoint.0, update.changed, update.watermarks),
            (endpoint, true, watermarks)
        );
        Ok(())
    };
    fixture.rewrite_endpoint(1, 1).await?;
    assert_invalidated(1, NO_WATERMARKS).await?;
    fixture.remove_endpoint(TenantId(1), EndpointId(1)).await?;
    assert_invalidated(1, build_scheduled_watermark(Timestamp::MIN)).await?;
    fixture.remove_tenant(TenantId(1)).await?;
    assert_invalidated(2, build_scheduled_watermark(Timestamp::MIN)).await?;
    assert_eq!(worker.poll_updates().await?, []);
    Ok(())
}

pub async fn an_invalidation_resets_not_before(fixture: ConformanceFixture) -> Result<()> {
    let (worker, _) = fixture.create_one_lease().await?;
    worker.release_lease(1, LowWatermarks::START, Timestamp::MAX).await?;
    fixture.rewrite_endpoint(1, 1).await?;
    assert!(expect_one(worker.claim_leases(NO_LIMIT).await?.updates).changed);

    // The invalidation was reported, so this release sets `not_before` again.
    worker.release_lease(1, LowWatermarks::START, Timestamp::MAX).await?;
    assert_eq!(worker.claim_leases(NO_LIMIT).await?.updates, []);
    fixture.remove_tenant(TenantId(1)).await?;
    assert!(expect_one(worker.claim_leases(NO_LIMIT).await?.updates).changed);
    Ok(())
}

pub async fn a_release_does_not_undo_an_unreported_invalidation(
    fixture: ConformanceFixture,
) -> Result<()> {
    let (worker, _) = fixture.create_one_lease().await?;
    fixture.rewrite_endpoint(1, 1).await?;
    worker.release_lease(1, LowWatermarks::START, Timestamp::MAX).await?;
    assert!(expect_one(fixture.join_worker().await?.claim_leases(NO_LIMIT).await?.updates).changed);
    Ok(())
}

pub async fn an_invalidation_makes_no_work_due(fixture: ConformanceFixture) -> Result<()> {
    fixture.create_tenant(1, &[1, 2]).await?;
    fixture.schedule_event(1, 2, get_time(60)).await?;
    fixture.rewrite_endpoint(1, 1).await?;
    fixture.rewrite_endpoint(1, 2).await?;
    let worker = fixture.join_worker().await?;
    let reply = worker.claim_leases(NO_LIMIT).await?;
    assert_eq!((reply.granted_count, reply.next_due), (0, Some(get_time(60))));
    assert!(
        expect_one(worker.with_time(get_time(60)).claim_leases(NO_LIMIT).await?.updates).changed
    );
    Ok(())
}

pub async fn a_removal_makes_work_due_at_once(fixture: ConformanceFixture) -> Result<()> {
    fixture.create_tenant(1, &[1, 2]).await?;
    fixture.schedule_event(1, 1, Timestamp::MAX).await?;
    fixture.schedule_event(1, 2, Timestamp::MAX).await?;
    let worker = fixture.join_worker().await?;
    fixture.remove_endpoint(TenantId(1), EndpointId(1)).await?;
    assert_eq!(list_updated_endpoints(&worker.claim_leases(NO_LIMIT).await?), [1]);
    fixture.remove_tenant(TenantId(1)).await?;
    assert_eq!(list_updated_endpoints(&worker.claim_leases(NO_LIMIT).await?), [2]);
    Ok(())
}

pub async fn max_sequence_number_separates_earlier_from_later(
    fixture: ConformanceFixture,
) -> Result<()> {
    let (worker, first) = fixture.create_one_lease().await?;
    let max_sequence_number = worker.claim_leases(0).await?.max_sequence_number;
    assert!(first.key.position <= max_sequence_number);
    worker.settle(&build_settlement(1, first, Transition::Requeue(first.state))).await?;
    let requeued = expect_one(fixture.read_queue(1, QueueKind::Ready).await?).key.position;
    let later_max_sequence_number = worker.claim_leases(0).await?.max_sequence_number;
    assert!(max_sequence_number < requeued && requeued <= later_max_sequence_number);
    assert!(later_max_sequence_number < fixture.publish_event(1, &[1]).await?.key.position);
    Ok(())
}

/// Claims the due endpoints, ends their deliveries from the watermarks on, and releases them
/// without watermarks. Returns the deliveries ended, or `None` if no endpoint was due.
async fn drain_queues(
    fixture: &ConformanceFixture,
    worker: &TestWorker,
) -> Result<Option<Vec<(i64, QueueKey)>>> {
    let updates = worker.claim_leases(NO_LIMIT).await?.updates;
    let mut ended = Vec::new();
    for update in &updates {
        let endpoint = update.endpoint.0;
        let watermark = update.watermarks.ready.expect("a ready watermark");
        let read = QueueRead {
            from: QueueKey::first_at(watermark),
            ..build_read(endpoint, QueueKind::Ready)
        };
        let page = expect_one(fixture.read_queues(&[read]).await?);
        let settlements = Vec::from_iter(
            page.iter().map(|delivery| fixture.build_success_settlement(endpoint, *delivery)),
        );
        assert!(!fixture.settle(worker.session, &settlements, &[]).await?.contains(&false));
        ended.extend(page.iter().map(|queued| (endpoint, queued.key)));
    }
    let release =
        |endpoint| LeaseRelease { endpoint, watermarks: NO_WATERMARKS, not_before: Timestamp::MIN };
    let releases = updates.iter().map(|update| release(update.endpoint)).collect();
    worker.update_leases(|request| request.release = releases).await?;
    Ok(if updates.is_empty() { None } else { Some(ended) })
}

pub async fn no_wake_up_is_lost_between_appends_and_releases(
    fixture: ConformanceFixture,
) -> Result<()> {
    const ROUNDS: i64 = 20;
    let revision = fixture.create_tenant(1, &Vec::from_iter(1..=ROUNDS)).await?;
    // Three tasks work and thirteen publish. Each round has an endpoint of its own, so that a later
    // watermark is unlikely to hide a lost one.
    let work_or_publish = |fixture: ConformanceFixture, index| async move {
        let worker = fixture.join_worker().await?;
        let mut ended = Vec::new();
        for endpoint in 1..=ROUNDS {
            if index <= 3 {
                ended.extend(drain_queues(&fixture, &worker).await?.unwrap_or_default());
            } else {
                fixture
                    .append_event(&fixture.route_at_revision(
                        revision,
                        1,
                        &[endpoint],
                        build_event(),
                    ))
                    .await?;
            }
            tokio::task::yield_now().await;
        }
        Ok(ended)
    };
    let mut ended = fixture.run_concurrently(work_or_publish).await?.concat();
    let last = fixture.join_worker().await?;
    while let Some(more) = drain_queues(&fixture, &last).await? {
        ended.extend(more);
    }
    assert_eq!(ended.len(), 13 * ROUNDS as usize);
    assert_eq!(BTreeSet::from_iter(&ended).len(), ended.len());
    Ok(())
}
