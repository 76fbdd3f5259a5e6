//! Queries on events, deliveries and attempts, and their removal.

use std::sync::Arc;

use hooks_store::model::{
    Attempt, AttemptId, Delivery, DeliveryId, DeliveryStatus, EndpointId, EventId, EventSummary,
    Outcome, StoredEvent, TenantId, Timestamp,
};
use hooks_store::{
    AttemptScope, Bytes, History, PruneResult, PruneStep, Result, RoutedEvent, Seek, async_trait,
};

use crate::store::{MinimalStore, Tables, select_page};

#[async_trait]
impl History for MinimalStore {
    async fn get_events(&self, ids: &[EventId]) -> Result<Vec<Option<Arc<StoredEvent>>>> {
        let events = &self.lock().events;
        Ok(ids.iter().map(|id| events.get(id).map(|routed| routed.event.clone())).collect())
    }

    async fn get_summaries(&self, ids: &[EventId]) -> Result<Vec<EventSummary>> {
        let events = &self.lock().events;
        let to_summary = |routed: &RoutedEvent| EventSummary {
            routing: Some(routed.routing.clone()),
            ..EventSummary::from(&*routed.event)
        };
        Ok(ids.iter().filter_map(|id| events.get(id)).map(to_summary).collect())
    }

    async fn find_event(&self, tenant: TenantId, uid: &str) -> Result<Option<EventId>> {
        let tables = self.lock();
        let found =
            tables.iter_events(tenant).find(|stored| stored.event.uid.as_deref() == Some(uid));
        Ok(found.map(|stored| stored.id))
    }

    async fn list_event_ids(&self, tenant: TenantId, seek: Seek<EventId>) -> Result<Vec<EventId>> {
        Ok(select_page(self.lock().iter_events(tenant).map(|stored| (stored.id, stored.id)), seek))
    }

    async fn list_event_deliveries(
        &self,
        event: EventId,
        seek: Seek<EndpointId>,
    ) -> Result<Vec<Delivery>> {
        let tables = self.lock();
        let rows = tables.iter_deliveries().filter(|delivery| delivery.id.event == event);
        Ok(select_page(rows.map(|delivery| (delivery.id.endpoint, delivery)), seek))
    }

    async fn list_endpoint_deliveries(
        &self,
        endpoint: EndpointId,
        status: Option<DeliveryStatus>,
        seek: Seek<EventId>,
    ) -> Result<Vec<Delivery>> {
        let tables = self.lock();
        let rows = tables.iter_deliveries().filter(|delivery| {
            delivery.id.endpoint == endpoint
                && status.is_none_or(|status| delivery.state.status() == status)
        });
        Ok(select_page(rows.map(|delivery| (delivery.id.event, delivery)), seek))
    }

    async fn list_attempts(
        &self,
        scope: AttemptScope,
        succeeded: Option<bool>,
        seek: Seek<AttemptId>,
    ) -> Result<Vec<Attempt>> {
        let attempts = &self.lock().attempts;
        let rows = attempts.values().filter(|attempt| {
            let is_in_scope = match scope {
                AttemptScope::Delivery(id) => attempt.delivery == id,
                AttemptScope::Event(id) => attempt.delivery.event == id,
                AttemptScope::Endpoint(id) => attempt.delivery.endpoint == id,
            };
            is_in_scope && succeeded.is_none_or(|expected| attempt.outcome.is_success() == expected)
        });
        Ok(select_page(rows.map(|attempt| (attempt.id, attempt.clone())), seek))
    }

    async fn prune(&self, step: PruneStep) -> Result<PruneResult> {
        let mut tables = self.lock();
        let in_range = tables.events.values().filter(|routed| {
            (step.from..step.before).contains(&routed.event.id)
                && step.tenant.is_none_or(|tenant| routed.event.tenant == tenant)
        });
        let mut result = PruneResult::default();
        let mut total_cost = 0;
        for RoutedEvent { event: stored, endpoints, .. } in Vec::from_iter(in_range.cloned()) {
            let event = stored.id;
            let deliveries = endpoints.iter().map(|&endpoint| DeliveryId { event, endpoint });
            if step.abandon_unfinished {
                for id in deliveries.clone() {
                    tables.unfinished.remove(&id);
                }
            }
            let mut ended_at = None;
            if !deliveries.clone().any(|id| tables.unfinished.contains_key(&id)) {
                let end_times =
                    deliveries.clone().filter_map(|id| tables.ended.get(&id)?.state.ended_at());
                ended_at = Some(end_times.fold(stored.created_at, Ord::max));
            }
            if result.record_event(ended_at, step.ended_by) {
                tables.events.remove(&event);
                tables.attempts.retain(|_, attempt| attempt.delivery.event != event);
                for id in deliveries {
                    tables.ended.remove(&id);
                }
            }
            total_cost += PruneStep::compute_cost(endpoints.len(), stored.event.payload.len());
            if total_cost >= step.budget {
                result.resume = Some(EventId(event.0 + 1));
                break;
            }
        }
        Ok(result)
    }

    async fn erase_payload(
        &self,
        tenant: TenantId,
        event: EventId,
        now: Timestamp,
    ) -> Result<bool> {
        let mut tables = self.lock();
        let routed = match tables.events.get_mut(&event) {
            Some(routed) if routed.event.tenant == tenant => routed,
            _ => return Ok(false),
        };
        let stored = Arc::make_mut(&mut routed.event);
        stored.event.payload = Bytes::new();
        stored.event.erased_at.get_or_insert(now);
        for endpoint in routed.endpoints.clone() {
            tables.cancel_delivery(DeliveryId { event, endpoint }, now);
        }
        for attempt in tables.attempts.values_mut().filter(|it| it.delivery.event == event) {
            if let Outcome::Answered(response) = &mut attempt.outcome {
                response.body.clear();
            }
        }
        Ok(true)
    }
}

impl Tables {
    fn iter_deliveries(&self) -> impl Iterator<Item = Delivery> {
        let unfinished = self.unfinished.iter().map(|(&id, queued)| Delivery {
            id,
            state: queued.state.to_delivery_state(),
            attempts: queued.state.attempts,
        });
        unfinished.chain(self.ended.values().cloned())
    }
}
