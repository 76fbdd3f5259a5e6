//! Outcomes that wait to be saved, and the store call that saves them.

use std::collections::BTreeMap;
use std::mem;
use std::time::Duration;

use super::job::Job;
use crate::fair_share::Shares;
use crate::queue::{AttemptState, HealthUpdate, Session, Settlement, Transition};
use crate::{EndpointId, Health, Notice, TenantId, TerminalState, Timestamp};

/// Tenants share this many unsaved outcomes, and start no request beyond their share. That bounds
/// the memory while the store is down, and the duplicates after a crash.
const MAX_UNSETTLED: usize = 3 * MAX_SETTLEMENTS_PER_CALL;
/// Bounds the duration of a call, which delays all of the worker's other calls.
const MAX_SETTLEMENTS_PER_CALL: usize = 4096;

/// The next call is delayed by this many times the last one's duration, to batch more outcomes.
const SETTLE_DELAY_FACTOR: u32 = 8;
const MAX_SETTLE_DELAY: Duration = Duration::from_millis(20);
/// The maximum after a call with at least `LARGE_CALL_SIZE` outcomes. A store's cost for each
/// outcome keeps falling until a call has several for each endpoint.
const MAX_SETTLE_DELAY_UNDER_LOAD: Duration = Duration::from_millis(80);
const LARGE_CALL_SIZE: usize = 128;

/// A failure that could not be saved for longer than this gets a later end time. So a reader that
/// follows the store's failures by time needs to look back only this far.
const MAX_FAILURE_AGE: Duration = Duration::from_secs(30);

#[derive(Debug)]
pub(super) struct ResultBuffer {
    /// The settlements that are here or in a call in progress.
    unsettled: Shares<TenantId>,
    settlements: Vec<Settlement>,
    /// At-most-once jobs that occupy a slot, and start once their `send_intent` is durable.
    pub(super) jobs_awaiting_intent: Vec<Job>,
    healths: BTreeMap<EndpointId, HealthUpdate>,
    /// Notices to emit once `healths` are saved.
    notices: Vec<Notice>,
    /// Whether an endpoint cannot continue until some of `settlements` are saved.
    has_blocking_settlement: bool,
    /// Other settlements wait until this time, to share a commit.
    pub(super) flush_at: Timestamp,
}

/// A call that saves outcomes, and sets the `send_intent` of at-most-once deliveries.
#[derive(Debug)]
pub struct SettleCall {
    /// The worker's fencing token.
    pub session: Session,
    /// The changes to deliveries.
    pub settlements: Vec<Settlement>,
    /// The changes to endpoints' health.
    pub healths: Vec<HealthUpdate>,
    /// The settlements after this many set the `send_intent` of the deliveries in `jobs`.
    pub(super) outcome_count: usize,
    pub(super) jobs: Vec<Job>,
    pub(super) notices: Vec<Notice>,
    started_at: Timestamp,
}

impl Default for ResultBuffer {
    fn default() -> Self {
        Self {
            unsettled: Shares::new(MAX_UNSETTLED),
            settlements: Vec::new(),
            jobs_awaiting_intent: Vec::new(),
            healths: BTreeMap::new(),
            notices: Vec::new(),
            has_blocking_settlement: false,
            flush_at: Timestamp::MIN,
        }
    }
}

impl ResultBuffer {
    pub(super) fn is_call_due(&self, now: Timestamp) -> bool {
        let is_urgent =
            self.has_blocking_settlement || self.settlements.len() >= MAX_SETTLEMENTS_PER_CALL;
        !self.jobs_awaiting_intent.is_empty()
            || !self.is_empty() && (is_urgent || now >= self.flush_at)
    }

    /// Whether `tenant` may have more unsaved outcomes.
    pub(super) fn admits(&self, tenant: TenantId) -> bool {
        self.unsettled.admits(tenant, 1)
    }

    pub(super) fn is_empty(&self) -> bool {
        self.settlements.is_empty()
            && self.jobs_awaiting_intent.is_empty()
            && self.healths.is_empty()
    }

