//! The true history of a run, recorded outside the nodes.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Debug;
use std::hash::{DefaultHasher, Hash};
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use hooks_dispatch::{
    AttemptScope, Delivery, DeliveryId, Endpoint, EndpointId, EventId, MemoryStore, Outcome, Seek,
    Timestamp,
};
use hooks_store::History;
use parking_lot::Mutex;

use crate::scenario::Scenario;

pub(crate) type SharedHistory = Arc<Mutex<RunHistory>>;

#[derive(Default)]
pub(crate) struct RunHistory {
    pub(crate) scenario: Scenario,
    /// A logical clock that orders occurrences with the same timestamp.
    ticks: u64,
    /// Whether to print each trace entry.
    pub(crate) is_tracing: bool,
    /// The hash of all trace entries, in order.
    pub(crate) fingerprint: DefaultHasher,
    /// The tick of the first fault that can cost a lease.
    pub(crate) first_process_fault_tick: Option<u64>,
    /// The tick from which a wait can end early: a clock stepped forward, or two clocks differed.
    pub(crate) first_clock_lead_tick: Option<u64>,
    /// The most that any clock was ahead of the true time, and behind it.
    pub(crate) max_clock_lead: Duration,
    pub(crate) max_clock_lag: Duration,
    /// The true time from which there were no faults, and every receiver was healthy.
    pub(crate) recovered_at: Timestamp,
    /// The only endpoint of the quiet tenant, if the run has one.
    pub(crate) quiet_endpoint: Option<EndpointId>,
    pub(crate) endpoints: BTreeMap<EndpointId, EndpointHistory>,
    /// All requests, in order of their start. A request's index is also its response body.
    pub(crate) requests: Vec<RecordedRequest>,
    /// The events for which `publish` returned success.
    pub(crate) accepted: BTreeMap<EventId, AcceptedEvent>,
    /// The number of `resend` calls for each delivery.
    pub(crate) resent: BTreeMap<DeliveryId, usize>,
    pub(crate) erased: BTreeSet<EventId>,
    /// The last stored state of each delivery, which may have been pruned since.
    pub(crate) deliveries: BTreeMap<DeliveryId, Delivery>,
    /// The indexes of the requests whose outcomes the store saved.
    pub(crate) saved: BTreeSet<usize>,
    /// The number of events that remain stored long after they expired.
    pub(crate) unpruned_count: usize,
}

impl RunHistory {
    pub(crate) fn next_tick(&mut self) -> u64 {
        self.ticks += 1;
        self.ticks
    }

    pub(crate) fn record_trace(&mut self, entry: impl Hash + Debug) {
        entry.hash(&mut self.fingerprint);
        if self.is_tracing {
            println!("{:>5} {entry:?}", self.ticks);
        }
    }

    pub(crate) fn endpoint_mut(&mut self, id: EndpointId) -> &mut EndpointHistory {
        self.endpoints.get_mut(&id).expect("it was registered")
    }

    /// Returns whether the application may have replayed or cancelled the delivery `id`.
    pub(crate) fn was_repaired(&self, id: DeliveryId) -> bool {
        let endpoint_history = &self.endpoints[&id.endpoint];
        endpoint_history.replayed
            || endpoint_history.cancelled
            || self.resent.contains_key(&id)
            || self.erased.contains(&id.event)
    }

    /// Returns whether `request` started before the first fault that can cost a lease.
    pub(crate) fn precedes_process_faults(&self, request: &RecordedRequest) -> bool {
        self.first_process_fault_tick.is_none_or(|tick| request.start_tick < tick)
    }

    /// Returns whether `request` started while every wait had at least its full length.
    pub(crate) fn precedes_early_waits(&self, request: &RecordedRequest) -> bool {
        self.precedes_process_faults(request)
            && self.first_clock_lead_tick.is_none_or(|tick| request.start_tick < tick)
    }

    pub(crate) fn record_process_fault(&mut self) {
        let tick = self.next_tick();
        self.first_process_fault_tick.get_or_insert(tick);
    }

    /// Records that a clock now has `offset_secs`. If `can_end_waits`, it is further ahead than
    /// some clock was that may have started a wait.
    pub(crate) fn record_clock_step(&mut self, offset_secs: i64, can_end_waits: bool) {
        self.record_trace(("clock step", offset_secs));
        let max = if offset_secs > 0 { &mut self.max_clock_lead } else { &mut self.max_clock_lag };
        *max = Duration::from_secs(offset_secs.unsigned_abs()).max(*max);
        if can_end_waits {
            let tick = self.next_tick();
            self.first_clock_lead_tick.get_or_insert(tick);
        }
    }

