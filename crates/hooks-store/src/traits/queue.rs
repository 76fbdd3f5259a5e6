//! Unfinished deliveries, and the leases under which workers process them.

use std::sync::Arc;

use async_trait::async_trait;
use hooks_core::queue::{
    AttemptState, HealthUpdate, LeaseReply, LeaseRequest, QueueKey, QueueKind, QueueRead,
    QueuedDelivery, Session, Settlement,
};
use hooks_core::{
    EndpointId, EventId, OrderingKeyHash, Requeue, Routing, StoredEvent, TenantId, Timestamp,
    WorkerId,
};

use crate::{Result, Revision};

/// An event and the endpoints that it is routed to.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RoutedEvent {
    /// The event.
    pub event: Arc<StoredEvent>,
    /// The revision of the tenant that the router used.
    pub revision: Revision,
    /// The endpoints that get a delivery, sorted by id. There may be none.
    pub endpoints: Vec<EndpointId>,
    /// Why the other endpoints get none. [`History::get_summaries`](crate::History::get_summaries)
    /// returns it.
    pub routing: Routing,
}

impl RoutedEvent {
    /// Returns the delivery that each of the endpoints gets: in the ready queue at
    /// `sequence_number`, or in the scheduled queue if the event has a `deliver_at`.
    pub fn to_queued_delivery(&self, sequence_number: i64) -> QueuedDelivery {
        let StoredEvent { id, created_at, event, .. } = &*self.event;
        let (queue, position) = match event.deliver_at {
            Some(time) => (QueueKind::Scheduled, time.as_micros()),
            None => (QueueKind::Ready, sequence_number),
        };
        QueuedDelivery {
            queue,
            key: QueueKey { position, event: *id },
            payload_bytes: event.payload.len().try_into().unwrap_or(u32::MAX),
            ordering_key: OrderingKeyHash::compute(event.ordering_key.as_deref()),
            state: AttemptState {
                due: event.deliver_at.unwrap_or(*created_at),
                ..AttemptState::default()
            },
        }
    }
}

/// The result of [`Queue::append`] for one event. Only `Stored` writes anything.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AppendResult {
    /// The event and its deliveries are stored under this sequence number. Sequence numbers are
    /// positive and may have gaps. They increase within a call, and from one call to any call that
    /// starts after it returned.
    Stored(i64),
    /// The tenant does not exist or is at another revision. The caller routes the event again.
    Stale,
    /// This earlier event, possibly of the same call, has the same tenant and idempotency key.
    Duplicate(EventId),
    /// The event is not a duplicate, but this earlier event has the same tenant and uid.
    UidTaken(EventId),
    /// An application's open transaction has locked the idempotency key or uid in the outbox, and
    /// the call did not wait for it. The tenant's later events in the call are
    /// [`Stale`](Self::Stale), which keeps them in order. The caller retries.
    KeyLocked,
}

/// Unfinished deliveries, and the leases of workers on endpoints.
///
/// [`hooks_core::queue`] describes the lease protocol, with a diagram. This trait specifies the
/// store's part of it. Each endpoint has two queues of deliveries, sorted by [`QueueKey`]: the
/// ready queue, by sequence number, and the scheduled queue, by due time.
///
/// # Lease state
///
/// A worker leases an endpoint, not a delivery. For each endpoint that has work or a lease, the
/// store keeps:
///
/// | field | meaning |
/// |---|---|
/// | owner | the worker that has the lease, if any |
/// | [watermarks](hooks_core::queue::LowWatermarks) | for each queue, the lowest position with deliveries that no owner has been told of |
/// | `changed` | the endpoint was invalidated, and no owner has been told |
/// | `not_before` | from the last release: the endpoint is not granted before this time |
/// | `due_computed_at` | while there is no owner: the highest `request.now` of the `update_leases` calls that released the endpoint or found its watermarks lowered |
///
/// A new delivery lowers the watermark of its queue to its position, and creates the lease state if
/// there is none. [`update_leases`](Self::update_leases) passes the watermarks to the owner and
/// clears them, and a release merges back those of the work that remains. So no wake-up is lost,
/// and no call scans a queue. A store need not lower a watermark for a delivery that is settled
/// before the next `update_leases`.
///
/// # Blocked queues
///
/// A settlement can also move a delivery to the [blocked queue](QueueKind::Blocked) of its endpoint
/// and [ordering key](QueuedDelivery::ordering_key). A read of the scheduled queue includes the
/// first delivery of each blocked queue, its *head*. When a call gives a blocked queue a new head,
/// or changes the head, it lowers the scheduled watermark to the head's
/// [position there](QueuedDelivery::get_scheduled_key). Concurrent calls must not leave a blocked
/// queue without a head. A [`prune`](crate::History::prune) that abandons deliveries is exempt,
/// because it goes on to abandon the rest.
///
/// # Invalidation
///
/// To *invalidate* an endpoint is to set `changed` and reset `not_before`, if it has lease state.
/// Its present or next owner then reloads the endpoint and its queues. A release does not set
/// `not_before` while `changed` is set, because the worker computed it from outdated settings.
///
/// # Fencing
///
/// A call with a [`Session`] fails with [`LeaseLost`](crate::StoreError::LeaseLost) and changes
/// nothing if the worker has left, was evicted, or has passed a higher epoch to `update_leases`.
#[async_trait]
pub trait Queue {
    /// Stores each of `events` with [one delivery](RoutedEvent::to_queued_delivery) for each of its
    /// endpoints, and lowers their watermarks. Returns one result for each event, in order. A call
    /// has at most 4,096 events.
    async fn append(&self, events: &[RoutedEvent]) -> Result<Vec<AppendResult>>;

