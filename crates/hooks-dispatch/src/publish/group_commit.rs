//! Group commit: concurrent publishes share one transaction.
//!
//! One task takes the waiting submissions of a [class](super::commit_queue) as a batch, and starts
//! that class's next batch when this one has committed. So a single publisher waits for no timer,
//! and batches grow with the load.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use hooks_core::TenantId;
use hooks_store::{AppendResult, Result, RoutedEvent, Store, StoreError};
use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot, watch};
use tracing::Instrument;

use super::batch::{AppendedBatch, EventList, MAX_BATCH_COST, Receipt, compute_routed_cost};
use super::commit_queue::{CommitClass, CommitQueue, QueuePosition};
use crate::encryption::KeyManager;
use crate::panics::catch_store_panic;
use crate::worker::wakeup::Wakeups;

/// The bulk class runs a second commit concurrently if this much is waiting. Large payloads then use
/// two of the database's cores.
const MIN_SECOND_BATCH_COST: usize = MAX_BATCH_COST / 2;

/// The longest that the next batch waits for the last one's callers to take their receipts.
const RECEIPT_TIMEOUT: Duration = Duration::from_millis(1);

/// Needs no capacity, because each submission has a caller that waits, and leaves with it.
type SharedQueue = Arc<Mutex<CommitQueue<Submission>>>;

/// The handle of the task that commits batches. The task ends when this is dropped.
pub(crate) struct GroupCommit {
    queue: SharedQueue,
    /// Channel of capacity 1 that tells the task that it may be able to start a batch.
    wakeup: mpsc::Sender<()>,
}

struct Submission {
    events: EventList<RoutedEvent>,
    reply: oneshot::Sender<Receipt>,
}

/// Removes the submission of a cancelled call, so that its events are not stored much later.
struct SubmissionGuard<'a> {
    queue: &'a SharedQueue,
    position: Option<QueuePosition>,
}

/// The task's end of the queue.
struct QueueReceiver {
    queue: SharedQueue,
    wakeup: mpsc::Receiver<()>,
}

struct Committer {
    store: Arc<dyn Store>,
    key_manager: Arc<KeyManager>,
    wakeups: Arc<Wakeups>,
}

impl GroupCommit {
    pub(crate) fn start(
        store: Arc<dyn Store>,
        key_manager: Arc<KeyManager>,
        wakeups: Arc<Wakeups>,
    ) -> Self {
        let queue = SharedQueue::default();
        let (sender, receiver) = mpsc::channel(1);
        let receiver = QueueReceiver { queue: queue.clone(), wakeup: receiver };
        tokio::spawn(Committer { store, key_manager, wakeups }.run(receiver));
        Self { queue, wakeup: sender }
    }

    /// Appends `events` in one commit. They must belong to `tenant`, and must not be empty.
    pub(super) async fn append(
        &self,
        tenant: TenantId,
        events: EventList<RoutedEvent>,
    ) -> Result<Receipt> {
        let stopped = || StoreError::Unavailable("the dispatcher's runtime has shut down".into());
        let (reply, receipt) = oneshot::channel();
        let position = self.submit(tenant, Submission { events, reply });
        let mut guard = SubmissionGuard { queue: &self.queue, position: Some(position) };
        if self.wakeup.is_closed() {
            return Err(stopped());
        }
        let receipt = receipt.await;
        guard.position = None;
        receipt.map_err(|_| stopped())
    }

    fn submit(&self, tenant: TenantId, submission: Submission) -> QueuePosition {
        let cost = submission.events.iter().map(compute_routed_cost).sum();
        let mut queue = self.queue.lock();
        let (class, position) = queue.push(tenant, cost, submission);
        let class_cost = queue.get_cost(class);
        drop(queue);
        let previous_cost = class_cost - cost;
        if previous_cost == 0 || (previous_cost + 1..=class_cost).contains(&MIN_SECOND_BATCH_COST) {
            self.wakeup.try_send(()).ok();
        }
        position
    }
}

impl Drop for SubmissionGuard<'_> {
    fn drop(&mut self) {
        if let Some(position) = self.position {
            let _submission = self.queue.lock().remove(position);
        }
    }
}

impl QueueReceiver {
    /// Returns the next batch of `class`, unless it must wait for the class's `commit_count` commits.
    fn pop_batch(&self, class: CommitClass, commit_count: usize) -> Option<Vec<Submission>> {
        let min_cost = match (class, commit_count) {
            (_, 0) => 1,
            (CommitClass::Bulk, 1) => MIN_SECOND_BATCH_COST,
            _ => return None,
        };
        let mut queue = self.queue.lock();
        if queue.get_cost(class) < min_cost { None } else { Some(queue.pop_batch(class)) }
    }
}

impl Drop for QueueReceiver {
    /// Fails the calls that wait. A later call finds the channel closed.
    fn drop(&mut self) {
        self.wakeup.close();
        let _submissions = std::mem::take(&mut *self.queue.lock());
    }
}

