//! The application's calls. Each runs in its own task, and so races with the others.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use hooks_dispatch::{
    Breaker, DeliveryId, Dispatcher, EndpointConfig, EndpointId, Event, Jitter, Policy, Rate,
    Repair, Schedule, Timestamp,
};

use crate::history::{AcceptedEvent, SharedHistory};
use crate::network::{format_url, parse_url_version};
use crate::scenario::PAYLOAD_LIMIT;

pub(crate) const RETRY_DELAY: Duration = Duration::from_secs(2);
/// The `unavailable_after` of every endpoint. It is longer than the faults of a run last, so only
/// a 410 or a clock step makes an endpoint unavailable, and short enough that the run outlasts the
/// hold.
pub(crate) const HOLD_PERIOD: Duration = Duration::from_secs(300);
/// The longest delay between the probes of an open breaker, and the longest wait of any kind.
pub(crate) const MAX_PROBE_DELAY: Duration = Duration::from_secs(10);

const ORDERING_KEYS: [Option<&str>; 4] = [None, None, Some("a"), Some("b")];

pub(crate) fn draw_endpoint(random: &mut fastrand::Rng) -> EndpointConfig {
    let mut policy = if random.bool() { Policy::default() } else { Policy::standard() };
    policy.schedule = Schedule::Table(vec![RETRY_DELAY]);
    (policy.jitter, policy.max_attempts) = (Jitter::None, Some(random.u32(1..6)));
    policy.breaker = Some(Breaker { longest_probe: MAX_PROBE_DELAY, ..Breaker::default() });
    policy.unavailable_after = Some(HOLD_PERIOD);
    let config = EndpointConfig::new(format_url(0)).expect("a good URL");
    let mut config = config.policy(policy).max_in_flight([1, 3, 128][random.usize(..3)]);
    config.mode.at_most_once = random.u8(..3) == 0;
    config.mode.batched = random.u8(..3) == 0;
    config.mode.ordered = random.u8(..3) == 0;
    config.rate_limit = (random.u8(..5) == 0).then(|| Rate::per_second(2));
    config
}

/// Creates an event whose payload is a JSON string of `payload_bytes` bytes, with its quotes.
pub(crate) fn create_event(payload_bytes: usize) -> Event {
    Event::new("order.paid", format!("\"{}\"", "x".repeat(payload_bytes - 2)))
}

/// The context of one application call: its node's dispatcher and its target endpoint.
pub(crate) struct ApplicationCall<'a> {
    pub(crate) tenant: Dispatcher,
    pub(crate) endpoint: EndpointId,
    pub(crate) history: SharedHistory,
    pub(crate) random: &'a mut fastrand::Rng,
}

