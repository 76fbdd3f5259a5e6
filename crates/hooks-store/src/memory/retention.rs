//! Pruning and erasure in the in-memory store.

use std::hash::Hash;
use std::sync::Arc;

use foldhash::HashMap;
use hooks_core::policy::retention::erase_payload;
use hooks_core::{DeliveryId, EventId, TenantId, Timestamp};

use super::state::{EventEntry, State};
use crate::{PruneResult, PruneStep};

impl State {
    pub(super) fn prune_events(&mut self, step: PruneStep) -> PruneResult {
        let mut result = PruneResult::default();
        let mut next_id = step.from;
        let mut total_cost = 0;
        while let Some(entry) = self.find_next_event(step.tenant, next_id)
            && entry.event.id < step.before
        {
            let id = entry.event.id;
            next_id = EventId(id.0 + 1);
            let payload_bytes = entry.event.event.payload.len();
            total_cost += PruneStep::compute_cost(entry.endpoints.len(), payload_bytes);
            if step.abandon_unfinished {
                self.remove_unfinished_deliveries(id);
            }
            if result.record_event(self.get_end_time(id), step.ended_by) {
                self.remove_event(id);
            }
            if total_cost >= step.budget {
                result.resume = Some(next_id);
                break;
            }
        }
        result
    }

    pub(super) fn erase_payload(
        &mut self,
        tenant: TenantId,
        event: EventId,
        now: Timestamp,
    ) -> bool {
        let entry = match self.events.get_mut(&event) {
            Some(entry) if entry.event.tenant == tenant => entry,
            _ => return false,
        };
        erase_payload(&mut Arc::make_mut(&mut entry.event).event, now);
        for endpoint in entry.endpoints.clone() {
            let Some(deliveries) = self.deliveries.get_mut(&endpoint) else { continue };
            deliveries.erase_response_bodies(event);
            if deliveries.cancel(event, now) {
                self.leases.invalidate_endpoint(endpoint);
                self.report_new_heads(endpoint);
            }
        }
        true
    }

    /// Returns the first event with an id of at least `from`, of `tenant` if it is given.
    fn find_next_event(&self, tenant: Option<TenantId>, from: EventId) -> Option<&EventEntry> {
        let Some(tenant) = tenant else { return Some(self.events.range(from..).next()?.1) };
        self.events.get(self.event_indexes.get(&tenant)?.ids.range(from..).next()?)
    }

    fn remove_unfinished_deliveries(&mut self, event: EventId) {
        let Some(entry) = self.events.get(&event) else { return };
        for endpoint in &entry.endpoints {
            if let Some(deliveries) = self.deliveries.get_mut(endpoint) {
                deliveries.dequeue(event);
            }
        }
    }

    /// Returns `None` while `event` has an unfinished delivery.
    fn get_end_time(&self, event: EventId) -> Option<Timestamp> {
        let entry = self.events.get(&event)?;
        let mut end_time = entry.event.created_at;
        for &endpoint in &entry.endpoints {
            if let Some(deliveries) = self.deliveries.get(&endpoint)
                && let Some(delivery) = deliveries.get_delivery(DeliveryId { event, endpoint })
            {
                end_time = end_time.max(delivery.state.ended_at()?);
            }
        }
        Some(end_time)
    }

    fn remove_event(&mut self, id: EventId) {
        let Some(EventEntry { event, endpoints, .. }) = self.events.remove(&id) else { return };
        for endpoint in &endpoints {
            let Some(deliveries) = self.deliveries.get_mut(endpoint) else { continue };
            deliveries.remove_ended(id);
            deliveries.remove_attempts(id);
            if deliveries.is_empty() {
                remove_and_shrink(&mut self.deliveries, endpoint);
            }
        }
        let Some(index) = self.event_indexes.get_mut(&event.tenant) else { return };
        index.ids.remove(&id);
        if let Some(key) = &event.event.idempotency_key {
            remove_and_shrink(&mut index.keys, key);
        }
        if let Some(uid) = &event.event.uid {
            remove_and_shrink(&mut index.uids, uid);
        }
        if index.ids.is_empty() {
            remove_and_shrink(&mut self.event_indexes, &event.tenant);
        }
    }
}

/// Removes `key`, and frees unused capacity, which a hash map never does by itself.
fn remove_and_shrink<K: Eq + Hash, V>(map: &mut HashMap<K, V>, key: &K) {
    map.remove(key);
    if map.len() < map.capacity() / 4 {
        map.shrink_to_fit();
    }
}

#[cfg(test)]
mod tests {
    use hooks_core::{EndpointId, Event, StoredEvent};

    use super::*;
    use crate::{Catalog, History, MemoryStore, Queue, Result, RoutedEvent, TenantRecord};

    #[tokio::test]
    async fn pruning_frees_the_memory() -> Result<()> {
        let store = MemoryStore::new();
        let tenant = TenantId(1);
        let now = Timestamp::MIN;
        let record = TenantRecord { id: tenant, uid: None, revision: 0, document: "".into() };
        store.put_tenant(&record).await?;
        for number in 0..1000_u16 {
            let event = Event::new("a", "{}").idempotency_key(number.to_string());
            let event = StoredEvent { id: EventId(number.into()), tenant, created_at: now, event };
            let endpoints = vec![EndpointId(number.into())];
            store
                .append(&[RoutedEvent {
                    event: event.into(),
                    revision: 1,
                    endpoints,
                    routing: Default::default(),
                }])
                .await?;
            store.erase_payload(tenant, EventId(number.into()), now).await?;
        }
        store.prune(PruneStep { before: EventId(999), ..PruneStep::all(now, usize::MAX) }).await?;
        assert!(store.state.lock().event_indexes[&tenant].keys.capacity() < 10);

        store.prune(PruneStep::all(now, usize::MAX)).await?;
        let state = store.state.lock();
        assert!(state.events.is_empty() && state.event_indexes.is_empty());
        assert!(state.deliveries.is_empty() && state.deliveries.capacity() < 10);
        Ok(())
    }
}