    /// Copies the store's history.
    pub(crate) fn copy_from_store(&mut self, store: &MemoryStore) {
        for &id in self.endpoints.keys() {
            let deliveries =
                expect_ready(store.list_endpoint_deliveries(id, None, Seek::oldest(usize::MAX)));
            self.deliveries.extend(deliveries.into_iter().map(|delivery| (delivery.id, delivery)));
            let scope = AttemptScope::Endpoint(id);
            for attempt in expect_ready(store.list_attempts(scope, None, Seek::oldest(usize::MAX)))
            {
                let text = match &attempt.outcome {
                    Outcome::Answered(response) => response.location.as_deref().unwrap_or_default(),
                    Outcome::Failed(failure) => &*failure.detail,
                };
                self.saved.insert(text.parse().expect("the index of a request"));
            }
        }
    }
}

pub(crate) fn expect_ready<T>(call: impl Future<Output = hooks_store::Result<T>>) -> T {
    call.now_or_never().and_then(Result::ok).expect("the memory store neither waits nor fails")
}

/// How a receiver responds.
#[derive(Clone, Copy)]
pub(crate) enum ReceiverBehavior {
    Healthy,
    Slow,
    Flaky,
    Down,
    Hanging,
}

impl ReceiverBehavior {
    pub(crate) const ALL: [Self; 6] =
        [Self::Healthy, Self::Healthy, Self::Slow, Self::Flaky, Self::Down, Self::Hanging];
}

/// An endpoint, and the changes that the application has attempted on it.
pub(crate) struct EndpointHistory {
    /// The endpoint as it was registered.
    pub(crate) endpoint: Endpoint,
    pub(crate) behavior: ReceiverBehavior,
    /// The highest number that a change is known to have put in its URL's path.
    pub(crate) version: u32,
    /// The number of calls that may have reset its health, and so its rate limit state.
    pub(crate) reset_count: usize,
    pub(crate) disabled: bool,
    pub(crate) removed: bool,
    /// Ordering was turned on or off.
    pub(crate) reordered: bool,
    pub(crate) replayed: bool,
    pub(crate) cancelled: bool,
    /// Whether the receiver has responded with 410.
    pub(crate) gone: bool,
}

impl EndpointHistory {
    pub(crate) fn new(endpoint: Endpoint) -> Self {
        Self {
            endpoint,
            behavior: ReceiverBehavior::Healthy,
            version: 0,
            reset_count: 0,
            disabled: false,
            removed: false,
            reordered: false,
            replayed: false,
            cancelled: false,
            gone: false,
        }
    }
}

#[derive(Debug, Hash)]
pub(crate) struct RecordedRequest {
    pub(crate) endpoint: EndpointId,
    pub(crate) events: Vec<EventId>,
    /// The size of each event's payload.
    pub(crate) payload_sizes: Vec<usize>,
    /// The number in its URL's path.
    pub(crate) version: u32,
    pub(crate) host: usize,
    /// The tick at which the worker last joined, which identifies its leases.
    pub(crate) session: u64,
    /// When the request started and when its sender stopped waiting, in true time and in ticks.
    pub(crate) at: Timestamp,
    pub(crate) until: Timestamp,
    pub(crate) start_tick: u64,
    pub(crate) end_tick: u64,
    pub(crate) status: Option<u16>,
}

impl RecordedRequest {
    pub(crate) fn deliveries(&self) -> impl Iterator<Item = DeliveryId> {
        self.events.iter().map(|&event| DeliveryId { event, endpoint: self.endpoint })
    }

    pub(crate) fn was_accepted(&self) -> bool {
        self.status == Some(200)
    }
}

pub(crate) struct AcceptedEvent {
    pub(crate) endpoints: Vec<EndpointId>,
    /// The tenant's endpoints, and the version of each, when `publish` was called.
    pub(crate) url_versions: Arc<BTreeMap<EndpointId, u32>>,
    pub(crate) deliver_at: Option<Timestamp>,
    pub(crate) ordering_key: Option<String>,
    /// The true time at which `publish` was called.
    pub(crate) published_at: Timestamp,
    /// The ticks at which `publish` was called, and returned.
    pub(crate) call_tick: u64,
    pub(crate) return_tick: u64,
}
