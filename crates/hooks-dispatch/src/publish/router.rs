//! Finds the endpoints that get an event.
//!
//! Usually that is a loop over cached filters. If it is expensive it runs outside the runtime's
//! threads, and endpoints that are not cached are read in pages, all in the tenant's own turns.

use std::collections::BTreeSet;
use std::sync::Arc;

use hooks_core::policy::payload_filter::FilterTable;
use hooks_core::{
    Audience, Endpoint, EndpointId, RouteTarget, Routes, Routing, SkipReason, StoredEvent,
};
use hooks_store::RoutedEvent;

use super::batch::{EventList, count_topic_bytes};
use super::payload_filters::{MAX_INLINE_STEPS, apply_filters};
use super::route_cache::RoutesVersion;
use super::route_table::{CachedRoutes, is_uncached};
use crate::endpoint_reader::EndpointLookup;
use crate::{Dispatcher, Error, Result};

/// Matching costs about the bytes of the routes, for each event and for each this many bytes of its
/// topics.
const TOPIC_BYTES_PER_MATCH: usize = 16;
/// Matching this takes about a millisecond.
const MAX_INLINE_MATCH_BYTES: usize = 16 << 20;

type Predicate<'a> = &'a (dyn Fn(&Endpoint) -> bool + Sync);
type StoredEvents = EventList<Arc<StoredEvent>>;

/// Selects the endpoints of a tenant that an event is published for.
#[derive(Clone, Copy)]
pub(crate) enum EndpointSelector<'a> {
    /// The endpoints whose filter matches.
    Subscribers,
    /// The endpoints whose filter matches, and for which the predicate returns true.
    Where(Predicate<'a>),
    /// One endpoint, which must be enabled, regardless of its filter.
    Only(EndpointId, Audience),
}

impl Dispatcher {
    /// This tenant's routes: the cached ones, unless those are the ones known to be `stale`.
    pub(crate) async fn get_routes(&self, stale: Option<RoutesVersion>) -> Result<CachedRoutes> {
        match self.shared.route_cache.get_cached_routes(&self.scope, stale) {
            Some(routes) => Ok(routes),
            None => Box::pin(self.load_routes(stale)).await,
        }
    }

    async fn load_routes(&self, stale: Option<RoutesVersion>) -> Result<CachedRoutes> {
        let cache = &self.shared.route_cache;
        if let Some(routes) = cache.load_routes(&self.scope, stale).await? {
            return Ok(routes);
        }
        // This creates the default tenant on its first use.
        self.tenant_id().await?;
        cache.load_routes(&self.scope, stale).await?.ok_or_else(|| self.unknown_tenant())
    }

    /// Routes `events`, which belong to this tenant, by `routes` or by newer ones.
    pub(crate) async fn route_events(
        &self,
        routes: CachedRoutes,
        events: StoredEvents,
        selector: EndpointSelector<'_>,
    ) -> Result<EventList<RoutedEvent>> {
        match selector {
            EndpointSelector::Subscribers => match self.try_route_inline(&routes, events) {
                Ok(routed) => Ok(routed),
                Err(events) => Box::pin(self.route_to_subscribers(routes, events)).await,
            },
            EndpointSelector::Where(predicate) => {
                Box::pin(self.route_by_predicate(routes, events, predicate)).await
            }
            EndpointSelector::Only(endpoint, audience) => {
                Box::pin(self.route_to_endpoint(routes, events, endpoint, audience)).await
            }
        }
    }

    /// Routes `events` to their subscribers if that needs no read and little CPU time. Otherwise
    /// returns them.
    pub(crate) fn try_route_inline(
        &self,
        routes: &CachedRoutes,
        events: StoredEvents,
    ) -> Result<EventList<RoutedEvent>, StoredEvents> {
        if !routes.is_complete() || !is_cheap_to_match(routes, &events) {
            return Err(events);
        }
        if !routes.has_payload_filters() {
            return Ok(match_events(routes, events));
        }
        let Some(engine) = self.shared.config.filter_engine.as_deref() else { return Err(events) };
        let filters = FilterTable::new(routes);
        let unrouted = events.iter().map(|stored| &stored.event);
        if !filters.is_within_steps(engine, unrouted, MAX_INLINE_STEPS) {
            return Err(events);
        }
        let mut routed_events = match_events(routes, events);
        for routed in &mut routed_events {
            apply_filters(&filters, engine, routed);
        }
        Ok(routed_events)
    }

