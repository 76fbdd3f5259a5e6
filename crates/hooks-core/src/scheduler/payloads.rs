//! A worker's memory for events, shared fairly between tenants.
//!
//! A delivery needs a [`Reservation`] from before its event is loaded until its request has ended.
//! All deliveries of an event share one copy of it, which is counted once.

use std::collections::hash_map::Entry;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use super::settings::Map;
use crate::fair_share::{Shares, Turn};
use crate::{Event, EventId, StoredEvent, TenantId};

/// The memory of an event without its payload, headers and topics.
const EVENT_OVERHEAD_BYTES: usize = 512;

/// An endpoint must leave free, within its tenant's share, what it holds divided by this. So a slow
/// endpoint with large payloads leaves room for the tenant's other endpoints.
const HEADROOM_DIVISOR: usize = 4;

/// The memory that one delivery needs.
#[derive(Clone, Copy, Debug)]
pub(super) struct MemoryRequest {
    pub(super) tenant: TenantId,
    pub(super) event: EventId,
    pub(super) payload_bytes: usize,
    /// The size of the request's own body, as in a batch or after a transformation.
    pub(super) copy_bytes: usize,
    /// The size of the payloads that the delivery's endpoint holds already.
    pub(super) endpoint_bytes: usize,
}

/// The lock is rarely contended. It lets a [`Reservation`] release itself wherever it is dropped.
#[derive(Clone, Debug)]
pub(super) struct PayloadPool(Arc<Mutex<PoolState>>);

#[derive(Debug)]
struct PoolState {
    shares: Shares<TenantId>,
    events: Map<EventId, PooledEvent>,
}

#[derive(Debug)]
struct PooledEvent {
    tenant: TenantId,
    bytes: usize,
    reservation_count: usize,
    /// `None` until the event is loaded.
    event: Option<Arc<StoredEvent>>,
}

/// The memory of one delivery, which is released when this is dropped.
#[derive(Debug)]
pub(super) struct Reservation {
    pool: PayloadPool,
    event: EventId,
    copy_bytes: usize,
}

impl PayloadPool {
    pub(super) fn new(capacity_bytes: usize) -> Self {
        let state = PoolState { shares: Shares::new(capacity_bytes), events: Map::default() };
        Self(Arc::new(Mutex::new(state)))
    }

    pub(super) fn used_bytes(&self) -> usize {
        self.lock().shares.used()
    }

    /// Decides the turn of `request`, which waits for memory.
    pub(super) fn decide_turn(&self, request: &MemoryRequest) -> Turn {
        self.lock().decide_turn(request)
    }

    /// Returns `None` if the share of the request's tenant or endpoint has no room for it.
    pub(super) fn reserve(&self, request: &MemoryRequest) -> Option<Reservation> {
        let state = &mut *self.lock();
        if state.decide_turn(request) != Turn::Take {
            return None;
        }
        let MemoryRequest { tenant, event, payload_bytes, .. } = *request;
        let pooled = state.events.entry(event).or_insert_with(|| {
            let bytes = payload_bytes + EVENT_OVERHEAD_BYTES;
            state.shares.acquire(tenant, bytes);
            PooledEvent { tenant, bytes, reservation_count: 0, event: None }
        });
        pooled.reservation_count += 1;
        let copy_bytes = request.copy_bytes;
        state.shares.acquire(pooled.tenant, copy_bytes);
        Some(Reservation { pool: self.clone(), event, copy_bytes })
    }

    fn lock(&self) -> MutexGuard<'_, PoolState> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl PoolState {
    fn decide_turn(&self, request: &MemoryRequest) -> Turn {
        let mut new_bytes = request.copy_bytes;
        if !self.events.contains_key(&request.event) {
            new_bytes += request.payload_bytes + EVENT_OVERHEAD_BYTES;
        }
        if new_bytes == 0 {
            return Turn::Take;
        }
        let headroom = (request.endpoint_bytes + new_bytes) / HEADROOM_DIVISOR;
        self.shares.decide_turn(request.tenant, new_bytes + headroom)
    }
}

