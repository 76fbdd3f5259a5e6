//! The scheduler's state, and its inputs and outputs other than store calls.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap, VecDeque};
use std::mem;
use std::sync::Arc;
use std::time::Duration;

use super::buffer::EnqueueResult;
use super::endpoint_state::EndpointState;
use super::flow_control::{FlowControl, MAX_CHUNK_WEIGHT, get_job_weight};
use super::job::{FinishedJob, Job};
use super::leases::{LeaseState, get_soft_limit};
use super::payloads::PayloadPool;
use super::peers::PeerTable;
use super::results::ResultBuffer;
use super::settings::{Map, SchedulerSettings};
use super::slots::Slots;
use crate::fair_share::RoundRobin;
use crate::queue::{QueueKey, QueuedDelivery};
use crate::{AttemptId, EndpointId, Notice, Routes, StoredEvent, TenantId, Timestamp};

/// How often every endpoint is rescheduled. Only a wake-up before the next scan needs a timer.
const SCAN_INTERVAL: Duration = Duration::from_secs(1);

/// The state of one worker. The [module's documentation](super) says how to drive it.
#[derive(Debug)]
pub struct Scheduler {
    pub(super) settings: SchedulerSettings,
    pub(super) endpoints: Map<EndpointId, Box<EndpointState>>,
    pub(super) slots: Slots,
    pub(super) payloads: PayloadPool,
    pub(super) flow_control: FlowControl,
    pub(super) results: ResultBuffer,
    pub(super) leases: LeaseState,
    pub(super) peers: PeerTable,
    /// Where the next page of each endpoint's rescan starts, or `None` while one is being read.
    pub(super) rescans: BTreeMap<EndpointId, Option<QueueKey>>,
    pub(super) calls: StoreCallState,
    timers: BinaryHeap<Reverse<(Timestamp, EndpointId)>>,
    scanned_at: Timestamp,
    /// Endpoints that need a page of one of their queues.
    pub(super) needs_read: RoundRobin<TenantId, EndpointId>,
    /// Endpoints that have a page, and no memory for its next event.
    pub(super) needs_memory: RoundRobin<TenantId, EndpointId>,
    /// Endpoints that need their configuration, or the events of a page.
    pub(super) needs_load: RoundRobin<TenantId, EndpointId>,
    /// At-most-once jobs whose `send_intent` is durable.
    pub(super) jobs_with_intent: VecDeque<Job>,
    pub(super) notices: Vec<Notice>,
    last_attempt_id: AttemptId,
    pub(super) is_stopping: bool,
    /// Whether the requests in flight were aborted, and will have no outcome.
    pub(super) is_aborted: bool,
    /// Whether the leases were lost while stopping, with outcomes unsaved or requests in flight.
    pub(super) has_discarded_outcomes: bool,
}

/// The progress of the worker's store calls, of which it makes one at a time.
#[derive(Debug, Default)]
pub(super) struct StoreCallState {
    pub(super) is_in_progress: bool,
    /// The end of the backoff after a failure.
    pub(super) retry_at: Timestamp,
    pub(super) failure_count: u32,
    /// The position of the last call in the rotation of call kinds.
    pub(super) rotation_index: usize,
}

/// Whether more jobs follow those that [`Scheduler::poll_jobs`] returned.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum JobPoll {
    /// The chunk is full. Poll again for the next one.
    More,
    /// Poll again after an outcome, or at this time on the monotonic clock.
    Throttled(Timestamp),
    /// No request can start before the next input.
    Idle,
}

impl Scheduler {
    /// A worker that has not yet joined, and has no leases.
    pub fn new(settings: SchedulerSettings) -> Self {
        Self {
            endpoints: Map::default(),
            slots: Slots::new(settings.max_in_flight),
            payloads: PayloadPool::new(settings.max_payload_bytes),
            flow_control: FlowControl::new(settings.thread_count),
            settings,
            results: ResultBuffer::default(),
            leases: LeaseState::default(),
            peers: PeerTable::default(),
            rescans: BTreeMap::new(),
            calls: StoreCallState::default(),
            timers: BinaryHeap::new(),
            scanned_at: Timestamp::MIN,
            needs_read: RoundRobin::default(),
            needs_memory: RoundRobin::default(),
            needs_load: RoundRobin::default(),
            jobs_with_intent: VecDeque::new(),
            notices: Vec::new(),
            last_attempt_id: AttemptId::default(),
            is_stopping: false,
            is_aborted: false,
            has_discarded_outcomes: false,
        }
    }

