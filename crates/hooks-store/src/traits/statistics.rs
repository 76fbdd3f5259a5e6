//! Queries across tenants, and delivery counts over time.

use async_trait::async_trait;
use hooks_core::{Delivery, DeliveryId, DeliveryStats, EndpointId, Period, TenantId, Timestamp};

use crate::{EndpointRecord, Result};

/// The earliest unfinished work of one endpoint.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct QueueHead {
    /// The endpoint.
    pub endpoint: EndpointId,
    /// The earlier of the due times of the first delivery in each of its two queues.
    pub due: Timestamp,
    /// The `not_before` of its lease state while it has no owner; otherwise [`Timestamp::MIN`].
    pub not_before: Timestamp,
}

/// An optional capability: the operator's queries across tenants, and activity over time.
///
/// *Activity* is a [`DeliveryStats`] for each minute and each hour, for each endpoint and in total.
/// [`Queue::settle`](crate::Queue::settle) adds [`DeliveryStats::sum_settlements`] of the
/// settlements that applied. Those of a removed endpoint are added only to the total. No endpoint
/// has the id 0, so a store may use that id for the total.
///
/// The cost of a query should depend only on its `limit`.
#[async_trait]
pub trait Statistics: Sync {
    /// Returns the number of unfinished deliveries.
    async fn count_unfinished(&self) -> Result<u64>;

    /// Returns the first `limit` endpoints that have unfinished deliveries, sorted by id.
    async fn list_queue_heads(&self, limit: usize) -> Result<Vec<QueueHead>>;

    /// Returns up to `limit` dropped and dead-lettered deliveries with their tenants, in descending
    /// order of end time and then of id. If `before` is given, the page starts below that pair.
    async fn list_failures(
        &self,
        before: Option<(Timestamp, DeliveryId)>,
        limit: usize,
    ) -> Result<Vec<(TenantId, Delivery)>>;

    /// Returns up to `limit` endpoints whose saved health has consecutive failures, in descending
    /// order of the failure count and then of id. The result ends early, with the record at which
    /// the documents total `max_bytes`.
    async fn list_failing_endpoints(
        &self,
        limit: usize,
        max_bytes: usize,
    ) -> Result<Vec<EndpointRecord>>;

    /// Returns the activity of `endpoint`, or the total for `None`, in the `period` that begins at
    /// each of `starts`. A period without activity has zeros.
    async fn get_activity(
        &self,
        endpoint: Option<EndpointId>,
        period: Period,
        starts: &[Timestamp],
    ) -> Result<Vec<DeliveryStats>>;

    /// Removes up to `limit` activity rows of length `period` that begin before `before`, and
    /// returns their number.
    async fn remove_activity(
        &self,
        period: Period,
        before: Timestamp,
        limit: usize,
    ) -> Result<usize>;

    /// Removes up to `limit` activity rows of the present and former endpoints of `tenant`, and
    /// returns their number.
    async fn remove_tenant_activity(&self, tenant: TenantId, limit: usize) -> Result<usize>;
}
