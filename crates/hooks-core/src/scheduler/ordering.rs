//! The order of an ordered endpoint's deliveries: one sequence for each ordering key.
//!
//! Publishers append every delivery to the ready queue, whatever its key, and take no lock. The
//! lease owner, who is the only one to add to [blocked queues](QueueKind::Blocked), sorts them out.
//! It reads the ready queue in order, and keeps in memory what it can send soon. A delivery that
//! must wait, behind a retry or behind more of its key than fits in memory, moves to the blocked
//! queue of its key, once. No later read of the ready queue sees it, even after a takeover.
//!
//! ```text
//!  ready queue ---- key is free ----------------> buffer ---> one request for each key
//!       |                                           ^                  |
//!       | key must wait                             | in pages         | retry
//!       v                                           |                  |
//!  blocked queue of the key ------------------------+                  |
//!       |       ^------------------------------------------------------+
//!       v
//!  its head is also in the scheduled queue, which wakes the key when that is due
//! ```
//!
//! A key has a [state](super::key_states) only while it has deliveries in memory or a page to read.
//! So memory depends neither on the number of keys nor on the length of a queue. For any other key
//! the owner *probes*: it reads the head of the blocked queue. [`super::ordered_reads`] has the
//! reads.
//!
//! # Invariants
//!
//! A delivery keeps its sequence number in both queues, and a key's deliveries may be spread over
//! both in any way, for example after a crash.
//!
//! 1. **Nothing in the store precedes what is sent.** A buffered delivery is below the cursor of the
//!    ready queue, and below that of its key's blocked queue. Lowering a cursor evicts the rest.
//! 2. **A key has one request in flight,** with its earliest buffered deliveries. A batch has one
//!    key, so a failing key never makes another key's request fail.
//! 3. **A request that leaves a delivery unfinished blocks it,** which lowers the key's cursor. The
//!    next delivery of a key needs no settlement before it is sent, only an outcome.
//! 4. **No blocked queue is forgotten.** The store lowers the scheduled watermark for each new head,
//!    and dropping a key's state lowers the scheduled cursor to its head.

use super::buffer::LoadedDelivery;
use super::endpoint_state::EndpointState;
use super::job::Job;
use super::key_states::{BlockedCursor, KeyState, KeyStates};
use super::results::ResultBuffer;
use super::window::is_failing;
use crate::queue::{QueueKey, QueueKind, QueuedDelivery, Settlement, Transition, min_option};
use crate::{OrderingKeyHash, Timestamp};

/// This many requests of keys that are known to fail do not count against the window. So a key
/// whose requests hang does not stop the others, however small the window is.
const MAX_REQUESTS_BESIDE_WINDOW: u32 = 4;

/// The part of an [`EndpointState`] that keeps the order.
#[derive(Debug, Default)]
pub(super) struct OrderingState {
    pub(super) keys: KeyStates,
    /// Whether a delivery with an ordering key was seen under this lease. Until then a backlog
    /// stays in the ready queue, because it delays no other sequence.
    pub(super) has_keys: bool,
    /// The requests in flight that started while the endpoint was ordered.
    pub(super) in_flight: u32,
    /// Those of them whose key had already failed.
    failing_in_flight: u32,
    /// The unsaved settlements that add to a blocked queue.
    pub(super) entering_count: usize,
    /// Whether blocked queues may be left, which an endpoint that is not ordered must empty.
    pub(super) may_have_blocked: bool,

    /// The rest of the last page of the ready queue, which starts with a key that needs a probe.
    pub(super) unprobed: Vec<QueuedDelivery>,
    /// The number of deliveries of the last page of the ready queue that were blocked.
    pub(super) last_blocked_count: usize,
    /// The first unread key of the ready queue when the read in progress started.
    pub(super) unread_at_start: Option<QueueKey>,
    /// Where the search of the ready queue for a delivery with an ordering key continues.
    pub(super) search_cursor: Option<QueueKey>,
    pub(super) searched_at: Timestamp,
    /// Whether the read of the ready queue in progress is part of that search.
    pub(super) is_searching: bool,
}

impl EndpointState {
    pub(super) fn update_key(&mut self, key: OrderingKeyHash, change: impl FnOnce(&mut KeyState)) {
        if let Some(position) = self.ordering.keys.update(key, change) {
            self.scheduled.lower_cursor(QueueKey::first_at(position));
        }
    }

    /// The number of requests that an ordered endpoint with a closed breaker may have in flight.
    pub(super) fn get_ordered_window(&self) -> u32 {
        let max = self.get_active_route().map_or(1, |route| route.endpoint.config.max_in_flight);
        (self.window + self.ordering.failing_in_flight.min(MAX_REQUESTS_BESIDE_WINDOW)).min(max)
    }

    /// The key whose turn it is to start a request.
    ///
    /// A failing endpoint takes the key that was read last, other than the one that failed last.
    /// So keys that the receiver cannot handle do not keep the breaker open.
    pub(super) fn get_next_key(&self) -> Option<OrderingKeyHash> {
        let sendable = self.ordering.keys.sendable();
        let mut others = sendable.iter().filter(|key| **key != self.health.failing_key);
        let preferred = if is_failing(&self.health) { others.next_back() } else { None };
        preferred.or(sendable.front()).copied()
    }

    pub(super) fn start_key_request(&mut self, job: &Job) {
        let Some(key) = job.ordering_key else { return };
        self.ordering.in_flight += 1;
        self.ordering.failing_in_flight += u32::from(job.has_failing_key);
        self.update_key(key, |state| {
            state.buffered_count -= job.deliveries.len();
            state.is_in_flight = true;
        });
    }

