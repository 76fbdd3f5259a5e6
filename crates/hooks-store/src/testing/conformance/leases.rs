//! Granting leases, eviction and fencing.

use hooks_core::queue::{
    Eviction, LeaseClaim, LeaseRelease, LeaseReply, LowWatermarks, Peer, QueueKind, Renewal,
    TenantSweep,
};
use hooks_core::{EndpointId, Health, TenantId, Timestamp, WorkerId};

use super::fixture::*;
use crate::{Result, StoreError};

/// Gives each endpoint one delivery, due at the second given. Endpoint 21 belongs to tenant 2.
async fn schedule_all(fixture: &ConformanceFixture, work: &[(i64, i64)]) -> Result<TestWorker> {
    for &(endpoint, due) in work {
        let tenant = endpoint / 10;
        fixture.put_tenant(&build_tenant(tenant)).await?;
        fixture.put_endpoint(&build_endpoint(tenant, endpoint)).await?;
        fixture.schedule_event(tenant, endpoint, get_time(due)).await?;
    }
    fixture.join_worker().await
}

async fn sweep_tenants(
    worker: &TestWorker,
    after: i64,
    tenants: usize,
    claim: LeaseClaim,
) -> Result<LeaseReply> {
    let sweep = Some(TenantSweep { after: TenantId(after), tenants });
    worker.update_leases(|request| request.claim = LeaseClaim { sweep, ..claim }).await
}

/// Asks to evict `peer`, whose expiry `worker` saw as `until`, and claims every endpoint.
async fn evict_peer(worker: &TestWorker, peer: &TestWorker, until: i64) -> Result<LeaseReply> {
    let eviction = Eviction { worker: peer.session.worker, until: get_time(until) };
    let reply = worker.update_leases(|request| {
        request.evict.push(eviction);
        request.claim.oldest = NO_LIMIT;
    });
    reply.await
}

/// Claims every endpoint, with a `clock_bound` at this second.
async fn claim_with_bound(worker: &TestWorker, clock_bound: i64) -> Result<LeaseReply> {
    let reply = worker.update_leases(|request| {
        request.clock_bound = get_time(clock_bound);
        request.claim.oldest = NO_LIMIT;
    });
    reply.await
}

/// Asserts that every write of `worker` fails, and endpoint 1 of tenant 1 is unchanged.
async fn assert_fenced(fixture: &ConformanceFixture, worker: &TestWorker) -> Result<()> {
    let queued = expect_one(fixture.read_queue(1, QueueKind::Ready).await?);
    let health = Health { timed_out: true, ..Health::default() };
    assert_eq!(worker.claim_leases(NO_LIMIT).await, Err(StoreError::LeaseLost));
    assert_eq!(
        worker.release_lease(1, LowWatermarks::default(), get_time(0)).await,
        Err(StoreError::LeaseLost)
    );
    assert_eq!(
        worker.settle(&fixture.build_success_settlement(1, queued)).await,
        Err(StoreError::LeaseLost)
    );
    assert_eq!(worker.save_health(1, 1, &health).await, Err(StoreError::LeaseLost));
    assert_eq!(fixture.read_queue(1, QueueKind::Ready).await?, [queued]);
    assert_eq!(fixture.get_endpoint(1, 1).await?.health, Health::default());
    Ok(())
}

pub async fn the_earliest_due_are_granted_first(fixture: ConformanceFixture) -> Result<()> {
    let worker =
        schedule_all(&fixture, &[(11, -10), (12, 1), (13, -30), (21, -20), (22, 0)]).await?;
    for (oldest, granted, next_due) in
        [(0, &[][..], -30), (2, &[13, 21], -10), (NO_LIMIT, &[11, 22], 1), (NO_LIMIT, &[], 1)]
    {
        let reply = worker.claim_leases(oldest).await?;
        assert_eq!(list_updated_endpoints(&reply), granted);
        assert_eq!(
            (reply.granted_count, reply.next_due),
            (granted.len(), Some(get_time(next_due)))
        );
    }
    Ok(())
}

