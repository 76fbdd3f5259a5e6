//! Unfinished deliveries.

use hooks_store::model::{
    Delivery, DeliveryId, EndpointId, EventId, ExpectedState, HealthUpdate, LeaseReply,
    LeaseRequest, LowWatermarks, OrderingKeyHash, QueueKey, QueueKind, QueueRead, QueuedDelivery,
    Reason, Requeue, Session, Settlement, StoredEvent, TenantId, TerminalState, Timestamp,
    Transition, WorkerId,
};
use hooks_store::{AppendResult, Queue, Result, RoutedEvent, Seek, async_trait};

use crate::store::{MinimalStore, Tables, WorkerRow, select_page};

#[async_trait]
impl Queue for MinimalStore {
    async fn append(&self, events: &[RoutedEvent]) -> Result<Vec<AppendResult>> {
        let mut tables = self.lock();
        Ok(events.iter().map(|routed| tables.append_event(routed)).collect())
    }

    async fn join(&self, worker: WorkerId, until: Timestamp) -> Result<()> {
        self.lock().workers.entry(worker).or_insert(WorkerRow { epoch: 0, until, load: 0 });
        Ok(())
    }

    async fn leave(&self, worker: WorkerId) -> Result<()> {
        self.lock().evict_worker(worker);
        Ok(())
    }

    async fn update_leases(&self, request: &LeaseRequest) -> Result<LeaseReply> {
        self.lock().update_leases(request)
    }

    async fn read_queues(&self, reads: &[QueueRead]) -> Result<Vec<Vec<QueuedDelivery>>> {
        let tables = self.lock();
        let read_queue = |read: &QueueRead| {
            let rows = tables.unfinished.iter().filter(|(id, _)| id.endpoint == read.endpoint);
            let rows =
                rows.filter_map(|(_, queued)| Some((tables.get_sort_key(read, queued)?, *queued)));
            let seek = Seek { newest_first: read.reverse, ..Seek::oldest(read.limit) };
            select_page(rows, seek)
        };
        Ok(reads.iter().map(read_queue).collect())
    }

    async fn settle(
        &self,
        session: Session,
        settlements: &[Settlement],
        healths: &[HealthUpdate],
    ) -> Result<Vec<bool>> {
        let mut tables = self.lock();
        tables.check_session(session)?;
        for update in healths {
            if tables.has_lease(session.worker, update.endpoint) {
                tables.save_health(update);
            }
        }
        let apply_settlement = |settlement: &Settlement| {
            tables.has_lease(session.worker, settlement.endpoint)
                && tables.apply_settlement(settlement)
        };
        Ok(settlements.iter().map(apply_settlement).collect())
    }

    async fn requeue(
        &self,
        tenant: TenantId,
        endpoint: EndpointId,
        entries: &[Requeue],
    ) -> Result<Vec<bool>> {
        let mut tables = self.lock();
        Ok(entries.iter().map(|entry| tables.requeue_delivery(tenant, endpoint, *entry)).collect())
    }

    async fn cancel(
        &self,
        _: TenantId,
        endpoint: EndpointId,
        events: &[EventId],
        now: Timestamp,
    ) -> Result<Vec<bool>> {
        let mut tables = self.lock();
        let cancel_delivery = |&event: &EventId| {
            let id = DeliveryId { event, endpoint };
            tables.unfinished.get(&id).is_some_and(|queued| !queued.state.send_intent)
                && tables.cancel_delivery(id, now)
        };
        Ok(events.iter().map(cancel_delivery).collect())
    }
}

impl Tables {
    /// Returns the first delivery in the blocked queue of `endpoint` and `ordering_key`.
    fn get_head(
        &self,
        endpoint: EndpointId,
        ordering_key: OrderingKeyHash,
    ) -> Option<QueuedDelivery> {
        let rows = self.iter_blocked(endpoint).filter(|queued| queued.ordering_key == ordering_key);
        rows.min_by_key(|queued| queued.key).copied()
    }

    /// Returns the key by which `read` sorts `queued`, or `None` if it does not return it.
    fn get_sort_key(&self, read: &QueueRead, queued: &QueuedDelivery) -> Option<QueueKey> {
        let key = match (read.queue, queued.queue, read.ordering_key) {
            (QueueKind::Blocked, QueueKind::Blocked, None) => return Some(queued.key),
            (QueueKind::Blocked, _, Some(key)) if key != queued.ordering_key => return None,
            (QueueKind::Scheduled, QueueKind::Blocked, _)
                if self.get_head(read.endpoint, queued.ordering_key) == Some(*queued) =>
            {
                queued.get_scheduled_key()
            }
            (requested, actual, _) if requested == actual => queued.key,
            _ => return None,
        };
        if key >= read.from { Some(key) } else { None }
    }

    /// Lowers the scheduled watermark to the head of a blocked queue that has changed.
    fn report_head(&mut self, endpoint: EndpointId, ordering_key: OrderingKeyHash) {
        if let Some(head) = self.get_head(endpoint, ordering_key) {
            let tenant = self.events[&head.key.event].event.tenant;
            let watermarks =
                LowWatermarks::at(QueueKind::Scheduled, head.get_scheduled_key().position);
            self.lower_watermarks(tenant, endpoint, watermarks);
        }
    }

