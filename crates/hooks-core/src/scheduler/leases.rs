//! The worker's side of the [lease protocol](crate::queue): when it renews, what it claims, and
//! what it hands over to other workers.

use std::cmp::Reverse;
use std::collections::{BTreeSet, VecDeque};

use super::peers::RENEWAL_INTERVAL;
use super::settings::Map;
use crate::queue::{LeaseClaim, LeaseReply, LeaseRequest, Session, TenantSweep};
use crate::{EndpointId, TenantId, Timestamp, WorkerId};

const MAX_CLAIMED_PER_CALL: usize = 512;
const MAX_SWEPT_PER_CALL: usize = 128;
const MAX_DRAINED_PER_RENEWAL: usize = 4096;

#[derive(Debug, Default)]
pub(super) struct LeaseState {
    /// `None` until the worker has joined, and again after it was evicted or has left.
    pub(super) session: Option<Session>,
    /// From this time on the leases may belong to another worker, so no job is created.
    pub(super) valid_until: Timestamp,
    pub(super) renew_at: Timestamp,
    pub(super) poll_at: Timestamp,
    /// Whether the clock has stepped since the last lease call started, so its times are void.
    pub(super) has_clock_stepped: bool,
    /// From the last [`LeaseReply`].
    pub(super) max_sequence_number: i64,
    /// A write failed, so a `changed` flag may be lost. The worker releases nothing until the
    /// next lease reply, and then reloads every leased endpoint.
    pub(super) needs_resync: bool,
    /// Endpoints that were found ready for release.
    pub(super) releasable: BTreeSet<EndpointId>,
    /// Ordered endpoints that wait for `max_sequence_number` to rise.
    pub(super) awaiting_lease_reply: BTreeSet<EndpointId>,
    /// Endpoints released for other workers, and until when this worker does not claim them.
    pub(super) handed_over: VecDeque<(EndpointId, Timestamp)>,
    /// When the next free endpoint is due.
    pub(super) next_due: Option<Timestamp>,
    /// Whether more endpoints were due than the last claim took.
    pub(super) has_unclaimed: bool,
    pub(super) peer_count: usize,
    sweep_cursor: TenantId,
}

impl LeaseState {
    pub(super) fn worker(&self) -> Option<WorkerId> {
        self.session.map(|session| session.worker)
    }

    pub(super) fn is_call_due(&self, now: Timestamp) -> bool {
        now >= self.poll_at.min(self.renew_at)
            || !self.releasable.is_empty()
            || !self.awaiting_lease_reply.is_empty()
    }

    /// Suspends the leases until a renewal. What looks like a forward step can be a machine that
    /// was suspended, and whose leases have expired.
    pub(super) fn handle_clock_step(&mut self) {
        self.has_clock_stepped = true;
        self.valid_until = Timestamp::MIN;
        self.renew_at = Timestamp::MIN;
        self.handed_over.clear();
    }

    pub(super) fn create_claim(&self, lease_count: usize, max_leases: usize) -> LeaseClaim {
        let oldest =
            get_soft_limit(max_leases).saturating_sub(lease_count).min(MAX_CLAIMED_PER_CALL);
        let tenants = (max_leases.saturating_sub(lease_count) - oldest).min(MAX_SWEPT_PER_CALL);
        let needs_sweep = (self.has_unclaimed || oldest == 0) && tenants > 0;
        LeaseClaim {
            oldest,
            sweep: needs_sweep.then_some(TenantSweep { after: self.sweep_cursor, tenants }),
            skip: self.handed_over.iter().map(|(endpoint, _)| *endpoint).collect(),
        }
    }

    /// `can_claim` says whether the worker has capacity for further leases.
    pub(super) fn record_reply(
        &mut self,
        request: &LeaseRequest,
        reply: &LeaseReply,
        can_claim: bool,
    ) {
        self.max_sequence_number = reply.max_sequence_number;
        self.peer_count = reply.peers.len();
        self.next_due = reply.next_due;
        self.has_unclaimed = reply.next_due.is_some_and(|due| due <= request.now);
        if request.claim.sweep.is_some() {
            self.sweep_cursor = reply.swept_to.unwrap_or_default();
        }
        if let Some(due) = reply.next_due
            && (can_claim || !self.has_unclaimed)
        {
            self.poll_at = self.poll_at.min(due);
        }
        if let Some(&(_, handover_end)) = self.handed_over.front() {
            self.poll_at = self.poll_at.min(handover_end);
        }
        if let Some(renewal) = request.renewal
            && !self.has_clock_stepped
        {
            self.valid_until = renewal.until;
            self.renew_at = request.now + RENEWAL_INTERVAL;
        }
    }
}

/// Above this number of leases, a worker claims only by the tenant sweep, and releases idle
/// endpoints at once.
pub(super) fn get_soft_limit(max_leases: usize) -> usize {
    max_leases - max_leases / 4
}

