//! Listings: every filter, bound and direction.

use std::fmt::Debug;
use std::ops::RangeBounds;

use hooks_core::queue::{QueueKind, QueuedDelivery, Transition};
use hooks_core::{
    Attempt, Delivery, DeliveryStatus, EndpointId, EventId, EventSummary, FailureKind, Outcome,
    Reason, TenantId, TerminalState,
};

use super::fixture::*;
use crate::{AttemptScope, Result, RoutedEvent, Seek};

/// Asserts that `list` returns the correct page of `all` for each kind of bound, direction and
/// limit.
async fn assert_pages<T: Clone + Debug + PartialEq, Id: Copy + Debug + Ord>(
    mut all: Vec<T>,
    id: impl Fn(&T) -> Id,
    list: impl AsyncFn(Seek<Id>) -> Result<Vec<T>>,
) -> Result<()> {
    all.sort_by_key(&id);
    let low = all.first().map(&id);
    let high = all.last().map(&id);
    for (after, before) in [(None, None), (low, None), (None, high), (low, high), (high, low)] {
        for (newest_first, limit) in [(false, 0), (false, 2), (true, 2), (true, usize::MAX)] {
            let seek = Seek { after, before, newest_first, limit };
            let mut page =
                Vec::from_iter(all.iter().filter(|entry| seek.contains(&id(entry))).cloned());
            if newest_first {
                page.reverse();
            }
            page.truncate(limit);
            assert_eq!(list(seek).await?, page, "{seek:?}");
        }
    }
    Ok(())
}

/// Nine events to endpoints 1 to 3. Each endpoint and each event has deliveries of every status.
async fn create_mixed_history(
    fixture: &ConformanceFixture,
) -> Result<(Vec<Delivery>, Vec<Attempt>)> {
    fixture.create_tenant(1, &[1, 2, 3]).await?;
    for _ in 0..9 {
        fixture.publish_event(1, &[1, 2, 3]).await?;
    }
    let worker = fixture.join_worker().await?;
    worker.claim_leases(NO_LIMIT).await?;
    let mut deliveries = Vec::new();
    let mut settlements = Vec::new();
    for endpoint in 1..=3 {
        // In reverse, so that attempts are not in the order of their events.
        for (index, queued) in (endpoint..)
            .zip(fixture.read_queue(endpoint, QueueKind::Ready).await?.into_iter().rev())
        {
            let failure = Outcome::failed(FailureKind::Timeout, "");
            let first = fixture.build_attempt_settlement(
                endpoint,
                queued,
                failure,
                Transition::KeepPosition(build_retry_state(queued, get_time(5))),
            );
            let queued = QueuedDelivery { state: build_retry_state(queued, get_time(5)), ..queued };
            let (status, transition) = match index % 6 {
                0 | 3 => (299, Transition::Finish(TerminalState::Delivered, get_time(6))),
                1 => {
                    (300, Transition::Finish(TerminalState::Failed(Reason::Rejected), get_time(6)))
                }
                4 => {
                    (199, Transition::Finish(TerminalState::Failed(Reason::Exhausted), get_time(6)))
                }
                2 => (500, Transition::Reschedule(build_retry_state(queued, get_time(60)))),
                _ => (500, Transition::KeepPosition(build_retry_state(queued, get_time(60)))),
            };
            let state = match transition {
                Transition::Finish(terminal_state, at) => terminal_state.to_delivery_state(at),
                _ => build_retry_state(queued, get_time(60)).to_delivery_state(),
            };
            deliveries.push(Delivery { id: first.delivery_id(), state, attempts: 2 });
            settlements.push([
                first,
                fixture.build_attempt_settlement(
                    endpoint,
                    queued,
                    build_response(status),
                    transition,
                ),
            ]);
        }
    }
    for round in 0..2 {
        let call = Vec::from_iter(settlements.iter().map(|pair| pair[round].clone()));
        assert_eq!(fixture.settle(worker.session, &call, &[]).await?, [true; 27]);
    }
    Ok((deliveries, settlements.into_iter().flatten().flat_map(|s| s.attempt).collect()))
}

