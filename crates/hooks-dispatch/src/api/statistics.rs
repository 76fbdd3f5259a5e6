//! An endpoint's delivery counts, backlog and activity over time.

use std::ops::Range;
use std::time::Duration;

use hooks_core::policy::retention::list_period_starts;
use hooks_core::queue::{QueueKind, QueueRead};
use hooks_core::{DeliveryCounts, DeliveryStats, EndpointId, EventId, Period, Timestamp};

use crate::{Dispatcher, Result};

/// The size and age of a set of unfinished deliveries.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Backlog {
    /// The number of unfinished deliveries, due or not.
    pub unfinished: u64,
    /// The time since the oldest due delivery became due, or `None` if none is due.
    pub oldest_due: Option<Duration>,
    /// Whether `oldest_due` is only a lower bound, because too many endpoints have queued
    /// deliveries.
    pub oldest_due_capped: bool,
}

/// Returns the time from the earliest of `due_times` to `now`, or `None` if that is in the future.
pub(super) fn get_oldest_age(
    due_times: impl Iterator<Item = Timestamp>,
    now: Timestamp,
) -> Option<Duration> {
    due_times.min().filter(|due| *due <= now).map(|due| now.since(due))
}

impl Dispatcher {
    /// Counts the deliveries to `endpoint` of the events that were published within `published`, to
    /// the millisecond. The counts are exact at any size.
    pub async fn count_deliveries(
        &self,
        endpoint: EndpointId,
        published: Range<Timestamp>,
    ) -> Result<DeliveryCounts> {
        self.check_endpoint_owner(endpoint).await?;
        let events = EventId::first_at(published.start)..EventId::first_at(published.end);
        Ok(self.run_read(self.store().count_deliveries(endpoint, events)).await?)
    }

    /// Returns the backlog of `endpoint`, even if it is disabled or its breaker is open.
    pub async fn backlog(&self, endpoint: EndpointId) -> Result<Backlog> {
        self.check_endpoint_owner(endpoint).await?;
        let reads = [QueueKind::Ready, QueueKind::Scheduled]
            .map(|queue| QueueRead::from_start(endpoint, queue, 1));
        let heads = self.run_read(self.store().read_queues(&reads)).await?;
        let read = self.store().count_deliveries(endpoint, EventId(0)..EventId(u128::MAX));
        let counts = self.run_read(read).await?;
        Ok(Backlog {
            unfinished: counts.unfinished,
            oldest_due: get_oldest_age(
                heads.iter().flatten().map(|delivery| delivery.state.due),
                self.now(),
            ),
            oldest_due_capped: false,
        })
    }

    /// Returns the start and the statistics of each `period` from `since` to now, for `endpoint`.
    /// Periods whose statistics are no longer kept are omitted. Fails if the store has no
    /// statistics.
    pub async fn activity(
        &self,
        endpoint: EndpointId,
        period: Period,
        since: Timestamp,
    ) -> Result<Vec<(Timestamp, DeliveryStats)>> {
        self.check_endpoint_owner(endpoint).await?;
        self.read_activity(Some(endpoint), period, since).await
    }

    pub(super) async fn read_activity(
        &self,
        endpoint: Option<EndpointId>,
        period: Period,
        since: Timestamp,
    ) -> Result<Vec<(Timestamp, DeliveryStats)>> {
        let starts = list_period_starts(period, since, self.now());
        let read = self.store().statistics()?.get_activity(endpoint, period, &starts);
        let stats = self.run_read(read).await?;
        Ok(starts.into_iter().zip(stats).collect())
    }
}
