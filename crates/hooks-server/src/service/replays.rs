//! Replays, and the task index.
//!
//! The dispatcher stores a task under its tenant, but `/background-task` identifies a task by its
//! id alone. Each replay therefore gets an entry in a global index, with its tenant and kind.

use std::time::Duration;

use hooks_dispatch::Error::{UnknownTask, UnknownTenant};
use hooks_dispatch::{
    DeliveryStatus, EndpointId, InvalidInput, Repair, SealedDocument, SealedDocuments, Seek, Task,
    TaskId, TenantId, Timestamp,
};
use serde::{Deserialize, Serialize};

use super::caller::{Caller, Capability};
use super::selection::parse_selection;
use super::tenant::TenantService;
use crate::documents::{decode_document, encode_json};
use crate::error::{Error, Result};
use crate::server::Server;

/// Exceeds the 7 days for which the dispatcher retains a task after it ends.
const INDEX_ENTRY_TTL: Duration = Duration::from_hours(14 * 24);

/// The kind of replay that a task performs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "api", derive(schemars::JsonSchema))]
pub enum TaskKind {
    /// Sends failed messages again.
    #[serde(rename = "endpoint.recover")]
    Recover,
    /// Sends messages that were never sent to the endpoint.
    #[serde(rename = "endpoint.replay")]
    ReplayMissing,
    /// Sends messages again, regardless of their outcome.
    #[serde(rename = "endpoint.bulk-replay")]
    BulkReplay,
}

/// The parameters of [`TenantService::start_replay`].
#[derive(Clone, Debug)]
pub struct ReplayRequest {
    /// The kind of replay.
    pub kind: TaskKind,
    /// Selects deliveries with this status. Only [`TaskKind::BulkReplay`] accepts it.
    pub status: Option<DeliveryStatus>,
    /// Selects events created at or after this time.
    pub since: Timestamp,
    /// Selects events created before this time.
    pub until: Option<Timestamp>,
    /// Selects events of these types. `None` selects all, and an empty list is invalid.
    pub event_types: Option<Vec<String>>,
    /// Selects events with this topic.
    pub topic: Option<String>,
    /// Includes at-most-once deliveries that may have been sent.
    pub even_if_sent: bool,
}

impl ReplayRequest {
    /// Creates a request for a replay of `kind` over all events created at or after `since`.
    pub fn new(kind: TaskKind, since: Timestamp) -> Self {
        Self {
            kind,
            status: None,
            since,
            until: None,
            event_types: None,
            topic: None,
            even_if_sent: false,
        }
    }

    fn into_repair(self) -> Result<Repair> {
        if let Some(status) = self.status
            && self.kind != TaskKind::BulkReplay
        {
            let rule = "be omitted, except in a bulk replay";
            return Err(InvalidInput::from_value("status", rule, format_args!("{status:?}")).into());
        }
        let repair = match self.kind {
            TaskKind::Recover => Repair::replay_failed(),
            TaskKind::ReplayMissing => Repair::send_missed(),
            TaskKind::BulkReplay => Repair::replay(self.status),
        };
        let event_types = parse_selection("event type filter", self.event_types)?;
        let mut repair = repair.since(self.since).event_types(event_types).topics(self.topic);
        repair.until = self.until;
        repair.even_if_sent = self.even_if_sent;
        Ok(repair)
    }
}

/// A task, with its entry in the task index.
#[derive(Clone, Debug)]
pub struct IndexedTask {
    /// The tenant that owns the task.
    pub tenant: TenantId,
    /// The kind of replay.
    pub kind: TaskKind,
    /// The task and its progress.
    pub task: Task,
}

impl TenantService {
    /// Starts a replay to `endpoint`, and adds its task to the index. A customer cannot start one
    /// while the tenant has 100 running.
    pub async fn start_replay(
        &self,
        endpoint: EndpointId,
        request: ReplayRequest,
    ) -> Result<IndexedTask> {
        self.caller.require_capability(Capability::CreateAttempts)?;
        let kind = request.kind;
        let repair = request.into_repair()?;
        self.check_replay_quota(&repair.filter).await?;
        let tenant = self.dispatcher.endpoint(endpoint).await?.tenant;
        let task = self.dispatcher.repair(endpoint, repair).await?;

        let entry = SealedDocument::new(task.id.to_string(), encode_json(&(tenant.0, kind)));
        self.server.task_index().put(&entry.expires_at(task.created_at + INDEX_ENTRY_TTL)).await?;
        Ok(IndexedTask { tenant, kind, task })
    }

    /// Stops the task `id` if it is running.
    pub async fn stop_task(&self, id: TaskId) -> Result<Task> {
        self.caller.require_capability(Capability::CreateAttempts)?;
        Ok(self.dispatcher.stop_task(id).await?)
    }
}

impl Server {
    /// Returns the task `id` from the index, if `caller` may access its tenant.
    pub async fn get_task(&self, caller: &Caller, id: TaskId) -> Result<IndexedTask> {
        let task = match self.task_index().get(&id.to_string()).await? {
            Some(entry) => self.load_task(caller, id, &entry).await?,
            None => None,
        };
        task.ok_or_else(|| Error::not_found("task", id))
    }

    /// Returns a page of the task index, with `None` for a task that is no longer retained.
    /// `caller` must be [`Caller::Admin`].
    pub async fn list_tasks(
        &self,
        caller: &Caller,
        seek: Seek<TaskId>,
    ) -> Result<Vec<(TaskId, Option<IndexedTask>)>> {
        caller.require_admin()?;
        let after = seek.after.map(|id| id.to_string());
        let before = seek.before.map(|id| id.to_string());
        let seek = Seek {
            after: after.as_deref(),
            before: before.as_deref(),
            newest_first: seek.newest_first,
            limit: seek.limit,
        };
        let mut tasks = Vec::new();
        for entry in self.task_index().list(seek).await? {
            let id = entry.key.parse()?;
            tasks.push((id, self.load_task(caller, id, &entry).await?));
        }
        Ok(tasks)
    }

    async fn load_task(
        &self,
        caller: &Caller,
        id: TaskId,
        entry: &SealedDocument,
    ) -> Result<Option<IndexedTask>> {
        let (tenant, kind) = decode_document(entry)?;
        let tenant = TenantId(tenant);
        if caller.tenant().is_some_and(|own_id| own_id != tenant) {
            return Ok(None);
        }
        match self.dispatcher().tenant(tenant).task(id).await {
            Err(UnknownTask(_) | UnknownTenant(_)) => Ok(None),
            result => Ok(Some(IndexedTask { tenant, kind, task: result? })),
        }
    }

    fn task_index(&self) -> SealedDocuments {
        self.dispatcher().global_documents("task")
    }
}