fn filter_cloned<T: Clone>(all: &[T], is_selected: impl Fn(&T) -> bool) -> Vec<T> {
    all.iter().filter(|entry| is_selected(entry)).cloned().collect()
}

pub async fn tenants_and_endpoints_are_paged(fixture: ConformanceFixture) -> Result<()> {
    let mut tenants = Vec::new();
    let mut endpoints = Vec::new();
    let ids = [256, 1, i64::MAX, 3, 1 << 32];
    fixture.create_tenant(2, &ids).await?;
    tenants.push(fixture.get_tenant(2).await?);
    for (id, other_endpoint) in ids.into_iter().zip(10..) {
        fixture.create_tenant(id, &[other_endpoint]).await?;
        tenants.push(fixture.get_tenant(id).await?);
        endpoints.push(fixture.get_endpoint(2, id).await?);
    }
    assert_pages(tenants, |tenant| tenant.id, async |seek| fixture.list_tenants(seek).await)
        .await?;
    let list = async |seek| fixture.list_endpoints(TenantId(2), seek).await;
    assert_pages(endpoints, |endpoint| endpoint.id, list).await?;
    let widest = Seek::oldest(NO_LIMIT).after(TenantId(i64::MIN)).before(TenantId(i64::MAX));
    assert_eq!(fixture.list_tenants(widest).await?.len(), 5);
    assert_eq!(fixture.list_tenants(Seek::newest(NO_LIMIT).after(TenantId(i64::MAX))).await?, []);
    assert_eq!(fixture.list_tenants(Seek::newest(NO_LIMIT).before(TenantId(i64::MIN))).await?, []);
    Ok(())
}

pub async fn events_are_paged_by_id_not_by_append_order(fixture: ConformanceFixture) -> Result<()> {
    fixture.create_tenant(1, &[]).await?;
    fixture.create_tenant(2, &[]).await?;
    let mut events = Vec::from_iter(
        (0..10).map(|index| fixture.route_at_revision(1, 1 + index % 2, &[], build_event())),
    );
    events.rotate_left(5);
    for routed in &events {
        fixture.append_event(routed).await?;
    }
    let stored = Vec::from_iter(events.into_iter().map(|routed| routed.event));
    let list = async |seek| fixture.list_events(TenantId(1), seek).await;
    assert_pages(filter_cloned(&stored, |event| event.tenant.0 == 1), |event| event.id, list)
        .await?;
    for (seek, count) in [
        (
            Seek::oldest(NO_LIMIT)
                .after(EventId::first_at(get_time(-1)))
                .before(EventId::first_at(get_time(1))),
            5,
        ),
        (Seek::oldest(NO_LIMIT).after(EventId::first_at(get_time(1))), 0),
        (Seek::oldest(NO_LIMIT).after(EventId(u128::MAX)), 0),
        (Seek::newest(NO_LIMIT).before(EventId(0)), 0),
    ] {
        assert_eq!(fixture.list_events(TenantId(1), seek).await?.len(), count, "{seek:?}");
    }
    Ok(())
}

pub async fn deliveries_are_paged_by_event_and_by_endpoint(
    fixture: ConformanceFixture,
) -> Result<()> {
    use DeliveryStatus::{Delivered, Failed, Unfinished};
    let (all, _) = create_mixed_history(&fixture).await?;
    for event in [all[0].id.event, all[4].id.event, EventId(7)] {
        let list = async |seek| fixture.list_event_deliveries(event, seek).await;
        assert_pages(
            filter_cloned(&all, |delivery| delivery.id.event == event),
            |delivery| delivery.id.endpoint,
            list,
        )
        .await?;
    }
    for endpoint in [2, 9].map(EndpointId) {
        for status in [None, Some(Unfinished), Some(Delivered), Some(Failed)] {
            let is_selected = |delivery: &Delivery| {
                delivery.id.endpoint == endpoint
                    && status.is_none_or(|status| delivery.state.status() == status)
            };
            let list = async |seek| fixture.list_endpoint_deliveries(endpoint, status, seek).await;
            assert_pages(filter_cloned(&all, is_selected), |delivery| delivery.id.event, list)
                .await?;
        }
    }
    Ok(())
}

