//! [`Documents`] for the in-memory store.

use std::ops::Bound::{Excluded, Included, Unbounded};

use async_trait::async_trait;
use hooks_core::{TenantId, Timestamp};

use super::paging::collect_page;
use super::state::MemoryStore;
use crate::{Document, DocumentId, Documents, Result, Revision, Seek};

#[async_trait]
impl Documents for MemoryStore {
    async fn get_documents(&self, ids: &[DocumentId]) -> Result<Vec<Option<Document>>> {
        let table = &self.state.lock().documents;
        Ok(ids.iter().map(|id| table.by_id.get(id).cloned()).collect())
    }

    async fn put_document(&self, document: &Document) -> Result<Option<Revision>> {
        Ok(self.state.lock().documents.put(document))
    }

    async fn remove_document(&self, id: &DocumentId, revision: Option<Revision>) -> Result<bool> {
        let table = &mut self.state.lock().documents;
        Ok(revision.is_none_or(|revision| revision == table.get_revision(id)) && table.remove(id))
    }

    async fn list_documents(
        &self,
        kind: &'static str,
        tenant: Option<TenantId>,
        seek: Seek<&str>,
    ) -> Result<Vec<Document>> {
        let create_id = |key| DocumentId::new(kind, tenant, key);
        let lower_bound =
            seek.after.map_or(Included(create_id("")), |key| Excluded(create_id(key)));
        let upper_bound = seek
            .before
            .map_or_else(|| get_next_tenant_bound(kind, tenant), |key| Some(create_id(key)));
        let table = &self.state.lock().documents;
        let found = collect_page(seek, |_| {
            let range = table.by_id.range((lower_bound, upper_bound.map_or(Unbounded, Excluded)));
            range.filter(|(id, _)| id.kind == kind)
        });
        Ok(found.into_iter().map(|(_, document)| document.clone()).collect())
    }

    async fn list_all_documents(
        &self,
        kind: &'static str,
        after: Option<(Option<TenantId>, &str)>,
        limit: usize,
    ) -> Result<Vec<Document>> {
        let create_id = |(tenant, key)| DocumentId::new(kind, tenant, key);
        let lower_bound =
            after.map_or(Included(create_id((None, ""))), |after| Excluded(create_id(after)));
        let table = &self.state.lock().documents;
        let found =
            table.by_id.range((lower_bound, Unbounded)).take_while(|(id, _)| id.kind == kind);
        Ok(found.take(limit).map(|(_, document)| document.clone()).collect())
    }

    async fn remove_expired_documents(&self, now: Timestamp, limit: usize) -> Result<usize> {
        let table = &mut self.state.lock().documents;
        let expired = table.by_expiry.iter().take_while(|(at, _)| *at <= now);
        Ok(table.remove_all(expired.take(limit).map(|(_, id)| id.clone()).collect()))
    }

    async fn remove_tenant_documents(&self, tenant: TenantId, limit: usize) -> Result<usize> {
        let table = &mut self.state.lock().documents;
        let owned = table.by_id.keys().filter(|id| id.tenant == Some(tenant));
        Ok(table.remove_all(owned.take(limit).cloned().collect()))
    }
}

/// Returns the lowest id of `kind` for the tenant id after `tenant`, unless that overflows.
fn get_next_tenant_bound(kind: &'static str, tenant: Option<TenantId>) -> Option<DocumentId> {
    let next = tenant.map_or(Some(i64::MIN), |tenant| tenant.0.checked_add(1))?;
    Some(DocumentId::new(kind, Some(TenantId(next)), ""))
}
