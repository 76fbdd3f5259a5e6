//! Pruning events and erasing payloads.

use hooks_core::queue::{QueueKind, Transition};
use hooks_core::{DeliveryState, EndpointId, EventId, Outcome, Reason, TenantId, TerminalState};

use super::fixture::*;
use crate::{AppendResult, AttemptScope, PruneResult, PruneStep, Result, Seek};

pub async fn an_event_is_pruned_after_its_last_delivery_ends(
    fixture: ConformanceFixture,
) -> Result<()> {
    fixture.create_tenant(1, &[1, 2]).await?;
    let queued = fixture.publish_event(1, &[1, 2]).await?;
    let worker = fixture.join_worker().await?;
    worker.claim_leases(NO_LIMIT).await?;
    assert!(worker.settle(&fixture.build_success_settlement(1, queued)).await?);
    let kept = PruneResult { kept: 1, ..PruneResult::default() };
    assert_eq!(fixture.prune(PruneStep::all(get_time(99), NO_LIMIT)).await?, kept);

    let rejected = Transition::Finish(TerminalState::Failed(Reason::Rejected), get_time(7));
    assert!(worker.settle(&build_settlement(2, queued, rejected)).await?);
    let too_early = fixture.prune(PruneStep::all(get_time(6), NO_LIMIT)).await?;
    assert_eq!(too_early, PruneResult { earliest_end: Some(get_time(7)), ..kept });
    assert_eq!(
        fixture.list_event_deliveries(queued.key.event, Seek::oldest(NO_LIMIT)).await?.len(),
        2
    );
    let in_time = fixture.prune(PruneStep::all(get_time(7), NO_LIMIT)).await?;
    assert_eq!(in_time, PruneResult { removed: 1, ..PruneResult::default() });
    Ok(())
}

pub async fn an_event_that_matched_nothing_ends_when_published(
    fixture: ConformanceFixture,
) -> Result<()> {
    fixture.create_tenant(1, &[]).await?;
    fixture.publish_event(1, &[]).await?;
    assert_eq!(
        fixture.prune(PruneStep::all(get_time(-1), NO_LIMIT)).await?.earliest_end,
        Some(get_time(0))
    );
    assert_eq!(fixture.prune(PruneStep::all(get_time(0), NO_LIMIT)).await?.removed, 1);
    Ok(())
}

pub async fn nothing_is_left_of_a_pruned_event(fixture: ConformanceFixture) -> Result<()> {
    fixture.create_tenant(1, &[1]).await?;
    let keyed = build_event().idempotency_key("key").uid("uid");
    let first = fixture.append_event(&fixture.route_event(1, &[1], keyed.clone()).await?).await?;
    let worker = fixture.join_worker().await?;
    worker.claim_leases(NO_LIMIT).await?;
    worker
        .settle(&fixture.build_attempt_settlement(
            1,
            first,
            build_response(500),
            Transition::Reschedule(build_retry_state(first, get_time(1))),
        ))
        .await?;
    worker
        .settle(&fixture.build_success_settlement(
            1,
            expect_one(fixture.read_queue(1, QueueKind::Scheduled).await?),
        ))
        .await?;
    assert_eq!(fixture.prune(PruneStep::all(get_time(2), NO_LIMIT)).await?.removed, 1);

    let id = first.key.event;
    let endpoint = EndpointId(1);
    assert_eq!(fixture.get_events(&[id]).await?, [None]);
    assert_eq!(fixture.list_events(TenantId(1), Seek::oldest(NO_LIMIT)).await?, []);
    assert_eq!(fixture.find_event(TenantId(1), "uid").await?, None);
    assert_eq!(fixture.list_endpoint_deliveries(endpoint, None, Seek::oldest(NO_LIMIT)).await?, []);
    for scope in [AttemptScope::Endpoint(endpoint), AttemptScope::Event(id)] {
        assert_eq!(fixture.list_attempts(scope, None, Seek::oldest(NO_LIMIT)).await?, []);
    }
    fixture.append_event(&fixture.route_event(1, &[1], keyed).await?).await.map(drop)
}

pub async fn a_step_respects_its_budget_and_range(fixture: ConformanceFixture) -> Result<()> {
    fixture.create_tenant(1, &[1, 2]).await?;
    let mut large = build_event();
    large.payload = vec![b'x'; 5 * 4096].into();
    let ids = [
        fixture.publish_event(1, &[]).await?,
        fixture.publish_event(1, &[1, 2]).await?,
        fixture.append_event(&fixture.route_event(1, &[], large).await?).await?,
        fixture.publish_event(1, &[]).await?,
        fixture.publish_event(1, &[]).await?,
    ]
    .map(|queued| queued.key.event);
    let above = |index: usize| Some(EventId(ids[index].0 + 1));
    let step = |from, budget| PruneStep {
        from: ids[from],
        before: ids[4],
        ..PruneStep::all(get_time(0), budget)
    };
    let build_result =
        |removed, kept, resume| PruneResult { removed, kept, earliest_end: None, resume };

    assert_eq!(fixture.prune(step(1, 3)).await?, build_result(0, 1, above(1)));
    assert_eq!(fixture.prune(step(2, 6)).await?, build_result(1, 0, above(2)));
    assert_eq!(fixture.prune(step(3, 6)).await?, build_result(1, 0, None));
    assert_eq!(
        fixture.prune(PruneStep { before: ids[0], ..step(4, 6) }).await?,
        build_result(0, 0, None)
    );
    let remaining = fixture.list_events(TenantId(1), Seek::oldest(NO_LIMIT)).await?;
    assert_eq!(collect_sorted(remaining.iter().map(|event| event.id)), [ids[0], ids[1], ids[4]]);
    Ok(())
}

