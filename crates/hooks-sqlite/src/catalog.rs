//! [`Catalog`]: tenants and their endpoints.

use async_trait::async_trait;
use hooks_core::{EndpointId, RecordVersion, TenantId};
use hooks_store::{
    Catalog, EndpointRecord, Result, Revision, Seek, Snapshot, TenantRecord, WriteResult,
};
use rusqlite::{Connection, OptionalExtension};

use crate::connection::statements::CachedSql;
use crate::connection::write_class::WriteClass;
use crate::query::paging::PageQuery;
use crate::queue::lease_state;
use crate::rows::{self, SELECT_ENDPOINT, SELECT_TENANT};
use crate::store::SqliteStore;

/// Deleted rows are overwritten, so a tenant whose endpoints hold more is removed in several steps.
const MAX_REMOVAL_BYTES: usize = 4 << 20;

#[async_trait]
impl Catalog for SqliteStore {
    async fn put_tenant(&self, tenant: &TenantRecord) -> Result<WriteResult> {
        let tenant = tenant.clone();
        self.writer.run(move |db| put_tenant(db, &tenant)).await
    }

    async fn remove_tenant(&self, tenant: TenantId) -> Result<bool> {
        loop {
            let step =
                self.writer.run_as(WriteClass::Bulk, move |db| try_remove_tenant(db, tenant));
            if let Some(existed) = step.await? {
                return Ok(existed);
            }
        }
    }

    async fn find_tenant(&self, uid: &str) -> Result<Option<TenantId>> {
        let uid = uid.to_owned();
        self.readers.run(move |db| find_tenant(db, Some(&uid))).await
    }

    async fn list_tenants(&self, seek: Seek<TenantId>) -> Result<Vec<TenantRecord>> {
        let page = PageQuery::new(seek, |id| id.0);
        let select = format!("{SELECT_TENANT} where true");
        self.readers.run(move |db| page.fetch(db, &select, "id", &[], rows::decode_tenant)).await
    }

    async fn get_snapshots(
        &self,
        known: &[(TenantId, Revision)],
        max_bytes: usize,
    ) -> Result<Vec<Snapshot>> {
        let known = known.to_vec();
        self.readers
            .run(move |db| {
                let mut free_bytes = max_bytes;
                known
                    .iter()
                    .map(|&(id, revision)| get_snapshot(db, id, revision, &mut free_bytes))
                    .collect()
            })
            .await
    }

    async fn put_endpoint(&self, endpoint: &EndpointRecord) -> Result<WriteResult> {
        let endpoint = endpoint.clone();
        let class = WriteClass::from_bytes(endpoint.document.len());
        self.writer.run_as(class, move |db| put_endpoint(db, &endpoint)).await
    }

    async fn remove_endpoint(&self, tenant: TenantId, endpoint: EndpointId) -> Result<bool> {
        self.writer.run(move |db| remove_endpoint(db, tenant, endpoint)).await
    }

    async fn find_endpoint(&self, tenant: TenantId, uid: &str) -> Result<Option<EndpointId>> {
        let uid = uid.to_owned();
        self.readers.run(move |db| find_endpoint(db, tenant, Some(&uid))).await
    }

    async fn list_endpoints(
        &self,
        tenant: TenantId,
        seek: Seek<EndpointId>,
    ) -> Result<Vec<EndpointRecord>> {
        let page = PageQuery::new(seek, |id| id.0);
        let select = format!("{SELECT_ENDPOINT} where tenant = ?4");
        self.readers
            .run(move |db| page.fetch(db, &select, "id", &[&tenant.0], rows::decode_endpoint))
            .await
    }

    async fn list_endpoint_ids(
        &self,
        tenant: TenantId,
        seek: Seek<EndpointId>,
    ) -> Result<Vec<EndpointId>> {
        let page = PageQuery::new(seek, |id| id.0);
        let select = "select id from hooks_endpoints where tenant = ?4";
        self.readers
            .run(move |db| {
                page.fetch(db, select, "id", &[&tenant.0], |row| row.get(0).map(EndpointId))
            })
            .await
    }

    async fn get_endpoints(
        &self,
        ids: &[(TenantId, EndpointId)],
        max_bytes: usize,
    ) -> Result<Vec<Option<EndpointRecord>>> {
        let ids = ids.to_vec();
        self.readers.run(move |db| get_endpoints(db, &ids, max_bytes)).await
    }

