//! Reading and expunging messages.

use std::collections::BTreeMap;

use axum::extract::Path;
use axum::response::NoContent;
use hooks_dispatch::{Event, Filter, Page, Seek};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::history_query::{HistoryQuery, discard_skipped_endpoints};
use super::message_out::{ContentQuery, MessageOut};
use super::paths::PathIds;
use crate::error::ErrorClass;
use crate::http::{ApiError, Encoded, Json, JsonBody, Query, Result};
use crate::limits::RequestBudget;
use crate::service::TenantService;
use crate::wire::List;

const MAX_BULK_EXPUNGE_IDS: usize = 1000;

pub(super) async fn list_messages(
    tenant: TenantService,
    budget: RequestBudget,
    Query(query): Query<HistoryQuery>,
) -> Result<Encoded<List<MessageOut>>> {
    query.reject_parameters(&["status", "status_code_class", "with_msg", "endpoint_id"])?;
    let dispatcher = tenant.dispatcher();
    let filter = query.to_filter()?;
    let read_entries = async |seek: Seek<_>| {
        let seek = seek.since(query.start_time()).until(query.end_time());
        let Page { items, resume } = dispatcher.search_events(&Filter::default(), seek).await?;
        let mut entries = Vec::new();
        for mut event in items {
            discard_skipped_endpoints(&mut event);
            entries.push((event.id, if event.matches(&filter) { Some(event) } else { None }));
        }
        Ok(Page { items: entries, resume })
    };
    let count_bytes = |event: &_| query.count_message_bytes(event);
    let page = query.to_paging()?.read_sized_page(read_entries, count_bytes).await?;
    let size_bytes = page.data.iter().map(count_bytes).sum();
    budget.reserve_for_payloads(size_bytes).await?;
    let load_entry = |event| MessageOut::load(dispatcher, event, query.with_content());
    Ok(Encoded::new(&budget, page.map_entries(load_entry).await?, size_bytes).await)
}

pub(super) async fn get_message(
    tenant: TenantService,
    budget: RequestBudget,
    Path(ids): Path<PathIds>,
    Query(query): Query<ContentQuery>,
) -> Result<Encoded<MessageOut>> {
    let id = tenant.resolve_event(&ids.msg_id).await?;
    let message = MessageOut::load_by_id(tenant.dispatcher(), &budget, id, query.with_content());
    Ok(message.await?.encode(&budget).await)
}

pub(super) async fn expunge_message(
    tenant: TenantService,
    Path(ids): Path<PathIds>,
) -> Result<NoContent> {
    erase_payload(&tenant, &ids.msg_id).await?;
    Ok(NoContent)
}

async fn erase_payload(tenant: &TenantService, id_or_uid: &str) -> crate::error::Result<()> {
    Ok(tenant.dispatcher().erase_payload(tenant.resolve_event(id_or_uid).await?).await?)
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct BulkExpungeIn {
    #[schemars(length(max = 1000))]
    ids: Vec<String>,
}

#[derive(Serialize, JsonSchema)]
pub(super) struct BulkExpungeOut {
    /// For each id, `expunged` or `not-found`.
    results: BTreeMap<String, &'static str>,
}

pub(super) async fn expunge_messages(
    tenant: TenantService,
    JsonBody(body): JsonBody<BulkExpungeIn>,
) -> Result<Json<BulkExpungeOut>> {
    let count = body.ids.len();
    if count > MAX_BULK_EXPUNGE_IDS {
        let message =
            format_args!("ids has {count} entries, and the limit is {MAX_BULK_EXPUNGE_IDS}");
        return Err(ApiError::invalid(["body", "ids"], message));
    }
    // An unknown application is a 404, rather than `not-found` for each id.
    tenant.dispatcher().get_tenant().await?;
    let mut results = BTreeMap::new();
    for id in body.ids {
        let result = match erase_payload(&tenant, &id).await {
            Ok(()) => "expunged",
            Err(error) if error.class() == ErrorClass::NotFound => "not-found",
            Err(error) => return Err(error.into()),
        };
        results.insert(id, result);
    }
    Ok(Json(BulkExpungeOut { results }))
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub(super) struct PrecheckIn {
    event_type: String,
    channels: Option<Vec<String>>,
    /// Without it, an endpoint whose `filter` depends on the payload counts as receiving.
    payload: Option<Box<RawValue>>,
}

#[derive(Serialize, JsonSchema)]
pub(super) struct PrecheckOut {
    /// Whether an enabled endpoint would receive such a message.
    active: bool,
}

pub(super) async fn precheck_message(
    tenant: TenantService,
    JsonBody(body): JsonBody<PrecheckIn>,
) -> Result<Json<PrecheckOut>> {
    let has_payload = body.payload.is_some();
    let payload = body.payload.map(Box::<str>::from).unwrap_or_default();
    let mut event = Event::new(body.event_type, String::from(payload));
    event.topics = body.channels.unwrap_or_default();
    let precheck = tenant.dispatcher().precheck(event).await?;
    let is_undecided = precheck.has_filter_errors && !has_payload;
    Ok(Json(PrecheckOut { active: !precheck.endpoints.is_empty() || is_undecided }))
}
