//! Fair shares of a resource, such as request slots or memory, between tenants.
//!
//! A request that hangs cannot be preempted, so taking turns is not enough: the first tenant would
//! take everything, and keep it. [`Shares`] has one rule instead: **the more a tenant holds, the
//! more it must leave free.** The reserve that it must leave grows with the logarithm of what it
//! holds, from nothing to an eighth of the capacity.
//!
//! | of 4,096 slots, a tenant with | must leave free |
//! |--:|--:|
//! | 1 | 0 |
//! | 2 | 43 |
//! | 16 | 171 |
//! | 256 | 342 |
//! | 2,048 or more | 470 |
//!
//! So a lone tenant gets nearly everything, and each further tenant that takes all it can still
//! leaves room for a smaller one. What is released goes to those that hold least, because they are
//! the first that the rule admits, and busy tenants converge on equal shares.
//!
//! [`RoundRobin`] orders those that wait.

use std::collections::VecDeque;
use std::collections::hash_map::Entry;
use std::hash::Hash;

/// A map with a fixed seed, so that a simulation can be replayed. Callers do not choose its keys.
pub(crate) type Map<K, V> = std::collections::HashMap<K, V, foldhash::fast::FixedState>;

/// The largest reserve is the capacity divided by this.
const RESERVE_DIVISOR: usize = 8;
/// The reserve starts to grow when a key holds the capacity divided by this.
const MAX_UNIT_COUNT: usize = 4096;

/// How much of a resource each key holds, and whether it may take more.
///
/// ```
/// use hooks_core::fair_share::Shares;
///
/// let mut slots = Shares::new(4096);
/// while slots.admits("noisy", 1) {
///     slots.acquire("noisy", 1);
/// }
/// assert_eq!(slots.get_held("noisy"), 3626);
/// assert!(slots.admits("quiet", 100));
/// ```
#[derive(Debug)]
pub struct Shares<K> {
    capacity: usize,
    used: usize,
    held: Map<K, usize>,
}

impl<K: Copy + Eq + Hash> Shares<K> {
    /// Creates the shares of `capacity` units, all of them free.
    pub fn new(capacity: usize) -> Self {
        Self { capacity, used: 0, held: Map::default() }
    }

    /// The total amount, held or free.
    pub fn capacity(&self) -> usize {
        self.capacity
    }

    /// The amount that all keys hold together.
    pub fn used(&self) -> usize {
        self.used
    }

    /// Returns the amount that `key` holds.
    pub fn get_held(&self, key: K) -> usize {
        self.held.get(&key).copied().unwrap_or(0)
    }

    /// Whether `key` may take `amount` more. While nothing is held, any amount is admitted, so that
    /// one above the capacity does not wait for ever.
    pub fn admits(&self, key: K, amount: usize) -> bool {
        let Some(free) = self.capacity.checked_sub(self.used.saturating_add(amount)) else {
            return self.used == 0;
        };
        // The first test saves the lookup while there is no contention.
        free > self.capacity / RESERVE_DIVISOR
            || free >= self.compute_reserve(self.get_held(key) + amount)
            || self.used == 0
    }

    /// Decides the turn of a waiter that needs `amount`. No other waiter overtakes a key that holds
    /// nothing, or small amounts could starve a large one. A new arrival that is admitted does.
    pub fn decide_turn(&self, key: K, amount: usize) -> Turn {
        if self.admits(key, amount) {
            Turn::Take
        } else if self.held.contains_key(&key) {
            Turn::Skip
        } else {
            Turn::Stop
        }
    }

    /// Adds `amount` to what `key` holds, whether or not it is [admitted](Self::admits).
    pub fn acquire(&mut self, key: K, amount: usize) {
        if amount > 0 {
            self.used += amount;
            *self.held.entry(key).or_default() += amount;
        }
    }

    /// Subtracts `amount` from what `key` holds, down to zero.
    pub fn release(&mut self, key: K, amount: usize) {
        let Entry::Occupied(mut held) = self.held.entry(key) else { return };
        let amount = amount.min(*held.get());
        self.used -= amount;
        *held.get_mut() -= amount;
        if *held.get() == 0 {
            held.remove();
        }
    }

    /// The amount that a key must leave free if it holds `held`.
    fn compute_reserve(&self, held: usize) -> usize {
        let unit = (self.capacity / MAX_UNIT_COUNT).max(1);
        let count_doublings = |amount: usize| (amount / unit).max(1).ilog2() as usize;
        let step_count = RESERVE_DIVISOR * count_doublings(self.capacity).max(1);
        self.capacity.saturating_mul(count_doublings(held)).div_ceil(step_count)
    }
}

/// What [`RoundRobin::pop_with`] does with the item whose turn it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Turn {
    /// Remove and return the item.
    Take,
    /// Go on to the next key.
    Skip,
    /// Return nothing. The item keeps its turn.
    Stop,
}

