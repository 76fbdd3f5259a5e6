//! The delivery guarantees, checked against the requests that receivers saw and the stored history.
//!
//! Each message begins with the name of its check.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use hooks_dispatch::{Delivery, DeliveryId, EndpointId, Reason};

use crate::application::{HOLD_PERIOD, MAX_PROBE_DELAY, RETRY_DELAY};
use crate::history::{EndpointHistory, RecordedRequest, RunHistory};
use crate::network::RETRY_AFTER;

const TAKEOVER_TIMEOUT: Duration = Duration::from_secs(20);
/// Allows for a poll, a handover to another worker and its poll, each rounded up to a time step.
const MAX_QUIET_DELAY: Duration = Duration::from_secs(6);

type CheckResult = Result<(), String>;
type RequestsByKey<'a> = BTreeMap<Option<&'a str>, Vec<&'a RecordedRequest>>;

macro_rules! ensure {
    ($condition:expr, $($message:tt)+) => {
        if !$condition {
            return Err(format!($($message)+));
        }
    };
}

impl RunHistory {
    pub(crate) fn check(&self) -> CheckResult {
        self.check_no_loss()?;
        let mut sent = BTreeMap::<_, Vec<_>>::new();
        for request in &self.requests {
            for id in request.deliveries() {
                sent.entry(id).or_default().push(request);
            }
        }
        for delivery in self.deliveries.values() {
            self.check_terminal_state(delivery, sent.get(&delivery.id).map_or(&[], |all| all))?;
        }
        ensure!(self.unpruned_count == 0, "not pruned: {} events", self.unpruned_count);
        self.check_fencing()?;
        for (id, requests) in &sent {
            self.check_send_times(*id, requests)?;
            self.check_duplicates(*id, requests)?;
        }
        self.endpoints
            .values()
            .try_for_each(|endpoint_history| self.check_limits(endpoint_history))?;
        self.check_attempt_log()?;
        self.check_recovery_time()?;
        self.check_quiet_tenant()?;
        self.check_memory()
    }

    fn check_no_loss(&self) -> CheckResult {
        for (&event, accepted) in &self.accepted {
            for endpoint in
                accepted.url_versions.keys().filter(|id| !accepted.endpoints.contains(id))
            {
                let EndpointHistory { disabled, removed, gone, .. } = self.endpoints[endpoint];
                let is_unavailable = gone || self.may_have_failed_for_hold_period(*endpoint);
                ensure!(disabled || removed || is_unavailable, "not routed: {event} to {endpoint}");
            }
            for &endpoint in &accepted.endpoints {
                let id = DeliveryId { event, endpoint };
                ensure!(self.deliveries.contains_key(&id), "lost: {id}");
            }
        }
        Ok(())
    }

    fn check_terminal_state(
        &self,
        delivery: &Delivery,
        requests: &[&RecordedRequest],
    ) -> CheckResult {
        let Delivery { id, state, .. } = delivery;
        ensure!(state.has_ended(), "unfinished: {id}, {state}");
        let endpoint_history = &self.endpoints[&id.endpoint];
        let mode = endpoint_history.endpoint.config.mode;
        let policy = endpoint_history.endpoint.config.policy.as_ref();
        let has_status = |status| requests.iter().any(|request| request.status == Some(status));
        let is_justified = match state.reason() {
            None => has_status(200),
            Some(Reason::Rejected) => has_status(400),
            Some(Reason::Gone) => has_status(410),
            Some(Reason::Exhausted) => {
                Some(requests.len() as u32) >= policy.and_then(|policy| policy.max_attempts)
            }
            Some(Reason::AtMostOnce) => mode.at_most_once && !requests.is_empty(),
            Some(Reason::OutcomeUnknown) => {
                mode.at_most_once && self.first_process_fault_tick.is_some()
            }
            Some(Reason::EndpointUnavailable) => {
                self.is_hold_expired(delivery) || self.may_have_failed_for_hold_period(id.endpoint)
            }
            Some(Reason::EndpointRemoved) => endpoint_history.removed,
            Some(Reason::Cancelled) => {
                endpoint_history.cancelled || self.erased.contains(&id.event)
            }
            Some(_) => false,
        };
        ensure!(is_justified, "wrong terminal state: {id}, {state}, after {requests:?}");
        Ok(())
    }

