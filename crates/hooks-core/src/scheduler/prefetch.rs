//! How deliveries get into an endpoint's buffers: directly from a publisher in this process, or
//! from the store, by a read of the queue and then a load of the events. Either way the buffers
//! hold only a few windows of deliveries, so memory does not grow with the backlog, and each
//! delivery has reserved its part of the [memory budget](super::payloads).

use std::mem;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use super::buffer::{Buffer, EnqueueResult, LoadedDelivery};
use super::endpoint_state::EndpointState;
use super::ordered_reads::Probes;
use super::payloads::{MemoryRequest, PayloadPool};
use super::results::ResultBuffer;
use super::settings::{Map, SchedulerSettings};
use crate::policy::clock_step::restart_delivery_wait;
use crate::queue::{
    LowWatermarks, QueueKey, QueueKind, QueueRead, QueuedDelivery, Transition, min_option,
};
use crate::{EventId, Reason, StoredEvent, TerminalState, Timestamp};

/// The size of a page whose events are not loaded, as in a purge.
pub(super) const METADATA_PAGE_SIZE: usize = 512;

const BUFFERED_WINDOWS: usize = 4;
const MAX_BUFFER_SIZE: usize = 1024;
const BUFFER_BYTES_PER_REQUEST: usize = 16 << 10;
/// A load call is full at this size. It delays all of the worker's other calls.
pub(super) const MAX_BYTES_PER_LOAD: usize = 4 << 20;
/// All endpoints share this many deliveries as a minimum buffer size, with at most 256 for each.
/// An endpoint whose buffer overflows depends on store calls, which a flood of others makes slow.
const SHARED_BUFFER_SIZE: usize = 8192;
const MAX_SHARE_PER_ENDPOINT: usize = 256;
const BUFFER_BYTES_PER_SHARED_DELIVERY: usize = 2 << 10;

/// What a buffer may hold, or what is left of that.
#[derive(Default)]
pub(super) struct BufferCapacity {
    pub(super) deliveries: usize,
    payload_bytes: usize,
}

impl BufferCapacity {
    pub(super) fn is_half_used_by(&self, buffer: &Buffer) -> bool {
        buffer.len() > self.deliveries / 2 || buffer.payload_bytes() > self.payload_bytes / 2
    }

    /// What one load call may add to `buffer`.
    fn get_free_part(&self, buffer: &Buffer) -> Self {
        let free_bytes = self.payload_bytes.saturating_sub(buffer.payload_bytes());
        Self {
            deliveries: self.deliveries.saturating_sub(buffer.len()),
            payload_bytes: free_bytes.min(MAX_BYTES_PER_LOAD),
        }
    }

    /// Removes and returns half of the capacity.
    fn split_half(&mut self) -> Self {
        let half = Self { deliveries: self.deliveries / 2, payload_bytes: self.payload_bytes / 2 };
        self.deliveries -= half.deliveries;
        self.payload_bytes -= half.payload_bytes;
        half
    }

    pub(super) fn is_exhausted(&self) -> bool {
        self.deliveries == 0 || self.payload_bytes == 0
    }

    pub(super) fn deduct(&mut self, delivery: &QueuedDelivery) {
        self.deliveries = self.deliveries.saturating_sub(1);
        self.payload_bytes = self.payload_bytes.saturating_sub(delivery.payload_bytes as usize);
    }
}

impl EndpointState {
    pub(super) fn update_min_buffer_size(&mut self, lease_count: usize) {
        self.min_buffer_size = (SHARED_BUFFER_SIZE / lease_count).min(MAX_SHARE_PER_ENDPOINT);
    }

    /// The capacity of each buffer. It grows with the window, so an endpoint that does not respond
    /// costs little memory. An empty buffer takes one delivery of any size.
    pub(super) fn get_buffer_capacity(&self, settings: &SchedulerSettings) -> BufferCapacity {
        let window = self.window as usize;
        let mut capacity = BufferCapacity {
            deliveries: (BUFFERED_WINDOWS * window).clamp(self.min_buffer_size, MAX_BUFFER_SIZE),
            payload_bytes: (BUFFER_BYTES_PER_REQUEST * window.max(4))
                .max(BUFFER_BYTES_PER_SHARED_DELIVERY * self.min_buffer_size),
        };
        if let Some(batch) = self.get_batch_capacity(settings) {
            capacity.deliveries = capacity.deliveries.max(2 * batch.events);
            capacity.payload_bytes = capacity.payload_bytes.max(2 * batch.bytes);
        }
        if self.ordering.has_keys && self.is_ordered() {
            // Probes make a refill take longer, and some deliveries wait for their key.
            capacity.deliveries *= 2;
        }
        capacity
    }