    /// Handles a delivery that this process has just stored, routed at `revision`. If the endpoint
    /// can buffer it, the delivery is never read back.
    pub fn handle_published(
        &mut self,
        endpoint: EndpointId,
        revision: i64,
        delivery: QueuedDelivery,
        event: &Arc<StoredEvent>,
        now: Timestamp,
    ) -> EnqueueResult {
        let mut result = EnqueueResult::Stored;
        if let Some(state) = self.endpoints.get_mut(&endpoint) {
            result =
                state.enqueue_published(revision, delivery, event, &self.payloads, &self.settings);
            self.reschedule_endpoint(endpoint, now);
        } else if self.is_only_worker() {
            self.request_lease_call();
        } else {
            // Another worker probably has the lease.
            self.handle_notification();
        }
        self.flow_control.record_publish(result, now);
        result
    }

    /// Handles a change that this process has just made to `endpoint`, or with `None` to all of
    /// the tenant's endpoints.
    pub fn handle_route_change(
        &mut self,
        routes: &Routes,
        endpoint: Option<EndpointId>,
        now: Timestamp,
    ) {
        let changed = match endpoint {
            Some(endpoint) => vec![endpoint],
            None => {
                let states = self.endpoints.values().filter(|state| state.tenant == routes.tenant);
                states.map(|state| state.id).collect()
            }
        };
        for endpoint in changed {
            // An endpoint without a target waits for a change that may be newer than `routes`.
            if let Some(state) = self.endpoints.get_mut(&endpoint)
                && state.target.is_some()
            {
                state.update_config(routes, &self.settings);
                if state.target.is_none() {
                    self.needs_load.push(state.tenant, endpoint);
                }
            }
            self.reschedule_endpoint(endpoint, now);
        }
        self.request_lease_call();
    }

    /// Handles another node's notification: makes a lease call as soon as flow control allows.
    pub fn handle_notification(&mut self) {
        self.leases.poll_at = self.leases.poll_at.min(self.flow_control.next_lease_call_at());
    }

    /// Makes a lease call at the next opportunity.
    pub fn request_lease_call(&mut self) {
        self.leases.poll_at = Timestamp::MIN;
    }

    /// Saves outcomes at the next opportunity, without waiting for more to share the commit.
    pub fn request_flush(&mut self) {
        self.results.flush_at = Timestamp::MIN;
    }

    /// Fires the timers that are due. Call it before the `poll_*` methods.
    pub fn handle_time(&mut self, now: Timestamp) {
        if now >= self.scanned_at + SCAN_INTERVAL {
            self.scan_endpoints(now);
        }
        while let Some(&Reverse((time, endpoint))) = self.timers.peek()
            && time <= now
        {
            self.timers.pop();
            self.endpoints.entry(endpoint).and_modify(|state| state.timer = None);
            self.reschedule_endpoint(endpoint, now);
        }
    }

    /// The time at which to call [`handle_time`](Self::handle_time) if no other input arrives.
    pub fn get_deadline(&self, now: Timestamp) -> Timestamp {
        let mut deadline = self.scanned_at + SCAN_INTERVAL;
        let next_timer = self.timers.peek().map_or(Timestamp::MAX, |Reverse((time, _))| *time);
        let flush_at = if self.results.is_empty() { Timestamp::MAX } else { self.results.flush_at };
        let LeaseState { poll_at, renew_at, .. } = self.leases;
        for time in [next_timer, flush_at, poll_at, renew_at, self.calls.retry_at] {
            // A time in the past waits for the store call in progress, whose reply is an input.
            if time > now {
                deadline = deadline.min(time);
            }
        }
        deadline
    }

