//! Workers. The [scheduler](hooks_core::scheduler) makes the decisions, and this module moves data
//! between it, the store and the transport.
//!
//! A worker is one `driver` task, which owns the scheduler; the `executor`'s tasks, which run its
//! requests; one task for the store call in progress; and the maintenance tasks.

pub(crate) mod admission;
mod driver;
mod executor;
mod exit;
mod failure_log;
pub(crate) mod notifications;
mod request;
mod store_calls;
pub(crate) mod wakeup;
pub(crate) mod watchers;

use std::panic::AssertUnwindSafe;
use std::time::Duration;

use futures_util::FutureExt;
use tokio::sync::{mpsc, oneshot, watch};
use tokio::task::JoinHandle;
use tracing::Instrument;

use self::driver::{Command, Driver, Idle};
pub use self::exit::{ShutdownReport, StopReason};
use crate::Dispatcher;
use crate::maintenance::MaintenanceTasks;
use crate::panics::get_panic_message;

/// The handle of a running worker.
///
/// Dropping it stops the worker at once: requests in flight are aborted, to be sent again later,
/// and known outcomes are saved in the background. [`shutdown`](Self::shutdown) lets them finish.
#[derive(Debug)]
#[must_use = "dropping a worker stops it"]
pub struct Worker {
    commands: mpsc::Sender<Command>,
    task: JoinHandle<ShutdownReport>,
    /// Set once, when the worker has stopped by itself.
    stop_reason: watch::Receiver<Option<StopReason>>,
    maintenance: MaintenanceTasks,
}

impl Dispatcher {
    /// Starts a worker, which delivers for every tenant until it is shut down or dropped.
    pub fn start_worker(&self) -> Worker {
        let (commands, receiver) = mpsc::channel(16);
        let span = tracing::info_span!("worker");
        let driver = span.in_scope(|| Driver::new(self.shared.clone(), receiver));
        let (reason_sender, stop_reason) = watch::channel(None);
        Worker {
            commands,
            maintenance: MaintenanceTasks::start(self, &stop_reason),
            task: tokio::spawn(supervise_driver(driver, reason_sender).instrument(span)),
            stop_reason,
        }
    }
}

impl Worker {
    /// Whether the worker is still running. [`stopped`](Self::stopped) gives the reason if not.
    pub fn is_running(&self) -> bool {
        self.stop_reason.borrow().is_none() && !self.task.is_finished()
    }

    /// Completes when the worker has stopped by itself, and returns the reason. A store that fails
    /// or panics does not stop a worker. The future is cancel safe.
    ///
    /// ```no_run
    /// # use std::time::Duration;
    /// # async fn run(worker: hooks_dispatch::Worker) {
    /// tokio::select! {
    ///     reason = worker.stopped() => eprintln!("this node no longer delivers: {reason}"),
    ///     _ = tokio::signal::ctrl_c() => {}
    /// }
    /// worker.shutdown(Duration::from_secs(15)).await;
    /// # }
    /// ```
    pub async fn stopped(&self) -> StopReason {
        let mut receiver = self.stop_reason.clone();
        let reason = receiver.wait_for(Option::is_some).await;
        reason.ok().and_then(|reason| reason.clone()).unwrap_or(StopReason::RuntimeShutDown)
    }

    /// Stops taking work, lets requests in flight finish for up to `grace`, saves their outcomes,
    /// and releases the worker's endpoints to others.
    ///
    /// If the store does not respond, the call returns 5 s after that. Nothing is lost then: other
    /// workers take over when the leases expire, and send again what was not saved. The
    /// [`ShutdownReport`] says whether that happened.
    pub async fn shutdown(self, grace: Duration) -> ShutdownReport {
        drop(self.maintenance);
        self.commands.send(Command::Stop { grace }).await.ok();
        self.task.await.unwrap_or(ShutdownReport::CRASHED)
    }

    /// Stops the worker as a crash would, saving and releasing nothing. For tests.
    pub async fn abort(self) {
        drop(self.maintenance);
        self.task.abort();
        self.task.await.ok();
    }

    /// Waits until the worker has sent all that it can without more time passing, and saved the outcomes.
    /// With a [`ManualClock`](crate::ManualClock), that is what a test waits for.
    pub async fn idle(&self) {
        self.idle_with(0).await;
    }

    pub(crate) async fn idle_with(&self, max_in_flight: usize) -> Idle {
        if self.is_running() {
            self.maintenance.catch_up().await;
        }
        let (reply, idle) = oneshot::channel();
        self.commands.send(Command::WaitForIdle { max_in_flight, reply }).await.ok();
        idle.await.unwrap_or_default()
    }
}

/// Runs `driver` to its end, and sends the reason if it stopped by itself.
async fn supervise_driver(
    driver: Driver,
    reason_sender: watch::Sender<Option<StopReason>>,
) -> ShutdownReport {
    let result = AssertUnwindSafe(driver.run()).catch_unwind().await;
    let (report, stop_reason) = result.unwrap_or_else(|payload| {
        let reason = StopReason::Panicked { message: get_panic_message(&*payload).to_owned() };
        tracing::error!(%reason, "the worker stops");
        (ShutdownReport::CRASHED, Some(reason))
    });
    reason_sender.send_replace(stop_reason);
    report
}
