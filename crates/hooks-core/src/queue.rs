//! The lease protocol: the types that a worker and a store exchange.
//!
//! Workers lease endpoints, not deliveries. With one owner for each endpoint, its window, rate,
//! order and circuit breaker are local state, and taking a delivery needs no write.
//!
//! An endpoint's unfinished deliveries are in two [queues](QueueKind). For each queue the store
//! keeps a [low watermark](LowWatermarks): the lowest position that no lease owner has been told
//! about. So the store never searches the queues for work, and a worker never reads from their
//! start, where a database keeps the rows of finished deliveries until it vacuums them.
//!
//! An ordered endpoint also has a [blocked queue](QueueKind::Blocked) for each ordering key whose
//! deliveries must wait. These need no watermarks, because their heads are in the scheduled queue.
//!
//! ```text
//! publisher            store                              worker
//!                        |<------------- join --------------|  once
//!     |---- append ----->|  lowers the watermarks           |
//!                        |<-------- update_leases ----------|  renew, release, claim
//!                        |---------- LeaseReply ----------->|  takes over the watermarks
//!                        |<--------- read_queues -----------|  from the watermarks on
//!                        |                                  |----> sends the requests
//!                        |<------------ settle -------------|  attempts and transitions
//!                        |<-------- update_leases ----------|  a release returns the
//!                        |  merges the returned watermarks  |  watermarks of unread work
//! ```
//!
//! # Invariants
//!
//! 1. **No wake-up is lost.** Every unfinished delivery is in its lease owner's memory, or at or
//!    above a watermark that the store or the owner has.
//! 2. **An endpoint has at most one owner,** and only the owner settles its deliveries. Every
//!    write carries a [`Session`], which the store checks in the same transaction.
//! 3. **A worker makes one store call at a time.** So a read never returns a delivery that the
//!    worker has settled, and an update is never concurrent with the release of its endpoint.
//! 4. **A settlement is idempotent,** because it names the state that it expects.
//!
//! # Failures
//!
//! **A worker dies or stalls.** A worker renews all of its leases together, every 3 s for 15 s, and
//! creates no job once they have expired. The first other worker that has seen no renewal for 15 s
//! evicts it. Its endpoints become free, with both watermarks at the start, and its session becomes
//! invalid. The next owner reads every unfinished delivery again, so requests whose outcome was not
//! settled are repeated. An at-most-once delivery has a durable
//! [`send_intent`](AttemptState::send_intent), and is dead-lettered instead. If the evicted worker
//! resumes, its next write fails; it discards its state and joins under a new id.
//!
//! **A settle or lease call fails.** The call may have taken effect, or may still do so, and its
//! reply may have held watermarks. The worker raises its [epoch](Session::epoch). The store then
//! rejects calls of earlier epochs, and reports all of the worker's endpoints from the start.
//!
//! **A clock steps, or two clocks differ.** Each worker times its peers' leases on its own clock,
//! so neither causes an eviction, except once by a worker that starts over 12 s ahead.
//! Waits follow [`policy::clock_step`](crate::policy::clock_step).
//! Only a lease owner can restart them, so the store makes a free endpoint due if its due time was
//! computed at a time beyond [every live worker's clock](LeaseRequest::clock_bound).

use crate::{
    Attempt, DeliveryId, DeliveryState, EndpointId, EventId, Health, OrderingKeyHash, TenantId,
    TerminalState, Timestamp, WorkerId,
};

/// The kinds of queue that hold an endpoint's unfinished deliveries.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum QueueKind {
    /// First attempts that are due at once. A position is a sequence number that the store
    /// assigns, so the order does not depend on any node's clock.
    Ready,
    /// Retries, replays and scheduled events. A position is the due time in microseconds.
    Scheduled,
    /// Deliveries to an ordered endpoint that wait for a retry, or for an earlier one with their
    /// ordering key. Each key has its own queue, and a delivery keeps the position that it had in
    /// the ready queue.
    ///
    /// The first delivery of each is its *head*. A read of the scheduled queue also returns the
    /// heads, unchanged, [each at its own key](QueuedDelivery::get_scheduled_key).
    Blocked,
}

/// The sort key of a delivery within its queue.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct QueueKey {
    /// A sequence number or a due time, depending on the [`QueueKind`]. Never negative.
    pub position: i64,
    /// The delivery's event, which orders deliveries of equal position.
    pub event: EventId,
}