    /// Buffers a delivery that was routed at `revision`, or else leaves it for a later read.
    pub(super) fn enqueue_published(
        &mut self,
        revision: i64,
        queued: QueuedDelivery,
        event: &Arc<StoredEvent>,
        payloads: &PayloadPool,
        settings: &SchedulerSettings,
    ) -> EnqueueResult {
        self.ordering.has_keys |= !queued.ordering_key.is_none();
        let capacity = self.get_buffer_capacity(settings);
        let fits = self.ready.len() < capacity.deliveries
            && self.ready.payload_bytes() < capacity.payload_bytes
            && !self.ready.has_backlog;
        let can_skip_read = queued.queue == QueueKind::Ready
            // At or below this position, it may have been read, sent and settled already.
            && queued.key.position > self.max_read_position
            // Not `<=`, because a failover can lower the revision.
            && revision == self.revision
            && self.get_active_route().is_some()
            // Another node may have stored an earlier delivery.
            && !self.is_ordered()
            && !self.health.is_open()
            && !self.is_draining;
        let result = if can_skip_read
            && fits
            && let Some(memory) =
                payloads.reserve(&self.create_memory_request(&queued, 0, settings))
            && self.tracked.insert(event.id)
        {
            self.ready.insert(LoadedDelivery::new(queued, event, memory));
            EnqueueResult::Buffered
        } else {
            self.has_read_newest = false;
            let buffer = self.buffer_mut(queued.queue);
            buffer.has_backlog = true;
            buffer.lower_cursor(queued.key);
            EnqueueResult::Stored
        };
        if self.get_batch_capacity(settings).is_some() { EnqueueResult::Batched } else { result }
    }

    pub(super) fn lower_cursors(&mut self, watermarks: LowWatermarks) {
        if let Some(position) = watermarks.ready {
            let key = QueueKey::first_at(position);
            self.ready.lower_cursor(key);
            self.ordering.search_cursor = min_option(self.ordering.search_cursor, Some(key));
            self.has_read_newest = false;
        }
        if let Some(position) = watermarks.scheduled {
            self.scheduled.lower_cursor(QueueKey::first_at(position));
            self.ordering.may_have_blocked |= position == 0;
        }
    }

    /// Whether the endpoint is ordered, and its next delivery is newer than the last lease reply.
    /// That reply may lack an earlier delivery from another node, so the endpoint needs the next.
    pub(super) fn needs_lease_reply(
        &self,
        max_sequence_number: i64,
        settings: &SchedulerSettings,
    ) -> bool {
        self.is_ordered()
            && !self.is_draining
            && self.ready.cursor.is_some_and(|cursor| cursor.position > max_sequence_number)
            && (self.ready.is_empty() || self.ordering.has_keys && self.needs_deliveries(settings))
    }

    /// Whether the breaker is open, and allows no request yet.
    fn is_awaiting_probe(&self, now: Timestamp) -> bool {
        self.health.is_open() && self.health.blocked_until() > now
    }

    /// The pages that the endpoint needs at `now`, in the order to handle them.
    pub(super) fn plan_reads(
        &self,
        now: Timestamp,
        max_sequence_number: i64,
        settings: &SchedulerSettings,
    ) -> impl Iterator<Item = QueueRead> {
        let can_read = !self.is_reading
            && self.unreserved.is_empty()
            && self.awaiting_event.is_empty()
            && !self.is_draining;
        let mut ordered = None;
        let mut unordered = [None; 3];
        if can_read && !self.is_ordered() {
            unordered = [
                self.plan_read(QueueKind::Ready, now, settings),
                self.plan_read(QueueKind::Scheduled, now, settings),
                self.plan_unblocking_read(now),
            ];
        } else if can_read && !self.is_awaiting_probe(now) {
            ordered = Some(self.plan_ordered_reads(now, max_sequence_number, settings));
        }
        unordered.into_iter().flatten().chain(ordered.into_iter().flatten())
    }

