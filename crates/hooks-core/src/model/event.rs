//! Events, as a sender describes them and as they are stored.

use std::borrow::Cow;
use std::fmt;

use bytes::Bytes;
use serde_json::Value;

use crate::model::text::{
    check_content_type, check_event_type, check_idempotency_key, check_key, check_topic, check_uid,
};
use crate::{EventId, Headers, InvalidInput, TenantId, Timestamp};

/// The content type of an event that sets none.
pub(crate) const DEFAULT_CONTENT_TYPE: &str = "application/json";

/// An event to publish. Every endpoint whose filter matches gets a delivery of it.
///
/// ```
/// let event = hooks_core::Event::new("order.paid", r#"{"order": 42}"#)
///     .topic("/shops/7")
///     .idempotency_key("order-42-paid");
/// ```
#[derive(Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Event {
    /// The type of the event, such as `order.paid`.
    pub event_type: String,
    /// The request body, delivered byte for byte.
    pub payload: Bytes,
    /// The payload's media type.
    pub content_type: Cow<'static, str>,
    /// Custom request headers. An endpoint's header of the same name takes precedence.
    pub headers: Headers,
    /// Paths that endpoints can filter on.
    pub topics: Vec<String>,
    /// A key that deduplicates publishes: a second publish with it in the same tenant returns the
    /// first event.
    pub idempotency_key: Option<String>,
    /// The application's own id for the event. A second event with the same uid is rejected.
    pub uid: Option<String>,
    /// A JSON object of at most 16 KiB for the transformations of the event's endpoints. It is not
    /// sent, and is sealed in the store.
    pub transformation_params: Option<Box<str>>,
    /// The sequence that the event belongs to, such as a customer's or an order's id. An
    /// [ordered](crate::EndpointConfig::ordered) endpoint gets the events of one key in order, and
    /// different keys independently. Events without a key form one sequence.
    pub ordering_key: Option<String>,
    /// The earliest time at which the event is sent, or `None` to send it at once.
    pub deliver_at: Option<Timestamp>,
    /// The time at which the payload was erased. An erased event cannot be sent or published.
    pub erased_at: Option<Timestamp>,
}

impl Event {
    /// Creates an event with the content type `application/json`. `payload` is not parsed.
    pub fn new(event_type: impl Into<String>, payload: impl Into<Bytes>) -> Self {
        Self {
            event_type: event_type.into(),
            payload: payload.into(),
            content_type: Cow::Borrowed(DEFAULT_CONTENT_TYPE),
            headers: Headers::default(),
            topics: Vec::new(),
            idempotency_key: None,
            uid: None,
            transformation_params: None,
            ordering_key: None,
            deliver_at: None,
            erased_at: None,
        }
    }

    /// Creates an event whose payload is `value` serialized as JSON.
    pub fn json(
        event_type: impl Into<String>,
        value: &impl serde::Serialize,
    ) -> Result<Self, InvalidInput> {
        let payload = serde_json::to_vec(value).map_err(|e| InvalidInput::Json(e.to_string()))?;
        Ok(Self::new(event_type, payload))
    }

    /// Sets the payload's media type.
    #[must_use]
    pub fn content_type(mut self, content_type: impl Into<Cow<'static, str>>) -> Self {
        self.content_type = content_type.into();
        self
    }

    /// Adds the header `name` to the event's requests. Fails as [`Headers::set`] does.
    pub fn header(mut self, name: &str, value: &str) -> Result<Self, InvalidInput> {
        self.headers.set(name, value)?;
        Ok(self)
    }

    /// Adds `topic` to the paths that endpoints can filter on.
    #[must_use]
    pub fn topic(mut self, topic: impl Into<String>) -> Self {
        self.topics.push(topic.into());
        self
    }

    /// Sets the key that makes the publish safe to repeat, for as long as the event is stored.
    #[must_use]
    pub fn idempotency_key(mut self, key: impl Into<String>) -> Self {
        self.idempotency_key = Some(key.into());
        self
    }