impl ApplicationCall<'_> {
    pub(crate) fn publish_events(self, now: Timestamp) {
        let has_large_payloads = self.history.lock().scenario.memory_budget.is_some();
        let random = &mut *self.random;
        let sizes = [2, 2, PAYLOAD_LIMIT, random.usize(2..PAYLOAD_LIMIT)];
        let size = if has_large_payloads { sizes[random.usize(..sizes.len())] } else { 2 };
        let mut event = create_event(size);
        let later = Duration::from_millis(random.u64(..8000));
        event.deliver_at = (random.u8(..8) == 0).then(|| now + later);
        event.ordering_key = ORDERING_KEYS[random.usize(..ORDERING_KEYS.len())].map(String::from);
        let count = if random.u8(..40) == 0 { 50 } else { random.usize(1..=2) };
        self.publish_copies(event, count, now);
    }

    pub(crate) fn publish_copies(self, event: Event, count: usize, now: Timestamp) {
        let Self { tenant, endpoint, history, .. } = self;
        let deliver_at = event.deliver_at;
        let ordering_key = event.ordering_key.clone();
        tokio::spawn(async move {
            let (call_tick, url_versions) = {
                let history = &mut *history.lock();
                let owner = history.endpoint_mut(endpoint).endpoint.tenant;
                let owned = history
                    .endpoints
                    .iter()
                    .filter(|(_, endpoint_history)| endpoint_history.endpoint.tenant == owner);
                let url_versions: BTreeMap<_, _> =
                    owned.map(|(id, endpoint_history)| (*id, endpoint_history.version)).collect();
                (history.next_tick(), Arc::new(url_versions))
            };
            for published in tenant.publish_all(vec![event; count]).await.into_iter().flatten() {
                let history = &mut *history.lock();
                let url_versions = url_versions.clone();
                let endpoints = published.endpoints;
                let return_tick = history.next_tick();
                let accepted = AcceptedEvent {
                    endpoints,
                    url_versions,
                    deliver_at,
                    ordering_key: ordering_key.clone(),
                    published_at: now,
                    call_tick,
                    return_tick,
                };
                history.record_trace(("published", published.id, call_tick));
                history.accepted.insert(published.id, accepted);
            }
        });
    }

    pub(crate) fn change_endpoint(self) {
        let Self { tenant, endpoint: id, history: shared, random } = self;
        let mut history = shared.lock();
        let choice = random.u8(..40);
        history.record_trace(("change", choice));
        let endpoint_history = history.endpoint_mut(id);
        match choice {
            0 => {
                endpoint_history.removed = true;
                tokio::spawn(async move { tenant.remove_endpoint(id).await });
            }
            1..8 => {
                endpoint_history.disabled = true;
                tokio::spawn(async move { tenant.disable_endpoint(id).await });
            }
            8..18 => {
                endpoint_history.reset_count += 1;
                tokio::spawn(async move { tenant.enable_endpoint(id).await });
            }
            18..20 => {
                endpoint_history.reset_count += 1;
                tokio::spawn(async move { tenant.reset_breaker(id).await });
            }
            20..26 => {
                endpoint_history.reset_count += 1;
                tokio::spawn(change_url(tenant, id, shared.clone()));
            }
            26..30 => {
                let toggles_ordering = random.bool();
                endpoint_history.reordered |= toggles_ordering;
                let toggle_mode = move |config: &mut EndpointConfig| {
                    config.mode.ordered ^= toggles_ordering;
                    config.mode.batched ^= !toggles_ordering;
                    Ok(())
                };
                tokio::spawn(async move { tenant.update_endpoint(id, toggle_mode).await });
            }
            _ => drop(tokio::spawn(async move { tenant.rotate_secret(id).await })),
        }
    }

    pub(crate) fn repair(self) {
        let Self { tenant, endpoint, history, random } = self;
        let history = &mut *history.lock();
        let event = history.accepted.keys().nth(random.usize(..=history.accepted.len())).copied();
        match (random.u8(..20), event) {
            (0, _) => {
                history.endpoint_mut(endpoint).cancelled = true;
                tokio::spawn(async move { tenant.repair(endpoint, Repair::cancel()).await });
            }
            (1..3, _) | (_, None) => {
                history.endpoint_mut(endpoint).replayed = true;
                tokio::spawn(async move { tenant.repair(endpoint, Repair::replay_failed()).await });
            }
            (3..5, Some(event)) => {
                history.erased.insert(event);
                tokio::spawn(async move { tenant.erase_payload(event).await });
            }
            (_, Some(event)) => {
                let id = DeliveryId { event, endpoint };
                *history.resent.entry(id).or_default() += 1;
                tokio::spawn(async move { tenant.resend(id).await });
            }
        }
    }

    pub(crate) fn prune(self) {
        let tenant = self.tenant;
        tokio::spawn(async move { tenant.prune(tenant.now()).await });
    }
}

/// Changes the endpoint's URL to the next version.
async fn change_url(tenant: Dispatcher, id: EndpointId, history: SharedHistory) {
    let update = tenant.update_endpoint(id, |config| {
        config.url = format_url(parse_url_version(config.url.uri().path()) + 1).parse()?;
        Ok(())
    });
    if let Ok(endpoint) = update.await {
        let mut history = history.lock();
        let endpoint_history = history.endpoint_mut(id);
        endpoint_history.version =
            endpoint_history.version.max(parse_url_version(endpoint.config.url.uri().path()));
    }
}
