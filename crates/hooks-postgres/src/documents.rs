//! Documents: opaque records that are updated by compare-and-swap.

use async_trait::async_trait;
use hooks_core::{TenantId, Timestamp};
use hooks_store::columns::{get_lower_key_bound, get_upper_key_bound};
use hooks_store::{Document, DocumentId, Documents, Result, Revision, Seek};
use tokio_postgres::Row;

use crate::sql::rows::select_result;
use crate::sql::{SqlCall, get_column};
use crate::store::PostgresStore;

#[async_trait]
impl Documents for PostgresStore {
    async fn get_documents(&self, ids: &[DocumentId]) -> Result<Vec<Option<Document>>> {
        let call = SqlCall::new("hooks.get_documents")
            .bind_array("_kinds", ids.iter().map(|id| id.kind))
            .bind_array("_tenants", ids.iter().map(|id| id.tenant))
            .bind_array("_keys", ids.iter().map(|id| id.key.as_bytes()));
        let mut results: Vec<_> = ids.iter().map(|id| (id.kind, None)).collect();
        for row in self.general_pool.query_rows(&call).await? {
            let (kind, document) = select_result(&mut results, &row)?;
            *document = Some(decode_document(kind, &row)?);
        }
        Ok(results.into_iter().map(|(_, document)| document).collect())
    }

    async fn put_document(&self, document: &Document) -> Result<Option<Revision>> {
        let call = bind_document(SqlCall::new("hooks.put_document"), document);
        self.general_pool.query_value(&call).await
    }

    async fn remove_document(&self, id: &DocumentId, revision: Option<Revision>) -> Result<bool> {
        let call = bind_id(SqlCall::new("hooks.remove_document"), id).bind("_revision", revision);
        self.general_pool.query_value(&call).await
    }

    async fn list_documents(
        &self,
        kind: &'static str,
        tenant: Option<TenantId>,
        seek: Seek<&str>,
    ) -> Result<Vec<Document>> {
        let call = SqlCall::new("hooks.list_documents")
            .bind("_kind", kind)
            .bind("_tenant", tenant)
            .bind("_low", get_lower_key_bound(seek.after))
            .bind("_before", get_upper_key_bound(seek.before))
            .bind("_descending", seek.newest_first)
            .bind("_limit", seek.limit);
        self.general_pool.query_list(&call, |row| decode_document(kind, row)).await
    }

    async fn list_all_documents(
        &self,
        kind: &'static str,
        after: Option<(Option<TenantId>, &str)>,
        limit: usize,
    ) -> Result<Vec<Document>> {
        let (tenant, key) = after.unzip();
        let call = SqlCall::new("hooks.list_all_documents")
            .bind("_kind", kind)
            .bind("_tenant", tenant.flatten())
            .bind("_low", get_lower_key_bound(key))
            .bind("_limit", limit);
        self.general_pool.query_list(&call, |row| decode_document(kind, row)).await
    }

    async fn remove_expired_documents(&self, now: Timestamp, limit: usize) -> Result<usize> {
        let call = SqlCall::new("hooks.remove_expired_documents").bind("_now", now);
        self.general_pool.query_value(&call.bind("_limit", limit)).await
    }

    async fn remove_tenant_documents(&self, tenant: TenantId, limit: usize) -> Result<usize> {
        let call = SqlCall::new("hooks.remove_tenant_documents").bind("_tenant", tenant);
        self.general_pool.query_value(&call.bind("_limit", limit)).await
    }
}

fn bind_id<'a>(call: SqlCall<'a>, id: &'a DocumentId) -> SqlCall<'a> {
    call.bind("_kind", id.kind).bind("_tenant", id.tenant).bind("_key", id.key.as_bytes())
}

/// Binds the arguments of `hooks.put_document`.
pub(crate) fn bind_document<'a>(call: SqlCall<'a>, document: &'a Document) -> SqlCall<'a> {
    bind_id(call, &document.id)
        .bind("_revision", document.revision)
        .bind("_expires_at", document.expires_at)
        .bind("_body", &document.body[..])
}

fn decode_document(kind: &'static str, row: &Row) -> Result<Document> {
    let has_tenant = get_column(row, "has_tenant")?;
    let tenant = if has_tenant { Some(get_column(row, "tenant")?) } else { None };
    Ok(Document {
        id: DocumentId::new(kind, tenant, String::from_utf8_lossy(get_column(row, "key")?)),
        revision: get_column(row, "revision")?,
        expires_at: get_column(row, "expires_at")?,
        body: get_column::<Vec<u8>>(row, "body")?.into(),
    })
}
