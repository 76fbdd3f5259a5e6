//! Endpoints: the destinations of events, and their settings.

use std::num::NonZeroU32;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::model::text::count_text_bytes;
use crate::{
    EndpointId, EndpointUrl, Filter, Headers, Health, InvalidInput, Metadata, OAuthConfig, Pem,
    Policy, RetiredSecret, Schedule, Secret, Signing, TenantId, Timestamp, Transformation,
    Unavailable, UnavailableReason,
};

/// The settings of an endpoint. The serialized form includes its secrets.
///
/// ```
/// let config = hooks_core::EndpointConfig::new("https://example.com/hooks")?
///     .event_types(["order.*"])
///     .header("X-Team", "billing")?
///     .ordered();
/// # Ok::<_, hooks_core::InvalidInput>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct EndpointConfig {
    /// The URL that requests are sent to.
    pub url: EndpointUrl,
    /// The application's own id for the endpoint, unique within its tenant.
    #[serde(default, skip_serializing_if = "is_default")]
    pub uid: Option<String>,
    /// A display name for the endpoint.
    #[serde(default, skip_serializing_if = "is_default")]
    pub label: String,
    /// Application-defined key-value pairs, of at most 64 KiB.
    #[serde(default, skip_serializing_if = "is_default")]
    pub metadata: Metadata,
    /// The events that the endpoint subscribes to.
    #[serde(default, skip_serializing_if = "is_default")]
    pub filter: Filter,
    /// An expression of at most 4 KiB that an event must satisfy in addition to `filter`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub payload_filter: Option<String>,
    /// Custom headers that are added to every request.
    #[serde(default, skip_serializing_if = "is_default")]
    pub headers: Headers,
    /// The signature scheme of requests.
    #[serde(default, skip_serializing_if = "is_default")]
    pub signing: Signing,
    /// The signing secret. If it is `None`, the dispatcher generates one.
    #[serde(default, skip_serializing_if = "is_default")]
    pub secret: Option<Secret>,
    /// Whether deliveries are at-most-once, batched or ordered.
    #[serde(default, skip_serializing_if = "is_default")]
    pub mode: DeliveryMode,
    /// The maximum number of requests in flight. The window starts at 2 and grows to this limit.
    pub max_in_flight: u32,
    /// The maximum request rate, or `None` for no limit.
    #[serde(default, skip_serializing_if = "is_default")]
    pub rate_limit: Option<Rate>,
    /// The retry policy, or `None` to use the dispatcher's.
    #[serde(default, skip_serializing_if = "is_default")]
    pub policy: Option<Policy>,
    /// How requests are changed before they are signed. A batched endpoint cannot have one enabled.
    #[serde(default, skip_serializing_if = "is_default")]
    pub transformation: Option<Box<Transformation>>,
    /// The OAuth 2.0 client whose access token is sent with every request.
    #[serde(default, skip_serializing_if = "is_default")]
    pub oauth: Option<Box<OAuthConfig>>,
    /// The private key and certificate chain for mutual TLS, the client's own certificate first.
    #[serde(default, skip_serializing_if = "is_default")]
    pub client_identity: Option<Pem>,
    /// Certificates that are trusted for this endpoint and its token URL, in addition to the
    /// transport's roots.
    #[serde(default, skip_serializing_if = "is_default")]
    pub trusted_roots: Option<Pem>,
    /// A disabled endpoint gets no new deliveries, and its queued deliveries are held.
    #[serde(default, skip_serializing_if = "is_default")]
    pub disabled: bool,
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// The delivery options of an endpoint. Any combination is valid.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct DeliveryMode {
    /// Each delivery's send intent is stored before its request, and the request is never retried.
    pub at_most_once: bool,
    /// Queued events are sent together in one request.
    pub batched: bool,
    /// Each [ordering key](crate::Event::ordering_key) has one request in flight at a time, and a
    /// failing delivery blocks the later ones of its key until it ends.
    pub ordered: bool,
}

/// A limit on the request rate. Requests are spaced evenly, and a batch counts as one request.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rate {
    /// The number of requests allowed in each period.
    pub requests: u32,
    /// The length of the period.
    pub per: Duration,
}

impl Rate {
    /// Creates a limit of `requests` requests a second.
    pub fn per_second(requests: u32) -> Self {
        Self { requests, per: Duration::from_secs(1) }
    }

    /// Returns the minimum interval between the starts of two requests.
    pub(crate) fn spacing(self) -> Duration {
        let requests = NonZeroU32::new(self.requests).unwrap_or(NonZeroU32::MIN);
        let micros = self.per.as_micros().div_ceil(requests.get().into());
        Duration::from_micros(micros.try_into().unwrap_or(u64::MAX))
    }
}

