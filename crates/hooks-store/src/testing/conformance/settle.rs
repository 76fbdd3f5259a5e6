//! Settlements and health.

use std::time::Duration;

use bytes::Bytes;
use hooks_core::queue::{
    AttemptState, LowWatermarks, QueueKey, QueueKind, QueuedDelivery, Transition,
};
use hooks_core::{
    Attempt, AttemptId, BreakerState, Delivery, DeliveryState, EndpointId, FailureKind, FailureRun,
    Health, Outcome, RESPONSE_LIMIT_BYTES, Response, TenantId, TerminalState, Timestamp,
    Unavailable, UnavailableReason,
};

use super::fixture::*;
use crate::{AppendResult, AttemptScope, Result, Seek, Snapshot};

async fn list_attempts(fixture: &ConformanceFixture) -> Result<Vec<Attempt>> {
    fixture.list_attempts(AttemptScope::Endpoint(EndpointId(1)), None, Seek::oldest(NO_LIMIT)).await
}

fn to_scheduled(queued: QueuedDelivery, state: AttemptState) -> QueuedDelivery {
    let key = QueueKey { position: state.due.as_micros(), ..queued.key };
    QueuedDelivery { queue: QueueKind::Scheduled, key, state, ..queued }
}

fn build_failing_health() -> Health {
    Health {
        failing_key: hooks_core::OrderingKeyHash(-7),
        resets: u32::MAX,
        run: Some(FailureRun { failures: 12, since: Timestamp::MIN, last: get_time(1) }),
        breaker: BreakerState::Open { probe_at: get_time(9), probes: 2 },
        paused_until: Timestamp::MAX,
        timed_out: true,
        unavailable: None,
        last_wait_at: get_time(1),
        needs_rescan: true,
    }
}

fn build_unavailable_health() -> Health {
    let unavailable = Some(Unavailable { since: get_time(1), reason: UnavailableReason::Gone });
    Health { unavailable, ..build_failing_health() }
}

pub async fn history_shows_every_delivery_state(fixture: ConformanceFixture) -> Result<()> {
    let (worker, ready) = fixture.create_one_lease().await?;
    let id = get_delivery_id(1, ready);
    let assert_shown = async |state, attempts| {
        let expected = Delivery { id, state, attempts };
        assert_eq!(fixture.get_delivery(1, id.event).await?, expected);
        assert_eq!(
            fixture.list_endpoint_deliveries(id.endpoint, None, Seek::oldest(NO_LIMIT)).await?,
            [expected]
        );
        Ok(())
    };
    assert_shown(DeliveryState::Pending { due: get_time(0) }, 0).await?;

    let retrying = to_scheduled(ready, build_retry_state(ready, get_time(60)));
    let first = fixture.build_attempt_settlement(
        1,
        ready,
        build_response(500),
        Transition::Reschedule(retrying.state),
    );
    assert!(worker.settle(&first).await?);
    assert_eq!(fixture.read_queue(1, QueueKind::Ready).await?, []);
    assert_eq!(fixture.read_queue(1, QueueKind::Scheduled).await?, [retrying]);
    assert_shown(DeliveryState::Retrying { due: get_time(60) }, 1).await?;

    let state = AttemptState { send_intent: true, ..retrying.state };
    assert!(worker.settle(&build_settlement(1, retrying, Transition::KeepPosition(state))).await?);
    assert_shown(DeliveryState::Delivering, 1).await?;

    let second = fixture.build_success_settlement(1, QueuedDelivery { state, ..retrying });
    assert!(worker.settle(&second).await?);
    assert_eq!(fixture.read_queue(1, QueueKind::Scheduled).await?, []);
    assert_shown(DeliveryState::Delivered { at: get_time(2) }, 2).await?;
    assert_eq!(
        list_attempts(&fixture).await?,
        Vec::from_iter(first.attempt.into_iter().chain(second.attempt))
    );
    Ok(())
}

