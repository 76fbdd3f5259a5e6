//! Workers, and the [lease state](crate::Queue#lease-state) of endpoints.

use std::collections::BTreeSet;
use std::mem;
use std::ops::Bound::{Excluded, Unbounded};

use foldhash::HashMap;
use hooks_core::queue::{
    LeaseClaim, LeaseRelease, LeaseReply, LeaseRequest, LeaseUpdate, LowWatermarks, Peer,
    QueueKind, Session, TenantSweep,
};
use hooks_core::{EndpointId, Health, TenantId, Timestamp, WorkerId};

use crate::{Result, StoreError};

#[derive(Default)]
pub(super) struct LeaseTable {
    workers: HashMap<WorkerId, WorkerEntry>,
    endpoints: HashMap<EndpointId, LeaseState>,
    /// The endpoints without an owner, by due time.
    by_due: BTreeSet<(Timestamp, EndpointId)>,
    /// The same endpoints, by tenant and then due time.
    by_tenant: BTreeSet<(TenantId, Timestamp, EndpointId)>,
    /// The same endpoints, by `due_computed_at`.
    by_computed_at: BTreeSet<(Timestamp, EndpointId)>,
    /// Endpoints without an owner whose index entries are outdated. Their due time depends on the
    /// current time, which only the next `update_leases` supplies.
    unindexed: BTreeSet<EndpointId>,
}

#[derive(Default)]
struct WorkerEntry {
    epoch: u32,
    until: Timestamp,
    load: u32,
    leased: BTreeSet<EndpointId>,
    /// The subset of `leased` that the next reply must report.
    updated: BTreeSet<EndpointId>,
}

#[derive(Default)]
struct LeaseState {
    tenant: TenantId,
    owner: Option<WorkerId>,
    watermarks: LowWatermarks,
    changed: bool,
    not_before: Timestamp,
    /// The endpoint's key in `by_due` and `by_tenant`, if it is indexed.
    due: Option<Timestamp>,
    due_computed_at: Timestamp,
}

impl LeaseTable {
    pub(super) fn lower_watermark(
        &mut self,
        tenant: TenantId,
        endpoint: EndpointId,
        queue: QueueKind,
        position: i64,
    ) {
        let state =
            self.endpoints.entry(endpoint).or_insert(LeaseState { tenant, ..Default::default() });
        let merged = state.watermarks.merge(LowWatermarks::at(queue, position));
        if merged != state.watermarks {
            state.watermarks = merged;
            self.record_update(endpoint);
        }
    }

    pub(super) fn invalidate_endpoint(&mut self, endpoint: EndpointId) {
        if let Some(state) = self.endpoints.get_mut(&endpoint) {
            state.changed = true;
            state.not_before = Timestamp::MIN;
            self.record_update(endpoint);
        }
    }

    /// Makes a removed endpoint due at once, so that a worker ends its deliveries.
    pub(super) fn record_removal(&mut self, tenant: TenantId, endpoint: EndpointId) {
        self.invalidate_endpoint(endpoint);
        self.lower_watermark(tenant, endpoint, QueueKind::Scheduled, 0);
    }

    pub(super) fn get_tenant(&self, endpoint: EndpointId) -> Option<TenantId> {
        self.endpoints.get(&endpoint).map(|state| state.tenant)
    }

    pub(super) fn get_not_before(&self, endpoint: EndpointId) -> Timestamp {
        match self.endpoints.get(&endpoint) {
            Some(state) if state.owner.is_none() => state.not_before,
            _ => Timestamp::MIN,
        }
    }

    pub(super) fn add_worker(&mut self, worker: WorkerId, until: Timestamp) {
        self.workers.entry(worker).or_insert(WorkerEntry { until, ..Default::default() });
    }

    pub(super) fn evict_worker(&mut self, worker: WorkerId) {
        let Some(worker) = self.workers.remove(&worker) else { return };
        for endpoint in worker.leased {
            self.release_lease(LeaseRelease {
                endpoint,
                watermarks: LowWatermarks::START,
                not_before: Timestamp::MIN,
            });
        }
    }

