//! An in-memory [`Seen`], for a receiver that runs as one process.

use alloc::collections::VecDeque;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::convert::Infallible;
use std::collections::HashSet;
use std::sync::{Mutex, MutexGuard, PoisonError};

use super::{BatchStatus, DeliveryKey, Seen, Status};

/// Stores the most recent delivery keys, at about 100 bytes each, until the process exits. Clones
/// share them. A batch has one key, and one more for each of its events.
#[derive(Clone, Debug)]
pub struct InMemory {
    capacity: usize,
    keys: Arc<Mutex<SeenKeys>>,
}

#[derive(Debug, Default)]
struct SeenKeys {
    /// The keys of the live claims, so it is bounded by the requests in flight.
    claimed: HashSet<DeliveryKey>,
    done: HashSet<DeliveryKey>,
    oldest_first: VecDeque<DeliveryKey>,
}

impl InMemory {
    /// Creates a store that evicts the oldest key once it holds more than `capacity`.
    pub fn new(capacity: usize) -> Self {
        Self { capacity, keys: Arc::default() }
    }

    fn lock(&self) -> MutexGuard<'_, SeenKeys> {
        self.keys.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// A capacity of 100,000 deliveries.
impl Default for InMemory {
    fn default() -> Self {
        Self::new(100_000)
    }
}

impl Seen for InMemory {
    type Claim = InMemoryClaim;
    type Error = Infallible;

    async fn claim(&self, key: DeliveryKey) -> Result<Status<InMemoryClaim>, Infallible> {
        Ok(self.claim_batch(key, &[]).await?.map(|(claim, _)| claim))
    }

    async fn claim_batch(
        &self,
        key: DeliveryKey,
        event_keys: &[DeliveryKey],
    ) -> Result<BatchStatus<InMemoryClaim>, Infallible> {
        let mut keys = self.lock();
        if keys.done.contains(&key) {
            return Ok(Status::Done);
        }
        let event_keys: Vec<_> =
            event_keys.iter().copied().filter(|key| !keys.done.contains(key)).collect();
        if event_keys.iter().chain([&key]).any(|key| keys.claimed.contains(key)) {
            return Ok(Status::InProgress);
        }
        keys.claimed.extend(event_keys.iter().chain([&key]));
        let claim = InMemoryClaim { key, event_keys: event_keys.clone(), seen: self.clone() };
        Ok(Status::New((claim, event_keys)))
    }

    async fn complete(&self, claim: InMemoryClaim) -> Result<(), Infallible> {
        let mut keys = self.lock();
        for key in claim.list_keys() {
            keys.mark_done(*key, self.capacity);
        }
        Ok(())
    }
}

impl SeenKeys {
    fn mark_done(&mut self, key: DeliveryKey, capacity: usize) {
        self.done.insert(key);
        self.oldest_first.push_back(key);
        if self.oldest_first.len() > capacity
            && let Some(oldest) = self.oldest_first.pop_front()
        {
            self.done.remove(&oldest);
        }
    }
}

/// A claim on a delivery, released when it is dropped: by a failure, a panic or a cancellation.
#[derive(Debug)]
pub struct InMemoryClaim {
    key: DeliveryKey,
    event_keys: Vec<DeliveryKey>,
    seen: InMemory,
}

impl InMemoryClaim {
    fn list_keys(&self) -> impl Iterator<Item = &DeliveryKey> {
        self.event_keys.iter().chain([&self.key])
    }
}

impl Drop for InMemoryClaim {
    fn drop(&mut self) {
        let mut keys = self.seen.lock();
        for key in self.list_keys() {
            keys.claimed.remove(key);
        }
    }
}
