//! A receiver on loopback that verifies each request and records it in the tracker.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use anyhow::{Context, Result, ensure};
use hooks_test_support::receiver::{ReceivedRequest, spawn_http_server};
use hooks_verify::{Scheme, Verifier};
use hyper::StatusCode;
use parking_lot::Mutex;
use serde::Deserialize;

use crate::load::build_padding;
use crate::tracker::{DeliveryTracker, EndpointMode};

pub(crate) const SECRET: &str = "whsec_Y2hhb3MtY2hhb3MtY2hhb3MtY2hhb3Mh";
/// The path that never responds. All other paths are `/<tenant>/<mode>`.
pub(crate) const HANGING_PATH: &str = "/hangs";
const TIMESTAMP_TOLERANCE: Duration = Duration::from_mins(5);

#[derive(Deserialize)]
struct Payload<'a> {
    event: usize,
    filler: &'a str,
}

struct RequestHandler {
    tracker: Arc<Mutex<DeliveryTracker>>,
    verifier: Verifier,
    delay: Duration,
}

/// Starts a receiver that waits for `delay` before each response, and returns its address.
pub(crate) fn start_receiver(
    tracker: Arc<Mutex<DeliveryTracker>>,
    delay: Duration,
    max_clock_offset: Duration,
) -> Result<SocketAddr> {
    let verifier = Verifier::new(Scheme::standard(), [SECRET])?
        .tolerance(TIMESTAMP_TOLERANCE + max_clock_offset);
    let handler = Arc::new(RequestHandler { tracker, verifier, delay });
    Ok(spawn_http_server(move |request| handler.clone().respond(request))?)
}

impl RequestHandler {
    async fn respond(self: Arc<Self>, request: ReceivedRequest) -> StatusCode {
        if request.uri.path() == HANGING_PATH {
            return std::future::pending().await;
        }
        let status = self.record_request(&request).unwrap_or_else(|error| {
            self.tracker
                .lock()
                .record_violation(format!("invalid request to {}: {error:#}", request.uri));
            StatusCode::BAD_REQUEST
        });
        if !self.delay.is_zero() {
            tokio::time::sleep(self.delay).await;
        }
        status
    }

    fn record_request(&self, request: &ReceivedRequest) -> Result<StatusCode> {
        let now = UNIX_EPOCH.elapsed()?.as_secs().try_into()?;
        let body = self.verifier.verify(&request.headers, &request.body, now)?;
        let id = request.headers.get("webhook-id").context("no webhook-id header")?.to_str()?;
        let (tenant, name) = request.uri.path()[1..].split_once('/').context("unknown path")?;
        let mode = EndpointMode::ALL
            .into_iter()
            .find(|mode| mode.name() == name)
            .context("unknown path")?;
        let payloads: Vec<Payload<'_>> = match mode {
            EndpointMode::Batched => serde_json::from_slice(&body)?,
            _ => vec![serde_json::from_slice(&body)?],
        };
        for Payload { event, filler: found } in payloads {
            ensure!(found == build_padding(event), "the payload of event {event} has changed");
            let mut tracker = self.tracker.lock();
            if tracker.should_fail_request(event, mode) {
                return Ok(StatusCode::INTERNAL_SERVER_ERROR);
            }
            tracker.record_arrival(event, tenant.parse()?, mode, id);
        }
        Ok(StatusCode::NO_CONTENT)
    }
}
