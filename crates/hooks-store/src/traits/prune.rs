//! The argument and result of [`History::prune`](crate::History::prune).

use hooks_core::queue::min_option;
use hooks_core::{EventId, TenantId, Timestamp};

/// One bounded step of pruning: a range of events to scan, and the condition for removing one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PruneStep {
    /// Restricts the scan to this tenant's events. The tenant need not exist any more.
    pub tenant: Option<TenantId>,
    /// The inclusive lower bound on event ids.
    pub from: EventId,
    /// The exclusive upper bound on event ids.
    pub before: EventId,
    /// An event is removed if it ended at or before this time.
    pub ended_by: Timestamp,
    /// Whether to delete each scanned event's unfinished deliveries first, without a record, as for
    /// a removed tenant. One that is being settled concurrently may remain, and keeps its event.
    pub abandon_unfinished: bool,
    /// The scan stops after the event at which the total [cost](Self::compute_cost) reaches this.
    pub budget: usize,
}

impl PruneStep {
    /// Returns a step that scans the events of every tenant, from the lowest id.
    pub fn all(ended_by: Timestamp, budget: usize) -> Self {
        Self {
            tenant: None,
            from: EventId(0),
            before: EventId(u128::MAX),
            ended_by,
            abandon_unfinished: false,
            budget,
        }
    }

    /// Returns the cost of one event: 1, plus 1 for each delivery and each 4 KiB of payload.
    pub fn compute_cost(delivery_count: usize, payload_bytes: usize) -> usize {
        1 + delivery_count + payload_bytes / 4096
    }
}

/// The result of one [`PruneStep`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct PruneResult {
    /// The number of events removed.
    pub removed: usize,
    /// The number of events scanned and kept.
    pub kept: usize,
    /// The earliest end time among the kept events that have ended.
    pub earliest_end: Option<Timestamp>,
    /// If the step used up its budget, the id of the last scanned event plus 1.
    pub resume: Option<EventId>,
}

impl PruneResult {
    /// Counts a scanned event with the end time `ended_at`, which is `None` while it has an
    /// unfinished delivery. Returns whether the store must remove the event.
    pub fn record_event(&mut self, ended_at: Option<Timestamp>, ended_by: Timestamp) -> bool {
        let is_expired = ended_at.is_some_and(|ended_at| ended_at <= ended_by);
        if is_expired {
            self.removed += 1;
        } else {
            self.kept += 1;
            self.earliest_end = min_option(self.earliest_end, ended_at);
        }
        is_expired
    }
}