    fn append_event(&mut self, routed: &RoutedEvent) -> AppendResult {
        let StoredEvent { id, tenant, ref event, .. } = *routed.event;
        if self.tenants.get(&tenant).map(|record| record.revision) != Some(routed.revision) {
            return AppendResult::Stale;
        }
        if event.idempotency_key.is_some()
            && let Some(first) = self
                .iter_events(tenant)
                .find(|other| other.event.idempotency_key == event.idempotency_key)
        {
            return AppendResult::Duplicate(first.id);
        }
        if event.uid.is_some()
            && let Some(first) = self.iter_events(tenant).find(|other| other.event.uid == event.uid)
        {
            return AppendResult::UidTaken(first.id);
        }
        self.max_sequence_number += 1;
        let queued = routed.to_queued_delivery(self.max_sequence_number);
        for &endpoint in &routed.endpoints {
            self.unfinished.insert(DeliveryId { event: id, endpoint }, queued);
            let watermarks = LowWatermarks::at(queued.queue, queued.key.position);
            self.lower_watermarks(tenant, endpoint, watermarks);
        }
        self.events.insert(id, routed.clone());
        AppendResult::Stored(self.max_sequence_number)
    }

    fn save_health(&mut self, update: &HealthUpdate) {
        let Some(mut endpoint) = self.endpoints.get(&update.endpoint).cloned() else { return };
        endpoint.health = update.health.clone();
        if endpoint.health.unavailable.is_some() {
            endpoint.revision = self.increase_revision(endpoint.tenant);
        }
        self.endpoints.insert(endpoint.id, endpoint);
    }

    fn apply_settlement(&mut self, settlement: &Settlement) -> bool {
        let id = settlement.delivery_id();
        let expected = settlement.expected;
        let Some(queued) = self.unfinished.get_mut(&id) else { return false };
        if queued.queue != expected.queue
            || queued.key != expected.key
            || queued.state.attempts != expected.state.attempts
        {
            return false;
        }
        if let Some(attempt) = &settlement.attempt {
            self.attempts.insert(attempt.id, attempt.clone());
        }
        if let Some(next) = settlement.get_next_entry() {
            queued.queue = next.queue;
            queued.state = next.state;
            queued.key.position = next.position.unwrap_or_else(|| {
                self.max_sequence_number += 1;
                self.max_sequence_number
            });
        } else if let Transition::Finish(terminal_state, ended_at) = settlement.transition {
            let state = terminal_state.to_delivery_state(ended_at);
            self.unfinished.remove(&id);
            self.ended.insert(id, Delivery { id, state, attempts: settlement.attempt_count() });
        }
        if settlement.changes_blocked_queue() {
            self.report_head(id.endpoint, expected.ordering_key);
        }
        true
    }

    fn requeue_delivery(&mut self, tenant: TenantId, endpoint: EndpointId, entry: Requeue) -> bool {
        let Requeue { event, expected, due, .. } = entry;
        let id = DeliveryId { event, endpoint };
        let Some(routed) = self.events.get_mut(&event) else { return false };
        let queued = self.unfinished.get(&id).copied();
        let ended_at = self.ended.get(&id).and_then(|delivery| delivery.state.ended_at());
        let is_expected = match expected {
            ExpectedState::Absent => queued.is_none() && ended_at.is_none(),
            ExpectedState::Ended(expected_time) => ended_at == Some(expected_time),
            ExpectedState::Waiting => {
                queued.is_some_and(|queued| !queued.state.send_intent && queued.state.due > due)
            }
        };
        if routed.event.tenant != tenant || !is_expected {
            return false;
        }

        let state = entry.to_attempt_state();
        let requeued = match queued {
            Some(queued) if queued.queue != QueueKind::Scheduled => {
                QueuedDelivery { state, ..queued }
            }
            _ => QueuedDelivery {
                queue: QueueKind::Scheduled,
                key: QueueKey { position: due.as_micros(), event },
                state,
                ..routed.to_queued_delivery(0)
            },
        };
        if !routed.endpoints.contains(&endpoint) {
            routed.endpoints.push(endpoint);
        }
        self.ended.remove(&id);
        self.unfinished.insert(id, requeued);
        if queued.is_some() {
            self.invalidate_endpoint(endpoint);
        }
        let watermarks = LowWatermarks::at(QueueKind::Scheduled, due.as_micros());
        self.lower_watermarks(tenant, endpoint, watermarks);
        true
    }

    /// Ends the delivery `id` as cancelled, and returns whether it was unfinished.
    pub(crate) fn cancel_delivery(&mut self, id: DeliveryId, now: Timestamp) -> bool {
        let Some(queued) = self.unfinished.remove(&id) else { return false };
        let state = TerminalState::Failed(Reason::Cancelled).to_delivery_state(now);
        self.ended.insert(id, Delivery { id, state, attempts: queued.state.attempts });
        self.invalidate_endpoint(id.endpoint);
        self.report_head(id.endpoint, queued.ordering_key);
        true
    }
}
