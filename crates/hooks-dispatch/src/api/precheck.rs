//! Routing an event without publishing it.

use std::sync::Arc;

use hooks_core::{EndpointId, Event, FilterMiss, StoredEvent};

use crate::publish::batch::EventList;
use crate::publish::router::EndpointSelector;
use crate::{Dispatcher, Result};

/// The result of [`Dispatcher::precheck`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Precheck {
    /// The endpoints that the event would go to, in order of id.
    pub endpoints: Vec<EndpointId>,
    /// Whether the payload filter of another endpoint failed. If the event's payload was empty, that
    /// endpoint may get an event with the real one.
    pub has_filter_errors: bool,
}

impl Dispatcher {
    /// Returns the endpoints that [`publish`](Self::publish) would send `event` to. It stores
    /// nothing.
    ///
    /// ```
    /// # use hooks_dispatch::{EndpointConfig, Event, testing::TestKit};
    /// # #[tokio::main] async fn main() -> Result<(), hooks_dispatch::Error> {
    /// # let dispatcher = TestKit::new().await?.dispatcher;
    /// let orders = EndpointConfig::new("https://example.com/hooks")?.event_types(["order.*"]);
    /// dispatcher.register(orders).await?;
    /// assert!(dispatcher.precheck(Event::new("user.created", "")).await?.endpoints.is_empty());
    /// # Ok(()) }
    /// ```
    pub async fn precheck(&self, event: Event) -> Result<Precheck> {
        event.check(self.shared.config.payload_limit)?;
        // No append follows that would detect stale routes, so they are always refreshed.
        let tenant = self.tenant_id().await?;
        let routes = self.shared.route_cache.refresh_routes(self.requester(), &[tenant]).await?;
        let routes = routes.into_iter().find(|routes| !routes.is_removed());
        let routes = routes.ok_or_else(|| self.unknown_tenant())?;

        let created_at = self.now();
        let id = self.shared.ids.lock().event(created_at);
        let events = EventList::from([Arc::new(StoredEvent { id, tenant, created_at, event })]);
        let mut routed = self.route_events(routes, events, EndpointSelector::Subscribers).await?;
        let routed = routed.pop().expect("there is a result for each event");
        let mut misses = routed.routing.filter_misses.iter();
        let has_filter_errors = misses.any(|range| range.miss != FilterMiss::False);
        Ok(Precheck { endpoints: routed.endpoints, has_filter_errors })
    }
}
