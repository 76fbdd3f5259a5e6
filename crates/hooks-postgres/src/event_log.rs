//! Event logs, and appends that commit together with a checkpoint.

use std::sync::Arc;

use async_trait::async_trait;
use hooks_core::log::{AggregateId, Entry, LogId};
use hooks_store::columns::to_json;
use hooks_store::{
    CheckpointResult, Document, EventLog, LogAppendResult, LogColumns, LogPage, LogRead, Result,
    RoutedEvent,
};

use crate::documents::bind_document;
use crate::queue::append::{bind_events, decode_append_results};
use crate::sql::{SqlCall, get_column};
use crate::store::PostgresStore;

#[async_trait]
impl EventLog for PostgresStore {
    async fn append_log(
        &self,
        log: &LogId,
        entries: &[Arc<Entry>],
        checkpoint: Option<&Document>,
    ) -> Result<Option<LogAppendResult>> {
        let aggregates = entries.iter().map(|entry| Some(entry.aggregate.as_ref()?.as_str()));
        let mut call = SqlCall::new("hooks.append_log")
            .bind("_log", log.as_str())
            .bind_array("_system_times", entries.iter().map(|entry| entry.system_time))
            .bind_array("_emitters", entries.iter().map(|entry| entry.emitter.as_str()))
            .bind_sparse("_aggregates", aggregates)
            .bind_sparse("_causes", entries.iter().map(|entry| to_json(&entry.cause)))
            .bind_sparse("_processors", entries.iter().map(|entry| to_json(&entry.processors)))
            .bind_array("_payloads", entries.iter().map(|entry| &entry.payload[..]));
        if let Some(checkpoint) = checkpoint {
            call = bind_document(call, checkpoint);
        }
        let row = self.general_pool.query_row(&call).await?;
        let Some(revision) = get_column(&row, "revision")? else { return Ok(None) };
        Ok(Some(LogAppendResult { first: get_column(&row, "first_sequence")?, revision }))
    }

    async fn read_log(&self, read: &LogRead) -> Result<LogPage> {
        let call = SqlCall::new("hooks.read_log")
            .bind("_log", read.log.as_str())
            .bind("_from", read.from)
            .bind("_aggregate", read.aggregate.as_ref().map(AggregateId::as_str))
            .bind("_limit", read.limit)
            .bind("_max_bytes", read.bytes);
        let rows = self.general_pool.query_rows(&call).await?;
        let Some(first_row) = rows.first() else { return Ok(LogPage::default()) };
        let mut events = Vec::with_capacity(rows.len());
        for row in &rows {
            // A row with no `sequence` holds only the log's bounds.
            let Some(sequence) = get_column(row, "sequence")? else { continue };
            let columns = LogColumns {
                sequence,
                system_time: get_column(row, "system_time")?,
                emitter: get_column(row, "emitter")?,
                aggregate: get_column(row, "aggregate")?,
                cause: get_column(row, "cause")?,
                processors: get_column(row, "processors")?,
                payload: get_column(row, "payload")?,
            };
            events.push(columns.decode(&read.log)?);
        }
        Ok(LogPage {
            events,
            truncated: get_column(first_row, "truncated")?,
            last: get_column(first_row, "last_sequence")?,
        })
    }

    async fn truncate_log(&self, log: &LogId, before: u64, limit: usize) -> Result<usize> {
        let call = SqlCall::new("hooks.truncate_log")
            .bind("_log", log.as_str())
            .bind("_before", before)
            .bind("_limit", limit);
        self.general_pool.query_value(&call).await
    }

    async fn append_with_checkpoint(
        &self,
        events: &[RoutedEvent],
        checkpoint: &Document,
    ) -> Result<CheckpointResult> {
        let call = bind_events(SqlCall::new("hooks.append_with_checkpoint"), events)?;
        let row = self.general_pool.query_row(&bind_document(call, checkpoint)).await?;
        Ok(match get_column(&row, "revision")? {
            Some(revision) => CheckpointResult::new(revision, decode_append_results(&row)?),
            None => CheckpointResult::Conflict,
        })
    }
}
