//! Routes and appends events, and retries if the tenant's revision changed or a key is locked.

use std::sync::Arc;
use std::time::Duration;

use hooks_core::{DeliveryId, EndpointId, Event, EventId, StoredEvent, TenantId};
use hooks_store::{AppendResult, RoutedEvent, Seek};

use super::batch::EventList;
use super::checkpoint::CheckpointWrite;
use super::route_cache::RoutesVersion;
use super::router::EndpointSelector;
use crate::{Dispatcher, Error, Result};

/// The delay before another try for a key that an application's open transaction has locked. It
/// doubles each time, and is in real time, like any wait for a lock in the database.
const INITIAL_LOCK_DELAY: Duration = Duration::from_millis(10);
const MAX_LOCK_DELAY: Duration = Duration::from_secs(1);

/// An event that is durably stored, with a delivery for each endpoint that it was routed to.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Published {
    /// The event's id.
    pub id: EventId,
    /// The endpoints that the event goes to, in order of id. Empty if none matched, and for the
    /// duplicate of an event that is still in the outbox.
    pub endpoints: Vec<EndpointId>,
    /// Whether an earlier event has the same idempotency key, so that nothing new was stored.
    pub duplicate: bool,
}

impl Published {
    /// The ids of the event's deliveries.
    pub fn deliveries(&self) -> impl Iterator<Item = DeliveryId> {
        self.endpoints.iter().map(|&endpoint| DeliveryId { event: self.id, endpoint })
    }
}

impl Dispatcher {
    /// Routes and appends `events`, which must be valid, and returns a result for each.
    ///
    /// Without `checkpoint` they join a group commit. With it they are one transaction, and the
    /// first error fails the call.
    pub(crate) async fn append_events(
        &self,
        events: EventList<Event>,
        selector: EndpointSelector<'_>,
        mut checkpoint: Option<&mut CheckpointWrite<'_>>,
    ) -> Result<EventList<Result<Published>>> {
        if events.is_empty() && checkpoint.is_none() {
            return Ok(EventList::new());
        }
        let mut results: EventList<_> = events.iter().map(|_| None).collect();
        let mut remaining: EventList<_> = events.into_iter().enumerate().collect();
        let mut lock_delay = INITIAL_LOCK_DELAY;
        let mut stale = None;
        loop {
            let (indexes, events): (EventList<_>, EventList<_>) = remaining.drain(..).unzip();
            let (version, routed) = match self.route_new_events(events, selector, stale).await {
                Ok(routed) => routed,
                Err(error) if checkpoint.is_some() => return Err(error),
                Err(error) => {
                    for index in indexes {
                        results[index] = Some(Err(error.clone()));
                    }
                    break;
                }
            };
            stale = Some(version);
            let (tenant, _) = version;
            self.shared.admission.wait_for_admission(&routed).await;
            let receipt = match &mut checkpoint {
                None => self.shared.group_commit.append(tenant, routed).await?,
                Some(write) => Box::pin(write.append(self, tenant, routed)).await?,
            };

            let mut is_key_locked = false;
            for (index, (routed, result)) in indexes.into_iter().zip(receipt.iter()) {
                is_key_locked |= *result == Ok(AppendResult::KeyLocked);
                match self.map_append_result(routed, result).await.transpose() {
                    None => remaining.push((index, routed.event.event.clone())),
                    Some(Err(error)) if checkpoint.is_some() => return Err(error),
                    result => results[index] = result,
                }
            }
            drop(receipt);
            if remaining.is_empty() && checkpoint.as_ref().is_none_or(|write| write.is_done()) {
                break;
            }

            if is_key_locked {
                tokio::time::sleep(lock_delay).await;
                lock_delay = MAX_LOCK_DELAY.min(2 * lock_delay);
            }
        }
        Ok(results.into_iter().flatten().collect())
    }

    /// Gives each of `events` an id and routes it. Also returns the version of the routes.
    async fn route_new_events(
        &self,
        events: EventList<Event>,
        selector: EndpointSelector<'_>,
        stale: Option<RoutesVersion>,
    ) -> Result<(RoutesVersion, EventList<RoutedEvent>)> {
        let routes = self.get_routes(stale).await?;
        let mut version = (routes.tenant, routes.revision);
        let created_at = self.now();
        let create_stored = |event| {
            let id = self.shared.ids.lock().event(created_at);
            Arc::new(StoredEvent { id, tenant: routes.tenant, created_at, event })
        };
        let events = events.into_iter().map(create_stored).collect();
        let routed = self.route_events(routes, events, selector).await?;
        if let Some(first) = routed.first() {
            version = (first.event.tenant, first.revision);
        }
        Ok((version, routed))
    }

    /// The caller's result for one event, or `None` if the event must be routed again.
    async fn map_append_result(
        &self,
        routed: &RoutedEvent,
        result: &hooks_store::Result<AppendResult>,
    ) -> Result<Option<Published>> {
        let StoredEvent { id, tenant, event, .. } = &*routed.event;
        match result.clone()? {
            AppendResult::Stored(_) => {
                self.shared.telemetry.published.increment(1);
                Ok(Some(Published {
                    id: *id,
                    endpoints: routed.endpoints.clone(),
                    duplicate: false,
                }))
            }
            AppendResult::Stale | AppendResult::KeyLocked => Ok(None),
            AppendResult::Duplicate(first) => {
                Box::pin(self.resolve_duplicate(*tenant, event, first)).await.map(Some)
            }
            AppendResult::UidTaken(_) => {
                Err(Error::UidTaken(event.uid.clone().unwrap_or_default()))
            }
        }
    }

    /// Checks that `event` repeats `first`, which has the same idempotency key.
    async fn resolve_duplicate(
        &self,
        tenant: TenantId,
        event: &Event,
        first: EventId,
    ) -> Result<Published> {
        let store = self.store();
        // The outbox is read first, because an event moves from there to the history.
        let mut stored = None;
        if let Ok(outbox) = store.outbox() {
            stored = self.run_read(outbox.get_outbox_event(first)).await?;
        }
        if stored.is_none() {
            stored = self.run_read(store.get_event(tenant, first)).await?;
        }
        if stored.is_some_and(|stored| !event.repeats(&stored.event)) {
            return Err(Error::IdempotencyConflict(first));
        }
        let deliveries =
            self.run_read(store.list_event_deliveries(first, Seek::oldest(usize::MAX))).await?;
        let endpoints = deliveries.iter().map(|delivery| delivery.id.endpoint).collect();
        Ok(Published { id: first, endpoints, duplicate: true })
    }
}