    /// The next time at which work is known to be due, apart from routine polls and renewals. A
    /// test can move its clock straight to that time.
    pub fn get_next_work_time(&self, now: Timestamp) -> Option<Timestamp> {
        let wakeups = self.endpoints.values().filter_map(|state| state.get_wakeup_time(now));
        let times = wakeups.chain(self.leases.next_due).chain([self.calls.retry_at]);
        times.filter(|time| *time > now).min()
    }

    /// The next chunk of requests for one thread to start. Each job must come back through
    /// [`handle_outcome`](Self::handle_outcome).
    ///
    /// `monotonic_now` is real time from any origin, even if `now` comes from a manual clock.
    pub fn poll_jobs(&mut self, now: Timestamp, monotonic_now: Timestamp) -> (Vec<Job>, JobPoll) {
        let mut jobs = Vec::new();
        let mut chunk_weight = 0;
        while chunk_weight < MAX_CHUNK_WEIGHT {
            let start_at = self.flow_control.next_start_at();
            if start_at > monotonic_now {
                return (jobs, JobPoll::Throttled(start_at));
            }
            let Some(job) = self.take_next_job(now) else {
                self.flow_control.record_idle();
                return (jobs, JobPoll::Idle);
            };
            let weight = get_job_weight(&job);
            self.flow_control.record_start(weight, monotonic_now);
            chunk_weight += weight;
            jobs.push(job);
        }
        (jobs, JobPoll::More)
    }

    fn take_next_job(&mut self, now: Timestamp) -> Option<Job> {
        if let Some(job) = self.jobs_with_intent.pop_front() {
            return Some(job);
        }
        let worker = self.leases.worker()?;
        if self.is_stopping || now >= self.leases.valid_until {
            return None;
        }
        while let Some((slot_class, endpoint)) =
            self.slots.pop_waiter(|tenant| self.results.admits(tenant))
        {
            let Some(state) = self.endpoints.get_mut(&endpoint) else { continue };
            state.is_waiting_for_slot[slot_class as usize] = false;
            let job = state.take_job(worker, slot_class, now, &self.settings);
            self.reschedule_endpoint(endpoint, now);
            let Some(job) = job else { continue };
            self.slots.acquire(slot_class, job.endpoint().tenant);
            if !job.is_at_most_once {
                return Some(job);
            }
            self.results.jobs_awaiting_intent.push(job);
        }
        None
    }

    /// Handles the outcome of a request. `random` picks the attempts' ids and the retry's jitter.
    pub fn handle_outcome(&mut self, finished: FinishedJob, random: u64) {
        self.flow_control.record_outcome(get_job_weight(&finished.job));
        self.record_job_result(&finished, random);
    }

    pub(super) fn record_job_result(&mut self, finished: &FinishedJob, random: u64) {
        let job = &finished.job;
        let now = finished.ended_at;
        self.slots.release(job.slot_class, job.endpoint().tenant);
        // After an eviction the worker may have leased the endpoint again, under a new id.
        if self.leases.worker() != Some(job.worker) {
            return;
        }
        let Some(state) = self.endpoints.get_mut(&job.endpoint().id) else { return };
        let policy = job.endpoint().config.policy.as_ref().unwrap_or(&self.settings.policy);
        state.record_outcome(finished, policy, &mut self.results);
        for loaded in &job.deliveries {
            self.last_attempt_id = self.last_attempt_id.next(now, random);
            let attempt = finished.create_attempt(self.last_attempt_id, &loaded.queued);
            let transition = finished.decide_transition(&loaded.queued, policy, random);
            state.add_settlement(loaded.queued, attempt, transition, now, &mut self.results);
        }
        state.end_key_request(job, now, &mut self.results);
        self.reschedule_endpoint(job.endpoint().id, now);
    }

    /// Removes and returns the notices that arose since the last call.
    pub fn poll_notices(&mut self) -> impl Iterator<Item = Notice> {
        self.notices.drain(..)
    }