    /// Whether `delivery` ended at least the hold period after its endpoint's first 410.
    fn is_hold_expired(&self, delivery: &Delivery) -> bool {
        let is_gone = |request: &&RecordedRequest| {
            request.endpoint == delivery.id.endpoint && request.status == Some(410)
        };
        let Some(gone) = self.requests.iter().find(is_gone) else { return false };
        // The worker that got the 410 may have dated it by a clock that was behind.
        delivery.state.ended_at() >= Some(gone.at + HOLD_PERIOD - self.max_clock_lag)
    }

    /// Whether ten failures of `endpoint` can have spanned the hold period, as clocks showed it.
    fn may_have_failed_for_hold_period(&self, endpoint: EndpointId) -> bool {
        let has_failed =
            |request: &&RecordedRequest| request.endpoint == endpoint && !request.was_accepted();
        self.max_clock_lead + self.max_clock_lag >= HOLD_PERIOD
            && self.requests.iter().filter(has_failed).count() >= 10
    }

    /// If two sessions had requests to one endpoint in flight at once, one had lost its lease.
    fn check_fencing(&self) -> CheckResult {
        let saved: Vec<_> = self.saved.iter().map(|index| &self.requests[*index]).collect();
        for (index, request) in saved.iter().enumerate() {
            let mut overlapping =
                saved[index..].iter().take_while(|other| other.start_tick < request.end_tick);
            let conflicting = overlapping.find(|other| {
                other.endpoint == request.endpoint && other.session != request.session
            });
            ensure!(conflicting.is_none(), "a stale lease wrote: {request:?} and {conflicting:?}");
        }
        Ok(())
    }

    fn check_send_times(&self, id: DeliveryId, requests: &[&RecordedRequest]) -> CheckResult {
        if let Some(event) = self.accepted.get(&id.event) {
            let first = requests[0];
            ensure!(Some(first.at + self.max_clock_lead) >= event.deliver_at, "early: {first:?}");
            let version = event.url_versions.get(&id.endpoint).copied().unwrap_or(0);
            let old = requests.iter().find(|request| request.version < version);
            ensure!(old.is_none(), "sent to an old URL: {old:?}");
        }
        for pair in requests.windows(2) {
            if !self.precedes_process_faults(pair[1]) || self.was_repaired(id) {
                continue;
            }
            let delay = match pair[0].status {
                Some(400) if pair[0].events.len() > 1 => Duration::ZERO,
                Some(429) => RETRY_AFTER,
                _ => RETRY_DELAY,
            };
            ensure!(!pair[0].was_accepted(), "sent again with no lease lost: {pair:?}");
            let is_early = pair[1].at < pair[0].until + delay;
            ensure!(!(is_early && self.precedes_early_waits(pair[1])), "retried early: {pair:?}");
        }
        Ok(())
    }

    fn check_duplicates(&self, id: DeliveryId, requests: &[&RecordedRequest]) -> CheckResult {
        if self.endpoints[&id.endpoint].endpoint.config.mode.at_most_once {
            let resends = self.resent.get(&id).copied().unwrap_or(0);
            ensure!(requests.len() <= 1 + resends, "at most once, and sent twice: {requests:?}");
        }
        if self.was_repaired(id) {
            return Ok(());
        }
        for (index, first) in requests.iter().enumerate() {
            let is_repeated =
                requests[index + 1..].iter().any(|next| next.session == first.session);
            ensure!(
                !(is_repeated && first.was_accepted()),
                "sent again under one lease: {requests:?}"
            );
        }
        Ok(())
    }

