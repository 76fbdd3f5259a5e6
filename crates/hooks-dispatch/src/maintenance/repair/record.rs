//! The stored form of a repair task. A task that has ended moves to another document kind, so that
//! workers that poll for work do not read it again.

use std::time::Duration;

use hooks_core::{Task, TaskId, TenantId, Timestamp};
use hooks_store::{Document, DocumentId, Revision, Seek, Store};

use crate::Result;
use crate::records::{decode_json, encode_json, read_document};

pub(super) const OPEN_KIND: &str = "open task";
const CLOSED_KIND: &str = "closed task";
/// In this order of reads, a task that is closed in between is read twice rather than missed.
const KINDS: [&str; 2] = [OPEN_KIND, CLOSED_KIND];
const CLOSED_TASK_RETENTION: Duration = Duration::from_hours(7 * 24);

pub(crate) struct TaskRecord {
    pub(crate) tenant: TenantId,
    pub(crate) task: Task,
    /// Until this time, a worker is running a step and other workers skip the task.
    pub(super) claimed_until: Timestamp,
    revision: Revision,
}

impl TaskRecord {
    pub(crate) fn new(tenant: TenantId, task: Task) -> Self {
        Self { tenant, task, claimed_until: Timestamp::MIN, revision: 0 }
    }

    pub(super) fn decode(Document { id, revision, body, .. }: &Document) -> Result<Self> {
        let (task, claimed_until) = decode_json(body, &id.key)?;
        Ok(Self { tenant: id.tenant.unwrap_or_default(), task, claimed_until, revision: *revision })
    }

    pub(crate) async fn find(
        store: &dyn Store,
        tenant: TenantId,
        id: TaskId,
    ) -> Result<Option<Self>> {
        for kind in KINDS {
            let id = DocumentId::new(kind, Some(tenant), id.to_string());
            if let Some(document) = read_document(store, &id).await? {
                return Self::decode(&document).map(Some);
            }
        }
        Ok(None)
    }

    /// Returns a page of open tasks followed by a page of closed tasks, omitting corrupt ones.
    pub(crate) async fn list(
        store: &dyn Store,
        tenant: TenantId,
        Seek { after, before, newest_first, limit }: Seek<TaskId>,
    ) -> Result<Vec<Self>> {
        let [after, before] = [after, before].map(|id| id.map(|id| id.to_string()));
        let seek = Seek { after: after.as_deref(), before: before.as_deref(), newest_first, limit };
        let mut records = Vec::new();
        for kind in KINDS {
            let documents = store.list_documents(kind, Some(tenant), seek).await?;
            records.extend(documents.iter().flat_map(Self::decode));
        }
        Ok(records)
    }

    pub(crate) async fn count_open(
        store: &dyn Store,
        tenant: TenantId,
        limit: usize,
    ) -> Result<usize> {
        Ok(store.list_documents(OPEN_KIND, Some(tenant), Seek::oldest(limit)).await?.len())
    }

    /// Writes an open task. Returns false if another writer has changed it since it was read.
    pub(crate) async fn save(&mut self, store: &dyn Store) -> Result<bool> {
        let document = Document { revision: self.revision, ..self.to_document(OPEN_KIND) };
        let revision = store.put_document(&document).await?;
        self.revision = revision.unwrap_or(self.revision);
        Ok(revision.is_some())
    }

    /// Moves a task that was saved as ended to the closed kind. It is idempotent.
    pub(super) async fn close(&self, store: &dyn Store) -> Result<()> {
        let expires_at = Some(self.task.updated_at + CLOSED_TASK_RETENTION);
        store.put_document(&Document { expires_at, ..self.to_document(CLOSED_KIND) }).await?;
        store.remove_document(&self.to_document(OPEN_KIND).id, None).await?;
        Ok(())
    }

    fn to_document(&self, kind: &'static str) -> Document {
        let id = DocumentId::new(kind, Some(self.tenant), self.task.id.to_string());
        Document::new(id, encode_json(&(&self.task, self.claimed_until)))
    }
}
