//! Calls at a constant rate, and their latencies.

use std::fmt;
use std::ops::Range;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use tokio::task::{JoinSet, spawn_blocking};

use crate::arrivals::ArrivalTracker;

pub(crate) const CALLS_PER_SECOND: usize = 200;

/// The start and return times of one call.
pub(crate) struct TimedCall {
    number: usize,
    started_at: Instant,
    returned_at: Instant,
}

/// Starts `call` for each of `numbers` at [`CALLS_PER_SECOND`]. A thread outside the runtime keeps
/// the schedule and waits for no call, so that a stall cannot delay the calls that would measure
/// it.
pub(crate) async fn call_at_constant_rate<F>(
    numbers: Range<usize>,
    call: impl Fn(usize) -> F + Send + 'static,
) -> Result<Vec<TimedCall>>
where
    F: Future<Output = Result<()>> + Send + 'static,
{
    let start_calls = move || {
        let mut due = Instant::now();
        let mut tasks = JoinSet::new();
        let mut calls = Vec::new();
        for number in numbers {
            due += Duration::from_secs(1) / CALLS_PER_SECOND as u32;
            std::thread::sleep(due.saturating_duration_since(Instant::now()));
            let started_at = Instant::now();
            let call = call(number);
            tasks.spawn(async move {
                call.await.map(|()| TimedCall { number, started_at, returned_at: Instant::now() })
            });
            // A finished task holds its memory until it is joined.
            while let Some(result) = tasks.try_join_next() {
                calls.push(result??);
            }
        }
        anyhow::Ok((tasks, calls))
    };
    let (tasks, calls) = spawn_blocking(start_calls).await??;
    calls.into_iter().map(Ok).chain(tasks.join_all().await).collect()
}

/// The median and the 99th percentile of some durations.
pub(crate) struct Latency {
    pub(crate) p50: Duration,
    pub(crate) p99: Duration,
}

impl Latency {
    pub(crate) fn to_return(calls: &[TimedCall]) -> Self {
        Self::from_durations(calls.iter().map(|call| call.returned_at - call.started_at).collect())
    }

    /// Computes the latency from each call to the arrival of the delivery with its number.
    pub(crate) fn to_arrival(calls: &[TimedCall], tracker: &ArrivalTracker) -> Result<Self> {
        let times =
            calls.iter().map(|call| Some(tracker.get_arrival_time(call.number)? - call.started_at));
        times.collect::<Option<_>>().map(Self::from_durations).context("an event is lost")
    }

    fn from_durations(mut times: Vec<Duration>) -> Self {
        times.sort_unstable();
        let [p50, p99] = [50, 99].map(|rank| times[(times.len() * rank).div_ceil(100) - 1]);
        Self { p50, p99 }
    }
}

impl fmt::Display for Latency {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [p50, p99] = [self.p50, self.p99].map(|time| time.as_secs_f64() * 1e3);
        write!(f, "p50 {p50:.2} ms, p99 {p99:.2} ms")
    }
}
