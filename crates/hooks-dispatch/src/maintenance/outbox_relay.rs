//! Routes the events that applications wrote to the outbox in their own transactions.
//!
//! Every worker polls, because a NOTIFY would make those transactions commit one at a time. If
//! several workers read the same event, the store accepts it from only one. An event that was
//! routed by a stale revision stays in the outbox, and the next step routes it again.
//!
//! Only the events of one tenant must stay in order, which leaves room for two kinds of fairness:
//!
//! - While the oldest events fill a page, *sweeps* read the first events of each tenant in turn. So
//!   no tenant waits for another's backlog.
//! - The events of a tenant that is expensive to route or store are relayed in a task of their own.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use foldhash::HashMap;
use hooks_core::{StoredEvent, TenantId, Timestamp};
use hooks_store::{AppendResult, Outbox, RoutedEvent, StoreError};
use tokio::sync::Mutex;
use tokio::task::{self, JoinError, JoinSet};

use crate::endpoint_reader::Requester;
use crate::maintenance::MaintenanceTask;
use crate::publish::batch::{
    AppendedBatch, EventList, MAX_BATCH_BYTES, MAX_BATCH_EVENTS, compute_cost, compute_routed_cost,
    take_batch,
};
use crate::publish::router::EndpointSelector;
use crate::{Dispatcher, Error, Result};

/// Leaves 30 ms for routing, of the 100 ms that an event may wait after its commit.
const POLL_INTERVAL: Duration = Duration::from_millis(70);

/// The number of each tenant's events in a sweep.
const SWEEP_EVENTS_PER_TENANT: usize = 64;
/// The next sweep is delayed by this many times the duration of the last one's read, which grows
/// while an old snapshot keeps the database from removing dead rows.
const SWEEP_DELAY_FACTOR: u32 = 8;
const MAX_SWEEP_DELAY: Duration = Duration::from_secs(5);

/// A tenant with more endpoints gets a task, because a page of its events may need many commits.
const MAX_INLINE_ENDPOINTS: usize = 16;

const REPORT_INTERVAL: Duration = Duration::from_mins(1);

type StoredEvents = EventList<Arc<StoredEvent>>;

#[derive(Default)]
pub(crate) struct RouteOutbox {
    /// The last tenant of the last sweep, or `None` to start from the first.
    swept_to: Option<TenantId>,
    /// The start and the end of the delay after the last sweep.
    sweep_delay: Range<Timestamp>,
    tenant_tasks: JoinSet<Result<()>>,
    /// The tenants that have a task. Their events are skipped until it ends.
    busy_tenants: HashMap<TenantId, task::Id>,
    /// Makes the tasks commit in turn, so that they use one connection.
    commit_lock: Arc<Mutex<()>>,
    /// The time at which events that this node cannot route were last logged.
    reported_at: Option<Timestamp>,
}

#[async_trait]
impl MaintenanceTask for RouteOutbox {
    async fn run_step(&mut self, dispatcher: &Dispatcher) -> Result<Duration> {
        let Ok(outbox) = dispatcher.store().outbox() else { return Ok(Duration::from_hours(1)) };
        while let Some(result) = self.tenant_tasks.try_join_next_with_id() {
            self.finish_tenant_task(result)?;
        }
        let page = outbox.read_outbox(MAX_BATCH_EVENTS, MAX_BATCH_BYTES).await?;
        let has_backlog = is_full_page(&page);
        let mut has_progressed = self.relay_page(dispatcher, outbox, page).await?;
        if has_backlog && !self.sweep_delay.contains(&dispatcher.now()) {
            let page = self.read_sweep(dispatcher, outbox).await?;
            has_progressed |= self.relay_page(dispatcher, outbox, page).await?;
        }
        if !has_progressed {
            // In real time, because the tasks wait for the store and not for the clock.
            let next_result = self.tenant_tasks.join_next_with_id();
            match tokio::time::timeout(POLL_INTERVAL, next_result).await {
                Ok(Some(result)) => self.finish_tenant_task(result)?,
                Ok(None) => return Ok(POLL_INTERVAL),
                Err(_elapsed) => {}
            }
        }
        Ok(Duration::ZERO)
    }

    fn is_eager(&self) -> bool {
        true
    }
}

impl RouteOutbox {
    async fn read_sweep(
        &mut self,
        dispatcher: &Dispatcher,
        outbox: &dyn Outbox,
    ) -> Result<Vec<Arc<StoredEvent>>> {
        let started_at = dispatcher.now();
        let after = self.swept_to.take().unwrap_or(TenantId(i64::MIN));
        let page = outbox
            .read_outbox_by_tenant(
                after,
                SWEEP_EVENTS_PER_TENANT,
                MAX_BATCH_EVENTS,
                MAX_BATCH_BYTES,
            )
            .await?;
        if is_full_page(&page) {
            self.swept_to = page.last().map(|event| event.tenant);
        }
        let now = dispatcher.now();
        self.sweep_delay =
            now..now + MAX_SWEEP_DELAY.min(now.since(started_at) * SWEEP_DELAY_FACTOR);
        Ok(page)
    }

