//! Remembers the receivers with which HTTP/2 is not used.
//!
//! Requests to an unknown receiver wait for one connection, in case they can share it. Those to a
//! receiver that declined HTTP/2, or failed at it, connect at once and offer only HTTP/1.1.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, RandomState};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use tokio::time::Instant;

use crate::multiplexer::GroupKey;

/// After this long, HTTP/2 is offered again.
const FALLBACK_DURATION: Duration = Duration::from_secs(10 * 60);
const MAX_ENTRIES: usize = 16 * 1024;

/// The key includes the owner, so that one tenant's receiver cannot change another's protocol.
#[derive(Default)]
pub(crate) struct Http1Fallbacks {
    hasher: RandomState,
    /// Expiry times by the hash of the key, which has a fixed size and holds no part of a URL.
    expiry_times: Mutex<BTreeMap<u64, Instant>>,
}

impl Http1Fallbacks {
    pub(crate) fn contains(&self, key: &GroupKey) -> bool {
        let hash = self.hasher.hash_one(key);
        self.lock().get(&hash).is_some_and(|&expires_at| Instant::now() < expires_at)
    }

    /// At [`MAX_ENTRIES`], evicts the entry with the next hash, which is a random one.
    pub(crate) fn insert(&self, key: &GroupKey) {
        let hash = self.hasher.hash_one(key);
        let mut expiry_times = self.lock();
        if expiry_times.len() >= MAX_ENTRIES
            && let Some((&evicted, _)) = expiry_times.range(hash..).chain(&*expiry_times).next()
        {
            expiry_times.remove(&evicted);
        }
        expiry_times.insert(hash, Instant::now() + FALLBACK_DURATION);
    }

    pub(crate) fn remove(&self, key: &GroupKey) {
        self.lock().remove(&self.hasher.hash_one(key));
    }

    fn lock(&self) -> MutexGuard<'_, BTreeMap<u64, Instant>> {
        self.expiry_times.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
