//! The in-memory state of one leased endpoint: whether it may send, and what it sends next.
//!
//! A delivery passes through these stages, and is in `tracked` during all of them:
//!
//! ```text
//! read from the store -> unreserved -> awaiting_event -> buffer -> in flight -> unsettled
//!                          published in this process ------^
//! ```

use std::collections::VecDeque;
use std::mem;
use std::sync::Arc;
use std::time::Duration;

use super::buffer::{Buffer, LoadedDelivery};
use super::job::{FinishedJob, Job, JobDeliveries, Route};
use super::key_states::BlockedCursor;
use super::ordering::OrderingState;
use super::payloads::Reservation;
use super::results::ResultBuffer;
use super::settings::{SchedulerSettings, Set};
use super::slots::{PerClass, SlotClass};
use super::window::{get_initial_window, is_failing, resize_window};
use crate::policy::health::{apply_resets, record_outcome};
use crate::queue::{
    HealthUpdate, LeaseRelease, LeaseUpdate, LowWatermarks, QueueKey, QueueKind, QueuedDelivery,
    Settlement, Transition, min_option,
};
use crate::{
    Attempt, BatchCapacity, EndpointId, EventId, Health, OrderingKeyHash, Policy, Rate, Reason,
    RouteTarget, Routes, TenantId, Timestamp, WorkerId,
};

/// How long an idle endpoint stays leased, so that light, steady traffic needs no new lease.
const IDLE_TIMEOUT: Duration = Duration::from_secs(5);
/// The pause after a request that a fault on this machine kept from being sent.
pub(super) const LOCAL_FAILURE_DELAY: Duration = Duration::from_millis(250);
/// A timer that is this late does not lower the rate. Otherwise no rate could pass 1,000 a second.
const TIMER_TOLERANCE: Duration = Duration::from_millis(10);
/// While both queues have work, one job in this many comes from the scheduled queue.
const SCHEDULED_JOB_PERIOD: u8 = 4;

#[derive(Debug, Default)]
pub(super) struct EndpointState {
    pub(super) id: EndpointId,
    pub(super) tenant: TenantId,
    /// `None` until the endpoint is loaded, and from a reported change until it is loaded again.
    pub(super) target: Option<RouteTarget>,
    /// Decoded from the last `target`, if that was live.
    route: Option<Arc<Route>>,
    /// The tenant's revision at which `target` was loaded.
    pub(super) revision: i64,
    /// How long deliveries are kept after a final 410, by the last live target's settings.
    hold_period: Duration,
    pub(super) health: Health,
    pub(super) saved_health: Health,

    pub(super) window: u32,
    in_flight: u32,
    /// The size of the payloads in flight.
    pub(super) in_flight_bytes: usize,
    /// A rate-limited job waits for its `send_intent`, and the rate counts from when it starts.
    is_rate_update_pending: bool,
    /// Whether the last request got a response.
    has_responded: bool,
    pub(super) resume_at: Timestamp,
    /// Counts jobs modulo [`SCHEDULED_JOB_PERIOD`].
    job_counter: u8,
    pub(super) leased_at: Timestamp,
    pub(super) active_at: Timestamp,

    /// The number of deliveries that each buffer may hold, however small the window is.
    pub(super) min_buffer_size: usize,
    /// On an ordered endpoint, this also has the deliveries from blocked queues.
    pub(super) ready: Buffer,
    pub(super) scheduled: Buffer,
    /// Deliveries that were read, and have no memory for their events yet.
    pub(super) unreserved: VecDeque<QueuedDelivery>,
    /// Deliveries whose events the next load call fetches. One that will not be sent has no memory.
    pub(super) awaiting_event: Vec<(QueuedDelivery, Option<Reservation>)>,
    /// The events of all deliveries in memory. Reads skip these.
    pub(super) tracked: Set<EventId>,
    /// No worker has read a delivery above this position of the ready queue.
    pub(super) max_read_position: i64,
    /// Whether the newest ready delivery has been read for the next job.
    pub(super) has_read_newest: bool,
    /// The number of deliveries taken from the last page of the scheduled queue.
    pub(super) last_scheduled_count: usize,
    pub(super) is_reading: bool,
    unsettled_count: u32,
    /// Unsettled deliveries that return to their position in the ready queue. An endpoint that has
    /// just become ordered must wait for them.
    returning_count: u32,
    pub(super) ordering: OrderingState,

