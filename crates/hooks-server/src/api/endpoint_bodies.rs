//! The request and response bodies of endpoints. A create or a replace is applied as a patch.

use std::collections::BTreeMap;

use hooks_dispatch::{Endpoint, EndpointStatus, InvalidInput, Metadata, Rate};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::fields::{PatchField, Unsupported, omit_if_empty};
use super::retry_policy::{Preset, apply_retry_schedule, to_retry_schedule};
use crate::service::{Caller, EndpointEditor, parse_selection};
use crate::shared::Scheme;
use crate::wire::Time;

/// The 1.x SDKs give endpoints a version, which means nothing and is always 1.
#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[serde(try_from = "u16")]
struct EndpointVersion;

impl TryFrom<u16> for EndpointVersion {
    type Error = String;

    fn try_from(version: u16) -> Result<Self, Self::Error> {
        if version == 1 {
            Ok(Self)
        } else {
            Err(format!("version is {version}, and must be 1 or omitted"))
        }
    }
}

/// A complete endpoint. In a replace, the fields that Svix's SDKs cannot send keep their values if
/// omitted: `secret`, `headers`, `filter`, `scheme`, `policy`, `retrySchedule`, `atMostOnce`,
/// `batched` and `ordered`.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub(super) struct EndpointIn {
    #[schemars(example = &"https://example.com/hooks")]
    pub(super) url: String,
    description: Option<String>,
    /// Your own identifier for the endpoint, accepted wherever its id is.
    pub(super) uid: Option<String>,
    disabled: Option<bool>,
    /// Exact types, or patterns such as `order.*`. By default, all.
    #[serde(alias = "filterTypes")]
    #[schemars(length(min = 1))]
    event_types: Option<Vec<String>>,
    /// By default, all.
    #[schemars(length(min = 1))]
    channels: Option<Vec<String>>,
    /// A CEL expression over `payload`, `event_type` and `topics` (the channels) that a message must
    /// satisfy, such as `payload.amount > 100`.
    #[serde(default)]
    filter: PatchField<Option<String>>,
    /// The maximum number of requests per second.
    #[serde(alias = "rateLimit")]
    throttle_rate: Option<u32>,
    metadata: Option<Metadata>,
    /// At least 24 bytes when decoded. By default, a new one.
    secret: Option<String>,
    headers: Option<BTreeMap<String, String>>,
    scheme: Option<Scheme>,
    policy: Option<Preset>,
    /// The seconds before each retry, in place of the policy's: at most 50 delays of at least 1,
    /// of which at most 10 are under 60, and at most 30 days in all.
    #[serde(default)]
    retry_schedule: PatchField<Option<Vec<u32>>>,
    at_most_once: Option<bool>,
    batched: Option<bool>,
    ordered: Option<bool>,
    #[serde(rename = "channelsQuery")]
    _channels_query: Option<Unsupported>,
    #[serde(rename = "version")]
    #[schemars(skip)]
    _version: Option<EndpointVersion>,
}

