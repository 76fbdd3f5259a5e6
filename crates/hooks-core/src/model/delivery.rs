//! Deliveries and their states.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::{DeliveryId, Timestamp};

/// The sending of one event to one endpoint, over any number of attempts.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Delivery {
    /// The delivery's id, which consists of the event's id and the endpoint's.
    pub id: DeliveryId,
    /// The current state of the delivery.
    pub state: DeliveryState,
    /// The number of attempts since the event was published or last replayed.
    pub attempts: u32,
}

/// The state of a [`Delivery`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DeliveryState {
    /// No attempt has been made.
    Pending {
        /// The earliest time of the first attempt.
        due: Timestamp,
    },
    /// An attempt failed, and another is scheduled.
    Retrying {
        /// The earliest time of the next attempt.
        due: Timestamp,
    },
    /// A request is in flight. Only at-most-once deliveries have this state: for other deliveries,
    /// nothing is written before the request.
    Delivering,
    /// The receiver responded with 2xx.
    Delivered {
        /// The time at which the delivery ended.
        at: Timestamp,
    },
    /// The delivery ended because a retry would not succeed, or is no longer required.
    Dropped {
        /// The time at which the delivery ended.
        at: Timestamp,
        /// The cause of the drop.
        reason: Reason,
    },
    /// The delivery ended although a retry might have succeeded.
    DeadLettered {
        /// The time at which the delivery ended.
        at: Timestamp,
        /// The cause of the dead letter.
        reason: Reason,
    },
}

impl DeliveryState {
    /// Returns whether the state is terminal: nothing more is sent unless the delivery is replayed.
    pub fn has_ended(self) -> bool {
        matches!(self, Self::Delivered { .. } | Self::Dropped { .. } | Self::DeadLettered { .. })
    }

    /// Returns the time at which the delivery ended, or `None` if it is unfinished.
    pub fn ended_at(self) -> Option<Timestamp> {
        match self {
            Self::Delivered { at } | Self::Dropped { at, .. } | Self::DeadLettered { at, .. } => {
                Some(at)
            }
            _ => None,
        }
    }

    /// Returns whether the receiver responded with 2xx.
    pub fn is_delivered(self) -> bool {
        matches!(self, Self::Delivered { .. })
    }

    /// Returns the reason of a dropped or dead-lettered delivery.
    pub fn reason(self) -> Option<Reason> {
        match self {
            Self::Dropped { reason, .. } | Self::DeadLettered { reason, .. } => Some(reason),
            _ => None,
        }
    }

    /// Returns the status under which the delivery is listed and counted.
    pub fn status(self) -> DeliveryStatus {
        match self {
            Self::Pending { .. } | Self::Retrying { .. } | Self::Delivering => {
                DeliveryStatus::Unfinished
            }
            Self::Delivered { .. } => DeliveryStatus::Delivered,
            Self::Dropped { .. } | Self::DeadLettered { .. } => DeliveryStatus::Failed,
        }
    }
}

impl fmt::Display for DeliveryState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Pending { due } => write!(f, "pending, due at {due}"),
            Self::Retrying { due } => write!(f, "retrying at {due}"),
            Self::Delivering => f.write_str("delivering"),
            Self::Delivered { at } => write!(f, "delivered at {at}"),
            Self::Dropped { at, reason } => write!(f, "dropped at {at}: {reason}"),
            Self::DeadLettered { at, reason } => write!(f, "dead-lettered at {at}: {reason}"),
        }
    }
}

/// A group of [`DeliveryState`]s, by which deliveries are listed and counted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum DeliveryStatus {
    /// The delivery is pending, retrying or delivering.
    Unfinished,
    /// The receiver responded with 2xx.
    Delivered,
    /// The delivery was dropped or dead-lettered.
    Failed,
}

/// Exact counts of deliveries, by [`DeliveryStatus`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct DeliveryCounts {
    /// The number of pending, retrying and delivering deliveries.
    pub unfinished: u64,
    /// The number of deliveries that got a 2xx response.
    pub delivered: u64,
    /// The number of dropped and dead-lettered deliveries.
    pub failed: u64,
}

