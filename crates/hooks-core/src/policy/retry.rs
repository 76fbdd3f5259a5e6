//! Applies a [`Policy`] to an attempt: whether to retry, and after what delay.

use std::time::Duration;

use http::StatusCode;

use crate::{Jitter, Outcome, Policy, Schedule, Timestamp};

/// The meaning of an [`Outcome`] under a [`Policy`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OutcomeClass {
    /// The receiver responded with 2xx.
    Delivered,
    /// The request failed, and a later one may succeed.
    Retry,
    /// The receiver responded with a status that the policy does not retry.
    Rejected,
    /// The receiver responded with 410.
    Gone,
}

/// Classifies `outcome` under `policy`.
pub fn classify_outcome(policy: &Policy, outcome: &Outcome) -> OutcomeClass {
    match outcome.status() {
        Some(status) if status.is_success() => OutcomeClass::Delivered,
        Some(StatusCode::GONE) => OutcomeClass::Gone,
        None | Some(StatusCode::TOO_MANY_REQUESTS) => OutcomeClass::Retry,
        Some(status) if status.as_u16() >= 500 || policy.retry_rejections => OutcomeClass::Retry,
        Some(_) => OutcomeClass::Rejected,
    }
}

/// Returns whether to dead-letter a delivery whose attempt number `attempts` failed at `now`.
pub fn is_exhausted(
    policy: &Policy,
    attempts: u32,
    first_attempt_at: Timestamp,
    now: Timestamp,
) -> bool {
    policy.max_attempts.is_some_and(|max| attempts >= max)
        || policy.max_age.is_some_and(|max| now.since(first_attempt_at) >= max)
}

/// Returns the delay after `attempts` failed attempts. `random` determines the jitter.
pub fn compute_delay(policy: &Policy, attempts: u32, random: u64) -> Duration {
    let retry_index = attempts.saturating_sub(1);
    let delay = match policy.schedule {
        Schedule::Table(ref delays) => {
            delays.get(retry_index as usize).or(delays.last()).copied().unwrap_or_default()
        }
        Schedule::Exponential { first_at_once, base, cap } => retry_index
            .checked_sub(first_at_once.into())
            .map_or(Duration::ZERO, |exponent| compute_backoff(base, exponent, cap)),
    };
    apply_jitter(policy.jitter, delay, random)
}

/// Returns the `Retry-After` of a 429 or 5xx response, at most [`Policy::retry_after_cap`]. The
/// header holds seconds or an HTTP date.
pub fn get_retry_after(policy: &Policy, outcome: &Outcome, now: Timestamp) -> Option<Duration> {
    let Outcome::Answered(response) = outcome else { return None };
    if response.status != StatusCode::TOO_MANY_REQUESTS && !response.status.is_server_error() {
        return None;
    }
    let text = response.retry_after.as_deref()?.trim();
    let requested = match text.parse::<f64>() {
        Ok(seconds) if seconds >= 0.0 => {
            Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX)
        }
        _ => Timestamp::from(httpdate::parse_http_date(text).ok()?).since(now),
    };
    Some(requested.min(policy.retry_after_cap))
}

/// Returns `base * 2^exponent`, at most `cap`.
pub(crate) fn compute_backoff(base: Duration, exponent: u32, cap: Duration) -> Duration {
    let nanos = base.as_nanos().saturating_mul(2u128.saturating_pow(exponent));
    Duration::from_nanos_u128(nanos.min(cap.as_nanos()))
}

fn apply_jitter(jitter: Jitter, delay: Duration, random: u64) -> Duration {
    let fraction = random as f64 / u64::MAX as f64;
    let factor = match jitter {
        Jitter::None => return delay,
        Jitter::Percent(percent) => 1.0 + f64::from(percent) / 100.0 * (2.0 * fraction - 1.0),
        Jitter::Full => fraction,
    };
    Duration::try_from_secs_f64(delay.as_secs_f64() * factor).unwrap_or(delay)
}
