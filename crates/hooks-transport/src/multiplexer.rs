//! Assigns requests to HTTP/2 connections.
//!
//! Streams of one connection share its stream limit, its flow-control window and its failures, so
//! a connection with open streams belongs to one [`Owner`]. When its last stream ends, it moves to
//! the pool of idle connections, from which anyone may take it.
//!
//! A request never queues behind other streams: it joins a connection only if a stream is free and
//! its whole payload fits in the window. Otherwise another connection is opened.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use bytes::Bytes;
use hooks_core::TenantId;
use http::uri::PathAndQuery;
use tokio::sync::watch;
use tokio::time::Instant;

use crate::http2::{Capacity, Http2Connection, ReservedStream};
use crate::pool::{Connection, ConnectionPool, PoolKey};

/// The capacity that is assumed of a connection before the receiver has stated any.
const DEFAULT_CAPACITY: Capacity = Capacity { stream_count: 100, window_bytes: 1 << 20 };

/// Whose requests may be open on one connection at the same time.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) enum Owner {
    Tenant(TenantId),
    /// The caller named no tenant, so only requests to the same URL share a connection.
    Path(Option<PathAndQuery>),
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct GroupKey {
    pub(crate) pool_key: PoolKey,
    pub(crate) owner: Owner,
}

pub(crate) struct Multiplexer {
    pool: Arc<ConnectionPool>,
    /// Locked before the pool, so that a connection is always in one of the two.
    state: Mutex<MultiplexerState>,
}

#[derive(Default)]
struct MultiplexerState {
    /// Has no empty group.
    groups: HashMap<GroupKey, ConnectionGroup>,
    last_id: u64,
}

#[derive(Default)]
struct ConnectionGroup {
    /// Oldest first. The first with capacity is used, so that surplus ones become idle.
    active: Vec<ActiveConnection>,
    pending: Vec<PendingConnection>,
    /// The initial capacity of the newest connection.
    expected_capacity: Option<Capacity>,
}

struct ActiveConnection {
    id: u64,
    connection: Http2Connection,
    open_stream_count: usize,
}

/// A connection that a request is opening.
struct PendingConnection {
    id: u64,
    /// The expected capacity, less the requests that wait for this connection.
    capacity: Capacity,
    connected: watch::Sender<()>,
}

/// What a request must do next.
pub(crate) enum Assignment<'a> {
    /// Send on an existing connection.
    Send(Permit<'a>, ReservedStream),
    /// Wait for the connection that another request is opening, and ask again. The channel closes
    /// without a change if that request fails.
    Wait(watch::Receiver<()>),
    /// Open a connection.
    Connect(Permit<'a>),
}

/// A request's hold on a pending connection, or on a stream of an active one.
pub(crate) struct Permit<'a> {
    multiplexer: &'a Multiplexer,
    key: &'a GroupKey,
    connection_id: u64,
}

impl Multiplexer {
    pub(crate) fn new(pool: Arc<ConnectionPool>) -> Self {
        Self { pool, state: Mutex::default() }
    }

    /// Takes no connection that has been idle for longer than `max_idle`. Returns
    /// [`Assignment::Wait`] only if `may_wait`.
    pub(crate) fn assign_request<'a>(
        &'a self,
        key: &'a GroupKey,
        payload: &Bytes,
        max_idle: Duration,
        may_wait: bool,
    ) -> Assignment<'a> {
        let create_permit = |connection_id| Permit { multiplexer: self, key, connection_id };
        let state = &mut *self.lock();
        let group = state.groups.entry(key.clone()).or_default();
        if let Some(active) = group.find_active(payload.len()) {
            active.open_stream_count += 1;
            let stream = active.connection.reserve_stream(payload.clone());
            return Assignment::Send(create_permit(active.id), stream);
        }
        state.last_id += 1;
        let id = state.last_id;
        if let Some(Connection::Http2(idle)) = self.pool.take_connection(&key.pool_key, max_idle) {
            return Assignment::Send(create_permit(id), group.add_active(id, idle, payload));
        }
        if may_wait && let Some(pending) = group.find_pending(payload.len()) {
            pending.capacity.subtract_request(payload.len());
            return Assignment::Wait(pending.connected.subscribe());
        }
        let mut capacity = group.expected_capacity.unwrap_or(DEFAULT_CAPACITY);
        capacity.subtract_request(payload.len());
        group.pending.push(PendingConnection { id, capacity, connected: watch::Sender::new(()) });
        Assignment::Connect(create_permit(id))
    }

    fn lock(&self) -> MutexGuard<'_, MultiplexerState> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl ConnectionGroup {
    fn find_active(&mut self, payload_bytes: usize) -> Option<&mut ActiveConnection> {
        let now = Instant::now();
        self.active.iter_mut().find(|active| {
            active
                .connection
                .get_capacity(active.open_stream_count, now)
                .can_accept_payload(payload_bytes)
        })
    }

    fn find_pending(&mut self, payload_bytes: usize) -> Option<&mut PendingConnection> {
        self.pending.iter_mut().find(|pending| pending.capacity.can_accept_payload(payload_bytes))
    }

    fn add_active(
        &mut self,
        id: u64,
        connection: Http2Connection,
        payload: &Bytes,
    ) -> ReservedStream {
        self.expected_capacity = Some(connection.get_capacity(0, Instant::now()));
        let stream = connection.reserve_stream(payload.clone());
        self.active.push(ActiveConnection { id, connection, open_stream_count: 1 });
        stream
    }

    fn remove_pending(&mut self, id: u64) -> Option<PendingConnection> {
        let index = self.pending.iter().position(|pending| pending.id == id)?;
        Some(self.pending.swap_remove(index))
    }

    /// Returns the connection if this was its last stream.
    fn release_stream(&mut self, id: u64) -> Option<Http2Connection> {
        let index = self.active.iter().position(|active| active.id == id)?;
        self.active[index].open_stream_count -= 1;
        if self.active[index].open_stream_count > 0 {
            return None;
        }
        Some(self.active.remove(index).connection)
    }
}

impl Permit<'_> {
    /// Replaces the pending connection with `connection`, and reserves its first stream.
    pub(crate) fn activate(&self, connection: Http2Connection, payload: &Bytes) -> ReservedStream {
        let mut state = self.multiplexer.lock();
        let group = state.groups.entry(self.key.clone()).or_default();
        if let Some(pending) = group.remove_pending(self.connection_id) {
            pending.connected.send_replace(());
        }
        group.add_active(self.connection_id, connection, payload)
    }
}

impl Drop for Permit<'_> {
    fn drop(&mut self) {
        let mut state = self.multiplexer.lock();
        let Some(group) = state.groups.get_mut(self.key) else { return };
        group.remove_pending(self.connection_id);
        if let Some(connection) = group.release_stream(self.connection_id) {
            self.multiplexer
                .pool
                .return_connection(&self.key.pool_key, Connection::Http2(connection));
        }
        if group.active.is_empty() && group.pending.is_empty() {
            state.groups.remove(self.key);
        }
    }
}
