//! Idle connections, kept for reuse.
//!
//! hyper-util's pool limits idle sockets per host but not in total, and a webhook sender connects
//! to any number of hosts. It does not report whether a failed request used a reused connection,
//! which determines whether to resend. It also runs a task per connection.
//!
//! Idle HTTP/1.1 connections are not polled. A close by the receiver is detected when the
//! connection is next taken, before anything is written; otherwise the connection expires.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::hash::{BuildHasher, RandomState};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::time::Duration;

use tokio::task::JoinHandle;
use tokio::time::Instant;

use crate::endpoint_tls::TlsKey;
use crate::http1::Http1Connection;
use crate::http2::Http2Connection;
use crate::origin::Origin;
use crate::stream::HttpVersion;

/// Extra delay before expiry, so that one wake-up closes many connections.
const EXPIRY_SLACK: Duration = Duration::from_millis(100);
/// Keeps the end of a lifetime within what an `Instant` can hold.
const MAX_LIFETIME: Duration = Duration::from_secs(365 * 24 * 60 * 60);

/// Everything that two requests must have in common to use the same connection. Whatever affects
/// how a connection is opened or authenticated belongs here.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct PoolKey {
    pub(crate) origin: Origin,
    pub(crate) version: HttpVersion,
    pub(crate) tls: Option<Arc<TlsKey>>,
}

pub(crate) enum Connection {
    Http1(Http1Connection),
    Http2(Http2Connection),
}

impl Connection {
    fn is_reusable(&self, now: Instant) -> bool {
        match self {
            Self::Http1(connection) => connection.is_reusable(now),
            Self::Http2(connection) => connection.is_reusable(now),
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct PoolLimits {
    pub(crate) max_idle: usize,
    pub(crate) max_idle_per_host: usize,
    pub(crate) idle_timeout: Duration,
    pub(crate) max_lifetime: Duration,
}

impl PoolLimits {
    /// Returns the end of a new connection's lifetime. It is up to a quarter early, at random, so
    /// that the connections of one burst are not all replaced at once.
    pub(crate) fn generate_expiry_time(&self) -> Instant {
        let permille = 1000 - (RandomState::new().hash_one(()) % 250) as u32;
        Instant::now() + self.max_lifetime.min(MAX_LIFETIME) * permille / 1000
    }
}

pub(crate) struct ConnectionPool {
    pub(crate) limits: PoolLimits,
    state: Mutex<PoolState>,
}

/// Connections get increasing sequence numbers, so both indexes are ordered from oldest to newest.
#[derive(Default)]
struct PoolState {
    idle: BTreeMap<u64, IdleConnection>,
    by_key: HashMap<PoolKey, VecDeque<u64>>,
    last_sequence_number: u64,
    expiry_task: Option<JoinHandle<()>>,
}

struct IdleConnection {
    key: PoolKey,
    idle_since: Instant,
    connection: Connection,
}

impl ConnectionPool {
    pub(crate) fn new(limits: PoolLimits) -> Arc<Self> {
        Arc::new(Self { limits, state: Mutex::default() })
    }

    /// Takes the newest reusable connection for `key`, so that surplus ones expire after a burst.
    /// Closes it instead if it has been idle for longer than `max_idle`.
    pub(crate) fn take_connection(&self, key: &PoolKey, max_idle: Duration) -> Option<Connection> {
        loop {
            let idle = self.lock().remove(key, VecDeque::pop_back)?;
            let now = Instant::now();
            if now - idle.idle_since > max_idle {
                return None;
            }
            if idle.connection.is_reusable(now) {
                return Some(idle.connection);
            }
        }
    }

    /// Stores `connection` if it is reusable, and closes the oldest one if that exceeds a limit.
    pub(crate) fn return_connection(self: &Arc<Self>, key: &PoolKey, connection: Connection) {
        let now = Instant::now();
        if !connection.is_reusable(now) {
            return;
        }
        let idle = IdleConnection { key: key.clone(), idle_since: now, connection };
        let mut state = self.lock();
        let evicted = if state.insert(idle) > self.limits.max_idle_per_host {
            state.remove(key, VecDeque::pop_front)
        } else {
            state.remove_oldest_if(|state, _| state.idle.len() > self.limits.max_idle)
        };
        // The task also finishes if its runtime shuts down.
        if state.expiry_task.as_ref().is_none_or(JoinHandle::is_finished) {
            state.expiry_task = Some(tokio::spawn(run_expiry_task(Arc::downgrade(self))));
        }
        drop(state);
        drop(evicted);
    }

    /// Closes every idle connection.
    pub(crate) fn close_idle_connections(&self) {
        self.close_older_than(Duration::ZERO);
    }

    /// Removes one connection per lock acquisition, and closes it outside the lock.
    fn close_older_than(&self, age: Duration) {
        let remove_expired =
            || self.lock().remove_oldest_if(|_, oldest| oldest.idle_since.elapsed() >= age);
        while let Some(expired) = remove_expired() {
            drop(expired);
        }
    }

    /// Returns the time until the oldest connection expires. If the pool is empty, returns `None`
    /// and unregisters the expiry task, which must then exit.
    fn get_expiry_delay(&self) -> Option<Duration> {
        let mut state = self.lock();
        let Some(oldest) = state.idle.values().next() else {
            state.expiry_task = None;
            return None;
        };
        Some(self.limits.idle_timeout.saturating_sub(oldest.idle_since.elapsed()))
    }

    fn lock(&self) -> MutexGuard<'_, PoolState> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl PoolState {
    /// Returns how many idle connections the key now has.
    fn insert(&mut self, idle: IdleConnection) -> usize {
        self.last_sequence_number += 1;
        let sequence_numbers = self.by_key.entry(idle.key.clone()).or_default();
        sequence_numbers.push_back(self.last_sequence_number);
        self.idle.insert(self.last_sequence_number, idle);
        sequence_numbers.len()
    }

    fn remove(
        &mut self,
        key: &PoolKey,
        pop: fn(&mut VecDeque<u64>) -> Option<u64>,
    ) -> Option<IdleConnection> {
        let sequence_numbers = self.by_key.get_mut(key)?;
        let sequence_number = pop(sequence_numbers)?;
        if sequence_numbers.is_empty() {
            self.by_key.remove(key);
        }
        self.idle.remove(&sequence_number)
    }

    fn remove_oldest_if(
        &mut self,
        condition: impl Fn(&Self, &IdleConnection) -> bool,
    ) -> Option<IdleConnection> {
        let oldest = self.idle.values().next().filter(|oldest| condition(self, oldest))?;
        self.remove(&oldest.key.clone(), VecDeque::pop_front)
    }
}

/// Closes expired connections until the pool is empty or dropped.
async fn run_expiry_task(pool: Weak<ConnectionPool>) {
    while let Some(delay) = pool.upgrade().and_then(|pool| pool.get_expiry_delay()) {
        tokio::time::sleep(delay.saturating_add(EXPIRY_SLACK)).await;
        if let Some(pool) = pool.upgrade() {
            pool.close_older_than(pool.limits.idle_timeout);
        }
    }
}
