//! The form that starts a replay, and the page of its progress.

use std::time::Duration;

use askama::Template;
use axum::Form;
use axum::response::{IntoResponse, Redirect, Response};
use hooks_dispatch::Error::NotEnabled;
use hooks_dispatch::{DeliveryStatus, Endpoint, Seek, Task, TaskId, TaskStatus};
use hooks_server::service::{Capability, ReplayRequest, TaskKind};
use serde::Deserialize;

use super::form::FormErrors;
use crate::error::Result;
use crate::layout::Section;
use crate::session::TenantContext;
use crate::view::{self, Badge};

/// The number of the tenant's latest tasks that are searched for those of the endpoint.
const MAX_RECENT_TASKS: usize = 50;

#[derive(Template)]
#[template(path = "replay.html")]
struct ReplayPage<'a> {
    context: &'a TenantContext,
    endpoint: &'a Endpoint,
    form: &'a ReplayForm,
    errors: &'a FormErrors,
    recent_tasks: Vec<Task>,
}

#[derive(Template)]
#[template(path = "task.html")]
struct TaskPage<'a> {
    context: &'a TenantContext,
    task: &'a Task,
}

#[derive(Deserialize)]
pub(crate) struct ReplayForm {
    selection: ReplaySelection,
    since: String,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum ReplaySelection {
    Failed,
    Waiting,
    Missed,
}

pub(crate) async fn show_form(context: TenantContext) -> Result {
    let mut since = (context.dispatcher().now() - Duration::from_hours(24)).to_string();
    since.truncate("2030-05-01T12:00".len());
    let form = ReplayForm { selection: ReplaySelection::Failed, since };
    render_form(&context, &form, &FormErrors::default()).await
}

pub(crate) async fn start_replay(context: TenantContext, Form(form): Form<ReplayForm>) -> Result {
    let mut errors = FormErrors::default();
    let Some(since) = errors.parse_time("since", &form.since) else {
        errors.add("since", "Enter a start time.");
        return render_form(&context, &form, &errors).await;
    };
    let request = match form.selection {
        ReplaySelection::Failed => ReplayRequest::new(TaskKind::Recover, since),
        ReplaySelection::Missed => ReplayRequest::new(TaskKind::ReplayMissing, since),
        ReplaySelection::Waiting => ReplayRequest {
            status: Some(DeliveryStatus::Unfinished),
            ..ReplayRequest::new(TaskKind::BulkReplay, since)
        },
    };
    match context.service.start_replay(context.parse_id("endpoint")?, request).await {
        Err(hooks_server::Error::Dispatch(NotEnabled(_))) => {
            errors.add("selection", "Enable the endpoint first.");
            render_form(&context, &form, &errors).await
        }
        result => Ok(redirect_to_task(&context, result?.task.id)),
    }
}

pub(crate) async fn show_progress(context: TenantContext) -> Result {
    let task = &context.dispatcher().task(context.parse_id("task")?).await?;
    Ok(context.render_page(Section::ENDPOINTS, "Replay", &TaskPage { context: &context, task }))
}

pub(crate) async fn stop_replay(context: TenantContext) -> Result {
    let task = context.service.stop_task(context.parse_id("task")?).await?;
    Ok(redirect_to_task(&context, task.id))
}

async fn render_form(context: &TenantContext, form: &ReplayForm, errors: &FormErrors) -> Result {
    context.session.caller.require_capability(Capability::CreateAttempts)?;
    let endpoint = &context.load_endpoint().await?;
    let mut recent_tasks = context.dispatcher().tasks(Seek::newest(MAX_RECENT_TASKS)).await?;
    recent_tasks.retain(|task| task.endpoint == endpoint.id);
    let page = ReplayPage { context, endpoint, form, errors, recent_tasks };
    Ok(errors.set_status(context.render_page(Section::ENDPOINTS, "Replay", &page)))
}

fn redirect_to_task(context: &TenantContext, task: TaskId) -> Response {
    Redirect::to(&format!("{}/replays/{task}", context.root)).into_response()
}
