//! The status of the server and its endpoints, and explanations of deliveries.

use std::time::Duration;

use axum::extract::{Path, State};
use hooks_dispatch::Error::{UnknownEndpoint, UnknownTenant};
use hooks_dispatch::{
    AttemptScope, Backlog, DeliveryId, DeliveryStats, Dispatcher, Endpoint, EndpointId,
    EndpointStatus, Why,
};

use super::paths::PathIds;
use crate::health::sum_recent_activity;
use crate::http::{Json, Paging, Result};
use crate::server::Server;
use crate::service::{Caller, DeliveryExplanation, TenantService};
use crate::wire::{
    BacklogOut, BreakerOut, DeliveryStatsOut, EndpointHealthOut, EndpointStatusOut, List,
    StatusOut, Time, WhyOut,
};

const MAX_FAILING_ENDPOINTS: usize = 20;

pub(super) async fn get_status(
    caller: Caller,
    State(server): State<Server>,
) -> Result<Json<StatusOut>> {
    let dispatcher = server.dispatcher();
    let mut troubled_endpoints = Vec::new();
    for endpoint in dispatcher.operator().troubled_endpoints(MAX_FAILING_ENDPOINTS).await? {
        match load_health(&dispatcher.tenant(endpoint.tenant), &caller, &endpoint).await {
            Err(UnknownTenant(_) | UnknownEndpoint(_)) => {}
            health => troubled_endpoints.push(health?),
        }
    }
    let DeliveryStats { delivered, failed, failed_attempts } =
        sum_recent_activity(dispatcher, Duration::from_hours(1)).await?;
    Ok(Json(StatusOut {
        version: env!("CARGO_PKG_VERSION").to_owned(),
        backlog: dispatcher.operator().backlog().await?.into(),
        last_hour: DeliveryStatsOut { delivered, failed, failed_attempts },
        troubled_endpoints,
    }))
}

pub(super) async fn get_endpoint_health(
    tenant: TenantService,
    Path(ids): Path<PathIds>,
) -> Result<Json<EndpointHealthOut>> {
    let id = tenant.resolve_endpoint(&ids.endpoint_id).await?;
    let endpoint = tenant.dispatcher().endpoint(id).await?;
    Ok(Json(load_health(tenant.dispatcher(), tenant.caller(), &endpoint).await?))
}

pub(super) async fn reset_breaker(
    tenant: TenantService,
    Path(ids): Path<PathIds>,
) -> Result<Json<EndpointHealthOut>> {
    let endpoint = tenant.reset_breaker(tenant.resolve_endpoint(&ids.endpoint_id).await?).await?;
    Ok(Json(load_health(tenant.dispatcher(), tenant.caller(), &endpoint).await?))
}

async fn load_health(
    tenant: &Dispatcher,
    caller: &Caller,
    endpoint: &Endpoint,
) -> hooks_dispatch::Result<EndpointHealthOut> {
    let health = &endpoint.health;
    let blocked_until = health.blocked_until();
    Ok(EndpointHealthOut {
        app_id: endpoint.tenant.to_string(),
        endpoint_id: endpoint.id.to_string(),
        url: caller.format_display_url(&endpoint.config.url),
        state: match endpoint.status() {
            EndpointStatus::Enabled => EndpointStatusOut::Enabled,
            EndpointStatus::Disabled => EndpointStatusOut::Disabled,
            EndpointStatus::Unavailable { .. } => EndpointStatusOut::Unavailable,
        },
        breaker: if health.is_open() { BreakerOut::Open } else { BreakerOut::Closed },
        consecutive_failures: health.consecutive_failures(),
        failing_since: health.run.map(|run| Time(run.since)),
        held_until: if blocked_until > tenant.now() { Some(Time(blocked_until)) } else { None },
        backlog: tenant.backlog(endpoint.id).await?.into(),
    })
}

impl From<Backlog> for BacklogOut {
    fn from(Backlog { unfinished, oldest_due, oldest_due_capped }: Backlog) -> Self {
        let oldest_due_seconds = oldest_due.map(|age| age.as_secs_f64());
        Self { count: unfinished, oldest_due_seconds, oldest_due_capped }
    }
}

pub(super) async fn explain_delivery(
    tenant: TenantService,
    Path(ids): Path<PathIds>,
) -> Result<Json<WhyOut>> {
    load_explanation(&tenant, ids.resolve_delivery(&tenant).await?).await.map(Json)
}

/// Explains the message for each of the application's endpoints, whether or not it was sent there,
/// and for each deleted endpoint that it was published for.
pub(super) async fn explain_message(
    tenant: TenantService,
    Path(ids): Path<PathIds>,
    paging: Paging<EndpointId>,
) -> Result<Json<List<WhyOut>>> {
    let event = tenant.resolve_event(&ids.msg_id).await?;
    // An unknown message is a 404 even if there are no endpoints.
    tenant.dispatcher().event_summary(event).await?;
    let read_entries = async |seek| {
        let endpoints = tenant.dispatcher().list_relevant_endpoints(event, seek).await?;
        Ok(endpoints.into_iter().map(|id| (id, Some(id))).collect())
    };
    let page = paging.read_page(read_entries).await?;
    let load_entry = |endpoint| load_explanation(&tenant, DeliveryId { event, endpoint });
    page.map_entries(load_entry).await.map(Json)
}

async fn load_explanation(tenant: &TenantService, id: DeliveryId) -> Result<WhyOut> {
    let DeliveryExplanation { why, endpoint, removed_endpoint } =
        tenant.explain_delivery(id).await?;
    let latest_url = endpoint.map(|endpoint| endpoint.config.url);
    let latest_url = latest_url.or(removed_endpoint.map(|removed| removed.url));
    let mut url = latest_url.map(|url| tenant.caller().format_display_url(&url));
    if matches!(why, Why::Delivered { .. } | Why::Failed { .. })
        && let Some(last) = tenant.list_latest_attempts(AttemptScope::Delivery(id), 1).await?.pop()
    {
        url = last.url;
    }
    Ok(WhyOut {
        msg_id: id.event.to_string(),
        endpoint_id: id.endpoint.to_string(),
        url: url.unwrap_or_default(),
        code: get_why_code(&why).to_owned(),
        explanation: why.to_string(),
    })
}

fn get_why_code(why: &Why) -> &'static str {
    match why {
        Why::Delivered { .. } => "delivered",
        Why::Failed { .. } => "failed",
        Why::Queued { .. } => "queued",
        Why::Blocked { .. } => "blocked",
        Why::Delivering => "delivering",
        Why::Scheduled { .. } => "scheduled",
        Why::Retrying { .. } => "retrying",
        Why::BehindBreaker { .. } => "behind_breaker",
        Why::Paused { .. } => "paused",
        Why::Held | Why::HeldAfterGone { .. } => "held",
        Why::Ending { .. } => "ending",
        Why::RegisteredLater { .. } => "registered_later",
        Why::RemovedEarlier { .. } => "removed_earlier",
        Why::NotSelected => "not_selected",
        Why::Unreadable => "unreadable",
        Why::FilteredOut => "filtered_out",
        Why::FilterFalse => "filter_false",
        Why::FilterError { .. } => "filter_error",
        Why::Disabled => "disabled",
        Why::Unavailable { .. } => "unavailable",
        Why::Missed => "missed",
        _ => "other",
    }
}
