//! The API calls of the noisy tenants, their receiver, and the deliveries that they are owed.

use std::collections::HashSet;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use bytes::{Buf, Bytes};
use hyper::header::RETRY_AFTER;
use hyper::{Method, StatusCode};
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::json;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use crate::client::{ApiClient, RequestBody, build_body, describe_response};
use crate::receiver::{Delivery, PAYLOAD_PREFIX, spawn_receiver};
use crate::report::NoisyFigures;

pub(crate) const EVENT_TYPE: &str = "noisy.event";
/// A receiver delay that is longer than any run.
pub(crate) const HANG: Duration = Duration::from_hours(1);
const DOCUMENTED_REJECTIONS: [StatusCode; 3] = [
    StatusCode::UNPROCESSABLE_ENTITY,
    StatusCode::TOO_MANY_REQUESTS,
    StatusCode::SERVICE_UNAVAILABLE,
];
/// A noisy client ignores `Retry-After`. This delay only bounds its request rate.
const DELAY_AFTER_REJECTION: Duration = Duration::from_millis(50);

/// The endpoints that an event is for.
#[derive(Clone, Copy)]
pub(crate) enum Recipients {
    /// Every endpoint of the tenant with this index.
    Tenant(usize),
    /// The endpoint with this number.
    Endpoint(usize),
}

/// The type and the payload of any number of events, which differ only in their numbers.
pub(crate) struct EventTemplate {
    event_type: String,
    /// The payload's fields after the event's number, and the closing braces of the message.
    suffix: Bytes,
}

impl EventTemplate {
    /// `fields` are one or more members of a JSON object, without its braces.
    pub(crate) fn new(event_type: &str, fields: &str) -> Self {
        Self { event_type: event_type.to_owned(), suffix: format!("{fields}}}}}").into() }
    }

