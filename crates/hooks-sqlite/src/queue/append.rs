//! Storing events and their deliveries.

use hooks_core::queue::QueueKind;
use hooks_core::{StoredEvent, Timestamp};
use hooks_store::columns::{encode_routing, to_json};
use hooks_store::{AppendResult, RoutedEvent};
use rusqlite::{CachedStatement, Connection, OptionalExtension, Result};

use super::counters::Counters;
use super::pending::{NewDelivery, insert_deliveries};
use super::staged::flush_excess_deliveries;
use crate::catalog::SELECT_REVISION;
use crate::connection::statements::{CachedSql, to_i64};
use crate::rows::{self, encode_id};

const INSERT_EVENT: &str = "
    insert into hooks_events (
        sequence_number, id, tenant, created_at, deliver_at, event_type, content_type, headers,
        topics, idempotency_key, uid, endpoints, payload)
    values (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)";

const INSERT_ROUTING: &str = "insert into hooks_routings values (?, ?, ?)";

const INSERT_STAGED: &str = "
    insert into hooks_staged_deliveries (
        sequence_number, tenant, event, payload_bytes, due, endpoints, ordering_key)
    values (?, ?, ?, ?, ?, ?, ?)";

pub(crate) fn append_events(db: &Connection, events: &[RoutedEvent]) -> Result<Vec<AppendResult>> {
    let mut appender = Appender {
        db,
        counters: Counters::load(db)?,
        select_revision: db.prepare_cached(SELECT_REVISION)?,
        insert_event: db.prepare_cached(INSERT_EVENT)?,
        insert_routing: db.prepare_cached(INSERT_ROUTING)?,
        insert_staged: db.prepare_cached(INSERT_STAGED)?,
    };
    let results =
        events.iter().map(|routed| appender.append_event(routed)).collect::<Result<_>>()?;
    let mut counters = appender.counters;
    flush_excess_deliveries(db, &mut counters)?;
    counters.save(db)?;
    Ok(results)
}

/// Keeps the statements that run for every event, which saves a cache lookup for each.
struct Appender<'db> {
    db: &'db Connection,
    counters: Counters,
    select_revision: CachedStatement<'db>,
    insert_event: CachedStatement<'db>,
    insert_routing: CachedStatement<'db>,
    insert_staged: CachedStatement<'db>,
}

impl Appender<'_> {
    fn append_event(&mut self, routed: &RoutedEvent) -> Result<AppendResult> {
        if let Some(conflict) = self.find_conflict(routed)? {
            return Ok(conflict);
        }
        let StoredEvent { id, tenant, created_at, ref event } = *routed.event;
        let sequence_number = self.counters.next_sequence_number();
        let endpoints: Vec<u8> =
            routed.endpoints.iter().flat_map(|id| id.0.to_be_bytes()).collect();
        self.insert_event.execute((
            sequence_number,
            encode_id(id.0),
            tenant.0,
            created_at.as_micros(),
            event.deliver_at.map(Timestamp::as_micros),
            &event.event_type,
            &*event.content_type,
            to_json(&event.headers),
            to_json(&event.topics),
            &event.idempotency_key,
            &event.uid,
            &endpoints,
            &event.payload[..],
        ))?;
        let routing = encode_routing(&routed.routing);
        self.insert_routing.execute((
            sequence_number,
            routed.routing.newest_endpoint.0,
            routing,
        ))?;
        if let Some(key) = &event.ordering_key {
            let sql = "insert into hooks_ordering_keys values (?, ?)";
            self.db.execute_cached(sql, (sequence_number, key))?;
        }

        let queued = routed.to_queued_delivery(sequence_number);
        if queued.queue == QueueKind::Scheduled {
            let create_delivery = |&endpoint| NewDelivery { tenant, endpoint, queued };
            insert_deliveries(self.db, routed.endpoints.iter().map(create_delivery))?;
        } else if !endpoints.is_empty() {
            self.insert_staged.execute((
                sequence_number,
                tenant.0,
                encode_id(id.0),
                queued.payload_bytes,
                queued.state.due.as_micros(),
                endpoints,
                queued.ordering_key.to_column(),
            ))?;
            self.counters.staged_count += to_i64(routed.endpoints.len());
        }
        Ok(AppendResult::Stored(sequence_number))
    }

    /// Returns the result for `routed` if it cannot be stored.
    fn find_conflict(&mut self, routed: &RoutedEvent) -> Result<Option<AppendResult>> {
        let StoredEvent { tenant, ref event, .. } = *routed.event;
        let revision = self.select_revision.query_row([tenant.0], |row| row.get(0)).optional()?;
        if revision != Some(routed.revision) {
            return Ok(Some(AppendResult::Stale));
        }
        let find_event = |sql, value: &str| {
            self.db.query_first(sql, (tenant.0, value), |row| rows::get_event_id(row, 0))
        };
        let by_key = "select id from hooks_accepted where tenant = ? and idempotency_key = ?";
        if let Some(key) = &event.idempotency_key
            && let Some(first) = find_event(by_key, key)?
        {
            return Ok(Some(AppendResult::Duplicate(first)));
        }
        let Some(uid) = &event.uid else { return Ok(None) };
        let by_uid = "select id from hooks_accepted where tenant = ? and uid = ?";
        Ok(find_event(by_uid, uid)?.map(AppendResult::UidTaken))
    }
}
