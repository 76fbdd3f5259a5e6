//! What a run sends.

use std::convert::identity;
use std::io::Write;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use anyhow::Result;
use hooks_dispatch::{
    Bytes, EndpointConfig, Event, MessageSignature, Signing, StandardVersion, StatusCode,
};
use hooks_verify::Scheme;
use tokio::task::JoinSet;

use crate::oauth;

pub(crate) const EVENT_TYPE: &str = "order.paid";
pub(crate) const SECRET: &str = "whsec_5Jq0c1mX8vRkT2aZ7uHn4LwB9eYdG3sF";
const PRIVATE_KEY: &str = "whsk_c2VlZCBvZiB0aGUgYmVuY2htYXJrJ3Mgc2lnbmVyISE=";

/// The byte range of the event number in a payload.
const NUMBER_RANGE: Range<usize> = 6..16;

/// The parameters of a run. Events are numbered from zero and assigned to tenants round-robin.
/// Endpoints are numbered in order of tenant.
#[derive(Clone, Copy)]
pub(crate) struct Workload {
    pub(crate) events: usize,
    pub(crate) payload_bytes: usize,
    pub(crate) tenants: usize,
    /// Endpoints per tenant. Each gets all of the tenant's events.
    pub(crate) fan_out: usize,
    /// Calls in progress at once, each with one event.
    pub(crate) publishers: usize,
    /// How each endpoint differs from the default.
    pub(crate) endpoint: fn(EndpointConfig) -> EndpointConfig,
    /// The receiver's delay before each response.
    pub(crate) delay: Duration,
    pub(crate) failures: Option<FirstAttemptFailures>,
    pub(crate) signature: SignatureKind,
    /// Whether events have idempotency keys.
    pub(crate) keyed: bool,
    /// The number of ordering keys, of which each event gets one at random. With 0 it gets none.
    pub(crate) ordering_keys: usize,
    /// Whether the receiver requires an OAuth access token.
    pub(crate) oauth: bool,
    pub(crate) tls: bool,
    /// Whether the receiver selects HTTP/2. It needs `tls`.
    pub(crate) http2: bool,
}

/// The receiver fails the first attempt of `in_seven` of every seven events with `status`.
#[derive(Clone, Copy)]
pub(crate) struct FirstAttemptFailures {
    pub(crate) status: StatusCode,
    pub(crate) in_seven: usize,
}

#[derive(Clone, Copy)]
pub(crate) enum SignatureKind {
    Native,
    Standard,
    StandardEd25519,
    Rfc9421Hmac,
    Rfc9421Ed25519,
}

impl SignatureKind {
    fn signing(self) -> Signing {
        match self {
            Self::Native => Signing::Native,
            Self::Standard => Signing::Standard(StandardVersion::V1),
            Self::StandardEd25519 => Signing::Standard(StandardVersion::V1a),
            Self::Rfc9421Hmac => MessageSignature { hmac: true, ..Default::default() }.into(),
            Self::Rfc9421Ed25519 => MessageSignature::default().into(),
        }
    }

    pub(crate) fn scheme(self) -> Scheme {
        match self {
            Self::Native => Scheme::native(),
            Self::Standard | Self::StandardEd25519 => Scheme::standard(),
            Self::Rfc9421Hmac | Self::Rfc9421Ed25519 => Scheme::rfc9421(),
        }
    }

    pub(crate) fn secret(self) -> &'static str {
        if self.signing().is_asymmetric() { PRIVATE_KEY } else { SECRET }
    }
}

/// Random, as those of the SDKs are, so that keys land all over their index.
pub(crate) fn generate_idempotency_key() -> String {
    format!("auto_{:036x}", fastrand::u128(..))
}

impl Workload {
    pub(crate) const DEFAULT: Self = Self {
        events: 60_000,
        payload_bytes: 1024,
        tenants: 100,
        fan_out: 1,
        publishers: 64,
        endpoint: identity,
        delay: Duration::ZERO,
        failures: None,
        signature: SignatureKind::Native,
        keyed: false,
        ordering_keys: 0,
        oauth: false,
        tls: false,
        http2: false,
    };

