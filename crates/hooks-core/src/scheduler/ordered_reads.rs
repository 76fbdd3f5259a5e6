//! The reads that keep an ordered endpoint's window full. [`super::ordering`] has the design.
//!
//! An endpoint is *short of keys* if it has no more busy keys than its window. More deliveries of
//! those keys would not let it send more, so it reads on past them, and blocks what exceeds a key's
//! share of the buffer. Otherwise it stops at a full buffer, and writes nothing.

use std::mem;
use std::time::Duration;

use super::endpoint_state::EndpointState;
use super::key_states::BlockedCursor;
use super::prefetch::{BufferCapacity, METADATA_PAGE_SIZE};
use super::results::ResultBuffer;
use super::settings::{Map, SchedulerSettings, Set};
use crate::policy::clock_step::restart_delivery_wait;
use crate::queue::{QueueKey, QueueKind, QueueRead, QueuedDelivery, min_option};
use crate::{OrderingKeyHash, Timestamp};

/// Bounds a page of the ready queue, and the unsaved settlements that block deliveries.
const MAX_SCAN_SIZE: usize = 2048;
/// The scheduled queue wakes no further keys while this many wait for a page.
const MAX_WAITING_KEYS: usize = 1024;
/// The time between pages of the search for a first ordering key behind a backlog without keys.
const SEARCH_INTERVAL: Duration = Duration::from_millis(100);
/// The limit of a probe. Every other read asks for at least one delivery to take, and one more.
const PROBE_LIMIT: usize = 1;

/// The head of each probed key's blocked queue.
pub(super) type Probes = Map<OrderingKeyHash, Option<QueuedDelivery>>;

impl EndpointState {
    fn is_short_of_keys(&self) -> bool {
        self.ordering.has_keys
            && self.ordering.keys.busy_count() <= self.get_ordered_window() as usize
    }

    /// Whether an ordered endpoint would take further deliveries.
    pub(super) fn needs_deliveries(&self, settings: &SchedulerSettings) -> bool {
        !self.get_buffer_capacity(settings).is_half_used_by(&self.ready) || self.is_short_of_keys()
    }

    /// The number of unsent deliveries that one of `key_count` keys may have in memory.
    fn get_key_share(&self, key_count: usize, settings: &SchedulerSettings) -> usize {
        (self.get_buffer_capacity(settings).deliveries / 2 / key_count.max(1)).max(1)
    }

    /// The reads of an ordered endpoint that it needs at `now`, in the order to handle their pages.
    pub(super) fn plan_ordered_reads(
        &self,
        now: Timestamp,
        max_sequence_number: i64,
        settings: &SchedulerSettings,
    ) -> impl Iterator<Item = QueueRead> {
        let needs_deliveries = self.needs_deliveries(settings);
        let free_count =
            self.get_buffer_capacity(settings).deliveries.saturating_sub(self.ready.len());
        let take_count = free_count.max(self.get_ordered_window() as usize + 1);
        let create_read = move |queue, ordering_key, from, limit| QueueRead {
            ordering_key,
            from,
            ..QueueRead::from_start(self.id, queue, limit)
        };

        let keys = &self.ordering.keys;
        let share = self.get_key_share(keys.needs_read().len().max(keys.busy_count()), settings);
        let first_unread = self.get_first_unread_key();
        let page_count = match first_unread {
            _ if !needs_deliveries => 0,
            Some(_) => take_count.div_ceil(2),
            None => take_count,
        };
        let pages = (keys.needs_read().iter())
            .take(page_count)
            .take_while(move |(from, _)| first_unread.is_none_or(|unread| *from < unread))
            .map(move |&(from, key)| create_read(QueueKind::Blocked, Some(key), from, share + 1));

        let mut probed = Set::default();
        let probes = (self.ordering.unprobed.iter().map(|delivery| delivery.ordering_key))
            .filter(move |key| keys.get(*key).is_none() && probed.insert(*key))
            .map(move |key| {
                create_read(QueueKind::Blocked, Some(key), QueueKey::default(), PROBE_LIMIT)
            });

        let ready = match self.ready.cursor {
            Some(_) if !self.ordering.unprobed.is_empty() => None,
            Some(from) if needs_deliveries => {
                let count = (take_count + 2 * self.ordering.last_blocked_count).min(MAX_SCAN_SIZE);
                let can_read = from.position <= max_sequence_number
                    && self.ordering.entering_count < MAX_SCAN_SIZE;
                can_read.then(|| create_read(QueueKind::Ready, None, from, count + 1))
            }
            Some(_) => (self.get_search_start(now))
                .map(|from| create_read(QueueKind::Ready, None, from, MAX_SCAN_SIZE)),
            None => None,
        };
        let mut scheduled = None;
        if keys.needs_read().len() < MAX_WAITING_KEYS {
            scheduled = self.plan_read(QueueKind::Scheduled, now, settings);
        }
        pages.chain(probes).chain(ready).chain(scheduled)
    }

