//! The order in which waiting publishes are committed.
//!
//! There are two classes, which commit independently of each other.
//!
//! - The *priority class* is a FIFO queue. It takes every publish while little is waiting, and
//!   always takes the first few small ones of a tenant that has no backlog. So its commits are
//!   short, whatever the other tenants send.
//! - The *bulk class* takes the rest, in the order of weighted fair queuing: tenants get equal
//!   shares of its cost, and a tenant that has just arrived goes ahead of the others' backlogs.
//!
//! A tenant's publishes leave the queue in the order in which they came, and none is split.

use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, VecDeque};

use foldhash::HashMap;
use hooks_core::TenantId;

use super::batch::{BatchCost, MAX_BATCH_COST};

/// The cost up to which the priority class takes any publish.
const SHARED_PRIORITY_COST: usize = MAX_BATCH_COST / 4;
/// The cost that each tenant may have in the priority class, however full it is.
const TENANT_PRIORITY_COST: usize = MAX_BATCH_COST / 32;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum CommitClass {
    Priority,
    Bulk,
}

/// Identifies a queued item, and sorts the bulk class.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct QueuePosition {
    /// The virtual time at which the item would be done if all tenants were served at once. It is
    /// 0 in the priority class.
    finish_time: u64,
    id: u64,
}

struct QueuedItem<T> {
    id: u64,
    tenant: TenantId,
    cost: usize,
    item: T,
}

/// The cost of the items in one class.
#[derive(Default)]
struct ClassCosts {
    total: usize,
    by_tenant: HashMap<TenantId, usize>,
}

pub(super) struct CommitQueue<T> {
    priority: VecDeque<QueuedItem<T>>,
    priority_costs: ClassCosts,
    bulk: BTreeMap<QueuePosition, QueuedItem<T>>,
    bulk_costs: ClassCosts,
    /// The finish time of the last item of each tenant that has one in the bulk class.
    finish_times: HashMap<TenantId, u64>,
    /// Advances by the cost that each tenant in the bulk class has been served.
    virtual_time: u64,
    last_id: u64,
}

impl ClassCosts {
    fn get_tenant_cost(&self, tenant: TenantId) -> usize {
        self.by_tenant.get(&tenant).copied().unwrap_or(0)
    }

    fn add(&mut self, tenant: TenantId, cost: usize) {
        self.total += cost;
        *self.by_tenant.entry(tenant).or_default() += cost;
    }

    fn subtract(&mut self, tenant: TenantId, cost: usize) {
        self.total -= cost;
        if let Entry::Occupied(mut entry) = self.by_tenant.entry(tenant) {
            *entry.get_mut() -= cost;
            if *entry.get() == 0 {
                entry.remove();
            }
        }
    }
}

impl<T> Default for CommitQueue<T> {
    fn default() -> Self {
        Self {
            priority: VecDeque::new(),
            priority_costs: ClassCosts::default(),
            bulk: BTreeMap::new(),
            bulk_costs: ClassCosts::default(),
            finish_times: HashMap::default(),
            virtual_time: 0,
            last_id: 0,
        }
    }
}

impl<T> CommitQueue<T> {
    /// The cost of the items in `class`.
    pub(super) fn get_cost(&self, class: CommitClass) -> usize {
        match class {
            CommitClass::Priority => self.priority_costs.total,
            CommitClass::Bulk => self.bulk_costs.total,
        }
    }

    /// Adds `item`, whose `cost` must not be 0.
    pub(super) fn push(
        &mut self,
        tenant: TenantId,
        cost: usize,
        item: T,
    ) -> (CommitClass, QueuePosition) {
        self.last_id += 1;
        let id = self.last_id;
        let queued = QueuedItem { id, tenant, cost, item };
        let last_finish_time = self.finish_times.get(&tenant).copied();
        let fits_priority_class = self.priority_costs.total + cost <= SHARED_PRIORITY_COST
            || self.priority_costs.get_tenant_cost(tenant) + cost <= TENANT_PRIORITY_COST;
        if fits_priority_class && last_finish_time.is_none() {
            self.priority_costs.add(tenant, cost);
            self.priority.push_back(queued);
            return (CommitClass::Priority, QueuePosition { finish_time: 0, id });
        }
        let finish_time = self.virtual_time.max(last_finish_time.unwrap_or(0)) + cost as u64;
        let position = QueuePosition { finish_time, id };
        self.finish_times.insert(tenant, finish_time);
        self.bulk_costs.add(tenant, cost);
        self.bulk.insert(position, queued);
        (CommitClass::Bulk, position)
    }

