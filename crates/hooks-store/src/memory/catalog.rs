//! [`Catalog`] for the in-memory store.

use std::hash::Hash;

use async_trait::async_trait;
use foldhash::HashMap;
use hooks_core::{EndpointId, TenantId};

use super::paging::collect_page;
use super::state::{MemoryStore, TenantEntry};
use crate::{Catalog, EndpointRecord, Result, Revision, Seek, Snapshot, TenantRecord, WriteResult};

#[async_trait]
impl Catalog for MemoryStore {
    fn is_durable(&self) -> bool {
        false
    }

    async fn put_tenant(&self, tenant: &TenantRecord) -> Result<WriteResult> {
        let state = &mut *self.state.lock();
        let old = state.tenants.get(&tenant.id).map(|entry| &entry.record);
        if old.map_or(0, |old| old.revision) != tenant.revision {
            return Ok(WriteResult::Stale);
        }
        let old_uid = old.and_then(|old| old.uid.as_ref());
        if !update_uid_index(&mut state.tenant_uids, tenant.id, old_uid, tenant.uid.as_ref()) {
            return Ok(WriteResult::UidTaken);
        }
        let revision = tenant.revision + 1;
        let entry = state.tenants.entry(tenant.id).or_insert_with(|| TenantEntry {
            record: tenant.clone(),
            endpoints: Default::default(),
            endpoint_uids: HashMap::default(),
            last_removal: 0,
        });
        entry.record = TenantRecord { revision, ..tenant.clone() };
        Ok(WriteResult::Written(revision))
    }

    async fn remove_tenant(&self, tenant: TenantId) -> Result<bool> {
        let state = &mut *self.state.lock();
        let Some(entry) = state.tenants.remove(&tenant) else { return Ok(false) };
        update_uid_index(&mut state.tenant_uids, tenant, entry.record.uid.as_ref(), None);
        for endpoint in entry.endpoints.into_keys() {
            state.endpoint_tenants.remove(&endpoint);
            state.leases.record_removal(tenant, endpoint);
        }
        Ok(true)
    }

    async fn find_tenant(&self, uid: &str) -> Result<Option<TenantId>> {
        Ok(self.state.lock().tenant_uids.get(uid).copied())
    }

    async fn list_tenants(&self, seek: Seek<TenantId>) -> Result<Vec<TenantRecord>> {
        let state = self.state.lock();
        Ok(collect_page(seek, |ids| {
            state.tenants.range(ids).map(|(_, entry)| entry.record.clone())
        }))
    }

    async fn get_snapshots(
        &self,
        known: &[(TenantId, Revision)],
        max_bytes: usize,
    ) -> Result<Vec<Snapshot>> {
        let state = self.state.lock();
        let mut free_bytes = max_bytes;
        let get_snapshot = |&(tenant, revision): &_| match state.tenants.get(&tenant) {
            Some(entry) => entry.get_snapshot(revision, &mut free_bytes),
            None => Snapshot::Missing,
        };
        Ok(known.iter().map(get_snapshot).collect())
    }

    async fn put_endpoint(&self, endpoint: &EndpointRecord) -> Result<WriteResult> {
        let state = &mut *self.state.lock();
        let Some(tenant) = state.tenants.get_mut(&endpoint.tenant) else {
            return Ok(WriteResult::Stale);
        };
        let old = tenant.endpoints.get(&endpoint.id);
        let id_taken = old.is_none() && state.endpoint_tenants.contains_key(&endpoint.id);
        if id_taken || old.map_or(0, |old| old.revision) != endpoint.revision {
            return Ok(WriteResult::Stale);
        }
        let old_uid = old.and_then(|old| old.uid.as_ref());
        if !update_uid_index(&mut tenant.endpoint_uids, endpoint.id, old_uid, endpoint.uid.as_ref())
        {
            return Ok(WriteResult::UidTaken);
        }
        tenant.record.revision += 1;
        let revision = tenant.record.revision;
        let health = old.map(|old| old.health.clone()).unwrap_or_default();
        tenant
            .endpoints
            .insert(endpoint.id, EndpointRecord { revision, health, ..endpoint.clone() });
        state.endpoint_tenants.insert(endpoint.id, endpoint.tenant);
        state.leases.invalidate_endpoint(endpoint.id);
        Ok(WriteResult::Written(revision))
    }

    async fn remove_endpoint(&self, tenant: TenantId, endpoint: EndpointId) -> Result<bool> {
        let state = &mut *self.state.lock();
        let Some(tenant) = state.tenants.get_mut(&tenant) else { return Ok(false) };
        let Some(old) = tenant.endpoints.remove(&endpoint) else { return Ok(false) };
        update_uid_index(&mut tenant.endpoint_uids, endpoint, old.uid.as_ref(), None);
        tenant.record.revision += 1;
        tenant.last_removal = tenant.record.revision;
        state.endpoint_tenants.remove(&endpoint);
        state.leases.record_removal(tenant.record.id, endpoint);
        Ok(true)
    }

    async fn find_endpoint(&self, tenant: TenantId, uid: &str) -> Result<Option<EndpointId>> {
        let state = self.state.lock();
        Ok(state.tenants.get(&tenant).and_then(|tenant| tenant.endpoint_uids.get(uid).copied()))
    }

    async fn list_endpoints(
        &self,
        tenant: TenantId,
        seek: Seek<EndpointId>,
    ) -> Result<Vec<EndpointRecord>> {
        let state = self.state.lock();
        let Some(tenant) = state.tenants.get(&tenant) else { return Ok(Vec::new()) };
        Ok(collect_page(seek, |ids| tenant.endpoints.range(ids).map(|(_, record)| record.clone())))
    }

    async fn count_endpoints(&self, tenant: TenantId) -> Result<u64> {
        let state = self.state.lock();
        Ok(state.tenants.get(&tenant).map_or(0, |tenant| tenant.endpoints.len() as u64))
    }
}

impl TenantEntry {
    fn get_snapshot(&self, revision: Revision, free_bytes: &mut usize) -> Snapshot {
        if self.record.revision == revision {
            return Snapshot::Unchanged;
        }
        let mut endpoints = Vec::new();
        let mut omitted = Vec::new();
        for endpoint in self.endpoints.values().filter(|endpoint| endpoint.revision > revision) {
            if *free_bytes == 0 {
                omitted.push((endpoint.id, endpoint.version()));
            } else {
                *free_bytes = free_bytes.saturating_sub(endpoint.document.len());
                endpoints.push(endpoint.clone());
            }
        }
        let remaining = if self.last_removal > revision {
            Some(self.endpoints.keys().copied().collect())
        } else {
            None
        };
        Snapshot::Changed {
            tenant: self.record.clone(),
            endpoints,
            omitted,
            remaining,
            checksum: Snapshot::compute_checksum(
                self.endpoints.values().map(|endpoint| endpoint.revision),
            ),
        }
    }
}

/// Changes the uid of `id` from `old` to `new`. Returns `false` if another record has `new`.
fn update_uid_index<Id: Copy + Eq + Hash>(
    uids: &mut HashMap<String, Id>,
    id: Id,
    old: Option<&String>,
    new: Option<&String>,
) -> bool {
    if new.and_then(|uid| uids.get(uid)).is_some_and(|owner| *owner != id) {
        return false;
    }
    if let Some(old) = old {
        uids.remove(old);
    }
    uids.extend(new.map(|uid| (uid.clone(), id)));
    true
}
