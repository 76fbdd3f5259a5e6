//! Reads one log in order, one page at a time.

use std::collections::BTreeSet;

use hooks_core::log::{AggregateId, LogId, LoggedEvent};
use hooks_store::{LogPage, LogRead};
use tokio::sync::{broadcast, mpsc};

use crate::{Error, Log, Result};

const MAX_PAGE_EVENTS: usize = 512;
const MAX_PAGE_BYTES: usize = 1 << 20;

/// Events that were read together.
#[derive(Debug)]
pub(crate) struct EventPage {
    pub(crate) events: Vec<LoggedEvent>,
    /// The log and the last sequence number that was scanned, including unselected events.
    pub(crate) read_position: Option<(LogId, u64)>,
}

/// The part of a log that a source selects.
#[derive(Clone, Debug, Default)]
pub(crate) struct LogSelection {
    /// The first sequence number, or `None` for the oldest event that remains.
    pub(crate) from: Option<u64>,
    pub(crate) aggregate: Option<AggregateId>,
}

impl LogSelection {
    fn matches(&self, event: &LoggedEvent) -> bool {
        self.from <= Some(event.sequence())
            && (self.aggregate.is_none() || self.aggregate.as_ref() == event.aggregate())
    }
}

/// Reads the union of a source's selections of one log in a single scan, which keeps them in order.
#[derive(Clone, Debug)]
pub(crate) struct LogReader {
    pub(crate) log: Log,
    pub(crate) selections: Vec<LogSelection>,
    pub(crate) is_following: bool,
}

impl LogReader {
    /// Returns the lowest selected sequence number, or `None` to start at the oldest event.
    pub(crate) fn get_start_sequence(&self) -> Option<u64> {
        self.selections.iter().map(|selection| selection.from).min().flatten()
    }

    /// Excludes the events before `sequence`.
    pub(crate) fn skip_to(&mut self, sequence: u64) {
        for selection in &mut self.selections {
            selection.from = selection.from.max(Some(sequence));
        }
    }

    /// Returns the selected aggregates, or `None` if all are selected.
    pub(crate) fn get_aggregates(&self) -> Option<BTreeSet<AggregateId>> {
        self.selections.iter().map(|selection| selection.aggregate.clone()).collect()
    }

    /// Sends to `pages` until the end of the log, or until the receiver is dropped.
    pub(crate) async fn send_pages(self, pages: &mpsc::Sender<Result<EventPage>>) -> Result<()> {
        let mut next_sequence = self.get_start_sequence().map(|start| start.max(1));
        let mut end_sequence = u64::MAX;
        // Reserves capacity first, so that nothing is read for a consumer that has stopped.
        while let Ok(permit) = pages.reserve().await {
            // Subscribes before the read, so that no append can be missed between the two.
            let appended = self.log.streams.appended.subscribe();
            let LogPage { mut events, truncated, last } = self.read_page(next_sequence).await?;
            if !self.is_following {
                end_sequence = end_sequence.min(last);
            }
            let from = next_sequence.unwrap_or(truncated + 1);
            let scanned_to = events.last().map_or(last, LoggedEvent::sequence).min(end_sequence);
            events.retain(|event| event.sequence() <= end_sequence && self.is_selected(event));
            if scanned_to >= from {
                permit.send(Ok(EventPage {
                    events,
                    read_position: Some((self.log.id().clone(), scanned_to)),
                }));
            } else {
                drop(permit);
            }
            next_sequence = Some(from.max(scanned_to + 1));
            if scanned_to >= end_sequence {
                break;
            }
            if scanned_to >= last {
                self.wait_for_append(appended).await;
            }
        }
        Ok(())
    }

    async fn read_page(&self, from: Option<u64>) -> Result<LogPage> {
        let log = self.log.id().clone();
        // The store filters by at most one aggregate. With several, `is_selected` does.
        let aggregate = match self.get_aggregates() {
            Some(mut aggregates) if aggregates.len() == 1 => aggregates.pop_first(),
            _ => None,
        };
        let read = LogRead {
            log,
            from: from.unwrap_or(0),
            aggregate,
            limit: MAX_PAGE_EVENTS,
            bytes: MAX_PAGE_BYTES,
        };
        let page = self.log.streams.store.event_log()?.read_log(&read).await?;
        match from {
            Some(expected) if expected <= page.truncated => {
                Err(Error::Truncated { log: read.log, expected, first: page.truncated + 1 })
            }
            _ => Ok(page),
        }
    }

    fn is_selected(&self, event: &LoggedEvent) -> bool {
        self.selections.iter().any(|selection| selection.matches(event))
    }

    /// Waits until this node appends to the log, or until the next poll for other nodes' appends.
    async fn wait_for_append(&self, mut appended: broadcast::Receiver<LogId>) {
        let streams = &self.log.streams;
        // An error means that notifications were missed, which also requires a read.
        let local_append =
            async { while appended.recv().await.is_ok_and(|id| id != *self.log.id()) {} };
        tokio::select! {
            () = local_append => {}
            () = streams.clock.sleep(streams.poll_interval) => {}
        }
    }
}
