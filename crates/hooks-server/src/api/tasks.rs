//! Background tasks.

use axum::extract::{Path, State};
use hooks_dispatch::TaskStatus;
use schemars::JsonSchema;
use serde::Deserialize;

use super::paths::PathIds;
use crate::error::Error;
use crate::http::{Json, Order, Paging, Query, Result};
use crate::server::Server;
use crate::service::{Caller, IndexedTask, TaskKind};
use crate::wire::{List, TaskData, TaskOut, TaskState, Time};

impl From<IndexedTask> for TaskOut {
    fn from(IndexedTask { tenant, kind, task }: IndexedTask) -> Self {
        Self {
            id: task.id.to_string(),
            status: match task.status {
                TaskStatus::Running => TaskState::Running,
                TaskStatus::Finished => TaskState::Finished,
                _ => TaskState::Failed,
            },
            task: kind,
            updated_at: Time(task.updated_at),
            data: TaskData {
                app_id: tenant.to_string(),
                endpoint_id: task.endpoint.to_string(),
                progress: task.progress(),
                examined: task.counts.examined,
                messages_sent: task.counts.changed,
                skipped: task.counts.skipped,
            },
        }
    }
}

pub(super) async fn get_task(
    caller: Caller,
    State(server): State<Server>,
    Path(ids): Path<PathIds>,
) -> Result<Json<TaskOut>> {
    let id = ids.task_id.parse().map_err(|_| Error::not_found("task", &ids.task_id))?;
    Ok(Json(server.get_task(&caller, id).await?.into()))
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct TaskListQuery {
    #[schemars(range(min = 1, max = 250))]
    limit: Option<usize>,
    iterator: Option<String>,
    order: Option<Order>,
    status: Option<TaskState>,
    task: Option<TaskKind>,
}

pub(super) async fn list_tasks(
    caller: Caller,
    State(server): State<Server>,
    Query(query): Query<TaskListQuery>,
) -> Result<Json<List<TaskOut>>> {
    let is_match = |task: &TaskOut| {
        query.status.is_none_or(|status| status == task.status)
            && query.task.is_none_or(|kind| kind == task.task)
    };
    let read_entries = async |seek| {
        let mut entries = Vec::new();
        for (id, task) in server.list_tasks(&caller, seek).await? {
            entries.push((id, task.map(TaskOut::from).filter(is_match)));
        }
        Ok(entries)
    };
    let paging = Paging::new(query.limit, query.iterator.as_deref(), query.order)?;
    paging.read_page(read_entries).await.map(Json)
}