    /// Removes the item at `position`, if it is still queued.
    pub(super) fn remove(&mut self, position: QueuePosition) -> Option<T> {
        if let Some(queued) = self.bulk.remove(&position) {
            return Some(self.release_bulk_item(queued));
        }
        let index = self.priority.binary_search_by_key(&position.id, |queued| queued.id).ok()?;
        self.remove_priority_item(index)
    }

    /// Removes the items of the next commit of `class`.
    pub(super) fn pop_batch(&mut self, class: CommitClass) -> Vec<T> {
        match class {
            CommitClass::Priority => self.pop_priority_batch(),
            CommitClass::Bulk => self.pop_bulk_batch(),
        }
    }

    fn pop_priority_batch(&mut self) -> Vec<T> {
        let mut cost = BatchCost::default();
        let count = self.priority.iter().take_while(|queued| cost.try_add(queued.cost)).count();
        let mut batch = Vec::with_capacity(count);
        for queued in self.priority.drain(..count) {
            self.priority_costs.subtract(queued.tenant, queued.cost);
            batch.push(queued.item);
        }
        batch
    }

    fn pop_bulk_batch(&mut self) -> Vec<T> {
        let mut cost = BatchCost::default();
        let mut batch = Vec::new();
        while let Some(entry) = self.bulk.first_entry() {
            let tenant = entry.get().tenant;
            // What the tenant has in the priority class came earlier, and must not be overtaken.
            if self.priority_costs.get_tenant_cost(tenant) > 0
                && let Some(index) = self.priority.iter().position(|other| other.tenant == tenant)
            {
                if !cost.try_add(self.priority[index].cost) {
                    break;
                }
                batch.extend(self.remove_priority_item(index));
                continue;
            }
            if !cost.try_add(entry.get().cost) {
                break;
            }
            let (position, queued) = entry.remove_entry();
            let start_time = position.finish_time - queued.cost as u64;
            let served_cost = (queued.cost / self.finish_times.len()) as u64;
            self.virtual_time = start_time.max(self.virtual_time + served_cost);
            batch.push(self.release_bulk_item(queued));
        }
        // Otherwise a tenant that arrives would wait for the items that the virtual time has passed.
        if let Some((next, _)) = self.bulk.first_key_value() {
            self.virtual_time = self.virtual_time.min(next.finish_time);
        }
        batch
    }

    fn remove_priority_item(&mut self, index: usize) -> Option<T> {
        let queued = self.priority.remove(index)?;
        self.priority_costs.subtract(queued.tenant, queued.cost);
        Some(queued.item)
    }

