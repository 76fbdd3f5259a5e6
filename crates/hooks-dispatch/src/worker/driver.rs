//! A worker's loop: pass the inputs to the scheduler, execute its outputs, and wait.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;
use std::{future, mem};

use futures_util::future::OptionFuture;
use hooks_core::queue::Transition;
use hooks_core::scheduler::{FinishedJob, JobPoll, Scheduler, SettleCall, StoreCall, StoreReply};
use hooks_core::{Notice, TerminalState, Timestamp};
use hooks_store::StoreError;
use tokio::runtime::Handle;
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until};
use tracing::Instrument;

use super::executor::RequestExecutor;
use super::exit::{ShutdownReport, StopReason};
use super::failure_log::FailureLog;
use super::notifications::Subscription;
use super::store_calls::run_store_call;
use super::wakeup::{Inbox, Wakeup};
use crate::Sleep;
use crate::clock::ClockReading;
use crate::dispatcher::Shared;

/// How long a stopping worker keeps trying to save its outcomes after the grace period.
const FINAL_SAVE_TIMEOUT: Duration = Duration::from_secs(5);

/// A request from a worker's handle.
pub(super) enum Command {
    Stop {
        grace: Duration,
    },
    /// Reply once the worker can only wait, with at most `max_in_flight` requests in flight.
    WaitForIdle {
        max_in_flight: usize,
        reply: oneshot::Sender<Idle>,
    },
}

/// The state of a worker that can only wait.
#[derive(Default)]
pub(crate) struct Idle {
    /// The requests in flight. Those that wait for the same token request count as one.
    pub(crate) requests: usize,
    pub(crate) next_work: Option<Timestamp>,
}

/// A worker's part of the values that all workers of a dispatcher share.
#[derive(Clone, Copy, Default)]
struct WorkerLoad {
    in_flight: usize,
    lease_count: usize,
    payload_bytes: usize,
    is_overloaded: bool,
}

pub(super) struct Driver {
    shared: Arc<Shared>,
    scheduler: Scheduler,
    random: fastrand::Rng,
    commands: mpsc::Receiver<Command>,
    inbox: Inbox,
    subscription: Subscription,
    executor: RequestExecutor,
    /// Holds at most one task.
    store_call: JoinSet<(StoreCall, Result<StoreReply, StoreError>)>,
    /// `None` before the first iteration.
    last_reading: Option<ClockReading>,
    timer: Sleep,
    /// The time on the wall clock at which `timer` completes.
    timer_deadline: Timestamp,
    /// The origin of the scheduler's monotonic clock.
    started_at: Instant,
    /// The end of the grace period, once the worker is stopping.
    grace_deadline: Option<Timestamp>,
    /// Set if the worker stops by itself.
    stop_reason: Option<StopReason>,
    aborted_request_count: usize,
    failure_log: FailureLog,
    idle_waiters: Vec<(usize, oneshot::Sender<Idle>)>,
    reported_load: WorkerLoad,
}

impl Driver {
    pub(super) fn new(shared: Arc<Shared>, commands: mpsc::Receiver<Command>) -> Self {
        let thread_count = Handle::current().metrics().num_workers().try_into().unwrap_or(1);
        Self {
            scheduler: Scheduler::new(shared.config.create_scheduler_settings(thread_count)),
            random: shared.config.random.generator(),
            commands,
            inbox: shared.wakeups.register_worker(),
            subscription: Subscription::default(),
            executor: RequestExecutor::start(&shared, thread_count),
            store_call: JoinSet::new(),
            last_reading: None,
            timer: Box::pin(future::pending()),
            timer_deadline: Timestamp::MAX,
            started_at: Instant::now(),
            grace_deadline: None,
            stop_reason: None,
            aborted_request_count: 0,
            failure_log: FailureLog::default(),
            idle_waiters: Vec::new(),
            reported_load: WorkerLoad::default(),
            shared,
        }
    }

    /// Runs until the worker stops. Also returns the reason, if it stopped by itself.
    pub(super) async fn run(mut self) -> (ShutdownReport, Option<StopReason>) {
        self.subscription = Subscription::open(&self.shared).await;
        loop {
            self.drain_inputs();
            let reading = self.read_clocks();
            let now = reading.wall;
            let job_poll = self.execute_outputs(now);
            let has_timed_out =
                self.grace_deadline.is_some_and(|time| now >= time + FINAL_SAVE_TIMEOUT);
            if self.scheduler.has_stopped() || has_timed_out {
                break;
            }
            self.wait_for_input(reading, job_poll).await;
        }
        let report = ShutdownReport {
            all_saved: self.scheduler.has_saved_everything(),
            aborted_request_count: self.aborted_request_count,
        };
        (report, self.stop_reason.take())
    }

