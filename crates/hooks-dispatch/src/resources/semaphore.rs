//! A semaphore that shares its capacity fairly between tenants.

use std::fmt;
use std::hash::{BuildHasher, Hash};
use std::sync::{Arc, LazyLock};

use foldhash::fast::RandomState;
use hooks_core::fair_share::{RoundRobin, Shares};
use hooks_core::{TenantId, TenantRef};
use parking_lot::Mutex;
use tokio::sync::oneshot;

/// Identifies the holder of one share of a [`FairSemaphore`], usually a tenant.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ShareKey(u64);

impl ShareKey {
    /// Creates the key of any hashable `value`, such as a tenant together with a kind of caller.
    pub fn new(value: impl Hash) -> Self {
        // The seed is secret, so that a tenant cannot choose a uid that has another's key.
        static HASHER: LazyLock<RandomState> = LazyLock::new(RandomState::default);
        Self(HASHER.hash_one(value))
    }
}

impl From<&TenantRef> for ShareKey {
    /// A tenant's id and its uid give different keys.
    fn from(tenant: &TenantRef) -> Self {
        Self::new(tenant)
    }
}

impl From<TenantId> for ShareKey {
    fn from(tenant: TenantId) -> Self {
        Self::new(TenantRef::Id(tenant))
    }
}

/// A semaphore whose capacity no tenant can exhaust for the others.
///
/// The more a key holds, the more it must leave free, up to an eighth of the capacity. Keys that
/// wait take turns, and the calls of one key are served in order. Clones share the capacity.
///
/// A task that waits for a second permit while it holds a first can deadlock, as with any
/// semaphore. Acquire the whole amount at once, or use [`Permit::try_resize`].
///
/// ```
/// use hooks_dispatch::{FairSemaphore, ShareKey};
///
/// # #[tokio::main] async fn main() {
/// let semaphore = FairSemaphore::new(16);
/// let _permit = semaphore.acquire(ShareKey::new("noisy"), 14).await;
/// assert!(semaphore.try_acquire(ShareKey::new("noisy"), 1).is_none());
/// assert!(semaphore.try_acquire(ShareKey::new("quiet"), 1).is_some());
/// # }
/// ```
#[derive(Clone)]
pub struct FairSemaphore(Arc<Mutex<State>>);

struct State {
    shares: Shares<ShareKey>,
    waiters: RoundRobin<ShareKey, Waiter>,
    last_waiter_id: u64,
}

struct Waiter {
    id: u64,
    key: ShareKey,
    amount: usize,
    granted: oneshot::Sender<()>,
}

/// An amount of a [`FairSemaphore`], which is released when this is dropped.
#[must_use]
pub struct Permit {
    semaphore: FairSemaphore,
    key: ShareKey,
    amount: usize,
    /// Set until the caller has the permit, so that a cancelled call leaves the queue.
    waiter_id: Option<u64>,
}

impl FairSemaphore {
    /// Creates a semaphore with `capacity` units, all of them free.
    pub fn new(capacity: usize) -> Self {
        let shares = Shares::new(capacity);
        Self(Arc::new(Mutex::new(State {
            shares,
            waiters: RoundRobin::default(),
            last_waiter_id: 0,
        })))
    }

    /// The total amount, held or free.
    pub fn capacity(&self) -> usize {
        self.0.lock().shares.capacity()
    }

    /// The amount that all permits hold together.
    pub fn used(&self) -> usize {
        self.0.lock().shares.used()
    }

    /// Takes `amount` for `key`, unless the call would have to wait.
    pub fn try_acquire(&self, key: ShareKey, amount: usize) -> Option<Permit> {
        if !self.0.lock().try_acquire(key, amount) {
            return None;
        }
        Some(Permit { semaphore: self.clone(), key, amount, waiter_id: None })
    }

    /// Waits until `key` may take `amount`. An amount that does not fit in a share is granted once
    /// nothing else is held. The call is cancel-safe.
    pub async fn acquire(&self, key: ShareKey, amount: usize) -> Permit {
        let mut permit = Permit { semaphore: self.clone(), key, amount, waiter_id: None };
        let granted = {
            let mut state = self.0.lock();
            if state.try_acquire(key, amount) {
                return permit;
            }
            state.last_waiter_id += 1;
            let id = state.last_waiter_id;
            permit.waiter_id = Some(id);
            let (sender, receiver) = oneshot::channel();
            state.waiters.push(key, Waiter { id, key, amount, granted: sender });
            receiver
        };
        // Only a grant removes the waiter while `permit` exists.
        granted.await.ok();
        permit.waiter_id = None;
        permit
    }
}

impl State {
    fn try_acquire(&mut self, key: ShareKey, amount: usize) -> bool {
        let is_admitted =
            amount == 0 || (!self.waiters.contains_key(key) && self.shares.admits(key, amount));
        if is_admitted {
            self.shares.acquire(key, amount);
        }
        is_admitted
    }

    fn grant_waiters(&mut self) {
        while let Some(waiter) =
            self.waiters.pop_with(|key, waiter| self.shares.decide_turn(key, waiter.amount))
        {
            self.shares.acquire(waiter.key, waiter.amount);
            // If the call is being cancelled, its permit releases the amount.
            waiter.granted.send(()).ok();
        }
    }
}

impl Permit {
    /// The amount that the permit holds.
    pub fn amount(&self) -> usize {
        self.amount
    }

    /// Changes the permit to `amount` without waiting, even beyond the key's share or the capacity.
    /// Use it when the real size of something that exists already becomes known.
    pub fn resize(&mut self, amount: usize) {
        let mut state = self.semaphore.0.lock();
        if amount >= self.amount {
            state.shares.acquire(self.key, amount - self.amount);
        } else {
            state.shares.release(self.key, self.amount - amount);
            state.grant_waiters();
        }
        self.amount = amount;
    }

    /// Like [`resize`](Self::resize), but returns false and changes nothing if the key's share does
    /// not allow the increase.
    pub fn try_resize(&mut self, amount: usize) -> bool {
        let Some(increase) = amount.checked_sub(self.amount).filter(|increase| *increase > 0)
        else {
            self.resize(amount);
            return true;
        };
        let mut state = self.semaphore.0.lock();
        let is_admitted = state.shares.admits(self.key, increase);
        if is_admitted {
            state.shares.acquire(self.key, increase);
            self.amount = amount;
        }
        is_admitted
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        let mut state = self.semaphore.0.lock();
        let cancelled_waiter =
            self.waiter_id.and_then(|id| state.waiters.remove(self.key, |waiter| waiter.id == id));
        if cancelled_waiter.is_none() {
            state.shares.release(self.key, self.amount);
        }
        state.grant_waiters();
    }
}

impl fmt::Debug for FairSemaphore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("FairSemaphore")
            .field("capacity", &self.capacity())
            .field("used", &self.used())
            .finish()
    }
}

impl fmt::Debug for Permit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Permit").field("amount", &self.amount).finish_non_exhaustive()
    }
}
