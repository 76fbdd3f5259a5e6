//! Searching a tenant's history, and explaining the state of one event for one endpoint.

use std::collections::BTreeSet;
use std::ops::RangeBounds;

use hooks_core::policy::diagnosis::{explain_delivery, explain_missing_delivery};
use hooks_core::queue::{QueueKind, QueueRead};
use hooks_core::{
    Delivery, DeliveryId, DeliveryStatus, EndpointId, EventId, EventSummary, Filter,
    OrderingKeyHash, Why,
};
use hooks_store::{AttemptScope, Seek};

use super::paging::{MAX_SEARCH_PAGE_BYTES, Page, limit_page_size};
use crate::records::SUMMARIES_PER_READ;
use crate::{Dispatcher, Error, Result};

/// The number of entries that a filtered search scans in one call, unless its page is larger.
const FILTERED_SCAN_SIZE: usize = 250;
/// The number of ready deliveries among which `why` looks for an earlier one with the same key.
const SEQUENCE_SCAN_SIZE: usize = 2048;

impl Dispatcher {
    /// Returns a page of the events that match `filter`, without their payloads. A page also ends
    /// at [`MAX_SEARCH_PAGE_BYTES`].
    pub async fn search_events(
        &self,
        filter: &Filter,
        seek: Seek<EventId>,
    ) -> Result<Page<EventSummary, EventId>> {
        let seek = limit_page_size(seek);
        let limit = get_scan_limit(seek.limit, *filter != Filter::default());
        let read = self.store().list_event_ids(self.tenant_id().await?, Seek { limit, ..seek });
        let ids = self.run_read(read).await?;
        let mut found: Vec<EventSummary> = Vec::new();
        let mut total_bytes = 0;
        for ids in ids.chunks(SUMMARIES_PER_READ) {
            let summaries = self.run_read(self.store().get_summaries(ids)).await?;
            for event in summaries.into_iter().filter(|event| event.matches(filter)) {
                if found.len() >= seek.limit || total_bytes >= MAX_SEARCH_PAGE_BYTES {
                    return Ok(Page { resume: found.last().map(|event| event.id), items: found });
                }
                total_bytes += event.size_bytes();
                found.push(event);
            }
        }
        Ok(Page { items: found, resume: get_last_if_full(&ids, limit).copied() })
    }

    /// Returns a page of the deliveries to all of the tenant's endpoints, in order of event, with
    /// `status` if that is set. For a rare status, [`deliveries_to`](Self::deliveries_to) is
    /// faster.
    pub async fn search_deliveries(
        &self,
        status: Option<DeliveryStatus>,
        seek: Seek<DeliveryId>,
    ) -> Result<Page<Delivery, DeliveryId>> {
        let store = self.store();
        let seek = limit_page_size(seek);
        let scan = Seek { limit: get_scan_limit(seek.limit, status.is_some()), ..seek };
        let events =
            self.run_read(store.list_event_ids(self.tenant_id().await?, scan.events())).await?;
        let mut found = self.run_read(store.list_deliveries_of_events(&events, scan)).await?;
        // The scan ends at the last delivery if that page is full, or else after the last event.
        let scanned_to = match get_last_if_full(&found, scan.limit) {
            Some(delivery) => Some(delivery.id),
            None => {
                let endpoint = EndpointId(if seek.newest_first { i64::MIN } else { i64::MAX });
                get_last_if_full(&events, scan.limit).map(|&event| DeliveryId { event, endpoint })
            }
        };
        found.retain(|delivery| status.is_none_or(|status| delivery.state.status() == status));
        Ok(Page::new(found, seek.limit, scanned_to, |delivery| delivery.id))
    }

