//! The tenant whose latency is measured. Its client and its receiver have a runtime of their own,
//! so that they never queue behind the tasks that generate the noisy tenants' load.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use hyper::{Method, StatusCode};
use parking_lot::Mutex;
use serde_json::json;
use tokio::runtime::Handle;
use tokio::task::JoinSet;

use crate::client::{ApiClient, build_body, describe_response};
use crate::receiver::{Delivery, PAYLOAD_PREFIX, spawn_receiver};
use crate::report::{Percentiles, QuietFigures};

const PUBLISH_PATH: &str = "/app/quiet/msg?with_content=false";
/// One event in this many goes to an idle endpoint, and the others go to endpoint 0.
const IDLE_EVENT_STRIDE: usize = 10;
/// The time between two events of one idle endpoint. A worker releases an endpoint after 5 s
/// without work, so each of these events needs a new lease.
const IDLE_SECONDS: usize = 8;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Phase {
    WarmUp,
    /// Before the noisy tenants exist.
    Baseline,
    /// While the noisy tenants are active.
    Contended,
}

struct Sample {
    phase: Phase,
    started_at: Instant,
    /// `None` until the publish has returned.
    is_accepted: Option<bool>,
    publish_latency: Option<Duration>,
    delivery_latency: Option<Duration>,
}

#[derive(Default)]
struct QuietState {
    /// Indexed by the event's number.
    samples: Vec<Sample>,
    /// The first publish whose result was neither a 202 nor a 503.
    violation: Option<String>,
}

#[derive(Clone)]
pub(crate) struct QuietTenant {
    runtime: Handle,
    client: Arc<ApiClient>,
    rate: u32,
    state: Arc<Mutex<QuietState>>,
}

impl QuietTenant {
    pub(crate) fn new(runtime: Handle, client: ApiClient, rate: u32) -> Self {
        Self { runtime, client: Arc::new(client), rate, state: Arc::default() }
    }

    /// Starts the receiver, and creates the tenant and its endpoints.
    pub(crate) async fn register(&self) -> Result<()> {
        let tenant = self.clone();
        let registration = self.runtime.spawn(async move {
            let receiver_tenant = tenant.clone();
            let receiver = spawn_receiver(move |delivery| {
                receiver_tenant.record_delivery(delivery);
                std::future::ready(())
            })?;
            tenant.client.post("/app", json!({"name": "Quiet", "uid": "quiet"})).await?;
            for endpoint in 0..=tenant.count_idle_endpoints() {
                let url = format!("http://{receiver}/{endpoint}");
                let body = json!({"url": url, "channels": [format!("e{endpoint}")]});
                tenant.client.post("/app/quiet/endpoint", body).await?;
            }
            Ok(())
        });
        registration.await?
    }

    /// Publishes at the constant rate until `future` completes. No publish waits for an earlier
    /// one, so a stall cannot suppress the samples that would show it.
    pub(crate) async fn publish_during<T>(
        &self,
        phase: Phase,
        future: impl Future<Output = T>,
    ) -> T {
        let tenant = self.clone();
        let start_publishes = async move {
            let mut interval = tokio::time::interval(Duration::from_secs(1) / tenant.rate);
            loop {
                interval.tick().await;
                tokio::spawn(tenant.clone().publish(tenant.add_sample(phase)));
            }
        };
        // Dropping the set aborts the task.
        let mut task = JoinSet::<()>::new();
        task.spawn_on(start_publishes, &self.runtime);
        future.await
    }

    /// Counts the publishes in flight, and the accepted events that have not arrived.
    pub(crate) fn count_pending(&self) -> usize {
        let is_pending = |sample: &&Sample| match sample.is_accepted {
            None => true,
            Some(is_accepted) => is_accepted && sample.delivery_latency.is_none(),
        };
        self.state.lock().samples.iter().filter(is_pending).count()
    }

    /// Returns an error if a publish had an undocumented result, or if all were rejected.
    pub(crate) fn check_responses(&self) -> Result<()> {
        let QuietState { samples, violation } = &*self.state.lock();
        ensure!(violation.is_none(), "{}", violation.as_deref().unwrap_or_default());
        let is_accepted =
            |sample: &Sample| sample.phase == Phase::Contended && sample.is_accepted == Some(true);
        ensure!(samples.iter().any(is_accepted), "every publish of the quiet tenant was rejected");
        Ok(())
    }

    pub(crate) fn compute_figures(&self, phase: Phase) -> QuietFigures {
        let state = self.state.lock();
        let samples = || state.samples.iter().filter(|sample| sample.phase == phase);
        QuietFigures {
            publish: Percentiles::compute(samples().map(|sample| sample.publish_latency)),
            delivery: Percentiles::compute(samples().map(|sample| sample.delivery_latency)),
            event_count: samples().count(),
            unaccepted_count: samples().filter(|sample| sample.is_accepted == Some(false)).count(),
        }
    }

    fn count_idle_endpoints(&self) -> usize {
        (self.rate as usize * IDLE_SECONDS).div_ceil(IDLE_EVENT_STRIDE)
    }

    fn select_endpoint(&self, event: usize) -> usize {
        if event.is_multiple_of(IDLE_EVENT_STRIDE) {
            1 + (event / IDLE_EVENT_STRIDE) % self.count_idle_endpoints()
        } else {
            0
        }
    }

    /// Adds the sample of a new event, and returns the event's number.
    fn add_sample(&self, phase: Phase) -> usize {
        let samples = &mut self.state.lock().samples;
        samples.push(Sample {
            phase,
            started_at: Instant::now(),
            is_accepted: None,
            publish_latency: None,
            delivery_latency: None,
        });
        samples.len() - 1
    }

    async fn publish(self, event: usize) {
        let channel = format!("e{}", self.select_endpoint(event));
        let payload = format!(r#"{PAYLOAD_PREFIX}{event},"filler":"{}"}}"#, "x".repeat(1000));
        let body = format!(
            r#"{{"eventType":"quiet.event","channels":["{channel}"],"payload":{payload}}}"#
        );
        let response = self.client.send(Method::POST, PUBLISH_PATH, build_body(body)).await;
        let result = response.and_then(|response| match response.status() {
            StatusCode::ACCEPTED => Ok(true),
            StatusCode::SERVICE_UNAVAILABLE => Ok(false),
            _ => Err(anyhow::Error::msg(describe_response(PUBLISH_PATH, &response))),
        });

        let mut state = self.state.lock();
        let is_accepted = result.unwrap_or_else(|error| {
            state.violation.get_or_insert(format!("{error:#}"));
            false
        });
        let sample = &mut state.samples[event];
        sample.is_accepted = Some(is_accepted);
        if is_accepted {
            sample.publish_latency = Some(sample.started_at.elapsed());
        }
    }

    fn record_delivery(&self, Delivery { event, endpoint }: Delivery) {
        if endpoint == self.select_endpoint(event)
            && let Some(sample) = self.state.lock().samples.get_mut(event)
        {
            sample.delivery_latency.get_or_insert(sample.started_at.elapsed());
        }
    }
}