    /// Where to look for a delivery with an ordering key, which a backlog without keys may hide.
    fn get_search_start(&self, now: Timestamp) -> Option<QueueKey> {
        let searched_at = self.ordering.searched_at;
        if self.ordering.has_keys || (searched_at..searched_at + SEARCH_INTERVAL).contains(&now) {
            return None;
        }
        Some(self.ordering.search_cursor?.max(self.ready.cursor?))
    }

    /// Records that a read of the ready queue of an ordered endpoint has started.
    pub(super) fn start_ordered_read(&mut self, now: Timestamp, settings: &SchedulerSettings) {
        self.ordering.is_searching = !self.needs_deliveries(settings);
        if self.ordering.is_searching {
            self.ordering.searched_at = now;
        } else {
            self.ready.cursor = None;
        }
    }

    pub(super) fn handle_search_page(&mut self, read: &QueueRead, page: &[QueuedDelivery]) {
        self.ordering.has_keys |= page.iter().any(|delivery| !delivery.ordering_key.is_none());
        self.ordering.search_cursor = page.get(read.limit - 1).map(|last| last.key);
    }

    /// Keeps a page of an ordered endpoint's ready queue for [`Self::admit_unprobed`].
    pub(super) fn handle_ordered_page(
        &mut self,
        read: &QueueRead,
        page: &[QueuedDelivery],
        max_sequence_number: i64,
    ) {
        self.ordering.has_keys |= page.iter().any(|delivery| !delivery.ordering_key.is_none());
        let count = page
            .partition_point(|delivery| delivery.key.position <= max_sequence_number)
            .min(read.limit - 1);
        let untracked = page[..count].iter().filter(|it| !self.tracked.contains(&it.key.event));
        self.ordering.unprobed = untracked.copied().collect();
        self.ordering.last_blocked_count = 0;
        self.ready.has_backlog = count < page.len();
        if let Some(next) = page.get(count) {
            self.ready.lower_cursor(next.key);
        }
    }

    /// Takes or blocks the deliveries of the ready queue's last page, up to the first whose key has
    /// neither a state nor an entry in `probes`.
    pub(super) fn admit_unprobed(
        &mut self,
        probes: &Probes,
        free: &mut BufferCapacity,
        now: Timestamp,
        settings: &SchedulerSettings,
        results: &mut ResultBuffer,
    ) {
        let page = mem::take(&mut self.ordering.unprobed);
        for (index, delivery) in page.iter().enumerate() {
            let key = delivery.ordering_key;
            let is_short_of_keys = self.is_short_of_keys();
            if free.is_exhausted() && !is_short_of_keys {
                return self.ready.lower_cursor(delivery.key);
            }
            if let Some(head) = probes.get(&key) {
                self.ordering.keys.insert(key, head.as_ref());
            }
            let Some(state) = self.ordering.keys.get(key) else {
                self.ordering.unprobed = page[index..].to_vec();
                return;
            };
            let share = self.get_key_share(self.ordering.keys.busy_count(), settings);
            let is_surplus = is_short_of_keys
                && state.is_busy()
                && (free.is_exhausted() || state.unsent_count() >= share);
            if is_surplus || state.blocks(delivery.key) || delivery.state.is_awaiting_retry(now) {
                self.mark_tracked(delivery);
                self.defer_delivery(*delivery, now, results);
                self.ordering.last_blocked_count += 1;
            } else {
                self.take_in_sequence(delivery, free);
            }
        }
    }

