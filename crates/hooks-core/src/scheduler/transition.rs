//! A delivery's next state after an attempt.

use http::StatusCode;

use super::job::FinishedJob;
use crate::policy::retry::{classify_outcome, compute_delay, get_retry_after, is_exhausted};
use crate::queue::{AttemptState, QueuedDelivery, Transition};
use crate::{
    Attempt, AttemptId, DeliveryId, FailureKind, Outcome, OutcomeClass, Policy, Reason,
    TerminalState,
};

impl FinishedJob {
    /// Whether nothing was sent, because of a fault on this machine. That spends no attempt.
    pub(super) fn is_local_failure(&self) -> bool {
        self.outcome.as_ref().and_then(Outcome::failure) == Some(FailureKind::Local)
    }

    /// The outcome to record, or `None` if no attempt was made.
    pub(super) fn get_attempt_outcome(&self) -> Option<&Outcome> {
        if self.is_local_failure() { None } else { self.outcome.as_ref() }
    }

    /// Whether a batch was rejected with a status that its size or one member may have caused.
    pub(super) fn should_split_batch(&self) -> bool {
        let is_rejected = matches!(
            self.outcome.as_ref().and_then(Outcome::status),
            Some(
                StatusCode::BAD_REQUEST
                    | StatusCode::PAYLOAD_TOO_LARGE
                    | StatusCode::UNPROCESSABLE_ENTITY
            )
        );
        is_rejected && self.job.deliveries.len() > 1 && !self.job.is_at_most_once
    }

    /// Whether a failing ordering key has failed again in a way that its events may have caused.
    /// That says nothing new about the endpoint, so the breaker and the window ignore it.
    pub(super) fn is_repeated_key_failure(&self, policy: &Policy) -> bool {
        let Some(outcome) = &self.outcome else { return false };
        let may_depend_on_event = match outcome.status() {
            Some(status) => status != StatusCode::TOO_MANY_REQUESTS,
            None => matches!(
                outcome.failure(),
                Some(FailureKind::Timeout | FailureKind::Protocol | FailureKind::Transformation)
            ),
        };
        self.job.has_failing_key
            && !self.job.is_probe
            && may_depend_on_event
            && classify_outcome(policy, outcome) == OutcomeClass::Retry
    }

    /// The attempt to record for `delivery`, or `None` if nothing was sent.
    pub(super) fn create_attempt(
        &self,
        id: AttemptId,
        delivery: &QueuedDelivery,
    ) -> Option<Attempt> {
        Some(Attempt {
            id,
            delivery: DeliveryId { event: delivery.key.event, endpoint: self.job.endpoint().id },
            at: self.started_at,
            duration: self.ended_at.since(self.started_at),
            outcome: self.get_attempt_outcome()?.clone(),
            manual: delivery.state.manual,
            url_version: Some(self.job.endpoint().url_version),
        })
    }

    /// `random` picks the jitter. The members of a batch share it, so they come due together.
    pub(super) fn decide_transition(
        &self,
        delivery: &QueuedDelivery,
        policy: &Policy,
        random: u64,
    ) -> Transition {
        let fail = |reason| Transition::Finish(TerminalState::Failed(reason), self.ended_at);
        let Some(outcome) = &self.outcome else { return fail(Reason::CancelledByTransformation) };
        // An unfinished delivery of an ordered endpoint blocks the later ones of its key.
        let is_ordered = self.job.ordering_key.is_some();
        let keep_position = if is_ordered { Transition::Block } else { Transition::KeepPosition };
        if self.is_local_failure() {
            return keep_position(AttemptState { send_intent: false, ..delivery.state });
        }
        let first_attempt_at = delivery.state.first_attempt_at.unwrap_or(self.started_at);
        let mut state = AttemptState {
            attempts: delivery.state.attempts.saturating_add(1),
            first_attempt_at: Some(first_attempt_at),
            manual: false,
            ..delivery.state
        };
        if self.should_split_batch() {
            // `due` may be the event's creation time, from a clock that is ahead.
            state.due = state.due.min(self.ended_at);
            state.waiting_since = Some(state.due);
            return keep_position(AttemptState { unbatched: true, ..state });
        }

        let may_be_sent = !matches!(
            outcome.failure(),
            Some(FailureKind::Transformation | FailureKind::Authentication)
        );
        match classify_outcome(policy, outcome) {
            OutcomeClass::Delivered => {
                return Transition::Finish(TerminalState::Delivered, self.ended_at);
            }
            OutcomeClass::Rejected => return fail(Reason::Rejected),
            OutcomeClass::Gone => return fail(Reason::Gone),
            OutcomeClass::Retry if self.job.is_at_most_once && may_be_sent => {
                return fail(Reason::AtMostOnce);
            }
            OutcomeClass::Retry => {}
        }
        if is_exhausted(policy, state.attempts, first_attempt_at, self.ended_at) {
            return fail(Reason::Exhausted);
        }

        let retry_after = get_retry_after(policy, outcome, self.ended_at).unwrap_or_default();
        state.due = self.ended_at + compute_delay(policy, state.attempts, random).max(retry_after);
        state.waiting_since = Some(self.ended_at);
        if is_ordered { Transition::Block(state) } else { Transition::Reschedule(state) }
    }
}
