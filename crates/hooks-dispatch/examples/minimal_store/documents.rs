//! Documents.

use hooks_store::model::{TenantId, Timestamp};
use hooks_store::{Document, DocumentId, Documents, Result, Revision, Seek, async_trait};

use crate::store::{MinimalStore, select_page};

#[async_trait]
impl Documents for MinimalStore {
    async fn get_documents(&self, ids: &[DocumentId]) -> Result<Vec<Option<Document>>> {
        let documents = &self.lock().documents;
        Ok(ids.iter().map(|id| documents.get(id).cloned()).collect())
    }

    async fn put_document(&self, document: &Document) -> Result<Option<Revision>> {
        let mut tables = self.lock();
        let stored_revision =
            tables.documents.get(&document.id).map_or(0, |stored| stored.revision);
        if stored_revision != document.revision {
            return Ok(None);
        }
        tables.max_document_revision += 1;
        let revision = tables.max_document_revision;
        tables.documents.insert(document.id.clone(), Document { revision, ..document.clone() });
        Ok(Some(revision))
    }

    async fn remove_document(&self, id: &DocumentId, revision: Option<Revision>) -> Result<bool> {
        let matches = |document: &Document| {
            document.id == *id && revision.is_none_or(|revision| revision == document.revision)
        };
        Ok(self.remove_documents(1, matches) == 1)
    }

    async fn list_documents(
        &self,
        kind: &'static str,
        tenant: Option<TenantId>,
        seek: Seek<&str>,
    ) -> Result<Vec<Document>> {
        let documents = &self.lock().documents;
        let rows = documents.iter().filter(|(id, _)| id.kind == kind && id.tenant == tenant);
        Ok(select_page(rows.map(|(id, document)| (id.key.as_str(), document.clone())), seek))
    }

    async fn list_all_documents(
        &self,
        kind: &'static str,
        after: Option<(Option<TenantId>, &str)>,
        limit: usize,
    ) -> Result<Vec<Document>> {
        let documents = &self.lock().documents;
        let rows = documents.iter().filter(|(id, _)| id.kind == kind);
        let rows = rows.map(|(id, document)| ((id.tenant, id.key.as_str()), document.clone()));
        Ok(select_page(rows, Seek { after, ..Seek::oldest(limit) }))
    }

    async fn remove_expired_documents(&self, now: Timestamp, limit: usize) -> Result<usize> {
        Ok(self.remove_documents(limit, |document| document.expires_at.is_some_and(|at| at <= now)))
    }

    async fn remove_tenant_documents(&self, tenant: TenantId, limit: usize) -> Result<usize> {
        Ok(self.remove_documents(limit, |document| document.id.tenant == Some(tenant)))
    }
}

impl MinimalStore {
    fn remove_documents(&self, limit: usize, matches: impl Fn(&Document) -> bool) -> usize {
        self.lock().documents.extract_if(.., |_, document| matches(document)).take(limit).count()
    }
}
