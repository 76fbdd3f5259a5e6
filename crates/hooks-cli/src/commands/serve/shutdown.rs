//! Monitors and stops the worker. A node with `--role api` has none.

use std::time::Duration;

use hooks_dispatch::{StopReason, Worker};

/// Completes only if there is a worker and it stops by itself.
pub(super) async fn wait_for_worker_failure(worker: Option<&Worker>) -> StopReason {
    match worker {
        Some(worker) => worker.stopped().await,
        None => std::future::pending().await,
    }
}

/// Shuts the worker down, logs what may be sent again, and returns whether every outcome was saved.
pub(super) async fn stop_worker(worker: Option<Worker>, drain: Duration) -> bool {
    let Some(worker) = worker else { return true };
    let report = worker.shutdown(drain).await;
    if report.aborted_request_count > 0 {
        tracing::warn!(
            request_count = report.aborted_request_count,
            "requests still in flight after --drain were aborted, and may be sent again"
        );
    }
    if !report.all_saved {
        tracing::error!("the worker could not save its state: some deliveries may be sent again");
    }
    report.all_saved
}
