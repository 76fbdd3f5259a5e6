//! The explanation of why an endpoint did or did not get an event.

use std::fmt;

use crate::{Attempt, EventId, Outcome, Reason, Timestamp};

/// The state of an event for one endpoint, with its cause. It displays as a sentence, which never
/// quotes a response body.
///
/// ```
/// let until = "2030-05-01T12:00:00Z".parse()?;
/// assert_eq!(
///     hooks_core::Why::Scheduled { until }.to_string(),
///     "It is scheduled for 2030-05-01T12:00:00Z.",
/// );
/// # Ok::<_, hooks_core::InvalidInput>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Why {
    /// The receiver responded with 2xx.
    Delivered {
        /// The time at which the delivery ended.
        at: Timestamp,
    },
    /// The delivery was dropped or dead-lettered.
    Failed {
        /// The time at which the delivery ended.
        at: Timestamp,
        /// The cause of the drop or dead letter.
        reason: Reason,
        /// The last attempt, if one was made.
        last: Option<Attempt>,
    },
    /// The delivery is due, and is queued or in flight.
    Queued {
        /// The time at which the delivery became due.
        since: Timestamp,
        /// Whether earlier deliveries have to end first.
        ordered: bool,
    },
    /// The delivery is due, and waits for an earlier one with the same ordering key to end.
    Blocked {
        /// The event of the key's first unfinished delivery, which is in flight or will be retried.
        by: EventId,
    },
    /// The delivery is at-most-once, and is in flight.
    Delivering,
    /// The event was published for delivery at a later time.
    Scheduled {
        /// The earliest time of the first attempt.
        until: Timestamp,
    },
    /// An attempt failed, and another is scheduled.
    Retrying {
        /// The earliest time of the next attempt.
        until: Timestamp,
        /// The attempt that failed last.
        last: Option<Attempt>,
    },
    /// The delivery is blocked by the endpoint's open circuit breaker.
    BehindBreaker {
        /// The earliest time of the next probe.
        until: Timestamp,
        /// The number of the endpoint's consecutive failures.
        failures: u32,
    },
    /// The endpoint is paused by a `Retry-After` or its rate limit.
    Paused {
        /// The end of the pause.
        until: Timestamp,
    },
    /// The delivery is queued, and held until the endpoint is enabled.
    Held,
    /// The delivery is queued, and held because the endpoint responded with 410.
    HeldAfterGone {
        /// The time at which the delivery is dead-lettered, unless the endpoint is enabled first.
        until: Timestamp,
    },
    /// The delivery is queued for a removed or unavailable endpoint, and is about to end.
    Ending {
        /// The reason with which the delivery will end.
        reason: Reason,
    },
    /// There is no delivery: the endpoint was registered after the event was published.
    RegisteredLater {
        /// The time at which the endpoint was registered.
        at: Timestamp,
    },
    /// There is no delivery: the endpoint was removed before the event was published.
    RemovedEarlier {
        /// The time at which the endpoint was removed.
        at: Timestamp,
    },
    /// There is no delivery: the endpoint's event types or topics did not match at the time.
    FilteredOut,
    /// There is no delivery: the endpoint's payload filter was false at the time.
    FilterFalse,
    /// There is no delivery: the evaluation of the endpoint's payload filter failed at the time.
    FilterError {
        /// The error, which quotes no value of the payload.
        message: String,
    },
    /// There is no delivery: the event was published only for other endpoints.
    NotSelected,
    /// There is no delivery: the endpoint was disabled at the time.
    Disabled,
    /// There is no delivery: the endpoint was unavailable at the time.
    Unavailable {
        /// The time at which the endpoint became unavailable.
        since: Timestamp,
    },
    /// There is no delivery: the endpoint's stored record could not be decoded at the time.
    Unreadable,
    /// There is no delivery, and the reason is unknown: version 0.1 did not record it.
    Missed,
}

impl fmt::Display for Why {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Delivered { at } => write!(f, "It was delivered at {at}."),
            Self::Failed { at, reason, last } => {
                write!(f, "It ended undelivered at {at}: {reason}.{}", LastAttempt(last))
            }
            Self::Queued { since, ordered: false } => {
                write!(f, "It has been due since {since}, and is in flight or waits for its turn.")
            }
            Self::Queued { since, ordered: true } => {
                write!(f, "It has been due since {since}, and goes once earlier events have ended.")
            }
            Self::Blocked { by } => {
                write!(f, "It waits for the earlier event {by}, which has not been delivered yet.")
            }
            Self::Delivering => f.write_str("It is being sent."),
            Self::Scheduled { until } => write!(f, "It is scheduled for {until}."),
            Self::Retrying { until, last } => {
                write!(f, "It will be tried again at {until}.{}", LastAttempt(last))
            }
            Self::BehindBreaker { until, failures } => write!(
                f,
                "It waits because the endpoint failed {failures} times in a row. \
                 The endpoint is tried again at {until}."
            ),
            Self::Paused { until } => {
                write!(f, "It waits until {until}, for a Retry-After or the endpoint's rate limit.")
            }
            Self::Held => f.write_str("It is held until the endpoint is enabled."),
            Self::HeldAfterGone { until } => write!(
                f,
                "It is held because the endpoint answered 410 Gone. \
                 Unless the endpoint is enabled by {until}, it is dead-lettered."
            ),
            Self::Ending { reason } => write!(f, "It will not be sent: {reason}."),
            Self::RegisteredLater { at } => {
                write!(f, "It was published before the endpoint was registered, at {at}.")
            }
            Self::RemovedEarlier { at } => {
                write!(f, "The endpoint was removed at {at}, before the event was routed.")
            }
            Self::FilteredOut => f.write_str(
                "When it was published, the endpoint did not subscribe to its event type or topics.",
            ),
            Self::FilterFalse => {
                f.write_str("When it was published, the endpoint's filter was false for it.")
            }
            Self::FilterError { message } => {
                write!(f, "When it was published, the endpoint's filter failed on it: {message}.")
            }
            Self::NotSelected => f.write_str("It was published for other endpoints alone."),
            Self::Disabled => f.write_str("When it was published, the endpoint was disabled."),
            Self::Unavailable { since } => {
                write!(f, "When it was published, the endpoint had been unavailable since {since}.")
            }
            Self::Unreadable => {
                f.write_str("When it was published, the endpoint's stored record could not be read.")
            }
            Self::Missed => f.write_str(
                "It was not sent to the endpoint. The reason is unknown, since it was not recorded.",
            ),
        }
    }
}

/// Displays a sentence about the last attempt, or nothing if there was none.
struct LastAttempt<'a>(&'a Option<Attempt>);

impl fmt::Display for LastAttempt<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Some(Attempt { at, outcome, .. }) = self.0 else { return Ok(()) };
        write!(f, " The last attempt, at {at}, got ")?;
        match outcome {
            Outcome::Answered(response) => match response.status.canonical_reason() {
                Some(reason_phrase) => write!(f, "{} {reason_phrase}.", response.status.as_u16()),
                None => write!(f, "{}.", response.status.as_u16()),
            },
            Outcome::Failed(failure) => {
                write!(f, "no response: {}.", failure.detail.replace(char::is_control, " "))
            }
        }
    }
}
