//! Updates an endpoint's [`Health`]: its circuit breaker, its pause, and its availability.

use std::time::Duration;

use http::StatusCode;

use crate::policy::retry::{classify_outcome, compute_backoff, get_retry_after};
use crate::{
    BreakerState, FailureKind, FailureRun, Health, Outcome, OutcomeClass, Policy, Timestamp,
    Unavailable, UnavailableReason,
};

/// Fewer consecutive failures never make an endpoint unavailable, however long they span.
const MIN_FAILURES_FOR_UNAVAILABLE: u32 = 10;
/// After this long without an attempt, the next failure starts a new [`FailureRun`].
const FAILURE_RUN_TIMEOUT: Duration = Duration::from_hours(48);

/// Returns `health` if it was written since the last reset, and otherwise the initial health.
/// `resets` is the counter in the endpoint's settings.
#[must_use]
pub fn apply_resets(health: Health, resets: u32) -> Health {
    if health.resets == resets {
        return health;
    }
    // These two also describe the queued retries, which a reset does not change.
    let Health { last_wait_at, needs_rescan, .. } = health;
    Health { resets, last_wait_at, needs_rescan, ..Health::default() }
}

/// Updates `health` with the `outcome` of a request that ended at `now`. `is_probe` is true if the
/// request started while the breaker was open, and false if it was already in flight.
pub fn record_outcome(
    health: &mut Health,
    policy: &Policy,
    outcome: &Outcome,
    is_probe: bool,
    now: Timestamp,
) {
    let class = classify_outcome(policy, outcome);
    health.timed_out = outcome.failure() == Some(FailureKind::Timeout);
    health.breaker = advance_breaker(health.breaker, policy, class, is_probe, now);
    health.run = match class {
        OutcomeClass::Delivered => None,
        _ => Some(extend_failure_run(health.run, now)),
    };
    if class != OutcomeClass::Delivered {
        health.last_wait_at = health.last_wait_at.max(now);
    }
    if health.unavailable.is_none()
        && let Some(reason) = get_unavailable_reason(health.run, policy, class)
    {
        health.unavailable = Some(Unavailable { since: now, reason });
    }
    if let Some(StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE) = outcome.status()
        && let Some(delay) = get_retry_after(policy, outcome, now)
    {
        health.paused_until = health.paused_until.max(now + delay);
    }
}

fn advance_breaker(
    state: BreakerState,
    policy: &Policy,
    class: OutcomeClass,
    is_probe: bool,
    now: Timestamp,
) -> BreakerState {
    // A response that is not retried shows that the receiver is up, so it closes the breaker.
    let (Some(breaker), OutcomeClass::Retry) = (policy.breaker, class) else {
        return BreakerState::default();
    };
    let open_breaker = |probes| BreakerState::Open {
        probe_at: now + compute_backoff(breaker.first_probe, probes, breaker.longest_probe),
        probes,
    };
    match state {
        BreakerState::Closed { failures } if failures < breaker.threshold.saturating_sub(1) => {
            BreakerState::Closed { failures: failures + 1 }
        }
        BreakerState::Closed { .. } => open_breaker(0),
        BreakerState::Open { probes, .. } if is_probe => open_breaker(probes.saturating_add(1)),
        BreakerState::Open { .. } => state,
    }
}

fn extend_failure_run(run: Option<FailureRun>, now: Timestamp) -> FailureRun {
    match run {
        Some(run) if now.since(run.last) < FAILURE_RUN_TIMEOUT => {
            FailureRun { failures: run.failures.saturating_add(1), last: now, ..run }
        }
        _ => FailureRun { failures: 1, since: now, last: now },
    }
}

fn get_unavailable_reason(
    run: Option<FailureRun>,
    policy: &Policy,
    class: OutcomeClass,
) -> Option<UnavailableReason> {
    if class == OutcomeClass::Gone && policy.gone_is_final {
        return Some(UnavailableReason::Gone);
    }
    let run = run?;
    if run.failures >= MIN_FAILURES_FOR_UNAVAILABLE
        && run.last.since(run.since) >= policy.unavailable_after?
    {
        return Some(UnavailableReason::Failing);
    }
    None
}
