//! Decoding rows. Each `select` is next to the function that reads its columns.

use std::sync::Arc;
use std::time::Duration;

use hooks_core::queue::{AttemptState, QueueKey, QueueKind, QueuedDelivery};
use hooks_core::{
    Attempt, AttemptId, Delivery, DeliveryId, EndpointId, Event, EventId, EventSummary,
    OrderingKeyHash, StoredEvent, TenantId, TerminalState, Timestamp,
};
use hooks_store::columns::{self, OutcomeColumns};
use hooks_store::{EndpointRecord, TenantRecord};
use rusqlite::{Result, Row};

/// Encodes a 128-bit `id` as a blob with the same sort order.
pub(crate) fn encode_id(id: u128) -> [u8; 16] {
    id.to_be_bytes()
}

pub(crate) fn get_id(row: &Row<'_>, column: usize) -> Result<u128> {
    row.get(column).map(u128::from_be_bytes)
}

pub(crate) fn get_time(row: &Row<'_>, column: usize) -> Result<Timestamp> {
    row.get(column).map(Timestamp::from_micros)
}

pub(crate) fn get_optional_time(row: &Row<'_>, column: usize) -> Result<Option<Timestamp>> {
    Ok(row.get::<_, Option<i64>>(column)?.map(Timestamp::from_micros))
}

pub(crate) fn get_bytes<'a>(row: &'a Row<'_>, column: usize) -> Result<Option<&'a [u8]>> {
    Ok(row.get_ref(column)?.as_bytes_or_null()?)
}

/// Decodes a blob of endpoint ids, 8 bytes each.
pub(crate) fn get_endpoint_ids(
    row: &Row<'_>,
    column: usize,
) -> Result<impl Iterator<Item = EndpointId>> {
    let (ids, _) = get_bytes(row, column)?.unwrap_or_default().as_chunks();
    Ok(ids.iter().map(|id| EndpointId(i64::from_be_bytes(*id))))
}

pub(crate) fn get_event_id(row: &Row<'_>, column: usize) -> Result<EventId> {
    get_id(row, column).map(EventId)
}

/// Forces the index on `hooks_pending`. Otherwise the planner scans an endpoint's whole backlog.
pub(crate) const BY_EVENT: &str = "indexed by hooks_pending_by_event";

/// The values of `hooks_history_index.kind`.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum IndexKind {
    Events = 0,
    Delivered = 1,
    Failed = 2,
    SuccessfulAttempts = 3,
    FailedAttempts = 4,
}

pub(crate) const SELECT_TENANT: &str = "select id, uid, revision, document from hooks_tenants";

pub(crate) fn decode_tenant(row: &Row<'_>) -> Result<TenantRecord> {
    Ok(TenantRecord {
        id: TenantId(row.get(0)?),
        uid: row.get(1)?,
        revision: row.get(2)?,
        document: row.get::<_, Vec<u8>>(3)?.into(),
    })
}

pub(crate) const SELECT_ENDPOINT: &str =
    "select id, tenant, uid, revision, document, health from hooks_endpoints";

pub(crate) fn decode_endpoint(row: &Row<'_>) -> Result<EndpointRecord> {
    Ok(EndpointRecord {
        id: EndpointId(row.get(0)?),
        tenant: TenantId(row.get(1)?),
        uid: row.get(2)?,
        revision: row.get(3)?,
        document: row.get::<_, Vec<u8>>(4)?.into(),
        health: columns::decode_health(get_bytes(row, 5)?),
    })
}

pub(crate) const SELECT_EVENT: &str = "
    select id, tenant, created_at, deliver_at, event_type, content_type, headers, topics,
           idempotency_key, uid, payload, erased_at, ordering_key
    from hooks_events left join hooks_ordering_keys using (sequence_number)";

/// Returns `None` if the row cannot be decoded.
pub(crate) fn decode_event(row: &Row<'_>) -> Option<Arc<StoredEvent>> {
    let mut event = Event::new(row.get::<_, String>(4).ok()?, row.get::<_, Vec<u8>>(10).ok()?);
    event.deliver_at = get_optional_time(row, 3).ok()?;
    event.content_type = row.get::<_, String>(5).ok()?.into();
    event.headers = columns::from_json(get_bytes(row, 6).ok()?)?;
    event.topics = columns::from_json(get_bytes(row, 7).ok()?)?;
    event.idempotency_key = row.get(8).ok()?;
    event.uid = row.get(9).ok()?;
    event.erased_at = get_optional_time(row, 11).ok()?;
    event.ordering_key = row.get(12).ok()?;
    let id = get_event_id(row, 0).ok()?;
    let tenant = TenantId(row.get(1).ok()?);
    Some(Arc::new(StoredEvent { id, tenant, created_at: get_time(row, 2).ok()?, event }))
}

