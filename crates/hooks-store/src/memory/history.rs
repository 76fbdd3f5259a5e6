//! [`History`] for the in-memory store.

use std::ops::Range;
use std::slice;
use std::sync::Arc;

use async_trait::async_trait;
use hooks_core::{
    Attempt, AttemptId, Delivery, DeliveryCounts, DeliveryId, DeliveryStatus, EndpointId, EventId,
    EventSummary, StoredEvent, TenantId, Timestamp,
};

use super::paging::{collect_page, get_subslice, merge_pages};
use super::state::{EventEntry, MemoryStore, State};
use crate::{AttemptScope, History, PruneResult, PruneStep, Result, Seek};

#[async_trait]
impl History for MemoryStore {
    async fn get_events(&self, ids: &[EventId]) -> Result<Vec<Option<Arc<StoredEvent>>>> {
        let state = self.state.lock();
        Ok(ids.iter().map(|id| state.events.get(id).map(|entry| entry.event.clone())).collect())
    }

    async fn find_event(&self, tenant: TenantId, uid: &str) -> Result<Option<EventId>> {
        let state = self.state.lock();
        Ok(state.event_indexes.get(&tenant).and_then(|index| index.uids.get(uid).copied()))
    }

    async fn list_event_ids(&self, tenant: TenantId, seek: Seek<EventId>) -> Result<Vec<EventId>> {
        let state = self.state.lock();
        let Some(index) = state.event_indexes.get(&tenant) else { return Ok(Vec::new()) };
        Ok(collect_page(seek, |ids| index.ids.range(ids).copied()))
    }

    async fn get_summaries(&self, ids: &[EventId]) -> Result<Vec<EventSummary>> {
        let state = self.state.lock();
        let to_summary = |entry: &EventEntry| EventSummary {
            routing: Some(entry.routing.clone()),
            ..EventSummary::from(&*entry.event)
        };
        Ok(ids.iter().filter_map(|id| state.events.get(id)).map(to_summary).collect())
    }

    async fn list_event_deliveries(
        &self,
        event: EventId,
        seek: Seek<EndpointId>,
    ) -> Result<Vec<Delivery>> {
        let state = self.state.lock();
        let endpoints = get_subslice(state.get_event_endpoints(event), seek);
        let get_delivery = |&endpoint: &EndpointId| {
            state.deliveries.get(&endpoint)?.get_delivery(DeliveryId { event, endpoint })
        };
        Ok(collect_page(seek, |_| endpoints.iter().filter_map(get_delivery)))
    }

    async fn list_endpoint_deliveries(
        &self,
        endpoint: EndpointId,
        status: Option<DeliveryStatus>,
        seek: Seek<EventId>,
    ) -> Result<Vec<Delivery>> {
        let state = self.state.lock();
        let Some(deliveries) = state.deliveries.get(&endpoint) else { return Ok(Vec::new()) };
        Ok(deliveries.list_deliveries(endpoint, status, seek))
    }

    async fn list_attempts(
        &self,
        scope: AttemptScope,
        succeeded: Option<bool>,
        seek: Seek<AttemptId>,
    ) -> Result<Vec<Attempt>> {
        let state = self.state.lock();
        let (event, endpoints) = match &scope {
            AttemptScope::Delivery(id) => (Some(id.event), slice::from_ref(&id.endpoint)),
            AttemptScope::Event(event) => (Some(*event), state.get_event_endpoints(*event)),
            AttemptScope::Endpoint(endpoint) => (None, slice::from_ref(endpoint)),
        };
        let mut attempts = Vec::new();
        for deliveries in endpoints.iter().filter_map(|id| state.deliveries.get(id)) {
            attempts.extend(deliveries.find_attempts(event, succeeded, seek));
        }
        Ok(merge_pages(seek, attempts, |attempt| attempt.id).into_iter().cloned().collect())
    }

    async fn count_deliveries(
        &self,
        endpoint: EndpointId,
        events: Range<EventId>,
    ) -> Result<DeliveryCounts> {
        Ok(match self.state.lock().deliveries.get(&endpoint) {
            Some(deliveries) if !events.is_empty() => deliveries.count_deliveries(events),
            _ => DeliveryCounts::default(),
        })
    }

    async fn prune(&self, step: PruneStep) -> Result<PruneResult> {
        Ok(self.state.lock().prune_events(step))
    }

    async fn erase_payload(
        &self,
        tenant: TenantId,
        event: EventId,
        now: Timestamp,
    ) -> Result<bool> {
        Ok(self.state.lock().erase_payload(tenant, event, now))
    }
}

impl State {
    fn get_event_endpoints(&self, event: EventId) -> &[EndpointId] {
        self.events.get(&event).map_or(&[], |entry| &entry.endpoints)
    }
}