    /// Reads the clocks, and handles a step of the wall clock since the last reading.
    fn read_clocks(&mut self) -> ClockReading {
        let clocks = &self.shared.config.clocks;
        let (reading, step) = match self.last_reading {
            Some(previous) => clocks.read_since(previous),
            None => (clocks.read(), None),
        };
        self.last_reading = Some(reading);
        if let Some(step) = step {
            tracing::warn!(from = %step.from, to = %step.to, "the clock has stepped");
            self.scheduler.handle_clock_step(step);
            self.grace_deadline = self.grace_deadline.map(|time| step.convert_time(time));
            self.timer_deadline = Timestamp::MAX;
        }
        reading
    }

    fn now(&mut self) -> Timestamp {
        self.read_clocks().wall
    }

    /// Handles the outcomes and wake-ups that are ready, so that one iteration acts on all of them.
    fn drain_inputs(&mut self) {
        while let Some(finished) = self.executor.try_take_report() {
            self.handle_finished(finished);
        }
        for _ in 0..self.inbox.wakeups.len() {
            if let Ok(wakeup) = self.inbox.wakeups.try_recv() {
                self.handle_wakeup(wakeup);
            }
        }
    }

    fn execute_outputs(&mut self, now: Timestamp) -> JobPoll {
        if self.grace_deadline.is_some_and(|grace_deadline| now >= grace_deadline) {
            self.aborted_request_count += self.executor.in_flight();
            self.executor.abort();
            self.scheduler.abort();
        }
        if self.grace_deadline.is_some() || !self.idle_waiters.is_empty() {
            self.scheduler.request_flush();
        }
        self.failure_log.close_expired_window(now);
        self.scheduler.handle_time(now);

        let monotonic_now = Timestamp::MIN + self.started_at.elapsed();
        let job_poll =
            self.executor.distribute_jobs(|| self.scheduler.poll_jobs(now, monotonic_now));
        // After an eviction, the requests of the old leases must start before new leases are taken.
        let has_started_all = job_poll == JobPoll::Idle && self.executor.has_received_all();
        let may_call = self.scheduler.lease_count() > 0 || has_started_all;
        if may_call && let Some(call) = self.scheduler.poll_store_call(now, self.random.u64(..)) {
            self.store_call.spawn(run_store_call(self.shared.clone(), call).in_current_span());
        }
        self.report_load(WorkerLoad {
            in_flight: self.executor.in_flight(),
            lease_count: self.scheduler.lease_count(),
            payload_bytes: self.scheduler.payload_bytes(),
            is_overloaded: self.grace_deadline.is_none() && !self.scheduler.admits_publishes(now),
        });
        if job_poll == JobPoll::Idle {
            self.reply_to_idle_waiters(now);
        }
        job_poll
    }

    async fn wait_for_input(&mut self, reading: ClockReading, job_poll: JobPoll) {
        let now = reading.wall;
        let mut deadline = self.scheduler.get_deadline(now);
        if let Some(grace_deadline) = self.grace_deadline {
            deadline = deadline.min(if now < grace_deadline {
                grace_deadline
            } else {
                grace_deadline + FINAL_SAVE_TIMEOUT
            });
        }
        if deadline != self.timer_deadline {
            self.timer =
                self.shared.config.clocks.monotonic.sleep_until(reading.to_monotonic(deadline));
            self.timer_deadline = deadline;
        }
        let throttle_end = OptionFuture::from(match job_poll {
            JobPoll::Throttled(time) => {
                Some(sleep_until(self.started_at + time.since(Timestamp::MIN)))
            }
            JobPoll::More | JobPoll::Idle => None,
        });
        // The order is fixed, so that a simulation can be replayed. The two busy sources come last,
        // and `drain_inputs` also reads them, so no source starves.
        tokio::select! {
            biased;
            command = self.commands.recv(), if self.grace_deadline.is_none() => self.handle_command(command),
            Some(Ok((call, result))) = self.store_call.join_next() => {
                self.handle_store_result(call, result);
            }
            () = &mut self.timer => self.timer_deadline = Timestamp::MAX,
            () = self.inbox.poll_request.notified() => self.scheduler.request_lease_call(),
            () = self.subscription.wait_for_notification() => self.scheduler.handle_notification(),
            Some(wakeup) = self.inbox.wakeups.recv() => self.handle_wakeup(wakeup),
            Some(finished) = self.executor.wait_for_report() => self.handle_finished(finished),
            Some(()) = throttle_end => {}
        }
    }

    /// `None` means that the worker's handle was dropped.
    fn handle_command(&mut self, command: Option<Command>) {
        match command.unwrap_or(Command::Stop { grace: Duration::ZERO }) {
            Command::Stop { grace } => {
                self.grace_deadline = Some(self.now() + grace);
                self.scheduler.stop();
                self.inbox.wakeups.close();
            }
            Command::WaitForIdle { max_in_flight, reply } => {
                self.scheduler.request_lease_call();
                self.idle_waiters.push((max_in_flight, reply));
            }
        }
    }

