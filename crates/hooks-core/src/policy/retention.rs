//! Decides what to remove: expired events, expired statistics and erased payloads.
//!
//! Nothing is written for retention when an event is published or a delivery ends. Instead a pruner
//! scans the events in order of id, which is order of age. A [`PrunePlan`] records, for each
//! segment of ids, the earliest time at which an event that a scan kept can have ended. An event
//! that is unfinished now cannot expire for a whole retention period, so a backlog is not scanned
//! again for that long.

use std::ops::Range;
use std::time::Duration;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::{Event, EventId, Period, Timestamp};

const MAX_SEGMENTS: usize = 32;
/// The longest delay that is added to a scan, so that it also removes neighbouring events.
const MAX_SCAN_DELAY: Duration = Duration::from_hours(24);

/// Empties the payload of `event`, and sets its `erased_at` to `now` unless that is set.
pub fn erase_payload(event: &mut Event, now: Timestamp) {
    event.payload = Bytes::new();
    event.erased_at.get_or_insert(now);
}

/// Returns the start of the oldest `period` whose statistics are still kept at `now`.
pub fn get_oldest_period_start(period: Period, now: Timestamp) -> Timestamp {
    let retention = match period {
        Period::Minute => Duration::from_hours(24),
        Period::Hour => Duration::from_hours(31 * 24),
    };
    period.start_of(now - retention)
}

/// Returns the start of each `period` from `since` to `now` whose statistics are still kept.
pub fn list_period_starts(period: Period, since: Timestamp, now: Timestamp) -> Vec<Timestamp> {
    let first = period.start_of(since).max(get_oldest_period_start(period, now));
    let starts = (first.as_secs()..=now.as_secs()).step_by(period as usize);
    starts.map(|seconds| Timestamp::from_micros(seconds * 1_000_000)).collect()
}

/// The current time, and the values that a pruner derives from it and the retention.
#[derive(Clone, Copy, Debug)]
pub struct PruneTime {
    now: Timestamp,
    /// Events that ended at or before this time have expired.
    pub cutoff: Timestamp,
    /// The interval between checks for newly expired events.
    pub poll_interval: Duration,
}

impl PruneTime {
    /// Derives the values at `now` for a store that keeps events for `retention`.
    pub fn new(now: Timestamp, retention: Duration) -> Self {
        let poll_interval = (retention / 16).clamp(Duration::from_secs(1), Duration::from_secs(60));
        Self { now, cutoff: now - retention, poll_interval }
    }

    /// No event with this id or a higher one can have expired.
    fn cutoff_id(self) -> EventId {
        EventId::first_at(self.cutoff)
    }
}

/// A partition of all event ids into segments, each with the time of its next scan.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(transparent)]
pub struct PrunePlan {
    segments: Vec<Segment>,
}

/// The ids from `from` to the start of the next segment.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
struct Segment {
    from: u128,
    /// The cutoff at which to scan again. Unlike a clock time, it stays valid if retention changes.
    due: Timestamp,
}

impl Segment {
    fn get_time_until_due(self, time: PruneTime) -> Duration {
        // Only a clock that was far ahead can have written such a value.
        if self.due > time.now + 2 * MAX_SCAN_DELAY {
            return Duration::ZERO;
        }
        self.due.since(time.cutoff)
    }
}

impl Default for PrunePlan {
    fn default() -> Self {
        Self { segments: vec![Segment::default()] }
    }
}

impl PrunePlan {
    /// Returns the ids to scan at `time`, or `None` if no segment is due. The range may be empty.
    pub fn get_next_range(&self, time: PruneTime) -> Option<Range<EventId>> {
        let (index, segment) = (self.segments.iter().enumerate())
            .filter(|(_, segment)| segment.get_time_until_due(time).is_zero())
            .min_by_key(|(_, segment)| segment.due)?;
        Some(EventId(segment.from)..self.get_segment_end(index).min(time.cutoff_id()))
    }

    /// Records a scan of `scanned`, a prefix of the result of
    /// [`get_next_range`](Self::get_next_range). `earliest_end` is the earliest end time among the
    /// events that the scan kept.
    pub fn record_scan(
        &mut self,
        scanned: Range<EventId>,
        earliest_end: Option<Timestamp>,
        time: PruneTime,
    ) {
        let Some(index) = self.segments.iter().position(|segment| segment.from == scanned.start.0)
        else {
            return;
        };
        let next_poll = time.cutoff + time.poll_interval;
        if scanned.is_empty() {
            self.segments[index].due = next_poll;
            return;
        }
        if scanned.end < self.get_segment_end(index) {
            // Split off the remainder, which is still due if the scan stopped at its batch size.
            let is_still_due = scanned.end < time.cutoff_id();
            let due = if is_still_due { self.segments[index].due } else { next_poll };
            self.segments.insert(index + 1, Segment { from: scanned.end.0, due });
        }
        // An empty segment is scanned again too: an event with an old id can be committed late.
        let end = earliest_end.map_or(time.now, |end| end.min(time.now));
        // The delay grows with the events' age, so scans become rare however short the retention.
        let delay = (end.since(scanned.end.time()) / 2).clamp(time.poll_interval, MAX_SCAN_DELAY);
        self.segments[index].due = end + delay;
        while self.segments.len() > MAX_SEGMENTS
            && let Some(index) = self.find_segments_to_merge(time)
        {
            let second = self.segments.remove(index + 1);
            self.segments[index].due = self.segments[index].due.min(second.due);
        }
    }

    fn get_segment_end(&self, index: usize) -> EventId {
        EventId(self.segments.get(index + 1).map_or(u128::MAX, |next| next.from))
    }

    /// Returns the index of the first of the two adjacent segments whose times until due have the
    /// lowest ratio. A due segment never merges with one that is not, which would undo a scan.
    fn find_segments_to_merge(&self, time: PruneTime) -> Option<usize> {
        let ratios = self.segments.windows(2).enumerate().filter_map(|(index, pair)| {
            let first = pair[0].get_time_until_due(time).as_micros();
            let second = pair[1].get_time_until_due(time).as_micros();
            if (first == 0) != (second == 0) {
                return None;
            }
            Some((1000 * first.max(second) / first.min(second).max(1), index))
        });
        ratios.min().map(|(_, index)| index)
    }
}