    /// Checks concurrency, rate and order, up to the first fault that can cost a lease.
    fn check_limits(&self, endpoint_history: &EndpointHistory) -> CheckResult {
        let id = endpoint_history.endpoint.id;
        let config = &endpoint_history.endpoint.config;
        let fault_free =
            self.requests.iter().take_while(|request| self.precedes_process_faults(request));
        let requests: Vec<_> = fault_free.filter(|request| request.endpoint == id).collect();
        check_concurrency(&requests, config.max_in_flight as usize)?;
        if let Some(rate) = config.rate_limit {
            let spacing = rate.per / rate.requests - Duration::from_millis(10);
            let mut close = requests.windows(2).filter(|pair| {
                pair[1].at < pair[0].at + spacing && self.precedes_early_waits(pair[1])
            });
            let violation = close.nth(endpoint_history.reset_count);
            ensure!(violation.is_none(), "over the rate: {violation:?}");
        }
        if !config.mode.ordered || endpoint_history.reordered {
            return Ok(());
        }
        for mut requests in self.group_by_ordering_key(id)?.into_values() {
            if !config.mode.at_most_once {
                self.check_order_across_takeovers(endpoint_history, &requests)?;
            }
            requests.retain(|request| self.precedes_process_faults(request));
            check_concurrency(&requests, 1)?;
            self.check_order(&requests)?;
        }
        Ok(())
    }

