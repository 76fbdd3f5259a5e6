//! The entries of the route cache, within a capacity in bytes.
//!
//! Above the capacity, the table frees memory in this order:
//!
//! 1. It removes the tenants that have been idle for [`MAX_IDLE_SECONDS`].
//! 2. It marks endpoints of the largest tenant as [uncached](RouteTarget::Uncached), while that
//!    tenant has more than a 64th of the capacity. So a lone tenant can fill the table, large
//!    tenants converge on equal shares, and none displaces a small one that is in use.
//! 3. It removes the least recently used tenant.

use std::collections::BTreeSet;
use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};

use foldhash::HashMap;
use hooks_core::{EndpointId, RouteTarget, Routes, TenantId, TenantRef, Timestamp};

const MAX_IDLE_SECONDS: i64 = 60;
const LARGE_TENANT_DIVISOR: usize = 64;
/// The memory of a tenant without its uid and endpoints: its entries in the table's four
/// collections, its `Routes`, and one node of their B-tree.
const TENANT_BYTES: usize = 640;

/// A tenant's routes, with their totals.
#[derive(Clone)]
pub(crate) struct CachedRoutes {
    routes: Arc<Routes>,
    size_bytes: usize,
    uncached_count: usize,
    payload_filter_bytes: usize,
}

impl CachedRoutes {
    pub(super) fn new(routes: Routes) -> Self {
        let targets = || routes.endpoints.values();
        let size_bytes = TENANT_BYTES
            + 2 * routes.uid.as_ref().map_or(0, String::len)
            + targets().map(RouteTarget::size_bytes).sum::<usize>();
        let uncached_count = targets().filter(|target| is_uncached(target)).count();
        let payload_filter_bytes = targets().map(RouteTarget::payload_filter_bytes).sum();
        Self { routes: Arc::new(routes), size_bytes, uncached_count, payload_filter_bytes }
    }

    pub(super) fn size_bytes(&self) -> usize {
        self.size_bytes
    }

    /// Whether routing an event needs no read.
    pub(super) fn is_complete(&self) -> bool {
        self.uncached_count == 0
    }

    /// Whether a cached endpoint has a payload filter.
    pub(crate) fn has_payload_filters(&self) -> bool {
        self.payload_filter_bytes > 0
    }

    pub(crate) fn into_routes(self) -> Arc<Routes> {
        self.routes
    }

    fn replace_target(&mut self, id: EndpointId, target: RouteTarget) {
        self.size_bytes += target.size_bytes();
        self.uncached_count += usize::from(is_uncached(&target));
        self.payload_filter_bytes += target.payload_filter_bytes();
        if let Some(old) = Arc::make_mut(&mut self.routes).endpoints.insert(id, target) {
            self.size_bytes -= old.size_bytes();
            self.uncached_count -= usize::from(is_uncached(&old));
            self.payload_filter_bytes -= old.payload_filter_bytes();
        }
    }
}

impl Deref for CachedRoutes {
    type Target = Routes;

    fn deref(&self) -> &Routes {
        &self.routes
    }
}

pub(super) fn is_uncached(target: &RouteTarget) -> bool {
    matches!(target, RouteTarget::Uncached(_))
}

struct Entry {
    routes: CachedRoutes,
    /// The second of the last use. It is atomic, so that a lookup needs no write lock.
    used_at: AtomicI64,
    /// The value of `used_at` under which the entry is in `by_use`.
    indexed_at: i64,
}

pub(super) struct RouteTable {
    capacity_bytes: usize,
    used_bytes: usize,
    entries: HashMap<TenantId, Entry>,
    uids: HashMap<String, TenantId>,
    by_size: BTreeSet<(usize, TenantId)>,
    by_use: BTreeSet<(i64, TenantId)>,
}

impl RouteTable {
    pub(super) fn new(capacity_bytes: usize) -> Self {
        Self {
            capacity_bytes,
            used_bytes: 0,
            entries: HashMap::default(),
            uids: HashMap::default(),
            by_size: BTreeSet::new(),
            by_use: BTreeSet::new(),
        }
    }

