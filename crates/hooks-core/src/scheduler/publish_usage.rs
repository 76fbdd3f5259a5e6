//! Which tenants cause a worker's load, and so wait when it is behind.

use std::time::Duration;

use super::settings::Map;
use crate::{TenantId, Timestamp};

/// The counts halve at this interval.
const HALF_LIFE: Duration = Duration::from_millis(250);
/// A tenant whose count is below the mean divided by this never waits.
const EXEMPTION_DIVISOR: u64 = 4;

/// The number of deliveries that each tenant has recently published in this process.
#[derive(Debug, Default)]
pub struct PublishUsage {
    counts: Map<TenantId, u64>,
    total_count: u64,
    decayed_at: Timestamp,
}

impl PublishUsage {
    /// Counts a publish of `tenant` that creates `delivery_count` deliveries. Returns whether it
    /// must wait for a worker that does not [admit publishes](super::Scheduler::admits_publishes).
    pub fn record_publish(
        &mut self,
        tenant: TenantId,
        delivery_count: u64,
        now: Timestamp,
    ) -> bool {
        self.decay_counts(now);
        self.total_count += delivery_count;
        let count = self.counts.entry(tenant).or_default();
        *count += delivery_count;
        *count * EXEMPTION_DIVISOR >= self.total_count / self.counts.len() as u64
    }

    fn decay_counts(&mut self, now: Timestamp) {
        let elapsed = now.since(self.decayed_at).max(self.decayed_at.since(now));
        if elapsed < HALF_LIFE {
            return;
        }
        let halving_count = (elapsed.as_millis() / HALF_LIFE.as_millis()).min(63);
        self.counts.retain(|_, count| {
            *count >>= halving_count;
            *count > 0
        });
        self.total_count = self.counts.values().sum();
        self.decayed_at = now;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tenant_waits_only_if_it_causes_a_fair_part_of_the_load() {
        // Each publish is a time in milliseconds, a tenant and its number of deliveries.
        for (publishes, expected_wait) in [
            (&[(0, 1, 1)][..], true),
            (&[(0, 1, 10), (0, 2, 10), (0, 3, 10)], true),
            (&[(0, 1, 4000), (0, 2, 1)], false),
            (&[(0, 1, 4000), (0, 2, 4000), (0, 3, 100)], false),
            (&[(0, 1, 4000), (0, 2, 1), (0, 1, 1)], true),
            (&[(0, 1, 4000), (500, 2, 1)], false),
            (&[(0, 1, 4000), (3000, 2, 1)], true),
            (&[(3000, 1, 4000), (0, 2, 1)], true),
        ] {
            let mut usage = PublishUsage::default();
            let mut must_wait = false;
            for &(millis, tenant, delivery_count) in publishes {
                let now = Timestamp::from_micros(1000 * millis);
                must_wait = usage.record_publish(TenantId(tenant), delivery_count, now);
            }
            assert_eq!(must_wait, expected_wait, "{publishes:?}");
        }
    }
}