    /// Whether a health of `endpoint` waits to be saved.
    pub(super) fn has_health(&self, endpoint: EndpointId) -> bool {
        self.healths.contains_key(&endpoint)
    }

    pub(super) fn add_settlement(&mut self, tenant: TenantId, settlement: Settlement) {
        self.unsettled.acquire(tenant, 1);
        self.has_blocking_settlement |=
            !matches!(settlement.transition, Transition::Reschedule(_) | Transition::Finish(..));
        self.settlements.push(settlement);
    }

    /// Records that one settlement of `tenant` was saved.
    pub(super) fn record_settled(&mut self, tenant: TenantId) {
        self.unsettled.release(tenant, 1);
    }

    /// Adds `update`, and a notice for each way in which it differs from `previous`.
    pub(super) fn add_health(&mut self, update: HealthUpdate, previous: &Health) {
        let HealthUpdate { tenant, endpoint, ref health } = update;
        let was_open = previous.is_open() && previous.resets == health.resets;
        match (was_open, health.is_open()) {
            (false, true) => self.notices.push(Notice::BreakerOpened { tenant, endpoint }),
            (true, false) => self.notices.push(Notice::BreakerClosed { tenant, endpoint }),
            _ => {}
        }
        if let Some(unavailable) = health.unavailable
            && previous.unavailable != health.unavailable
        {
            self.notices.push(Notice::Unavailable { tenant, endpoint, reason: unavailable.reason });
        }
        self.healths.insert(endpoint, update);
    }

    pub(super) fn take_call(&mut self, session: Session, now: Timestamp) -> SettleCall {
        let outcome_count = self.settlements.len().min(MAX_SETTLEMENTS_PER_CALL);
        let mut settlements = Vec::from_iter(self.settlements.drain(..outcome_count));
        self.has_blocking_settlement &= !self.settlements.is_empty();
        // A store then visits each endpoint's rows once.
        settlements.sort_by_cached_key(|settlement| settlement.endpoint);
        for settlement in &mut settlements {
            if let Transition::Finish(TerminalState::Failed(_), at) = &mut settlement.transition {
                *at = (*at).max(now - MAX_FAILURE_AGE);
            }
        }
        let jobs = mem::take(&mut self.jobs_awaiting_intent);
        settlements.extend(jobs.iter().flat_map(create_send_intents));
        SettleCall {
            session,
            settlements,
            healths: mem::take(&mut self.healths).into_values().collect(),
            outcome_count,
            jobs,
            notices: mem::take(&mut self.notices),
            started_at: now,
        }
    }

    /// Takes back the contents of a call that failed, ahead of what was added since.
    pub(super) fn restore_call(&mut self, mut call: SettleCall) {
        call.settlements.truncate(call.outcome_count);
        self.settlements.splice(..0, call.settlements);
        self.jobs_awaiting_intent.splice(..0, call.jobs);
        self.notices.splice(..0, call.notices);
        for update in call.healths {
            self.healths.entry(update.endpoint).or_insert(update);
        }
    }

    /// Sets `flush_at` after `call` has succeeded. At a low rate that time passes before the next
    /// outcome, which is then saved at once.
    pub(super) fn schedule_next_flush(&mut self, call: &SettleCall, now: Timestamp) {
        let max_delay = if call.outcome_count < LARGE_CALL_SIZE {
            MAX_SETTLE_DELAY
        } else {
            MAX_SETTLE_DELAY_UNDER_LOAD
        };
        self.flush_at = now + (SETTLE_DELAY_FACTOR * now.since(call.started_at)).min(max_delay);
    }
}

fn create_send_intents(job: &Job) -> impl Iterator<Item = Settlement> {
    job.deliveries.iter().map(|loaded| Settlement {
        endpoint: job.endpoint().id,
        expected: loaded.queued,
        attempt: None,
        transition: Transition::KeepPosition(AttemptState {
            send_intent: true,
            ..loaded.queued.state
        }),
    })
}
