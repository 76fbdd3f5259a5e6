//! Pruning and erasure on request.

use std::time::Duration;

use hooks_core::{EventId, TenantId, Timestamp};
use hooks_store::{Document, PruneStep};

use crate::maintenance::erasure::get_request_id;
use crate::maintenance::retention::{PRUNE_BATCH_SIZE, read_retention};
use crate::records::read_document;
use crate::{Dispatcher, Error, Result};

impl Dispatcher {
    /// Reads the store's [retention](crate::Builder::retention), which applies to every tenant and
    /// node. [`Duration::MAX`] means that events are kept forever.
    ///
    /// Returns `None` if the retention is unknown, as in a store upgraded from 0.1. Workers then
    /// prune nothing until a node is built with a retention.
    ///
    /// ```
    /// # use std::time::Duration;
    /// # use hooks_dispatch::testing::TestKit;
    /// # #[tokio::main] async fn main() -> Result<(), hooks_dispatch::Error> {
    /// # let dispatcher = TestKit::new().await?.dispatcher;
    /// assert_eq!(dispatcher.get_retention().await?, Some(Duration::from_hours(30 * 24)));
    /// # Ok(()) }
    /// ```
    pub async fn get_retention(&self) -> Result<Option<Duration>> {
        self.run_read(read_retention(self.store())).await
    }

    /// Removes this tenant's events whose deliveries had all ended by `ended_by`, regardless of the
    /// [retention](crate::Builder::retention), and returns their number. It works in bounded steps,
    /// and needs no worker.
    ///
    /// ```
    /// # use hooks_dispatch::{Event, testing::TestKit};
    /// # #[tokio::main] async fn main() -> Result<(), hooks_dispatch::Error> {
    /// # let dispatcher = TestKit::new().await?.dispatcher;
    /// dispatcher.publish(Event::new("nobody.listens", "{}")).await?;
    /// assert_eq!(dispatcher.prune(dispatcher.now()).await?, 1);
    /// # Ok(()) }
    /// ```
    pub async fn prune(&self, ended_by: Timestamp) -> Result<usize> {
        let mut step = PruneStep {
            tenant: Some(self.tenant_id().await?),
            ..PruneStep::all(ended_by, PRUNE_BATCH_SIZE)
        };
        // Ids hold their time to the millisecond.
        step.before = EventId::first_at(ended_by + Duration::from_millis(1));
        let mut removed_count = 0;
        loop {
            let pruned = self.run_write(self.store().prune(step)).await?;
            removed_count += pruned.removed;
            let Some(resume) = pruned.resume else { return Ok(removed_count) };
            step.from = resume;
            tokio::task::yield_now().await;
        }
    }

    /// Permanently erases the payload of `event`. The event remains, with
    /// [`erased_at`](crate::Event::erased_at) set, and so do its attempts and its idempotency key.
    /// Its unfinished deliveries end as cancelled, and it cannot be replayed.
    ///
    /// A request that is in flight, or that starts before its worker receives the change, still has
    /// the whole payload. If the call fails, repeat it.
    ///
    /// ```
    /// # use hooks_dispatch::{Event, testing::TestKit};
    /// # #[tokio::main] async fn main() -> Result<(), hooks_dispatch::Error> {
    /// # let dispatcher = TestKit::new().await?.dispatcher;
    /// let id = dispatcher.publish(Event::new("user.created", r#"{"name": "Ada"}"#)).await?.id;
    /// dispatcher.erase_payload(id).await?;
    /// assert!(dispatcher.event(id).await?.event.erased_at.is_some());
    /// # Ok(()) }
    /// ```
    pub async fn erase_payload(&self, event: EventId) -> Result<()> {
        let write = self.store().erase_payload(self.tenant_id().await?, event, self.now());
        if !self.run_write(write).await? {
            return Err(Error::UnknownEvent(event));
        }
        self.notify_queue_change();
        Ok(())
    }

    /// Removes this dispatcher's tenant, and returns its id. Workers then erase its events,
    /// deliveries, attempts, statistics and documents, in bounded steps that survive a restart.
    /// [`is_erasing`](Self::is_erasing) returns false once they have finished.
    ///
    /// To erase a tenant that was already [removed](Self::remove_tenant), select it by its id.
    pub async fn erase_tenant(&self) -> Result<TenantId> {
        let tenant = self.resolve_tenant_unchecked().await?;
        // Store the request first, so that a crash cannot leave orphaned data.
        let request = Document::new(get_request_id(tenant), self.now().to_string());
        self.run_write(self.store().put_document(&request)).await?;
        self.remove_tenant_if_exists(tenant).await?;
        self.shared.wakeups.wake_maintenance();
        Ok(tenant)
    }

    /// Returns whether an [erasure](Self::erase_tenant) of `tenant` is in progress. An erasure
    /// lasts at least a minute, so that its final pass finds the writes that were concurrent with
    /// it.
    pub async fn is_erasing(&self, tenant: TenantId) -> Result<bool> {
        Ok(self.run_read(read_document(self.store(), &get_request_id(tenant))).await?.is_some())
    }
}