    /// Records that `reads` have started. A page sets the next cursor of its queue, and whatever
    /// lowers the cursor meanwhile still counts.
    pub(super) fn start_reads(
        &mut self,
        reads: &[QueueRead],
        now: Timestamp,
        settings: &SchedulerSettings,
    ) {
        self.is_reading |= !reads.is_empty();
        self.ordering.unread_at_start = self.get_first_unread_key();
        self.ordering.is_searching = false;
        for read in reads {
            match read.queue {
                QueueKind::Ready if self.is_ordered() => self.start_ordered_read(now, settings),
                QueueKind::Ready => self.ready.cursor = None,
                QueueKind::Scheduled => self.scheduled.cursor = None,
                QueueKind::Blocked => {}
            }
        }
    }

    /// Undoes the start of `read`, which has no page.
    pub(super) fn cancel_read(&mut self, read: &QueueRead) {
        self.is_reading = false;
        if read.queue != QueueKind::Blocked {
            self.buffer_mut(read.queue).lower_cursor(read.from);
        }
    }

    /// The page of the ready or scheduled `queue` that the endpoint needs at `now`, if any.
    pub(super) fn plan_read(
        &self,
        queue: QueueKind,
        now: Timestamp,
        settings: &SchedulerSettings,
    ) -> Option<QueueRead> {
        let buffer = if queue == QueueKind::Ready { &self.ready } else { &self.scheduled };
        let from = buffer.cursor?;
        if from.position > self.get_max_position(queue, now) {
            return None;
        }
        let create_read =
            |limit| QueueRead { from, ..QueueRead::from_start(self.id, queue, limit) };
        if self.get_purge_reason(now).is_some() {
            return Some(create_read(METADATA_PAGE_SIZE));
        }
        if self.get_active_route().is_none() || self.is_awaiting_probe(now) {
            return None;
        }
        if queue == QueueKind::Ready && self.sends_newest_first() {
            if self.has_read_newest {
                return None;
            }
            // The newest deliveries may be the outstanding ones.
            let limit = (self.outstanding_count() + 1).min(METADATA_PAGE_SIZE);
            return Some(QueueRead { reverse: true, ..create_read(limit) });
        }

        let capacity = self.get_buffer_capacity(settings);
        if capacity.is_half_used_by(buffer) {
            return None;
        }
        let count = match queue {
            // Most of this queue is not due, so its pages grow only while they are used in full.
            QueueKind::Scheduled => (2 * self.last_scheduled_count + 2).min(capacity.deliveries),
            _ => capacity.deliveries - buffer.len(),
        };
        // The extra delivery shows where the next page starts.
        Some(create_read(count + 1))
    }

    /// The highest position that the endpoint may take from `queue`.
    fn get_max_position(&self, queue: QueueKind, now: Timestamp) -> i64 {
        match queue {
            _ if self.get_purge_reason(now).is_some() => i64::MAX,
            QueueKind::Scheduled => now.as_micros(),
            _ => i64::MAX,
        }
    }

