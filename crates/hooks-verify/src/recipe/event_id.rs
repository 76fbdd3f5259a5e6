//! Where a provider puts its own event ids.

/// Where a sender identifies an event, for senders that may resend it with other bytes or under
/// another delivery id. A request that does not have this shape is keyed as if there were no
/// `EventId`: see [`Verifier::delivery_key`](crate::Verifier::delivery_key).
///
/// ```
/// use hooks_verify::recipe::{EventId, Recipe};
///
/// // {"uuid": "3f2a…", "attempt": 2, …}
/// const ACME: Recipe = Recipe {
///     event_id: Some(EventId::JsonField { name: "uuid", prefix: "" }),
///     ..Recipe::new("acme", "X-Acme-Signature")
/// };
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum EventId {
    /// The body is a JSON object with a unique id in a top-level string field.
    JsonField {
        /// The field's name.
        name: &'static str,
        /// The prefix of every event id, so that another object's id is not mistaken for one.
        prefix: &'static str,
    },
    /// The body is a batch of JSON objects, each with a unique id in a string field. The tower
    /// layer de-duplicates each event.
    JsonBatch {
        /// The top-level field that holds the array, or `None` if the body is the array.
        array_field: Option<&'static str>,
        /// The field of each event that holds its id.
        id_field: &'static str,
    },
    /// The body is a JSON array of objects whose ids are not unique, so all their fields but one
    /// are compared.
    JsonBatchContent {
        /// The field that every event has.
        id_field: &'static str,
        /// The field that changes between attempts.
        ignored_field: &'static str,
    },
    /// An unsigned header holds the id, which counts together with all top-level fields of the
    /// JSON body but one.
    HeaderAndJsonContent {
        /// The header's name.
        header: &'static str,
        /// The field that changes between attempts.
        ignored_field: &'static str,
    },
    /// These unsigned headers identify the event, together with the body.
    HeadersAndBody(&'static [&'static str]),
}
