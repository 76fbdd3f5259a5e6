//! Resending, replaying and sending examples.

use axum::extract::Path;
use hooks_dispatch::Event;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::deliveries::to_delivery_status;
use super::message_out::MessageOut;
use super::paths::PathIds;
use crate::http::{Accepted, Encoded, JsonBody, Result};
use crate::limits::RequestBudget;
use crate::service::{ReplayRequest, TaskKind, TenantService};
use crate::wire::{ReplayIn, TaskOut};

#[derive(Serialize, JsonSchema)]
pub(super) struct Empty {}

pub(super) async fn resend_message(
    tenant: TenantService,
    Path(ids): Path<PathIds>,
) -> Result<Accepted<Empty>> {
    tenant.resend_delivery(ids.resolve_delivery(&tenant).await?).await?;
    Ok(Accepted(Empty {}))
}

pub(super) async fn replay_failed(
    tenant: TenantService,
    Path(ids): Path<PathIds>,
    JsonBody(body): JsonBody<ReplayIn>,
) -> Result<Accepted<TaskOut>> {
    start_replay(&tenant, &ids, TaskKind::Recover, body).await
}

pub(super) async fn replay_missing(
    tenant: TenantService,
    Path(ids): Path<PathIds>,
    JsonBody(body): JsonBody<ReplayIn>,
) -> Result<Accepted<TaskOut>> {
    start_replay(&tenant, &ids, TaskKind::ReplayMissing, body).await
}

pub(super) async fn replay_bulk(
    tenant: TenantService,
    Path(ids): Path<PathIds>,
    JsonBody(body): JsonBody<ReplayIn>,
) -> Result<Accepted<TaskOut>> {
    start_replay(&tenant, &ids, TaskKind::BulkReplay, body).await
}

async fn start_replay(
    tenant: &TenantService,
    ids: &PathIds,
    kind: TaskKind,
    body: ReplayIn,
) -> Result<Accepted<TaskOut>> {
    let request = ReplayRequest {
        kind,
        status: body.status.map(to_delivery_status),
        since: body.since.0,
        until: body.until.map(|time| time.0),
        event_types: body.event_types,
        topic: body.channel,
        even_if_sent: body.even_if_sent.unwrap_or(false),
    };
    let endpoint = tenant.resolve_endpoint(&ids.endpoint_id).await?;
    Ok(Accepted(tenant.start_replay(endpoint, request).await?.into()))
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub(super) struct EventExampleIn {
    #[schemars(example = &"order.paid")]
    event_type: String,
    /// Which of the schema's `examples` to send. The default is 0.
    example_index: Option<usize>,
    /// A payload to send instead of an example. It requires the admin token.
    payload: Option<Box<RawValue>>,
}

pub(super) async fn send_example(
    tenant: TenantService,
    Path(ids): Path<PathIds>,
    budget: RequestBudget,
    JsonBody(body): JsonBody<EventExampleIn>,
) -> Result<Encoded<MessageOut, 202>> {
    let endpoint = tenant.resolve_endpoint(&ids.endpoint_id).await?;
    let id = match body.payload {
        Some(payload) => {
            tenant.caller().require_admin()?;
            let event = Event::new(body.event_type, Box::<str>::from(payload).into_string());
            tenant.event_types().validate_event(&event).await?;
            tenant.dispatcher().publish_test(endpoint, event).await?.id
        }
        None => {
            tenant.send_example(endpoint, &body.event_type, body.example_index.unwrap_or(0)).await?
        }
    };
    // An example fits the memory of any request, so nothing waits after the change is made.
    let summary = tenant.dispatcher().event_summary(id).await?;
    Ok(MessageOut::load(tenant.dispatcher(), summary, true).await?.encode(&budget).await)
}