    /// Returns the routes of `tenant`, and records their use at `now`.
    pub(super) fn get_routes(&self, tenant: &TenantRef, now: Timestamp) -> Option<CachedRoutes> {
        let id = match tenant {
            TenantRef::Id(id) => id,
            TenantRef::Uid(uid) => self.uids.get(&**uid)?,
        };
        let entry = self.entries.get(id)?;
        // The test avoids writing to a shared cache line on every publish.
        if entry.used_at.load(Ordering::Relaxed) != now.as_secs() {
            entry.used_at.store(now.as_secs(), Ordering::Relaxed);
        }
        Some(entry.routes.clone())
    }

    /// Keeps the newer of `routes` and what is there, and returns it.
    pub(super) fn insert_routes(&mut self, routes: CachedRoutes, now: Timestamp) -> CachedRoutes {
        let tenant = routes.tenant;
        if let Some(entry) = self.entries.get(&tenant)
            && entry.routes.revision >= routes.revision
        {
            return entry.routes.clone();
        }
        self.remove_tenant(tenant);
        self.used_bytes += routes.size_bytes;
        self.uids.extend(routes.uid.clone().map(|uid| (uid, tenant)));
        self.by_size.insert((routes.size_bytes, tenant));
        let indexed_at = now.as_secs();
        self.by_use.insert((indexed_at, tenant));
        let used_at = AtomicI64::new(indexed_at);
        self.entries.insert(tenant, Entry { routes: routes.clone(), used_at, indexed_at });
        self.evict_excess(now);
        routes
    }