impl QueueKey {
    /// The lowest key at `position`.
    pub fn first_at(position: i64) -> Self {
        Self { position, event: EventId(0) }
    }
}

/// The part of an unfinished delivery that attempts change.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct AttemptState {
    /// The number of attempts made.
    pub attempts: u32,
    /// When the first attempt started.
    pub first_attempt_at: Option<Timestamp>,
    /// The earliest time of the next attempt.
    pub due: Timestamp,
    /// When the wait until `due` started, for a retry or a resend. `None` if `due` is the event's
    /// creation time or its `deliver_at`, which a clock step does not move.
    pub waiting_since: Option<Timestamp>,
    /// Whether a resend or replay requested the next attempt.
    pub manual: bool,
    /// Whether the delivery is sent alone, because a batch that held it was rejected.
    pub unbatched: bool,
    /// Whether the delivery is at-most-once and may have been sent.
    pub send_intent: bool,
}

impl AttemptState {
    /// Whether an attempt has failed, and the next is due after `now`.
    pub fn is_awaiting_retry(&self, now: Timestamp) -> bool {
        self.attempts > 0 && self.due > now
    }

    /// The state that history shows for the delivery.
    pub fn to_delivery_state(&self) -> DeliveryState {
        match self {
            Self { send_intent: true, .. } => DeliveryState::Delivering,
            Self { attempts: 0, due, .. } => DeliveryState::Pending { due: *due },
            Self { due, .. } => DeliveryState::Retrying { due: *due },
        }
    }
}

/// An unfinished delivery, without its event.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct QueuedDelivery {
    /// The queue that holds the delivery.
    pub queue: QueueKind,
    /// The delivery's key in that queue.
    pub key: QueueKey,
    /// The size of the event's payload, so that a worker can bound what it loads.
    pub payload_bytes: u32,
    /// The hash of the event's ordering key, whether or not the endpoint is ordered.
    pub ordering_key: OrderingKeyHash,
    /// The attempts made, and when the next is due.
    pub state: AttemptState,
}

impl QueuedDelivery {
    /// The key by which a read of the scheduled queue sorts the delivery. A head is at its due time,
    /// or at 0 for a first attempt that is not `manual`, which must not depend on any clock.
    pub fn get_scheduled_key(&self) -> QueueKey {
        match self.queue {
            QueueKind::Blocked if self.state.attempts == 0 && !self.state.manual => {
                QueueKey { position: 0, ..self.key }
            }
            QueueKind::Blocked => QueueKey { position: self.state.due.as_micros(), ..self.key },
            QueueKind::Ready | QueueKind::Scheduled => self.key,
        }
    }
}

/// For each queue, the lowest position that may hold deliveries unknown to the lease owner. `None`
/// means that the queue has no such delivery.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct LowWatermarks {
    /// The watermark of [`QueueKind::Ready`].
    pub ready: Option<i64>,
    /// The watermark of [`QueueKind::Scheduled`].
    pub scheduled: Option<i64>,
}

impl LowWatermarks {
    /// The start of both queues, for when nothing is known about them.
    pub const START: Self = Self { ready: Some(0), scheduled: Some(0) };

    /// A watermark at `position` in `queue`, and none in the other queue. A blocked queue has none.
    pub fn at(queue: QueueKind, position: i64) -> Self {
        match queue {
            QueueKind::Ready => Self { ready: Some(position), scheduled: None },
            QueueKind::Scheduled => Self { ready: None, scheduled: Some(position) },
            QueueKind::Blocked => Self::default(),
        }
    }

    /// The lower watermark of each queue.
    #[must_use]
    pub fn merge(self, other: Self) -> Self {
        Self {
            ready: min_option(self.ready, other.ready),
            scheduled: min_option(self.scheduled, other.scheduled),
        }
    }

    /// When the first delivery at these watermarks is due. The ready queue is due at `now`.
    pub fn get_due_time(self, now: Timestamp) -> Option<Timestamp> {
        min_option(self.ready.and(Some(now)), self.scheduled.map(Timestamp::from_micros))
    }
}

/// The lower of two values, ignoring `None`.
pub fn min_option<T: Ord>(a: Option<T>, b: Option<T>) -> Option<T> {
    a.into_iter().chain(b).min()
}

