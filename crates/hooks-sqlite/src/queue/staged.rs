//! Staged deliveries: ready deliveries that have no row in `hooks_pending` yet.
//!
//! Most deliveries end moments after they are published, and a row in `hooks_pending` would cost
//! each of them two page writes. So an event's deliveries start as one shared row in
//! `hooks_staged_deliveries`, and `settle` ends them there.
//!
//! They are *flushed* to `hooks_pending` when a later delivery is settled first, before any other
//! change to a queue, by `update_leases`, and above [`MAX_STAGED_DELIVERIES`]. The invariants are:
//!
//! - An event's deliveries leave the table together.
//! - Every staged delivery has a higher position than every ready delivery in `hooks_pending`.
//! - Watermarks and `hooks_delivery_counts` do not cover staged deliveries, so a query reads both.

use hooks_core::queue::{AttemptState, QueueKey, QueueKind, QueuedDelivery};
use hooks_core::{EndpointId, OrderingKeyHash, TenantId};
use rusqlite::{Connection, Result};

use super::counters::Counters;
use super::pending::{NewDelivery, insert_deliveries};
use crate::connection::statements::{CachedSql, to_i64};
use crate::rows;

/// Bounds the cost of the queries that scan all staged deliveries.
const MAX_STAGED_DELIVERIES: i64 = 16_384;
/// Above the limit, at least this many are flushed. Flushing all would block other writes for tens
/// of milliseconds, and flushing fewer would write a page for almost every delivery.
const MIN_FLUSH_COUNT: i64 = 4096;

const SELECT_STAGED: &str = "
    select sequence_number, event, payload_bytes, due, tenant, endpoints, ordering_key
    from hooks_staged_deliveries where sequence_number between ? and ?";

/// Returns the staged deliveries to the endpoints for which `is_selected` is true, by position.
pub(crate) fn list_staged(
    db: &Connection,
    is_selected: impl Fn(EndpointId) -> bool,
) -> Result<Vec<NewDelivery>> {
    list_staged_between(db, 0, i64::MAX, is_selected)
}

/// Like [`list_staged`], for the positions from `first` to `last` inclusive.
pub(crate) fn list_staged_between(
    db: &Connection,
    first: i64,
    last: i64,
    is_selected: impl Fn(EndpointId) -> bool,
) -> Result<Vec<NewDelivery>> {
    let mut select = db.prepare_cached(SELECT_STAGED)?;
    let mut staged_rows = select.query([first, last])?;
    let mut deliveries = Vec::new();
    while let Some(row) = staged_rows.next()? {
        let tenant = TenantId(row.get(4)?);
        let queued = QueuedDelivery {
            queue: QueueKind::Ready,
            key: QueueKey { position: row.get(0)?, event: rows::get_event_id(row, 1)? },
            payload_bytes: row.get(2)?,
            ordering_key: OrderingKeyHash::from_column(row.get(6)?),
            state: AttemptState { due: rows::get_time(row, 3)?, ..AttemptState::default() },
        };
        let endpoints = rows::get_endpoint_ids(row, 5)?.filter(|endpoint| is_selected(*endpoint));
        deliveries.extend(endpoints.map(|endpoint| NewDelivery { tenant, endpoint, queued }));
    }
    Ok(deliveries)
}

/// Deletes the staged deliveries up to position `last`. Returns them by endpoint, then position.
pub(super) fn take_staged(
    db: &Connection,
    counters: &mut Counters,
    last: i64,
) -> Result<Vec<NewDelivery>> {
    let mut deliveries = list_staged_between(db, 0, last, |_| true)?;
    db.execute_cached("delete from hooks_staged_deliveries where sequence_number <= ?", [last])?;
    counters.staged_count = (counters.staged_count - to_i64(deliveries.len())).max(0);
    deliveries.sort_by_cached_key(|delivery| delivery.endpoint);
    Ok(deliveries)
}

/// Moves the oldest staged deliveries to `hooks_pending`, if they exceed [`MAX_STAGED_DELIVERIES`].
pub(super) fn flush_excess_deliveries(db: &Connection, counters: &mut Counters) -> Result<()> {
    let excess_count = counters.staged_count - MAX_STAGED_DELIVERIES;
    if excess_count <= 0 {
        return Ok(());
    }
    let select_last = "
        select sequence_number from (
            select sequence_number,
                sum(length(endpoints) / 8) over (order by sequence_number) as delivery_count
            from hooks_staged_deliveries
        ) where delivery_count >= ? limit 1";
    let last = db.query_value(select_last, [excess_count.max(MIN_FLUSH_COUNT)])?;
    insert_deliveries(db, take_staged(db, counters, last.unwrap_or(i64::MAX))?)
}

/// Moves all staged deliveries to `hooks_pending`.
pub(crate) fn flush_staged_deliveries(db: &Connection) -> Result<()> {
    let mut counters = Counters::load(db)?;
    if counters.staged_count > 0 {
        insert_deliveries(db, take_staged(db, &mut counters, i64::MAX)?)?;
        counters.save(db)?;
    }
    Ok(())
}
