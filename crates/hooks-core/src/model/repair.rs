//! The description of a bulk replay or cancellation.

use serde::{Deserialize, Serialize};

use crate::{DeliveryStatus, Filter, Timestamp};

/// A bulk operation on one endpoint's deliveries, for `Dispatcher::repair`. Its bounds apply to the
/// times at which events were published, to the millisecond.
///
/// ```
/// let monday: hooks_core::Timestamp = "2030-05-06T00:00:00Z".parse()?;
/// let repair = hooks_core::Repair::replay_failed().since(monday).event_types(["order.*"]);
/// # Ok::<_, hooks_core::InvalidInput>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Repair {
    /// The operation to apply to each selected event.
    pub action: RepairAction,
    /// The inclusive lower bound of the publish time.
    pub since: Option<Timestamp>,
    /// The exclusive upper bound of the publish time.
    pub until: Option<Timestamp>,
    /// The filter that selected events must match.
    pub filter: Filter,
    /// Whether to also replay at-most-once deliveries that may have been sent.
    pub even_if_sent: bool,
}

/// The operation that a [`Repair`] applies.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RepairAction {
    /// Sends the deliveries with this status again, or all for `None`. A scheduled retry is due
    /// now.
    Replay(Option<DeliveryStatus>),
    /// Sends the events that match the endpoint's filter and were never routed to it.
    SendMissed,
    /// Drops unfinished deliveries.
    Cancel,
}

impl Repair {
    /// Creates a repair that sends dropped and dead-lettered deliveries again.
    pub fn replay_failed() -> Self {
        Self::replay(Some(DeliveryStatus::Failed))
    }

    /// Creates a repair that sends the deliveries with `status` again, or all if it is `None`.
    pub fn replay(status: Option<DeliveryStatus>) -> Self {
        Self::new(RepairAction::Replay(status))
    }

    /// Creates a repair that sends the events published while the endpoint was disabled,
    /// unavailable, not yet registered, or had another filter. It excludes events that were
    /// published only for other endpoints.
    pub fn send_missed() -> Self {
        Self::new(RepairAction::SendMissed)
    }

    /// Creates a repair that drops unfinished deliveries. They can be replayed later.
    pub fn cancel() -> Self {
        Self::new(RepairAction::Cancel)
    }

    fn new(action: RepairAction) -> Self {
        Self { action, since: None, until: None, filter: Filter::default(), even_if_sent: false }
    }

    /// Excludes events published before `time`.
    #[must_use]
    pub fn since(self, time: impl Into<Timestamp>) -> Self {
        Self { since: Some(time.into()), ..self }
    }

    /// Excludes events published at or after `time`.
    #[must_use]
    pub fn until(self, time: impl Into<Timestamp>) -> Self {
        Self { until: Some(time.into()), ..self }
    }

    /// Selects only events that match `types`; see [`Filter::event_types`].
    #[must_use]
    pub fn event_types(mut self, types: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.filter.event_types = types.into_iter().map(Into::into).collect();
        self
    }

    /// Selects only events that match `topics`; see [`Filter::topics`].
    #[must_use]
    pub fn topics(mut self, topics: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.filter.topics = topics.into_iter().map(Into::into).collect();
        self
    }

    /// Also replays at-most-once deliveries that may have been sent. With
    /// [`send_missed`](Self::send_missed), also sends version 0.1's events that may be tests.
    #[must_use]
    pub fn even_if_sent(self) -> Self {
        Self { even_if_sent: true, ..self }
    }
}
