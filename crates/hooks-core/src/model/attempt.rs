//! The record of one request.

use std::time::Duration;

use crate::{AttemptId, DeliveryId, Outcome, Timestamp};

/// One request made for a delivery. Each delivery in a batch has its own attempt.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Attempt {
    /// The attempt's id.
    pub id: AttemptId,
    /// The delivery that the request was made for.
    pub delivery: DeliveryId,
    /// The time at which the request started.
    pub at: Timestamp,
    /// The duration of the request, in whole microseconds.
    pub duration: Duration,
    /// The status and the start of the response body, or the reason for having no response.
    pub outcome: Outcome,
    /// Whether a resend or replay caused the attempt, rather than the retry schedule.
    pub manual: bool,
    /// The [`url_version`](crate::Endpoint::url_version) that the request was sent to. `None` for
    /// an attempt made by version 0.1.
    pub url_version: Option<u32>,
}
