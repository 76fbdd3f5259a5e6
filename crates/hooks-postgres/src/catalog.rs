//! Tenants and endpoints.

use async_trait::async_trait;
use hooks_core::{EndpointId, RecordVersion, TenantId};
use hooks_store::{
    Catalog, EndpointRecord, Result, Revision, Seek, Snapshot, TenantRecord, WriteResult,
};
use tokio_postgres::Row;

use crate::error::to_store_error;
use crate::sql::rows::{decode_endpoint, decode_tenant, select_result};
use crate::sql::{SqlCall, get_column};
use crate::store::PostgresStore;

#[async_trait]
impl Catalog for PostgresStore {
    async fn put_tenant(&self, tenant: &TenantRecord) -> Result<WriteResult> {
        let call = SqlCall::new("hooks.put_tenant")
            .bind("_id", tenant.id)
            .bind("_uid", tenant.uid.as_deref())
            .bind("_revision", tenant.revision)
            .bind("_document", &tenant.document[..]);
        self.general_pool.query_value(&call).await.map(to_write_result)
    }

    async fn remove_tenant(&self, tenant: TenantId) -> Result<bool> {
        let call = SqlCall::new("hooks.remove_tenant").bind("_id", tenant);
        self.general_pool.query_value(&call).await
    }

    async fn find_tenant(&self, uid: &str) -> Result<Option<TenantId>> {
        let call = SqlCall::new("hooks.find_tenant").bind_lookup_uid(uid);
        self.general_pool.query_value(&call).await
    }

    async fn list_tenants(&self, seek: Seek<TenantId>) -> Result<Vec<TenantRecord>> {
        let call = SqlCall::new("hooks.list_tenants").bind_seek(seek);
        self.general_pool.query_list(&call, |row| decode_tenant(row, "id")).await
    }

    async fn get_snapshots(
        &self,
        cached: &[(TenantId, Revision)],
        max_bytes: usize,
    ) -> Result<Vec<Snapshot>> {
        let call = SqlCall::new("hooks.get_snapshots")
            .bind_array("_tenants", cached.iter().map(|(tenant, _)| *tenant))
            .bind_array("_revisions", cached.iter().map(|(_, revision)| *revision))
            .bind("_max_bytes", max_bytes);
        let mut snapshots = vec![Snapshot::Missing; cached.len()];
        for row in self.worker_pool.query_rows(&call).await? {
            add_snapshot_row(select_result(&mut snapshots, &row)?, &row)?;
        }
        for snapshot in &mut snapshots {
            if let Snapshot::Changed { endpoints, omitted, .. } = snapshot {
                endpoints.sort_unstable_by_key(|endpoint| endpoint.id);
                omitted.sort_unstable_by_key(|(id, _)| *id);
            }
        }
        Ok(snapshots)
    }

    async fn put_endpoint(&self, endpoint: &EndpointRecord) -> Result<WriteResult> {
        let call = SqlCall::new("hooks.put_endpoint")
            .bind("_id", endpoint.id)
            .bind("_tenant", endpoint.tenant)
            .bind("_uid", endpoint.uid.as_deref())
            .bind("_revision", endpoint.revision)
            .bind("_document", &endpoint.document[..]);
        self.general_pool.query_value(&call).await.map(to_write_result)
    }

    async fn remove_endpoint(&self, tenant: TenantId, endpoint: EndpointId) -> Result<bool> {
        let call =
            SqlCall::new("hooks.remove_endpoint").bind("_tenant", tenant).bind("_id", endpoint);
        self.general_pool.query_value(&call).await
    }

    async fn find_endpoint(&self, tenant: TenantId, uid: &str) -> Result<Option<EndpointId>> {
        let call = SqlCall::new("hooks.find_endpoint").bind("_tenant", tenant).bind_lookup_uid(uid);
        self.general_pool.query_value(&call).await
    }

    async fn list_endpoints(
        &self,
        tenant: TenantId,
        seek: Seek<EndpointId>,
    ) -> Result<Vec<EndpointRecord>> {
        let call = SqlCall::new("hooks.list_endpoints").bind("_tenant", tenant).bind_seek(seek);
        self.general_pool.query_list(&call, decode_endpoint).await
    }

    async fn list_endpoint_ids(
        &self,
        tenant: TenantId,
        seek: Seek<EndpointId>,
    ) -> Result<Vec<EndpointId>> {
        let call = SqlCall::new("hooks.list_endpoint_ids").bind("_tenant", tenant).bind_seek(seek);
        self.general_pool.query_list(&call, |row| get_column(row, "id")).await
    }

    async fn get_endpoints(
        &self,
        ids: &[(TenantId, EndpointId)],
        max_bytes: usize,
    ) -> Result<Vec<Option<EndpointRecord>>> {
        let call = SqlCall::new("hooks.get_endpoints")
            .bind_array("_tenants", ids.iter().map(|(tenant, _)| *tenant))
            .bind_array("_ids", ids.iter().map(|(_, id)| *id))
            .bind("_max_bytes", max_bytes);
        let decode_row = |row: &Row| match get_column::<Option<EndpointId>>(row, "id")? {
            Some(_) => decode_endpoint(row).map(Some),
            None => Ok(None),
        };
        self.general_pool.query_list(&call, decode_row).await
    }

    async fn count_endpoints(&self, tenant: TenantId) -> Result<u64> {
        let call = SqlCall::new("hooks.count_endpoints").bind("_tenant", tenant);
        self.general_pool.query_value(&call).await
    }
}

fn to_write_result(revision: i64) -> WriteResult {
    match revision {
        ..0 => WriteResult::UidTaken,
        0 => WriteResult::Stale,
        _ => WriteResult::Written(revision),
    }
}

/// Adds a row of `hooks.get_snapshots` to `snapshot`. The tenant's row precedes its endpoints'.
fn add_snapshot_row(snapshot: &mut Snapshot, row: &Row) -> Result<()> {
    let has_document = get_column::<Option<&[u8]>>(row, "document")?.is_some();
    if let Snapshot::Changed { endpoints, omitted, .. } = snapshot {
        if has_document {
            endpoints.push(decode_endpoint(row)?);
        } else {
            let revision = get_column(row, "revision")?;
            let size_bytes = get_column(row, "document_bytes")?;
            omitted.push((get_column(row, "id")?, RecordVersion { revision, size_bytes }));
        }
    } else if !has_document {
        *snapshot = Snapshot::Unchanged;
    } else {
        // Null means that no endpoint was removed; an empty array, that all were.
        let remaining: Option<Vec<i64>> = row.try_get("remaining").map_err(to_store_error)?;
        *snapshot = Snapshot::Changed {
            tenant: decode_tenant(row, "tenant")?,
            endpoints: Vec::new(),
            omitted: Vec::new(),
            remaining: remaining.map(|ids| ids.into_iter().map(EndpointId).collect()),
            checksum: get_column(row, "checksum")?,
        };
    }
    Ok(())
}
