//! Tenants and endpoints.

use hooks_store::model::{EndpointId, LowWatermarks, QueueKind, TenantId};
use hooks_store::{
    Catalog, EndpointRecord, Result, Revision, Seek, Snapshot, TenantRecord, WriteResult,
    async_trait,
};

use crate::store::{MinimalStore, Tables, select_page};

#[async_trait]
impl Catalog for MinimalStore {
    fn is_durable(&self) -> bool {
        false
    }

    async fn put_tenant(&self, tenant: &TenantRecord) -> Result<WriteResult> {
        let tenants = &mut self.lock().tenants;
        if tenants.get(&tenant.id).map_or(0, |stored| stored.revision) != tenant.revision {
            return Ok(WriteResult::Stale);
        }
        let has_same_uid = |other: &TenantRecord| other.id != tenant.id && other.uid == tenant.uid;
        if tenant.uid.is_some() && tenants.values().any(has_same_uid) {
            return Ok(WriteResult::UidTaken);
        }
        let revision = tenant.revision + 1;
        tenants.insert(tenant.id, TenantRecord { revision, ..tenant.clone() });
        Ok(WriteResult::Written(revision))
    }

    async fn remove_tenant(&self, tenant: TenantId) -> Result<bool> {
        let mut tables = self.lock();
        let endpoints: Vec<_> = tables.iter_endpoints(tenant).map(|endpoint| endpoint.id).collect();
        for endpoint in endpoints {
            tables.remove_endpoint(tenant, endpoint);
        }
        tables.last_removals.remove(&tenant);
        Ok(tables.tenants.remove(&tenant).is_some())
    }

    async fn find_tenant(&self, uid: &str) -> Result<Option<TenantId>> {
        let tables = self.lock();
        let found = tables.tenants.values().find(|tenant| tenant.uid.as_deref() == Some(uid));
        Ok(found.map(|tenant| tenant.id))
    }

    async fn list_tenants(&self, seek: Seek<TenantId>) -> Result<Vec<TenantRecord>> {
        Ok(select_page(self.lock().tenants.clone().into_iter(), seek))
    }

    async fn get_snapshots(
        &self,
        known: &[(TenantId, Revision)],
        _max_bytes: usize,
    ) -> Result<Vec<Snapshot>> {
        let tables = self.lock();
        Ok(known.iter().map(|&(tenant, revision)| tables.get_snapshot(tenant, revision)).collect())
    }

    async fn put_endpoint(&self, endpoint: &EndpointRecord) -> Result<WriteResult> {
        let mut tables = self.lock();
        let EndpointRecord { id, tenant, .. } = *endpoint;
        let stored = tables.endpoints.get(&id);
        let is_current = match stored {
            Some(stored) => stored.tenant == tenant && stored.revision == endpoint.revision,
            None => tables.tenants.contains_key(&tenant) && endpoint.revision == 0,
        };
        if !is_current {
            return Ok(WriteResult::Stale);
        }
        let has_same_uid = |other: &EndpointRecord| other.id != id && other.uid == endpoint.uid;
        if endpoint.uid.is_some() && tables.iter_endpoints(tenant).any(has_same_uid) {
            return Ok(WriteResult::UidTaken);
        }
        let health = stored.map(|stored| stored.health.clone()).unwrap_or_default();
        let revision = tables.increase_revision(tenant);
        tables.endpoints.insert(id, EndpointRecord { revision, health, ..endpoint.clone() });
        tables.invalidate_endpoint(id);
        Ok(WriteResult::Written(revision))
    }

    async fn remove_endpoint(&self, tenant: TenantId, endpoint: EndpointId) -> Result<bool> {
        let mut tables = self.lock();
        let exists = tables.endpoints.get(&endpoint).is_some_and(|stored| stored.tenant == tenant);
        if exists {
            tables.remove_endpoint(tenant, endpoint);
        }
        Ok(exists)
    }

    async fn list_endpoints(
        &self,
        tenant: TenantId,
        seek: Seek<EndpointId>,
    ) -> Result<Vec<EndpointRecord>> {
        let tables = self.lock();
        let rows = tables.iter_endpoints(tenant).map(|endpoint| (endpoint.id, endpoint.clone()));
        Ok(select_page(rows, seek))
    }
}

impl Tables {
    fn iter_endpoints(&self, tenant: TenantId) -> impl Iterator<Item = &EndpointRecord> {
        self.endpoints.values().filter(move |endpoint| endpoint.tenant == tenant)
    }

    pub(crate) fn increase_revision(&mut self, tenant: TenantId) -> Revision {
        let record = self.tenants.get_mut(&tenant).expect("an endpoint's tenant exists");
        record.revision += 1;
        record.revision
    }

    fn remove_endpoint(&mut self, tenant: TenantId, endpoint: EndpointId) {
        self.endpoints.remove(&endpoint);
        let revision = self.increase_revision(tenant);
        self.last_removals.insert(tenant, revision);
        self.invalidate_endpoint(endpoint);
        self.lower_watermarks(tenant, endpoint, LowWatermarks::at(QueueKind::Scheduled, 0));
    }

    fn get_snapshot(&self, tenant: TenantId, known: Revision) -> Snapshot {
        let Some(record) = self.tenants.get(&tenant) else { return Snapshot::Missing };
        if record.revision == known {
            return Snapshot::Unchanged;
        }
        let endpoints = || self.iter_endpoints(tenant);
        let mut remaining = None;
        if self.last_removals.get(&tenant).is_some_and(|revision| *revision > known) {
            remaining = Some(endpoints().map(|endpoint| endpoint.id).collect());
        }
        Snapshot::Changed {
            tenant: record.clone(),
            endpoints: endpoints().filter(|endpoint| endpoint.revision > known).cloned().collect(),
            omitted: Vec::new(),
            remaining,
            checksum: Snapshot::compute_checksum(endpoints().map(|endpoint| endpoint.revision)),
        }
    }
}
