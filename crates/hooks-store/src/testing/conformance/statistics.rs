//! The optional capability `statistics`.

use hooks_core::queue::{LowWatermarks, Transition};
use hooks_core::{
    DeliveryStats, EndpointId, FailureRun, Health, Period, Reason, TenantId, TerminalState,
    Timestamp,
};

use super::counts::assert_counts_match_listing;
use super::fixture::*;
use crate::{QueueHead, Result};

/// For [`get_time`]. Minutes begin at -40, 20 and 80.
const HOUR_START: i64 = -2800;

pub async fn racing_writes_are_all_counted(fixture: ConformanceFixture) -> Result<()> {
    let (worker, _) = fixture.create_one_lease().await?;
    fixture
        .run_concurrently(|fixture, _| {
            let worker = worker.clone();
            async move {
                for index in 0..10 {
                    let queued = fixture.publish_event(1, &[1]).await?;
                    assert!(
                        index % 2 == 0
                            || worker.settle(&fixture.build_success_settlement(1, queued)).await?
                    );
                }
                Ok(())
            }
        })
        .await?;
    assert_eq!(fixture.statistics()?.count_unfinished().await?, 81);
    assert_eq!(
        expect_one(
            fixture.statistics()?.get_activity(None, Period::Hour, &[get_time(HOUR_START)]).await?
        )
        .delivered,
        80
    );
    assert_counts_match_listing(&fixture).await
}

pub async fn settlements_that_apply_are_added_to_the_activity(
    fixture: ConformanceFixture,
) -> Result<()> {
    use Period::{Hour, Minute};
    let (worker, first) = fixture.create_one_lease().await?;
    let mut settlements = vec![fixture.build_success_settlement(1, first)];
    let delivery = fixture.publish_event(1, &[1]).await?;
    settlements.push(fixture.build_attempt_settlement(
        1,
        delivery,
        build_response(500),
        Transition::Reschedule(build_retry_state(delivery, get_time(90))),
    ));
    let exhausted = Transition::Finish(TerminalState::Failed(Reason::Exhausted), get_time(61));
    settlements.push(fixture.build_attempt_settlement(
        1,
        fixture.publish_event(1, &[1]).await?,
        build_response(500),
        exhausted,
    ));
    let cancelled = Transition::Finish(TerminalState::Failed(Reason::Cancelled), get_time(61));
    settlements.push(build_settlement(1, fixture.publish_event(1, &[1]).await?, cancelled));
    // The second call repeats the first, as after a lost reply.
    for applies in [true, false] {
        assert_eq!(fixture.settle(worker.session, &settlements, &[]).await?, [applies; 4]);
    }

    let stats =
        |delivered, failed, failed_attempts| DeliveryStats { delivered, failed, failed_attempts };
    let starts = [get_time(20), get_time(80), get_time(-40)];
    let zero = DeliveryStats::default();
    for endpoint in [Some(EndpointId(1)), None] {
        let minutes = fixture.statistics()?.get_activity(endpoint, Minute, &starts).await?;
        assert_eq!(minutes, [stats(0, 1, 1), zero, stats(1, 0, 1)]);
        assert_eq!(
            fixture.statistics()?.get_activity(endpoint, Hour, &[get_time(HOUR_START)]).await?,
            [stats(1, 1, 2)]
        );
    }
    assert_eq!(
        fixture.statistics()?.get_activity(Some(EndpointId(2)), Minute, &starts).await?,
        [zero; 3]
    );

    assert_eq!(fixture.statistics()?.remove_activity(Minute, get_time(20), 1).await?, 1);
    assert_eq!(fixture.statistics()?.remove_activity(Minute, get_time(20), NO_LIMIT).await?, 1);
    assert_eq!(
        fixture.statistics()?.get_activity(None, Minute, &starts).await?,
        [stats(0, 1, 1), zero, zero]
    );
    assert_eq!(
        fixture.statistics()?.get_activity(None, Hour, &[get_time(HOUR_START)]).await?,
        [stats(1, 1, 2)]
    );
    Ok(())
}

