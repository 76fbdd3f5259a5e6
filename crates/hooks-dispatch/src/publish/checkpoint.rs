//! Appending events in one transaction with a checkpoint: a document in which their publisher
//! records its progress.

use std::sync::Arc;

use hooks_core::{InvalidInput, TenantId};
use hooks_store::{AppendResult, CheckpointResult, Document, Revision, RoutedEvent};

use super::batch::{AppendedBatch, EventList, Receipt};
use crate::{Dispatcher, Error, Result};

pub(crate) struct CheckpointWrite<'a> {
    pub(crate) document: &'a Document,
    pub(crate) status: CheckpointStatus,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum CheckpointStatus {
    Pending,
    Written(Revision),
    /// Another writer has changed the document.
    Conflict,
}

impl CheckpointWrite<'_> {
    pub(super) fn is_done(&self) -> bool {
        self.status != CheckpointStatus::Pending
    }

    /// Appends all of `events` and the checkpoint, or nothing. After a conflict the receipt is empty.
    pub(super) async fn append(
        &mut self,
        dispatcher: &Dispatcher,
        tenant: TenantId,
        events: EventList<RoutedEvent>,
    ) -> Result<Receipt> {
        if self.document.id.tenant != Some(tenant) {
            let rule = "belong to this tenant";
            return Err(InvalidInput::from_value("checkpoint", rule, &self.document.id.key).into());
        }
        let sealed = dispatcher.shared.key_manager.seal_events(&events).await?;
        let event_log = dispatcher.store().event_log()?;
        let append = event_log.append_with_checkpoint(&sealed, self.document);
        let results = match dispatcher.run_write(append).await? {
            CheckpointResult::Written(revision, results) => {
                self.status = CheckpointStatus::Written(revision);
                results
            }
            CheckpointResult::Conflict => {
                self.status = CheckpointStatus::Conflict;
                Vec::new()
            }
            CheckpointResult::Rejected(results) => map_rejected_results(&events, results)?,
        };
        let range = 0..results.len();
        let results = results.into_iter().map(Ok).collect();
        let batch = Arc::new(AppendedBatch { events: events.into_iter().collect(), results });
        dispatcher.shared.wakeups.send_published(&batch);
        Ok(Receipt { batch, range, _drop_signal: None })
    }
}

/// The store has undone a rejected call, so the events that it would have stored need another try.
fn map_rejected_results(
    events: &[RoutedEvent],
    mut results: Vec<AppendResult>,
) -> Result<Vec<AppendResult>> {
    for (routed, result) in events.iter().zip(&mut results) {
        match *result {
            AppendResult::Stored(_) => *result = AppendResult::Stale,
            // An earlier event of the same call is not in the store to be compared with.
            AppendResult::Duplicate(id) => {
                let first = events.iter().find(|other| other.event.id == id);
                if first.is_some_and(|first| !routed.event.event.repeats(&first.event.event)) {
                    return Err(Error::IdempotencyConflict(id));
                }
            }
            _ => {}
        }
    }
    Ok(results)
}
