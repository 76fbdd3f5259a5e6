//! Resending one delivery, and starting and monitoring bulk repairs.

use std::collections::BTreeMap;

use hooks_core::policy::task::create_task;
use hooks_core::policy::validation::check_repair;
use hooks_core::{
    DeliveryId, EndpointId, EndpointStatus, Repair, RepairAction, Requeue, Task, TaskId, TaskStatus,
};
use hooks_store::Seek;

use super::paging::limit_page_size;
use crate::maintenance::repair::TaskRecord;
use crate::{Dispatcher, Error, Result};

impl Dispatcher {
    /// Sends an event to an endpoint again, with its attempt count reset, and returns once that is
    /// durable. The endpoint must be enabled. It need not have had the event or subscribe to it,
    /// and it may be at-most-once.
    ///
    /// An unfinished delivery is not duplicated: a scheduled retry becomes due now, and a delivery
    /// that is due or in flight is unchanged. Nothing is sent before the event's `deliver_at`.
    pub async fn resend(&self, id: DeliveryId) -> Result<()> {
        let endpoint = self.endpoint(id.endpoint).await?;
        if endpoint.status() != EndpointStatus::Enabled {
            return Err(Error::NotEnabled(endpoint.id));
        }
        loop {
            let event = self.event_summary(id.event).await?;
            if event.erased_at.is_some() {
                return Err(Error::Erased(event.id));
            }
            let delivery = self.find_delivery(id).await?;
            let Some(requeue) = Requeue::for_delivery(&event, delivery.as_ref(), self.now()) else {
                return Ok(());
            };
            let entries = [requeue];
            let write = self.store().requeue(endpoint.tenant, endpoint.id, &entries);
            if self.run_write(write).await? == [true] {
                self.notify_queue_change();
                return Ok(());
            }
        }
    }

    /// Starts `repair` on the deliveries to `endpoint`, for the events published so far. It returns
    /// once the task is durable, and workers run it. If the endpoint is not enabled, every repair
    /// but a cancellation fails with [`Error::NotEnabled`].
    ///
    /// ```
    /// # use std::time::Duration;
    /// # use hooks_dispatch::{EndpointConfig, Repair, testing::TestKit};
    /// # #[tokio::main] async fn main() -> Result<(), hooks_dispatch::Error> {
    /// # let kit = TestKit::new().await?;
    /// # let dispatcher = &kit.dispatcher;
    /// # let endpoint = dispatcher.register(EndpointConfig::new("https://example.com")?).await?.id;
    /// let yesterday = dispatcher.now() - Duration::from_hours(24);
    /// let task = dispatcher.repair(endpoint, Repair::replay_failed().since(yesterday)).await?;
    /// let task = dispatcher.wait_for_task(task.id).await?;
    /// println!("{} deliveries are on their way again", task.counts.changed);
    /// # Ok(()) }
    /// ```
    pub async fn repair(&self, endpoint: EndpointId, repair: Repair) -> Result<Task> {
        check_repair(&repair)?;
        let endpoint = self.endpoint(endpoint).await?;
        if repair.action != RepairAction::Cancel && endpoint.status() != EndpointStatus::Enabled {
            return Err(Error::NotEnabled(endpoint.id));
        }
        let newest_event =
            self.store().list_event_ids(endpoint.tenant, Seek::newest(1)).await?.pop();
        loop {
            let now = self.now();
            let next_event = self.shared.ids.lock().event(now);
            let id = self.shared.ids.lock().task(now);
            let task = create_task(id, endpoint.id, repair.clone(), next_event, newest_event, now);
            let mut record = TaskRecord::new(endpoint.tenant, task);
            if self.run_write(record.save(self.store())).await? {
                self.shared.wakeups.wake_maintenance();
                return Ok(record.task);
            }
        }
    }

    /// Returns the task `id`, with its progress. A task is kept for 7 days after it ends.
    pub async fn task(&self, id: TaskId) -> Result<Task> {
        Ok(self.read_task_record(id).await?.task)
    }

    /// Returns the page of this tenant's tasks that `seek` selects.
    pub async fn tasks(&self, seek: Seek<TaskId>) -> Result<Vec<Task>> {
        let seek = limit_page_size(seek);
        let records =
            self.run_read(TaskRecord::list(self.store(), self.tenant_id().await?, seek)).await?;
        // A task that was closed during the listing appears twice, and its later record is kept.
        let by_id: BTreeMap<_, _> =
            records.into_iter().map(|record| (record.task.id, record.task)).collect();
        let mut tasks = Vec::from_iter(by_id.into_values());
        if seek.newest_first {
            tasks.reverse();
        }
        tasks.truncate(seek.limit);
        Ok(tasks)
    }

    /// Counts this tenant's tasks that are running or have only just ended, up to `limit`.
    pub async fn count_open_tasks(&self, limit: usize) -> Result<usize> {
        self.run_read(TaskRecord::count_open(self.store(), self.tenant_id().await?, limit)).await
    }

    /// Waits until the task `id` has ended, on any node, and returns it.
    pub async fn wait_for_task(&self, id: TaskId) -> Result<Task> {
        let config = &self.shared.config;
        loop {
            let wakeup = self.shared.wakeups.wait_for_maintenance_wakeup();
            let poll_timer = self.clock().sleep(config.poll_interval());
            let task = self.task(id).await?;
            if task.status != TaskStatus::Running {
                return Ok(task);
            }
            tokio::select! {
                () = wakeup => {}
                () = poll_timer => {}
            }
        }
    }

    /// Stops the task `id`, if it is running. A step in progress completes, and nothing is undone.
    pub async fn stop_task(&self, id: TaskId) -> Result<Task> {
        loop {
            let mut record = self.read_task_record(id).await?;
            if record.task.status != TaskStatus::Running {
                return Ok(record.task);
            }
            record.task.status = TaskStatus::Stopped;
            record.task.updated_at = self.now();
            if self.run_write(record.save(self.store())).await? {
                self.shared.wakeups.wake_maintenance();
                return Ok(record.task);
            }
        }
    }

    async fn read_task_record(&self, id: TaskId) -> Result<TaskRecord> {
        self.run_read(TaskRecord::find(self.store(), self.tenant_id().await?, id))
            .await?
            .ok_or(Error::UnknownTask(id))
    }
}
