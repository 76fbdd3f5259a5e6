//! The response body of a message.

use hooks_dispatch::Error::UnknownEvent;
use hooks_dispatch::{Bytes, Dispatcher, Event, EventId, EventSummary};
use schemars::JsonSchema;
use serde::ser::SerializeMap;
use serde::{Deserialize, Serialize, Serializer};
use serde_json::value::RawValue;

use super::fields::omit_if_empty;
use crate::http::{Encoded, Result};
use crate::limits::RequestBudget;
use crate::wire::Time;

static OMITTED_PAYLOAD: Bytes = Bytes::from_static(b"{}");
static EXPUNGED_PAYLOAD: Bytes = Bytes::from_static(br#"{"expired":true}"#);

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct ContentQuery {
    /// Include the payload. The default is true.
    with_content: Option<bool>,
}

impl ContentQuery {
    pub(super) fn with_content(&self) -> bool {
        self.with_content.unwrap_or(true)
    }
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(super) struct MessageOut {
    id: String,
    event_type: String,
    event_id: Option<String>,
    /// `{}` if content was not requested, `{"raw": text}` if it is not a JSON object, and
    /// `{"expired": true}` once expunged.
    #[serde(serialize_with = "serialize_payload")]
    #[schemars(with = "Box<RawValue>")]
    payload: Bytes,
    channels: Option<Vec<String>>,
    /// Present if the message has one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    ordering_key: Option<String>,
    timestamp: Time,
    deliver_at: Option<Time>,
    /// Present, as true, if the message is an example that was sent as a test.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    test: bool,
}

impl MessageOut {
    /// Describes an `event` that is not yet published. Complete the result with
    /// [`with_id`](Self::with_id).
    pub(super) fn from_unpublished(event: &Event, with_content: bool) -> Self {
        Self {
            id: String::new(),
            event_type: event.event_type.clone(),
            event_id: event.uid.clone(),
            payload: if with_content { &event.payload } else { &OMITTED_PAYLOAD }.clone(),
            channels: omit_if_empty(event.topics.clone()),
            ordering_key: event.ordering_key.clone(),
            timestamp: Time(Default::default()),
            deliver_at: event.deliver_at.map(Time),
            test: false,
        }
    }

    /// The timestamp comes from `id`, so that a repeated request gets the same response.
    pub(super) fn with_id(self, id: EventId) -> Self {
        Self { id: id.to_string(), timestamp: Time(id.time()), ..self }
    }

    /// Encodes the message, outside the runtime's threads if its payload is large.
    pub(super) async fn encode<const STATUS: u16>(
        self,
        budget: &RequestBudget,
    ) -> Encoded<Self, STATUS> {
        let size_bytes = self.payload.len();
        Encoded::new(budget, self, size_bytes).await
    }

    /// Reserves memory for the message `id`, and loads it.
    pub(super) async fn load_by_id(
        tenant: &Dispatcher,
        budget: &RequestBudget,
        id: EventId,
        with_content: bool,
    ) -> Result<Self> {
        let summary = tenant.event_summary(id).await?;
        if with_content {
            budget.reserve_for_payloads(summary.payload_bytes as usize).await?;
        }
        Self::load(tenant, summary, with_content).await
    }

    /// Reads the payload only if `with_content` is set. The caller must have reserved its memory.
    pub(super) async fn load(
        tenant: &Dispatcher,
        summary: EventSummary,
        with_content: bool,
    ) -> Result<Self> {
        let stored = if with_content { Some(tenant.event(summary.id).await) } else { None };
        let payload = match stored {
            None => OMITTED_PAYLOAD.clone(),
            Some(Ok(stored)) if stored.event.erased_at.is_none() => stored.event.payload.clone(),
            Some(Ok(_) | Err(UnknownEvent(_))) => EXPUNGED_PAYLOAD.clone(),
            Some(Err(error)) => return Err(error.into()),
        };
        Ok(Self {
            id: summary.id.to_string(),
            test: summary.is_test(),
            event_type: summary.event_type,
            event_id: summary.uid,
            payload,
            channels: omit_if_empty(summary.topics),
            ordering_key: summary.ordering_key,
            timestamp: Time(summary.id.time()),
            deliver_at: summary.deliver_at.map(Time),
        })
    }
}

/// Wraps a `payload` that is not a JSON object, since the SDKs accept only objects.
fn serialize_payload<S: Serializer>(payload: &Bytes, serializer: S) -> Result<S::Ok, S::Error> {
    match serde_json::from_slice::<&RawValue>(payload) {
        Ok(json) if json.get().starts_with('{') => json.serialize(serializer),
        _ => {
            let mut wrapper = serializer.serialize_map(Some(1))?;
            wrapper.serialize_entry("raw", &String::from_utf8_lossy(payload))?;
            wrapper.end()
        }
    }
}
