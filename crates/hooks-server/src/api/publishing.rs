//! Creating messages. This is the hot path: it makes one store call, the publish, and the payload
//! is never parsed into values unless its event type requires validation.

use std::collections::BTreeMap;

use hooks_dispatch::Error::UnknownTenant;
use hooks_dispatch::{Event, EventId};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::applications::ApplicationIn;
use super::fields::Unsupported;
use super::message_out::{ContentQuery, MessageOut};
use crate::http::{ApiError, Encoded, IdempotencyKey, MessageBody, Query, Result};
use crate::service::TenantService;
use crate::wire::{ErrorOut, Time};

const MAX_BATCH_MESSAGES: usize = 1000;
/// The size of the result of a message that was published.
const RESULT_BYTES: usize = 64;

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub(super) struct MessageIn {
    #[schemars(example = &"order.paid")]
    event_type: String,
    /// Any JSON. It is delivered byte for byte as written in this request.
    payload: Box<RawValue>,
    /// Your own identifier for the message, accepted wherever its id is. A duplicate is rejected.
    event_id: Option<String>,
    channels: Option<Vec<String>>,
    /// An ordered endpoint gets the messages of one key in order, and different keys independently.
    /// Messages without a key form one sequence.
    #[schemars(example = &"customer-7")]
    ordering_key: Option<String>,
    /// Nothing is sent before this time.
    deliver_at: Option<Time>,
    /// The application to create, if the one in the path does not exist.
    application: Option<Box<ApplicationIn>>,
    transformations_params: Option<TransformationsParams>,
    #[serde(rename = "tags")]
    _tags: Option<Unsupported>,
    #[serde(rename = "payloadRetentionPeriod")]
    _retention_days: Option<Unsupported>,
    #[serde(rename = "payloadRetentionHours")]
    _retention_hours: Option<Unsupported>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct TransformationsParams {
    /// Text to deliver in place of `payload`, which must then be `{}`.
    raw_payload: Option<String>,
    /// Headers for this message's requests, `content-type` among them.
    headers: Option<BTreeMap<String, String>>,
    /// Passed to the endpoints' transformations.
    #[serde(flatten)]
    others: serde_json::Map<String, serde_json::Value>,
}

impl MessageIn {
    async fn into_event(
        self,
        tenant: &TenantService,
        idempotency_key: Option<String>,
    ) -> Result<Event> {
        let TransformationsParams { raw_payload, headers, others } =
            self.transformations_params.unwrap_or_default();
        let payload = match raw_payload {
            None => Box::<str>::from(self.payload).into_string(),
            Some(raw) if self.payload.get().split_whitespace().eq(["{}"]) => raw,
            Some(_) => {
                let size = self.payload.get().len();
                let message =
                    format_args!("with rawPayload, payload must be {{}}, and has {size} bytes");
                return Err(ApiError::invalid(["body", "payload"], message));
            }
        };
        let mut event = Event::new(self.event_type, payload);
        for (name, value) in headers.into_iter().flatten() {
            if name.eq_ignore_ascii_case("content-type") {
                event.content_type = value.into();
            } else {
                event.headers.set(&name, &value)?;
            }
        }
        if !others.is_empty() {
            event = event.transformation_params(others);
        }
        event.uid = self.event_id;
        event.ordering_key = self.ordering_key;
        event.topics = self.channels.unwrap_or_default();
        event.deliver_at = self.deliver_at.map(|time| time.0);
        event.idempotency_key = idempotency_key;
        // Check the type's name before it is used as a document key. The dispatcher enforces the
        // payload limit.
        event.check(usize::MAX)?;
        tenant.event_types().validate_event(&event).await?;
        Ok(event)
    }
}

pub(super) async fn create_message(
    tenant: TenantService,
    idempotency_key: IdempotencyKey,
    Query(query): Query<ContentQuery>,
    body: MessageBody<MessageIn>,
) -> Result<Encoded<MessageOut, 202>> {
    let (mut message, budget) = body.read(&tenant).await?;
    tenant.count_publishes(1).await?;
    let application = message.application.take();
    let key = idempotency_key.to_str()?.map(|key| ["msg:", key].concat());
    let event = message.into_event(&tenant, key).await?;
    let response = MessageOut::from_unpublished(&event, query.with_content());

    let fallback = application.map(|application| (application, event.clone()));
    let published = match (tenant.dispatcher().publish(event).await, fallback) {
        (Err(UnknownTenant(app_id)), Some((application, event))) => {
            // Boxed to keep this future small when the application exists.
            Box::pin(application.ensure_app(tenant.server(), &app_id)).await?;
            tenant.dispatcher().publish(event).await?
        }
        (result, _) => result?,
    };
    Ok(response.with_id(published.id).encode(&budget).await.hold_budget(budget))
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct MessageBatchIn {
    #[schemars(length(max = 1000))]
    messages: Vec<MessageIn>,
}

#[derive(Serialize, JsonSchema)]
pub(super) struct MessageBatchOut {
    /// One for each message, in order.
    data: Vec<MessageResult>,
}

/// The result that creating this message alone would have had.
#[derive(Serialize, JsonSchema)]
struct MessageResult {
    status: u16,
    id: Option<String>,
    error: Option<ErrorOut>,
}

impl From<Result<EventId>> for MessageResult {
    fn from(result: Result<EventId>) -> Self {
        match result {
            Ok(id) => Self { status: 202, id: Some(id.to_string()), error: None },
            Err(ApiError { status, body, .. }) => {
                Self { status: status.as_u16(), id: None, error: Some(body) }
            }
        }
    }
}

/// A rejected message does not affect the others. If the store fails for any message, the whole
/// request fails, so that the client repeats it.
pub(super) async fn create_messages(
    tenant: TenantService,
    idempotency_key: IdempotencyKey,
    body: MessageBody<MessageBatchIn>,
) -> Result<Encoded<MessageBatchOut>> {
    let (batch, budget) = body.read(&tenant).await?;
    let count = batch.messages.len();
    if count > MAX_BATCH_MESSAGES {
        let message =
            format_args!("messages has {count} entries, and the limit is {MAX_BATCH_MESSAGES}");
        return Err(ApiError::invalid(["body", "messages"], message));
    }
    tenant.count_publishes(count).await?;
    let mut events = Vec::new();
    // One for each message, with `None` if its event is in `events`.
    let mut validation_errors = Vec::new();
    for (index, message) in batch.messages.into_iter().enumerate() {
        if message.application.is_some() {
            let location = ["body", "messages", &index.to_string(), "application"];
            return Err(ApiError::invalid(location, "a batch cannot create its application"));
        }
        let key = idempotency_key.to_str()?.map(|key| format!("batch:{index}:{key}"));
        match message.into_event(&tenant, key).await {
            Ok(event) => {
                events.push(event);
                validation_errors.push(None);
            }
            Err(error) => validation_errors.push(Some(error)),
        }
    }
    let mut publish_results = tenant.dispatcher().publish_all(events).await.into_iter();
    let mut data = Vec::new();
    for validation_error in validation_errors {
        let result = match validation_error {
            Some(error) => Err(error),
            None => {
                let result = publish_results.next().expect("there is a result for each event");
                result.map(|published| published.id).map_err(ApiError::from)
            }
        };
        match result {
            Err(error) if error.status.is_server_error() || error.status == 404 => {
                return Err(error);
            }
            result => data.push(result.into()),
        }
    }
    let response = Encoded::new(&budget, MessageBatchOut { data }, count * RESULT_BYTES).await;
    Ok(response.hold_budget(budget))
}
