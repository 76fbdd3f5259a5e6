//! The cache of tenants' endpoints.
//!
//! The cache may be stale. The store rejects an event that was routed by an old revision,
//! and a worker confirms the revision after each page it reads.
//!
//! A cached tenant has an entry for every endpoint, but some may be
//! [uncached](RouteTarget::Uncached): a refresh reads at most [`MAX_READ_BYTES`], and the
//! [table](super::route_table) evicts endpoints of large tenants. Whoever needs them reads them in
//! pages, so a tenant that does not fit costs its own publishes time, and nobody memory.

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::HashMap;
use hooks_core::scheduler::LoadCall;
use hooks_core::{
    CachedEndpoint, Endpoint, EndpointId, RecordVersion, RouteTarget, Routes, TenantId, TenantRef,
};
use hooks_store::{Result, Revision, Seek, Snapshot};
use parking_lot::RwLock;
use tokio::sync::OwnedMutexGuard;

use super::keyed_mutex::KeyedMutex;
use super::route_table::{CachedRoutes, RouteTable, is_uncached};
use crate::endpoint_reader::{EndpointLookup, EndpointReader, MAX_READ_BYTES, Requester};
use crate::{Clock, ShareKey};

/// Identifies the routes that a publish has used, without keeping them in memory.
pub(crate) type RoutesVersion = (TenantId, Revision);

pub(crate) struct RouteCache {
    reader: EndpointReader,
    clock: Arc<dyn Clock>,
    table: RwLock<RouteTable>,
    /// Concurrent cache misses of one tenant cause one refresh.
    refresh_locks: KeyedMutex,
    /// One publish of a tenant at a time reads its uncached endpoints.
    scan_locks: KeyedMutex,
}

impl RouteCache {
    pub(crate) fn new(reader: EndpointReader, clock: Arc<dyn Clock>) -> Self {
        // An eighth is for OAuth tokens, and the last quarter for the caches of a server.
        let table = RwLock::new(RouteTable::new(reader.resources.cache_bytes() / 8 * 5));
        let [refresh_locks, scan_locks] = Default::default();
        Self { reader, clock, table, refresh_locks, scan_locks }
    }

    /// The cached routes of `tenant`, unless those are the ones known to be `stale`.
    pub(super) fn get_cached_routes(
        &self,
        tenant: &TenantRef,
        stale: Option<RoutesVersion>,
    ) -> Option<CachedRoutes> {
        let now = self.clock.now();
        let routes = self.table.read().get_routes(tenant, now)?;
        if stale == Some((routes.tenant, routes.revision)) { None } else { Some(routes) }
    }

    /// Like `get_cached_routes`, but reads the store after a miss. `None` is an unknown tenant.
    pub(super) async fn load_routes(
        &self,
        tenant: &TenantRef,
        stale: Option<RoutesVersion>,
    ) -> Result<Option<CachedRoutes>> {
        let key = ShareKey::from(tenant);
        let _lock = self.refresh_locks.lock(key).await;
        if let Some(routes) = self.get_cached_routes(tenant, stale) {
            return Ok(Some(routes));
        }
        let id = match tenant {
            // `refresh_routes` reports a missing tenant, so an id needs no separate lookup.
            TenantRef::Id(id) => Some(*id),
            TenantRef::Uid(_) => self.find_tenant(tenant).await?,
        };
        let Some(id) = id else { return Ok(None) };
        let mut routes = self.refresh_routes(Requester::Tenant(key), &[id]).await?;
        Ok(routes.pop().filter(|routes| !routes.is_removed()))
    }

    /// Returns the id of `tenant` if it exists in the store. Bypasses the cache.
    pub(crate) async fn find_tenant(&self, tenant: &TenantRef) -> Result<Option<TenantId>> {
        let store = &self.reader.store;
        let read = async {
            match tenant {
                TenantRef::Id(id) => {
                    Ok(store.list_tenants(Seek::only(*id)).await?.pop().map(|record| record.id))
                }
                TenantRef::Uid(uid) if could_be_uid(uid) => store.find_tenant(uid).await,
                TenantRef::Uid(_) => Ok(None),
            }
        };
        self.reader.run_read(Requester::Tenant(tenant.into()), read).await
    }

