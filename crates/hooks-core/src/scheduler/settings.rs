//! The scheduler's settings, and the collections that its modules share.

use std::sync::Arc;
use std::time::Duration;

pub(super) use crate::fair_share::Map;
use crate::{BatchCapacity, BatchSerializer, Policy};

/// Like [`Map`], with a fixed seed.
pub(super) type Set<K> = std::collections::HashSet<K, foldhash::fast::FixedState>;

/// The settings of one worker.
#[derive(Clone, Debug)]
pub struct SchedulerSettings {
    /// The policy of endpoints that have none of their own.
    pub policy: Policy,
    /// The maximum number of requests in flight.
    pub max_in_flight: usize,
    /// The maximum number of leased endpoints.
    pub max_leases: usize,
    /// The maximum size of all payloads that are buffered or in flight.
    pub max_payload_bytes: usize,
    /// The number of threads that run requests. The start rate grows with it.
    pub thread_count: u32,
    /// The longest time between lease calls, with or without notifications.
    pub poll_interval: Duration,
    /// How long an endpoint that was released for another worker is left to that worker.
    pub handover: Duration,
    /// The capacity of a batch. `None` turns batching off.
    pub batch: Option<BatchCapacity>,
    /// Decides which events can be part of a batch.
    pub serializer: Arc<dyn BatchSerializer>,
}
