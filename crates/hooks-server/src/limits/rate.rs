//! Rate limits, as one token bucket for each key.

use std::collections::HashMap;
use std::fmt;
use std::hash::Hash;
use std::time::Duration;

use hooks_dispatch::{Clock, InvalidInput, Timestamp};
use parking_lot::Mutex;

use crate::error::{Error, Result};

/// The size of a bucket with its key and its part of the table.
const BUCKET_BYTES: usize = 96;
const MIN_BUCKET_COUNT: usize = 1024;
const MAX_PERIOD: Duration = Duration::from_hours(365 * 24);

/// A limit of a count in a period. The whole count may be used at once, and it is regained evenly
/// over the period.
///
/// ```
/// use std::time::Duration;
/// use hooks_server::RateLimit;
///
/// let limit = RateLimit::new(1000, Duration::from_secs(10))?;
/// assert_eq!(limit.to_string(), "1000 in 10s");
/// assert!(RateLimit::new(0, Duration::from_secs(10)).is_err());
/// # Ok::<_, hooks_server::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RateLimit {
    pub(crate) count: u32,
    pub(crate) period: Duration,
}

impl RateLimit {
    /// Creates a limit of `count` in `period`. Neither may be zero, and `period` may be a year.
    pub fn new(count: u32, period: Duration) -> Result<Self> {
        let limit = Self { count, period };
        if count == 0 || period.is_zero() || period > MAX_PERIOD {
            let rule = "allow at least 1, in a period of more than zero and at most 365 days";
            return Err(InvalidInput::from_value("rate limit", rule, limit).into());
        }
        Ok(limit)
    }

    fn get_rate_per_second(self) -> f64 {
        f64::from(self.count) / self.period.as_secs_f64()
    }
}

impl fmt::Display for RateLimit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} in {:?}", self.count, self.period)
    }
}

#[derive(Debug)]
pub(super) struct RateLimiter<K> {
    /// What is counted, for error messages.
    subject: &'static str,
    limit: Option<RateLimit>,
    max_bucket_count: usize,
    buckets: Mutex<HashMap<K, Bucket>>,
}

#[derive(Clone, Copy, Debug)]
struct Bucket {
    used: f64,
    updated_at: Timestamp,
}

impl Bucket {
    /// A backward step of the clock counts as no time, so it neither refills nor drains a bucket.
    fn refill(&mut self, limit: RateLimit, now: Timestamp) {
        let regained = now.since(self.updated_at).as_secs_f64() * limit.get_rate_per_second();
        *self = Self { used: (self.used - regained).max(0.0), updated_at: now };
    }
}

impl<K: Eq + Hash> RateLimiter<K> {
    pub(super) fn new(subject: &'static str, limit: Option<RateLimit>, max_bytes: usize) -> Self {
        let max_bucket_count = (max_bytes / BUCKET_BYTES).max(MIN_BUCKET_COUNT);
        Self { subject, limit, max_bucket_count, buckets: Mutex::default() }
    }

    /// Fails if `key` has no count left, and takes nothing.
    pub(super) fn check(&self, key: &K, clock: &dyn Clock) -> Result<()> {
        let Some(limit) = self.limit else { return Ok(()) };
        match self.buckets.lock().get_mut(key) {
            Some(bucket) => self.check_bucket(bucket, limit, 1, clock.now()),
            None => Ok(()),
        }
    }

    /// Takes `count` from the bucket of `key`. A count over the limit needs a full bucket, and
    /// leaves it in debt.
    pub(super) fn take(&self, key: K, count: usize, clock: &dyn Clock) -> Result<()> {
        let Some(limit) = self.limit else { return Ok(()) };
        let mut buckets = self.buckets.lock();
        // Read under the lock, or threads would store their times out of order.
        let now = clock.now();
        if buckets.len() >= self.max_bucket_count {
            evict_buckets(&mut buckets, limit, now);
        }
        let bucket = buckets.entry(key).or_insert(Bucket { used: 0.0, updated_at: now });
        self.check_bucket(bucket, limit, count, now)?;
        bucket.used += count as f64;
        Ok(())
    }

    /// Takes `count` more from the bucket of `key`, for a cost that is known only afterwards.
    pub(super) fn add_debt(&self, key: &K, count: usize) {
        if let Some(bucket) = self.buckets.lock().get_mut(key) {
            bucket.used += count as f64;
        }
    }

    fn check_bucket(
        &self,
        bucket: &mut Bucket,
        limit: RateLimit,
        count: usize,
        now: Timestamp,
    ) -> Result<()> {
        bucket.refill(limit, now);
        let capacity = f64::from(limit.count);
        let missing = bucket.used + (count as f64).min(capacity) - capacity;
        // The tolerance keeps rounding from rejecting a client that waited as long as it was told.
        if missing < 1e-6 {
            return Ok(());
        }
        let retry_after =
            Duration::from_secs((missing / limit.get_rate_per_second()).ceil() as u64);
        Err(Error::RateLimited { subject: self.subject, limit, retry_after })
    }
}

/// Removes at least half of the buckets: those that are least used, and so lose least.
fn evict_buckets<K>(buckets: &mut HashMap<K, Bucket>, limit: RateLimit, now: Timestamp) {
    let mut used = Vec::with_capacity(buckets.len());
    for bucket in buckets.values_mut() {
        bucket.refill(limit, now);
        used.push(bucket.used);
    }
    let (_, median, _) = used.select_nth_unstable_by(buckets.len() / 2, f64::total_cmp);
    buckets.retain(|_, bucket| bucket.used > *median);
}

#[cfg(test)]
mod tests {
    use hooks_dispatch::ManualClock;

    use super::*;

    #[test]
    fn a_flood_of_keys_is_bounded_and_does_not_evict_a_limited_key() {
        let clock = ManualClock::new();
        let limit = RateLimit::new(10, Duration::from_secs(1)).ok();
        let limiter = RateLimiter::new("requests", limit, 0);
        limiter.take(0, 10, &clock).unwrap();
        for key in 1..10 * MIN_BUCKET_COUNT {
            limiter.take(key, 1, &clock).unwrap();
            assert!(limiter.buckets.lock().len() <= MIN_BUCKET_COUNT);
        }
        assert!(limiter.check(&0, &clock).is_err());
    }
}
