//! The arguments and the result of `hooks.update_leases`.

use hooks_core::queue::{LeaseReply, LeaseRequest, LeaseUpdate, LowWatermarks, Peer};
use hooks_store::{Result, columns};
use tokio_postgres::Row;

use crate::sql::{SqlCall, get_array, get_column};

pub(super) fn build_lease_call(request: &LeaseRequest) -> SqlCall<'static> {
    let LeaseRequest { session, now, clock_bound, renewal, evict, release: releases, claim } =
        request;
    let watermarks = || releases.iter().map(|release| release.watermarks);
    SqlCall::new("hooks.update_leases")
        .bind("_worker", session.worker)
        .bind("_epoch", i64::from(session.epoch))
        .bind("_now", *now)
        .bind("_clock_bound", *clock_bound)
        .bind("_expires_at", renewal.map(|renewal| renewal.until))
        .bind("_load", renewal.map(|renewal| i64::from(renewal.load)))
        .bind_array("_evicted", evict.iter().map(|eviction| eviction.worker))
        .bind_array("_evicted_expiries", evict.iter().map(|eviction| eviction.until))
        .bind_array("_released", releases.iter().map(|release| release.endpoint))
        .bind_array("_ready_watermarks", watermarks().map(|watermarks| watermarks.ready))
        .bind_array("_scheduled_watermarks", watermarks().map(|watermarks| watermarks.scheduled))
        .bind_array("_not_before", releases.iter().map(|release| release.not_before))
        .bind("_oldest_count", claim.oldest)
        .bind("_sweep_after", claim.sweep.map(|sweep| sweep.after))
        .bind("_sweep_tenant_count", claim.sweep.map(|sweep| sweep.tenants))
        .bind_array("_excluded", claim.skip.iter().copied())
}

pub(super) fn decode_lease_reply(row: &Row) -> Result<LeaseReply> {
    Ok(LeaseReply {
        updates: decode_lease_updates(row)?,
        granted_count: get_column(row, "granted_count")?,
        max_sequence_number: get_column(row, "max_sequence_number")?,
        next_due: get_column(row, "next_due_at")?,
        swept_to: get_column(row, "swept_to")?,
        peers: decode_peers(row)?,
    })
}

fn decode_peers(row: &Row) -> Result<Vec<Peer>> {
    let workers = get_array(row, "peer_ids")?;
    let expiries = get_array(row, "peer_expiries")?;
    let loads = get_array::<i64>(row, "peer_loads")?;
    let peers = (0..workers.len()).map(|index| Peer {
        worker: workers[index],
        until: expiries[index],
        load: loads[index].try_into().unwrap_or_default(),
    });
    Ok(peers.collect())
}

/// Combines the parallel arrays of `row`, which are all aggregates of the same rows.
fn decode_lease_updates(row: &Row) -> Result<Vec<LeaseUpdate>> {
    let endpoints = get_array(row, "endpoints")?;
    let tenants = get_array(row, "tenants")?;
    let ready = get_array(row, "ready_watermarks")?;
    let scheduled = get_array(row, "scheduled_watermarks")?;
    let changed_flags = get_array(row, "changed_flags")?;
    let healths = get_array::<Option<&str>>(row, "healths")?;
    let updates = (0..endpoints.len()).map(|index| LeaseUpdate {
        endpoint: endpoints[index],
        tenant: tenants[index],
        watermarks: LowWatermarks { ready: ready[index], scheduled: scheduled[index] },
        changed: changed_flags[index],
        health: columns::decode_health(healths[index]),
    });
    Ok(updates.collect())
}