    fn handle_wakeup(&mut self, wakeup: Wakeup) {
        let now = self.now();
        match wakeup {
            Wakeup::RoutesChanged(routes, endpoint) => {
                self.scheduler.handle_route_change(&routes, endpoint, now);
            }
            Wakeup::Published(batch) => {
                for (routed, sequence_number) in batch.list_stored() {
                    let queued = routed.to_queued_delivery(sequence_number);
                    let revision = routed.revision;
                    for &id in &routed.endpoints {
                        self.scheduler.handle_published(id, revision, queued, &routed.event, now);
                    }
                }
            }
        }
    }

    fn handle_finished(&mut self, finished: Vec<FinishedJob>) {
        // The outcomes may be dated after a clock step that the scheduler has not seen.
        self.read_clocks();
        for job in finished {
            self.scheduler.handle_outcome(job, self.random.u64(..));
        }
    }

    fn handle_store_result(&mut self, call: StoreCall, result: Result<StoreReply, StoreError>) {
        let now = self.now();
        match result {
            Ok(reply) => {
                match (&call, &reply) {
                    (StoreCall::Settle(call), StoreReply::Settled(applied)) => {
                        self.report_settled(call, applied);
                    }
                    (StoreCall::Lease(request), _)
                        if !request.release.is_empty() && !self.scheduler.is_only_worker() =>
                    {
                        self.wake_other_workers();
                    }
                    (StoreCall::Leave(_), _) => self.wake_other_workers(),
                    _ => {}
                }
                self.scheduler.handle_store_reply(call, reply, now);
            }
            Err(error) => {
                self.scheduler.handle_store_error(call, error == StoreError::LeaseLost, now);
                self.shared.emit_notice(Notice::StoreError { message: error.to_string() });
            }
        }
        if self.grace_deadline.is_none() && self.shared.key_manager.is_locked_out() {
            // The worker would otherwise keep leases on endpoints that only others can send to.
            tracing::error!("the worker stops: restart this node with the store's master key");
            self.stop_reason = Some(StopReason::WrongMasterKey);
            self.handle_command(Some(Command::Stop { grace: self.shared.config.timeout }));
        }
        self.shared
            .wakeups
            .is_only_worker
            .store(self.scheduler.is_only_worker(), Ordering::Relaxed);
        for notice in self.scheduler.poll_notices() {
            self.failure_log.log_notice(&notice, now);
            self.shared.emit_notice(notice);
        }
    }

    /// Wakes the callers that wait for the deliveries that ended, and counts the delivered ones.
    fn report_settled(&self, call: &SettleCall, applied: &[bool]) {
        let ended =
            call.settlements.iter().filter(|it| matches!(it.transition, Transition::Finish(..)));
        self.shared.watchers.notify_ended(ended.map(|settlement| settlement.delivery_id()));
        let delivered = call.settlements.iter().zip(applied).filter(|(settlement, is_applied)| {
            **is_applied
                && matches!(settlement.transition, Transition::Finish(TerminalState::Delivered, _))
        });
        self.shared.telemetry.delivered.increment(delivered.count() as u64);
    }

    /// Lets other workers claim the endpoints that this one has released.
    fn wake_other_workers(&self) {
        self.shared.wakeups.wake_workers();
        self.shared.wakeups.notify_other_nodes();
    }

    fn reply_to_idle_waiters(&mut self, now: Timestamp) {
        if self.scheduler.has_call_in_progress()
            || !self.inbox.wakeups.is_empty()
            || !self.executor.has_received_all()
        {
            return;
        }
        let requests = self.executor.in_flight();
        for (_, reply) in self.idle_waiters.extract_if(.., |(max, _)| requests <= *max) {
            let requests = requests.saturating_sub(self.shared.tokens.count_extra_waiters());
            reply.send(Idle { requests, next_work: self.scheduler.get_next_work_time(now) }).ok();
        }
    }

    /// Applies the change since the last report, because several workers share these values.
    fn report_load(&mut self, load: WorkerLoad) {
        let previous = mem::replace(&mut self.reported_load, load);
        let Shared { telemetry, admission, .. } = &*self.shared;
        telemetry.in_flight.increment(load.in_flight as f64 - previous.in_flight as f64);
        telemetry.leases.increment(load.lease_count as f64 - previous.lease_count as f64);
        telemetry
            .payload_bytes
            .increment(load.payload_bytes as f64 - previous.payload_bytes as f64);
        if load.is_overloaded != previous.is_overloaded {
            admission.report_overload_change(load.is_overloaded);
        }
    }
}

impl Drop for Driver {
    fn drop(&mut self) {
        self.report_load(WorkerLoad::default());
    }
}