    /// Frees the key of `job`, after its settlements were added. If one of them blocked a delivery,
    /// the key's later ones leave the buffer.
    pub(super) fn end_key_request(
        &mut self,
        job: &Job,
        now: Timestamp,
        results: &mut ResultBuffer,
    ) {
        let Some(key) = job.ordering_key else { return };
        self.ordering.in_flight -= 1;
        self.ordering.failing_in_flight -= u32::from(job.has_failing_key);
        let mut start = 0;
        while let Some(state) = self.ordering.keys.get(key)
            && state.entering_count > 0
            && state.buffered_count > 0
            && let Some(index) = self.ready.find_key(key, start)
            && let Some(&LoadedDelivery { queued, .. }) = self.ready.get(index)
        {
            start = index;
            if self.is_behind_cursor(&queued) {
                self.ready.remove(index);
                self.defer_delivery(queued, now, results);
                self.update_key(key, |state| state.buffered_count -= 1);
            } else {
                start += 1;
            }
        }
        self.update_key(key, |state| state.is_in_flight = false);
    }

    /// Whether `delivery` counts in the state of its key while it is in memory.
    pub(super) fn is_in_sequence(&self, delivery: &QueuedDelivery) -> bool {
        self.is_ordered() && delivery.queue != QueueKind::Scheduled
    }

    /// Whether an earlier delivery with the key of `delivery` may be in the store only.
    pub(super) fn is_behind_cursor(&self, delivery: &QueuedDelivery) -> bool {
        let state = self.ordering.keys.get(delivery.ordering_key);
        state.is_some_and(|state| state.blocks(delivery.key))
    }

    /// Leaves the tracked `delivery` to a later read of its key's blocked queue.
    pub(super) fn defer_delivery(
        &mut self,
        delivery: QueuedDelivery,
        now: Timestamp,
        results: &mut ResultBuffer,
    ) {
        if delivery.queue == QueueKind::Blocked {
            return self.unload_delivery(delivery);
        }
        self.add_settlement(delivery, None, Transition::Block(delivery.state), now, results);
    }

    /// Records a settlement that is about to be queued for saving.
    pub(super) fn record_key_settlement(&mut self, settlement: &Settlement, now: Timestamp) {
        let expected = settlement.expected;
        if let Transition::Block(state) = settlement.transition {
            let blocked = QueuedDelivery { queue: QueueKind::Blocked, state, ..expected };
            self.ordering.entering_count += 1;
            self.update_key(expected.ordering_key, |key| {
                key.entering_count += 1;
                key.lower_cursor(BlockedCursor::at(&blocked, !state.is_awaiting_retry(now)));
            });
        } else if expected.queue == QueueKind::Blocked {
            self.update_key(expected.ordering_key, |key| key.leaving_count += 1);
        }
    }

    /// Records that a settlement was saved, whether or not it applied.
    pub(super) fn handle_key_settled(&mut self, settlement: &Settlement) {
        let expected = settlement.expected;
        let is_ordered = self.is_ordered();
        if let Transition::Block(_) = settlement.transition {
            self.ordering.entering_count -= 1;
            self.update_key(expected.ordering_key, |key| {
                key.entering_count -= 1;
                if !is_ordered && let Some(cursor) = &mut key.cursor {
                    cursor.is_awake = false;
                }
            });
        } else if expected.queue == QueueKind::Blocked {
            self.update_key(expected.ordering_key, |key| key.leaving_count -= 1);
        } else {
            return;
        }
        self.ordering.may_have_blocked = true;
    }

    /// The first key of the ready queue that is neither tracked nor known to be empty.
    pub(super) fn get_first_unread_key(&self) -> Option<QueueKey> {
        min_option(self.ready.cursor, self.ordering.unprobed.first().map(|delivery| delivery.key))
    }

    /// Evicts the buffered deliveries that an unread one of the ready queue may precede.
    pub(super) fn unload_if_out_of_order(&mut self) {
        while let Some((cursor, last)) = self.ready.cursor.zip(self.ready.back())
            && cursor < last.queued.key
            && self.is_ordered()
            && let Some(LoadedDelivery { queued, .. }) = self.ready.pop_back()
        {
            self.unload_delivery(queued);
            self.update_key(queued.ordering_key, |state| state.buffered_count -= 1);
        }
    }

    pub(super) fn unload_unprobed(&mut self) {
        self.ready.cursor = self.get_first_unread_key();
        self.ordering.unprobed = Vec::new();
    }

    /// Resets the keys after all unsent deliveries were unloaded.
    pub(super) fn unload_keys(&mut self) {
        self.unload_unprobed();
        for key in self.ordering.keys.list_keys() {
            self.update_key(key, |state| {
                state.loading_count = 0;
                state.buffered_count = 0;
                // A key that gets a new head goes on to read it, since no rescan has seen its wait.
                let gets_new_head = state.is_in_flight || state.leaving_count > 0;
                if !gets_new_head && let Some(cursor) = &mut state.cursor {
                    cursor.is_awake = false;
                }
            });
        }
    }

    /// Whether the endpoint is not ordered, and must look for blocked deliveries to move or end.
    pub(super) fn must_empty_blocked_queues(&self, now: Timestamp) -> bool {
        self.ordering.may_have_blocked
            && !self.is_ordered()
            && (self.get_active_route().is_some() || self.get_purge_reason(now).is_some())
    }
}
