//! The figures of a run, and the line that prints them.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use hyper::StatusCode;

/// The result of [`Workload::run`](crate::Workload::run). `Display` prints its figures on one line,
/// without the violation.
#[derive(Debug)]
pub struct Report {
    /// The server's peak resident memory, which includes the set-up.
    pub peak_memory_bytes: u64,
    /// The violated guarantee that ended the run. The figures then cover the time up to it.
    pub violation: Option<String>,
    pub(crate) baseline: QuietFigures,
    pub(crate) contended: QuietFigures,
    pub(crate) set_up: NoisyFigures,
    pub(crate) noisy: NoisyFigures,
    /// The duration of the contended phase.
    pub(crate) duration: Duration,
}

impl fmt::Display for Report {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { baseline, contended, set_up, noisy, duration, .. } = self;
        write!(
            formatter,
            "quiet p50/p99 ms: publish {} (baseline {}), delivery {} (baseline {}), {} events",
            contended.publish,
            baseline.publish,
            contended.delivery,
            baseline.delivery,
            contended.event_count
        )?;
        if contended.unaccepted_count > 0 {
            write!(formatter, ", {} not accepted", contended.unaccepted_count)?;
        }
        if !duration.is_zero() {
            let seconds = duration.as_secs_f64();
            write!(
                formatter,
                "; noisy for {seconds:.1} s: {:.1} events/s, {:.0} deliveries/s, slowest call {} \
                 ms, statuses [{}]",
                noisy.accepted_count as f64 / seconds,
                noisy.delivered_count as f64 / seconds,
                noisy.max_call_duration.as_millis(),
                noisy.format_statuses()
            )?;
        }
        if set_up.status_counts.keys().any(|status| !status.is_success()) {
            write!(formatter, "; set-up statuses [{}]", set_up.format_statuses())?;
        }
        write!(formatter, "; peak {:.0} MB", self.peak_memory_bytes as f64 / 1e6)
    }
}

/// The quiet tenant's figures in one phase.
#[derive(Debug)]
pub(crate) struct QuietFigures {
    /// From the start of a publish to its 202.
    pub(crate) publish: Percentiles,
    /// From the start of a publish to the event's arrival.
    pub(crate) delivery: Percentiles,
    pub(crate) event_count: usize,
    pub(crate) unaccepted_count: usize,
}

/// The figures of all noisy tenants together, in one phase.
#[derive(Debug, Default)]
pub(crate) struct NoisyFigures {
    pub(crate) accepted_count: usize,
    pub(crate) delivered_count: usize,
    /// The statuses of responses, and of the rejected messages within batches.
    status_counts: BTreeMap<StatusCode, usize>,
    max_call_duration: Duration,
}

impl NoisyFigures {
    pub(crate) fn record_call(&mut self, status: StatusCode, duration: Duration) {
        self.count_status(status);
        self.max_call_duration = self.max_call_duration.max(duration);
    }

    pub(crate) fn count_status(&mut self, status: StatusCode) {
        *self.status_counts.entry(status).or_default() += 1;
    }

    pub(crate) fn has_success(&self) -> bool {
        self.status_counts.keys().any(StatusCode::is_success)
    }

    fn format_statuses(&self) -> String {
        let counts = self.status_counts.iter();
        let counts = counts.map(|(status, count)| format!("{}: {count}", status.as_u16()));
        counts.collect::<Vec<_>>().join(", ")
    }
}

/// The median and the 99th percentile. One that falls on an unfinished operation is `None`, and is
/// printed as `never`.
#[derive(Debug)]
pub(crate) struct Percentiles([Option<Duration>; 2]);

impl Percentiles {
    /// Ranks each `None`, an operation that did not finish, above every finished one.
    pub(crate) fn compute(latencies: impl Iterator<Item = Option<Duration>>) -> Self {
        let mut latencies: Vec<_> = latencies.collect();
        latencies.sort_unstable_by_key(|latency| latency.unwrap_or(Duration::MAX));
        Self([50, 99].map(|percent| {
            let rank = (latencies.len() * percent).div_ceil(100);
            latencies[rank.checked_sub(1)?]
        }))
    }
}

impl fmt::Display for Percentiles {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [median, p99] = self.0.map(|latency| match latency {
            Some(latency) => format!("{:.1}", latency.as_secs_f64() * 1e3),
            None => "never".to_owned(),
        });
        write!(formatter, "{median}/{p99}")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn unfinished_operations_rank_above_finished_ones() {
        for (finished_count, unfinished_count, expected) in [
            (100, 0, "50.0/99.0"),
            (99, 1, "50.0/99.0"),
            (98, 2, "50.0/never"),
            (1, 0, "1.0/1.0"),
            (0, 0, "never/never"),
        ] {
            let finished = (1..=finished_count).map(|millis| Some(Duration::from_millis(millis)));
            let latencies = std::iter::repeat_n(None, unfinished_count).chain(finished.rev());
            assert_eq!(Percentiles::compute(latencies).to_string(), expected);
        }
    }
}
