//! The page of one event: its payload, and its delivery to each endpoint.

use std::sync::Arc;

use askama::Template;
use axum::extract::Query;
use axum::http::header::{CONTENT_DISPOSITION, CONTENT_TYPE};
use axum::response::IntoResponse;
use hooks_dispatch::{
    Attempt, AttemptScope, DeliveryId, Endpoint, EndpointId, EndpointStatus, Error, EventSummary,
    Outcome, Seek, StoredEvent, Why,
};
use hooks_server::service::{DeliveryExplanation, RedactedAttempt};
use serde::Deserialize;

use super::listing::{PAGE_SIZE, run_reads, truncate_page};
use crate::error::Result;
use crate::flash::FlashMessage;
use crate::layout::Section;
use crate::session::TenantContext;
use crate::view::{self, Badge, BodyPreview, TextWithTimes};

#[derive(Template)]
#[template(path = "event.html")]
struct EventPage<'a> {
    context: &'a TenantContext,
    stored: &'a StoredEvent,
    is_test: bool,
    payload: BodyPreview,
    deliveries: Vec<DeliveryView>,
    is_filtered: bool,
    next: Option<EndpointId>,
}

/// The state of the event at one endpoint.
struct DeliveryView {
    /// The endpoint, unless it was removed.
    endpoint: Option<Endpoint>,
    /// The endpoint's name, if it was removed and archived.
    removed_name: Option<String>,
    badge: Badge,
    why: TextWithTimes,
    /// The latest attempts, newest first.
    attempts: Vec<RedactedAttempt>,
    has_earlier_attempts: bool,
    can_resend: bool,
}

#[derive(Deserialize)]
pub(crate) struct EventQuery {
    endpoint: Option<EndpointId>,
    after: Option<EndpointId>,
}

pub(crate) async fn show_event(context: TenantContext, Query(query): Query<EventQuery>) -> Result {
    let tenant = context.dispatcher();
    let (summary, stored) = load_event(&context).await?;
    let mut endpoints = match query.endpoint {
        Some(endpoint) => vec![endpoint],
        None => {
            let seek = Seek { after: query.after, ..Seek::oldest(PAGE_SIZE + 1) };
            tenant.list_relevant_endpoints(stored.id, seek).await?
        }
    };
    let next = truncate_page(&mut endpoints).copied();
    let ids = endpoints.into_iter().map(|endpoint| DeliveryId { event: stored.id, endpoint });
    let page = EventPage {
        context: &context,
        stored: &stored,
        is_test: summary.is_test(),
        payload: BodyPreview::new(&stored.event.payload),
        deliveries: run_reads(ids.map(|id| load_delivery(&context, id)).collect()).await?,
        is_filtered: query.endpoint.is_some(),
        next,
    };
    Ok(context.render_page(Section::EVENTS, &stored.event.event_type, &page))
}

/// Returns the exact bytes, but not under their own content type, which a browser could execute.
pub(crate) async fn download_payload(context: TenantContext) -> Result {
    let (_, stored) = load_event(&context).await?;
    if stored.event.erased_at.is_some() {
        return Err(Error::Erased(stored.id).into());
    }
    let headers = [
        (CONTENT_TYPE, "application/octet-stream".to_owned()),
        (CONTENT_DISPOSITION, format!("attachment; filename={}", stored.id)),
    ];
    Ok((headers, stored.event.payload.clone()).into_response())
}

pub(crate) async fn resend_event(context: TenantContext) -> Result {
    let id =
        DeliveryId { event: context.parse_id("event")?, endpoint: context.parse_id("endpoint")? };
    context.service.resend_delivery(id).await?;
    Ok(FlashMessage::Sent.redirect_to(&context.format_delivery_path(id)))
}

/// Reserves memory for the event in the path, and loads it.
async fn load_event(context: &TenantContext) -> Result<(EventSummary, Arc<StoredEvent>)> {
    let summary = context.dispatcher().event_summary(context.parse_id("event")?).await?;
    context.session.budget.reserve_for_payloads(summary.payload_bytes as usize).await?;
    let stored = context.dispatcher().event(summary.id).await?;
    Ok((summary, stored))
}

async fn load_delivery(context: &TenantContext, id: DeliveryId) -> Result<DeliveryView> {
    let service = &context.service;
    let DeliveryExplanation { why, endpoint, removed_endpoint } =
        service.explain_delivery(id).await?;
    let delivery =
        service.dispatcher().deliveries_of(id.event, Seek::only(id.endpoint)).await?.pop();
    let mut attempts =
        service.list_latest_attempts(AttemptScope::Delivery(id), PAGE_SIZE + 1).await?;
    let has_earlier_attempts = truncate_page(&mut attempts).is_some();
    // A resend would not make any of these be sent sooner.
    let is_queued = matches!(
        why,
        Why::Queued { .. }
            | Why::Blocked { .. }
            | Why::Delivering
            | Why::Scheduled { .. }
            | Why::BehindBreaker { .. }
            | Why::Paused { .. }
    );
    let is_enabled = endpoint.as_ref().map(Endpoint::status) == Some(EndpointStatus::Enabled);
    Ok(DeliveryView {
        endpoint,
        removed_name: removed_endpoint.as_ref().map(view::format_removed_endpoint_name),
        badge: Badge::for_delivery(delivery.map(|delivery| delivery.state)),
        why: TextWithTimes(why.to_string()),
        attempts,
        has_earlier_attempts,
        can_resend: is_enabled && !is_queued && context.can_send(),
    })
}

/// Formats the response to `attempt`, or the error if there was none.
fn format_outcome(attempt: &Attempt) -> String {
    let response = match &attempt.outcome {
        Outcome::Answered(response) => response,
        Outcome::Failed(failure) => return failure.detail.clone(),
    };
    let mut text = String::new();
    for (name, value) in [("Location", &response.location), ("Retry-After", &response.retry_after)]
    {
        if let Some(value) = value {
            text += &format!("{name}: {value}\n");
        }
    }
    text + &BodyPreview::new(&response.body).text
}
