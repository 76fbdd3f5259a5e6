//! Publishing in your own transaction: the event exists if and only if that commits.
//!
//! ```no_run
//! # use hooks_core::Event;
//! # fn pay() -> Result<(), Box<dyn std::error::Error>> {
//! let mut db = rusqlite::Connection::open("shop.db")?; // the store's file
//! let transaction = db.transaction()?;
//! transaction.execute("update orders set paid = true where id = 42", [])?;
//! let event = Event::new("order.paid", r#"{"order": 42}"#);
//! let id = hooks_sqlite::outbox::publish(&transaction, "acme", &event)?;
//! transaction.commit()?;
//! # Ok(()) }
//! ```
//!
//! A worker on the same file routes it after the commit. SQLite has one writer, so until then the
//! transaction blocks every write to the store: keep it short.

use std::collections::BTreeSet;
use std::sync::Arc;

use async_trait::async_trait;
use hooks_core::{Event, EventId, StoredEvent, TenantId, TenantRef, Timestamp};
use hooks_store::columns::to_json;
pub use hooks_store::outbox::{PublishError, Rejection};
use hooks_store::outbox::{collect_page, map_write_status, validate_event};
use hooks_store::{AppendResult, Outbox, Result, RoutedEvent};
use rusqlite::{Connection, OptionalExtension, Row};

use crate::catalog::SELECT_REVISION;
use crate::connection::statements::{CachedSql, to_i64};
use crate::connection::write_class::WriteClass;
use crate::error::to_store_error;
use crate::payload_rows::OUTBOX;
use crate::queue::append::append_events;
use crate::rows::{self, encode_id};
use crate::store::SqliteStore;

/// Inserts a new event and returns status 0 and its id. It takes the write lock even if it inserts
/// nothing, so the tables cannot change before [`SELECT_STATUS`]. The arguments place `?10`.
macro_rules! build_insert {
    ($column:literal, $value:literal, $condition:literal) => {
        concat!(
            "insert into hooks_outbox (
                id, tenant, created_at, deliver_at, event_type, content_type, topics,
                idempotency_key, uid, payload",
            $column,
            ") select unhex(format('%012x', now.millis) || hex(randomblob(10))), t.id,
                now.millis * 1000, ?3, ?4, ?5, ?6, ?7, ?8, ?9",
            $value,
            " from hooks_tenants t, (select cast(unixepoch('subsec') * 1000 as integer) as millis) now
            where t.id = coalesce(?1, (select id from hooks_tenants where uid = ?2))
                and not exists (
                    select 1 from hooks_events where tenant = t.id and idempotency_key = ?7)
                and not exists (select 1 from hooks_events where tenant = t.id and uid = ?8)",
            $condition,
            " on conflict do nothing returning 0, id"
        )
    };
}

/// An event without an ordering key can also be written to a file that is not yet upgraded.
fn get_insert_statement(event: &Event) -> &'static str {
    match event.ordering_key {
        Some(_) => build_insert!(", ordering_key", ", ?10", ""),
        None => build_insert!("", "", " and ?10 is null"),
    }
}

/// Returns the status of an event that was not inserted. The comparison is that of
/// `Event::repeats`. In a file of version 1, `ordering_key` resolves to the null of `existing`.
const SELECT_STATUS: &str = "
    with owner as (
        select id from hooks_tenants where id = coalesce(?1, (select id from hooks_tenants where uid = ?2)))
    select (
        select iif(
            (event_type, content_type, topics, uid, ordering_key) is (?4, ?5, ?6, ?8, ?10)
                and (payload = ?9 or erased_at is not null), 0, 2)
        from hooks_accepted where tenant = (select id from owner) and idempotency_key = ?7
    ), id
    from (
        select id, null as ordering_key from hooks_accepted
        where tenant = (select id from owner) and idempotency_key = ?7
    ) existing
    union all
    select iif(exists (select 1 from owner), 3, 1), null
    limit 1";

/// The columns that `rows::decode_event` reads.
const SELECT_EVENT: &str = "
    select id, tenant, created_at, deliver_at, event_type, content_type, null, topics,
           idempotency_key, uid, payload, null, ordering_key
    from hooks_outbox";

