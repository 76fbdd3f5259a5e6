//! What a seed draws once, for its whole run.

use std::time::Duration;

/// The payload limit of every node. It is small, so that payloads at the limit cost little time.
pub(crate) const PAYLOAD_LIMIT: usize = 8 << 10;

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Scenario {
    pub(crate) has_store_faults: bool,
    /// Whether workers may crash, pause or be partitioned, and so lose leases.
    pub(crate) has_process_faults: bool,
    /// Whether wall clocks may step, together or alone.
    pub(crate) has_clock_steps: bool,
    /// Whether the ordinary tenants have more hanging endpoints than a worker has slots, beside a
    /// quiet tenant. Such a run has no faults, since they would delay the quiet tenant too.
    pub(crate) has_noisy_tenants: bool,
    /// The memory budget of every node, in a run whose payloads are large enough to fill it.
    pub(crate) memory_budget: Option<usize>,
    /// The retention period. `None` disables pruning.
    pub(crate) retention: Option<Duration>,
}

impl Scenario {
    pub(crate) fn draw(random: &mut fastrand::Rng) -> Self {
        let has_noisy_tenants = random.u8(..10) == 0;
        let has_faults = !has_noisy_tenants;
        let budgets = [None, None, Some(16 * PAYLOAD_LIMIT), Some(64 * PAYLOAD_LIMIT)];
        Self {
            has_store_faults: has_faults && random.u8(..4) > 0,
            has_process_faults: has_faults && random.bool(),
            has_clock_steps: has_faults && random.u8(..3) == 0,
            has_noisy_tenants,
            memory_budget: budgets[random.usize(..budgets.len())],
            retention: (random.u8(..4) == 0).then(|| Duration::from_secs(random.u64(1..20))),
        }
    }

    /// Among noisy tenants it is long, so that waiting for a hanging request cannot pass as prompt.
    pub(crate) fn get_request_timeout(&self) -> Duration {
        Duration::from_secs(if self.has_noisy_tenants { 20 } else { 3 })
    }
}
