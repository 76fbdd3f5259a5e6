//! Events that are appended in one commit.

use std::iter::Peekable;
use std::ops::Range;
use std::sync::Arc;

use hooks_core::Event;
use hooks_store::{AppendResult, Result, RoutedEvent};
use smallvec::SmallVec;

/// A commit holds at most one of these amounts, or a mix of equal cost, unless one event exceeds it.
/// That bounds how long it delays the next commit.
pub(crate) const MAX_BATCH_BYTES: usize = 1 << 20;
pub(crate) const MAX_BATCH_EVENTS: usize = 1024;
const MAX_BATCH_DELIVERIES: usize = 8192;

/// A cost is measured in the bytes that would take as long to store.
pub(crate) const MAX_BATCH_COST: usize = MAX_BATCH_BYTES;

/// One item for each event of a call. A single event needs no allocation.
pub(crate) type EventList<T> = SmallVec<T, 1>;

/// Returns the cost of storing `event` with a delivery or a skip record for `endpoint_count`
/// endpoints.
pub(crate) fn compute_cost(event: &Event, endpoint_count: usize) -> usize {
    let size_bytes = event.payload.len()
        + event.headers.size_bytes()
        + count_topic_bytes(event)
        + event.transformation_params.as_deref().map_or(0, str::len);
    size_bytes
        .max(MAX_BATCH_COST / MAX_BATCH_EVENTS)
        .max(MAX_BATCH_COST / MAX_BATCH_DELIVERIES * endpoint_count)
}

pub(crate) fn compute_routed_cost(routed: &RoutedEvent) -> usize {
    let record_count = routed.routing.skipped.len() + routed.routing.filter_misses.len();
    compute_cost(&routed.event.event, routed.endpoints.len() + record_count)
}

pub(super) fn count_topic_bytes(event: &Event) -> usize {
    event.topics.iter().map(String::len).sum()
}

/// The cost of a batch so far.
#[derive(Default)]
pub(crate) struct BatchCost(usize);

impl BatchCost {
    /// Adds `cost` and returns true, if it fits or the batch is empty.
    pub(crate) fn try_add(&mut self, cost: usize) -> bool {
        let fits = self.0 == 0 || self.0 + cost <= MAX_BATCH_COST;
        if fits {
            self.0 += cost;
        }
        fits
    }
}

/// Removes the first of `items` that fit in one batch, and at least one if there is any.
pub(crate) fn take_batch<T, I: Iterator<Item = T>>(
    items: &mut Peekable<I>,
    get_cost: impl Fn(&T) -> usize,
) -> impl Iterator<Item = T> {
    let mut cost = BatchCost::default();
    std::iter::from_fn(move || items.next_if(|item| cost.try_add(get_cost(item))))
}

/// Events that went to the store together, and the result for each.
#[derive(Default)]
pub(crate) struct AppendedBatch {
    pub(crate) events: Vec<RoutedEvent>,
    pub(crate) results: Vec<Result<AppendResult>>,
}

impl AppendedBatch {
    /// The events that were stored, each with its sequence number.
    pub(crate) fn list_stored(&self) -> impl Iterator<Item = (&RoutedEvent, i64)> {
        self.events.iter().zip(&self.results).filter_map(|(routed, result)| match result {
            Ok(AppendResult::Stored(sequence_number)) => Some((routed, *sequence_number)),
            _ => None,
        })
    }
}

/// One caller's part of a batch.
pub(crate) struct Receipt {
    pub(super) batch: Arc<AppendedBatch>,
    pub(super) range: Range<usize>,
    /// Dropped with the receipt, which lets the group commit start its next batch.
    pub(super) _drop_signal: Option<tokio::sync::watch::Receiver<()>>,
}

impl Receipt {
    pub(super) fn iter(&self) -> impl Iterator<Item = (&RoutedEvent, &Result<AppendResult>)> {
        self.batch.events[self.range.clone()].iter().zip(&self.batch.results[self.range.clone()])
    }
}
