//! Derives a [`Why`] from an event's routing record, its delivery and the endpoint's health.

use crate::{
    Attempt, Audience, Delivery, DeliveryState, Endpoint, EndpointId, EventSummary, FilterMiss,
    Policy, Reason, SkipReason, Timestamp, Why,
};

/// Explains why `event` has no delivery to `endpoint`, from what was recorded when it was routed.
/// `removed_at` is the time at which the endpoint was removed, if it was.
pub fn explain_missing_delivery(
    event: &EventSummary,
    endpoint: EndpointId,
    removed_at: Option<Timestamp>,
) -> Why {
    match event.routing.as_ref().and_then(|routing| routing.get_skip_reason(endpoint)) {
        Some(SkipReason::Disabled) => return Why::Disabled,
        Some(SkipReason::Unavailable { since }) => return Why::Unavailable { since },
        Some(SkipReason::Unreadable) => return Why::Unreadable,
        None => {}
    }
    let routed_at = event.routing.as_ref().and_then(|routing| routing.routed_at);
    if let Some(at) = removed_at
        && at < routed_at.unwrap_or(event.created_at)
    {
        return Why::RemovedEarlier { at };
    }
    let at = endpoint.time();
    match &event.routing {
        Some(routing) if routing.audience != Audience::Subscribers => Why::NotSelected,
        Some(routing) if endpoint > routing.newest_endpoint => Why::RegisteredLater { at },
        Some(routing) => match routing.get_filter_miss(endpoint) {
            Some(FilterMiss::False) => Why::FilterFalse,
            Some(FilterMiss::Error(message)) => Why::FilterError { message: message.clone() },
            None => Why::FilteredOut,
        },
        None if at > event.created_at => Why::RegisteredLater { at },
        None => Why::Missed,
    }
}

/// Explains the state of `delivery`. `last` is its last attempt, and `endpoint` is `None` if the
/// endpoint was removed. `default_policy` applies if the endpoint has no policy of its own.
pub fn explain_delivery(
    event: &EventSummary,
    delivery: &Delivery,
    last: Option<Attempt>,
    endpoint: Option<&Endpoint>,
    default_policy: &Policy,
    now: Timestamp,
) -> Why {
    let due = match delivery.state {
        DeliveryState::Delivered { at } => return Why::Delivered { at },
        DeliveryState::Dropped { at, reason } | DeliveryState::DeadLettered { at, reason } => {
            return Why::Failed { at, reason, last };
        }
        DeliveryState::Delivering => return Why::Delivering,
        DeliveryState::Pending { due } | DeliveryState::Retrying { due } => due,
    };
    let Some(Endpoint { config, health, .. }) = endpoint else {
        return Why::Ending { reason: Reason::EndpointRemoved };
    };
    if let Some(unavailable) = health.unavailable {
        return match unavailable.get_dead_letter_time(config.get_hold_period(default_policy)) {
            Timestamp::MAX => Why::Held,
            until if now < until => Why::HeldAfterGone { until },
            _ => Why::Ending { reason: Reason::EndpointUnavailable },
        };
    }
    // If both the delivery and the endpoint are waiting, report the wait that ends last.
    let until = health.blocked_until();
    let endpoint_ready_at = now.max(until);
    if config.disabled {
        Why::Held
    } else if matches!(delivery.state, DeliveryState::Retrying { .. }) && due > endpoint_ready_at {
        Why::Retrying { until: due, last }
    } else if event.deliver_at > Some(endpoint_ready_at) {
        Why::Scheduled { until: due }
    } else if health.is_open() {
        Why::BehindBreaker { until, failures: health.consecutive_failures() }
    } else if until > now {
        Why::Paused { until }
    } else {
        Why::Queued { since: due, ordered: config.mode.ordered }
    }
}
