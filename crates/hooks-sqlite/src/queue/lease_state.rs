//! Each endpoint's [lease state](hooks_store::Queue#lease-state): its row in `hooks_queues`.
//!
//! Every change sets `dirty`. The next `update_leases` then reports the row to its owner or, if it
//! has none, computes its due time.

use hooks_core::queue::{LeaseRelease, LeaseUpdate, LowWatermarks};
use hooks_core::{EndpointId, TenantId, Timestamp, WorkerId};
use hooks_store::columns::decode_health;
use rusqlite::{Connection, Result};

use super::pending::LOWER_WATERMARKS;
use super::staged::flush_staged_deliveries;
use crate::connection::statements::CachedSql;
use crate::rows::{self, encode_id};

pub(crate) fn invalidate_endpoint(db: &Connection, endpoint: EndpointId) -> Result<()> {
    // An endpoint that has only staged deliveries may have no row yet.
    flush_staged_deliveries(db)?;
    let sql =
        "update hooks_queues set changed = true, not_before = 0, dirty = true where endpoint = ?";
    db.execute_cached(sql, [endpoint.0]).map(drop)
}

pub(super) fn lower_scheduled_watermark(
    db: &Connection,
    tenant: TenantId,
    endpoint: EndpointId,
    position: i64,
) -> Result<()> {
    db.execute_cached(LOWER_WATERMARKS, (endpoint.0, tenant.0, None::<i64>, position)).map(drop)
}

/// Makes a removed endpoint due at once, so that a worker ends its deliveries.
pub(crate) fn record_removal(
    db: &Connection,
    tenant: TenantId,
    endpoint: EndpointId,
) -> Result<()> {
    invalidate_endpoint(db, endpoint)?;
    lower_scheduled_watermark(db, tenant, endpoint, 0)
}

/// Sets the watermarks of all the endpoints of `owner` to the start of both queues.
pub(super) fn reset_watermarks(db: &Connection, owner: WorkerId) -> Result<()> {
    let sql = "
        update hooks_queues set ready_watermark = 0, scheduled_watermark = 0, dirty = true
        where lease_owner = ?";
    db.execute_cached(sql, [encode_id(owner.0)]).map(drop)
}

/// Applies `release` if `owner` has the lease. Deletes the row if no watermark remains.
pub(super) fn release_lease(
    db: &Connection,
    owner: WorkerId,
    release: &LeaseRelease,
) -> Result<()> {
    let delete = "
        delete from hooks_queues
        where endpoint = ? and lease_owner = ?
            and coalesce(ready_watermark, scheduled_watermark, ?, ?) is null";
    let update = "
        update hooks_queues set
            lease_owner = null,
            ready_watermark = coalesce(min(ready_watermark, ?3), ready_watermark, ?3),
            scheduled_watermark = coalesce(min(scheduled_watermark, ?4), scheduled_watermark, ?4),
            not_before = iif(changed, 0, ?5),
            dirty = true
        where endpoint = ?1 and lease_owner = ?2";
    let endpoint = release.endpoint.0;
    let owner = encode_id(owner.0);
    let LowWatermarks { ready, scheduled } = release.watermarks;
    if db.execute_cached(delete, (endpoint, owner, ready, scheduled))? == 0 {
        let not_before = release.not_before.as_micros();
        db.execute_cached(update, (endpoint, owner, ready, scheduled, not_before))?;
    }
    Ok(())
}

/// Makes the endpoints due whose due time was computed after `clock_bound`, up to 4,096 of them.
pub(super) fn reset_future_endpoints(db: &Connection, clock_bound: Timestamp) -> Result<()> {
    let sql = "
        update hooks_queues
        set ready_watermark = 0, scheduled_watermark = 0, not_before = 0, due = null, dirty = true
        where endpoint in (
            select endpoint from hooks_queues indexed by hooks_queues_by_computed_at
            where due is not null and due_computed_at > ? limit 4096
        )";
    db.execute_cached(sql, [clock_bound.as_micros()]).map(drop)
}

/// Computes `due` for the dirty rows without an owner, as [`LowWatermarks::get_due_time`] does.
/// It never increases, so new deliveries do not move an endpoint behind those that became due
/// later.
pub(super) fn update_due_times(db: &Connection, now: Timestamp) -> Result<()> {
    // An endpoint that was changed may no longer be ordered.
    let wake_blocked = "
        update hooks_queues set scheduled_watermark = 0
        where lease_owner is null and dirty = true and changed and exists (
            select 1 from hooks_pending indexed by hooks_pending_blocked
            where endpoint = hooks_queues.endpoint and blocked_position is not null)";
    db.execute_cached(wake_blocked, [])?;
    let sql = "
        update hooks_queues set dirty = false, due = min(
            coalesce(due, ?2),
            max(not_before, min(
                iif(ready_watermark is null, ?2, ?1), coalesce(scheduled_watermark, ?2)))),
            due_computed_at = iif(due is null, ?1, max(due_computed_at, ?1))
        where lease_owner is null and dirty = true";
    db.execute_cached(sql, [now.as_micros(), Timestamp::MAX.as_micros()]).map(drop)
}

/// Returns an update for each dirty row of `owner`, and clears the rows.
pub(super) fn take_updates(db: &Connection, owner: WorkerId) -> Result<Vec<LeaseUpdate>> {
    let select = "
        select endpoint, queue.tenant, ready_watermark, scheduled_watermark, changed, health
        from hooks_queues queue left join hooks_endpoints on id = endpoint
        where lease_owner = ? and dirty = true";
    let clear = "
        update hooks_queues
        set ready_watermark = null, scheduled_watermark = null, changed = false, dirty = false
        where lease_owner = ? and dirty = true";
    let updates = db.query_all(select, [encode_id(owner.0)], |row| {
        Ok(LeaseUpdate {
            endpoint: EndpointId(row.get(0)?),
            tenant: TenantId(row.get(1)?),
            watermarks: LowWatermarks { ready: row.get(2)?, scheduled: row.get(3)? },
            changed: row.get(4)?,
            health: decode_health(rows::get_bytes(row, 5)?),
        })
    })?;
    db.execute_cached(clear, [encode_id(owner.0)])?;
    Ok(updates)
}
