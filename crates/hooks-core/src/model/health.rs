//! The state that an endpoint's recent attempts determine: its breaker, pause and availability.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{OrderingKeyHash, Timestamp};

/// The state that an endpoint's recent attempts determine. It is stored, so it survives a restart
/// or a change of worker. Only the owner of the endpoint's lease writes it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Health {
    /// The endpoint's reset counter when this value was written. The application resets the health
    /// by incrementing the counter in the settings, which invalidates this value.
    pub resets: u32,
    /// The consecutive failures since the last success, if there are any.
    pub run: Option<FailureRun>,
    /// The state of the circuit breaker.
    pub breaker: BreakerState,
    /// The end of a pause that a `Retry-After` or the rate limit requires.
    pub paused_until: Timestamp,
    /// Whether the last attempt timed out.
    pub timed_out: bool,
    /// The time and cause of the endpoint's becoming unavailable, if it did.
    pub unavailable: Option<Unavailable>,
    /// When the last pause, probe delay or retry delay started. If that is ahead of the present,
    /// the clock has gone back, and the worker starts those waits again.
    pub last_wait_at: Timestamp,
    /// Whether the worker has yet to finish doing that for the endpoint's queued retries.
    pub needs_rescan: bool,
    /// The ordering key that failed last, until it succeeds. Its further failures do not count
    /// towards the circuit breaker.
    #[serde(skip_serializing_if = "OrderingKeyHash::is_none")]
    pub failing_key: OrderingKeyHash,
}

/// A sequence of failed attempts with no success between them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FailureRun {
    /// The number of failed attempts.
    pub failures: u32,
    /// The end of the first failed attempt.
    pub since: Timestamp,
    /// The end of the last failed attempt.
    pub last: Timestamp,
}

/// The state of an endpoint's circuit breaker.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum BreakerState {
    /// Requests are sent normally.
    Closed {
        /// The number of consecutive retryable failures.
        failures: u32,
    },
    /// Only probes are sent, one at a time.
    Open {
        /// The earliest time of the next probe.
        probe_at: Timestamp,
        /// The number of probes that have failed since the breaker opened.
        probes: u32,
    },
}

impl Default for BreakerState {
    fn default() -> Self {
        Self::Closed { failures: 0 }
    }
}

/// The time and cause of an endpoint's becoming unavailable.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Unavailable {
    /// The time at which the endpoint became unavailable.
    pub since: Timestamp,
    /// The cause of the unavailability.
    pub reason: UnavailableReason,
}

/// The reason why a worker stopped sending to an endpoint.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum UnavailableReason {
    /// The endpoint responded with 410. Its queued deliveries are held for
    /// [`unavailable_after`](crate::Policy::unavailable_after), and then dead-lettered.
    Gone,
    /// The endpoint failed for [`unavailable_after`](crate::Policy::unavailable_after). Its queued
    /// deliveries are dead-lettered.
    Failing,
}

impl Unavailable {
    /// Returns the time from which the endpoint's queued deliveries are dead-lettered, given its
    /// `hold_period`. [`Timestamp::MAX`] means never.
    pub(crate) fn get_dead_letter_time(self, hold_period: Duration) -> Timestamp {
        match self.reason {
            // A single 410 can be a mistake, such as a bad deployment of the receiver.
            UnavailableReason::Gone => self.since + hold_period,
            // The endpoint has already been failing for the whole period.
            UnavailableReason::Failing => Timestamp::MIN,
        }
    }
}

impl Health {
    /// Returns the number of failed attempts since the last success.
    pub fn consecutive_failures(&self) -> u32 {
        self.run.map_or(0, |run| run.failures)
    }

    /// Returns whether the circuit breaker is open.
    pub fn is_open(&self) -> bool {
        matches!(self.breaker, BreakerState::Open { .. })
    }

    /// Returns the earliest time at which both the breaker and the pause allow a request.
    pub fn blocked_until(&self) -> Timestamp {
        match self.breaker {
            BreakerState::Open { probe_at, .. } => probe_at.max(self.paused_until),
            BreakerState::Closed { .. } => self.paused_until,
        }
    }
}
