//! Vector time, which records the causes of an event.

use std::cmp::Ordering;
use std::fmt;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::id::LogId;

/// A counter for each log. The counter of an absent log is 0.
///
/// Times are partially ordered: one is before another if none of its counters is higher. Two times
/// that each have a higher counter are concurrent.
///
/// ```
/// use hooks_core::log::{LogId, VectorTime};
///
/// let left = VectorTime::from_iter([(LogId::new("a")?, 2)]);
/// let right = VectorTime::from_iter([(LogId::new("b")?, 1)]);
/// assert!(left.is_concurrent_with(&right));
/// assert!(left < left.merge(&right));
/// # Ok::<_, hooks_core::InvalidInput>(())
/// ```
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct VectorTime(
    /// Sorted by log and without zeros, so that equal times have equal representations.
    Vec<(LogId, u64)>,
);

impl VectorTime {
    /// Returns the counter of `log`.
    pub fn get(&self, log: &LogId) -> u64 {
        self.find_index(log).map_or(0, |index| self.0[index].1)
    }

    /// Sets the counter of `log` to `counter`.
    pub fn set(&mut self, log: &LogId, counter: u64) {
        match (self.find_index(log), counter) {
            (Ok(index), 0) => drop(self.0.remove(index)),
            (Ok(index), _) => self.0[index].1 = counter,
            (Err(_), 0) => {}
            (Err(index), _) => self.0.insert(index, (log.clone(), counter)),
        }
    }

    /// Raises the counter of `log` to `counter`, if it is lower.
    pub fn advance(&mut self, log: &LogId, counter: u64) {
        if counter > self.get(log) {
            self.set(log, counter);
        }
    }

    /// Returns the least upper bound of `self` and `other`: the higher counter for each log.
    #[must_use]
    pub fn merge(&self, other: &Self) -> Self {
        let mut merged = self.clone();
        for (log, counter) in other.iter() {
            merged.advance(log, counter);
        }
        merged
    }

    /// Returns whether `self` and `other` differ, and neither is before the other.
    pub fn is_concurrent_with(&self, other: &Self) -> bool {
        self.partial_cmp(other).is_none()
    }

    /// Returns the nonzero counters, in order of log.
    pub fn iter(&self) -> impl Iterator<Item = (&LogId, u64)> {
        self.0.iter().map(|(log, counter)| (log, *counter))
    }

    fn find_index(&self, log: &LogId) -> Result<usize, usize> {
        self.0.binary_search_by(|(other, _)| other.cmp(log))
    }

    fn is_within(&self, other: &Self) -> bool {
        self.iter().all(|(log, counter)| counter <= other.get(log))
    }
}

impl PartialOrd for VectorTime {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        match (self.is_within(other), other.is_within(self)) {
            (true, true) => Some(Ordering::Equal),
            (true, false) => Some(Ordering::Less),
            (false, true) => Some(Ordering::Greater),
            (false, false) => None,
        }
    }
}

/// Keeps the highest counter for each log.
impl FromIterator<(LogId, u64)> for VectorTime {
    fn from_iter<I: IntoIterator<Item = (LogId, u64)>>(counters: I) -> Self {
        let mut time = Self::default();
        for (log, counter) in counters {
            time.advance(&log, counter);
        }
        time
    }
}

impl Serialize for VectorTime {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.0.serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for VectorTime {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Vec::deserialize(deserializer).map(Self::from_iter)
    }
}

impl fmt::Debug for VectorTime {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_map().entries(self.iter()).finish()
    }
}
