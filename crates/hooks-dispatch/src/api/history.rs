//! Reading events, deliveries and attempts, and waiting for a delivery to end.

use std::sync::Arc;

use hooks_core::{
    Attempt, AttemptId, Delivery, DeliveryId, DeliveryStatus, EndpointId, EndpointUrl, EventId,
    EventSummary, Id as _, StoredEvent,
};
use hooks_store::{AttemptScope, Seek};

use super::paging::{MAX_LISTING_BYTES, MAX_PAGE_SIZE, limit_page_size};
use crate::maintenance::archive::{self, ArchivedEndpoint};
use crate::publish::route_cache::could_be_uid;
use crate::records::SUMMARIES_PER_READ;
use crate::{Dispatcher, Error, Published, Result};

/// A page has at most 1,000 entries, regardless of the limit of its [`Seek`].
impl Dispatcher {
    /// Returns the event `id`, with its payload and headers.
    pub async fn event(&self, id: EventId) -> Result<Arc<StoredEvent>> {
        let tenant = self.tenant_id().await?;
        let event = self.run_read(self.store().get_event(tenant, id)).await?;
        let mut event = event.ok_or(Error::UnknownEvent(id))?;
        self.shared.key_manager.open_event(&mut event).await?;
        Ok(event)
    }

    /// Returns the event `id`, without its payload and headers.
    pub async fn event_summary(&self, id: EventId) -> Result<EventSummary> {
        let tenant = self.tenant_id().await?;
        let found = self.run_read(self.store().get_summaries(&[id])).await?.pop();
        found.filter(|event| event.tenant == tenant).ok_or(Error::UnknownEvent(id))
    }

    /// Returns the summaries of the events `ids`, in that order, omitting any that the tenant
    /// lacks.
    pub async fn event_summaries(&self, ids: &[EventId]) -> Result<Vec<EventSummary>> {
        let tenant = self.tenant_id().await?;
        let mut found = Vec::new();
        for ids in ids.chunks(SUMMARIES_PER_READ) {
            let summaries = self.run_read(self.store().get_summaries(ids)).await?;
            found.extend(summaries.into_iter().filter(|event| event.tenant == tenant));
        }
        Ok(found)
    }

    /// Returns the id of the event whose uid is `uid`, if there is one.
    pub async fn find_event(&self, uid: &str) -> Result<Option<EventId>> {
        let tenant = self.tenant_id().await?;
        Ok(if could_be_uid(uid) {
            self.run_read(self.store().find_event(tenant, uid)).await?
        } else {
            None
        })
    }

