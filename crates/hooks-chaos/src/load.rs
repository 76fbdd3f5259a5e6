//! Publishers that retry each message under one idempotency key until it is accepted, as the SDKs
//! do.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use bytes::Bytes;
use hyper::StatusCode;
use parking_lot::Mutex;
use serde::Deserialize;
use tokio::task::JoinSet;
use tokio::time::{MissedTickBehavior, interval_at, sleep};

use crate::api::ApiClient;
use crate::tracker::DeliveryTracker;

/// The parameters of a load.
#[derive(Clone, Copy)]
pub(crate) struct TrafficConfig {
    /// Events per second, or `None` for as many as the server accepts.
    pub(crate) rate: Option<u32>,
    pub(crate) publishers: u16,
    pub(crate) tenants: u16,
    /// If set, all events go to one tenant at a time for this long, so that leases keep changing.
    pub(crate) tenant_period: Option<Duration>,
    /// Whether a delayed publisher sends faster until it is back on schedule.
    pub(crate) catches_up: bool,
    /// The timeout of a publish request.
    pub(crate) request_timeout: Duration,
    /// The receiver's delay before each response.
    pub(crate) delay: Duration,
}

/// Builds the padding that makes `event` about 1 KiB, and lets the receiver detect corruption.
pub(crate) fn build_padding(event: usize) -> String {
    format!("{event:016x}").repeat(62)
}

/// The running publisher tasks.
pub(crate) struct LoadGenerator {
    stopping: Arc<AtomicBool>,
    publishers: JoinSet<()>,
}

impl LoadGenerator {
    pub(crate) fn start(
        api: &Arc<ApiClient>,
        tracker: &Arc<Mutex<DeliveryTracker>>,
        traffic: TrafficConfig,
    ) -> Self {
        let stopping = Arc::<AtomicBool>::default();
        let publishers = (0..traffic.publishers).map(|publisher_index| {
            let api = api.clone();
            let tracker = tracker.clone();
            Publisher { api, tracker, traffic, publisher_index }.run(stopping.clone())
        });
        Self { publishers: publishers.collect(), stopping }
    }

    /// Stops new events, and returns whether every started event has been accepted.
    pub(crate) fn stop(&mut self) -> bool {
        self.stopping.store(true, Ordering::Relaxed);
        while self.publishers.try_join_next().is_some() {}
        self.publishers.is_empty()
    }
}

struct Publisher {
    api: Arc<ApiClient>,
    tracker: Arc<Mutex<DeliveryTracker>>,
    traffic: TrafficConfig,
    publisher_index: u16,
}

/// The fields of a publish response that are checked: the message id or the error code.
#[derive(Default, Deserialize)]
#[serde(default)]
struct PublishResponse {
    id: String,
    code: String,
}

impl Publisher {
    async fn run(self, stopping: Arc<AtomicBool>) {
        let TrafficConfig { rate, publishers, tenants, tenant_period, catches_up, .. } =
            self.traffic;
        let started_at = Instant::now();
        let mut interval = rate.map(|rate| {
            let gap = Duration::from_secs(1) / rate;
            interval_at(
                (started_at + gap * self.publisher_index.into()).into(),
                gap * publishers.into(),
            )
        });
        if !catches_up && let Some(interval) = &mut interval {
            interval.set_missed_tick_behavior(MissedTickBehavior::Skip);
        }
        while !stopping.load(Ordering::Relaxed) {
            if let Some(interval) = &mut interval {
                interval.tick().await;
            }
            let get_period_index =
                |tenant_period| started_at.elapsed().div_duration_f64(tenant_period) as u32;
            let tenant = tenant_period.map_or_else(|| fastrand::u32(..), get_period_index)
                % u32::from(tenants);
            self.publish(tenant as u16).await;
        }
    }

    async fn publish(&self, tenant: u16) {
        let event = self.tracker.lock().add_event(self.publisher_index, tenant);
        let payload = format!(r#"{{"event":{event},"filler":"{}"}}"#, build_padding(event));
        let body = format!(r#"{{"eventType":"a.b","eventId":"e{event}","payload":{payload}}}"#);
        let route = format!("POST /app/t{tenant}/msg");
        let body = Bytes::from(body);
        let key = format!("{:x}", fastrand::u128(..));
        loop {
            let response =
                self.api.send(&route, &key, body.clone(), self.traffic.request_timeout).await;
            if self.record_response(event, response.ok()) {
                return;
            }
            sleep(Duration::from_millis(fastrand::u64(20..200))).await;
        }
    }

    /// Records the `response` to a publish of `event`, and returns whether it is final.
    fn record_response(&self, event: usize, response: Option<(StatusCode, Bytes)>) -> bool {
        let Some((status, body)) = response else {
            self.tracker.lock().no_response_count += 1;
            return false;
        };
        let PublishResponse { id, code } = serde_json::from_slice(&body).unwrap_or_default();
        let mut tracker = self.tracker.lock();
        match status {
            StatusCode::ACCEPTED => tracker.record_accepted(event, &id),
            StatusCode::SERVICE_UNAVAILABLE if code == "unavailable" => tracker.rejected_count += 1,
            _ => tracker.record_violation(format!("event {event} got status {status}: {body:?}")),
        }
        status != StatusCode::SERVICE_UNAVAILABLE
    }
}
