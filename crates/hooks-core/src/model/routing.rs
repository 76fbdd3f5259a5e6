//! The record of how an event was routed. It is stored with the event, so that the reason why an
//! endpoint has no delivery does not depend on the endpoint's later settings.

use serde::{Deserialize, Serialize};

use crate::{EndpointId, FilterMiss, Timestamp};

/// The record of how an event was routed, excluding the endpoints that got a delivery.
///
/// An endpoint that has no delivery, is not in `skipped` or `filter_misses`, and is not newer than
/// `newest_endpoint` was outside the `audience`. That keeps the record small however many endpoints
/// a tenant has.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Routing {
    /// The highest id among the tenant's endpoints at the time, or 0 if it had none.
    pub newest_endpoint: EndpointId,
    /// The endpoints that the event was published for.
    pub audience: Audience,
    /// The endpoints in the audience that accepted no deliveries at the time, in order of id.
    pub skipped: Vec<(EndpointId, SkipReason)>,
    /// The endpoints whose payload filter did not select the event, in order of id.
    pub filter_misses: Vec<FilterMissRange>,
    /// When an event from the outbox was routed. Any other event is routed as it is published.
    pub routed_at: Option<Timestamp>,
}

/// Consecutive endpoints whose payload filters had the same result. The range does not apply to an
/// endpoint within it that got a delivery or was [skipped](Routing::skipped).
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FilterMissRange {
    /// The lowest id in the range.
    pub first: EndpointId,
    /// The highest id in the range.
    pub last: EndpointId,
    /// The result of the filters.
    pub miss: FilterMiss,
}

/// The endpoints that an event was published for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Audience {
    /// Every endpoint whose filter matches.
    #[default]
    Subscribers,
    /// Only the endpoints that the publisher selected.
    Selected,
    /// One endpoint, as a test.
    Test,
}

/// The reason why an endpoint in an event's audience got no delivery.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum SkipReason {
    /// The endpoint was disabled.
    Disabled,
    /// The endpoint was unavailable.
    Unavailable {
        /// The time at which the endpoint became unavailable.
        since: Timestamp,
    },
    /// The endpoint's stored record could not be decoded.
    Unreadable,
}

impl Routing {
    /// Returns the reason why `endpoint` was skipped, or `None` if it was not.
    pub fn get_skip_reason(&self, endpoint: EndpointId) -> Option<SkipReason> {
        let index = self.skipped.binary_search_by_key(&endpoint, |(id, _)| *id).ok()?;
        Some(self.skipped[index].1)
    }

    /// Returns the result of the payload filter of `endpoint`, which must have no delivery and no
    /// [skip reason](Self::get_skip_reason). Returns `None` if no filter was evaluated.
    pub fn get_filter_miss(&self, endpoint: EndpointId) -> Option<&FilterMiss> {
        let index = self.filter_misses.partition_point(|range| range.last < endpoint);
        let range = self.filter_misses.get(index)?;
        if range.first <= endpoint { Some(&range.miss) } else { None }
    }
}
