//! Requeueing and cancelling deliveries.

use std::collections::BTreeSet;

use hooks_core::queue::{QueueKey, QueueKind, QueuedDelivery};
use hooks_core::{
    DeliveryId, DeliveryStatus, EndpointId, ExpectedState, OrderingKeyHash, Reason, Requeue,
    TenantId, TerminalState, Timestamp,
};
use rusqlite::{Connection, Result};

use super::blocked::promote_head;
use super::count_changes::CountChanges;
use super::counters::Counters;
use super::lease_state::{invalidate_endpoint, lower_scheduled_watermark};
use super::pending::{NewDelivery, insert_deliveries};
use super::staged::flush_staged_deliveries;
use crate::connection::statements::CachedSql;
use crate::payload_rows::EVENTS;
use crate::rows::{BY_EVENT, IndexKind, encode_id};

/// Applies `entry` and returns whether it applied. Staged deliveries must have been flushed.
pub(super) fn requeue_delivery(
    db: &Connection,
    tenant: TenantId,
    endpoint: EndpointId,
    entry: Requeue,
) -> Result<bool> {
    let Requeue { event, expected, due, .. } = entry;
    let sql = "
        select length(payload), ordering_key
        from hooks_events left join hooks_ordering_keys using (sequence_number)
        where id = ? and tenant = ?";
    let found: Option<(u32, Option<String>)> =
        db.query_first(sql, (encode_id(event.0), tenant.0), |row| row.try_into())?;
    let Some((payload_bytes, ordering_key)) = found else { return Ok(false) };
    let id = DeliveryId { event, endpoint };
    let applies = match expected {
        ExpectedState::Absent => add_event_endpoint(db, id)?,
        ExpectedState::Ended(ended_at) => clear_terminal_state(db, id, ended_at)?,
        ExpectedState::Waiting => return advance_due_time(db, tenant, id, entry),
    };
    if applies {
        let queued = QueuedDelivery {
            queue: QueueKind::Scheduled,
            key: QueueKey { position: due.as_micros(), event },
            payload_bytes,
            ordering_key: OrderingKeyHash::compute(ordering_key.as_deref()),
            state: entry.to_attempt_state(),
        };
        insert_deliveries(db, [NewDelivery { tenant, endpoint, queued }])?;
    }
    Ok(applies)
}

/// Adds the endpoint of `id` to its event's `endpoints`. Returns `false` if it is already there.
fn add_event_endpoint(db: &Connection, id: DeliveryId) -> Result<bool> {
    let sql = "select sequence_number, endpoints from hooks_events where id = ?";
    let (sequence_number, endpoints): (i64, Vec<u8>) =
        db.prepare_cached(sql)?.query_row([encode_id(id.event.0)], |row| row.try_into())?;
    let mut endpoints = endpoints.as_chunks::<8>().0.to_vec();
    let search = endpoints.binary_search_by_key(&id.endpoint.0, |bytes| i64::from_be_bytes(*bytes));
    let Err(index) = search else { return Ok(false) };
    endpoints.insert(index, id.endpoint.0.to_be_bytes());
    let sql = "update hooks_events set endpoints = ? where sequence_number = ?";
    let update = || db.execute_cached(sql, (endpoints.as_flattened(), sequence_number));
    EVENTS.update_row(db, sequence_number, update)?;
    Ok(true)
}

