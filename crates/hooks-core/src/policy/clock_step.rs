//! What a step of the wall clock does to a stored wait.
//!
//! Every wait is stored with its start. A start that [is ahead of](Timestamp::is_ahead_of) the
//! present was read from a clock that has since gone back, and that wait starts again now. So a
//! wait ends at most its own length after a step, however large the step is, and whichever process
//! observed it. A time that the application chose, such as `deliver_at`, is not a wait.

use crate::queue::AttemptState;
use crate::{BreakerState, Health, Timestamp};

/// A change of the wall clock by other than the time that elapsed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ClockStep {
    /// The time that the clock would show without the step.
    pub from: Timestamp,
    /// The time that it shows.
    pub to: Timestamp,
}

impl ClockStep {
    /// Returns the step of a clock that shows `actual` instead of `expected`, or `None` if the
    /// difference is within the [tolerance](Timestamp::is_ahead_of).
    pub fn detect(expected: Timestamp, actual: Timestamp) -> Option<Self> {
        let has_stepped = expected.is_ahead_of(actual) || actual.is_ahead_of(expected);
        has_stepped.then_some(Self { from: expected, to: actual })
    }

    /// Whether the clock went back.
    pub fn is_backward(self) -> bool {
        self.to < self.from
    }

    /// Converts `time`, which was read before the step, to the clock after the step.
    pub fn convert_time(self, time: Timestamp) -> Timestamp {
        Timestamp::from_micros(time.as_micros() + self.to.as_micros() - self.from.as_micros())
    }
}

/// Returns `state` with its wait starting at `now`, or `None` unless it starts ahead of `now`.
pub fn restart_delivery_wait(state: AttemptState, now: Timestamp) -> Option<AttemptState> {
    let start = state.waiting_since.filter(|start| start.is_ahead_of(now))?;
    Some(AttemptState {
        due: now + state.due.since(start),
        waiting_since: Some(now),
        first_attempt_at: state.first_attempt_at.map(|time| time.min(now)),
        ..state
    })
}

/// Makes the waits in `health` start no later than `now`. Returns false, and changes nothing,
/// unless the last of them starts ahead of `now`.
pub fn restart_health_waits(health: &mut Health, now: Timestamp) -> bool {
    if !health.last_wait_at.is_ahead_of(now) {
        return false;
    }
    let step = ClockStep { from: health.last_wait_at, to: now };
    health.last_wait_at = now;
    health.paused_until = step.convert_time(health.paused_until);
    if let BreakerState::Open { probe_at, .. } = &mut health.breaker {
        *probe_at = step.convert_time(*probe_at);
    }
    // These may predate the clock's error, so converting them could end their periods early.
    if let Some(run) = &mut health.run {
        run.since = run.since.min(now);
        run.last = run.last.min(now);
    }
    if let Some(unavailable) = &mut health.unavailable {
        unavailable.since = unavailable.since.min(now);
    }
    true
}