    /// Whether the scheduler has the endpoint in its queue for each class of slot.
    pub(super) is_waiting_for_slot: PerClass<bool>,
    /// Whether the scheduler has the endpoint in its queue for reads.
    pub(super) is_waiting_for_read: bool,
    /// Whether the scheduler has the endpoint in its queue for memory.
    pub(super) is_waiting_for_memory: bool,
    /// The time of the endpoint's entry among the scheduler's timers.
    pub(super) timer: Option<Timestamp>,
    /// The endpoint starts no request, and is released once its outcomes are saved.
    pub(super) is_draining: bool,
}

impl EndpointState {
    pub(super) fn new(update: &LeaseUpdate, max_sequence_number: i64, now: Timestamp) -> Self {
        Self {
            id: update.endpoint,
            tenant: update.tenant,
            hold_period: Duration::MAX,
            health: update.health.clone(),
            saved_health: update.health.clone(),
            window: get_initial_window(&update.health),
            leased_at: now,
            active_at: now,
            max_read_position: max_sequence_number,
            ..Self::default()
        }
    }

    /// Takes the endpoint's configuration from `routes`, unless it has one of a higher revision.
    pub(super) fn update_config(&mut self, routes: &Routes, settings: &SchedulerSettings) {
        if routes.revision >= self.revision || self.target.is_none() {
            self.replace_config(routes, settings);
        }
    }

    /// Takes the endpoint's configuration from `routes`, whatever their revision is. If they lack
    /// it, the endpoint is left without a target, and needs a load call.
    pub(super) fn replace_config(&mut self, routes: &Routes, settings: &SchedulerSettings) {
        self.revision = routes.revision;
        let target = routes.get_target(self.id);
        if self.target.as_ref() == Some(&target) {
            return;
        }
        self.unload_deliveries();
        if matches!(target, RouteTarget::Uncached(_)) {
            self.target = None;
            return;
        }
        self.route = Route::from_target(&target);
        // A lease must not keep a large filter in memory after the route cache has evicted it.
        self.target = Some(target.to_uncached());
        if let Some(route) = &self.route {
            self.health = apply_resets(self.health.clone(), route.endpoint.health.resets);
            self.window = self.window.min(route.endpoint.config.max_in_flight);
            self.hold_period = route.endpoint.config.get_hold_period(&settings.policy);
        }
    }

    /// The route, if the endpoint is loaded, enabled and available.
    pub(super) fn get_active_route(&self) -> Option<&Arc<Route>> {
        let route = self.route.as_ref()?;
        let is_active = self.target.is_some()
            && !route.endpoint.config.disabled
            && self.health.unavailable.is_none();
        is_active.then_some(route)
    }

    /// When an unavailable endpoint's deliveries are dead-lettered. [`Timestamp::MAX`] means never.
    fn get_dead_letter_time(&self) -> Timestamp {
        let unavailable = self.health.unavailable;
        unavailable.map_or(Timestamp::MAX, |it| it.get_dead_letter_time(self.hold_period))
    }

    /// The reason to end all of the endpoint's deliveries unsent, if there is one at `now`.
    pub(super) fn get_purge_reason(&self, now: Timestamp) -> Option<Reason> {
        if matches!(self.target.as_ref()?, RouteTarget::Removed) {
            Some(Reason::EndpointRemoved)
        } else if self.route.is_none() {
            Some(Reason::Unreadable)
        } else if self.health.unavailable.is_some() && now >= self.get_dead_letter_time() {
            Some(Reason::EndpointUnavailable)
        } else {
            None
        }
    }