impl EndpointIn {
    pub(super) fn apply_to(&self, editor: &mut EndpointEditor) -> Result<(), InvalidInput> {
        let patch = EndpointPatch {
            url: PatchField::Present(self.url.clone()),
            description: PatchField::Present(self.description.clone()),
            uid: PatchField::Present(self.uid.clone()),
            disabled: PatchField::Present(self.disabled.unwrap_or(false)),
            event_types: PatchField::Present(self.event_types.clone()),
            channels: PatchField::Present(self.channels.clone()),
            filter: self.filter.clone(),
            throttle_rate: PatchField::Present(self.throttle_rate),
            metadata: PatchField::Present(self.metadata.clone()),
            scheme: self.scheme.into(),
            policy: self.policy.map(Some).into(),
            retry_schedule: self.retry_schedule.clone(),
            at_most_once: self.at_most_once.into(),
            batched: self.batched.into(),
            ordered: self.ordered.into(),
            _channels_query: None,
            _version: None,
        };
        patch.apply_to(editor)?;
        if let Some(secret) = &self.secret {
            editor.config.secret = Some(secret.as_str().into());
        }
        if let Some(headers) = &self.headers {
            editor
                .replace_headers(headers.iter().map(|(name, value)| (&**name, Some(&**value))))?;
        }
        Ok(())
    }
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub(super) struct EndpointPatch {
    url: PatchField<String>,
    description: PatchField<Option<String>>,
    uid: PatchField<Option<String>>,
    disabled: PatchField<bool>,
    /// With null, all.
    #[serde(alias = "filterTypes")]
    #[schemars(length(min = 1))]
    event_types: PatchField<Option<Vec<String>>>,
    /// With null, all.
    #[schemars(length(min = 1))]
    channels: PatchField<Option<Vec<String>>>,
    /// With null, no filter.
    filter: PatchField<Option<String>>,
    #[serde(alias = "rateLimit")]
    throttle_rate: PatchField<Option<u32>>,
    metadata: PatchField<Option<Metadata>>,
    scheme: PatchField<Scheme>,
    /// With null, the endpoint follows the dispatcher's policy. Any value resets `retrySchedule`.
    policy: PatchField<Option<Preset>>,
    /// With null, the delays of `policy`.
    retry_schedule: PatchField<Option<Vec<u32>>>,
    at_most_once: PatchField<bool>,
    batched: PatchField<bool>,
    ordered: PatchField<bool>,
    #[serde(rename = "channelsQuery")]
    _channels_query: Option<Unsupported>,
    #[serde(rename = "version")]
    #[schemars(skip)]
    _version: Option<EndpointVersion>,
}

impl EndpointPatch {
    pub(super) fn apply_to(&self, editor: &mut EndpointEditor) -> Result<(), InvalidInput> {
        if let Some(is_disabled) = self.disabled.to_option() {
            editor.set_disabled(is_disabled);
        }
        let config = &mut editor.config;
        if let Some(url) = self.url.to_option() {
            config.url = url.parse()?;
        }
        self.description.apply_or_clear(&mut config.label);
        self.uid.apply_to(&mut config.uid);
        if let Some(event_types) = self.event_types.to_option() {
            config.filter.event_types = parse_selection("event type filter", event_types)?;
        }
        if let Some(channels) = self.channels.to_option() {
            config.filter.topics = parse_selection("topics", channels)?;
        }
        self.filter.apply_to(&mut config.payload_filter);
        self.metadata.apply_or_clear(&mut config.metadata);
        self.at_most_once.apply_to(&mut config.mode.at_most_once);
        self.batched.apply_to(&mut config.mode.batched);
        self.ordered.apply_to(&mut config.mode.ordered);
        if let Some(rate) = self.throttle_rate.to_option() {
            config.rate_limit = rate.map(Rate::per_second);
        }
        if let Some(scheme) = self.scheme.to_option() {
            scheme.apply_to(config);
        }
        if let Some(preset) = self.policy.to_option() {
            config.policy = preset.map(Preset::to_policy);
        }
        if let Some(seconds) = self.retry_schedule.to_option() {
            apply_retry_schedule(editor, seconds)?;
        }
        Ok(())
    }
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(super) struct EndpointOut {
    id: String,
    uid: Option<String>,
    /// Only the origin, for a token without `ViewEndpointSecret`.
    url: String,
    description: String,
    /// The endpoint was disabled, responded with 410, or failed for too long.
    disabled: bool,
    event_types: Option<Vec<String>>,
    channels: Option<Vec<String>>,
    filter: Option<String>,
    throttle_rate: Option<u32>,
    metadata: Metadata,
    created_at: Time,
    updated_at: Time,
    scheme: Option<Scheme>,
    /// Null if the endpoint follows the dispatcher's policy, or has one that is not a preset.
    policy: Option<Preset>,
    /// The seconds before each retry. Null if they are those of the policy.
    retry_schedule: Option<Vec<u32>>,
    at_most_once: bool,
    batched: bool,
    ordered: bool,
    /// `eventTypes`, for the 1.x SDKs.
    filter_types: Option<Vec<String>>,
    /// `throttleRate`, for the 1.x SDKs.
    rate_limit: Option<u32>,
    /// Always 1, for the 1.x SDKs.
    version: u16,
}

impl EndpointOut {
    pub(super) fn new(endpoint: Endpoint, caller: &Caller) -> Self {
        let disabled = endpoint.status() != EndpointStatus::Enabled;
        let Endpoint { id, config, updated_at, .. } = endpoint;
        let event_types = omit_if_empty(config.filter.event_types);
        let throttle_rate = config.rate_limit.map(to_requests_per_second);
        Self {
            id: id.to_string(),
            uid: config.uid,
            url: caller.redact_url(&config.url),
            description: config.label,
            disabled,
            filter_types: event_types.clone(),
            event_types,
            channels: omit_if_empty(config.filter.topics),
            filter: config.payload_filter,
            throttle_rate,
            metadata: config.metadata,
            created_at: Time(id.time()),
            updated_at: Time(updated_at),
            scheme: Scheme::from_signing(&config.signing),
            policy: config.policy.as_ref().and_then(Preset::from_policy),
            retry_schedule: config.policy.as_ref().and_then(to_retry_schedule),
            at_most_once: config.mode.at_most_once,
            batched: config.mode.batched,
            ordered: config.mode.ordered,
            rate_limit: throttle_rate,
            version: 1,
        }
    }
}

/// An embedding sender may have set a rate over a period other than a second.
fn to_requests_per_second(rate: Rate) -> u32 {
    (f64::from(rate.requests) / rate.per.as_secs_f64()).ceil() as u32
}
