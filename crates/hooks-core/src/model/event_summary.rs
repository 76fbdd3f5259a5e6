//! The form of an event that listings return.

use crate::model::text::count_text_bytes;
use crate::{Audience, EventId, Filter, Routing, StoredEvent, TenantId, Timestamp};

/// An event without its payload and headers.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct EventSummary {
    /// The event's id.
    pub id: EventId,
    /// The tenant that owns the event.
    pub tenant: TenantId,
    /// The time at which the event was published.
    pub created_at: Timestamp,
    /// The earliest time at which the event is sent, if the publisher set one.
    pub deliver_at: Option<Timestamp>,
    /// The type of the event, such as `order.paid`.
    pub event_type: String,
    /// Paths that endpoints can filter on.
    pub topics: Vec<String>,
    /// The application's own id for the event.
    pub uid: Option<String>,
    /// The sequence that the event belongs to on an ordered endpoint.
    pub ordering_key: Option<String>,
    /// The size of the payload in bytes.
    pub payload_bytes: u32,
    /// The time at which the payload was erased. An erased event is never sent.
    pub erased_at: Option<Timestamp>,
    /// The record of how the event was routed. `None` for an event published by version 0.1.
    pub routing: Option<Routing>,
}

impl EventSummary {
    /// Returns whether the event was sent to an endpoint as a test.
    pub fn is_test(&self) -> bool {
        self.routing.as_ref().is_some_and(|routing| routing.audience == Audience::Test)
    }

    /// Returns the approximate memory that the summary takes. It does not include the payload.
    pub fn size_bytes(&self) -> usize {
        let texts =
            self.topics.iter().chain(&self.uid).chain(&self.ordering_key).chain([&self.event_type]);
        let skipped = self.routing.as_ref().map_or(&[][..], |routing| &routing.skipped);
        size_of::<Self>() + count_text_bytes(texts) + size_of_val(skipped)
    }

    /// Returns whether the event's type and topics match `filter`.
    pub fn matches(&self, filter: &Filter) -> bool {
        filter.matches(&self.event_type, &self.topics)
    }
}

/// Sets `routing` to `None`.
impl From<&StoredEvent> for EventSummary {
    fn from(StoredEvent { id, tenant, created_at, event }: &StoredEvent) -> Self {
        Self {
            id: *id,
            tenant: *tenant,
            created_at: *created_at,
            deliver_at: event.deliver_at,
            event_type: event.event_type.clone(),
            topics: event.topics.clone(),
            erased_at: event.erased_at,
            uid: event.uid.clone(),
            ordering_key: event.ordering_key.clone(),
            routing: None,
            payload_bytes: event.payload.len().try_into().unwrap_or(u32::MAX),
        }
    }
}