pub async fn every_field_of_the_attempt_state_is_kept(fixture: ConformanceFixture) -> Result<()> {
    let (worker, mut queued) = fixture.create_one_lease().await?;
    let initial = AttemptState::default();
    for state in [
        AttemptState { attempts: 10_000, manual: true, due: Timestamp::MAX, ..initial },
        AttemptState {
            attempts: u32::MAX,
            unbatched: true,
            first_attempt_at: Some(Timestamp::MIN),
            ..initial
        },
        AttemptState { send_intent: true, first_attempt_at: Some(Timestamp::MAX), ..initial },
        AttemptState { waiting_since: Some(Timestamp::MIN), ..initial },
        AttemptState { waiting_since: Some(Timestamp::MAX), ..initial },
        initial,
    ] {
        assert!(
            worker.settle(&build_settlement(1, queued, Transition::KeepPosition(state))).await?
        );
        queued.state = state;
        assert_eq!(fixture.read_queue(1, queued.queue).await?, [queued]);
        assert!(worker.settle(&build_settlement(1, queued, Transition::Reschedule(state))).await?);
        queued = to_scheduled(queued, state);
        assert_eq!(fixture.read_queue(1, QueueKind::Scheduled).await?, [queued]);
    }
    Ok(())
}

pub async fn every_terminal_state_is_kept(fixture: ConformanceFixture) -> Result<()> {
    let (worker, _) = fixture.create_one_lease().await?;
    for terminal_state in (0..=9).map(TerminalState::from_code) {
        let queued = fixture.publish_event(1, &[1]).await?;
        assert!(
            worker
                .settle(&build_settlement(
                    1,
                    queued,
                    Transition::Finish(terminal_state, Timestamp::MAX)
                ))
                .await?
        );
        let delivery = fixture.get_delivery(1, queued.key.event).await?;
        assert_eq!(
            (delivery.state, delivery.attempts),
            (terminal_state.to_delivery_state(Timestamp::MAX), 0)
        );
    }
    assert_eq!(list_attempts(&fixture).await?, []);
    Ok(())
}

pub async fn every_outcome_is_kept(fixture: ConformanceFixture) -> Result<()> {
    let (worker, _) = fixture.create_one_lease().await?;
    let response = |status: u16, retry_after: Option<&str>, location: Option<&str>, body| {
        let retry_after = retry_after.map(Into::into);
        let location = location.map(Into::into);
        let status = status.try_into().expect("a status code");
        Outcome::Answered(Response { status, retry_after, location, body })
    };
    let responses = [
        response(200, None, None, Bytes::from_static(b"ok\0")),
        response(200, None, None, Bytes::from_static(b"\xff\xfe")),
        response(302, None, Some("/ü?'\"\\"), Bytes::new()),
        response(429, Some("120"), None, (0..=255).cycle().take(RESPONSE_LIMIT_BYTES).collect()),
        response(999, Some(""), Some(""), Bytes::new()),
    ];
    let kinds = (1..).map_while(FailureKind::from_code);
    let failures = kinds.zip(["", "é\n'"].into_iter().cycle()).map(|(k, d)| Outcome::failed(k, d));
    let outcomes = Vec::from_iter(responses.into_iter().chain(failures));
    let outcome_count = outcomes.len();
    let mut settlements = Vec::new();
    for (index, outcome) in (0_u64..).zip(outcomes) {
        let mut settlement =
            fixture.build_success_settlement(1, fixture.publish_event(1, &[1]).await?);
        settlement.attempt = Some(Attempt {
            id: AttemptId(u128::MAX / outcome_count as u128 * u128::from(index + 1)),
            delivery: settlement.delivery_id(),
            at: if index % 3 == 0 { Timestamp::MIN } else { Timestamp::MAX },
            duration: Duration::from_micros(index.pow(11)),
            outcome,
            manual: index % 2 == 0,
            url_version: [None, Some(0), Some(u32::MAX)][index as usize % 3],
        });
        settlements.push(settlement);
    }
    assert_eq!(fixture.settle(worker.session, &settlements, &[]).await?, vec![true; outcome_count]);
    assert_eq!(
        list_attempts(&fixture).await?,
        Vec::from_iter(settlements.into_iter().flat_map(|s| s.attempt))
    );
    Ok(())
}