    /// Caches each of `targets` whose endpoint is uncached at the same version.
    pub(super) fn insert_targets<'a>(
        &mut self,
        targets: impl Iterator<Item = (&'a (TenantId, EndpointId), &'a RouteTarget)>,
        now: Timestamp,
    ) {
        for (&(tenant, id), target) in targets {
            self.update_routes(tenant, |routes| {
                if routes.endpoints.get(&id).is_some_and(|old| is_uncached(old) && old == target) {
                    routes.replace_target(id, target.clone());
                }
            });
        }
        self.evict_excess(now);
    }

    pub(super) fn remove_tenant(&mut self, tenant: TenantId) {
        let Some(Entry { routes, indexed_at, .. }) = self.entries.remove(&tenant) else { return };
        self.used_bytes -= routes.size_bytes;
        self.by_size.remove(&(routes.size_bytes, tenant));
        self.by_use.remove(&(indexed_at, tenant));
        if let Some(uid) = routes.uid.as_ref().filter(|uid| self.uids.get(*uid) == Some(&tenant)) {
            self.uids.remove(uid);
        }
    }

    fn update_routes(&mut self, tenant: TenantId, update: impl FnOnce(&mut CachedRoutes)) {
        let Some(Entry { routes, .. }) = self.entries.get_mut(&tenant) else { return };
        let old_bytes = routes.size_bytes;
        update(routes);
        self.used_bytes = self.used_bytes - old_bytes + routes.size_bytes;
        self.by_size.remove(&(old_bytes, tenant));
        self.by_size.insert((routes.size_bytes, tenant));
    }

    fn evict_excess(&mut self, now: Timestamp) {
        while self.used_bytes > self.capacity_bytes
            && let Some((used_at, oldest)) = self.find_least_recently_used()
            && let Some(&(size_bytes, largest)) = self.by_size.last()
        {
            let is_idle = now.as_secs() - used_at >= MAX_IDLE_SECONDS;
            if is_idle || size_bytes <= self.capacity_bytes / LARGE_TENANT_DIVISOR {
                self.remove_tenant(oldest);
            } else {
                self.shrink_tenant(largest);
            }
        }
    }

    fn find_least_recently_used(&mut self) -> Option<(i64, TenantId)> {
        loop {
            let &(indexed_at, tenant) = self.by_use.first()?;
            let entry = self.entries.get_mut(&tenant)?;
            entry.indexed_at = *entry.used_at.get_mut();
            if entry.indexed_at == indexed_at {
                return Some((indexed_at, tenant));
            }
            self.by_use.pop_first();
            self.by_use.insert((entry.indexed_at, tenant));
        }
    }

    /// Frees the excess from the newest endpoints of `tenant`, or removes it if it has none cached.
    fn shrink_tenant(&mut self, tenant: TenantId) {
        let excess_bytes = self.used_bytes - self.capacity_bytes;
        let mut freed_bytes = 0;
        self.update_routes(tenant, |routes| {
            let mut evicted = Vec::new();
            for (&id, target) in routes.endpoints.iter().rev() {
                if freed_bytes >= excess_bytes {
                    break;
                }
                if matches!(target, RouteTarget::Live(_)) {
                    let uncached = target.to_uncached();
                    freed_bytes += target.size_bytes() - uncached.size_bytes();
                    evicted.push((id, uncached));
                }
            }
            for (id, uncached) in evicted {
                routes.replace_target(id, uncached);
            }
        });
        if freed_bytes == 0 {
            self.remove_tenant(tenant);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use hooks_core::{CachedEndpoint, Endpoint, EndpointConfig, Health, RecordVersion};

    use super::*;

    const CAPACITY_BYTES: usize = 4 << 20;
    const START: Timestamp = Timestamp::MIN;

    /// Returns a target of about 4 KiB.
    fn create_target() -> RouteTarget {
        let endpoint = Endpoint {
            id: EndpointId(1),
            tenant: TenantId(1),
            config: EndpointConfig::new("https://example.com/").unwrap().label("a".repeat(3700)),
            retired_secrets: Vec::new(),
            url_version: 0,
            updated_at: START,
            health: Health::default(),
        };
        let version = RecordVersion { revision: 1, size_bytes: 1 };
        RouteTarget::Live(Arc::new(CachedEndpoint::new(endpoint, version)))
    }

    /// Inserts a tenant as a cold load does: first uncached, and then in pages.
    fn load_tenant(table: &mut RouteTable, tenant: i64, endpoint_count: i64, now: Timestamp) {
        let tenant = TenantId(tenant);
        let target = create_target();
        let ids = Vec::from_iter((0..endpoint_count).map(|id| (tenant, EndpointId(id))));
        let endpoints = ids.iter().map(|(_, id)| (*id, target.to_uncached())).collect();
        let routes = Routes { tenant, uid: Some(tenant.to_string()), revision: 1, endpoints };
        table.insert_routes(CachedRoutes::new(routes), now);
        for page in ids.chunks(8) {
            table.insert_targets(page.iter().map(|id| (id, &target)), now);
            assert!(table.used_bytes <= CAPACITY_BYTES);
        }
        let count_bytes = |entry: &Entry| CachedRoutes::new((*entry.routes).clone()).size_bytes;
        assert_eq!(table.entries.values().map(count_bytes).sum::<usize>(), table.used_bytes);
        assert_eq!(
            [table.uids.len(), table.by_size.len(), table.by_use.len()],
            [table.entries.len(); 3]
        );
    }

    fn is_complete(table: &RouteTable, tenant: i64) -> bool {
        table.entries.get(&TenantId(tenant)).is_some_and(|entry| entry.routes.is_complete())
    }

    #[test]
    fn large_tenants_get_equal_shares_and_displace_no_small_one() {
        let mut table = RouteTable::new(CAPACITY_BYTES);
        for tenant in 100..150 {
            load_tenant(&mut table, tenant, 2, START);
        }
        for tenant in 0..20 {
            load_tenant(&mut table, tenant, 1000, START);
        }
        load_tenant(&mut table, 150, 30, START);
        assert!((100..=150).all(|tenant| is_complete(&table, tenant)));
        for tenant in 0..20 {
            let size_bytes = table.entries[&TenantId(tenant)].routes.size_bytes;
            assert!((CAPACITY_BYTES / 32..CAPACITY_BYTES / 16).contains(&size_bytes));
        }
    }

    #[test]
    fn a_large_tenant_displaces_idle_ones() {
        let mut table = RouteTable::new(CAPACITY_BYTES);
        for tenant in 1..=100 {
            load_tenant(&mut table, tenant, 8, START);
        }
        let now = START + Duration::from_mins(1);
        table.get_routes(&TenantId(1).into(), now).unwrap();
        load_tenant(&mut table, 0, 900, now);
        assert_eq!(
            [0, 1, 2, 100].map(|tenant| is_complete(&table, tenant)),
            [true, true, false, true]
        );
    }

    #[test]
    fn small_tenants_are_evicted_in_order_of_last_use() {
        let mut table = RouteTable::new(CAPACITY_BYTES);
        for tenant in 0..200 {
            let now = START + Duration::from_millis(250 * tenant as u64);
            load_tenant(&mut table, tenant, 8, now);
            table.get_routes(&TenantId(0).into(), now).unwrap();
        }
        assert!(!is_complete(&table, 1));
        assert!((100..200).all(|tenant| is_complete(&table, tenant)));
    }
}
