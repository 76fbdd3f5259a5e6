//! [`Documents`]: opaque records, changed by compare-and-swap.

use async_trait::async_trait;
use hooks_core::{TenantId, Timestamp};
use hooks_store::columns::{get_lower_key_bound, get_upper_key_bound};
use hooks_store::{Document, DocumentId, Documents, Result, Revision, Seek};
use rusqlite::{Connection, Params, Row};

use crate::connection::statements::{CachedSql, to_i64};
use crate::connection::write_class::WriteClass;
use crate::store::SqliteStore;

const ID_CONDITION: &str = "(kind, owned, tenant, key) = (?1, ?2, ?3, ?4)";

#[async_trait]
impl Documents for SqliteStore {
    async fn get_documents(&self, ids: &[DocumentId]) -> Result<Vec<Option<Document>>> {
        let ids = ids.to_vec();
        let find = |db: &Connection, id: &DocumentId| {
            Ok(select_documents(db, id.kind, ID_CONDITION, encode_document_id(id))?.pop())
        };
        self.readers.run(move |db| ids.iter().map(|id| find(db, id)).collect()).await
    }

    async fn put_document(&self, document: &Document) -> Result<Option<Revision>> {
        let document = document.clone();
        let class = WriteClass::from_bytes(document.body.len());
        self.writer.run_as(class, move |db| put_document(db, &document)).await
    }

    async fn remove_document(&self, id: &DocumentId, revision: Option<Revision>) -> Result<bool> {
        let id = id.clone();
        self.writer.run(move |db| remove_document(db, &id, revision)).await
    }

    async fn list_documents(
        &self,
        kind: &'static str,
        tenant: Option<TenantId>,
        seek: Seek<&str>,
    ) -> Result<Vec<Document>> {
        let order = if seek.newest_first { "desc" } else { "asc" };
        let page = format!(
            "(kind, owned, tenant) = (?, ?, ?) and key >= ? and key < ? order by key {order} limit ?"
        );
        let lower_bound = get_lower_key_bound(seek.after);
        let upper_bound = get_upper_key_bound(seek.before);
        let (owned, tenant) = encode_tenant(tenant);
        let params = (kind, owned, tenant, lower_bound, upper_bound, to_i64(seek.limit));
        self.readers.run(move |db| select_documents(db, kind, &page, params)).await
    }

    async fn list_all_documents(
        &self,
        kind: &'static str,
        after: Option<(Option<TenantId>, &str)>,
        limit: usize,
    ) -> Result<Vec<Document>> {
        let page =
            "kind = ? and (owned, tenant, key) >= (?, ?, ?) order by owned, tenant, key limit ?";
        let (tenant, key) = after.unzip();
        let (owned, tenant) = encode_tenant(tenant.flatten());
        let params = (kind, owned, tenant, get_lower_key_bound(key), to_i64(limit));
        self.readers.run(move |db| select_documents(db, kind, page, params)).await
    }

    async fn remove_expired_documents(&self, now: Timestamp, limit: usize) -> Result<usize> {
        self.writer
            .run_as(WriteClass::Bulk, move |db| {
                remove_matching(db, "expires_at <= ?", now.as_micros(), limit)
            })
            .await
    }

    async fn remove_tenant_documents(&self, tenant: TenantId, limit: usize) -> Result<usize> {
        self.writer
            .run_as(WriteClass::Bulk, move |db| {
                remove_matching(db, "owned and tenant = ?", tenant.0, limit)
            })
            .await
    }
}

/// Returns the columns `owned` and `tenant`.
fn encode_tenant(tenant: Option<TenantId>) -> (bool, i64) {
    (tenant.is_some(), tenant.unwrap_or_default().0)
}

/// Returns the parameters of [`ID_CONDITION`].
fn encode_document_id(id: &DocumentId) -> (&str, bool, i64, &[u8]) {
    let (owned, tenant) = encode_tenant(id.tenant);
    (id.kind, owned, tenant, id.key.as_bytes())
}

fn select_documents(
    db: &Connection,
    kind: &'static str,
    condition: &str,
    params: impl Params,
) -> rusqlite::Result<Vec<Document>> {
    let sql = format!("select * from hooks_documents where {condition}");
    db.prepare_cached(&sql)?.query_map(params, |row| decode_document(kind, row))?.collect()
}

fn decode_document(kind: &'static str, row: &Row<'_>) -> rusqlite::Result<Document> {
    let tenant = if row.get("owned")? { Some(TenantId(row.get("tenant")?)) } else { None };
    Ok(Document {
        id: DocumentId::new(kind, tenant, String::from_utf8_lossy(row.get_ref("key")?.as_blob()?)),
        revision: row.get("revision")?,
        expires_at: row.get::<_, Option<i64>>("expires_at")?.map(Timestamp::from_micros),
        body: row.get::<_, Vec<u8>>("body")?.into(),
    })
}

pub(crate) fn put_document(
    db: &Connection,
    document: &Document,
) -> rusqlite::Result<Option<Revision>> {
    let Document { id, revision, expires_at, body } = document;
    if *revision != 0 && !remove_document(db, id, Some(*revision))? {
        return Ok(None);
    }
    let (kind, owned, tenant, key) = encode_document_id(id);
    db.query_value(
        "insert into hooks_documents (kind, owned, tenant, key, expires_at, body)
         values (?, ?, ?, ?, ?, ?) on conflict do nothing returning revision",
        (kind, owned, tenant, key, expires_at.map(Timestamp::as_micros), &body[..]),
    )
}

fn remove_document(
    db: &Connection,
    id: &DocumentId,
    revision: Option<Revision>,
) -> rusqlite::Result<bool> {
    let sql = format!(
        "delete from hooks_documents where {ID_CONDITION} and (?5 is null or revision = ?5)"
    );
    let (kind, owned, tenant, key) = encode_document_id(id);
    Ok(db.execute_cached(&sql, (kind, owned, tenant, key, revision))? > 0)
}

fn remove_matching(
    db: &Connection,
    condition: &str,
    value: i64,
    limit: usize,
) -> rusqlite::Result<usize> {
    let revisions = format!("select revision from hooks_documents where {condition} limit ?");
    let sql = format!("delete from hooks_documents where revision in ({revisions})");
    db.execute_cached(&sql, (value, to_i64(limit)))
}
