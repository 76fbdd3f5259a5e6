//! The worker's store calls: which comes next, and what its reply or failure means.

mod lease;
mod read;
mod settle;

use std::mem;
use std::sync::Arc;
use std::time::Duration;

pub use self::read::LoadCall;
use super::leases::LeaseState;
use super::peers::LEASE_DURATION;
use super::results::SettleCall;
use super::worker_state::Scheduler;
use crate::fair_share::RoundRobin;
use crate::policy::retry::compute_backoff;
use crate::queue::{LeaseReply, LeaseRequest, QueueRead, QueuedDelivery, Session};
use crate::{Routes, StoredEvent, Timestamp, WorkerId};

const INITIAL_BACKOFF: Duration = Duration::from_millis(50);
const MAX_BACKOFF: Duration = Duration::from_secs(2);

/// A store call for the driver to make, and then pass to [`Scheduler::handle_store_reply`] or
/// [`Scheduler::handle_store_error`].
#[derive(Debug)]
pub enum StoreCall {
    /// Join under this id, with leases that are valid until this time.
    Join(WorkerId, Timestamp),
    /// Save outcomes and send intents.
    Settle(SettleCall),
    /// Renew, release and claim leases, and get their updates.
    Lease(LeaseRequest),
    /// Read pages of queues.
    Read(Vec<QueueRead>),
    /// Read pages of scheduled queues, to find the waits that a clock step has lengthened.
    Rescan(Vec<QueueRead>),
    /// Load events, and the current routes of tenants.
    Load(LoadCall),
    /// Release every lease of this worker.
    Leave(WorkerId),
}

/// The store's reply to a [`StoreCall`].
#[derive(Debug)]
pub enum StoreReply {
    /// A join or leave succeeded.
    Done,
    /// Whether each settlement applied.
    Settled(Vec<bool>),
    /// The reply to a lease call.
    Leases(LeaseReply),
    /// One page for each read.
    Pages(Vec<Vec<QueuedDelivery>>),
    /// Each event, or `None` if it is unreadable, and the routes of each tenant.
    Loaded(Vec<Option<Arc<StoredEvent>>>, Vec<Arc<Routes>>),
}

#[derive(Clone, Copy)]
enum CallKind {
    Settle,
    Lease,
    Read,
    Load,
    Rescan,
}

/// The kinds take turns, so none starves. `Load` comes twice: a new lease needs its configuration
/// before a read, and a page needs its events after it.
const ROTATION: [CallKind; 6] = [
    CallKind::Settle,
    CallKind::Lease,
    CallKind::Load,
    CallKind::Read,
    CallKind::Load,
    CallKind::Rescan,
];

impl Scheduler {
    /// The store call to make now, unless one is in progress. `random` is for a new worker id.
    pub fn poll_store_call(&mut self, now: Timestamp, random: u64) -> Option<StoreCall> {
        if self.calls.is_in_progress || now < self.calls.retry_at {
            return None;
        }
        let is_drained = !self.expects_outcomes() && self.results.is_empty();
        let call = match self.leases.session {
            None if self.is_stopping => return None,
            None => StoreCall::Join(WorkerId::default().next(now, random), now + LEASE_DURATION),
            Some(session) if self.is_stopping && is_drained => StoreCall::Leave(session.worker),
            Some(session) => (0..ROTATION.len()).find_map(|_| self.plan_next_kind(session, now))?,
        };
        self.calls.is_in_progress = true;
        Some(call)
    }

    /// Whether a store call is in progress.
    pub fn has_call_in_progress(&self) -> bool {
        self.calls.is_in_progress
    }

    fn expects_outcomes(&self) -> bool {
        self.slots.used_count() > 0 && !self.is_aborted
    }

    fn plan_next_kind(&mut self, session: Session, now: Timestamp) -> Option<StoreCall> {
        self.calls.rotation_index = (self.calls.rotation_index + 1) % ROTATION.len();
        match ROTATION[self.calls.rotation_index] {
            CallKind::Settle if self.results.is_call_due(now) => {
                Some(StoreCall::Settle(self.results.take_call(session, now)))
            }
            CallKind::Lease if self.leases.is_call_due(now) => {
                Some(StoreCall::Lease(self.plan_lease_call(session, now)))
            }
            CallKind::Read if !self.is_stopping => self.plan_reads(now).map(StoreCall::Read),
            // Also while stopping: an endpoint that waits for a load cannot be released.
            CallKind::Load => self.plan_load(now).map(StoreCall::Load),
            CallKind::Rescan if !self.is_stopping => self.plan_rescan().map(StoreCall::Rescan),
            _ => None,
        }
    }