pub(crate) const SELECT_PENDING: &str = "
    select scheduled, position, event, payload_bytes, attempts, first_attempt_at, due, manual,
        unbatched, send_intent, endpoint, waiting_since, ordering_key, blocked_position
    from hooks_pending";

pub(crate) fn decode_queued_delivery(row: &Row<'_>) -> Result<QueuedDelivery> {
    let (queue, position) = match row.get(13)? {
        Some(blocked_position) => (QueueKind::Blocked, blocked_position),
        None if row.get(0)? => (QueueKind::Scheduled, row.get(1)?),
        None => (QueueKind::Ready, row.get(1)?),
    };
    Ok(QueuedDelivery {
        queue,
        key: QueueKey { position, event: get_event_id(row, 2)? },
        payload_bytes: row.get(3)?,
        ordering_key: OrderingKeyHash::from_column(row.get(12)?),
        state: AttemptState {
            attempts: row.get(4)?,
            first_attempt_at: get_optional_time(row, 5)?,
            due: get_time(row, 6)?,
            waiting_since: get_optional_time(row, 11)?,
            manual: row.get(7)?,
            unbatched: row.get(8)?,
            send_intent: row.get(9)?,
        },
    })
}

/// Reads the columns of [`SELECT_PENDING`].
pub(crate) fn decode_unfinished_delivery(row: &Row<'_>) -> Result<Delivery> {
    Ok(to_delivery(EndpointId(row.get(10)?), decode_queued_delivery(row)?))
}

pub(crate) fn to_delivery(endpoint: EndpointId, queued: QueuedDelivery) -> Delivery {
    let id = DeliveryId { event: queued.key.event, endpoint };
    Delivery { id, state: queued.state.to_delivery_state(), attempts: queued.state.attempts }
}

pub(crate) const SELECT_ENDED: &str =
    "select event, endpoint, terminal_state, ended_at, attempts from hooks_outcomes";

pub(crate) fn decode_ended_delivery(row: &Row<'_>) -> Result<Delivery> {
    let state = TerminalState::from_code(row.get(2)?).to_delivery_state(get_time(row, 3)?);
    Ok(Delivery { id: decode_delivery_id(row)?, state, attempts: row.get(4)? })
}

pub(crate) const SELECT_ATTEMPT: &str = "
    select event, endpoint, attempt, attempted_at, duration, manual, code, retry_after, location,
        body, url_version
    from hooks_outcomes";

pub(crate) fn decode_attempt(row: &Row<'_>) -> Result<Attempt> {
    let outcome = OutcomeColumns {
        code: row.get(6)?,
        retry_after: get_bytes(row, 7)?,
        location: get_bytes(row, 8)?,
        body: get_bytes(row, 9)?.unwrap_or_default(),
    };
    Ok(Attempt {
        id: AttemptId(get_id(row, 2)?),
        delivery: decode_delivery_id(row)?,
        at: get_time(row, 3)?,
        duration: Duration::from_micros(row.get::<_, i64>(4)?.unsigned_abs()),
        outcome: outcome.into(),
        manual: row.get(5)?,
        url_version: row.get(10)?,
    })
}

fn decode_delivery_id(row: &Row<'_>) -> Result<DeliveryId> {
    Ok(DeliveryId { event: get_event_id(row, 0)?, endpoint: EndpointId(row.get(1)?) })
}

pub(crate) const SELECT_SUMMARY: &str = "
    select id, tenant, created_at, deliver_at, event_type, topics, uid, length(payload), erased_at,
        newest_endpoint, routing, ordering_key
    from hooks_events left join hooks_routings using (sequence_number)
        left join hooks_ordering_keys using (sequence_number)
    where id = ?";

/// Returns `None` if the row cannot be decoded.
pub(crate) fn decode_summary(row: &Row<'_>) -> Option<EventSummary> {
    Some(EventSummary {
        id: get_event_id(row, 0).ok()?,
        tenant: TenantId(row.get(1).ok()?),
        created_at: get_time(row, 2).ok()?,
        deliver_at: get_optional_time(row, 3).ok()?,
        event_type: row.get(4).ok()?,
        topics: columns::from_json(get_bytes(row, 5).ok()?)?,
        erased_at: get_optional_time(row, 8).ok()?,
        uid: row.get(6).ok()?,
        ordering_key: row.get(11).ok()?,
        routing: columns::decode_routing(row.get(9).ok()?, get_bytes(row, 10).ok()?),
        payload_bytes: row.get(7).ok()?,
    })
}