pub async fn attempts_are_paged_in_every_scope(fixture: ConformanceFixture) -> Result<()> {
    let (deliveries, all) = create_mixed_history(&fixture).await?;
    let id = deliveries[2].id;
    for (scope, in_scope) in [
        (AttemptScope::Delivery(id), filter_cloned(&all, |attempt| attempt.delivery == id)),
        (
            AttemptScope::Event(id.event),
            filter_cloned(&all, |attempt| attempt.delivery.event == id.event),
        ),
        (
            AttemptScope::Endpoint(id.endpoint),
            filter_cloned(&all, |attempt| attempt.delivery.endpoint == id.endpoint),
        ),
        (AttemptScope::Event(EventId(7)), Vec::new()),
    ] {
        for succeeded in [None, Some(true), Some(false)] {
            let is_selected =
                |attempt: &Attempt| succeeded.is_none_or(|ok| attempt.outcome.is_success() == ok);
            let list = async |seek| fixture.list_attempts(scope, succeeded, seek).await;
            assert_pages(filter_cloned(&in_scope, is_selected), |attempt| attempt.id, list).await?;
        }
    }
    Ok(())
}

pub async fn events_are_summarised(fixture: ConformanceFixture) -> Result<()> {
    fixture.create_tenant(1, &[]).await?;
    fixture.create_tenant(2, &[]).await?;
    let mut full = build_event().topic("/a").topic("/b").uid("u").deliver_at(get_time(9));
    full.ordering_key = Some("k".into());
    full.payload = vec![0; 100_000].into();
    let attempt = fixture.route_event(1, &[], build_event()).await?;
    let b = fixture.route_event(1, &[], full).await?;
    let b = RoutedEvent { routing: build_routing(), ..b };
    fixture
        .append(&[b.clone(), attempt.clone(), fixture.route_event(2, &[], build_event()).await?])
        .await?;
    let [attempt, b] = [attempt, b].map(|routed| EventSummary {
        routing: Some(routed.routing),
        ..EventSummary::from(&*routed.event)
    });

    assert_eq!(
        fixture.list_event_ids(TenantId(1), Seek::oldest(NO_LIMIT)).await?,
        [attempt.id, b.id]
    );
    assert_eq!(fixture.list_event_ids(TenantId(1), Seek::newest(1)).await?, [b.id]);
    assert_eq!(
        fixture.list_event_ids(TenantId(1), Seek::newest(NO_LIMIT).past(b.id)).await?,
        [attempt.id]
    );
    assert_eq!(fixture.get_summaries(&[b.id, EventId(1), attempt.id]).await?, [b, attempt]);
    Ok(())
}

pub async fn deliveries_are_paged_across_events(fixture: ConformanceFixture) -> Result<()> {
    fixture.create_tenant(1, &[1, 2, 3]).await?;
    let mut events = Vec::new();
    let mut ids = Vec::new();
    for endpoints in [&[1, 2, 3][..], &[], &[2], &[1, 3]] {
        let queued = fixture.publish_event(1, endpoints).await?;
        events.push(queued.key.event);
        ids.extend(endpoints.iter().map(|endpoint| get_delivery_id(*endpoint, queued)));
    }
    fixture.cancel(TenantId(1), EndpointId(2), &events, get_time(1)).await?;
    for first in [Seek::oldest(4), Seek::newest(4)] {
        for seek in ids.iter().flat_map(|id| [first.after(*id), first.before(*id)]).chain([first]) {
            let found = fixture.list_deliveries_of_events(&events, seek).await?;
            let expected = ids.iter().copied().filter(|id| seek.contains(id)).take(4);
            assert_eq!(Vec::from_iter(found.iter().map(|item| item.id)), Vec::from_iter(expected));
        }
        events.reverse();
        ids.reverse();
    }
    Ok(())
}
