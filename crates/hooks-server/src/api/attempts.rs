//! Attempts, by message and by endpoint.

use axum::extract::Path;
use hooks_dispatch::{Attempt, AttemptScope, DeliveryId, EventSummary, Outcome, Seek};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::history_query::HistoryQuery;
use super::message_out::MessageOut;
use super::paths::PathIds;
use crate::error::Error;
use crate::http::{ApiError, Encoded, Json, Query, Result};
use crate::limits::RequestBudget;
use crate::service::{RedactedAttempt, TenantService};
use crate::wire::{List, MessageStatus, Time, get_status_code};

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(super) struct MessageAttemptOut {
    id: String,
    msg_id: String,
    endpoint_id: String,
    /// The URL of the request, without any user name or password; empty if that is unknown, as
    /// for an attempt by version 0.1. Only the origin, for a token without `ViewEndpointSecret`.
    url: String,
    /// The start of the response body, or the error if there was no response.
    response: String,
    /// 0 if there was no response.
    response_status_code: u16,
    response_duration_ms: u64,
    status: MessageStatus,
    status_text: &'static str,
    /// 0 scheduled, 1 manual.
    trigger_type: u8,
    /// The time at which the attempt ended.
    timestamp: Time,
    msg: Option<MessageOut>,
}

impl MessageAttemptOut {
    fn new(RedactedAttempt { attempt, url }: RedactedAttempt, with_content: bool) -> Self {
        let status = get_attempt_status(&attempt);
        Self {
            id: attempt.id.to_string(),
            msg_id: attempt.delivery.event.to_string(),
            endpoint_id: attempt.delivery.endpoint.to_string(),
            url: url.unwrap_or_default(),
            response_status_code: get_status_code(&attempt),
            response: match attempt.outcome {
                _ if !with_content => String::new(),
                Outcome::Answered(response) => String::from_utf8_lossy(&response.body).into_owned(),
                Outcome::Failed(failure) => failure.detail,
            },
            response_duration_ms: attempt.duration.as_millis().try_into().unwrap_or(u64::MAX),
            status,
            status_text: status.as_str(),
            trigger_type: attempt.manual.into(),
            timestamp: Time(attempt.id.time()),
            msg: None,
        }
    }
}

fn get_attempt_status(attempt: &Attempt) -> MessageStatus {
    if attempt.outcome.is_success() { MessageStatus::Success } else { MessageStatus::Fail }
}

pub(super) async fn list_by_endpoint(
    tenant: TenantService,
    Path(ids): Path<PathIds>,
    budget: RequestBudget,
    Query(query): Query<HistoryQuery>,
) -> Result<Encoded<List<MessageAttemptOut>>> {
    query.reject_parameters(&["endpoint_id"])?;
    let scope = AttemptScope::Endpoint(tenant.resolve_endpoint(&ids.endpoint_id).await?);
    list_attempts(&tenant, &budget, scope, &query).await
}

pub(super) async fn list_by_message(
    tenant: TenantService,
    Path(ids): Path<PathIds>,
    budget: RequestBudget,
    Query(query): Query<HistoryQuery>,
) -> Result<Encoded<List<MessageAttemptOut>>> {
    let event = tenant.resolve_event(&ids.msg_id).await?;
    let scope = match &query.endpoint_id {
        Some(id) => AttemptScope::Delivery(DeliveryId {
            event,
            endpoint: tenant.resolve_endpoint(id).await?,
        }),
        None => AttemptScope::Event(event),
    };
    list_attempts(&tenant, &budget, scope, &query).await
}

async fn list_attempts(
    tenant: &TenantService,
    budget: &RequestBudget,
    scope: AttemptScope,
    query: &HistoryQuery,
) -> Result<Encoded<List<MessageAttemptOut>>> {
    if let Some(class) = query.status_code_class
        && (class % 100 != 0 || class > 500)
    {
        let message =
            format_args!("the class is {class}, and must be 0, 100, 200, 300, 400 or 500");
        return Err(ApiError::invalid(["query", "status_code_class"], message));
    }
    let dispatcher = tenant.dispatcher();
    let succeeded = match query.status {
        Some(status) => Some(status == MessageStatus::Success),
        None => query.status_code_class.map(|class| class == 200),
    };
    let read_entries = async |seek: Seek<_>| {
        let seek = seek.since(query.start_time()).until(query.end_time());
        let attempts = dispatcher.attempts_in(scope, succeeded, seek).await?;
        let get_ids = |attempt: &Attempt| (attempt.id, attempt.delivery.event);
        let mut page =
            query.join_matching_events(dispatcher, attempts, seek.limit, get_ids).await?;
        for (_, entry) in &mut page.items {
            entry.take_if(|(attempt, _)| !is_match(attempt, query));
        }
        Ok(page)
    };
    let count_bytes = |(_, event): &(_, EventSummary)| {
        if query.with_msg { query.count_message_bytes(event) } else { 0 }
    };
    let mut page = query.to_paging()?.read_sized_page(read_entries, count_bytes).await?;
    let size_bytes = page.data.iter().map(count_bytes).sum();
    budget.reserve_for_payloads(size_bytes).await?;

    let (attempts, events): (Vec<_>, Vec<_>) = std::mem::take(&mut page.data).into_iter().unzip();
    let mut data = Vec::new();
    for (attempt, event) in tenant.redact_attempts(attempts).await?.into_iter().zip(events) {
        let mut entry = MessageAttemptOut::new(attempt, query.with_content());
        if query.with_msg {
            entry.msg = Some(MessageOut::load(dispatcher, event, query.with_content()).await?);
        }
        data.push(entry);
    }
    Ok(Encoded::new(budget, page.with_data(data), size_bytes).await)
}

fn is_match(attempt: &Attempt, query: &HistoryQuery) -> bool {
    query.status.is_none_or(|status| status == get_attempt_status(attempt))
        && query.status_code_class.is_none_or(|class| class / 100 == get_status_code(attempt) / 100)
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct AttemptQuery {
    /// Has no effect, since no attempt is ever canceled.
    #[serde(rename = "expanded_statuses")]
    _expanded_statuses: Option<bool>,
}

pub(super) async fn get_attempt(
    tenant: TenantService,
    Path(ids): Path<PathIds>,
    _: Query<AttemptQuery>,
) -> Result<Json<MessageAttemptOut>> {
    let not_found = || Error::not_found("attempt", &ids.attempt_id);
    let id = ids.attempt_id.parse().map_err(|_| not_found())?;
    let scope = AttemptScope::Event(tenant.resolve_event(&ids.msg_id).await?);
    let attempts = tenant.dispatcher().attempts_in(scope, None, Seek::only(id)).await?;
    let attempt = tenant.redact_attempts(attempts).await?.pop().ok_or_else(not_found)?;
    Ok(Json(MessageAttemptOut::new(attempt, true)))
}
