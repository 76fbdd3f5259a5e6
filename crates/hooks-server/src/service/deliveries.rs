//! Operations on single events and deliveries: inspecting, resending and sending examples.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use hooks_dispatch::{
    ArchivedEndpoint, Attempt, AttemptScope, DeliveryId, Endpoint, EndpointId, Event, EventId,
    Filter, Seek, Why,
};

use super::caller::Capability;
use super::tenant::TenantService;
use crate::error::{Error, Result};

/// An attempt as one caller may see it.
#[derive(Clone, Debug)]
pub struct RedactedAttempt {
    /// The attempt, with [its outcome redacted](super::Caller::redact_outcome).
    pub attempt: Attempt,
    /// The [display form](super::Caller::format_display_url) of the URL that the request was sent
    /// to, if that was recorded.
    pub url: Option<String>,
}

/// The state of an event at one endpoint, as one caller may see it.
#[derive(Clone, Debug)]
pub struct DeliveryExplanation {
    /// The state and its cause, with the last attempt redacted.
    pub why: Why,
    /// The endpoint, without its filter and metadata, unless it was removed.
    pub endpoint: Option<Endpoint>,
    /// The archived record of the endpoint, if it was removed.
    pub removed_endpoint: Option<ArchivedEndpoint>,
}

impl TenantService {
    /// Resolves an event's id or uid. An id is returned without reading the store.
    pub async fn resolve_event(&self, id_or_uid: &str) -> Result<EventId> {
        if let Ok(id) = id_or_uid.parse() {
            return Ok(id);
        }
        let id = self.dispatcher.find_event(id_or_uid).await?;
        id.ok_or_else(|| Error::not_found("message", id_or_uid))
    }

    /// Explains the state of the delivery `id`, or why the event has none to that endpoint.
    pub async fn explain_delivery(&self, id: DeliveryId) -> Result<DeliveryExplanation> {
        let endpoint = self.find_compact_endpoint(id.endpoint).await?;
        let why = self.dispatcher.why(id.event, id.endpoint).await?;
        let removed_endpoint = match endpoint {
            Some(_) => None,
            None => self.dispatcher.find_removed_endpoint(id.endpoint).await?,
        };
        let why = self.caller.redact_why(endpoint.as_ref(), why);
        Ok(DeliveryExplanation { why, endpoint, removed_endpoint })
    }

    /// Returns the newest `limit` attempts in `scope`, redacted for the caller.
    pub async fn list_latest_attempts(
        &self,
        scope: AttemptScope,
        limit: usize,
    ) -> Result<Vec<RedactedAttempt>> {
        let attempts = self.dispatcher.attempts_in(scope, None, Seek::newest(limit)).await?;
        self.redact_attempts(attempts).await
    }

    /// Redacts `attempts` for the caller, reading each endpoint and URL version once.
    pub async fn redact_attempts(&self, attempts: Vec<Attempt>) -> Result<Vec<RedactedAttempt>> {
        let mut destinations = BTreeMap::new();
        let mut redacted = Vec::new();
        for mut attempt in attempts {
            let endpoint_id = attempt.delivery.endpoint;
            let (endpoint, url) = match destinations.entry((endpoint_id, attempt.url_version)) {
                Entry::Occupied(entry) => entry.into_mut(),
                Entry::Vacant(entry) => {
                    let endpoint = self.find_compact_endpoint(endpoint_id).await?;
                    let url = self.dispatcher.get_attempt_url(&attempt).await?;
                    entry.insert((endpoint, url.map(|url| self.caller.format_display_url(&url))))
                }
            };
            attempt.outcome = self.caller.redact_outcome(endpoint.as_ref(), &attempt);
            redacted.push(RedactedAttempt { attempt, url: url.clone() });
        }
        Ok(redacted)
    }

    /// Queues the delivery `id` to be sent again, or for the first time.
    pub async fn resend_delivery(&self, id: DeliveryId) -> Result<()> {
        self.caller.require_capability(Capability::CreateAttempts)?;
        self.dispatcher.resend(id).await?;
        Ok(())
    }

    /// Publishes [the example](super::EventType::get_example) at `index` of `event_type` as a test
    /// event to `endpoint`, regardless of its filter. For a type that is not in the catalog, the
    /// payload is `{}`. A type that is hidden from the caller is not found.
    pub async fn send_example(
        &self,
        endpoint: EndpointId,
        event_type: &str,
        index: usize,
    ) -> Result<EventId> {
        self.caller.require_capability(Capability::CreateAttempts)?;
        let payload = match self.event_types().get(event_type).await? {
            None => "{}".to_owned(),
            Some(entry) if self.caller.can_view_event_type(&entry) => {
                entry.get_example(index)?.to_string()
            }
            Some(_) => return Err(Error::not_found("event type", event_type)),
        };
        // The request is tiny, and was counted as that, but the example is stored.
        self.server.count_change(&self.caller, payload.len())?;
        Ok(self.dispatcher.publish_test(endpoint, Event::new(event_type, payload)).await?.id)
    }

    /// Returns the endpoint `id` without the settings that can be large, so that many can be held.
    async fn find_compact_endpoint(&self, id: EndpointId) -> Result<Option<Endpoint>> {
        let mut endpoint = self.find_endpoint(id).await?;
        if let Some(endpoint) = &mut endpoint {
            endpoint.config.filter = Filter::default();
            endpoint.config.metadata.clear();
        }
        Ok(endpoint)
    }
}