    /// Updates the totals for `queued`, which has left the bulk class.
    fn release_bulk_item(&mut self, queued: QueuedItem<T>) -> T {
        self.bulk_costs.subtract(queued.tenant, queued.cost);
        if self.bulk_costs.get_tenant_cost(queued.tenant) == 0 {
            self.finish_times.remove(&queued.tenant);
        }
        queued.item
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const KIB: usize = 1 << 10;
    const MIB: usize = 1 << 20;

    /// A queue whose items are their own tenant and cost.
    type TestQueue = CommitQueue<(i64, usize)>;

    fn push_item(queue: &mut TestQueue, tenant: i64, cost: usize) -> CommitClass {
        queue.push(TenantId(tenant), cost, (tenant, cost)).0
    }

    #[test]
    fn light_traffic_shares_one_commit_in_order() {
        for tenant_count in [1, 100] {
            let mut queue = TestQueue::default();
            let expected = Vec::from_iter((0..128).map(|index| (index % tenant_count, KIB)));
            for (tenant, cost) in &expected {
                assert_eq!(push_item(&mut queue, *tenant, *cost), CommitClass::Priority);
            }
            assert_eq!(queue.pop_batch(CommitClass::Priority), expected);
        }
    }

    #[test]
    fn a_new_tenant_waits_for_no_backlog_of_twenty_others() {
        for flood_cost in [KIB, 13 * KIB, 1000 * KIB, 4 * MIB] {
            let mut queue = TestQueue::default();
            for index in 0..20 * 2000 {
                push_item(&mut queue, index % 20, flood_cost);
            }
            for _ in 0..7 {
                queue.pop_batch(CommitClass::Bulk);
            }
            queue.pop_batch(CommitClass::Priority);
            push_item(&mut queue, 20, KIB);
            assert_eq!(queue.pop_batch(CommitClass::Priority), [(20, KIB)]);
        }
        let mut queue = TestQueue::default();
        for index in 0..20 * 100 {
            push_item(&mut queue, index % 20, 4 * MIB);
        }
        queue.pop_batch(CommitClass::Bulk);
        assert_eq!(push_item(&mut queue, 20, MIB), CommitClass::Bulk);
        assert_eq!(queue.pop_batch(CommitClass::Bulk), [(20, MIB)]);
    }

    #[test]
    fn backlogged_tenants_get_equal_shares_of_the_cost() {
        let mut queue = TestQueue::default();
        for _ in 0..1000 {
            push_item(&mut queue, 0, 4 * MIB);
            push_item(&mut queue, 1, 300 * KIB);
        }
        let mut served = [0; 2];
        for _ in 0..200 {
            for (tenant, cost) in queue.pop_batch(CommitClass::Bulk) {
                served[tenant as usize] += cost;
            }
            assert!(served[0].abs_diff(served[1]) <= 4 * MIB + 300 * KIB, "{served:?}");
        }
    }

    #[test]
    fn a_stream_of_new_tenants_does_not_starve_a_large_item() {
        let mut queue = TestQueue::default();
        push_item(&mut queue, 0, 4 * MIB);
        let commit_index = (1..100).position(|tenant| {
            push_item(&mut queue, tenant, MIB);
            queue.pop_batch(CommitClass::Bulk) == [(0, 4 * MIB)]
        });
        assert_eq!(commit_index, Some(6));
    }

    #[test]
    fn each_item_leaves_once_in_its_tenants_order_and_in_a_bounded_batch() {
        for seed in 0..20 {
            let mut random = fastrand::Rng::with_seed(seed);
            let mut queue = CommitQueue::default();
            let mut expected = [const { VecDeque::new() }; 4];
            for step in 0..3000 {
                let tenant = random.usize(..4);
                let class = if random.bool() { CommitClass::Priority } else { CommitClass::Bulk };
                match random.u8(..10) {
                    0..6 if step < 2000 => {
                        let cost = KIB << random.usize(..13);
                        let (_, position) =
                            queue.push(TenantId(tenant as i64), cost, (tenant, step, cost));
                        expected[tenant].push_back((step, position));
                    }
                    6 if !expected[tenant].is_empty() => {
                        let index = random.usize(..expected[tenant].len());
                        let (step, position) = expected[tenant].remove(index).unwrap();
                        assert_eq!(queue.remove(position).unwrap().1, step);
                        assert!(queue.remove(position).is_none());
                    }
                    _ => {
                        let batch = queue.pop_batch(class);
                        let cost: usize = batch.iter().map(|item| item.2).sum();
                        assert!(cost <= MAX_BATCH_COST || batch.len() == 1);
                        for (tenant, step, _) in batch {
                            assert_eq!(expected[tenant].pop_front().unwrap().0, step);
                        }
                    }
                }
            }
            assert!(expected.iter().all(VecDeque::is_empty));
            assert_eq!(
                queue.get_cost(CommitClass::Priority) + queue.get_cost(CommitClass::Bulk),
                0
            );
            assert!(queue.finish_times.is_empty());
        }
    }
}
