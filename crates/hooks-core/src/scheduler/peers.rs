//! The other workers on the store: when their leases expire, and how far ahead their clocks are.
//!
//! A peer's stored expiry is on the peer's clock, so it is used as a heartbeat. A worker times the
//! lease on its own clock, from when it sees that value change.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::policy::clock_step::ClockStep;
use crate::queue::{Eviction, Peer};
use crate::{Timestamp, WorkerId};

/// Together with another worker's poll interval, this keeps a takeover within 20 s.
pub(super) const LEASE_DURATION: Duration = Duration::from_secs(15);
pub(super) const RENEWAL_INTERVAL: Duration = Duration::from_secs(3);

/// It outlives a session, so that a worker that was evicted does not evict its peers in turn.
#[derive(Debug, Default)]
pub(super) struct PeerTable {
    heartbeats: BTreeMap<WorkerId, Heartbeat>,
    /// The time of the last lease reply.
    observed_at: Option<Timestamp>,
}

#[derive(Clone, Copy, Debug)]
struct Heartbeat {
    /// The stored expiry, on the peer's clock.
    until: Timestamp,
    /// When the peer stored it, on this worker's clock.
    renewed_at: Timestamp,
}

impl Heartbeat {
    fn get_expiry(self) -> Timestamp {
        self.renewed_at + LEASE_DURATION
    }
}

impl PeerTable {
    /// Whether a lease reply has listed the peers.
    pub(super) fn is_known(&self) -> bool {
        self.observed_at.is_some()
    }

    pub(super) fn record_reply(&mut self, peers: &[Peer], now: Timestamp) {
        // A new heartbeat was stored between the previous reply and this one, and the peer's clock
        // is trusted only within that interval. The first reply has no lower bound, so that a
        // restart after a long downtime takes over at once.
        let earliest = self.observed_at.replace(now).unwrap_or(Timestamp::MIN);
        let heartbeats = peers.iter().map(|&Peer { worker, until, .. }| {
            let renewed_at = match self.heartbeats.get(&worker) {
                Some(known) if known.until == until => known.renewed_at,
                _ => (until - LEASE_DURATION).max(earliest).min(now),
            };
            (worker, Heartbeat { until, renewed_at })
        });
        self.heartbeats = heartbeats.collect();
    }

    pub(super) fn handle_clock_step(&mut self, step: ClockStep) {
        self.observed_at = self.observed_at.map(|time| step.convert_time(time));
        for heartbeat in self.heartbeats.values_mut() {
            heartbeat.renewed_at = step.convert_time(heartbeat.renewed_at);
        }
    }

    /// When the next peer's leases expire, unless it renews them.
    pub(super) fn get_next_expiry(&self) -> Timestamp {
        self.heartbeats.values().map(|it| it.get_expiry()).min().unwrap_or(Timestamp::MAX)
    }

    pub(super) fn list_evictions(&self, now: Timestamp) -> Vec<Eviction> {
        let expired = self.heartbeats.iter().filter(|(_, it)| it.get_expiry() <= now);
        expired.map(|(&worker, it)| Eviction { worker, until: it.until }).collect()
    }

    /// The value of [`LeaseRequest::clock_bound`](crate::queue::LeaseRequest::clock_bound).
    pub(super) fn get_clock_bound(&self, now: Timestamp) -> Timestamp {
        if !self.is_known() {
            return Timestamp::MAX;
        }
        let live = self.heartbeats.values().filter(|it| it.get_expiry() > now);
        // A heartbeat is at most `RENEWAL_INTERVAL` old when it is first seen.
        let peer_times =
            live.map(|it| it.until - LEASE_DURATION + RENEWAL_INTERVAL + now.since(it.renewed_at));
        peer_times.fold(now, Timestamp::max) + Timestamp::CLOCK_TOLERANCE
    }
}
