//! Unfinished deliveries and leases, and the tables that store them.
//!
//! A worker leases an endpoint, and reads its deliveries from `queued_deliveries`. It never searches
//! that table for work. Each write of a delivery also produces a *watermark*: the lowest position in
//! the endpoint's ready or scheduled queue that the lease owner has not been told of. The other
//! tables carry watermarks from publishers to lease owners.
//!
//! ```text
//!                            append (one transaction)
//!                 deliveries |                      | watermarks
//!                            v                      v
//!              +-------------------+        +---------------+     endpoint changes,
//!              | queued_deliveries |        | queue_changes | <-- requeue, cancel
//!              +-------------------+        +---------------+
//!                 |             ^                   | any worker's update_leases,
//!                 |             |                   | by the endpoint's lease owner
//!                 |             |       +-----------+--------------+
//!                 |             |       | none      | the caller   | another worker
//!                 |             |       v           |              v
//!                 |             |   +--------+      |      +----------------+
//!     read_queues |      settle |   | queues |      |      | worker_updates |
//!        from the |    (retry)  |   +--------+      |      +----------------+
//!       watermark |             |     ^     | grant |              | that worker's
//!                 v             |     |     v       v              v next call
//!              +---------------------------------------------------------------+
//!              | lease owner       release  LeaseReply::updates                |
//!              +---------------------------------------------------------------+
//!                 | settle (attempts and terminal states)
//!                 v
//!              +---------+
//!              | history |
//!              +---------+
//! ```
//!
//! # Tables
//!
//! Two properties of Postgres explain most of them. Transactions that update the same row run one
//! at a time. And every update or delete leaves a *dead row*, which index scans must step over for
//! as long as any older snapshot is open, such as that of `pg_dump`.
//!
//! | table | contains | exists because |
//! |---|---|---|
//! | `queued_deliveries` | each unfinished delivery, indexed by queue and position | finished deliveries move to `history`, so this table is only as large as the backlog |
//! | `queues` | each endpoint that has work or is leased: its lease owner, or its watermarks and `due_at` | finding an endpoint to lease must not scan any backlog |
//! | `queue_changes` | the watermarks that one transaction produced | publishers that updated `queues` would wait for each other and for workers |
//! | `worker_updates` | watermarks that one worker took for another worker's endpoints | writing them to `queues` would leave a dead row of each busy endpoint on every call |
//! | `workers` | each live worker's expiry time and epoch | one update renews all its leases, and one row lock fences its writes |
//! | `queue_change_cursor` | the transactions that may still have a row in `queue_changes` | scans skip that table's dead rows |
//! | `queue_min_due` | a lower bound on `queues.due_at` | scans skip that table's dead rows |
//!
//! Transactions do not commit in the order of their ids. So the cursor is a snapshot, not a single
//! number: every id from `next_xact` on, and the lower `open_xacts` that were still in progress.
//! `outbox_cursor` and `stat_cursor` work the same way.
//!
//! # Invariants
//!
//! 1. **No wake-up is lost.** Each row of `queued_deliveries` is either known to the endpoint's lease
//!    owner, or at or above a watermark in `queue_changes`, `worker_updates` or `queues`. A delivery
//!    and its watermark commit together, and a watermark moves in one transaction.
//! 2. **Watermarks merge by minimum**, and are never recomputed from the queue, where a delivery that
//!    commits late would be missed. One that is too low only costs a read.
//! 3. **Lost watermarks become 0.** Evicting a worker frees its endpoints with watermarks of 0. A
//!    worker whose call failed increments its epoch, and gets 0 for every lease that it has.
//! 4. **Only the lease owner settles.** A settlement applies only if the worker's row exists, its
//!    epoch is current, and `queues.lease_owner` names it. The delivery must also have the expected
//!    queue, position and attempt count, so a repeated settlement has no effect.
//!
//! # Locks
//!
//! A call takes those that it needs in this order, and holds them until it commits.
//!
//! | lock | taken by | effect |
//! |---|---|---|
//! | advisory, `lock_queues` | `update_leases`, `leave` | one writer at a time for `queues`, `worker_updates`, `queue_min_due` and the cursor |
//! | the row in `workers` | `settle` shared; an eviction or a new epoch exclusive | the fence: they wait for settlements in progress, and later ones fail. A renewal does not wait |
//! | advisory, `lock_blocked_queues` | `settle` shared, if it changes a blocked queue; `cancel`, `erase_payload` and `requeue` exclusive | each blocked queue keeps a head. `blocked_queues.sql` explains them |
//! | advisory, on `staged_deliveries` | any call that removes staged deliveries | each is settled or flushed exactly once |
//! | rows in `events` | `requeue`, `prune`, `erase_payload` | no delivery is added to an event that is being removed |
//! | rows in `queued_deliveries` | `settle`; other calls skip locked rows | no deadlock, although `settle` locks in any order |
//! | the row in `tenants` | catalog writes; `settle` if it saves a health | one revision change at a time |
//!
//! `append` takes none of them, so a publisher never waits for a worker. `locks.sql` lists the other
//! advisory locks.
//!
//! # Staging
//!
//! When a node runs the database's only worker, `append` writes one row to `staged_deliveries` in
//! place of both tables at the top of the diagram. The worker gets those deliveries from memory, and
//! usually settles them straight into `history`. Every lease call flushes the remaining ones into
//! the two tables, so invariant 1 holds whenever a worker looks for work. See [`crate::staging`].

pub(crate) mod append;
mod lease;
mod settle;

use std::collections::HashSet;

