//! The stored state of a repair.

use serde::{Deserialize, Serialize};

use crate::{EndpointId, EventId, Repair, TaskId, Timestamp};

/// A [`Repair`] that workers run in steps, from the oldest event to the newest.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Task {
    /// The task's id.
    pub id: TaskId,
    /// The endpoint whose deliveries are repaired.
    pub endpoint: EndpointId,
    /// The repair that was requested.
    pub repair: Repair,
    /// The time at which the repair was requested.
    pub created_at: Timestamp,
    /// The time of the task's last step, or of its end.
    pub updated_at: Timestamp,
    /// Whether the task is running, and otherwise how it ended.
    pub status: TaskStatus,
    /// The work that the task has done.
    pub counts: TaskCounts,
    /// The first and the last event that the task has examined.
    pub(crate) span: Option<(EventId, EventId)>,
    /// The exclusive upper bound of the task's events.
    pub(crate) before: EventId,
    /// The id that a new event would have had at `created_at`. It is below `before` if some events
    /// were published by a clock that was ahead. A task stored by version 0.1 has none.
    #[serde(default)]
    pub(crate) next_event: Option<EventId>,
    /// A task stored by version 0.1 has no total, and counts its remaining events.
    #[serde(default)]
    pub(crate) total: TaskTotal,
}

/// The number of deliveries or events that a task has to examine.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum TaskTotal {
    /// Counting is incomplete: there are `count` below the event `resume`.
    Counting {
        count: u64,
        resume: EventId,
    },
    Counted(u64),
}

impl Default for TaskTotal {
    fn default() -> Self {
        Self::Counting { count: 0, resume: EventId(0) }
    }
}

/// The state of a [`Task`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum TaskStatus {
    /// The task has events left to examine.
    Running,
    /// The task has examined its whole range. The deliveries that it queued may be unfinished.
    Finished,
    /// The application stopped the task.
    Stopped,
    /// The task ended early, because its endpoint was removed, is unavailable or cannot be read.
    EndpointLost,
}

/// The work that a [`Task`] has done. A step that a crash interrupted is not counted in full.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct TaskCounts {
    /// The number of deliveries or events examined.
    pub examined: u64,
    /// The number of deliveries queued or cancelled.
    pub changed: u64,
    /// The number of at-most-once deliveries that were skipped because they may have been sent.
    pub skipped: u64,
}

impl Task {
    /// Returns the fraction of its deliveries or events that the task has examined, from 0 to 1.
    pub fn progress(&self) -> f64 {
        match self.total {
            _ if self.status == TaskStatus::Finished => 1.0,
            TaskTotal::Counting { .. } => 0.0,
            // A delivery can enter the status that the task selects after it was counted.
            TaskTotal::Counted(total) => {
                (self.counts.examined as f64 / total.max(1) as f64).min(1.0)
            }
        }
    }
}
