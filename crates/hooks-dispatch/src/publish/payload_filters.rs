//! Checks payload filters when they are set, and evaluates expensive ones in the tenant's turns.

use std::sync::Arc;

use hooks_core::policy::payload_filter::{
    FilterTable, MAX_TENANT_FILTER_BYTES, estimate_compiled_bytes,
};
use hooks_core::{Endpoint, FilterEngine, InvalidInput, RouteTarget, TenantId};
use hooks_store::RoutedEvent;
use tokio::sync::OwnedMutexGuard;

use super::batch::EventList;
use super::route_table::is_uncached;
use crate::{Dispatcher, Error, Result};

/// Filters that are certain to take at most this many steps, which is one to three milliseconds,
/// run on the runtime's threads.
pub(super) const MAX_INLINE_STEPS: usize = 32_000;
/// A turn on a blocking thread ends with the event at which it has taken this many steps.
pub(crate) const MAX_TURN_STEPS: usize = 250_000;

impl Dispatcher {
    /// Returns the engine for the filters of `tenant`, or the error of a node that has none.
    pub(crate) fn get_filter_engine(&self, tenant: TenantId) -> Result<Arc<dyn FilterEngine>> {
        self.shared.config.filter_engine.clone().ok_or(Error::NoFilterEngine(tenant))
    }

    /// Applies the filters of `table` to `events`, outside the runtime's threads.
    pub(super) async fn run_filters(
        &self,
        table: FilterTable,
        events: EventList<RoutedEvent>,
    ) -> Result<EventList<RoutedEvent>> {
        let Some(first) = events.first() else { return Ok(events) };
        let engine = self.get_filter_engine(first.event.tenant)?;
        let table = Arc::new(table);
        let mut filtered = EventList::new();
        let mut remaining = events.into_iter();
        while remaining.len() > 0 {
            let engine = engine.clone();
            let table = table.clone();
            let run_turn = move || {
                let mut steps = 0;
                while steps < MAX_TURN_STEPS
                    && let Some(mut routed) = remaining.next()
                {
                    steps += apply_filters(&table, &*engine, &mut routed);
                    filtered.push(routed);
                }
                (filtered, remaining)
            };
            (filtered, remaining) = self.resources().run_blocking(self.share_key(), run_turn).await;
        }
        Ok(filtered)
    }

    /// Checks that this node's engine compiles `expression`.
    pub(crate) async fn check_filter_expression(&self, expression: &str) -> Result<()> {
        let Some(engine) = self.shared.config.filter_engine.clone() else {
            let rule = "be absent, because the dispatcher has no engine for it: pass \
                        `hooks_cel::Cel` to `Builder::filter_engine`";
            return Err(InvalidInput::Field { field: "payload filter", rule, actual: None }.into());
        };
        let expression = expression.to_owned();
        let compile = move || engine.compile(&expression).map(drop);
        Ok(self.resources().run_blocking(self.share_key(), compile).await?)
    }

    /// Checks that the filter of `endpoint` fits in its tenant's limit, in place of the stored one.
    /// Until the result is dropped, no other call on this node passes the check for that tenant.
    pub(crate) async fn reserve_filter_memory(
        &self,
        endpoint: &Endpoint,
    ) -> Result<Option<OwnedMutexGuard<()>>> {
        let Some(expression) = &endpoint.config.payload_filter else { return Ok(None) };
        let cache = &self.shared.route_cache;
        let lock = cache.lock_scan(endpoint.tenant).await;
        let mut total_bytes = estimate_compiled_bytes(expression);
        let mut uncached = Vec::new();
        for routes in cache.refresh_routes(self.requester(), &[endpoint.tenant]).await? {
            for (&id, target) in routes.endpoints.iter().filter(|(id, _)| **id != endpoint.id) {
                total_bytes += target.payload_filter_bytes();
                if is_uncached(target) {
                    uncached.push((routes.tenant, id));
                }
            }
        }
        while !uncached.is_empty() {
            let targets = cache.load_targets(self.requester(), &uncached).await?;
            uncached.drain(..targets.len());
            total_bytes += targets.iter().map(RouteTarget::payload_filter_bytes).sum::<usize>();
        }
        if total_bytes > MAX_TENANT_FILTER_BYTES {
            let rule = "fit in the 16 MiB that all filters of a tenant may take when compiled \
                        (shorten or remove some)";
            return Err(InvalidInput::from_size("payload filter", rule, total_bytes).into());
        }
        Ok(Some(lock))
    }
}

/// Applies the filters of `table` to `routed`, and returns the steps that they took.
pub(super) fn apply_filters(
    table: &FilterTable,
    engine: &dyn FilterEngine,
    routed: &mut RoutedEvent,
) -> usize {
    table.apply_filters(engine, &routed.event.event, &mut routed.endpoints, &mut routed.routing)
}