    /// Returns a page of the endpoints for which [`why`](Self::why) can explain `event`: the
    /// existing endpoints, and the removed ones that `event` was published for.
    pub async fn list_relevant_endpoints(
        &self,
        event: EventId,
        seek: Seek<EndpointId>,
    ) -> Result<Vec<EndpointId>> {
        let seek = limit_page_size(seek);
        let event = self.event_summary(event).await?;
        let existing = self.run_read(self.store().list_endpoint_ids(event.tenant, seek)).await?;
        let deliveries = self.run_read(self.store().list_event_deliveries(event.id, seek)).await?;
        let skipped = event.routing.unwrap_or_default().skipped;

        let mut ids = BTreeSet::from_iter(existing);
        ids.extend(deliveries.iter().map(|delivery| delivery.id.endpoint));
        ids.extend(skipped.iter().map(|(id, _)| *id).filter(|id| seek.contains(id)));
        Ok(if seek.newest_first {
            ids.into_iter().rev().take(seek.limit).collect()
        } else {
            ids.into_iter().take(seek.limit).collect()
        })
    }

    /// Explains why `endpoint` has or has not received `event`.
    ///
    /// ```
    /// # use hooks_dispatch::{EndpointConfig, Event, Why, testing::TestKit};
    /// # #[tokio::main] async fn main() -> Result<(), hooks_dispatch::Error> {
    /// # let dispatcher = TestKit::new().await?.dispatcher;
    /// let orders = EndpointConfig::new("https://example.com/hooks")?.event_types(["order.*"]);
    /// let endpoint = dispatcher.register(orders).await?.id;
    /// let event = dispatcher.publish(Event::new("user.created", "{}")).await?.id;
    /// assert_eq!(dispatcher.why(event, endpoint).await?, Why::FilteredOut);
    /// # Ok(()) }
    /// ```
    pub async fn why(&self, event: EventId, endpoint: EndpointId) -> Result<Why> {
        let id = DeliveryId { event, endpoint };
        let event = self.event_summary(event).await?;
        let Some(delivery) = self.find_delivery(id).await? else {
            // A skipped endpoint belongs to this tenant, even if no other record of it remains.
            let skip_reason =
                event.routing.as_ref().and_then(|routing| routing.get_skip_reason(endpoint));
            if skip_reason.is_none() {
                self.check_endpoint_owner(endpoint).await?;
            }
            let removed = self.find_removed_endpoint(endpoint).await?;
            return Ok(explain_missing_delivery(
                &event,
                endpoint,
                removed.map(|removed| removed.archived_at),
            ));
        };
        let endpoint = match self.endpoint(endpoint).await {
            // A delivery outlives its endpoint.
            Err(Error::UnknownEndpoint(_)) => None,
            found => Some(found?),
        };
        let read = self.store().list_attempts(AttemptScope::Delivery(id), None, Seek::newest(1));
        let last = self.run_read(read).await?.pop();
        let policy = &self.shared.config.policy;
        let why = explain_delivery(&event, &delivery, last, endpoint.as_ref(), policy, self.now());
        if let Why::Queued { ordered: true, .. } = why
            && let Some(by) = self.find_first_in_sequence(id.endpoint, &event).await?
            && by != event.id
        {
            return Ok(Why::Blocked { by });
        }
        Ok(why)
    }

    /// Returns the first unfinished event of `endpoint` that has the ordering key of `event`, unless
    /// that is further back in the ready queue than a worker reads ahead.
    async fn find_first_in_sequence(
        &self,
        endpoint: EndpointId,
        event: &EventSummary,
    ) -> Result<Option<EventId>> {
        let key = OrderingKeyHash::compute(event.ordering_key.as_deref());
        let blocked = QueueRead::from_start(endpoint, QueueKind::Blocked, 1);
        let reads = [
            QueueRead::from_start(endpoint, QueueKind::Ready, SEQUENCE_SCAN_SIZE),
            QueueRead { ordering_key: Some(key), ..blocked },
        ];
        let deliveries =
            self.run_read(self.store().read_queues(&reads)).await?.into_iter().flatten();
        let in_sequence = deliveries.filter(|delivery| delivery.ordering_key == key);
        Ok(in_sequence.map(|delivery| delivery.key).min().map(|first| first.event))
    }
}

/// Returns how many entries to scan for a page of `limit`. One extra shows whether it is the last.
fn get_scan_limit(limit: usize, is_filtered: bool) -> usize {
    if is_filtered { FILTERED_SCAN_SIZE.max(limit + 1) } else { limit + 1 }
}

fn get_last_if_full<T>(page: &[T], limit: usize) -> Option<&T> {
    if page.len() >= limit { page.last() } else { None }
}
