//! Erases all data of a tenant, in bounded steps that survive a restart.
//!
//! The request is a document. Workers make passes over the tenant's documents, statistics and
//! events, and remove the request after a pass that cannot have missed a concurrent write.

use std::time::Duration;

use async_trait::async_trait;
use foldhash::HashMap;
use hooks_core::{EventId, TenantId, Timestamp};
use hooks_store::{Document, DocumentId, PruneStep};

use super::task::MaintenanceTask;
use crate::{Dispatcher, Result};

/// The document kind of erasure requests. The key is the tenant's id, and the body is the time of
/// the request. They have no owner, so the erasure does not remove them with the tenant's own.
const REQUEST_KIND: &str = "erasure";
/// The longest time that a write which started before its tenant's removal may take to commit.
const MAX_COMMIT_DELAY: Duration = Duration::from_secs(60);
/// The approximate number of rows that one step removes. Steps follow each other without a pause, and
/// on SQLite another tenant's publish waits for the one in progress.
const ERASURE_BATCH_SIZE: usize = 1024;
const POLL_INTERVAL: Duration = Duration::from_secs(5);

pub(crate) fn get_request_id(tenant: TenantId) -> DocumentId {
    DocumentId::new(REQUEST_KIND, None, tenant.to_string())
}

/// Makes passes for all requests at once, with one batch of each in turn. A restart needs no cursor,
/// because what a pass has removed is not scanned again.
#[derive(Default)]
pub(super) struct EraseTenants {
    /// The key of the last request in this round.
    after: Option<String>,
    /// The progress of each request by its key, after the previous round and in this one.
    previous_progress: HashMap<String, ErasureProgress>,
    progress: HashMap<String, ErasureProgress>,
}

#[derive(Clone, Copy)]
enum ErasureProgress {
    Running(ErasurePass),
    /// A pass ended at this time.
    Waiting(Timestamp),
}

#[derive(Clone, Copy)]
struct ErasurePass {
    tenant: TenantId,
    from: EventId,
    /// Whether the pass started [`MAX_COMMIT_DELAY`] after the request, and has kept no event.
    is_final: bool,
}

#[async_trait]
impl MaintenanceTask for EraseTenants {
    async fn run_step(&mut self, dispatcher: &Dispatcher) -> Result<Duration> {
        let after = self.after.as_deref().map(|key| (None, key));
        let mut requests = dispatcher.store().list_all_documents(REQUEST_KIND, after, 1).await?;
        let Some(request) = requests.pop() else {
            let progress = std::mem::take(self).progress;
            if !progress.values().any(|progress| matches!(progress, ErasureProgress::Running(_))) {
                return Ok(POLL_INTERVAL);
            }
            self.previous_progress = progress;
            return Ok(Duration::ZERO);
        };
        let key = request.id.key.clone();
        self.after = Some(key.clone());
        let pass = match self.previous_progress.remove(&key) {
            Some(ErasureProgress::Running(pass)) => pass,
            Some(waiting @ ErasureProgress::Waiting(ended_at))
                if (ended_at..ended_at + POLL_INTERVAL).contains(&dispatcher.now()) =>
            {
                self.progress.insert(key, waiting);
                return Ok(Duration::ZERO);
            }
            _ => ErasurePass::start(&request, dispatcher).await?,
        };
        let progress = match pass.erase_batch(dispatcher).await? {
            Some(remainder) => ErasureProgress::Running(remainder),
            None => ErasureProgress::Waiting(dispatcher.now()),
        };
        self.progress.insert(key, progress);
        Ok(Duration::ZERO)
    }

    fn is_eager(&self) -> bool {
        true
    }
}

impl ErasurePass {
    async fn start(request: &Document, dispatcher: &Dispatcher) -> Result<Self> {
        let tenant = request.id.key.parse()?;
        // The caller may have crashed after it stored the request.
        dispatcher.remove_tenant_if_exists(tenant).await?;
        let requested_at: Timestamp = String::from_utf8_lossy(&request.body).parse()?;
        let now = dispatcher.now();
        if requested_at.is_ahead_of(now) {
            // The clock has gone back, so the delay starts again.
            let restarted = Document { body: now.to_string().into(), ..request.clone() };
            dispatcher.store().put_document(&restarted).await?;
        }
        let is_final = now >= requested_at + MAX_COMMIT_DELAY;
        Ok(Self { tenant, from: EventId(0), is_final })
    }

    /// Removes one batch of rows. Returns the remainder of the pass, or `None` if it is complete.
    async fn erase_batch(self, dispatcher: &Dispatcher) -> Result<Option<Self>> {
        let Self { tenant, from, .. } = self;
        let store = dispatcher.store();
        if store.remove_tenant_documents(tenant, ERASURE_BATCH_SIZE).await? == ERASURE_BATCH_SIZE {
            return Ok(Some(self));
        }
        if let Ok(statistics) = store.statistics()
            && statistics.remove_tenant_activity(tenant, ERASURE_BATCH_SIZE).await?
                == ERASURE_BATCH_SIZE
        {
            return Ok(Some(self));
        }
        let step = PruneStep {
            tenant: Some(tenant),
            from,
            abandon_unfinished: true,
            ..PruneStep::all(Timestamp::MAX, ERASURE_BATCH_SIZE)
        };
        let pruned = store.prune(step).await?;
        let is_final = self.is_final && pruned.kept == 0;
        if pruned.resume.is_none() && is_final {
            store.remove_document(&get_request_id(tenant), None).await?;
        }
        Ok(pruned.resume.map(|from| Self { tenant, from, is_final }))
    }
}
