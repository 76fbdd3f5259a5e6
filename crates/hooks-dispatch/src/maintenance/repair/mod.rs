//! Runs the open repair tasks. Tenants take turns of one step, and so do the tasks of a tenant.

mod filter;
mod record;
mod step;

use std::time::Duration;

use async_trait::async_trait;
use foldhash::HashMap;
use hooks_core::{TaskStatus, TenantId, Timestamp};
use hooks_store::{Document, Seek};

use self::record::OPEN_KIND;
pub(crate) use self::record::TaskRecord;
use super::task::MaintenanceTask;
use crate::{Dispatcher, Result};

/// How long a step's claim excludes other workers, and so how long a crash delays the task. Every
/// write of a step is conditional, so the claim is needed only to keep the counts exact.
const CLAIM_DURATION: Duration = Duration::from_secs(15);

/// Sorts after the key of every task.
const MAX_KEY: &str = "\u{10ffff}";

#[derive(Default)]
pub(super) struct RunRepairs {
    /// The last tenant in this round.
    after: Option<Option<TenantId>>,
    /// The key of the task that each tenant last ran, in the previous round and in this one.
    previous_cursors: HashMap<Option<TenantId>, String>,
    cursors: HashMap<Option<TenantId>, String>,
    /// Whether this round has advanced a task, in which case the next round starts without a delay.
    has_progressed: bool,
}

#[async_trait]
impl MaintenanceTask for RunRepairs {
    async fn run_step(&mut self, dispatcher: &Dispatcher) -> Result<Duration> {
        let after = self.after.map(|tenant| (tenant, MAX_KEY));
        let next = dispatcher.store().list_all_documents(OPEN_KIND, after, 1).await?.pop();
        let Some(first_task) = next else {
            let finished_round = std::mem::take(self);
            self.previous_cursors = finished_round.cursors;
            let poll_interval = dispatcher.shared.config.poll_interval();
            return Ok(if finished_round.has_progressed { Duration::ZERO } else { poll_interval });
        };
        // Advance the cursor first, so that a task that keeps failing does not block the others.
        self.after = Some(first_task.id.tenant);
        self.has_progressed |= self.run_turn(dispatcher, first_task).await?;
        Ok(Duration::ZERO)
    }

    fn is_eager(&self) -> bool {
        true
    }
}

impl RunRepairs {
    /// Advances the next task that can be advanced, of the tenant whose first is `first_task`.
    /// Returns whether there was one.
    async fn run_turn(&mut self, dispatcher: &Dispatcher, first_task: Document) -> Result<bool> {
        let tenant = first_task.id.tenant;
        let mut cursor = self.previous_cursors.remove(&tenant);
        let mut first_task = Some(first_task);
        loop {
            let mut next = None;
            if let Some(key) = &cursor {
                let seek = Seek::oldest(1).after(key.as_str());
                next = dispatcher.store().list_documents(OPEN_KIND, tenant, seek).await?.pop();
            }
            let Some(document) = next.or_else(|| first_task.take()) else { return Ok(false) };
            self.cursors.insert(tenant, document.id.key.clone());
            if advance_task(dispatcher, &document).await? {
                return Ok(true);
            }
            cursor = Some(document.id.key);
        }
    }
}

/// Claims the task in `document` and runs one step, or closes the task if it has ended. Returns
/// whether it changed the task.
async fn advance_task(dispatcher: &Dispatcher, document: &Document) -> Result<bool> {
    let store = dispatcher.store();
    let Ok(mut record) = TaskRecord::decode(document) else {
        tracing::debug!(task = document.id.key, "a stored task cannot be decoded");
        return Ok(false);
    };
    if record.task.status != TaskStatus::Running {
        record.close(store).await?;
        dispatcher.shared.wakeups.wake_maintenance();
        return Ok(true);
    }
    let now = dispatcher.now();
    // A claim that starts ahead of `now` was made before a clock step.
    if record.claimed_until > now && !(record.claimed_until - CLAIM_DURATION).is_ahead_of(now) {
        return Ok(false);
    }
    record.claimed_until = now + CLAIM_DURATION;
    if !record.save(store).await? {
        return Ok(false);
    }
    record.task.status = step::run_step(dispatcher, record.tenant, &mut record.task).await?;
    record.task.updated_at = dispatcher.now();
    record.claimed_until = Timestamp::MIN;
    record.save(store).await
}