/// A request for one page of one queue. The page includes deliveries that are not yet due.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct QueueRead {
    /// The endpoint that owns the queue.
    pub endpoint: EndpointId,
    /// The queue to read.
    pub queue: QueueKind,
    /// Which blocked queue to read, if `queue` is [`QueueKind::Blocked`]. `None` reads from all of
    /// them, in any order, and ignores `from`.
    pub ordering_key: Option<OrderingKeyHash>,
    /// The lowest key to return.
    pub from: QueueKey,
    /// The maximum number of deliveries to return.
    pub limit: usize,
    /// Whether to start at the highest key and descend towards `from`. Never set for a blocked
    /// queue.
    pub reverse: bool,
}

impl QueueRead {
    /// A request for the first `limit` deliveries in `queue` of `endpoint`.
    pub fn from_start(endpoint: EndpointId, queue: QueueKind, limit: usize) -> Self {
        let from = QueueKey::default();
        Self { endpoint, queue, ordering_key: None, from, limit, reverse: false }
    }
}

/// One change to one unfinished delivery.
///
/// A settlement applies only if the delivery still has the queue, position and attempt count of
/// `expected`. So it is safe to repeat after a reply was lost.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Settlement {
    /// The delivery's endpoint.
    pub endpoint: EndpointId,
    /// The delivery as the worker read it.
    pub expected: QueuedDelivery,
    /// The attempt to add to the delivery's history, if one was made.
    pub attempt: Option<Attempt>,
    /// The delivery's next state.
    pub transition: Transition,
}

impl Settlement {
    /// The id of the delivery that this changes.
    pub fn delivery_id(&self) -> DeliveryId {
        DeliveryId { event: self.expected.key.event, endpoint: self.endpoint }
    }

    /// The delivery's attempt count after this settlement.
    pub fn attempt_count(&self) -> u32 {
        self.expected.state.attempts.saturating_add(self.attempt.is_some().into())
    }

    /// Where the delivery is after this settlement, or `None` if it has ended.
    pub fn get_next_entry(&self) -> Option<NextQueueEntry> {
        let kept = Some(self.expected.key.position);
        let (queue, position, state) = match self.transition {
            Transition::KeepPosition(state) => (self.expected.queue, kept, state),
            Transition::Reschedule(state) => {
                (QueueKind::Scheduled, Some(state.due.as_micros()), state)
            }
            Transition::Requeue(state) => (QueueKind::Ready, None, state),
            Transition::Block(state) => (QueueKind::Blocked, kept, state),
            Transition::Unblock(state) => (QueueKind::Ready, kept, state),
            Transition::Finish(..) => return None,
        };
        Some(NextQueueEntry { queue, position, state })
    }

    /// Whether the delivery is in a blocked queue before or after this settlement.
    pub fn changes_blocked_queue(&self) -> bool {
        self.expected.queue == QueueKind::Blocked || matches!(self.transition, Transition::Block(_))
    }
}

/// The queue, position and state that a [`Settlement`] gives an unfinished delivery.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct NextQueueEntry {
    /// The delivery's queue.
    pub queue: QueueKind,
    /// The delivery's position, or `None` if the store must assign a new sequence number.
    pub position: Option<i64>,
    /// The delivery's attempts and due time.
    pub state: AttemptState,
}

/// The next state of an unfinished delivery.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Transition {
    /// The delivery keeps its queue and key.
    KeepPosition(AttemptState),
    /// The delivery moves to [`QueueKind::Scheduled`], at its due time.
    Reschedule(AttemptState),
    /// The delivery moves to the end of [`QueueKind::Ready`], under a new sequence number.
    Requeue(AttemptState),
    /// The delivery moves from the ready queue to the [blocked queue](QueueKind::Blocked) of its
    /// ordering key, or stays there. It keeps its key.
    Block(AttemptState),
    /// The delivery moves from its blocked queue back to [`QueueKind::Ready`], and keeps its key.
    Unblock(AttemptState),
    /// The delivery leaves the queues, having ended at this time.
    Finish(TerminalState, Timestamp),
}

/// An endpoint's health, to be saved with settlements.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HealthUpdate {
    /// The endpoint.
    pub endpoint: EndpointId,
    /// The endpoint's tenant.
    pub tenant: TenantId,
    /// The new health.
    pub health: Health,
}