    /// Relays the events of `page`, or passes them to tasks. Returns whether it committed any.
    async fn relay_page(
        &mut self,
        dispatcher: &Dispatcher,
        outbox: &dyn Outbox,
        page: Vec<Arc<StoredEvent>>,
    ) -> Result<bool> {
        let mut by_tenant = BTreeMap::<_, StoredEvents>::new();
        for event in page.into_iter().filter(|event| !self.busy_tenants.contains_key(&event.tenant))
        {
            by_tenant.entry(event.tenant).or_default().push(event);
        }
        if by_tenant.is_empty() {
            return Ok(false);
        }
        let tenants = Vec::from_iter(by_tenant.keys().copied());
        let all_routes =
            dispatcher.shared.route_cache.refresh_routes(Requester::Worker, &tenants).await?;
        let mut routed = Vec::new();
        for (routes, events) in all_routes.into_iter().zip(by_tenant.into_values()) {
            if routes.is_removed() {
                tracing::warn!(tenant = %routes.tenant, "discarding the outbox events of a removed tenant");
            }
            if routes.has_payload_filters()
                && let Err(error) = dispatcher.get_filter_engine(routes.tenant)
            {
                self.report_unroutable_events(dispatcher, &error);
                continue;
            }
            let result = match routes.endpoints.len() {
                ..=MAX_INLINE_ENDPOINTS => dispatcher.try_route_inline(&routes, events),
                _ => Err(events),
            };
            match result {
                Ok(events) => routed.extend(events),
                Err(events) => self.start_tenant_task(dispatcher, routes.tenant, events),
            }
        }
        let has_events = !routed.is_empty();
        let mut routed = routed.into_iter().peekable();
        while routed.peek().is_some() {
            let batch = take_batch(&mut routed, compute_routed_cost).collect();
            // Later events must not overtake one that stayed in the outbox.
            let blocked_tenants = append_batch(dispatcher, outbox, batch).await?;
            if !blocked_tenants.is_empty() {
                let mut rest = Vec::from_iter(routed);
                rest.retain(|routed| !blocked_tenants.contains(&routed.event.tenant));
                routed = rest.into_iter().peekable();
            }
        }
        Ok(has_events)
    }

    /// Logs that a tenant's events stay in the outbox, for a node that has a filter engine.
    fn report_unroutable_events(&mut self, dispatcher: &Dispatcher, error: &Error) {
        let now = dispatcher.now();
        if self.reported_at.is_none_or(|at| now.since(at) >= REPORT_INTERVAL) {
            self.reported_at = Some(now);
            tracing::error!(%error, "this node leaves a tenant's events in the outbox");
        }
    }

    /// If the tenant has no memory to spare, its events stay in the outbox for a later step.
    fn start_tenant_task(
        &mut self,
        dispatcher: &Dispatcher,
        tenant: TenantId,
        events: StoredEvents,
    ) {
        let size_bytes = events.iter().map(|stored| compute_cost(&stored.event, 0)).sum();
        let call_memory = dispatcher.resources().call_memory();
        let Some(memory) = call_memory.try_acquire(tenant.into(), size_bytes) else { return };
        let dispatcher = dispatcher.existing_tenant(tenant);
        let commit_lock = self.commit_lock.clone();
        let task = self.tenant_tasks.spawn(async move {
            let _memory = memory;
            relay_tenant_events(&dispatcher, events, &commit_lock).await
        });
        self.busy_tenants.insert(tenant, task.id());
    }

    fn finish_tenant_task(
        &mut self,
        result: Result<(task::Id, Result<()>), JoinError>,
    ) -> Result<()> {
        let (id, result) = result
            .unwrap_or_else(|error| (error.id(), Err(StoreError::unavailable(&error).into())));
        self.busy_tenants.retain(|_, task| *task != id);
        result
    }
}

fn is_full_page(page: &[Arc<StoredEvent>]) -> bool {
    let payload_bytes: usize = page.iter().map(|stored| stored.event.payload.len()).sum();
    page.len() >= MAX_BATCH_EVENTS || payload_bytes >= MAX_BATCH_BYTES
}

/// Relays `events`, which belong to the tenant of `dispatcher`, until one stays in the outbox.
async fn relay_tenant_events(
    dispatcher: &Dispatcher,
    events: StoredEvents,
    commit_lock: &Mutex<()>,
) -> Result<()> {
    let outbox = dispatcher.store().outbox()?;
    let mut events = events.into_iter().peekable();
    while events.peek().is_some() {
        let routes = match dispatcher.get_routes(None).await {
            // The next step discards the events.
            Err(Error::UnknownTenant(_)) => break,
            routes => routes?,
        };
        let fan_out = routes.endpoints.len();
        let batch =
            take_batch(&mut events, |stored| compute_cost(&stored.event, fan_out)).collect();
        let routed = dispatcher.route_events(routes, batch, EndpointSelector::Subscribers).await?;
        let _turn = commit_lock.lock().await;
        if !append_batch(dispatcher, outbox, routed.into_iter().collect()).await?.is_empty() {
            break;
        }
    }
    Ok(())
}

/// Moves `events` from the outbox to the queues. Returns the tenants of those that it did not store.
async fn append_batch(
    dispatcher: &Dispatcher,
    outbox: &dyn Outbox,
    mut events: Vec<RoutedEvent>,
) -> Result<Vec<TenantId>> {
    let now = dispatcher.now();
    for routed in &mut events {
        routed.routing.routed_at = Some(now);
    }
    let sequence_numbers = outbox.route_outbox(&events).await?;
    let unstored = events.iter().zip(&sequence_numbers).filter(|(_, number)| number.is_none());
    let mut blocked_tenants = Vec::from_iter(unstored.map(|(routed, _)| routed.event.tenant));
    blocked_tenants.dedup();
    let results = sequence_numbers
        .into_iter()
        .map(|number| Ok(number.map_or(AppendResult::Stale, AppendResult::Stored)))
        .collect();
    let batch = Arc::new(AppendedBatch { events, results });
    dispatcher.shared.telemetry.published.increment(batch.list_stored().count() as u64);
    dispatcher.shared.wakeups.send_published(&batch);
    Ok(blocked_tenants)
}