/// The `status` and `id` that [`map_write_status`] takes.
type WriteStatus = (i32, Option<EventId>);

/// Publishes `event` for `tenant`, if `transaction` commits. Returns the event's id, or the first
/// event's id if `event` repeats it under the same idempotency key. A string `tenant` is always a
/// uid, never an id.
pub fn publish(
    transaction: &Connection,
    tenant: impl Into<TenantRef>,
    event: &Event,
) -> Result<EventId, PublishError<rusqlite::Error>> {
    let tenant = &tenant.into();
    validate_event(tenant, event)?;
    let status = write_event(transaction, tenant, event).map_err(PublishError::Database)?;
    Ok(map_write_status(tenant, event, status)?)
}

/// [`publish`] for a sqlx transaction, passed as `&mut *transaction`.
#[cfg(feature = "sqlx")]
pub async fn publish_sqlx(
    transaction: &mut sqlx::SqliteConnection,
    tenant: impl Into<TenantRef>,
    event: &Event,
) -> Result<EventId, PublishError<sqlx::Error>> {
    let tenant = &tenant.into();
    validate_event(tenant, event)?;
    let query = |sql: &'static str| {
        sqlx::query_as::<_, (i32, Option<Vec<u8>>)>(sql)
            .bind(tenant.as_id().map(|id| id.0))
            .bind(tenant.as_uid())
            .bind(event.deliver_at.map(Timestamp::as_micros))
            .bind(&event.event_type)
            .bind(&*event.content_type)
            .bind(to_json(&event.topics))
            .bind(&event.idempotency_key)
            .bind(&event.uid)
            .bind(&event.payload[..])
            .bind(&event.ordering_key)
    };
    let written = query(get_insert_statement(event)).fetch_all(&mut *transaction).await;
    let (status, id) = match written.map_err(PublishError::Database)?.pop() {
        Some(accepted) => accepted,
        None => {
            query(SELECT_STATUS).fetch_one(transaction).await.map_err(PublishError::Database)?
        }
    };
    let id = id.and_then(|bytes| bytes.try_into().ok()).map(decode_event_id);
    Ok(map_write_status(tenant, event, (status, id))?)
}

fn write_event(
    db: &Connection,
    tenant: &TenantRef,
    event: &Event,
) -> rusqlite::Result<WriteStatus> {
    let params = rusqlite::params![
        tenant.as_id().map(|id| id.0),
        tenant.as_uid(),
        event.deliver_at.map(Timestamp::as_micros),
        event.event_type,
        &*event.content_type,
        to_json(&event.topics),
        event.idempotency_key,
        event.uid,
        &event.payload[..],
        event.ordering_key,
    ];
    let decode_status =
        |row: &Row<'_>| Ok((row.get(0)?, row.get::<_, Option<_>>(1)?.map(decode_event_id)));
    // Reads all rows: outside a transaction, only the last step reports whether the commit
    // succeeded.
    match db.query_all(get_insert_statement(event), params, decode_status)?.pop() {
        Some(accepted) => Ok(accepted),
        None => db.prepare_cached(SELECT_STATUS)?.query_row(params, decode_status),
    }
}

fn decode_event_id(bytes: [u8; 16]) -> EventId {
    EventId(u128::from_be_bytes(bytes))
}

#[async_trait]
impl Outbox for SqliteStore {
    async fn write_outbox(
        &self,
        tenant: &TenantRef,
        event: &Event,
    ) -> Result<Result<EventId, Rejection>> {
        if let Err(rejection) = validate_event(tenant, event) {
            return Ok(Err(rejection));
        }
        let tenant_copy = tenant.clone();
        let event_copy = event.clone();
        let status = self.writer.run(move |db| write_event(db, &tenant_copy, &event_copy)).await?;
        Ok(map_write_status(tenant, event, status))
    }

