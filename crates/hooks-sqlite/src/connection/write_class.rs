//! The size class of a write, by which the writer thread orders its transactions.

use hooks_store::RoutedEvent;

/// A write above one of these takes several milliseconds.
const MAX_SMALL_ROWS: usize = 512;
const MAX_SMALL_BYTES: usize = 512 << 10;
/// A new delivery is staged, and most never become a row.
const DELIVERIES_PER_ROW: usize = 8;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum WriteClass {
    /// Shares a transaction with the other small writes, ahead of the bulk writes that wait.
    Small,
    /// Has a transaction to itself.
    Bulk,
}

impl WriteClass {
    pub(crate) fn from_rows(row_count: usize) -> Self {
        if row_count > MAX_SMALL_ROWS { Self::Bulk } else { Self::Small }
    }

    pub(crate) fn from_bytes(size_bytes: usize) -> Self {
        if size_bytes > MAX_SMALL_BYTES { Self::Bulk } else { Self::Small }
    }

    /// The class of a write that appends `events`.
    pub(crate) fn from_events(events: &[RoutedEvent]) -> Self {
        let delivery_count: usize = events.iter().map(|routed| routed.endpoints.len()).sum();
        let payload_bytes = events.iter().map(|routed| routed.event.event.payload.len()).sum();
        let row_count = events.len().max(delivery_count / DELIVERIES_PER_ROW);
        Self::from_rows(row_count).max(Self::from_bytes(payload_bytes))
    }
}