/// Removes the terminal state of delivery `id` from the history, and keeps its attempts. Returns
/// `false` unless it ended at `ended_at`.
fn clear_terminal_state(db: &Connection, id: DeliveryId, ended_at: Timestamp) -> Result<bool> {
    let event = encode_id(id.event.0);
    let sql = "
        select sequence_number, terminal_state from hooks_outcomes
        where event = ? and endpoint = ? and ended_at = ?";
    let params = (event, id.endpoint.0, ended_at.as_micros());
    let outcome: Option<(i64, i16)> = db.query_first(sql, params, |row| row.try_into())?;
    let Some((sequence_number, code)) = outcome else { return Ok(false) };
    let mut counts = CountChanges::default();
    counts.remove(id, TerminalState::from_code(code).to_delivery_state(ended_at).status());
    counts.save(db)?;
    for sql in [
        "delete from hooks_outcomes where sequence_number = ? and attempt is null",
        "update hooks_outcomes set terminal_state = null, ended_at = null where sequence_number = ?",
    ] {
        db.execute_cached(sql, [sequence_number])?;
    }
    let sql = "delete from hooks_history_index where kind in (?, ?) and owner = ? and id = ?";
    let params = (IndexKind::Delivered as u8, IndexKind::Failed as u8, id.endpoint.0, event);
    db.execute_cached(sql, params)?;
    Ok(true)
}

/// Resets the unfinished delivery `id` and makes it due at `due`, if it was due later.
fn advance_due_time(
    db: &Connection,
    tenant: TenantId,
    id: DeliveryId,
    Requeue { due, waiting_since, .. }: Requeue,
) -> Result<bool> {
    let sql = format!(
        "update hooks_pending {BY_EVENT} set
            position = iif(scheduled = 1, ?3, position), due = ?3, attempts = 0,
            first_attempt_at = null, manual = true, unbatched = false, waiting_since = ?4
        where endpoint = ?1 and event = ?2 and not send_intent and due > ?3"
    );
    let waiting_since = waiting_since.map(Timestamp::as_micros);
    let params = (id.endpoint.0, encode_id(id.event.0), due.as_micros(), waiting_since);
    let applies = db.execute_cached(&sql, params)? > 0;
    if applies {
        invalidate_endpoint(db, id.endpoint)?;
        lower_scheduled_watermark(db, tenant, id.endpoint, due.as_micros())?;
    }
    Ok(applies)
}

/// Ends `deliveries` as cancelled at `now`, and returns whether it ended each. One with
/// `send_intent` set is ended only if `includes_send_intent` is true.
pub(crate) fn cancel_deliveries(
    db: &Connection,
    deliveries: impl Iterator<Item = DeliveryId>,
    includes_send_intent: bool,
    now: Timestamp,
) -> Result<Vec<bool>> {
    let delete = format!(
        "delete from hooks_pending {BY_EVENT}
        where endpoint = ? and event = ? and (? or not send_intent)
        returning attempts, iif(blocked_position is null, null, ordering_key)"
    );
    let insert_outcome = "
        insert into hooks_outcomes (
            sequence_number, event, endpoint, attempts, terminal_state, ended_at)
        values (?, ?, ?, ?, ?, ?)";
    let cancelled = TerminalState::Failed(Reason::Cancelled).code();
    flush_staged_deliveries(db)?;
    let mut counters = Counters::load(db)?;
    let mut counts = CountChanges::default();
    let mut changed_endpoints = BTreeSet::new();
    let mut applied = Vec::new();
    for delivery @ DeliveryId { event, endpoint } in deliveries {
        let event = encode_id(event.0);
        let params = (endpoint.0, event, includes_send_intent);
        let deleted: Option<(i64, Option<i64>)> =
            db.query_first(&delete, params, |row| row.try_into())?;
        applied.push(deleted.is_some());
        let Some((attempts, blocked_key)) = deleted else { continue };
        if let Some(ordering_key) = blocked_key {
            promote_head(db, endpoint, OrderingKeyHash(ordering_key))?;
        }
        let sequence_number = counters.next_sequence_number();
        let params = (sequence_number, event, endpoint.0, attempts, cancelled, now.as_micros());
        db.execute_cached(insert_outcome, params)?;
        counts.remove(delivery, DeliveryStatus::Unfinished);
        counts.add(delivery, DeliveryStatus::Failed);
        changed_endpoints.insert(endpoint);
    }
    counters.save(db)?;
    counts.save(db)?;
    for endpoint in changed_endpoints {
        invalidate_endpoint(db, endpoint)?;
    }
    Ok(applied)
}
