//! Status badges, and the summary of an endpoint's health.

use askama::Template;
use askama::filters::HtmlSafe;
use hooks_dispatch::{
    DeliveryState, Endpoint, EndpointStatus, FailureKind, Outcome, Task, TaskStatus, Timestamp,
    UnavailableReason,
};

use super::text::TextWithTimes;

#[derive(Template)]
#[template(ext = "html", source = r#"<span class="badge {{ css_class }}">{{ label }}</span>"#)]
pub(crate) struct Badge {
    pub(crate) css_class: &'static str,
    label: String,
}

impl HtmlSafe for Badge {}

impl Badge {
    pub(crate) fn new(css_class: &'static str, label: impl Into<String>) -> Self {
        Self { css_class, label: label.into() }
    }

    pub(crate) fn for_endpoint(endpoint: &Endpoint) -> Self {
        match endpoint.status() {
            EndpointStatus::Disabled => Self::new("idle", "Disabled"),
            EndpointStatus::Unavailable { .. } => Self::new("bad", "Unavailable"),
            _ if endpoint.health.is_open() => Self::new("bad", "Down"),
            _ if endpoint.health.consecutive_failures() > 0 => Self::new("warn", "Failing"),
            EndpointStatus::Enabled => Self::new("good", "Healthy"),
        }
    }

    pub(crate) fn for_delivery(state: Option<DeliveryState>) -> Self {
        match state {
            None => Self::new("idle", "Not sent"),
            Some(DeliveryState::Delivered { .. }) => Self::new("good", "Delivered"),
            Some(DeliveryState::Retrying { .. }) => Self::new("warn", "Retrying"),
            Some(state) if state.has_ended() => Self::new("bad", "Failed"),
            Some(_) => Self::new("warn", "Waiting"),
        }
    }

    pub(crate) fn for_task(task: &Task) -> Self {
        match task.status {
            TaskStatus::Running => Self::new("warn", "Running"),
            TaskStatus::Finished => Self::new("good", "Finished"),
            TaskStatus::Stopped => Self::new("idle", "Stopped"),
            _ => Self::new("bad", "Endpoint lost"),
        }
    }

    pub(crate) fn for_outcome(outcome: &Outcome) -> Self {
        let label = match outcome {
            Outcome::Answered(response) => {
                let reason = response.status.canonical_reason().unwrap_or_default();
                format!("{} {reason}", response.status.as_u16())
            }
            Outcome::Failed(failure) => String::from(match failure.kind {
                FailureKind::Timeout => "Timed out",
                FailureKind::Dns => "No permitted address",
                FailureKind::Blocked => "Address not allowed",
                FailureKind::Connect => "No connection",
                FailureKind::Tls => "TLS failed",
                FailureKind::Protocol => "Invalid response",
                FailureKind::Transformation => "Transformation failed",
                FailureKind::Authentication => "Authentication failed",
                _ => "Not sent",
            }),
        };
        Self::new(if outcome.is_success() { "good" } else { "bad" }, label)
    }
}

/// Returns text such as "10 failures in a row; next try at 14:02; 312 waiting."
pub(crate) fn summarize_health(
    endpoint: &Endpoint,
    backlog_count: Option<u64>,
    now: Timestamp,
) -> TextWithTimes {
    let status = endpoint.status();
    let health = &endpoint.health;
    let mut parts = vec![match (status, health.consecutive_failures()) {
        (EndpointStatus::Disabled, _) => "It gets no new events until it is enabled".into(),
        (EndpointStatus::Unavailable { since, reason }, _) => {
            let cause = match reason {
                UnavailableReason::Gone => "responded with 410 Gone",
                UnavailableReason::Failing => "kept failing",
            };
            format!("It {cause}, so sending stopped at {since}; fix it, then enable it")
        }
        (EndpointStatus::Enabled, 0) => "Ready for events".into(),
        (EndpointStatus::Enabled, 1) => "The last attempt failed".into(),
        (EndpointStatus::Enabled, failures) => format!("{failures} failures in a row"),
    }];
    if status == EndpointStatus::Enabled && health.blocked_until() > now {
        parts.push(format!("next try at {}", health.blocked_until()));
    }
    parts.extend(backlog_count.map(|count| match count {
        0 => "nothing waiting".into(),
        _ => format!("{count} waiting"),
    }));
    TextWithTimes(parts.join("; ") + ".")
}
