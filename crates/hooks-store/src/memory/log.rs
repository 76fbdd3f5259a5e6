//! One event log of the in-memory store.

use std::collections::VecDeque;
use std::sync::Arc;

use foldhash::HashMap;
use hooks_core::log::{AggregateId, Entry, LoggedEvent};

use crate::{LogPage, LogRead, Result};

#[derive(Default)]
pub(super) struct MemoryLog {
    truncated: u64,
    entries: VecDeque<Arc<Entry>>,
    by_aggregate: HashMap<AggregateId, VecDeque<u64>>,
}

impl MemoryLog {
    pub(super) fn last_sequence_number(&self) -> u64 {
        self.truncated + self.entries.len() as u64
    }

    pub(super) fn push(&mut self, entry: &Arc<Entry>) {
        self.entries.push_back(entry.clone());
        if let Some(aggregate) = &entry.aggregate {
            let sequence = self.last_sequence_number();
            self.by_aggregate.entry(aggregate.clone()).or_default().push_back(sequence);
        }
    }

    /// Removes up to `limit` events with sequence numbers below `before`, and returns their number.
    pub(super) fn truncate(&mut self, before: u64, limit: usize) -> usize {
        let end = before.min(self.last_sequence_number() + 1);
        let count = (self.truncated + 1..end).take(limit).count();
        for _ in 0..count {
            self.pop();
        }
        count
    }

    fn pop(&mut self) {
        self.truncated += 1;
        if let Some(entry) = self.entries.pop_front()
            && let Some(aggregate) = &entry.aggregate
            && let Some(sequences) = self.by_aggregate.get_mut(aggregate)
        {
            sequences.pop_front();
            if sequences.is_empty() {
                self.by_aggregate.remove(aggregate);
            }
        }
    }

    pub(super) fn read_page(&self, read: &LogRead) -> Result<LogPage> {
        let get_event = |sequence: u64| {
            let entry = &self.entries[(sequence - self.truncated - 1) as usize];
            Ok(LoggedEvent::new(read.log.clone(), sequence, entry.clone()))
        };
        let events: Result<_> = match read.aggregate.as_ref().map(|id| self.by_aggregate.get(id)) {
            None => read.collect_page(
                (read.from.max(self.truncated + 1)..=self.last_sequence_number()).map(get_event),
            ),
            Some(None) => Ok(Vec::new()),
            Some(Some(sequences)) => {
                let start = sequences.partition_point(|sequence| *sequence < read.from);
                read.collect_page(sequences.range(start..).copied().map(get_event))
            }
        };
        Ok(LogPage {
            events: events?,
            truncated: self.truncated,
            last: self.last_sequence_number(),
        })
    }
}