    /// Handles the endpoint's `reads` of one call, each with its page. The endpoint may have changed
    /// since they were planned.
    pub(super) fn handle_pages<'a>(
        &mut self,
        reads: impl Iterator<Item = (&'a QueueRead, &'a Vec<QueuedDelivery>)>,
        now: Timestamp,
        max_sequence_number: i64,
        settings: &SchedulerSettings,
        results: &mut ResultBuffer,
    ) {
        self.is_reading = false;
        let is_ordered = self.is_ordered();
        let mut free = self.get_buffer_capacity(settings).get_free_part(&self.ready);
        // Blocked queues come first, and must leave room for the keys in the ready queue.
        let reserved = self.ordering.unread_at_start.map(|_| free.split_half()).unwrap_or_default();
        let mut probes = Probes::default();
        for (read, page) in reads {
            match read.queue {
                QueueKind::Ready if self.ordering.is_searching => {
                    self.handle_search_page(read, page);
                }
                QueueKind::Ready if is_ordered && read.reverse => self.cancel_read(read),
                QueueKind::Ready if is_ordered => {
                    self.handle_ordered_page(read, page, max_sequence_number);
                }
                QueueKind::Ready if read.reverse => self.handle_reverse_page(read, page),
                QueueKind::Ready | QueueKind::Scheduled => {
                    self.handle_page(read, page, now, settings);
                }
                QueueKind::Blocked if read.ordering_key.is_none() => {
                    self.handle_unblocking_page(page, now);
                }
                QueueKind::Blocked => {
                    self.handle_blocked_page(read, page, &mut probes, &mut free, now);
                }
            }
        }
        free.deliveries += reserved.deliveries;
        free.payload_bytes += reserved.payload_bytes;
        self.admit_unprobed(&probes, &mut free, now, settings, results);
    }

    /// Takes as much of `page` as fits in the buffer and in one load call. The cursor moves to the
    /// first delivery that is left.
    fn handle_page(
        &mut self,
        read: &QueueRead,
        page: &[QueuedDelivery],
        now: Timestamp,
        settings: &SchedulerSettings,
    ) {
        let max_position = self.get_max_position(read.queue, now);
        let capacity = self.get_buffer_capacity(settings);
        let mut free = capacity.get_free_part(self.buffer_mut(read.queue));
        let mut taken_count = 0;
        for delivery in page.iter().take(read.limit - 1) {
            if delivery.get_scheduled_key().position > max_position || free.payload_bytes == 0 {
                break;
            }
            taken_count += 1;
            if delivery.queue == QueueKind::Blocked && self.is_ordered() {
                self.wake_key(delivery);
            } else if self.track_delivery(delivery)
                && self.get_unsent_transition(delivery, now).is_none()
            {
                free.deduct(delivery);
            }
        }
        if read.queue == QueueKind::Scheduled {
            self.last_scheduled_count = taken_count;
        }
        let buffer = self.buffer_mut(read.queue);
        buffer.has_backlog = taken_count < page.len();
        if let Some(next) = page.get(taken_count) {
            buffer.lower_cursor(next.get_scheduled_key());
        }
    }

    /// Takes only the newest delivery that is not yet tracked.
    fn handle_reverse_page(&mut self, read: &QueueRead, page: &[QueuedDelivery]) {
        if !page.is_empty() {
            self.ready.lower_cursor(read.from);
        }
        self.has_read_newest = true;
        for delivery in page {
            if self.track_delivery(delivery) {
                break;
            }
        }
    }

    /// Makes reads skip `delivery`. Returns false if it is in memory already.
    pub(super) fn mark_tracked(&mut self, delivery: &QueuedDelivery) -> bool {
        if delivery.queue != QueueKind::Scheduled {
            self.max_read_position = self.max_read_position.max(delivery.key.position);
        }
        self.tracked.insert(delivery.key.event)
    }

    /// Adds `delivery` to `unreserved`. Returns false if it is in memory already.
    pub(super) fn track_delivery(&mut self, delivery: &QueuedDelivery) -> bool {
        let is_new = self.mark_tracked(delivery);
        if is_new {
            self.unreserved.push_back(*delivery);
        }
        is_new
    }

    /// The transition of a delivery that must end or move instead of being sent.
    fn get_unsent_transition(
        &self,
        delivery: &QueuedDelivery,
        now: Timestamp,
    ) -> Option<Transition> {
        let QueuedDelivery { queue, state, .. } = *delivery;
        if state.send_intent {
            // The delivery was not tracked, so an earlier lease owner set this.
            return Some(fail_delivery(Reason::OutcomeUnknown, now));
        }
        if let Some(reason) = self.get_purge_reason(now) {
            return Some(fail_delivery(reason, now));
        }
        // The deliveries of an inactive endpoint keep their positions.
        let is_ordered = self.get_active_route()?.endpoint.config.mode.ordered;
        match queue {
            QueueKind::Ready if let Some(restarted) = restart_delivery_wait(state, now) => {
                Some(Transition::KeepPosition(restarted))
            }
            QueueKind::Scheduled if is_ordered => Some(Transition::Requeue(state)),
            QueueKind::Blocked if !is_ordered => Some(Transition::Unblock(state)),
            QueueKind::Blocked if state.is_awaiting_retry(now) => {
                Some(Transition::Block(restart_delivery_wait(state, now).unwrap_or(state)))
            }
            // This retry kept its position while the endpoint was ordered.
            QueueKind::Ready if !is_ordered && state.is_awaiting_retry(now) => {
                Some(Transition::Reschedule(state))
            }
            _ => None,
        }
    }

    /// The memory that `delivery` needs, after `reserved_bytes` of the same page.
    fn create_memory_request(
        &self,
        delivery: &QueuedDelivery,
        reserved_bytes: usize,
        settings: &SchedulerSettings,
    ) -> MemoryRequest {
        let buffered_bytes = self.ready.payload_bytes() + self.scheduled.payload_bytes();
        let payload_bytes = delivery.payload_bytes as usize;
        let copy_bytes = match self.get_active_route() {
            Some(route) if route.endpoint.config.get_enabled_transformation().is_some() => {
                payload_bytes.max(route.rejected_body_bytes.load(Ordering::Relaxed))
            }
            _ if self.get_batch_capacity(settings).is_some() => payload_bytes,
            _ => 0,
        };
        MemoryRequest {
            tenant: self.tenant,
            event: delivery.key.event,
            payload_bytes,
            copy_bytes,
            endpoint_bytes: self.in_flight_bytes + buffered_bytes + reserved_bytes,
        }
    }

    /// The memory that the endpoint waits for, if any.
    pub(super) fn get_needed_memory(&self, settings: &SchedulerSettings) -> Option<MemoryRequest> {
        Some(self.create_memory_request(self.unreserved.front()?, 0, settings))
    }

    /// Moves deliveries from `unreserved` to `awaiting_event`, in order, while `payloads` has room.
    pub(super) fn reserve_memory(
        &mut self,
        payloads: &PayloadPool,
        now: Timestamp,
        settings: &SchedulerSettings,
    ) {
        let mut reserved_bytes = 0;
        while let Some(&queued) = self.unreserved.front() {
            let mut memory = None;
            if self.get_unsent_transition(&queued, now).is_none() {
                memory = payloads.reserve(&self.create_memory_request(
                    &queued,
                    reserved_bytes,
                    settings,
                ));
                if memory.is_none() {
                    return;
                }
                reserved_bytes += queued.payload_bytes as usize;
            }
            self.unreserved.pop_front();
            self.awaiting_event.push((queued, memory));
        }
    }

    /// The deliveries whose events the next load call must fetch.
    pub(super) fn list_reserved_deliveries(&self) -> impl Iterator<Item = &QueuedDelivery> {
        self.awaiting_event.iter().filter(|(_, memory)| memory.is_some()).map(|(queued, _)| queued)
    }

    /// Buffers or settles the deliveries in `awaiting_event`. The same load call has confirmed that
    /// the endpoint's configuration is no older than they are. `None` is an unreadable event.
    pub(super) fn handle_events(
        &mut self,
        events: &Map<EventId, Option<Arc<StoredEvent>>>,
        now: Timestamp,
        results: &mut ResultBuffer,
    ) {
        for (queued, memory) in mem::take(&mut self.awaiting_event) {
            let is_in_sequence = self.is_in_sequence(&queued);
            let event = events.get(&queued.key.event).zip(memory);
            let transition = self.get_unsent_transition(&queued, now).or(match &event {
                Some((None, _)) => Some(fail_delivery(Reason::Unreadable, now)),
                Some((Some(stored), _)) if stored.event.erased_at.is_some() => {
                    Some(fail_delivery(Reason::Cancelled, now))
                }
                _ => None,
            });
            let mut is_buffered = false;
            if let Some(transition) = transition {
                self.add_settlement(queued, None, transition, now, results);
            } else if is_in_sequence && self.is_behind_cursor(&queued) {
                self.defer_delivery(queued, now, results);
            } else if let Some((Some(stored), memory)) = event {
                self.buffer_mut(queued.queue).insert(LoadedDelivery::new(queued, stored, memory));
                is_buffered = true;
            } else {
                // The event was not needed when the call started.
                self.unload_delivery(queued);
            }
            if is_in_sequence {
                self.update_key(queued.ordering_key, |state| {
                    state.loading_count -= 1;
                    state.buffered_count += usize::from(is_buffered);
                });
            }
        }
    }
}

fn fail_delivery(reason: Reason, now: Timestamp) -> Transition {
    Transition::Finish(TerminalState::Failed(reason), now)
}
