//! Splits a batch into its events, since a retry may group them differently.

use alloc::vec::Vec;
use core::ops::Range;
use std::collections::HashSet;

use super::{DeliveryKey, KeySource, json};
use crate::{Headers, Verifier, headers};

/// Lists `<delivery id>:<payload length>` for each event of a batch of the hooks wire contract.
pub(crate) const BATCH_HEADER: &str = "webhook-batch";
/// The start of the id of such a batch.
const BATCH_ID_PREFIX: &str = "bat_";
/// The schemes that hooks sends batches under.
const CONTRACT_SCHEMES: [&str; 4] = ["native", "standard", "svix", "rfc9421"];

/// The events in a verified body.
pub(crate) struct Batch<'a> {
    body: &'a [u8],
    /// In the order of the body, and never empty.
    events: Vec<BatchEvent<'a>>,
    /// Whether the events are the elements of a JSON array. If not, only an unsigned header says
    /// where each ends, and removing one could splice the body at an attacker's choice.
    is_json_array: bool,
}

struct BatchEvent<'a> {
    key: DeliveryKey,
    /// The event's bytes in the body.
    range: Range<usize>,
    /// The event's item in [`BATCH_HEADER`], if the batch has that header.
    header_item: Option<&'a [u8]>,
}

/// A batch with some of its events removed.
pub(crate) struct FilteredBatch {
    pub(crate) body: Vec<u8>,
    /// The new value of [`BATCH_HEADER`], if the batch has that header.
    pub(crate) header: Option<Vec<u8>>,
}

impl<'a> Batch<'a> {
    /// Returns `None` unless the request is a batch in which every event can be identified.
    pub(crate) fn split(
        verifier: &Verifier,
        headers: &'a (impl Headers + ?Sized),
        body: &'a [u8],
    ) -> Option<Self> {
        if CONTRACT_SCHEMES.contains(&verifier.scheme.name()) {
            let header = headers::find_single_value(headers, BATCH_HEADER)?;
            if !verifier.id(headers)?.starts_with(BATCH_ID_PREFIX) {
                return None;
            }
            return Self::split_by_header(header, body, true)
                .or_else(|| Self::split_by_header(header, body, false));
        }
        let events = verifier.scheme.recipe()?.event_id?.split_batch(body)?;
        let events = events.into_iter().map(|event| {
            let start = event.json.as_ptr().addr() - body.as_ptr().addr();
            BatchEvent {
                key: DeliveryKey::from_parts(KeySource::EventInBatch, event.identity),
                range: start..start + event.json.len(),
                header_item: None,
            }
        });
        Some(Self { body, events: events.collect(), is_json_array: true })
    }

    /// Returns `None` unless the lengths in `header` add up to `body`, and match its elements if
    /// `is_json_array`.
    fn split_by_header(header: &'a [u8], body: &'a [u8], is_json_array: bool) -> Option<Self> {
        // In an array, one byte precedes each payload, and one follows the last.
        let delimiter_bytes = usize::from(is_json_array);
        let mut events = Vec::new();
        let mut end = 0;
        for item in str::from_utf8(header).ok()?.split(',') {
            let (id, length) = item.trim().rsplit_once(':')?;
            let start = end + delimiter_bytes;
            end = start.checked_add(length.parse().ok()?)?;
            // The same key as the event has when the native scheme sends it unbatched.
            let key = DeliveryKey::from_unsigned_id(id.as_bytes(), body.get(start..end)?);
            events.push(BatchEvent { key, range: start..end, header_item: Some(item.as_bytes()) });
        }
        if end + delimiter_bytes != body.len() {
            return None;
        }
        let payloads = events.iter().map(|event| body[event.range.clone()].trim_ascii());
        if is_json_array && !payloads.eq(json::split_array(body)?) {
            return None;
        }
        Some(Self { body, events, is_json_array })
    }

    /// Replaces each event's key with the result of `convert`.
    pub(crate) fn map_keys(mut self, convert: impl Fn(DeliveryKey) -> DeliveryKey) -> Self {
        for event in &mut self.events {
            event.key = convert(event.key);
        }
        self
    }

    pub(crate) fn list_distinct_keys(&self) -> Vec<DeliveryKey> {
        let mut listed = HashSet::new();
        self.events.iter().map(|event| event.key).filter(|key| listed.insert(*key)).collect()
    }

    /// Keeps the first event with each of `keys`, and the JSON around the events. Returns `None` if
    /// no event can be removed.
    pub(crate) fn filter_events(&self, keys: Vec<DeliveryKey>) -> Option<FilteredBatch> {
        let mut remaining_keys = HashSet::<_>::from_iter(keys);
        let kept: Vec<_> =
            self.events.iter().filter(|event| remaining_keys.remove(&event.key)).collect();
        if !self.is_json_array || kept.len() == self.events.len() {
            return None;
        }
        let payloads: Vec<_> = kept.iter().map(|event| &self.body[event.range.clone()]).collect();
        let prefix = &self.body[..self.events.first()?.range.start];
        let suffix = &self.body[self.events.last()?.range.end..];
        let header_items: Option<Vec<_>> = kept.iter().map(|event| event.header_item).collect();
        Some(FilteredBatch {
            body: [prefix, &payloads.join(&b','), suffix].concat(),
            header: header_items.map(|items| items.join(&b',')),
        })
    }
}
