//! Removes the activity statistics that are older than their period's retention.

use std::time::Duration;

use async_trait::async_trait;
use hooks_core::Period;
use hooks_core::policy::retention::get_oldest_period_start;

use super::retention::PRUNE_BATCH_SIZE;
use super::task::MaintenanceTask;
use crate::clock::PruningClock;
use crate::{Dispatcher, Result};

const PRUNE_INTERVAL: Duration = Duration::from_hours(1);

#[derive(Default)]
pub(super) struct PruneStatistics {
    clock: PruningClock,
}

#[async_trait]
impl MaintenanceTask for PruneStatistics {
    async fn run_step(&mut self, dispatcher: &Dispatcher) -> Result<Duration> {
        let Ok(statistics) = dispatcher.store().statistics() else { return Ok(PRUNE_INTERVAL) };
        let now = self.clock.read(&dispatcher.shared.config.clocks);
        for period in Period::ALL {
            let before = get_oldest_period_start(period, now);
            let removed_count =
                statistics.remove_activity(period, before, PRUNE_BATCH_SIZE).await?;
            if removed_count == PRUNE_BATCH_SIZE {
                return Ok(Duration::ZERO);
            }
        }
        Ok(PRUNE_INTERVAL)
    }
}