impl EndpointConfig {
    /// Creates the settings of an endpoint at `url` that gets every event, unbatched and at least
    /// once, signed with [`Signing::Native`]. Fails if `url` is not a valid [`EndpointUrl`].
    pub fn new(url: impl AsRef<str>) -> Result<Self, InvalidInput> {
        Ok(Self {
            url: url.as_ref().parse()?,
            uid: None,
            label: String::new(),
            metadata: Metadata::new(),
            filter: Filter::default(),
            payload_filter: None,
            headers: Headers::default(),
            signing: Signing::default(),
            secret: None,
            mode: DeliveryMode::default(),
            max_in_flight: 128,
            rate_limit: None,
            policy: None,
            transformation: None,
            oauth: None,
            client_identity: None,
            trusted_roots: None,
            disabled: false,
        })
    }

    /// Sets the application's own id for the endpoint.
    #[must_use]
    pub fn uid(self, uid: impl Into<String>) -> Self {
        Self { uid: Some(uid.into()), ..self }
    }

    /// Sets the endpoint's display name.
    #[must_use]
    pub fn label(self, label: impl Into<String>) -> Self {
        Self { label: label.into(), ..self }
    }

    /// Subscribes the endpoint only to `types`; see [`Filter::event_types`].
    #[must_use]
    pub fn event_types(mut self, types: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.filter.event_types = types.into_iter().map(Into::into).collect();
        self
    }

    /// Subscribes the endpoint only to `topics`; see [`Filter::topics`].
    #[must_use]
    pub fn topics(mut self, topics: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.filter.topics = topics.into_iter().map(Into::into).collect();
        self
    }

    /// Subscribes the endpoint only to events for which `expression` is true. It is in CEL, over
    /// `payload`, `event_type` and `topics`, and needs a [`FilterEngine`](crate::FilterEngine).
    ///
    /// ```
    /// let config = hooks_core::EndpointConfig::new("https://example.com/hooks")?
    ///     .payload_filter(r#"payload.amount > 100 && payload.currency == "EUR""#);
    /// # Ok::<_, hooks_core::InvalidInput>(())
    /// ```
    #[must_use]
    pub fn payload_filter(self, expression: impl Into<String>) -> Self {
        Self { payload_filter: Some(expression.into()), ..self }
    }

    /// Adds the header `name` to every request. Fails as [`Headers::set`] does.
    pub fn header(mut self, name: &str, value: &str) -> Result<Self, InvalidInput> {
        self.headers.set(name, value)?;
        Ok(self)
    }

    /// Sets the signature scheme of requests.
    #[must_use]
    pub fn signing(self, signing: impl Into<Signing>) -> Self {
        Self { signing: signing.into(), ..self }
    }

    /// Signs requests with `secret` instead of a generated secret.
    #[must_use]
    pub fn secret(self, secret: impl Into<Secret>) -> Self {
        Self { secret: Some(secret.into()), ..self }
    }

    /// Sets [`DeliveryMode::at_most_once`].
    #[must_use]
    pub fn at_most_once(mut self) -> Self {
        self.mode.at_most_once = true;
        self
    }

    /// Sets [`DeliveryMode::batched`].
    #[must_use]
    pub fn batched(mut self) -> Self {
        self.mode.batched = true;
        self
    }

    /// Sets [`DeliveryMode::ordered`].
    #[must_use]
    pub fn ordered(mut self) -> Self {
        self.mode.ordered = true;
        self
    }

    /// Sets the maximum number of requests in flight, from 1 to 4096. The default is 128.
    #[must_use]
    pub fn max_in_flight(self, max_in_flight: u32) -> Self {
        Self { max_in_flight, ..self }
    }

    /// Limits the endpoint's requests to `rate`.
    #[must_use]
    pub fn rate_limit(self, rate: Rate) -> Self {
        Self { rate_limit: Some(rate), ..self }
    }

    /// Applies `policy` to the endpoint instead of the dispatcher's policy.
    #[must_use]
    pub fn policy(self, policy: Policy) -> Self {
        Self { policy: Some(policy), ..self }
    }

    /// Passes each request to the dispatcher's transformer, with `transformation` as its settings.
    #[must_use]
    pub fn transformation(self, transformation: Transformation) -> Self {
        Self { transformation: Some(Box::new(transformation)), ..self }
    }

    /// Sends an access token of the client `oauth` with every request.
    #[must_use]
    pub fn oauth(self, oauth: OAuthConfig) -> Self {
        Self { oauth: Some(Box::new(oauth)), ..self }
    }

    /// Authenticates to the receiver with the private key and certificate chain in `pem`.
    #[must_use]
    pub fn client_identity(self, pem: impl Into<Pem>) -> Self {
        Self { client_identity: Some(pem.into()), ..self }
    }

