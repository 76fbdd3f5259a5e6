//! The events of a log.

use std::fmt;
use std::sync::Arc;

use bytes::Bytes;

use super::id::{AggregateId, EmitterId, LogId};
use super::vector_time::VectorTime;
use crate::Timestamp;

/// The stored part of a log event: everything except its log and its sequence number.
#[derive(Clone, PartialEq, Eq)]
pub struct Entry {
    /// The event's content, which the log does not interpret.
    pub payload: Bytes,
    /// The writer of the event.
    pub emitter: EmitterId,
    /// The entity that the event is about, if any.
    pub aggregate: Option<AggregateId>,
    /// The time at which the event was written, by its writer's clock.
    pub system_time: Timestamp,
    /// The vector time of the event that this one was derived from; empty if there is none.
    pub cause: VectorTime,
    /// The processors that the event passed through, first to last.
    pub processors: Vec<EmitterId>,
}

/// Omits the payload, which may be large or private.
impl fmt::Debug for Entry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Entry")
            .field("payload_bytes", &self.payload.len())
            .field("emitter", &self.emitter)
            .field("aggregate", &self.aggregate)
            .field("system_time", &self.system_time)
            .field("cause", &self.cause)
            .field("processors", &self.processors)
            .finish()
    }
}

/// An event in a log. Clones are cheap.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LoggedEvent {
    log: LogId,
    sequence: u64,
    entry: Arc<Entry>,
}

impl LoggedEvent {
    /// Creates the event that `entry` is at the sequence number `sequence` of `log`.
    pub fn new(log: LogId, sequence: u64, entry: Arc<Entry>) -> Self {
        Self { log, sequence, entry }
    }

    /// Returns the log that holds the event.
    pub fn log(&self) -> &LogId {
        &self.log
    }

    /// Returns the event's sequence number. Numbers start at 1, have no gaps, and follow commit
    /// order.
    pub fn sequence(&self) -> u64 {
        self.sequence
    }

    /// Returns the event's content.
    pub fn payload(&self) -> &Bytes {
        &self.entry.payload
    }

    /// Returns the writer of the event.
    pub fn emitter(&self) -> &EmitterId {
        &self.entry.emitter
    }

    /// Returns the entity that the event is about, if any.
    pub fn aggregate(&self) -> Option<&AggregateId> {
        self.entry.aggregate.as_ref()
    }

    /// Returns the time at which the event was written, by its writer's clock.
    pub fn system_time(&self) -> Timestamp {
        self.entry.system_time
    }

    /// Returns the vector time of the event's cause, with its own log's counter set to its sequence
    /// number.
    pub fn vector_time(&self) -> VectorTime {
        let mut time = self.entry.cause.clone();
        time.set(&self.log, self.sequence);
        time
    }

    /// Returns the processors that the event passed through, first to last.
    pub fn processors(&self) -> &[EmitterId] {
        &self.entry.processors
    }

    /// Returns whether a reader at `positions` has already read the event.
    ///
    /// Only the counter of the event's own log is compared. The other counters describe its causes,
    /// and reading a cause does not imply reading the event.
    pub fn is_within(&self, positions: &VectorTime) -> bool {
        self.sequence <= positions.get(&self.log)
    }

    /// Returns the entry that `processor` writes at `now` for `payload`, an output of this event.
    pub fn derive(&self, processor: &EmitterId, payload: Bytes, now: Timestamp) -> Entry {
        Entry {
            payload,
            emitter: processor.clone(),
            aggregate: self.entry.aggregate.clone(),
            system_time: now,
            cause: self.vector_time(),
            processors: self.processors().iter().chain([processor]).cloned().collect(),
        }
    }
}
