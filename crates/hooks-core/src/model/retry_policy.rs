//! The settings for retries and the circuit breaker. [`crate::policy::retry`] applies them.

use std::str::FromStr;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::InvalidInput;

const SECOND: Duration = Duration::from_secs(1);
const MINUTE: Duration = Duration::from_mins(1);
const HOUR: Duration = Duration::from_hours(1);
const WEEK: Duration = Duration::from_hours(7 * 24);

/// The settings that determine how deliveries are retried. Start from a preset and modify it.
///
/// ```
/// use std::time::Duration;
/// use hooks_core::{Jitter, Policy};
///
/// let policy = Policy::standard().waits([10, 60].map(Duration::from_secs)).jitter(Jitter::None);
/// assert_eq!(policy.max_attempts, Some(3));
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Policy {
    /// Whether 3xx and 4xx responses other than 410 are retried instead of dropped. 429, 5xx and
    /// requests with no response are always retried.
    pub retry_rejections: bool,
    /// Whether a 410 makes the endpoint unavailable, in addition to dropping the delivery. Its
    /// other deliveries are then held for [`unavailable_after`](Self::unavailable_after).
    pub gone_is_final: bool,
    /// The minimum delays between attempts. An open breaker or a limit can lengthen them.
    pub schedule: Schedule,
    /// The randomization of the delays.
    pub jitter: Jitter,
    /// The number of failed attempts after which a delivery is dead-lettered.
    pub max_attempts: Option<u32>,
    /// The time from the first attempt after which a failure dead-letters the delivery.
    pub max_age: Option<Duration>,
    /// The longest `Retry-After` that is honoured.
    pub retry_after_cap: Duration,
    /// The settings of the circuit breaker, or `None` for no breaker.
    pub breaker: Option<Breaker>,
    /// The endpoint becomes unavailable once a run of 10 or more failures spans this long. After
    /// a final 410, its queued deliveries are dead-lettered this much later; with `None`, never.
    pub unavailable_after: Option<Duration>,
}

/// The delays between the attempts of a delivery.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Schedule {
    /// One delay for each failed attempt. The last delay repeats if there are more attempts.
    Table(Vec<Duration>),
    /// Delays that double after each failed attempt.
    Exponential {
        /// Whether one immediate retry precedes the delays.
        first_at_once: bool,
        /// The first delay.
        base: Duration,
        /// The maximum delay.
        cap: Duration,
    },
}

/// The randomization of delays, so that deliveries that failed together do not retry together.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Jitter {
    /// The delay is exact.
    None,
    /// The delay is up to this many percent shorter or longer.
    Percent(u8),
    /// The delay is uniform between zero and its scheduled value.
    Full,
}

/// The settings of an endpoint's circuit breaker.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Breaker {
    /// The number of consecutive retryable failures that opens the breaker.
    pub threshold: u32,
    /// The delay before the first probe. It doubles after each failed probe.
    pub first_probe: Duration,
    /// The maximum delay between probes.
    pub longest_probe: Duration,
}

impl Default for Breaker {
    fn default() -> Self {
        Self { threshold: 10, first_probe: 5 * SECOND, longest_probe: 5 * MINUTE }
    }
}

/// Retries 429, 5xx and no response after 1m, 5m, 30m, 2h, 8h and 24h, ±10%, and drops the rest.
impl Default for Policy {
    fn default() -> Self {
        Self::table([MINUTE, 5 * MINUTE, 30 * MINUTE, 2 * HOUR, 8 * HOUR, 24 * HOUR])
    }
}

impl Policy {
    /// Returns the default policy with another schedule: one retry after each of `delays`.
    pub fn table(delays: impl IntoIterator<Item = Duration>) -> Self {
        let delays: Vec<_> = delays.into_iter().collect();
        Self {
            retry_rejections: false,
            gone_is_final: false,
            max_attempts: u32::try_from(delays.len() + 1).ok(),
            schedule: Schedule::Table(delays),
            jitter: Jitter::Percent(10),
            max_age: None,
            retry_after_cap: HOUR,
            breaker: Some(Breaker::default()),
            unavailable_after: Some(WEEK),
        }
    }

    /// Returns the preset that Standard Webhooks recommends: every failure but 410 is retried,
    /// after 5s, 5m, 30m, 2h, 5h, 10h, 14h, 20h and 24h, ±10%. A 410 makes the endpoint
    /// unavailable.
    pub fn standard() -> Self {
        let hours = [2, 5, 10, 14, 20, 24].map(Duration::from_hours);
        let delays = [5 * SECOND, 5 * MINUTE, 30 * MINUTE].into_iter().chain(hours);
        Self { retry_rejections: true, gone_is_final: true, ..Self::table(delays) }
    }

    /// Returns a preset like [`standard`](Self::standard), but with five attempts, delays that
    /// double from 500 ms, and full jitter.
    pub fn exponential() -> Self {
        let base = Duration::from_millis(500);
        Self {
            schedule: Schedule::Exponential { first_at_once: false, base, cap: HOUR },
            jitter: Jitter::Full,
            max_attempts: Some(5),
            ..Self::standard()
        }
    }

    /// Returns a preset like [`standard`](Self::standard), but it retries immediately, and then
    /// with delays that double from 10 ms to an hour, for seven days.
    pub fn persistent() -> Self {
        let base = Duration::from_millis(10);
        Self {
            schedule: Schedule::Exponential { first_at_once: true, base, cap: HOUR },
            jitter: Jitter::None,
            max_attempts: None,
            max_age: Some(WEEK),
            ..Self::standard()
        }
    }

    /// Replaces the schedule and `max_attempts`, for one retry after each of `delays`.
    #[must_use]
    pub fn waits(self, delays: impl IntoIterator<Item = Duration>) -> Self {
        let Self { schedule, max_attempts, .. } = Self::table(delays);
        Self { schedule, max_attempts, ..self }
    }

    /// Sets the randomization of the delays.
    #[must_use]
    pub fn jitter(self, jitter: Jitter) -> Self {
        Self { jitter, ..self }
    }

    /// Dead-letters a delivery after `attempts` failed attempts. `None` removes the limit.
    #[must_use]
    pub fn max_attempts(self, attempts: impl Into<Option<u32>>) -> Self {
        Self { max_attempts: attempts.into(), ..self }
    }

    /// Dead-letters a delivery that fails `age` or more after its first attempt. `None` removes the
    /// limit.
    #[must_use]
    pub fn max_age(self, age: impl Into<Option<Duration>>) -> Self {
        Self { max_age: age.into(), ..self }
    }

    /// Sets the circuit breaker's settings. `None` disables the breaker.
    #[must_use]
    pub fn breaker(self, breaker: impl Into<Option<Breaker>>) -> Self {
        Self { breaker: breaker.into(), ..self }
    }
}

/// Parses the name of a preset: `default`, `standard`, `exponential` or `persistent`.
impl FromStr for Policy {
    type Err = InvalidInput;

    fn from_str(name: &str) -> Result<Self, InvalidInput> {
        match name {
            "default" => Ok(Self::default()),
            "standard" => Ok(Self::standard()),
            "exponential" => Ok(Self::exponential()),
            "persistent" => Ok(Self::persistent()),
            _ => {
                let rule = "be default, standard, exponential or persistent";
                Err(InvalidInput::from_text("policy", rule, name))
            }
        }
    }
}
