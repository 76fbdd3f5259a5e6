//! Column encodings that the SQL stores share.

use bytes::Bytes;
use hooks_core::{
    Audience, EndpointId, FailureKind, FilterMissRange, Health, Outcome, Response, Routing,
    SkipReason, Timestamp,
};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

/// Encodes `value`, such as headers, topics or a health, as JSON. The default value is null.
pub fn to_json<T: Default + PartialEq + Serialize>(value: &T) -> Option<String> {
    if *value == T::default() { None } else { serde_json::to_string(value).ok() }
}

/// Decodes a `column` that [`to_json`] wrote. Returns `None` if it is invalid.
pub fn from_json<T: Default + DeserializeOwned>(column: Option<impl AsRef<[u8]>>) -> Option<T> {
    match column {
        Some(json) => serde_json::from_slice(json.as_ref()).ok(),
        None => Some(T::default()),
    }
}

/// Decodes a health `column` that [`to_json`] wrote. Returns the default if it is invalid.
pub fn decode_health(column: Option<impl AsRef<[u8]>>) -> Health {
    from_json(column).unwrap_or_default()
}

/// The fields of a [`Routing`] that are stored as a JSON array.
#[derive(Default, PartialEq, Serialize, Deserialize)]
struct RoutingColumn(
    Audience,
    Vec<(EndpointId, SkipReason)>,
    Option<Timestamp>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")] Vec<FilterMissRange>,
);

/// Encodes `routing` except for `newest_endpoint`, which has its own column. The result is null for
/// most events.
pub fn encode_routing(routing: &Routing) -> Option<String> {
    let Routing { audience, skipped, routed_at, filter_misses, .. } = routing.clone();
    to_json(&RoutingColumn(audience, skipped, routed_at, filter_misses))
}

/// Decodes the two routing columns. Returns `None` if they were not recorded or are invalid.
pub fn decode_routing(
    newest_endpoint: Option<i64>,
    json: Option<impl AsRef<[u8]>>,
) -> Option<Routing> {
    let RoutingColumn(audience, skipped, routed_at, filter_misses) = from_json(json)?;
    let newest_endpoint = EndpointId(newest_endpoint?);
    Some(Routing { newest_endpoint, audience, skipped, filter_misses, routed_at })
}

/// An [`Outcome`] as four columns. Text is kept as bytes, since a receiver chooses it and some
/// databases reject a NUL in text.
///
/// ```
/// use hooks_store::columns::OutcomeColumns;
/// use hooks_store::model::{FailureKind, Outcome};
///
/// let outcome = Outcome::failed(FailureKind::Dns, "no such host");
/// assert_eq!(Outcome::from(OutcomeColumns::from(&outcome)), outcome);
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct OutcomeColumns<'a> {
    /// The HTTP status; below 100, the kind of failure.
    pub code: i16,
    /// The `Retry-After` header.
    pub retry_after: Option<&'a [u8]>,
    /// The `Location` header.
    pub location: Option<&'a [u8]>,
    /// The start of the response body, or the description of the failure.
    pub body: &'a [u8],
}

impl<'a> From<&'a Outcome> for OutcomeColumns<'a> {
    fn from(outcome: &'a Outcome) -> Self {
        match outcome {
            Outcome::Answered(response) => Self {
                code: response.status.as_u16().cast_signed(),
                retry_after: response.retry_after.as_deref().map(str::as_bytes),
                location: response.location.as_deref().map(str::as_bytes),
                body: &response.body,
            },
            Outcome::Failed(failure) => Self {
                code: failure.kind as i16,
                retry_after: None,
                location: None,
                body: failure.detail.as_bytes(),
            },
        }
    }
}

/// An unknown `code` decodes as [`FailureKind::Protocol`].
impl From<OutcomeColumns<'_>> for Outcome {
    fn from(columns: OutcomeColumns<'_>) -> Self {
        let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
        let Ok(status) = columns.code.cast_unsigned().try_into() else {
            let kind = FailureKind::from_code(columns.code).unwrap_or(FailureKind::Protocol);
            return Self::failed(kind, text(columns.body));
        };
        Self::Answered(Response {
            status,
            retry_after: columns.retry_after.map(text),
            location: columns.location.map(text),
            body: Bytes::copy_from_slice(columns.body),
        })
    }
}

/// Returns the inclusive lower bound on the bytes of document keys that sort after `after`.
pub fn get_lower_key_bound(after: Option<&str>) -> Vec<u8> {
    after.map_or_else(Vec::new, |key| [key.as_bytes(), &[0]].concat())
}

/// Returns the exclusive upper bound on the bytes of document keys: `before`, or else a byte that
/// UTF-8 never contains.
pub fn get_upper_key_bound(before: Option<&str>) -> Vec<u8> {
    before.map_or_else(|| vec![0xff], Into::into)
}
