//! Queries on events, deliveries and attempts, and their removal.

use std::ops::Range;
use std::sync::Arc;

use async_trait::async_trait;
use hooks_core::{
    Attempt, AttemptId, Delivery, DeliveryCounts, DeliveryId, DeliveryStatus, EndpointId, EventId,
    EventSummary, Id as _, StoredEvent, TenantId, Timestamp,
};

use crate::{PruneResult, PruneStep, Result, Seek};

/// The page size with which the provided [`History::count_deliveries`] lists deliveries.
const COUNT_BATCH_SIZE: usize = 1000;

/// The set of attempts that [`History::list_attempts`] lists.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AttemptScope {
    /// The attempts of one delivery.
    Delivery(DeliveryId),
    /// The attempts of one event, to every endpoint.
    Event(EventId),
    /// The attempts to one endpoint, of every event.
    Endpoint(EndpointId),
}

/// The events, deliveries and attempts that [`Queue`](crate::Queue) has written.
///
/// A page is sorted by id, and is shorter than its `limit` only at the end of the list. The cost of
/// a page should not grow with the amount of stored data.
#[async_trait]
pub trait History: Sync {
    /// Returns the event for each of `ids`, in order: `None` if it is missing or cannot be decoded.
    async fn get_events(&self, ids: &[EventId]) -> Result<Vec<Option<Arc<StoredEvent>>>>;

    /// Returns the id of the event of `tenant` with `uid`.
    async fn find_event(&self, tenant: TenantId, uid: &str) -> Result<Option<EventId>>;

    /// Returns a page of the deliveries of `event`.
    async fn list_event_deliveries(
        &self,
        event: EventId,
        seek: Seek<EndpointId>,
    ) -> Result<Vec<Delivery>>;

    /// Returns a page of the deliveries to `endpoint`, filtered by `status` if it is given.
    async fn list_endpoint_deliveries(
        &self,
        endpoint: EndpointId,
        status: Option<DeliveryStatus>,
        seek: Seek<EventId>,
    ) -> Result<Vec<Delivery>>;

    /// Returns a page of the attempts in `scope`. If `succeeded` is given, the page has only those
    /// whose outcome's [`is_success`](hooks_core::Outcome::is_success) equals it.
    async fn list_attempts(
        &self,
        scope: AttemptScope,
        succeeded: Option<bool>,
        seek: Seek<AttemptId>,
    ) -> Result<Vec<Attempt>>;

    /// Returns a page of the ids of the events of `tenant`.
    async fn list_event_ids(&self, tenant: TenantId, seek: Seek<EventId>) -> Result<Vec<EventId>>;

    /// Returns the summary, with its `routing`, for each of `ids`, in order. Omits events that are
    /// missing or cannot be decoded. It should not load payloads.
    async fn get_summaries(&self, ids: &[EventId]) -> Result<Vec<EventSummary>>;

    /// Scans the events in the range of `step` in order of id, and removes each that ended by
    /// `step.ended_by`, with its deliveries, attempts, idempotency key and uid.
    ///
    /// An event has *ended* when it has no unfinished delivery. Its end time is the latest of its
    /// `created_at` and the end times of its deliveries.
    ///
    /// An event that is [requeued](crate::Queue::requeue) concurrently is either kept with the new
    /// delivery, or removed without it. An event that another call has locked may be kept, and then
    /// counts as having ended at `step.ended_by`.
    async fn prune(&self, step: PruneStep) -> Result<PruneResult>;

    /// Empties the payload of `event` if it belongs to `tenant`, and returns whether it does. Sets
    /// its `erased_at` to `now`, unless that is already set.
    ///
    /// The event's unfinished deliveries end as cancelled at `now`, even with `send_intent` set.
    /// Their endpoints are [invalidated](crate::Queue#invalidation), so that workers drop their
    /// copies.
    ///
    /// This call need not be atomic: after a failure the payload may be erased while deliveries
    /// remain, and a second call ends them.
    ///
    /// The response bodies of the event's attempts are emptied too, since they may echo the payload.
    async fn erase_payload(&self, tenant: TenantId, event: EventId, now: Timestamp)
    -> Result<bool>;

    /// Returns the event `id`, if it belongs to `tenant` and can be decoded. Workers do not call
    /// this method, so a store can keep it off the connections that serve `get_events`.
    ///
    /// The provided implementation calls `get_events`.
    async fn get_event(&self, tenant: TenantId, id: EventId) -> Result<Option<Arc<StoredEvent>>> {
        Ok(self.get_events(&[id]).await?.pop().flatten().filter(|event| event.tenant == tenant))
    }

    /// Returns a page of the events of `tenant`, without those that cannot be decoded.
    ///
    /// The provided implementation calls `list_event_ids` and `get_events`.
    async fn list_events(
        &self,
        tenant: TenantId,
        seek: Seek<EventId>,
    ) -> Result<Vec<Arc<StoredEvent>>> {
        let mut events = Vec::new();
        let mut remaining = seek;
        // A short page means the end of the list, so replace events that `get_events` omits.
        while remaining.limit > 0 {
            let ids = self.list_event_ids(tenant, remaining).await?;
            let Some(&last_id) = ids.last() else { break };
            events.extend(self.get_events(&ids).await?.into_iter().flatten());
            if ids.len() < remaining.limit {
                break;
            }
            remaining = Seek { limit: seek.limit - events.len(), ..remaining.past(last_id) };
        }
        Ok(events)
    }

    /// Returns a page of the deliveries of `events`, which are sorted in the direction of `seek`.
    ///
    /// The provided implementation calls `list_event_deliveries` for each event.
    async fn list_deliveries_of_events(
        &self,
        events: &[EventId],
        seek: Seek<DeliveryId>,
    ) -> Result<Vec<Delivery>> {
        let mut deliveries = Vec::new();
        for &event in events {
            let remaining = Seek { limit: seek.limit - deliveries.len(), ..seek };
            if remaining.limit == 0 {
                break;
            }
            if let Some(endpoints) = remaining.to_endpoint_seek(event) {
                deliveries.extend(self.list_event_deliveries(event, endpoints).await?);
            }
        }
        Ok(deliveries)
    }

    /// Returns the exact number of deliveries to `endpoint` in each status, for event ids in
    /// `events`.
    ///
    /// The provided implementation lists every delivery in the range. A store for large volumes
    /// should override it with counters.
    async fn count_deliveries(
        &self,
        endpoint: EndpointId,
        events: Range<EventId>,
    ) -> Result<DeliveryCounts> {
        let mut counts = DeliveryCounts::default();
        let mut seek = Seek::oldest(COUNT_BATCH_SIZE).before(events.end);
        seek.after = events.start.below();
        loop {
            let deliveries = self.list_endpoint_deliveries(endpoint, None, seek).await?;
            let Some(last) = deliveries.last() else { return Ok(counts) };
            seek = seek.after(last.id.event);
            for delivery in &deliveries {
                match delivery.state.status() {
                    DeliveryStatus::Unfinished => counts.unfinished += 1,
                    DeliveryStatus::Delivered => counts.delivered += 1,
                    DeliveryStatus::Failed => counts.failed += 1,
                }
            }
        }
    }
}
