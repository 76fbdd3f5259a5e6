//! The limits on a retry schedule that a caller sets for one endpoint.
//!
//! Each retry takes a request slot and stores an attempt, so the limits bound both the number of
//! retries and how many come in quick succession.

use std::time::Duration;

use hooks_dispatch::{InvalidInput, Policy};

const MAX_RETRIES: usize = 50;
const MIN_DELAY: Duration = Duration::from_secs(1);
const SHORT_DELAY: Duration = Duration::from_mins(1);
/// The maximum number of delays under [`SHORT_DELAY`].
const MAX_SHORT_DELAYS: usize = 10;
const MAX_TOTAL_DELAY: Duration = Duration::from_hours(30 * 24);

/// Returns `policy` with one retry after each of `delays`. No limit on age cuts them short.
pub(crate) fn replace_delays(policy: Policy, delays: &[Duration]) -> Policy {
    policy.waits(delays.iter().copied()).max_age(None)
}

pub(super) fn check_retry_schedule(delays: &[Duration]) -> Result<(), InvalidInput> {
    let reject =
        |rule, actual: String| Err(InvalidInput::from_value("retry schedule", rule, actual));
    if delays.len() > MAX_RETRIES {
        return reject("have at most 50 delays", delays.len().to_string());
    }
    if let Some(delay) = delays.iter().find(|delay| **delay < MIN_DELAY) {
        return reject("have no delay under 1 s", format!("{} s", delay.as_secs_f64()));
    }
    let short_count = delays.iter().filter(|delay| **delay < SHORT_DELAY).count();
    if short_count > MAX_SHORT_DELAYS {
        return reject("have at most 10 delays under 60 s", short_count.to_string());
    }
    let total = delays.iter().copied().fold(Duration::ZERO, Duration::saturating_add);
    if total > MAX_TOTAL_DELAY {
        return reject("total at most 30 days (2592000 s)", format!("{} s", total.as_secs()));
    }
    Ok(())
}
