//! The arguments and the result of `hooks.append`.

use hooks_core::{EndpointId, EventId};
use hooks_store::columns::{encode_routing, to_json};
use hooks_store::{AppendResult, Result, RoutedEvent, StoreError};
use tokio_postgres::Row;

use crate::sql::{SqlCall, get_array, get_column};

/// The increment of `hooks.sequence_numbers`: each call takes one value from it.
const MAX_EVENTS_PER_CALL: usize = 4096;

/// Binds the content and the routing of `batch`.
pub(crate) fn bind_events<'a>(call: SqlCall<'a>, batch: &'a [RoutedEvent]) -> Result<SqlCall<'a>> {
    let stored_events = || batch.iter().map(|routed| &*routed.event);
    let events = || stored_events().map(|stored| &stored.event);
    let payload_bytes =
        events().map(|event| u32::try_from(event.payload.len()).unwrap_or(u32::MAX));
    Ok(bind_routing(call, batch)?
        .bind_array("_tenants", stored_events().map(|stored| stored.tenant))
        .bind_array("_created_at", stored_events().map(|stored| stored.created_at))
        .bind_sparse("_deliver_at", events().map(|event| event.deliver_at))
        .bind_array("_event_types", events().map(|event| &*event.event_type))
        .bind_array("_content_types", events().map(|event| &*event.content_type))
        .bind_sparse("_headers", events().map(|event| to_json(&event.headers)))
        .bind_sparse("_topics", events().map(|event| to_json(&event.topics)))
        .bind_sparse("_keys", events().map(|event| event.idempotency_key.as_deref()))
        .bind_sparse("_uids", events().map(|event| event.uid.as_deref()))
        .bind_sparse("_ordering_keys", events().map(|event| event.ordering_key.as_deref()))
        .bind_array("_payloads", events().map(|event| &event.payload[..]))
        .bind_array("_payload_bytes", payload_bytes))
}

/// Binds the ids and the routing of `batch`. Fails if it has more than [`MAX_EVENTS_PER_CALL`].
pub(crate) fn bind_routing<'a>(call: SqlCall<'a>, batch: &[RoutedEvent]) -> Result<SqlCall<'a>> {
    if batch.len() > MAX_EVENTS_PER_CALL {
        let count = batch.len();
        return Err(StoreError::Rejected(format!(
            "cannot append {count} events in one call: the limit is {MAX_EVENTS_PER_CALL}"
        )));
    }
    Ok(call
        .bind_array("_ids", batch.iter().map(|routed| routed.event.id))
        .bind_array("_revisions", batch.iter().map(|routed| routed.revision))
        .bind_array("_endpoints", batch.iter().map(|routed| to_array_literal(&routed.endpoints)))
        .bind_array("_newest_endpoints", batch.iter().map(|routed| routed.routing.newest_endpoint))
        .bind_sparse("_routings", batch.iter().map(|routed| encode_routing(&routed.routing))))
}

fn to_array_literal(endpoints: &[EndpointId]) -> String {
    let ids: Vec<_> = endpoints.iter().map(|id| id.0.to_string()).collect();
    format!("{{{}}}", ids.join(","))
}

pub(crate) fn decode_append_results(row: &Row) -> Result<Vec<AppendResult>> {
    let status_codes: Vec<i16> = get_array(row, "status_codes")?;
    let sequence_numbers = get_column::<i64>(row, "first_sequence_number")?..;
    // Empty if no key conflicted.
    let mut existing_events = get_array::<Option<EventId>>(row, "existing_events")?.into_iter();
    let mut results = Vec::with_capacity(status_codes.len());
    for (status_code, sequence_number) in status_codes.into_iter().zip(sequence_numbers) {
        let existing_event = existing_events.next().flatten().unwrap_or_default();
        results.push(match status_code {
            0 => AppendResult::Stored(sequence_number),
            1 => AppendResult::Stale,
            2 => AppendResult::Duplicate(existing_event),
            3 => AppendResult::UidTaken(existing_event),
            _ => AppendResult::KeyLocked,
        });
    }
    Ok(results)
}
