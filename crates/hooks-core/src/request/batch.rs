//! Batches: several events in one request.

use std::fmt;

use bytes::Bytes;
use serde_json::value::RawValue;
use sha2::{Digest, Sha256};

use crate::model::id::write_id;
use crate::{DeliveryId, Event};

/// Common servers reject a header line over 8 KiB.
const MAX_BATCH_HEADER_BYTES: usize = 8000;
/// One member in the `Webhook-Batch` header: an id, a colon, up to ten digits and a comma.
const HEADER_ENTRY_BYTES: usize = 43 + 1 + 10 + 1;

/// The size limits of one batch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BatchCapacity {
    /// The maximum number of events. A value above [`MAX_EVENTS`](Self::MAX_EVENTS) acts as that.
    pub events: usize,
    /// The maximum size of the body in bytes. A larger event is sent as a batch of one.
    pub bytes: usize,
}

impl BatchCapacity {
    /// The number of events that fit in the `Webhook-Batch` header, which lists them.
    pub const MAX_EVENTS: usize = MAX_BATCH_HEADER_BYTES / HEADER_ENTRY_BYTES;
}

/// The default is 128 events and 1 MiB.
impl Default for BatchCapacity {
    fn default() -> Self {
        Self { events: 128, bytes: 1 << 20 }
    }
}

/// Serializes the events of a batch into one request body.
///
/// ```
/// use bytes::Bytes;
/// use hooks_core::{BatchSerializer, Event};
///
/// struct Lines;
///
/// impl BatchSerializer for Lines {
///     fn serialize(&self, events: &[&Event]) -> Bytes {
///         events.iter().map(|event| &event.payload[..]).collect::<Vec<_>>().join(&b'\n').into()
///     }
///
///     fn content_type<'a>(&'a self, _members: &'a str) -> &'a str {
///         "application/x-ndjson"
///     }
/// }
/// ```
pub trait BatchSerializer: Send + Sync + 'static {
    /// Returns the body for `events`, which are not empty and share their content type and headers.
    fn serialize(&self, events: &[&Event]) -> Bytes;

    /// Returns the body's content type, given `members`, the content type of its events.
    fn content_type<'a>(&'a self, members: &'a str) -> &'a str {
        members
    }

    /// Returns whether `event` can be part of a batch. If not, it is sent as a plain request.
    fn accepts(&self, event: &Event) -> bool {
        let _ = event;
        true
    }
}

impl fmt::Debug for dyn BatchSerializer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("BatchSerializer")
    }
}

/// The default [`BatchSerializer`]. JSON payloads become an array with no added whitespace, and
/// other payloads are concatenated.
#[derive(Clone, Copy, Debug, Default)]
pub struct ArrayOrConcatenation;

impl BatchSerializer for ArrayOrConcatenation {
    fn serialize(&self, events: &[&Event]) -> Bytes {
        let is_array = events.first().is_some_and(|event| is_json(&event.content_type));
        let size_bytes: usize = events.iter().map(|event| event.payload.len() + 1).sum();
        let mut body = Vec::with_capacity(size_bytes + 1);
        for (index, event) in events.iter().enumerate() {
            if is_array {
                body.push(if index == 0 { b'[' } else { b',' });
            }
            body.extend_from_slice(&event.payload);
        }
        if is_array {
            body.push(b']');
        }
        body.into()
    }

    fn accepts(&self, event: &Event) -> bool {
        !is_json(&event.content_type) || serde_json::from_slice::<&RawValue>(&event.payload).is_ok()
    }
}

fn is_json(content_type: &str) -> bool {
    let essence = content_type.split(';').next().unwrap_or_default().trim();
    essence.rsplit(['/', '+']).next().is_some_and(|format| format.eq_ignore_ascii_case("json"))
}

/// Returns the id `bat_…`, a hash of `members` in order, so that a retried batch has the same id.
pub(crate) fn compute_batch_id(members: impl Iterator<Item = DeliveryId>) -> String {
    let digest =
        members.fold(Sha256::new(), |hash, id| hash.chain_update(id.to_bytes())).finalize();
    let mut id = String::new();
    write_id(&mut id, "bat_", &digest[..20]).ok();
    id
}
