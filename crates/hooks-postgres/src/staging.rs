//! The limit on deliveries in `hooks.staged_deliveries`.
//!
//! Staging pays off only if a worker on this store settles the deliveries soon, and any call may
//! have to flush all of them. So only a worker's calls add to the budget. With other workers the
//! budget is 0, because their lease calls would flush everything while holding `lock_queues`.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use hooks_core::queue::LeaseReply;
use hooks_store::RoutedEvent;

const MAX_STAGED_DELIVERIES: usize = 16_384;

/// The number of deliveries that this store may still stage.
#[derive(Default)]
pub(crate) struct StagingBudget {
    limit: AtomicUsize,
    available: AtomicUsize,
}

impl StagingBudget {
    /// Returns whether `events` may be staged, and if so deducts their deliveries.
    pub(crate) fn try_reserve(&self, events: &[RoutedEvent]) -> bool {
        if events.iter().any(|routed| routed.event.event.deliver_at.is_some()) {
            return false;
        }
        let count = events.iter().map(|routed| routed.endpoints.len()).sum();
        self.available
            .try_update(Relaxed, Relaxed, |available| available.checked_sub(count))
            .is_ok()
    }

    /// Returns `settled_count` deliveries to the budget.
    pub(crate) fn release(&self, settled_count: usize) {
        let limit = self.limit.load(Relaxed);
        self.available.update(Relaxed, Relaxed, |available| limit.min(available + settled_count));
    }

    /// Resets the budget after a lease call, which flushes every staged delivery.
    pub(crate) fn reset(&self, reply: &LeaseReply) {
        let limit = if reply.peers.is_empty() { MAX_STAGED_DELIVERIES } else { 0 };
        self.limit.store(limit, Relaxed);
        self.available.store(limit, Relaxed);
    }
}
