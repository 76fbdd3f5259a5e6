//! Queries across all tenants, for the operator.

use hooks_core::{Delivery, DeliveryId, DeliveryStats, Endpoint, Period, TenantId, Timestamp};

use super::paging::{MAX_LISTING_BYTES, MAX_PAGE_SIZE};
use super::statistics::get_oldest_age;
use crate::endpoint_reader::EndpointLookup;
use crate::{Backlog, Dispatcher, KeyStatus, Result};

/// The maximum number of endpoints whose queues are read to find the oldest due delivery.
const MAX_QUEUE_HEADS: usize = 500;

/// Queries across all tenants. Do not show their results to a customer. Each fails if the store has
/// no statistics.
///
/// ```
/// # #[tokio::main] async fn main() -> Result<(), hooks_dispatch::Error> {
/// # let dispatcher = hooks_dispatch::testing::TestKit::new().await?.dispatcher;
/// let backlog = dispatcher.operator().backlog().await?;
/// println!("{} waiting, the oldest for {:?}", backlog.unfinished, backlog.oldest_due);
/// # Ok(()) }
/// ```
#[derive(Clone, Copy, Debug)]
pub struct Operator<'a>(&'a Dispatcher);

impl Dispatcher {
    /// Returns the queries that cover every tenant, regardless of this dispatcher's own.
    pub fn operator(&self) -> Operator<'_> {
        Operator(self)
    }

    /// Reads the state of the store's encryption, relative to this dispatcher's keys. Fails with
    /// [`Error::Key`](crate::Error::Key) if the store is sealed under a key that this dispatcher lacks.
    pub async fn key_status(&self) -> Result<KeyStatus> {
        self.shared.key_manager.read_status().await
    }
}

impl Operator<'_> {
    /// Returns the backlog of all endpoints. Its `oldest_due` shows whether workers keep up, so it
    /// excludes endpoints that are disabled, paused, or waiting for a probe.
    pub async fn backlog(self) -> Result<Backlog> {
        let statistics = self.0.store().statistics()?;
        let now = self.0.now();
        let heads = self.0.run_read(statistics.list_queue_heads(MAX_QUEUE_HEADS + 1)).await?;
        let due = heads.iter().map(|head| head.due.max(head.not_before));
        Ok(Backlog {
            unfinished: self.0.run_read(statistics.count_unfinished()).await?,
            oldest_due: get_oldest_age(due, now),
            oldest_due_capped: heads.len() > MAX_QUEUE_HEADS,
        })
    }

    /// Returns [`Dispatcher::activity`], summed over all endpoints.
    pub async fn activity(
        self,
        period: Period,
        since: Timestamp,
    ) -> Result<Vec<(Timestamp, DeliveryStats)>> {
        self.0.read_activity(None, period, since).await
    }

    /// Returns up to `limit` dropped and dead-lettered deliveries with their tenants, latest first.
    /// For the next page, set `before` to the last one's
    /// [`ended_at`](crate::DeliveryState::ended_at) and id.
    pub async fn failures(
        self,
        before: Option<(Timestamp, DeliveryId)>,
        limit: usize,
    ) -> Result<Vec<(TenantId, Delivery)>> {
        let read = self.0.store().statistics()?.list_failures(before, limit.min(MAX_PAGE_SIZE));
        Ok(self.0.run_read(read).await?)
    }

    /// Returns up to `limit` endpoints whose last attempt failed, in descending order of
    /// consecutive failures. The list also ends at 16 MiB of stored settings.
    pub async fn troubled_endpoints(self, limit: usize) -> Result<Vec<Endpoint>> {
        let limit = limit.min(MAX_PAGE_SIZE);
        // Read extra records: the store lists an endpoint that was reset until its next attempt.
        let read =
            self.0.store().statistics()?.list_failing_endpoints(limit + 100, MAX_LISTING_BYTES);
        let records = self.0.run_read(read).await?.into_iter().map(Some).collect();
        let reader = &self.0.shared.endpoint_reader;
        let mut endpoints = Vec::new();
        for lookup in reader.decode_records(self.0.requester(), records, |found, _| found).await? {
            if let EndpointLookup::Found(endpoint) = lookup
                && endpoint.health.consecutive_failures() > 0
            {
                endpoints.push(endpoint);
            }
        }
        endpoints.truncate(limit);
        Ok(endpoints)
    }
}
