//! Decoding of rows. Corrupt content never fails a call; only a column of the wrong type does.

use std::sync::Arc;
use std::time::Duration;

use hooks_core::queue::{AttemptState, QueueKey, QueueKind, QueuedDelivery};
use hooks_core::{
    Attempt, Delivery, DeliveryId, Event, EventId, EventSummary, OrderingKeyHash, Outcome,
    StoredEvent, TerminalState,
};
use hooks_store::columns::{self, OutcomeColumns, decode_routing, from_json};
use hooks_store::{EndpointRecord, Result, StoreError, TenantRecord};
use tokio_postgres::Row;
use tokio_postgres::types::FromSql;

use super::value::{SqlValue, get_column};

/// Returns the entry of `results` that the row's 1-based `request_index` refers to.
pub(crate) fn select_result<'a, T>(results: &'a mut [T], row: &Row) -> Result<&'a mut T> {
    let index: usize = get_column(row, "request_index")?;
    let count = results.len();
    results.get_mut(index.wrapping_sub(1)).ok_or_else(|| {
        StoreError::Unavailable(format!("Postgres returned request_index {index} of {count}"))
    })
}

fn get_or_default<'a, T>(row: &'a Row, column: &str) -> Result<T>
where
    T: SqlValue<Sql: FromSql<'a>> + Default,
{
    get_column(row, column).map(Option::unwrap_or_default)
}

fn get_text<'a>(row: &'a Row, column: &str) -> Result<Option<&'a str>> {
    get_column(row, column)
}

fn decode_delivery_id(row: &Row) -> Result<DeliveryId> {
    Ok(DeliveryId { event: get_column(row, "event")?, endpoint: get_column(row, "endpoint")? })
}

pub(crate) fn decode_tenant(row: &Row, id_column: &str) -> Result<TenantRecord> {
    Ok(TenantRecord {
        id: get_column(row, id_column)?,
        uid: get_column(row, "uid")?,
        revision: get_column(row, "revision")?,
        document: get_column::<Vec<u8>>(row, "document")?.into(),
    })
}

pub(crate) fn decode_endpoint(row: &Row) -> Result<EndpointRecord> {
    Ok(EndpointRecord {
        id: get_column(row, "id")?,
        tenant: get_column(row, "tenant")?,
        uid: get_column(row, "uid")?,
        revision: get_column(row, "revision")?,
        document: get_column::<Vec<u8>>(row, "document")?.into(),
        health: columns::decode_health(get_text(row, "health")?),
    })
}

/// Decodes a row of `events` or `outbox_event`. Returns `None` if its JSON is corrupt.
pub(crate) fn decode_event(row: &Row) -> Result<Option<Arc<StoredEvent>>> {
    let id: EventId = get_column(row, "id")?;
    let headers = from_json(get_text(row, "headers")?);
    let topics = from_json(get_text(row, "topics")?);
    let (Some(headers), Some(topics)) = (headers, topics) else {
        tracing::warn!(event = %id, "the headers or topics of a stored event cannot be decoded");
        return Ok(None);
    };
    let payload: Vec<u8> = get_column(row, "payload")?;
    let mut event = Event::new(get_column::<&str>(row, "event_type")?, payload)
        .content_type(get_column::<String>(row, "content_type")?);
    event.headers = headers;
    event.topics = topics;
    event.idempotency_key = get_column(row, "idempotency_key")?;
    event.uid = get_column(row, "uid")?;
    event.ordering_key = get_column(row, "ordering_key")?;
    event.deliver_at = get_column(row, "deliver_at")?;
    // `outbox_event` lacks this column.
    event.erased_at = get_column(row, "erased_at").unwrap_or_default();
    let tenant = get_column(row, "tenant")?;
    let created_at = get_column(row, "created_at")?;
    Ok(Some(Arc::new(StoredEvent { id, tenant, created_at, event })))
}

/// Returns `None` if the row's JSON is corrupt.
pub(crate) fn decode_summary(row: &Row) -> Result<Option<EventSummary>> {
    let Some(topics) = from_json(get_text(row, "topics")?) else { return Ok(None) };
    Ok(Some(EventSummary {
        id: get_column(row, "id")?,
        tenant: get_column(row, "tenant")?,
        created_at: get_column(row, "created_at")?,
        deliver_at: get_column(row, "deliver_at")?,
        event_type: get_column(row, "event_type")?,
        topics,
        erased_at: get_column(row, "erased_at")?,
        uid: get_column(row, "uid")?,
        ordering_key: get_column(row, "ordering_key")?,
        routing: decode_routing(get_column(row, "newest_endpoint")?, get_text(row, "routing")?),
        payload_bytes: get_column(row, "payload_bytes")?,
    }))
}

pub(crate) fn decode_queued_delivery(row: &Row) -> Result<QueuedDelivery> {
    let (queue, position) = match get_column(row, "blocked_position")? {
        Some(blocked_position) => (QueueKind::Blocked, blocked_position),
        None if get_column(row, "scheduled")? => {
            (QueueKind::Scheduled, get_column(row, "position")?)
        }
        None => (QueueKind::Ready, get_column(row, "position")?),
    };
    Ok(QueuedDelivery {
        queue,
        key: QueueKey { position, event: get_column(row, "event")? },
        payload_bytes: get_column(row, "payload_bytes")?,
        ordering_key: OrderingKeyHash::from_column(get_column(row, "ordering_key")?),
        state: AttemptState {
            attempts: get_column(row, "attempts")?,
            first_attempt_at: get_column(row, "first_attempt_at")?,
            due: get_column(row, "due_at")?,
            waiting_since: get_column(row, "waiting_since")?,
            manual: get_column(row, "manual")?,
            unbatched: get_column(row, "unbatched")?,
            send_intent: get_column(row, "send_intent")?,
        },
    })
}

/// Decodes a row of the view `deliveries`, in which only unfinished ones have a `due_at`.
pub(crate) fn decode_delivery(row: &Row) -> Result<Delivery> {
    let attempts = get_column(row, "attempts")?;
    let state = if let Some(due) = get_column(row, "due_at")? {
        let send_intent = get_column(row, "send_intent")?;
        AttemptState { attempts, due, send_intent, ..AttemptState::default() }.to_delivery_state()
    } else {
        let code = get_column::<Option<i16>>(row, "terminal_state")?.unwrap_or(-1);
        TerminalState::from_code(code).to_delivery_state(get_or_default(row, "ended_at")?)
    };
    Ok(Delivery { id: decode_delivery_id(row)?, state, attempts })
}

pub(crate) fn decode_attempt(row: &Row) -> Result<Attempt> {
    let duration_micros: i64 = get_or_default(row, "duration")?;
    Ok(Attempt {
        id: get_column(row, "attempt")?,
        delivery: decode_delivery_id(row)?,
        at: get_or_default(row, "attempted_at")?,
        duration: Duration::from_micros(duration_micros.try_into().unwrap_or_default()),
        outcome: Outcome::from(OutcomeColumns {
            code: get_or_default(row, "outcome")?,
            retry_after: get_column(row, "retry_after")?,
            location: get_column(row, "location")?,
            body: get_or_default(row, "body")?,
        }),
        url_version: get_column(row, "url_version")?,
        manual: get_or_default(row, "manual")?,
    })
}