    /// Returns the endpoints that the worker of `session` owns, or fails if it is fenced.
    pub(super) fn get_leased(&self, session: Session) -> Result<&BTreeSet<EndpointId>> {
        match self.workers.get(&session.worker) {
            Some(worker) if worker.epoch <= session.epoch => Ok(&worker.leased),
            _ => Err(StoreError::LeaseLost),
        }
    }

    /// Implements `Queue::update_leases`, except for `max_sequence_number` and each `health`.
    pub(super) fn update_leases(
        &mut self,
        request: &LeaseRequest,
        has_blocked: impl Fn(EndpointId) -> bool,
    ) -> Result<LeaseReply> {
        let LeaseRequest { session, now, clock_bound, renewal, ref evict, ref release, ref claim } =
            *request;
        self.get_leased(session)?;
        // Until the end of the call, `self.workers` contains only the other workers.
        let mut caller = self.workers.remove(&session.worker).ok_or(StoreError::LeaseLost)?;
        if let Some(renewal) = renewal {
            caller.until = renewal.until;
            caller.load = renewal.load;
        }
        for eviction in evict {
            if self.workers.get(&eviction.worker).is_some_and(|peer| peer.until == eviction.until) {
                self.evict_worker(eviction.worker);
            }
        }
        for release in release {
            if caller.leased.remove(&release.endpoint) {
                caller.updated.remove(&release.endpoint);
                self.release_lease(*release);
            }
        }
        if caller.epoch < session.epoch {
            caller.epoch = session.epoch;
            caller.updated.clone_from(&caller.leased);
            for &endpoint in &caller.leased {
                self.endpoints.entry(endpoint).and_modify(|state| {
                    state.watermarks = LowWatermarks::START;
                });
            }
        }
        for endpoint in mem::take(&mut self.unindexed) {
            if let Some(state) = self.endpoints.get_mut(&endpoint)
                && state.changed
                && has_blocked(endpoint)
            {
                state.watermarks.scheduled = Some(0);
            }
            self.index_endpoint(endpoint, now);
        }
        self.reset_future_endpoints(clock_bound, now);

        let (granted, swept_to) = self.grant_claim(session.worker, claim, now);
        let updated = mem::take(&mut caller.updated);
        let reply = LeaseReply {
            updates: updated
                .iter()
                .chain(&granted)
                .filter_map(|id| self.take_update(*id))
                .collect(),
            granted_count: granted.len(),
            max_sequence_number: 0,
            next_due: self.by_due.iter().find(|(_, id)| !claim.skip.contains(id)).map(|key| key.0),
            swept_to,
            peers: self.list_workers(),
        };
        caller.leased.extend(granted);
        self.workers.insert(session.worker, caller);
        Ok(reply)
    }

    fn list_workers(&self) -> Vec<Peer> {
        let workers = self.workers.iter();
        workers.map(|(&worker, it)| Peer { worker, until: it.until, load: it.load }).collect()
    }

    /// Makes the endpoints due whose due time was computed after `clock_bound`.
    fn reset_future_endpoints(&mut self, clock_bound: Timestamp, now: Timestamp) {
        let future = self.by_computed_at.iter().rev().take_while(|key| key.0 > clock_bound);
        for endpoint in Vec::from_iter(future.map(|key| key.1)) {
            self.unindex_endpoint(endpoint);
            self.endpoints.entry(endpoint).and_modify(|state| {
                state.watermarks = LowWatermarks::START;
                state.not_before = Timestamp::MIN;
                state.due_computed_at = Timestamp::MIN;
            });
            self.index_endpoint(endpoint, now);
        }
    }

    /// Queues `endpoint` for its owner's next reply or, if it has no owner, for reindexing.
    fn record_update(&mut self, endpoint: EndpointId) {
        let owner = self.endpoints.get(&endpoint).and_then(|state| state.owner);
        match owner.and_then(|owner| self.workers.get_mut(&owner)) {
            Some(worker) => worker.updated.insert(endpoint),
            None => self.unindexed.insert(endpoint),
        };
    }