/// One endpoint's part of a [`LeaseReply`]: a new lease, or a change under an existing one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LeaseUpdate {
    /// The leased endpoint.
    pub endpoint: EndpointId,
    /// The endpoint's tenant.
    pub tenant: TenantId,
    /// Where deliveries begin that the worker has not been told about.
    pub watermarks: LowWatermarks,
    /// Whether the application changed the endpoint or its queues, so the worker's copy is stale.
    pub changed: bool,
    /// The saved health, for a new lease and at a new epoch. Otherwise the worker has it already,
    /// and a store may return the default.
    pub health: Health,
}

/// A lease that a worker gives up.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LeaseRelease {
    /// The endpoint to release.
    pub endpoint: EndpointId,
    /// Where the deliveries begin that the worker leaves unfinished.
    pub watermarks: LowWatermarks,
    /// The store grants no lease on the endpoint before this time, unless the application changes
    /// the endpoint.
    pub not_before: Timestamp,
}

/// A request for leases on free endpoints that have deliveries due.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct LeaseClaim {
    /// The maximum number of endpoints to grant in order of due time.
    pub oldest: usize,
    /// Further endpoints, one for each tenant, so that a tenant with many endpoints due does not
    /// starve the others.
    pub sweep: Option<TenantSweep>,
    /// Endpoints not to grant, because the worker has just released them for other workers.
    pub skip: Vec<EndpointId>,
}

/// A scan, in order of id, of the tenants that have free endpoints with unfinished deliveries. For
/// each tenant it grants the endpoint that has been due longest, if any is due.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TenantSweep {
    /// The scan starts above this id.
    pub after: TenantId,
    /// The maximum number of tenants to visit.
    pub tenants: usize,
}

/// The fencing token that each of a worker's writes carries.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Session {
    /// The id under which the worker joined.
    pub worker: WorkerId,
    /// Starts at 0, and rises after each failed write. Once a lease call has shown the store an
    /// epoch, the store rejects lower ones, so a call that timed out cannot take effect later.
    pub epoch: u32,
}

/// An extension of all of a worker's leases.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Renewal {
    /// When the leases expire, on the worker's own clock. A store compares it with no other time.
    pub until: Timestamp,
    /// The worker's number of active endpoints, which its peers compare with their own.
    pub load: u32,
}

/// Another worker, as it last joined or renewed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Peer {
    /// The id under which the worker joined.
    pub worker: WorkerId,
    /// The worker's last [`Renewal::until`].
    pub until: Timestamp,
    /// The worker's last [`Renewal::load`].
    pub load: u32,
}

/// A request to end the leases of a worker that has stopped renewing them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Eviction {
    /// The worker to evict.
    pub worker: WorkerId,
    /// The [`Peer::until`] that the caller saw. A worker that has renewed since is not evicted.
    pub until: Timestamp,
}

/// A worker's call to renew, release and claim leases, and to get updates.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LeaseRequest {
    /// The worker's fencing token.
    pub session: Session,
    /// The time on the worker's clock.
    pub now: Timestamp,
    /// A time that no live worker's clock has passed. What the store computed at a later time is
    /// from a clock that has since gone back.
    pub clock_bound: Timestamp,
    /// The renewal, if one is due.
    pub renewal: Option<Renewal>,
    /// The other workers to evict.
    pub evict: Vec<Eviction>,
    /// The leases to release.
    pub release: Vec<LeaseRelease>,
    /// The leases to claim.
    pub claim: LeaseClaim,
}

impl LeaseRequest {
    /// Creates a request that only gets updates.
    pub fn new(session: Session, now: Timestamp) -> Self {
        Self {
            session,
            now,
            clock_bound: Timestamp::MAX,
            renewal: None,
            evict: Vec::new(),
            release: Vec::new(),
            claim: LeaseClaim::default(),
        }
    }
}

/// The store's reply to a [`LeaseRequest`].
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct LeaseReply {
    /// One entry for each new lease, and for each existing lease with new deliveries or a change.
    pub updates: Vec<LeaseUpdate>,
    /// The number of new leases.
    pub granted_count: usize,
    /// A position in [`QueueKind::Ready`], read after every earlier release and before `updates`.
    /// Sequence numbers assigned until then are at or below it, and all later ones above.
    pub max_sequence_number: i64,
    /// The earliest due time among the endpoints that are still free, and not skipped.
    pub next_due: Option<Timestamp>,
    /// The last tenant that the sweep visited, if it reached its limit.
    pub swept_to: Option<TenantId>,
    /// Every other registered worker, in any order.
    pub peers: Vec<Peer>,
}
