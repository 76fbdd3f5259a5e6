//! The reply to a settle call.
//!
//! A settlement that did not apply means that the application has moved or ended its delivery.
//! Reads have skipped that delivery as tracked, so the endpoint reads both queues from the start.

use crate::policy::clock_step::restart_delivery_wait;
use crate::queue::{LowWatermarks, Settlement, Transition};
use crate::scheduler::job::{FinishedJob, Job};
use crate::scheduler::results::SettleCall;
use crate::scheduler::worker_state::Scheduler;
use crate::{DeliveryState, FailureKind, Notice, Outcome, TenantId, Timestamp};

impl Scheduler {
    pub(super) fn handle_settled(&mut self, call: SettleCall, applied: &[bool], now: Timestamp) {
        self.results.schedule_next_flush(&call, now);
        self.notices.extend(call.notices);
        let mut applied = applied.iter().copied();
        let outcomes = &call.settlements[..call.outcome_count];
        for (settlement, is_applied) in outcomes.iter().zip(&mut applied) {
            let Some(state) = self.endpoints.get_mut(&settlement.endpoint) else { continue };
            state.handle_settled(settlement, self.leases.max_sequence_number);
            self.results.record_settled(state.tenant);
            if is_applied {
                self.notices.extend(create_failure_notice(state.tenant, settlement));
            } else {
                state.lower_cursors(LowWatermarks::START);
            }
            if let Transition::KeepPosition(next)
            | Transition::Reschedule(next)
            | Transition::Block(next) = settlement.transition
                && restart_delivery_wait(next, now).is_some()
            {
                // The clock went back while the delivery was in memory.
                self.start_rescan(settlement.endpoint);
            }
            self.reschedule_endpoint(settlement.endpoint, now);
        }
        for job in call.jobs {
            self.handle_send_intents(job, &mut applied, now);
        }
    }

    /// Lets `job` start with those of its deliveries whose `send_intent` was saved.
    fn handle_send_intents(
        &mut self,
        mut job: Job,
        applied: &mut impl Iterator<Item = bool>,
        now: Timestamp,
    ) {
        let endpoint = job.endpoint().id;
        let Some(state) = self.endpoints.get_mut(&endpoint) else { return };
        job.deliveries.retain(|loaded| {
            let is_applied = applied.next() == Some(true);
            if !is_applied {
                state.tracked.remove(&loaded.event.id);
                state.lower_cursors(LowWatermarks::START);
            }
            is_applied
        });
        state.apply_rate_limit(job.endpoint().config.rate_limit, now);
        if job.deliveries.is_empty() {
            state.end_job(&job);
            state.end_key_request(&job, now, &mut self.results);
            self.slots.release(job.slot_class, state.tenant);
        } else if let Some(route) = state.get_active_route()
            && !self.is_aborted
        {
            self.jobs_with_intent.push_back(Job { route: route.clone(), ..job });
        } else {
            // A local failure clears the `send_intent` again.
            let outcome = Some(Outcome::failed(FailureKind::Local, "the request was cancelled"));
            self.record_job_result(
                &FinishedJob { job, outcome, started_at: now, ended_at: now },
                0,
            );
        }
        self.reschedule_endpoint(endpoint, now);
    }
}

fn create_failure_notice(tenant: TenantId, settlement: &Settlement) -> Option<Notice> {
    let Transition::Finish(terminal_state, at) = settlement.transition else { return None };
    let delivery = settlement.delivery_id();
    match terminal_state.to_delivery_state(at) {
        DeliveryState::Dropped { reason, .. } => Some(Notice::Dropped { tenant, delivery, reason }),
        DeliveryState::DeadLettered { reason, .. } => {
            Some(Notice::DeadLettered { tenant, delivery, reason })
        }
        _ => None,
    }
}
