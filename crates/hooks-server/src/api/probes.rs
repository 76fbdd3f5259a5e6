//! Liveness, readiness and metrics.

use axum::extract::State;
use axum::http::StatusCode;
use axum::response::NoContent;
#[cfg(feature = "prometheus")]
use metrics::gauge;

use crate::http::{ApiError, PrometheusText, Result};
use crate::server::Server;
use crate::service::Caller;

/// Succeeds while the process runs, regardless of the store.
pub(super) async fn check_liveness() -> Result<NoContent> {
    Ok(NoContent)
}

pub(super) async fn check_readiness(State(server): State<Server>) -> Result<NoContent> {
    let make_error = |code, detail| ApiError::new(StatusCode::SERVICE_UNAVAILABLE, code, detail);
    let Some(is_active) = is_any_worker_active(&server).await else {
        return Err(make_error("store_unavailable", "the store failed or timed out"));
    };
    // One slow endpoint can have old deliveries due while workers run, so age alone is no stall.
    if !is_active
        && let Some(limit) = server.settings().stall_limit
        && let Some(backlog) =
            server.api_state().health_cache.get_backlog(server.dispatcher()).await
        && backlog.oldest_due > Some(limit)
    {
        return Err(make_error("stalled", "deliveries are due and no worker is attempting any"));
    }
    Ok(NoContent)
}

pub(super) async fn get_metrics_with_token(
    _: Caller,
    server: State<Server>,
) -> Result<PrometheusText> {
    get_metrics(server).await
}

pub(super) async fn get_metrics(State(server): State<Server>) -> Result<PrometheusText> {
    #[cfg(feature = "prometheus")]
    if let Some(metrics) = &server.settings().metrics {
        update_gauges(&server).await;
        return Ok(PrometheusText(metrics.render_text()));
    }
    #[cfg(not(feature = "prometheus"))]
    drop(server);
    Err(ApiError::not_found("metrics are not configured on this server"))
}

#[cfg(feature = "prometheus")]
async fn update_gauges(server: &Server) {
    let get_backlog = server.api_state().health_cache.get_backlog(server.dispatcher());
    let (is_active, backlog) = tokio::join!(is_any_worker_active(server), get_backlog);
    gauge!("hooks_store_up").set(u8::from(is_active.is_some()));
    // After a failed read, NaN replaces the previous values, which would look current.
    let count = backlog.map(|backlog| backlog.unfinished as f64);
    let age = backlog.map(|backlog| backlog.oldest_due.unwrap_or_default().as_secs_f64());
    gauge!("hooks_backlog_deliveries").set(count.unwrap_or(f64::NAN));
    gauge!("hooks_oldest_due_seconds").set(age.unwrap_or(f64::NAN));
}

async fn is_any_worker_active(server: &Server) -> Option<bool> {
    let window = server.settings().stall_limit.unwrap_or_default();
    server.api_state().health_cache.is_active(server.dispatcher(), window).await
}
