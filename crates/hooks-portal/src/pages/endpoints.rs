//! The list of a tenant's endpoints, the page of one endpoint, and its actions.

use askama::Template;
use axum::Form;
use axum::extract::Query;
use hooks_dispatch::{
    Attempt, AttemptScope, DeliveryId, Endpoint, EndpointId, EndpointStatus, Page, Seek,
};
use hooks_server::service::{EndpointEditor, EventType, RedactedAttempt};
use serde::Deserialize;

use super::catalog::load_event_types;
use super::listing::{PAGE_SIZE, run_reads};
use crate::error::Result;
use crate::flash::FlashMessage;
use crate::layout::Section;
use crate::session::TenantContext;
use crate::view::{self, Badge, Chart, ChartQuery, TextWithTimes};

const MAX_RECENT_ATTEMPTS: usize = 8;

#[derive(Template)]
#[template(path = "endpoints.html")]
struct EndpointListPage<'a> {
    context: &'a TenantContext,
    /// Each endpoint with the summary of its health.
    rows: Vec<(Endpoint, TextWithTimes)>,
    next: Option<EndpointId>,
}

#[derive(Template)]
#[template(path = "endpoint.html")]
struct EndpointPage<'a> {
    context: &'a TenantContext,
    endpoint: &'a Endpoint,
    endpoint_path: String,
    is_enabled: bool,
    health_summary: TextWithTimes,
    chart: Chart,
    /// Each attempt with its event's type.
    attempts: Vec<(Attempt, String)>,
    event_types: Vec<EventType>,
}

#[derive(Deserialize)]
pub(crate) struct EndpointListQuery {
    after: Option<EndpointId>,
}

#[derive(Deserialize)]
pub(crate) struct TestEventForm {
    event_type: String,
}

pub(crate) async fn list_endpoints(
    context: TenantContext,
    Query(query): Query<EndpointListQuery>,
) -> Result {
    let seek = Seek { after: query.after, ..Seek::oldest(PAGE_SIZE) };
    let Page { items: endpoints, resume: next } =
        context.dispatcher().search_endpoints(seek).await?;
    let reads = endpoints.iter().map(|endpoint| load_health_summary(&context, endpoint));
    let summaries = run_reads(reads.collect()).await?;
    let rows = endpoints.into_iter().zip(summaries).collect();
    let page = EndpointListPage { context: &context, rows, next };
    Ok(context.render_page(Section::ENDPOINTS, "Endpoints", &page))
}

pub(crate) async fn show_endpoint(
    context: TenantContext,
    Query(ChartQuery { span }): Query<ChartQuery>,
) -> Result {
    let tenant = context.dispatcher();
    let endpoint = &context.load_endpoint().await?;
    let start = span.get_start_time(tenant.now());
    let series = tenant.activity(endpoint.id, span.period(), start).await?;
    // The types that the endpoint subscribes to come first.
    let mut event_types = load_event_types(&context).await?;
    let filter = &endpoint.config.filter;
    event_types.sort_by_key(|event_type| !filter.matches(&event_type.name, &filter.topics));
    let page = EndpointPage {
        context: &context,
        endpoint,
        endpoint_path: context.format_endpoint_path(endpoint.id),
        is_enabled: endpoint.status() == EndpointStatus::Enabled,
        health_summary: load_health_summary(&context, endpoint).await?,
        chart: Chart::new(span, &series),
        attempts: load_recent_attempts(&context, endpoint.id).await?,
        event_types,
    };
    Ok(context.render_page(Section::ENDPOINTS, &view::format_endpoint_name(endpoint), &page))
}

pub(crate) async fn disable_endpoint(context: TenantContext) -> Result {
    Ok(FlashMessage::Disabled.redirect_to(&set_disabled(&context, true).await?))
}

pub(crate) async fn enable_endpoint(context: TenantContext) -> Result {
    Ok(FlashMessage::Enabled.redirect_to(&set_disabled(&context, false).await?))
}

/// Updates the endpoint in the path, and returns the path of its page.
async fn set_disabled(context: &TenantContext, is_disabled: bool) -> Result<String> {
    let edit = |editor: &mut EndpointEditor| {
        editor.set_disabled(is_disabled);
        Ok(())
    };
    let endpoint = context.service.update_endpoint(context.parse_id("endpoint")?, edit).await?;
    Ok(context.format_endpoint_path(endpoint.id))
}

pub(crate) async fn remove_endpoint(context: TenantContext) -> Result {
    context.service.remove_endpoint(context.parse_id("endpoint")?).await?;
    Ok(FlashMessage::Removed.redirect_to(&format!("{}/endpoints", context.root)))
}

pub(crate) async fn reset_breaker(context: TenantContext) -> Result {
    let endpoint = context.service.reset_breaker(context.parse_id("endpoint")?).await?;
    Ok(FlashMessage::Reset.redirect_to(&context.format_endpoint_path(endpoint.id)))
}

pub(crate) async fn send_test_event(
    context: TenantContext,
    Form(form): Form<TestEventForm>,
) -> Result {
    let endpoint = context.parse_id("endpoint")?;
    let event = context.service.send_example(endpoint, &form.event_type, 0).await?;
    Ok(FlashMessage::Sent
        .redirect_to(&context.format_delivery_path(DeliveryId { event, endpoint })))
}

async fn load_health_summary(
    context: &TenantContext,
    endpoint: &Endpoint,
) -> Result<TextWithTimes> {
    let backlog = context.dispatcher().backlog(endpoint.id).await?;
    Ok(view::summarize_health(endpoint, Some(backlog.unfinished), context.dispatcher().now()))
}

async fn load_recent_attempts(
    context: &TenantContext,
    endpoint: EndpointId,
) -> Result<Vec<(Attempt, String)>> {
    let scope = AttemptScope::Endpoint(endpoint);
    let attempts = context.service.list_latest_attempts(scope, MAX_RECENT_ATTEMPTS).await?;
    let event_ids: Vec<_> = attempts.iter().map(|entry| entry.attempt.delivery.event).collect();
    let events = context.dispatcher().event_summaries(&event_ids).await?;
    let mut rows = Vec::new();
    for RedactedAttempt { attempt, .. } in attempts {
        if let Some(event) = events.iter().find(|event| event.id == attempt.delivery.event) {
            rows.push((attempt, event.event_type.clone()));
        }
    }
    Ok(rows)
}
