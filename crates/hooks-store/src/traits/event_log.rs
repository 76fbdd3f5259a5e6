//! Event logs, and writes that commit together with a checkpoint.

use std::sync::Arc;

use async_trait::async_trait;
use hooks_core::Timestamp;
use hooks_core::log::{AggregateId, EmitterId, Entry, LogId, LoggedEvent};

use crate::columns::from_json;
use crate::{AppendResult, Document, Result, Revision, RoutedEvent, StoreError};

/// An optional capability: named, append-only logs. A log that was never written to is empty.
///
/// A *checkpoint* is a [`Document`] in which a writer stores its progress. It is written as by
/// [`put_document`](crate::Documents::put_document), in the same transaction as the events.
#[async_trait]
pub trait EventLog: Sync {
    /// Appends `entries` to `log` and writes `checkpoint`. Returns `None` and writes nothing if the
    /// revision of `checkpoint` is stale.
    ///
    /// Sequence numbers start at 1 and are consecutive, so a reader never sees a gap that fills
    /// later.
    async fn append_log(
        &self,
        log: &LogId,
        entries: &[Arc<Entry>],
        checkpoint: Option<&Document>,
    ) -> Result<Option<LogAppendResult>>;

    /// Returns a page of a log, read at one point in time. The cost should not depend on the events
    /// that `read` excludes.
    async fn read_log(&self, read: &LogRead) -> Result<LogPage>;

    /// Removes up to `limit` of the oldest events of `log` with sequence numbers below `before`,
    /// and returns their number. Sequence numbers are never reused.
    async fn truncate_log(&self, log: &LogId, before: u64, limit: usize) -> Result<usize>;

    /// Stores `events` as [`Queue::append`](crate::Queue::append) does, and writes `checkpoint`.
    /// Writes nothing unless all of that succeeds.
    async fn append_with_checkpoint(
        &self,
        events: &[RoutedEvent],
        checkpoint: &Document,
    ) -> Result<CheckpointResult>;
}

/// The result of a successful [`EventLog::append_log`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LogAppendResult {
    /// The sequence number of the first entry, or the next unused one if there were no entries.
    pub first: u64,
    /// The checkpoint's new revision, or 0 if there was no checkpoint.
    pub revision: Revision,
}

/// The result of [`EventLog::append_with_checkpoint`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum CheckpointResult {
    /// The checkpoint has this new revision, and every result is [`AppendResult::Stored`].
    Written(Revision, Vec<AppendResult>),
    /// The checkpoint's revision is stale. Nothing was written.
    Conflict,
    /// The result that each event would have had. At least one is not `Stored`, so nothing was
    /// written.
    Rejected(Vec<AppendResult>),
}

impl CheckpointResult {
    /// Returns `Written` if all `results` are `Stored`, and otherwise `Rejected`, in which case the
    /// store must roll back.
    pub fn new(revision: Revision, results: Vec<AppendResult>) -> Self {
        let all_stored = results.iter().all(|result| matches!(result, AppendResult::Stored(_)));
        if all_stored { Self::Written(revision, results) } else { Self::Rejected(results) }
    }
}

/// A request for a page of a log.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LogRead {
    /// The log.
    pub log: LogId,
    /// The inclusive lower bound on sequence numbers.
    pub from: u64,
    /// Restricts the page to the events of this aggregate.
    pub aggregate: Option<AggregateId>,
    /// The maximum number of events.
    pub limit: usize,
    /// The page ends with the event at which the total payload size reaches this.
    pub bytes: usize,
}

impl LogRead {
    /// Collects the first of the `matching` events, within `limit` and `bytes`.
    pub fn collect_page<E>(
        &self,
        matching: impl Iterator<Item = Result<LoggedEvent, E>>,
    ) -> Result<Vec<LoggedEvent>, E> {
        let mut matching = matching.take(self.limit);
        let mut events = Vec::new();
        let mut bytes = 0;
        while bytes < self.bytes
            && let Some(event) = matching.next().transpose()?
        {
            bytes += event.payload().len();
            events.push(event);
        }
        Ok(events)
    }
}

/// A page of a log, and the bounds of the log when it was read.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct LogPage {
    /// The events, in order.
    pub events: Vec<LoggedEvent>,
    /// The highest sequence number removed, or 0.
    pub truncated: u64,
    /// The highest sequence number issued, or 0.
    pub last: u64,
}

/// A logged event as SQL columns. For store implementations.
#[derive(Debug)]
pub struct LogColumns<'a> {
    /// The sequence number.
    pub sequence: i64,
    /// [`Entry::system_time`], in microseconds.
    pub system_time: i64,
    /// [`Entry::emitter`].
    pub emitter: &'a str,
    /// [`Entry::aggregate`].
    pub aggregate: Option<&'a str>,
    /// [`Entry::cause`], encoded by [`to_json`](crate::columns::to_json).
    pub cause: Option<&'a str>,
    /// [`Entry::processors`], encoded by [`to_json`](crate::columns::to_json).
    pub processors: Option<&'a str>,
    /// [`Entry::payload`].
    pub payload: Vec<u8>,
}

impl LogColumns<'_> {
    /// Decodes an event of `log`. Invalid columns are an error, since skipping would leave a gap.
    pub fn decode(self, log: &LogId) -> Result<LoggedEvent> {
        let sequence = self.sequence.cast_unsigned();
        let create_error =
            || StoreError::Rejected(format!("event {sequence} of log {log:?} is damaged"));
        let entry = self.decode_entry().ok_or_else(create_error)?;
        Ok(LoggedEvent::new(log.clone(), sequence, Arc::new(entry)))
    }

    fn decode_entry(self) -> Option<Entry> {
        Some(Entry {
            payload: self.payload.into(),
            emitter: EmitterId::new(self.emitter).ok()?,
            aggregate: self.aggregate.map(AggregateId::new).transpose().ok()?,
            system_time: Timestamp::from_micros(self.system_time),
            cause: from_json(self.cause)?,
            processors: from_json(self.processors)?,
        })
    }
}