    /// Also trusts the certificates in `pem`, for this endpoint only.
    #[must_use]
    pub fn trusted_roots(self, pem: impl Into<Pem>) -> Self {
        Self { trusted_roots: Some(pem.into()), ..self }
    }

    /// Returns the endpoint's transformation, if it has one that is enabled.
    pub fn get_enabled_transformation(&self) -> Option<&Transformation> {
        self.transformation.as_deref().filter(|transformation| transformation.enabled)
    }

    /// Returns how long queued deliveries are held after a final 410. A disabled endpoint holds
    /// them without limit, as it does at any other time.
    pub(crate) fn get_hold_period(&self, default_policy: &Policy) -> Duration {
        match self.policy.as_ref().unwrap_or(default_policy).unavailable_after {
            Some(period) if !self.disabled => period,
            _ => Duration::MAX,
        }
    }

    /// Returns the approximate memory of the two settings that can be largest.
    pub(crate) fn count_filter_and_metadata_bytes(&self) -> usize {
        let Self { filter, payload_filter, metadata, .. } = self;
        count_text_bytes(filter.event_types.iter().chain(&filter.topics).chain(payload_filter))
            + count_text_bytes(metadata.keys().chain(metadata.values()))
    }
}

/// A snapshot of a registered endpoint. Changing its fields does not change the stored endpoint.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Endpoint {
    /// The endpoint's id, which contains the time of its registration.
    pub id: EndpointId,
    /// The tenant that owns the endpoint.
    pub tenant: TenantId,
    /// The endpoint's settings.
    pub config: EndpointConfig,
    /// The secrets that rotations replaced, newest first. Each signs until it expires, and the
    /// next rotation removes the expired ones.
    pub retired_secrets: Vec<RetiredSecret>,
    /// The number of changes to the URL. Each attempt records the version that it was sent to.
    pub url_version: u32,
    /// The time at which the application last changed the endpoint.
    pub updated_at: Timestamp,
    /// The state of the circuit breaker and the consecutive failures, as last stored.
    pub health: Health,
}

/// Whether an endpoint gets deliveries.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EndpointStatus {
    /// The endpoint gets deliveries.
    Enabled,
    /// The application disabled the endpoint. Its queued deliveries are held.
    Disabled,
    /// A worker stopped sending to the endpoint, and only the application can enable it again. The
    /// [`UnavailableReason`] determines when its queued deliveries are dead-lettered.
    Unavailable {
        /// The time at which the endpoint became unavailable.
        since: Timestamp,
        /// The cause of the unavailability.
        reason: UnavailableReason,
    },
}

impl Endpoint {
    /// The maximum number of secrets that sign at once, including the current one. A `hooks-verify`
    /// receiver accepts this many signatures in a request.
    pub const MAX_SECRETS: usize = hooks_verify::Verifier::MAX_SIGNATURES;

    /// Returns whether the endpoint is enabled, disabled or unavailable.
    pub fn status(&self) -> EndpointStatus {
        match self.health.unavailable {
            _ if self.config.disabled => EndpointStatus::Disabled,
            Some(Unavailable { since, reason }) => EndpointStatus::Unavailable { since, reason },
            None => EndpointStatus::Enabled,
        }
    }

    /// Returns the approximate memory that the endpoint takes.
    pub fn size_bytes(&self) -> usize {
        let config = &self.config;
        let uri = config.url.uri();
        let delay_bytes = match config.policy.as_ref().map(|policy| &policy.schedule) {
            Some(Schedule::Table(delays)) => size_of_val(&delays[..]),
            _ => 0,
        };
        let transformation_texts = config.transformation.iter().flat_map(|transformation| {
            let variables = &transformation.variables;
            variables.keys().chain(variables.values()).chain([&transformation.code])
        });
        let pems = config.client_identity.iter().chain(&config.trusted_roots);
        size_of::<Self>()
            + config.oauth.as_deref().map_or(0, OAuthConfig::size_bytes)
            + pems.map(|pem| pem.expose().len()).sum::<usize>()
            + count_text_bytes(transformation_texts)
            + config.count_filter_and_metadata_bytes()
            + count_text_bytes(config.uid.iter().chain([&config.label]))
            + uri.path_and_query().map_or(0, |path| path.as_str().len())
            + config.headers.size_bytes()
            + delay_bytes
    }

    /// Returns the current signing secret. Give it to the receiver, unless the endpoint has a
    /// [public key](Self::public_key) to give instead.
    pub fn secret(&self) -> &str {
        self.config.secret.as_ref().map_or("", Secret::expose)
    }
}