    pub(super) fn is_ordered(&self) -> bool {
        self.get_active_route().is_some_and(|route| route.endpoint.config.mode.ordered)
    }

    pub(super) fn get_batch_capacity(&self, settings: &SchedulerSettings) -> Option<BatchCapacity> {
        if self.get_active_route()?.endpoint.config.mode.batched { settings.batch } else { None }
    }

    /// Whether the next job is the newest ready delivery. That one is the least likely to cause the
    /// failures, so events that the receiver cannot handle neither open the breaker nor keep it open.
    pub(super) fn sends_newest_first(&self) -> bool {
        is_failing(&self.health) && !self.is_ordered()
    }

    /// The earliest start that the breaker, the rate and a pause allow.
    fn get_unblock_time(&self) -> Timestamp {
        self.health.blocked_until().max(self.resume_at)
    }

    /// Whether an ordered endpoint has a delivery that no unfinished one precedes.
    fn can_send_in_order(&self) -> bool {
        // Requests from before the endpoint was ordered may have any key.
        let has_unordered = self.in_flight > self.ordering.in_flight || self.returning_count > 0;
        !has_unordered && !self.ordering.keys.sendable().is_empty()
    }

    fn has_buffered_deliveries(&self) -> bool {
        !self.ready.is_empty() || !self.scheduled.is_empty()
    }

    /// Whether a page is being read, or its events are about to be loaded. Waiting for memory does
    /// not count: the endpoint must still send or release what it holds, to free some.
    fn is_prefetching(&self) -> bool {
        self.is_reading
            || !self.awaiting_event.is_empty()
            || (!self.unreserved.is_empty() && !self.is_waiting_for_memory)
    }

    /// The class of slot that the endpoint needs, if it can start a request at `now`.
    pub(super) fn get_needed_slot(&self, now: Timestamp) -> Option<SlotClass> {
        if self.is_draining || !self.has_buffered_deliveries() || self.get_active_route().is_none()
        {
            return None;
        }
        let window = if self.health.is_open() {
            1
        } else if self.is_ordered() {
            self.get_ordered_window()
        } else {
            self.window
        };
        let is_loading_newest = self.sends_newest_first()
            && (self.is_prefetching()
                || (self.ready.cursor.is_some()
                    && !self.has_read_newest
                    && self.unreserved.is_empty()));
        if self.in_flight >= window
            || self.get_unblock_time() > now
            || (self.is_ordered() && !self.can_send_in_order())
            || self.is_rate_update_pending
            || is_loading_newest
        {
            None
        } else if self.health.timed_out {
            Some(SlotClass::Suspect)
        } else if self.in_flight > 0 {
            Some(SlotClass::Extra)
        } else if self.has_responded {
            Some(SlotClass::First)
        } else {
            Some(SlotClass::Unproven)
        }
    }