    /// Each tenant's routes as they are now, reading only what changed.
    pub(crate) async fn refresh_routes(
        &self,
        requester: Requester,
        tenants: &[TenantId],
    ) -> Result<Vec<CachedRoutes>> {
        // The routes are taken within the turn, so that a call that waits keeps none in memory.
        let read = async {
            let now = self.clock.now();
            let old = Vec::from_iter(
                tenants.iter().map(|&tenant| self.table.read().get_routes(&tenant.into(), now)),
            );
            let revisions = old.iter().map(|old| old.as_ref().map_or(0, |old| old.revision));
            let known = Vec::from_iter(tenants.iter().copied().zip(revisions));
            Ok((old, self.reader.store.get_snapshots(&known, MAX_READ_BYTES).await?))
        };
        let (old, snapshots) = self.reader.run_read(requester, read).await?;
        let mut updated = Vec::with_capacity(tenants.len());
        for ((&tenant, old), snapshot) in tenants.iter().zip(old).zip(snapshots) {
            updated.push(self.apply_snapshot(requester, tenant, old, snapshot).await?);
        }
        Ok(updated)
    }

    /// Applies `snapshot` to `old`, the routes at whose revision it was read.
    async fn apply_snapshot(
        &self,
        requester: Requester,
        id: TenantId,
        old: Option<CachedRoutes>,
        snapshot: Snapshot,
    ) -> Result<CachedRoutes> {
        if let (Snapshot::Unchanged, Some(old)) = (&snapshot, &old) {
            return Ok(old.clone());
        }
        let Snapshot::Changed { tenant, endpoints: changed, omitted, remaining, checksum } =
            snapshot
        else {
            self.table.write().remove_tenant(id);
            return Ok(CachedRoutes::new(Routes::removed(id)));
        };
        let changed_ids = Vec::from_iter(changed.iter().map(|record| record.id));
        let changed = changed.into_iter().map(Some).collect();
        let lookups = self.reader.decode_records(requester, changed, pack_endpoint).await?;

        let mut endpoints = old.as_ref().map(|old| old.endpoints.clone()).unwrap_or_default();
        if let Some(remaining) = remaining {
            endpoints.retain(|id, _| remaining.binary_search(id).is_ok());
        }
        endpoints.extend(
            changed_ids.into_iter().zip(lookups).map(|(id, lookup)| (id, to_target(id, lookup))),
        );
        endpoints
            .extend(omitted.into_iter().map(|(id, version)| (id, RouteTarget::Uncached(version))));

        // After a failover or a restore, the store may have lost the state that `old` describes.
        let versions = endpoints.values().filter_map(RouteTarget::version);
        let own_checksum = Snapshot::compute_checksum(versions.map(|version| version.revision));
        if old.is_some_and(|old| tenant.revision < old.revision || own_checksum != checksum) {
            self.table.write().remove_tenant(id);
            let known = [(id, 0)];
            let read = self.reader.store.get_snapshots(&known, MAX_READ_BYTES);
            let whole = self.reader.run_read(requester, read).await?.pop();
            let whole = whole.unwrap_or(Snapshot::Missing);
            return Box::pin(self.apply_snapshot(requester, id, None, whole)).await;
        }
        let routes = Routes { tenant: id, uid: tenant.uid, revision: tenant.revision, endpoints };
        let routes = CachedRoutes::new(routes);
        Ok(self.table.write().insert_routes(routes, self.clock.now()))
    }

    /// Waits until no other publish of `tenant` reads its uncached endpoints.
    pub(super) async fn lock_scan(&self, tenant: TenantId) -> OwnedMutexGuard<()> {
        self.scan_locks.lock(tenant.into()).await
    }

