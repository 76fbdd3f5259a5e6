//! Deliveries, which the API shows as an endpoint's messages and as a message's destinations.

use axum::extract::Path;
use hooks_dispatch::{
    Delivery, DeliveryState, DeliveryStatus, Endpoint, EndpointId, MAX_SEARCH_PAGE_BYTES, Page,
    Seek, Timestamp,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::endpoint_bodies::EndpointOut;
use super::history_query::HistoryQuery;
use super::message_out::MessageOut;
use super::paths::PathIds;
use crate::http::{Encoded, Json, Paging, Query, Result};
use crate::limits::RequestBudget;
use crate::service::TenantService;
use crate::wire::{List, MessageStatus, Time};

/// The state of a message at one endpoint.
#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct DeliveryStateOut {
    status: MessageStatus,
    status_text: &'static str,
    next_attempt: Option<Time>,
}

impl DeliveryStateOut {
    fn new(state: DeliveryState, with_canceled: bool) -> Self {
        let (status, next_attempt) = match state {
            DeliveryState::Pending { due } => (MessageStatus::Pending, Some(due)),
            DeliveryState::Retrying { due } => (MessageStatus::Sending, Some(due)),
            DeliveryState::Delivering => (MessageStatus::Sending, None),
            DeliveryState::Delivered { .. } => (MessageStatus::Success, None),
            DeliveryState::Dropped { reason, .. } if reason.is_cancellation() && with_canceled => {
                (MessageStatus::Canceled, None)
            }
            _ => (MessageStatus::Fail, None),
        };
        Self { status, status_text: status.as_str(), next_attempt: next_attempt.map(Time) }
    }
}

/// Returns the dispatcher's coarser status that includes `status`.
pub(super) fn to_delivery_status(status: MessageStatus) -> DeliveryStatus {
    match status {
        MessageStatus::Success => DeliveryStatus::Delivered,
        MessageStatus::Pending | MessageStatus::Sending => DeliveryStatus::Unfinished,
        MessageStatus::Fail | MessageStatus::Canceled => DeliveryStatus::Failed,
    }
}

#[derive(Serialize, JsonSchema)]
pub(super) struct EndpointMessageOut {
    #[serde(flatten)]
    state: DeliveryStateOut,
    #[serde(flatten)]
    message: MessageOut,
}

pub(super) async fn list_endpoint_messages(
    tenant: TenantService,
    Path(ids): Path<PathIds>,
    budget: RequestBudget,
    Query(query): Query<HistoryQuery>,
) -> Result<Encoded<List<EndpointMessageOut>>> {
    query.reject_parameters(&["status_code_class", "with_msg", "endpoint_id"])?;
    let dispatcher = tenant.dispatcher();
    let endpoint = tenant.resolve_endpoint(&ids.endpoint_id).await?;
    let with_canceled = query.expanded_statuses || query.status == Some(MessageStatus::Canceled);
    let read_entries = async |seek: Seek<_>| {
        let seek = seek.since(query.start_time()).until(query.end_time());
        let status = query.status.map(to_delivery_status);
        let deliveries = dispatcher.deliveries_to(endpoint, status, seek).await?;
        let get_ids = |delivery: &Delivery| (delivery.id.event, delivery.id.event);
        let mut page =
            query.join_matching_events(dispatcher, deliveries, seek.limit, get_ids).await?;
        for (_, entry) in &mut page.items {
            entry.take_if(|(delivery, _)| {
                let state = DeliveryStateOut::new(delivery.state, with_canceled);
                query.status.is_some_and(|status| status != state.status)
            });
        }
        Ok(page)
    };
    let count_bytes = |(_, event): &(_, _)| query.count_message_bytes(event);
    let page = query.to_paging()?.read_sized_page(read_entries, count_bytes).await?;
    let size_bytes = page.data.iter().map(count_bytes).sum();
    budget.reserve_for_payloads(size_bytes).await?;
    let load_entry = async |(delivery, event): (Delivery, _)| {
        let state = DeliveryStateOut::new(delivery.state, with_canceled);
        let message = MessageOut::load(dispatcher, event, query.with_content()).await?;
        Ok(EndpointMessageOut { state, message })
    };
    Ok(Encoded::new(&budget, page.map_entries(load_entry).await?, size_bytes).await)
}

#[derive(Serialize, JsonSchema)]
pub(super) struct MessageEndpointOut {
    #[serde(flatten)]
    state: DeliveryStateOut,
    #[serde(flatten)]
    endpoint: EndpointOut,
}

/// Deleted endpoints are omitted.
pub(super) async fn list_message_endpoints(
    tenant: TenantService,
    Path(ids): Path<PathIds>,
    paging: Paging<EndpointId>,
) -> Result<Json<List<MessageEndpointOut>>> {
    let event = tenant.resolve_event(&ids.msg_id).await?;
    let read_entries = async |seek: Seek<_>| {
        let deliveries = tenant.dispatcher().deliveries_of(event, seek).await?;
        let resume = deliveries.get(seek.limit - 1).map(|last| last.id.endpoint);
        let mut items = Vec::new();
        let mut byte_count = 0;
        for Delivery { id, state, .. } in deliveries {
            let endpoint = tenant.find_endpoint(id.endpoint).await?;
            byte_count += endpoint.as_ref().map_or(0, Endpoint::size_bytes);
            let entry = endpoint.map(|endpoint| MessageEndpointOut {
                state: DeliveryStateOut::new(state, false),
                endpoint: EndpointOut::new(endpoint, tenant.caller()),
            });
            items.push((id.endpoint, entry));
            if byte_count >= MAX_SEARCH_PAGE_BYTES {
                return Ok(Page { items, resume: Some(id.endpoint) });
            }
        }
        Ok(Page { items, resume })
    };
    paging.read_sized_page(read_entries, |_| 0).await.map(Json)
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct StatsQuery {
    since: Option<Time>,
    until: Option<Time>,
}

/// An endpoint's messages, by status.
#[derive(Serialize, JsonSchema)]
pub(super) struct EndpointStats {
    success: u64,
    /// All unfinished messages.
    pending: u64,
    /// Always 0: these count as pending.
    sending: u64,
    fail: u64,
    /// Always 0: these count as fail.
    canceled: u64,
}

pub(super) async fn get_endpoint_stats(
    tenant: TenantService,
    Path(ids): Path<PathIds>,
    Query(query): Query<StatsQuery>,
) -> Result<Json<EndpointStats>> {
    let since = query.since.map_or(Timestamp::MIN, |time| time.0);
    let until = query.until.map_or(Timestamp::MAX, |time| time.0);
    let endpoint = tenant.resolve_endpoint(&ids.endpoint_id).await?;
    let counts = tenant.dispatcher().count_deliveries(endpoint, since..until).await?;
    Ok(Json(EndpointStats {
        success: counts.delivered,
        pending: counts.unfinished,
        sending: 0,
        fail: counts.failed,
        canceled: 0,
    }))
}
