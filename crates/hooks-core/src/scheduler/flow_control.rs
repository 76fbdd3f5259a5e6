//! Flow control: what a worker defers when it is short of CPU time.
//!
//! One mechanism, the [`TokenBucket`], limits three kinds of work.
//!
//! | bucket | spent by | refunded by | without it |
//! |---|---|---|---|
//! | starts | starting a request | its outcome | a receiver's short stall would open thousands of connections |
//! | publishes | a delivery published in this process | starting any request | publishers would push every delivery through the store and back, which takes CPU time from sending |
//! | lease calls | the duration of a lease call | | a stream of notifications would keep the worker in lease calls |
//!
//! Time alone also repays each bucket, so no work waits for an endpoint to respond.

use std::time::Duration;

use super::buffer::EnqueueResult;
use super::job::Job;
use crate::Timestamp;

/// The longest that a publisher waits for a worker that does not
/// [admit publishes](super::Scheduler::admits_publishes).
pub const MAX_PUBLISH_DELAY: Duration = Duration::from_millis(25);

/// Requests without an outcome grow by at most 8,000 a second for each thread, after the first 64.
const START_COST: Duration = Duration::from_micros(125);
const START_BURST: u32 = 64;
/// The weight of the jobs that go to a thread at once.
pub(super) const MAX_CHUNK_WEIGHT: u32 = 16;
/// A batch weighs as much as this many requests, so that a busy worker sends fewer and fuller ones.
const BATCH_WEIGHT: u32 = 4;
const PAYLOAD_BYTES_PER_WEIGHT: usize = 16 << 10;

/// A commit is delayed while publishers are more than 256 requests ahead. The [`TokenBucket`]'s debt is
/// capped, or one large burst would slow them until all of it was sent. The cost is far above a
/// request's real duration, so that starts repay the debt, and time hardly does.
const PUBLISH_COST: Duration = Duration::from_millis(2);
const PUBLISH_BURST: u32 = 256;
const MAX_PUBLISH_DEBT: u32 = 2048;

/// Notifications cause lease calls for a quarter of the time, but none waits over 20 ms.
const LEASE_CALL_COST_FACTOR: u32 = 4;
const LEASE_CALL_BURST: Duration = Duration::from_millis(20);

/// A token bucket whose unit is time. Work adds its cost to a debt, which time and refunds repay.
/// Further work may start while the debt is at most `burst`.
#[derive(Clone, Copy, Debug)]
struct TokenBucket {
    burst: Duration,
    max_debt: Duration,
    repaid_at: Timestamp,
}

impl TokenBucket {
    fn new(burst: Duration, max_debt: Duration) -> Self {
        Self { burst, max_debt, repaid_at: Timestamp::MIN }
    }

    fn spend(&mut self, cost: Duration, now: Timestamp) {
        self.repaid_at = (self.repaid_at.max(now) + cost).min(now + self.max_debt);
    }

    fn refund(&mut self, cost: Duration) {
        self.repaid_at = self.repaid_at - cost;
    }

    fn clear_debt(&mut self) {
        self.repaid_at = Timestamp::MIN;
    }

    fn available_at(&self) -> Timestamp {
        self.repaid_at - self.burst
    }
}

#[derive(Debug)]
pub(super) struct FlowControl {
    start_cost: Duration,
    /// This bucket is on the monotonic clock, so that requests start while a test's clock stands
    /// still. The others are on the dispatcher's clock.
    starts: TokenBucket,
    publishes: TokenBucket,
    lease_calls: TokenBucket,
}

impl FlowControl {
    pub(super) fn new(thread_count: u32) -> Self {
        let start_burst = START_BURST * START_COST;
        Self {
            start_cost: (START_COST / thread_count.max(1)).max(Duration::from_micros(1)),
            starts: TokenBucket::new(start_burst, 2 * start_burst),
            publishes: TokenBucket::new(
                PUBLISH_BURST * PUBLISH_COST,
                MAX_PUBLISH_DEBT * PUBLISH_COST,
            ),
            lease_calls: TokenBucket::new(LEASE_CALL_BURST, 2 * LEASE_CALL_BURST),
        }
    }

    /// The monotonic time from which another request may start.
    pub(super) fn next_start_at(&self) -> Timestamp {
        self.starts.available_at()
    }

    pub(super) fn admits_publishes(&self, now: Timestamp) -> bool {
        self.publishes.available_at() <= now
    }

    /// The time from which a notification may cause another lease call.
    pub(super) fn next_lease_call_at(&self) -> Timestamp {
        self.lease_calls.available_at()
    }