pub async fn pruning_one_tenant_keeps_the_others(fixture: ConformanceFixture) -> Result<()> {
    fixture.create_tenant(1, &[]).await?;
    fixture.create_tenant(2, &[]).await?;
    for tenant in [1, 2, 1, 2, 1] {
        fixture.publish_event(tenant, &[]).await?;
    }
    fixture.remove_tenant(TenantId(1)).await?;
    let step = PruneStep { tenant: Some(TenantId(1)), ..PruneStep::all(get_time(0), 2) };
    let first = fixture.prune(step).await?;
    let second =
        fixture.prune(PruneStep { from: first.resume.expect("there is more"), ..step }).await?;
    assert_eq!((first.removed, second.removed, second.resume), (2, 1, None));
    assert_eq!(fixture.list_events(TenantId(2), Seek::oldest(NO_LIMIT)).await?.len(), 2);
    Ok(())
}

pub async fn unfinished_deliveries_are_pruned_only_if_abandoned(
    fixture: ConformanceFixture,
) -> Result<()> {
    let (worker, queued) = fixture.create_one_lease().await?;
    fixture.schedule_event(1, 1, get_time(999)).await?;
    let step = PruneStep::all(get_time(0), NO_LIMIT);
    assert_eq!(fixture.prune(step).await?.kept, 2);
    assert_eq!(fixture.prune(PruneStep { abandon_unfinished: true, ..step }).await?.removed, 2);
    assert!(!worker.settle(&fixture.build_success_settlement(1, queued)).await?);
    assert_eq!(fixture.read_queue(1, QueueKind::Scheduled).await?, []);
    assert_eq!(
        fixture.list_endpoint_deliveries(EndpointId(1), None, Seek::oldest(NO_LIMIT)).await?,
        []
    );
    Ok(())
}

pub async fn racing_pruners_remove_each_event_once(fixture: ConformanceFixture) -> Result<()> {
    let revision = fixture.create_tenant(1, &[1]).await?;
    let route = |index| {
        fixture.route_at_revision(
            revision,
            1,
            if index % 4 == 0 { &[1] } else { &[] },
            build_event(),
        )
    };
    fixture.append(&(0..400).map(route).collect::<Vec<_>>()).await?;
    let steps = fixture
        .run_concurrently(async |fixture, _| {
            fixture.prune(PruneStep::all(get_time(0), NO_LIMIT)).await
        })
        .await?;
    let last = fixture.prune(PruneStep::all(get_time(0), NO_LIMIT)).await?;
    assert_eq!(steps.iter().chain([&last]).map(|step| step.removed).sum::<usize>(), 300);
    assert_eq!(last.kept, 100);
    Ok(())
}

pub async fn erasing_cancels_unfinished_deliveries(fixture: ConformanceFixture) -> Result<()> {
    fixture.create_tenant(1, &[1, 2]).await?;
    let routed = fixture.route_event(1, &[1, 2], build_event().idempotency_key("key")).await?;
    let queued = fixture.append_event(&routed).await?;
    let id = routed.event.id;
    let other = fixture.publish_event(1, &[2]).await?;
    let worker = fixture.join_worker().await?;
    worker.claim_leases(NO_LIMIT).await?;
    let mut delivered = fixture.build_success_settlement(1, queued);
    let attempt = delivered.attempt.as_mut().expect("an attempt");
    let Outcome::Answered(response) = &mut attempt.outcome else { panic!("expected a response") };
    response.body = "an echo of the payload".into();
    worker.settle(&delivered).await?;

    assert!(!fixture.erase_payload(TenantId(2), id, get_time(4)).await?, "it is another tenant's");
    assert!(!fixture.erase_payload(TenantId(1), EventId(1), get_time(4)).await?);
    assert!(fixture.erase_payload(TenantId(1), id, get_time(5)).await?);
    assert!(fixture.erase_payload(TenantId(1), id, get_time(6)).await?);

    let erased = expect_one(fixture.get_events(&[id]).await?).expect("the event stays");
    assert_eq!((erased.event.payload.len(), erased.event.erased_at), (0, Some(get_time(5))));
    assert!(fixture.get_delivery(1, id).await?.state.is_delivered());
    let attempts = fixture.list_attempts(AttemptScope::Event(id), None, Seek::oldest(9)).await?;
    let outcome = expect_one(attempts).outcome;
    assert!(matches!(outcome, Outcome::Answered(response) if response.body.is_empty()));
    let cancelled = DeliveryState::Dropped { at: get_time(5), reason: Reason::Cancelled };
    assert_eq!(fixture.get_delivery(2, id).await?.state, cancelled);
    assert_eq!(fixture.read_queue(2, QueueKind::Ready).await?, [other]);
    let update = expect_one(worker.poll_updates().await?);
    assert_eq!((update.endpoint, update.changed), (EndpointId(2), true));
    assert!(!worker.settle(&fixture.build_success_settlement(2, queued)).await?);
    let again = fixture.route_event(1, &[1], build_event().idempotency_key("key")).await?;
    assert_eq!(fixture.append(&[again]).await?, [AppendResult::Duplicate(id)]);
    Ok(())
}
