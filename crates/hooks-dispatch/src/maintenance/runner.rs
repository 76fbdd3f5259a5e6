//! Runs each [`MaintenanceTask`] of a worker in a loop.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use hooks_core::{Notice, Timestamp};
use tokio::sync::{Mutex, watch};
use tokio::task::JoinSet;

use super::task::MaintenanceTask;
use super::{archive, erasure, key_rotation, outbox_relay, repair, retention, statistics};
use crate::panics::catch_store_panic;
use crate::{Dispatcher, Error, StopReason};

/// The delay after a step that failed.
const RETRY_DELAY: Duration = Duration::from_secs(2);

/// A worker's background tasks. They stop when this is dropped, or when the worker stops itself.
pub(crate) struct MaintenanceTasks {
    runners: Vec<Arc<TaskRunner>>,
    _join_set: JoinSet<()>,
}

impl MaintenanceTasks {
    pub(crate) fn start(
        dispatcher: &Dispatcher,
        stop_reason: &watch::Receiver<Option<StopReason>>,
    ) -> Self {
        let runners = vec![
            TaskRunner::new(dispatcher, outbox_relay::RouteOutbox::default()),
            TaskRunner::new(dispatcher, key_rotation::ResealRecords),
            TaskRunner::new(dispatcher, retention::PruneEvents::default()),
            TaskRunner::new(dispatcher, retention::PruneDocuments::default()),
            TaskRunner::new(dispatcher, erasure::EraseTenants::default()),
            TaskRunner::new(dispatcher, repair::RunRepairs::default()),
            TaskRunner::new(dispatcher, statistics::PruneStatistics::default()),
            TaskRunner::new(dispatcher, archive::PruneArchive::default()),
        ];
        let mut join_set = JoinSet::new();
        for runner in &runners {
            join_set.spawn(runner.clone().run_until_stopped(stop_reason.clone()));
        }
        Self { runners, _join_set: join_set }
    }

    /// Runs every task that is eager or due, until it has no more work.
    pub(crate) async fn catch_up(&self) {
        for runner in &self.runners {
            let mut state = runner.state.lock().await;
            if runner.is_eager || runner.get_monotonic_time() >= state.next_step_at {
                runner.run_steps(&mut state).await;
            }
        }
    }
}

impl fmt::Debug for MaintenanceTasks {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("MaintenanceTasks").finish_non_exhaustive()
    }
}

struct TaskRunner {
    dispatcher: Dispatcher,
    is_eager: bool,
    state: Mutex<RunnerState>,
}

struct RunnerState {
    task: Box<dyn MaintenanceTask>,
    /// On the monotonic clock.
    next_step_at: Timestamp,
}

impl TaskRunner {
    fn new(dispatcher: &Dispatcher, task: impl MaintenanceTask) -> Arc<Self> {
        Arc::new(Self {
            dispatcher: dispatcher.clone(),
            is_eager: task.is_eager(),
            state: Mutex::new(RunnerState { task: Box::new(task), next_step_at: Timestamp::MIN }),
        })
    }

    fn get_monotonic_time(&self) -> Timestamp {
        self.dispatcher.shared.config.clocks.monotonic.now()
    }

    async fn run_until_stopped(
        self: Arc<Self>,
        mut stop_reason: watch::Receiver<Option<StopReason>>,
    ) {
        tokio::select! {
            biased;
            _ = stop_reason.changed() => {}
            () = self.run_loop() => {}
        }
    }

    async fn run_loop(&self) {
        let shared = &self.dispatcher.shared;
        loop {
            // Subscribe before the steps, so that a wake-up during them is not lost.
            let wakeup = shared.wakeups.wait_for_maintenance_wakeup();
            let next_step_at = self.run_steps(&mut *self.state.lock().await).await;
            tokio::select! {
                biased;
                () = wakeup, if self.is_eager => {}
                () = shared.config.clocks.monotonic.sleep_until(next_step_at) => {}
            }
        }
    }

    /// Runs steps until one returns a nonzero delay, and returns the end of that delay.
    async fn run_steps(&self, state: &mut RunnerState) -> Timestamp {
        loop {
            let step = state.task.run_step(&self.dispatcher);
            let result = catch_store_panic("a maintenance task", step).await;
            let delay = result.map_err(Error::from).flatten().unwrap_or_else(|error| {
                let notice = Notice::StoreError { message: error.to_string() };
                self.dispatcher.shared.emit_notice(notice);
                RETRY_DELAY
            });
            if !delay.is_zero() {
                state.next_step_at = self.get_monotonic_time() + delay;
                return state.next_step_at;
            }
            // An in-memory store never yields.
            tokio::task::yield_now().await;
        }
    }
}