use async_trait::async_trait;
use hooks_core::queue::{
    HealthUpdate, LeaseReply, LeaseRequest, QueueRead, QueuedDelivery, Session, Settlement,
};
use hooks_core::{
    EndpointId, EventId, ExpectedState, Reason, Requeue, TenantId, TerminalState, Timestamp,
    WorkerId,
};
use hooks_store::{AppendResult, Queue, Result, RoutedEvent};
use tokio_postgres::Row;

use self::append::{bind_events, decode_append_results};
use self::lease::{build_lease_call, decode_lease_reply};
use self::settle::build_settle_call;
use crate::sql::rows::{decode_queued_delivery, select_result};
use crate::sql::{SqlCall, get_array, get_column};
use crate::store::PostgresStore;

#[async_trait]
impl Queue for PostgresStore {
    async fn append(&self, events: &[RoutedEvent]) -> Result<Vec<AppendResult>> {
        let call = bind_events(SqlCall::new("hooks.append"), events)?
            .bind("_stage", self.staging_budget.try_reserve(events));
        decode_append_results(&self.publish_pool.query_row(&call).await?)
    }

    async fn join(&self, worker: WorkerId, until: Timestamp) -> Result<()> {
        let call = SqlCall::new("hooks.add_worker").bind("_worker", worker);
        self.worker_pool.query_rows(&call.bind("_expires_at", until)).await.map(drop)
    }

    async fn leave(&self, worker: WorkerId) -> Result<()> {
        let call = SqlCall::new("hooks.remove_worker").bind("_worker", worker);
        self.worker_pool.query_rows(&call).await.map(drop)
    }

    async fn update_leases(&self, request: &LeaseRequest) -> Result<LeaseReply> {
        let call = build_lease_call(request);
        // After a time with no worker, `queue_changes` takes several calls. Each commits its batch.
        let call_until_done = async {
            loop {
                let row = self.worker_pool.query_row(&call).await?;
                if !get_column::<bool>(&row, "has_more")? {
                    return decode_lease_reply(&row);
                }
            }
        };
        let reply = self.worker_pool.connector().run_call(call_until_done).await?;
        self.staging_budget.reset(&reply);
        Ok(reply)
    }

    async fn read_queues(&self, reads: &[QueueRead]) -> Result<Vec<Vec<QueuedDelivery>>> {
        let call = SqlCall::new("hooks.read_queues")
            .bind_array("_endpoints", reads.iter().map(|read| read.endpoint))
            .bind_array("_queues", reads.iter().map(|read| read.queue as i16))
            .bind_sparse("_ordering_keys", reads.iter().map(|read| Some(read.ordering_key?.0)))
            .bind_array("_positions", reads.iter().map(|read| read.from.position))
            .bind_array("_events", reads.iter().map(|read| read.from.event))
            .bind_array("_limits", reads.iter().map(|read| read.limit))
            .bind_array("_reverse", reads.iter().map(|read| read.reverse));
        let mut pages = vec![Vec::new(); reads.len()];
        for row in self.worker_pool.query_rows(&call).await? {
            select_result(&mut pages, &row)?.push(decode_queued_delivery(&row)?);
        }
        Ok(pages)
    }

    async fn settle(
        &self,
        session: Session,
        settlements: &[Settlement],
        healths: &[HealthUpdate],
    ) -> Result<Vec<bool>> {
        let call = build_settle_call(session, settlements, healths);
        let row = self.worker_pool.query_row(&call).await?;
        self.staging_budget.release(settlements.len());
        Ok(get_array::<Option<i32>>(&row, 0)?.iter().map(Option::is_some).collect())
    }

    async fn requeue(
        &self,
        tenant: TenantId,
        endpoint: EndpointId,
        entries: &[Requeue],
    ) -> Result<Vec<bool>> {
        let events = entries.iter().map(|entry| entry.event);
        let waiting = entries.iter().map(|entry| entry.expected == ExpectedState::Waiting);
        let ended_at = entries.iter().map(|entry| match entry.expected {
            ExpectedState::Ended(ended_at) => Some(ended_at),
            ExpectedState::Absent | ExpectedState::Waiting => None,
        });
        let call = SqlCall::new("hooks.requeue_deliveries")
            .bind("_tenant", tenant)
            .bind("_endpoint", endpoint)
            .bind_array("_events", events.clone())
            .bind_array("_due_at", entries.iter().map(|entry| entry.due))
            .bind_array("_waiting_since", entries.iter().map(|entry| entry.waiting_since))
            .bind_array("_waiting", waiting)
            .bind_array("_ended_at", ended_at);
        decode_applied_flags(&self.general_pool.query_row(&call).await?, events)
    }

    async fn cancel(
        &self,
        tenant: TenantId,
        endpoint: EndpointId,
        events: &[EventId],
        now: Timestamp,
    ) -> Result<Vec<bool>> {
        let call = SqlCall::new("hooks.cancel_deliveries")
            .bind("_tenant", tenant)
            .bind("_endpoint", endpoint)
            .bind_array("_events", events.iter().copied())
            .bind("_terminal_state", TerminalState::Failed(Reason::Cancelled).code())
            .bind("_now", now);
        decode_applied_flags(&self.general_pool.query_row(&call).await?, events.iter().copied())
    }
}

/// Returns for each of `events` whether it is in the array that `row` contains.
fn decode_applied_flags(row: &Row, events: impl Iterator<Item = EventId>) -> Result<Vec<bool>> {
    let applied: HashSet<EventId> = get_array(row, 0)?.into_iter().collect();
    Ok(events.map(|event| applied.contains(&event)).collect())
}