    /// Sets the application's own id for the event.
    #[must_use]
    pub fn uid(mut self, uid: impl Into<String>) -> Self {
        self.uid = Some(uid.into());
        self
    }

    /// Passes `params` to the transformations of the event's endpoints.
    #[must_use]
    pub fn transformation_params(mut self, params: serde_json::Map<String, Value>) -> Self {
        self.transformation_params = Some(Value::Object(params).to_string().into());
        self
    }

    /// Puts the event in the sequence `key`, of 1 to 512 bytes. On an ordered endpoint it then
    /// waits only for the earlier events with that key. Other endpoints ignore the key.
    ///
    /// ```
    /// let event = hooks_core::Event::new("order.paid", "{}").ordering_key("customer-7");
    /// ```
    #[must_use]
    pub fn ordering_key(mut self, key: impl Into<String>) -> Self {
        self.ordering_key = Some(key.into());
        self
    }

    /// Delays the event's deliveries until `time`.
    #[must_use]
    pub fn deliver_at(mut self, time: impl Into<Timestamp>) -> Self {
        self.deliver_at = Some(time.into());
        self
    }

    /// Validates the event without publishing it, with a payload of at most `payload_limit` bytes.
    /// Publishing makes the same checks.
    pub fn check(&self, payload_limit: usize) -> Result<(), InvalidInput> {
        if self.payload.len() > payload_limit {
            let size = self.payload.len();
            return Err(InvalidInput::PayloadTooLarge { size, limit: payload_limit });
        }
        if self.erased_at.is_some() {
            let rule = "not be one that was erased";
            return Err(InvalidInput::Field { field: "payload", rule, actual: None });
        }
        check_event_type(&self.event_type)?;
        check_content_type(&self.content_type)?;
        if self.topics.len() > 256 {
            return Err(InvalidInput::from_value(
                "topics",
                "number at most 256",
                self.topics.len(),
            ));
        }
        for topic in &self.topics {
            check_topic(topic)?;
        }
        check_uid::<EventId>(self.uid.as_deref())?;
        if let Some(key) = &self.idempotency_key {
            check_idempotency_key(key)?;
        }
        if let Some(key) = &self.ordering_key {
            check_key("ordering key", key)?;
        }
        self.transformation_params.as_deref().map_or(Ok(()), check_transformation_params)
    }

    /// Returns whether `self` is a repeat of `first`, an event with the same idempotency key.
    ///
    /// Headers and `deliver_at` are ignored, because a retry may compute them again. An erased
    /// payload is ignored too.
    pub fn repeats(&self, first: &Event) -> bool {
        self.event_type == first.event_type
            && (self.payload == first.payload || first.erased_at.is_some())
            && self.content_type == first.content_type
            && self.topics == first.topics
            && self.uid == first.uid
            && self.ordering_key == first.ordering_key
    }
}

fn check_transformation_params(json: &str) -> Result<(), InvalidInput> {
    const FIELD: &str = "transformation params";
    if json.len() > 16 << 10 {
        return Err(InvalidInput::from_size(FIELD, "be at most 16 KiB", json.len()));
    }
    if !serde_json::from_str(json).is_ok_and(|value: Value| value.is_object()) {
        return Err(InvalidInput::Field { field: FIELD, rule: "be a JSON object", actual: None });
    }
    Ok(())
}

/// Omits the payload, which may be large or private.
impl fmt::Debug for Event {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Event")
            .field("event_type", &self.event_type)
            .field("payload_bytes", &self.payload.len())
            .field("topics", &self.topics)
            .field("deliver_at", &self.deliver_at)
            .field("erased_at", &self.erased_at)
            .finish_non_exhaustive()
    }
}

/// A published event. It is stored once, however many endpoints get it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StoredEvent {
    /// The event's id.
    pub id: EventId,
    /// The tenant that owns the event.
    pub tenant: TenantId,
    /// The time at which the event was published.
    pub created_at: Timestamp,
    /// The event as it was published.
    pub event: Event,
}
