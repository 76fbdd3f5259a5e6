//! The stored refresh tokens that have replaced the one in an endpoint's settings.
//!
//! Each is a sealed document of its own. So a rotation invalidates no route cache, and an
//! application that writes the same settings again does not bring back a spent token.

use hooks_core::oauth::compute_refresh_token_id;
use hooks_core::{Endpoint, Secret};

use crate::{Dispatcher, Error, Result, SealedDocument};

const DOCUMENT_KIND: &str = "oauth refresh token";

/// Returns the key of the document of `endpoint`, if it uses the refresh token grant.
pub(crate) fn get_document_key(endpoint: &Endpoint) -> Option<String> {
    let token_id = compute_refresh_token_id(endpoint.config.oauth.as_ref()?)?;
    Some(format!("{}/{token_id}", endpoint.id))
}

/// Returns the refresh token to use next, if `endpoint` uses that grant.
pub(super) async fn read_refresh_token(
    dispatcher: &Dispatcher,
    endpoint: &Endpoint,
) -> Result<Option<Secret>> {
    let Some(key) = get_document_key(endpoint) else { return Ok(None) };
    Ok(match dispatcher.documents(DOCUMENT_KIND).await?.get(&key).await? {
        Some(document) => Some(String::from_utf8_lossy(&document.body).into_owned().into()),
        None => endpoint.config.oauth.as_ref().and_then(|oauth| oauth.refresh_token.clone()),
    })
}

/// Stores `next` in place of `spent`, unless another token has replaced that already.
pub(super) async fn replace_refresh_token(
    dispatcher: &Dispatcher,
    endpoint: &Endpoint,
    spent: &Secret,
    next: &Secret,
) -> Result<()> {
    let Some(key) = get_document_key(endpoint) else { return Ok(()) };
    let documents = dispatcher.documents(DOCUMENT_KIND).await?;
    let mut document = SealedDocument::new(&key, next.expose().to_owned());
    loop {
        document.revision = match documents.get(&key).await? {
            None => 0,
            Some(stored) if stored.body == spent.expose() => stored.revision,
            Some(_) => break,
        };
        if documents.put(&document).await?.is_some() {
            break;
        }
    }
    // A change to the endpoint during the token request found no document to remove.
    let current = match dispatcher.endpoint(endpoint.id).await {
        Err(Error::UnknownEndpoint(_)) => None,
        result => get_document_key(&result?),
    };
    remove_unused_token(dispatcher, Some(key), current).await
}

/// Removes the document of `previous_key`, unless that is still the endpoint's `current_key`.
pub(crate) async fn remove_unused_token(
    dispatcher: &Dispatcher,
    previous_key: Option<String>,
    current_key: Option<String>,
) -> Result<()> {
    if previous_key != current_key
        && let Some(key) = previous_key
    {
        dispatcher.documents(DOCUMENT_KIND).await?.remove(&key, None).await?;
    }
    Ok(())
}