    /// Takes the next job from the buffers, if the endpoint still needs a slot of `slot_class`.
    pub(super) fn take_job(
        &mut self,
        worker: WorkerId,
        slot_class: SlotClass,
        now: Timestamp,
        settings: &SchedulerSettings,
    ) -> Option<Job> {
        if self.get_needed_slot(now) != Some(slot_class) {
            return None;
        }
        let route = self.get_active_route()?.clone();
        let newest_first = self.sends_newest_first();
        let batch_capacity = self.get_batch_capacity(settings);
        let ordering_key = if self.is_ordered() { Some(self.get_next_key()?) } else { None };

        self.job_counter = (self.job_counter + 1) % SCHEDULED_JOB_PERIOD;
        let is_scheduled_turn =
            self.job_counter == 0 && !self.scheduled.is_empty() && !newest_first;
        let from_scheduled = self.ready.is_empty() || is_scheduled_turn;
        let buffer = if from_scheduled { &mut self.scheduled } else { &mut self.ready };
        let first = if newest_first && !from_scheduled {
            buffer.pop_back()?
        } else {
            buffer.remove(find_next(buffer, ordering_key, 0)?)?
        };
        let has_failing_key = ordering_key.is_some_and(|key| {
            !key.is_none() && (first.queued.state.attempts > 0 || key == self.health.failing_key)
        });

        let is_batch = batch_capacity.is_some() && settings.serializer.accepts(&first.event.event);
        let can_fill = is_batch && !newest_first && !first.queued.state.unbatched;
        let deliveries = match batch_capacity {
            Some(capacity) if can_fill => {
                collect_batch(first, buffer, ordering_key, capacity, settings, now)
            }
            _ => JobDeliveries::from([first]),
        };

        let payload_bytes = deliveries.iter().map(|loaded| loaded.event.event.payload.len()).sum();
        self.in_flight += 1;
        self.in_flight_bytes += payload_bytes;
        self.has_read_newest = false;
        self.active_at = now;
        let config = &route.endpoint.config;
        let is_at_most_once = config.mode.at_most_once;
        if is_at_most_once {
            self.is_rate_update_pending = config.rate_limit.is_some();
        } else {
            self.apply_rate_limit(config.rate_limit, now);
        }
        let is_probe = self.health.is_open();
        let job = Job {
            route,
            deliveries,
            payload_bytes,
            is_batch,
            is_at_most_once,
            is_probe,
            ordering_key,
            has_failing_key,
            slot_class,
            worker,
        };
        self.start_key_request(&job);
        Some(job)
    }

    /// Counts a request that starts at `now` against `rate`.
    pub(super) fn apply_rate_limit(&mut self, rate: Option<Rate>, now: Timestamp) {
        self.is_rate_update_pending = false;
        let Some(rate) = rate else { return };
        let planned_at = self.health.paused_until;
        let started_at = if now <= planned_at + TIMER_TOLERANCE { planned_at } else { now };
        self.health.paused_until = started_at + rate.spacing();
        self.health.last_wait_at = self.health.last_wait_at.max(now);
    }

    /// Updates the health and the window. The caller then adds a settlement for each delivery.
    pub(super) fn record_outcome(
        &mut self,
        finished: &FinishedJob,
        policy: &Policy,
        results: &mut ResultBuffer,
    ) {
        let FinishedJob { job, ended_at, .. } = finished;
        // An outcome from before a reset or a new URL says nothing about the endpoint as it is now.
        let is_outdated = job.endpoint().health.resets != self.health.resets;
        if finished.is_local_failure() {
            self.resume_at = *ended_at + LOCAL_FAILURE_DELAY;
        } else if let Some(outcome) = &finished.outcome
            && !finished.should_split_batch()
            && !is_outdated
        {
            let breaker = self.health.breaker;
            record_outcome(&mut self.health, policy, outcome, job.is_probe, *ended_at);
            self.has_responded = outcome.status().is_some();
            if finished.is_repeated_key_failure(policy) {
                self.health.breaker = breaker;
            } else {
                let max = self.get_active_route().map_or(1, |it| it.endpoint.config.max_in_flight);
                self.window =
                    resize_window(self.window, max, self.in_flight, &self.health, outcome);
            }
            match job.ordering_key {
                Some(key) if !outcome.is_success() => self.health.failing_key = key,
                Some(key) if key != self.health.failing_key => {}
                _ => self.health.failing_key = OrderingKeyHash::NONE,
            }
        }
        self.end_job(job);
        self.active_at = *ended_at;
        if self.health.is_open() || self.health.unavailable.is_some() {
            self.unload_deliveries();
        }
        if self.health != self.saved_health {
            let health = self.health.clone();
            let previous = mem::replace(&mut self.saved_health, health.clone());
            let update = HealthUpdate { endpoint: self.id, tenant: self.tenant, health };
            results.add_health(update, &previous);
        }
    }

