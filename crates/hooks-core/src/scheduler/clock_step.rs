//! The worker's recovery from a step of the wall clock, by the rule in
//! [`policy::clock_step`](crate::policy::clock_step).
//!
//! An endpoint's scheduled queue is sorted by due time, so the waits to restart can be anywhere in
//! it. A *rescan* reads the whole queue in pages, without events, while the endpoint keeps sending.
//! It starts when the worker sees the clock go back, or sees a wait that starts ahead of its clock.

use super::endpoint_state::{EndpointState, LOCAL_FAILURE_DELAY};
use super::results::ResultBuffer;
use super::worker_state::Scheduler;
use crate::policy::clock_step::{ClockStep, restart_delivery_wait, restart_health_waits};
use crate::queue::{HealthUpdate, QueueKey, QueueKind, QueueRead, QueuedDelivery, Transition};
use crate::{EndpointId, Timestamp};

/// These bound the duration of a call, which delays all of the worker's other calls.
const RESCAN_PAGE_SIZE: usize = 256;
const MAX_PAGES_PER_RESCAN: usize = 16;

impl Scheduler {
    /// Handles a step of the wall clock. Call it before passing any time from after the step.
    pub fn handle_clock_step(&mut self, step: ClockStep) {
        self.peers.handle_clock_step(step);
        self.leases.handle_clock_step();
        self.calls.retry_at = Timestamp::MIN;
        self.request_flush();
        if step.is_backward() {
            for endpoint in Vec::from_iter(self.endpoints.keys().copied()) {
                self.start_rescan(endpoint);
            }
        }
        self.scan_endpoints(step.to);
    }

    /// Restarts those of the endpoint's own waits that start ahead of `now`, and continues a rescan
    /// that an earlier lease owner left incomplete.
    pub(super) fn restart_future_waits(&mut self, endpoint: EndpointId, now: Timestamp) {
        let Some(state) = self.endpoints.get_mut(&endpoint) else { return };
        state.leased_at = state.leased_at.min(now);
        state.active_at = state.active_at.min(now);
        state.resume_at = state.resume_at.min(now + LOCAL_FAILURE_DELAY);
        if restart_health_waits(&mut state.health, now)
            || (state.health.needs_rescan && !self.rescans.contains_key(&endpoint))
        {
            self.start_rescan(endpoint);
        }
    }

    /// Starts a rescan if a wait in `page` starts ahead of `now`, and none is in progress.
    pub(super) fn check_scheduled_page(
        &mut self,
        endpoint: EndpointId,
        page: &[QueuedDelivery],
        now: Timestamp,
    ) {
        let Some(state) = self.endpoints.get(&endpoint) else { return };
        let needs_restart = |delivery: &QueuedDelivery| {
            restart_delivery_wait(delivery.state, now).is_some()
                && !state.tracked.contains(&delivery.key.event)
        };
        if page.iter().any(needs_restart) && !self.rescans.contains_key(&endpoint) {
            self.start_rescan(endpoint);
        }
    }

    /// Starts a rescan from the start of the queue, in place of any that is in progress.
    pub(super) fn start_rescan(&mut self, endpoint: EndpointId) {
        let Some(state) = self.endpoints.get_mut(&endpoint) else { return };
        // A rescan skips the deliveries in memory.
        state.unload_deliveries();
        state.health.needs_rescan = true;
        state.save_health(&mut self.results);
        self.rescans.insert(endpoint, Some(QueueKey::default()));
    }

    pub(super) fn plan_rescan(&mut self) -> Option<Vec<QueueRead>> {
        let reads = self.rescans.iter_mut().filter_map(|(&endpoint, cursor)| {
            if !self.results.admits(self.endpoints.get(&endpoint)?.tenant) {
                return None;
            }
            let from = cursor.take()?;
            let read = QueueRead::from_start(endpoint, QueueKind::Scheduled, RESCAN_PAGE_SIZE);
            Some(QueueRead { from, ..read })
        });
        let reads = Vec::from_iter(reads.take(MAX_PAGES_PER_RESCAN));
        if reads.is_empty() { None } else { Some(reads) }
    }

    pub(super) fn handle_rescan_error(&mut self, reads: &[QueueRead]) {
        for read in reads {
            self.rescans.entry(read.endpoint).or_default().get_or_insert(read.from);
        }
    }

    pub(super) fn handle_rescan_pages(
        &mut self,
        reads: &[QueueRead],
        pages: &[Vec<QueuedDelivery>],
        now: Timestamp,
    ) {
        for (&QueueRead { endpoint, limit, .. }, page) in reads.iter().zip(pages) {
            let Some(state) = self.endpoints.get_mut(&endpoint) else { continue };
            for &delivery in page {
                if let Some(restarted) = restart_delivery_wait(delivery.state, now)
                    && state.tracked.insert(delivery.key.event)
                {
                    let transition = match delivery.queue {
                        QueueKind::Blocked => Transition::Block(restarted),
                        _ => Transition::Reschedule(restarted),
                    };
                    state.add_settlement(delivery, None, transition, now, &mut self.results);
                }
            }
            // A cursor that is set means that another rescan started during the call.
            let cursor = self.rescans.entry(endpoint).or_default();
            *cursor = cursor.or(page.get(limit - 1).map(QueuedDelivery::get_scheduled_key));
            if cursor.is_none() {
                self.rescans.remove(&endpoint);
                state.health.needs_rescan = false;
                state.save_health(&mut self.results);
            }
        }
    }
}

impl EndpointState {
    /// Queues the health for saving, after a change that causes no notice.
    fn save_health(&mut self, results: &mut ResultBuffer) {
        self.saved_health = self.health.clone();
        let health = self.health.clone();
        let update = HealthUpdate { endpoint: self.id, tenant: self.tenant, health };
        results.add_health(update, &self.health);
    }
}
