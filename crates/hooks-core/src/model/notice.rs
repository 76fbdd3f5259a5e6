//! Notices that a worker sends to its application.

use crate::{DeliveryId, EndpointId, Reason, TenantId, UnavailableReason};

/// A report from a worker for the operator. The change that it reports is already stored.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Notice {
    /// A delivery ended because a retry would not succeed, or is no longer required.
    Dropped {
        /// The tenant that owns the delivery.
        tenant: TenantId,
        /// The delivery that was dropped.
        delivery: DeliveryId,
        /// The cause of the drop.
        reason: Reason,
    },
    /// A delivery ended although a retry might have succeeded.
    DeadLettered {
        /// The tenant that owns the delivery.
        tenant: TenantId,
        /// The delivery that was dead-lettered.
        delivery: DeliveryId,
        /// The cause of the dead letter.
        reason: Reason,
    },
    /// An endpoint's circuit breaker opened.
    BreakerOpened {
        /// The tenant that owns the endpoint.
        tenant: TenantId,
        /// The endpoint whose breaker opened.
        endpoint: EndpointId,
    },
    /// An endpoint responded again, and its circuit breaker closed.
    BreakerClosed {
        /// The tenant that owns the endpoint.
        tenant: TenantId,
        /// The endpoint whose breaker closed.
        endpoint: EndpointId,
    },
    /// An endpoint became unavailable, and gets no deliveries until it is enabled.
    Unavailable {
        /// The tenant that owns the endpoint.
        tenant: TenantId,
        /// The endpoint that became unavailable.
        endpoint: EndpointId,
        /// The cause of the unavailability.
        reason: UnavailableReason,
    },
    /// A store call failed. The worker retries it.
    StoreError {
        /// The store's error message.
        message: String,
    },
    /// The reader lagged, and the oldest notices were discarded.
    Missed {
        /// The number of discarded notices.
        count: u64,
    },
}