    async fn route_to_subscribers(
        &self,
        mut routes: CachedRoutes,
        events: StoredEvents,
    ) -> Result<EventList<RoutedEvent>> {
        if routes.has_payload_filters() && self.shared.config.filter_engine.is_none() {
            // The call fails before the store could report that the filters have been removed.
            let cache = &self.shared.route_cache;
            let refreshed = cache.refresh_routes(self.requester(), &[routes.tenant]).await?;
            routes = refreshed.into_iter().next().unwrap_or(routes);
        }
        let mut filters = FilterTable::default();
        let routed_events = self.match_subscribers(routes, events, &mut filters).await?;
        if !filters.has_filters() {
            return Ok(routed_events);
        }
        self.run_filters(filters, routed_events).await
    }

    /// Routes `events` by their types and topics, and adds the tenant's endpoints to `filters`.
    async fn match_subscribers(
        &self,
        routes: CachedRoutes,
        events: StoredEvents,
        filters: &mut FilterTable,
    ) -> Result<EventList<RoutedEvent>> {
        if routes.is_complete() {
            if routes.has_payload_filters() {
                filters.add_routes(&routes);
            }
            return Ok(self.run_matching(routes, events).await);
        }
        let cache = &self.shared.route_cache;
        let tenant = routes.tenant;
        // Routes are dropped before each long wait, so that their eviction frees their memory.
        drop(routes);
        let lock = cache.lock_scan(tenant).await;
        // The previous holder of the lock has usually cached the rest.
        let routes = cache.load_routes(&tenant.into(), None).await?;
        let routes = routes.unwrap_or_else(|| CachedRoutes::new(Routes::removed(tenant)));
        filters.add_routes(&routes);
        if routes.is_complete() {
            drop(lock);
            return Ok(self.run_matching(routes, events).await);
        }
        let uncached = routes.endpoints.iter().filter(|(_, target)| is_uncached(target));
        let ids = Vec::from_iter(uncached.map(|(id, _)| (tenant, *id)));
        let template = routes.with_endpoints(Default::default());
        let mut routed_events = self.run_matching(routes, events.clone()).await;

        let mut remaining = &ids[..];
        while !remaining.is_empty() {
            let targets = cache.load_targets(self.requester(), remaining).await?;
            let (page_ids, rest) = remaining.split_at(targets.len());
            remaining = rest;
            let page = page_ids.iter().map(|(_, id)| *id).zip(targets).collect();
            let page = CachedRoutes::new(template.with_endpoints(page));
            filters.add_routes(&page);
            let parts = self.run_matching(page, events.clone()).await;
            for (routed, part) in routed_events.iter_mut().zip(parts) {
                routed.endpoints.extend(part.endpoints);
                routed.routing.skipped.extend(part.routing.skipped);
            }
        }
        for routed in &mut routed_events {
            routed.endpoints.sort_unstable();
            routed.routing.skipped.sort_unstable_by_key(|(id, _)| *id);
        }
        Ok(routed_events)
    }

    /// Matches `events` against the cached endpoints of `routes`.
    async fn run_matching(
        &self,
        routes: CachedRoutes,
        events: StoredEvents,
    ) -> EventList<RoutedEvent> {
        if is_cheap_to_match(&routes, &events) {
            return match_events(&routes, events);
        }
        self.resources().run_blocking(self.share_key(), move || match_events(&routes, events)).await
    }