    async fn read_outbox(&self, limit: usize, max_bytes: usize) -> Result<Vec<Arc<StoredEvent>>> {
        let read = move |db: &Connection| {
            let mut select =
                db.prepare_cached(&format!("{SELECT_EVENT} order by sequence_number limit ?"))?;
            let events = select.query_map([to_i64(limit)], |row| Ok(rows::decode_event(row)))?;
            Ok(collect_page(events.map(|row| row.map_err(to_store_error)), max_bytes))
        };
        self.readers.run(read).await?
    }

    async fn read_outbox_by_tenant(
        &self,
        after: TenantId,
        tenant_limit: usize,
        limit: usize,
        max_bytes: usize,
    ) -> Result<Vec<Arc<StoredEvent>>> {
        let read = move |db: &Connection| {
            let mut select =
                db.prepare_cached(&format!("{SELECT_EVENT} where sequence_number = ?"))?;
            let events = list_first_rows(db, after, tenant_limit, limit)?.into_iter().map(
                |sequence_number| {
                    select.query_row([sequence_number], |row| Ok(rows::decode_event(row)))
                },
            );
            Ok(collect_page(events.map(|row| row.map_err(to_store_error)), max_bytes))
        };
        self.readers.run(read).await?
    }

    async fn get_outbox_event(&self, id: EventId) -> Result<Option<Arc<StoredEvent>>> {
        let sql = format!("{SELECT_EVENT} where id = ?");
        let find = move |db: &Connection| {
            db.query_first(&sql, [encode_id(id.0)], |row| Ok(rows::decode_event(row)))
        };
        Ok(self.readers.run(find).await?.flatten())
    }

    async fn route_outbox(&self, events: &[RoutedEvent]) -> Result<Vec<Option<i64>>> {
        let events = events.to_vec();
        self.writer
            .run_as(WriteClass::from_events(&events), move |db| route_events(db, &events))
            .await
    }
}

/// Returns the sequence numbers of the first `tenant_limit` events of each tenant above `after`,
/// up to `limit` in all.
fn list_first_rows(
    db: &Connection,
    after: TenantId,
    tenant_limit: usize,
    limit: usize,
) -> rusqlite::Result<Vec<i64>> {
    let select_tenant = "select min(tenant) from hooks_outbox where tenant > ?";
    let select_rows = "
        select sequence_number from hooks_outbox where tenant = ? order by sequence_number limit ?";
    let mut sequence_numbers = Vec::new();
    let mut last_tenant = after.0;
    while sequence_numbers.len() < limit
        && let Some(tenant) = db.query_value(select_tenant, [last_tenant])?
    {
        let row_limit = to_i64(tenant_limit.min(limit - sequence_numbers.len()));
        sequence_numbers
            .extend(db.query_all(select_rows, [tenant, row_limit], |row| row.get::<_, i64>(0))?);
        last_tenant = tenant;
    }
    Ok(sequence_numbers)
}

fn route_events(db: &Connection, events: &[RoutedEvent]) -> rusqlite::Result<Vec<Option<i64>>> {
    let mut select_revision = db.prepare_cached(SELECT_REVISION)?;
    let mut find = db.prepare_cached("select sequence_number from hooks_outbox where id = ?")?;
    let mut removed_rows = BTreeSet::new();
    let mut indexes = Vec::new();
    let mut removed_events = Vec::new();
    for (index, routed) in events.iter().enumerate() {
        let StoredEvent { id, tenant, .. } = *routed.event;
        let revision: Option<i64> =
            select_revision.query_row([tenant.0], |row| row.get(0)).optional()?;
        // A removed tenant's event is deleted too, and `append_events` then rejects it.
        if revision.is_none_or(|revision| revision == routed.revision)
            && let Some(sequence_number) =
                find.query_row([encode_id(id.0)], |row| row.get(0)).optional()?
            && removed_rows.insert(sequence_number)
        {
            indexes.push(index);
            removed_events.push(routed.clone());
        }
    }
    OUTBOX.delete_rows(db, &removed_rows)?;
    let mut sequence_numbers = vec![None; events.len()];
    for (index, result) in indexes.into_iter().zip(append_events(db, &removed_events)?) {
        if let AppendResult::Stored(sequence_number) = result {
            sequence_numbers[index] = Some(sequence_number);
        }
    }
    Ok(sequence_numbers)
}
