//! Runs a worker's requests, in one task for each thread of the runtime.
//!
//! A task for each request would often start on one thread and end on another, and glibc's
//! allocator takes a lock to free another thread's memory.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use hooks_core::scheduler::{FinishedJob, Job, JobPoll};
use hooks_core::{FailureKind, Outcome};
use tokio::sync::mpsc;
use tokio::task::{JoinSet, unconstrained, yield_now};
use tracing::Instrument;

use super::request::run_request;
use crate::dispatcher::Shared;

/// Dropping the executor aborts the requests in flight.
pub(super) struct RequestExecutor {
    /// For each task, a channel with capacity for one chunk of jobs. While the CPU is the limit,
    /// further work therefore stays in the scheduler, where it opens no connections.
    chunk_senders: Vec<mpsc::Sender<Vec<Job>>>,
    next_task_index: usize,
    /// A task reports after each chunk or outcome. The worker's slots bound the jobs in here.
    reports: mpsc::UnboundedReceiver<Vec<FinishedJob>>,
    in_flight: usize,
    tasks: JoinSet<()>,
}

impl RequestExecutor {
    pub(super) fn start(shared: &Arc<Shared>, task_count: u32) -> Self {
        let (report_sender, reports) = mpsc::unbounded_channel();
        let mut tasks = JoinSet::new();
        let mut chunk_senders = Vec::new();
        for _ in 0..task_count {
            let (chunk_sender, chunks) = mpsc::channel(1);
            tasks.spawn(run_jobs(shared.clone(), chunks, report_sender.clone()).in_current_span());
            chunk_senders.push(chunk_sender);
        }
        Self { chunk_senders, next_task_index: 0, reports, in_flight: 0, tasks }
    }

    pub(super) fn in_flight(&self) -> usize {
        self.in_flight
    }

    /// Gives a chunk from `poll_jobs` to each task that has capacity, in turn. After
    /// [`JobPoll::More`], a report follows when a task has capacity again.
    pub(super) fn distribute_jobs(
        &mut self,
        mut poll_jobs: impl FnMut() -> (Vec<Job>, JobPoll),
    ) -> JobPoll {
        let task_count = self.chunk_senders.len();
        let first_index = self.next_task_index;
        for offset in 0..task_count {
            let index = (first_index + offset) % task_count;
            let Ok(permit) = self.chunk_senders[index].try_reserve() else { continue };
            let (jobs, poll) = poll_jobs();
            if !jobs.is_empty() {
                self.in_flight += jobs.len();
                self.next_task_index = index + 1;
                permit.send(jobs);
            }
            if poll != JobPoll::More {
                return poll;
            }
        }
        if task_count == 0 { JobPoll::Idle } else { JobPoll::More }
    }

    /// Whether the tasks have received every chunk. A task starts a chunk's jobs without yielding.
    pub(super) fn has_received_all(&self) -> bool {
        self.chunk_senders.iter().all(|sender| sender.capacity() > 0)
    }

    /// Waits for a task's report, which may be empty. Propagates a task's panic, because the jobs
    /// of that task would never finish.
    pub(super) async fn wait_for_report(&mut self) -> Option<Vec<FinishedJob>> {
        tokio::select! {
            biased;
            Some(finished) = self.reports.recv() => Some(self.count_finished(finished)),
            Some(Err(error)) = self.tasks.join_next() => match error.try_into_panic() {
                Ok(payload) => std::panic::resume_unwind(payload),
                Err(_cancelled) => None,
            },
            else => None,
        }
    }

    pub(super) fn try_take_report(&mut self) -> Option<Vec<FinishedJob>> {
        self.reports.try_recv().ok().map(|finished| self.count_finished(finished))
    }

    fn count_finished(&mut self, finished: Vec<FinishedJob>) -> Vec<FinishedJob> {
        self.in_flight = self.in_flight.saturating_sub(finished.len());
        finished
    }

    /// Aborts the requests in flight, and accepts no more.
    pub(super) fn abort(&mut self) {
        self.tasks.abort_all();
        self.chunk_senders.clear();
        self.in_flight = 0;
    }
}

async fn run_jobs(
    shared: Arc<Shared>,
    mut chunks: mpsc::Receiver<Vec<Job>>,
    reports: mpsc::UnboundedSender<Vec<FinishedJob>>,
) {
    let unstarted_count = &AtomicUsize::new(0);
    let shared = &shared;
    let mut requests = FuturesUnordered::new();
    loop {
        let mut finished = Vec::new();
        tokio::select! {
            biased;
            Some(jobs) = chunks.recv() => {
                unstarted_count.fetch_add(jobs.len(), Ordering::Relaxed);
                requests.extend(jobs.into_iter().map(|job| async move {
                    unstarted_count.fetch_sub(1, Ordering::Relaxed);
                    run_job(shared, job).await
                }));
            }
            Some(first) = requests.next() => finished.push(first),
            else => return,
        }
        // Unconstrained, because every request would return `Pending` once the task had used its
        // cooperative budget. The yield below takes the place of that budget.
        loop {
            match unconstrained(requests.next()).now_or_never().flatten() {
                Some(next) => finished.push(next),
                // The set can return `Pending` before it has polled every new request.
                None if unstarted_count.load(Ordering::Relaxed) > 0 => {}
                None => break,
            }
        }
        reports.send(finished).ok();
        yield_now().await;
    }
}

fn run_job(shared: &Arc<Shared>, mut job: Job) -> impl Future<Output = FinishedJob> {
    let delivery = job.deliveries().next();
    let span = tracing::debug_span!("request", endpoint = %job.endpoint().id, ?delivery);
    async move {
        let start = shared.config.clocks.read();
        // The scheduler waits for every job, so a panic in users' code must become an outcome.
        let result = AssertUnwindSafe(run_request(shared, &mut job)).catch_unwind().await;
        let outcome = result.unwrap_or_else(|_| {
            let detail = "the transport or batch serializer panicked";
            Some(Outcome::failed(FailureKind::Protocol, detail))
        });
        let (end, step) = shared.config.clocks.read_since(start);
        let started_at = step.map_or(start.wall, |step| step.convert_time(start.wall));
        let ended_at = end.wall;
        if let Some(outcome) = &outcome {
            shared.telemetry.record_request(outcome, ended_at.since(started_at));
        }
        FinishedJob { job, outcome, started_at, ended_at }
    }
    .instrument(span)
}