    /// What its ceiling sends: payloads of the same size over HTTP/1.1, with TLS if it has it,
    /// for about a second.
    pub(crate) fn to_ceiling_workload(self) -> Self {
        let Self { payload_bytes, tls, .. } = self;
        Self { events: 100_000.min((1 << 29) / payload_bytes), payload_bytes, tls, ..Self::DEFAULT }
    }

    pub(crate) fn configure(&self, endpoint: EndpointConfig) -> EndpointConfig {
        let endpoint = if self.oauth { oauth::add_client(endpoint) } else { endpoint };
        (self.endpoint)(endpoint.signing(self.signature.signing()).secret(self.signature.secret()))
    }

    pub(crate) fn build_event(&self, number: usize) -> Event {
        let mut event = Event::new(EVENT_TYPE, self.build_payload(number));
        if self.ordering_keys > 0 {
            event = event.ordering_key(fastrand::usize(..self.ordering_keys).to_string());
        }
        if self.keyed { event.idempotency_key(generate_idempotency_key()) } else { event }
    }

    /// Returns the error status for the first attempt to deliver `event`, if that attempt must
    /// fail.
    pub(crate) fn get_failure_status(&self, event: usize) -> Option<StatusCode> {
        let failures =
            self.failures.filter(|failures| event / self.tenants % 7 < failures.in_seven)?;
        Some(failures.status)
    }

    pub(crate) fn delivery_count(&self) -> usize {
        self.events * self.fan_out
    }

    pub(crate) fn endpoint_count(&self) -> usize {
        self.tenants * self.fan_out
    }

    pub(crate) fn tenant_of_event(&self, event: usize) -> usize {
        event % self.tenants
    }

    pub(crate) fn tenant_of_endpoint(&self, endpoint: usize) -> usize {
        endpoint / self.fan_out
    }

    /// The number of an event's delivery to an endpoint, if there should be one.
    pub(crate) fn get_delivery_index(&self, event: usize, endpoint: usize) -> Option<usize> {
        (event < self.events && self.tenant_of_event(event) == self.tenant_of_endpoint(endpoint))
            .then(|| event * self.fan_out + endpoint % self.fan_out)
    }

    /// JSON that holds the event's number, filled up with random text so that it has no repeats
    /// for a store to compress.
    pub(crate) fn build_payload(&self, event: usize) -> Bytes {
        let mut payload = Vec::with_capacity(self.payload_bytes);
        write!(payload, r#"{{"n":"{event:010}","data":""#).expect("a vector takes any write");
        let head = payload.len();
        payload.resize(self.payload_bytes - 2, 0);
        fastrand::Rng::with_seed(event as u64).fill(&mut payload[head..]);
        for byte in &mut payload[head..] {
            let printable = b'#' + *byte % 64;
            *byte = if printable == b'\\' { b'~' } else { printable };
        }
        payload.extend(br#""}"#);
        payload.into()
    }

    /// The number of each event in a request's body: one payload, or a JSON array of them.
    pub(crate) fn events_in(&self, body: &[u8]) -> impl Iterator<Item = Option<usize>> {
        let payloads = body.strip_prefix(b"[").unwrap_or(body).chunks(self.payload_bytes + 1);
        payloads.map(|payload| str::from_utf8(payload.get(NUMBER_RANGE)?).ok()?.parse().ok())
    }

    pub(crate) fn create_event_numbers(&self) -> EventNumbers {
        EventNumbers { next: Arc::default(), end: self.events }
    }

    /// Runs the publishers to their end, each as a task.
    pub(crate) async fn run_publishers<F>(&self, publisher: impl Fn() -> F) -> Result<()>
    where
        F: Future<Output = Result<()>> + Send + 'static,
    {
        let mut tasks: JoinSet<_> = (0..self.publishers).map(|_| publisher()).collect();
        while let Some(result) = tasks.join_next().await {
            result??;
        }
        Ok(())
    }
}

/// A shared counter of event numbers. Clones draw from the same sequence.
#[derive(Clone)]
pub(crate) struct EventNumbers {
    next: Arc<AtomicUsize>,
    end: usize,
}

impl Iterator for EventNumbers {
    type Item = usize;

    fn next(&mut self) -> Option<usize> {
        let number = self.next.fetch_add(1, Ordering::Relaxed);
        (number < self.end).then_some(number)
    }
}