pub async fn activity_is_removed_with_its_tenant(fixture: ConformanceFixture) -> Result<()> {
    let (worker, first) = fixture.create_one_lease().await?;
    let late = fixture.publish_event(1, &[1]).await?;
    fixture.create_tenant(2, &[2]).await?;
    let other = fixture.publish_event(2, &[2]).await?;
    worker.claim_leases(NO_LIMIT).await?;
    fixture
        .settle(
            worker.session,
            &[
                fixture.build_success_settlement(1, first),
                fixture.build_success_settlement(2, other),
            ],
            &[],
        )
        .await?;
    // Removes nothing, but a store that defers its sums brings them up to date.
    assert_eq!(
        fixture.statistics()?.remove_activity(Period::Hour, get_time(HOUR_START), NO_LIMIT).await?,
        0
    );
    fixture.remove_tenant(TenantId(1)).await?;

    assert_eq!(fixture.statistics()?.remove_tenant_activity(TenantId(1), 1).await?, 1);
    assert_eq!(fixture.statistics()?.remove_tenant_activity(TenantId(1), NO_LIMIT).await?, 1);
    // A request that ends afterwards does not bring them back.
    assert!(worker.settle(&fixture.build_success_settlement(1, late)).await?);
    for (endpoint, delivered) in [(Some(EndpointId(1)), 0), (Some(EndpointId(2)), 1), (None, 3)] {
        let stats = expect_one(
            fixture
                .statistics()?
                .get_activity(endpoint, Period::Hour, &[get_time(HOUR_START)])
                .await?,
        );
        assert_eq!(stats.delivered, delivered, "{endpoint:?}");
    }
    Ok(())
}

pub async fn each_endpoint_with_work_has_one_queue_head(fixture: ConformanceFixture) -> Result<()> {
    assert_eq!(fixture.statistics()?.list_queue_heads(NO_LIMIT).await?, []);
    let (worker, _) = fixture.create_one_lease().await?;
    fixture.create_tenant(2, &[2, 3, 4]).await?;
    fixture.publish_event(2, &[4]).await?;
    for (endpoint, due) in [(2, 9), (2, 8), (4, -5)] {
        fixture.schedule_event(2, endpoint, get_time(due)).await?;
    }
    worker.release_lease(1, LowWatermarks::START, get_time(60)).await?;
    let heads = [(1, 0, get_time(60)), (2, 8, Timestamp::MIN), (4, -5, Timestamp::MIN)].map(
        |(id, due, not_before)| QueueHead {
            endpoint: EndpointId(id),
            due: get_time(due),
            not_before,
        },
    );
    assert_eq!(fixture.statistics()?.list_queue_heads(NO_LIMIT).await?, heads);
    assert_eq!(fixture.statistics()?.list_queue_heads(2).await?, heads[..2]);
    Ok(())
}

pub async fn failures_are_paged_by_end_time(fixture: ConformanceFixture) -> Result<()> {
    let (worker, delivered) = fixture.create_one_lease().await?;
    assert!(worker.settle(&fixture.build_success_settlement(1, delivered)).await?);
    fixture.create_tenant(2, &[2]).await?;
    let mut failed = Vec::new();
    for (tenant, ended) in [(1, 9), (2, 3), (2, 9), (1, 5)] {
        let queued = fixture.publish_event(tenant, &[tenant]).await?;
        worker.claim_leases(NO_LIMIT).await?;
        let end = Transition::Finish(TerminalState::Failed(Reason::Exhausted), get_time(ended));
        assert!(worker.settle(&build_settlement(tenant, queued, end)).await?);
        failed.push((TenantId(tenant), fixture.get_delivery(tenant, queued.key.event).await?));
    }
    let newest_first = [2, 0, 3, 1].map(|index| failed[index].clone());
    assert_eq!(fixture.statistics()?.list_failures(None, NO_LIMIT).await?, newest_first);
    assert_eq!(
        fixture.statistics()?.list_failures(Some((get_time(9), failed[2].1.id)), 2).await?,
        newest_first[1..3]
    );
    Ok(())
}

pub async fn failing_endpoints_are_ranked(fixture: ConformanceFixture) -> Result<()> {
    let worker = fixture.join_worker().await?;
    let health = |failures| {
        let run = (failures > 0).then_some(FailureRun {
            failures,
            since: get_time(0),
            last: get_time(0),
        });
        Health { run, ..Health::default() }
    };
    for (id, failures) in [(1, 5), (2, u32::MAX), (3, 5), (4, 9)] {
        fixture.create_tenant(id, &[id]).await?;
        fixture.publish_event(id, &[id]).await?;
        worker.claim_leases(NO_LIMIT).await?;
        worker.save_health(id, id, &health(failures)).await?;
    }
    worker.save_health(4, 4, &health(0)).await?;
    let ranked = [
        fixture.get_endpoint(2, 2).await?,
        fixture.get_endpoint(3, 3).await?,
        fixture.get_endpoint(1, 1).await?,
    ];
    assert_eq!(fixture.statistics()?.list_failing_endpoints(NO_LIMIT, usize::MAX).await?, ranked);
    assert_eq!(fixture.statistics()?.list_failing_endpoints(1, usize::MAX).await?, ranked[..1]);
    assert_eq!(fixture.statistics()?.list_failing_endpoints(NO_LIMIT, 1).await?, ranked[..1]);
    Ok(())
}
