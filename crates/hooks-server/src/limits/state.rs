//! The state of one server's limits, which its API and its portal share.

use std::net::IpAddr;
use std::sync::atomic::AtomicUsize;

use hooks_dispatch::{FairSemaphore, Resources, TenantId};

use super::rate::RateLimiter;
use super::slots::RequestSlots;
use crate::settings::Settings;

const RATE_LIMITER_COUNT: usize = 4;
/// The token lookups in progress for all clients that are over the limit of failures.
const MAX_THROTTLED_LOOKUPS: usize = 2;

#[derive(Debug)]
pub(crate) struct LimitState {
    pub(super) portal_requests: RateLimiter<TenantId>,
    pub(super) portal_changes: RateLimiter<TenantId>,
    pub(super) publishes: RateLimiter<TenantId>,
    /// The key is `None` if the client's address is unknown.
    pub(super) failures: RateLimiter<Option<IpAddr>>,
    pub(super) throttled_lookups: FairSemaphore,
    pub(super) slots: RequestSlots,
    /// A customer takes memory here as well as from the dispatcher's call memory. It has half that
    /// capacity, so that customers together cannot keep messages from being published.
    pub(super) customer_memory: FairSemaphore,
    pub(super) memory_waiter_count: AtomicUsize,
}

impl LimitState {
    /// The rate limiters' tables together take at most `max_table_bytes`.
    pub(crate) fn new(settings: &Settings, resources: &Resources, max_table_bytes: usize) -> Self {
        let max_bytes = max_table_bytes / RATE_LIMITER_COUNT;
        Self {
            portal_requests: RateLimiter::new(
                "requests with this application's portal tokens",
                settings.portal_rate_limit,
                max_bytes,
            ),
            portal_changes: RateLimiter::new(
                "changes with this application's portal tokens",
                settings.portal_change_limit,
                max_bytes,
            ),
            publishes: RateLimiter::new(
                "messages for this application",
                settings.publish_rate_limit,
                max_bytes,
            ),
            failures: RateLimiter::new(
                "invalid tokens from this address",
                settings.failed_auth_limit,
                max_bytes,
            ),
            throttled_lookups: FairSemaphore::new(MAX_THROTTLED_LOOKUPS),
            slots: RequestSlots::default(),
            customer_memory: FairSemaphore::new(resources.call_memory().capacity() / 2),
            memory_waiter_count: AtomicUsize::new(0),
        }
    }
}
