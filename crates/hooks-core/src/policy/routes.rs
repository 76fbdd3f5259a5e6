//! Routes an event to the endpoints of its tenant.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::filter_fingerprints::EventFingerprints;
use crate::{
    CachedEndpoint, EndpointId, EndpointStatus, Event, RecordVersion, Routing, SkipReason, TenantId,
};

/// The result of looking up an endpoint in its tenant's [`Routes`].
#[derive(Clone, Debug)]
pub enum RouteTarget {
    /// The endpoint exists.
    Live(Arc<CachedEndpoint>),
    /// The endpoint exists, but its record must be read from the store.
    Uncached(RecordVersion),
    /// The endpoint exists, but its record cannot be decoded.
    Unreadable(RecordVersion),
    /// The endpoint, or its tenant, was removed.
    Removed,
}

impl RouteTarget {
    /// The version of the endpoint's record, or `None` if it was removed.
    pub fn version(&self) -> Option<RecordVersion> {
        match self {
            Self::Live(cached) => Some(cached.version()),
            Self::Uncached(version) | Self::Unreadable(version) => Some(*version),
            Self::Removed => None,
        }
    }

    /// Returns a target that is equal to this one, and holds none of the endpoint's settings.
    #[must_use]
    pub fn to_uncached(&self) -> Self {
        self.version().map_or(Self::Removed, Self::Uncached)
    }

    /// The part of [`size_bytes`](Self::size_bytes) for a payload filter, or 0 if none is cached.
    pub fn payload_filter_bytes(&self) -> usize {
        match self {
            Self::Live(cached) => cached.payload_filter_bytes(),
            _ => 0,
        }
    }

    /// The approximate memory that the target takes in [`Routes::endpoints`].
    pub fn size_bytes(&self) -> usize {
        // The nodes of a B-tree that was filled in order are half empty.
        let entry_bytes = 2 * size_of::<(EndpointId, Self)>();
        match self {
            Self::Live(cached) => entry_bytes + cached.size_bytes(),
            _ => entry_bytes,
        }
    }
}

/// Two targets of an endpoint are equal if they describe the same write of its record.
impl PartialEq for RouteTarget {
    fn eq(&self, other: &Self) -> bool {
        self.version() == other.version()
    }
}

/// One tenant's endpoints as of one revision.
#[derive(Clone, Debug)]
pub struct Routes {
    /// The tenant's id.
    pub tenant: TenantId,
    /// The tenant's uid.
    pub uid: Option<String>,
    /// The tenant's revision, or `i64::MAX` if it was removed.
    pub revision: i64,
    /// The tenant's endpoints, by id.
    pub endpoints: BTreeMap<EndpointId, RouteTarget>,
}

impl Routes {
    /// Returns the routes of `tenant` after its removal.
    pub fn removed(tenant: TenantId) -> Self {
        Self { tenant, uid: None, revision: i64::MAX, endpoints: BTreeMap::new() }
    }

    /// Returns whether the tenant was removed.
    pub fn is_removed(&self) -> bool {
        self.revision == i64::MAX
    }

    /// Returns the same tenant and revision with other `endpoints`, such as a subset of these.
    #[must_use]
    pub fn with_endpoints(&self, endpoints: BTreeMap<EndpointId, RouteTarget>) -> Self {
        Self { tenant: self.tenant, uid: self.uid.clone(), revision: self.revision, endpoints }
    }

    /// The highest id of an endpoint, or 0 if there is none.
    pub fn newest_endpoint(&self) -> EndpointId {
        self.endpoints.keys().next_back().copied().unwrap_or_default()
    }

    /// Returns the enabled endpoints whose filter matches `event`, in order of id, and the record
    /// of why the others do not get it. The caller must read the
    /// [uncached](RouteTarget::Uncached) endpoints, and route `event` by them too. Then it must
    /// apply the [payload filters](super::payload_filter::FilterTable).
    pub fn route_event(&self, event: &Event) -> (Vec<EndpointId>, Routing) {
        let fingerprints = EventFingerprints::new(event);
        let mut routing = Routing { newest_endpoint: self.newest_endpoint(), ..Routing::default() };
        let mut endpoints = Vec::new();
        for (&id, target) in &self.endpoints {
            let status = match target {
                RouteTarget::Live(cached) if cached.matches_filter(&fingerprints) => {
                    cached.status()
                }
                RouteTarget::Unreadable(_) => {
                    routing.skipped.push((id, SkipReason::Unreadable));
                    continue;
                }
                _ => continue,
            };
            match status {
                EndpointStatus::Enabled => endpoints.push(id),
                EndpointStatus::Disabled => routing.skipped.push((id, SkipReason::Disabled)),
                EndpointStatus::Unavailable { since, .. } => {
                    routing.skipped.push((id, SkipReason::Unavailable { since }));
                }
            }
        }
        (endpoints, routing)
    }

    /// Looks up `endpoint`. An unknown id yields [`RouteTarget::Removed`].
    pub fn get_target(&self, endpoint: EndpointId) -> RouteTarget {
        self.endpoints.get(&endpoint).cloned().unwrap_or(RouteTarget::Removed)
    }
}
