//! [`History`]: events, deliveries and attempts.

use std::ops::{Range, RangeBounds};
use std::sync::Arc;

use async_trait::async_trait;
use hooks_core::{
    Attempt, AttemptId, Delivery, DeliveryCounts, DeliveryId, DeliveryStatus, EndpointId, EventId,
    EventSummary, StoredEvent, TenantId, Timestamp,
};
use hooks_store::{AttemptScope, History, PruneResult, PruneStep, Result, Seek};
use rusqlite::{Connection, Row};

use super::counts;
use super::paging::PageQuery;
use crate::connection::statements::{CachedSql, DecodeRow};
use crate::connection::write_class::WriteClass;
use crate::queue::staged::{list_staged, list_staged_between};
use crate::retention;
use crate::rows::{
    self, BY_EVENT, IndexKind, SELECT_ATTEMPT, SELECT_ENDED, SELECT_EVENT, SELECT_PENDING,
    SELECT_SUMMARY, encode_id,
};
use crate::store::SqliteStore;

#[async_trait]
impl History for SqliteStore {
    async fn get_events(&self, ids: &[EventId]) -> Result<Vec<Option<Arc<StoredEvent>>>> {
        let sql = format!("{SELECT_EVENT} where id = ?");
        self.get_by_id(sql, ids, |row| Ok(rows::decode_event(row))).await
    }

    async fn get_summaries(&self, ids: &[EventId]) -> Result<Vec<EventSummary>> {
        let found = self.get_by_id(SELECT_SUMMARY.into(), ids, |row| Ok(rows::decode_summary(row)));
        Ok(found.await?.into_iter().flatten().collect())
    }

    async fn find_event(&self, tenant: TenantId, uid: &str) -> Result<Option<EventId>> {
        let sql = "select id from hooks_events where tenant = ? and uid = ?";
        let params = (tenant.0, uid.to_owned());
        self.readers
            .run(move |db| db.query_first(sql, params, |row| rows::get_event_id(row, 0)))
            .await
    }

    async fn list_event_ids(&self, tenant: TenantId, seek: Seek<EventId>) -> Result<Vec<EventId>> {
        let page = PageQuery::new(seek, |id| encode_id(id.0).to_vec());
        let work = move |db: &_| list_index_entries(db, &[IndexKind::Events], tenant.0, &page);
        Ok(self.readers.run(work).await?.into_iter().map(|(id, _)| EventId(id)).collect())
    }

    async fn list_event_deliveries(
        &self,
        event: EventId,
        seek: Seek<EndpointId>,
    ) -> Result<Vec<Delivery>> {
        self.readers.run(move |db| list_event_deliveries(db, event, seek)).await
    }

    /// Overridden to read all the events in one transaction.
    async fn list_deliveries_of_events(
        &self,
        events: &[EventId],
        seek: Seek<DeliveryId>,
    ) -> Result<Vec<Delivery>> {
        let events = events.to_vec();
        let work = move |db: &Connection| {
            let mut deliveries = Vec::new();
            for event in events {
                let remaining = Seek { limit: seek.limit - deliveries.len(), ..seek };
                if remaining.limit > 0
                    && let Some(endpoints) = remaining.to_endpoint_seek(event)
                {
                    deliveries.extend(list_event_deliveries(db, event, endpoints)?);
                }
            }
            Ok(deliveries)
        };
        self.readers.run(work).await
    }

    async fn list_endpoint_deliveries(
        &self,
        endpoint: EndpointId,
        status: Option<DeliveryStatus>,
        seek: Seek<EventId>,
    ) -> Result<Vec<Delivery>> {
        self.readers.run(move |db| list_endpoint_deliveries(db, endpoint, status, seek)).await
    }

    async fn list_attempts(
        &self,
        scope: AttemptScope,
        succeeded: Option<bool>,
        seek: Seek<AttemptId>,
    ) -> Result<Vec<Attempt>> {
        let page = PageQuery::new(seek, |id| encode_id(id.0).to_vec());
        self.readers.run(move |db| list_attempts(db, scope, succeeded, &page)).await
    }

    async fn count_deliveries(
        &self,
        endpoint: EndpointId,
        events: Range<EventId>,
    ) -> Result<DeliveryCounts> {
        self.readers.run(move |db| counts::count_deliveries(db, endpoint, events)).await
    }

    async fn prune(&self, step: PruneStep) -> Result<PruneResult> {
        let result = self
            .writer
            .run_as(WriteClass::Bulk, move |db| retention::prune_events(db, step))
            .await?;
        let ends_tenant_erasure = step.abandon_unfinished && result.resume.is_none();
        if ends_tenant_erasure {
            self.writer.truncate_log().await?;
        }
        Ok(result)
    }

    async fn erase_payload(
        &self,
        tenant: TenantId,
        event: EventId,
        now: Timestamp,
    ) -> Result<bool> {
        let work = move |db: &_| retention::erase_payload(db, tenant, event, now);
        let exists = self.writer.run_as(WriteClass::Bulk, work).await?;
        if exists {
            self.writer.truncate_log().await?;
        }
        Ok(exists)
    }
}

impl SqliteStore {
    /// Runs `sql` once for each of `ids`. A missing or undecodable row gives `None`.
    async fn get_by_id<T: Send + 'static>(
        &self,
        sql: String,
        ids: &[EventId],
        decode: DecodeRow<Option<T>>,
    ) -> Result<Vec<Option<T>>> {
        let ids = ids.to_vec();
        let work = move |db: &Connection| {
            ids.iter()
                .map(|id| Ok(db.query_first(&sql, [encode_id(id.0)], decode)?.flatten()))
                .collect()
        };
        self.readers.run(work).await
    }
}