pub async fn new_work_lowers_the_due_time(fixture: ConformanceFixture) -> Result<()> {
    let worker = schedule_all(&fixture, &[(11, 60)]).await?;
    assert_eq!(worker.claim_leases(NO_LIMIT).await?.next_due, Some(get_time(60)));
    fixture.schedule_event(1, 11, get_time(30)).await?;
    assert_eq!(worker.claim_leases(NO_LIMIT).await?.next_due, Some(get_time(30)));
    fixture.publish_event(1, &[11]).await?;
    assert!(worker.claim_leases(0).await?.next_due.is_some_and(|due| due <= get_time(0)));
    assert_eq!(list_updated_endpoints(&worker.claim_leases(NO_LIMIT).await?), [11]);
    Ok(())
}

pub async fn a_release_is_granted_again_unless_skipped(fixture: ConformanceFixture) -> Result<()> {
    let worker = schedule_all(&fixture, &[(11, -20), (12, -10), (13, 30)]).await?;
    worker.claim_leases(NO_LIMIT).await?;
    let release = |id| LeaseRelease {
        endpoint: EndpointId(id),
        watermarks: LowWatermarks::START,
        not_before: get_time(0),
    };
    let sweep = Some(TenantSweep { after: TenantId(0), tenants: NO_LIMIT });
    let reply = worker.update_leases(|request| {
        request.release = vec![release(11), release(12)];
        request.claim = LeaseClaim { oldest: NO_LIMIT, sweep, skip: vec![EndpointId(11)] };
    });
    let reply = reply.await?;
    assert_eq!(
        (list_updated_endpoints(&reply), reply.granted_count, reply.next_due),
        (vec![12], 1, Some(get_time(30)))
    );
    assert_eq!(
        list_updated_endpoints(&fixture.join_worker().await?.claim_leases(NO_LIMIT).await?),
        [11]
    );
    Ok(())
}

pub async fn a_sweep_takes_one_endpoint_from_each_tenant(
    fixture: ConformanceFixture,
) -> Result<()> {
    fixture.create_tenant(3, &[]).await?;
    let work = [(11, -1), (12, -2), (21, 60), (41, -1), (42, 60), (51, -1)];
    let worker = schedule_all(&fixture, &work).await?;
    // Tenant 2 counts as visited though nothing is due; tenant 3, with no work, does not.
    for (after, tenants, granted, swept_to) in [
        (0, 3, &[12, 41][..], Some(4)),
        (4, 2, &[51], None),
        (1, 2, &[], Some(4)),
        (i64::MAX, 1, &[], None),
        (0, usize::MAX, &[11], None),
    ] {
        let reply = sweep_tenants(&worker, after, tenants, LeaseClaim::default()).await?;
        assert_eq!(list_updated_endpoints(&reply), granted, "{tenants} after {after}");
        assert_eq!((reply.granted_count, reply.swept_to), (granted.len(), swept_to.map(TenantId)));
    }
    Ok(())
}

pub async fn a_sweep_follows_the_oldest_and_respects_skip(
    fixture: ConformanceFixture,
) -> Result<()> {
    let worker = schedule_all(&fixture, &[(11, -9), (12, -8), (21, -2), (22, -1)]).await?;
    let claim = LeaseClaim { oldest: 2, sweep: None, skip: vec![EndpointId(21)] };
    let reply = sweep_tenants(&worker, 0, NO_LIMIT, claim).await?;
    assert_eq!(
        (list_updated_endpoints(&reply), reply.granted_count, reply.next_due),
        (vec![11, 12, 22], 3, None)
    );
    Ok(())
}