    /// Returns a page of events with their payloads. A page also ends at 16 MiB of payload, so only
    /// an empty page is the last. [`search_events`](Self::search_events) loads no payloads.
    pub async fn events(&self, seek: Seek<EventId>) -> Result<Vec<Arc<StoredEvent>>> {
        let store = self.store();
        let tenant = self.tenant_id().await?;
        let seek = limit_page_size(seek);
        let ids = self.run_read(store.list_event_ids(tenant, seek)).await?;
        let mut limit = 0;
        let mut total_bytes = 0;
        'count: for ids in ids.chunks(SUMMARIES_PER_READ) {
            for event in self.run_read(store.get_summaries(ids)).await? {
                total_bytes += event.payload_bytes as usize
                    + event.topics.iter().map(String::len).sum::<usize>();
                if total_bytes > MAX_LISTING_BYTES && limit > 0 {
                    break 'count;
                }
                limit += 1;
            }
        }
        // If no event could be decoded, the store skips them and reads on.
        let mut seek = Seek { limit: limit.max(1), ..seek };
        // An event that was published after the count must not replace a smaller one.
        match ids.first() {
            None => return Ok(Vec::new()),
            Some(&first) if seek.newest_first => seek.before = first.above(),
            Some(_) => {}
        }
        let mut events = self.run_read(store.list_events(tenant, seek)).await?;
        for event in &mut events {
            self.shared.key_manager.open_event(event).await?;
        }
        Ok(events)
    }

    /// Returns the delivery `id`, with its current state.
    pub async fn delivery(&self, id: DeliveryId) -> Result<Delivery> {
        self.check_owner(AttemptScope::Delivery(id)).await?;
        self.read_delivery(id).await
    }

    /// Returns a page of the deliveries of `event`, in order of endpoint.
    pub async fn deliveries_of(
        &self,
        event: EventId,
        seek: Seek<EndpointId>,
    ) -> Result<Vec<Delivery>> {
        self.check_owner(AttemptScope::Event(event)).await?;
        Ok(self.run_read(self.store().list_event_deliveries(event, limit_page_size(seek))).await?)
    }

    /// Returns a page of the deliveries to `endpoint`, with `status` if that is set.
    pub async fn deliveries_to(
        &self,
        endpoint: EndpointId,
        status: Option<DeliveryStatus>,
        seek: Seek<EventId>,
    ) -> Result<Vec<Delivery>> {
        self.check_owner(AttemptScope::Endpoint(endpoint)).await?;
        let read = self.store().list_endpoint_deliveries(endpoint, status, limit_page_size(seek));
        Ok(self.run_read(read).await?)
    }

    /// Returns the attempts of the delivery `id`, oldest first. At most the last 1,000 are
    /// returned.
    pub async fn attempts(&self, id: DeliveryId) -> Result<Vec<Attempt>> {
        let newest = Seek::newest(MAX_PAGE_SIZE);
        let mut attempts = self.attempts_in(AttemptScope::Delivery(id), None, newest).await?;
        attempts.reverse();
        Ok(attempts)
    }

    /// Returns a page of the attempts of the delivery, event or endpoint that `scope` names. If
    /// `succeeded` is set, it selects only the attempts that did, or did not, get a 2xx.
    pub async fn attempts_in(
        &self,
        scope: AttemptScope,
        succeeded: Option<bool>,
        seek: Seek<AttemptId>,
    ) -> Result<Vec<Attempt>> {
        self.check_owner(scope).await?;
        let read = self.store().list_attempts(scope, succeeded, limit_page_size(seek));
        Ok(self.run_read(read).await?)
    }

    /// Returns the URL that `attempt` was sent to, without any user name or password. Returns
    /// `None` for an attempt made by version 0.1.
    ///
    /// ```
    /// # use hooks_dispatch::{EndpointConfig, Event, testing::TestKit};
    /// # #[tokio::main] async fn main() -> Result<(), hooks_dispatch::Error> {
    /// # let kit = TestKit::new().await?;
    /// # let dispatcher = &kit.dispatcher;
    /// let endpoint = dispatcher.register(EndpointConfig::new("https://old.example/")?).await?.id;
    /// let published = dispatcher.publish(Event::new("order.paid", "{}")).await?;
    /// let delivery = dispatcher.outcomes(&published).await?.remove(0).id;
    /// dispatcher.remove_endpoint(endpoint).await?;
    ///
    /// let attempt = dispatcher.attempts(delivery).await?.remove(0);
    /// assert_eq!(dispatcher.get_attempt_url(&attempt).await?, Some("https://old.example/".parse()?));
    /// # Ok(()) }
    /// ```
    pub async fn get_attempt_url(&self, attempt: &Attempt) -> Result<Option<EndpointUrl>> {
        let Some(url_version) = attempt.url_version else { return Ok(None) };
        let id = attempt.delivery.endpoint;
        match self.endpoint(id).await {
            Ok(current) if current.url_version == url_version => {
                return Ok(Some(current.config.url.without_user_info()));
            }
            Ok(_) | Err(Error::UnknownEndpoint(_) | Error::Unreadable(_)) => {}
            Err(error) => return Err(error),
        }
        let archived =
            archive::find_version(self, self.tenant_id().await?, id, url_version).await?;
        Ok(archived.map(|archived| archived.url))
    }

    /// Returns the archived URL, uid and label of the removed endpoint `id`. Returns `None` if the
    /// endpoint exists, never existed in this tenant, or was removed by version 0.1.
    pub async fn find_removed_endpoint(&self, id: EndpointId) -> Result<Option<ArchivedEndpoint>> {
        let tenant = self.tenant_id().await?;
        if !self.run_read(self.store().list_endpoint_ids(tenant, Seek::only(id))).await?.is_empty()
        {
            return Ok(None);
        }
        archive::find_latest_version(self, tenant, id).await
    }

    /// Waits until the delivery `id` has ended, on any node, and returns it. With retries that can
    /// take days, so wrap the call in a timeout.
    pub async fn outcome(&self, id: DeliveryId) -> Result<Delivery> {
        self.check_owner(AttemptScope::Delivery(id)).await?;
        let config = &self.shared.config;
        let mut watch = self.shared.watchers.watch(id);
        loop {
            let poll_timer = self.clock().sleep(config.poll_interval());
            let delivery = self.read_delivery(id).await?;
            if delivery.state.has_ended() {
                return Ok(delivery);
            }
            tokio::select! {
                () = watch.wait_until_ended() => {}
                () = poll_timer => {}
            }
        }
    }

    /// Waits until every delivery of `published` has ended; see [`outcome`](Self::outcome).
    pub async fn outcomes(&self, published: &Published) -> Result<Vec<Delivery>> {
        let mut ended = Vec::new();
        for id in published.deliveries() {
            ended.push(self.outcome(id).await?);
        }
        Ok(ended)
    }

    async fn read_delivery(&self, id: DeliveryId) -> Result<Delivery> {
        self.find_delivery(id).await?.ok_or(Error::UnknownEvent(id.event))
    }

    /// Reads the delivery `id` without checking its tenant.
    pub(super) async fn find_delivery(&self, id: DeliveryId) -> Result<Option<Delivery>> {
        let read = self.store().list_event_deliveries(id.event, Seek::only(id.endpoint));
        Ok(self.run_read(read).await?.pop())
    }

    pub(super) async fn check_endpoint_owner(&self, id: EndpointId) -> Result<()> {
        self.check_owner(AttemptScope::Endpoint(id)).await
    }

    /// Fails as if the subject of `scope` did not exist, unless it belongs to this tenant.
    async fn check_owner(&self, scope: AttemptScope) -> Result<()> {
        match scope {
            AttemptScope::Endpoint(id) if self.owns_endpoint(id).await? => Ok(()),
            AttemptScope::Endpoint(id) => Err(Error::UnknownEndpoint(id)),
            AttemptScope::Delivery(id) if self.owns_endpoint(id.endpoint).await? => Ok(()),
            // A delivery outlives its endpoint.
            AttemptScope::Delivery(DeliveryId { event, .. }) | AttemptScope::Event(event) => {
                self.event_summary(event).await.map(drop)
            }
        }
    }

    /// Returns whether `endpoint` belongs to this tenant, or did until it was removed.
    async fn owns_endpoint(&self, endpoint: EndpointId) -> Result<bool> {
        let read = self.store().list_endpoint_ids(self.tenant_id().await?, Seek::only(endpoint));
        let found = self.run_read(read).await?;
        Ok(!found.is_empty() || self.find_removed_endpoint(endpoint).await?.is_some())
    }
}
