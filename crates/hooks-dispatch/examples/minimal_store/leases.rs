//! Workers and leases.

use std::collections::BTreeMap;
use std::mem;

use hooks_store::model::{
    EndpointId, LeaseClaim, LeaseRelease, LeaseReply, LeaseRequest, LeaseUpdate, LowWatermarks,
    Peer, Session, TenantId, Timestamp, WorkerId,
};
use hooks_store::{Result, StoreError};

use crate::store::{LeaseRow, Tables, WorkerRow};

impl Tables {
    pub(crate) fn lower_watermarks(
        &mut self,
        tenant: TenantId,
        endpoint: EndpointId,
        watermarks: LowWatermarks,
    ) {
        let lease =
            self.leases.entry(endpoint).or_insert(LeaseRow { tenant, ..Default::default() });
        lease.watermarks = lease.watermarks.merge(watermarks);
    }

    pub(crate) fn invalidate_endpoint(&mut self, endpoint: EndpointId) {
        if let Some(lease) = self.leases.get_mut(&endpoint) {
            lease.changed = true;
            lease.not_before = Timestamp::MIN;
        }
    }

    /// Returns the worker of `session`, or fails if the session is fenced.
    pub(crate) fn check_session(&mut self, session: Session) -> Result<&mut WorkerRow> {
        match self.workers.get_mut(&session.worker) {
            Some(worker) if worker.epoch <= session.epoch => Ok(worker),
            _ => Err(StoreError::LeaseLost),
        }
    }

    pub(crate) fn has_lease(&self, worker: WorkerId, endpoint: EndpointId) -> bool {
        self.leases.get(&endpoint).is_some_and(|lease| lease.owner == Some(worker))
    }

    pub(crate) fn evict_worker(&mut self, worker: WorkerId) {
        self.workers.remove(&worker);
        for lease in self.leases.values_mut().filter(|lease| lease.owner == Some(worker)) {
            lease.owner = None;
            lease.watermarks = LowWatermarks::START;
            lease.not_before = Timestamp::MIN;
        }
    }

    /// The numbers are the steps in the documentation of `Queue::update_leases`.
    pub(crate) fn update_leases(&mut self, request: &LeaseRequest) -> Result<LeaseReply> {
        let LeaseRequest { session, now, .. } = *request;
        let caller = session.worker;

        // 1. Renew.
        let worker = self.check_session(session)?;
        let is_new_epoch = worker.epoch < session.epoch;
        worker.epoch = session.epoch;
        if let Some(renewal) = request.renewal {
            worker.until = renewal.until;
            worker.load = renewal.load;
        }

        // 2. Evict.
        for eviction in request.evict.iter().filter(|eviction| eviction.worker != caller) {
            if self.workers.get(&eviction.worker).is_some_and(|peer| peer.until == eviction.until) {
                self.evict_worker(eviction.worker);
            }
        }

        // 3. Release.
        for release in &request.release {
            self.release_lease(caller, release, now);
        }

        // 4. Reset the watermarks.
        if is_new_epoch {
            for lease in self.leases.values_mut().filter(|lease| lease.owner == Some(caller)) {
                lease.watermarks = LowWatermarks::START;
            }
        }

        // 5. Reset the due times from a clock that has gone back. Only a release stores one here.
        for lease in self.leases.values_mut().filter(|lease| lease.owner.is_none()) {
            if lease.due_computed_at > request.clock_bound {
                lease.watermarks = LowWatermarks::START;
                lease.not_before = Timestamp::MIN;
                lease.due_computed_at = now;
            }
        }

        // 6. Grant.
        let mut reply = LeaseReply::default();
        self.grant_claim(caller, &request.claim, now, &mut reply);

        // 7. Report.
        for (&endpoint, lease) in &mut self.leases {
            let has_update = lease.changed || lease.watermarks != LowWatermarks::default();
            if lease.owner == Some(caller) && has_update {
                let record = self.endpoints.get(&endpoint);
                reply.updates.push(LeaseUpdate {
                    endpoint,
                    tenant: lease.tenant,
                    watermarks: mem::take(&mut lease.watermarks),
                    changed: mem::take(&mut lease.changed),
                    health: record.map(|record| record.health.clone()).unwrap_or_default(),
                });
            }
        }
        let peers = self.workers.iter().filter(|(id, _)| **id != caller);
        reply.peers =
            peers.map(|(&worker, row)| Peer { worker, until: row.until, load: row.load }).collect();
        reply.max_sequence_number = self.max_sequence_number;
        Ok(reply)
    }

    fn release_lease(&mut self, worker: WorkerId, release: &LeaseRelease, now: Timestamp) {
        if let Some(lease) = self.leases.get_mut(&release.endpoint)
            && lease.owner == Some(worker)
        {
            lease.owner = None;
            lease.due_computed_at = now;
            lease.watermarks = lease.watermarks.merge(release.watermarks);
            lease.not_before = if lease.changed { Timestamp::MIN } else { release.not_before };
            if lease.watermarks == LowWatermarks::default() {
                self.leases.remove(&release.endpoint);
            }
        }
    }

    /// Grants `claim` to `worker`, and sets `granted_count`, `swept_to` and `next_due` in `reply`.
    fn grant_claim(
        &mut self,
        worker: WorkerId,
        claim: &LeaseClaim,
        now: Timestamp,
        reply: &mut LeaseReply,
    ) {
        let mut granted = Vec::new();
        let mut candidates = self.list_candidates(claim, now);
        let due_count = candidates.iter().filter(|(due, ..)| *due <= now).count();
        granted.extend(candidates.drain(..due_count.min(claim.oldest)).map(|(.., id)| id));

        if let Some(sweep) = claim.sweep {
            let mut first_by_tenant = BTreeMap::new();
            for &(due, tenant, endpoint) in &candidates {
                if tenant > sweep.after {
                    first_by_tenant.entry(tenant).or_insert((due, endpoint));
                }
            }
            let visited = first_by_tenant.into_iter().take(sweep.tenants);
            for (index, (tenant, (due, endpoint))) in visited.enumerate() {
                if due <= now {
                    granted.push(endpoint);
                }
                if index + 1 == sweep.tenants {
                    reply.swept_to = Some(tenant);
                }
            }
        }

        reply.granted_count = granted.len();
        for endpoint in granted {
            self.leases.entry(endpoint).and_modify(|lease| lease.owner = Some(worker));
        }
        reply.next_due = self.list_candidates(claim, now).first().map(|(due, ..)| *due);
    }

    /// Returns the endpoints that have no owner and are not skipped, sorted by due time.
    fn list_candidates(
        &self,
        claim: &LeaseClaim,
        now: Timestamp,
    ) -> Vec<(Timestamp, TenantId, EndpointId)> {
        let mut candidates = Vec::new();
        for (endpoint, lease) in &self.leases {
            if lease.owner.is_none()
                && !claim.skip.contains(endpoint)
                && let Some(due) = lease.watermarks.get_due_time(now)
            {
                let may_be_unblocked =
                    lease.changed && self.iter_blocked(*endpoint).next().is_some();
                let due = if may_be_unblocked { Timestamp::MIN } else { due };
                candidates.push((due.max(lease.not_before), lease.tenant, *endpoint));
            }
        }
        candidates.sort();
        candidates
    }
}