    async fn route_by_predicate(
        &self,
        routes: CachedRoutes,
        events: StoredEvents,
        predicate: Predicate<'_>,
    ) -> Result<EventList<RoutedEvent>> {
        let mut routed_events = self.route_to_subscribers(routes.clone(), events).await?;
        for routed in &mut routed_events {
            let RoutedEvent { revision, endpoints, routing, .. } = routed;
            // Whether an unreadable endpoint would have been selected is unknown.
            routing.skipped.retain(|(_, reason)| *reason != SkipReason::Unreadable);
            let mut selected = BTreeSet::new();
            let mut unread = Vec::new();
            for &id in endpoints.iter().chain(routing.skipped.iter().map(|(id, _)| id)) {
                let cached = match routes.endpoints.get(&id) {
                    Some(RouteTarget::Live(cached)) if routes.revision == *revision => {
                        cached.endpoint()
                    }
                    _ => None,
                };
                match cached {
                    Some(endpoint) if predicate(endpoint) => _ = selected.insert(id),
                    Some(_) => {}
                    None => unread.push((routes.tenant, id)),
                }
            }
            while !unread.is_empty() {
                let reader = &self.shared.endpoint_reader;
                let page =
                    reader.read_endpoints(self.requester(), &unread, |found, _| found).await?;
                unread.drain(..page.len());
                for lookup in page {
                    if let EndpointLookup::Found(endpoint) = lookup
                        && predicate(&endpoint)
                    {
                        selected.insert(endpoint.id);
                    }
                }
            }
            endpoints.retain(|id| selected.contains(id));
            routing.skipped.retain(|(id, _)| selected.contains(id));
            routing.filter_misses.clear();
            routing.audience = Audience::Selected;
        }
        Ok(routed_events)
    }

    async fn route_to_endpoint(
        &self,
        mut routes: CachedRoutes,
        events: StoredEvents,
        endpoint: EndpointId,
        audience: Audience,
    ) -> Result<EventList<RoutedEvent>> {
        if self.check_enabled(&routes, endpoint).await.is_err() {
            routes = self.get_routes(Some((routes.tenant, routes.revision))).await?;
            self.check_enabled(&routes, endpoint).await?;
        }
        let newest_endpoint = routes.newest_endpoint();
        let route_event = |stored: Arc<StoredEvent>| RoutedEvent {
            // The uid may name another tenant after the refresh.
            event: Arc::new(StoredEvent { tenant: routes.tenant, ..Arc::unwrap_or_clone(stored) }),
            revision: routes.revision,
            endpoints: vec![endpoint],
            routing: Routing { newest_endpoint, audience, ..Routing::default() },
        };
        Ok(events.into_iter().map(route_event).collect())
    }

    async fn check_enabled(&self, routes: &Routes, id: EndpointId) -> Result<()> {
        let mut target = routes.get_target(id);
        if is_uncached(&target) {
            let ids = [(routes.tenant, id)];
            target = self.shared.route_cache.load_targets(self.requester(), &ids).await?.remove(0);
        }
        match target {
            RouteTarget::Live(endpoint) if endpoint.is_enabled() => Ok(()),
            RouteTarget::Live(_) => Err(Error::NotEnabled(id)),
            RouteTarget::Unreadable(_) | RouteTarget::Uncached(_) => {
                Err(Error::Unreadable(id.to_string()))
            }
            RouteTarget::Removed => Err(Error::UnknownEndpoint(id)),
        }
    }
}

fn is_cheap_to_match(routes: &CachedRoutes, events: &[Arc<StoredEvent>]) -> bool {
    let topic_bytes: usize = events.iter().map(|stored| count_topic_bytes(&stored.event)).sum();
    let match_count = events.len() + topic_bytes / TOPIC_BYTES_PER_MATCH;
    routes.size_bytes().saturating_mul(match_count) <= MAX_INLINE_MATCH_BYTES
}

/// Routes each of `events` to the cached endpoints whose event types and topics match.
fn match_events(routes: &Routes, events: StoredEvents) -> EventList<RoutedEvent> {
    let route_event = |event: Arc<StoredEvent>| {
        let (endpoints, routing) = routes.route_event(&event.event);
        RoutedEvent { event, revision: routes.revision, endpoints, routing }
    };
    events.into_iter().map(route_event).collect()
}