    /// Handles the reply to `call`. Except for a join or leave, a reply of the wrong kind or length
    /// counts as an error.
    pub fn handle_store_reply(&mut self, call: StoreCall, reply: StoreReply, now: Timestamp) {
        self.calls.is_in_progress = false;
        self.calls.failure_count = 0;
        match (call, reply) {
            // The first lease call renews, and so sets `valid_until`.
            (StoreCall::Join(worker, _), _) => {
                self.leases.session = Some(Session { worker, epoch: 0 });
            }
            (StoreCall::Leave(_), _) => self.discard_leases(),
            (StoreCall::Settle(call), StoreReply::Settled(applied))
                if applied.len() == call.settlements.len() =>
            {
                self.handle_settled(call, &applied, now);
            }
            (StoreCall::Lease(request), StoreReply::Leases(reply)) => {
                self.handle_lease_reply(&request, &reply, now);
            }
            (StoreCall::Read(reads), StoreReply::Pages(pages)) if pages.len() == reads.len() => {
                self.handle_pages(&reads, &pages, now);
            }
            (StoreCall::Rescan(reads), StoreReply::Pages(pages)) if pages.len() == reads.len() => {
                self.handle_rescan_pages(&reads, &pages, now);
            }
            (StoreCall::Load(load), StoreReply::Loaded(events, routes))
                if events.len() == load.events.len() && routes.len() == load.tenants.len() =>
            {
                self.handle_loaded(load, events, &routes, now);
            }
            (call, _) => self.handle_store_error(call, false, now),
        }
    }

    /// Handles a call that failed, and may or may not have taken effect. If `is_evicted`, the
    /// worker discards its leases and unsaved outcomes, and joins again. Otherwise it retries.
    pub fn handle_store_error(&mut self, call: StoreCall, is_evicted: bool, now: Timestamp) {
        self.calls.is_in_progress = false;
        match call {
            StoreCall::Join(..) | StoreCall::Leave(_) => {}
            StoreCall::Settle(call) => {
                self.results.restore_call(call);
                self.raise_epoch();
            }
            StoreCall::Lease(_) => self.raise_epoch(),
            StoreCall::Read(reads) => {
                for read in reads {
                    let Some(state) = self.endpoints.get_mut(&read.endpoint) else { continue };
                    state.cancel_read(&read);
                    self.reschedule_endpoint(read.endpoint, now);
                }
            }
            StoreCall::Rescan(reads) => self.handle_rescan_error(&reads),
            StoreCall::Load(load) => {
                for (endpoint, _) in load.endpoints {
                    let Some(state) = self.endpoints.get(&endpoint) else { continue };
                    self.needs_load.push(state.tenant, endpoint);
                }
            }
        }
        if is_evicted {
            self.has_discarded_outcomes |=
                self.is_stopping && (self.expects_outcomes() || !self.results.is_empty());
            return self.discard_leases();
        }
        let backoff = compute_backoff(INITIAL_BACKOFF, self.calls.failure_count, MAX_BACKOFF);
        self.calls.failure_count = self.calls.failure_count.saturating_add(1);
        self.calls.retry_at = now + backoff;
    }

    fn raise_epoch(&mut self) {
        if let Some(session) = &mut self.leases.session {
            session.epoch += 1;
        }
        self.leases.needs_resync = true;
        self.request_lease_call();
    }

    fn discard_leases(&mut self) {
        for job in mem::take(&mut self.results).jobs_awaiting_intent {
            self.slots.release(job.slot_class, job.endpoint().tenant);
        }
        self.leases = LeaseState::default();
        self.endpoints.clear();
        self.rescans.clear();
        self.needs_read = RoundRobin::default();
        self.needs_memory = RoundRobin::default();
        self.needs_load = RoundRobin::default();
    }
}