    fn release_lease(&mut self, release: LeaseRelease) {
        let Some(state) = self.endpoints.get_mut(&release.endpoint) else { return };
        state.owner = None;
        state.due_computed_at = Timestamp::MIN;
        state.watermarks = state.watermarks.merge(release.watermarks);
        state.not_before = if state.changed { Timestamp::MIN } else { release.not_before };
        if state.watermarks == LowWatermarks::default() {
            self.endpoints.remove(&release.endpoint);
        } else {
            self.unindexed.insert(release.endpoint);
        }
    }

    /// Indexes `endpoint` by its due time. That time never increases while the endpoint has no
    /// owner, so new deliveries do not move it behind endpoints that became due later.
    fn index_endpoint(&mut self, endpoint: EndpointId, now: Timestamp) {
        let previous_due = self.unindex_endpoint(endpoint).unwrap_or(Timestamp::MAX);
        let Some(state) = self.endpoints.get_mut(&endpoint) else { return };
        let Some(due) = state.watermarks.get_due_time(now) else { return };
        let due = due.max(state.not_before).min(previous_due);
        state.due = Some(due);
        state.due_computed_at = state.due_computed_at.max(now);
        self.by_computed_at.insert((state.due_computed_at, endpoint));
        self.by_due.insert((due, endpoint));
        self.by_tenant.insert((state.tenant, due, endpoint));
    }

    /// Removes `endpoint` from the indexes, and returns its due time if it was indexed.
    fn unindex_endpoint(&mut self, endpoint: EndpointId) -> Option<Timestamp> {
        let state = self.endpoints.get_mut(&endpoint)?;
        let due = state.due.take()?;
        self.by_computed_at.remove(&(state.due_computed_at, endpoint));
        self.by_due.remove(&(due, endpoint));
        self.by_tenant.remove(&(state.tenant, due, endpoint));
        Some(due)
    }

    /// Returns the endpoints granted, and the reply's `swept_to`.
    fn grant_claim(
        &mut self,
        worker: WorkerId,
        claim: &LeaseClaim,
        now: Timestamp,
    ) -> (Vec<EndpointId>, Option<TenantId>) {
        let due = self.by_due.iter().take_while(|(due, _)| *due <= now).map(|key| key.1);
        let mut granted: Vec<_> =
            due.filter(|id| !claim.skip.contains(id)).take(claim.oldest).collect();
        self.grant_leases(&granted, worker);
        let Some(sweep) = claim.sweep else { return (granted, None) };
        let (swept, swept_to) = self.sweep_tenants(sweep, &claim.skip, now);
        self.grant_leases(&swept, worker);
        granted.extend(swept);
        (granted, swept_to)
    }

    /// Returns the longest-due endpoint of each visited tenant, and the reply's `swept_to`.
    fn sweep_tenants(
        &self,
        sweep: TenantSweep,
        skip: &[EndpointId],
        now: Timestamp,
    ) -> (Vec<EndpointId>, Option<TenantId>) {
        let mut found = Vec::new();
        let mut last_tenant = sweep.after;
        for _ in 0..sweep.tenants {
            let last_key = (last_tenant, Timestamp::MAX, EndpointId(i64::MAX));
            let mut keys = self.by_tenant.range((Excluded(last_key), Unbounded));
            let Some(&(tenant, due, endpoint)) = keys.find(|key| !skip.contains(&key.2)) else {
                return (found, None);
            };
            last_tenant = tenant;
            if due <= now {
                found.push(endpoint);
            }
        }
        (found, Some(last_tenant))
    }

    fn grant_leases(&mut self, endpoints: &[EndpointId], worker: WorkerId) {
        for &endpoint in endpoints {
            self.unindex_endpoint(endpoint);
            self.endpoints.entry(endpoint).and_modify(|state| state.owner = Some(worker));
        }
    }

    fn take_update(&mut self, endpoint: EndpointId) -> Option<LeaseUpdate> {
        let state = self.endpoints.get_mut(&endpoint)?;
        Some(LeaseUpdate {
            endpoint,
            tenant: state.tenant,
            watermarks: mem::take(&mut state.watermarks),
            changed: mem::take(&mut state.changed),
            health: Health::default(),
        })
    }
}