    fn take_in_sequence(&mut self, delivery: &QueuedDelivery, free: &mut BufferCapacity) {
        self.track_delivery(delivery);
        self.update_key(delivery.ordering_key, |state| state.loading_count += 1);
        free.deduct(delivery);
    }

    /// Handles a page of blocked deliveries, or adds it to `probes`.
    pub(super) fn handle_blocked_page(
        &mut self,
        read: &QueueRead,
        page: &[QueuedDelivery],
        probes: &mut Probes,
        free: &mut BufferCapacity,
        now: Timestamp,
    ) {
        let Some(key) = read.ordering_key else { return };
        if read.limit == PROBE_LIMIT {
            probes.insert(key, page.first().copied());
            return;
        }
        // During the read, an outcome or a change of the endpoint may have moved the cursor.
        if !self.is_ordered() || !self.ordering.keys.needs_read().contains(&(read.from, key)) {
            return;
        }
        let first_unread = min_option(self.ordering.unread_at_start, self.get_first_unread_key());
        let mut cursor = None;
        let mut taken_count = 0;
        for (index, delivery) in page.iter().enumerate() {
            let is_tracked = self.tracked.contains(&delivery.key.event);
            let is_due = is_tracked || !delivery.state.is_awaiting_retry(now)
 // Taking it restarts a wait that a clock step has lengthened.
 || restart_delivery_wait(delivery.state, now).is_some();
            let fits = !free.is_exhausted() || (taken_count == 0 && self.is_short_of_keys());
            let is_next = first_unread.is_none_or(|unread| delivery.key < unread);
            if !is_due || !fits || !is_next || index + 1 == read.limit {
                cursor = Some(BlockedCursor::at(delivery, is_due));
                break;
            }
            if !is_tracked {
                self.take_in_sequence(delivery, free);
                taken_count += 1;
            }
        }
        self.update_key(key, |state| {
            state.cursor = cursor;
            state.refill_count = taken_count / 2;
        });
    }

    /// Handles the `head` of a blocked queue that has come due in the scheduled queue.
    pub(super) fn wake_key(&mut self, head: &QueuedDelivery) {
        if self.tracked.contains(&head.key.event) {
            return;
        }
        self.ordering.has_keys |= !head.ordering_key.is_none();
        self.ordering.keys.insert(head.ordering_key, Some(head));
        self.update_key(head.ordering_key, |state| {
            state.lower_cursor(BlockedCursor::at(head, true));
            if let Some(cursor) = &mut state.cursor {
                cursor.is_awake = true;
            }
        });
    }

    /// The read with which an endpoint that is not ordered finds blocked deliveries of any key.
    pub(super) fn plan_unblocking_read(&self, now: Timestamp) -> Option<QueueRead> {
        let read = QueueRead::from_start(self.id, QueueKind::Blocked, METADATA_PAGE_SIZE);
        self.must_empty_blocked_queues(now).then_some(read)
    }

    /// Takes the page of that read. Settling any of its deliveries causes the next read.
    pub(super) fn handle_unblocking_page(&mut self, page: &[QueuedDelivery], now: Timestamp) {
        if self.must_empty_blocked_queues(now) {
            self.ordering.may_have_blocked = false;
            for delivery in page {
                self.track_delivery(delivery);
            }
        }
    }
}
