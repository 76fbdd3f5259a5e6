//! Replays, and the tasks that perform them.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::common::{MessageStatus, Time};
use crate::service::TaskKind;

/// Which of an endpoint's messages to send again.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct ReplayIn {
    /// Only messages created from this time on.
    pub since: Time,
    /// Only messages created before this time.
    pub until: Option<Time>,
    /// Only messages of these types. By default, all.
    #[schemars(length(min = 1))]
    pub event_types: Option<Vec<String>>,
    /// Only messages in this channel.
    pub channel: Option<String>,
    /// For `bulk-replay`, only messages with this status. Pending and sending count as one, and so
    /// do fail and canceled.
    pub status: Option<MessageStatus>,
    /// Also at-most-once deliveries that may have been sent.
    pub even_if_sent: Option<bool>,
}

impl ReplayIn {
    /// Selects every message created at or after `since`.
    pub fn since(since: Time) -> Self {
        Self {
            since,
            until: None,
            event_types: None,
            channel: None,
            status: None,
            even_if_sent: None,
        }
    }
}

/// A replay that workers perform in the background.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct TaskOut {
    /// The task's id.
    pub id: String,
    /// The task's state.
    pub status: TaskState,
    /// The kind of replay.
    pub task: TaskKind,
    /// The time of the task's last step.
    pub updated_at: Time,
    /// The task's progress.
    pub data: TaskData,
}

/// The state of a task.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum TaskState {
    /// The task has more messages to examine.
    Running,
    /// The task has queued every selected message. Some may not be delivered yet.
    Finished,
    /// The task was stopped, or its endpoint was deleted or became unavailable.
    Failed,
}

/// The progress of a task.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct TaskData {
    /// The id of the application.
    pub app_id: String,
    /// The id of the endpoint.
    pub endpoint_id: String,
    /// The completed fraction, from 0 to 1.
    pub progress: f64,
    /// Messages examined.
    pub examined: u64,
    /// Messages queued to be sent.
    pub messages_sent: u64,
    /// At-most-once deliveries skipped because they may have been sent.
    pub skipped: u64,
}
