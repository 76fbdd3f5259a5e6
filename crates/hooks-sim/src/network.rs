//! A worker's transport, which simulates receivers that fail, hang and recover.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use async_trait::async_trait;
use hooks_dispatch::{
    Clock, DeliveryId, EndpointId, FailureKind, Outcome, Request, Response, StatusCode, Transport,
};

use crate::history::{ReceiverBehavior, RecordedRequest};
use crate::host::Host;

/// The `Retry-After` of every 429. It is longer than the retry schedule's delay.
pub(crate) const RETRY_AFTER: Duration = Duration::from_secs(4);

pub(crate) struct SimulatedTransport(pub(crate) Arc<Host>);

impl SimulatedTransport {
    fn draw_result(
        &self,
        endpoint: EndpointId,
        timeout: Duration,
    ) -> (Result<u16, FailureKind>, Duration) {
        use FailureKind::{Connect, Local, Protocol, Timeout};
        let random = &mut *self.0.random.lock();
        let result = match self.0.shared_state.history.lock().endpoint_mut(endpoint).behavior {
            ReceiverBehavior::Healthy => {
                return (Ok(200), Duration::from_millis(random.u64(..2) * 50));
            }
            ReceiverBehavior::Hanging => return (Err(Timeout), timeout),
            ReceiverBehavior::Slow => Ok(200),
            ReceiverBehavior::Down => Err(Connect),
            ReceiverBehavior::Flaky => {
                let results =
                    [Ok(200), Ok(400), Ok(429), Ok(500), Ok(503), Err(Protocol), Err(Local)];
                if random.u8(..100) == 0 { Ok(410) } else { results[random.usize(..results.len())] }
            }
        };
        (result, Duration::from_millis(random.u64(..1500)))
    }
}

#[async_trait]
impl Transport for SimulatedTransport {
    async fn send(&self, request: Request) -> Outcome {
        let header = |name| request.headers.get(name).and_then(|value| value.to_str().ok());
        let list = header("webhook-batch").or(header("webhook-delivery")).unwrap_or_default();
        let parse_id = |member: &str| member.split(':').next()?.parse::<DeliveryId>().ok();
        let ids: Vec<_> =
            list.split(',').map(|member| parse_id(member).expect("a delivery id")).collect();
        let (result, delay) = self.draw_result(ids[0].endpoint, request.timeout);
        if result == Err(FailureKind::Local) {
            return Outcome::failed(FailureKind::Local, "no file descriptors");
        }
        let in_flight = InFlightGuard::begin(&self.0, &ids, &request, result.ok());
        self.0.sleep(delay).await;
        let index = in_flight.index.to_string();
        match result {
            Err(kind) => Outcome::failed(kind, index),
            Ok(status) => Outcome::Answered(Response {
                status: StatusCode::from_u16(status).expect("three digits"),
                retry_after: (status == 429).then(|| RETRY_AFTER.as_secs().to_string()),
                // Not in the body, which is erased with the payload.
                location: Some(index),
                body: Default::default(),
            }),
        }
    }
}

pub(crate) fn format_url(version: u32) -> String {
    format!("https://receiver.example/{version}")
}

pub(crate) fn parse_url_version(path: &str) -> u32 {
    path[1..].parse().expect("the path is a number")
}

/// The size of each payload in `body`, which is one JSON string or an array of them.
fn parse_payload_sizes(body: &[u8]) -> Vec<usize> {
    let text = str::from_utf8(body).expect("the body is JSON");
    text.trim_matches(['[', ']']).split(',').map(str::len).collect()
}

/// Records the end of a request when dropped, also if the request is aborted.
struct InFlightGuard<'a> {
    host: &'a Host,
    index: usize,
}

impl<'a> InFlightGuard<'a> {
    fn begin(host: &'a Host, ids: &[DeliveryId], request: &Request, status: Option<u16>) -> Self {
        let history = &mut *host.shared_state.history.lock();
        let at = host.shared_state.true_clock.now();
        let request = RecordedRequest {
            endpoint: ids[0].endpoint,
            events: ids.iter().map(|id| id.event).collect(),
            payload_sizes: parse_payload_sizes(&request.body),
            version: parse_url_version(request.uri.path()),
            host: host.name,
            session: host.session.load(Ordering::Relaxed),
            at,
            until: at,
            start_tick: history.next_tick(),
            end_tick: u64::MAX,
            status,
        };
        history.endpoint_mut(request.endpoint).gone |= status == Some(410);
        history.record_trace(&request);
        history.requests.push(request);
        Self { host, index: history.requests.len() - 1 }
    }
}

impl Drop for InFlightGuard<'_> {
    fn drop(&mut self) {
        let history = &mut *self.host.shared_state.history.lock();
        history.requests[self.index].end_tick = history.next_tick();
        history.requests[self.index].until = self.host.shared_state.true_clock.now();
    }
}
