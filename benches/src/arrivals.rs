//! Which deliveries have arrived, and when.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};

/// Longer than an attempt's deadline, and shorter than the first retry.
const STALL_TIMEOUT: Duration = Duration::from_secs(20);
const POLL_INTERVAL: Duration = Duration::from_millis(10);

pub(crate) struct ArrivalTracker {
    started_at: Instant,
    /// For each delivery, nanoseconds from `origin` to its first arrival; zero until then.
    arrivals: Vec<AtomicU64>,
    arrived: AtomicUsize,
    duplicates: AtomicUsize,
    connections: AtomicUsize,
    first_error: OnceLock<String>,
}

impl ArrivalTracker {
    pub(crate) fn new(deliveries: usize) -> Self {
        Self {
            started_at: Instant::now(),
            arrivals: (0..deliveries).map(|_| AtomicU64::new(0)).collect(),
            arrived: AtomicUsize::new(0),
            duplicates: AtomicUsize::new(0),
            connections: AtomicUsize::new(0),
            first_error: OnceLock::new(),
        }
    }

    pub(crate) fn record(&self, delivery: usize) {
        let nanos = (self.started_at.elapsed().as_nanos() as u64).max(1);
        let first = self.arrivals[delivery]
            .compare_exchange(0, nanos, Ordering::Relaxed, Ordering::Relaxed)
            .is_ok();
        let count = if first { &self.arrived } else { &self.duplicates };
        count.fetch_add(1, Ordering::Release);
    }

    pub(crate) fn record_connection(&self) {
        self.connections.fetch_add(1, Ordering::Relaxed);
    }

    pub(crate) fn get_connection_count(&self) -> usize {
        self.connections.load(Ordering::Relaxed)
    }

    /// Fails the run because of an invalid request. Only the first `error` is kept.
    pub(crate) fn record_error(&self, error: &anyhow::Error) {
        self.first_error.get_or_init(|| format!("{error:#}"));
    }

    pub(crate) fn get_arrival_time(&self, delivery: usize) -> Option<Instant> {
        let nanos = self.arrivals[delivery].load(Ordering::Relaxed);
        (nanos > 0).then(|| self.started_at + Duration::from_nanos(nanos))
    }

    pub(crate) fn get_arrival_count(&self) -> usize {
        self.arrived.load(Ordering::Acquire)
    }

    pub(crate) fn get_duplicate_count(&self) -> usize {
        self.duplicates.load(Ordering::Relaxed)
    }

    /// Waits until every delivery has arrived, and returns the time of the last arrival.
    pub(crate) async fn wait_for_last_arrival(&self) -> Result<Instant> {
        let expected = self.arrivals.len();
        let mut arrived = 0;
        let mut progress_at = Instant::now();
        while arrived < expected {
            tokio::time::sleep(POLL_INTERVAL).await;
            let before = std::mem::replace(&mut arrived, self.get_arrival_count());
            if let Some(first_error) = self.first_error.get() {
                bail!("the receiver rejected a request: {first_error}");
            }
            if arrived > before {
                progress_at = Instant::now();
            }
            ensure!(
                progress_at.elapsed() < STALL_TIMEOUT,
                "{arrived} of {expected} deliveries arrived, then none for {STALL_TIMEOUT:?}"
            );
        }
        Ok((0..expected)
            .filter_map(|delivery| self.get_arrival_time(delivery))
            .max()
            .unwrap_or(self.started_at))
    }
}