/// A queue in which keys take turns. The items of one key stay in order.
///
/// ```
/// use hooks_core::fair_share::RoundRobin;
///
/// let mut queue = RoundRobin::default();
/// queue.push("noisy", 1);
/// queue.push("noisy", 2);
/// queue.push("quiet", 3);
/// assert_eq!(Vec::from_iter(std::iter::from_fn(|| queue.pop())), [1, 3, 2]);
/// ```
#[derive(Debug)]
pub struct RoundRobin<K, T> {
    /// Each key that has items, in the order of their turns.
    keys: VecDeque<K>,
    items: Map<K, VecDeque<T>>,
}

impl<K, T> Default for RoundRobin<K, T> {
    fn default() -> Self {
        Self { keys: VecDeque::new(), items: Map::default() }
    }
}

impl<K: Copy + Eq + Hash, T> RoundRobin<K, T> {
    /// Whether no key has an item.
    pub fn is_empty(&self) -> bool {
        self.keys.is_empty()
    }

    /// Whether `key` has an item.
    pub fn contains_key(&self, key: K) -> bool {
        self.items.contains_key(&key)
    }

    /// Adds `item` behind the other items of `key`.
    pub fn push(&mut self, key: K, item: T) {
        let items = self.items.entry(key).or_default();
        if items.is_empty() {
            self.keys.push_back(key);
        }
        items.push_back(item);
    }

    /// Removes the first item of the key whose turn it is.
    pub fn pop(&mut self) -> Option<T> {
        self.pop_with(|_, _| Turn::Take)
    }

    /// Offers the first item of each key in turn to `decide_turn`, and removes the one it takes.
    pub fn pop_with(&mut self, mut decide_turn: impl FnMut(K, &T) -> Turn) -> Option<T> {
        for _ in 0..self.keys.len() {
            let key = *self.keys.front()?;
            let items = self.items.get_mut(&key)?;
            match decide_turn(key, items.front()?) {
                Turn::Stop => return None,
                Turn::Skip => self.keys.rotate_left(1),
                Turn::Take if items.len() > 1 => {
                    self.keys.rotate_left(1);
                    return items.pop_front();
                }
                Turn::Take => {
                    self.keys.pop_front();
                    return self.items.remove(&key)?.pop_front();
                }
            }
        }
        None
    }

    /// Removes the first item of `key` for which `predicate` is true.
    pub fn remove(&mut self, key: K, predicate: impl FnMut(&T) -> bool) -> Option<T> {
        let items = self.items.get_mut(&key)?;
        let item = items.remove(items.iter().position(predicate)?);
        if items.is_empty() {
            self.items.remove(&key);
            self.keys.retain(|other| *other != key);
        }
        item
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MIB: usize = 1 << 20;

    fn take_all(shares: &mut Shares<u32>, key: u32, amount: usize) {
        while shares.admits(key, amount) {
            shares.acquire(key, amount);
        }
    }

    #[test]
    fn a_lone_key_leaves_a_reserve() {
        for (capacity, amount, expected) in [
            (1, 1, 1),
            (2, 1, 1),
            (4, 1, 3),
            (16, 1, 14),
            (4096, 1, 3626),
            (96 * MIB, 4 * MIB, 84 * MIB),
            (MIB, 4 * MIB, 4 * MIB),
        ] {
            let mut shares = Shares::new(capacity);
            take_all(&mut shares, 0, amount);
            assert_eq!(shares.used(), expected, "{capacity} {amount}");
        }
    }

    #[test]
    fn twenty_keys_that_take_all_they_can_leave_room_for_a_small_one() {
        for (capacity, amount, small_amount) in
            [(4096, 1, 1), (96 * MIB, 4 * MIB, MIB), (96 * MIB, 1024, 32 << 10)]
        {
            let mut shares = Shares::new(capacity);
            for key in 0..20 {
                take_all(&mut shares, key, amount);
            }
            assert!(shares.admits(20, small_amount), "{capacity} {amount}");
        }
    }

    #[test]
    fn busy_keys_converge_to_within_a_factor_of_two() {
        let mut shares = Shares::new(4096);
        take_all(&mut shares, 0, 1);
        for _ in 0..4096 {
            for key in 0..4 {
                shares.release(key, 1);
                for key in 0..4 {
                    take_all(&mut shares, key, 1);
                }
            }
        }
        let held = Vec::from_iter((0..4).map(|key| shares.get_held(key)));
        assert!(held.iter().all(|held| (511..2048).contains(held)), "{held:?}");
    }

    #[test]
    fn no_waiter_overtakes_one_that_holds_nothing() {
        let mut shares = Shares::new(64);
        shares.acquire(0, 50);
        let mut waiters = RoundRobin::default();
        for (key, amount) in [(0, 10), (1, 20), (2, 1)] {
            waiters.push(key, amount);
        }
        let mut pop =
            |shares: &Shares<u32>| waiters.pop_with(|key, amount| shares.decide_turn(key, *amount));
        assert_eq!(pop(&shares), None);
        shares.release(0, 20);
        assert_eq!([pop(&shares), pop(&shares), pop(&shares)], [Some(20), Some(1), Some(10)]);
    }
}