impl Reservation {
    /// Returns the copy of `event` that other deliveries hold, or else makes `event` that copy.
    pub(super) fn share_event(&self, event: &Arc<StoredEvent>) -> Arc<StoredEvent> {
        let state = &mut *self.pool.lock();
        let Some(pooled) = state.events.get_mut(&self.event) else { return event.clone() };
        let shared = pooled.event.get_or_insert_with(|| {
            let metadata_bytes = count_metadata_bytes(&event.event);
            pooled.bytes += metadata_bytes;
            state.shares.acquire(pooled.tenant, metadata_bytes);
            event.clone()
        });
        shared.clone()
    }

    /// Grows the memory for the request's own body to `bytes`. Returns false if the share of the
    /// event's tenant has no room for that.
    pub(super) fn grow_copy(&mut self, bytes: usize) -> bool {
        let increase = bytes.saturating_sub(self.copy_bytes);
        let state = &mut *self.pool.lock();
        let Some(&PooledEvent { tenant, .. }) = state.events.get(&self.event) else { return false };
        let is_admitted = increase == 0 || state.shares.admits(tenant, increase);
        if is_admitted {
            state.shares.acquire(tenant, increase);
            self.copy_bytes += increase;
        }
        is_admitted
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        let state = &mut *self.pool.lock();
        let Entry::Occupied(mut entry) = state.events.entry(self.event) else { return };
        let pooled = entry.get_mut();
        let tenant = pooled.tenant;
        let mut released_bytes = self.copy_bytes;
        pooled.reservation_count -= 1;
        if pooled.reservation_count == 0 {
            released_bytes += entry.remove().bytes;
        }
        if released_bytes > 0 {
            state.shares.release(tenant, released_bytes);
        }
    }
}

/// The size of the headers, topics, key and parameters of `event`, which a page does not show.
fn count_metadata_bytes(event: &Event) -> usize {
    let header_bytes = event.headers.iter().map(|(name, value)| name.len() + value.len());
    let key_bytes = event.ordering_key.as_ref().map(String::len);
    let params_bytes = event.transformation_params.as_deref().map(str::len);
    header_bytes
        .chain(event.topics.iter().map(String::len))
        .chain(params_bytes)
        .chain(key_bytes)
        .sum()
}

#[cfg(test)]
mod tests {
    use super::*;

    const MIB: usize = 1 << 20;

    fn create_request(tenant: i64, event: u128, payload_bytes: usize) -> MemoryRequest {
        MemoryRequest {
            tenant: TenantId(tenant),
            event: EventId(event),
            payload_bytes,
            copy_bytes: 0,
            endpoint_bytes: 0,
        }
    }

    #[test]
    fn an_event_counts_once_and_each_copy_counts_too() {
        for (copy_bytes, expected_mebibytes) in [(0, 1), (MIB, 11)] {
            let pool = PayloadPool::new(96 * MIB);
            let request = MemoryRequest { copy_bytes, ..create_request(1, 1, MIB) };
            let reservations = Vec::from_iter((0..10).filter_map(|_| pool.reserve(&request)));
            assert_eq!(reservations.len(), 10);
            assert_eq!(pool.used_bytes() / MIB, expected_mebibytes);
            drop(reservations);
            assert_eq!(pool.used_bytes(), 0);
        }
    }

    #[test]
    fn an_endpoint_leaves_room_for_its_tenant_and_a_tenant_for_the_others() {
        let pool = PayloadPool::new(96 * MIB);
        let mut reservations = Vec::new();
        let mut fill = |tenant, is_one_endpoint| {
            let start_count = reservations.len();
            loop {
                let count = reservations.len() - start_count;
                let request = MemoryRequest {
                    endpoint_bytes: if is_one_endpoint { count * MIB } else { 0 },
                    ..create_request(tenant, reservations.len() as u128, MIB)
                };
                let Some(reservation) = pool.reserve(&request) else { return count };
                reservations.push(reservation);
            }
        };
        assert_eq!([fill(1, true), fill(1, false), fill(2, false)], [67, 17, 4]);
    }
}
