//! The archive of endpoints, which history reads after a URL changed or an endpoint was removed.
//!
//! Each version of an endpoint's URL is archived as a sealed document just before it is replaced or
//! removed. That needs no transaction with the change: if the change then fails, the document still
//! describes its version correctly.

use std::time::Duration;

use async_trait::async_trait;
use hooks_core::{Endpoint, EndpointId, EndpointUrl, TenantId, Timestamp};
use hooks_store::{Document, DocumentId, Seek};
use serde::{Deserialize, Serialize};
use zeroize::Zeroizing;

use super::task::MaintenanceTask;
use crate::records::{encode_json, read_document};
use crate::{Dispatcher, Result};

pub(super) const ARCHIVE_KIND: &str = "endpoint archive";

const PRUNE_BATCH_SIZE: usize = 100;
const PRUNE_INTERVAL: Duration = Duration::from_hours(1);

/// Allows for clock skew, and for workers that receive a change late.
const PRUNE_MARGIN: Duration = Duration::from_hours(1);

/// An endpoint as it was just before it was removed or its URL changed. It is kept for as long as
/// its tenant has an event from that time.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ArchivedEndpoint {
    /// The endpoint's URL, without any user name or password.
    pub url: EndpointUrl,
    /// The application's own id for the endpoint.
    pub uid: Option<String>,
    /// The endpoint's display name.
    pub label: String,
    /// The time at which the endpoint was removed or its URL changed.
    pub archived_at: Timestamp,
}

/// Archives the current URL version of `endpoint`.
pub(crate) async fn archive_endpoint(dispatcher: &Dispatcher, endpoint: &Endpoint) -> Result<()> {
    let archived = ArchivedEndpoint {
        url: endpoint.config.url.without_user_info(),
        uid: endpoint.config.uid.clone(),
        label: endpoint.config.label.clone(),
        archived_at: dispatcher.now(),
    };
    let id = get_document_id(endpoint.tenant, endpoint.id, endpoint.url_version);
    let mut document = Document::new(id, "");
    let plaintext = Zeroizing::new(encode_json(&archived));
    dispatcher.shared.key_manager.seal_document(&mut document, &plaintext).await?;
    // A change that failed may have left this version's document, with an earlier time.
    while dispatcher.run_write(dispatcher.store().put_document(&document)).await?.is_none() {
        let stored = dispatcher.run_read(read_document(dispatcher.store(), &document.id)).await?;
        document.revision = stored.map_or(0, |stored| stored.revision);
    }
    Ok(())
}

/// Returns `endpoint` as it was at `url_version`, if that version is archived.
pub(crate) async fn find_version(
    dispatcher: &Dispatcher,
    tenant: TenantId,
    endpoint: EndpointId,
    url_version: u32,
) -> Result<Option<ArchivedEndpoint>> {
    let id = get_document_id(tenant, endpoint, url_version);
    match dispatcher.run_read(read_document(dispatcher.store(), &id)).await? {
        Some(document) => open_archived(dispatcher, &document).await,
        None => Ok(None),
    }
}

/// Returns the newest archived version of `endpoint`, if there is one.
pub(crate) async fn find_latest_version(
    dispatcher: &Dispatcher,
    tenant: TenantId,
    endpoint: EndpointId,
) -> Result<Option<ArchivedEndpoint>> {
    let prefix = endpoint.to_string();
    let end = get_document_id(tenant, endpoint, u32::MAX).key;
    let seek = Seek::newest(1).after(&*prefix).before(&*end);
    let read = dispatcher.store().list_documents(ARCHIVE_KIND, Some(tenant), seek);
    match dispatcher.run_read(read).await?.pop() {
        Some(document) => open_archived(dispatcher, &document).await,
        None => Ok(None),
    }
}

/// Returns `None` if `document` is corrupt.
async fn open_archived(
    dispatcher: &Dispatcher,
    document: &Document,
) -> Result<Option<ArchivedEndpoint>> {
    let plaintext = dispatcher.shared.key_manager.open_document(document).await?;
    Ok(plaintext.and_then(|json| serde_json::from_slice(&json).ok()))
}

/// The keys of one endpoint sort by `url_version`.
fn get_document_id(tenant: TenantId, endpoint: EndpointId, url_version: u32) -> DocumentId {
    DocumentId::new(ARCHIVE_KIND, Some(tenant), format!("{endpoint}/{url_version:010}"))
}

/// Removes the archived endpoints that are older than all of their tenant's events.
#[derive(Default)]
pub(super) struct PruneArchive {
    /// The last document examined in this pass.
    after: Option<DocumentId>,
}

#[async_trait]
impl MaintenanceTask for PruneArchive {
    async fn run_step(&mut self, dispatcher: &Dispatcher) -> Result<Duration> {
        let store = dispatcher.store();
        let after = self.after.as_ref().map(|id| (id.tenant, &*id.key));
        let page = store.list_all_documents(ARCHIVE_KIND, after, PRUNE_BATCH_SIZE).await?;
        for document in &page {
            let tenant = document.id.tenant.unwrap_or_default();
            let oldest_event = store.list_event_ids(tenant, Seek::oldest(1)).await?.pop();
            let needed_from = oldest_event.map_or(dispatcher.now(), |event| event.time());
            let archived = open_archived(dispatcher, document).await?;
            if archived.is_some_and(|archived| archived.archived_at + PRUNE_MARGIN < needed_from) {
                store.remove_document(&document.id, Some(document.revision)).await?;
            }
        }
        self.after = page.get(PRUNE_BATCH_SIZE - 1).map(|last| last.id.clone());
        Ok(if self.after.is_some() { Duration::ZERO } else { PRUNE_INTERVAL })
    }
}