    /// Creates a template whose payloads are incompressible and just under `payload_bytes` long.
    pub(crate) fn with_size(payload_bytes: usize) -> Self {
        Self::new(EVENT_TYPE, &format!(r#""filler":"{}""#, generate_text(payload_bytes - 48)))
    }

    fn format_prefix(&self, event: usize, recipients: Recipients) -> String {
        let event_type = &self.event_type;
        let channel = match recipients {
            Recipients::Tenant(_) => "all".to_owned(),
            Recipients::Endpoint(endpoint) => format!("e{endpoint}"),
        };
        let payload = format!("{PAYLOAD_PREFIX}{event},");
        format!(r#"{{"eventType":"{event_type}","channels":["{channel}"],"payload":{payload}"#)
    }
}

/// Generates `length` random alphanumeric characters.
pub(crate) fn generate_text(length: usize) -> String {
    let mut random = fastrand::Rng::new();
    (0..length).map(|_| random.alphanumeric()).collect()
}

/// Matches the deliveries of accepted events with those that arrived, in either order.
#[derive(Default)]
struct DeliveryTracker {
    pending: HashSet<Delivery>,
    /// Arrivals that precede the response to their publish, and duplicates.
    unmatched: HashSet<Delivery>,
}

impl DeliveryTracker {
    fn expect_delivery(&mut self, delivery: Delivery) {
        if !self.unmatched.remove(&delivery) {
            self.pending.insert(delivery);
        }
    }

    fn record_arrival(&mut self, delivery: Delivery) {
        if !self.pending.remove(&delivery) {
            self.unmatched.insert(delivery);
        }
    }
}

#[derive(Default)]
struct NoisyState {
    /// The numbers of each tenant's registered endpoints.
    endpoints_by_tenant: Vec<Vec<usize>>,
    deliveries: DeliveryTracker,
    figures: NoisyFigures,
}

#[derive(Deserialize)]
struct BatchResponse {
    data: Vec<MessageResult>,
}

#[derive(Deserialize)]
struct MessageResult {
    status: u16,
}

/// Tenants `noisy0`, `noisy1` and so on. Endpoint `n` belongs to tenant `n` modulo their number.
pub(crate) struct NoisyTenants {
    pub(crate) admin_client: ApiClient,
    receiver: SocketAddr,
    receiver_delay: watch::Sender<Duration>,
    next_event: AtomicUsize,
    state: Arc<Mutex<NoisyState>>,
}

impl NoisyTenants {
    /// Starts the receiver on the current runtime. No tenant exists yet.
    pub(crate) fn start(admin_client: ApiClient) -> Result<Self> {
        let state = Arc::<Mutex<NoisyState>>::default();
        let (receiver_delay, delay_updates) = watch::channel(Duration::ZERO);
        let receiver_state = state.clone();
        let receiver = spawn_receiver(move |delivery| {
            receive_delivery(delivery, delay_updates.clone(), receiver_state.clone())
        })?;
        Ok(Self { admin_client, receiver, receiver_delay, next_event: AtomicUsize::new(0), state })
    }

    /// Sets the time that the receiver waits before it responds. Zero also releases the requests
    /// that are waiting.
    pub(crate) fn set_receiver_delay(&self, delay: Duration) {
        self.receiver_delay.send_replace(delay);
    }

    pub(crate) async fn create_tenants(&self, count: usize) -> Result<()> {
        for tenant in 0..count {
            let body = json!({"name": "Noisy", "uid": format!("noisy{tenant}")});
            self.admin_client.post("/app", body).await?;
        }
        self.state.lock().endpoints_by_tenant = vec![Vec::new(); count];
        Ok(())
    }

    pub(crate) fn count_tenants(&self) -> usize {
        self.state.lock().endpoints_by_tenant.len()
    }

    /// Registers `endpoint` with `event_types`, a JSON array or `null`. Returns whether the server
    /// accepted it.
    pub(crate) async fn register_endpoint(
        &self,
        endpoint: usize,
        event_types: &str,
    ) -> Result<bool> {
        let tenant = self.get_tenant(Recipients::Endpoint(endpoint));
        let url = format!("http://{}/{endpoint}", self.receiver);
        let body = format!(
            r#"{{"url":"{url}","channels":["all","e{endpoint}"],"eventTypes":{event_types}}}"#
        );
        let path = format!("/app/noisy{tenant}/endpoint");
        let is_accepted = self.post(&path, build_body(body)).await?.is_some();
        if is_accepted {
            self.state.lock().endpoints_by_tenant[tenant].push(endpoint);
        }
        Ok(is_accepted)
    }

    /// Publishes one event, and returns whether the server accepted it.
    pub(crate) async fn publish(
        &self,
        recipients: Recipients,
        template: &EventTemplate,
    ) -> Result<bool> {
        let event = self.next_event.fetch_add(1, Ordering::Relaxed);
        let prefix = Bytes::from(template.format_prefix(event, recipients));
        let path = format!("/app/noisy{}/msg?with_content=false", self.get_tenant(recipients));
        let is_accepted = self.post(&path, prefix.chain(template.suffix.clone())).await?.is_some();
        if is_accepted {
            self.record_accepted_event(event, recipients);
        }
        Ok(is_accepted)
    }

    /// Publishes `count` events of `tenant` in one request.
    pub(crate) async fn publish_batch(
        &self,
        tenant: usize,
        count: usize,
        template: &EventTemplate,
    ) -> Result<()> {
        let recipients = Recipients::Tenant(tenant);
        let first_event = self.next_event.fetch_add(count, Ordering::Relaxed);
        let events = first_event..first_event + count;
        let suffix = str::from_utf8(&template.suffix)?;
        let messages: Vec<_> = events
            .clone()
            .map(|event| template.format_prefix(event, recipients) + suffix)
            .collect();
        let body = build_body(format!(r#"{{"messages":[{}]}}"#, messages.join(",")));
        let path = format!("/app/noisy{tenant}/msg/batch/create");
        let Some(response) = self.post(&path, body).await? else { return Ok(()) };

        let results = serde_json::from_slice::<BatchResponse>(&response)?.data;
        ensure!(results.len() == count, "{path} returned {} results of {count}", results.len());
        for (event, result) in events.zip(results) {
            let status = StatusCode::from_u16(result.status)?;
            if status == StatusCode::ACCEPTED {
                self.record_accepted_event(event, recipients);
            } else {
                ensure!(DOCUMENTED_REJECTIONS.contains(&status), "{path} has a result {status}");
                self.state.lock().figures.count_status(status);
            }
        }
        Ok(())
    }

    /// Like [`call`](Self::call), for a POST with the admin token.
    pub(crate) async fn post(&self, path: &str, body: RequestBody) -> Result<Option<Vec<u8>>> {
        self.call(&self.admin_client, Method::POST, path, body).await
    }

    /// Sends one request and counts its status. Returns the body of a 2xx response, `None` for a
    /// documented rejection, and an error for any other result.
    pub(crate) async fn call(
        &self,
        client: &ApiClient,
        method: Method,
        path: &str,
        body: RequestBody,
    ) -> Result<Option<Vec<u8>>> {
        let started_at = Instant::now();
        let response = client.send(method, path, body).await?;
        let status = response.status();
        self.state.lock().figures.record_call(status, started_at.elapsed());
        if status.is_success() {
            return Ok(Some(response.into_body()));
        }
        ensure!(DOCUMENTED_REJECTIONS.contains(&status), "{}", describe_response(path, &response));
        ensure!(
            status != StatusCode::TOO_MANY_REQUESTS || response.headers().contains_key(RETRY_AFTER),
            "{path} returned {status} without Retry-After"
        );
        sleep(DELAY_AFTER_REJECTION).await;
        Ok(None)
    }

    /// Counts the deliveries of accepted events to which the receiver has not yet responded.
    pub(crate) fn count_pending(&self) -> usize {
        self.state.lock().deliveries.pending.len()
    }

    /// Returns the figures since the previous call, and resets them.
    pub(crate) fn take_figures(&self) -> NoisyFigures {
        std::mem::take(&mut self.state.lock().figures)
    }

    fn get_tenant(&self, recipients: Recipients) -> usize {
        match recipients {
            Recipients::Tenant(tenant) => tenant,
            Recipients::Endpoint(endpoint) => endpoint % self.count_tenants(),
        }
    }

    fn record_accepted_event(&self, event: usize, recipients: Recipients) {
        let tenant = self.get_tenant(recipients);
        let NoisyState { endpoints_by_tenant, deliveries, figures } = &mut *self.state.lock();
        figures.accepted_count += 1;
        for &endpoint in &endpoints_by_tenant[tenant] {
            if !matches!(recipients, Recipients::Endpoint(recipient) if recipient != endpoint) {
                deliveries.expect_delivery(Delivery { event, endpoint });
            }
        }
    }
}

/// Records `delivery` after the receiver's delay. If the server closes the connection first, hyper
/// drops this future, and the delivery stays pending until a retry.
async fn receive_delivery(
    delivery: Delivery,
    mut delay_updates: watch::Receiver<Duration>,
    state: Arc<Mutex<NoisyState>>,
) {
    let delay = *delay_updates.borrow();
    if !delay.is_zero() {
        timeout(delay, delay_updates.wait_for(Duration::is_zero)).await.ok();
    }
    let mut state = state.lock();
    state.deliveries.record_arrival(delivery);
    state.figures.delivered_count += 1;
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_delivery_is_pending_until_it_arrives_at_its_own_endpoint() {
        let [early, late, lost] = [0, 1, 2].map(|endpoint| Delivery { event: 7, endpoint });
        let mut tracker = DeliveryTracker::default();
        tracker.record_arrival(early);
        for delivery in [early, late, lost] {
            tracker.expect_delivery(delivery);
        }
        // A duplicate does not make up for the lost delivery.
        tracker.record_arrival(late);
        tracker.record_arrival(late);
        assert_eq!(tracker.pending, HashSet::from([lost]));
    }
}