    /// Returns the requests to `endpoint` by the ordering key of their events, where that is known.
    fn group_by_ordering_key(&self, endpoint: EndpointId) -> Result<RequestsByKey<'_>, String> {
        let mut groups = RequestsByKey::new();
        for request in self.requests.iter().filter(|request| request.endpoint == endpoint) {
            let events = request.events.iter().filter_map(|event| self.accepted.get(event));
            let mut keys = events.map(|event| event.ordering_key.as_deref());
            let Some(key) = keys.next() else { continue };
            ensure!(keys.all(|other| other == key), "several keys in one batch: {request:?}");
            groups.entry(key).or_default().push(request);
        }
        Ok(groups)
    }

    /// Checks that, even across takeovers, an event is sent only after each earlier event of its
    /// key has had an outcome that ends it.
    fn check_order_across_takeovers(
        &self,
        endpoint_history: &EndpointHistory,
        requests: &[&RecordedRequest],
    ) -> CheckResult {
        let policy = endpoint_history.endpoint.config.policy.as_ref();
        let max_attempts = policy.and_then(|policy| policy.max_attempts).unwrap_or(u32::MAX);
        let mut attempt_counts = BTreeMap::new();
        let mut may_have_ended = BTreeSet::new();
        let mut latest_call = 0;
        for request in requests {
            let mut first_call = None;
            for id in request.deliveries().filter(|id| !self.was_repaired(*id)) {
                let Some(event) = self.accepted.get(&id.event) else { continue };
                if event.deliver_at.is_some() {
                    continue;
                }
                let is_overtaken = event.return_tick < latest_call && !may_have_ended.contains(&id);
                ensure!(!is_overtaken, "overtaken within its key: {id}, in {request:?}");
                let attempt_count = attempt_counts.entry(id).or_insert(0);
                *attempt_count += 1;
                if matches!(request.status, Some(200 | 400 | 410)) || *attempt_count >= max_attempts
                {
                    may_have_ended.insert(id);
                }
                first_call.get_or_insert(event.call_tick);
            }
            // A batch that failed is sent again from its first member.
            latest_call = latest_call.max(first_call.unwrap_or(0));
        }
        Ok(())
    }

    /// Checks that no event of one key is sent or resent after one whose `publish` began after
    /// its own returned.
    fn check_order(&self, requests: &[&RecordedRequest]) -> CheckResult {
        let mut latest_call = 0;
        for request in requests {
            let unrepaired = request.deliveries().filter(|id| !self.was_repaired(*id));
            let events = unrepaired.filter_map(|id| self.accepted.get(&id.event));
            let events: Vec<_> = events.filter(|event| event.deliver_at.is_none()).collect();
            let in_order = events.is_sorted_by(|a, b| b.return_tick > a.call_tick);
            let is_reordered = events.iter().any(|event| event.return_tick < latest_call);
            ensure!(in_order && !is_reordered, "out of order: {request:?}");
            // A batch that failed is sent again from its first member.
            let done = if request.was_accepted() { events.len() } else { 1 };
            latest_call = events
                .iter()
                .take(done)
                .map(|request| request.call_tick)
                .fold(latest_call, u64::max);
        }
        Ok(())
    }

    /// Checks that after the last fault, delivery never stops for longer than a takeover and a wait.
    fn check_recovery_time(&self) -> CheckResult {
        let mut previous_at = self.recovered_at;
        for request in self.requests.iter().filter(|request| request.at > self.recovered_at) {
            // A resend is due at its node's time, of which the lease owner may see no other sign.
            let is_exempt = !self.max_clock_lead.is_zero()
                && request.deliveries().any(|id| self.was_repaired(id));
            // A request that hung at `recovered_at` has to time out first.
            let max_gap = TAKEOVER_TIMEOUT + MAX_PROBE_DELAY + self.scenario.get_request_timeout();
            let gap = request.at.since(previous_at);
            ensure!(gap <= max_gap || is_exempt, "stalled: for {gap:?}, until {request:?}");
            previous_at = request.at;
        }
        Ok(())
    }

    /// Checks that the quiet tenant's deliveries do not wait for other tenants' hanging requests.
    fn check_quiet_tenant(&self) -> CheckResult {
        let is_quiet = |request: &&RecordedRequest| Some(request.endpoint) == self.quiet_endpoint;
        for request in self.requests.iter().filter(is_quiet) {
            let delay = request.at.since(self.accepted[&request.events[0]].published_at);
            ensure!(delay <= MAX_QUIET_DELAY, "a quiet tenant waited: {delay:?}, for {request:?}");
        }
        Ok(())
    }

    /// Checks that the distinct payloads that each worker has in flight fit in its part of the
    /// memory budget.
    fn check_memory(&self) -> CheckResult {
        let Some(budget) = self.scenario.memory_budget else { return Ok(()) };
        let max_bytes = budget / 8 * 3;
        let mut in_flight: Vec<&RecordedRequest> = Vec::new();
        for request in &self.requests {
            in_flight.retain(|other| other.end_tick > request.start_tick);
            in_flight.push(request);
            let on_host = in_flight.iter().filter(|other| other.host == request.host);
            let sizes: BTreeMap<_, _> =
                on_host.flat_map(|other| other.events.iter().zip(&other.payload_sizes)).collect();
            let bytes: usize = sizes.into_values().sum();
            ensure!(bytes <= max_bytes, "over the memory budget: {bytes} bytes with {request:?}");
        }
        Ok(())
    }

    fn check_attempt_log(&self) -> CheckResult {
        if self.first_process_fault_tick.is_some() {
            return Ok(());
        }
        for (index, request) in self.requests.iter().enumerate() {
            let repaired = request.deliveries().any(|id| self.was_repaired(id));
            ensure!(repaired || self.saved.contains(&index), "not logged: {request:?}");
        }
        Ok(())
    }
}

fn check_concurrency(requests: &[&RecordedRequest], max_in_flight: usize) -> CheckResult {
    let mut ends = vec![];
    for request in requests {
        ends.retain(|end_tick| *end_tick > request.start_tick);
        ends.push(request.end_tick);
        let is_within_limit = ends.len() <= max_in_flight;
        ensure!(is_within_limit, "too many at once: over {max_in_flight} with {request:?}");
    }
    Ok(())
}