fn list_event_deliveries(
    db: &Connection,
    event: EventId,
    seek: Seek<EndpointId>,
) -> rusqlite::Result<Vec<Delivery>> {
    let event = encode_id(event.0);
    let sql = "select sequence_number, endpoints from hooks_events where id = ?";
    let decode = |row: &Row<'_>| Ok((row.get(0)?, Vec::from_iter(rows::get_endpoint_ids(row, 1)?)));
    let (position, mut endpoints) = db.query_first(sql, [event], decode)?.unwrap_or_default();
    endpoints.retain(|id| seek.contains(id));
    let endpoints = PageQuery::new(seek, |id| id.0).merge(endpoints, |id| *id);
    // If one delivery of an event is staged, all are.
    if let Some(staged) = list_staged_between(db, position, position, |_| true)?.first() {
        return Ok(endpoints.into_iter().map(|id| rows::to_delivery(id, staged.queued)).collect());
    }
    let select_unfinished = format!("{SELECT_PENDING} {BY_EVENT} where event = ? and endpoint = ?");
    let select_ended =
        format!("{SELECT_ENDED} where event = ? and endpoint = ? and terminal_state is not null");
    let mut deliveries = Vec::new();
    for endpoint in endpoints {
        let params = (event, endpoint.0);
        deliveries.extend(
            match db.query_first(&select_ended, params, rows::decode_ended_delivery)? {
                None => {
                    db.query_first(&select_unfinished, params, rows::decode_unfinished_delivery)?
                }
                ended => ended,
            },
        );
    }
    Ok(deliveries)
}

fn list_endpoint_deliveries(
    db: &Connection,
    endpoint: EndpointId,
    status: Option<DeliveryStatus>,
    seek: Seek<EventId>,
) -> rusqlite::Result<Vec<Delivery>> {
    let page = PageQuery::new(seek, |id| encode_id(id.0).to_vec());
    let kinds: &[_] = match status {
        None => &[IndexKind::Delivered, IndexKind::Failed],
        Some(DeliveryStatus::Delivered) => &[IndexKind::Delivered],
        Some(DeliveryStatus::Failed) => &[IndexKind::Failed],
        Some(DeliveryStatus::Unfinished) => &[],
    };
    let entries = list_index_entries(db, kinds, endpoint.0, &page)?;
    let mut deliveries = load_outcomes(db, SELECT_ENDED, entries, rows::decode_ended_delivery)?;
    if matches!(status, None | Some(DeliveryStatus::Unfinished)) {
        let select = format!("{SELECT_PENDING} {BY_EVENT} where endpoint = ?4");
        let decode = rows::decode_unfinished_delivery;
        deliveries.extend(page.fetch(db, &select, "event", &[&endpoint.0], decode)?);
        for staged in list_staged(db, |id| id == endpoint)? {
            if seek.contains(&staged.queued.key.event) {
                deliveries.push(rows::to_delivery(endpoint, staged.queued));
            }
        }
    }
    Ok(page.merge(deliveries, |delivery| delivery.id))
}

fn list_attempts(
    db: &Connection,
    scope: AttemptScope,
    succeeded: Option<bool>,
    page: &PageQuery,
) -> rusqlite::Result<Vec<Attempt>> {
    let (kinds, condition): (&[_], _) = match succeeded {
        None => (&[IndexKind::SuccessfulAttempts, IndexKind::FailedAttempts], "true"),
        Some(true) => (&[IndexKind::SuccessfulAttempts], "succeeded"),
        Some(false) => (&[IndexKind::FailedAttempts], "not succeeded"),
    };
    let select = format!("{SELECT_ATTEMPT} where event = ?4 and {condition}");
    let decode = rows::decode_attempt;
    match scope {
        AttemptScope::Endpoint(id) => {
            load_outcomes(db, SELECT_ATTEMPT, list_index_entries(db, kinds, id.0, page)?, decode)
        }
        AttemptScope::Event(id) => page.fetch(db, &select, "attempt", &[&encode_id(id.0)], decode),
        AttemptScope::Delivery(id) => {
            let select = format!("{select} and endpoint = ?5");
            page.fetch(db, &select, "attempt", &[&encode_id(id.event.0), &id.endpoint.0], decode)
        }
    }
}

/// Returns the ids and sequence numbers in a page of the history entries of `owner` with one of
/// `kinds`, whether they are indexed yet or not.
fn list_index_entries(
    db: &Connection,
    kinds: &[IndexKind],
    owner: i64,
    page: &PageQuery,
) -> rusqlite::Result<Vec<(u128, i64)>> {
    let decode = |row: &Row<'_>| Ok((rows::get_id(row, 0)?, row.get(1)?));
    let mut entries = Vec::new();
    for kind in kinds.iter().map(|kind| *kind as u8) {
        for table in ["hooks_history_index", "hooks_unindexed_history"] {
            let select = format!(
                "select id, sequence_number from {table} where kind = {kind} and owner = ?4"
            );
            entries.extend(page.fetch(db, &select, "id", &[&owner], decode)?);
        }
    }
    Ok(page.merge(entries, |(id, _)| *id))
}

/// Reads the rows of `hooks_outcomes` that the index `entries` refer to.
fn load_outcomes<T>(
    db: &Connection,
    select: &str,
    entries: Vec<(u128, i64)>,
    decode: DecodeRow<T>,
) -> rusqlite::Result<Vec<T>> {
    let mut select = db.prepare_cached(&format!("{select} where sequence_number = ?"))?;
    entries
        .into_iter()
        .map(|(_, sequence_number)| select.query_row([sequence_number], decode))
        .collect()
}
