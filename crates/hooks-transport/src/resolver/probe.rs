//! Tests whether the resolver works, independently of any receiver's name.
//!
//! A broken domain and a broken resolver look alike: SERVFAIL, or no response. The probe queries a
//! random name, because a resolver that has lost its upstream still responds from its cache.
//! Records, NODATA and NXDOMAIN all count as success.

use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::time::Duration;

use hickory_resolver::proto::ProtoError;
use hickory_resolver::proto::rr::Name;
use tokio::sync::{Mutex, watch};
use tokio::time::{Instant, sleep_until, timeout};

use super::client::DnsClient;
use super::config::parse_name;
use crate::{BuildError, SendError};

/// Bounds the rate of probes, however many lookups fail.
const MIN_PROBE_INTERVAL: Duration = Duration::from_millis(250);
const PROBE_TIMEOUT: Duration = Duration::from_secs(3);

pub(super) struct ResolverProbe {
    domain: Name,
    /// Locked while a probe is scheduled or running, so that concurrent lookups share it.
    in_flight: Arc<Mutex<()>>,
    state: watch::Sender<ProbeState>,
}

#[derive(Default)]
struct ProbeState {
    /// When the latest completed probe started.
    started_at: Option<Instant>,
    /// The error of the latest completed probe, if it failed.
    error: Option<String>,
    /// When a probe last succeeded directly after one that failed.
    recovered_at: Option<Instant>,
}

impl ProbeState {
    fn has_result_since(&self, instant: Instant) -> bool {
        self.started_at.is_some_and(|started_at| started_at >= instant)
    }
}

impl ResolverProbe {
    pub(super) fn new(domain: &str) -> Result<Self, BuildError> {
        let to_build_error = |error: ProtoError| BuildError::InvalidProbeDomain(error.into());
        // hickory's parser converts an international name, and rejects a name with an underscore.
        let mut domain = match parse_name(domain) {
            Some(name) if domain.contains('_') => name,
            _ => Name::from_utf8(domain).map_err(to_build_error)?,
        };
        domain.set_fqdn(true);
        generate_name(&domain).map_err(to_build_error)?;
        Ok(Self { domain, in_flight: Arc::default(), state: watch::Sender::default() })
    }

    /// Waits for the result of a probe that started at or after `lookup_started_at`. An earlier
    /// success would attribute the first failures of an outage to receivers.
    pub(super) async fn wait_for_result(
        self: &Arc<Self>,
        client: &Arc<DnsClient>,
        lookup_started_at: Instant,
    ) {
        let mut updates = self.state.subscribe();
        let has_result = |state: &ProbeState| state.has_result_since(lookup_started_at);
        tokio::select! {
            biased;
            () = async { drop(updates.wait_for(has_result).await) } => return,
            in_flight = self.in_flight.clone().lock_owned() => {
                // A task, so that the result is recorded even if this request's deadline passes.
                let probe = self.clone();
                let client = client.clone();
                tokio::spawn(async move {
                    probe.run_unless_current(&client, lookup_started_at).await;
                    drop(in_flight);
                });
            }
        }
        drop(updates.wait_for(has_result).await);
    }

    /// Succeeds if a probe has succeeded since `lookup_started_at`, and no outage overlaps the
    /// time since then.
    pub(super) fn check_available_since(
        &self,
        lookup_started_at: Instant,
    ) -> Result<(), SendError> {
        let state = self.state.borrow();
        let cause = if let Some(error) = &state.error {
            format!("the probe for a name under {} failed: {error}", self.domain)
        } else if !state.has_result_since(lookup_started_at) {
            "neither the lookup nor a probe succeeded before the deadline".to_owned()
        } else if state.recovered_at.is_some_and(|recovered_at| recovered_at > lookup_started_at) {
            "the lookup started before the resolver recovered".to_owned()
        } else {
            return Ok(());
        };
        Err(SendError::ResolverUnavailable(cause.into()))
    }

    async fn run_unless_current(&self, client: &DnsClient, lookup_started_at: Instant) {
        if self.state.borrow().has_result_since(lookup_started_at) {
            return;
        }
        let previous_started_at = self.state.borrow().started_at;
        if let Some(previous_started_at) = previous_started_at {
            sleep_until(previous_started_at + MIN_PROBE_INTERVAL).await;
        }
        let started_at = Instant::now();
        let error = self.send_query(client).await.err();
        self.state.send_modify(|state| {
            if state.error.is_some() && error.is_none() {
                state.recovered_at = Some(Instant::now());
            }
            state.started_at = Some(started_at);
            state.error = error;
        });
    }

    async fn send_query(&self, client: &DnsClient) -> Result<(), String> {
        let name = generate_name(&self.domain).map_err(|error| error.to_string())?;
        match timeout(PROBE_TIMEOUT, client.probe_name(&name)).await {
            Ok(result) => result.map_err(|error| error.to_string()),
            Err(_) => Err(format!("no response within {PROBE_TIMEOUT:?}")),
        }
    }
}

/// Returns a name under `domain` that no cache holds.
fn generate_name(domain: &Name) -> Result<Name, ProtoError> {
    let random = RandomState::new().hash_one(());
    domain.prepend_label(format!("hooks-probe-{random:016x}"))
}