/// A store may replace the NUL. If it rejected the call, the delivery would be resent forever.
pub async fn a_nul_in_an_outcome_does_not_fail_the_call(fixture: ConformanceFixture) -> Result<()> {
    let (worker, queued) = fixture.create_one_lease().await?;
    let outcome = Outcome::failed(FailureKind::Protocol, "a\0b");
    assert!(
        worker
            .settle(&fixture.build_attempt_settlement(
                1,
                queued,
                outcome,
                Transition::Reschedule(build_retry_state(queued, get_time(5)))
            ))
            .await?
    );
    assert_eq!(
        expect_one(list_attempts(&fixture).await?).outcome.failure(),
        Some(FailureKind::Protocol)
    );
    Ok(())
}

pub async fn requeued_deliveries_move_to_the_tail_in_order(
    fixture: ConformanceFixture,
) -> Result<()> {
    let (worker, first) = fixture.create_one_lease().await?;
    let early = fixture.schedule_event(1, 1, get_time(1)).await?;
    let late = fixture.schedule_event(1, 1, get_time(2)).await?;
    let second = fixture.publish_event(1, &[1]).await?;
    let requeues = [late, first, early]
        .map(|queued| build_settlement(1, queued, Transition::Requeue(queued.state)));
    assert_eq!(fixture.settle(worker.session, &requeues, &[]).await?, [true; 3]);
    let third = fixture.publish_event(1, &[1]).await?;

    let queue = fixture.read_queue(1, QueueKind::Ready).await?;
    let without_position = |p: &QueuedDelivery| (p.key.event, p.payload_bytes, p.state);
    let expected = [second, late, first, early, third];
    assert_eq!(
        Vec::from_iter(queue.iter().map(without_position)),
        expected.each_ref().map(without_position)
    );
    assert!(queue.is_sorted_by(|a, b| a.key.position < b.key.position));
    assert_eq!(fixture.read_queue(1, QueueKind::Scheduled).await?, []);
    assert_eq!(
        fixture.get_delivery(1, late.key.event).await?.state,
        late.state.to_delivery_state()
    );
    Ok(())
}

pub async fn a_repeated_settlement_does_nothing(fixture: ConformanceFixture) -> Result<()> {
    let (worker, a) = fixture.create_one_lease().await?;
    let b = fixture.publish_event(1, &[1]).await?;
    let c = fixture.publish_event(1, &[1]).await?;
    let d = fixture.publish_event(1, &[1]).await?;
    let e = fixture.schedule_event(1, 1, get_time(5)).await?;
    let settlements = [
        fixture.build_success_settlement(1, a),
        fixture.build_attempt_settlement(
            1,
            b,
            build_response(500),
            Transition::KeepPosition(build_retry_state(b, get_time(5))),
        ),
        fixture.build_attempt_settlement(
            1,
            c,
            build_response(500),
            Transition::Reschedule(build_retry_state(c, get_time(5))),
        ),
        build_settlement(1, d, Transition::Requeue(d.state)),
        fixture.build_attempt_settlement(
            1,
            e,
            build_response(500),
            Transition::Reschedule(build_retry_state(e, get_time(5))),
        ),
    ];
    let queues = [build_read(1, QueueKind::Ready), build_read(1, QueueKind::Scheduled)];
    assert_eq!(fixture.settle(worker.session, &settlements, &[]).await?, [true; 5]);
    let after = fixture.read_queues(&queues).await?;
    assert_eq!(fixture.settle(worker.session, &settlements, &[]).await?, [false; 5]);
    assert_eq!(
        (fixture.read_queues(&queues).await?, list_attempts(&fixture).await?.len()),
        (after, 4)
    );
    Ok(())
}

pub async fn a_settlement_applies_only_in_the_expected_state(
    fixture: ConformanceFixture,
) -> Result<()> {
    let (worker, queued) = fixture.create_one_lease().await?;
    let other = fixture.publish_event(1, &[1]).await?;
    for wrong in [
        QueuedDelivery { queue: QueueKind::Scheduled, ..queued },
        QueuedDelivery { key: QueueKey { position: other.key.position, ..queued.key }, ..queued },
        QueuedDelivery { state: build_retry_state(queued, get_time(0)), ..queued },
    ] {
        assert!(!worker.settle(&fixture.build_success_settlement(1, wrong)).await?, "{wrong:?}");
    }
    assert_eq!(list_attempts(&fixture).await?, []);
    // The other fields of `expected` are not compared.
    let state = AttemptState { send_intent: true, due: get_time(9), ..queued.state };
    assert!(
        worker
            .settle(&fixture.build_success_settlement(1, QueuedDelivery { state, ..queued }))
            .await?
    );
    assert_eq!(fixture.read_queue(1, QueueKind::Ready).await?, [other]);
    Ok(())
}

