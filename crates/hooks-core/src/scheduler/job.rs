//! The deliveries of one request.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};

use smallvec::SmallVec;

use super::buffer::LoadedDelivery;
use super::slots::SlotClass;
use crate::policy::authentication::has_authorization;
use crate::request::oauth::compute_digest;
use crate::request::signing::Signers;
use crate::{
    DeliveryId, Endpoint, Event, InvalidInput, OrderingKeyHash, Outcome, RouteTarget, StoredEvent,
    Timestamp, UnsignedRequest, WorkerId,
};

/// A leased endpoint, with its signing keys once its first request has prepared them.
#[derive(Debug)]
pub(crate) struct Route {
    pub(crate) endpoint: Endpoint,
    pub(crate) signers: OnceLock<Result<Signers, InvalidInput>>,
    /// The size of the largest transformed body that found no memory. Later deliveries reserve this
    /// much before they are loaded, or they could fill the tenant's share and never fit.
    pub(super) rejected_body_bytes: AtomicUsize,
    oauth_digest: OnceLock<[u8; 32]>,
}

impl Route {
    /// Returns `None` if the endpoint was removed or cannot be decoded.
    pub(super) fn from_target(target: &RouteTarget) -> Option<Arc<Self>> {
        let RouteTarget::Live(cached) = target else { return None };
        Some(Arc::new(Self {
            endpoint: cached.unpack()?,
            signers: OnceLock::new(),
            rejected_body_bytes: AtomicUsize::new(0),
            oauth_digest: OnceLock::new(),
        }))
    }
}

/// A list that needs no allocation for a single delivery.
pub(super) type JobDeliveries = SmallVec<LoadedDelivery, 1>;

/// One request to send: a delivery, or a batch. A job occupies one of the worker's slots.
#[derive(Debug)]
pub struct Job {
    pub(crate) route: Arc<Route>,
    pub(super) deliveries: JobDeliveries,
    /// The size of the payloads of `deliveries`, when the job was created.
    pub(super) payload_bytes: usize,
    pub(super) is_batch: bool,
    pub(super) is_at_most_once: bool,
    /// Whether the request is sent through an open circuit breaker.
    pub(super) is_probe: bool,
    /// The key of all of `deliveries`, if the endpoint was ordered when the job was created.
    pub(super) ordering_key: Option<OrderingKeyHash>,
    /// Whether that is an ordering key that has already failed.
    pub(super) has_failing_key: bool,
    pub(super) slot_class: SlotClass,
    pub(super) worker: WorkerId,
}

impl Job {
    /// The endpoint that the request goes to.
    pub fn endpoint(&self) -> &Endpoint {
        &self.route.endpoint
    }

    /// The ids of the job's deliveries, in order.
    pub fn deliveries(&self) -> impl ExactSizeIterator<Item = DeliveryId> {
        let endpoint = self.endpoint().id;
        self.deliveries.iter().map(move |loaded| DeliveryId { event: loaded.event.id, endpoint })
    }

    /// Whether the request must not be written twice, even if its connection breaks.
    pub fn is_at_most_once(&self) -> bool {
        self.is_at_most_once
    }

    /// Whether the request gets an OAuth access token. A `transformed` request gets none if it goes
    /// to another origin, or has credentials of its own.
    pub fn needs_access_token(&self, transformed: Option<&UnsignedRequest>) -> bool {
        let config = &self.endpoint().config;
        config.oauth.is_some()
            && transformed.is_none_or(|request| {
                request.url.has_same_origin(&config.url)
                    && request.url.authorization().is_none()
                    && !has_authorization(&request.headers)
            })
    }

    /// A digest of the settings for which an access token of the endpoint is valid.
    pub fn get_oauth_digest(&self) -> [u8; 32] {
        let config = &self.endpoint().config;
        let compute = || compute_digest(&(&config.oauth, &config.url, &config.client_identity));
        *self.route.oauth_digest.get_or_init(compute)
    }

    /// The event of the job's first delivery. Only a batch has more.
    pub fn first_event(&self) -> Option<&StoredEvent> {
        self.deliveries.first().map(|loaded| &*loaded.event)
    }

    /// Reserves memory for a transformed body of `bytes`. Returns false if the tenant's share of
    /// the memory budget has no room for it.
    pub fn reserve_body(&mut self, bytes: usize) -> bool {
        let is_reserved =
            self.deliveries.first_mut().is_some_and(|loaded| loaded.memory.grow_copy(bytes));
        if !is_reserved {
            self.route.rejected_body_bytes.fetch_max(bytes, Ordering::Relaxed);
        }
        is_reserved
    }

    /// Whether the request has the format of a batch, even with one delivery.
    pub(crate) fn is_batch(&self) -> bool {
        self.is_batch
    }

    pub(crate) fn events(&self) -> impl Iterator<Item = &Event> {
        self.deliveries.iter().map(|loaded| &loaded.event.event)
    }
}

/// A job and the result of its request.
#[derive(Debug)]
pub struct FinishedJob {
    /// The job that was sent.
    pub job: Job,
    /// The response, or the reason why there was none. `None` means that the endpoint's
    /// transformation cancelled the request.
    pub outcome: Option<Outcome>,
    /// When the request started.
    pub started_at: Timestamp,
    /// When the request ended.
    pub ended_at: Timestamp,
}
