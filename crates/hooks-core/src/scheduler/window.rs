//! An endpoint's congestion window: the number of requests that it may have in flight.

use http::StatusCode;

use crate::{BreakerState, Health, Outcome};

const INITIAL_WINDOW: u32 = 2;

/// From this many consecutive retryable failures, an endpoint counts as failing.
const FAILING_THRESHOLD: u32 = 5;

pub(super) fn is_failing(health: &Health) -> bool {
    !matches!(health.breaker, BreakerState::Closed { failures: ..FAILING_THRESHOLD })
}

pub(super) fn get_initial_window(health: &Health) -> u32 {
    if health.timed_out { 1 } else { INITIAL_WINDOW }
}

/// The window after a request ended with `outcome`. It grows by 1 for each success, as in TCP's
/// slow start, and halves on a timeout, a 429 or repeated failures.
/// `health` includes that outcome, and `in_flight` that request.
pub(super) fn resize_window(
    window: u32,
    max_window: u32,
    in_flight: u32,
    health: &Health,
    outcome: &Outcome,
) -> u32 {
    let is_throttled = outcome.status() == Some(StatusCode::TOO_MANY_REQUESTS);
    if health.is_open() {
        1
    } else if health.timed_out || is_throttled || is_failing(health) {
        (window / 2).max(1)
    } else if outcome.is_success() && in_flight * 2 >= window {
        // Only a window that is in use grows. Otherwise light traffic would permit a large burst.
        (window + 1).min(max_window)
    } else {
        window
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{FailureKind, Timestamp};

    #[test]
    fn the_window_grows_by_one_and_shrinks_by_half() {
        let respond = |status| Outcome::answered(StatusCode::from_u16(status).unwrap());
        let timeout = Outcome::failed(FailureKind::Timeout, "");
        let closed =
            |failures| Health { breaker: BreakerState::Closed { failures }, ..Health::default() };
        let timed_out = Health { timed_out: true, ..closed(1) };
        let breaker = BreakerState::Open { probe_at: Timestamp::MIN, probes: 0 };
        let open = Health { breaker, ..Health::default() };

        for (case, window, in_flight, health, outcome, expected) in [
            ("success, half in use", 8, 4, closed(0), respond(200), 9),
            ("success, less in use", 8, 3, closed(0), respond(200), 8),
            ("success at the maximum", 16, 16, closed(0), respond(200), 16),
            ("a rejection", 8, 8, closed(0), respond(404), 8),
            ("the fourth failure", 8, 8, closed(4), respond(500), 8),
            ("the fifth failure", 8, 8, closed(5), respond(500), 4),
            ("429", 8, 8, closed(1), respond(429), 4),
            ("a timeout", 8, 8, timed_out.clone(), timeout.clone(), 4),
            ("a timeout at the minimum", 1, 1, timed_out, timeout, 1),
            ("an open breaker", 8, 8, open, respond(500), 1),
        ] {
            assert_eq!(resize_window(window, 16, in_flight, &health, &outcome), expected, "{case}");
        }
    }
}