    /// Registers `worker` with epoch 0, load 0 and no leases, and stores `until` as a renewal does.
    /// Does nothing if it is already registered.
    async fn join(&self, worker: WorkerId, until: Timestamp) -> Result<()>;

    /// Evicts `worker`, if it is registered. Each of its endpoints gets no owner, no `not_before`,
    /// and the watermarks [`START`](hooks_core::queue::LowWatermarks::START).
    async fn leave(&self, worker: WorkerId) -> Result<()>;

    /// Renews, releases and grants leases, in these steps:
    ///
    /// 1. Stores `request.renewal`, if there is one.
    /// 2. Evicts, as [`leave`](Self::leave) does, each other worker in `request.evict` whose stored
    ///    `until` equals the one given.
    /// 3. For each of `request.release` that the caller owns, clears the owner, merges the
    ///    watermarks and sets `not_before`. If no watermark remains, deletes the lease state.
    /// 4. If the session's epoch is higher than the stored one, stores it and sets the watermarks
    ///    of all the caller's endpoints to `START`, because the caller may have missed a reply.
    /// 5. Clears `not_before` and sets the watermarks to `START` for each endpoint that has no
    ///    owner and whose `due_computed_at` is after `request.clock_bound`. A store may leave
    ///    those beyond the first 4,096 to later calls.
    /// 6. Grants `request.claim` from the endpoints that have no owner and are due at
    ///    `request.now`. An endpoint is due at the later of its `not_before` and its watermarks'
    ///    [due time](hooks_core::queue::LowWatermarks::get_due_time). If it has `changed` set
    ///    and a blocked delivery, it is due at once, because it may no longer be ordered.
    /// 7. Returns an update for each of the caller's endpoints that has a watermark or `changed`
    ///    set, in any order, and clears both.
    ///
    /// Workers poll this method. Its cost should not depend on the length of a queue, or on the
    /// number of endpoints without an update.
    async fn update_leases(&self, request: &LeaseRequest) -> Result<LeaseReply>;

    /// Returns one page of deliveries for each of `reads`, in the same order.
    async fn read_queues(&self, reads: &[QueueRead]) -> Result<Vec<Vec<QueuedDelivery>>>;

    /// Applies `settlements` and saves `healths`. Returns whether each settlement applied. A call
    /// has at most one settlement for a delivery, and one health for an endpoint.
    ///
    /// A settlement applies if the caller owns its endpoint, and the delivery still has the queue,
    /// key and attempt count of [`Settlement::expected`]. The store then records the attempt, if
    /// any, performs the transition, and adds to its [`Statistics`](crate::Statistics), if it
    /// offers them. Requeued deliveries get new sequence numbers in the order given. Watermarks
    /// change only for [new heads](Self#blocked-queues), because the owner knows where it moved a
    /// delivery.
    ///
    /// A health is saved if the caller owns its endpoint and the endpoint exists. Saving a health
    /// that is `unavailable` also increases the revision of the tenant and of the endpoint, so that
    /// routers reload it.
    async fn settle(
        &self,
        session: Session,
        settlements: &[Settlement],
        healths: &[HealthUpdate],
    ) -> Result<Vec<bool>>;

    /// Queues a new attempt to `endpoint` for each of `entries`, and returns whether each applied.
    /// A call names an event at most once, and needs no lease.
    ///
    /// An entry applies if its event is stored and belongs to `tenant`, and the delivery is in the
    /// state [`Requeue::expected`]. It need not apply if the delivery is being settled
    /// concurrently. When it applies:
    ///
    /// - The delivery's [`AttemptState`] becomes [`Requeue::to_attempt_state`]. Its earlier
    ///   attempts remain in the history.
    /// - The delivery moves to the scheduled queue, unless it is in the ready queue or blocked.
    /// - The scheduled watermark is lowered to `due`.
    /// - If the delivery was unfinished, the endpoint is [invalidated](Self#invalidation).
    ///
    /// A concurrent [`prune`](crate::History::prune) must not leave a delivery without its event. A
    /// store with concurrent writers locks the event in both calls before it reads the deliveries.
    async fn requeue(
        &self,
        tenant: TenantId,
        endpoint: EndpointId,
        entries: &[Requeue],
    ) -> Result<Vec<bool>>;

    /// Ends the deliveries of `events` to `endpoint` as [`Cancelled`] at `now`, and returns whether
    /// it ended each. A call names an event at most once, and needs no lease.
    ///
    /// The call skips a delivery that has ended or has `send_intent` set, and may skip one that is
    /// being settled concurrently. If it ends any, it [invalidates](Self#invalidation) the
    /// endpoint.
    ///
    /// [`Cancelled`]: hooks_core::Reason::Cancelled
    async fn cancel(
        &self,
        tenant: TenantId,
        endpoint: EndpointId,
        events: &[EventId],
        now: Timestamp,
    ) -> Result<Vec<bool>>;
}