    /// Stops counting `job` as in flight, whether or not it was sent.
    pub(super) fn end_job(&mut self, job: &Job) {
        self.in_flight -= 1;
        self.in_flight_bytes -= job.payload_bytes;
    }

    /// Queues a delivery's transition for saving. It stays tracked until [`Self::handle_settled`].
    pub(super) fn add_settlement(
        &mut self,
        expected: QueuedDelivery,
        attempt: Option<Attempt>,
        transition: Transition,
        now: Timestamp,
        results: &mut ResultBuffer,
    ) {
        let settlement = Settlement { endpoint: self.id, expected, attempt, transition };
        self.unsettled_count += 1;
        self.returning_count +=
            u32::from(matches!(transition, Transition::KeepPosition(_) | Transition::Unblock(_)));
        self.record_key_settlement(&settlement, now);
        results.add_settlement(self.tenant, settlement);
    }

    /// Stops tracking a settled delivery. If it is still unfinished, a later read finds it.
    pub(super) fn handle_settled(&mut self, settlement: &Settlement, max_sequence_number: i64) {
        let QueuedDelivery { queue, key, .. } = settlement.expected;
        self.unsettled_count -= 1;
        self.tracked.remove(&key.event);
        self.has_read_newest = false;
        self.handle_key_settled(settlement);
        match settlement.transition {
            Transition::KeepPosition(_) | Transition::Unblock(_) => {
                self.returning_count -= 1;
                self.buffer_mut(queue).lower_cursor(key);
            }
            Transition::Reschedule(state) => {
                self.scheduled.lower_cursor(QueueKey::first_at(state.due.as_micros()));
            }
            Transition::Requeue(_) => {
                self.ready.lower_cursor(QueueKey::first_at(max_sequence_number));
            }
            Transition::Block(_) | Transition::Finish(..) => {}
        }
    }

    pub(super) fn buffer_mut(&mut self, queue: QueueKind) -> &mut Buffer {
        match queue {
            QueueKind::Ready | QueueKind::Blocked => &mut self.ready,
            QueueKind::Scheduled => &mut self.scheduled,
        }
    }

    /// Drops from memory every delivery that is not in flight or unsettled, to be read again.
    pub(super) fn unload_deliveries(&mut self) {
        self.has_read_newest = false;
        let reserved = mem::take(&mut self.awaiting_event).into_iter().map(|(queued, _)| queued);
        for delivery in reserved.chain(mem::take(&mut self.unreserved)) {
            self.unload_delivery(delivery);
        }
        while let Some(loaded) = self.ready.pop_back().or_else(|| self.scheduled.pop_back()) {
            self.unload_delivery(loaded.queued);
        }
        self.unload_keys();
    }

    pub(super) fn unload_delivery(&mut self, delivery: QueuedDelivery) {
        self.tracked.remove(&delivery.key.event);
        if delivery.queue == QueueKind::Blocked {
            let cursor = BlockedCursor::at(&delivery, self.is_ordered());
            self.ordering.may_have_blocked = true;
            self.update_key(delivery.ordering_key, |state| state.lower_cursor(cursor));
        } else {
            self.buffer_mut(delivery.queue).lower_cursor(delivery.key);
        }
    }

    fn get_scheduled_due_time(&self) -> Option<Timestamp> {
        self.scheduled.cursor.map(|key| Timestamp::from_micros(key.position))
    }

    /// The next time after `now` at which the endpoint is unblocked or a delivery comes due.
    pub(super) fn get_wakeup_time(&self, now: Timestamp) -> Option<Timestamp> {
        let times = [Some(self.get_unblock_time()), self.get_scheduled_due_time()];
        times.into_iter().flatten().filter(|time| *time > now).min()
    }

    /// The number of requests in flight and of unsettled deliveries.
    pub(super) fn outstanding_count(&self) -> usize {
        (self.in_flight + self.unsettled_count) as usize
    }

    pub(super) fn is_busy(&self) -> bool {
        self.outstanding_count() > 0 || self.is_prefetching()
    }

