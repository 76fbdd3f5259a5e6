//! The store's retention setting, and the tasks that remove expired events and documents.

use std::time::Duration;

use async_trait::async_trait;
use hooks_core::InvalidInput;
use hooks_core::policy::retention::{PrunePlan, PruneTime};
use hooks_store::{Document, DocumentId, PruneStep, Store};

use super::task::MaintenanceTask;
use crate::clock::PruningClock;
use crate::records::{encode_json, read_document};
use crate::{Dispatcher, Result};

/// The approximate number of rows that one step removes. On SQLite a step blocks all other writes.
pub(crate) const PRUNE_BATCH_SIZE: usize = 4096;
const DOCUMENT_PRUNE_INTERVAL: Duration = Duration::from_secs(60);

/// The retention of a store that has no period document.
const DEFAULT_RETENTION: Duration = Duration::from_hours(30 * 24);
/// The interval between reads of the retention while it is unknown.
const UNKNOWN_RETENTION_POLL_INTERVAL: Duration = Duration::from_secs(60);

/// The document that holds the retention, as the JSON of an `Option<Duration>`. The migration from
/// schema version 1 writes `null`, because that version did not store the retention.
fn get_period_document_id() -> DocumentId {
    DocumentId::new("retention", None, "period")
}

/// Rejects a retention of zero, which is easily mistaken for "no limit".
pub(crate) fn check_retention(retention: Duration) -> Result<(), InvalidInput> {
    if retention.is_zero() {
        let rule =
            "be more than zero: to keep every event, use `forever`, or Duration::MAX in Rust";
        return Err(InvalidInput::Field { field: "retention", rule, actual: None });
    }
    Ok(())
}

/// Stores `requested` if it is set, and logs the retention that is then in effect.
pub(crate) async fn initialize_retention(
    store: &dyn Store,
    requested: Option<Duration>,
) -> Result<()> {
    let retention = match requested {
        Some(retention) => {
            write_retention(store, retention).await?;
            Some(retention)
        }
        None => read_retention(store).await?,
    };
    match retention {
        Some(Duration::MAX) => tracing::info!(retention = %"forever", "events are never pruned"),
        Some(retention) => tracing::info!(?retention, "events are pruned after the retention"),
        None => tracing::warn!(
            "the store's retention is unknown, so no event is pruned: set it once, with \
             --retention or Builder::retention"
        ),
    }
    Ok(())
}

/// Returns `None` if the retention is unknown: the document holds `null`, or an invalid value.
pub(crate) async fn read_retention(store: &dyn Store) -> Result<Option<Duration>> {
    let Some(document) = read_document(store, &get_period_document_id()).await? else {
        return Ok(Some(DEFAULT_RETENTION));
    };
    let retention: Option<Duration> = serde_json::from_slice(&document.body).unwrap_or_default();
    Ok(retention.filter(|retention| !retention.is_zero()))
}

async fn write_retention(store: &dyn Store, retention: Duration) -> Result<()> {
    let new_document = Document::new(get_period_document_id(), encode_json(&Some(retention)));
    loop {
        let revision = match read_document(store, &new_document.id).await? {
            Some(stored) if stored.body == new_document.body => return Ok(()),
            Some(stored) => stored.revision,
            None => 0,
        };
        if store.put_document(&Document { revision, ..new_document.clone() }).await?.is_some() {
            return Ok(());
        }
    }
}

/// Removes expired events. All workers follow one [`PrunePlan`], which is kept in the store.
#[derive(Default)]
pub(super) struct PruneEvents {
    clock: PruningClock,
}

#[async_trait]
impl MaintenanceTask for PruneEvents {
    async fn run_step(&mut self, dispatcher: &Dispatcher) -> Result<Duration> {
        let now = self.clock.read(&dispatcher.shared.config.clocks);
        let store = dispatcher.store();
        // Read at every step, so that a change on one node reaches all workers.
        let Some(retention) = read_retention(store).await? else {
            return Ok(UNKNOWN_RETENTION_POLL_INTERVAL);
        };
        let id = DocumentId::new("retention", None, "plan");
        let stored = read_document(store, &id).await?;
        let mut document = stored.unwrap_or_else(|| Document::new(id, ""));
        // Losing the plan costs only one more full scan.
        let mut plan: PrunePlan = serde_json::from_slice(&document.body).unwrap_or_default();

        let time = PruneTime::new(now, retention);
        let Some(ids) = plan.get_next_range(time) else { return Ok(time.poll_interval) };
        let step = PruneStep {
            from: ids.start,
            before: ids.end,
            ..PruneStep::all(time.cutoff, PRUNE_BATCH_SIZE)
        };
        let pruned = store.prune(step).await?;
        plan.record_scan(ids.start..pruned.resume.unwrap_or(ids.end), pruned.earliest_end, time);

        document.body = encode_json(&plan).into();
        // If another worker saved the plan first, it is scanning the same range, so back off.
        let is_saved = store.put_document(&document).await?.is_some();
        Ok(if is_saved && plan.get_next_range(time).is_some() {
            Duration::ZERO
        } else {
            time.poll_interval
        })
    }
}

/// Removes expired documents.
#[derive(Default)]
pub(super) struct PruneDocuments {
    clock: PruningClock,
}

#[async_trait]
impl MaintenanceTask for PruneDocuments {
    async fn run_step(&mut self, dispatcher: &Dispatcher) -> Result<Duration> {
        let now = self.clock.read(&dispatcher.shared.config.clocks);
        let removed_count =
            dispatcher.store().remove_expired_documents(now, PRUNE_BATCH_SIZE).await?;
        Ok(if removed_count == PRUNE_BATCH_SIZE { Duration::ZERO } else { DOCUMENT_PRUNE_INTERVAL })
    }
}
