//! The lease call: releases, the renewal and the claim, and then the updates in its reply.

use std::mem;

use crate::Timestamp;
use crate::queue::{LeaseClaim, LeaseRelease, LeaseReply, LeaseRequest, Renewal, Session};
use crate::scheduler::endpoint_state::EndpointState;
use crate::scheduler::leases::{
    DrainCandidate, count_excess_leases, count_leases_above_share, select_for_draining,
};
use crate::scheduler::peers::{LEASE_DURATION, RENEWAL_INTERVAL};
use crate::scheduler::worker_state::Scheduler;

impl Scheduler {
    pub(super) fn plan_lease_call(&mut self, session: Session, now: Timestamp) -> LeaseRequest {
        let release = self.take_releases(now);
        self.leases.handed_over.retain(|(_, until)| *until > now);
        self.leases.poll_at = now + self.settings.poll_interval;
        self.leases.has_clock_stepped = false;
        let mut renewal = None;
        if now >= self.leases.renew_at {
            let load = self.list_active_endpoints(now).count().try_into().unwrap_or(u32::MAX);
            renewal = Some(Renewal { until: now + LEASE_DURATION, load });
        }
        let claim = if self.is_stopping {
            LeaseClaim::default()
        } else {
            self.leases.create_claim(self.lease_count(), self.settings.max_leases)
        };
        let clock_bound = self.peers.get_clock_bound(now);
        let evict = self.peers.list_evictions(now);
        LeaseRequest { session, now, clock_bound, renewal, evict, release, claim }
    }

    fn take_releases(&mut self, now: Timestamp) -> Vec<LeaseRelease> {
        let candidates = mem::take(&mut self.leases.releasable);
        if self.leases.needs_resync {
            // The lost reply may have held watermarks, which a release would discard for good.
            return Vec::new();
        }
        let is_at_soft_limit = self.is_at_soft_limit();
        let mut releases = Vec::new();
        for endpoint in candidates {
            self.restart_future_waits(endpoint, now);
            // Only the lease owner can finish a rescan, or save a health.
            if self.rescans.contains_key(&endpoint) || self.results.has_health(endpoint) {
                continue;
            }
            let state = self.endpoints.get(&endpoint);
            if state.is_some_and(|state| state.is_releasable(now, is_at_soft_limit))
                && let Some(state) = self.endpoints.remove(&endpoint)
            {
                if state.is_draining && self.leases.peer_count > 0 {
                    self.leases.handed_over.push_back((endpoint, now + self.settings.handover));
                }
                releases.push(state.into_release(now));
            }
        }
        releases
    }

    pub(super) fn handle_lease_reply(
        &mut self,
        request: &LeaseRequest,
        reply: &LeaseReply,
        now: Timestamp,
    ) {
        let is_resync = mem::take(&mut self.leases.needs_resync);
        for update in &reply.updates {
            let state = self.endpoints.entry(update.endpoint).or_insert_with(|| {
                Box::new(EndpointState::new(update, reply.max_sequence_number, now))
            });
            state.lower_cursors(update.watermarks);
            if update.changed || is_resync {
                state.unload_deliveries();
                state.target = None;
                state.ordering.may_have_blocked = true;
            }
            if state.target.is_none() {
                self.needs_load.push(update.tenant, update.endpoint);
                self.restart_future_waits(update.endpoint, now);
            }
        }
        self.flow_control.record_lease_call(now.since(request.now), now);
        let can_claim = !self.is_at_soft_limit() && !self.is_stopping;
        self.leases.record_reply(request, reply, can_claim);
        let is_first_reply = !self.peers.is_known();
        self.peers.record_reply(&reply.peers, now);
        self.leases.poll_at = self.leases.poll_at.min(self.peers.get_next_expiry());
        if is_first_reply && reply.next_due.is_some_and(|due| due > now) {
            // The first call has no bound, so that due time may be from a clock that was ahead.
            self.request_lease_call();
        }
        if let Some(renewal) = request.renewal {
            let peer_loads = Vec::from_iter(reply.peers.iter().map(|peer| peer.load));
            self.rebalance_leases(renewal.load, &peer_loads, now);
        } else if self.lease_count() >= self.settings.max_leases {
            // The sweep needs room at once, or a tenant without a lease would wait for a renewal.
            let tenants = self.list_active_endpoints(now).map(|state| state.tenant);
            self.drain_endpoints(count_leases_above_share(tenants, self.settings.max_leases), now);
        }
        let awaiting_lease_reply = mem::take(&mut self.leases.awaiting_lease_reply);
        for endpoint in
            reply.updates.iter().map(|update| update.endpoint).chain(awaiting_lease_reply)
        {
            self.reschedule_endpoint(endpoint, now);
        }
    }

    /// The endpoints that have work, or had since the last renewal.
    fn list_active_endpoints(&self, now: Timestamp) -> impl Iterator<Item = &EndpointState> {
        self.endpoints.values().map(Box::as_ref).filter(move |state| {
            let was_active = now.since(state.active_at) < RENEWAL_INTERVAL;
            !state.is_draining && (was_active || state.is_busy() || state.has_work(now))
        })
    }

    /// Drains the endpoints above this worker's share. If endpoints are due that the worker has no
    /// capacity for, it drains half of its own, so that all get a turn.
    fn rebalance_leases(&mut self, load: u32, peer_loads: &[u32], now: Timestamp) {
        let mut drain_count = count_excess_leases(load, peer_loads);
        if self.leases.has_unclaimed && self.is_at_soft_limit() {
            drain_count = drain_count.max(self.lease_count() / 2);
        }
        self.drain_endpoints(drain_count, now);
    }

    fn drain_endpoints(&mut self, drain_count: usize, now: Timestamp) {
        if drain_count == 0 {
            return;
        }
        let candidates = self.list_active_endpoints(now).map(|state| DrainCandidate {
            endpoint: state.id,
            tenant: state.tenant,
            is_busy: state.is_busy(),
            leased_at: state.leased_at,
        });
        for endpoint in select_for_draining(candidates.collect(), drain_count) {
            self.endpoints.entry(endpoint).and_modify(|state| state.is_draining = true);
            self.reschedule_endpoint(endpoint, now);
        }
    }
}
