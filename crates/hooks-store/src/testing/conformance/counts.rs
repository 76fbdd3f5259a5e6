//! Exact counts of deliveries by status.

use std::sync::Arc;
use std::time::Duration;

use hooks_core::queue::{QueuedDelivery, Transition};
use hooks_core::{
    Delivery, DeliveryCounts, DeliveryStatus, EndpointId, EventId, ExpectedState, Reason, Requeue,
    StoredEvent, TenantId, TerminalState,
};

use super::fixture::*;
use crate::{PruneStep, Result, RoutedEvent, Seek};

const EVENT_COUNT: usize = 20_000;
const BATCH_SIZE: usize = 500;

/// Ten events a second, with ids that are not the lowest of their millisecond.
fn get_event_id(index: usize) -> EventId {
    EventId(EventId::first_at(get_time(0) + Duration::from_millis(100 * index as u64)).0 + 5)
}

/// Compares the counts with a listing, over ranges that begin and end in many positions.
pub(super) async fn assert_counts_match_listing(fixture: &ConformanceFixture) -> Result<()> {
    let endpoint = EndpointId(1);
    let mut bounds = vec![EventId(0), EventId(u128::MAX)];
    bounds.extend([0, 1, 4_095, 4_097, 9_000, 16_385, 19_999].map(get_event_id));
    // Counted first, since a listing may move deliveries that a count must also find unmoved.
    let total_unfinished = match fixture.statistics() {
        Ok(statistics) => Some(statistics.count_unfinished().await?),
        Err(_) => None,
    };
    let mut counts = Vec::new();
    for &start in &bounds {
        for &end in &bounds {
            counts.push((start..end, fixture.count_deliveries(endpoint, start..end).await?));
        }
    }
    let deliveries =
        fixture.list_endpoint_deliveries(endpoint, None, Seek::oldest(2 * EVENT_COUNT)).await?;
    for (events, actual) in counts {
        let count = |status| {
            let matches = |delivery: &&Delivery| {
                events.contains(&delivery.id.event) && delivery.state.status() == status
            };
            deliveries.iter().filter(matches).count() as u64
        };
        let expected = DeliveryCounts {
            unfinished: count(DeliveryStatus::Unfinished),
            delivered: count(DeliveryStatus::Delivered),
            failed: count(DeliveryStatus::Failed),
        };
        assert_eq!(actual, expected, "{events:?}");
    }
    let unfinished = deliveries.iter().filter(|delivery| !delivery.state.has_ended());
    if let Some(total_unfinished) = total_unfinished {
        assert_eq!(total_unfinished, unfinished.count() as u64);
    }
    Ok(())
}

/// Appends the events with these indexes, for `endpoints`.
async fn append_events(
    fixture: &ConformanceFixture,
    indexes: impl Iterator<Item = usize>,
    endpoints: &[i64],
) -> Result<Vec<QueuedDelivery>> {
    let template = fixture.route_event(1, endpoints, build_event()).await?;
    let create = |index| {
        let stored = StoredEvent { id: get_event_id(index), ..StoredEvent::clone(&template.event) };
        RoutedEvent { event: Arc::new(stored), ..template.clone() }
    };
    let events = Vec::from_iter(indexes.map(create));
    let sequence_numbers = fixture.append(&events).await?.into_iter().map(expect_stored);
    Ok(events
        .iter()
        .zip(sequence_numbers)
        .map(|(routed, sequence_number)| routed.to_queued_delivery(sequence_number))
        .collect())
}

pub async fn counts_are_exact_after_every_kind_of_write(fixture: ConformanceFixture) -> Result<()> {
    let tenant = TenantId(1);
    let endpoint = EndpointId(1);
    let (worker, _) = fixture.create_one_lease().await?;
    // Not in order of id, so that some batches fall between earlier ones.
    let batch_count = EVENT_COUNT / BATCH_SIZE;
    for batch in (0..batch_count).map(|turn| turn * 7 % batch_count) {
        let first = batch * BATCH_SIZE;
        let appended = append_events(&fixture, first..first + BATCH_SIZE, &[1]).await?;
        let mut settlements = Vec::new();
        for (index, delivery) in appended.into_iter().enumerate() {
            let transition = match index % 4 {
                0 => Transition::Finish(TerminalState::Delivered, get_time(2)),
                1 => Transition::Finish(TerminalState::Failed(Reason::Exhausted), get_time(2)),
                2 => Transition::Reschedule(build_retry_state(delivery, get_time(60))),
                _ => continue,
            };
            settlements.push(build_settlement(1, delivery, transition));
        }
        fixture.settle(worker.session, &settlements, &[]).await?;
        // A repeated call changes nothing.
        fixture.settle(worker.session, &settlements[..4], &[]).await?;
    }
    let all = fixture.count_deliveries(endpoint, EventId(0)..EventId(u128::MAX)).await?;
    assert_eq!(all, DeliveryCounts { unfinished: 10_001, delivered: 5_000, failed: 5_000 });
    assert_counts_match_listing(&fixture).await?;

    let events = Vec::from_iter((4_000..4_400).map(get_event_id));
    fixture.cancel(tenant, endpoint, &events, get_time(3)).await?;
    append_events(&fixture, EVENT_COUNT..EVENT_COUNT + 1, &[]).await?;
    let requeue = |index, expected| Requeue::new(get_event_id(index), expected, get_time(4));
    let entries = [
        requeue(8_000, ExpectedState::Ended(get_time(2))),
        requeue(8_001, ExpectedState::Ended(get_time(2))),
        requeue(8_002, ExpectedState::Waiting),
        requeue(EVENT_COUNT, ExpectedState::Absent),
    ];
    assert_eq!(fixture.requeue(tenant, endpoint, &entries).await?, [true; 4]);
    assert!(fixture.erase_payload(tenant, get_event_id(12_003), get_time(5)).await?);
    assert_counts_match_listing(&fixture).await?;

    fixture
        .prune(PruneStep { before: get_event_id(6_000), ..PruneStep::all(get_time(9), usize::MAX) })
        .await?;
    assert_counts_match_listing(&fixture).await?;
    let erase = PruneStep { abandon_unfinished: true, ..PruneStep::all(get_time(9), usize::MAX) };
    fixture.prune(PruneStep { before: get_event_id(9_500), ..erase }).await?;
    assert_counts_match_listing(&fixture).await?;
    fixture.prune(erase).await?;
    assert_eq!(
        fixture.count_deliveries(endpoint, EventId(0)..EventId(u128::MAX)).await?.get(None),
        0
    );
    assert_counts_match_listing(&fixture).await
}
