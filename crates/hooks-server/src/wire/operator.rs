//! The status of the server, its endpoints and their deliveries.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::common::Time;

/// The status of the whole server.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct StatusOut {
    /// The server's version.
    pub version: String,
    /// All unfinished deliveries.
    pub backlog: BacklogOut,
    /// The delivery counts of the last hour.
    pub last_hour: DeliveryStatsOut,
    /// Up to 20 endpoints whose last attempt failed, those with the most consecutive failures
    /// first.
    pub troubled_endpoints: Vec<EndpointHealthOut>,
}

/// Unfinished deliveries.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct BacklogOut {
    /// The number of deliveries, whether due or not.
    pub count: u64,
    /// The seconds for which the oldest due delivery has been due.
    pub oldest_due_seconds: Option<f64>,
    /// Whether that age is a lower bound, because too many endpoints have work to inspect each.
    pub oldest_due_capped: bool,
}

/// The delivery counts of a time range.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(rename = "TallyOut")]
pub struct DeliveryStatsOut {
    /// Deliveries that got a 2xx.
    pub delivered: u64,
    /// Deliveries that were dropped or dead-lettered.
    pub failed: u64,
    /// Attempts that got no 2xx.
    pub failed_attempts: u64,
}

/// The health of one endpoint.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct EndpointHealthOut {
    /// The application's id.
    pub app_id: String,
    /// The endpoint's id.
    pub endpoint_id: String,
    /// The endpoint's URL, without any user name or password.
    pub url: String,
    /// Whether the endpoint receives deliveries.
    pub state: EndpointStatusOut,
    /// The state of the circuit breaker.
    pub breaker: BreakerOut,
    /// Failed attempts since the last success.
    pub consecutive_failures: u32,
    /// The end time of the first of the consecutive failures.
    pub failing_since: Option<Time>,
    /// Nothing is sent before this time, because of the breaker, a `Retry-After` or the rate limit.
    pub held_until: Option<Time>,
    /// The endpoint's unfinished deliveries.
    pub backlog: BacklogOut,
}

/// Whether an endpoint receives deliveries.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[schemars(rename = "EndpointState")]
pub enum EndpointStatusOut {
    /// The endpoint receives deliveries.
    Enabled,
    /// A user disabled the endpoint.
    Disabled,
    /// The endpoint responded with 410 or failed for too long, and stays off until it is enabled.
    Unavailable,
}

/// The state of an endpoint's circuit breaker.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum BreakerOut {
    /// Requests are sent normally.
    Closed,
    /// Only probes are sent.
    Open,
}

/// The state of a message at one endpoint, and its cause.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct WhyOut {
    /// The message's id.
    pub msg_id: String,
    /// The endpoint's id.
    pub endpoint_id: String,
    /// The URL of the last attempt if the delivery has ended, and else the endpoint's latest. It
    /// has no user name or password, and is empty if it is unknown.
    pub url: String,
    /// A machine-readable code, such as `delivered`, `retrying` or `filtered_out`.
    pub code: String,
    /// A human-readable explanation.
    pub explanation: String,
}
