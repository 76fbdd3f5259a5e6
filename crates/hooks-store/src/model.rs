//! The types from `hooks-core` that the store traits name, and the types of their fields.

pub use hooks_core::log::{AggregateId, EmitterId, Entry, LogId, LoggedEvent, VectorTime};
pub use hooks_core::queue::{
    AttemptState, Eviction, HealthUpdate, LeaseClaim, LeaseRelease, LeaseReply, LeaseRequest,
    LeaseUpdate, LowWatermarks, NextQueueEntry, Peer, QueueKey, QueueKind, QueueRead,
    QueuedDelivery, Renewal, Session, Settlement, TenantSweep, Transition,
};
pub use hooks_core::{
    Attempt, AttemptId, Audience, BreakerState, Delivery, DeliveryCounts, DeliveryId,
    DeliveryState, DeliveryStats, DeliveryStatus, EndpointId, Event, EventId, EventSummary,
    ExpectedState, Failure, FailureKind, FailureRun, FilterMiss, FilterMissRange, Headers, Health,
    Id, InvalidInput, OrderingKeyHash, Outcome, Period, Reason, RecordVersion, Requeue, Response,
    Routing, SkipReason, StatsKey, StoredEvent, TenantId, TenantRef, TerminalState, Timestamp,
    Unavailable, UnavailableReason, WorkerId,
};