    /// Whether publishers in this process may commit. If not, those that
    /// [cause the load](super::PublishUsage) wait for at most
    /// [`MAX_PUBLISH_DELAY`](super::MAX_PUBLISH_DELAY).
    pub fn admits_publishes(&self, now: Timestamp) -> bool {
        self.flow_control.admits_publishes(now)
    }

    /// Starts no more requests. The worker saves the outcomes of those in flight, and then leaves.
    pub fn stop(&mut self) {
        if !mem::replace(&mut self.is_stopping, true) {
            self.calls.retry_at = Timestamp::MIN;
        }
    }

    /// Stops without waiting for the requests in flight. Their deliveries stay in the store.
    pub fn abort(&mut self) {
        self.stop();
        self.jobs_with_intent.clear();
        self.results.jobs_awaiting_intent.clear();
        self.is_aborted = true;
    }

    /// Whether a stopping worker has released or lost its leases, and has no more calls to make.
    pub fn has_stopped(&self) -> bool {
        self.is_stopping && self.leases.session.is_none() && !self.calls.is_in_progress
    }

    /// Whether the worker has stopped, and saved the outcome of every request that finished.
    pub fn has_saved_everything(&self) -> bool {
        self.has_stopped() && !self.has_discarded_outcomes
    }

    /// Whether the last lease reply showed no other worker, so that no node needs a notification.
    pub fn is_only_worker(&self) -> bool {
        self.leases.session.is_some() && self.leases.peer_count == 0
    }

    /// The number of leased endpoints.
    pub fn lease_count(&self) -> usize {
        self.endpoints.len()
    }

    /// The memory of the events that are being loaded, buffered or sent.
    pub fn payload_bytes(&self) -> usize {
        self.payloads.used_bytes()
    }

    pub(super) fn is_at_soft_limit(&self) -> bool {
        self.lease_count() >= get_soft_limit(self.settings.max_leases)
    }

    pub(super) fn scan_endpoints(&mut self, now: Timestamp) {
        self.scanned_at = now;
        self.timers.clear();
        for endpoint in Vec::from_iter(self.endpoints.keys().copied()) {
            self.endpoints.entry(endpoint).and_modify(|state| state.timer = None);
            self.restart_future_waits(endpoint, now);
            self.reschedule_endpoint(endpoint, now);
        }
    }

    /// Queues `endpoint` for whatever it now needs: a slot, a read, a lease reply, a timer or its
    /// release. Every change to an [`EndpointState`] is followed by this call.
    pub(super) fn reschedule_endpoint(&mut self, endpoint: EndpointId, now: Timestamp) {
        let is_at_soft_limit = self.is_at_soft_limit();
        let lease_count = self.lease_count();
        let max_sequence_number = self.leases.max_sequence_number;
        let Some(state) = self.endpoints.get_mut(&endpoint) else { return };
        // A request that hangs must not keep a stopping worker's other endpoints from its peers.
        state.is_draining |= self.is_stopping;
        state.update_min_buffer_size(lease_count);
        state.unload_if_out_of_order();

        if let Some(class) = state.get_needed_slot(now)
            && !mem::replace(&mut state.is_waiting_for_slot[class as usize], true)
        {
            self.slots.add_waiter(class, state.tenant, endpoint);
        }
        if !state.is_waiting_for_read
            && state.plan_reads(now, max_sequence_number, &self.settings).next().is_some()
        {
            state.is_waiting_for_read = true;
            self.needs_read.push(state.tenant, endpoint);
        }
        if state.needs_lease_reply(max_sequence_number, &self.settings) {
            self.leases.awaiting_lease_reply.insert(endpoint);
        }
        if let Some(time) = state.get_wakeup_time(now)
            && time < state.timer.unwrap_or(self.scanned_at + SCAN_INTERVAL)
        {
            state.timer = Some(time);
            self.timers.push(Reverse((time, endpoint)));
        }
        if state.is_releasable(now, is_at_soft_limit) {
            self.leases.releasable.insert(endpoint);
        }
    }
}