    pub(super) fn record_publish(&mut self, result: EnqueueResult, now: Timestamp) {
        let request_count = match result {
            EnqueueResult::Buffered => 1,
            // At a cost of 1, publishers would sustain a backlog, and with it the cost of reads.
            EnqueueResult::Stored => 2,
            // Batches fill only when publishers run ahead.
            EnqueueResult::Batched => 0,
        };
        self.publishes.spend(request_count * PUBLISH_COST, now);
    }

    pub(super) fn record_start(&mut self, weight: u32, monotonic_now: Timestamp) {
        self.starts.spend(weight * self.start_cost, monotonic_now);
        self.publishes.refund(PUBLISH_COST);
    }

    pub(super) fn record_outcome(&mut self, weight: u32) {
        self.starts.refund(weight * self.start_cost);
    }

    /// No request can start, so the worker waits for endpoints or the store, and not for the CPU.
    pub(super) fn record_idle(&mut self) {
        self.publishes.clear_debt();
    }

    pub(super) fn record_lease_call(&mut self, duration: Duration, now: Timestamp) {
        self.lease_calls.spend(duration.saturating_mul(LEASE_CALL_COST_FACTOR), now);
    }
}

/// The CPU cost of `job`, as a number of small requests.
pub(super) fn get_job_weight(job: &Job) -> u32 {
    let request_weight = if job.is_batch { BATCH_WEIGHT } else { 1 };
    let payload_weight = (job.payload_bytes / PAYLOAD_BYTES_PER_WEIGHT) as u32;
    request_weight.max(payload_weight).min(MAX_CHUNK_WEIGHT)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[derive(Clone, Copy, Debug)]
    enum Step {
        /// Starts as many requests of this weight as the bucket allows.
        StartAll(u32),
        Start(u32),
        Finish(u32),
        Publish(u32, EnqueueResult),
        Idle,
        WaitMillis(u64),
    }

    /// Runs `steps`, and returns the flow control, the time, and the last `StartAll`'s count.
    fn run_steps(thread_count: u32, steps: &[Step]) -> (FlowControl, Timestamp, u32) {
        let mut flow = FlowControl::new(thread_count);
        let mut now = Timestamp::from_micros(1 << 50);
        let mut start_count = 0;
        for step in steps {
            match *step {
                Step::StartAll(weight) => {
                    start_count = 0;
                    while flow.next_start_at() <= now {
                        flow.record_start(weight, now);
                        start_count += 1;
                    }
                }
                Step::Start(count) => (0..count).for_each(|_| flow.record_start(1, now)),
                Step::Finish(count) => (0..count).for_each(|_| flow.record_outcome(1)),
                Step::Publish(count, kind) => {
                    (0..count).for_each(|_| flow.record_publish(kind, now))
                }
                Step::Idle => flow.record_idle(),
                Step::WaitMillis(millis) => now = now + Duration::from_millis(millis),
            }
        }
        (flow, now, start_count)
    }

    #[test]
    fn outcomes_and_time_let_more_requests_start() {
        use Step::{Finish, StartAll, WaitMillis};
        for (thread_count, steps, expected) in [
            (1, &[StartAll(1)][..], 65),
            (5, &[StartAll(1)], 321),
            (1, &[StartAll(4)], 17),
            (1, &[StartAll(1), StartAll(1)], 0),
            (1, &[StartAll(1), Finish(10), StartAll(1)], 10),
            (1, &[StartAll(1), WaitMillis(2), StartAll(1)], 16),
            (1, &[StartAll(1), WaitMillis(60_000), StartAll(1)], 65),
            (1, &[StartAll(1), WaitMillis(8), Finish(65), StartAll(1)], 65),
        ] {
            assert_eq!(run_steps(thread_count, steps).2, expected, "{thread_count} {steps:?}");
        }
    }

    #[test]
    fn publishers_wait_only_for_requests_that_can_start() {
        use EnqueueResult::{Batched, Buffered, Stored};
        use Step::{Idle, Publish, Start, WaitMillis};
        for (steps, expected) in [
            (&[Publish(256, Buffered)][..], true),
            (&[Publish(257, Buffered)], false),
            (&[Publish(129, Stored)], false),
            (&[Publish(10_000, Batched)], true),
            (&[Publish(300, Buffered), Start(43)], false),
            (&[Publish(300, Buffered), Start(44)], true),
            (&[Publish(300, Buffered), WaitMillis(25)], false),
            (&[Publish(300, Buffered), WaitMillis(88)], true),
            (&[Publish(10_000, Buffered), Idle], true),
            (&[Publish(10_000, Buffered), Start(2048 - 256)], true),
        ] {
            let (flow, now, _) = run_steps(1, steps);
            assert_eq!(flow.admits_publishes(now), expected, "{steps:?}");
        }
    }
}