    /// Whether deliveries are due that have not started, whatever they wait for.
    pub(super) fn has_work(&self, now: Timestamp) -> bool {
        self.has_buffered_deliveries()
            || !self.unreserved.is_empty()
            || self.get_first_unread_key().is_some()
            || (self.is_ordered() && !self.ordering.keys.needs_read().is_empty())
            || self.must_empty_blocked_queues(now)
            || self.get_scheduled_due_time().is_some_and(|due| due <= now)
    }

    pub(super) fn is_releasable(&self, now: Timestamp, is_at_soft_limit: bool) -> bool {
        if self.is_busy() || self.target.is_none() {
            return false;
        }
        if self.is_draining {
            return true;
        }
        if self.get_active_route().is_none() {
            let has_unread = self.ready.cursor.is_some()
                || self.scheduled.cursor.is_some()
                || self.ordering.may_have_blocked;
            return self.get_purge_reason(now).is_none() || !has_unread;
        }
        let has_timed_out = is_at_soft_limit || now >= self.active_at + IDLE_TIMEOUT;
        has_timed_out && (!self.has_work(now) || self.get_unblock_time() > now)
    }

    pub(super) fn into_release(mut self, now: Timestamp) -> LeaseRelease {
        self.unload_deliveries();
        let mut watermarks = LowWatermarks {
            ready: self.ready.cursor.map(|key| key.position),
            scheduled: self.scheduled.cursor.map(|key| key.position),
        };
        if self.must_empty_blocked_queues(now) {
            // This makes the next owner look for them.
            watermarks.scheduled = Some(0);
        }
        let not_before = if self.get_active_route().is_some() {
            self.get_unblock_time()
        } else if self.get_purge_reason(now).is_some() {
            // An interrupted purge continues at once, even for deliveries that are not yet due.
            watermarks.scheduled = watermarks.scheduled.and(Some(0));
            Timestamp::MIN
        } else {
            let deadline = self.get_dead_letter_time();
            if deadline != Timestamp::MAX {
                // This makes the endpoint due at the deadline, even if all of its deliveries are
                // scheduled for later, or were appended without this worker's knowledge.
                watermarks.scheduled = min_option(watermarks.scheduled, Some(deadline.as_micros()));
            }
            deadline
        };
        LeaseRelease { endpoint: self.id, watermarks, not_before }
    }
}

/// The index of the next delivery in `buffer` from `start` on, with `ordering_key` if that is set.
fn find_next(
    buffer: &Buffer,
    ordering_key: Option<OrderingKeyHash>,
    start: usize,
) -> Option<usize> {
    ordering_key.map_or(Some(start), |key| buffer.find_key(key, start))
}

/// Takes from `buffer` the next deliveries that can share a batch with `first`.
fn collect_batch(
    first: LoadedDelivery,
    buffer: &mut Buffer,
    ordering_key: Option<OrderingKeyHash>,
    capacity: BatchCapacity,
    settings: &SchedulerSettings,
    now: Timestamp,
) -> JobDeliveries {
    let first_event = first.event.clone();
    let mut deliveries = JobDeliveries::from([first]);
    // Each member of a JSON array takes a comma or bracket, and the array one more.
    let mut body_bytes = first_event.event.payload.len() + 2;
    let mut start = 0;
    while deliveries.len() < capacity.events.min(BatchCapacity::MAX_EVENTS)
        && let Some(index) = find_next(buffer, ordering_key, start)
        && let Some(next) = buffer.get(index)
    {
        let state = next.queued.state;
        let event = &next.event.event;
        body_bytes += event.payload.len() + 1;
        let can_join = body_bytes <= capacity.bytes
            && !state.unbatched
            && !state.is_awaiting_retry(now)
            && event.content_type == first_event.event.content_type
            && event.headers == first_event.event.headers
            && settings.serializer.accepts(event);
        if !can_join {
            break;
        }
        deliveries.extend(buffer.remove(index));
        start = index;
    }
    deliveries
}
