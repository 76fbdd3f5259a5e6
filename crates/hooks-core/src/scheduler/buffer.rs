//! The part of one queue that is in memory.

use std::collections::VecDeque;
use std::sync::Arc;

use super::payloads::Reservation;
use crate::queue::{QueueKey, QueuedDelivery, min_option};
use crate::{OrderingKeyHash, StoredEvent};

/// An unfinished delivery with its event.
#[derive(Debug)]
pub(super) struct LoadedDelivery {
    pub(super) queued: QueuedDelivery,
    pub(super) event: Arc<StoredEvent>,
    pub(super) memory: Reservation,
}

impl LoadedDelivery {
    pub(super) fn new(
        queued: QueuedDelivery,
        event: &Arc<StoredEvent>,
        memory: Reservation,
    ) -> Self {
        Self { queued, event: memory.share_event(event), memory }
    }
}

/// What a worker did with a delivery that was published in its process.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EnqueueResult {
    /// The delivery is in memory, and gets a request of its own.
    Buffered,
    /// The delivery must be read from the store.
    Stored,
    /// The delivery, in memory or not, waits to join a batch.
    Batched,
}

#[derive(Debug, Default)]
pub(super) struct Buffer {
    /// Sorted by key.
    deliveries: VecDeque<LoadedDelivery>,
    payload_bytes: usize,
    /// Where the next read starts: the worker's copy of the queue's low watermark. `None` means
    /// that the store has no delivery in this queue that the worker does not know.
    pub(super) cursor: Option<QueueKey>,
    /// Whether deliveries are known to wait in the store. Newer ones must not overtake those.
    pub(super) has_backlog: bool,
}

impl Buffer {
    pub(super) fn len(&self) -> usize {
        self.deliveries.len()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.deliveries.is_empty()
    }

    pub(super) fn payload_bytes(&self) -> usize {
        self.payload_bytes
    }

    pub(super) fn get(&self, index: usize) -> Option<&LoadedDelivery> {
        self.deliveries.get(index)
    }

    /// The index of the first delivery with `ordering_key`, from index `start` on.
    pub(super) fn find_key(&self, ordering_key: OrderingKeyHash, start: usize) -> Option<usize> {
        let mut rest = self.deliveries.range(start..);
        Some(start + rest.position(|loaded| loaded.queued.ordering_key == ordering_key)?)
    }

    pub(super) fn back(&self) -> Option<&LoadedDelivery> {
        self.deliveries.back()
    }

    /// Makes the next read start at or before `key`.
    pub(super) fn lower_cursor(&mut self, key: QueueKey) {
        self.cursor = min_option(self.cursor, Some(key));
    }

    pub(super) fn insert(&mut self, delivery: LoadedDelivery) {
        self.payload_bytes += delivery.event.event.payload.len();
        let key = delivery.queued.key;
        let previous = self.deliveries.iter().rposition(|other| other.queued.key < key);
        self.deliveries.insert(previous.map_or(0, |index| index + 1), delivery);
    }

    pub(super) fn remove(&mut self, index: usize) -> Option<LoadedDelivery> {
        let delivery = self.deliveries.remove(index)?;
        self.payload_bytes -= delivery.event.event.payload.len();
        Some(delivery)
    }

    pub(super) fn pop_back(&mut self) -> Option<LoadedDelivery> {
        self.remove(self.len().checked_sub(1)?)
    }
}
