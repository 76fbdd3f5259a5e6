//! The state of the ordering keys that one endpoint has in memory. [`super::ordering`] uses it.

use std::collections::hash_map::Entry;
use std::collections::{BTreeSet, VecDeque};

use super::settings::Map;
use crate::OrderingKeyHash;
use crate::queue::{QueueKey, QueuedDelivery};

/// A lower bound on the deliveries of a blocked queue that are not in memory.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct BlockedCursor {
    pub(super) key: QueueKey,
    /// The position that the delivery at `key` has in the scheduled queue, once it is the head.
    pub(super) scheduled_position: i64,
    /// Whether to read from here now. If not, the scheduled queue reports when it is time.
    pub(super) is_awake: bool,
}

impl BlockedCursor {
    pub(super) fn at(delivery: &QueuedDelivery, is_awake: bool) -> Self {
        let scheduled_position = delivery.get_scheduled_key().position;
        Self { key: delivery.key, scheduled_position, is_awake }
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct KeyState {
    /// `None` if all of the key's blocked queue is in memory.
    pub(super) cursor: Option<BlockedCursor>,
    /// Deliveries that wait for memory or for their events.
    pub(super) loading_count: usize,
    pub(super) buffered_count: usize,
    /// The next page of the blocked queue is read once this many deliveries are left unsent.
    pub(super) refill_count: usize,
    pub(super) is_in_flight: bool,
    /// Unsaved settlements that add to the blocked queue. A read would miss their deliveries.
    pub(super) entering_count: usize,
    /// Unsaved settlements that remove from the blocked queue. A probe would still find these.
    pub(super) leaving_count: usize,
}

impl KeyState {
    pub(super) fn unsent_count(&self) -> usize {
        self.loading_count + self.buffered_count
    }

    /// Whether the key has a request in flight, or has a delivery in memory for its next one.
    pub(super) fn is_busy(&self) -> bool {
        self.is_in_flight || self.unsent_count() > 0
    }

    /// Whether an earlier delivery than the one at `key` may be in the store only.
    pub(super) fn blocks(&self, key: QueueKey) -> bool {
        self.cursor.is_some_and(|cursor| cursor.key < key)
    }

    pub(super) fn lower_cursor(&mut self, cursor: BlockedCursor) {
        if !self.blocks(cursor.key) {
            self.cursor = Some(cursor);
        }
    }

    fn is_sendable(&self) -> bool {
        self.buffered_count > 0 && !self.is_in_flight
    }

    /// Where the next page starts, if the key needs one.
    fn get_read_start(&self) -> Option<QueueKey> {
        let cursor = self.cursor?;
        let needs_page =
            cursor.is_awake && self.entering_count == 0 && self.unsent_count() <= self.refill_count;
        needs_page.then_some(cursor.key)
    }

    fn is_idle(&self) -> bool {
        !self.is_busy()
            && self.entering_count + self.leaving_count == 0
            && self.get_read_start().is_none()
    }
}

/// The keys that are not idle, and the indexes over them.
#[derive(Debug, Default)]
pub(super) struct KeyStates {
    states: Map<OrderingKeyHash, KeyState>,
    /// The keys that can start a request, in the order of their turns.
    sendable: VecDeque<OrderingKeyHash>,
    /// The keys that need a page of their blocked queue, by its start.
    needs_read: BTreeSet<(QueueKey, OrderingKeyHash)>,
    busy_count: usize,
}

impl KeyStates {
    pub(super) fn get(&self, key: OrderingKeyHash) -> Option<&KeyState> {
        self.states.get(&key)
    }

    pub(super) fn list_keys(&self) -> Vec<OrderingKeyHash> {
        self.states.keys().copied().collect()
    }

    pub(super) fn sendable(&self) -> &VecDeque<OrderingKeyHash> {
        &self.sendable
    }

    pub(super) fn needs_read(&self) -> &BTreeSet<(QueueKey, OrderingKeyHash)> {
        &self.needs_read
    }

    pub(super) fn busy_count(&self) -> usize {
        self.busy_count
    }

    /// Adds `key`, unless it is present. `head` is the first delivery of its blocked queue. An
    /// [`update`](Self::update) must follow.
    pub(super) fn insert(&mut self, key: OrderingKeyHash, head: Option<&QueuedDelivery>) {
        let cursor = head.map(|head| BlockedCursor::at(head, false));
        self.states.entry(key).or_insert(KeyState { cursor, ..KeyState::default() });
    }

    /// Applies `change` to the state of `key`, and drops the state if that leaves it idle. Returns
    /// the scheduled position of a dropped key's head, if it has one.
    pub(super) fn update(
        &mut self,
        key: OrderingKeyHash,
        change: impl FnOnce(&mut KeyState),
    ) -> Option<i64> {
        let mut entry = match self.states.entry(key) {
            Entry::Occupied(entry) => entry,
            // Nothing is known of the blocked queue, so its cursor is at the start.
            Entry::Vacant(entry) => entry.insert_entry(KeyState {
                cursor: Some(BlockedCursor::default()),
                ..KeyState::default()
            }),
        };
        let old = *entry.get();
        change(entry.get_mut());
        let new = *entry.get();

        self.busy_count = self.busy_count + usize::from(new.is_busy()) - usize::from(old.is_busy());
        if new.is_sendable() && !old.is_sendable() {
            self.sendable.push_back(key);
        } else if old.is_sendable()
            && !new.is_sendable()
            && let Some(index) = self.sendable.iter().position(|other| *other == key)
        {
            self.sendable.remove(index);
        }
        if old.get_read_start() != new.get_read_start() {
            if let Some(start) = old.get_read_start() {
                self.needs_read.remove(&(start, key));
            }
            self.needs_read.extend(new.get_read_start().map(|start| (start, key)));
        }

        // Keeping this one state saves an endpoint without keys all probes but the first.
        let is_cached = key.is_none() && new.cursor.is_none();
        if !new.is_idle() || is_cached {
            return None;
        }
        entry.remove().cursor.map(|cursor| cursor.scheduled_position)
    }
}