/// How many active endpoints a worker with this `load` has above an equal share. An excess of up
/// to an eighth is ignored, so that leases do not move back and forth.
pub(super) fn count_excess_leases(load: u32, peer_loads: &[u32]) -> usize {
    let load = load as usize;
    let total = load + peer_loads.iter().map(|peer_load| *peer_load as usize).sum::<usize>();
    let share = total.div_ceil(peer_loads.len() + 1);
    if load > share + share / 8 { load - share } else { 0 }
}

/// How many leases tenants have above an equal share of the soft limit, up to an eighth of
/// `max_leases`. `tenants` has one entry for each active endpoint.
pub(super) fn count_leases_above_share(
    tenants: impl Iterator<Item = TenantId>,
    max_leases: usize,
) -> usize {
    let mut counts = Map::<TenantId, usize>::default();
    for tenant in tenants {
        *counts.entry(tenant).or_default() += 1;
    }
    let share = get_soft_limit(max_leases).div_ceil(counts.len().max(1));
    let excess: usize = counts.values().map(|count| count.saturating_sub(share)).sum();
    excess.min(max_leases.div_ceil(8))
}

/// An active endpoint that the worker could give up.
pub(super) struct DrainCandidate {
    pub(super) endpoint: EndpointId,
    pub(super) tenant: TenantId,
    pub(super) is_busy: bool,
    pub(super) leased_at: Timestamp,
}

/// Selects `count` endpoints from the tenants that have the most. Within a tenant, those without
/// work in progress go first, and then the oldest leases.
pub(super) fn select_for_draining(
    mut candidates: Vec<DrainCandidate>,
    count: usize,
) -> Vec<EndpointId> {
    // The endpoints that are most worth keeping come first.
    candidates.sort_by_key(|it| (Reverse(it.is_busy), Reverse(it.leased_at), it.endpoint));
    let mut counts_by_tenant = Map::<TenantId, usize>::default();
    let mut ranked = Vec::new();
    for (index, candidate) in candidates.iter().enumerate() {
        let rank_in_tenant = counts_by_tenant.entry(candidate.tenant).or_default();
        *rank_in_tenant += 1;
        ranked.push((*rank_in_tenant, index, candidate.endpoint));
    }
    ranked.sort_unstable();
    let selected = ranked.into_iter().rev().take(count.min(MAX_DRAINED_PER_RENEWAL));
    selected.map(|(_, _, endpoint)| endpoint).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_last_quarter_of_the_leases_is_claimed_only_by_the_sweep() {
        for (lease_count, has_unclaimed, expected_oldest, expected_swept) in [
            (0, false, 512, None),
            (0, true, 512, Some(128)),
            (700, false, 50, None),
            (750, false, 0, Some(128)),
            (990, true, 0, Some(10)),
            (1000, true, 0, None),
            (1200, true, 0, None),
        ] {
            let state = LeaseState { has_unclaimed, ..LeaseState::default() };
            let claim = state.create_claim(lease_count, 1000);
            assert_eq!(claim.oldest, expected_oldest, "{lease_count}");
            assert_eq!(claim.sweep.map(|sweep| sweep.tenants), expected_swept, "{lease_count}");
        }
    }

    #[test]
    fn a_worker_gives_up_what_is_clearly_above_its_share() {
        for (load, peer_loads, expected) in [
            (100, &[][..], 0),
            (100, &[0], 50),
            (90, &[0, 0], 60),
            (90, &[70], 0),
            (91, &[69], 11),
            (10, &[100], 0),
            (1, &[0], 0),
        ] {
            assert_eq!(count_excess_leases(load, peer_loads), expected, "{load} {peer_loads:?}");
        }
    }

    #[test]
    fn a_full_worker_makes_room_only_at_the_expense_of_large_tenants() {
        for (lease_counts, expected) in
            [(&[80][..], 10), (&[62], 2), (&[30, 30], 0), (&[25, 1, 1], 5), (&[1; 80], 0)]
        {
            let tenants =
                (0..).zip(lease_counts).flat_map(|(id, count)| vec![TenantId(id); *count]);
            assert_eq!(count_leases_above_share(tenants, 80), expected, "{lease_counts:?}");
        }
    }

    #[test]
    fn the_largest_tenant_gives_up_its_idle_and_oldest_leases_first() {
        for (count, expected) in [(1, &[11][..]), (2, &[11, 12]), (4, &[11, 12, 20, 10])] {
            let candidates =
                [(10, 1, true, 0), (11, 1, false, 1), (12, 1, false, 2), (20, 2, false, 0)].map(
                    |(endpoint, tenant, is_busy, leased_at)| DrainCandidate {
                        endpoint: EndpointId(endpoint),
                        tenant: TenantId(tenant),
                        is_busy,
                        leased_at: Timestamp::from_micros(leased_at),
                    },
                );
            let selected = select_for_draining(candidates.into(), count);
            assert_eq!(Vec::from_iter(selected.iter().map(|endpoint| endpoint.0)), expected);
        }
    }
}
