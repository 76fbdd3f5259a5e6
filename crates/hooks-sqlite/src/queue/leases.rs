//! Workers, and granting leases to them.

use hooks_core::queue::{
    LeaseClaim, LeaseReply, LeaseRequest, Peer, Renewal, Session, TenantSweep,
};
use hooks_core::{TenantId, Timestamp, WorkerId};
use rusqlite::{Connection, Result};

use super::counters::Counters;
use super::lease_state;
use super::staged::flush_staged_deliveries;
use crate::connection::statements::{CachedSql, to_i64};
use crate::rows::{self, encode_id};

/// The rows that have no owner, except for the endpoints in the JSON array `?1`.
const UNLEASED: &str =
    "hooks_queues where due is not null and endpoint not in (select value from json_each(?1))";

/// Runs the steps of [`Queue::update_leases`](hooks_store::Queue::update_leases) for a valid
/// session. A call that finds nothing to do writes nothing, so an idle poll costs no fsync.
pub(super) fn update_leases(db: &Connection, request: &LeaseRequest) -> Result<LeaseReply> {
    let LeaseRequest { session: Session { worker, epoch }, now, renewal, .. } = *request;
    let caller = encode_id(worker.0);
    flush_staged_deliveries(db)?;
    if let Some(Renewal { until, load }) = renewal {
        let sql = "update hooks_workers set until = ?, load = ? where id = ?";
        db.execute_cached(sql, (until.as_micros(), load, caller))?;
    }
    for eviction in request.evict.iter().filter(|eviction| eviction.worker != worker) {
        let sql = "select until from hooks_workers where id = ?";
        if db.query_value(sql, [encode_id(eviction.worker.0)])? == Some(eviction.until.as_micros())
        {
            evict_worker(db, eviction.worker)?;
        }
    }
    for release in &request.release {
        lease_state::release_lease(db, worker, release)?;
    }
    let raise_epoch = "update hooks_workers set epoch = ?1 where id = ?2 and epoch < ?1";
    if db.execute_cached(raise_epoch, (epoch, caller))? > 0 {
        lease_state::reset_watermarks(db, worker)?;
    }
    lease_state::reset_future_endpoints(db, request.clock_bound)?;
    lease_state::update_due_times(db, now)?;
    let grants = LeaseGranter::new(db, request).grant_claim(&request.claim)?;
    Ok(LeaseReply {
        updates: lease_state::take_updates(db, worker)?,
        max_sequence_number: Counters::load(db)?.max_sequence_number,
        peers: list_peers(db, worker)?,
        ..grants
    })
}

fn list_peers(db: &Connection, caller: WorkerId) -> Result<Vec<Peer>> {
    let sql = "select id, until, load from hooks_workers where id <> ?";
    db.query_all(sql, [encode_id(caller.0)], |row| {
        Ok(Peer {
            worker: WorkerId(rows::get_id(row, 0)?),
            until: Timestamp::from_micros(row.get(1)?),
            load: row.get(2)?,
        })
    })
}

pub(super) fn evict_worker(db: &Connection, worker: WorkerId) -> Result<()> {
    lease_state::reset_watermarks(db, worker)?;
    let release =
        "update hooks_queues set lease_owner = null, not_before = 0 where lease_owner = ?";
    db.execute_cached(release, [encode_id(worker.0)])?;
    db.execute_cached("delete from hooks_workers where id = ?", [encode_id(worker.0)]).map(drop)
}

/// Grants due endpoints to one worker.
struct LeaseGranter<'db> {
    db: &'db Connection,
    worker: WorkerId,
    now: i64,
    /// [`LeaseClaim::skip`] as a JSON array.
    skip: String,
    granted_count: usize,
}

impl<'db> LeaseGranter<'db> {
    fn new(db: &'db Connection, request: &LeaseRequest) -> Self {
        let skip: Vec<_> = request.claim.skip.iter().map(|id| id.0.to_string()).collect();
        Self {
            db,
            worker: request.session.worker,
            now: request.now.as_micros(),
            skip: format!("[{}]", skip.join(",")),
            granted_count: 0,
        }
    }

    /// Returns a reply with only `granted_count`, `next_due` and `swept_to` set.
    fn grant_claim(mut self, claim: &LeaseClaim) -> Result<LeaseReply> {
        let select_oldest =
            format!("select endpoint from {UNLEASED} and due <= ? order by due, endpoint limit ?");
        let params = (&self.skip, self.now, to_i64(claim.oldest));
        for endpoint in self.db.query_all(&select_oldest, params, |row| row.get(0))? {
            self.grant_lease(endpoint)?;
        }
        let swept_to = match claim.sweep {
            Some(sweep) => self.sweep_tenants(sweep)?,
            None => None,
        };
        let select_next = format!("select due from {UNLEASED} order by due limit 1");
        let next_due = self.db.query_value(&select_next, [&self.skip])?.map(Timestamp::from_micros);
        let granted_count = self.granted_count;
        Ok(LeaseReply { granted_count, next_due, swept_to, ..LeaseReply::default() })
    }

    fn sweep_tenants(&mut self, sweep: TenantSweep) -> Result<Option<TenantId>> {
        let sql = format!(
            "select tenant, due, endpoint from {UNLEASED} and tenant > ?
             order by tenant, due, endpoint limit 1"
        );
        let mut last_tenant = sweep.after.0;
        for _ in 0..sweep.tenants {
            let next =
                self.db.query_first(&sql, (&self.skip, last_tenant), |row| row.try_into())?;
            let Some((tenant, due, endpoint)) = next else { return Ok(None) };
            if self.now >= due {
                self.grant_lease(endpoint)?;
            }
            last_tenant = tenant;
        }
        Ok(Some(TenantId(last_tenant)))
    }

    fn grant_lease(&mut self, endpoint: i64) -> Result<()> {
        let sql =
            "update hooks_queues set lease_owner = ?, due = null, dirty = true where endpoint = ?";
        self.granted_count += self.db.execute_cached(sql, (encode_id(self.worker.0), endpoint))?;
        Ok(())
    }
}