pub async fn nothing_applies_without_the_lease(fixture: ConformanceFixture) -> Result<()> {
    let revision = fixture.create_tenant(1, &[1, 2, 3]).await?;
    let queued = fixture.publish_event(1, &[1, 2, 3]).await?;
    let worker = fixture.join_worker().await?;
    let other = fixture.join_worker().await?;
    worker.claim_leases(NO_LIMIT).await?;
    worker.release_lease(1, LowWatermarks::START, get_time(0)).await?;
    other.claim_leases(NO_LIMIT).await?;
    worker.release_lease(3, LowWatermarks::START, get_time(0)).await?;
    let settlements =
        [1, 2, 3, 9].map(|endpoint| fixture.build_success_settlement(endpoint, queued));
    assert_eq!(
        fixture.settle(worker.session, &settlements, &[]).await?,
        [false, true, false, false]
    );
    for endpoint in [1, 3] {
        worker.save_health(1, endpoint, &build_unavailable_health()).await?;
        assert_eq!(fixture.get_endpoint(1, endpoint).await?.health, Health::default());
        assert_eq!(fixture.read_queue(endpoint, QueueKind::Ready).await?, [queued]);
    }
    assert_eq!(
        (list_attempts(&fixture).await?, fixture.get_tenant(1).await?.revision),
        (vec![], revision)
    );
    Ok(())
}

pub async fn health_persists_after_the_lease_state_is_deleted(
    fixture: ConformanceFixture,
) -> Result<()> {
    let (worker, _) = fixture.create_one_lease().await?;
    let revision = fixture.get_revision(1).await?;
    worker.save_health(1, 1, &build_failing_health()).await?;
    assert_eq!(fixture.get_endpoint(1, 1).await?.health, build_failing_health());
    assert_eq!(fixture.get_snapshot(1, revision).await?, Snapshot::Unchanged);
    worker.release_lease(1, LowWatermarks::default(), get_time(0)).await?;
    fixture.publish_event(1, &[1]).await?;
    let transition = fixture.join_worker().await?;
    assert_eq!(
        expect_one(transition.claim_leases(NO_LIMIT).await?.updates).health,
        build_failing_health()
    );
    transition.save_health(1, 1, &Health::default()).await?;
    assert_eq!(fixture.get_endpoint(1, 1).await?.health, Health::default());

    // The grant's reply may have been lost.
    transition.save_health(1, 1, &build_failing_health()).await?;
    let reply = transition.update_leases(|request| request.session.epoch += 1).await?;
    assert_eq!(expect_one(reply.updates).health, build_failing_health());
    Ok(())
}

pub async fn an_unavailable_health_increases_the_revision(
    fixture: ConformanceFixture,
) -> Result<()> {
    let (worker, _) = fixture.create_one_lease().await?;
    let routed_before = fixture.route_event(1, &[1], build_event()).await?;
    worker.save_health(1, 1, &build_unavailable_health()).await?;
    let snapshot = fixture.get_snapshot(1, routed_before.revision).await?;
    let Snapshot::Changed { tenant, endpoints, .. } = snapshot else { panic!("{snapshot:?}") };
    let endpoint = expect_one(endpoints);
    assert!(tenant.revision > routed_before.revision);
    assert_eq!((endpoint.revision, endpoint.health), (tenant.revision, build_unavailable_health()));
    assert_eq!(fixture.append(&[routed_before]).await?, [AppendResult::Stale]);
    Ok(())
}

pub async fn a_removed_endpoint_keeps_no_health(fixture: ConformanceFixture) -> Result<()> {
    let (worker, _) = fixture.create_one_lease().await?;
    worker.save_health(1, 1, &build_failing_health()).await?;
    fixture.remove_endpoint(TenantId(1), EndpointId(1)).await?;
    let revision = fixture.get_revision(1).await?;
    worker.save_health(1, 1, &build_unavailable_health()).await?;
    assert_eq!(expect_one(worker.poll_updates().await?).health, Health::default());
    assert_eq!(fixture.get_snapshot(1, revision).await?, Snapshot::Unchanged);
    Ok(())
}