pub async fn racing_workers_never_share_an_endpoint(fixture: ConformanceFixture) -> Result<()> {
    let endpoints = Vec::from_iter(1..=40);
    fixture.create_tenant(1, &endpoints).await?;
    fixture.publish_event(1, &endpoints).await?;
    let claim = |fixture: ConformanceFixture, _| async move {
        Ok(list_updated_endpoints(&fixture.join_worker().await?.claim_leases(2).await?))
    };
    let mut granted = fixture.run_concurrently(claim).await?.concat();
    granted.extend(list_updated_endpoints(
        &fixture.join_worker().await?.claim_leases(NO_LIMIT).await?,
    ));
    assert_eq!(collect_sorted(granted), endpoints);
    Ok(())
}

pub async fn leaving_releases_leases_and_resets_watermarks(
    fixture: ConformanceFixture,
) -> Result<()> {
    let (worker, _) = fixture.create_one_lease().await?;
    for id in [worker.session.worker, worker.session.worker, WorkerId(u128::MAX)] {
        fixture.leave(id).await?;
    }
    assert_fenced(&fixture, &worker).await?;
    assert_eq!(
        expect_one(fixture.join_worker().await?.claim_leases(NO_LIMIT).await?.updates).watermarks,
        LowWatermarks::START
    );
    Ok(())
}

pub async fn a_worker_is_evicted_on_request_and_never_by_time(
    fixture: ConformanceFixture,
) -> Result<()> {
    fixture.create_tenant(1, &[1]).await?;
    let queued = fixture.publish_event(1, &[1]).await?;
    let old = fixture.join_worker_until(get_time(15)).await?;
    let new = fixture.join_worker().await?;
    old.claim_leases(NO_LIMIT).await?;
    assert_eq!(new.with_time(get_time(3600)).claim_leases(NO_LIMIT).await?.updates, []);
    let reply = evict_peer(&new, &old, 15).await?;
    assert_eq!((expect_one(reply.updates).watermarks, reply.peers), (LowWatermarks::START, vec![]));
    assert_eq!(evict_peer(&new, &old, 15).await?.updates, []);
    assert_fenced(&fixture, &old).await?;
    let renewal = Some(Renewal { until: Timestamp::MAX, load: 0 });
    assert_eq!(
        old.update_leases(|request| request.renewal = renewal).await,
        Err(StoreError::LeaseLost)
    );
    assert!(new.settle(&fixture.build_success_settlement(1, queued)).await?);
    Ok(())
}

pub async fn a_worker_that_has_renewed_is_not_evicted(fixture: ConformanceFixture) -> Result<()> {
    fixture.create_tenant(1, &[1]).await?;
    let queued = fixture.publish_event(1, &[1]).await?;
    let late = fixture.join_worker_until(get_time(15)).await?.with_time(get_time(100));
    assert_eq!(late.claim_leases(NO_LIMIT).await?.granted_count, 1);
    let other = fixture.join_worker().await?;
    // A renewal can lower the expiry, after the worker's clock went back.
    for (seen, renewed) in [(15, 115), (115, 20)] {
        let renewal = Renewal { until: get_time(renewed), load: 0 };
        late.update_leases(|request| request.renewal = Some(renewal)).await?;
        assert_eq!(evict_peer(&other, &late, seen).await?.updates, []);
    }
    // Nor does a worker evict itself.
    evict_peer(&late, &late, 20).await?;
    assert!(late.settle(&fixture.build_success_settlement(1, queued)).await?);
    Ok(())
}

pub async fn a_fenced_call_evicts_no_worker(fixture: ConformanceFixture) -> Result<()> {
    let departed = fixture.join_worker().await?;
    let live = fixture.join_worker_until(get_time(15)).await?;
    fixture.leave(departed.session.worker).await?;
    assert_eq!(evict_peer(&departed, &live, 15).await, Err(StoreError::LeaseLost));
    live.claim_leases(NO_LIMIT).await.map(drop)
}