    async fn count_endpoints(&self, tenant: TenantId) -> Result<u64> {
        let sql = "select count(*) from hooks_endpoints where tenant = ?";
        let count = self.readers.run(move |db| db.query_value(sql, [tenant.0])).await?;
        Ok(count.map_or(0, i64::unsigned_abs))
    }
}

pub(crate) const SELECT_REVISION: &str = "select revision from hooks_tenants where id = ?";

/// Increases the revision of `tenant` by a random step. Returns the new one if the tenant exists.
pub(crate) fn increase_revision(
    db: &Connection,
    tenant: TenantId,
) -> rusqlite::Result<Option<Revision>> {
    let sql = "
        update hooks_tenants set revision = revision + 1 + (random() & 0x7fffffff) where id = ?
        returning revision";
    db.query_value(sql, [tenant.0])
}

fn put_tenant(db: &Connection, tenant: &TenantRecord) -> rusqlite::Result<WriteResult> {
    let TenantRecord { id, uid, revision, document } = tenant;
    if db.query_value(SELECT_REVISION, [id.0])?.unwrap_or(0) != *revision {
        return Ok(WriteResult::Stale);
    }
    if find_tenant(db, uid.as_deref())?.is_some_and(|owner| owner != *id) {
        return Ok(WriteResult::UidTaken);
    }
    let revision = increase_revision(db, *id)?.unwrap_or(1);
    db.execute_cached(
        "insert into hooks_tenants (id, revision, uid, document) values (?1, ?2, ?3, ?4)
         on conflict (id) do update set revision = ?2, uid = ?3, document = ?4",
        (id.0, revision, uid, &document[..]),
    )?;
    Ok(WriteResult::Written(revision))
}

/// Removes `tenant`, and returns whether it existed. If its endpoints exceed [`MAX_REMOVAL_BYTES`],
/// removes only that much of them, and returns `None`.
fn try_remove_tenant(db: &Connection, tenant: TenantId) -> rusqlite::Result<Option<bool>> {
    let sql = "select id, length(document) from hooks_endpoints where tenant = ? order by id";
    let endpoints: Vec<(i64, u32)> = db.query_all(sql, [tenant.0], |row| row.try_into())?;
    let mut total_bytes = 0;
    let last_index = endpoints.iter().position(|(_, size_bytes)| {
        total_bytes += *size_bytes as usize;
        total_bytes > MAX_REMOVAL_BYTES
    });
    if let Some(last_index) = last_index {
        for (id, _) in &endpoints[..=last_index] {
            remove_endpoint(db, tenant, EndpointId(*id))?;
        }
        return Ok(None);
    }
    for (id, _) in endpoints {
        lease_state::record_removal(db, tenant, EndpointId(id))?;
    }
    db.execute_cached("delete from hooks_endpoints where tenant = ?", [tenant.0])?;
    Ok(Some(db.execute_cached("delete from hooks_tenants where id = ?", [tenant.0])? > 0))
}

fn put_endpoint(db: &Connection, endpoint: &EndpointRecord) -> rusqlite::Result<WriteResult> {
    let EndpointRecord { id, tenant, uid, revision, document, .. } = endpoint;
    let sql = "select tenant, revision from hooks_endpoints where id = ?";
    let stored = db.query_first(sql, [id.0], |row| row.try_into())?;
    if stored.unwrap_or((tenant.0, 0)) != (tenant.0, *revision) {
        return Ok(WriteResult::Stale);
    }
    if find_endpoint(db, *tenant, uid.as_deref())?.is_some_and(|owner| owner != *id) {
        return Ok(WriteResult::UidTaken);
    }
    let Some(revision) = increase_revision(db, *tenant)? else { return Ok(WriteResult::Stale) };
    db.execute_cached(
        "insert into hooks_endpoints (id, tenant, revision, uid, document)
         values (?1, ?2, ?3, ?4, ?5)
         on conflict (id) do update set revision = ?3, uid = ?4, document = ?5",
        (id.0, tenant.0, revision, uid, &document[..]),
    )?;
    lease_state::invalidate_endpoint(db, *id)?;
    Ok(WriteResult::Written(revision))
}

