//! Delivery statistics by minute and hour. A store updates them in the transaction that settles.

use std::collections::BTreeMap;
use std::ops::AddAssign;
use std::time::Duration;

use crate::queue::{Settlement, Transition};
use crate::{EndpointId, TerminalState, Timestamp};

/// The numbers of deliveries that ended, and of attempts that failed, in one [`Period`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct DeliveryStats {
    /// The number of deliveries that got a 2xx response.
    pub delivered: u64,
    /// The number of deliveries that were dropped or dead-lettered, excluding cancelled ones.
    pub failed: u64,
    /// The number of attempts that got no 2xx response, whether or not they were retried.
    pub failed_attempts: u64,
}

impl DeliveryStats {
    /// For stores: returns the start of the minute in which `settlement` counts, and its counts.
    /// Returns `None` if it changes no count.
    pub fn from_settlement(settlement: &Settlement) -> Option<(Timestamp, Self)> {
        let failed_attempt =
            settlement.attempt.as_ref().filter(|attempt| !attempt.outcome.is_success());
        let (at, terminal_state) = match settlement.transition {
            Transition::Finish(TerminalState::Failed(reason), _) if reason.is_cancellation() => {
                return None;
            }
            Transition::Finish(terminal_state, at) => (at, Some(terminal_state)),
            _ => (failed_attempt.map(|attempt| attempt.at + attempt.duration)?, None),
        };
        let stats = Self {
            delivered: (terminal_state == Some(TerminalState::Delivered)).into(),
            failed: matches!(terminal_state, Some(TerminalState::Failed(_))).into(),
            failed_attempts: failed_attempt.is_some().into(),
        };
        Some((Period::Minute.start_of(at), stats))
    }

    /// For stores: sums `settlements` by minute and by hour, for each endpoint and for all.
    pub fn sum_settlements<'a>(
        settlements: impl IntoIterator<Item = &'a Settlement>,
    ) -> BTreeMap<StatsKey, Self> {
        // By minute first, so that each settlement costs one lookup and not four.
        let mut by_minute = BTreeMap::<_, Self>::new();
        for settlement in settlements {
            if let Some((minute, stats)) = Self::from_settlement(settlement) {
                *by_minute.entry((minute, settlement.endpoint)).or_default() += stats;
            }
        }
        let mut sums = BTreeMap::<_, Self>::new();
        for ((minute, endpoint), stats) in by_minute {
            for period in Period::ALL {
                let start = period.start_of(minute);
                for endpoint in [Some(endpoint), None] {
                    *sums.entry(StatsKey { period, start, endpoint }).or_default() += stats;
                }
            }
        }
        sums
    }
}

impl AddAssign for DeliveryStats {
    fn add_assign(&mut self, other: Self) {
        self.delivered = self.delivered.saturating_add(other.delivered);
        self.failed = self.failed.saturating_add(other.failed);
        self.failed_attempts = self.failed_attempts.saturating_add(other.failed_attempts);
    }
}

/// The interval that one [`DeliveryStats`] covers. The discriminants are seconds, and are stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Period {
    /// One minute. Statistics by minute are kept for a day.
    Minute = 60,
    /// One hour of UTC. Statistics by hour are kept for 31 days.
    Hour = 3600,
}

impl Period {
    /// Every period, shortest first.
    pub const ALL: [Self; 2] = [Self::Minute, Self::Hour];

    /// Returns the duration of the period.
    pub fn length(self) -> Duration {
        Duration::from_secs(self as u64)
    }

    /// Returns the start of the period that contains `time`.
    pub fn start_of(self, time: Timestamp) -> Timestamp {
        let micros = time.as_micros();
        Timestamp::from_micros(micros - micros % (self as i64 * 1_000_000))
    }
}

/// The key under which a store keeps a [`DeliveryStats`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct StatsKey {
    /// The length of the interval.
    pub period: Period,
    /// The start of the interval.
    pub start: Timestamp,
    /// The endpoint that is counted, or `None` for the sum over all endpoints.
    pub endpoint: Option<EndpointId>,
}