pub async fn workers_see_the_renewals_of_the_others(fixture: ConformanceFixture) -> Result<()> {
    let joined = fixture.join_worker_until(get_time(-5)).await?;
    let mut expected = vec![Peer { worker: joined.session.worker, until: get_time(-5), load: 0 }];
    for (until, load) in [(get_time(15), 7), (Timestamp::MAX, u32::MAX), (get_time(15), 7)] {
        let worker = fixture.join_worker().await?;
        worker.update_leases(|request| request.renewal = Some(Renewal { until, load })).await?;
        worker.claim_leases(0).await?;
        expected.push(Peer { worker: worker.session.worker, until, load });
    }
    let reply = fixture.join_worker().await?.claim_leases(0).await?;
    assert_eq!(collect_sorted(reply.peers), collect_sorted(expected));
    Ok(())
}

pub async fn a_due_time_from_beyond_the_clock_bound_is_reset(
    fixture: ConformanceFixture,
) -> Result<()> {
    let worker = schedule_all(&fixture, &[(11, 0), (12, 7200)]).await?;
    fixture.create_tenant(2, &[21]).await?;
    worker.claim_leases(NO_LIMIT).await?;
    // An hour ahead, endpoint 11 is released with a pause, and endpoint 21 gets an event.
    let ahead = worker.with_time(get_time(3600));
    fixture.publish_event(2, &[21]).await?;
    ahead.release_lease(11, build_scheduled_watermark(get_time(3660)), get_time(3605)).await?;
    // New work at the corrected time must not hide that.
    fixture.publish_event(1, &[11]).await?;
    assert!(!list_updated_endpoints(&claim_with_bound(&worker, 3600).await?).contains(&11));

    let reply = claim_with_bound(&worker, 3599).await?;
    let update = reply.updates.iter().find(|update| update.endpoint == EndpointId(11));
    assert_eq!(update.map(|update| update.watermarks), Some(LowWatermarks::START));
    assert_eq!(reply.next_due, Some(get_time(7200)), "only endpoint 12 is still free");
    assert_eq!(worker.poll_updates().await?, []);

    // A release at the corrected time is not reset again.
    worker.release_lease(11, LowWatermarks::START, get_time(5)).await?;
    let reply = claim_with_bound(&worker, 0).await?;
    assert_eq!((reply.updates, reply.next_due), (vec![], Some(get_time(5))));
    Ok(())
}

pub async fn a_new_epoch_fences_the_old(fixture: ConformanceFixture) -> Result<()> {
    let (worker, queued) = fixture.create_one_lease().await?;
    // Only `update_leases` stores a new epoch.
    worker.with_epoch(1).save_health(1, 1, &Health::default()).await?;
    worker.poll_updates().await?;
    for (old, new) in [(0, 1), (1, 1 << 31), (1 << 31, u32::MAX)] {
        worker.with_epoch(new).poll_updates().await?;
        assert_fenced(&fixture, &worker.with_epoch(old)).await?;
    }
    assert!(
        worker.with_epoch(u32::MAX).settle(&fixture.build_success_settlement(1, queued)).await?
    );
    Ok(())
}

pub async fn a_new_epoch_reports_every_lease_again(fixture: ConformanceFixture) -> Result<()> {
    let worker = schedule_all(&fixture, &[(11, -3), (12, -2), (13, -1), (14, 0)]).await?;
    let other = fixture.join_worker().await?;
    worker.claim_leases(2).await?;
    other.claim_leases(1).await?;
    let worker = worker.with_epoch(1);
    let release = LeaseRelease {
        endpoint: EndpointId(12),
        watermarks: build_scheduled_watermark(get_time(60)),
        not_before: get_time(0),
    };
    let reply = worker
        .update_leases(|request| (request.release, request.claim.oldest) = (vec![release], 1));
    let mut reply = reply.await?;
    assert_eq!(
        (list_updated_endpoints(&reply), reply.granted_count, reply.next_due),
        (vec![11, 14], 1, Some(get_time(60)))
    );
    reply.updates.sort_by_key(|update| update.endpoint);
    assert_eq!(
        (reply.updates[0].watermarks, reply.updates[1].watermarks),
        (LowWatermarks::START, build_scheduled_watermark(get_time(0)))
    );
    assert_eq!((worker.poll_updates().await?, other.poll_updates().await?), (vec![], vec![]));
    Ok(())
}