fn remove_endpoint(db: &Connection, tenant: TenantId, id: EndpointId) -> rusqlite::Result<bool> {
    if db.execute_cached(
        "delete from hooks_endpoints where id = ? and tenant = ?",
        [id.0, tenant.0],
    )? == 0
    {
        return Ok(false);
    }
    let revision = increase_revision(db, tenant)?;
    db.execute_cached(
        "update hooks_tenants set last_removal = ? where id = ?",
        (revision, tenant.0),
    )?;
    lease_state::record_removal(db, tenant, id)?;
    Ok(true)
}

/// Implements [`Catalog::get_endpoints`].
pub(crate) fn get_endpoints(
    db: &Connection,
    ids: &[(TenantId, EndpointId)],
    max_bytes: usize,
) -> rusqlite::Result<Vec<Option<EndpointRecord>>> {
    let mut select =
        db.prepare_cached(&format!("{SELECT_ENDPOINT} where id = ? and +tenant = ?"))?;
    let mut records = Vec::new();
    let mut total_bytes = 0;
    for (tenant, id) in ids {
        if total_bytes >= max_bytes {
            break;
        }
        let record = select.query_row([id.0, tenant.0], rows::decode_endpoint).optional()?;
        total_bytes += record.as_ref().map_or(0, |record| record.document.len());
        records.push(record);
    }
    Ok(records)
}

/// Subtracts the size of the documents that it returns from `free_bytes`.
fn get_snapshot(
    db: &Connection,
    id: TenantId,
    known: Revision,
    free_bytes: &mut usize,
) -> rusqlite::Result<Snapshot> {
    let sql = "select revision, last_removal from hooks_tenants where id = ?";
    let last_removal =
        match db.query_first::<(Revision, Revision)>(sql, [id.0], |row| row.try_into())? {
            None => return Ok(Snapshot::Missing),
            Some((revision, _)) if revision == known => return Ok(Snapshot::Unchanged),
            Some((_, last_removal)) => last_removal,
        };
    // The `+` keeps the planner from scanning all of the tenant's endpoints to save a sort.
    let select_changed = "
        select id, revision, length(document) from hooks_endpoints
        where tenant = ? and revision > ? order by +id";
    let mut changed = db.query_all(select_changed, [id.0, known], |row| {
        let size_bytes = row.get::<_, u32>(2)? as usize;
        Ok((EndpointId(row.get(0)?), RecordVersion { revision: row.get(1)?, size_bytes }))
    })?;
    let ids = Vec::from_iter(changed.iter().map(|(endpoint, _)| (id, *endpoint)));
    let endpoints = Vec::from_iter(get_endpoints(db, &ids, *free_bytes)?.into_iter().flatten());
    let read_bytes = endpoints.iter().map(|endpoint| endpoint.document.len()).sum();
    *free_bytes = free_bytes.saturating_sub(read_bytes);
    let checksum = "select sum(revision & 0xffffffff) from hooks_endpoints where tenant = ?";
    Ok(Snapshot::Changed {
        tenant: db
            .prepare_cached(&format!("{SELECT_TENANT} where id = ?"))?
            .query_row([id.0], rows::decode_tenant)?,
        omitted: changed.split_off(endpoints.len()),
        endpoints,
        remaining: if last_removal > known { Some(list_endpoint_ids(db, id)?) } else { None },
        checksum: db.query_value(checksum, [id.0])?.unwrap_or(0),
    })
}

fn list_endpoint_ids(db: &Connection, tenant: TenantId) -> rusqlite::Result<Vec<EndpointId>> {
    let sql = "select id from hooks_endpoints where tenant = ? order by id";
    db.query_all(sql, [tenant.0], |row| row.get(0).map(EndpointId))
}

fn find_tenant(db: &Connection, uid: Option<&str>) -> rusqlite::Result<Option<TenantId>> {
    Ok(db.query_value("select id from hooks_tenants where uid = ?", [uid])?.map(TenantId))
}

fn find_endpoint(
    db: &Connection,
    tenant: TenantId,
    uid: Option<&str>,
) -> rusqlite::Result<Option<EndpointId>> {
    let sql = "select id from hooks_endpoints where tenant = ? and uid = ?";
    Ok(db.query_value(sql, (tenant.0, uid))?.map(EndpointId))
}
