//! Delivery keys from a provider's own event ids.

use alloc::vec;
use alloc::vec::Vec;

use super::{DeliveryKey, json};
use crate::recipe::EventId;
use crate::{Headers, headers};

/// One event of a provider's batch.
pub(super) struct ProviderEvent<'a> {
    #[cfg_attr(not(feature = "tower"), expect(dead_code))]
    pub(super) json: &'a [u8],
    /// The parts of `json` that distinguish it from other events.
    pub(super) identity: Vec<&'a [u8]>,
}

impl EventId {
    /// Returns the events in `body`, or `None` unless it is a batch in which each has an id.
    pub(super) fn split_batch(self, body: &[u8]) -> Option<Vec<ProviderEvent<'_>>> {
        let array = match self {
            Self::JsonBatch { array_field: Some(name), .. } => json::find_value(body, name)?,
            Self::JsonBatch { .. } | Self::JsonBatchContent { .. } => body,
            _ => return None,
        };
        let identify = |json| {
            let identity = match self {
                Self::JsonBatch { id_field, .. } => vec![json::find_string(json, id_field)?],
                Self::JsonBatchContent { id_field, ignored_field } => {
                    json::find_value(json, id_field)?;
                    list_content(json, ignored_field)?
                }
                _ => return None,
            };
            Some(ProviderEvent { json, identity })
        };
        json::split_array(array)?.into_iter().map(identify).collect()
    }

    /// The key of a verified request, or `None` if it lacks the id.
    pub(super) fn compute_key(
        self,
        headers: &(impl Headers + ?Sized),
        body: &[u8],
    ) -> Option<DeliveryKey> {
        let parts = match self {
            Self::JsonField { name, prefix } => {
                vec![json::find_string(body, name).filter(|id| id.starts_with(prefix.as_bytes()))?]
            }
            Self::JsonBatch { .. } => {
                let mut ids: Vec<_> =
                    self.split_batch(body)?.into_iter().flat_map(|event| event.identity).collect();
                ids.sort_unstable();
                ids
            }
            Self::JsonBatchContent { .. } => {
                let mut parts = Vec::new();
                for event in self.split_batch(body)? {
                    parts.extend(event.identity);
                    // No value is empty, so this pair marks the end of an event.
                    parts.extend([&[][..]; 2]);
                }
                parts
            }
            Self::HeaderAndJsonContent { header, ignored_field } => {
                let mut parts = list_content(body, ignored_field)?;
                parts.push(headers::find_single_value(headers, header)?);
                parts
            }
            Self::HeadersAndBody(names) => {
                let values = names.iter().map(|name| headers::find_single_value(headers, name));
                values.chain([Some(body)]).collect::<Option<_>>()?
            }
        };
        Some(DeliveryKey::from_parts(super::KeySource::EventId, parts))
    }
}

/// The names and values of an object's fields, except `ignored_field`.
fn list_content<'a>(object: &'a [u8], ignored_field: &str) -> Option<Vec<&'a [u8]>> {
    let members = json::split_object(object)?.into_iter();
    let compared = members.filter(|member| member.name != ignored_field.as_bytes());
    Some(compared.flat_map(|member| [member.name, member.value]).collect())
}
