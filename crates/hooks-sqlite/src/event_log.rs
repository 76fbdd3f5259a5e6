//! [`EventLog`]: append-only logs, and writes that commit with a checkpoint.

use std::sync::Arc;

use async_trait::async_trait;
use hooks_core::log::{AggregateId, Entry, LogId};
use hooks_store::columns::to_json;
use hooks_store::{
    CheckpointResult, Document, EventLog, LogAppendResult, LogColumns, LogPage, LogRead, Result,
    RoutedEvent,
};
use rusqlite::{Connection, Row};

use crate::connection::statements::{CachedSql, to_i64};
use crate::connection::write_class::WriteClass;
use crate::documents::put_document;
use crate::error::to_store_error;
use crate::queue::append::append_events;
use crate::store::SqliteStore;

const RESERVE_SEQUENCE_NUMBERS: &str = "
    insert into hooks_logs (name, last) values (?1, ?2)
    on conflict (name) do update set last = last + ?2
    returning id, last - ?2 + 1";

const INSERT_ENTRY: &str = "insert into hooks_log_events values (?, ?, ?, ?, ?, ?, ?, ?)";

const SELECT_ALL: &str = "
    select * from hooks_log_events where log = ? and sequence >= ? and ? is null order by sequence";

const SELECT_AGGREGATE: &str = "
    select * from hooks_log_events indexed by hooks_log_events_by_aggregate
    where log = ? and sequence >= ? and aggregate = ? order by sequence";

#[async_trait]
impl EventLog for SqliteStore {
    async fn append_log(
        &self,
        log: &LogId,
        entries: &[Arc<Entry>],
        checkpoint: Option<&Document>,
    ) -> Result<Option<LogAppendResult>> {
        let log = log.clone();
        let entries = entries.to_vec();
        let checkpoint = checkpoint.cloned();
        let work = move |db: &Connection| {
            let revision = match &checkpoint {
                Some(checkpoint) => put_document(db, checkpoint)?,
                None => Some(0),
            };
            let Some(revision) = revision else { return Ok(None) };
            Ok(Some(LogAppendResult { first: insert_entries(db, &log, &entries)?, revision }))
        };
        self.writer.run(work).await
    }

    async fn read_log(&self, read: &LogRead) -> Result<LogPage> {
        let read = read.clone();
        self.readers.run(move |db| read_page(db, &read)).await?
    }

    async fn truncate_log(&self, log: &LogId, before: u64, limit: usize) -> Result<usize> {
        let log = log.clone();
        self.writer
            .run_as(WriteClass::Bulk, move |db| {
                truncate_log(db, &log, to_i64(before), to_i64(limit))
            })
            .await
    }

    async fn append_with_checkpoint(
        &self,
        events: &[RoutedEvent],
        checkpoint: &Document,
    ) -> Result<CheckpointResult> {
        let events = events.to_vec();
        let checkpoint = checkpoint.clone();
        self.writer
            .run_as(WriteClass::from_events(&events), move |db| {
                append_with_checkpoint(db, &events, &checkpoint)
            })
            .await
    }
}

fn append_with_checkpoint(
    db: &Connection,
    events: &[RoutedEvent],
    checkpoint: &Document,
) -> rusqlite::Result<CheckpointResult> {
    // Other calls share the transaction, so a rejection rolls back only to this savepoint.
    db.execute_cached("savepoint checkpoint", [])?;
    let result = match put_document(db, checkpoint)? {
        Some(revision) => CheckpointResult::new(revision, append_events(db, events)?),
        None => CheckpointResult::Conflict,
    };
    if matches!(result, CheckpointResult::Rejected(_)) {
        db.execute_cached("rollback to checkpoint", [])?;
    }
    db.execute_cached("release checkpoint", [])?;
    Ok(result)
}

/// Returns the sequence number of the first entry.
fn insert_entries(db: &Connection, log: &LogId, entries: &[Arc<Entry>]) -> rusqlite::Result<u64> {
    let params = (log.as_str(), to_i64(entries.len()));
    let (id, first): (i64, i64) =
        db.prepare_cached(RESERVE_SEQUENCE_NUMBERS)?.query_row(params, |row| row.try_into())?;
    let mut insert = db.prepare_cached(INSERT_ENTRY)?;
    for (sequence, entry) in (first..).zip(entries) {
        insert.execute((
            id,
            sequence,
            entry.system_time.as_micros(),
            entry.emitter.as_str(),
            entry.aggregate.as_ref().map(AggregateId::as_str),
            to_json(&entry.cause),
            to_json(&entry.processors),
            &entry.payload[..],
        ))?;
    }
    Ok(first.cast_unsigned())
}

/// Returns the columns `id`, `truncated` and `last` of `log`.
fn get_bounds(db: &Connection, log: &LogId) -> rusqlite::Result<Option<(i64, i64, i64)>> {
    let sql = "select id, truncated, last from hooks_logs where name = ?";
    db.query_first(sql, [log.as_str()], |row| row.try_into())
}

fn read_page(db: &Connection, read: &LogRead) -> rusqlite::Result<Result<LogPage>> {
    let Some((id, truncated, last)) = get_bounds(db, &read.log)? else {
        return Ok(Ok(LogPage::default()));
    };
    let aggregate = read.aggregate.as_ref().map(AggregateId::as_str);
    let mut select =
        db.prepare_cached(if aggregate.is_some() { SELECT_AGGREGATE } else { SELECT_ALL })?;
    let decode = |row: &Row<'_>| Ok(get_columns(row)?.decode(&read.log));
    let rows = select.query_map((id, to_i64(read.from), aggregate), decode)?;
    let events = read.collect_page(rows.map(|row| row.map_err(to_store_error)?));
    let truncated = truncated.cast_unsigned();
    let last = last.cast_unsigned();
    Ok(events.map(|events| LogPage { events, truncated, last }))
}

fn get_columns<'a>(row: &'a Row<'_>) -> rusqlite::Result<LogColumns<'a>> {
    Ok(LogColumns {
        sequence: row.get(1)?,
        system_time: row.get(2)?,
        emitter: row.get_ref(3)?.as_str()?,
        aggregate: row.get_ref(4)?.as_str_or_null()?,
        cause: row.get_ref(5)?.as_str_or_null()?,
        processors: row.get_ref(6)?.as_str_or_null()?,
        payload: row.get(7)?,
    })
}

fn truncate_log(db: &Connection, log: &LogId, before: i64, limit: i64) -> rusqlite::Result<usize> {
    let Some((id, truncated, last)) = get_bounds(db, log)? else { return Ok(0) };
    let new_truncated = (before - 1).min(truncated.saturating_add(limit)).clamp(truncated, last);
    db.execute_cached("update hooks_logs set truncated = ? where id = ?", (new_truncated, id))?;
    db.execute_cached(
        "delete from hooks_log_events where log = ? and sequence <= ?",
        (id, new_truncated),
    )
}
