//! The interface of a background task.

use std::time::Duration;

use async_trait::async_trait;

use crate::{Dispatcher, Result};

/// One kind of background work, for all tenants.
#[async_trait]
pub(crate) trait MaintenanceTask: Send + 'static {
    /// Does a bounded amount of work, and returns the delay before the next step: zero if there is
    /// more to do. The step can be cancelled at any await.
    async fn run_step(&mut self, dispatcher: &Dispatcher) -> Result<Duration>;

    /// Returns whether calls create the task's work, rather than the passing of time. The delay of
    /// such a task ends early on a wake-up from its own node, and in `Worker::idle`.
    fn is_eager(&self) -> bool {
        false
    }
}
