//! The catalog of event types, which all tenants share.

use hooks_dispatch::{Dispatcher, Page, SealedDocument, SealedDocuments, Seek, ShareKey};

use super::caller::Caller;
use super::event_type::EventType;
use super::tenant::TenantService;
use crate::documents::decode_document;
use crate::error::Result;
use crate::limits::RequestBudget;
use crate::server::Server;

const DOCUMENT_KIND: &str = "event type";
/// An event type may have 256 KiB, and takes many times that when it is decoded.
const READ_BATCH_SIZE: usize = 16;
/// A page ends early once its converted entries reach this size.
const MAX_PAGE_BYTES: usize = 2 << 20;

/// A server's catalog of event types.
#[derive(Clone, Copy, Debug)]
#[cfg_attr(not(feature = "api"), expect(dead_code, reason = "only validation reads some fields"))]
pub struct EventTypes<'a> {
    pub(super) server: &'a Server,
    /// The dispatcher of the tenant in whose turn the store is read.
    dispatcher: &'a Dispatcher,
    pub(super) share_key: ShareKey,
}

impl Server {
    /// Returns the catalog of event types.
    pub fn event_types(&self) -> EventTypes<'_> {
        let share_key = Caller::Admin.get_share_key(None);
        EventTypes { server: self, dispatcher: self.dispatcher(), share_key }
    }
}

impl TenantService {
    /// Like [`Server::event_types`], but the work counts as this tenant's.
    pub fn event_types(&self) -> EventTypes<'_> {
        let share_key = self.share_key();
        EventTypes { server: &self.server, dispatcher: &self.dispatcher, share_key }
    }
}

impl EventTypes<'_> {
    /// Returns the event type `name`, even if it is archived.
    pub async fn get(self, name: &str) -> Result<Option<EventType>> {
        self.documents().get(name).await?.as_ref().map(decode_document).transpose()
    }

    /// Returns a page of all event types in name order, including archived ones.
    pub async fn list(self, seek: Seek<&str>) -> Result<Vec<EventType>> {
        self.documents().list(seek).await?.iter().map(decode_document).collect()
    }

    /// Returns a page of names, each with its event type if `caller` may view it and it is either
    /// unarchived or `include_archived` is set. A name without its type serves as a paging cursor.
    ///
    /// Only one type at a time is held in decoded form. `convert` turns it into what the caller
    /// keeps, and returns that with its size in bytes. The page ends early at 2 MiB.
    pub async fn list_visible<T: Send + 'static>(
        self,
        caller: &Caller,
        budget: &RequestBudget,
        include_archived: bool,
        seek: Seek<&str>,
        convert: fn(EventType) -> (T, usize),
    ) -> Result<Page<(String, Option<T>), String>> {
        let documents = match caller.tenant() {
            Some(tenant) => self.dispatcher.tenant(tenant).global_documents(DOCUMENT_KIND),
            None => self.documents(),
        };
        let mut page = Page { items: Vec::new(), resume: None::<String> };
        let mut page_bytes = 0;
        loop {
            let limit = READ_BATCH_SIZE.min(seek.limit - page.items.len());
            let batch_seek = page.resume.as_deref().map_or(seek, |name| seek.past(name));
            let batch = documents.list(Seek { limit, ..batch_seek }).await?;
            page.resume = batch.get(limit.saturating_sub(1)).map(|last| last.key.clone());

            let batch_bytes = batch.iter().map(|document| document.body.len()).sum();
            let caller = caller.clone();
            let convert_document = move |document: SealedDocument| {
                let entry: EventType = decode_document(&document)?;
                if caller.can_view_event_type(&entry) && (include_archived || !entry.archived) {
                    Ok((document.key, Some(convert(entry))))
                } else {
                    Ok((document.key, None))
                }
            };
            let convert_batch =
                move || batch.into_iter().map(convert_document).collect::<Result<Vec<_>>>();
            for (name, converted) in budget.run_sized(batch_bytes, convert_batch).await? {
                page_bytes += converted.as_ref().map_or(0, |(_, size_bytes)| *size_bytes);
                page.items.push((name, converted.map(|(entry, _)| entry)));
            }
            if page.resume.is_none()
                || page.items.len() >= seek.limit
                || page_bytes >= MAX_PAGE_BYTES
            {
                return Ok(page);
            }
        }
    }

    pub(super) fn documents(self) -> SealedDocuments {
        self.dispatcher.global_documents(DOCUMENT_KIND)
    }
}