    /// Reads the first of `ids`, at least one, and caches those that fit. A record may be newer
    /// than the caller's routes, in which case the store rejects what is routed by them.
    pub(super) async fn load_targets(
        &self,
        requester: Requester,
        ids: &[(TenantId, EndpointId)],
    ) -> Result<Vec<RouteTarget>> {
        let lookups = self.reader.read_endpoints(requester, ids, pack_endpoint).await?;
        let targets = ids.iter().zip(lookups).map(|((_, id), lookup)| to_target(*id, lookup));
        let targets = Vec::from_iter(targets);
        self.table.write().insert_targets(ids.iter().zip(&targets), self.clock.now());
        Ok(targets)
    }

    /// Returns the current routes of each tenant of a worker's `call`, which may omit the endpoints
    /// that it does not name. At most one page of uncached endpoints is read, so that a tenant with
    /// large endpoints delays the worker's other calls only briefly.
    pub(crate) async fn load_leased_routes(&self, call: &LoadCall) -> Result<Vec<Arc<Routes>>> {
        let routes = self.refresh_routes(Requester::Worker, &call.tenants).await?;
        let ids = select_uncached_endpoints(call, &routes);
        if ids.is_empty() {
            return Ok(routes.into_iter().map(CachedRoutes::into_routes).collect());
        }
        let targets = self.load_targets(Requester::Worker, &ids).await?;
        let mut loaded = HashMap::from_iter(ids.into_iter().zip(targets));
        let mut subsets = HashMap::from_iter(
            routes.iter().map(|routes| (routes.tenant, (routes, BTreeMap::new()))),
        );
        for &(tenant, id, _) in &call.targets {
            if let Some((routes, subset)) = subsets.get_mut(&tenant) {
                let target = loaded.remove(&(tenant, id));
                subset.insert(id, target.unwrap_or_else(|| routes.get_target(id)));
            }
        }
        let subsets = call.tenants.iter().filter_map(|tenant| subsets.remove(tenant));
        Ok(subsets.map(|(routes, subset)| Arc::new(routes.with_endpoints(subset))).collect())
    }
}

/// Returns the endpoints that `call` needs and `routes` lack, sorted so that any prefix gives the
/// tenants equal shares of the bytes.
fn select_uncached_endpoints(
    call: &LoadCall,
    routes: &[CachedRoutes],
) -> Vec<(TenantId, EndpointId)> {
    let incomplete = routes.iter().filter(|routes| !routes.is_complete());
    let mut totals = HashMap::from_iter(incomplete.map(|routes| (routes.tenant, (routes, 0))));
    let mut needed = Vec::new();
    for (tenant, id, current) in &call.targets {
        let Some((routes, total_bytes)) = totals.get_mut(tenant) else { continue };
        let target = routes.get_target(*id);
        if is_uncached(&target) && current.as_ref() != Some(&target) {
            *total_bytes += target.version().map_or(0, |version| version.size_bytes);
            needed.push((*total_bytes, *tenant, *id));
        }
    }
    needed.sort_unstable();
    needed.into_iter().map(|(_, tenant, id)| (tenant, id)).collect()
}

/// No uid has control characters, and a store may not be able to look for them.
pub(crate) fn could_be_uid(name: &str) -> bool {
    !name.contains(char::is_control)
}

fn pack_endpoint(endpoint: Endpoint, version: RecordVersion) -> Arc<CachedEndpoint> {
    Arc::new(CachedEndpoint::new(endpoint, version))
}

fn to_target(endpoint: EndpointId, lookup: EndpointLookup<Arc<CachedEndpoint>>) -> RouteTarget {
    match lookup {
        EndpointLookup::Found(cached) => RouteTarget::Live(cached),
        EndpointLookup::Unreadable(version) => {
            tracing::error!(%endpoint, "an endpoint's record cannot be decoded, so it gets no events");
            RouteTarget::Unreadable(version)
        }
        EndpointLookup::Missing => RouteTarget::Removed,
    }
}