impl Committer {
    async fn run(self, mut receiver: QueueReceiver) {
        let mut commits = FuturesUnordered::new();
        let mut commit_counts = [0; 2];
        loop {
            for class in [CommitClass::Priority, CommitClass::Bulk] {
                while let Some(batch) = receiver.pop_batch(class, commit_counts[class as usize]) {
                    commit_counts[class as usize] += 1;
                    commits.push(self.commit_batch(class, batch));
                }
            }
            tokio::select! {
                biased;
                Some(class) = commits.next() => commit_counts[class as usize] -= 1,
                Some(()) = receiver.wakeup.recv() => {}
                else => return,
            }
        }
    }

    /// Returns `class` when it may start its next batch.
    async fn commit_batch(&self, class: CommitClass, submissions: Vec<Submission>) -> CommitClass {
        let mut events = Vec::with_capacity(submissions.len());
        let mut callers = Vec::with_capacity(submissions.len());
        for submission in submissions {
            let start = events.len();
            events.extend(submission.events);
            callers.push((submission.reply, start..events.len()));
        }
        let span = tracing::debug_span!("append", events = events.len());
        let sealing = self.key_manager.seal_events(&events);
        let results = match catch_store_panic("loading the data keys", sealing).await.flatten() {
            Ok(sealed) => append_batch(&*self.store, &sealed).instrument(span).await,
            Err(error) => vec![Err(error); events.len()],
        };
        let batch = Arc::new(AppendedBatch { events, results });
        self.wakeups.send_published(&batch);
        let has_several_callers = callers.len() > 1;
        let receipts = watch::Sender::new(());
        for (reply, range) in callers {
            let _drop_signal = Some(receipts.subscribe());
            reply.send(Receipt { batch: batch.clone(), range, _drop_signal }).ok();
        }
        drop(batch);
        if has_several_callers {
            // Callers that publish again at once then share the next commit. Otherwise the fastest
            // would get a commit to itself, while all others wait.
            tokio::time::timeout(RECEIPT_TIMEOUT, receipts.closed()).await.ok();
        }
        class
    }
}

/// If the store rejects the batch's data, appends each event alone, so only the invalid one fails.
async fn append_batch(store: &dyn Store, events: &[RoutedEvent]) -> Vec<Result<AppendResult>> {
    match call_append(store, events).await {
        Ok(appended) => appended.into_iter().map(Ok).collect(),
        Err(StoreError::Rejected(_)) if events.len() > 1 => {
            append_individually(events, |event| call_append(store, event)).await
        }
        Err(error) => vec![Err(error); events.len()],
    }
}

/// Calls `append` once for each event. After a `KeyLocked` event, the later events of its tenant
/// are `Stale` without a call, so that they are retried behind it and keep their order.
async fn append_individually<'a, F: Future<Output = Result<Vec<AppendResult>>>>(
    events: &'a [RoutedEvent],
    append: impl Fn(&'a [RoutedEvent]) -> F,
) -> Vec<Result<AppendResult>> {
    let mut blocked_tenants = BTreeSet::new();
    let mut results = Vec::with_capacity(events.len());
    for routed in events {
        let tenant = routed.event.tenant;
        if blocked_tenants.contains(&tenant) {
            results.push(Ok(AppendResult::Stale));
            continue;
        }
        let result = append(std::slice::from_ref(routed)).await.map(|appended| appended[0]);
        if result == Ok(AppendResult::KeyLocked) {
            blocked_tenants.insert(tenant);
        }
        results.push(result);
    }
    results
}

/// Turns a panic or a malformed reply into an error, so that the task continues.
async fn call_append(store: &dyn Store, events: &[RoutedEvent]) -> Result<Vec<AppendResult>> {
    if events.is_empty() {
        return Ok(Vec::new());
    }
    let appended =
        catch_store_panic("Store::append", async { store.append(events).await }).await??;
    if appended.len() != events.len() {
        return Err(StoreError::Unavailable(format!(
            "Store::append returned {} results for {} events",
            appended.len(),
            events.len()
        )));
    }
    Ok(appended)
}

#[cfg(test)]
mod tests {
    use hooks_core::{Event, EventId, StoredEvent, TenantId, Timestamp};

    use super::*;

    fn create_routed(tenant: i64, event_type: &str) -> RoutedEvent {
        let event = StoredEvent {
            id: EventId(1),
            tenant: TenantId(tenant),
            created_at: Timestamp::MIN,
            event: Event::new(event_type, "{}"),
        };
        RoutedEvent {
            event: Arc::new(event),
            revision: 1,
            endpoints: Vec::new(),
            routing: Default::default(),
        }
    }

    #[tokio::test]
    async fn a_locked_event_blocks_only_the_later_events_of_its_tenant() {
        let events = [(1, "free"), (1, "locked"), (2, "free"), (1, "free")]
            .map(|(tenant, event_type)| create_routed(tenant, event_type));
        let results = append_individually(&events, |batch| {
            let is_locked = batch[0].event.event.event_type == "locked";
            std::future::ready(Ok(vec![if is_locked {
                AppendResult::KeyLocked
            } else {
                AppendResult::Stored(1)
            }]))
        });
        let expected = [
            AppendResult::Stored(1),
            AppendResult::KeyLocked,
            AppendResult::Stored(1),
            AppendResult::Stale,
        ];
        assert_eq!(results.await, expected.map(Ok));
    }
}
