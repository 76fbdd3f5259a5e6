//! [`Queue`] for the in-memory store.

use async_trait::async_trait;
use hooks_core::queue::{
    HealthUpdate, LeaseReply, LeaseRequest, QueueKey, QueueKind, QueueRead, QueuedDelivery,
    Session, Settlement,
};
use hooks_core::{
    EndpointId, EventId, ExpectedState, OrderingKeyHash, Requeue, StoredEvent, TenantId, Timestamp,
    WorkerId,
};

use super::state::{EventEntry, MemoryStore, State};
use crate::{AppendResult, Queue, Result, RoutedEvent};

#[async_trait]
impl Queue for MemoryStore {
    async fn append(&self, events: &[RoutedEvent]) -> Result<Vec<AppendResult>> {
        let mut state = self.state.lock();
        Ok(events.iter().map(|routed| state.append_event(routed)).collect())
    }

    async fn join(&self, worker: WorkerId, until: Timestamp) -> Result<()> {
        self.state.lock().leases.add_worker(worker, until);
        Ok(())
    }

    async fn leave(&self, worker: WorkerId) -> Result<()> {
        self.state.lock().leases.evict_worker(worker);
        Ok(())
    }

    async fn update_leases(&self, request: &LeaseRequest) -> Result<LeaseReply> {
        let state = &mut *self.state.lock();
        let has_blocked = |id| state.deliveries.get(&id).is_some_and(|all| all.has_blocked());
        let mut reply = state.leases.update_leases(request, has_blocked)?;
        reply.max_sequence_number = state.max_sequence_number;
        for update in &mut reply.updates {
            if let Some(tenant) = state.tenants.get(&update.tenant)
                && let Some(endpoint) = tenant.endpoints.get(&update.endpoint)
            {
                update.health = endpoint.health.clone();
            }
        }
        Ok(reply)
    }

    async fn read_queues(&self, reads: &[QueueRead]) -> Result<Vec<Vec<QueuedDelivery>>> {
        let state = self.state.lock();
        let read_queue = |read: &QueueRead| match state.deliveries.get(&read.endpoint) {
            Some(deliveries) => deliveries.read_queue(read),
            None => Vec::new(),
        };
        Ok(reads.iter().map(read_queue).collect())
    }

    async fn settle(
        &self,
        session: Session,
        settlements: &[Settlement],
        healths: &[HealthUpdate],
    ) -> Result<Vec<bool>> {
        let state = &mut *self.state.lock();
        let State { leases, deliveries, tenants, max_sequence_number, .. } = state;
        let leased = leases.get_leased(session)?;
        for update in healths.iter().filter(|update| leased.contains(&update.endpoint)) {
            let Some(tenant) = tenants.get_mut(&update.tenant) else { continue };
            let Some(endpoint) = tenant.endpoints.get_mut(&update.endpoint) else { continue };
            endpoint.health = update.health.clone();
            if update.health.unavailable.is_some() {
                tenant.record.revision += 1;
                endpoint.revision = tenant.record.revision;
            }
        }
        let apply_settlement = |settlement: &Settlement| {
            leased.contains(&settlement.endpoint)
                && deliveries
                    .get_mut(&settlement.endpoint)
                    .is_some_and(|deliveries| deliveries.settle(settlement, max_sequence_number))
        };
        let applied: Vec<bool> = settlements.iter().map(apply_settlement).collect();
        for settlement in settlements.iter().filter(|it| it.changes_blocked_queue()) {
            state.report_new_heads(settlement.endpoint);
        }
        let results = settlements.iter().zip(&applied);
        state.add_activity(results.filter(|(_, applied)| **applied).map(|result| result.0));
        Ok(applied)
    }

    async fn requeue(
        &self,
        tenant: TenantId,
        endpoint: EndpointId,
        entries: &[Requeue],
    ) -> Result<Vec<bool>> {
        let mut state = self.state.lock();
        Ok(entries.iter().map(|entry| state.requeue_delivery(tenant, endpoint, *entry)).collect())
    }

    async fn cancel(
        &self,
        _: TenantId,
        endpoint: EndpointId,
        events: &[EventId],
        now: Timestamp,
    ) -> Result<Vec<bool>> {
        let state = &mut *self.state.lock();
        let Some(deliveries) = state.deliveries.get_mut(&endpoint) else {
            return Ok(vec![false; events.len()]);
        };
        let cancel_delivery = |&event: &EventId| {
            deliveries.get_queued(event).is_some_and(|queued| !queued.state.send_intent)
                && deliveries.cancel(event, now)
        };
        let applied: Vec<bool> = events.iter().map(cancel_delivery).collect();
        if applied.contains(&true) {
            state.leases.invalidate_endpoint(endpoint);
            state.report_new_heads(endpoint);
        }
        Ok(applied)
    }
}

