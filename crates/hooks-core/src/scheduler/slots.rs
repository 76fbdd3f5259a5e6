//! A worker's slots for requests in flight, and the order in which endpoints get them.
//!
//! Tenants have [fair shares](crate::fair_share) of the slots. Within a tenant's share, a request
//! that hangs would keep its slot from the other endpoints until the timeout. So the less likely a
//! prompt response is, the more of that share a request must leave free.

use super::settings::Map;
use crate::fair_share::{RoundRobin, Shares, Turn};
use crate::{EndpointId, TenantId};

/// The kind of request that needs a slot.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum SlotClass {
    /// The only request in flight to an endpoint that responded last time. May take any slot of
    /// its tenant's share.
    First,
    /// The only request in flight to an endpoint that has not responded. Leaves one slot of the
    /// share free for every 8 that the tenant uses for classes other than `First`.
    Unproven,
    /// A further request to the same endpoint. Like `Unproven`, with one slot for every 4.
    Extra,
    /// Any request to an endpoint whose last one timed out. Like `Extra`, and a tenant has at most
    /// a quarter of the worker's slots for these.
    Suspect,
}

pub(super) const SLOT_CLASSES: [SlotClass; 4] =
    [SlotClass::First, SlotClass::Unproven, SlotClass::Extra, SlotClass::Suspect];

/// One value for each [`SlotClass`].
pub(super) type PerClass<T> = [T; SLOT_CLASSES.len()];

#[derive(Debug)]
pub(super) struct Slots {
    usage: SlotUsage,
    waiting: PerClass<RoundRobin<TenantId, EndpointId>>,
    last_class_index: usize,
}

#[derive(Debug)]
struct SlotUsage {
    shares: Shares<TenantId>,
    /// For each tenant that uses slots, their number in each class.
    by_tenant: Map<TenantId, PerClass<usize>>,
}

impl Slots {
    pub(super) fn new(capacity: usize) -> Self {
        Self {
            usage: SlotUsage { shares: Shares::new(capacity), by_tenant: Map::default() },
            waiting: PerClass::default(),
            last_class_index: 0,
        }
    }

    pub(super) fn used_count(&self) -> usize {
        self.usage.shares.used()
    }

    pub(super) fn acquire(&mut self, class: SlotClass, tenant: TenantId) {
        self.usage.shares.acquire(tenant, 1);
        self.usage.by_tenant.entry(tenant).or_default()[class as usize] += 1;
    }

    pub(super) fn release(&mut self, class: SlotClass, tenant: TenantId) {
        self.usage.shares.release(tenant, 1);
        let used = self.usage.by_tenant.entry(tenant).or_default();
        used[class as usize] -= 1;
        if *used == [0; _] {
            self.usage.by_tenant.remove(&tenant);
        }
    }

    pub(super) fn add_waiter(&mut self, class: SlotClass, tenant: TenantId, endpoint: EndpointId) {
        self.waiting[class as usize].push(tenant, endpoint);
    }

    /// Removes the next waiting endpoint that may take a slot, and whose tenant `can_start` a
    /// request. Classes take turns, then tenants, and then the endpoints of a tenant.
    pub(super) fn pop_waiter(
        &mut self,
        can_start: impl Fn(TenantId) -> bool,
    ) -> Option<(SlotClass, EndpointId)> {
        if self.used_count() >= self.usage.shares.capacity() {
            return None;
        }
        for offset in 1..=SLOT_CLASSES.len() {
            let index = (self.last_class_index + offset) % SLOT_CLASSES.len();
            let class = SLOT_CLASSES[index];
            let waiter = self.waiting[index].pop_with(|tenant, _| {
                let may_start = self.usage.admits(class, tenant) && can_start(tenant);
                if may_start { Turn::Take } else { Turn::Skip }
            });
            if let Some(endpoint) = waiter {
                self.last_class_index = index;
                return Some((class, endpoint));
            }
        }
        None
    }
}

impl SlotUsage {
    fn admits(&self, class: SlotClass, tenant: TenantId) -> bool {
        let [_, unproven, extra, suspect] =
            self.by_tenant.get(&tenant).copied().unwrap_or_default();
        let restricted_count = unproven + extra + suspect;
        let headroom = match class {
            SlotClass::First => 0,
            SlotClass::Unproven => restricted_count / 8,
            SlotClass::Suspect if suspect >= (self.shares.capacity() / 4).max(1) => return false,
            SlotClass::Extra | SlotClass::Suspect => restricted_count / 4,
        };
        self.shares.admits(tenant, 1 + headroom)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_class_leaves_part_of_the_share_free_and_the_share_part_of_the_slots() {
        // The classes are in the order First, Unproven, Extra, Suspect.
        let all = [true; 4];
        for (capacity, used, expected, expected_for_others) in [
            (64, [0, 0, 0, 0], all, all),
            (64, [0, 0, 0, 16], [true, true, true, false], all),
            (64, [0, 0, 44, 0], all, all),
            (64, [0, 0, 46, 0], [true, true, false, false], all),
            (64, [0, 5, 46, 0], [true, false, false, false], all),
            (64, [56, 0, 0, 0], all, all),
            (64, [57, 0, 0, 0], [false; 4], all),
            (1, [0, 0, 0, 0], all, all),
            (1, [1, 0, 0, 0], [false; 4], [false; 4]),
        ] {
            let mut slots = Slots::new(capacity);
            for (class, count) in SLOT_CLASSES.into_iter().zip(used) {
                (0..count).for_each(|_| slots.acquire(class, TenantId(1)));
            }
            let list_admitted =
                |tenant| SLOT_CLASSES.map(|class| slots.usage.admits(class, TenantId(tenant)));
            assert_eq!(list_admitted(1), expected, "{used:?}");
            assert_eq!(list_admitted(2), expected_for_others, "{used:?}");
        }
    }

    #[test]
    fn classes_take_turns_then_tenants_then_endpoints() {
        use SlotClass::{Extra, First};
        // Each waiter is a class, a tenant and an endpoint.
        for (waiters, expected) in [
            (&[(First, 1, 10), (First, 1, 11), (First, 1, 12)][..], &[10, 11, 12][..]),
            (&[(First, 1, 10), (First, 1, 11), (First, 1, 12), (First, 2, 20)], &[10, 20, 11, 12]),
            (&[(Extra, 1, 10), (Extra, 2, 20), (First, 3, 30), (First, 4, 40)], &[10, 30, 20, 40]),
        ] {
            let mut slots = Slots::new(16);
            for &(class, tenant, endpoint) in waiters {
                slots.add_waiter(class, TenantId(tenant), EndpointId(endpoint));
            }
            let order =
                std::iter::from_fn(|| slots.pop_waiter(|_| true)).map(|(_, endpoint)| endpoint.0);
            assert_eq!(order.collect::<Vec<_>>(), expected);
        }
    }
}
