//! Metrics, through the `metrics` facade, and logging. No label depends on users' data, so the
//! number of series is fixed.

use std::time::Duration;

use hooks_core::{FailureKind, Notice, Outcome};
use metrics::{Counter, Gauge, Histogram, counter, gauge, histogram};

/// Metric handles, bound to the recorder that is installed when the dispatcher is built.
pub(crate) struct Telemetry {
    pub(crate) published: Counter,
    pub(crate) delivered: Counter,
    dropped: Counter,
    dead_lettered: Counter,
    requests: [Counter; OUTCOME_LABELS.len()],
    request_seconds: Histogram,
    breakers_opened: Counter,
    store_errors: Counter,
    pub(crate) in_flight: Gauge,
    pub(crate) leases: Gauge,
    pub(crate) payload_bytes: Gauge,
}

const OUTCOME_LABELS: [&str; 7] = ["2xx", "3xx", "4xx", "5xx", "timeout", "no_answer", "not_sent"];

impl Telemetry {
    pub(crate) fn new() -> Self {
        let register_ended =
            |state: &'static str| counter!("hooks_deliveries_ended_total", "state" => state);
        Self {
            published: counter!("hooks_events_published_total"),
            delivered: register_ended("delivered"),
            dropped: register_ended("dropped"),
            dead_lettered: register_ended("dead_lettered"),
            requests: OUTCOME_LABELS
                .map(|outcome| counter!("hooks_requests_total", "outcome" => outcome)),
            request_seconds: histogram!("hooks_request_duration_seconds"),
            breakers_opened: counter!("hooks_breakers_opened_total"),
            store_errors: counter!("hooks_store_errors_total"),
            in_flight: gauge!("hooks_requests_in_flight"),
            leases: gauge!("hooks_endpoints_leased"),
            payload_bytes: gauge!("hooks_delivery_memory_bytes"),
        }
    }

    pub(crate) fn record_request(&self, outcome: &Outcome, duration: Duration) {
        let index = match (outcome.status(), outcome.failure()) {
            (Some(status), _) => usize::from(status.as_u16() / 100).clamp(2, 5) - 2,
            (_, Some(FailureKind::Timeout)) => 4,
            (
                _,
                Some(
                    FailureKind::Local | FailureKind::Transformation | FailureKind::Authentication,
                ),
            ) => 6,
            _ => 5,
        };
        self.requests[index].increment(1);
        self.request_seconds.record(duration);
        let status = outcome.status().map(|status| status.as_u16());
        tracing::debug!(status, failure = ?outcome.failure(), ?duration, "request ended");
    }

    pub(crate) fn record_notice(&self, notice: &Notice) {
        match notice {
            Notice::Dropped { .. } => self.dropped.increment(1),
            Notice::DeadLettered { .. } => self.dead_lettered.increment(1),
            Notice::BreakerOpened { .. } => self.breakers_opened.increment(1),
            Notice::StoreError { .. } => self.store_errors.increment(1),
            _ => {}
        }
        match notice {
            // The worker's `FailureLog` logs these, at a limited rate.
            Notice::Dropped { .. } | Notice::DeadLettered { .. } => {}
            Notice::BreakerClosed { .. } => tracing::info!(?notice),
            _ => tracing::warn!(?notice),
        }
    }
}
