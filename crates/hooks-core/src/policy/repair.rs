//! Decides what a resend, replay or cancellation does to each delivery.

use crate::queue::AttemptState;
use crate::{
    Audience, Delivery, DeliveryState, Endpoint, EventId, EventSummary, Reason, RepairAction, Task,
    Timestamp,
};

/// What a [`Repair`](crate::Repair) does for one event.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RepairDecision {
    /// Nothing: the repair does not select the event, or its delivery is already due.
    Ignore,
    /// Nothing: the delivery is at-most-once and may have been sent.
    Skip,
    /// Queue the delivery.
    Requeue(Requeue),
    /// Drop the delivery.
    Cancel,
}

/// A request to queue one event for an endpoint, if its delivery is still in the expected state.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Requeue {
    /// The event to queue.
    pub event: EventId,
    /// The state of the delivery when the caller read it.
    pub expected: ExpectedState,
    /// The earliest time of the next attempt.
    pub due: Timestamp,
    /// The delivery's [`AttemptState::waiting_since`].
    pub waiting_since: Option<Timestamp>,
}

/// The precondition of a [`Requeue`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ExpectedState {
    /// The delivery does not exist.
    Absent,
    /// The delivery is unfinished, has no send intent, and is due after [`Requeue::due`].
    Waiting,
    /// The delivery ended at this time.
    Ended(Timestamp),
}

impl Requeue {
    /// Creates the request that sends `event` at `now`.
    pub fn new(event: EventId, expected: ExpectedState, now: Timestamp) -> Self {
        Self { event, expected, due: now, waiting_since: Some(now) }
    }

    /// Returns the request that sends `event` at `now`, or at its `deliver_at` if that is later.
    /// Returns `None` if `event` was erased, or if `delivery` is in flight or due by then.
    pub fn for_delivery(
        event: &EventSummary,
        delivery: Option<&Delivery>,
        now: Timestamp,
    ) -> Option<Self> {
        if event.erased_at.is_some() {
            return None;
        }
        let due = now.max(event.deliver_at.unwrap_or_default());
        let expected = match delivery.map(|delivery| delivery.state) {
            None => ExpectedState::Absent,
            Some(DeliveryState::Retrying { due: later }) if later > due => ExpectedState::Waiting,
            // An earlier resend came from a clock that was ahead.
            Some(DeliveryState::Pending { due: later }) if later.is_ahead_of(due) => {
                ExpectedState::Waiting
            }
            Some(state) => ExpectedState::Ended(state.ended_at()?),
        };
        let waiting_since = if due == now { Some(now) } else { None };
        Some(Self { event: event.id, expected, due, waiting_since })
    }

    /// Returns the state of the delivery once the request has applied.
    pub fn to_attempt_state(self) -> AttemptState {
        let Self { due, waiting_since, .. } = self;
        AttemptState { due, waiting_since, manual: true, ..AttemptState::default() }
    }
}

/// Decides what `task` does for `event`, given its `delivery` to `endpoint` if there is one.
pub fn decide_action(
    task: &Task,
    endpoint: &Endpoint,
    event: &EventSummary,
    delivery: Option<&Delivery>,
    now: Timestamp,
) -> RepairDecision {
    let repair = &task.repair;
    // A time that is ahead of `now` is from before a clock step, and so from before the task.
    let is_during_task = |time: Timestamp| time > task.created_at && !time.is_ahead_of(now);
    let is_new_event = task.next_event.is_some_and(|next_event| event.id >= next_event)
        && !event.id.time().is_ahead_of(now);
    if is_new_event || !event.matches(&repair.filter) {
        return RepairDecision::Ignore;
    }
    let requeue_delivery = || {
        Requeue::for_delivery(event, delivery, now)
            .map_or(RepairDecision::Ignore, RepairDecision::Requeue)
    };
    match (repair.action, delivery) {
        (RepairAction::SendMissed, None) if is_missed(event, endpoint) => requeue_delivery(),
        (RepairAction::Cancel, Some(delivery)) if is_waiting(delivery.state) => {
            RepairDecision::Cancel
        }
        (RepairAction::Replay(_), Some(delivery)) => match delivery.state.ended_at() {
            // If this step is being repeated, `task` itself may have sent the delivery.
            Some(ended_at) if is_during_task(ended_at) => RepairDecision::Ignore,
            _ if !repair.even_if_sent && must_not_repeat(endpoint, delivery) => {
                RepairDecision::Skip
            }
            _ => requeue_delivery(),
        },
        _ => RepairDecision::Ignore,
    }
}

/// Returns whether `endpoint`, which has no delivery of `event`, should get one. An event for
/// selected endpoints is missed only by an endpoint that was selected and then skipped.
fn is_missed(event: &EventSummary, endpoint: &Endpoint) -> bool {
    let was_in_audience = event.routing.as_ref().is_none_or(|routing| {
        routing.audience == Audience::Subscribers || routing.get_skip_reason(endpoint.id).is_some()
    });
    was_in_audience && event.matches(&endpoint.config.filter)
}

fn is_waiting(state: DeliveryState) -> bool {
    matches!(state, DeliveryState::Pending { .. } | DeliveryState::Retrying { .. })
}

/// Returns whether `delivery` is at-most-once, or was when it ended, and may have been received.
fn must_not_repeat(endpoint: &Endpoint, delivery: &Delivery) -> bool {
    matches!(delivery.state.reason(), Some(Reason::AtMostOnce | Reason::OutcomeUnknown))
        || (endpoint.config.mode.at_most_once && delivery.attempts > 0)
}