impl DeliveryCounts {
    /// Returns the count for `status`, or the total if `status` is `None`.
    pub fn get(self, status: Option<DeliveryStatus>) -> u64 {
        match status {
            Some(DeliveryStatus::Unfinished) => self.unfinished,
            Some(DeliveryStatus::Delivered) => self.delivered,
            Some(DeliveryStatus::Failed) => self.failed,
            None => self.unfinished + self.delivered + self.failed,
        }
    }
}

/// The reason why a delivery ended without a 2xx. The discriminants are stored, and never change.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Reason {
    /// Dropped: the receiver responded with a status that the policy does not retry.
    Rejected = 1,
    /// Dropped: the receiver responded with 410.
    Gone = 2,
    /// Dropped: the endpoint or its tenant was removed.
    EndpointRemoved = 3,
    /// Dropped: the application cancelled the delivery.
    Cancelled = 4,
    /// Dead-lettered: the delivery reached the policy's `max_attempts` or `max_age`.
    Exhausted = 5,
    /// Dead-lettered: the endpoint became unavailable.
    EndpointUnavailable = 6,
    /// Dead-lettered: the one attempt of an at-most-once delivery failed.
    AtMostOnce = 7,
    /// Dead-lettered: a worker stopped after it stored the send intent of an at-most-once delivery,
    /// and before it stored the outcome.
    OutcomeUnknown = 8,
    /// Dead-lettered: the stored event or endpoint cannot be read.
    Unreadable = 9,
    /// Dropped: the endpoint's transformation cancelled the request.
    CancelledByTransformation = 10,
}

impl Reason {
    const ALL: [Self; 10] = [
        Self::Rejected,
        Self::Gone,
        Self::EndpointRemoved,
        Self::Cancelled,
        Self::Exhausted,
        Self::EndpointUnavailable,
        Self::AtMostOnce,
        Self::OutcomeUnknown,
        Self::Unreadable,
        Self::CancelledByTransformation,
    ];

    /// Whether the application or its transformation chose not to send the delivery.
    pub fn is_cancellation(self) -> bool {
        matches!(self, Self::Cancelled | Self::CancelledByTransformation)
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Rejected => "rejected by the receiver",
            Self::Gone => "the receiver is gone",
            Self::EndpointRemoved => "the endpoint was removed",
            Self::Cancelled => "cancelled",
            Self::Exhausted => "retries ran out",
            Self::EndpointUnavailable => "the endpoint is unavailable",
            Self::AtMostOnce => "its one attempt failed",
            Self::OutcomeUnknown => "outcome unknown",
            Self::Unreadable => "the stored event or endpoint cannot be read",
            Self::CancelledByTransformation => "cancelled by the endpoint's transformation",
        })
    }
}

/// The state in which a delivery ended, without the time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TerminalState {
    /// The receiver responded with 2xx.
    Delivered,
    /// The delivery was dropped or dead-lettered, depending on the reason.
    Failed(Reason),
}

impl TerminalState {
    /// Returns the state of a delivery that ended in this way at the time `at`.
    pub fn to_delivery_state(self, at: Timestamp) -> DeliveryState {
        use Reason::{Cancelled, CancelledByTransformation, EndpointRemoved, Gone, Rejected};
        match self {
            Self::Delivered => DeliveryState::Delivered { at },
            Self::Failed(
                reason
                @ (Rejected | Gone | EndpointRemoved | Cancelled | CancelledByTransformation),
            ) => DeliveryState::Dropped { at, reason },
            Self::Failed(reason) => DeliveryState::DeadLettered { at, reason },
        }
    }

    /// Returns the number that stores keep: 0 for `Delivered`, and otherwise that of the
    /// [`Reason`].
    pub fn code(self) -> i16 {
        match self {
            Self::Delivered => 0,
            Self::Failed(reason) => reason as i16,
        }
    }

    /// Decodes a stored [`code`](Self::code). An unknown `code` decodes as [`Reason::Unreadable`].
    pub fn from_code(code: i16) -> Self {
        match Reason::ALL.into_iter().find(|reason| *reason as i16 == code) {
            None if code == 0 => Self::Delivered,
            reason => Self::Failed(reason.unwrap_or(Reason::Unreadable)),
        }
    }
}
