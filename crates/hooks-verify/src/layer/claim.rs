//! Claims a verified delivery in the layer's [`Seen`] store.

use bytes::Bytes;
use http::{HeaderMap, HeaderValue, header};

use super::tenant::SelectedVerifier;
use crate::Verified;
use crate::dedup::batch::{BATCH_HEADER, Batch, FilteredBatch};
use crate::dedup::{DeliveryKey, Seen, Status};

/// Replaces [`Verifier::delivery_key`](crate::Verifier::delivery_key).
pub(super) type KeyFunction =
    dyn Fn(&HeaderMap, &Verified<Bytes>) -> Option<DeliveryKey> + Send + Sync;

/// Claims the delivery in `headers` and `body`, and removes from them the events that were already
/// handled. Returns `None` if the delivery has no key.
pub(super) async fn claim_delivery<D: Seen>(
    seen: &D,
    key_function: Option<&KeyFunction>,
    SelectedVerifier { verifier, tenant }: &SelectedVerifier,
    headers: &mut HeaderMap,
    body: &mut Verified<Bytes>,
) -> Result<Option<Status<D::Claim>>, D::Error> {
    let scope_key = |key: DeliveryKey| tenant.as_ref().map_or(key, |tenant| key.for_tenant(tenant));
    let (key, batch) = match key_function {
        Some(key_function) => (key_function(headers, body), None),
        None => (verifier.delivery_key(headers, body), Batch::split(verifier, headers, body)),
    };
    let Some(key) = key.map(scope_key) else { return Ok(None) };
    let Some(batch) = batch.map(|batch| batch.map_keys(scope_key)) else {
        return seen.claim(key).await.map(Some);
    };

    let mut event_keys = batch.list_distinct_keys();
    event_keys.retain(|event_key| *event_key != key);
    if event_keys.is_empty() {
        return seen.claim(key).await.map(Some);
    }
    let (claim, new_keys) = match seen.claim_batch(key, &event_keys).await? {
        Status::New(claimed) => claimed,
        status => return Ok(Some(status.map(|(claim, _)| claim))),
    };
    if new_keys.is_empty() {
        seen.complete(claim).await?;
        return Ok(Some(Status::Done));
    }
    if let Some(filtered) = batch.filter_events(new_keys) {
        replace_batch(filtered, headers, body);
    }
    Ok(Some(Status::New(claim)))
}

fn replace_batch(batch: FilteredBatch, headers: &mut HeaderMap, body: &mut Verified<Bytes>) {
    if let Some(length) = headers.get_mut(header::CONTENT_LENGTH) {
        *length = batch.body.len().into();
    }
    if let Some(value) = batch.header.and_then(|value| HeaderValue::try_from(value).ok()) {
        headers.insert(BATCH_HEADER, value);
    }
    body.payload = batch.body.into();
}
