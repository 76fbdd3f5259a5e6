//! [`EventLog`] for the in-memory store.

use std::sync::Arc;

use async_trait::async_trait;
use foldhash::HashMap;
use hooks_core::log::{Entry, LogId};

use super::state::{MemoryStore, State};
use crate::{
    AppendResult, CheckpointResult, Document, EventLog, LogAppendResult, LogPage, LogRead, Result,
    RoutedEvent,
};

#[async_trait]
impl EventLog for MemoryStore {
    async fn append_log(
        &self,
        log: &LogId,
        entries: &[Arc<Entry>],
        checkpoint: Option<&Document>,
    ) -> Result<Option<LogAppendResult>> {
        let state = &mut *self.state.lock();
        let revision = match checkpoint.map(|checkpoint| state.documents.put(checkpoint)) {
            Some(Some(revision)) => revision,
            Some(None) => return Ok(None),
            None => 0,
        };
        let log = state.logs.entry(log.clone()).or_default();
        let first = log.last_sequence_number() + 1;
        for entry in entries {
            log.push(entry);
        }
        Ok(Some(LogAppendResult { first, revision }))
    }

    async fn read_log(&self, read: &LogRead) -> Result<LogPage> {
        match self.state.lock().logs.get(&read.log) {
            Some(log) => log.read_page(read),
            None => Ok(LogPage::default()),
        }
    }

    async fn truncate_log(&self, log: &LogId, before: u64, limit: usize) -> Result<usize> {
        Ok(self.state.lock().logs.get_mut(log).map_or(0, |log| log.truncate(before, limit)))
    }

    async fn append_with_checkpoint(
        &self,
        events: &[RoutedEvent],
        checkpoint: &Document,
    ) -> Result<CheckpointResult> {
        let state = &mut *self.state.lock();
        if state.documents.get_revision(&checkpoint.id) == checkpoint.revision
            && let rejected @ CheckpointResult::Rejected(_) =
                CheckpointResult::new(0, state.predict_results(events))
        {
            return Ok(rejected);
        }
        let Some(revision) = state.documents.put(checkpoint) else {
            return Ok(CheckpointResult::Conflict);
        };
        Ok(CheckpointResult::Written(
            revision,
            events.iter().map(|routed| state.append_event(routed)).collect(),
        ))
    }
}

impl State {
    /// Returns the results that appending `events` would have, with 0 for each sequence number.
    fn predict_results<'a>(&self, events: &'a [RoutedEvent]) -> Vec<AppendResult> {
        let mut keys = HashMap::default();
        let mut uids = HashMap::default();
        let predict_result = |routed: &'a RoutedEvent| {
            let stored = &*routed.event;
            let key = stored.event.idempotency_key.as_ref().map(|key| (stored.tenant, key));
            let uid = stored.event.uid.as_ref().map(|uid| (stored.tenant, uid));
            let conflict = (self.find_conflict(routed))
                .or_else(|| keys.get(&key?).copied().map(AppendResult::Duplicate))
                .or_else(|| uids.get(&uid?).copied().map(AppendResult::UidTaken));
            conflict.unwrap_or_else(|| {
                keys.extend(key.map(|key| (key, stored.id)));
                uids.extend(uid.map(|uid| (uid, stored.id)));
                AppendResult::Stored(0)
            })
        };
        events.iter().map(predict_result).collect()
    }
}
