//! Activity over time, and queries across all tenants.

use std::collections::HashMap;

use async_trait::async_trait;
use hooks_core::{
    Delivery, DeliveryId, DeliveryStats, EndpointId, EventId, Period, TenantId, Timestamp,
};
use hooks_store::{EndpointRecord, QueueHead, Result, Statistics};
use tokio_postgres::Row;

use crate::sql::rows::{decode_delivery, decode_endpoint};
use crate::sql::{SqlCall, get_column};
use crate::store::PostgresStore;

#[async_trait]
impl Statistics for PostgresStore {
    async fn count_unfinished(&self) -> Result<u64> {
        self.general_pool.query_value(&SqlCall::new("hooks.count_unfinished")).await
    }

    async fn list_queue_heads(&self, limit: usize) -> Result<Vec<QueueHead>> {
        let call = SqlCall::new("hooks.list_queue_heads").bind("_limit", limit);
        let decode_head = |row: &Row| {
            Ok(QueueHead {
                endpoint: get_column(row, "endpoint")?,
                due: get_column(row, "due_at")?,
                not_before: get_column(row, "not_before")?,
            })
        };
        self.general_pool.query_list(&call, decode_head).await
    }

    async fn list_failures(
        &self,
        before: Option<(Timestamp, DeliveryId)>,
        limit: usize,
    ) -> Result<Vec<(TenantId, Delivery)>> {
        let call = SqlCall::new("hooks.list_failures")
            .bind("_ended_at", before.map_or(i64::MAX, |(ended_at, _)| ended_at.as_micros()))
            .bind("_event", before.map_or(EventId(0), |(_, id)| id.event))
            .bind("_endpoint", before.map_or(EndpointId(0), |(_, id)| id.endpoint))
            .bind("_limit", limit);
        let decode_failure = |row: &Row| Ok((get_column(row, "tenant")?, decode_delivery(row)?));
        self.general_pool.query_list(&call, decode_failure).await
    }

    async fn list_failing_endpoints(
        &self,
        limit: usize,
        max_bytes: usize,
    ) -> Result<Vec<EndpointRecord>> {
        let call = SqlCall::new("hooks.list_failing_endpoints")
            .bind("_limit", limit)
            .bind("_max_bytes", max_bytes);
        self.general_pool.query_list(&call, decode_endpoint).await
    }

    async fn get_activity(
        &self,
        endpoint: Option<EndpointId>,
        period: Period,
        starts: &[Timestamp],
    ) -> Result<Vec<DeliveryStats>> {
        let call = SqlCall::new("hooks.get_activity")
            .bind("_endpoint", endpoint.unwrap_or_default())
            .bind("_period", period as i32)
            .bind_array("_starts", starts.iter().copied());
        let mut by_start = HashMap::<Timestamp, DeliveryStats>::new();
        for row in self.general_pool.query_rows(&call).await? {
            *by_start.entry(get_column(&row, "start")?).or_default() += DeliveryStats {
                delivered: get_column(&row, "delivered")?,
                failed: get_column(&row, "failed")?,
                failed_attempts: get_column(&row, "failed_attempts")?,
            };
        }
        Ok(starts.iter().map(|start| by_start.get(start).copied().unwrap_or_default()).collect())
    }

    async fn remove_activity(
        &self,
        period: Period,
        before: Timestamp,
        limit: usize,
    ) -> Result<usize> {
        let call = SqlCall::new("hooks.remove_activity")
            .bind("_period", period as i32)
            .bind("_before", before)
            .bind("_limit", limit);
        self.general_pool.query_value(&call).await
    }

    async fn remove_tenant_activity(&self, tenant: TenantId, limit: usize) -> Result<usize> {
        let call = SqlCall::new("hooks.remove_tenant_activity").bind("_tenant", tenant);
        self.general_pool.query_value(&call.bind("_limit", limit)).await
    }
}