impl State {
    /// Lowers the scheduled watermark of `endpoint` for the new heads of its blocked queues.
    pub(super) fn report_new_heads(&mut self, endpoint: EndpointId) {
        if let Some(position) =
            self.deliveries.get_mut(&endpoint).and_then(|it| it.new_head_position.take())
            && let Some(tenant) = self.leases.get_tenant(endpoint)
        {
            self.leases.lower_watermark(tenant, endpoint, QueueKind::Scheduled, position);
        }
    }

    /// Returns the result for `routed` if it cannot be stored.
    pub(super) fn find_conflict(&self, routed: &RoutedEvent) -> Option<AppendResult> {
        let StoredEvent { tenant, ref event, .. } = *routed.event;
        if self.tenants.get(&tenant).map(|entry| entry.record.revision) != Some(routed.revision) {
            return Some(AppendResult::Stale);
        }
        let index = self.event_indexes.get(&tenant)?;
        if let Some(first) = event.idempotency_key.as_ref().and_then(|key| index.keys.get(key)) {
            return Some(AppendResult::Duplicate(*first));
        }
        index.uids.get(event.uid.as_ref()?).copied().map(AppendResult::UidTaken)
    }

    pub(super) fn append_event(&mut self, routed: &RoutedEvent) -> AppendResult {
        if let Some(conflict) = self.find_conflict(routed) {
            return conflict;
        }
        let StoredEvent { id, tenant, ref event, .. } = *routed.event;
        let index = self.event_indexes.entry(tenant).or_default();
        index.ids.insert(id);
        index.keys.extend(event.idempotency_key.clone().map(|key| (key, id)));
        index.uids.extend(event.uid.clone().map(|uid| (uid, id)));

        self.max_sequence_number += 1;
        let delivery = routed.to_queued_delivery(self.max_sequence_number);
        for &endpoint in &routed.endpoints {
            self.deliveries.entry(endpoint).or_default().enqueue(delivery);
            self.leases.lower_watermark(tenant, endpoint, delivery.queue, delivery.key.position);
        }
        let entry = EventEntry {
            event: routed.event.clone(),
            endpoints: routed.endpoints.clone(),
            routing: routed.routing.clone(),
        };
        self.events.insert(id, entry);
        AppendResult::Stored(self.max_sequence_number)
    }

    fn requeue_delivery(&mut self, tenant: TenantId, endpoint: EndpointId, entry: Requeue) -> bool {
        let Requeue { event, expected, due, .. } = entry;
        let stored = match self.events.get_mut(&event) {
            Some(stored) if stored.event.tenant == tenant => stored,
            _ => return false,
        };
        let deliveries = self.deliveries.entry(endpoint).or_default();
        let mut delivery = QueuedDelivery {
            queue: QueueKind::Scheduled,
            key: QueueKey { position: due.as_micros(), event },
            payload_bytes: stored.event.event.payload.len().try_into().unwrap_or(u32::MAX),
            ordering_key: OrderingKeyHash::compute(stored.event.event.ordering_key.as_deref()),
            state: entry.to_attempt_state(),
        };
        match expected {
            ExpectedState::Absent => {
                let Err(index) = stored.endpoints.binary_search(&endpoint) else { return false };
                stored.endpoints.insert(index, endpoint);
            }
            ExpectedState::Ended(ended_at) => {
                if deliveries.get_end_time(event) != Some(ended_at) {
                    return false;
                }
                deliveries.remove_ended(event);
            }
            ExpectedState::Waiting => {
                let Some(&queued) = deliveries.get_queued(event) else { return false };
                if queued.state.send_intent || queued.state.due <= due {
                    return false;
                }
                if queued.queue != QueueKind::Scheduled {
                    delivery = QueuedDelivery { state: delivery.state, ..queued };
                }
                deliveries.dequeue(event);
                self.leases.invalidate_endpoint(endpoint);
            }
        }
        deliveries.enqueue(delivery);
        deliveries.new_head_position = None;
        self.leases.lower_watermark(tenant, endpoint, QueueKind::Scheduled, due.as_micros());
        true
    }
}
