//! Publishing events.

use std::iter::Peekable;

use hooks_core::{Audience, Endpoint, EndpointId, Event, InvalidInput};
use hooks_store::{Document, DocumentId, Revision, StoreError};

use crate::publish::batch::{EventList, compute_cost, take_batch};
use crate::publish::checkpoint::{CheckpointStatus, CheckpointWrite};
use crate::publish::router::EndpointSelector;
use crate::records::read_document;
use crate::{Dispatcher, Error, Published, Result};

/// The header that tells a receiver that an event is a test.
const TEST_HEADER: &str = "webhook-test";

/// The maximum that a store appends in one call.
const MAX_EVENTS_PER_TRANSACTION: usize = 4096;

impl Dispatcher {
    /// Publishes `event` to every enabled endpoint whose filter matches, and returns once the event
    /// and its deliveries are durable. It waits for the store, and up to 25 ms for a worker in this
    /// process that is short of CPU time, but never for an endpoint.
    ///
    /// Concurrent calls share a commit, and tenants get fair shares of the commits. A cancelled call
    /// takes effect entirely or not at all.
    pub async fn publish(&self, event: Event) -> Result<Published> {
        self.publish_one(event, EndpointSelector::Subscribers).await
    }

    /// Publishes `event` to `endpoint` alone, whatever its filter is. No other endpoint counts as
    /// having [missed](crate::Repair::send_missed) the event.
    pub async fn publish_to(&self, endpoint: EndpointId, event: Event) -> Result<Published> {
        self.publish_one(event, EndpointSelector::Only(endpoint, Audience::Selected)).await
    }

    /// Like [`publish_to`](Self::publish_to), for an event that did not really happen. History
    /// [marks it as a test](crate::EventSummary::is_test), and its requests have the header
    /// `Webhook-Test: true`.
    pub async fn publish_test(&self, endpoint: EndpointId, event: Event) -> Result<Published> {
        let selector = EndpointSelector::Only(endpoint, Audience::Test);
        self.publish_one(event.header(TEST_HEADER, "true")?, selector).await
    }

    /// Publishes `event` to the enabled endpoints whose filter matches and for which `predicate`
    /// holds. If the endpoints change during the call, `predicate` is called again.
    pub async fn publish_where(
        &self,
        event: Event,
        predicate: impl Fn(&Endpoint) -> bool + Sync,
    ) -> Result<Published> {
        self.publish_one(event, EndpointSelector::Where(&predicate)).await
    }

    /// Publishes `events` in order and in few commits, and returns a result for each. A rejected
    /// event does not affect the others. After a store outage, the events of later commits fail
    /// with the same error, so that publishing them again keeps the order.
    pub async fn publish_all(
        &self,
        events: impl IntoIterator<Item = Event>,
    ) -> Vec<Result<Published>> {
        let mut events = events.into_iter().peekable();
        let mut results = Vec::new();
        while events.peek().is_some() {
            let batch_results = self.publish_next_batch(&mut events).await;
            let outage = batch_results.iter().find_map(get_unavailable_error);
            results.extend(batch_results);
            if let Some(error) = outage {
                results.extend(events.by_ref().map(|_| Err(error.clone())));
            }
        }
        results
    }

    /// Reads this tenant's checkpoint of this `kind` and `key`. One that does not exist is empty,
    /// and at revision 0. Checkpoints are not sealed.
    pub async fn read_checkpoint(&self, kind: &'static str, key: &str) -> Result<Document> {
        let id = DocumentId::new(kind, Some(self.tenant_id().await?), key);
        let stored = self.run_read(read_document(self.store(), &id)).await?;
        Ok(stored.unwrap_or_else(|| Document::new(id, Vec::new())))
    }

    /// Publishes up to 4,096 events and writes `checkpoint`, in one transaction. If any event is
    /// rejected, nothing is written. An event that repeats an idempotency key is left out.
    ///
    /// Returns the checkpoint's new revision and the published events. Returns `None`, having
    /// written nothing, if the checkpoint has changed since it was [read](Self::read_checkpoint).
    pub async fn publish_with_checkpoint(
        &self,
        events: Vec<Event>,
        checkpoint: &Document,
    ) -> Result<Option<(Revision, Vec<Published>)>> {
        if events.len() > MAX_EVENTS_PER_TRANSACTION {
            let rule = "number at most 4096 in one transaction";
            return Err(InvalidInput::from_value("events", rule, events.len()).into());
        }
        events.iter().try_for_each(|event| self.check_event(event))?;
        let mut write = CheckpointWrite { document: checkpoint, status: CheckpointStatus::Pending };
        let selector = EndpointSelector::Subscribers;
        let results = self.append_events(events.into(), selector, Some(&mut write)).await?;
        let CheckpointStatus::Written(revision) = write.status else { return Ok(None) };
        let published = results.into_iter().flatten().filter(|published| !published.duplicate);
        Ok(Some((revision, published.collect())))
    }

    async fn publish_one(&self, event: Event, selector: EndpointSelector<'_>) -> Result<Published> {
        self.check_event(&event)?;
        let mut results = self.append_events(EventList::from([event]), selector, None).await?;
        results.pop().expect("there is a result for each event")
    }

    /// Publishes as many of `events` as fit in one commit.
    async fn publish_next_batch(
        &self,
        events: &mut Peekable<impl Iterator<Item = Event>>,
    ) -> Vec<Result<Published>> {
        // The fan-out is unknown before routing, so assume the largest.
        let fan_out = self.get_routes(None).await.map_or(0, |routes| routes.endpoints.len());
        let mut valid_events = EventList::new();
        let mut checks = Vec::new();
        for event in take_batch(events, |event| compute_cost(event, fan_out)) {
            let check = self.check_event(&event);
            if check.is_ok() {
                valid_events.push(event);
            }
            checks.push(check);
        }
        let appended = self.append_events(valid_events, EndpointSelector::Subscribers, None).await;
        let mut appended = appended.map(EventList::into_iter);
        let merge_result = |check| match (check, &mut appended) {
            (Err(invalid), _) => Some(Err(invalid)),
            (Ok(()), Err(error)) => Some(Err(error.clone())),
            (Ok(()), Ok(results)) => results.next(),
        };
        checks.into_iter().filter_map(merge_result).collect()
    }

    fn check_event(&self, event: &Event) -> Result<()> {
        let config = &self.shared.config;
        Ok(config.request_builder.check_event(event, config.payload_limit)?)
    }
}

/// The error, if it is one after which the caller should publish again.
fn get_unavailable_error(result: &Result<Published>) -> Option<Error> {
    match result {
        Err(error @ Error::Store(StoreError::Unavailable(_))) => Some(error.clone()),
        _ => None,
    }
}
