//! Seals and opens the custom headers and transformation parameters of events. A store gets both as
//! one ciphertext in place of the headers. An event that has neither is unchanged.

use std::borrow::Cow;
use std::mem;
use std::sync::Arc;

use data_encoding::BASE64;
use hooks_core::{Headers, StoredEvent, sealed_headers};
use hooks_store::{Result, RoutedEvent};
use serde::{Deserialize, Serialize};
use zeroize::Zeroizing;

use super::cipher::AssociatedData;
use super::key_manager::KeyManager;

#[derive(Serialize, Deserialize)]
#[serde(untagged)]
enum PrivateParts {
    Headers(Headers),
    WithParams { headers: Headers, params: Box<str> },
}

fn has_private_parts(routed: &RoutedEvent) -> bool {
    let event = &routed.event.event;
    !event.headers.is_empty() || event.transformation_params.is_some()
}

impl KeyManager {
    /// Returns `events` with their private parts sealed. It copies nothing if none has any.
    pub(crate) async fn seal_events<'a>(
        &self,
        events: &'a [RoutedEvent],
    ) -> Result<Cow<'a, [RoutedEvent]>> {
        if !events.iter().any(has_private_parts) {
            return Ok(Cow::Borrowed(events));
        }
        let keys = self.get_current_keys().await?;
        let mut events = events.to_vec();
        for routed in events.iter_mut().filter(|routed| has_private_parts(routed)) {
            let StoredEvent { id, tenant, event, .. } = Arc::make_mut(&mut routed.event);
            let parts = match event.transformation_params.take() {
                Some(params) => {
                    PrivateParts::WithParams { headers: mem::take(&mut event.headers), params }
                }
                None if keys.0.is_empty() => continue,
                None => PrivateParts::Headers(mem::take(&mut event.headers)),
            };
            let json = Zeroizing::new(serde_json::to_vec(&parts).expect("the parts are text"));
            let sealed = keys.seal(&AssociatedData::event(*tenant, *id), &json);
            event.headers = sealed_headers::from_ciphertext(BASE64.encode(&sealed));
        }
        Ok(Cow::Owned(events))
    }

    /// Opens the private parts of `stored`. If they are corrupt, clears them and returns false.
    pub(crate) async fn open_event(&self, stored: &mut Arc<StoredEvent>) -> Result<bool> {
        let Some(sealed) = sealed_headers::get_ciphertext(&stored.event.headers) else {
            return Ok(true);
        };
        let sealed = BASE64.decode(sealed.as_bytes()).unwrap_or_default();
        let json = self.open(&AssociatedData::event(stored.tenant, stored.id), &sealed).await?;
        let parts = json.and_then(|json| serde_json::from_slice(&json).ok());
        let is_intact = parts.is_some();
        let event = &mut Arc::make_mut(stored).event;
        (event.headers, event.transformation_params) = match parts {
            Some(PrivateParts::Headers(headers)) => (headers, None),
            Some(PrivateParts::WithParams { headers, params }) => (headers, Some(params)),
            None => (Headers::default(), None),
        };
        Ok(is_intact)
    }

    /// Opens the private parts of `events`. A corrupt event is replaced with `None`, as a store does with
    /// a row that it cannot decode.
    pub(crate) async fn open_events(&self, events: &mut [Option<Arc<StoredEvent>>]) -> Result<()> {
        for slot in events {
            if let Some(event) = slot
                && !self.open_event(event).await?
            {
                *slot = None;
            }
        }
        Ok(())
    }
}
