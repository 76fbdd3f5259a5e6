//! Applies payload filters to an event that was routed by its type and topics.

use std::sync::{Arc, OnceLock};

use crate::{
    CompiledFilter, EndpointId, Event, FilterEngine, FilterMiss, FilterMissRange, InvalidInput,
    RouteTarget, Routes, Routing,
};

/// The limit on the [estimated memory](estimate_compiled_bytes) of all filters of one tenant.
pub const MAX_TENANT_FILTER_BYTES: usize = 16 << 20;

/// A token compiles to about two nodes of a syntax tree.
const COMPILED_BYTES_PER_TOKEN: usize = 160;
const COMPILE_STEPS_PER_BYTE: usize = 16;

/// Returns the approximate memory of `expression` and its compiled form. It is known before the
/// filter is compiled, so that a cached endpoint's size never changes.
pub fn estimate_compiled_bytes(expression: &str) -> usize {
    let is_word = |c: char| c.is_alphanumeric() || c == '_';
    let word_count = expression.split(|c| !is_word(c)).filter(|word| !word.is_empty()).count();
    let is_symbol = |c: &char| !is_word(*c) && !c.is_whitespace() && !matches!(c, '"' | '\'' | ',');
    let token_count = word_count + expression.chars().filter(is_symbol).count();
    size_of::<CachedFilter>() + 4 * expression.len() + COMPILED_BYTES_PER_TOKEN * token_count
}

/// An endpoint's payload filter in the route cache. It is compiled when an event first needs it, so
/// a node that only delivers compiles none.
pub(crate) struct CachedFilter {
    expression: Box<str>,
    pub(crate) size_bytes: usize,
    compiled: OnceLock<Result<Box<dyn CompiledFilter>, InvalidInput>>,
}

impl CachedFilter {
    pub(crate) fn new(expression: &str) -> Self {
        let size_bytes = estimate_compiled_bytes(expression);
        Self { expression: expression.into(), size_bytes, compiled: OnceLock::new() }
    }

    fn get_or_compile(&self, engine: &dyn FilterEngine) -> Result<&dyn CompiledFilter, FilterMiss> {
        let compiled = self.compiled.get_or_init(|| engine.compile(&self.expression));
        compiled.as_deref().map_err(|error| FilterMiss::Error(error.to_string()))
    }
}

/// A tenant's endpoints in order of id, each with its payload filter if it has one.
#[derive(Default)]
pub struct FilterTable(Vec<(EndpointId, Option<Arc<CachedFilter>>)>);

impl FilterTable {
    /// Creates the table of the cached endpoints of `routes`.
    pub fn new(routes: &Routes) -> Self {
        let mut table = Self::default();
        table.add_routes(routes);
        table
    }

    /// Adds the cached endpoints of `routes`, none of which may be in the table.
    pub fn add_routes(&mut self, routes: &Routes) {
        for (&id, target) in &routes.endpoints {
            if let RouteTarget::Live(cached) = target {
                self.0.push((id, cached.payload_filter().cloned()));
            }
        }
        self.0.sort_by_key(|(id, _)| *id);
    }

    /// Returns whether any endpoint has a payload filter.
    pub fn has_filters(&self) -> bool {
        self.0.iter().any(|(_, filter)| filter.is_some())
    }

    /// Returns whether all filters are certain to take at most `max_steps` on all of `events`
    /// together. It compiles the filters that fit within those steps.
    pub fn is_within_steps<'a>(
        &self,
        engine: &dyn FilterEngine,
        events: impl Iterator<Item = &'a Event> + Clone,
        max_steps: usize,
    ) -> bool {
        let mut steps = 0_usize;
        for filter in self.0.iter().filter_map(|(_, filter)| filter.as_ref()) {
            if filter.compiled.get().is_none() {
                steps += COMPILE_STEPS_PER_BYTE * filter.expression.len();
            }
            if steps <= max_steps
                && let Ok(compiled) = filter.get_or_compile(engine)
            {
                let estimates = events.clone().map(|event| compiled.estimate_steps(event));
                steps = estimates.fold(steps, usize::saturating_add);
            }
            if steps > max_steps {
                return false;
            }
        }
        true
    }

    /// Removes the endpoints whose filter does not select `event` from `endpoints`, which is sorted,
    /// and records the reasons in `routing`. Returns the steps that the evaluation took.
    pub fn apply_filters(
        &self,
        engine: &dyn FilterEngine,
        event: &Event,
        endpoints: &mut Vec<EndpointId>,
        routing: &mut Routing,
    ) -> usize {
        let is_subscribed = |id: &EndpointId| endpoints.binary_search(id).is_ok();
        let subscribed = self.0.iter().filter(|(id, _)| is_subscribed(id));
        let filters = subscribed.filter_map(|(_, filter)| filter.as_ref());
        let filters =
            Vec::from_iter(filters.filter_map(|filter| filter.get_or_compile(engine).ok()));
        let evaluation = engine.evaluate(&filters, event);

        let mut results = evaluation.results.into_iter();
        let mut ranges = Vec::<FilterMissRange>::new();
        // Whether the last range can grow without covering an endpoint that did not subscribe.
        let mut is_range_open = false;
        let mut missed = Vec::new();
        for (id, filter) in &self.0 {
            if !is_subscribed(id) {
                is_range_open &= routing.get_skip_reason(*id).is_some();
                continue;
            }
            let Some(filter) = filter else { continue };
            let result = filter.get_or_compile(engine).and_then(|_| {
                let create_miss = || FilterMiss::Error("the engine returned no result".to_owned());
                results.next().unwrap_or_else(|| Err(create_miss()))
            });
            let Err(miss) = result else { continue };
            missed.push(*id);
            match ranges.last_mut() {
                Some(range) if is_range_open && range.miss == miss => range.last = *id,
                _ => ranges.push(FilterMissRange { first: *id, last: *id, miss }),
            }
            is_range_open = true;
        }
        endpoints.retain(|id| missed.binary_search(id).is_err());
        routing.filter_misses = ranges;
        evaluation.steps
    }
}

impl std::fmt::Debug for FilterTable {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("FilterTable").field("endpoint_count", &self.0.len()).finish()
    }
}
