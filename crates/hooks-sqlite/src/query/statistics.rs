//! [`Statistics`]: queries across tenants, and activity over time.

use std::collections::BTreeMap;

use async_trait::async_trait;
use hooks_core::queue::min_option;
use hooks_core::{Delivery, DeliveryId, DeliveryStats, EndpointId, Period, TenantId, Timestamp};
use hooks_store::{EndpointRecord, QueueHead, Result, Statistics};
use rusqlite::{Connection, Row};

use crate::catalog::get_endpoints;
use crate::connection::statements::{CachedSql, to_i64};
use crate::connection::write_class::WriteClass;
use crate::queue::staged::list_staged;
use crate::rows::{self, encode_id};
use crate::store::SqliteStore;

/// A loose index scan: it seeks from each endpoint to the next, however long its queues are.
const SELECT_PENDING_ENDPOINTS: &str = "
    with recursive endpoints (id) as (
        select min(endpoint) from hooks_pending
        union all
        select (select min(endpoint) from hooks_pending where endpoint > id)
        from endpoints where id is not null
        limit ?
    )
    select id from endpoints where id is not null";

const SELECT_QUEUE_HEAD: &str = "
    select
        (select due from hooks_pending
            where endpoint = ?1 and scheduled = 0 order by position limit 1),
        (select due from hooks_pending
            where endpoint = ?1 and scheduled = 1 order by position limit 1),
        (select not_before from hooks_queues where endpoint = ?1 and lease_owner is null)";

/// Begins with the columns of [`rows::SELECT_ENDED`].
const SELECT_FAILURES: &str = "
    select event, endpoint, terminal_state, ended_at, attempts, tenant
    from hooks_outcomes cross join hooks_events on id = event
    where terminal_state > 0 and (ended_at, event, endpoint) < (?, ?, ?)
    order by ended_at desc, event desc, endpoint desc limit ?";

const SELECT_ACTIVITY: &str = "
    select delivered, failed, failed_attempts from hooks_activity
    where period = ? and start = ? and endpoint = ?";

const DELETE_OLD_ACTIVITY: &str = "
    delete from hooks_activity where (period, start, endpoint) in (
        select period, start, endpoint from hooks_activity where period = ? and start < ? limit ?)";

const DELETE_TENANT_ACTIVITY: &str = "
    delete from hooks_activity where (period, start, endpoint) in (
        select period, start, endpoint from hooks_activity where tenant = ? limit ?)";

#[async_trait]
impl Statistics for SqliteStore {
    async fn count_unfinished(&self) -> Result<u64> {
        let sql = "select pending_count + staged_count from hooks_state";
        let count = self.readers.run(move |db| db.query_value(sql, [])).await?;
        Ok(count.map_or(0, i64::cast_unsigned))
    }

    async fn list_queue_heads(&self, limit: usize) -> Result<Vec<QueueHead>> {
        self.readers.run(move |db| list_queue_heads(db, limit)).await
    }

    async fn list_failures(
        &self,
        before: Option<(Timestamp, DeliveryId)>,
        limit: usize,
    ) -> Result<Vec<(TenantId, Delivery)>> {
        let (ended_at, event, endpoint) = match before {
            Some((ended_at, id)) => (ended_at.as_micros(), id.event.0, id.endpoint.0),
            None => (i64::MAX, 0, 0),
        };
        let params = (ended_at, encode_id(event), endpoint, to_i64(limit));
        let decode = |row: &Row<'_>| Ok((TenantId(row.get(5)?), rows::decode_ended_delivery(row)?));
        self.readers.run(move |db| db.query_all(SELECT_FAILURES, params, decode)).await
    }

    async fn list_failing_endpoints(
        &self,
        limit: usize,
        max_bytes: usize,
    ) -> Result<Vec<EndpointRecord>> {
        let sql = "
            select tenant, id from hooks_endpoints where failures > 0
            order by failures desc, id desc limit ?";
        let work = move |db: &Connection| {
            let ids = db.query_all(sql, [to_i64(limit)], |row| {
                Ok((TenantId(row.get(0)?), EndpointId(row.get(1)?)))
            })?;
            Ok(get_endpoints(db, &ids, max_bytes)?.into_iter().flatten().collect())
        };
        self.readers.run(work).await
    }

    async fn get_activity(
        &self,
        endpoint: Option<EndpointId>,
        period: Period,
        starts: &[Timestamp],
    ) -> Result<Vec<DeliveryStats>> {
        let starts = starts.to_vec();
        let work = move |db: &Connection| {
            let get_stats = |start: Timestamp| {
                let params = [period as i64, start.as_micros(), endpoint.unwrap_or_default().0];
                Ok(db.query_first(SELECT_ACTIVITY, params, decode_stats)?.unwrap_or_default())
            };
            starts.into_iter().map(get_stats).collect()
        };
        self.readers.run(work).await
    }

    async fn remove_activity(
        &self,
        period: Period,
        before: Timestamp,
        limit: usize,
    ) -> Result<usize> {
        let params = [period as i64, before.as_micros(), to_i64(limit)];
        self.writer
            .run_as(WriteClass::Bulk, move |db| db.execute_cached(DELETE_OLD_ACTIVITY, params))
            .await
    }

    async fn remove_tenant_activity(&self, tenant: TenantId, limit: usize) -> Result<usize> {
        let params = [tenant.0, to_i64(limit)];
        self.writer
            .run_as(WriteClass::Bulk, move |db| db.execute_cached(DELETE_TENANT_ACTIVITY, params))
            .await
    }
}

fn decode_stats(row: &Row<'_>) -> rusqlite::Result<DeliveryStats> {
    let get_count = |column| row.get(column).map(i64::cast_unsigned);
    Ok(DeliveryStats {
        delivered: get_count(0)?,
        failed: get_count(1)?,
        failed_attempts: get_count(2)?,
    })
}

fn list_queue_heads(db: &Connection, limit: usize) -> rusqlite::Result<Vec<QueueHead>> {
    // Each endpoint with work, and the due time of its first staged delivery, if it has one.
    let mut endpoints = BTreeMap::new();
    for id in db.query_all(SELECT_PENDING_ENDPOINTS, [to_i64(limit)], |row| row.get(0))? {
        endpoints.insert(EndpointId(id), None);
    }
    for staged in list_staged(db, |_| true)? {
        endpoints.entry(staged.endpoint).or_default().get_or_insert(staged.queued.state.due);
    }
    let mut select = db.prepare_cached(SELECT_QUEUE_HEAD)?;
    let get_head = |(endpoint, staged_due): (EndpointId, _)| {
        select.query_row([endpoint.0], |row| {
            let get_time = |column| rows::get_optional_time(row, column);
            let due = min_option(get_time(0)?.or(staged_due), get_time(1)?).unwrap_or_default();
            Ok(QueueHead { endpoint, due, not_before: get_time(2)?.unwrap_or_default() })
        })
    };
    endpoints.into_iter().take(limit).map(get_head).collect()
}
