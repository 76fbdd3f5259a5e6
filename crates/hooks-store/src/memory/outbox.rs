//! [`Outbox`] for the in-memory store.

use std::collections::BTreeMap;
use std::sync::Arc;

use async_trait::async_trait;
use hooks_core::{Event, EventId, StoredEvent, TenantId, TenantRef};

use super::state::{MemoryStore, State};
use crate::outbox::{Rejection, collect_page, create_unknown_tenant_error, validate_event};
use crate::{AppendResult, Outbox, Result, RoutedEvent};

#[async_trait]
impl Outbox for MemoryStore {
    async fn write_outbox(
        &self,
        tenant: &TenantRef,
        event: &Event,
    ) -> Result<Result<EventId, Rejection>> {
        Ok(self.state.lock().write_outbox(tenant, event))
    }

    async fn read_outbox(&self, limit: usize, max_bytes: usize) -> Result<Vec<Arc<StoredEvent>>> {
        let state = self.state.lock();
        collect_page(
            state.outbox.values().take(limit).map(|stored| Ok(Some(stored.clone()))),
            max_bytes,
        )
    }

    /// Scans the outbox. It has no index by tenant, because only tests can write to it.
    async fn read_outbox_by_tenant(
        &self,
        after: TenantId,
        tenant_limit: usize,
        limit: usize,
        max_bytes: usize,
    ) -> Result<Vec<Arc<StoredEvent>>> {
        let state = self.state.lock();
        let mut by_tenant = BTreeMap::<_, Vec<_>>::new();
        for stored in state.outbox.values().filter(|stored| stored.tenant > after) {
            by_tenant.entry(stored.tenant).or_default().push(stored);
        }
        let events =
            by_tenant.into_values().flat_map(|events| events.into_iter().take(tenant_limit));
        collect_page(events.take(limit).map(|stored| Ok(Some(stored.clone()))), max_bytes)
    }

    async fn get_outbox_event(&self, id: EventId) -> Result<Option<Arc<StoredEvent>>> {
        Ok(self.state.lock().outbox.get(&id).cloned())
    }

    async fn route_outbox(&self, events: &[RoutedEvent]) -> Result<Vec<Option<i64>>> {
        let mut state = self.state.lock();
        Ok(events.iter().map(|routed| state.route_outbox(routed)).collect())
    }
}

impl State {
    fn write_outbox(
        &mut self,
        tenant_ref: &TenantRef,
        event: &Event,
    ) -> Result<EventId, Rejection> {
        validate_event(tenant_ref, event)?;
        let tenant =
            tenant_ref.as_id().or_else(|| self.tenant_uids.get(tenant_ref.as_uid()?).copied());
        let tenant = tenant.filter(|tenant| self.tenants.contains_key(tenant));
        let tenant = tenant.ok_or_else(|| create_unknown_tenant_error(tenant_ref))?;
        let index = self.event_indexes.entry(tenant).or_default();
        if let Some(&id) = event.idempotency_key.as_ref().and_then(|key| index.keys.get(key)) {
            let routed = self.events.get(&id).map(|entry| &entry.event);
            let first = routed.or(self.outbox.get(&id));
            let repeats = first.is_none_or(|first| event.repeats(&first.event));
            return if repeats { Ok(id) } else { Err(Rejection::IdempotencyConflict(id)) };
        }
        if let Some(uid) = event.uid.as_ref().filter(|uid| index.uids.contains_key(*uid)) {
            return Err(Rejection::UidTaken(uid.clone()));
        }
        self.last_outbox_id.0 += 1;
        let id = self.last_outbox_id;
        index.keys.extend(event.idempotency_key.clone().map(|key| (key, id)));
        index.uids.extend(event.uid.clone().map(|uid| (uid, id)));
        let stored = StoredEvent { id, tenant, created_at: id.time(), event: event.clone() };
        self.outbox.insert(id, Arc::new(stored));
        Ok(id)
    }

    fn route_outbox(&mut self, routed: &RoutedEvent) -> Option<i64> {
        let StoredEvent { id, tenant, ref event, .. } = *routed.event;
        if self.tenants.get(&tenant).is_some_and(|entry| entry.record.revision != routed.revision) {
            return None;
        }
        self.outbox.remove(&id)?;
        if let Some(index) = self.event_indexes.get_mut(&tenant) {
            // `append_event` indexes the key and uid again, and must not find them taken.
            if let Some(key) = &event.idempotency_key {
                index.keys.remove(key);
            }
            if let Some(uid) = &event.uid {
                index.uids.remove(uid);
            }
        }
        let AppendResult::Stored(sequence_number) = self.append_event(routed) else { return None };
        Some(sequence_number)
    }
}
