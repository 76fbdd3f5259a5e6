//! The read call, which fetches pages of queues, and the load call, which fetches their events.
//!
//! Each call has a bounded size, and tenants take turns to fill it.

use std::collections::BTreeSet;
use std::mem;
use std::sync::Arc;

use crate::fair_share::Turn;
use crate::queue::{QueueKind, QueueRead, QueuedDelivery};
use crate::scheduler::prefetch::MAX_BYTES_PER_LOAD;
use crate::scheduler::settings::Map;
use crate::scheduler::worker_state::Scheduler;
use crate::{EndpointId, EventId, RouteTarget, Routes, StoredEvent, TenantId, Timestamp};

/// Bounds the duration of a read, which delays all of the worker's other calls.
const MAX_DELIVERIES_PER_READ: usize = 4096;

/// A call that loads what endpoints need before they can send.
#[derive(Debug)]
pub struct LoadCall {
    /// The events to load.
    pub events: Vec<EventId>,
    /// The tenants whose routes must be reloaded, or confirmed as unchanged.
    pub tenants: Vec<TenantId>,
    /// The endpoints whose configuration is needed, each with its tenant and the target that it
    /// has. One that the reply leaves [uncached](RouteTarget::Uncached) is in the next call again.
    pub targets: Vec<(TenantId, EndpointId, Option<RouteTarget>)>,
    /// Each endpoint, and its revision when the call started.
    pub(super) endpoints: Vec<(EndpointId, i64)>,
}

impl Scheduler {
    pub(super) fn plan_reads(&mut self, now: Timestamp) -> Option<Vec<QueueRead>> {
        let mut reads = Vec::new();
        let mut delivery_count = 0;
        while delivery_count < MAX_DELIVERIES_PER_READ
            && let Some(endpoint) = self.needs_read.pop_with(|tenant, _| {
                // A purge turns a page into settlements without taking a slot.
                if self.results.admits(tenant) { Turn::Take } else { Turn::Skip }
            })
        {
            let Some(state) = self.endpoints.get_mut(&endpoint) else { continue };
            state.is_waiting_for_read = false;
            let start = reads.len();
            reads.extend(state.plan_reads(now, self.leases.max_sequence_number, &self.settings));
            state.start_reads(&reads[start..], now, &self.settings);
            delivery_count += reads[start..].iter().map(|read| read.limit).sum::<usize>();
        }
        if reads.is_empty() { None } else { Some(reads) }
    }

    pub(super) fn handle_pages(
        &mut self,
        reads: &[QueueRead],
        pages: &[Vec<QueuedDelivery>],
        now: Timestamp,
    ) {
        let max_sequence_number = self.leases.max_sequence_number;
        let mut start = 0;
        for reads in reads.chunk_by(|left, right| left.endpoint == right.endpoint) {
            let endpoint = reads[0].endpoint;
            let replies = reads.iter().zip(&pages[start..]);
            start += reads.len();
            let Some(state) = self.endpoints.get_mut(&endpoint) else { continue };
            let results = &mut self.results;
            state.handle_pages(replies.clone(), now, max_sequence_number, &self.settings, results);
            if !state.unreserved.is_empty() {
                self.needs_load.push(state.tenant, endpoint);
            }
            for (_, page) in replies.filter(|(read, _)| read.queue == QueueKind::Scheduled) {
                self.check_scheduled_page(endpoint, page, now);
            }
            self.reschedule_endpoint(endpoint, now);
        }
    }

    /// Reserves memory for the endpoints that wait for it, in turn, and queues them for a load.
    fn grant_memory(&mut self, now: Timestamp) {
        while let Some(endpoint) = self.needs_memory.pop_with(|_, endpoint| {
            let state = self.endpoints.get(endpoint);
            let request = state.and_then(|state| state.get_needed_memory(&self.settings));
            request.map_or(Turn::Take, |request| self.payloads.decide_turn(&request))
        }) {
            let Some(state) = self.endpoints.get_mut(&endpoint) else { continue };
            state.is_waiting_for_memory = false;
            if !state.unreserved.is_empty() {
                state.reserve_memory(&self.payloads, now, &self.settings);
                self.needs_load.push(state.tenant, endpoint);
            }
        }
    }

    pub(super) fn plan_load(&mut self, now: Timestamp) -> Option<LoadCall> {
        self.grant_memory(now);
        let mut events = BTreeSet::new();
        let mut tenants = BTreeSet::new();
        let mut endpoints = Vec::new();
        let mut targets = Vec::new();
        let mut planned = BTreeSet::new();
        let mut payload_bytes = 0;
        while payload_bytes < MAX_BYTES_PER_LOAD
            && let Some(endpoint) = self.needs_load.pop()
        {
            let Some(state) = self.endpoints.get_mut(&endpoint) else { continue };
            if state.awaiting_event.is_empty() {
                state.reserve_memory(&self.payloads, now, &self.settings);
            }
            for delivery in state.list_reserved_deliveries() {
                if events.insert(delivery.key.event) {
                    payload_bytes += delivery.payload_bytes as usize;
                }
            }
            let is_needed = state.target.is_none() || !state.awaiting_event.is_empty();
            if is_needed && planned.insert(endpoint) {
                targets.push((state.tenant, endpoint, state.target.clone()));
                tenants.insert(state.tenant);
                endpoints.push((endpoint, state.revision));
            }
            if !state.unreserved.is_empty() && !mem::replace(&mut state.is_waiting_for_memory, true)
            {
                self.needs_memory.push(state.tenant, endpoint);
                self.reschedule_endpoint(endpoint, now);
            }
        }
        if endpoints.is_empty() {
            return None;
        }
        Some(LoadCall {
            events: Vec::from_iter(events),
            tenants: Vec::from_iter(tenants),
            targets,
            endpoints,
        })
    }

    pub(super) fn handle_loaded(
        &mut self,
        load: LoadCall,
        events: Vec<Option<Arc<StoredEvent>>>,
        routes: &[Arc<Routes>],
        now: Timestamp,
    ) {
        let events: Map<_, _> = load.events.into_iter().zip(events).collect();
        let routes: Map<_, _> = load.tenants.into_iter().zip(routes).collect();
        for (endpoint, revision_at_start) in load.endpoints {
            let Some(state) = self.endpoints.get_mut(&endpoint) else { continue };
            match routes.get(&state.tenant) {
                // These routes are newer than the endpoint's. If their revision is lower, the
                // database has failed over to a copy that was behind.
                Some(routes) if state.revision == revision_at_start => {
                    state.replace_config(routes, &self.settings);
                }
                // This process changed the tenant during the call, so either may be newer.
                Some(routes) => state.update_config(routes, &self.settings),
                None => {}
            }
            if state.target.is_none() {
                self.needs_load.push(state.tenant, endpoint);
            }
            state.handle_events(&events, now, &mut self.results);
            self.reschedule_endpoint(endpoint, now);
        }
    }
}
